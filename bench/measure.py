"""The data, the fingerprint and the clock for the peers, as measure.c has them for Tapeline."""

import ctypes
import math
import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from cases import STARTS
from torch import Tensor

SHORTEST_RUN = 5e-3  # seconds: long beside the wait for a GPU at its end


def synchronize() -> None:
    """Waits for PyTorch's work on the GPU, if one is in use."""
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call, unused-ignore]
        torch.cuda.synchronize()


class Work(NamedTuple):
    step: Callable[[], Any]  # what is timed
    checked: int = 1  # the number of the call, counted from 1, whose results are checked
    read: Callable[[Any], Sequence[Tensor]] = list  # those results, from what the call returned
    wait: Callable[[], object] = synchronize  # returns when all the calls so far have finished
    steps: int = 1  # of the workload, in one call


@dataclass
class Data:
    """Tapeline's random numbers, handed out in the same order."""

    pool: Tensor
    side: int
    layout: torch.memory_format = torch.contiguous_format  # of images and filters
    weighing: bool = False  # whether memory is being measured
    cursor: int = 0

    def next_numbers(self, *shape: int) -> Tensor:
        start, count = self.cursor, math.prod(shape)
        self.cursor = (start + count) % STARTS
        return self.pool[start : start + count].view(shape)

    def draw(self, *shape: int) -> Tensor:
        return self.next_numbers(*shape).clone()

    def draw_images(self, *shape: int) -> Tensor:
        return self.next_numbers(*shape).clone(memory_format=self.layout)


def keep_heap(size: int) -> None:
    """Has glibc reuse freed memory, as an arena does, and touches so many bytes of it.

    Otherwise each large tensor is mapped afresh, and page faults are most of what is timed.
    """
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(m_trim_threshold, -1)
        libc.mallopt(m_mmap_max, 0)
        torch.zeros(size, dtype=torch.uint8)


def run_until_checked(work: Work) -> Sequence[Tensor]:
    for _ in range(work.checked - 1):
        work.step()
    return work.read(work.step())


def fingerprint(data: Data, results: Sequence[Tensor]) -> tuple[float, float]:
    """The results' dot product with random numbers, and their 2-norm."""
    checksum = squares = 0.0
    for result in results:
        flat = result.detach().flatten().to(data.pool)
        checksum += float((flat * data.next_numbers(len(flat))).sum())
        squares += float((flat * flat).sum())  # a sum is pairwise; torch.dot drifts over millions of terms
    return checksum, math.sqrt(squares)


def best_time(work: Work, seconds: float) -> float:
    """The least time of a step, over runs of calls that take so many seconds in all."""

    def now() -> float:
        work.wait()
        return time.perf_counter()

    step, best, calls, deadline = work.step, math.inf, 1, now() + seconds
    while True:
        began = now()
        for _ in range(calls):
            step()
        ended = now()
        best = min(best, (ended - began) / (calls * work.steps))
        if ended >= deadline:
            return best
        if ended - began < SHORTEST_RUN:
            calls *= 2
