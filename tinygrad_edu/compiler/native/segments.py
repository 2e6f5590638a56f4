"""The two kinds of thing that a compiled program runs: rows of kernels, and calls to NumPy."""

import ctypes
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tinygrad_edu.anomalies import WATCHFUL
from tinygrad_edu.compiler.native.memory import Memory
from tinygrad_edu.compiler.native.nests import Access, Call
from tinygrad_edu.compiler.native.threads import workers
from tinygrad_edu.compiler.native.values import View
from tinygrad_edu.program import Step

Arrays = list[Any]


class Launch(NamedTuple):
    """A kernel's machine code, the memory that it works on, and how to divide up its trips."""

    address: int
    accesses: Sequence[Access]
    trips: int
    threads: int


class Kernels:
    """Runs kernels one after another, with no Python in between. See `threads.ll` for the table."""

    def __init__(self, launches: Sequence[Launch], memory: Memory) -> None:
        self._workers = workers()
        self._helpers = max(launch.threads for launch in launches) - 1
        self._places = np.array([memory.locate(x) for each in launches for x in each.accesses])
        places, words = self._places.ctypes.data, [self._workers.boxes.ctypes.data, 0]
        for address, accesses, trips, threads in launches:
            for i in reversed(range(threads)):
                words += [address, 0, places, trips * i // threads, trips * (i + 1) // threads, i]
            places += len(accesses) * self._places.strides[0]
        self._table = np.array(words, np.uint64)
        self._table[1] = self._table.ctypes.data + self._table.nbytes
        self._address = ctypes.c_void_p(self._table.ctypes.data)

    def run(self, arrays: Arrays) -> None:
        if self._helpers:
            self._workers.wake(self._helpers)
        self._workers.run(self._address, arrays)


def _finder(view: View, access: Access, memory: Memory) -> Callable[[Arrays], Any]:
    """A function that gives these elements as a NumPy array."""
    (slot, offset), shape, strides = memory.locate(access), view.shape, access.byte_strides
    if slot >= memory.given:
        whole = memory.fixed[slot - memory.given].ravel("K")
        array = np.ndarray(shape, view.dtype, whole, offset, strides)
        return lambda arrays: array
    if view.base.kind == "input" and view.is_whole:
        return operator.itemgetter(slot)

    def find(arrays: Arrays) -> Any:
        x = arrays[slot]
        return x if x.shape == shape and x.strides == strides else as_strided(x, shape, strides)

    return find


class NumPyCall:
    """Runs an op's own forward."""

    def __init__(self, call: Call, memory: Memory) -> None:
        step, views = call.value.how, [*call.value.args, call.value.whole]
        pairs = zip(views, call.accesses, strict=True)
        *self._operands, self._target = (_finder(view, access, memory) for view, access in pairs)
        self._forward, self._settings, self._inputs = step.op.forward, step.settings, step.inputs

    def run(self, arrays: Arrays) -> None:
        found, target = (find(arrays) for find in self._operands), self._target(arrays)
        operands = [_as_traced(next(found), x) if type(x) is Step else x for x in self._inputs]
        if isinstance(self._forward, np.ufunc):
            WATCHFUL.copy().run(self._forward, *operands, out=target)
            return
        result = np.asarray(WATCHFUL.copy().run(self._forward, *operands, **self._settings))
        if result.shape != target.shape or result.dtype != target.dtype:
            raise ValueError("the op gave another shape or dtype than in the trace")
        target[...] = result


def _as_traced(array: Any, step: Step) -> Any:
    """A Python number stays one, since an array would turn float32 into float64."""
    return array.item() if type(step.value) in (bool, int, float) else array
