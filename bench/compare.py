"""Times Tapeline and PyTorch in turn, on the same data, and prints a table of their best times."""

import math
import os
import platform
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch
from arguments import parse_arguments
from cases import ODD_SLACK, STARTUP_BYTES, STARTUP_SECONDS, Case, Targets
from measure import STARTS, Data, Measurement, Work, best_time, keep_heap, measure, time_in_graph
from memory import BATCHES, peak_of_training
from radius import MOST_GROWTH, SEARCH, TENFOLD, measure_scipy
from workloads import WORKLOADS

TOLERANCE = 1e-3  # the fingerprints may differ by this share of the results' norm
SLOW_STEP = 0.1  # seconds; a PyTorch op that takes longer is timed in the first round only
MOST_FOR_TENFOLD = 11  # how much time and memory may grow at ten times the batch
COLUMNS = [
    "workload",
    "Tapeline",
    "PyTorch",
    "SciPy",
    "speed-up",
    "floor",
    "over floor",
    "target",
    "met",
]


class Floors(NamedTuple):
    """Seconds for one floating-point operation, and for one byte."""

    flop: float = math.inf
    byte: float = math.inf


@dataclass
class Times:
    tapeline: float = math.inf
    pytorch: float = math.inf


def build(case: Case, data: Data) -> Work:
    return WORKLOADS[case.workload](data, *case.arguments)


def agree(ours: Measurement, theirs: Measurement) -> bool:
    differences = (ours.checksum - theirs.checksum, ours.norm - theirs.norm)
    return all(abs(difference) <= TOLERANCE * theirs.norm for difference in differences)


class Bench:
    """Both sides: Tapeline in a worker process, and PyTorch in this one."""

    def __init__(self, programs: Path, device: str, threads: int) -> None:
        self.cuda, self.threads = device == "cuda", threads
        self.side, self.milliseconds = (8192, 30) if self.cuda else (4096, 50)
        flags = {"device": device, "threads": threads, "side": self.side, "milliseconds": self.milliseconds}
        command = [str(programs / "worker"), *(f"--{flag}={value}" for flag, value in flags.items())]
        self.worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        pool = self.ask("pool", 4 * (self.side**2 + STARTS))
        self.pool = torch.frombuffer(bytearray(pool), dtype=torch.float32).to(device)
        self.floors = Floors()

    def ask(self, request: str, size: int = 0) -> bytes:
        """The worker's answer: so many bytes, or else a line."""
        assert self.worker.stdin
        assert self.worker.stdout
        with suppress(BrokenPipeError):
            os.write(self.worker.stdin.fileno(), f"{request}\n".encode())
        answer: bytes = self.worker.stdout.read(size) if size else self.worker.stdout.readline()
        if len(answer) < max(size, 1):
            sys.exit(f"Tapeline's side stopped at '{request}', with status {self.worker.wait()}.")
        return answer

    def tapeline(self, workload: str, *arguments: float) -> Measurement:
        request = " ".join([workload, *(f"{argument:g}" for argument in arguments)])
        return Measurement(*map(float, self.ask(request).split()))

    def measure_floors(self) -> None:
        """On a GPU, by PyTorch's copy and by cuBLAS's largest product."""
        if self.cuda:
            a, out = (Data(self.pool, self.side).draw(self.side, self.side) for _ in range(2))
            torch.mm(a, a, out=out)  # loads cuBLAS
            flop = best_time(lambda: torch.mm(a, a, out=out), 0.2) / (2 * self.side**3)
            byte = best_time(lambda: out.copy_(a), 0.05) / (2 * 4 * self.side**2)
        else:
            flop, byte = self.tapeline("fma").seconds, self.tapeline("read").seconds
        self.floors = Floors(min(self.floors.flop, flop), min(self.floors.byte, byte))

    def run(self, case: Case, best: Times) -> None:
        """One round of a case."""
        ours = self.tapeline(case.workload, *case.arguments)
        best.tapeline = min(best.tapeline, ours.seconds)
        first_round, seconds = best.pytorch == math.inf, self.milliseconds / 1e3
        if not first_round and case.passes and best.pytorch > SLOW_STEP:
            return

        data = Data(self.pool, self.side)
        theirs = measure(data, build(case, data), seconds)
        if first_round and not agree(ours, theirs):
            self.check_in_float64(case, ours)
        if self.cuda and case.replayed:
            in_graph = time_in_graph(lambda: build(case, Data(self.pool, self.side)), seconds)
            theirs = theirs._replace(seconds=in_graph)
        best.pytorch = min(best.pytorch, theirs.seconds)

    def check_in_float64(self, case: Case, ours: Measurement) -> None:
        """Settles a disagreement: some of PyTorch's float32 norms of millions of elements are off by 1%."""
        data = Data(self.pool.double(), self.side)
        theirs = measure(data, build(case, data), 0)
        if not agree(ours, theirs):
            sys.exit(f"{case.name}: the results differ.\nTapeline: {ours}\nPyTorch:  {theirs}")

    def target(self, targets: Targets) -> float:
        if self.cuda:
            return targets.cuda
        return targets.one_thread if self.threads == 1 else targets.threads

    def row(self, case: Case, times: dict[Case, Times]) -> dict[str, str]:
        best = times[case]
        speedup = best.pytorch / best.tapeline
        floor = case.flops * self.floors.flop + case.passes * 4 * self.side**2 * self.floors.byte
        cells = {
            "workload": case.name,
            "Tapeline": duration(best.tapeline / case.units),
            "PyTorch": duration(best.pytorch / case.units),
            "speed-up": f"{figure(speedup)}x",
        }
        if floor:
            cells |= {"floor": duration(floor), "over floor": f"{figure(best.tapeline / floor)}x"}
        if least := self.target(case.speedup):
            cells |= verdict(f"{least:g}x PyTorch", speedup >= least)
        if most := self.target(case.over_floor):
            cells |= verdict(f"{most:g}x floor", best.tapeline <= most * floor)
        if case.regular and case.regular in times:
            most = ODD_SLACK * times[case.regular].tapeline / (case.regular.flops * self.floors.flop)
            cells |= verdict(f"{figure(most)}x floor", best.tapeline <= most * floor)
        return cells

    def describe(self) -> str:
        if self.cuda:
            hardware, memory = f"{torch.cuda.get_device_name()}, on {processor()}", "copies"
        else:
            hardware, memory = f"{processor()}, {self.threads} thread{'s' * (self.threads > 1)}", "reads"
        limits = f"{1e-9 / self.floors.flop:,.0f} GFLOP/s, {memory} {1e-9 / self.floors.byte:,.1f} GB/s"
        return f"{hardware}: {limits}. PyTorch {torch.__version__}."


def run_program(*command: str | Path) -> tuple[float, int]:
    """A program's time from start to exit, and its peak resident memory, or 0 where the system keeps none."""
    began = time.perf_counter()
    report = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds = time.perf_counter() - began
    peak = re.search(r"Vm(?:HWM|RSS):\s*(\d+) kB", report)
    return seconds, 1024 * int(peak[1]) if peak else 0


def startup_rows(programs: Path) -> Iterator[dict[str, str]]:
    ours = min(run_program(programs / "startup") for _ in range(20))
    theirs = run_program(sys.executable, Path(__file__).with_name("startup.py"))
    figures = [("start to exit", duration, STARTUP_SECONDS), ("resident memory", mebibytes, STARTUP_BYTES)]
    for (name, show, most), our, their in zip(figures, ours, theirs, strict=True):
        if our:
            cells = {"Tapeline": show(our), "PyTorch": show(their), "speed-up": f"{figure(their / our)}x"}
            yield {"workload": f"tiny program, {name}", **cells, **verdict(show(most), our <= most)}


def radius_rows(bench: Bench, rounds: int) -> list[dict[str, str]]:
    """The search beside SciPy's cKDTree, where that is installed, and then on ten times the points."""
    small = large = scipy = math.inf
    for _ in range(rounds):
        ours = bench.tapeline("radius", *SEARCH)
        small, large = min(small, ours.seconds), min(large, bench.tapeline("radius", *TENFOLD).seconds)
        if find_spec("scipy"):
            theirs = measure_scipy(Data(bench.pool, bench.side), *SEARCH, bench.threads)
            scipy = min(scipy, theirs.seconds)
            if not agree(ours, theirs):
                sys.exit(f"radius: the results differ.\nTapeline: {ours}\nSciPy:    {theirs}")
    first = {"workload": f"radius, {SEARCH[0]:,} points", "Tapeline": duration(small)}
    if scipy < math.inf:
        first |= {"SciPy": duration(scipy), "speed-up": f"{figure(scipy / small)}x"}
        first |= verdict("1x SciPy", small < scipy)
    second = {"workload": f"radius, {TENFOLD[0]:,} points", "Tapeline": duration(large)}
    return [first, second | verdict(f"{MOST_GROWTH}x the above", large <= MOST_GROWTH * small)]


def memory_rows(bench: Bench) -> Iterator[dict[str, str]]:
    for name, batch in BATCHES.items():
        ours, theirs = int(bench.ask(f"peak {name} {batch}")), peak_of_training(name, batch)
        cells = {"Tapeline": mebibytes(ours), "PyTorch": mebibytes(theirs)}
        yield {"workload": f"{name} step, peak memory", **cells, **verdict("PyTorch's", ours <= theirs)}


def growth_rows(bench: Bench, rounds: int) -> Iterator[dict[str, str]]:
    for name, batch in BATCHES.items():
        sizes = (batch, 10 * batch)
        turns = [[bench.tapeline(name, size, True).seconds for size in sizes] for _ in range(rounds)]
        seconds = [min(times) for times in zip(*turns, strict=True)]
        peaks = [float(bench.ask(f"peak {name} {size}")) for size in sizes]
        for what, (small, large) in {"time": seconds, "memory": peaks}.items():
            cells = {"workload": f"{name} step, {what} at 10x batch", "Tapeline": f"{figure(large / small)}x"}
            yield cells | verdict(f"{MOST_FOR_TENFOLD}x", large <= MOST_FOR_TENFOLD * small)


def verdict(target: str, met: bool) -> dict[str, str]:
    return {"target": target, "met": "yes" if met else "NO"}


def figure(number: float) -> str:
    """To three significant digits or more, without an exponent."""
    return f"{number:,.{max(0, 2 - math.floor(math.log10(number)))}f}"


def duration(seconds: float) -> str:
    units = {"s": 1, "ms": 1e-3, "us": 1e-6}
    unit = next((unit for unit, size in units.items() if seconds >= size), "ns")
    return f"{figure(seconds / units.get(unit, 1e-9))} {unit}"


def mebibytes(size: float) -> str:
    return f"{figure(size / 2**20)} MiB"


def processor() -> str:
    with suppress(OSError):
        if model := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return model[1]
    return platform.processor() or platform.machine()


def print_table(rows: list[dict[str, str]]) -> None:
    """As Markdown, without the columns that no row fills."""
    columns = [column for column in COLUMNS if any(column in row for row in rows)]
    widths = {column: max(len(column), *(len(row.get(column, "")) for row in rows)) for column in columns}
    rule = {column: "-" * (widths[column] - 1) + ("-" if column == "workload" else ":") for column in columns}
    for row in [{column: column for column in columns}, rule, *rows]:
        cells = (f"{row.get(c, ''):{'<' if c == 'workload' else '>'}{widths[c]}}" for c in columns)
        print(f"| {' | '.join(cells)} |")


def set_up_torch(device: str, threads: int) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU.")
    torch.set_num_threads(threads)
    torch.set_float32_matmul_precision("highest")  # no TF32
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    # The same optimizer is timed outside a graph too.
    warnings.filterwarnings("ignore", ".*capturable=True.*")


def main() -> None:
    options, cases = parse_arguments()
    set_up_torch(options.device, options.threads)
    bench = Bench(options.programs, options.device, options.threads)
    if not bench.cuda:
        keep_heap(20 * bench.pool.nbytes)
    best = {case: Times() for case in cases}
    for turn in range(options.rounds):
        print(f"Round {turn + 1} of {options.rounds}", file=sys.stderr)
        bench.measure_floors()
        for case, times in best.items():
            bench.run(case, times)

    rows = [bench.row(case, best) for case in best]
    if "radius" in options.workloads:
        rows += radius_rows(bench, options.rounds)
    if "growth" in options.workloads:
        rows += growth_rows(bench, options.rounds)
    if "memory" in options.workloads:
        rows += memory_rows(bench)
    bench.worker.communicate()
    if "startup" in options.workloads:
        rows += startup_rows(options.programs)
    print(bench.describe())
    print(f"Best of {options.rounds} rounds, in float32; the two sides' results agree.")
    if bench.cuda and any(case.replayed for case in cases):
        print("Beside a replayed step, PyTorch's is a CUDA graph; both stay on one batch.")
    if any(case.passes for case in cases):
        print(f"The ops take a {bench.side} x {bench.side} matrix; 'both' is forward and backward.")
    print()
    print_table(rows)


if __name__ == "__main__":
    main()
