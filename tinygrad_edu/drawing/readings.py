"""The numbers in a picture: values, gradients and their sizes."""

import math
from collections.abc import Sequence

import numpy as np

from tinygrad_edu.checking.slopes import norm
from tinygrad_edu.equations import Formulas
from tinygrad_edu.graph import Node
from tinygrad_edu.op import Array

_BARS = "▁▂▃▄▅▆▇"


class Readings:
    """Each node's value and gradient, or None where it is no longer known."""

    def __init__(self, formulas: Formulas) -> None:
        program, self._scale = formulas.program, formulas.scale
        self.exact = program.exact
        if program.exact:
            self._values = {node: step.value for node, step in program.forward.items()}
            self._gradients = {node: step.value for node, step in program.gradient.items()}
        else:  # an input may have changed since, and any .grad may hold another cost's share
            held = {n: t for n in program.forward if (t := n.owner()) is not None and t._node is n}
            self._values = {n: t._value for n, t in held.items() if n.op}
            self._values |= {n: n.out for n in program.forward if n.op and not n.shape}
            self._gradients = {}
        self.sizes = {
            node: norm(np.asarray(g, float)) * self._scale(node)
            for node, g in self._gradients.items()
        }

    def value(self, node: Node) -> Array:
        return self._values.get(node)

    def gradient(self, node: Node) -> Array:
        """What the node's backward formula gives, which may be m times `.grad`."""
        g = self._gradients.get(node)
        return None if g is None else g * np.float64(self._scale(node))


def number(x: float, digits: int = 4) -> str:
    """`x` in few characters, with a true minus sign."""
    if isinstance(x, int):
        return str(x).replace("-", "−")
    mantissa, e, exponent = f"{x + 0.0:.{digits}g}".partition("e")  # adding 0 turns −0 into 0
    return f"{mantissa}{e}{exponent and int(exponent)}".replace("-", "−").replace("nan", "NaN")


def trend(sizes: Sequence[float]) -> str:
    """A row of bars on a log scale, or just "…" if the sizes stay within a factor of ten."""
    picks = np.linspace(0, len(sizes) - 1, min(len(sizes), len(_BARS))).round().astype(int)
    logs = [math.log10(sizes[i]) if 0 < sizes[i] < math.inf else None for i in picks]
    known = [x for x in logs if x is not None] or [0]
    low, spread = min(known), max(known) - min(known)
    if spread < 1:
        return "…"
    step = spread / (len(_BARS) - 1)
    return "".join("·" if x is None else _BARS[round((x - low) / step)] for x in logs)
