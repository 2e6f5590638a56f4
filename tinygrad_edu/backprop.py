"""The reverse sweep: the chain rule, applied from the cost back to the leaves."""

from collections.abc import Callable, Container, Generator, Iterator, Sequence
from typing import TypeAlias

from tinygrad_edu.accumulation import Parts, fit, masked
from tinygrad_edu.graph import Node
from tinygrad_edu.op import Array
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

    for node in reversed(nodes):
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
                parent, piece = yield from _take_shortcut(piece, node, wanted, lift)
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
        (parent, masked(op, piece, g, mask, moved))
        for (parent, piece), (_, moved) in zip(pieces, routed, strict=True)
    ]


def _run_hooks(node: Node, g: Array, mask: Array) -> tuple[Array, Array]:
    before = g
    for hook in list(node.hooks or ()):
        g = hook(g)
    return g, mask if g is before else None


def _take_shortcut(
    shortcut: Shortcut, node: Node, wanted: Container[Node], lift: Lift | None
) -> Generator[Found, None, tuple[Node, Array]]:
    """Jumps over a sigmoid, and shows the tensors jumped over their gradients on the way."""
    path = [skipped := node.inputs[0]]
    while skipped.op.view:
        path.append(skipped := skipped.inputs[0])
    watched = False
    for skipped in path:
        if skipped.hooks:  # a hook may change what passes through
            return path[0], shortcut.grad()
        watched = watched or skipped in wanted
    if watched:
        grads: dict[Node, Array] = dict.fromkeys(path)
        accumulate(grads, path[0], shortcut.grad())
        for skipped in path:
            g = grads.pop(skipped)
            g = g.total()[0] if type(g) is Parts else g
            if skipped in wanted:
                yield skipped, g, None
            for parent, piece in contributions(skipped, g, None, grads, lift) if grads else ():
                accumulate(grads, parent, piece)
    return node.inputs[-1], shortcut.past
