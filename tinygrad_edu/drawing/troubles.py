"""Signs of trouble in values and gradients: NaN, dead units, vanishing and exploding."""

import math
from typing import NamedTuple

import numpy as np

from tinygrad_edu.drawing.boxes import Diagram
from tinygrad_edu.drawing.readings import Readings, number
from tinygrad_edu.graph import Node
from tinygrad_edu.ops.activations import relu

VANISHING, EXPLODING = 1e-5, 1e6  # bounds on the norm of a healthy gradient
FEWEST_ALIVE = 0.1  # of a ReLU's outputs


class Trouble(NamedTuple):
    """Something to draw the eye to. `kind` chooses its colour."""

    kind: str
    text: str


class Troubles:
    """Judges the nodes that have a box, each with the ops that its formula covers."""

    def __init__(self, diagram: Diagram, readings: Readings) -> None:
        self._diagram, self._readings, self._sizes = diagram, readings, readings.sizes
        cost = readings.value(diagram.cost)
        self._cost_is_finite = cost is None or bool(np.isfinite(cost).all())
        # Near a perfect fit every gradient is small, and none has vanished on its way back.
        arrays = [self._sizes.get(x, 0) for x in diagram.operands if x.op and x.shape]
        self._least = VANISHING * min(1, max(filter(math.isfinite, arrays), default=1))
        self._exploded = any(not size <= EXPLODING for x, size in self._sizes.items() if not x.op)

    def of_value(self, node: Node) -> list[Trouble]:
        if fault := self._fault(node):
            inherited = any(map(self._fault, self._diagram.operands[node]))
            if inherited or self._cost_is_finite or not self._readings.exact:
                return [Trouble("spread", f"holds {fault}")]
            return [Trouble("origin", f"{fault} starts here")]
        if any(map(self._is_dead_relu, self._diagram.inlined[node])):
            return [Trouble("dead", f"dead: over {1 - FEWEST_ALIVE:.0%} zeros")]
        return []

    def of_gradient(self, node: Node) -> list[Trouble]:
        if node not in self._sizes or 0 in node.shape:
            return []
        size = self._sizes[node]
        later = [self._sizes.get(user, 0) for user in self._diagram.users.get(node, ())]
        if not math.isfinite(size):
            if self._cost_is_finite and self._readings.exact and all(map(math.isfinite, later)):
                return [Trouble("origin", f"{number(size)} gradient starts here")]
            return [Trouble("spread", f"{number(size)} gradient")]
        if size == 0:
            return [Trouble("dead", "dead: zero gradient")]
        # dA is huge wherever a probability is tiny, and the next step back undoes that.
        if size > EXPLODING and self._exploded:
            return [Trouble("extreme", "exploding gradient")]
        # A parameter's gradient is also small at a minimum, so it counts only with its users'.
        if max([size] if node.op else [size, *later]) < self._least:
            return [Trouble("extreme", "vanishing gradient")]
        return []

    def _fault(self, node: Node) -> str:
        value = self._readings.value(node)
        if value is None or value.dtype.kind != "f":
            return ""
        if np.isnan(value).any():
            return "NaN"
        # An infinity that does not reach the cost is usually meant, as in an attention mask.
        return "inf" if not self._cost_is_finite and np.isinf(value).any() else ""

    def _is_dead_relu(self, node: Node) -> bool:
        value = self._readings.value(node)
        if node.op is not relu or value is None or value.size < 2:
            return False
        return bool(np.count_nonzero(value) < FEWEST_ALIVE * value.size)
