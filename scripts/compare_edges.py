"""Runs edge cases through Tapeline and PyTorch, and prints the table of docs/edge-values.md.

Usage: python3 scripts/compare_edges.py build/libtapeline.so
"""

import ctypes
import sys
from collections.abc import Callable
from math import inf, nan
from typing import Any

import torch


class Handle(ctypes.Structure):
    _fields_ = (("ctx", ctypes.c_void_p), ("slot", ctypes.c_uint32), ("generation", ctypes.c_uint32))


class Shape(ctypes.Structure):
    _fields_ = (("rank", ctypes.c_int), ("dim", ctypes.c_int64 * 8))


class Axes(ctypes.Structure):
    _fields_ = (("count", ctypes.c_int), ("axis", ctypes.c_int * 8), ("keep", ctypes.c_bool))


ALL = Axes(-1)
F32 = 0
Formula = Callable[[Any, Any], Any]


class Tapeline:
    """tp.name(...) calls tpn_name, for the functions that return a tensor."""

    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)
        self.library.tpn_open.restype = ctypes.c_void_p
        self.library.tpn_error_message.restype = ctypes.c_char_p
        self.ctx = ctypes.c_void_p(self.library.tpn_open(None))

    def __getattr__(self, name: str) -> Callable[..., Handle]:
        function = self.library["tpn_" + name]
        function.restype = Handle
        return lambda *args: function(*(ctypes.c_double(a) if isinstance(a, float) else a for a in args))

    def vector(self, *values: float) -> Handle:
        data = (ctypes.c_float * len(values))(*values)
        return self.__getattr__("from")(self.ctx, F32, Shape(1, (len(values),)), data)

    def values(self, t: Handle) -> list[float]:
        data = (ctypes.c_float * self.library.tpn_numel(t))()
        if self.library.tpn_read(t, data, ctypes.c_size_t(ctypes.sizeof(data))):
            sys.exit(self.library.tpn_error_message(self.ctx).decode())
        return list(data)


# The formula, x, whether its gradient is shown, what kind of difference it is, and the two spellings.
CASES: list[tuple[str, list[float], bool, str, Formula, Formula]] = [
    ("norm(x)", [3e20, 4e20], False, "fault", lambda t, x: t.norm(x, 2.0, ALL), lambda _, x: x.norm()),
    ("norm(x)", [3e-30, 4e-30], False, "fault", lambda t, x: t.norm(x, 2.0, ALL), lambda _, x: x.norm()),
    ("mean(x)", [2e38, 2e38], False, "fault", lambda t, x: t.mean(x, ALL), lambda _, x: x.mean()),
    ("prod(x)", [1e-30, 1e-30], True, "fault", lambda t, x: t.prod(x, ALL), lambda _, x: x.prod()),
    ("prod(x)", [inf, 2], True, "fault", lambda t, x: t.prod(x, ALL), lambda _, x: x.prod()),
    (
        "logsumexp(x)",
        [-1e9, -1e9],
        True,
        "fault",
        lambda t, x: t.logsumexp(x, ALL),
        lambda _, x: x.logsumexp(0),
    ),
    ("sigmoid(x)", [20], True, "fault", lambda t, x: t.sigmoid(x), lambda _, x: x.sigmoid()),
    ("sqrt(x)", [0], True, "convention", lambda t, x: t.sqrt(x), lambda _, x: x.sqrt()),
    (
        "sqrt(sum(x x))",
        [0, 0],
        True,
        "convention",
        lambda t, x: t.sqrt(t.sum(t.mul(x, x), ALL)),
        lambda _, x: (x * x).sum().sqrt(),
    ),
    (
        "where(x > 0, sqrt(x), 0)",
        [-1, 4],
        True,
        "convention",
        lambda t, x: t.where(t.gt(x, t.vector(0)), t.sqrt(x), t.vector(0)),
        lambda t, x: t.where(x > 0, x.sqrt(), 0),
    ),
    ("log(x)", [-2], True, "convention", lambda t, x: t.log(x), lambda _, x: x.log()),
    ("abs(x)", [nan], True, "convention", lambda t, x: t.abs(x), lambda _, x: x.abs()),
    (
        "clamp(x, 0, 1)",
        [0, nan],
        True,
        "convention",
        lambda t, x: t.clamp(x, 0.0, 1.0),
        lambda _, x: x.clamp(0, 1),
    ),
    ("norm(x)", [inf, 1], True, "convention", lambda t, x: t.norm(x, 2.0, ALL), lambda _, x: x.norm()),
    (
        "softmax(x)",
        [inf, inf, 2],
        False,
        "convention",
        lambda t, x: t.softmax(x, 0),
        lambda _, x: x.softmax(0),
    ),
    (
        "softmax(x)",
        [-inf, -inf],
        False,
        "convention",
        lambda t, x: t.softmax(x, 0),
        lambda _, x: x.softmax(0),
    ),
    ("silu(x)", [-inf], False, "convention", lambda t, x: t.silu(x), lambda t, x: t.nn.functional.silu(x)),
    (
        "normalize(x)",
        [3e-15, 4e-15],
        False,
        "convention",
        lambda t, x: t.normalize(x, 2.0, ALL),
        lambda t, x: t.nn.functional.normalize(x, dim=0),
    ),
    ("max(x)", [1, 1], True, "convention", lambda t, x: t.max(x, ALL), lambda _, x: x.max()),
    ("relu(x)", [0], True, "convention", lambda t, x: t.relu(x), lambda _, x: x.relu()),
    ("norm(x)", [0, 0], True, "convention", lambda t, x: t.norm(x, 2.0, ALL), lambda _, x: x.norm()),
]


def text(values: list[float]) -> str:
    return ", ".join(f"{value + 0.0:.4g}" for value in values)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    tp = Tapeline(sys.argv[1])
    print(f"| float32 | x | Tapeline | PyTorch {torch.__version__.split('+')[0]} | difference |")
    print("|---|---|---|---|---|")
    for name, at, gradient, kind, our_formula, their_formula in CASES:
        x, leaf = tp.variable(tp.vector(*at)), torch.tensor(at, dtype=torch.float32, requires_grad=True)
        y, result = our_formula(tp, x), their_formula(torch, leaf)
        if gradient:
            y, result = tp.derivative(y, x), torch.autograd.grad(result.sum(), leaf)[0]
        ours, theirs = text(tp.values(y)), text(result.flatten().tolist())
        what = f"gradient of `{name}`" if gradient else f"`{name}`"
        print(f"| {what} | {text(at)} | {ours} | {theirs} | {'none' if ours == theirs else kind} |")


if __name__ == "__main__":
    main()
