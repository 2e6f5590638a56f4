"""Functions that pick, repeat or reorder elements, composed from indexing and reshaping."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygrad_edu.op import Array, Op, Shape, operand
from tinygrad_edu.ops.indexing import ARRAY, index, scatter_add
from tinygrad_edu.ops.logic import keep
from tinygrad_edu.ops.partial import Scattered
from tinygrad_edu.ops.shape import (
    Axes,
    along,
    as_shape,
    astype,
    blank,
    broadcast_to,
    concatenate,
    copy,
    moveaxis,
    ravel,
    reshape,
)


def with_axis(a: Array, axis: int | None) -> tuple[Array, int]:
    """The array and a non-negative axis, where None means the only axis of the flattened array."""
    a = operand(a)
    if axis is None:
        return a if a.ndim == 1 else ravel(a), 0
    return a, normalize_axis_index(axis, a.ndim)


def take(a: Array, indices: Array, axis: int | None = None) -> Array:
    """As `numpy.take`."""
    a, axis = with_axis(a, axis)
    indices = operand(indices)
    if indices.dtype == np.bool_ or not indices.size:
        indices = astype(indices, np.intp)
    return index(a, along(axis, indices))


def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    """As `numpy.take_along_axis`."""
    arr, axis = with_axis(arr, axis)
    indices = operand(indices)
    if indices.ndim != arr.ndim or indices.dtype.kind not in "iu":
        raise ValueError(
            f"take_along_axis needs integer indices with as many axes as the array {arr.shape}, "
            f"not {indices.dtype} of shape {indices.shape}."
        )
    grid = list(np.indices(arr.shape, sparse=True))
    grid[axis] = indices
    return index(arr, tuple(grid))


def _stable_order(x: Array, axis: int | None) -> Array:
    if x.size > 4096 and axis is not None:  # with no ties, the quick sort is stable too
        ordered = np.sort(x, axis).swapaxes(axis, -1)
        if (ordered[..., 1:] > ordered[..., :-1]).all():
            return np.argsort(x, axis)
    return np.argsort(x, axis, stable=True)


_argsort = Op("argsort", _stable_order, None)


def argsort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    """As `numpy.argsort`. Always stable, whatever the `kind`."""
    return _argsort(operand(a), axis=axis)


def sort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    """As `numpy.sort`. Equal elements keep their order, and their gradients with it."""
    return take_along_axis(a, argsort(a, axis), axis)


def array_split(ary: Array, indices_or_sections: Array, axis: int = 0) -> list[Array]:
    """As `numpy.array_split`."""
    ary, axis = with_axis(ary, axis)
    if np.ndim(indices_or_sections):
        edges = [None, *indices_or_sections, None]
    else:
        parts = np.array_split(blank((ary.shape[axis],)), int(indices_or_sections))
        edges = np.cumsum([0, *map(len, parts)]).tolist()
    return [index(ary, along(axis, slice(*edge))) for edge in pairwise(edges)]


def split(ary: Array, indices_or_sections: Array, axis: int = 0) -> list[Array]:
    """As `numpy.split`."""
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(
            f"split cannot cut axis {axis} of shape {operand(ary).shape} into {len(parts)} equal "
            "parts. array_split allows unequal ones."
        )
    return parts


def flip(m: Array, axis: Axes = None) -> Array:
    """As `numpy.flip`."""
    m = operand(m)
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return index(m, tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim)))


_roll: Op = Op(
    "roll",
    np.roll,
    lambda g, out, x, shift, axis: _roll(g, shift=tuple(-n for n in shift), axis=axis),
    routes=True,
)


def roll(a: Array, shift: int | Sequence[int], axis: Axes = None) -> Array:
    """As `numpy.roll`."""
    return _roll(a, shift=as_shape(shift), axis=None if axis is None else as_shape(axis))


def tile(A: Array, reps: int | Sequence[int]) -> Array:
    """As `numpy.tile`."""
    A, reps = operand(A), as_shape(reps)
    ndim = max(A.ndim, len(reps))
    shape, reps = (1,) * (ndim - A.ndim) + A.shape, (1,) * (ndim - len(reps)) + reps
    pairs = list(zip(reps, shape, strict=True))
    spaced = reshape(A, [n for _, length in pairs for n in (1, length)])
    tiled = broadcast_to(spaced, [n for pair in pairs for n in pair])
    return copy(reshape(tiled, [math.prod(pair) for pair in pairs]))


def repeat(a: Array, repeats: Array, axis: int | None = None) -> Array:
    """As `numpy.repeat`."""
    a, axis = with_axis(a, axis)
    return take(a, np.arange(a.shape[axis]).repeat(repeats), axis)


def pad(array: Array, pad_width: Any, mode: str = "constant", constant_values: Array = 0) -> Array:
    """As `numpy.pad`, in the modes constant, edge, reflect, symmetric and wrap."""
    array = operand(array)
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad needs whole widths of 0 or more, not {pad_width}.")
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise ValueError(f"pad has no {mode=}. Use constant, edge, reflect, symmetric or wrap.")
    if mode == "constant" and type(constant_values) is int and constant_values == 0:
        edges = [(n, *width) for n, width in zip(array.shape, widths.tolist(), strict=True)]
        middle = tuple(slice(before, before + n) for n, before, _ in edges)
        return scatter_add(array, keys=(middle,), shape=tuple(map(sum, edges)))
    array = copy(array)
    fill = broadcast_to(astype(constant_values, array.dtype), widths.shape)
    for axis in np.flatnonzero(widths.any(axis=1)).tolist():
        if mode == "constant":
            shape = array.shape
            before, after = (
                broadcast_to(fill[axis, side], (*shape[:axis], n, *shape[axis + 1 :]))
                for side, n in enumerate(widths[axis])
            )
            array = concatenate([before, array, after], axis)
        else:
            source = np.pad(np.arange(array.shape[axis]), widths[axis], mode)  # type: ignore[call-overload]
            array = take(array, source, axis)
    return array


def _diagonal_index(rows: int, columns: int, k: int) -> tuple[Array, Array]:
    row = np.arange(max(0, -k), min(rows, columns - k))
    return row, row + k


_diagonal = Op(
    "diagonal",
    lambda x, offset: x.diagonal(offset, -2, -1).copy(),
    lambda g, out, x, offset: Scattered(
        g, (..., ARRAY, ARRAY), _diagonal_index(x.shape[-2], x.shape[-1], offset)
    ),
    view=True,
)


def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """As `numpy.diagonal`."""
    a = operand(a)
    if a.ndim != 2 or (axis1, axis2) != (0, 1):
        a = moveaxis(a, (axis1, axis2), (-2, -1))
    return _diagonal(a, offset=offset)


def diag(v: Array, k: int = 0) -> Array:
    """As `numpy.diag`: a matrix's diagonal, or the matrix with a vector on its diagonal."""
    v = operand(v)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"diag needs a vector or a matrix, not shape {v.shape}.")
    n = len(v) + abs(k)
    return scatter_add(v, *_diagonal_index(n, n, k), keys=((ARRAY, ARRAY),), shape=(n, n))


def _on_or_below(shape: Shape, k: int) -> Array:
    return np.tri(shape[-2:][0], shape[-1], k, dtype=np.bool_)


def tril(m: Array, k: int = 0) -> Array:
    """As `numpy.tril`."""
    return keep(m, _on_or_below(operand(m).shape, k))


def triu(m: Array, k: int = 0) -> Array:
    """As `numpy.triu`."""
    return keep(m, ~_on_or_below(operand(m).shape, k - 1))


def diff(a: Array, n: int = 1, axis: int = -1) -> Array:
    """As `numpy.diff`."""
    a, axis = with_axis(a, axis)
    if n < 0:
        raise ValueError(f"diff needs an order of 0 or more, not {n}.")
    for _ in range(n):
        later, earlier = a[along(axis, slice(1, None))], a[along(axis, slice(-1))]
        a = later != earlier if a.dtype == np.bool_ else later - earlier
    return a
