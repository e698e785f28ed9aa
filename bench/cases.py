"""The rows of the table: what to run, the least work that it can take, and the target."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple


class Targets(NamedTuple):
    """A target for each setting, or 0 for none."""

    one_thread: float = 0
    threads: float = 0
    cuda: float = 0


class Case(NamedTuple):
    name: str
    workload: str
    arguments: tuple[float, ...]
    speedup: Targets = Targets()  # over PyTorch, at least
    over_floor: Targets = Targets()  # at most
    flops: float = 0
    passes: float = 0  # over the ops' matrix
    units: int = 1  # the times shown are a step's over this
    regular: "Case | None" = None  # for odd sizes: the case whose share of the peak this one must come near
    replayed: bool = False  # on a GPU, PyTorch's side is then a CUDA graph


class CnnSizes(NamedTuple):
    channels: int
    side: int
    filters1: int
    filters2: int
    classes: int


# The multiply-adds of each matrix product in a network, for one sample.


def mlp_products(widths: tuple[int, ...]) -> list[int]:
    return [fan_in * out for fan_in, out in itertools.pairwise(widths)]


def cnn_products(s: CnnSizes) -> list[int]:
    return [
        9 * s.channels * s.filters1 * s.side**2,
        9 * s.filters1 * s.filters2 * (s.side // 2) ** 2,
        s.filters2 * (s.side // 4) ** 2 * s.classes,
    ]


def gpt_products() -> list[int]:
    """The embedding, which has none; the blocks, with the causal half of attention; and the head."""
    return [0, BLOCKS * CONTEXT * WIDTH * (12 * WIDTH + CONTEXT), CONTEXT * WIDTH * VOCABULARY]


def network(workload: str, products: list[int], batch: int, train: bool, speedup: Targets) -> Case:
    """Training takes three products for each, but the inputs need no gradient."""
    name = f"{workload.replace('_', ' ')} {'step' if train else 'forward'}, batch {batch}"
    flops = 2 * batch * (3 * sum(products) - products[0] if train else sum(products))
    return Case(name, workload, (batch, train), speedup, flops=flops)


def and_replayed(step: Case, cuda: float) -> list[Case]:
    """The step as it is called, and as it is replayed, with that one's target on a GPU."""
    name, arguments = f"{step.name}, replayed", (step.arguments[0], 2)
    return [step, step._replace(name=name, arguments=arguments, speedup=Targets(cuda=cuda), replayed=True)]


def odd(workload: str, products: list[int], batch: int, regular: Case) -> list[Case]:
    return [regular, network(workload, products, batch, True, Targets())._replace(regular=regular)]


def op(
    name: str, arguments: tuple[float, ...], passes: tuple[int, int], cpu: tuple[float, float], cuda: float
) -> Iterator[Case]:
    """The pairs are for the forward pass alone, and for both passes."""
    for backward, label in enumerate(("forward", "both")):
        targets = Targets(one_thread=cpu[backward], cuda=cuda)
        request = (backward, *arguments)
        yield Case(f"{name}, {label}", name.split()[0], request, over_floor=targets, passes=passes[backward])


def ops() -> Iterator[Case]:
    axes = {-1: "all", 0: "axis 0", 1: "axis 1"}
    for p, axis in itertools.product((1, 2, 3, math.inf), axes):
        yield from op(f"norm {p}, {axes[axis]}", (axis, p), (1, 3), (2, 0) if p == 3 else (1.5, 1.5), 1.2)
    for axis, where in axes.items():
        yield from op(f"max over {where}", (axis,), (1, 3), (1.5, 1.5), 1.2)
    for axis in (0, 1):
        yield from op(f"max_indexed on {axes[axis]}", (axis,), (1, 2), (0, 0), 1.2)
    for p in (2, math.inf):
        yield from op(f"renorm {p}, axis 0", (0, p), (2, 5), (0, 1.5), 1.3)
    yield from op("lerp by a scalar", (), (3, 6), (1.2, 0), 1.1)
    yield from op("sqrt", (), (2, 5), (1.2, 0), 1.1)


TINY, MLP, ODD_MLP = (16, 64, 64, 4), (784, 256, 10), (23, 101, 57, 5)
CNN, ODD_CNN = CnnSizes(1, 28, 16, 32, 10), CnnSizes(3, 27, 13, 29, 7)
BLOCKS, WIDTH, CONTEXT, VOCABULARY = 4, 128, 64, 96  # of twins.Gpt
ODD_SLACK = 1.5  # odd sizes may be this much further over the floor than regular ones

TINY_STEP = network("tiny", mlp_products(TINY), 32, True, Targets(15, 15, 6))
CNN_STEP = network("cnn", cnn_products(CNN), 64, True, Targets(1.2, 1, 4))

GROUPS: dict[str, list[Case]] = {
    "tiny": [
        network("tiny", mlp_products(TINY), 1, True, Targets(65, 65)),
        *and_replayed(TINY_STEP, 2),
        network("tiny", mlp_products(TINY), 1, False, Targets(30, 30)),
    ],
    "mlp": and_replayed(network("mlp", mlp_products(MLP), 128, True, Targets(1.4, 1, 6)), 1.6),
    "cnn": and_replayed(CNN_STEP, 1),
    "gpt": and_replayed(network("gpt", gpt_products(), 16, True, Targets(1.2, 1, 3)), 1),
    "odd": odd("odd_mlp", mlp_products(ODD_MLP), 19, TINY_STEP)
    + odd("odd_cnn", cnn_products(ODD_CNN), 61, CNN_STEP),
    "chain": [Case("chain, per op", "chain", (1000,), Targets(130, 130), units=1000)],
    "ops": list(ops()),
}

# A whole tiny program, on the CPU: at most so many seconds, and bytes of resident memory.
STARTUP_SECONDS, STARTUP_BYTES = 10e-3, 8 << 20
