"""Runs the native stages on a program, and ties its kernels, NumPy calls and memory together."""

import functools
import itertools
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from tinygrad_edu.compiler.native import host as hosts
from tinygrad_edu.compiler.native.emit import emit
from tinygrad_edu.compiler.native.fuse import fuse, needed_by
from tinygrad_edu.compiler.native.listing import listing
from tinygrad_edu.compiler.native.lower import lower
from tinygrad_edu.compiler.native.memory import Layout, Memory, Outputs, Pool
from tinygrad_edu.compiler.native.nests import Access, Buffer, Call, Nest, dense, order_of
from tinygrad_edu.compiler.native.schedule import Schedule
from tinygrad_edu.compiler.native.segments import Kernels, Launch, NumPyCall
from tinygrad_edu.compiler.native.tiling import threads_for, tiled
from tinygrad_edu.compiler.native.values import View
from tinygrad_edu.compiler.tracing.simplify import Program


class Executable:
    """A compiled program. Only one thread at a time may run it."""

    def __init__(self, program: Program, pool: Pool) -> None:
        self.program, self.host = program, hosts.this_host()
        self.lowered = lowered = lower(program)
        roots = [view.base for view in lowered.outputs]
        values = needed_by([*roots, *lowered.effects])

        self._refusals = bytearray(len(lowered.effects))  # each check has a byte to set
        schedule = Schedule(self.host, fuse(values, roots), np.frombuffer(self._refusals, bool))
        schedule.memory.update(zip(lowered.inputs, self._input_places(), strict=True))
        outputs = list(self._output_places())
        self.tasks = schedule.compute(values, outputs)

        self.kernels = {task: tiled(task, self.host) for task in self.tasks if type(task) is Nest}
        self._numbers = {kernel: i for i, kernel in enumerate(dict.fromkeys(self.kernels.values()))}
        self.llvm = emit(list(self._numbers), self.host.vector_bytes)
        self._code = hosts.load(self.llvm, self.host)

        layouts = tuple(Layout(view.shape, view.dtype, x.byte_strides) for view, x in outputs)
        self._memory = Memory(self.tasks, len(program.inputs) + len(outputs), pool)
        self._outputs: Outputs = pool.setdefault(layouts, Outputs(layouts))
        self._segments = [segment.run for segment in self._linked()]

    def run(self, *inputs: Any) -> list[Any] | None:
        """The outputs, in arrays that nothing else holds. None if a check or an op refused."""
        outputs = self._outputs.take()
        arrays = [*inputs, *outputs, *self._memory.fixed]
        try:
            self._pack(*itertools.compress(inputs, self._is_number))
            for segment in self._segments:
                segment(arrays)
                if True in self._refusals:
                    self._refusals[:] = bytes(len(self._refusals))
                    return None
        except Exception:  # the plain function will raise it, at the user's own line
            return None
        return outputs

    def listing(self) -> str:
        numbers = {nest: self._numbers[kernel] for nest, kernel in self.kernels.items()}
        return listing(self.program, self.lowered, self.tasks, numbers)

    def _input_places(self) -> list[Access]:
        """Arrays are read where they lie. Python numbers are packed, eight bytes apart."""
        self._is_number = list(map(self.program.is_number, self.program.inputs))
        numbers = np.zeros(8 * sum(self._is_number), np.uint8)
        places, formats = [], list[str]()
        for slot, value in enumerate(self.lowered.inputs):
            size = value.dtype.itemsize
            if self._is_number[slot]:
                buffer = Buffer(1, value.dtype, numbers)
                places.append(Access(buffer, 8 // size * len(formats), ()))
                formats.append(f"{value.dtype.char}{8 - size}x")
            else:
                strides = tuple(stride // size for stride in self.program.strides[value.how])
                places.append(Access(Buffer(value.size, value.dtype, slot), 0, strides))
        self._pack = functools.partial(struct.Struct("".join(formats)).pack_into, numbers.data, 0)
        return places

    def _output_places(self) -> Iterator[tuple[View, Access]]:
        """Each is laid out as in the trace, since it may be an input of the next call."""
        outputs = zip(self.program.outputs, self.lowered.outputs, strict=True)
        for slot, (step, view) in enumerate(outputs, len(self.program.inputs)):
            place = dense(view.shape, view.dtype, order_of(self.program.layouts[step]))
            place.buffer.home = slot
            yield view, place

    def _linked(self) -> Iterator[Kernels | NumPyCall]:
        calls = {task.value.how.op.name for task in self.tasks if type(task) is Call}
        # BLAS has threads of its own, which spin between its calls.
        host = self.host._replace(threads=1) if calls & {"matmul", "linear"} else self.host
        launches = []
        for task, following in itertools.pairwise([*self.tasks, None]):
            if type(task) is Call:
                yield NumPyCall(task, self._memory)
            elif type(task) is Nest:
                kernel = self.kernels[task]
                address = self._code.get_function_address(f"kernel{self._numbers[kernel]}")
                threads = threads_for(task, kernel, host)
                launches.append(Launch(address, task.accesses, kernel.shared_trips, threads))
                if type(following) is not Nest:
                    yield Kernels(launches, self._memory)
                    launches = []
