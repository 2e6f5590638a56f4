"""Each map's function on vectors. exp, log and tanh are polynomials, good to a few ulp."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tinygrad_edu.compiler.native.assembler import Vector

# ln 2 in two parts. The first is so short that its product with any exponent is exact.
_LN2 = {4: (0.693359375, -2.1219444005469057e-4), 8: (0.6931471803691238, 1.9082149292705877e-10)}


def multiply_add(x: Vector, y: Any, z: Any) -> Vector:
    return x.call("fmuladd", y, z)


def _polynomial(x: Vector, coefficients: Iterable[float]) -> Vector:
    """Horner's rule, from the highest power down."""
    first, *rest = coefficients
    total = x.spread(first)
    for coefficient in rest:
        total = multiply_add(total, x, coefficient)
    return total


def _bits(x: Vector) -> Vector:
    return x.convert("bitcast", f"i{x.dtype.itemsize}")


def _two_to(n: Vector, like: Vector) -> Vector:
    info = np.finfo(like.dtype)
    return (n + (info.maxexp - 1)).binary("shl", info.nmant).convert("bitcast", like.dtype)


def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """n and q such that exp(x) = 2ⁿ (1 + q)."""
    # Adding this rounds to a whole number, which then stands in the lowest bits.
    magic = x.spread(1.5 * 2 ** np.finfo(x.dtype).nmant)
    shifted = multiply_add(x, 1 / math.log(2), magic)
    whole, (high, low) = shifted - magic, _LN2[x.dtype.itemsize]
    r = multiply_add(whole, -low, multiply_add(whole, -high, x))
    degree = 7 if x.dtype.itemsize == 4 else 13
    series = _polynomial(r, (1 / math.factorial(k) for k in range(degree, 1, -1)))
    return _bits(shifted) - _bits(magic), multiply_add(r * r, series, r)


def exp(x: Vector) -> Vector:
    limit = 105 if x.dtype.itemsize == 4 else 750  # beyond, the answer is 0 or inf
    x = (x > limit).choose(limit, x)
    n, q = _split_exp((x < -limit).choose(-limit, x))
    half = n.binary("ashr", 1)  # 2ⁿ itself may be out of range when the answer is not
    return (q + 1) * _two_to(half, x) * _two_to(n - half, x)


def expm1(x: Vector) -> Vector:
    x = (x < -40).choose(-40, x)
    n, q = _split_exp(x)
    scale = _two_to(n, x)
    return (x > 40).choose(exp(x), multiply_add(scale, q, scale - 1)).call("copysign", x)


def tanh(x: Vector) -> Vector:
    size = x.call("fabs")
    n, q = _split_exp((size > 20).choose(20, size) * 2)
    scale = _two_to(n, x)
    grown = multiply_add(scale, q, scale - 1)  # exp(2x) − 1
    return (grown / (grown + 2)).call("copysign", x)


def log(x: Vector) -> Vector:
    info = np.finfo(x.dtype)
    tiny = x < info.smallest_normal
    bits = _bits(tiny.choose(x * 2.0**info.nmant, x))
    # x = 2ⁿ (1 + f), with 1 + f between √½ and √2
    n = (bits - _bits(x.spread(math.sqrt(0.5)))).binary("ashr", info.nmant)
    f = (bits - n.binary("shl", info.nmant)).convert("bitcast", x.dtype) - 1
    whole = cast(cast(n, np.dtype(np.int32)), x.dtype)
    whole = tiny.choose(whole - info.nmant, whole)
    s = f / (f + 2)  # log(1 + f) = 2 (s + s³/3 + s⁵/5 + ...), and 2 s = f − s f
    terms = 4 if x.dtype.itemsize == 4 else 10
    rest = _polynomial(s * s, (2 / (2 * k + 1) for k in range(terms, 0, -1))) * (s * s)
    high, low = _LN2[x.dtype.itemsize]
    result = multiply_add(whole, high, multiply_add(s, rest - f, whole * low) + f)
    result = (x < math.inf).choose(result, x)
    return (x > 0).choose(result, x.compare("eq", 0).choose(x.spread(-math.inf), math.nan))


def log1p(x: Vector) -> Vector:
    u = x + 1
    lost = (x - (u - 1)) / u  # to first order, what rounding 1 + x took from the logarithm
    return lost.compare("eq", lost).choose(log(u) + lost, log(u)).call("copysign", x)


def cast(x: Vector, dtype: np.dtype[Any]) -> Vector:
    if dtype.kind == "b":
        return x.compare("eq", 0).binary("xor", -1)
    signed = x.dtype.kind == "i"
    if dtype.kind == "f" and x.dtype.kind != "f":
        return x.convert("sitofp" if signed else "uitofp", dtype)
    if dtype.itemsize > x.dtype.itemsize or x.dtype.kind == "b":
        return x.convert("fpext" if dtype.kind == "f" else "sext" if signed else "zext", dtype)
    if dtype.itemsize < x.dtype.itemsize:
        return x.convert("fptrunc" if dtype.kind == "f" else "trunc", dtype)
    return x.convert("bitcast", dtype)


def _extreme(greatest: bool) -> Callable[[Vector, Vector], Vector]:
    def function(x: Vector, y: Vector) -> Vector:
        best = (x > y if greatest else x < y).choose(x, y)  # this is y if either is NaN
        return x.compare("eq", x).choose(best, x)

    return function


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "add": lambda x, y: x.binary("or", y) if x.dtype.kind == "b" else x + y,
    "subtract": Vector.__sub__,
    "multiply": Vector.__mul__,
    "divide": Vector.__truediv__,
    "multiply_add": multiply_add,
    "negative": lambda x: x.then(f"fneg {x}") if x.dtype.kind == "f" else x.spread(0) - x,
    "maximum": _extreme(True),
    "minimum": _extreme(False),
    "equal": lambda x, y: x.compare("eq", y),
    "less": Vector.__lt__,
    "less_equal": lambda x, y: x.compare("le", y),
    "and": lambda x, y: x.binary("and", y),
    "or": lambda x, y: x.binary("or", y),
    "xor": lambda x, y: x.binary("xor", y),
    "not": lambda x: x.binary("xor", -1),
    "where": Vector.choose,
    "abs": lambda x: x.call("fabs"),
    "sqrt": lambda x: x.call("sqrt"),
    "floor": lambda x: x.call("floor"),
    "ceil": lambda x: x.call("ceil"),
    "rint": lambda x: x.call("rint"),
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "tanh": tanh,
}


def identity(combine: str, dtype: np.dtype[Any]) -> Any:
    """Where a reduction starts."""
    if combine not in ("maximum", "minimum"):
        return int(combine in ("multiply", "and"))
    if dtype.kind == "b":
        return combine == "minimum"
    low, high = (
        (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return low if combine == "maximum" else high
