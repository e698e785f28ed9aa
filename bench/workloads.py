"""PyTorch's twins of the workloads in networks.c and workloads.c, at their best."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from cases import CNN, MLP, ODD_CNN, ODD_MLP, TINY, VOCABULARY, CnnSizes
from measure import Data, Work, best_time
from torch import Tensor, nn
from torch.nn import functional
from twins import CONTEXT, Cnn, Gpt

SAMPLES = 2048
CHECKED_STEP = 3


class Network(NamedTuple):
    params: list[Tensor]
    predict: Callable[[Tensor], Tensor]
    loss: Callable[[Tensor, Tensor], Tensor]


def draw_mlp(
    data: Data,
    widths: Sequence[int],
    activation: Callable[[Tensor], Tensor],
    loss: Callable[[Tensor, Tensor], Tensor],
) -> Network:
    """Without modules, whose calls would show at this size."""
    first, *rest = layers = [
        (data.draw(out, fan_in) / math.sqrt(fan_in), data.draw(out) / math.sqrt(fan_in))
        for fan_in, out in itertools.pairwise(widths)
    ]

    def predict(x: Tensor) -> Tensor:
        x = functional.linear(x, *first)
        for weight, bias in rest:
            x = functional.linear(activation(x), weight, bias)
        return x

    return Network([param for layer in layers for param in layer], predict, loss)


def redraw(data: Data, model: nn.Module) -> Network:
    for param in model.to(data.pool).requires_grad_(False).parameters():
        param.copy_(data.draw(*param.shape) / math.sqrt(param[0].numel()))
    return Network(
        list(model.parameters()), model, lambda x, y: functional.cross_entropy(x.flatten(0, -2), y.flatten())
    )


def network_work(net: Network, inputs: Tensor, targets: Tensor, batch: float, train: float) -> Work:
    size = int(batch)
    if not train:
        first = inputs[:size]
        return Work(lambda: [net.predict(first)])

    params = [param.requires_grad_() for param in net.params]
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


def regression(widths: Sequence[int], data: Data, batch: float, train: float) -> Work:
    net = draw_mlp(data, widths, torch.tanh, functional.mse_loss)
    return network_work(net, data.draw(SAMPLES, widths[0]), data.draw(SAMPLES, widths[-1]), batch, train)


def mlp(data: Data, batch: float, train: float) -> Work:
    net = draw_mlp(data, MLP, torch.relu, functional.cross_entropy)
    return network_work(net, data.draw(SAMPLES, 784), data.draw(SAMPLES, 10).argmax(1), batch, train)


def laid_out_cnn(
    layout: torch.memory_format, sizes: CnnSizes, data: Data, batch: float, train: float
) -> Work:
    net = redraw(data, Cnn(*sizes).to(memory_format=layout))  # type: ignore[call-overload, unused-ignore]
    images = data.draw(SAMPLES, sizes.channels, sizes.side, sizes.side).to(memory_format=layout)
    return network_work(net, images, data.draw(SAMPLES, sizes.classes).argmax(1), batch, train)


fastest_layouts: dict[CnnSizes, torch.memory_format] = {}


def cnn(sizes: CnnSizes, data: Data, batch: float, train: float) -> Work:
    def seconds_in(layout: torch.memory_format) -> float:
        step = laid_out_cnn(layout, sizes, Data(data.pool, data.side), batch, train).step
        step()
        return best_time(step, 0.2)

    if sizes not in fastest_layouts:
        fastest_layouts[sizes] = min(torch.contiguous_format, torch.channels_last, key=seconds_in)
    return laid_out_cnn(fastest_layouts[sizes], sizes, data, batch, train)


def gpt(data: Data, batch: float, train: float) -> Work:
    net = redraw(data, Gpt(VOCABULARY))
    tokens, labels = ((data.draw(SAMPLES, CONTEXT).abs() * (VOCABULARY - 0.5)).long() for _ in range(2))
    return network_work(net, tokens, labels, batch, train)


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
    "tiny": functools.partial(regression, TINY),
    "odd_mlp": functools.partial(regression, ODD_MLP),
    "mlp": mlp,
    "cnn": functools.partial(cnn, CNN),
    "odd_cnn": functools.partial(cnn, ODD_CNN),
    "gpt": gpt,
    "chain": chain,
    "norm": norm,
    "max": maximum,
    "max_indexed": max_indexed,
    "renorm": renorm,
    "lerp": lerp,
    "sqrt": sqrt,
}
