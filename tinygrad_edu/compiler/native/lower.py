"""Stage 5, lower: say each op in the primitives of `values`, or leave it to NumPy."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tinygrad_edu.compiler.native import rules_arrays, rules_layers, rules_maths
from tinygrad_edu.compiler.native.rule import Operand, Site
from tinygrad_edu.compiler.native.values import Unsupported, Value, View, constant, is_native
from tinygrad_edu.compiler.tracing.simplify import Program, may_refuse
from tinygrad_edu.op import Op
from tinygrad_edu.ops.shape import copy
from tinygrad_edu.program import Step

RULES = rules_maths.RULES | rules_arrays.RULES | rules_layers.RULES


@dataclass
class Lowered:
    """A program in primitives.

    effects  the checks and calls that must run even if no output needs them
    origin   the step that each value was made for
    """

    views: dict[Step, View] = field(default_factory=dict)
    inputs: list[Value] = field(default_factory=list)
    outputs: list[View] = field(default_factory=list)
    effects: list[Value] = field(default_factory=list)
    origin: dict[Value, Step] = field(default_factory=dict)


def lower(program: Program) -> Lowered:
    lowered = Lowered()
    for step in program.inputs:
        lowered.views[step] = _input(step, program, lowered)
    for step in program.steps:
        checked = len(lowered.effects)
        if program.is_constant(step):
            lowered.views[step] = constant(np.asarray(step.value))
        elif step.op is not None:
            lowered.views[step] = _computed(step, lowered)
        made = [lowered.views[step].base, *lowered.effects[checked:]]
        for value in made:
            if value not in lowered.origin:
                lowered.origin[value] = step
                made += [arg.base for arg in value.args]
    lowered.outputs = [_in_reach(lowered.views[step]) for step in program.outputs]
    return lowered


def _input(step: Step, program: Program, lowered: Lowered) -> View:
    example = np.asarray(step.value)
    lowered.inputs.append(value := Value("input", example.shape, example.dtype, how=step))
    is_ragged = any(stride % example.itemsize for stride in program.strides.get(step, ()))
    return _copied_by_numpy(value.whole) if is_ragged else value.whole  # a field of a record


def _in_reach(output: View) -> View:
    """A kernel can copy only some arrays to where an output belongs."""
    return output if output.size and is_native(output.dtype) else _copied_by_numpy(output)


def _copied_by_numpy(x: View) -> View:
    return Value("call", x.shape, x.dtype, [x], Step(None, copy, (Step(None),))).whole


def _computed(step: Step, lowered: Lowered) -> View:
    operands = [
        Operand(lowered.views[x], x.value) if type(x) is Step else Operand(None, x)
        for x in step.inputs
    ]
    views = [x.view for x in operands if x.view is not None]
    site = Site(np.shape(step.value), np.result_type(step.value), [])
    arrays: list[Site | View] = [site, *views]
    try:
        rule = _rule_for(step.op)
        if rule is None or not all(0 not in x.shape and is_native(x.dtype) for x in arrays):
            raise Unsupported
        result = rule(site, *operands, **step.settings)
        result = result.astype(site.dtype).reshape(site.shape)
    except Unsupported:
        call = Value("call", site.shape, site.dtype, views, step)
        lowered.effects += [call] if may_refuse(step) else []
        return call.whole
    lowered.effects += site.checks
    return result


@functools.lru_cache(maxsize=512)
def _rule_for(op: Op) -> Callable[..., View] | None:
    """Rules go by name, but a user's op may bear the name of one of ours."""
    modules = [x for name, x in list(sys.modules.items()) if name.startswith("tinygrad_edu.")]
    is_ours = any(op is x for module in modules for x in vars(module).values())
    return RULES.get(op.name) if is_ours and not op.impure else None
