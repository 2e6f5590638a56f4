"""What is being checked, seen as a function from float64 arrays to one flat vector."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tinygrad_edu.checking.arguments import Leaf, named_leaves, values_of
from tinygrad_edu.checking.report import Finding
from tinygrad_edu.checking.surroundings import Surroundings
from tinygrad_edu.op import Array, Shape
from tinygrad_edu.trees import rebuild

Point = list[Array]
"""A value for each variable."""


class BackwardError(Exception):
    """The backward pass raised `original`, and so gave no gradients to compare."""

    def __init__(self, original: Exception) -> None:
        self.original = original


class Subject(ABC):
    """A function, its claimed gradient, and the variables to check that gradient for."""

    scales_afterwards = False
    """Whether the user's backward never sees the upstream gradient, which is applied for it."""

    def __init__(
        self, f: Any, inputs: Sequence[Any], surroundings: Surroundings, chosen: list[Leaf]
    ) -> None:
        self.f, self.inputs, self.surroundings, self.chosen = f, inputs, surroundings, chosen
        self.names: list[str] = []
        self.point: Point = []
        self.given = named_leaves(f, inputs)
        self.shapes: list[Shape] = []
        self.precision = self.gradient_precision = float(np.finfo(np.float64).eps)
        self.cost = 2000  # of a call, roughly, in elements touched
        for leaf in chosen:
            self._add(leaf)

    def _add(self, variable: Leaf) -> None:
        self.names.append(variable.name)
        self.point.append(values_of(variable.value).astype(np.float64, order="C"))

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
        self.surroundings.notice_changes()
        known = [g for g in grads if g is not None]
        self.gradient_precision = coarsest(max(self.precision, self.gradient_precision), known)
        return [None if g is None else np.array(g, np.float64, order="C") for g in grads]

    def split(self, flat: Array) -> list[Array]:
        """A flat vector as arrays in the shapes of the outputs."""
        ends = itertools.accumulate(math.prod(shape) for shape in self.shapes)
        pieces = np.split(flat, list(ends))
        return [piece.reshape(shape) for piece, shape in zip(pieces, self.shapes, strict=False)]

    def data_shapes(self) -> dict[str, Shape]:
        """The shapes of the arrays among the arguments, leaving out those in dicts and lists."""
        alone = [x for x in self.given if len(x.path) == 1]
        return {x.name: x.value.shape for x in alone if getattr(x.value, "ndim", 0)}

    def _arguments(self, values: Sequence[Any]) -> list[Any]:
        """The inputs, with `values` in the places of the variables."""
        new = {leaf.path: value for leaf, value in zip(self.chosen, values, strict=True)}
        arguments = list(self.inputs)
        for position in {path[0] for path in new if path}:
            own = [new.get(x.path, x.value) for x in self.given if x.path[0] == position]
            arguments[position] = rebuild(arguments[position], own)
        return arguments


def _flat(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.zeros(0), *map(np.ravel, arrays)], dtype=np.float64)


def floating(x: Array) -> Any:
    return x.dtype if x.dtype.kind == "f" else np.float64


def coarsest(precision: float, arrays: Sequence[Any]) -> float:
    return max([precision, *(float(np.finfo(floating(x)).eps) for x in arrays)])


def same(a: Any, b: Any) -> bool:
    return not isinstance(a, np.ndarray) or np.array_equal(a, b, equal_nan=True)


def changed(names: list[str], before: list[Any], after: list[Any], who: str) -> Iterator[Finding]:
    for name, old, new in zip(names, before, after, strict=False):
        if not same(old, new):
            yield Finding(
                name,
                "mutation",
                f"{who} changes {name} in place. Work on a .copy(), or write a = a * b in place "
                "of a *= b.",
            )
