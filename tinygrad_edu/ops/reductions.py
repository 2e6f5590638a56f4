"""Ops that combine elements along axes. Their `axis` setting is a sorted tuple of axes."""

import builtins
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from tinygrad_edu.op import Array, Op, Shape, elementwise, operand
from tinygrad_edu.ops.logic import isnan, keep
from tinygrad_edu.ops.rearranging import diagonal, flip, with_axis
from tinygrad_edu.ops.shape import (
    Axes,
    along,
    astype,
    broadcast,
    cast,
    concatenate,
    moveaxis,
    reshape,
    reshaped,
    stack,
    total,
)

_FLOAT16_MAX = 65504


def axes_of(a: Array, axis: Axes) -> Shape:
    """NumPy's `axis` argument as a sorted tuple."""
    if axis is None:
        return tuple(range(a.ndim))
    if isinstance(axis, int) and -builtins.max(a.ndim, 1) <= axis < builtins.max(a.ndim, 1):
        return (axis % a.ndim,) if a.ndim else ()
    return tuple(sorted(normalize_axis_tuple(axis, a.ndim, f"axis for shape {a.shape}")))


def count(x: Array, axis: Shape) -> int:
    """How many elements of `x` go into each element of the result."""
    return math.prod([x.shape[i] for i in axis])


def aligned(reduced: Array, x: Array, axis: Shape) -> Array:
    """A result, or its gradient, shaped to broadcast against `x`."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    return reshaped(reduced, shape=tuple([1 if i in axis else n for i, n in enumerate(x.shape)]))


def _sum_rule(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool) -> Array:
    return broadcast(aligned(g, x, axis), shape=x.shape)


def _mean_forward(x: Array, axis: Shape, keepdims: Any) -> Array:
    if x.dtype.char not in "fd":  # integers and float16 need a wider type to add up in
        return np.mean(x, axis, keepdims=keepdims)
    summed = total(x, axis, keepdims)
    return summed / (x.size // (summed.size or 1))


def _mean_rule(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool) -> Array:
    n = x.size // (out.size or 1)
    share = g * (1 / n) if n > _FLOAT16_MAX and g.dtype == np.float16 else g / n
    return _sum_rule(share, out, x, axis, keepdims)


def _extreme_rule(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool) -> Array:
    winners = (x == aligned(out, x, axis)) | isnan(x)
    ties = cast(_sum(winners, axis=axis, keepdims=True), dtype=g.dtype)
    return keep(aligned(g, x, axis) / ties, winners)


def _times_forward(x: Array, y: Array) -> Array:
    product = x * y
    return np.where((x == 0) | (y == 0), 0, product) if np.isnan(product).any() else product


# Among partial products an inf is only an overflow, so a factor of 0 still makes 0.
_times: Op = elementwise(
    "times", _times_forward, lambda g, out, x, y: _times(g, y), lambda g, out, x, y: _times(g, x)
)


def product_of_others(x: Array) -> Array:
    """For each element along the last axis, the product of the rest.

    Dividing the whole product would fail at zeros, so multiply up a tree of pairs instead.
    """
    *batch, n = x.shape
    if n <= 1:
        return np.ones(x.shape, x.dtype)
    if n % 2:
        return product_of_others(concatenate([x, np.ones((*batch, 1), x.dtype)], -1))[..., :n]
    left, right = x[..., 0::2], x[..., 1::2]
    other_pairs = product_of_others(_times(left, right))
    return reshape(stack([_times(other_pairs, right), _times(other_pairs, left)], -1), x.shape)


def _prod_rule(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool) -> Array:
    last = range(x.ndim - len(axis), x.ndim)
    moved = moveaxis(x, axis, last)
    others = product_of_others(reshape(moved, (*moved.shape[: last.start], count(x, axis))))
    return aligned(g, x, axis) * moveaxis(reshape(others, moved.shape), last, axis)


def _var_rule(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool, ddof: float) -> Array:
    centred = x - _mean(x, axis=axis, keepdims=True)
    return aligned(g * 2 / (count(x, axis) - ddof), x, axis) * centred


def _std_rule(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool, ddof: float) -> Array:
    # The std of equal elements can round to 1e-17, so ask the elements whether they are equal.
    varies = _varies(x, axis=axis, keepdims=keepdims) & (out != 0)
    return _var_rule(keep(g / (2 * out), varies), out, x, axis, keepdims, ddof)


_sum = Op("sum", total, _sum_rule, routes=True, reduces=True)
_mean = Op("mean", _mean_forward, _mean_rule, routes=True, reduces=True)
_prod = Op("prod", np.multiply.reduce, _prod_rule, reduces=True)
_max = Op("max", np.maximum.reduce, _extreme_rule, reduces=True)
_min = Op("min", np.minimum.reduce, _extreme_rule, reduces=True)
variance = Op("var", np.var, _var_rule, reduces=True)
deviation = Op("std", np.std, _std_rule, reduces=True)
_varies = Op(
    "varies",
    lambda x, **how: np.max(x, initial=-np.inf, **how) != np.min(x, initial=np.inf, **how),
    None,
)
_any = Op("any", np.any, None)
_all = Op("all", np.all, None)
_argmax = Op("argmax", np.argmax, None)
_argmin = Op("argmin", np.argmin, None)
_cumsum: Op = Op(
    "cumsum",
    np.cumsum,
    lambda g, out, x, axis: flip(_cumsum(flip(g, axis), axis=axis), axis),
    routes=True,
)


def reduce(
    op: Op, a: Array, axis: Axes, keepdims: bool, dtype: DTypeLike | None = None, **more: float
) -> Array:
    if dtype is not None:
        return astype(reduce(op, astype(a, dtype), axis, keepdims), dtype)
    a = operand(a)
    return op(a, axis=axes_of(a, axis), keepdims=bool(keepdims), **more)


def sum(
    a: Array, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    """As `numpy.sum`."""
    return reduce(_sum, a, axis, keepdims, dtype)


def mean(
    a: Array, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    """As `numpy.mean`."""
    return reduce(_mean, a, axis, keepdims, dtype)


def prod(
    a: Array, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    """As `numpy.prod`. The gradient is exact at zeros."""
    return reduce(_prod, a, axis, keepdims, dtype)


def max(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """As `numpy.max`. Ties share the gradient equally."""
    return reduce(_max, a, axis, keepdims)


def min(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """As `numpy.min`. Ties share the gradient equally."""
    return reduce(_min, a, axis, keepdims)


def var(a: Array, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    """As `numpy.var`."""
    return reduce(variance, a, axis, keepdims, ddof=ddof)


def std(a: Array, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
    """As `numpy.std`. The gradient is zero where all elements are equal."""
    return reduce(deviation, a, axis, keepdims, ddof=ddof)


def any(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """As `numpy.any`."""
    return reduce(_any, a, axis, keepdims)


def all(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """As `numpy.all`."""
    return reduce(_all, a, axis, keepdims)


def argmax(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """As `numpy.argmax`."""
    return _argmax(a, axis=axis, keepdims=keepdims)


def argmin(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """As `numpy.argmin`."""
    return _argmin(a, axis=axis, keepdims=keepdims)


def cumsum(a: Array, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """As `numpy.cumsum`."""
    if dtype is not None:
        return astype(cumsum(astype(a, dtype), axis), dtype)
    a, axis = with_axis(a, axis)
    return _cumsum(a, axis=axis)


def _cumprod_rule(g: Array, out: Array, x: Array, axis: int) -> Array:
    """The product before each element, times g[i] + x[i+1] g[i+1] + x[i+1] x[i+2] g[i+2] + …"""

    def cut(a: Array, start: int | None, stop: int | None = None) -> Array:
        return a[along(axis, slice(start, stop))]

    reach, between = 1, cut(x, 1)
    while reach < x.shape[axis]:  # each round doubles the number of terms in every sum
        g = concatenate([cut(g, 0, -reach) + _times(between, cut(g, reach)), cut(g, -reach)], axis)
        between = _times(cut(between, 0, -reach), cut(between, reach))
        reach *= 2
    return concatenate([cut(g, 0, 1), _times(cut(out, 0, -1), cut(g, 1))], axis)


_cumprod = Op("cumprod", np.cumprod, _cumprod_rule)


def cumprod(a: Array, axis: int | None = None) -> Array:
    """As `numpy.cumprod`. The gradient is exact at zeros."""
    a, axis = with_axis(a, axis)
    return _cumprod(a, axis=axis)


def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """As `numpy.trace`."""
    return sum(diagonal(a, offset, axis1, axis2), axis=-1)
