"""Memory for a running program: scratch that buffers take turns in, and arrays for its outputs."""

import ctypes
import math
from collections import defaultdict
from collections.abc import Sequence
from sys import getrefcount
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from tinygrad_edu.compiler.native.host import LINE_BYTES
from tinygrad_edu.compiler.native.nests import Access, Buffer, Task
from tinygrad_edu.op import Shape

Pool: TypeAlias = WeakValueDictionary[Any, Any]
"""Memory for programs that never run at the same time, as the traces of one function do not."""


def _aligned(size: int) -> NDArray[np.uint8]:
    raw = np.empty(size + LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % LINE_BYTES
    return raw[start : start + size]


def _rounded(size: int) -> int:
    """Up to one of four sizes per doubling, so that similar buffers can share a place."""
    step = max(LINE_BYTES, 1 << max(size.bit_length() - 3, 0))
    return math.ceil(size / step) * step + LINE_BYTES  # one line more keeps buffers out of step


def _scratch_offsets(tasks: Sequence[Task]) -> tuple[dict[Buffer, int], int]:
    """Where each scratch buffer starts, and where the last ends."""
    last_use = {x.buffer: task for task in tasks for x in task.accesses}
    offsets: dict[Buffer, int] = {}
    free: defaultdict[int, list[int]] = defaultdict(list)
    end = 0
    for task in tasks:
        buffers = [x.buffer for x in task.accesses if x.buffer.home is None]
        sizes = {buffer: _rounded(buffer.nbytes) for buffer in buffers}
        for buffer, size in sizes.items():
            if buffer not in offsets:  # the place freed last is the likeliest to be in the cache
                offsets[buffer] = free[size].pop() if free[size] else end
                end = max(end, offsets[buffer] + size)
        for buffer, size in sizes.items():
            if last_use[buffer] is task:
                free[size].append(offsets[buffer])
    return offsets, end


class Memory:
    """A call works on a list of arrays: its `given` inputs and outputs, and then the `fixed`."""

    def __init__(self, tasks: Sequence[Task], given: int, pool: Pool) -> None:
        self._offsets, size = _scratch_offsets(tasks)
        size = 1 << size.bit_length()  # pages that are never touched cost nothing
        self.given, self.fixed = given, [pool.setdefault(size, _aligned(size))]
        self._slots: dict[int, int] = {}

    def locate(self, access: Access) -> tuple[int, int]:
        """Which array of that list it is in, and how many bytes from that array's first element."""
        buffer, home = access.buffer, access.buffer.home
        offset = access.offset * buffer.dtype.itemsize
        if home is None:
            return self.given, self._offsets[buffer] + offset
        if isinstance(home, int):
            return home, offset
        if id(home) not in self._slots:
            self._slots[id(home)] = self.given + len(self.fixed)
            self.fixed.append(home)
        return self._slots[id(home)], offset


class Layout(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    strides: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def new_array(self) -> NDArray[Any]:
        """Every view of it will refer to it, and not to some base of its own."""
        memory: Any = None
        if self.nbytes > 4096:
            memory = (ctypes.c_char * self.nbytes).from_buffer(_aligned(self.nbytes).data)
        return np.ndarray(self.shape, self.dtype, memory, 0, self.strides)


[_UNSHARED] = map(getrefcount, [object()])  # the count for what only a list holds


class Outputs:
    """Two sets of arrays, since a training step reads the one while it writes the other.

    An array that anything else still refers to is left to its holder, and replaced.
    """

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self._layouts = layouts
        self._all_unshared = [_UNSHARED] * len(layouts)
        sizes = [layout.nbytes for layout in layouts]
        self._largest = sizes.index(max(sizes)) if sizes else None
        self._sets: list[list[Any]] = [[None] * len(layouts), [None] * len(layouts)]

    def take(self) -> list[Any]:
        if self._largest is not None and getrefcount(self._sets[0][self._largest]) != _UNSHARED:
            self._sets.reverse()
        arrays = self._sets[0]
        if (counts := list(map(getrefcount, arrays))) != self._all_unshared:
            for i, count in enumerate(counts):
                if count != _UNSHARED:
                    arrays[i] = self._layouts[i].new_array()
        return arrays.copy()
