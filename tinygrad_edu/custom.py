"""custom_op: a handwritten forward and backward on plain arrays, as one op in the graph."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tinygrad_edu.mistakes import real_array
from tinygrad_edu.op import Array, Op, Recorder
from tinygrad_edu.tensor import Tensor, apply
from tinygrad_edu.trees import map_leaves


def _copied(cache: Any) -> Any:
    """A cache may hold the caller's arrays, and backward may write to it and then run again."""
    return map_leaves(lambda x: x.copy("K") if isinstance(x, np.ndarray) else x, cache)


class CustomOp:
    """What `custom_op` returns. Call it as you would call its `forward`."""

    def __init__(
        self, forward: Callable[..., Any], backward: Callable[..., Any], name: str | None = None
    ) -> None:
        self.forward, self.backward = forward, backward
        self.name = name or getattr(forward, "__name__", "").removesuffix("_forward")
        if self.name in ("", "forward", "<lambda>"):
            self.name = "custom_op"
        self.__name__ = self.name
        # The setting `cache` is a dict for one call's state, which backward() empties on release.
        self.op = Op(self.name, self._run_forward, joint=self._rule, impure=True)
        self.gradient_op = Op(
            f"{self.name}_backward", self._run_backward, joint=self._no_rule, impure=True
        )

    def __call__(self, *inputs: Any, **options: Any) -> Tensor:
        for key, value in options.items():
            if isinstance(value, Recorder):
                raise TypeError(f"{self.name}: pass the tensor {key} by position, not by keyword.")
        # Arrays are operands. The rest, such as a stride or "relu", reach forward as they are.
        fixed = {i: x for i, x in enumerate(inputs) if not isinstance(x, Recorder | np.ndarray)}
        operands = [x for i, x in enumerate(inputs) if i not in fixed]
        return apply(self.op, operands, {"cache": {}, "fixed": fixed, "options": options})

    def __repr__(self) -> str:
        return f"<custom op {self.name}>"

    def _run_forward(
        self, *values: Array, cache: dict[str, Any], fixed: dict[int, Any], options: dict[str, Any]
    ) -> Array:
        # The user's code gets copies and its results are copied, so it may write wherever it likes.
        inputs = [np.array(value) for value in values]
        for position, value in fixed.items():
            inputs.insert(position, value)
        result = self.forward(*inputs, **options)
        if not isinstance(result, tuple) or len(result) != 2 or isinstance(result[0], tuple):
            raise TypeError(
                f"{self.name}: forward must return (out, cache), where out is one array. "
                "If backward needs no cache, return (out, None)."
            )
        cache["forward"] = _copied(result[1])
        return real_array(result[0])

    def _rule(
        self, needed: list[bool], g: Array, out: Array, *operands: Array, **settings: Any
    ) -> list[Array]:
        # One op per gradient. The first runs the user's backward, and the others follow it.
        inputs = len(needed) + len(settings["fixed"])
        positions = [i for i in range(inputs) if i not in settings["fixed"]]
        grads: list[Array] = [None] * len(needed)
        after: tuple[Array, ...] = (g, out)
        for i in filter(needed.__getitem__, range(len(needed))):
            how = {"position": positions[i], "shape": operands[i].shape, "inputs": inputs}
            grads[i] = self.gradient_op(*after, cache=settings["cache"], **how)
            after = (grads[i],)
        return grads

    def _run_backward(
        self, *after: Array, cache: dict[str, Any], position: int, shape: Any, inputs: int
    ) -> Array:
        if len(after) == 2:
            result = self.backward(np.array(after[0]), _copied(cache["forward"]))
            cache["grads"] = result if isinstance(result, tuple | list) else (result,)
        grads = cache["grads"]
        if not position < len(grads) <= inputs:
            raise ValueError(
                f"{self.name}: backward returned {len(grads)} gradient(s) for {inputs} input(s). "
                "Return one for each, in order, with None for those that have none."
            )
        if grads[position] is None:
            raise ValueError(
                f"{self.name}: backward gave None for input {position}, which needs one."
            )
        grad = real_array(grads[position])
        if grad.shape != shape and not grad.size == np.prod(shape) == 1:
            raise ValueError(
                f"{self.name}: backward gave input {position} a gradient of shape {grad.shape}, "
                f"but the input has shape {shape}. tg.gradcheck can say why."
            )
        return grad.reshape(shape)

    def _no_rule(self, *args: Any, **settings: Any) -> NoReturn:
        raise NotImplementedError(
            f"{self.name} is a custom op: its backward runs on plain arrays, so it has no second "
            "derivative and no jvp. Write the function with tg's ops to get those."
        )


def custom_op(
    forward: Callable[..., Any], backward: Callable[..., Any], name: str | None = None
) -> CustomOp:
    """Makes an op from `forward(*inputs) -> (out, cache)` and `backward(dout, cache) -> grads`.

    Both work on plain arrays. `backward` returns one gradient per input, with None for inputs that
    have none.
    """
    return CustomOp(forward, backward, name)
