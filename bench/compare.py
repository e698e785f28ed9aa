"""Prints the tables of scripts/bench: Tapeline beside its peers, its floors and its targets."""

import argparse
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from arguments import parse_arguments
from cases import (
    COMPILED,
    JAX_PEERS,
    ODD_SLACK,
    PEERS,
    STARTUP_BYTES,
    STARTUP_SECONDS,
    Case,
    Ratio,
    Targets,
    Task,
)
from peers import Peers, jobs_of, why_missing
from protocol import Floors, Job, Setting, SideError
from table import Table, duration, figure, mebibytes, times, verdict
from tapeline import Tapeline
from turns import Outcome, Turns


class Layout(NamedTuple):
    caption: str
    peers: tuple[str, ...]
    columns: tuple[str, ...]  # after the times


FLOOR, MEMORY, TARGET = ("floor", "over floor"), ("Tapeline's peak", "PyTorch's peak"), ("target", "met")
LAYOUTS = {
    "steps": Layout(
        "Networks. The speed-up is over the fastest peer.",
        ("eager", "graph", "compiled", *JAX_PEERS),
        ("fastest peer", "speed-up", "over eager", *FLOOR),
    ),
    "memory": Layout("The most memory that a step holds.", ("eager",), MEMORY),
    "ops": Layout(
        "Ops. All but the chain take a {side} x {side} matrix, and 'both' is forward and backward.",
        ("eager",),
        ("speed-up", *FLOOR),
    ),
    "robotics": Layout(
        "Jacobians and solves, in float64. The speed-up is over the fastest peer.",
        ("eager", *JAX_PEERS, "casadi"),
        ("fastest peer", "speed-up", "over eager"),
    ),
    "radius": Layout("Radius search.", ("scipy",), ("speed-up",)),
    "growth": Layout(
        "Large jobs: their time, and the most memory that they hold.", ("eager",), ("speed-up", *MEMORY)
    ),
}


class Report:
    def __init__(self, turns: Turns, setting: Setting, peers: Sequence[str]) -> None:
        self.turns, self.setting, self.peers = turns, setting, peers
        self.floors = Floors(0, 0)
        self.seconds: dict[Case, float] = {}  # Tapeline's, in the rows so far

    def peers_of(self, table: str) -> list[str]:
        return [peer for peer in LAYOUTS[table].peers if peer in self.peers]

    def jobs(self, case: Case) -> list[Job]:
        return [job for peer in self.peers_of(case.table) for job in jobs_of(peer, case.task, self.setting)]

    def measure_floors(self) -> Floors:
        if self.setting.cuda:
            return Floors(*self.turns.peers.call("gpu_floors"))
        return Floors(*(self.turns.tapeline.measure(Task(name, ())).seconds for name in ("fma", "read")))

    def print_head(self) -> None:
        self.floors = Floors(*map(min, zip(*(self.measure_floors() for _ in range(3)), strict=True)))
        speed, bandwidth = f"{1e-9 / self.floors.flop:,.0f} GFLOP/s", f"{1e-9 / self.floors.byte:,.1f} GB/s"
        if self.setting.cuda:
            hardware = f"{self.turns.peers.call('gpu_name')}, on {processor()}"
            limits = f"{speed}, or {1e-9 / self.floors.bfloat16_flop:,.0f} in bfloat16, copies {bandwidth}"
        else:
            hardware = f"{processor()}, {self.setting.threads} thread{'s' * (self.setting.threads > 1)}"
            limits = f"{speed}, reads {bandwidth}"
        jax = f", JAX {metadata.version('jax')}" if set(JAX_PEERS) & set(self.peers) else ""
        print(f"{hardware}: {limits}. PyTorch {metadata.version('torch')}{jax}.")
        print(f"Best of {self.turns.rounds} rounds. A peer has a time only if its results agree.")
        if self.setting.cuda:
            print("Compiled PyTorch is in a CUDA graph too. In mixed rows, PyTorch uses bfloat16 autocast.")

    def print_cases(self, name: str, cases: Sequence[Case]) -> None:
        layout = LAYOUTS[name]
        sides = [] if name == "memory" else ["Tapeline", *(PEERS[peer] for peer in self.peers_of(name))]
        caption = layout.caption.format(side=self.setting.side)
        table = Table(caption, (case.name for case in cases), [*sides, *layout.columns, *TARGET])
        for task in dict.fromkeys(case.task for case in cases):
            alike = [case for case in cases if case.task == task]
            ours, theirs = self.turns.compare(alike, self.jobs(alike[0]), MEMORY[0] in layout.columns)
            for case in alike:
                self.seconds[case] = ours[case].seconds
                table.print(
                    self.cells(case, ours[case], theirs) | verdict(self.targets(case, ours[case], theirs))
                )

    def floor(self, case: Case) -> float:
        flop = self.floors.bfloat16_flop if case.task.mixed and self.setting.cuda else self.floors.flop
        return case.task.flops * flop + case.passes * 4 * self.setting.side**2 * self.floors.byte

    def cells(self, case: Case, ours: Outcome, theirs: dict[str, Outcome]) -> dict[str, str]:
        cells = {"workload": case.name}
        for column, side in {"Tapeline": ours, **{PEERS[peer]: theirs[peer] for peer in theirs}}.items():
            cells[column] = duration(side.seconds / case.units) if side.seconds else side.problem
        for column, weighed in zip(MEMORY, (ours, theirs.get("eager")), strict=True):
            if weighed:
                cells[column] = mebibytes(weighed.peak) if weighed.peak else weighed.problem
        if not ours.seconds:
            return cells
        if speedups := {peer: side.seconds / ours.seconds for peer, side in theirs.items() if side.seconds}:
            fastest = min(speedups, key=lambda peer: speedups[peer])
            cells |= {"fastest peer": PEERS[fastest], "speed-up": times(speedups[fastest])}
            cells["over eager"] = times(speedups["eager"]) if "eager" in speedups else ""
        if floor := self.floor(case):
            cells |= {"floor": duration(floor), "over floor": times(ours.seconds / floor)}
        return cells

    def target(self, targets: Targets) -> float:
        if self.setting.cuda:
            return targets.cuda
        return targets.one_thread if self.setting.threads == 1 else targets.threads

    def targets(self, case: Case, ours: Outcome, theirs: dict[str, Outcome]) -> dict[str, bool | None]:
        met: dict[str, bool | None] = {}
        peer = (
            "graph"
            if case.way == COMPILED and self.setting.cuda and case.table == "steps"
            else LAYOUTS[case.table].peers[0]
        )
        rival = theirs.get(peer, Outcome())
        if least := self.target(case.speedup):
            met[f"{least:.3g}x {PEERS[peer].split()[-1]}"] = at_most(least * ours.seconds, rival.seconds)
        if least := self.target(case.over_fastest):
            fastest = min((side.seconds for side in theirs.values() if side.seconds), default=0)
            met[f"{least:.3g}x fastest"] = at_most(least * ours.seconds, fastest)
        if case.lean:
            met["PyTorch's peak"] = at_most(ours.peak, rival.peak)
        if most := self.target(case.over_floor):
            met[f"{most:g}x floor"] = at_most(ours.seconds, most * self.floor(case))
        if case.regular and self.seconds.get(case.regular):
            most = ODD_SLACK * self.seconds[case.regular] / self.floor(case.regular)
            met[f"{figure(most)}x floor"] = at_most(ours.seconds, most * self.floor(case))
        return met

    def print_ratios(self, ratios: Sequence[Ratio]) -> None:
        caption = "How Tapeline's costs change with the job."
        table = Table(caption, (ratio.name for ratio in ratios), ["from", "to", "ratio", *TARGET])
        for tasks in dict.fromkeys(ratio.tasks for ratio in ratios):
            alike = [ratio for ratio in ratios if ratio.tasks == tasks]
            outcomes = self.turns.alone(tasks, 1 if all(r.of_memory for r in alike) else self.turns.rounds)
            for ratio in alike:
                first, second = (outcome.peak if ratio.of_memory else outcome.seconds for outcome in outcomes)
                show = mebibytes if ratio.of_memory else duration
                cells = {"workload": ratio.name, "ratio": "failed"}
                if first and second:
                    cells |= {"from": show(first), "to": show(second), "ratio": times(second / first)}
                met = {f"at most {ratio.most:g}x": at_most(second, ratio.most * first)}
                if most := self.target(ratio.most_seconds):
                    met[f"from {duration(most)}"] = at_most(first, most)
                table.print(cells | verdict(met))


def at_most(value: float, limit: float) -> bool | None:
    """None if either was not measured."""
    return value <= limit if value and limit else None


def processor() -> str:
    with suppress(OSError):
        if model := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return model[1]
    return platform.processor() or platform.machine()


def run_program(*command: str | Path) -> tuple[float, int]:
    """A program's time from start to exit, and its peak resident memory, or 0 where the system keeps none."""
    began = time.perf_counter()
    report = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds = time.perf_counter() - began
    peak = re.search(r"Vm(?:HWM|RSS):\s*(\d+) kB", report)
    return seconds, 1024 * int(peak[1]) if peak else 0


def print_startup(programs: Path) -> None:
    figures = {"start to exit": (duration, STARTUP_SECONDS), "resident memory": (mebibytes, STARTUP_BYTES)}
    table = Table("A whole tiny program.", figures, ["Tapeline", PEERS["eager"], "ratio", *TARGET])
    ours = min(run_program(programs / "startup") for _ in range(20))
    theirs = run_program(sys.executable, Path(__file__).with_name("startup.py"))
    for (name, (show, most)), our, their in zip(figures.items(), ours, theirs, strict=True):
        if our:
            cells = {"Tapeline": show(our), PEERS["eager"]: show(their), "ratio": times(their / our)}
            table.print({"workload": name, **cells, **verdict({show(most): our <= most})})


def print_tables(options: argparse.Namespace, rows: Sequence[Case | Ratio], setting: Setting) -> bool:
    """Returns whether Tapeline always answered, and every result agreed."""
    cases = [row for row in rows if isinstance(row, Case)]
    elsewhere = "casadi" if setting.cuda else "graph"
    needed = {peer for case in cases for peer in LAYOUTS[case.table].peers if peer != elsewhere}
    missing = {peer: why_missing(peer, setting) for peer in options.peers if peer in needed}
    notes = [f"{PEERS[peer]} is left out: {reason}." for peer, reason in missing.items() if reason]
    with (
        closing(Tapeline(options.programs, setting)) as tapeline,
        closing(Peers(setting, options.patience)) as peers,
    ):
        turns = Turns(tapeline, peers, options.rounds)
        report = Report(turns, setting, [peer for peer, reason in missing.items() if not reason])
        tapeline.save_pool()
        peers.prepare(dict.fromkeys(job for case in cases for job in report.jobs(case)))
        report.print_head()
        for note in notes:
            print(note)
        for name in LAYOUTS:
            if chosen := [case for case in cases if case.table == name]:
                report.print_cases(name, chosen)
        if ratios := [row for row in rows if isinstance(row, Ratio)]:
            report.print_ratios(ratios)
    if options.startup:
        print_startup(options.programs)
    return turns.sound


def main() -> None:
    options, rows = parse_arguments()
    with tempfile.NamedTemporaryFile(prefix="tapeline-pool-") as pool:
        try:
            sound = print_tables(options, rows, Setting(options.device, options.threads, pool.name))
        except SideError as error:
            sys.exit(f"The benchmark cannot start. {error}")
    if not sound:
        sys.exit("Tapeline failed in some rows, or its results differ from a peer's.")


if __name__ == "__main__":
    main()
