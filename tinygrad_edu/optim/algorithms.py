"""The update rules. Each is written once, in ops, and runs on arrays or on Tensors.

On arrays `x += y` works in place and saves a temporary, so it is only ever applied to a value that
the rule has just made.
"""

from collections.abc import Mapping
from typing import Any

from tinygrad_edu.op import Array
from tinygrad_edu.ops.arithmetic import maximum, sqrt
from tinygrad_edu.optim.optimizer import Optimizer, Parameters
from tinygrad_edu.tensor import Tensor

State = dict[str, Array]
Group = Mapping[str, Any]


def _scaled(x: Array, factor: Array) -> Array:
    """`factor * x` in the dtype of `x`, whether the factor is a float or a float64 Tensor."""
    return x * (factor.astype(x.dtype) if isinstance(factor, Tensor) else factor)


def _moving_average(average: Array, x: Array, decay: float) -> Array:
    """decay · average + (1 − decay) · x"""
    result = average - x
    result *= decay
    result += x
    return result


def _descent(p: Array, g: Array, group: Group, weight_decay: float) -> Array:
    """The gradient to go down, with that of the L2 penalty added."""
    g = -g if group["maximize"] else g
    return g + weight_decay * p if weight_decay else g


class SGD(Optimizer):
    """Gradient descent, `p -= lr * p.grad`, with optional momentum and weight decay."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = dict(
            lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay,
            nesterov=nesterov, maximize=maximize,
        )  # fmt: skip
        super().__init__(params, defaults)

    def _state_names(self, group: Group) -> list[str]:
        return ["momentum_buffer"] if group["momentum"] else []

    def _update(self, p: Array, g: Array, state: State, group: Group) -> Array:
        g = _descent(p, g, group, group["weight_decay"])
        if momentum := group["momentum"]:
            velocity = momentum * state["momentum_buffer"]
            velocity += g
            state["momentum_buffer"] = velocity
            g = g + momentum * velocity if group["nesterov"] else velocity
        change = _scaled(g, -group["lr"])
        change += p
        return change


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015): momentum, scaled by the gradient's recent size."""

    _decoupled = False

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = dict(
            lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad,
            maximize=maximize,
        )  # fmt: skip
        super().__init__(params, defaults)

    def _state_names(self, group: Group) -> list[str]:
        return ["step", "exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * group["amsgrad"]

    def _update(self, p: Array, g: Array, state: State, group: Group) -> Array:
        lr, (beta1, beta2), decay = group["lr"], group["betas"], group["weight_decay"]
        g = _descent(p, g, group, 0 if self._decoupled else decay)
        if self._decoupled and decay:
            p = _scaled(p, 1 - lr * decay)
        state["step"] = t = state["step"] + 1
        state["exp_avg"] = m = _moving_average(state["exp_avg"], g, beta1)
        state["exp_avg_sq"] = v = _moving_average(state["exp_avg_sq"], g * g, beta2)
        if group["amsgrad"]:
            state["max_exp_avg_sq"] = v = maximum(state["max_exp_avg_sq"], v)
        size = _scaled(sqrt(v), (1 - beta2**t) ** -0.5)
        size += group["eps"]
        change = _scaled(m, -lr / (1 - beta1**t))
        change /= size
        change += p
        return change
