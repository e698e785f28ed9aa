#!/usr/bin/env python3
"""Derives the constants of the library's elementary functions. Needs mpmath.

Usage: scripts/coefficients.py | clang-format > backends/math/coefficients.h
"""

import struct
from collections.abc import Callable

from mpmath import mp, mpf

mp.prec = 400

Function = Callable[[mpf], mpf]


def literal(value: mpf, single: bool = False) -> str:
    """The nearest double, or float, in C's hexadecimal notation."""
    nearest = struct.unpack("f", struct.pack("f", float(value)))[0] if single else float(value)
    digits, exponent = nearest.hex().split("p")
    return f"{digits.rstrip('0').rstrip('.')}p{exponent}{'F' if single else ''}"


def define(name: str, comment: str, values: list[str]) -> None:
    text = f"({values[0]})" if len(values) == 1 and values[0].startswith("-") else ", ".join(values)
    print(f"/* {comment} */\n#define {name} {text}\n")


def fit(name: str, formula: str, function: Function, span: tuple[mpf, mpf], terms: int) -> None:
    """Prints the polynomial that interpolates the function at Chebyshev nodes, highest power first."""
    coefficients, error = mp.chebyfit(function, span, terms, error=True)
    comment = f"{formula} on [{float(span[0]):.3f}, {float(span[1]):.3f}], within {float(error):.0e}"
    define(name, comment, [literal(c, name.endswith("F32")) for c in coefficients])


def fit_quotient(name: str, formula: str, function: Function, end: int, degrees: tuple[int, int]) -> None:
    """Prints the two polynomials whose quotient interpolates the function on [0, end].

    The nodes are Chebyshev's in 1 / (z + 4), so they crowd near 0, where these functions bend.
    """
    above, below = degrees

    def nodes(count: int) -> list[mpf]:
        shares = [mp.sin(mp.pi * (i + 0.5) / count / 2) ** 2 for i in range(count)]
        return [1 / ((1 - share) / 4 + share / (end + 4)) - 4 for share in shares]

    at = nodes(above + below + 1)
    rows = [
        [z**k for k in range(above, -1, -1)] + [-function(z) * z**k for k in range(below - 1, -1, -1)]
        for z in at
    ]
    solution = list(mp.lu_solve(rows, [function(z) * z**below for z in at]))
    top, bottom = solution[: above + 1], [mpf(1), *solution[above + 1 :]]
    error = max(abs(mp.polyval(top, z) / mp.polyval(bottom, z) - function(z)) for z in nodes(200))
    comment = f"{formula} on [0, {end}], within {float(error):.0e}: the numerator"
    define(f"{name}_TOP", comment, [literal(c, single=True) for c in top])
    define(f"{name}_BOTTOM", "its denominator", [literal(c, single=True) for c in bottom])


def in_square(function: Function) -> Function:
    """An even function of x, as a function of z = x^2."""
    return lambda z: function(mp.sqrt(z))


def pieces(value: mpf, bits: int, count: int) -> list[mpf]:
    """Cuts a value in [1/2, 1) into successive runs of bits."""
    heads = [mp.floor(value * 2 ** (bits * i)) / 2 ** (bits * i) for i in range(count + 1)]
    return [heads[i + 1] - heads[i] for i in range(count)]


def gelu_constants() -> None:
    """Prints what backends/math/gelu.h needs, which explains them."""

    def tail(z: mpf) -> mpf:
        return mp.ncdf(-z) * mp.exp(z * z / 2)

    def slope(z: mpf) -> mpf:
        return tail(z) - z * mp.npdf(0)

    def correction(name: str, over_top: Function, shift: mpf) -> None:
        define(
            f"{name}_SHIFT", "the shift that brings the next function nearest to 0", [literal(shift, True)]
        )
        fit_quotient(name, "c(z)", lambda z: over_top(z) * (z + 0.875) / mp.exp(shift) - 1, 15, (5, 5))

    dip = mp.findroot(slope, 0.75)
    head = mp.nint(dip * 2**24) / 2**24
    define("GELU_DIP_HEAD", "gelu is least at minus this", [literal(head, True)])
    define("GELU_DIP_TAIL", "the rest of it", [literal(dip - head, True)])
    correction("GELU_TAIL", tail, mpf(-201) / 256)
    correction("GELU_SLOPE", lambda z: slope(z) / (dip - z) / (z + 1.5), mpf(-233) / 256)


def main() -> None:
    print("/* Written by scripts/coefficients.py. Polynomials list the highest power first. */")
    print("#ifndef TAPELINE_MATH_COEFFICIENTS_H\n#define TAPELINE_MATH_COEFFICIENTS_H\n")

    for suffix, bits in (("F32", 15), ("F64", 40)):
        head = pieces(mp.ln2, bits, 1)[0]
        define(f"LN2_HEAD_{suffix}", f"the first {bits} bits of log(2)", [literal(head, bits < 24)])
        define(f"LN2_TAIL_{suffix}", "the rest", [literal(mp.ln2 - head, bits < 24)])
    define("LOG2_E", "1 / log(2)", [literal(1 / mp.ln2)])
    define("HALF_PI", "pi / 2", [literal(mp.pi / 2)])
    define("ROOT_HALF", "sqrt(1/2)", [literal(1 / mp.sqrt(2))])
    define("NORMAL_PEAK", "1 / sqrt(2 pi)", [literal(1 / mp.sqrt(2 * mp.pi))])
    runs = [literal(piece) for piece in pieces(2 / mp.pi, 28, 7)]
    define("TWO_OVER_PI", "2 / pi in runs of 28 bits, whose products with a float are exact", runs)

    def exp_rest(r: mpf) -> mpf:
        return mp.hyp1f1(1, 3, r) / 2

    near_zero, tiny = (mpf("-0.35"), mpf("0.35")), mpf(2) ** -80
    fit("EXP_F32", "(exp(r) - 1 - r) / r^2", exp_rest, near_zero, 6)
    fit("BELL_F32", "(exp(r) - 1 - r) / r^2", exp_rest, near_zero, 5)
    fit("EXP_F64", "(exp(r) - 1 - r) / r^2", exp_rest, near_zero, 11)
    series: list[tuple[str, str, Function, str, int]] = [
        ("TANH_F32", "(tanh(x) - x) / x^3", lambda x: (mp.tanh(x) - x) / x**3, "0.4225", 5),
        ("COSH_F32", "(cosh(x) - 1) / x^2", lambda x: (mp.cosh(x) - 1) / x**2, "0.121", 3),
        ("EXP2_F32", "x (2^x + 1) / (2^x - 1)", lambda x: x * (2**x + 1) / (2**x - 1), "0.25", 3),
        ("EXP2_F64", "x (2^x + 1) / (2^x - 1)", lambda x: x * (2**x + 1) / (2**x - 1), "0.25", 3),
        ("ATANH_F64", "(atanh(x) - x) / x^3", lambda x: (mp.atanh(x) - x) / x**3, "0.03", 8),
        ("ATAN_F64", "atan(x) / x", lambda x: mp.atan(x) / x, "0.172", 8),
        ("SIN_F64", "sin(x pi/2) / x", lambda x: mp.sin(x * mp.pi / 2) / x, "0.25", 7),
        ("COS_F64", "cos(x pi/2)", lambda x: mp.cos(x * mp.pi / 2), "0.25", 8),
    ]
    for name, formula, function, end, terms in series:
        fit(name, f"{formula}, in x^2", in_square(function), (tiny, mpf(end)), terms)

    # An error in this one is multiplied by x^3, so the fit favours the far end.
    sinh_rest = in_square(lambda x: (mp.sinh(x) - x) / x**3)
    fit("SINH_F32", "(sinh(x) - x) / x^3, in x^2", sinh_rest, (mpf("0.055"), mpf("0.125")), 2)

    gelu_constants()
    print("#endif")


if __name__ == "__main__":
    main()
