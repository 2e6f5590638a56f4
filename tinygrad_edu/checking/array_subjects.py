"""Subjects whose backward pass is handwritten on plain arrays: custom ops, and NumPy costs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tinygrad_edu.checking.arguments import argument_names, values_of, variables
from tinygrad_edu.checking.report import Finding
from tinygrad_edu.checking.subjects import BackwardError, Point, Subject, changed, floating, same
from tinygrad_edu.checking.surroundings import Surroundings
from tinygrad_edu.custom import CustomOp
from tinygrad_edu.mistakes import real_array
from tinygrad_edu.op import Array, Shape
from tinygrad_edu.tensor import Tensor
from tinygrad_edu.trees import leaves


class ArrayOp(Subject):
    """A custom op, whose forward and backward are called directly so that nothing is hidden."""

    def __init__(
        self,
        op: CustomOp,
        inputs: Sequence[Any],
        surroundings: Surroundings,
        options: dict[str, Any] | None = None,
    ) -> None:
        chosen = [x for x in variables(op, inputs) if len(x.path) == 1]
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
            raise BackwardError(error) from error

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
        return not all(map(same, *grads))

    def side_effects(self) -> Iterator[Finding]:
        self.surroundings.rewind()
        names, before = argument_names(self.f, len(self.inputs)), self._copies(self.point)
        arguments = self._copies(self.point)
        out, cache = self.f.forward(*arguments, **self.options)
        yield from changed(names, before, arguments, "forward")

        dout = np.random.default_rng(0).uniform(-1, 1, np.shape(out))
        names, arguments = [*names, "dout", "the output"], [*arguments, dout.copy(), out]
        before, cached = [_own(x) for x in arguments], [_own(x) for x in leaves(cache)]
        first = self.pull(arguments[-2], cache)
        changes = list(changed(names, before, arguments, "backward"))
        yield from changes
        if not changes and not all(map(same, first, self.pull(dout, cache))):
            if all(map(same, cached, leaves(cache))):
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

    scales_afterwards = True

    def __init__(
        self, f: Any, inputs: Sequence[Any], surroundings: Surroundings, gradient: Any
    ) -> None:
        chosen = variables(f, inputs)
        parameters = [x for x in chosen if isinstance(inputs[x.path[0]], dict)]
        super().__init__(f, inputs, surroundings, parameters or chosen)
        self.gradient = gradient

    def data_shapes(self) -> dict[str, Shape]:
        """Those among the arguments or, if there are none, those that the cost closes over."""
        reached = self.surroundings.arrays.items()
        return super().data_shapes() or {k: x.shape for k, x in reached if k.isidentifier()}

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
        return [real_array(values_of(cost)).reshape(())]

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
            raise BackwardError(error) from error
        return [None if g is None else g * upstream[0].astype(floating(g)) for g in grads]

    def side_effects(self) -> Iterator[Finding]:
        self.outputs(self.point)
        changes = list(changed(self.names, self.point, self.left, "The cost function"))
        self.gradients(self.point, np.ones(1))
        yield from changes or changed(self.names, self.point, self.left, "The gradient function")


def _gradient_at(result: Any, path: tuple[Any, ...], name: str) -> Array:
    """The gradient at `path` in what a backward returned. A dict may call W's gradient dW."""
    for key in path or [name] * isinstance(result, dict):
        if isinstance(result, dict):
            result = result.get(f"d{key}", result.get(key))
        elif isinstance(result, tuple | list) and isinstance(key, int):
            result = result[key] if key < len(result) else None
        elif result is not None:
            raise TypeError(f"it returned a {type(result).__name__}, with no gradient for {name}.")
    return None if result is None else real_array(values_of(result))


def _own(x: Any) -> Any:
    """A copy of `x` that the user's code may write to, if it is an array."""
    return np.array(values_of(x)) if isinstance(x, Tensor | np.ndarray) else x
