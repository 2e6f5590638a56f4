"""Subjects whose backward pass is handwritten on plain arrays: custom ops, and NumPy costs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tinygrad_edu.checking.report import Finding
from tinygrad_edu.checking.subjects import BackwardError, Leaf, Point, Subject, changed, plain, same
from tinygrad_edu.checking.surroundings import Surroundings
from tinygrad_edu.mistakes import real_array
from tinygrad_edu.op import Array
from tinygrad_edu.tensor import Tensor
from tinygrad_edu.trees import leaves, map_leaves

_UNREPEATABLE = (
    "backward gives another result when called again with the same arguments. If it draws random "
    "numbers, keep those of forward in the cache; if it adds into an array that outlives the call, "
    "start from zeros each time."
)
_CACHE_CHANGED = (
    "backward changes its cache in place, so a second backward pass goes wrong. Work on a .copy()."
)


class ArrayOp(Subject):
    """A custom op, whose forward and backward are called directly so that nothing is hidden."""

    def __init__(
        self, op: Any, inputs: Sequence[Any], surroundings: Surroundings, options: dict[str, Any]
    ) -> None:
        super().__init__(op, inputs, surroundings)
        self.options = options
        self._choose([x for x in self._floats() if len(x.path) == 1])

    def add_other_numbers(self) -> None:
        """Adds the Python floats and the arrays of integers that backward gives a gradient."""
        floats = {x.path for x in self.variables}
        numbers = [x for x in self.given if x.path in floats or _could_vary(x)]
        if len(numbers) > len(floats):
            out, cache = self.run(self.copies(self.point))
            self.variables = numbers
            try:
                grads = self.pull(np.random.default_rng(0).uniform(1, 2, out.shape), cache)
            except BackwardError:  # it is reported when the check meets it again
                grads = [None] * len(numbers)
            self.surroundings.notice_changes()
            pairs = zip(numbers, grads, strict=True)
            self._choose([x for x, g in pairs if x.path in floats or np.any(g)])

    def copies(self, point: Point) -> list[Any]:
        """Arguments that the user's code may write to."""
        arrays = {x.path: x.value for x in self.given if isinstance(x.value, Tensor | np.ndarray)}
        arrays |= {x.path: value for x, value in zip(self.variables, point, strict=True)}
        return self._arguments({path: copied(value) for path, value in arrays.items()})

    def run(self, arguments: list[Any]) -> tuple[Array, Any]:
        result = self.f.forward(*arguments, **self.options)
        if not isinstance(result, tuple) or len(result) != 2 or isinstance(result[0], tuple):
            self.f(*arguments, **self.options)  # the op says what forward must return
        return real_array(result[0], copy=None), result[1]

    def _by_position(self, dout: Array, cache: Any) -> Sequence[Any]:
        result = self.f.backward(dout, cache)
        return result if isinstance(result, tuple | list) else [result]

    def pull(self, dout: Array, cache: Any) -> list[Array]:
        """The gradient that backward returns for each variable."""
        try:
            grads = self._by_position(dout, cache)
            if len(grads) > len(self.inputs):
                raise ValueError(
                    f"it returned {len(grads)} gradients for {len(self.inputs)} input(s). Return "
                    "one for each, in order."
                )
            return [_gradient_at(grads, x.path) for x in self.variables]
        except Exception as error:
            raise BackwardError(error) from error

    def _forward(self, point: Point) -> list[Array]:
        return [self.run(self.copies(point))[0]]

    def _backward(self, point: Point, upstream: list[Array]) -> list[Array]:
        return self.pull(upstream[0].copy(), self.run(self.copies(point))[1])

    def side_effects(self) -> Iterator[Finding]:
        self.surroundings.rewind()
        names, arguments = [x.name for x in self.given], self.copies(self.point)
        out, cache = self.run(arguments)
        yield from changed(names, leaves(self.copies(self.point)), leaves(arguments), "forward")

        dout = np.random.default_rng(0).uniform(-1, 1, out.shape)
        names, arrays = ["dout", "the output", *names], [dout.copy(), out, *leaves(arguments)]
        before, cached = [copied(x) for x in arrays], [copied(x) for x in leaves(cache)]
        first = [copied(g) for g in self.pull(arrays[0], cache)]
        self.surroundings.notice_changes()
        changes = list(changed(names, before, arrays, "backward"))
        yield from changes
        intact = all(map(same, cached, leaves(cache)))
        if not changes and not all(map(same, first, self.pull(dout, cache))):
            cause = ("state", _UNREPEATABLE) if intact else ("mutation", _CACHE_CHANGED)
            yield Finding(None, *cause)


class ArrayCost(ArrayOp):
    """A cost written in NumPy, and a function of the same arguments that gives its gradients."""

    def __init__(
        self, f: Any, inputs: Sequence[Any], surroundings: Surroundings, gradient: Any
    ) -> None:
        super().__init__(f, inputs, surroundings, {})
        self.gradient = gradient
        self._choose([x for x in self.given if np.asarray(plain(x.value)).dtype.kind in "fi"])
        self._leave_out_data()
        surroundings.notice_changes()
        arrays = [(k, x) for k, x in surroundings.reached if isinstance(x, np.ndarray)]
        self.data = {k: x.shape for k, x in arrays if k.isidentifier() and k not in self.names}

    def _leave_out_data(self) -> None:
        """Keeps what gets a gradient, even `b = 0`, and the floats in the same dict or list."""
        numbers, floats = self.variables, self._floats()
        try:
            grads = self.pull(1, map_leaves(copied, list(self.inputs)))
        except BackwardError:  # it is reported when the check meets it again
            return self._choose(floats)
        kept = {x.path for x, g in zip(numbers, grads, strict=True) if g is not None}
        if not kept:
            raise ValueError(
                "gradient= returned no gradient for any argument of the cost. Pass the parameters "
                'as arguments, and return their gradients in order, or in a dict with "dW" for W.'
            )
        positions = {path[0] for path in kept}
        kept |= {x.path for x in floats if x.path[0] in positions}
        self.skipped = [x for x in floats if x.path not in kept]
        self._choose([x for x in numbers if x.path in kept])

    def run(self, arguments: list[Any]) -> tuple[Array, Any]:
        cost = self.f(*arguments)
        if isinstance(cost, tuple | list | dict | None) or np.size(cost) != 1:
            raise TypeError(
                "With gradient=, the function must return the cost alone, as one number. To check "
                "a layer, pass tg.custom_op(forward, backward) and no gradient=."
            )
        return real_array(plain(cost)).reshape(()), arguments

    def _by_position(self, dout: Array, cache: Any) -> Sequence[Any]:
        self.surroundings.rewind()  # it runs its own forward pass, which must draw the same masks
        result, first = self.gradient(*cache), (self._floats() or self.variables)[0].path[0]
        if isinstance(result, dict):
            named = zip(self.argument_names, cache, strict=True)
            result = [result if isinstance(x, dict) else _entry(result, k) for k, x in named]
        elif _depth(result) <= _depth(self.inputs[first]):  # the first argument's gradient, alone
            result = [None] * first + [result]
        return list(result)

    def _backward(self, point: Point, upstream: list[Array]) -> list[Array]:
        grads = self.pull(1, self.copies(point))
        return [None if g is None else g * float(upstream[0]) for g in grads]


def _could_vary(x: Leaf) -> bool:
    whole = isinstance(x.value, np.ndarray) and x.value.dtype.kind in "iu"
    return len(x.path) == 1 and (whole or isinstance(x.value, float))


def _depth(tree: Any) -> int:
    return 1 + _depth(tree[0]) if isinstance(tree, tuple | list) and tree else 0


def _entry(grads: Any, key: Any) -> Any:
    """What `grads` holds for `key`, or None. A dict may call the gradient of W "dW"."""
    if isinstance(grads, dict):
        return grads.get(f"d{key}", grads.get(key))
    if isinstance(grads, tuple | list) and isinstance(key, int):
        return grads[key] if key < len(grads) else None
    raise TypeError(f"it returned a {type(grads).__name__}, with no gradient for {key!r}.")


def _gradient_at(grads: Any, path: tuple[Any, ...]) -> Array:
    for key in path:
        grads = None if grads is None else _entry(grads, key)
    return None if grads is None else real_array(plain(grads))


def copied(x: Any) -> Any:
    """A copy of `x` that the user's code may write to, if it is an array."""
    return np.array(plain(x)) if isinstance(x, Tensor | np.ndarray) else x
