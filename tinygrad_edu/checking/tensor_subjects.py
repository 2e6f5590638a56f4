"""Subjects whose backward pass is the engine's: functions of Tensors, and their gradients."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tinygrad_edu.checking.arguments import Leaf, variables
from tinygrad_edu.checking.report import Finding
from tinygrad_edu.checking.subjects import BackwardError, Point, Subject, changed, coarsest
from tinygrad_edu.checking.surroundings import Surroundings
from tinygrad_edu.graph import Node, ancestry
from tinygrad_edu.nn import Module
from tinygrad_edu.op import Array
from tinygrad_edu.tensor import Tensor, as_tensor, gradients, wrap
from tinygrad_edu.trees import leaves


class TensorFunction(Subject):
    """A function of Tensors, or a Module. Its parameters are variables too."""

    def __init__(
        self, f: Any, inputs: Sequence[Any], surroundings: Surroundings, parameters_too: bool = True
    ) -> None:
        self.tensors: list[Tensor] = []
        chosen = [x._replace(value=as_tensor(x.value)) for x in variables(f, inputs)]
        super().__init__(f, inputs, surroundings, chosen)
        self.passed = len(self.tensors)
        for parameter in self._parameters() if parameters_too else ():
            self._add(parameter)

    def _add(self, variable: Leaf) -> None:
        if not any(t is variable.value for t in self.tensors):  # given twice, it is one variable
            self.tensors.append(variable.value)
            super()._add(variable)

    def _parameters(self) -> list[Leaf]:
        """Those of f itself, and of the modules and tensors that it reaches and uses."""
        learners = self.surroundings.learners
        if not learners:
            return []
        used = set(ancestry(t._node for t in self.call(self.point) if t._node))
        self.surroundings.notice_changes()
        self.surroundings.rewind()
        found = []
        for name, learner in learners.items():
            members = learner.named_parameters(name) if isinstance(learner, Module) else []
            named = [(name, learner)] if isinstance(learner, Tensor) else list(members)
            if not name or not self.chosen or any(t._node in used for _, t in named):
                found += [Leaf(path, (), t) for path, t in named if t.requires_grad]
        return found

    def call(self, point: Point) -> list[Tensor]:
        """Runs f, and leaves the variables' nodes in `self.sources`."""
        # The tensors themselves take the values, so that a closure over them sees the change. Each
        # gets a fresh node, which has no hooks and no history.
        held: list[Any] = [
            (t, t._value, t._node, t._grad, t._logits, t._base) for t in self.tensors
        ]
        try:
            for t, value in zip(self.tensors, point, strict=False):
                t._value, t._grad, t._logits, t._base = value.view(), None, None, None
            self.sources = [t._new_leaf(True) for t in self.tensors]
            outputs = self._results(self.f(*self._arguments([x.value for x in self.chosen])))
            self.left = [t._value for t in self.tensors]
            return outputs
        finally:
            for t, *state in held:
                t._value, t._node, t._grad, t._logits, t._base = state

    def _results(self, result: Any) -> list[Tensor]:
        outputs = [as_tensor(x) for x in leaves(result) if not isinstance(x, str)]
        return [wrap(t._value, t._node) for t in outputs if t.dtype.kind == "f"]

    def graph(self, outputs: Sequence[Tensor]) -> list[Node]:
        """The nodes between the variables and `outputs`, of the last call."""
        since = self.sources[0].serial if self.sources else 0
        dependent = dict.fromkeys(self.sources)
        for node in ancestry([t._node for t in outputs if t._node], since):
            if any(parent in dependent for parent in node.inputs):
                dependent[node] = None
        return list(dependent)

    def _pull(self, outputs: list[Tensor], upstream: list[Tensor], record: bool) -> list[Any]:
        nodes = self.graph(outputs)
        inside = set(nodes)
        pairs = [(t, u) for t, u in zip(outputs, upstream, strict=True) if t._node in inside]
        finite = [np.isfinite(t._value) for t, _ in pairs]
        used = None if all(mask.all() for mask in finite) else finite
        seeds = [(t._node, u) for t, u in pairs if t._node]
        found = gradients(nodes, seeds, set(self.sources), record, used)
        return [found.get(node) for node in self.sources]

    def start(self) -> Array:
        self.surroundings.rewind()
        nodes = self.graph(self.call(self.point))
        self.surroundings.notice_changes()
        self.precision = coarsest(self.precision, nodes)
        self.cost += sum(500 + math.prod(node.shape) for node in nodes)
        return super().start()

    def _forward(self, point: Point) -> list[Array]:
        return [t._value for t in self.call(point)]

    def _backward(self, point: Point, upstream: list[Array]) -> list[Array]:
        outputs = self.call(point)
        try:
            grads = self._pull(outputs, [wrap(u) for u in upstream], record=False)
        except Exception as error:
            raise BackwardError(error) from error
        return [None if g is None else g._value for g in grads]

    def side_effects(self) -> Iterator[Finding]:
        self.outputs(self.point)
        yield from changed(self.names[: self.passed], self.point, self.left, "The function")


class Gradient(TensorFunction):
    """The backward pass of `inner`, as a function of its variables and of its upstream gradient."""

    def __init__(self, inner: TensorFunction, upstream: Array) -> None:
        Subject.__init__(self, inner.f, inner.inputs, inner.surroundings, [])
        self.inner, self.passed = inner, 0
        parts = inner.split(upstream)
        self.point = inner.point + parts
        count = sum(name.startswith("upstream") for name in inner.names)
        self.names = inner.names + [f"upstream {count + i}" for i in range(len(parts))]
        self.left = self.point

    def call(self, point: Point) -> list[Tensor]:
        count = len(self.inner.point)
        outputs = self.inner.call(point[:count])
        upstream = [wrap(u) for u in point[count:]]
        self.sources = self.inner.sources + [u._new_leaf(True) for u in upstream]
        grads = self.inner._pull(outputs, upstream, record=True)
        return [
            wrap(np.zeros(x.shape)) if g is None else g for g, x in zip(grads, point, strict=False)
        ]
