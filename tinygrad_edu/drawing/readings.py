"""The numbers in a picture: values, the sizes of gradients, and signs of trouble."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinygrad_edu.graph import Node
from tinygrad_edu.op import Array
from tinygrad_edu.ops.activations import relu
from tinygrad_edu.program import Program

VANISHING, EXPLODING = 1e-6, 1e6  # bounds on the norm of a healthy gradient
_BARS, _MOST_BARS = "▁▂▃▄▅▆▇", 7


class Trouble(NamedTuple):
    """Something to draw the eye to. `kind` chooses its colour."""

    kind: str
    text: str


def number(x: float, digits: int = 4) -> str:
    """`x` in few characters, with a true minus sign."""
    if isinstance(x, int):
        return str(x).replace("-", "−")
    mantissa, e, exponent = f"{x + 0.0:.{digits}g}".partition("e")
    return f"{mantissa}{e}{exponent and int(exponent)}".replace("-", "−").replace("nan", "NaN")


def norm(x: Array) -> float:
    """The Euclidean norm, scaled first so that 1e-200 does not square to zero."""
    peak = float(np.abs(x).max(initial=0))
    return peak * float(np.linalg.norm(x / np.float64(peak))) if 0 < peak < math.inf else peak


def trend(sizes: Sequence[float]) -> str:
    """A row of bars on a log scale, or just "…" if the sizes stay within a factor of ten."""
    picks = np.linspace(0, len(sizes) - 1, min(len(sizes), _MOST_BARS)).round().astype(int)
    logs = [math.log10(sizes[i]) if 0 < sizes[i] < math.inf else None for i in picks]
    known = [x for x in logs if x is not None] or [0]
    low, spread = min(known), max(known) - min(known)
    if spread < 1:
        return "…"
    return "".join("·" if x is None else _BARS[round(6 * (x - low) / spread)] for x in logs)


class Readings:
    """Each node's value and gradient, or None where it is no longer known."""

    def __init__(self, program: Program) -> None:
        self.exact = program.exact
        if program.exact:
            self._values = {node: step.value for node, step in program.forward.items()}
            self._gradients = {node: step.value for node, step in program.gradient.items()}
        else:
            held = {node: t for node in program.forward if (t := node.owner()) is not None}
            # A parameter may have been updated since, so its value now says nothing.
            self._values = {n: t._value for n, t in held.items() if n.op or not n.requires_grad}
            self._values |= {n: n.out for n in program.forward if n.op and not n.shape}
            self._gradients = {n: t.grad._value for n, t in held.items() if t.grad is not None}
        cost = self.value(next(reversed(program.forward)))
        self._cost_is_finite = cost is None or bool(np.isfinite(cost).all())

    def value(self, node: Node) -> Array:
        return self._values.get(node)

    def gradient(self, node: Node) -> Array:
        return self._gradients.get(node)

    def troubles(self, node: Node) -> list[Trouble]:
        """What is wrong with the value and with the gradient of `node`."""
        found = []
        if fault := self._fault(node):
            inherited = any(type(x) is Node and self._fault(x) for x in node.inputs)
            origin = "starts here" if self.exact and not inherited else "value"
            found.append(Trouble("nan", f"{fault} {origin}"))
        value = self.value(node)
        is_relu = node.op is relu and value is not None and value.size > 1
        if is_relu and np.count_nonzero(value) < 0.1 * value.size:
            found.append(Trouble("dead", "dead: over 90% zeros"))
        if (g := self.gradient(node)) is None or not g.size:
            return found
        size = norm(g)
        if not math.isfinite(size):
            found.append(Trouble("nan", f"{number(size)} gradient"))
        elif size == 0:
            found.append(Trouble("dead", "dead: zero gradient"))
        elif not VANISHING <= size <= EXPLODING:
            found.append(Trouble("extreme", f"{'vanishing' if size < 1 else 'exploding'} gradient"))
        return found

    def _fault(self, node: Node) -> str:
        if (value := self.value(node)) is None or value.dtype.kind != "f":
            return ""
        if np.isnan(value).any():
            return "NaN"
        # An infinity that does not reach the cost is usually meant, as in an attention mask.
        return "inf" if not self._cost_is_finite and np.isinf(value).any() else ""
