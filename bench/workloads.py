"""PyTorch's twins of the workloads in workloads.c."""

from collections.abc import Callable, Sequence

import torch
from measure import Data, Work
from torch import Tensor


def chain(data: Data, length: float) -> Work:
    start, factor, term = data.draw(1), data.draw(1) * 1e-3 + 1, data.draw(1)

    def step() -> list[Tensor]:
        x = y = start.detach().requires_grad_()
        for _ in range(int(length) // 2):
            y = y * factor + term
        return [y, *torch.autograd.grad(y, x)]

    return Work(step)


def gradient_work(op: Callable[..., Tensor], inputs: Sequence[Tensor], seed: Tensor) -> Work:
    leaves = [x.requires_grad_() for x in inputs]
    return Work(lambda: torch.autograd.grad(op(*leaves), leaves, seed))


def op_work(data: Data, backward: float, op: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Work:
    if not backward:
        return Work(lambda: [op(*inputs)])
    return gradient_work(op, inputs, data.draw(*op(*(x.to("meta") for x in inputs)).shape))


def matrix(data: Data) -> Tensor:
    return data.draw(data.side, data.side)


def norm(data: Data, backward: float, axis: float, p: float) -> Work:
    dim = None if axis < 0 else int(axis)
    return op_work(data, backward, lambda x: torch.linalg.vector_norm(x, p, dim), [matrix(data)])


def maximum(data: Data, backward: float, axis: float) -> Work:
    return op_work(data, backward, lambda x: x.max() if axis < 0 else x.amax(int(axis)), [matrix(data)])


def max_indexed(data: Data, backward: float, axis: float) -> Work:
    return op_work(data, backward, lambda x: x.max(int(axis)).values, [matrix(data)])


def renorm(data: Data, backward: float, axis: float, p: float) -> Work:
    return op_work(data, backward, lambda x: torch.renorm(x, p, int(axis), 0.5), [matrix(data)])


def lerp(data: Data, backward: float) -> Work:
    return op_work(data, backward, lambda a, b: torch.lerp(a, b, 0.3), [matrix(data), matrix(data)])


def sqrt(data: Data, backward: float) -> Work:
    return op_work(data, backward, lambda x: torch.sqrt(x), [matrix(data).add_(2)])


WORKLOADS: dict[str, Callable[..., Work]] = {
    "chain": chain,
    "norm": norm,
    "max": maximum,
    "max_indexed": max_indexed,
    "renorm": renorm,
    "lerp": lerp,
    "sqrt": sqrt,
}
