"""Every public op's value and gradients against PyTorch's, on ordinary inputs, in float64 and float32."""

import math
import re
import tempfile
import unittest
from pathlib import Path

import torch
import transformers
from binding import DTYPES, NONE, ROOT, array, axes, shape, struct, to_tapeline, to_torch, tpn
from safetensors.torch import save_file
from torch.nn import functional
from transformers.models.llama import modeling_llama as llama

# Relative, and absolute as a share of the largest element. PyTorch computes in float64 for both.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-6}

cases = {}


def case(name, ours, theirs, *inputs):
    """An input is a tensor, or a function that draws one."""
    assert name not in cases
    cases[name] = (ours, theirs, inputs)


def normal(*dims):
    return lambda: 2 * torch.randn(dims)


def uniform(*dims, low=0.25, high=3.0):
    return lambda: torch.empty(dims).uniform_(low, high)


def below(bound, *dims):
    return lambda: torch.randint(bound, dims)


def same(name, theirs, *inputs, arguments=()):
    """An op that takes its tensors and then its numbers, on both sides."""
    ours = getattr(tpn, name)
    label = " ".join(map(str, [name, *arguments]))
    case(label, lambda *x: ours(*x, *arguments), lambda *x: theirs(*x, *arguments), *inputs)


matrix, row, cube = normal(5, 7), normal(7), normal(3, 5, 7)

# ---- Views and copies ----

case("reshape", lambda x: tpn.reshape(x, shape(-1, 3)), lambda x: x.reshape(-1, 3), cube)
case("permute", lambda x: tpn.permute(x, axes(2, 0, 1)), lambda x: x.permute(2, 0, 1), cube)
case("expand", lambda x: tpn.expand(x, shape(2, 5, 7)), lambda x: x.expand(2, 5, 7), normal(5, 1))
case("slice", lambda x: tpn.slice(x, 1, 1, -1, 2), lambda x: x[:, 1:-1:2], matrix)
case("detach", lambda x: tpn.mul(x, tpn.detach(x)), lambda x: x * x.detach(), matrix)
same("transpose", torch.transpose, cube, arguments=(0, -1))
same("select", torch.select, cube, arguments=(1, -2))
same("squeeze", torch.squeeze, normal(5, 1, 7), arguments=(1,))
same("unsqueeze", torch.unsqueeze, matrix, arguments=(-2,))
same("clone", torch.clone, matrix)
case("contiguous", lambda x: tpn.contiguous(tpn.transpose(x, 0, 1)), lambda x: x.T, matrix)
case("cast", lambda x: tpn.cast(x, DTYPES.index(torch.int32)), lambda x: x.int(), matrix)
case("concat", lambda *x: tpn.concat(2, array(*x), 1), lambda *x: torch.cat(x, 1), matrix, normal(5, 2))
case("stack", lambda *x: tpn.stack(2, array(*x), 1), lambda *x: torch.stack(x, 1), matrix, matrix)
case("take", lambda x, i: tpn.take(x, 1, i), lambda x, i: x[:, i], cube, below(5, 2, 4))
case("gather", lambda x, i: tpn.gather(x, 1, i), lambda x, i: x.gather(1, i), matrix, below(7, 5, 9))
case(
    "scatter_add",
    lambda x, i, v: tpn.scatter_add(x, 1, i, v),
    lambda x, i, v: x.scatter_add(1, i, v),
    *(matrix, below(7, 5, 9), normal(5, 9)),
)

case("pad", lambda x: tpn.pad(x, 1, 2, 1, 0.5), lambda x: functional.pad(x, (2, 1), value=0.5), matrix)
same("slice_scatter", torch.slice_scatter, matrix, normal(5, 3), arguments=(1, 1, 7, 2))

# ---- Elementwise ----

for op in ("neg", "abs", "exp", "expm1", "sin", "cos", "tanh", "sigmoid", "relu"):
    same(op, getattr(torch, op), matrix)
for op in ("sqrt", "log", "log1p"):
    same(op, getattr(torch, op), uniform(5, 7))
for op in ("tan", "atan", "sinc", "sign", "floor", "ceil", "round"):
    same(op, getattr(torch, op), matrix)
for op in ("asin", "acos"):
    same(op, getattr(torch, op), uniform(5, 7, low=-1, high=1))
same("log_sigmoid", functional.logsigmoid, matrix)
for op in ("gelu", "silu", "softplus"):
    same(op, getattr(functional, op), matrix)
same("gelu_tanh", lambda x: functional.gelu(x, approximate="tanh"), matrix)
same("leaky_relu", functional.leaky_relu, matrix, arguments=(0.125,))
same("elu", functional.elu, matrix, arguments=(1.5,))
same("clamp", torch.clamp, matrix, arguments=(-1, 1.5))

for op in ("add", "sub", "mul", "div", "atan2", "maximum", "minimum"):
    same(op, getattr(torch, op), matrix, row)
same("pow", torch.pow, uniform(5, 7), row)
same("lerp", torch.lerp, matrix, row, normal(5, 1))
same("where", torch.where, lambda: torch.rand(5, 7) < 0.5, matrix, row)
for op in ("add", "mul", "div", "pow"):
    same(f"{op}_scalar", getattr(torch, op), uniform(5, 7), arguments=(-1.5,))
same("lerp_scalar", torch.lerp, matrix, row, arguments=(0.75,))

for op in ("eq", "ne", "lt", "le", "gt", "ge"):
    same(op, getattr(torch, op), below(3, 5, 7), below(3, 7))
    same(f"{op}_scalar", getattr(torch, op), below(3, 5, 7), arguments=(1,))
for op in ("isnan", "isinf", "logical_not"):
    same(op, getattr(torch, op), torch.tensor([0, 1, math.nan, -math.inf]))

# ---- Reductions ----


def reduction(name, theirs, before=(), after=()):
    for dims, keep in (((0, 1, 2), False), ((0, -1), True), ((1,), False)):
        case(
            " ".join(map(str, [name, *before, *after, "over", *dims])),
            lambda x, dims=dims, keep=keep: getattr(tpn, name)(x, *before, axes(*dims, keep=keep), *after),
            lambda x, dims=dims, keep=keep: theirs(x, *before, *after, dim=dims, keepdim=keep),
            cube,
        )


def standardize(x, epsilon, dim, **_):
    variance, mean = torch.var_mean(x, dim, correction=0, keepdim=True)
    return (x - mean) / (variance + epsilon).sqrt()


for op in ("sum", "mean", "logsumexp"):
    reduction(op, getattr(torch, op))
reduction("max", torch.amax)
reduction("min", torch.amin)
reduction("squared_norm", lambda x, **over: x.square().sum(**over))
reduction("standardize", standardize, after=(0.25,))
for correction in (0, 1):
    reduction("var", lambda x, c, **over: x.var(correction=c, **over), after=(correction,))
    reduction("std", lambda x, c, **over: x.std(correction=c, **over), after=(correction,))
for p in (1, 2, 3, 0.5, math.inf, -1.5, -math.inf):
    reduction("norm", torch.linalg.vector_norm, before=(p,))
    if p > 0:
        reduction("normalize", lambda x, p, dim, **_: functional.normalize(x, p, dim, eps=0), before=(p,))
        same("cdist", torch.cdist, normal(2, 5, 3), normal(2, 4, 3), arguments=(p,))
case("prod", lambda x: tpn.prod(x, axes(1)), lambda x: x.prod(1), cube)
case("max_indexed", lambda x: tpn.max_indexed(x, 1).values, lambda x: x.max(1).values, cube)
case("min_indexed", lambda x: tpn.min_indexed(x, 1).values, lambda x: x.min(1).values, cube)
case("argmax", lambda x: tpn.max_indexed(x, 1).indices, lambda x: x.argmax(1), cube)
case("sort", lambda x: tpn.sort(x, 1, False).values, lambda x: x.sort(1).values, cube)
case(
    "argsort",
    lambda x: tpn.sort(x, 1, True).indices,
    lambda x: x.argsort(dim=1, descending=True, stable=True),
    below(3, 5, 70),
)
case("topk", lambda x: tpn.topk(x, 1, 3).values, lambda x: x.topk(3, 1).values, cube)
same("cumsum", torch.cumsum, cube, arguments=(1,))
same("squared_cdist", lambda a, b: torch.cdist(a, b) ** 2, normal(2, 5, 3), normal(4, 3))
same("entropy", lambda x: torch.distributions.Categorical(logits=x).entropy(), cube)
same("softmax", torch.softmax, cube, arguments=(1,))
same("log_softmax", torch.log_softmax, cube, arguments=(-1,))


def renorm(x, p, axis, max_norm):
    """PyTorch divides by norm + 1e-7, which is lost beside the norm of a large multiple."""
    return torch.renorm(x * 2.0**40, p, axis, max_norm * 2.0**40) / 2.0**40


for p, max_norm in ((1, 11), (2, 5), (math.inf, 3)):
    same("renorm", renorm, matrix, arguments=(p, 0, max_norm))

# ---- Products and losses ----

same("matmul", torch.matmul, normal(2, 1, 4, 5), cube)
case("matmul by a vector", tpn.matmul, torch.matmul, matrix, row)
same("linear", functional.linear, cube, normal(4, 7), normal(4))
same("mse", functional.mse_loss, matrix, matrix)
same("huber", lambda a, b, delta: functional.huber_loss(a, b, delta=delta), matrix, matrix, arguments=(1.5,))
same("bce_with_logits", functional.binary_cross_entropy_with_logits, matrix, uniform(5, 7, low=0, high=1))
same("cross_entropy_soft", functional.cross_entropy, matrix, uniform(5, 7, low=0, high=0.3))
labels = torch.tensor([6, 0, -100, 3, 3])
same("cross_entropy", functional.cross_entropy, matrix, labels)
same(
    "cross_entropy_smoothed",
    lambda x, y, share: functional.cross_entropy(x, y, label_smoothing=share),
    *(matrix, labels),
    arguments=(0.125,),
)

# ---- Linear algebra. test_rotations.py has the rotations. ----


def regular(*dims):
    return lambda: torch.randn(dims) / dims[-1] + 2 * torch.eye(dims[-1])


case("eye", lambda x: tpn.mul(x, tpn.eye(tpn.ctx, tpn.dtype_of(x), 7)), lambda x: x * torch.eye(7), row)
same("diagonal", lambda x, offset: x.diagonal(offset, -2, -1), cube, arguments=(3,))
same("tril", torch.tril, cube, arguments=(1,))
same("triu", torch.triu, cube, arguments=(-1,))
same("solve", torch.linalg.solve, lambda: regular(2, 1, 5, 5)().flip(-1), cube)
case("large solve", tpn.solve, torch.linalg.solve, lambda: regular(200, 200)().flip(-1), normal(200, 9))
for upper in (False, True):
    same(
        "solve_triangular",
        lambda a, b, upper: torch.linalg.solve_triangular(a, b, upper=upper),
        regular(5, 5),
        cube,
        arguments=(upper,),
    )
same("cholesky", torch.linalg.cholesky, lambda: (a := regular(3, 6, 6)()) + a.mT)
same("inverse", torch.linalg.inv, regular(3, 6, 6))
same("det", torch.linalg.det, normal(3, 6, 6))
same("log_abs_det", lambda a: torch.linalg.slogdet(a).logabsdet, regular(3, 6, 6))
same("cross", torch.linalg.cross, normal(5, 3), normal(1, 3))
same("angle_between", lambda a, b: functional.cosine_similarity(a, b, -1).acos(), matrix, row)

# ---- Convolution and pooling ----


def windowed(name, *inputs, window=(), **options):
    """An option is a number, or a pair for the height and the width."""
    ours = struct("window_options")
    for key, value in options.items():
        if isinstance(value, tuple):
            setattr(ours.height, key, value[0])
            setattr(ours.width, key, value[1])
        else:
            setattr(ours, key, value)
    case(
        f"{name} {window} {options}",
        lambda *x: getattr(tpn, name)(*x, *window, ours),
        lambda *x: getattr(functional, name)(*x, *([window] if window else []), **options),
        *inputs,
    )


lines, planes = normal(2, 4, 11), normal(2, 4, 9, 11)
windowed("conv1d", lines, normal(6, 4, 3), normal(6))
windowed("conv1d", lines, normal(6, 2, 3), normal(6), stride=2, padding=3, dilation=2, groups=2)
windowed("conv2d", planes, normal(6, 4, 3, 3), normal(6), padding=1)
windowed(
    "conv2d", planes, normal(8, 1, 2, 3), normal(8), stride=(2, 1), padding=(0, 2), dilation=(3, 2), groups=4
)
windowed("conv2d", planes, normal(5, 4, 3, 4), normal(5), stride=(4, 6), padding=2, dilation=(2, 3))
windowed("conv2d", planes, normal(6, 2, 9, 10), normal(6), groups=2)
windowed("conv2d", normal(5, 3, 20, 21), normal(4, 3, 3, 3), normal(4), stride=2, padding=1)
windowed(
    "conv_transpose1d", lines, normal(4, 3, 3), normal(6), stride=2, dilation=3, output_padding=2, groups=2
)
windowed("conv_transpose2d", planes, normal(4, 5, 4, 4), normal(5), stride=2, padding=1)
windowed(
    "conv_transpose2d",
    planes,
    normal(4, 1, 2, 3),
    normal(4),
    stride=(3, 2),
    padding=(0, 2),
    output_padding=(2, 1),
    groups=4,
)
windowed("max_pool1d", lines, window=(3,), stride=2, padding=1, dilation=2)
windowed("avg_pool1d", lines, window=(3,), stride=2, padding=1)
for op in ("max_pool2d", "avg_pool2d"):
    windowed(op, planes, window=(2, 3))
    windowed(op, planes, window=(3, 2), stride=(1, 2), padding=1)
    windowed(op, planes, window=(2, 2))
    windowed(op, planes, window=(3, 3), stride=2, padding=1)
    windowed(op, planes, window=(9, 11))


def interpolation(x, size, mode, align_corners=None):
    options = struct("interpolate_options", mode != "nearest", bool(align_corners))
    case(
        f"interpolate {size} {mode} {align_corners}",
        lambda x: getattr(tpn, f"interpolate{len(size)}d")(x, *size, options),
        lambda x: functional.interpolate(x, size, mode=mode, align_corners=align_corners),
        x,
    )


for x, size in ((lines, (1,)), (lines, (25,)), (planes, (18, 33)), (planes, (4, 14)), (planes, (3, 1))):
    interpolation(x, size, "nearest")
    for corners in (False, True):
        interpolation(x, size, "bilinear" if x is planes else "linear", corners)
    op = f"adaptive_avg_pool{len(size)}d"
    same(op, lambda x, *size, op=op: getattr(functional, op)(x, size), x, arguments=size)

# ---- Layers ----

case(
    "layer_norm",
    lambda x, w, b: tpn.layer_norm(x, w, b, 2**-16),
    lambda x, w, b: functional.layer_norm(x, w.shape, w, b, 2**-16),
    *(cube, matrix, matrix),
)
same(
    "rms_norm",
    lambda x, w, epsilon: functional.rms_norm(x, w.shape, w, epsilon),
    cube,
    row,
    arguments=(2**-16,),
)
for groups in (1, 2, 4):
    case(
        f"group_norm {groups}",
        lambda x, w, b, groups=groups: tpn.group_norm(x, groups, w, b, 2**-16),
        lambda x, w, b, groups=groups: functional.group_norm(x, groups, w, b, 2**-16),
        *(planes, normal(4), normal(4)),
    )
for training in (False, True):
    case(
        f"batch_norm, training {training}",
        lambda x, w, b, mean, var, training=training: tpn.batch_norm(
            x, struct("batch_norm_state", w, b, tpn.detach(mean), tpn.detach(var)), training, None
        ),
        lambda x, w, b, mean, var, training=training: functional.batch_norm(
            x, mean.detach().clone(), var.detach().clone(), w, b, training
        ),
        *(planes, normal(4), normal(4), normal(4), uniform(4)),
    )
case(
    "layer_param",
    lambda x: tpn.mul(x, tpn.layer_param(tpn.params_new(tpn.ctx), b"gain", x)),
    lambda x: x * x.detach(),
    matrix,
)
case(
    "layer_buffer",
    lambda x: tpn.mul(x, tpn.layer_buffer(tpn.params_new(tpn.ctx), b"scale", x)),
    lambda x: x * x.detach(),
    matrix,
)
case("embedding", lambda i, w: tpn.embedding(i, w, None), functional.embedding, below(5, 2, 6), matrix)
case(
    "embedding with max_norm",
    lambda i, w: tpn.embedding(i, w, struct("embedding_options", max_norm=5)),
    lambda i, w: functional.embedding(i, renorm(w, 2, 0, 5)),
    *(below(5, 2, 6), matrix),
)
case(
    "gru_cell",
    lambda x, h, *w: tpn.gru_cell(x, h, struct("gru_cell_weights", *w)),
    torch.gru_cell,
    *(uniform(*dims, low=-1, high=1) for dims in ((5, 7), (5, 3), (9, 7), (9, 3), (9,), (9,))),
)
for part, field in enumerate(("hidden", "cell")):
    case(
        f"lstm_cell's {field}",
        lambda x, h, c, *w, field=field: getattr(
            tpn.lstm_cell(x, struct("lstm_state", h, c), struct("lstm_cell_weights", *w)), field
        ),
        lambda x, h, c, *w, part=part: torch.lstm_cell(x, (h, c), *w)[part],
        *(
            uniform(*dims, low=-1, high=1)
            for dims in ((5, 7), (5, 3), (5, 3), (12, 7), (12, 3), (12,), (12,))
        ),
    )


def rotary(x, cos, sin):
    """transformers repeats each angle for both halves."""
    x = x[None]
    return llama.apply_rotary_pos_emb(x, x, cos.tile(2), sin.tile(2), unsqueeze_dim=0)[0][0]


same("rotary", rotary, normal(3, 5, 8), normal(5, 4), normal(5, 4))


def dropout(x):
    tpn.seed(tpn.ctx, 1)
    return tpn.dropout(x, 0.25, True)


case("dropout", dropout, lambda x: x * (to_torch(dropout(to_tapeline(x))) != 0) / 0.75, matrix)


def attention(name, *mask, causal=False, scale=None):
    def ours(query, key, value, mask=NONE):
        options = struct("attention_options", causal=causal, mask=mask, scale=scale or 0)
        return tpn.attention(query, key, value, options)

    def theirs(*x):
        return functional.scaled_dot_product_attention(*x, is_causal=causal, scale=scale)

    case(name, ours, theirs, normal(2, 3, 5, 4), normal(2, 3, 7, 4), normal(2, 3, 7, 6), *mask)


attention("attention", scale=0.125)
attention("causal attention", causal=True)
attention("attention with a bool mask", lambda: torch.rand(2, 1, 5, 7) < 0.5)
attention("attention with an additive mask", matrix)


def cached_attention(queries, keys, offset):
    """Three heads share each head of the cache."""
    options = struct("attention_options", causal=True, query_offset=offset)
    seen = torch.ones(queries, keys, dtype=torch.bool).tril(offset)
    case(
        f"attention of {queries} queries after {offset}",
        lambda *x: tpn.attention(*x, options),
        lambda *x: functional.scaled_dot_product_attention(*x, seen, enable_gqa=True),
        *(uniform(2, 3, queries, 16, low=-1, high=1), normal(2, 1, keys, 16), normal(2, 1, keys, 8)),
    )


cached_attention(1, 300, 250)
cached_attention(110, 300, 170)


class Ops(unittest.TestCase):
    def assert_close(self, handle, want, dtype):
        got = to_torch(handle)
        if not want.is_floating_point():
            return torch.testing.assert_close(got, want)
        self.assertEqual(got.dtype, dtype)
        tolerance = TOLERANCES[dtype]
        return torch.testing.assert_close(
            got.double(), want, rtol=tolerance, atol=tolerance * want.abs().max().item()
        )

    def check(self, ours, theirs, inputs, dtype):
        torch.manual_seed(0)
        drawn = [x() if callable(x) else x for x in inputs]
        floats = [i for i, x in enumerate(drawn) if x.is_floating_point()]
        wide = [x.double().requires_grad_() if i in floats else x for i, x in enumerate(drawn)]
        handles = [
            tpn.variable(to_tapeline(x.to(dtype))) if i in floats else to_tapeline(x)
            for i, x in enumerate(drawn)
        ]
        got, want = ours(*handles), theirs(*wide)
        self.assert_close(got, want.detach(), dtype)
        if not want.is_floating_point():
            return

        seed = torch.randn(want.shape)
        gradients = torch.autograd.grad(
            want, [wide[i] for i in floats], seed.double(), materialize_grads=True
        )
        tpn.backward(tpn.sum(tpn.mul(got, to_tapeline(seed.to(dtype))), axes()))
        for i, gradient in zip(floats, gradients, strict=True):
            self.assert_close(tpn.grad(handles[i]), gradient, dtype)

    def test_mixed_precision_is_autocast(self):
        """PyTorch also rounds biases and weights' gradients, so the two agree to bfloat16's last place."""
        plain = tpn.ctx
        tpn.ctx = tpn.open(struct("config", device=tpn.device_of(plain), mixed_precision=True))
        self.addCleanup(setattr, tpn, "ctx", plain)
        self.addCleanup(tpn.library.tpn_close, tpn.ctx)
        torch.manual_seed(0)
        for name, (ours, theirs, inputs) in cases.items():
            if not name.startswith(("matmul", "linear", "conv")):
                continue
            drawn = [x().requires_grad_() for x in inputs]
            handles = [tpn.variable(to_tapeline(x)) for x in drawn]
            got = ours(*handles)
            with torch.autocast("cpu", torch.bfloat16):
                want = theirs(*drawn)
            seed = torch.randn(want.shape).bfloat16().float()
            tpn.backward(tpn.sum(tpn.mul(got, to_tapeline(seed)), axes()))
            want.backward(seed)
            pairs = [(got, want), *((tpn.grad(h), x.grad) for h, x in zip(handles, drawn, strict=True))]
            with self.subTest(name):
                self.assertTrue(torch.equal(to_torch(got), to_torch(got).bfloat16().float()))
                for handle, tensor in pairs:
                    margin = 2**-7 * tensor.abs().max().item()
                    torch.testing.assert_close(to_torch(handle), tensor.float(), rtol=0, atol=margin)

    def test_16_bit_weights(self):
        """The activations are float32, and so are the results."""
        torch.manual_seed(0)
        for name, (ours, theirs, inputs) in cases.items():
            if not name.startswith(
                ("matmul", "linear", "conv", "causal attention", "rms_norm", "group_norm")
            ):
                continue
            for half in (torch.float16, torch.bfloat16):
                drawn = [inputs[0](), *(x().to(half) for x in inputs[1:])]
                handles = [tpn.variable(to_tapeline(x)) for x in drawn]
                wide = [x.double().requires_grad_() for x in drawn]
                got, want = ours(*handles), theirs(*wide)
                seed = torch.randn(want.shape)
                tpn.backward(tpn.sum(tpn.mul(got, to_tapeline(seed)), axes()))
                want.backward(seed.double())
                with self.subTest(name, dtype=half):
                    self.assert_close(got, want.detach(), torch.float32)
                    self.assert_close(tpn.grad(handles[0]), wide[0].grad, torch.float32)
                    for handle, x in zip(handles[1:], wide[1:], strict=True):
                        torch.testing.assert_close(to_torch(tpn.grad(handle)), x.grad.to(half))

    def check_rotary_angles(self):
        """They are float32 whatever the positions are."""
        positions = torch.arange(0, 8192, 37)
        for width, base in ((64, 1e5), (80, 1e4)):
            config = llama.LlamaConfig(
                head_dim=width, rope_parameters={"rope_type": "default", "rope_theta": base}
            )
            want = positions[:, None] * llama.LlamaRotaryEmbedding(config).inv_freq
            got = to_torch(tpn.rotary_angles(to_tapeline(positions), width, base))
            torch.testing.assert_close(got, want, rtol=2**-22, atol=0)

    def test_nearest_rounds_as_pytorch_does(self):
        for n in range(1, 48):
            x = torch.arange(float(n)).view(1, 1, n)
            for m in range(1, 2 * n + 20):
                got = to_torch(tpn.interpolate1d(to_tapeline(x), m, None))
                self.assertTrue(torch.equal(got, functional.interpolate(x, m)), (n, m))

    def test_top_p_keeps_the_classes_that_transformers_keeps(self):
        torch.manual_seed(0)
        logits = 2 * torch.randn(200, 300)
        for top_k, top_p in ((0, 0.9), (0, 0.3), (20, 0.6)):
            scores = transformers.TemperatureLogitsWarper(0.75)(None, logits)
            scores = transformers.TopKLogitsWarper(top_k or 300)(None, scores)
            kept = transformers.TopPLogitsWarper(top_p)(None, scores).isfinite()
            for seed in range(20):
                tpn.seed(tpn.ctx, seed)
                got = tpn.sample(to_tapeline(logits), 0.75, struct("sample_options", top_k, top_p))
                tpn.seed(tpn.ctx, seed)
                want = tpn.sample(to_tapeline(logits.where(kept, -math.inf)), 0.75, None)
                self.assertTrue(torch.equal(to_torch(got), to_torch(want)))

    def test_stacked_recurrent_layers_open_by_their_names(self):
        """Two layers in both directions, stepped through a sequence."""
        torch.manual_seed(0)
        steps = torch.randn(6, 2, 5)
        path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "policy.safetensors"
        for kind, module, start in (
            ("gru", torch.nn.GRU, NONE),
            ("lstm", torch.nn.LSTM, struct("lstm_state")),
        ):
            policy = torch.nn.ModuleDict({"memory": module(5, 3, num_layers=2, bidirectional=True)})
            save_file(policy.state_dict(), path)
            params = tpn.open_params(tpn.ctx, bytes(path), None)
            x = steps
            for index in range(2):
                outputs = torch.empty(6, 2, 2, 3)
                for reverse in (0, 1):
                    weights = getattr(tpn, f"{kind}_layer")(
                        params, b"memory", x.shape[-1], 3, index, reverse, None
                    )
                    state = start
                    for t in sorted(range(6), reverse=bool(reverse)):
                        state = getattr(tpn, f"{kind}_cell")(to_tapeline(x[t]), state, weights)
                        outputs[t, :, reverse] = to_torch(getattr(state, "hidden", state))
                x = outputs.flatten(2)
            torch.testing.assert_close(x, policy["memory"](steps)[0], rtol=0, atol=1e-6)

    def test_every_op(self):
        for name, (ours, theirs, inputs) in cases.items():
            for dtype in TOLERANCES:
                with self.subTest(name, dtype=dtype):
                    self.check(ours, theirs, inputs, dtype)

        self.check_rotary_angles()

        headers = "".join(
            (ROOT / "include/tapeline" / f"{h}.h").read_text()
            for h in ("ops", "convolution", "layers", "linalg")
        )
        public = set(re.findall(r"TPN_API tpn_(?:tensor|indexed) tpn_(\w+)\(", headers))
        self.assertEqual(public - tpn.called, set(), "these ops have no case")
