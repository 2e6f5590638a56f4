"""Stage 4, simplify: drop the steps that nothing needs, and those that repeat an earlier one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tinygrad_edu.compiler.tracing.capture import Capture, expect
from tinygrad_edu.compiler.tracing.kinds import is_value
from tinygrad_edu.compiler.tracing.labels import labels_for
from tinygrad_edu.compiler.tracing.numbers import Given, python
from tinygrad_edu.compiler.tracing.state import TensorState
from tinygrad_edu.op import Array
from tinygrad_edu.ops.shape import blank, copy, detach
from tinygrad_edu.program import Step, operands

_CHECKED = ("binary_cross_entropy", "binary_cross_entropy_of_sigmoid", "inv", "solve", "cholesky")


@dataclass
class Program:
    """Steps in order. Only constants and numbers keep their values; the rest keep their shapes.

    labels   a name for each input
    strides  the layout of each input that is an array
    layouts  that of each output in the trace, which the next trace will have been made for
    """

    steps: list[Step]
    inputs: list[Step]
    outputs: list[Step]
    labels: dict[Step, str]
    strides: dict[Step, tuple[int, ...]]
    layouts: dict[Step, tuple[int, ...]]

    def is_number(self, step: Step) -> bool:
        return step in self.labels and step not in self.strides

    def is_constant(self, step: Step) -> bool:
        return step.op is None and step not in self.labels

    def signature(self) -> Any:
        """Equal for two programs that compile to the same thing."""
        position = {step: i for i, step in enumerate(self.steps)}

        def described(step: Step) -> Any:
            if self.is_constant(step):
                return _constant_signature(step.value)
            op, inputs, settings = _signature(step)
            kind = type(step.value), np.shape(step.value), np.result_type(step.value)
            source = self.labels.get(step), self.strides.get(step)
            return op, tuple(position.get(x, x) for x in inputs), settings, kind, source

        outputs = [(position[step], self.layouts[step]) for step in self.outputs]
        return *map(described, self.steps), *outputs


def may_refuse(step: Step) -> bool:
    """Whether the plain function could raise here at a later call, or does more than compute."""
    op = step.op
    if op is None:
        return False
    if op in (expect, python) or op.impure or op.name in _CHECKED:
        return True
    return not op.elementwise and any(np.result_type(x.value).kind in "iu" for x in operands(step))


def _signature(step: Step) -> Any:
    """Equal for two steps that are sure to give the same value."""
    inputs = tuple(x if type(x) is Step else (type(x), repr(x)) for x in step.inputs)
    return step.op, inputs, _spelt(step.settings)


def _spelt(setting: Any) -> Any:
    if type(setting) is dict or isinstance(setting, list | tuple):
        return type(setting), *map(_spelt, setting.items() if type(setting) is dict else setting)
    return repr(setting) if is_value(setting) else id(setting)


def _constant_signature(value: Array) -> Any:
    return (value.dtype, value.shape, value.tobytes()) if value.size <= 4096 else id(value)


def simplify(capture: Capture, outputs: list[Step]) -> Program:
    """The program that gives `outputs`."""
    same_as: dict[Step, Step] = {}
    first: dict[Any, Step] = {}
    for step in capture.steps:
        new = replace(step, inputs=tuple(same_as[x] if type(x) is Step else x for x in step.inputs))
        if step in capture.inputs or (step.op is not None and step.op.impure):
            same_as[step] = step if step.op is None else new
        elif step.op is None:
            same_as[step] = first.setdefault(_constant_signature(step.value), new)
        elif step.op in (detach, copy) and type(capture.inputs.get(new.inputs[0])) is not Given:
            same_as[step] = new.inputs[0]
        else:
            same_as[step] = first.setdefault(_signature(new), new)

    steps = list(dict.fromkeys(same_as.values()))
    needed = {same_as[step] for step in outputs}
    for step in reversed(steps):
        if step in needed or may_refuse(step):
            needed.update([step, *operands(step)])
    steps = [step for step in steps if step in needed]

    inputs = [step for step in steps if step in capture.inputs]
    labels = labels_for(capture, inputs)
    strides = {x: x.value.strides for x in inputs if isinstance(capture.inputs[x], TensorState)}
    layouts = {same_as[x]: x.value.strides for x in outputs}
    for step in steps:
        if step.op is not None or step in strides:
            step.value = blank(step.value.shape, step.value.dtype)
    return Program(steps, inputs, [same_as[x] for x in outputs], labels, strides, layouts)
