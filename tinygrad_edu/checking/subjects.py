"""What is being checked, seen as a function from float64 arrays to one flat vector."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_edu.checking.report import Finding
from tinygrad_edu.checking.surroundings import Surroundings
from tinygrad_edu.nn.members import dotted
from tinygrad_edu.op import Array, Shape
from tinygrad_edu.tensor import Tensor
from tinygrad_edu.trees import rebuild

Point = list[Array]
"""A value for each variable: each input or parameter whose gradient is checked."""


class Leaf(NamedTuple):
    """One array or number among the arguments. `path` is its position, then its keys."""

    name: str
    path: tuple[Any, ...]
    value: Any


class BackwardError(Exception):
    """The backward pass raised the error that is this one's argument."""


class Subject(ABC):
    """A function, its claimed gradient, and the variables to check that gradient for."""

    def __init__(self, f: Any, inputs: Sequence[Any], surroundings: Surroundings) -> None:
        self.f, self.inputs, self.surroundings = f, inputs, surroundings
        self.argument_names = argument_names(f, len(inputs))
        self.given = list(_named_leaves(self.argument_names, inputs))
        self.data = {x.name: x.value.shape for x in self.given if _is_lone_array(x)}
        self.skipped: list[Leaf] = []
        self.shapes: list[Shape] = []  # of the outputs
        self.precision = self.gradient_precision = float(np.finfo(np.float64).eps)
        self.cost = 2000  # of a call, roughly, in elements touched

    def _choose(self, variables: list[Leaf]) -> None:
        self.variables, self.names = variables, [x.name for x in variables]
        self.point = [np.array(plain(x.value), np.float64, order="C") for x in variables]

    def _floats(self) -> list[Leaf]:
        """The arrays of floats among the inputs or, failing those, the Python floats."""
        arrays = [x for x in self.given if isinstance(x.value, Tensor | np.ndarray | np.generic)]
        floats = [x for x in arrays if x.value.dtype.kind == "f"]
        if any(getattr(x.value, "requires_grad", False) for x in floats):
            floats = [x for x in floats if getattr(x.value, "requires_grad", True)]
        return floats or [x for x in self.given if isinstance(x.value, float)]

    @abstractmethod
    def _forward(self, point: Point) -> list[Array]: ...

    @abstractmethod
    def _backward(self, point: Point, upstream: list[Array]) -> list[Array]: ...

    @abstractmethod
    def side_effects(self) -> Iterator[Finding]:
        """Faults other than a wrong number."""

    def start(self) -> Array:
        """The first call, which learns the outputs' shapes and what state a call changes."""
        self.surroundings.rewind()
        outputs = self._forward(self.point)
        self.surroundings.notice_changes()
        self.shapes = [out.shape for out in outputs]
        self.precision = coarsest(self.precision, outputs)
        self.cost += sum(x.size for x in self.point + outputs)
        return _flat(outputs)

    def outputs(self, point: Point) -> Array:
        self.surroundings.rewind()
        return _flat(self._forward(point))

    def gradients(self, point: Point, upstream: Array) -> list[Array]:
        """What the backward pass gives for each variable, whatever its shape, or None."""
        self.surroundings.rewind()
        grads = self._backward(point, self.split(upstream))
        self.gradient_precision = coarsest(max(self.precision, self.gradient_precision), grads)
        for i, (g, x) in enumerate(zip(grads, point, strict=True)):
            if g is not None:  # as in the engine, any one number fits any other
                shape = x.shape if g.size == x.size == 1 else g.shape
                grads[i] = np.array(g, np.float64, order="C").reshape(shape)
        return grads

    def split(self, flat: Array) -> list[Array]:
        """A flat vector as arrays in the shapes of the outputs."""
        pieces = np.split(flat, np.cumsum([math.prod(shape) for shape in self.shapes]))
        return [piece.reshape(shape) for piece, shape in zip(pieces, self.shapes, strict=False)]

    def _arguments(self, new: dict[tuple[Any, ...], Any]) -> list[Any]:
        """The inputs, with `new` values at some paths."""
        arguments = list(self.inputs)
        for position in {path[0] for path in new}:
            own = [new.get(x.path, x.value) for x in self.given if x.path[0] == position]
            arguments[position] = rebuild(arguments[position], own)
        return arguments


def argument_names(f: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(getattr(f, "forward", f)).parameters.values())
    except (TypeError, ValueError):  # some built-in functions have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [names[i] if i < len(names) else f"input {i}" for i in range(count)]


def _named_leaves(names: list[str], inputs: Sequence[Any]) -> Iterator[Leaf]:
    """The leaves of the arguments, in order. The entries of a lone dict go by their keys."""

    def walk(name: str, path: tuple[Any, ...], tree: Any) -> Iterator[Leaf]:
        if isinstance(tree, dict):
            for key, item in tree.items():
                yield from walk(dotted(name, key), (*path, key), item)
        elif isinstance(tree, list | tuple):
            for i, item in enumerate(tree):
                yield from walk(f"{name}[{i}]", (*path, i), item)
        elif tree is not None:
            yield Leaf(name, path, tree)

    lone = sum(isinstance(x, dict) for x in inputs) == 1
    for i, (name, x) in enumerate(zip(names, inputs, strict=True)):
        yield from walk("" if lone and isinstance(x, dict) else name, (i,), x)


def _is_lone_array(leaf: Leaf) -> bool:
    return len(leaf.path) == 1 and isinstance(leaf.value, Tensor | np.ndarray)


def plain(x: Any) -> Any:
    return np.asarray(x._value) if isinstance(x, Tensor) else x


def _flat(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.zeros(0), *map(np.ravel, arrays)], dtype=np.float64)


def coarsest(precision: float, arrays: Sequence[Any]) -> float:
    floats = [x.dtype for x in arrays if x is not None and x.dtype.kind == "f"]
    return max([precision, *(float(np.finfo(dtype).eps) for dtype in floats)])


def same(a: Any, b: Any) -> bool:
    """Whether `a`, if it is an array, has the elements of `b`."""
    return not isinstance(a, np.ndarray) or a.tobytes() == np.asarray(b).tobytes()


def changed(names: list[str], before: list[Any], after: list[Any], who: str) -> Iterator[Finding]:
    for name, old, new in zip(names, before, after, strict=False):
        if not same(old, new):
            remedy = "Work on a .copy(), or write a = a * b in place of a *= b."
            yield Finding(name, "mutation", f"{who} changes {name} in place. {remedy}")
