"""Names for a program's inputs, as their owner would say them."""

import re
from collections import Counter

from tinygrad_edu.compiler.tracing.capture import Capture
from tinygrad_edu.compiler.tracing.state import TensorState
from tinygrad_edu.program import Step

_OPTIMIZER_STATE = re.compile(r".*\.state\[(?P<parameter>.*)\]\['(?P<key>\w+)'\]")
_OPTIMIZER_SETTING = re.compile(r".*\.(?:param_groups|state)\[.*\['(\w+)'\]$")


def labels_for(capture: Capture, inputs: list[Step]) -> dict[Step, str]:
    """Such as `model.0.weight`, `exp_avg of model.0.weight`, `lr` and `f(lr, step)`."""
    names = {
        x.path: x.label or min(x.aliases, key=lambda path: (path.count("["), len(path)))
        for x in capture.guard.states.values()
    }
    labels, uses = {}, Counter[str]()
    for step in inputs:
        source = capture.inputs[step]
        if not isinstance(source, TensorState):
            origins = ", ".join(map(_short, source.origins))
            label = f"f({origins})" if origins else _short(source.path)
        elif match := _OPTIMIZER_STATE.fullmatch(source.path):
            label = f"{match['key']} of {names.get(match['parameter'], match['parameter'])}"
        else:
            label = names[source.path]
        uses[label] += 1
        labels[step] = label if uses[label] == 1 else f"{label}#{uses[label]}"
    return labels


def _short(path: str) -> str:
    return _OPTIMIZER_SETTING.sub(r"\1", path)
