"""Tapeline's side: requests to the program that worker.c makes."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from cases import EAGER, STARTS, Task
from protocol import Measurement, Setting, SideError


class Tapeline:
    """A worker for each precision. One starts when it is needed, and again if it has stopped."""

    def __init__(self, programs: Path, setting: Setting) -> None:
        names = ["device", "side", "milliseconds"]
        if not setting.cuda:  # there the threads only compile, and the peers use every core for that too
            names.append("threads")
        flags = (f"--{name}={getattr(setting, name)}" for name in names)
        self.command, self.setting = [str(programs / "worker"), *flags], setting
        self.workers: dict[bool, subprocess.Popen[bytes]] = {}

    def ask(self, request: str, mixed: bool = False, size: int = 0) -> bytes:
        """The worker's answer: so many bytes, or else a line."""
        if mixed not in self.workers:
            command = self.command + ["--mixed-precision"] * mixed
            uncached = os.environ | {"CUDA_CACHE_DISABLE": "1"}  # or else compiling would be timed only once
            self.workers[mixed] = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=uncached
            )
        worker = self.workers[mixed]
        assert worker.stdin
        assert worker.stdout
        with suppress(BrokenPipeError):
            os.write(worker.stdin.fileno(), f"{request}\n".encode())
        answer = worker.stdout.read(size) if size else worker.stdout.readline()
        if len(answer) < max(size, 1):
            raise SideError(f"Tapeline stopped at '{request}', with status {self.workers.pop(mixed).wait()}.")
        return answer

    def save_pool(self) -> None:
        Path(self.setting.pool_file).write_bytes(self.ask("pool", size=4 * (self.setting.side**2 + STARTS)))

    def measure(self, task: Task, way: int = EAGER, weighing: bool = False) -> Measurement:
        arguments = task.arguments if way == EAGER else (*task.arguments, way)
        words = ["peak"] * weighing + [task.workload, *(f"{argument:.17g}" for argument in arguments)]
        return Measurement(*map(float, self.ask(" ".join(words), task.mixed).split()))

    def close(self) -> None:
        while self.workers:
            self.workers.popitem()[1].communicate()
