"""The data, the fingerprint and the clock for PyTorch, as measure.c has them for Tapeline."""

import ctypes
import math
import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

STARTS = 1_000_003  # the places in the pool where a draw may start
SHORTEST_RUN = 5e-3  # seconds: long beside the wait for a GPU at its end


class Measurement(NamedTuple):
    """The best time of one step, and a fingerprint of what it computed."""

    seconds: float
    checksum: float
    norm: float


class Work(NamedTuple):
    """The step to time, and the number of the call, counted from 1, whose results are checked."""

    step: Callable[[], Sequence[Tensor]]
    checked: int = 1


@dataclass
class Data:
    """Tapeline's random numbers, handed out in the same order."""

    pool: Tensor
    side: int
    cursor: int = 0

    def next_numbers(self, *shape: int) -> Tensor:
        start, count = self.cursor, math.prod(shape)
        self.cursor = (start + count) % STARTS
        return self.pool[start : start + count].view(shape)

    def draw(self, *shape: int) -> Tensor:
        return self.next_numbers(*shape).clone()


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


def fingerprint(data: Data, results: Sequence[Tensor]) -> tuple[float, float]:
    """The results' dot product with random numbers, and their 2-norm."""
    checksum = squares = 0.0
    for result in results:
        flat = result.detach().flatten()
        checksum += float((flat * data.next_numbers(len(flat))).sum())
        squares += float((flat * flat).sum())  # a sum is pairwise; torch.dot drifts over millions of terms
    return checksum, math.sqrt(squares)


def now() -> float:
    """The time once the GPU, if one is in use, has caught up."""
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call, unused-ignore]
        torch.cuda.synchronize()
    return time.perf_counter()


def best_time(step: Callable[[], object], seconds: float) -> float:
    """The least time of a step, over runs of steps that take so many seconds in all."""
    best, steps, deadline = math.inf, 1, now() + seconds
    while True:
        began = now()
        for _ in range(steps):
            step()
        ended = now()
        best = min(best, (ended - began) / steps)
        if ended >= deadline:
            return best
        if ended - began < SHORTEST_RUN:
            steps *= 2


def measure(data: Data, work: Work, seconds: float) -> Measurement:
    for _ in range(work.checked - 1):
        work.step()
    began = now()
    results = work.step()
    first = now() - began
    checksum, norm = fingerprint(data, results)
    del results
    # On the CPU, a step that outlasts the time allowed has no warm-up to speak of, and is its own sample.
    slow = first > seconds and not data.pool.is_cuda
    return Measurement(first if slow else best_time(work.step, seconds), checksum, norm)


def time_in_graph(build: Callable[[], Work], seconds: float) -> float:
    """The time of a step that was captured in a CUDA graph."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call, unused-ignore]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work = build()
        for _ in range(3):
            work.step()
    with torch.cuda.graph(graph, stream=stream):
        work.step()
    return best_time(graph.replay, seconds)
