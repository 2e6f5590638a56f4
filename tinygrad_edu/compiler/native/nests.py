"""Memory, and the loop nests that read and write it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinygrad_edu.compiler.native.fuse import COSTS
from tinygrad_edu.compiler.native.values import BOOL, Value, View
from tinygrad_edu.op import Shape


@dataclass(eq=False)
class Buffer:
    """Its `home` is scratch memory (None), the input or output of that number, or an array."""

    size: int
    dtype: np.dtype[Any]
    home: int | NDArray[Any] | None = None

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Access(NamedTuple):
    """Where each element of an array lies in a buffer, counted in elements."""

    buffer: Buffer
    offset: int
    strides: tuple[int, ...]

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.buffer.dtype.itemsize for stride in self.strides)

    def seen_by(self, view: View) -> Access:
        *strides, offset = (view.matrix @ np.array(self.strides, np.int64)).tolist()
        return Access(self.buffer, self.offset + offset, tuple(strides))

    def reach(self, shape: Sequence[int]) -> int:
        """How many elements it touches, at most."""
        count = math.prod(n for n, stride in zip(shape, self.strides, strict=False) if stride)
        return min(count, self.buffer.size)

    def bytes_reached(self, shape: Sequence[int]) -> int:
        return self.reach(shape) * self.buffer.dtype.itemsize


def dense(shape: Shape, dtype: np.dtype[Any], order: Sequence[int] | None = None) -> Access:
    """A new buffer, with its axes in `order`, outermost first."""
    strides, size = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], size = size, size * shape[axis]
    return Access(Buffer(size, dtype), 0, tuple(strides))


def order_of(strides: Sequence[int]) -> list[int]:
    """The axes, outermost first. Those that are only broadcast go outside."""
    return sorted(range(len(strides)), key=lambda axis: -(abs(strides[axis]) or math.inf))


class Line(NamedTuple):
    """One instruction of a loop's body. `args` are the numbers of earlier lines.

    literal      `detail` is its bytes
    load         from access number `detail`, plus the offset `args[0]` if there is one
    store, add_to   write `args[0]` likewise, plus the offset `args[1]`
    reduce       combines `args[0]` over the reduced axes, or sums `args[0] * args[1]`, and stores
    """

    name: str
    dtype: str
    args: tuple[int, ...] = ()
    detail: Any = None

    @property
    def is_indexed(self) -> bool:
        """Whether its last argument is an offset in memory."""
        return len(self.args) == {"load": 1, "store": 2, "add_to": 2}.get(self.name)


WRITES = ("store", "add_to", "reduce")


@dataclass(eq=False)
class Nest:
    """A loop for each axis of `shape` around `body`. The last `reduced` of them are reduced."""

    shape: Shape
    accesses: list[Access] = field(default_factory=list)
    body: list[Line] = field(default_factory=list)
    reduced: int = 0
    combine: str = ""
    computes: list[Value] = field(default_factory=list)

    @property
    def kept(self) -> int:
        return len(self.shape) - self.reduced

    @property
    def cost(self) -> int:
        """Of one pass through the body."""
        return sum(COSTS.get(line.name, 1) for line in self.body if line.name != "literal")

    @property
    def adds(self) -> bool:
        return self.body[-1].name == "add_to"

    @property
    def is_product(self) -> bool:
        return self.body[-1].name == "reduce" and len(self.body[-1].args) == 2

    @property
    def factors(self) -> list[Access]:
        return [self.accesses[self.body[i].detail] for i in self.body[-1].args]

    def add(self, line: Line) -> int:
        if line not in self.body:
            self.body.append(line)
        return self.body.index(line)

    def touch(self, name: str, access: Access, *args: int) -> int:
        """Adds a line that reads or writes memory."""
        strides = (*access.strides, *[0] * len(self.shape))[: len(self.shape)]
        strides = tuple(s if n > 1 else 0 for s, n in zip(strides, self.shape, strict=True))
        if (access := access._replace(strides=strides)) not in self.accesses:
            self.accesses.append(access)
        return self.add(Line(name, access.buffer.dtype.char, args, self.accesses.index(access)))

    def accessed(self, *names: str) -> list[Access]:
        return [self.accesses[line.detail] for line in self.body if line.name in names]

    def largest_read(self) -> Access:
        """The access that decides the order of the loops. With none, that is C order."""
        reads = [x for x in self.accessed("load") if any(x.strides)]
        return max(reads, key=lambda x: x.reach(self.shape), default=dense(self.shape, BOOL))

    def rearranged(self, axes: Sequence[tuple[int, int, int]], reduced: int) -> Nest:
        """With new loops: each is a length, an old axis, and how far along that it steps."""
        accesses = [
            x._replace(strides=tuple(x.strides[axis] * step for _, axis, step in axes))
            for x in self.accesses
        ]
        return replace(self, shape=tuple(n for n, _, _ in axes), accesses=accesses, reduced=reduced)

    def collapsed(self, order: Sequence[int]) -> Nest:
        """With the loops in `order`, kept before reduced, and as few of them as possible."""
        axes: list[tuple[int, int, int]] = []
        for axis in sorted(order, key=lambda axis: axis >= self.kept):
            if (n := self.shape[axis]) == 1:
                continue
            if axes and (axes[-1][1] < self.kept) == (axis < self.kept):
                length, outer, _ = axes[-1]
                if all(x.strides[outer] == x.strides[axis] * n for x in self.accesses):
                    axes[-1] = length * n, axis, 1
                    continue
            axes.append((n, axis, 1))
        return self.rearranged(axes, sum(axis >= self.kept for _, axis, _ in axes))

    def conflicts_with(self, other: Nest) -> bool:
        """Whether either writes to a buffer that the other uses, so that their order matters."""
        return any(
            {x.buffer for x in a.accessed(*WRITES)} & {x.buffer for x in b.accesses}
            for a, b in [(self, other), (other, self)]
        )

    def absorb(self, later: Nest) -> bool:
        """Does the work of the next nest in the same loops, if that gives the same result."""
        lines = self.body + later.body
        if self.shape != later.shape or self.cost > 100:
            return False
        if any(line.is_indexed or line.name in ("add_to", "reduce") for line in lines):
            return False
        written = {self.accesses[x.detail]: x.args[0] for x in self.body if x.name == "store"}
        # The later one may read what this one writes, but only at the very same place.
        touched = {x.buffer for x in self.accesses}
        buffers = {x.buffer for x in written}
        if any(x.buffer in buffers and x not in written for x in later.accessed("load")):
            return False
        if len(written) >= 4 or any(x.buffer in touched for x in later.accessed("store")):
            return False
        moved: list[int] = []
        for line in later.body:
            args = tuple(moved[i] for i in line.args)
            if line.name not in ("load", "store"):
                moved.append(self.add(line._replace(args=args)))
            elif (access := later.accesses[line.detail]) in written:
                moved.append(written[access])
            else:
                moved.append(self.touch(line.name, access, *args))
        self.computes = self.computes + later.computes
        return True


class Call(NamedTuple):
    """A value that NumPy computes. `accesses` are those of its `args`, and then its own."""

    value: Value
    accesses: list[Access]


Task = Nest | Call
