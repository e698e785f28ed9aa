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
    speedup: Targets = Targets()  # over eager PyTorch, at least
    over_floor: Targets = Targets()  # at most
    flops: float = 0
    passes: float = 0  # over the ops' matrix
    units: int = 1  # the times shown are a step's over this


def product_flops(widths: tuple[int, ...], batch: int, train: bool) -> float:
    """Of a network's matrix products. Training takes three a layer, but the inputs need no gradient."""
    layers = [2 * batch * fan_in * out for fan_in, out in itertools.pairwise(widths)]
    return 3 * sum(layers) - layers[0] if train else sum(layers)


def network(workload: str, widths: tuple[int, ...], batch: int, train: bool, speedup: Targets) -> Case:
    name = f"{workload} {'step' if train else 'forward'}, batch {batch}"
    return Case(name, workload, (batch, train), speedup, flops=product_flops(widths, batch, train))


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
        yield from op(f"max over {where}", (axis,), (1, 3 if axis < 0 else 2), (1.5, 1.5), 1.2)
    for p in (2, math.inf):
        yield from op(f"renorm {p}, axis 0", (0, p), (2, 5), (0, 1.5), 1.3)
    yield from op("lerp by a scalar", (), (3, 6), (1.2, 0), 1.1)
    yield from op("sqrt", (), (2, 5), (1.2, 0), 1.1)


TINY, MLP = (16, 64, 64, 4), (784, 256, 10)

GROUPS: dict[str, list[Case]] = {
    "tiny": [
        network("tiny", TINY, 1, True, Targets(65, 65)),
        network("tiny", TINY, 32, True, Targets(15, 15, 6)),
        network("tiny", TINY, 1, False, Targets(30, 30)),
    ],
    "mlp": [network("mlp", MLP, 128, True, Targets(1.4, 1, 6))],
    "chain": [Case("chain, per op", "chain", (1000,), Targets(130, 130), units=1000)],
    "ops": list(ops()),
}

# A whole tiny program, on the CPU: at most so many seconds, and bytes of resident memory.
STARTUP_SECONDS, STARTUP_BYTES = 10e-3, 8 << 20
