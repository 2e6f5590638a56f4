"""Fitting a nest to the processor: which loop is the vector, and how much of each is unrolled."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tinygrad_edu.compiler.native.host import LINE_BYTES, Host
from tinygrad_edu.compiler.native.kernel import NEAR, Kernel, Loop, Prefetch
from tinygrad_edu.compiler.native.nests import WRITES, Access, Nest

CYCLES_PER_THREAD = 6000  # less work than this is not worth handing to another core


class _Steps(NamedTuple):
    """The steps along a loop: `all` of them, and those that fill a `whole` vector."""

    all: int = 1
    whole: int = 1

    def tiles(self, most: int) -> list[int]:
        """Unless it holds the entire loop, a tile must fit in it, as the last is moved back."""
        return [t for t in range(1, most + 1) if t <= self.whole or t == self.all]

    def trips(self, tile: int) -> int:
        return math.ceil(self.all / tile)


def lanes_for(length: int, itemsize: int, host: Host) -> int:
    return min(host.vector_bytes // itemsize, 1 << (length - 1).bit_length())


def _vector_axis(nest: Nest) -> int:
    """The innermost loop, or in a reduction the innermost that is kept, if that reads better."""
    last = len(nest.shape) - 1
    if not (nest.reduced and nest.kept):
        return last
    reads = nest.accessed("load") if nest.is_product else [nest.largest_read()]

    def fitness(axis: int) -> tuple[bool, ...]:
        strides, is_long = [x.strides[axis] for x in reads], nest.shape[axis] > NEAR
        is_near = all(abs(stride) <= NEAR for stride in strides)
        return is_near, is_long, set(strides) <= {0, 1}, 1 in strides

    return max([nest.kept - 1, last], key=fitness)


def _lanes(nest: Nest, vector: int, host: Host) -> int:
    varies: list[bool] = []  # for each line, whether its lanes differ
    for name, _, args, detail in nest.body:
        moves = name == "load" and nest.accesses[detail].strides[vector] != 0
        varies.append(moves or any(varies[arg] for arg in args))
    if any(line.is_indexed and varies[line.args[-1]] for line in nest.body):
        return 1
    if nest.adds and not nest.accesses[nest.body[-1].detail].strides[vector]:  # lanes would collide
        return 1
    dtypes = [np.dtype(line.dtype) for line in itertools.compress(nest.body, varies)]
    itemsize = max((dtype.itemsize for dtype in dtypes if dtype.kind == "f"), default=4)
    if nest.cost > 20 and math.prod(nest.shape) > 4096 and nest.shape[vector] >= 128:
        itemsize //= 2  # two registers at once, so that a long chain of operations never idles
    return lanes_for(nest.shape[vector], itemsize, host)


def _own_axes(nest: Nest, x: Access, other: Access) -> list[int]:
    return [i for i in range(nest.kept) if x.strides[i] and not other.strides[i]]


def _product_tiles(nest: Nest, vector: int, steps: list[_Steps], host: Host) -> dict[int, int]:
    """The block of results that is kept in registers. It has a side for each operand."""
    a, b = nest.factors
    sides = [_own_axes(nest, a, b), _own_axes(nest, b, a)]
    axes = [max(x, key=lambda i: (i == vector, steps[i].all), default=-1) for x in sides]
    if vector < nest.kept and vector not in axes:
        axes[0] = vector
    rows, columns = (_Steps() if axis < 0 else steps[axis] for axis in axes)
    most = host.registers if rows.all > 1 and columns.all > 1 else 8

    def cycles(tile: tuple[int, int]) -> float:
        p, q = tile  # p·q multiplications and p + q loads, and no less than one addition's wait
        loads = sum(n * (1.2 if i == vector else 0.5) for i, n in zip(axes, tile, strict=True))
        return rows.trips(p) * columns.trips(q) * (max(p * q, p + q, 8) + loads)

    tiles = itertools.product(rows.tiles(most), columns.tiles(most))
    best = min(((p, q) for p, q in tiles if p * q + min(p, q) + 2 <= host.registers), key=cycles)
    return {axis: tile for axis, tile in zip(axes, best, strict=True) if axis >= 0}


def _product_order(nest: Nest, vector: int, host: Host) -> list[int]:
    """The inner loops go over the smaller operand, which then stays in the cache.

    If neither fits, they go over the one that is read an element at a time, and so less quickly.
    """
    small, large = sorted(nest.factors, key=lambda x: x.bytes_reached(nest.shape))
    if small.bytes_reached(nest.shape) > 2 * host.cache_bytes and small.strides[vector]:
        small, large = large, small
    inner, outer = _own_axes(nest, small, large), _own_axes(nest, large, small)
    return sorted(range(len(nest.shape)), key=lambda i: (i >= nest.kept, i in inner, i in outer))


def _reduction_tiles(nest: Nest, vector: int, steps: list[_Steps]) -> dict[int, int]:
    if not nest.kept:
        return {}
    axis = min(vector, nest.kept - 1)
    tiles = steps[axis].tiles(most=max(1, min(8, 48 // nest.cost)))
    return {axis: min(tiles, key=lambda tile: steps[axis].trips(tile) * (tile + 2))}


def _map_tiles(nest: Nest, vector: int, lanes: int) -> dict[int, int]:
    """Loading a few columns of a transposed array at once lets shuffles do the transposing."""
    for x in nest.accessed("load"):
        if abs(x.strides[vector]) > NEAR and 1 in x.strides and not nest.adds:
            axis = x.strides.index(1)
            fitting = 1 << (nest.shape[axis].bit_length() - 1)
            return {axis: min(8 if nest.cost < 16 else 4, lanes, fitting)}
    return {}


def is_streamed(nest: Nest, kernel: Kernel, access: int, host: Host) -> bool:
    """Whether it comes from beyond the cache, and is used too briefly to hide the wait."""
    is_large = nest.accesses[access].bytes_reached(nest.shape) > 8 * host.cache_bytes
    is_read = access != nest.body[-1].detail
    return bool(nest.reduced) and is_read and is_large and kernel.rereads(access) <= 8


def _prefetches(nest: Nest, kernel: Kernel, host: Host) -> Iterator[Prefetch]:
    """While tiles hop about in one run of memory, the next run is fetched from end to end."""
    for i, x in enumerate(nest.accesses):
        stride = kernel.strides[i][0] * x.buffer.dtype.itemsize
        run = stride * kernel.span(0)
        is_gapless = 0 < stride * kernel.loops[0].length <= 2 * x.bytes_reached(nest.shape)
        if not (is_streamed(nest, kernel, i, host) and is_gapless and nest.kept):
            continue
        strides, share = [stride], float(run)
        for axis in range(1, len(kernel.loops)):
            share /= kernel.trips(axis)
            strides.append(math.ceil(share / kernel.span(axis)))
        if run <= 2 * host.cache_bytes and share <= 16 * LINE_BYTES:
            yield Prefetch(i, range(run, run + math.ceil(share), LINE_BYTES), tuple(strides))


def tiled(nest: Nest, host: Host) -> Kernel:
    if not nest.shape:
        nest = replace(nest, shape=(1,), accesses=[x._replace(strides=(0,)) for x in nest.accesses])
    vector = _vector_axis(nest)
    lanes = _lanes(nest, vector, host)
    steps = [_Steps(n, n) for n in nest.shape]
    steps[vector] = _Steps(math.ceil(nest.shape[vector] / lanes), nest.shape[vector] // lanes)

    order = list(range(len(steps)))
    if nest.is_product:
        tiles = _product_tiles(nest, vector, steps, host)
        order = _product_order(nest, vector, host)
    elif nest.reduced:
        tiles = _reduction_tiles(nest, vector, steps)
    else:
        tiles = _map_tiles(nest, vector, lanes)
    if nest.reduced and math.prod(tiles.values()) < 4 and nest.cost < 16 and steps[-1].whole >= 8:
        tiles[order[-1]] = 4  # separate running sums, so that no addition waits for the last

    loops = tuple(Loop(nest.shape[i], tiles.get(i, 1), i >= nest.kept) for i in order)
    strides = tuple(tuple(x.strides[i] for i in order) for x in nest.accesses)
    kernel = Kernel(loops, order.index(vector), lanes, strides, tuple(nest.body), nest.combine)
    while kernel.shared < nest.kept - nest.adds and kernel.shared_trips < 32:
        kernel = kernel._replace(shared=kernel.shared + 1)
    return kernel._replace(prefetches=tuple(_prefetches(nest, kernel, host)))


def cycles_of(nest: Nest, kernel: Kernel) -> float:
    """Roughly how long one core takes over it."""
    vectors = math.prod(nest.shape) / kernel.lanes
    memory = sum(x.bytes_reached(nest.shape) for x in nest.accesses) / 32
    return max(vectors * (1 if nest.is_product else nest.cost) / 2, memory)


def threads_for(nest: Nest, kernel: Kernel, host: Host) -> int:
    if any(line.is_indexed and line.name in WRITES for line in nest.body):  # they could collide
        return 1
    worth = int(cycles_of(nest, kernel) // CYCLES_PER_THREAD)
    return max(1, min(host.threads, kernel.shared_trips, worth))
