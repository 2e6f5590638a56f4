"""Ops that change an array's shape or type and leave its elements alone."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from tinygrad_edu.op import Array, Op, Shape, operand

Axes: TypeAlias = int | Sequence[int] | None


def as_shape(shape: Any) -> Shape:
    """A tuple of ints from one int or a sequence of them."""
    return tuple(map(operator.index, shape if np.iterable(shape) else [shape]))


def blank(shape: Shape, dtype: DTypeLike = np.bool_) -> Array:
    """Zeros that take no memory, for asking NumPy what shape something would have."""
    return np.ndarray(shape, dtype, bytes(16), strides=(0,) * len(shape))


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The index that applies `key` to a non-negative `axis`."""
    return (slice(None),) * axis + (key,)


copy = Op("copy", np.copy, lambda g, out, x: g, elementwise=True, routes=True)
detach = Op("detach", lambda x: x, None, view=True, doc="The same values, outside the graph.")
cast = Op("astype", lambda x, dtype: x.astype(dtype), lambda g, out, x, dtype: g, routes=True)

reshaped: Op = Op(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda g, out, x, shape: reshaped(g, shape=x.shape),
    view=True,
)
permuted: Op = Op(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, out, x, axes: permuted(g, axes=tuple(map(axes.index, range(len(axes))))),
    view=True,
)


def _broadcast(x: Array, shape: Shape) -> Array:
    if math.prod(shape) > 4096 or x.ndim > len(shape):
        return np.broadcast_to(x, shape)
    out = np.empty(shape, x.dtype)  # filling a small array is quicker than setting up a view
    out[...] = x
    return out


broadcast = Op("broadcast_to", _broadcast, lambda g, out, x, shape: g, view=True)


def broadcast_axes(small: Shape, large: Shape) -> tuple[int, ...]:
    """The axes of `large` along which `small` was repeated."""
    if np.broadcast_shapes(small, large) != large:
        raise ValueError(f"shape {small} does not broadcast to {large}")
    padded = (1,) * (len(large) - len(small)) + small
    return tuple(axis for axis, n in enumerate(padded) if n != large[axis])


@lru_cache(maxsize=256)
def _summing(shape: Shape, large: Shape, dtype: np.dtype[Any]) -> Callable[[Array], Array]:
    """How best to sum an array of shape `large` down to `shape`."""
    axes = broadcast_axes(shape, large)
    kept = [i for i, n in enumerate(large) if i not in axes and n != 1]
    n, rest = math.prod(large[i] for i in axes), math.prod(shape)
    # A product with ones is several times quicker than np.sum, above all along short axes. Past
    # this length it would lose digits that np.sum keeps.
    if not (axes and dtype.char in "fd" and n <= 16384):
        return lambda x: np.add.reduce(x, axes, dtype).reshape(shape)
    ones = np.ones(n, dtype)
    trailing, leading = not kept or kept[-1] < axes[0], bool(kept) and axes[-1] < kept[0]

    def add_up(x: Array) -> Array:
        if x.ndim <= 2 or x.flags.c_contiguous:  # or else the reshape would copy
            if trailing:
                return x.reshape(rest, n).dot(ones).reshape(shape)
            if leading:
                return ones.dot(x.reshape(n, rest)).reshape(shape)
        return np.add.reduce(x, axes).reshape(shape)

    return add_up


@lru_cache(maxsize=256)
def _summing_along(axis: Shape, large: Shape, dtype: np.dtype[Any]) -> Callable[[Array], Array]:
    return _summing(tuple([1 if i in axis else n for i, n in enumerate(large)]), large, dtype)


def total(x: Array, axis: Shape, keepdims: Any) -> Array:
    """`np.sum` of a plain array."""
    if x.size < 256 or len(axis) == x.ndim or x.dtype.kind != "f":
        return np.add.reduce(x, axis, keepdims=keepdims)
    summed = _summing_along(axis, x.shape, x.dtype)(x)
    return summed if keepdims else summed.squeeze(axis)


sum_to = Op(
    "sum_to",
    lambda x, shape: _summing(shape, x.shape, x.dtype)(x),
    lambda g, out, x, shape: broadcast(g, shape=x.shape),
    routes=True,
    doc="Undoes broadcasting: sums `x` down to `shape`.",
)


def _split_back(needed: list[bool], g: Array, out: Array, *parts: Array, axis: int) -> list[Array]:
    edges = pairwise(accumulate((part.shape[axis] for part in parts), initial=0))
    return [
        g[along(axis % g.ndim, slice(*edge))] if need else None
        for need, edge in zip(needed, edges, strict=True)
    ]


def _unstack(needed: list[bool], g: Array, out: Array, *parts: Array, axis: int) -> list[Array]:
    return [g[along(axis % g.ndim, i)] if need else None for i, need in enumerate(needed)]


joined = Op(
    "concatenate", lambda *parts, axis: np.concatenate(parts, axis), joint=_split_back, routes=True
)
stacked = Op("stack", lambda *parts, axis: np.stack(parts, axis), joint=_unstack, routes=True)


def astype(x: Array, dtype: DTypeLike) -> Array:
    """As `numpy.astype`. The gradient flows between floating-point types."""
    if np.dtype(dtype).kind not in "biuf":
        raise TypeError(f"Tensors hold real numbers, not {np.dtype(dtype)}. Use .numpy() first.")
    return cast(operand(x), dtype=np.dtype(dtype))


def reshape(a: Array, shape: int | Sequence[int]) -> Array:
    """As `numpy.reshape`."""
    return reshaped(operand(a), shape=as_shape(shape))


def ravel(a: Array) -> Array:
    """As `numpy.ravel`."""
    return reshaped(operand(a), shape=(-1,))


def squeeze(a: Array, axis: Axes = None) -> Array:
    """As `numpy.squeeze`."""
    return reshape(a, blank(operand(a).shape).squeeze(axis).shape)


def expand_dims(a: Array, axis: int | Sequence[int]) -> Array:
    """As `numpy.expand_dims`."""
    return reshape(a, np.expand_dims(blank(operand(a).shape), axis).shape)


def atleast_1d(a: Array) -> Array:
    """As `numpy.atleast_1d`, for one array."""
    return a if (a := operand(a)).ndim else reshape(a, 1)


def atleast_2d(a: Array) -> Array:
    """As `numpy.atleast_2d`, for one array."""
    return a if (a := operand(a)).ndim > 1 else reshape(a, (1, a.size))


def transpose(a: Array, axes: Sequence[int] | None = None) -> Array:
    """As `numpy.transpose`."""
    a = operand(a)
    order = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError(
            f"transpose takes an order for all axes of {a.shape}. To swap two, use swapaxes."
        )
    return permuted(a, axes=order)


def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    """As `numpy.swapaxes`."""
    a = operand(a)
    order = list(range(a.ndim))
    i, j = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    order[i], order[j] = j, i
    return permuted(a, axes=tuple(order))


def matrix_transpose(x: Array) -> Array:
    """As `numpy.matrix_transpose`: swaps the last two axes."""
    return swapaxes(x, -1, -2)


def moveaxis(a: Array, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    """As `numpy.moveaxis`."""
    a = operand(a)
    # Give axis i the length i, and the moved shape spells out the order.
    return permuted(a, axes=np.moveaxis(blank(tuple(range(a.ndim))), source, destination).shape)


def broadcast_to(array: Array, shape: int | Sequence[int]) -> Array:
    """As `numpy.broadcast_to`."""
    return broadcast(operand(array), shape=as_shape(shape))


def concatenate(arrays: Sequence[Array], axis: int | None = 0) -> Array:
    """As `numpy.concatenate`."""
    return joined(*map(ravel if axis is None else operand, arrays), axis=axis or 0)


def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    """As `numpy.stack`."""
    return stacked(*map(operand, arrays), axis=axis)


def vstack(tup: Sequence[Array]) -> Array:
    """As `numpy.vstack`."""
    return concatenate([atleast_2d(a) for a in tup])


def hstack(tup: Sequence[Array]) -> Array:
    """As `numpy.hstack`."""
    parts = [atleast_1d(a) for a in tup]
    return concatenate(parts, axis=1 if parts and parts[0].ndim > 1 else 0)


def column_stack(tup: Sequence[Array]) -> Array:
    """As `numpy.column_stack`."""
    return concatenate([a if a.ndim > 1 else reshape(a, (-1, 1)) for a in map(operand, tup)], 1)
