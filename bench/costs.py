"""PyTorch's twins of the workloads in costs.c, which describes them."""

import functools
from collections.abc import Callable

import torch
from measure import Data, Work
from torch import Tensor, nn
from torch.nn import functional
from workloads import gradient_work

EMBEDDING_WIDTH, ROWS_CHECKED, ROWS_USED = 512, 1000, 32


def attention(data: Data, length: int, backward: bool) -> Work:
    attend = functools.partial(functional.scaled_dot_product_attention, is_causal=True)
    inputs = [data.draw(1, 4, length, 64) for _ in range(3)]
    if not backward:
        return Work(lambda: [attend(*inputs)])
    return gradient_work(attend, inputs, data.draw(1, 4, length, 64))


def convolution(data: Data, batch: int, channels: int, side: int, groups: int) -> Work:
    images = (batch, channels, side, side)
    inputs = [data.draw_images(*images), data.draw_images(channels, channels // groups, 3, 3)]
    convolve = functools.partial(functional.conv2d, padding=1, groups=groups)
    return gradient_work(convolve, inputs, data.draw_images(*images))


def cdist(data: Data, points: int, dimensions: int) -> Work:
    """By differences, as Tapeline's is: a matrix product loses the distance between points that are near."""
    euclidean = functools.partial(torch.cdist, compute_mode="donot_use_mm_for_euclid_dist")
    clouds = [data.draw(points, dimensions) for _ in range(2)]
    return gradient_work(euclidean, clouds, data.draw(points, points))


def linear(data: Data, outputs: int, halved: bool) -> Work:
    """PyTorch takes the row in the weight's dtype."""
    weight = data.pool.new_empty((outputs, 4096), dtype=torch.bfloat16 if halved else None)
    for block in weight.split(256):  # type: ignore[no-untyped-call, unused-ignore]
        block.copy_(data.next_numbers(*block.shape))
    x = data.draw(1, 4096).to(weight)
    return Work(lambda: [functional.linear(x, weight)])


def embedding(data: Data, rows: int) -> Work:
    def step() -> list[Tensor]:
        table = nn.Embedding(rows, EMBEDDING_WIDTH, device=data.pool.device).weight
        table.grad = torch.zeros_like(table)
        return [table.detach()[:ROWS_CHECKED].square().mean()]

    return Work(step)


def parameters(data: Data, count: int) -> Work:
    initial = data.draw(16)

    def step() -> list[Tensor]:
        module = nn.Module()
        for i in range(count):
            module.register_parameter(f"weight{i}", nn.Parameter(initial.clone()))
        return [module.get_parameter(f"weight{count - 1}")]

    return Work(step)


def embedding_gradient(data: Data, rows: int) -> Work:
    """A sparse gradient, added to the dense one."""
    table = data.pool.new_zeros((rows, EMBEDDING_WIDTH)).requires_grad_()
    table.grad = gradient = torch.zeros_like(table)
    indices = (data.draw(ROWS_USED).abs() * (rows - 1)).long()
    seed = data.draw(ROWS_USED, EMBEDDING_WIDTH)

    def step() -> list[Tensor]:
        torch.autograd.backward((functional.embedding(indices, table, sparse=True) * seed).sum())
        return [gradient.index_select(0, indices)]

    return Work(step)


def sample(data: Data, classes: int, top: int) -> Work:
    logits = data.draw(classes)

    def step() -> list[Tensor]:
        likeliest, indices = logits.topk(top, sorted=False)
        return [logits.take(indices.take(torch.multinomial(likeliest.softmax(0), 1)))]

    return Work(step)


WORKLOADS: dict[str, Callable[..., Work]] = {
    twin.__name__: twin
    for twin in (attention, convolution, cdist, linear, embedding, parameters, embedding_gradient, sample)
}
