"""Adding up the contributions to one node's gradient, and tracking which elements were used."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinygrad_edu.graph import Node
from tinygrad_edu.op import Array, operand
from tinygrad_edu.ops.indexing import scatter_add
from tinygrad_edu.ops.logic import keep
from tinygrad_edu.ops.partial import Scattered, Selected, Shortcut
from tinygrad_edu.ops.reductions import aligned
from tinygrad_edu.ops.shape import broadcast, cast, sum_to


def fit(grad: Array, node: Node) -> Array:
    """`grad` in the node's shape and dtype."""
    if grad.shape != node.shape:
        grad = sum_to(grad, shape=node.shape)
    return grad if grad.dtype is node.dtype else cast(grad, dtype=node.dtype)


def masked(node: Node, piece: Array, g: Array, mask: Array, routed: Array) -> Array:
    """A rule's result `piece`, given that only the elements `mask` of the op's result were used.

    `routed` is what the same rule made of the mask itself, if the op only routes elements.
    """
    op = node.op
    assert op is not None
    if op.routes:
        used = routed.grad if isinstance(routed, Selected | Scattered) else routed
        used = used if used.dtype == np.bool_ else used != 0
        if isinstance(piece, Selected | Scattered):
            return replace(piece, mask=used)
        return Selected(piece, used)
    if op.reduces:
        mask = aligned(mask, piece, node.settings["axis"])
    elif not op.elementwise:
        return piece
    if isinstance(piece, Shortcut):
        return Shortcut(
            lambda: keep(piece.grad(), mask), masked(node, piece.past, g, mask, routed=None)
        )
    return Selected(piece if piece is g else keep(piece, mask), mask)


class Parts:
    """A gradient in the making, of which some contributions cover only some elements."""

    __slots__ = ("dense", "mask", "node", "scattered", "tracks_use")

    def __init__(self, node: Node, so_far: Array) -> None:
        self.node = node
        self.dense = so_far
        self.scattered: list[Scattered] = []
        self.mask: Array = None
        # The mask matters only while no contribution covers everything, and only to these ops.
        op = node.op
        passes_it_on = op is not None and (op.elementwise or op.routes or op.reduces)
        self.tracks_use = so_far is None and passes_it_on

    def add(self, piece: Array) -> None:
        if isinstance(piece, Scattered):
            self.scattered.append(piece)
            return
        if not isinstance(piece, Selected):
            self.tracks_use = False
        else:
            piece, mask = piece.grad, piece.mask
            if self.tracks_use:
                self._use(operand(mask), piece.shape)
        piece = fit(piece, self.node)
        self.dense = piece if self.dense is None else self.dense + piece

    def _use(self, mask: Array, shape: tuple[int, ...]) -> None:
        if mask.shape != shape:
            mask = broadcast(mask, shape=shape)
        if shape != self.node.shape:
            mask = sum_to(mask, shape=self.node.shape)  # a sum of booleans is "any"
        self.mask = mask if self.mask is None else self.mask | mask

    def total(self) -> tuple[Array, Array]:
        """The gradient, and the mask of used elements or None."""
        grad = self.dense
        if self.scattered:
            filled = self._scatter([part.grad for part in self.scattered])
            grad = filled if grad is None else grad + filled
            if self.tracks_use:
                masks = [
                    np.ones(part.grad.shape, np.bool_) if part.mask is None else part.mask
                    for part in self.scattered
                ]
                self._use(self._scatter(masks), self.node.shape)
        return grad, self.mask if self.tracks_use else None

    def _scatter(self, values: Sequence[Array]) -> Array:
        parts = self.scattered
        operands = [x for v, part in zip(values, parts, strict=True) for x in (v, *part.indices)]
        return scatter_add(*operands, keys=tuple([p.key for p in parts]), shape=self.node.shape)
