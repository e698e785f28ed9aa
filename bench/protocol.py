"""What compare.py and the processes that it times tell each other."""

import math
from typing import NamedTuple

from cases import Task


class Setting(NamedTuple):
    device: str
    threads: int
    pool_file: str  # holds Tapeline's random numbers, for the peers

    @property
    def cuda(self) -> bool:
        return self.device == "cuda"

    @property
    def side(self) -> int:
        """Of the matrix that the ops take."""
        return 8192 if self.cuda else 4096

    @property
    def milliseconds(self) -> int:
        """To spend on one measurement."""
        return 30 if self.cuda else 50


class Job(NamedTuple):
    """One way in which a peer does a task."""

    peer: str
    task: Task
    channels_last: bool = False  # PyTorch's other layout of images
    fused_loop: bool = (
        False  # XLA makes a whole scan one function of the CPU's, which only helps the smallest
    )


class Measurement(NamedTuple):
    """The best time of one step, a fingerprint of what it computed and, where it was asked for, its bytes."""

    seconds: float
    checksum: float
    norm: float
    peak: float = 0


class Floors(NamedTuple):
    """Seconds for one floating-point operation, for one byte, and for an operation in bfloat16."""

    flop: float
    byte: float
    bfloat16_flop: float = math.inf


class SideError(Exception):
    """One side gave no answer, which costs the table only that cell."""
