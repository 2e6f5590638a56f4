"""Arithmetic, and the piecewise functions built on comparing."""

import operator

import numpy as np

from tinygrad_edu.op import Array, Op, elementwise
from tinygrad_edu.ops.logic import equal, keep, logical_and
from tinygrad_edu.ops.shape import copy

# The operators reach the same ufuncs on arrays, and are ten times quicker on NumPy scalars.
add = elementwise("add", operator.add, lambda g, out, x, y: g, lambda g, out, x, y: g)
subtract = elementwise("subtract", operator.sub, lambda g, out, x, y: g, lambda g, out, x, y: -g)
multiply = elementwise(
    "multiply", operator.mul, lambda g, out, x, y: g * y, lambda g, out, x, y: g * x
)
divide = elementwise(
    "divide", np.divide, lambda g, out, x, y: g / y, lambda g, out, x, y: -g * out / y
)
negative = elementwise("negative", operator.neg, lambda g, out, x: -g)
reciprocal = elementwise("reciprocal", np.reciprocal, lambda g, out, x: -g * out * out)
square = elementwise("square", np.square, lambda g, out, x: g * (2 * x))
sqrt = elementwise("sqrt", np.sqrt, lambda g, out, x: g / (2 * out))
log = elementwise("log", np.log, lambda g, out, x: g / x)


def _flat(g: Array, out: Array, *operands: Array) -> Array:
    return keep(g, False)


def _power(x: Array, y: Array) -> Array:
    if type(x) is not np.ndarray or x.dtype.kind != "f" or type(y) not in (int, float):
        return np.power(x, y)
    if y % 1:
        return x**y  # which takes y = 0.5 as sqrt in every release of NumPy
    if y in (2, 3):
        return x * x if y == 2 else x * x * x
    size = np.power(np.abs(x), y)  # NumPy is twenty times slower on a negative base
    return np.copysign(size, x) if y % 2 else size


def _power_base(g: Array, out: Array, x: Array, y: Array) -> Array:
    if isinstance(y, int | float):
        if y == 0:
            return _flat(g, out)
        return g * (y * (x if y == 2 else power(x, y - 1)))
    # 0⁰ is constant in x, but y · 0⁻¹ would be NaN.
    return g * y * x ** (y - 1.0 + logical_and(equal(x, 0), equal(y, 0)))


def _power_exponent(g: Array, out: Array, x: Array, y: Array) -> Array:
    # 0ʸ is constant in y, but 0 · log 0 would be NaN.
    return g * out * log(x + equal(x, 0) * 1.0)


power: Op = elementwise("power", _power, _power_base, _power_exponent)

sign = elementwise("sign", np.sign, _flat)
floor = elementwise("floor", np.floor, _flat)
ceil = elementwise("ceil", np.ceil, _flat)
rint = elementwise("rint", np.rint, _flat)
floor_divide = elementwise("floor_divide", np.floor_divide, _flat, _flat)
remainder = elementwise(
    "remainder", np.remainder, lambda g, out, x, y: g, lambda g, out, x, y: -g * floor_divide(x, y)
)
abs = elementwise("abs", np.abs, lambda g, out, x: g * sign(x))


def _share(g: Array, out: Array, x: Array, y: Array) -> Array:
    """All of `g` where `x` was chosen over `y`, and half of it on a tie."""
    return keep(g, equal(x, out)) - keep(g, equal(x, y)) * 0.5


maximum: Op = elementwise("maximum", np.maximum, _share, lambda g, out, x, y: _share(g, out, y, x))
minimum: Op = elementwise("minimum", np.minimum, _share, lambda g, out, x, y: _share(g, out, y, x))

# Unlike maximum and minimum, these give all of a tie to x.
at_least = elementwise(
    "at_least",
    np.maximum,
    lambda g, out, x, low: keep(g, x >= low),
    lambda g, out, x, low: keep(g, x < low),
)
at_most = elementwise(
    "at_most",
    np.minimum,
    lambda g, out, x, high: keep(g, x <= high),
    lambda g, out, x, high: keep(g, x > high),
)


def clip(
    a: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None
) -> Array:
    """As `numpy.clip`. The gradient passes where `a` lies on a bound."""
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if low is None and high is None:
        return copy(a)
    a = a if low is None else at_least(a, low)
    return a if high is None else at_most(a, high)


def round(a: Array, decimals: int = 0) -> Array:
    """As `numpy.round`."""
    return _round(a, operator.index(decimals))


_round = elementwise("round", np.round, _flat, None)
