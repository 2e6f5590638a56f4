"""Exponentials, logarithms, and the trigonometric and hyperbolic functions."""

import math

import numpy as np

from tinygrad_edu.op import Array, Op, elementwise
from tinygrad_edu.ops.arithmetic import sqrt
from tinygrad_edu.ops.logic import keep

exp = elementwise("exp", np.exp, lambda g, out, x: g * out)
exp2 = elementwise("exp2", np.exp2, lambda g, out, x: g * out * math.log(2))
expm1 = elementwise("expm1", np.expm1, lambda g, out, x: g * exp(x))
log1p = elementwise("log1p", np.log1p, lambda g, out, x: g / (1 + x))
log2 = elementwise("log2", np.log2, lambda g, out, x: g / (x * math.log(2)))
log10 = elementwise("log10", np.log10, lambda g, out, x: g / (x * math.log(10)))

sin: Op = elementwise("sin", np.sin, lambda g, out, x: g * cos(x))
cos: Op = elementwise("cos", np.cos, lambda g, out, x: -g * sin(x))
tan = elementwise("tan", np.tan, lambda g, out, x: g * (1 + out * out))
arcsin = elementwise("arcsin", np.arcsin, lambda g, out, x: g / sqrt((1 - x) * (1 + x)))
arccos = elementwise("arccos", np.arccos, lambda g, out, x: -g / sqrt((1 - x) * (1 + x)))
arctan = elementwise("arctan", np.arctan, lambda g, out, x: g / (1 + x * x))


def over_length(x: Array, length: Array) -> Array:
    """x / length, and zero at the origin, as for a norm."""
    return keep(x / length, length != 0)


def _hypot(x: Array, y: Array) -> Array:
    if np.size(x) > 1024 and (dtype := np.result_type(x, y)) == x.dtype and dtype.char in "fd":
        with np.errstate(all="ignore"):
            squares = x * x + np.square(y, dtype=dtype)
        # Ten times quicker, and as good if no square left the range of normal numbers.
        if (
            np.finfo(dtype).tiny ** 0.75 < squares.min(initial=1)
            and squares.max(initial=1) < np.inf
        ):
            return np.sqrt(squares)
    return np.hypot(x, y)


hypot = elementwise(
    "hypot",
    _hypot,
    lambda g, out, x, y: g * over_length(x, out),
    lambda g, out, x, y: g * over_length(y, out),
)
arctan2 = elementwise(
    "arctan2",
    np.arctan2,
    lambda g, out, y, x: g * (x / (r := hypot(x, y))) / r,
    lambda g, out, y, x: -g * (y / (r := hypot(x, y))) / r,
)

sinh: Op = elementwise("sinh", np.sinh, lambda g, out, x: g * cosh(x))
cosh: Op = elementwise("cosh", np.cosh, lambda g, out, x: g * sinh(x))
tanh = elementwise("tanh", np.tanh, lambda g, out, x: g * (1 - out * out))
# hypot and the two roots avoid x², which overflows long before the slope is zero.
arcsinh = elementwise("arcsinh", np.arcsinh, lambda g, out, x: g / hypot(x, 1))
arccosh = elementwise("arccosh", np.arccosh, lambda g, out, x: g / (sqrt(x - 1) * sqrt(x + 1)))
arctanh = elementwise("arctanh", np.arctanh, lambda g, out, x: g / ((1 - x) * (1 + x)))
