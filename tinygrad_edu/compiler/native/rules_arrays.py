"""Lowering rules for the ops that rearrange, index, join and multiply arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_edu.compiler.native.rule import Operand, Rules, Site
from tinygrad_edu.compiler.native.values import (
    Unsupported,
    Value,
    View,
    canvas,
    constant,
    literal,
    product,
    reduce,
    take,
    where,
    write,
)
from tinygrad_edu.op import Shape
from tinygrad_edu.ops.indexing import ARRAY, Key, parts_of
from tinygrad_edu.ops.shape import along

# Past this many multiplications, BLAS is as quick, and on many cores it is quicker.
MAX_NATIVE_PRODUCT = 1 << 30


def checked(site: Site, indices: Operand, low: int, high: int) -> View:
    """The indices as int64, once seen to lie in range(low, high)."""
    if indices.dtype.kind not in "iu" or indices.dtype == np.uint64:
        raise Unsupported
    index = indices.to(np.int64)
    if index.base.kind not in ("constant", "literal"):  # the trace has seen to those
        site.refuse_if((index < low) | (index > high - 1))
    return index


def _sliced(x: View, key: Key) -> tuple[View, list[int], int]:
    """`x[key]` with whole axes for the arrays; those axes; and where NumPy puts the arrays' own."""
    is_advanced = [not (part is None or part is ... or isinstance(part, slice)) for part in key]
    first = is_advanced.index(True) if ARRAY in key else 0
    together = all(is_advanced[first : first + sum(is_advanced)])

    basic: list[Any] = []
    indexed, place = [], 0
    for i, part in enumerate(key):
        axis = sum(isinstance(done, slice | None) for done in basic)
        if i == first and together:
            place = axis
        if part is ARRAY:
            indexed.append(axis)
        if part is ...:
            basic += [slice(None)] * (x.ndim - sum(p is not None for p in key) + 1)
        else:
            basic.append(slice(None) if part is ARRAY else part)
    return x[tuple(basic)], indexed, place


def _indexed(site: Site, x: View, key: Key, arrays: Sequence[Operand]) -> tuple[View, list[View]]:
    """`x[key]`, but with the axes that arrays index left at the end, and an index for each."""
    if any(isinstance(p, bool | np.bool_) for p in key) or any(a.dtype == np.bool_ for a in arrays):
        raise Unsupported
    x, indexed, place = _sliced(x, key)
    common = np.broadcast_shapes(*(array.shape for array in arrays))
    axes = [(n, {axis: 1}) for axis, n in enumerate(x.shape) if axis not in indexed]
    axes[place:place] = [(n, {}) for n in common]
    shape, after = tuple(n for n, _ in axes), (1,) * (len(axes) - place - len(common))
    indices = []
    for axis, array in zip(indexed, arrays, strict=True):
        index = checked(site, array, -x.shape[axis], x.shape[axis])
        index = where(index < 0, index + x.shape[axis], index)
        indices.append(index.reshape(index.shape + after).broadcast(shape))
    return x.along(axes + [(x.shape[axis], {axis: 1}) for axis in indexed]), indices


def _index(site: Site, x: Operand, *arrays: Operand, key: Key) -> View:
    part = take(*_indexed(site, x.to(site.dtype), key, arrays))
    # A small view would keep the whole array from being overwritten in place.
    is_small = part.base.kind == "overwrite" and 2 * part.size <= part.base.size
    return canvas(part.shape, part.dtype, part) if is_small else part


def _scatter_add(site: Site, *operands: Operand, keys: tuple[Key, ...], shape: Shape) -> View:
    out = canvas(shape, site.dtype, literal(0, site.dtype))
    for values, key, arrays in parts_of(operands, keys):
        target, indices = _indexed(site, out, key, arrays)
        write(target, values.to(site.dtype), adds=True, indices=indices)
    return out


def _put(site: Site, x: Operand, values: Operand, *arrays: Operand, key: Key) -> View:
    if arrays:
        raise Unsupported
    target, _ = _indexed(site, canvas(site.shape, site.dtype), key, ())
    source = values.to(site.dtype)
    if not target.size:
        return x.to(site.dtype)
    source = source.reshape(source.shape[max(source.ndim - target.ndim, 0) :])
    args = [x.to(site.dtype), source.broadcast(target.shape)]
    return Value("overwrite", site.shape, site.dtype, args, target).whole


def _concatenate(site: Site, *parts: Operand, axis: int, stacks: bool = False) -> View:
    out, axis, start = canvas(site.shape, site.dtype), axis % len(site.shape), 0
    for part in parts:
        length = 1 if stacks else part.shape[axis]
        place = start if stacks else slice(start, start + length)
        write(out[along(axis, place)], part.to(site.dtype))
        start += length
    return out


def _roll(site: Site, operand: Operand, shift: Shape, axis: Shape | None) -> View:
    if axis is None or len(axis) != len(shift):
        raise Unsupported
    x = operand.to(site.dtype)
    for count, given in zip(shift, axis, strict=True):
        out, i = canvas(x.shape, x.dtype), given % x.ndim
        cut = count % x.shape[i]
        write(out[along(i, slice(cut, None))], x[along(i, slice(x.shape[i] - cut))])
        write(out[along(i, slice(cut))], x[along(i, slice(x.shape[i] - cut, None))])
        x = out
    return x


def _diagonal(site: Site, operand: Operand, offset: int) -> View:
    x, row = operand.to(site.dtype), len(site.shape) - 1
    axes = [(n, {axis: 1}) for axis, n in enumerate(site.shape[:-1])]
    start = {row: max(-offset, 0), row + 1: max(offset, 0)}
    return x.along([*axes, (site.shape[-1], {row: 1, row + 1: 1})], start)


def contract(
    factors: Sequence[View], terms: Sequence[Sequence[Any]], result: Sequence[Any]
) -> View:
    """As einsum, for one or two factors. A term is a label for each axis."""
    lengths: dict[Any, int] = {}
    for x, term in zip(factors, terms, strict=True):
        lengths |= {c: max(n, lengths.get(c, 1)) for c, n in zip(term, x.shape, strict=True)}
    if math.prod(lengths.values()) > MAX_NATIVE_PRODUCT:
        raise Unsupported
    labels = [*result, *(c for c in lengths if c not in result)]

    def spread_out(x: View, term: Sequence[Any]) -> View:
        moving = [(i, c) for i, c in enumerate(term) if x.shape[i] > 1]
        return x.along(
            [(lengths[label], {i: 1 for i, c in moving if c == label}) for label in labels]
        )

    spread = list(map(spread_out, factors, terms))
    if len(spread) == 1:
        return reduce("add", spread[0], range(len(result), len(labels)))
    return product(spread[0], spread[1], len(result))


def matmul(a: View, b: View) -> View:
    def term(x: View, last_two: str) -> list[Any]:
        return [*range(2 - x.ndim, 0), *last_two] if x.ndim > 1 else ["k"]

    left, right = term(a, "mk"), term(b, "kn")
    result = [*range(2 - max(a.ndim, b.ndim), 0), *(c for c in "mn" if c in left + right)]
    return contract([a, b], [left, right], result)


def _einsum(site: Site, *operands: Operand, terms: tuple[str, ...], result: str) -> View:
    if len(operands) > 2:
        raise Unsupported
    return contract(site.floats(*operands), terms, result)


def _same_elements(site: Site, x: Operand, **settings: Any) -> View:
    return x.to(site.dtype)


def _full_like(site: Site, x: Operand, fill_value: Any, dtype: Any) -> View:
    return literal(fill_value, site.dtype).broadcast(site.shape)


def positions(shape: Shape, axis: int) -> View:
    """0, 1, 2, ... along `axis`, to broadcast against `shape`."""
    numbers = constant(np.arange(shape[axis], dtype=np.int32))
    return numbers.reshape(numbers.shape + (1,) * (len(shape) - axis - 1))


def first_position(x: View, peak: View, axis: int) -> View:
    """Where along `axis` `x` first equals `peak`, or is NaN."""
    found = x.equals(peak) | ~x.equals(x)
    return reduce("minimum", where(found, positions(x.shape, axis), x.shape[axis]), [axis])


def _arg(name: str) -> Callable[..., View]:
    def rule(site: Site, operand: Operand, axis: int | None, keepdims: bool) -> View:
        x = operand.to(np.int8 if operand.dtype == np.bool_ else operand.dtype)
        x, axis = (x.reshape((x.size,)), 0) if axis is None or not x.ndim else (x, axis % x.ndim)
        if axis == x.ndim - 1 and x.shape[axis] > 4096:  # which NumPy does in a single pass
            raise Unsupported
        return first_position(x, reduce(name, x, [axis]), axis)

    return rule


RULES: Rules = {
    **dict.fromkeys(["copy", "detach", "astype", "reshape"], _same_elements),
    "transpose": lambda site, x, axes: x.to(site.dtype).transpose(axes),
    "broadcast_to": lambda site, x, shape: x.to(site.dtype).broadcast(site.shape),
    "full_like": _full_like,
    "diagonal": _diagonal,
    "roll": _roll,
    "index": _index,
    "scatter_add": _scatter_add,
    "put": _put,
    "concatenate": _concatenate,
    "stack": lambda site, *parts, axis: _concatenate(site, *parts, axis=axis, stacks=True),
    "matmul": lambda site, a, b: matmul(*site.floats(a, b)),
    "einsum": _einsum,
    "argmax": _arg("maximum"),
    "argmin": _arg("minimum"),
}
