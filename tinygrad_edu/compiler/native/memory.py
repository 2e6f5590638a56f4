"""Memory for a running program: scratch that buffers take turns in, and arrays for its outputs."""

import ctypes
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_edu.compiler.native.nests import Access, Buffer, Nest
from tinygrad_edu.compiler.native.runtime import aligned_bytes
from tinygrad_edu.compiler.native.schedule import Call
from tinygrad_edu.compiler.script import Script
from tinygrad_edu.op import Shape

_LINE = 64


def _buffers(task: Nest | Call) -> list[Buffer]:
    accesses = (
        task.accesses if isinstance(task, Nest) else [*(x for _, x in task.operands), task.result]
    )
    return [x.buffer for x in accesses if x.buffer.role is None]


def place_scratch(tasks: Sequence[Nest | Call]) -> tuple[dict[Buffer, int], int]:
    """Each scratch buffer's offset in bytes, and the size of it all. The first line is left free."""
    last = {buffer: i for i, task in enumerate(tasks) for buffer in _buffers(task)}
    offsets: dict[Buffer, int] = {}
    free: defaultdict[int, list[int]] = defaultdict(list)
    end = _LINE
    for i, task in enumerate(tasks):
        sizes = {x: _rounded(x.size * x.dtype.itemsize) for x in _buffers(task)}
        for buffer, size in sizes.items():
            if buffer not in offsets:  # the place freed last is the likeliest to be in the cache
                offsets[buffer] = free[size].pop() if free[size] else end
                end = max(end, offsets[buffer] + size)
        for buffer, size in sizes.items():
            if last[buffer] == i:
                free[size].append(offsets[buffer])
    return offsets, end


def _rounded(size: int) -> int:
    """Up to one of four sizes per doubling, so that similar buffers can share a place."""
    step = max(_LINE, 1 << max(size.bit_length() - 3, 0))
    return -(-size // step) * step + _LINE  # an odd line keeps buffers off the same cache sets


class Output:
    """The arrays for one output. A large one is used again once nothing else refers to it."""

    def __init__(self, shape: Shape, access: Access) -> None:
        self.shape, self.dtype = shape, access.buffer.dtype
        self.strides = tuple(stride * self.dtype.itemsize for stride in access.strides)
        self.nbytes = access.buffer.size * self.dtype.itemsize
        self.recent: list[Any] = [object(), object()]
        self.unshared = self._references(0)
        self.recent = [None, None]

    def _references(self, i: int) -> int:
        return sys.getrefcount(self.recent[i])

    def expression(self, script: Script) -> str:
        shape, dtype = map(script.constant, (self.shape, self.dtype))
        if self.nbytes > 4096:
            return script.call(self.take)
        if np.empty(self.shape, self.dtype).strides == self.strides or not self.nbytes:
            return script.call(np.empty, shape, dtype)
        return script.call(np.ndarray, shape, dtype, "None", "0", script.constant(self.strides))

    def take(self) -> Any:
        # Its base is no array, so that every view of it refers to it, and is counted.
        self.recent.reverse()
        if self._references(0) != self.unshared:
            memory = (ctypes.c_char * self.nbytes).from_buffer(aligned_bytes(self.nbytes))
            self.recent[0] = np.ndarray(self.shape, self.dtype, memory, 0, self.strides)
        return self.recent[0]
