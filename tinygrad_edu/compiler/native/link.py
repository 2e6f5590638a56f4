"""Runs the native stages on a program, and ties its kernels, NumPy calls and memory together."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tinygrad_edu import creation
from tinygrad_edu.anomalies import WATCHFUL
from tinygrad_edu.compiler.native import host as hosts
from tinygrad_edu.compiler.native.emit import ITEMS, emit
from tinygrad_edu.compiler.native.fuse import fuse, needed_by
from tinygrad_edu.compiler.native.listing import listing
from tinygrad_edu.compiler.native.lower import lower
from tinygrad_edu.compiler.native.memory import Output, place_scratch
from tinygrad_edu.compiler.native.nests import Access, Buffer, Nest, dense, order_of
from tinygrad_edu.compiler.native.runtime import aligned_bytes, load, runtime
from tinygrad_edu.compiler.native.schedule import Call, Schedule
from tinygrad_edu.compiler.native.tiling import Kernel, threads_for, tiled
from tinygrad_edu.compiler.native.values import View, regrouped
from tinygrad_edu.compiler.script import Script
from tinygrad_edu.compiler.tracing.simplify import Program
from tinygrad_edu.op import Shape
from tinygrad_edu.program import Step


class Executable:
    """`run(*inputs)` returns the outputs as new arrays, or None if a check or an op refused."""

    def __init__(self, program: Program) -> None:
        self.program, self.host, self._script = program, hosts.this_host(), Script()
        self._names: dict[Buffer, str] = {}  # in `run`, of the arrays that are not scratch
        self.lowered = lower(program)
        views = [self.lowered.views[step] for step in program.outputs]
        values = needed_by([*(view.base for view in views), *self.lowered.effects])

        self.schedule = schedule = Schedule(self.host, fuse(values, (x.base for x in views)))
        for i, step in enumerate(program.inputs):
            schedule.memory[self.lowered.views[step].base] = self._input(step, f"i{i}")
        targets = {step: self._output(step) for step in dict.fromkeys(program.outputs)}
        for value in values:
            schedule.add(value)
        for step, target in targets.items():
            view = self.lowered.views[step]
            if schedule.access(view).buffer is not target.buffer:
                schedule.copy(view, target)

        nests = [task for task in schedule.tasks if isinstance(task, Nest)]
        self.kernels = {id(nest): tiled(nest, self.host) for nest in nests}
        self.numbers = {kernel: i for i, kernel in enumerate(dict.fromkeys(self.kernels.values()))}
        self.llvm = emit(list(self.numbers), self.host.vector_bytes)
        self._engine = load(self.llvm, self.host)
        self.run = self._write([self._names[targets[step].buffer] for step in program.outputs])

    def listing(self) -> str:
        numbers = {key: self.numbers[kernel] for key, kernel in self.kernels.items()}
        return listing(self.program, self.lowered, self.schedule.tasks, numbers)

    def _input(self, step: Step, name: str) -> Access:
        view, script = self.lowered.views[step], self._script
        strides = self.program.strides.get(step, ())
        if self.program.is_number(step):
            slot = script.constant(np.zeros((), view.dtype))
            script.lines.append(f"{slot}[()] = {name}")
            name = slot
        elif any(stride % view.dtype.itemsize for stride in strides):  # a field of a record array
            name = script.let(script.call(np.ascontiguousarray, name))
            strides = np.empty(view.shape, view.dtype).strides
        self._names[buffer := Buffer(view.size, view.dtype, step)] = name
        return Access(buffer, 0, tuple(stride // view.dtype.itemsize for stride in strides))

    def _output(self, step: Step) -> Access:
        """Gives it an array, and has its value computed straight into that if it can be."""
        view, script = self.lowered.views[step], self._script
        target = dense(
            view.shape,
            view.dtype,
            order_of(self.program.layouts.get(step) or dense(view.shape, view.dtype).strides),
        )
        target.buffer.role = step
        self._names[target.buffer] = script.let(Output(view.shape, target).expression(script))
        strides: Any = target.strides
        if view.base.kind == "reshape" and view.is_whole:
            strides = regrouped(np.array(strides), view.shape, view.base.args[0].shape)
            view = view.base.args[0]
        if strides is not None and (strides := _unviewed(view, strides)) is not None:
            self.schedule.wanted.setdefault(view.base, target._replace(strides=strides))
        return target

    def _write(self, outputs: list[str]) -> Callable[..., Any]:
        script, tasks = self._script, self.schedule.tasks
        self._offsets, size = place_scratch(tasks)
        self._offsets[self.schedule.status.buffer] = 0
        self._scratch = np.frombuffer(aligned_bytes(size), np.uint8)
        calls = [task.value.how for task in tasks if isinstance(task, Call) and task.value]
        # BLAS has threads of its own, which spin too.
        self._alone = any(step.op.name in ("matmul", "linear", "einsum") for step in calls)
        self._caches: defaultdict[int, str] = defaultdict(lambda: script.let("{}"))

        give_up = "return None"
        if any(step.op.impure for step in calls):  # the plain function must draw the same again
            bits = script.constant(creation.generator().bit_generator)
            give_up = f"{bits}.state = {script.let(f'{bits}.state')}; {give_up}"
        for is_native, group in itertools.groupby(tasks, lambda task: isinstance(task, Nest)):
            if is_native:
                script.lines.append(f"if {self._native(list(group))}: {give_up}")  # type: ignore[arg-type]
                continue
            for call in group:
                line = self._numpy(call)  # type: ignore[arg-type]
                script.lines += [f"try: {line}", f"except Exception: {give_up}"]
        script.lines.append(f"return ({''.join(f'{name}, ' for name in outputs)})")
        script.constant(self._engine)  # the function keeps its code alive
        return script.function(", ".join(f"i{i}" for i in range(len(self.program.inputs))))

    def _name(self, buffer: Buffer) -> str:
        if buffer in self._offsets:
            return self._script.constant(self._scratch)
        return self._names.get(buffer) or self._script.constant(buffer.role)

    def _byte_offset(self, access: Access) -> int:
        return self._offsets.get(access.buffer, 0) + access.offset * access.buffer.dtype.itemsize

    def _native(self, nests: list[Nest]) -> str:
        """The expression that runs these nests. See `runtime` for the table."""
        script, table, workers = self._script, [runtime().boxes], 0
        arrays = {script.constant(self._scratch): 1}
        for nest in nests:
            kernel: Kernel = self.kernels[id(nest)]
            threads = 1 if self._alone else threads_for(nest, kernel, self.host)
            workers = max(workers, threads - 1)
            table += [self._engine.get_function_address(f"kernel{self.numbers[kernel]}")]
            table += [kernel.shared_trips, threads, 4 + 2 * len(nest.accesses)]
            for access in nest.accesses:
                slot = arrays.setdefault(self._name(access.buffer), len(arrays) + 1)
                table += [ITEMS + 8 * slot, self._byte_offset(access)]
        if workers:
            script.lines.append(script.call(runtime().wake, str(workers)))
        first = script.constant(np.array([*table, 0, 0, 0, 0], np.int64))
        return script.call(runtime().run, f"({first}, {', '.join(arrays)})")

    def _array(self, shape: Shape, access: Access) -> str:
        script, buffer = self._script, access.buffer
        strides = tuple(stride * buffer.dtype.itemsize for stride in access.strides)
        if 0 in shape:
            return script.constant(np.empty(shape, buffer.dtype))
        if buffer in self._offsets:
            offset = self._byte_offset(access)
            return script.constant(np.ndarray(shape, buffer.dtype, self._scratch, offset, strides))
        name, step = self._name(buffer), buffer.role
        if type(step) is Step and (shape, strides) == (
            np.shape(step.value),
            self.program.strides.get(step),
        ):
            return name
        return script.call(as_strided, name, repr(shape), repr(strides))

    def _numpy(self, call: Call) -> str:
        script = self._script
        arrays = [self._array(view.shape, access) for view, access in call.operands]
        if call.value is None:
            return f"{self._array(call.operands[0][0].shape, call.result)}[...] = {arrays[0]}"
        step, remaining = call.value.how, iter(arrays)
        operands = []
        for x in step.inputs:
            operands.append(next(remaining) if type(x) is Step else script.constant(x))
            if type(x) is Step and self.program.is_number(x):
                operands[-1] = f"i{self.program.inputs.index(x)}"
        settings = script.constant({k: x for k, x in step.settings.items() if k != "cache"})
        if "cache" in step.settings:
            operands.append(f"cache={self._caches[id(step.settings['cache'])]}")
        forward = script.constant(step.op.forward)
        result = f"{script.constant(WATCHFUL)}.copy().run({', '.join([forward, *operands])}, **{settings})"
        return script.call(_deliver, self._array(call.value.shape, call.result), result)


def _deliver(target: Any, result: Any) -> None:
    if (np.shape(result), np.result_type(result)) != (target.shape, target.dtype):
        raise ValueError("a custom op gave another shape or dtype than in the trace")
    target[...] = result


def _unviewed(view: View, strides: Any) -> tuple[int, ...] | None:
    """The strides of a view's base, if the view only reorders its axes and has these strides."""
    result = [0] * len(view.base.shape)
    for n, row, stride in zip(view.shape, view.matrix.tolist(), strides, strict=False):
        if n > 1:
            if sorted(row) != [0] * (len(row) - 1) + [1] or view.base.shape[row.index(1)] != n:
                return None
            result[row.index(1)] = int(stride)
    moving = [n > 1 for n in view.base.shape]
    return (
        tuple(result)
        if moving == list(map(bool, result)) and view.size == np.prod(view.base.shape)
        else None
    )
