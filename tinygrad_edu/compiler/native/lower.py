"""Stage 4, lower: say each op in the primitives of `values`, or leave it to NumPy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_edu.compiler.native import rules_arrays, rules_layers, rules_maths
from tinygrad_edu.compiler.native.rule import Operand, Site
from tinygrad_edu.compiler.native.values import Unsupported, Value, View, constant, is_native
from tinygrad_edu.compiler.tracing.simplify import Program, may_refuse
from tinygrad_edu.program import Step

RULES = rules_maths.RULES | rules_arrays.RULES | rules_layers.RULES


@dataclass
class Lowered:
    """`effects` are the checks and calls that must run even if no output needs them."""

    views: dict[Step, View]
    effects: list[Value]
    origin: dict[Value, Step]


def lower(program: Program) -> Lowered:
    views: dict[Step, View] = {}
    effects: list[Value] = []
    origin: dict[Value, Step] = {}
    for step in program.steps:
        done = len(effects)
        value = np.asarray(step.value)
        if program.is_constant(step):
            views[step] = constant(value)
        elif step.op is None:
            dtype = np.dtype(type(step.value)) if program.is_number(step) else value.dtype
            views[step] = Value("input", value.shape, dtype, how=step).whole
        else:
            try:
                views[step] = _by_rule(step, views, effects)
            except Unsupported:
                args = [views[x] for x in step.inputs if type(x) is Step]
                call = Value("call", value.shape, value.dtype, args, step)
                views[step] = call.whole
                effects += [call] * may_refuse(step)
        made = [views[step].base, *effects[done:]]
        for x in made:
            if x not in origin:
                origin[x] = step
                made += [arg.base for arg in x.args]
    return Lowered(views, effects, origin)


def _by_rule(step: Step, views: dict[Step, View], effects: list[Value]) -> View:
    assert step.op is not None
    operands = [
        Operand(views[x], x.value) if type(x) is Step else Operand(None, x) for x in step.inputs
    ]
    arrays: list[Any] = [step.value, *(x.view for x in operands if x.view is not None)]
    if step.op.impure or step.op.name not in RULES:
        raise Unsupported
    if not all(x.size and is_native(x.dtype) for x in arrays):
        raise Unsupported
    site = Site(step.value.shape, step.value.dtype, [])
    result = RULES[step.op.name](site, *operands, **step.settings)
    effects += site.checks
    return result.astype(site.dtype).reshape(site.shape)
