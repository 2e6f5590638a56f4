"""A long reduction as the reduction of its blocks' results: for accuracy, cache and threads."""

import math

from tinygrad_edu.compiler.native.host import LINE_BYTES, Host
from tinygrad_edu.compiler.native.nests import Access, Nest, dense
from tinygrad_edu.compiler.native.tiling import CYCLES_PER_THREAD, cycles_of, is_streamed, tiled

MAX_TERMS = 4096  # in one running sum, which loses digits as it grows


def _blocks_needed(nest: Nest, host: Host) -> int:
    kernel = tiled(nest, host)
    terms = math.prod(nest.shape[nest.kept :])
    terms //= kernel.lanes if kernel.vector >= nest.kept else 1
    needs = [terms // MAX_TERMS]
    for i, x in enumerate(nest.accesses):
        if kernel.rereads(i) > 1:
            needs.append(kernel.footprint(i) * x.buffer.dtype.itemsize // host.cache_bytes)
        row = abs(x.byte_strides[-1])
        if is_streamed(nest, kernel, i, host) and row > 8 * LINE_BYTES:
            # A block's rows should fit in the cache, yet outweigh the results that it adds.
            uses = math.prod(nest.shape) // x.reach(nest.shape)
            needs.append(terms // max(host.cache_bytes // row, 6 * uses, 16))
    tiles = math.prod(map(kernel.trips, range(nest.kept)))
    worth = cycles_of(nest, kernel) / CYCLES_PER_THREAD / (16 if nest.is_product else 3)
    if tiles < 2 * host.threads and worth > 1:
        needs.append(8 if nest.is_product else 16)
    return max(needs)


def _part(nest: Nest, start: int, blocks: int, size: int, results: Access) -> Nest:
    """Reduces `blocks` runs of `size` steps along the first reduced loop, each to a result."""
    axes = [(size if axis == nest.kept else n, axis, 1) for axis, n in enumerate(nest.shape)]
    part = nest.rearranged([(blocks, nest.kept, size), *axes], nest.reduced)
    part.accesses = [
        x._replace(offset=x.offset + start * x.strides[nest.kept + 1]) for x in part.accesses
    ]
    strides = results.strides + (0,) * nest.reduced
    part.accesses[nest.body[-1].detail] = results._replace(strides=strides)
    return part


def in_blocks(nest: Nest, host: Host) -> list[Nest]:
    if not nest.reduced:
        return [nest]
    kept, length = nest.shape[: nest.kept], nest.shape[nest.kept]
    if (needed := min(_blocks_needed(nest, host), length)) < 2:
        return [nest]
    exact = (n for n in range(needed, 2 * needed) if length % n == 0 and n % 2 == 0)
    size = length // next(exact, needed)
    blocks, rest = divmod(length, size)

    target = nest.accesses[nest.body[-1].detail]
    results = dense((blocks + bool(rest), *kept), target.buffer.dtype)
    across, *within = results.strides
    parts = [_part(nest, 0, blocks, size, results)]
    if rest:
        parts.append(_part(nest, blocks * size, 1, rest, results._replace(offset=blocks * across)))

    if size == 1:  # the next reduced loop may be long too
        parts = in_blocks(parts[0].collapsed(range(len(parts[0].shape))), host)

    total = Nest((*kept, blocks + bool(rest)), reduced=1, combine=nest.combine)
    total.computes = nest.computes[:1]
    partial = total.touch("load", results._replace(strides=(*within, across)))
    total.touch("reduce", target._replace(strides=target.strides[: nest.kept]), partial)
    return [*parts, *in_blocks(total.collapsed(range(nest.kept + 1)), host)]
