"""The command line of scripts/bench. It needs no PyTorch, so --help and a slip are answered at once."""

import argparse
from pathlib import Path

from cases import GROUPS, Case

SUMMARY = "Times Tapeline and PyTorch in turn, on the same data, and prints a table of their best times."
OTHER_ROWS = ("radius", "growth", "startup", "memory")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1 up")
    return int(text)


def parse_arguments() -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=SUMMARY)
    groups = ", ".join([*GROUPS, *OTHER_ROWS])
    parser.add_argument(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help=f"{groups}, or a row's first words, such as 'norm 2' (default: all)",
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="(default: cpu)")
    parser.add_argument("--threads", type=positive, default=1, help="for each side (default: 1)")
    parser.add_argument("--rounds", type=positive, default=3, help="turns that each side takes (default: 3)")
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.workloads = options.workloads or [
        *GROUPS,
        "radius",
        "growth",
        "startup" if options.device == "cpu" else "memory",
    ]

    everything = [case for group in GROUPS.values() for case in group]
    cases: list[Case] = []
    for word in options.workloads:
        named = GROUPS.get(word) or [case for case in everything if case.name.startswith(word)]
        if not named and word not in OTHER_ROWS:
            parser.error(f"there is no workload '{word}'; try {groups}")
        cases += named
    if options.device == "cpu":  # a replay saves a CPU the same for each op, which only a tiny step notices
        cases = [case for case in cases if not case.replayed or case.workload == "tiny"]
        if "memory" in options.workloads:
            parser.error("PyTorch counts its memory only with --device cuda")
    return options, cases


if __name__ == "__main__":
    parse_arguments()
