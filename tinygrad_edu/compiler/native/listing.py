"""The text of `step.program`: the captured ops, and the kernels that they became."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_edu.compiler.native.lower import Lowered
from tinygrad_edu.compiler.native.nests import Nest, Task
from tinygrad_edu.compiler.tracing.simplify import Program
from tinygrad_edu.program import Step


def _type(step: Step) -> str:
    if not isinstance(step.value, np.ndarray):
        return type(step.value).__name__
    return f"{step.value.dtype}[{', '.join(map(str, step.value.shape))}]"


def listing(
    program: Program, lowered: Lowered, tasks: Sequence[Task], kernels: dict[Nest, int]
) -> str:
    ops = {step: step.op.name for step in program.steps if step.op is not None}
    numbers = {step: i for i, step in enumerate(ops, 1)}
    names = program.labels | {step: f"%{i}" for step, i in numbers.items()}

    def spelt(x: Any) -> str:
        if type(x) is not Step:
            return f"{x:.6g}" if isinstance(x, float) else str(x)
        if x in names:
            return names[x]
        is_uniform = lowered.views[x].base.kind == "literal"
        return f"{np.ravel(x.value)[0]:.6g}" if is_uniform else f"constant {_type(x)}"

    def call(step: Step) -> str:
        axes = [f"{key}={x}" for key, x in step.settings.items() if key in ("axis", "axes")]
        return f"{ops[step]}({', '.join([*map(spelt, step.inputs), *axes])})"

    def work(task: Task) -> str:
        values = task.computes if isinstance(task, Nest) else [task.value]
        steps = {lowered.origin[x] for x in values if x in lowered.origin} & numbers.keys()
        in_order = sorted(steps, key=numbers.__getitem__)
        return ", ".join(f"{names[step]} {ops[step]}" for step in in_order) or "a copy"

    lines = ["inputs", *(f"  {names[step]}: {_type(step)}" for step in program.inputs)]
    lines += ["ops", *(f"  {names[step]} = {call(step)}: {_type(step)}" for step in ops)]
    lines += [f"outputs {', '.join(map(spelt, program.outputs))}", "schedule"]
    for task in tasks:
        if isinstance(task, Nest):
            loops = "×".join(map(str, task.shape)) or "1"
            lines.append(f"  kernel{kernels[task]} over {loops}: {work(task)}")
        else:
            lines.append(f"  NumPy: {work(task)}")
    return "\n".join(lines)
