"""norm(x)² is smooth at 0, though the norm has a kink there that hides its second derivative."""

from collections.abc import Sequence

from tinygrad_edu.graph import Node
from tinygrad_edu.op import Op, elementwise
from tinygrad_edu.ops import arithmetic, linalg, reductions, transcendental

_SQUARE_OF = {
    arithmetic.abs: arithmetic.square,
    reductions.deviation: reductions.variance,
    transcendental.hypot: elementwise(
        "squared_hypot",
        lambda x, y: x * x + y * y,
        lambda g, out, x, y: g * (2 * x),
        lambda g, out, x, y: g * (2 * y),
    ),
    linalg.p_norm: Op(
        "squared_norm",
        lambda x, axis, p: (x * x).sum(axis),
        lambda g, out, x, axis, p: reductions.aligned(g, x, axis) * (2 * x),
    ),
}


def _is_square(node: Node) -> bool:
    if node.op is arithmetic.power:
        return bool(node.inputs[1] == 2)
    if node.op is arithmetic.multiply:
        return node.inputs[0] is node.inputs[1]
    return node.op is arithmetic.square


def smooth_squares(nodes: Sequence[Node]) -> None:
    """Makes each square of a length one op on that length's inputs, which goes round the kink."""
    for node in filter(_is_square, nodes):
        length = node.inputs[0]
        if length.op in _SQUARE_OF and length.settings.get("p", 2) == 2 and not length.hooks:
            node.op, node.inputs = _SQUARE_OF[length.op], length.inputs
            node.values, node.settings = length.values, length.settings
