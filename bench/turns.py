"""Times Tapeline and its peers in turn on one task, and checks that their results agree."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from cases import Case, Task
from peers import Peers, label
from protocol import Job, Measurement, SideError
from tapeline import Tapeline


@dataclass
class Outcome:
    """The best figures of one side. It has none if it failed, or if its results differ from Tapeline's."""

    seconds: float = 0
    peak: float = 0
    problem: str = "failed"  # stands for a figure that is missing

    def keep(self, seconds: float = 0, peak: float = 0) -> None:
        self.seconds = min(filter(None, (self.seconds, seconds)), default=0)
        self.peak = min(filter(None, (self.peak, peak)), default=0)


def agree(ours: Measurement, theirs: Measurement, tolerance: float) -> bool:
    differences = (ours.checksum - theirs.checksum, ours.norm - theirs.norm)
    return all(abs(difference) <= tolerance * theirs.norm for difference in differences)


@dataclass
class Turns:
    tapeline: Tapeline
    peers: Peers
    rounds: int
    sound: bool = True  # whether Tapeline has always answered, and every result has agreed
    failed: set[object] = field(default_factory=set)  # these get no further turn

    @contextmanager
    def turn_of(self, side: object, name: str) -> Iterator[None]:
        try:
            yield
        except SideError as error:
            print(f"{name} failed. {error}", file=sys.stderr)
            self.failed.add(side)
            self.sound &= isinstance(side, Job)

    def compare(
        self, cases: Sequence[Case], jobs: Sequence[Job], weighing: bool
    ) -> tuple[dict[Case, Outcome], dict[str, Outcome]]:
        """The outcomes of rows that share a task, and those of the peers, which serve them all."""
        ours, theirs = {case: Outcome() for case in cases}, {job.peer: Outcome() for job in jobs}
        results: dict[Case, Measurement] = {}
        for turn in range(1 if cases[0].table == "memory" else self.rounds):
            for case in [case for case in cases if case not in self.failed]:
                with self.turn_of(case, case.name):
                    results[case] = self.tapeline.measure(case.task, case.way, weighing)
                    ours[case].keep(results[case].seconds, results[case].peak)
            for job in [job for job in jobs if job not in self.failed]:
                with self.turn_of(job, label(job)):
                    if cases[0].table != "memory":
                        self.time_peer(job, results if turn == 0 else {}, theirs[job.peer])
                    if weighing and turn == 0:
                        theirs[job.peer].keep(peak=self.peers.call("peak", job))
        self.peers.release(jobs)
        self.failed.clear()
        return ours, theirs

    def time_peer(self, job: Job, to_check: dict[Case, Measurement], outcome: Outcome) -> None:
        theirs = self.peers.call("measure", job)
        for case, ours in to_check.items():
            if not agree(ours, theirs, case.tolerance) and not self.agrees_in_float64(job, case, ours):
                self.sound, outcome.problem = False, "differs"
                raise SideError(f"The results differ.\n  {case.name}: {ours}\n  {label(job)}: {theirs}")
        outcome.keep(theirs.seconds)

    def agrees_in_float64(self, job: Job, case: Case, ours: Measurement) -> bool:
        """Settles a disagreement: some of PyTorch's float32 norms of millions of elements are off by 1%."""
        return case.table == "ops" and agree(ours, self.peers.call("check_in_float64", job), case.tolerance)

    def alone(self, tasks: Sequence[Task], rounds: int) -> list[Outcome]:
        """Tapeline's time and memory on each task."""
        outcomes = [Outcome() for _ in tasks]
        with self.turn_of(tasks, tasks[0].workload):
            for _ in range(rounds):
                for task, outcome in zip(tasks, outcomes, strict=True):
                    measurement = self.tapeline.measure(task, weighing=True)
                    outcome.keep(measurement.seconds, measurement.peak)
        return outcomes
