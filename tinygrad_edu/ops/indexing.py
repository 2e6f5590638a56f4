"""Reading and writing by index.

An index is split in two, so that arrays are always operands: a `key` of ints, slices, None and
Ellipsis, in which `ARRAY` marks each place where an index array goes, and those arrays in order.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import islice
from types import EllipsisType, NoneType
from typing import Any, TypeAlias

import numpy as np

from tinygrad_edu.op import SHAPED, Array, Op, Shape, operand
from tinygrad_edu.ops.logic import keep
from tinygrad_edu.ops.partial import Scattered, Selected
from tinygrad_edu.ops.shape import blank, reshaped

Key: TypeAlias = tuple[Any, ...]


class Placeholder(Enum):
    ARRAY = "array"


ARRAY = Placeholder.ARRAY
_BASIC = (int, np.integer, np.bool_, NoneType, EllipsisType)


def split_index(where: Any) -> tuple[Key, list[Array]]:
    """The key and the index arrays of whatever stood between the brackets."""
    key, arrays = [], []
    for part in where if isinstance(where, tuple) else (where,):
        if isinstance(part, SHAPED):
            arrays.append(part)
            part = ARRAY
        elif isinstance(part, slice):
            # A bound may be a Tensor, whose value could change before backward.
            bounds = part.start, part.stop, part.step
            part = slice(*[None if n is None else operator.index(n) for n in bounds])
        elif not isinstance(part, _BASIC):  # a list, a range, another library's array
            array = np.asarray(part)
            arrays.append(array if array.size else array.astype(np.intp))
            part = ARRAY
        key.append(part)
    return tuple(key), arrays


def join_index(key: Key, arrays: Sequence[Array]) -> Key:
    """The index that NumPy understands."""
    if not arrays:
        return key
    remaining = iter(arrays)
    return tuple([next(remaining) if part is ARRAY else part for part in key])


def _may_repeat(arrays: Sequence[Array]) -> bool:
    return any(array.dtype != np.bool_ and array.size > 1 for array in arrays)


def _gather(x: Array, *arrays: Array, key: Key) -> Array:
    out = x[join_index(key, arrays)]
    # A small view would keep all of `x` alive, once for each version of it in a loop of writes.
    # One by a single number in a Tensor could be a view of the caller's own array.
    is_risky = (2 * out.size <= x.size and None not in key) or (arrays and not arrays[0].ndim)
    return out.copy() if out.base is not None and is_risky else out


gather = Op(
    "index",
    _gather,
    lambda g, out, x, *arrays, key: Scattered(g, key, arrays),
    variadic=True,
    view=True,
    forgets=True,
)


def parts_of(operands: Sequence[Array], keys: Sequence[Key]) -> Iterator[tuple[Array, Key, Key]]:
    """Groups the operands of `scatter_add` as (values, key, index arrays)."""
    remaining = iter(operands)
    for key in keys:
        yield next(remaining), key, tuple(islice(remaining, key.count(ARRAY)))


def _scatter_add(*operands: Array, keys: tuple[Key, ...], shape: Shape) -> Array:
    out = np.zeros(shape, operands[0].dtype)
    for values, key, arrays in parts_of(operands, keys):
        index = join_index(key, arrays)
        if not _may_repeat(arrays):
            out[index] = values if len(keys) == 1 else out[index] + values
        elif key == (ARRAY,) and out.ndim > 1:
            # np.add.at is quick only in one dimension, so spell rows out as flat positions.
            width = math.prod(shape[1:])
            flat = arrays[0].astype(np.intp).reshape(-1, 1) * width + np.arange(width)
            np.add.at(out.reshape(-1), flat.reshape(-1), values.reshape(-1))
        else:
            np.add.at(out, index, values)
    return out


def _gather_back(
    needed: list[bool], g: Array, out: Array, *operands: Array, keys: tuple[Key, ...], shape: Shape
) -> list[Array]:
    grads: list[Array] = []
    for _, key, arrays in parts_of(operands, keys):
        grads += [gather(g, *arrays, key=key) if needed[len(grads)] else None]
        grads += [None] * len(arrays)
    return grads


scatter_add = Op(
    "scatter_add",
    _scatter_add,
    joint=_gather_back,
    routes=True,
    doc="Zeros of `shape`, with each part's values added at its index. See `parts_of`.",
)


def overwrite(x: Array, values: Array, *arrays: Array, key: Key) -> Array:
    """The forward of `put`, for an `x` that nothing else refers to."""
    x[join_index(key, arrays)] = values
    return x


def _put_old(g: Array, out: Array, x: Array, values: Array, *arrays: Array, key: Key) -> Array:
    untouched = put(np.ones(g.shape, np.bool_), False, *arrays, key=key)
    return Selected(put(g, 0, *arrays, key=key), untouched)


def _put_new(g: Array, out: Array, x: Array, values: Array, *arrays: Array, key: Key) -> Array:
    grad = gather(g, *arrays, key=key)
    if values.ndim > grad.ndim:  # NumPy lets the values have extra leading axes of length 1
        grad = reshaped(grad, shape=(1,) * (values.ndim - grad.ndim) + grad.shape)
    if not _may_repeat(arrays):
        return grad
    # Of several writes to one place only the last counts: number them and see which remain.
    writes = np.arange(grad.size).reshape(grad.shape)
    last = put(blank(g.shape, np.intp), writes, *arrays, key=key)
    remains = gather(last, *arrays, key=key) == writes
    return Selected(keep(grad, remains), remains)


put: Op = Op(
    "put",
    lambda x, *rest, key: overwrite(np.array(x), *rest, key=key),
    _put_old,
    _put_new,
    variadic=True,
    routes=True,
    forgets=True,
    doc="A copy of `x` with `values` written at the index.",
)


def index(a: Array, where: Any) -> Array:
    """`a[where]`, even when `a` is a plain array and the index holds Tensors."""
    key, arrays = split_index(where)
    return gather(operand(a), *arrays, key=key)
