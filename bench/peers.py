"""The peers' processes. Whatever must be compiled has one of its own, so that all compile side by side, and
so that a crash costs the others nothing."""

import itertools
import multiprocessing
import os
import shutil
import sys
import time
import traceback
from collections.abc import Collection, Iterable
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from multiprocessing.connection import Connection, wait
from typing import Any

from cases import CNNS, JAX_PEERS, PEERS, ROBOTICS, Task
from protocol import Job, Setting, SideError

SHARED = Job("eager", Task("", ()))  # names the one process for all that needs no compiler
SMALL_STEP, LARGE_STEP = 1e6, 1e9  # FLOPs
CONTEXT = multiprocessing.get_context("forkserver")


def why_missing(peer: str, setting: Setting) -> str:
    """What this machine lacks for a peer, or nothing."""
    if peer in JAX_PEERS:
        if not find_spec("jax"):
            return "this Python has no JAX"
        packages = (package.name or "" for package in metadata.distributions())
        if setting.cuda and not any(name.replace("_", "-").startswith("jax-cuda") for name in packages):
            return "this JAX has no CUDA plugin"
        if not setting.cuda and not hasattr(os, "sched_setaffinity"):
            return "this system cannot hold JAX to a number of threads"
    if peer == "compiled":
        compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
        if setting.cuda and not find_spec("triton"):
            return "this Python has no Triton"
        if not setting.cuda and not shutil.which(compiler):
            return f"it needs the C++ compiler {compiler}"
    return f"this Python has no {PEERS[peer]}" if peer in ("scipy", "casadi") and not find_spec(peer) else ""


def jobs_of(peer: str, task: Task, setting: Setting) -> list[Job]:
    """The ways that a peer tries, of which the best counts. JAX is not timed in mixed precision."""
    if task.workload in ROBOTICS and peer in ("scan", "casadi") and task.workload != "arm":
        return []
    if peer == "scan" and not setting.cuda and task.flops < SMALL_STEP:
        return [Job(peer, task), Job(peer, task, fused_loop=True)]
    if peer in JAX_PEERS:
        return [] if task.mixed else [Job(peer, task)]
    has_images = task.workload in (*CNNS, "convolution")
    return [Job(peer, task), Job(peer, task, channels_last=True)] if has_images else [Job(peer, task)]


def home_of(job: Job) -> Job:
    """Names a job's process. A scan shares that of the single step, whose tuned kernels it then reuses."""
    if job.peer in JAX_PEERS:
        return job._replace(peer="jit")
    return job if job.peer == "compiled" else SHARED


def label(job: Job) -> str:
    ways = {"mixed": job.task.mixed, "channels last": job.channels_last, "fused loop": job.fused_loop}
    request = " ".join([job.task.workload, *(f"{argument:g}" for argument in job.task.arguments)])
    return ", ".join([PEERS[job.peer], request, *(way for way, taken in ways.items() if taken)])


def serve(connection: Connection, setting: Setting, home: Job, turn: int) -> None:
    """Answers each (method, arguments) with (error, result). An error ends it, as CUDA never recovers."""
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # the standard output is for the tables
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        method, arguments = connection.recv()
        try:
            from server import Server

            server = Server(setting, home, turn)
            while True:
                connection.send(("", getattr(server, method)(*arguments)))
                method, arguments = connection.recv()
        except EOFError:
            raise
        except Exception:
            connection.send((traceback.format_exc(-4), None))


class Peers:
    def __init__(self, setting: Setting, patience: float) -> None:
        self.setting, self.patience = setting, patience
        self.processes: dict[Job, tuple[multiprocessing.process.BaseProcess, Connection]] = {}
        self.unprepared: dict[Job, str] = {}  # with the reason
        self.turns = itertools.count()
        # The processes are the parallelism, and none need test the C++ compiler anew. Kineto is not to log.
        os.environ |= {"TORCHINDUCTOR_COMPILE_THREADS": "1", "TORCHINDUCTOR_VEC_ISA_OK": "1"}
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")
        if not setting.cuda:  # or else PyTorch would look for a GPU before the fork, and fail after it
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        # They are forked with PyTorch imported. Its compiler might start CUDA, which a fork does not survive.
        CONTEXT.set_forkserver_preload(["torch"] if setting.cuda else ["torch", "torch._inductor.compile_fx"])

    def send(self, home: Job, method: str, *arguments: object) -> Connection:
        if home not in self.processes:
            ours, theirs = CONTEXT.Pipe()
            turn = next(self.turns) if home.peer in JAX_PEERS else 0
            process = CONTEXT.Process(target=serve, args=(theirs, self.setting, home, turn), daemon=True)
            process.start()
            theirs.close()
            self.processes[home] = process, ours
        connection = self.processes[home][1]
        with suppress(ConnectionError):  # receive() reports it
            connection.send((method, arguments))
        return connection

    def receive(self, home: Job, seconds: float) -> Any:  # noqa: ANN401
        connection = self.processes[home][1]
        try:
            error, result = connection.recv() if connection.poll(seconds) else ("It ran out of time.", None)
        except (EOFError, ConnectionError):
            error, result = "Its process crashed.", None
        if error:
            self.stop([home])
            raise SideError(error.rstrip())
        return result

    def call(self, method: str, job: Job | None = None) -> Any:  # noqa: ANN401
        """A method of server.Server, in the job's process or else the shared one."""
        if job in self.unprepared:
            raise SideError(self.unprepared[job])
        home = home_of(job) if job else SHARED
        self.send(home, method, *([job] if job else []))
        return self.receive(home, self.patience)

    def prepare(self, jobs: Collection[Job]) -> None:
        """Compiles in a process for each core, the largest first, until all is done or patience runs out."""
        queues: dict[Job, list[Job]] = {SHARED: [SHARED]}
        for job in sorted(jobs, key=lambda job: (job.peer != "compiled", -job.task.flops)):
            if home_of(job) != SHARED:
                queues.setdefault(home_of(job), []).append(job)
        # PyTorch's compiler is slow on all it is given, but XLA only on the largest.
        queues = dict(sorted(queues.items(), key=lambda item: item[0].task.flops < LARGE_STEP))
        busy: dict[Job, Connection] = {}
        began = time.monotonic()
        while queues and (left := began + self.patience - time.monotonic()) > 0:
            for home in [home for home in queues if home not in busy][: core_count() - len(busy)]:
                job = queues[home][0]
                busy[home] = self.send(home, "warm_up") if job == SHARED else self.send(home, "prepare", job)
            answered = wait(list(busy.values()), left)
            for home in [home for home, connection in busy.items() if connection in answered]:
                del busy[home]
                self.finish_preparing(home, queues[home].pop(0), time.monotonic() - began)
                if not queues[home]:
                    del queues[home]
        self.stop(busy)
        late = (job for job in jobs if home_of(job) in queues.keys() - {SHARED})
        self.unprepared |= dict.fromkeys(late, f"It was not compiled within {self.patience} s.")

    def finish_preparing(self, home: Job, job: Job, seconds: float) -> None:
        try:
            self.receive(home, 0)
        except SideError as error:
            self.unprepared[job] = str(error)
        if job != SHARED:
            outcome = "failed" if job in self.unprepared else "ready"
            print(f"{seconds:4.0f} s: {label(job)}: {outcome}", file=sys.stderr)

    def release(self, jobs: Iterable[Job]) -> None:
        """Frees the memory of jobs that have been timed."""
        homes = {home_of(job) for job in jobs}
        self.stop(homes - {SHARED})
        if SHARED in homes and SHARED in self.processes:
            with suppress(SideError):  # then its process has ended, which frees more
                self.call("forget")

    def stop(self, homes: Iterable[Job]) -> None:
        stopped = [self.processes.pop(home) for home in list(homes) if home in self.processes]
        for process, connection in stopped:
            process.kill()
            connection.close()
        for process, _ in stopped:
            process.join()

    def close(self) -> None:
        self.stop(self.processes)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
