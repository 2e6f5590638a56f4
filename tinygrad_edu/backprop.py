"""The reverse sweep: the chain rule, applied from the cost back to the leaves."""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import TypeAlias

from tinygrad_edu.accumulation import Parts, fit, masked
from tinygrad_edu.graph import Node
from tinygrad_edu.op import Array
from tinygrad_edu.ops.binary_losses import sigmoid_with_exact_slope
from tinygrad_edu.ops.partial import Partial, Shortcut

Lift: TypeAlias = Callable[[Array, Node], Array]
Found: TypeAlias = tuple[Node, Array, Array]


def sweep(
    nodes: Sequence[Node],
    seeds: Sequence[tuple[Node, Array]],
    wanted: Container[Node],
    lift: Lift | None = None,
    hooks: bool = True,
) -> Iterator[Found]:
    """Yields (node, gradient, mask of used elements or None) for the `wanted` nodes.

    `nodes` lists inputs before results, and no gradient is computed for a node outside it. A node
    may be yielded more than once; its gradients then add up. The rules run on plain arrays, or on
    whatever `lift(array, node)` makes of them: Tensors give the gradients a graph of their own.
    """
    grads: dict[Node, Array] = dict.fromkeys(nodes)
    for node, seed in seeds:
        accumulate(grads, node, seed)

    bypassed: dict[Node, Array] = {}  # gradients that took a shortcut, kept only to be shown
    for node in reversed(nodes):
        if bypassed and node in bypassed:
            yield from _show(node, bypassed, wanted, lift)
        # Every use of this node is younger than it, so its gradient is complete by now.
        g, mask = grads.pop(node), None
        if g is None:
            continue
        if type(g) is Parts:
            g, mask = g.total()
        if node.hooks and hooks:
            g, mask = _run_hooks(node, g, mask)
        if node in wanted:
            yield node, g, mask
        if node.op is None:
            continue

        for parent, piece in contributions(node, g, mask, grads, lift):
            if type(piece) is Shortcut:
                parent, piece = _take_shortcut(piece, node, wanted, bypassed)
            accumulate(grads, parent, piece)


def accumulate(grads: dict[Node, Array], node: Node, piece: Array) -> None:
    """Adds one contribution to a node's gradient, summing away any axes it was broadcast along."""
    so_far = grads[node]
    if type(so_far) is Parts:
        so_far.add(piece)
    elif isinstance(piece, Partial):
        grads[node] = parts = Parts(node, so_far)
        parts.add(piece)
    else:
        if piece.shape != node.shape or piece.dtype is not node.dtype:
            piece = fit(piece, node)
        grads[node] = piece if so_far is None else so_far + piece


def contributions(
    node: Node, g: Array, mask: Array, needed: Container[Node], lift: Lift | None
) -> list[tuple[Node, Array]]:
    """Runs a node's rules: what each of its `needed` inputs gains from its gradient `g`."""
    op, out, values, settings = node.op, node.out, node.values, node.settings
    if op is None or values is None:
        raise RuntimeError(
            "backward() has already run through part of this graph and released its arrays. "
            "To go through it twice, pass retain_graph=True the first time. In a training loop, "
            "update parameters inside `with tg.no_grad():`, and .detach() any state that carries "
            "over from one step to the next."
        )
    if lift is not None:
        out = lift(out, node)
        values = [
            lift(v, x) if type(x) is Node else v for x, v in zip(node.inputs, values, strict=True)
        ]

    pieces = []
    if op.joint is None:
        inputs = node.inputs
        for i, rule in op.indexed_rules:
            if inputs[i] in needed:
                pieces.append((inputs[i], rule(g, out, *values, **settings)))
    else:
        needs = [parent in needed for parent in node.inputs]
        results = op.joint(needs, g, out, *values, **settings)
        for i, piece in enumerate(results):
            if needs[i] and piece is not None:
                pieces.append((node.inputs[i], piece))

    if mask is None:
        return pieces
    routed = contributions(node, mask, None, needed, lift) if op.routes else pieces
    return [
        (parent, masked(node, piece, g, mask, moved))
        for (parent, piece), (_, moved) in zip(pieces, routed, strict=True)
    ]


def _run_hooks(node: Node, g: Array, mask: Array) -> tuple[Array, Array]:
    before = g
    for hook in list(node.hooks or ()):
        g = hook(g)
    return g, mask if g is before or mask is None else mask | (g != 0)


def _take_shortcut(
    shortcut: Shortcut, loss: Node, wanted: Container[Node], bypassed: dict[Node, Array]
) -> tuple[Node, Array]:
    """Jumps from a loss over its sigmoids, and over any slices and reshapes on the way to them."""
    probabilities = loss.inputs[0]
    skipped, waiting = set(), [probabilities]
    while waiting:
        node = waiting.pop()
        if node not in skipped and node.op.routes:
            waiting += [x for x in node.inputs if type(x) is Node and x.requires_grad]
        skipped.add(node)
    if any(node.hooks for node in skipped):  # a hook may change what passes, so go the long way
        for node in skipped:
            node.op = node.op if node.op.routes else sigmoid_with_exact_slope
        return probabilities, shortcut.grad()
    if any(node in wanted for node in skipped):
        bypassed.update({node: bypassed.get(node) for node in skipped})
        accumulate(bypassed, probabilities, shortcut.grad())
    return loss.inputs[-1], shortcut.past


def _show(
    node: Node, bypassed: dict[Node, Array], wanted: Container[Node], lift: Lift | None
) -> Iterator[Found]:
    """Gives a node that was jumped over its gradient, and passes that on as far as the sigmoid."""
    g = bypassed.pop(node)
    g = g.total()[0] if type(g) is Parts else g
    if node in wanted:
        yield node, g, None
    if node.op is not None and node.op.routes:
        for parent, piece in contributions(node, g, None, bypassed, lift):
            accumulate(bypassed, parent, piece)
