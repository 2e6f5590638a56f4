"""Planning a product: the axis that its vectors run along, and the operands to copy for it."""

import math
from collections.abc import Sequence

from tinygrad_edu.compiler.native.host import LINE_BYTES, Host
from tinygrad_edu.compiler.native.nests import Access, dense, order_of
from tinygrad_edu.compiler.native.tiling import lanes_for
from tinygrad_edu.compiler.native.values import Value, View

_COPY = 0.4  # the cycles that it takes to move one element to another layout


def vector_axis(value: Value, operands: Sequence[Access], inner: int | None, host: Host) -> int:
    """The quickest, counting the copies it needs. The result would best have `inner` innermost."""
    shape, kept = value.args[0].shape, len(value.shape)
    results = math.prod(value.shape)

    def cycles(axis: int) -> float:
        length = shape[axis]
        for other in range(len(shape)):  # a loop that this one will merge with
            joins = all(x.strides[other] == x.strides[axis] * length for x in operands)
            if joins and other != axis and (other < kept) == (axis < kept):
                length *= shape[other]
        vectors = math.ceil(length / lanes_for(length, value.dtype.itemsize, host))
        total = math.prod(shape) / length * vectors / 2
        if axis < kept and all(x.strides[axis] for x in operands):  # no load serves twice
            total *= 2
        total += sum(x.reach(shape) * _COPY for x in operands if x.strides[axis] not in (0, 1))
        if axis >= kept:  # the lanes of each result are added up at the end
            return total * 1.1 + results * 1.5
        return total + results * _COPY * (axis != inner)

    return min((axis for axis in reversed(range(len(shape))) if shape[axis] > 1), key=cycles)


def axis_to_pack(view: View, access: Access, vector: int, host: Host) -> int | None:
    """The axis that a copy of this operand should have innermost, if it is worth copying."""
    if access.strides[vector] not in (0, 1):
        return vector
    uses = view.size // access.reach(view.shape)
    if uses < 128 or access.bytes_reached(view.shape) < host.cache_bytes:
        return None
    # Each step of the sum goes on to another row. Rows that are an odd number of lines apart
    # start on a line, and spread over all of the cache.
    last = view.ndim - 1
    if access.strides[vector]:
        is_spread = access.byte_strides[last] % (2 * LINE_BYTES) == LINE_BYTES
        return None if is_spread or vector == last else vector
    collides = access.byte_strides[last] % (8 * LINE_BYTES) == 0 and view.shape[last] >= 64
    return last if collides else None


def packed_layout(view: View, access: Access, inner: int) -> Access:
    """A new buffer with `inner` innermost. Long rows are padded to an odd number of lines."""
    order = sorted(order_of(access.strides), key=lambda axis: axis == inner)
    shape, line = list(view.shape), LINE_BYTES // view.dtype.itemsize
    if shape[inner] >= 8 * line:
        shape[inner] = (math.ceil(shape[inner] / line) | 1) * line
    return dense(tuple(shape), view.dtype, order)
