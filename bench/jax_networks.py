"""JAX's twins of the networks. They start from the weights and samples of PyTorch's."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import torch
from cases import CNNS, GPTS, MLPS, CnnSizes, GptSizes, Task
from jax import lax
from jax import numpy as jnp
from measure import Data, Work
from networks import CHECKED_STEP, draw_network

Array: TypeAlias = jax.Array
Params: TypeAlias = dict[str, Array]
Predict: TypeAlias = Callable[[Params, Array], Array]
State: TypeAlias = tuple[Params, Params, Params, Array]  # the weights, Adam's two moments and its step count
Step: TypeAlias = Callable[[State, Array, Array], tuple[State, Array]]

RATE, BETA1, BETA2, EPSILON = 1e-3, 0.9, 0.999, 1e-8
LONGEST_SCAN = 1024  # steps
ON_CPU = jax.default_backend() == "cpu"
SCAN_FLOPS = 1e9 if ON_CPU else 2e10  # a scan takes about so many, which dwarfs the cost of calling it


def linear(params: Params, name: str, x: Array) -> Array:
    return x @ params[f"{name}.weight"] + params[f"{name}.bias"]


def layer_norm(params: Params, name: str, x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    scale = lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
    return centred * scale * params[f"{name}.weight"] + params[f"{name}.bias"]


def mlp(workload: str, params: Params, x: Array) -> Array:
    activation = jax.nn.relu if workload == "mlp" else jnp.tanh
    for i in range(len(MLPS[workload]) - 1):
        x = linear(params, str(i), activation(x) if i else x)
    return x


def max_pool(x: Array) -> Array:
    count, side, channels = len(x), x.shape[1] // 2, x.shape[3]
    return x[:, : 2 * side, : 2 * side].reshape(count, side, 2, side, 2, channels).max((2, 4))


def cnn(sizes: CnnSizes, params: Params, x: Array) -> Array:
    for stage in range(1, len(sizes.filters) + 1):
        weight, bias = params[f"conv{stage}.weight"], params[f"conv{stage}.bias"]
        x = lax.conv_general_dilated(x, weight, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        x = max_pool(jax.nn.relu(x + bias))
    return linear(params, "output", x.transpose(0, 3, 1, 2).reshape(len(x), -1))


def self_attention(sizes: GptSizes, qkv: Array) -> Array:
    """[batch * context, 3 * width] to [batch * context, width]."""
    split = qkv.reshape(-1, sizes.context, 3, sizes.heads, sizes.width // sizes.heads)
    query, key, value = split.transpose(2, 0, 3, 1, 4)
    scores = query @ key.swapaxes(2, 3) / math.sqrt(query.shape[3])
    weights = jax.nn.softmax(jnp.where(jnp.tri(sizes.context, dtype=bool), scores, -jnp.inf))
    return (weights @ value).swapaxes(1, 2).reshape(-1, sizes.width)


def gpt(sizes: GptSizes, params: Params, tokens: Array) -> Array:
    x = (params["tokens.weight"][tokens] + params["places.weight"]).reshape(-1, sizes.width)
    for block in (f"blocks.{i}" for i in range(sizes.blocks)):
        qkv = linear(params, f"{block}.qkv", layer_norm(params, f"{block}.norm1", x))
        x += linear(params, f"{block}.mix", self_attention(sizes, qkv))
        up = linear(params, f"{block}.up", layer_norm(params, f"{block}.norm2", x))
        x += linear(params, f"{block}.down", jax.nn.gelu(up, approximate=False))
    return linear(params, "head", layer_norm(params, "norm", x))


def model(workload: str) -> Predict:
    if workload in CNNS:
        return functools.partial(cnn, CNNS[workload])
    if workload in GPTS:
        return functools.partial(gpt, GPTS[workload])
    return functools.partial(mlp, workload)


def loss_of(prediction: Array, target: Array) -> Array:
    if target.dtype == jnp.float32:
        return ((prediction - target) ** 2).mean()
    chosen = jax.nn.one_hot(target.ravel(), prediction.shape[1])
    return -(chosen * jax.nn.log_softmax(prediction)).sum(1).mean()


def training_step(predict: Predict, state: State, x: Array, target: Array) -> tuple[State, Array]:
    def forward(params: Params) -> tuple[Array, Array]:
        prediction = predict(params, x)
        return loss_of(prediction, target), prediction

    params, means, squares, count = state
    gradients, prediction = jax.grad(forward, has_aux=True)(params)
    count += 1
    means = {name: BETA1 * means[name] + (1 - BETA1) * g for name, g in gradients.items()}
    squares = {name: BETA2 * squares[name] + (1 - BETA2) * g * g for name, g in gradients.items()}
    rate, scale = RATE / (1 - BETA1**count), lax.rsqrt(1 - BETA2**count)
    params = {
        name: weight - rate * means[name] / (jnp.sqrt(squares[name]) * scale + EPSILON)
        for name, weight in params.items()
    }
    return (params, means, squares, count), prediction


def to_jax(tensor: torch.Tensor) -> Array:
    """A copy in memory of JAX's own, which it may donate."""
    array: Array = jax.device_put(
        (tensor if tensor.is_floating_point() else tensor.int()).contiguous().numpy()
    )
    return array.copy() if ON_CPU else array


def to_torch(array: Array) -> torch.Tensor:
    return torch.tensor(jax.device_get(array))


def laid_out(name: str, param: torch.Tensor) -> torch.Tensor:
    """As JAX's own libraries keep it: a filter as [height, width, in, out], a linear layer's as [in, out]."""
    if param.dim() == 4:
        return param.permute(2, 3, 1, 0)
    return param if name in ("tokens.weight", "places.weight") else param.t()


class Calls:
    """Calls function(state, *arguments) on each of the arguments in turn, and passes the state on."""

    def __init__(self, function: Callable[..., Any], state: object, arguments: list[list[Array]]) -> None:
        self.function, self.state, self.arguments = function, state, itertools.cycle(arguments)
        self.result: Array | None = None

    def train(self) -> Array | None:
        self.state, self.result = self.function(self.state, *next(self.arguments))
        return self.result

    def infer(self) -> Array | None:
        self.result = self.function(self.state, *next(self.arguments))
        return self.result

    def wait(self) -> None:
        """A call's outputs are all ready when one is, and calls run in order."""
        if self.result is not None:
            self.result.block_until_ready()


def scan_training(step: Step, state: State, inputs: Array, targets: Array) -> tuple[State, Array]:
    unroll = inputs.ndim == 5 and ON_CPU  # there, a loop slows convolutions tenfold
    state, predictions = lax.scan(
        lambda state, batch: step(state, *batch), state, (inputs, targets), unroll=unroll
    )
    return state, predictions[CHECKED_STEP - 1]


def scan_inference(predict: Predict, params: Params, inputs: Array) -> Array:
    """Each step takes another batch, or XLA would compute just one."""
    predictions: Array = lax.scan(lambda _, x: (None, predict(params, x)), None, inputs)[1]
    return predictions


def network_work(data: Data, task: Task, scanned: bool) -> Work:
    net, size, train = draw_network(data, task), int(task.arguments[0]), task.arguments[1]
    predict = model(task.workload)
    weights = {name: laid_out(name, param.detach()) for name, param in net.params.items()}
    params = {name: to_jax(weight) for name, weight in weights.items()}
    samples = net.inputs.permute(0, 2, 3, 1) if task.workload in CNNS else net.inputs
    inputs, targets = (x[: len(x) // size * size].unflatten(0, (-1, size)) for x in (samples, net.targets))
    length = min(max(CHECKED_STEP, int(SCAN_FLOPS / task.flops)), LONGEST_SCAN)
    turns = torch.arange(length) % len(inputs)

    if not train and scanned:
        calls = Calls(jax.jit(functools.partial(scan_inference, predict)), params, [[to_jax(inputs[turns])]])
        return Work(calls.infer, 1, lambda result: [to_torch(result)[0]], calls.wait, length)
    if not train:
        calls = Calls(jax.jit(predict), params, [[to_jax(inputs[0])]])
        return Work(calls.infer, 1, lambda result: [to_torch(result)], calls.wait)

    moments = ({name: to_jax(torch.zeros_like(weight)) for name, weight in weights.items()} for _ in range(2))
    state = (params, *moments, to_jax(torch.zeros(())))
    step = functools.partial(training_step, predict)
    if scanned:
        scan = jax.jit(functools.partial(scan_training, step), donate_argnums=0)
        calls = Calls(scan, state, [[to_jax(inputs[turns]), to_jax(targets[turns])]])
        return Work(calls.train, 1, lambda result: [to_torch(result)], calls.wait, length)
    batches = [[to_jax(x), to_jax(target)] for x, target in zip(inputs, targets, strict=True)]
    calls = Calls(jax.jit(step, donate_argnums=0), state, batches)
    return Work(calls.train, CHECKED_STEP, lambda result: [to_torch(result)], calls.wait)
