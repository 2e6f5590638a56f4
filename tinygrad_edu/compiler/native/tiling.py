"""Fitting a loop nest to the processor: which loop is the vector, and how much of each is unrolled."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tinygrad_edu.compiler.native.host import Host
from tinygrad_edu.compiler.native.nests import WRITES, Access, Line, Nest, dense
from tinygrad_edu.op import Shape

CACHE_BYTES = 1 << 18  # what one pass of a product may read, and still find cached at the next
MAX_TERMS = 1 << 14  # in one running sum, which loses digits as it grows
CYCLES_PER_THREAD = 6000  # less work than this is not worth handing to another core


class Loop(NamedTuple):
    """`tile` steps are unrolled. Along the vector axis, a step is a whole vector."""

    length: int
    tile: int
    reduces: bool


class Kernel(NamedTuple):
    """All that decides a nest's code. The first `shared` loops are one, which threads divide up."""

    loops: tuple[Loop, ...]
    vector: int
    lanes: int
    shared: int
    strides: tuple[tuple[int, ...], ...]
    body: tuple[Line, ...]
    combine: str

    def span(self, axis: int) -> int:
        return self.loops[axis].tile * (self.lanes if axis == self.vector else 1)

    def trips(self, axis: int) -> int:
        return -(-self.loops[axis].length // self.span(axis))

    @property
    def shared_trips(self) -> int:
        return math.prod(map(self.trips, range(self.shared)))


def is_product(nest: Nest) -> bool:
    return nest.body[-1].name == "reduce" and len(nest.body[-1].args) == 2


def _lanes(length: int, itemsize: int, host: Host) -> int:
    return min(host.vector_bytes // itemsize, 1 << (length - 1).bit_length())


def vector_axis(
    shape: Shape, kept: int, operands: Sequence[Access], inner: Sequence[int], host: Host
) -> int:
    """The axis along which a product is quickest, counting the copies that each would need."""
    itemsize, results = operands[0].buffer.dtype.itemsize, math.prod(shape[:kept])

    def cycles(axis: int) -> float:
        length = shape[axis]
        for other in range(len(shape)):  # a loop that this one will merge with
            joins = all(x.strides[other] == x.strides[axis] * length for x in operands)
            if joins and other != axis and (other < kept) == (axis < kept):
                length *= shape[other]
        lanes = _lanes(length, itemsize, host)
        total = math.prod(shape) / length * -(-length // lanes) / 2
        if axis < kept and all(x.strides[axis] for x in operands):  # no load serves twice
            total *= 2
        total += sum(x.reach(shape) * 0.4 for x in operands if x.strides[axis] not in (0, 1))
        if axis >= kept:
            return total * 1.1 + results * 1.5
        return total + results * 0.4 * (axis not in inner)

    return min((axis for axis in reversed(range(len(shape))) if shape[axis] > 1), key=cycles)


def _best_tile(steps: Sequence[int], exact: Sequence[int], host: Host) -> tuple[int, int]:
    """The block of results that one pass of a product keeps in registers."""

    def cycles(tile: tuple[int, int]) -> float:
        p, q = tile
        passes = -(-steps[0] // p) * -(-steps[1] // q)
        return passes * (max(p * q, p + q, 8) + 0.6 * (p + q))

    # Unless it holds a whole loop, a tile must fit in one: the last overlaps the one before.
    sizes = [
        [t for t in range(1, min(n, 28) + 1) if t <= e or t == n]
        for n, e in zip(steps, exact, strict=True)
    ]
    tiles = [(p, q) for p in sizes[0] for q in sizes[1] if p * q + min(p, q) + 2 <= host.registers]
    return min(tiles, key=cycles)


def _is_indexed(line: Line) -> bool:
    return line.name in ("load", "store", "add_to") and len(line.args) > (line.name != "load")


def _varying(nest: Nest, axis: int) -> list[bool]:
    """For each line, whether its value changes along `axis`."""
    varies: list[bool] = []
    for name, _, args, detail in nest.body:
        moves = name == "load" and nest.accesses[detail].strides[axis] != 0
        varies.append(moves or any(varies[arg] for arg in args))
    return varies


def _choose_vector(nest: Nest, host: Host) -> tuple[int, int]:
    axes = range(len(nest.shape))
    vector = axes[-1]
    if nest.reduced and nest.kept:
        reads = nest.accessed("load") if is_product(nest) else [nest.largest_read()]

        def fitness(axis: int) -> tuple[bool, bool, bool]:
            strides = [x.strides[axis] for x in reads]
            return all(s in (0, 1) for s in strides), 1 in strides, nest.shape[axis] >= 4

        vector = max([nest.kept - 1, axes[-1]], key=fitness)
    varies = _varying(nest, vector)
    if any(_is_indexed(line) and varies[line.args[-1]] for line in nest.body):
        return vector, 1
    moving = itertools.compress(nest.body, varies)
    sizes = [np.dtype(line.dtype).itemsize for line in moving if line.dtype in "fd"]
    return vector, _lanes(nest.shape[vector], max(sizes, default=4), host)


def tiled(nest: Nest, host: Host) -> Kernel:
    if not nest.shape:
        nest = replace(nest, shape=(1,), accesses=[x._replace(strides=(0,)) for x in nest.accesses])
    vector, lanes = _choose_vector(nest, host)
    axes, kept = range(len(nest.shape)), nest.kept
    whole = [n // lanes if axis == vector else n for axis, n in enumerate(nest.shape)]
    steps = [-(-n // lanes) if axis == vector else n for axis, n in enumerate(nest.shape)]
    tiles, order = [1] * len(axes), list(axes)
    adds = nest.body[-1].name == "add_to"

    if is_product(nest):
        a, b = (nest.accesses[nest.body[i].detail] for i in nest.body[-1].args)
        own = [
            [i for i in range(kept) if x.strides[i] and not y.strides[i]]
            for x, y in [(a, b), (b, a)]
        ]
        chosen = [max(x, key=lambda i: (i == vector, steps[i]), default=None) for x in own]
        if vector < kept and vector not in chosen:
            chosen[0] = vector
        limits = ([1 if i is None else counts[i] for i in chosen] for counts in (steps, whole))
        for axis, tile in zip(chosen, _best_tile(*limits, host), strict=True):  # type: ignore[call-arg]
            if axis is not None:
                tiles[axis] = tile
        # The inner loops go over the smaller operand, which then stays in the cache.
        small = own[a.reach(nest.shape) > b.reach(nest.shape)]
        order[:kept] = sorted(range(kept), key=lambda i: (i in small, i in own[0] + own[1]))
    elif nest.reduced and kept:
        most = max(1, min(8, 48 // nest.cost))
        axis = vector if vector < kept else kept - 1
        sizes = [t for t in range(1, most + 1) if t <= whole[axis] or t == steps[axis]]
        tiles[axis] = min(sizes, key=lambda t: -(-steps[axis] // t) * (t + 2))
    elif not nest.reduced and not adds:
        # Loading a few columns of a transposed array at once lets shuffles do the transposing.
        across = [x.strides for x in nest.accessed("load") if x.strides[vector] not in (0, 1)]
        for axis in {strides.index(1) for strides in across if 1 in strides}:
            if math.prod(tiles) == 1:
                tiles[axis] = min(
                    8 if nest.cost < 16 else 4, lanes, 1 << nest.shape[axis].bit_length() - 1
                )
    if nest.reduced and math.prod(tiles) < 4 and nest.cost < 16 and whole[-1] >= 8:
        tiles[-1] = 4  # separate running sums, so that each addition need not wait for the last

    loops = tuple(Loop(nest.shape[axis], tiles[axis], axis >= kept) for axis in order)
    strides = tuple(tuple(x.strides[axis] for axis in order) for x in nest.accesses)
    kernel = Kernel(loops, order.index(vector), lanes, 0, strides, tuple(nest.body), nest.combine)
    while kernel.shared < kept - adds and kernel.shared_trips < 32:
        kernel = kernel._replace(shared=kernel.shared + 1)
    return kernel


def _cycles(nest: Nest, lanes: int) -> float:
    elements = math.prod(nest.shape)
    memory = sum(x.reach(nest.shape) * x.buffer.dtype.itemsize for x in nest.accesses) / 32
    return max(elements / lanes * (1 if is_product(nest) else nest.cost) / 2, memory)


def threads_for(nest: Nest, kernel: Kernel, host: Host) -> int:
    if any(_is_indexed(line) and line.name in WRITES for line in nest.body):  # they could collide
        return 1
    worth = int(_cycles(nest, kernel.lanes) // CYCLES_PER_THREAD)
    return max(1, min(host.threads, kernel.shared_trips, worth))


def in_blocks(nest: Nest, host: Host) -> list[Nest]:
    """A long reduction as the reduction of its blocks' results: for cache, accuracy and threads."""
    if not nest.reduced:
        return [nest]
    kernel, kept = tiled(nest, host), nest.kept
    terms, length = math.prod(nest.shape[kept:]), nest.shape[kept]
    blocks = terms // (MAX_TERMS * (kernel.lanes if kernel.vector >= kept else 1) // 4)
    passes = math.prod(map(kernel.trips, range(kept)))
    if is_product(nest) and passes > 1:
        spans = [
            kernel.span(axis) if axis < kept else loop.length
            for axis, loop in enumerate(kernel.loops)
        ]
        read = [
            math.prod(n for n, s in zip(spans, strides, strict=True) if s)
            for strides in kernel.strides[:-1]
        ]
        size = max(read) * nest.accesses[0].buffer.dtype.itemsize
        blocks = max(blocks, 2 * size // CACHE_BYTES if size > CACHE_BYTES else 0)
    if passes < 4 and _cycles(nest, kernel.lanes) > 16 * CYCLES_PER_THREAD:
        blocks = max(blocks, 8)
    if (blocks := min(blocks, length)) < 2:
        return [nest]
    exact = [n for n in range(blocks, 2 * blocks) if length % n == 0 and n % 2 == 0]
    blocks = exact[0] if exact else blocks
    size, rest = divmod(length, blocks)
    blocks, rest = blocks + rest // size, rest % size

    target = nest.accesses[nest.body[-1].detail]
    partial = dense((blocks + bool(rest), *nest.shape[:kept]), target.buffer.dtype)
    axes = [(n, axis, 1) for axis, n in enumerate(nest.shape)]
    parts = []
    for count, n, first in (blocks, size, 0), (1, rest, blocks):
        axes[kept] = n, kept, 1
        part = nest.rearranged([(count, kept, size), *axes], nest.reduced)
        part.accesses = [x._replace(offset=x.offset + first * x.strides[0]) for x in part.accesses]
        strides = (*partial.strides, *[0] * nest.reduced)
        part.accesses[nest.body[-1].detail] = Access(partial.buffer, first * strides[0], strides)
        parts += [part] * bool(n)
    total = Nest(
        (*nest.shape[:kept], blocks + bool(rest)),
        reduced=1,
        combine=nest.combine,
        computes=nest.computes[:1],
    )
    source = partial._replace(strides=(*partial.strides[1:], partial.strides[0]))
    total.touch(
        "reduce", target._replace(strides=target.strides[:kept]), total.touch("load", source)
    )
    return [*parts, *in_blocks(total.collapsed(range(kept + 1)), host)]
