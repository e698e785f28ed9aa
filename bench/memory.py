"""The most memory that PyTorch's allocator holds for a job, as tpn_peak_memory has it for Tapeline."""

import gc
import itertools
from collections.abc import Callable

import torch


def peak_on_gpu(job: Callable[[], object]) -> int:
    job()  # so that cuBLAS's workspace and cuDNN's trials do not count
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    job()
    return int(torch.cuda.max_memory_allocated() - before)


def peak_on_cpu(job: Callable[[], object]) -> int:
    """Only the profiler counts there. It has an event for each allocation, and a negative one to free it."""
    profile = torch.autograd.profiler.profile(profile_memory=True)  # type: ignore[no-untyped-call, unused-ignore]
    with profile:
        job()
    assert profile.kineto_results
    changes = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    return int(max(itertools.accumulate(event.nbytes() for event in changes)))
