"""What is being checked, seen as a function from float64 arrays to one flat vector."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_edu.checking.report import Finding
from tinygrad_edu.checking.surroundings import Surroundings, joined
from tinygrad_edu.custom import CustomOp
from tinygrad_edu.graph import Node, ancestry
from tinygrad_edu.mistakes import real_array
from tinygrad_edu.nn import Module
from tinygrad_edu.op import Array, Shape
from tinygrad_edu.tensor import Tensor, as_tensor, gradients, wrap
from tinygrad_edu.trees import leaves, rebuild

Point = list[Array]
"""A value for each variable."""


class Leaf(NamedTuple):
    """One array or number among the arguments. `path` is its position, then its keys."""

    name: str
    path: tuple[Any, ...]
    value: Any


class BackwardError(Exception):
    """The backward pass gave no gradients to compare. The cause is what it raised."""


class Subject:
    """A function, its claimed gradient, and the variables to check that gradient for."""

    def __init__(
        self, f: Any, inputs: Sequence[Any], surroundings: Surroundings, chosen: list[Leaf]
    ) -> None:
        self.f, self.inputs, self.surroundings, self.chosen = f, inputs, surroundings, chosen
        self.names = [leaf.name for leaf in chosen]
        self.point: Point = [_values(leaf.value).astype(np.float64, order="C") for leaf in chosen]
        self.given = named_leaves(f, inputs)
        self.shapes: list[Shape] = []
        self.precision = self.gradient_precision = float(np.finfo(np.float64).eps)
        self.cost = 2000 + sum(x.size for x in self.point)  # of a call, in elements touched

    def _forward(self, point: Point) -> list[Array]:
        raise NotImplementedError

    def _backward(self, point: Point, upstream: list[Array]) -> list[Array]:
        raise NotImplementedError

    def side_effects(self) -> Iterator[Finding]:
        """Faults other than a wrong number."""
        raise NotImplementedError

    def start(self) -> Array:
        """The first call, which learns the outputs' shapes and what state a call changes."""
        self.surroundings.rewind()
        outputs = self._forward(self.point)
        self.surroundings.notice_changes()
        self.shapes = [out.shape for out in outputs]
        self.precision = _coarsest(self.precision, outputs)
        self.cost += sum(out.size for out in outputs)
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
        self.gradient_precision = _coarsest(max(self.precision, self.gradient_precision), known)
        return [None if g is None else np.array(g, np.float64, order="C") for g in grads]

    def split(self, flat: Array) -> list[Array]:
        """A flat vector as arrays in the shapes of the outputs."""
        ends = itertools.accumulate(math.prod(shape) for shape in self.shapes)
        pieces = np.split(flat, list(ends))
        return [piece.reshape(shape) for piece, shape in zip(pieces, self.shapes, strict=False)]

    def _arguments(self, values: Sequence[Any]) -> list[Any]:
        """The inputs, with `values` in the places of the variables."""
        new = {leaf.path: value for leaf, value in zip(self.chosen, values, strict=True)}
        arguments = list(self.inputs)
        for position in {path[0] for path in new if path}:
            own = [new.get(x.path, x.value) for x in self.given if x.path[0] == position]
            arguments[position] = rebuild(arguments[position], own)
        return arguments


class TensorFunction(Subject):
    """A function of Tensors, or a Module. Its parameters are variables too."""

    def __init__(
        self, f: Any, inputs: Sequence[Any], surroundings: Surroundings, parameters_too: bool = True
    ) -> None:
        chosen = [x._replace(value=as_tensor(x.value)) for x in _variables(f, inputs)]
        super().__init__(f, inputs, surroundings, chosen)
        self.passed = [x.value for x in chosen]
        self.tensors = list(self.passed)
        parameters = self._parameters() if parameters_too else []
        # A tensor that appears twice is one variable.
        variables = {id(x.value): x for x in reversed(chosen + parameters)}
        first = [variables[key] for key in dict.fromkeys(id(x.value) for x in chosen + parameters)]
        self.names, self.tensors = [x.name for x in first], [x.value for x in first]
        self.point = [_values(t).astype(np.float64, order="C") for t in self.tensors]
        self.cost = 2000 + sum(x.size for x in self.point)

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
        held = [(t, t._value, t._node, t._grad, t._logits, t._base) for t in self.tensors]
        try:
            for t, value in zip(self.tensors, point, strict=False):
                t._value, t._grad, t._logits, t._base = value.view(), None, None, None
            self.sources = [t._new_leaf(True) for t in self.tensors]
            outputs = self._results(self.f(*self._arguments(self.passed)))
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
        self.precision = _coarsest(self.precision, nodes)
        self.cost += sum(500 + math.prod(node.shape) for node in nodes)
        return super().start()

    def _forward(self, point: Point) -> list[Array]:
        return [t._value for t in self.call(point)]

    def _backward(self, point: Point, upstream: list[Array]) -> list[Array]:
        outputs = self.call(point)
        try:
            grads = self._pull(outputs, [wrap(u) for u in upstream], record=False)
        except Exception as error:
            raise BackwardError from error
        return [None if g is None else g._value for g in grads]

    def side_effects(self) -> Iterator[Finding]:
        self.outputs(self.point)
        passed = len(set(map(id, self.passed)))
        yield from _changed(self.names[:passed], self.point, self.left, "The function")


class Gradient(TensorFunction):
    """The backward pass of `inner`, as a function of its variables and of its upstream gradient."""

    def __init__(self, inner: TensorFunction, upstream: Array) -> None:
        Subject.__init__(self, inner.f, inner.inputs, inner.surroundings, [])
        self.inner, self.passed = inner, []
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


class ArrayOp(Subject):
    """A custom op, whose forward and backward are called directly so that nothing is hidden."""

    def __init__(
        self,
        op: CustomOp,
        inputs: Sequence[Any],
        surroundings: Surroundings,
        options: dict[str, Any] | None = None,
    ) -> None:
        chosen = [x for x in _variables(op, inputs) if len(x.path) == 1]
        super().__init__(op, inputs, surroundings, chosen)
        self.options = options or {}

    def _copies(self, point: Point) -> list[Any]:
        return [_own(x) for x in self._arguments(point)]

    def start(self) -> Array:
        self.surroundings.rewind()
        self.f(*self._arguments(self.point), **self.options)  # it says if forward is malformed
        self.surroundings.notice_changes()
        return super().start()

    def _forward(self, point: Point) -> list[Array]:
        return [real_array(self.f.forward(*self._copies(point), **self.options)[0])]

    def _backward(self, point: Point, upstream: list[Array]) -> list[Array]:
        _, cache = self.f.forward(*self._copies(point), **self.options)
        return self.pull(upstream[0].copy(), cache)

    def pull(self, dout: Array, cache: Any) -> list[Array]:
        try:
            result = self.f.backward(dout, cache)
            grads = result if isinstance(result, tuple | list) else [result]
            if len(grads) > len(self.inputs):
                raise ValueError(
                    f"it returned {len(grads)} gradients for {len(self.inputs)} input(s). Return "
                    "one for each, in order."
                )
            return [_gradient_at(grads, x.path, x.name) for x in self.chosen]
        except Exception as error:
            raise BackwardError from error

    def disturbed_by(self, other: "ArrayOp") -> bool:
        """Whether running another forward before this backward changes the gradients."""
        grads = []
        for between in [], [other]:
            self.surroundings.rewind()
            out, cache = self.f.forward(*self._copies(self.point), **self.options)
            for op in between:
                op._forward(op.point)
            try:
                grads.append(self.pull(np.ones(np.shape(out)), cache))
            except BackwardError:
                return True
        return not all(map(_same, *grads))

    def side_effects(self) -> Iterator[Finding]:
        self.surroundings.rewind()
        names, before = argument_names(self.f, len(self.inputs)), self._copies(self.point)
        arguments = self._copies(self.point)
        out, cache = self.f.forward(*arguments, **self.options)
        yield from _changed(names, before, arguments, "forward")

        dout = np.random.default_rng(0).uniform(-1, 1, np.shape(out))
        names, arguments = [*names, "dout", "the output"], [*arguments, dout.copy(), out]
        before, cached = [_own(x) for x in arguments], [_own(x) for x in leaves(cache)]
        first = self.pull(arguments[-2], cache)
        changes = list(_changed(names, before, arguments, "backward"))
        yield from changes
        if not changes and not all(map(_same, first, self.pull(dout, cache))):
            if all(map(_same, cached, leaves(cache))):
                yield Finding(
                    None,
                    "state",
                    "backward gives another result when called again with the same arguments. If "
                    "it draws random numbers, keep those of forward in the cache; if it adds into "
                    "an array that outlives the call, start from zeros each time.",
                )
            else:
                yield Finding(
                    None,
                    "mutation",
                    "backward changes its cache in place, so a second backward pass goes wrong. "
                    "Work on a .copy().",
                )


class ArrayCost(Subject):
    """A cost written in NumPy, and a function of the same arguments that gives its gradients."""

    def __init__(
        self, f: Any, inputs: Sequence[Any], surroundings: Surroundings, gradient: Any
    ) -> None:
        chosen = _variables(f, inputs)
        parameters = [x for x in chosen if isinstance(inputs[x.path[0]], dict)]
        super().__init__(f, inputs, surroundings, parameters or chosen)
        self.gradient = gradient

    def _call(self, function: Callable[..., Any], point: Point) -> Any:
        self.left = [x.copy() for x in point]
        return function(*self._arguments(self.left))

    def _forward(self, point: Point) -> list[Array]:
        cost = self._call(self.f, point)
        if isinstance(cost, tuple | list | dict | None) or np.size(cost) != 1:
            raise TypeError(
                "With gradient=, the function must return the cost alone, as one number. To check "
                "a layer, pass tg.custom_op(forward, backward) and no gradient=."
            )
        return [real_array(_values(cost)).reshape(())]

    def _backward(self, point: Point, upstream: list[Array]) -> list[Array]:
        try:
            result = self._call(self.gradient, point)
            alone = len({x.path[0] for x in self.chosen}) == 1
            # The gradient of one argument may come by itself, or in a tuple with a place for each.
            by_position = isinstance(result, tuple | list) and not (
                alone and isinstance(self.inputs[self.chosen[0].path[0]], tuple | list)
            )
            paths = [x.path if by_position else x.path[1:] for x in self.chosen]
            grads = [_gradient_at(result, *pair) for pair in zip(paths, self.names, strict=True)]
        except Exception as error:
            raise BackwardError from error
        return [None if g is None else g * upstream[0].astype(_floating(g)) for g in grads]

    def side_effects(self) -> Iterator[Finding]:
        self.outputs(self.point)
        changes = list(_changed(self.names, self.point, self.left, "The cost function"))
        self.gradients(self.point, np.ones(1))
        yield from changes or _changed(self.names, self.point, self.left, "The gradient function")


def _gradient_at(result: Any, path: tuple[Any, ...], name: str) -> Array:
    """The gradient at `path` in what a backward returned. A dict may call W's gradient dW."""
    for key in path or [name] * isinstance(result, dict):
        if isinstance(result, dict):
            result = result.get(f"d{key}", result.get(key))
        elif isinstance(result, tuple | list) and isinstance(key, int):
            result = result[key] if key < len(result) else None
        elif result is not None:
            raise TypeError(f"it returned a {type(result).__name__}, with no gradient for {name}.")
    return None if result is None else real_array(_values(result))


def argument_names(f: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(getattr(f, "forward", f)).parameters.values())
    except (TypeError, ValueError):  # some built-in functions have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"input {i}" for i in range(count)]


def named_leaves(f: Any, inputs: Sequence[Any]) -> list[Leaf]:
    """The leaves of the arguments, in order. The entries of a lone dict go by their keys."""

    def walk(name: str, path: tuple[Any, ...], tree: Any) -> Iterator[Leaf]:
        if isinstance(tree, dict):
            for key, item in tree.items():
                yield from walk(joined(name, key), (*path, key), item)
        elif isinstance(tree, list | tuple):
            for i, item in enumerate(tree):
                yield from walk(f"{name}[{i}]", (*path, i), item)
        elif tree is not None:
            yield Leaf(name, path, tree)

    lone = sum(isinstance(x, dict) for x in inputs) == 1
    names = argument_names(f, len(inputs))
    return [
        leaf
        for i, (name, x) in enumerate(zip(names, inputs, strict=True))
        for leaf in walk("" if lone and isinstance(x, dict) else name, (i,), x)
    ]


def _variables(f: Any, inputs: Sequence[Any]) -> list[Leaf]:
    """The floating-point arrays among the inputs or, failing those, the Python floats."""
    given = named_leaves(f, inputs)
    numbers = [x for x in given if isinstance(x.value, Tensor | np.ndarray | np.generic)]
    floats = [x for x in numbers if _values(x.value).dtype.kind == "f"]
    if any(isinstance(x.value, Tensor) and x.value.requires_grad for x in floats):
        floats = [x for x in floats if getattr(x.value, "requires_grad", True)]
    return floats or [x for x in given if isinstance(x.value, float)]


def _values(x: Any) -> Array:
    return np.asarray(x._value) if isinstance(x, Tensor) else real_array(x, copy=None)


def _own(x: Any) -> Any:
    """A copy of `x` that the user's code may write to, if it is an array."""
    return np.array(_values(x)) if isinstance(x, Tensor | np.ndarray) else x


def _flat(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.zeros(0), *map(np.ravel, arrays)], dtype=np.float64)


def _floating(x: Array) -> Any:
    return x.dtype if x.dtype.kind == "f" else np.float64


def _coarsest(precision: float, arrays: Sequence[Any]) -> float:
    return max([precision, *(float(np.finfo(_floating(x)).eps) for x in arrays)])


def _same(a: Any, b: Any) -> bool:
    return not isinstance(a, np.ndarray) or np.array_equal(a, b, equal_nan=True)


def _changed(names: list[str], before: list[Any], after: list[Any], who: str) -> Iterator[Finding]:
    for name, old, new in zip(names, before, after, strict=False):
        if not _same(old, new):
            yield Finding(
                name,
                "mutation",
                f"{who} changes {name} in place. Work on a .copy(), or write a = a * b in place "
                "of a *= b.",
            )
