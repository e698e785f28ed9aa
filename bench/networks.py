"""PyTorch's twins of the networks in networks.c, and the ways in which it runs them."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from cases import CNNS, GPTS, MLPS, Task
from measure import Data, Work
from torch import Tensor, nn
from torch.nn import functional
from twins import Cnn, Gpt

SAMPLES = 2048
CHECKED_STEP = 3


class Network(NamedTuple):
    params: dict[str, Tensor]
    predict: Callable[[Tensor], Tensor]
    inputs: Tensor
    targets: Tensor  # floats for the mean squared error, or classes for cross entropy


def draw_mlp(data: Data, workload: str, samples: int) -> Network:
    """Without modules, whose calls would show at this size."""
    widths, classifies = MLPS[workload], workload == "mlp"
    activation = torch.relu if classifies else torch.tanh
    first, *rest = layers = [
        (data.draw(out, fan_in) / math.sqrt(fan_in), data.draw(out) / math.sqrt(fan_in))
        for fan_in, out in itertools.pairwise(widths)
    ]

    def predict(x: Tensor) -> Tensor:
        x = functional.linear(x, *first)
        for weight, bias in rest:
            x = functional.linear(activation(x), weight, bias)
        return x

    params: dict[str, Tensor] = {}
    for i, (weight, bias) in enumerate(layers):
        params |= {f"{i}.weight": weight, f"{i}.bias": bias}
    inputs, targets = data.draw(samples, widths[0]), data.draw(samples, widths[-1])
    return Network(params, predict, inputs, targets.argmax(1) if classifies else targets)


def redraw(data: Data, model: nn.Module) -> dict[str, Tensor]:
    model.to(data.pool, memory_format=data.layout)  # type: ignore[call-overload, unused-ignore]
    for param in model.requires_grad_(False).parameters():
        param.copy_(data.draw(*param.shape) / math.sqrt(param[0].numel()))
    return dict(model.named_parameters())


def draw_network(data: Data, task: Task) -> Network:
    samples = int(task.arguments[0]) if data.weighing else SAMPLES
    if c := CNNS.get(task.workload):
        cnn = Cnn(*c)
        params = redraw(data, cnn)
        images = data.draw_images(samples, c.channels, c.side, c.side)
        return Network(params, cnn, images, data.draw(samples, c.classes).argmax(1))
    if g := GPTS.get(task.workload):
        gpt = Gpt(*g)
        params = redraw(data, gpt)
        tokens, labels = (
            (data.draw(samples, g.context).abs() * (g.vocabulary - 0.5)).long() for _ in range(2)
        )
        return Network(params, gpt, tokens, labels)
    return draw_mlp(data, task.workload, samples)


def forward_function(net: Network, task: Task) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """From a batch to its loss and its prediction."""
    predict, regresses, device = net.predict, net.targets.is_floating_point(), net.inputs.device.type

    def forward(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        prediction = predict(x)
        if regresses:
            return functional.mse_loss(prediction, target), prediction.detach()
        return functional.cross_entropy(prediction.flatten(0, -2), target.flatten()), prediction.detach()

    def in_bfloat16(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(device, torch.bfloat16, cache_enabled=False):  # a CUDA graph allows no cache
            return forward(x, target)

    return in_bfloat16 if task.mixed else forward


def network_work(data: Data, task: Task, compiled: bool) -> Work:
    net, size, train = draw_network(data, task), int(task.arguments[0]), task.arguments[1]
    predict, forward = net.predict, forward_function(net, task)
    if compiled:
        # Left to itself, the compiler would change the layout, and so never try the contiguous one.
        options = {"layout_optimization": data.layout == torch.channels_last}
        predict, forward = (
            torch.compile(function, fullgraph=True, dynamic=False, options={**options})
            for function in (predict, forward)
        )
    if not train:
        first = net.inputs[:size].clone()
        return Work(lambda: [predict(first)], CHECKED_STEP)

    params = [param.requires_grad_() for param in net.params.values()]
    adam = torch.optim.Adam(params, 1e-3, fused=True, capturable=data.pool.is_cuda)
    starts = range(0, len(net.inputs) - size + 1, size)
    # Copies are aligned, as compiled kernels want them.
    batches = itertools.cycle(
        [(net.inputs[i : i + size].clone(), net.targets[i : i + size].clone()) for i in starts]
    )

    def step() -> list[Tensor]:
        adam.zero_grad()
        loss, prediction = forward(*next(batches))
        torch.autograd.backward(loss)
        adam.step()
        return [prediction]

    return Work(step, CHECKED_STEP)


def in_cuda_graph(work: Work) -> Work:
    """The steps before the checked one are the warm-up. That one is captured, so its replay is checked."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call, unused-ignore]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(work.checked - 1):
            work.step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        results = work.step()
    # Referring to `work` keeps the weights and the batch alive, which the graph knows only by address.
    return Work(graph.replay, read=lambda _: work.read(results))
