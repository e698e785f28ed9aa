"""Times examples/language_model beside transformers and peft, on one thread, each in a new process."""

import argparse
import math
import subprocess
import sys
import time
from pathlib import Path

JOBS = {"token": "a token", "prompt": "a 1,024-token prompt", "tune": "a fine-tuning step"}
MODELS = [
    ("distilgpt2", "float32"),
    ("SmolLM2-135M-Instruct", "float32"),
    ("SmolLM2-135M-Instruct", "bfloat16"),
]
MIB = 1 << 20


def take_turns(rounds: int, *commands: list[str | Path]) -> list[list[float]]:
    """For each command, the least of each figure that it prints."""
    turns = [[list(map(float, subprocess.check_output(c).split())) for c in commands] for _ in range(rounds)]
    return [list(map(min, zip(*side, strict=True))) for side in zip(*turns, strict=True)]


def seconds_to_read(path: Path) -> float:
    """Into new memory, on huge pages where there are some."""
    import numpy

    began = time.perf_counter()
    numpy.fromfile(path, numpy.uint8)
    return time.perf_counter() - began


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench-pretrained", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=2, help="turns for each side (default: 2)")
    parser.add_argument("--job", choices=JOBS, help="only this one")
    arguments = parser.parse_args()
    program, peer = arguments.build / "bench/pretrained", Path(__file__).with_name("pretrained_peer.py")

    print("| job | model | Tapeline, ms | PyTorch, ms | speed-up | Tapeline, MiB | PyTorch, MiB |")
    print("|---|---|---:|---:|---:|---:|---:|")
    all_agree = True
    for job in [arguments.job] if arguments.job else JOBS:
        for name, dtype in MODELS:
            task = [arguments.build / "models" / name, dtype, job]
            ours, theirs = take_turns(arguments.rounds, [program, *task], [sys.executable, peer, *task])
            agrees = math.isclose(ours[2], theirs[2], rel_tol=1e-3 if dtype == "float32" else 3e-2)
            all_agree &= agrees
            speed_up = f"{theirs[0] / ours[0]:.2f}x" if agrees else "differs"
            times, sizes = (
                f"{1e3 * ours[0]:.1f} | {1e3 * theirs[0]:.1f}",
                f"{ours[1] / MIB:.0f} | {theirs[1] / MIB:.0f}",
            )
            print(f"| {JOBS[job]} | {name}, {dtype} | {times} | {speed_up} | {sizes} |", flush=True)

    print("\n| opening, frozen | ms | ms to read the file | resident MiB |\n|---|---:|---:|---:|")
    for name, dtype in MODELS:
        folder = arguments.build / "models" / name
        [ours] = take_turns(5, [program, folder, dtype, "open"])
        floor = min(seconds_to_read(folder / "model.safetensors") for _ in range(5))
        print(f"| {name}, {dtype} | {1e3 * ours[0]:.0f} | {1e3 * floor:.0f} | {ours[1] / MIB:.0f} |")
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
