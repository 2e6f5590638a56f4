"""Comparisons, logic and selection."""

from typing import Any

import numpy as np

from tinygrad_edu.op import Array, Op, elementwise, operand
from tinygrad_edu.ops.partial import Selected


def _constant(ufunc: np.ufunc) -> Op:
    return elementwise(ufunc.__name__, ufunc, *[None] * ufunc.nin)


equal = _constant(np.equal)
not_equal = _constant(np.not_equal)
less = _constant(np.less)
less_equal = _constant(np.less_equal)
greater = _constant(np.greater)
greater_equal = _constant(np.greater_equal)
logical_and = _constant(np.logical_and)
logical_or = _constant(np.logical_or)
logical_xor = _constant(np.logical_xor)
logical_not = _constant(np.logical_not)
bitwise_and = _constant(np.bitwise_and)
bitwise_or = _constant(np.bitwise_or)
bitwise_xor = _constant(np.bitwise_xor)
invert = _constant(np.invert)
isnan = _constant(np.isnan)
isinf = _constant(np.isinf)
isfinite = _constant(np.isfinite)

_BITS: dict[int, Any] = {2: np.int16, 4: np.int32, 8: np.int64}


def _is_large(x: Array, mask: Array) -> bool:
    """Whether to select by bit patterns, since np.where mispredicts a branch at every other
    element of a ReLU's mask. Multiplying bits by 0 or 1 has no branch, and also clears NaN."""
    return bool(x.size > 512 and x.itemsize in _BITS and np.result_type(mask) == np.bool_)


def _keep(x: Array, mask: Array) -> Array:
    x = np.asarray(x)
    if _is_large(x, mask):
        return (x.view(_BITS[x.itemsize]) * mask).view(x.dtype)
    return np.where(mask, x, x.dtype.type(0))


def _where(mask: Array, x: Array, y: Array) -> Array:
    if type(x) is type(y) is np.ndarray and x.dtype == y.dtype and _is_large(x, mask):
        bits = _BITS[x.itemsize]
        chosen = (x.view(bits) ^ y.view(bits)) * mask
        chosen ^= y.view(bits)
        return chosen.view(x.dtype)
    return np.where(mask, x, y)


keep: Op = Op(
    "keep",
    _keep,
    lambda g, out, x, mask: Selected(keep(g, mask), mask),
    None,
    elementwise=True,
    routes=True,
    doc="`x` where `mask` holds and exactly zero elsewhere, even where `x` is NaN.",
)

where_op = Op(
    "where",
    _where,
    None,
    lambda g, out, condition, x, y: Selected(keep(g, condition), condition),
    lambda g, out, condition, x, y: Selected(keep(g, other := logical_not(condition)), other),
    elementwise=True,
    routes=True,
)


def where(condition: Array, x: Array = None, y: Array = None) -> Array:
    """As `numpy.where`. Elements that are not chosen get a gradient of exactly zero."""
    if x is None and y is None:
        return np.nonzero(condition)
    if x is None or y is None:
        raise ValueError("where needs both x and y, or neither.")
    condition = operand(condition)
    return where_op(condition if condition.dtype == np.bool_ else condition != 0, x, y)
