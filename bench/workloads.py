"""PyTorch's twins of the workloads in workloads.c, at their best: fused Adam, and no modules."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from measure import Data, Work
from torch import Tensor
from torch.nn import functional

SAMPLES = 2048
CHECKED_STEP = 3


class Network(NamedTuple):
    layers: list[tuple[Tensor, Tensor]]
    activation: Callable[[Tensor], Tensor]
    loss: Callable[[Tensor, Tensor], Tensor]

    def predict(self, x: Tensor) -> Tensor:
        x = functional.linear(x, *self.layers[0])
        for weight, bias in self.layers[1:]:
            x = functional.linear(self.activation(x), weight, bias)
        return x


def draw_layers(data: Data, *widths: int) -> list[tuple[Tensor, Tensor]]:
    return [
        (data.draw(out, fan_in) / math.sqrt(fan_in), data.draw(out) / math.sqrt(fan_in))
        for fan_in, out in itertools.pairwise(widths)
    ]


def network_work(net: Network, inputs: Tensor, targets: Tensor, batch: float, train: float) -> Work:
    size = int(batch)
    if not train:
        first = inputs[:size]
        return Work(lambda: [net.predict(first)])

    params = [param.requires_grad_() for layer in net.layers for param in layer]
    adam = torch.optim.Adam(params, 1e-3, fused=True, capturable=inputs.is_cuda)
    starts = range(0, SAMPLES - size + 1, size)
    batches = itertools.cycle([(inputs[i : i + size], targets[i : i + size]) for i in starts])

    def step() -> list[Tensor]:
        x, target = next(batches)
        adam.zero_grad()
        prediction = net.predict(x)
        torch.autograd.backward(net.loss(prediction, target))
        adam.step()
        return [prediction]

    return Work(step, CHECKED_STEP)


def tiny(data: Data, batch: float, train: float) -> Work:
    net = Network(draw_layers(data, 16, 64, 64, 4), torch.tanh, functional.mse_loss)
    return network_work(net, data.draw(SAMPLES, 16), data.draw(SAMPLES, 4), batch, train)


def mlp(data: Data, batch: float, train: float) -> Work:
    net = Network(draw_layers(data, 784, 256, 10), torch.relu, functional.cross_entropy)
    return network_work(net, data.draw(SAMPLES, 784), data.draw(SAMPLES, 10).argmax(1), batch, train)


def chain(data: Data, length: float) -> Work:
    start, factor, term = data.draw(1), data.draw(1) * 1e-3 + 1, data.draw(1)

    def step() -> list[Tensor]:
        x = y = start.detach().requires_grad_()
        for _ in range(int(length) // 2):
            y = y * factor + term
        return [y, *torch.autograd.grad(y, x)]

    return Work(step)


def op_work(data: Data, backward: float, op: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Work:
    if not backward:
        return Work(lambda: [op(*inputs)])
    shape = op(*(x.to("meta") for x in inputs)).shape
    seed = data.draw(*shape)
    leaves = [x.requires_grad_() for x in inputs]
    return Work(lambda: torch.autograd.grad(op(*leaves), leaves, seed))


def matrix(data: Data) -> Tensor:
    return data.draw(data.side, data.side)


def norm(data: Data, backward: float, axis: float, p: float) -> Work:
    dim = None if axis < 0 else int(axis)
    return op_work(data, backward, lambda x: torch.linalg.vector_norm(x, p, dim), [matrix(data)])


def maximum(data: Data, backward: float, axis: float) -> Work:
    return op_work(data, backward, lambda x: x.max() if axis < 0 else x.max(int(axis)).values, [matrix(data)])


def renorm(data: Data, backward: float, axis: float, p: float) -> Work:
    return op_work(data, backward, lambda x: torch.renorm(x, p, int(axis), 0.5), [matrix(data)])


def lerp(data: Data, backward: float) -> Work:
    return op_work(data, backward, lambda a, b: torch.lerp(a, b, 0.3), [matrix(data), matrix(data)])


def sqrt(data: Data, backward: float) -> Work:
    return op_work(data, backward, lambda x: torch.sqrt(x), [matrix(data).add_(2)])


WORKLOADS: dict[str, Callable[..., Work]] = {
    "tiny": tiny,
    "mlp": mlp,
    "chain": chain,
    "norm": norm,
    "max": maximum,
    "renorm": renorm,
    "lerp": lerp,
    "sqrt": sqrt,
}
