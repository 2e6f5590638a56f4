"""Second derivatives at a length of zero, as in norm(x)² or exp(−norm(x)²) at x = 0.

The gradient of φ(r) is φ′(r) ∇r, and at r = 0 the convention ∇r = 0 hides its derivative. If φ is
smooth there, φ′(r) is φ″ r, so the gradient is φ″ ∇(r²) / 2. That term is 0, but its slope is not.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tinygrad_edu.graph import Node, ancestry, mode
from tinygrad_edu.modes import enable_grad
from tinygrad_edu.ops import arithmetic, linalg, reductions, transcendental
from tinygrad_edu.ops.logic import isfinite, keep
from tinygrad_edu.tensor import Tensor, gradients, wrap

_SQUARE_OF: dict[Any, Any] = {
    arithmetic.abs: arithmetic.square,
    transcendental.hypot: lambda x, y: x * x + y * y,
    reductions.deviation: reductions.variance,
    linalg.p_norm: lambda x, axis, p: reductions.sum(x * x, axis),
}


def zero_lengths(nodes: Sequence[Node]) -> list[Node]:
    """The lengths among `nodes` that hold a 0, or may do so when a compiled program runs."""
    return [
        node
        for node in nodes
        if node.op in _SQUARE_OF and node.settings.get("p", 2) == 2 and not node.released
        if mode.get().observer is not None or not np.all(node.out)
    ]


@enable_grad()
def hidden_terms(
    grads: dict[Node, Tensor], nodes: Sequence[Node], wanted: Collection[Node]
) -> dict[Node, Tensor]:
    """What to add to the gradients of the `wanted` nodes, given φ′ for each length in `grads`."""
    zero = {r: wrap(r.out) == 0 for r in grads}
    seeds = [(g._node, zero[r].astype(r.dtype)) for r, g in grads.items() if g._node]
    curvatures = gradients(_made_after(nodes[0], seeds), seeds, grads, record=True)

    seeds, used = [], []
    for r, curvature in curvatures.items():
        used.append(zero[r] & isfinite(curvature))
        seeds.append((_square_of(r), keep(curvature, used[-1]) / 2))
    return gradients([*nodes, *_made_after(nodes[-1], seeds)], seeds, wanted, True, used)


def _made_after(start: Node, seeds: Sequence[tuple[Node, Tensor]]) -> list[Node]:
    found = ancestry([node for node, _ in seeds], since=start.serial + 1)
    return [node for node in found if node.serial > start.serial]


def _square_of(r: Any) -> Any:
    pairs = zip(r.inputs, r.values, strict=True)
    operands = [wrap(value, x) if type(x) is Node else value for x, value in pairs]
    return _SQUARE_OF[r.op](*operands, **r.settings)._node
