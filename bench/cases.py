"""The rows of the tables: what to run, the least work that it can take, and the target."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

STARTS = 1_000_003  # the places in the pool of random numbers where a draw may start
BFLOAT16_TOLERANCE = 3e-2
EAGER, COMPILED, EXPORTED, COMPILING = range(4)  # the ways to run a network, as in bench.h


class Targets(NamedTuple):
    """A target for each setting, or 0 for none."""

    one_thread: float = 0
    threads: float = 0
    cuda: float = 0


class Task(NamedTuple):
    """What every side computes."""

    workload: str
    arguments: tuple[float, ...]
    mixed: bool = False  # with products in bfloat16
    flops: float = 0


class Case(NamedTuple):
    """A row that sets Tapeline beside its peers."""

    name: str
    table: str
    task: Task
    speedup: Targets = Targets()  # at least, over the table's first peer; if compiled, over a CUDA graph
    over_fastest: Targets = Targets()  # at least, over the fastest peer
    over_floor: Targets = Targets()  # at most
    lean: bool = False  # whether it must take no more memory than PyTorch
    passes: float = 0  # over the ops' matrix
    units: int = 1  # the times shown are a step's over this
    regular: "Case | None" = None  # for odd sizes: the case whose share of the peak this one must come near
    way: int = EAGER
    tolerance: float = 1e-3  # the fingerprints may differ by this share of the results' norm
    gpu_only: bool = False
    cpu_only: bool = False


class Ratio(NamedTuple):
    """A row that sets Tapeline beside itself: the second task's time or memory, over the first's."""

    name: str
    tasks: tuple[Task, Task]
    most: float
    of_memory: bool = False
    most_seconds: Targets = Targets()  # for the first task


class CnnSizes(NamedTuple):
    channels: int
    side: int
    filters: tuple[int, ...]
    classes: int


class GptSizes(NamedTuple):
    vocabulary: int
    blocks: int
    width: int
    heads: int
    context: int


MLPS = {"tiny": (16, 64, 64, 4), "mlp": (784, 256, 10), "odd_mlp": (23, 101, 57, 5)}
CNNS = {
    "cnn": CnnSizes(1, 28, (16, 32), 10),
    "odd_cnn": CnnSizes(3, 27, (13, 29), 7),
    "wide": CnnSizes(3, 32, (64, 128, 256), 10),
}
GPTS = {"gpt": GptSizes(96, 4, 128, 4, 64), "nano": GptSizes(65, 6, 384, 6, 256)}


def products(workload: str) -> list[int]:
    """The multiply-adds of each matrix product in a network, for one sample."""
    if c := CNNS.get(workload):
        stages = enumerate(itertools.pairwise((c.channels, *c.filters)))
        convolutions = [9 * fan_in * out * (c.side >> stage) ** 2 for stage, (fan_in, out) in stages]
        return [*convolutions, c.filters[-1] * (c.side >> len(c.filters)) ** 2 * c.classes]
    if g := GPTS.get(workload):
        # The embedding, which has none; the blocks, with the causal half of attention; and the head.
        return [0, *(g.context * g.width * n for n in (g.blocks * (12 * g.width + g.context), g.vocabulary))]
    return [fan_in * out for fan_in, out in itertools.pairwise(MLPS[workload])]


def network(workload: str, batch: int, speedup: Targets, train: bool = True) -> Case:
    """Training takes three products for each, but the inputs need no gradient."""
    name = f"{workload.replace('_', ' ')} {'step' if train else 'forward'}, batch {batch}"
    each = products(workload)
    flops = 2 * batch * (3 * sum(each) - each[0] if train else sum(each))
    return Case(name, "steps", Task(workload, (batch, train), flops=flops), speedup)


def compiled(step: Case, over_fastest: Targets, over_graph: float = 0) -> Case:
    name, speedup = f"{step.name}, compiled", Targets(cuda=over_graph)
    return step._replace(name=name, speedup=speedup, over_fastest=over_fastest, way=COMPILED)


def exported(step: Case, over_fastest: float) -> Case:
    name, targets = f"{step.name}, exported", Targets(one_thread=over_fastest)
    return step._replace(name=name, speedup=Targets(), over_fastest=targets, way=EXPORTED, cpu_only=True)


def mixed(step: Case, over_fastest: float, over_graph: float = 0) -> Case:
    name, task = f"{step.name}, mixed", step.task._replace(mixed=True)
    step = step._replace(name=name, task=task, tolerance=BFLOAT16_TOLERANCE, gpu_only=True)
    return compiled(step, Targets(cuda=over_fastest), over_graph)


def odd(workload: str, batch: int, regular: Case) -> list[Case]:
    return [regular, network(workload, batch, Targets())._replace(regular=regular)]


def op(
    name: str, arguments: tuple[float, ...], passes: tuple[int, int], cpu: tuple[float, float], cuda: float
) -> Iterator[Case]:
    """The pairs are for the forward pass alone, and for both passes."""
    for backward, label in enumerate(("forward", "both")):
        targets = Targets(one_thread=cpu[backward], cuda=cuda)
        task = Task(name.split()[0], (backward, *arguments))
        yield Case(f"{name}, {label}", "ops", task, over_floor=targets, passes=passes[backward])


def also_compiled(rows: Iterator[Case], over_floor: float) -> Iterator[Case]:
    forward, both = rows
    yield from (forward, both)
    yield both._replace(name=f"{both.name}, compiled", over_floor=Targets(cuda=over_floor), way=COMPILED)


def ops() -> Iterator[Case]:
    axes = {-1: "all", 0: "axis 0", 1: "axis 1"}
    for p, axis in itertools.product((1, 2, 3, math.inf), axes):
        yield from op(f"norm {p}, {axes[axis]}", (axis, p), (1, 3), (2, 0) if p == 3 else (1.5, 1.5), 1.2)
    for axis, where in axes.items():
        yield from op(f"max over {where}", (axis,), (1, 3), (1.5, 1.5), 1.2)
    for axis in (0, 1):
        yield from op(f"max_indexed on {axes[axis]}", (axis,), (1, 2), (0, 0), 1.2)
    for p in (2, math.inf):
        yield from also_compiled(op(f"renorm {p}, axis 0", (0, p), (2, 5), (0, 1.5), 1.3), 1.3)
    yield from also_compiled(op("lerp by a scalar", (), (3, 6), (1.2, 0), 1.1), 1.1)
    yield from op("sqrt", (), (2, 5), (1.2, 0), 1.1)


def cost(name: str, workload: str, *arguments: float, speedup: float = 0) -> Case:
    return Case(name, "growth", Task(workload, arguments), Targets(speedup, speedup, speedup))


def tenfold(task: Task) -> tuple[Task, Task]:
    """The task, and the same with ten times its first argument."""
    return task, task._replace(arguments=(10 * task.arguments[0], *task.arguments[1:]))


def growth() -> Iterator[Case | Ratio]:
    for backward, label in enumerate(("inference", "both")):
        yield cost(f"attention, length 8,192, {label}", "attention", 8192, backward, speedup=1 - backward)
        lengths = tenfold(Task("attention", (800, backward)))
        yield Ratio(f"attention, {label}, memory at 10x length", lengths, LINEAR, of_memory=True)
    yield cost("convolution, 512 channels, both", "convolution", 64, 512, 7, 1, speedup=1)._replace(lean=True)
    yield cost("depthwise convolution, both", "convolution", 16, 128, 56, 128, speedup=1)
    yield cost("cdist, 4,000 points in 3, both", "cdist", 4000, 3, speedup=1)._replace(lean=True)
    yield cost("cdist, 1,000 points in 512, both", "cdist", 1000, 512, speedup=1 / 1.5)
    yield cost("embedding, making 244 MiB", "embedding", 125_000)._replace(lean=True, tolerance=BY_CHANCE)
    yield cost("embedding, gradient for 32 rows", "embedding_gradient", 125_000)
    yield Ratio("embedding, gradient's time at 10x table", tenfold(Task("embedding_gradient", (12_500,))), 2)
    yield cost("parameters, adding 30,000", "parameters", 30_000)
    yield Ratio("parameters, time at 10x count", tenfold(Task("parameters", (3000,))), NEARLY_LINEAR)
    yield cost("sampling, top 50 of 50,257", "sample", 50_257, 50, speedup=1)._replace(tolerance=BY_CHANCE)
    wide, narrow = (
        cost(f"linear, batch 1, {dtype} weights", "linear", 32_768, halved)
        for halved, dtype in enumerate(("float32", "bfloat16"))
    )
    yield from (wide, narrow._replace(tolerance=BFLOAT16_TOLERANCE))
    yield Ratio("linear, time in bfloat16 over float32", (wide.task, narrow.task), 0.75)
    for step in (CNN_STEP, GPT_STEP):
        for what in ("time", "memory"):
            name = f"{step.task.workload} step, {what} at 10x batch"
            yield Ratio(name, tenfold(step.task), LINEAR, of_memory=what == "memory")


def robotics() -> Iterator[Case]:
    arm = Case("arm Jacobian", "robotics", Task("arm", ()), cpu_only=True)
    yield from (arm, compiled(arm, Targets(1 / 15)), exported(arm, 1 / 2))
    yield Case("Jacobian of 1,080 x 66", "robotics", CALIBRATION, Targets(3))
    yield Case("Jacobian of 1,080 x 66, peak memory", "memory", CALIBRATION, lean=True)
    yield Case("solves, 10,000 of 6 x 6", "robotics", Task("solve", (10_000, 6)), Targets(3))
    yield Case("solve of 1,000 x 1,000", "robotics", Task("solve", (1, 1000)), Targets(1))


def peak_memory(step: Case) -> Case:
    name = f"{step.task.workload} step, compiled, peak memory"
    return Case(name, "memory", step.task, lean=True, way=COMPILED, gpu_only=step.gpu_only)


ODD_SLACK = 1.5  # odd sizes may be this much further over the floor than regular ones
LINEAR, NEARLY_LINEAR = 11, 15  # how much a cost may grow when the job grows ten times
BY_CHANCE = 2e-2  # the tolerance for a statistic of numbers that each side draws for itself

TINY_SINGLE = network("tiny", 1, Targets(65, 65))
TINY_FORWARD = network("tiny", 1, Targets(30, 30), train=False)
TINY_STEP = network("tiny", 32, Targets(15, 15, 6))
MLP_STEP = network("mlp", 128, Targets(1.4, 1, 6))
CNN_STEP = network("cnn", 64, Targets(1.3, 1, 4))
GPT_STEP = network("gpt", 16, Targets(1.05, 1, 3))
WIDE_STEP = network("wide", 32, Targets())
NANO_STEP = network("nano", 64, Targets())._replace(gpu_only=True)

# The number of points in the unit cube, and a radius that holds as many of them in both.
SEARCHES = Task("radius", (100_000, 0.04)), Task("radius", (1_000_000, 0.0185664))

ROBOTICS = ("arm", "jacobian", "solve")
CALIBRATION = Task("jacobian", (10, 54))  # views, and points in each

NETWORKS: dict[str, list[Case]] = {
    "tiny": [
        *(TINY_SINGLE, compiled(TINY_SINGLE, Targets(1)), exported(TINY_SINGLE, 1.2)),
        *(TINY_STEP, compiled(TINY_STEP, Targets(1.3, cuda=2.5), 2), exported(TINY_STEP, 1.45)),
        *(TINY_FORWARD, compiled(TINY_FORWARD, Targets(1)), exported(TINY_FORWARD, 1.2)),
    ],
    "mlp": [MLP_STEP, compiled(MLP_STEP, Targets(1.2, 1.3, 2.2), 1.6)],
    "cnn": [CNN_STEP, compiled(CNN_STEP, Targets(1.6, 1.3, 1.3), 1)],
    "gpt": [GPT_STEP, compiled(GPT_STEP, Targets(1.15, 1.3, 1.35), 1), mixed(GPT_STEP, 1.3)],
    "wide": [WIDE_STEP, compiled(WIDE_STEP, Targets(1.1, 1.3, 1), 1), mixed(WIDE_STEP, 1, 1)],
    "nano": [NANO_STEP, compiled(NANO_STEP, Targets(cuda=1), 1), mixed(NANO_STEP, 1, 1)],
    "odd": odd("odd_mlp", 19, TINY_STEP) + odd("odd_cnn", 61, CNN_STEP),
}
STEPS = [case for group in NETWORKS.values() for case in group]

GROUPS: dict[str, Sequence[Case | Ratio]] = {
    "steps": STEPS,
    **NETWORKS,
    "mixed": [case for case in STEPS if case.task.mixed],
    "chain": [Case("chain, per op", "ops", Task("chain", (1000,)), Targets(130, 130), units=1000)],
    "ops": list(ops()),
    "radius": [
        Case("radius, 100,000 points", "radius", SEARCHES[0], Targets(1, 1, 1)),
        Ratio("radius, time at 10x points", SEARCHES, NEARLY_LINEAR),
    ],
    "robotics": list(robotics()),
    "growth": list(growth()),
    "compiling": [
        Ratio(
            "compiling gpt, time at 10x commands",
            (Task("gpt", (16, 1, COMPILING)), Task("gpt", (16, 10, COMPILING))),
            NEARLY_LINEAR,
            most_seconds=Targets(0.05, 0.05, 5),
        )
    ],
    "memory": [peak_memory(step) for step in (CNN_STEP, GPT_STEP, NANO_STEP)],
}

# Each peer's name on the command line, and in the tables.
PEERS = {
    "eager": "PyTorch eager",
    "graph": "PyTorch graph",
    "compiled": "PyTorch compiled",
    "jit": "JAX jit",
    "scan": "JAX scan",
    "scipy": "SciPy",
    "casadi": "CasADi",
}
JAX_PEERS = ("jit", "scan")

# A whole tiny program, on the CPU: at most so many seconds, and bytes of resident memory.
STARTUP_SECONDS, STARTUP_BYTES = 10e-3, 8 << 20
