"""Subjects whose backward pass is the engine's: functions of Tensors, and their gradients."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tinygrad_edu.checking.report import Finding
from tinygrad_edu.checking.subjects import BackwardError, Leaf, Point, Subject, changed, coarsest
from tinygrad_edu.checking.surroundings import Surroundings
from tinygrad_edu.graph import Node, ancestry
from tinygrad_edu.nn import Module
from tinygrad_edu.op import Array
from tinygrad_edu.tensor import Tensor, as_tensor, gradients, wrap
from tinygrad_edu.trees import leaves


class TensorFunction(Subject):
    """A function of Tensors, or a Module. The parameters that it uses are variables too."""

    def __init__(self, f: Any, inputs: Sequence[Any], surroundings: Surroundings) -> None:
        super().__init__(f, inputs, surroundings)
        passed = [x._replace(value=as_tensor(x.value)) for x in self._floats()]
        self.passed = {x.path: x.value for x in passed}
        self._choose(_distinct(passed))

    def add_parameters(self) -> None:
        """Adds those of f itself, and of the modules and tensors that it reaches and uses."""
        used = set(ancestry(t._node for t in self.call(self.point) if t._node))
        self.surroundings.notice_changes()
        self.surroundings.rewind()
        found = []
        for name, thing in self.surroundings.reached:
            named = [(name, thing)] if isinstance(thing, Tensor) and thing.is_leaf else []
            named += thing.named_parameters(name) if isinstance(thing, Module) else []
            if thing is self.f or not self.passed or any(t._node in used for _, t in named):
                found += [Leaf(path, (), t) for path, t in named if t.requires_grad]
        self._choose(_distinct(self.variables + found))

    def call(self, point: Point) -> list[Tensor]:
        """Runs f. Leaves the variables' nodes in `sources`, and their last values in `left`."""
        # The tensors themselves take the values, so that a closure over them sees the change. Each
        # gets a fresh node, which has no hooks and no history.
        tensors = [x.value for x in self.variables]
        held = [(t, t._value, t._node, t._grad, t._logits, t._base) for t in tensors]
        try:
            for t, value in zip(tensors, point, strict=True):
                t._value, t._grad, t._logits, t._base = value.view(), None, None, None
            self.sources: list[Node] = [t._new_leaf(True) for t in tensors]
            results = leaves(self.f(*self._arguments(self.passed)))
            outputs = [as_tensor(x) for x in results if not isinstance(x, str)]
            self.left = [t._value for t in tensors]
            return [wrap(t._value, t._node) for t in outputs if t.dtype.kind == "f"]
        finally:
            for t, *state in held:
                t._value, t._node, t._grad, t._logits, t._base = state

    def graph(self, outputs: Sequence[Tensor]) -> list[Node]:
        """The nodes between the variables and `outputs`, of the last call."""
        since = self.sources[0].serial if self.sources else 0
        dependent = dict.fromkeys(self.sources)
        for node in ancestry([t._node for t in outputs if t._node], since):
            if any(parent in dependent for parent in node.inputs):
                dependent[node] = None
        return list(dependent)

    def pull(self, outputs: list[Tensor], upstream: list[Tensor], record: bool) -> list[Any]:
        nodes = self.graph(outputs)
        inside = set(nodes)
        pairs = [(t, u) for t, u in zip(outputs, upstream, strict=True) if t._node in inside]
        finite = [np.isfinite(t._value) for t, _ in pairs]
        used = None if all(mask.all() for mask in finite) else finite
        seeds = [(t._node, u) for t, u in pairs if t._node]
        found = gradients(nodes, seeds, set(self.sources), record, used)
        return [found.get(node) for node in self.sources]

    def start(self) -> Array:
        base = super().start()
        self.surroundings.rewind()
        nodes = self.graph(self.call(self.point))
        self.precision = coarsest(self.precision, nodes)
        self.cost += sum(500 + math.prod(node.shape) for node in nodes)
        return base

    def _forward(self, point: Point) -> list[Array]:
        return [t._value for t in self.call(point)]

    def _backward(self, point: Point, upstream: list[Array]) -> list[Array]:
        outputs = self.call(point)
        try:
            grads = self.pull(outputs, [wrap(u) for u in upstream], record=False)
        except Exception as error:
            raise BackwardError(error) from error
        return [None if g is None else g._value for g in grads]

    def side_effects(self) -> Iterator[Finding]:
        self.outputs(self.point)
        names = [x.name for x in self.variables if x.path]
        yield from changed(names, self.point, self.left, "The function")


def _distinct(variables: list[Leaf]) -> list[Leaf]:
    """A tensor that is met twice is one variable."""
    first: dict[int, Leaf] = {}
    for x in variables:
        first.setdefault(id(x.value), x)
    return list(first.values())


class Gradient(TensorFunction):
    """The backward pass of `inner`, as a function of its variables and of its upstream gradient."""

    def __init__(self, inner: TensorFunction, upstream: Array) -> None:
        Subject.__init__(self, inner.f, inner.inputs, inner.surroundings)
        self.inner, self.variables, self.left = inner, [], []
        self.point = inner.point + inner.split(upstream)
        self.names = inner.names + [f"dout {i}" for i in range(len(inner.shapes))]

    def call(self, point: Point) -> list[Tensor]:
        count = len(self.inner.point)
        outputs = self.inner.call(point[:count])
        upstream = [wrap(u) for u in point[count:]]
        self.sources = self.inner.sources + [u._new_leaf(True) for u in upstream]
        pairs = zip(self.inner.pull(outputs, upstream, record=True), point[:count], strict=False)
        return [wrap(np.zeros(x.shape)) if g is None else g for g, x in pairs]
