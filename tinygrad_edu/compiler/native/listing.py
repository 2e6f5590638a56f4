"""The text of `step.program`: the captured ops, and the kernels that they became."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_edu.compiler.native.lower import Lowered
from tinygrad_edu.compiler.native.nests import Nest
from tinygrad_edu.compiler.native.schedule import Call
from tinygrad_edu.compiler.tracing.simplify import Program
from tinygrad_edu.program import Step


def _type(step: Step) -> str:
    if not isinstance(step.value, np.ndarray):
        return type(step.value).__name__
    return f"{step.value.dtype}[{', '.join(map(str, step.value.shape))}]"


def listing(
    program: Program, lowered: Lowered, tasks: Sequence[Nest | Call], kernels: dict[int, int]
) -> str:
    ops = [step for step in program.steps if step.op is not None]
    names = program.labels | {step: f"%{i}" for i, step in enumerate(ops, 1)}

    def spelt(x: Any) -> str:
        if type(x) is not Step or x in names:
            return names[x] if type(x) is Step else f"{x:.6g}"
        is_uniform = lowered.views[x].base.kind == "literal"
        return f"{x.value.flat[0]:.6g}" if is_uniform else f"constant {_type(x)}"

    lines = ["inputs", *(f"  {names[step]}: {_type(step)}" for step in program.inputs), "ops"]
    for step in ops:
        assert step.op is not None
        settings = [
            f"{key}={step.settings[key]}" for key in ("axis", "axes") if key in step.settings
        ]
        operands = ", ".join([*map(spelt, step.inputs), *settings])
        lines.append(f"  {names[step]} = {step.op.name}({operands}): {_type(step)}")
    lines += [f"outputs {', '.join(map(spelt, program.outputs))}", "schedule"]
    for task in tasks:
        values = task.computes if isinstance(task, Nest) else [task.value] * bool(task.value)
        steps = {
            lowered.origin[x]: None
            for x in sorted(values, key=lambda x: x.serial)
            if x in lowered.origin
        }  # type: ignore[union-attr]
        work = ", ".join(f"{names[x]} {x.op.name}" for x in steps if x.op) or "a copy"
        if isinstance(task, Nest):
            loops = "×".join(map(str, task.shape)) or "1"
            lines.append(f"  kernel{kernels[id(task)]} over {loops}: {work}")
        else:
            lines.append(f"  NumPy: {work}")
    return "\n".join(lines)
