"""The command line of scripts/bench. It needs no PyTorch, so --help and a slip are answered at once."""

import argparse
from pathlib import Path

from cases import GROUPS, PEERS, Case, Ratio

SUMMARY = "Times Tapeline and its peers in turn, on the same data, and prints tables of their best times."


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1 up")
    return int(text)


def peer_list(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in PEERS:
            raise argparse.ArgumentTypeError(f"there is no peer '{name}'; try {','.join(PEERS)}")
    return names


def parse_arguments() -> tuple[argparse.Namespace, list[Case | Ratio]]:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=SUMMARY)
    groups = ", ".join([*GROUPS, "startup"])
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help=f"{groups}, or a row's first words, such as 'norm 2' (default: all)",
    )
    add("--device", choices=["cpu", "cuda"], default="cpu", help="(default: cpu)")
    add("--threads", type=positive, default=1, help="for each side (default: 1)")
    add("--rounds", type=positive, default=3, help="turns that each side takes (default: 3)")
    add("--peers", type=peer_list, default=list(PEERS), help=f"some of {','.join(PEERS)} (default: all)")
    add(
        "--patience",
        type=positive,
        default=900,
        metavar="SECONDS",
        help="for all the compiling, and for each answer; a peer that is late is left out (default: 900)",
    )
    add("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    cuda = options.device == "cuda"
    options.startup = "startup" in options.workloads if options.workloads else not cuda

    everything = [row for group in GROUPS.values() for row in group]
    rows: list[Case | Ratio] = []
    for word in options.workloads or [""]:
        named = GROUPS.get(word) or [row for row in everything if row.name.startswith(word)]
        here = [
            row for row in named if isinstance(row, Ratio) or not (row.cpu_only if cuda else row.gpu_only)
        ]
        if not here and word != "startup":
            needs = f"'{word}' needs --device {'cpu' if cuda else 'cuda'}"
            parser.error(needs if named else f"there is no workload '{word}'; try {groups}")
        rows += here
    return options, list(dict.fromkeys(rows))


if __name__ == "__main__":
    parse_arguments()
