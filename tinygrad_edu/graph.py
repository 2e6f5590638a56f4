"""The graph: its nodes, their order, and the switch that says whether to record it."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tinygrad_edu.op import Array, Op, Settings, Shape

_serials = itertools.count()
by_serial = attrgetter("serial")


class Node:
    """One value in the graph, and how it was made.

    op, inputs, settings  the call that made it; `op` is None for a leaf. An input is a Node or
                          a plain number. With `shape` and `dtype`, this is the skeleton.
    values, out           the arrays that went in and came out, until `backward` releases them
    owner                 a weak reference to the Tensor, so that no cycle forms
    serial                the order of creation: a node is always younger than its inputs
    recipe                for a leaf, how it was computed without a gradient, as in `1 - Y`
    scope                 the module call that it was made in
    line                  the user's (file, line), noted if it made NaN or inf
    """

    __slots__ = (  # noqa: RUF023
        "op", "inputs", "settings", "shape", "dtype", "requires_grad", "values", "out",
        "owner", "serial", "name", "hooks", "recipe", "scope", "line", "__weakref__",
    )  # fmt: skip

    def __init__(
        self,
        out: Array,
        requires_grad: bool = False,
        op: Op | None = None,
        inputs: tuple[Any, ...] = (),
        values: Sequence[Array] | None = None,
        settings: Settings = {},  # noqa: B006 - never written to
        scope: Scope | None = None,
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.settings = settings
        self.shape: Shape = out.shape
        self.dtype: np.dtype[Any] = out.dtype
        self.requires_grad = requires_grad
        self.values = values
        self.out: Array = None if op is None else out
        self.owner: Callable[[], Any] = nobody
        self.serial = next(_serials)
        self.name: str | None = None
        self.hooks: list[Callable[[Array], Array]] | None = None
        self.recipe: Recipe | None = None
        self.scope = scope
        self.line: tuple[str, int] | None = None

    @property
    def released(self) -> bool:
        return self.op is not None and self.values is None


def nobody() -> None:
    """The owner of a node that no Tensor stands for."""


class Recipe(NamedTuple):
    """How a gradient-free value was computed, kept only so that it can be named and explained.

    It holds no arrays, refers to nodes of a graph weakly, and reaches back only a few ops, so a
    gradient-free loop does not pile up history.
    """

    op: Op
    inputs: tuple[Any, ...]
    settings: Settings
    depth: int


MAX_RECIPE_DEPTH = 6


def recipe_for(op: Op, inputs: Sequence[Any], settings: Settings) -> Recipe | None:
    depth = 1 + max([x.recipe.depth for x in inputs if type(x) is Node and x.recipe], default=0)
    if depth > MAX_RECIPE_DEPTH or op.impure:
        return None
    held = [weakref.ref(x) if type(x) is Node and x.requires_grad else x for x in inputs]
    return Recipe(op, tuple(held), settings, depth)


def ancestry(roots: Iterable[Node], since: int = 0) -> list[Node]:
    """The nodes that need a gradient and lead to `roots`, inputs before their results.

    Nodes with a serial below `since` are listed, but not what lies behind them.
    """
    seen = {root for root in roots if root.requires_grad}
    found = list(seen)
    for node in found:  # the list grows as it is read, in place of recursion
        if node.serial >= since:
            for parent in node.inputs:
                if type(parent) is Node and parent.requires_grad and parent not in seen:
                    seen.add(parent)
                    found.append(parent)
    found.sort(key=by_serial)
    return found


last_inputs: dict[weakref.ref[Node], dict[Node, Array]] = {}
"""The leaf values of the graph released last, while its root lives, so `draw` can run it again."""


def release(nodes: Sequence[Node]) -> None:
    """Lets go of the arrays that `nodes` saved, and keeps their skeleton and scalar results."""
    leaves = {}
    for node in nodes:
        if (values := node.values) is not None:
            i = 0
            for parent in node.inputs:
                if type(parent) is Node and parent.op is None:
                    leaves[parent] = values[i]
                i += 1  # noqa: SIM113 - enumerate would add a third to this loop's time
            node.values = node.hooks = None
            if node.shape:
                node.out = None
            if "cache" in node.settings:
                node.settings["cache"].clear()
    last_inputs.clear()
    if leaves:
        last_inputs[weakref.ref(nodes[-1], _forget_inputs)] = leaves


def _forget_inputs(root: weakref.ref[Node]) -> None:
    last_inputs.pop(root, None)


class Scope:
    """One call of a module, inside the call `parent`."""

    __slots__ = ("kind", "module", "parent")

    def __init__(self, module: object, parent: Scope | None) -> None:
        self.kind = type(module).__name__
        self.module = weakref.ref(module)
        self.parent = parent


class Observer:
    """Something that sees every op on Tensors, those of the backward pass too."""

    def saw(
        self, op: Op, operands: Sequence[Any], values: list[Array], settings: Settings, out: Array
    ) -> Array:
        """Called after each forward. Returns the array to use as the result."""
        return out

    def stand_in(self, tensor: Any, how: str) -> Any:
        """What `.item()` or `.numpy()` gives in place of the values, or None for the values."""

    def read(self, tensor: Any, how: str) -> None:
        """Called when a Tensor's value leaves for Python, as in `.item()` or `if t > 0`."""

    def deliver(self, tensor: Any, given: Sequence[Any]) -> Any:
        """What a transform such as `grad` returns for `tensor`, having been `given` these."""
        return tensor

    def index(self, tensor: Any, where: Any) -> Any:
        """What to index `tensor` with, in place of `where`."""
        return where

    def must_be_finite(self, arrays: Sequence[Array]) -> None:
        """Called after a backward pass, with the cost and gradients that it tests for NaN."""


class Mode(NamedTuple):
    recording: bool = True
    strict: bool = False
    observer: Observer | None = None
    scope: Scope | None = None


# Each thread and each asyncio task has its own.
mode: ContextVar[Mode] = ContextVar("mode", default=Mode())  # noqa: B039


@contextmanager
def switched(**changes: Any) -> Iterator[None]:
    """Changes the named fields of the mode for the length of a block."""
    token = mode.set(mode.get()._replace(**changes))
    try:
        yield
    finally:
        mode.reset(token)
