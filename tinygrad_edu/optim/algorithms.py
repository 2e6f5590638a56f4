"""The update rules. Each is written once, in ops, and runs on arrays or on Tensors.

A rule returns the change, which is taken off the parameter. It may change its averages, and values
that it has just made, in place: on arrays, `x *= y` saves a temporary.
"""

import math

import numpy as np

from tinygrad_edu.op import Array
from tinygrad_edu.ops.arithmetic import maximum, sqrt, square
from tinygrad_edu.optim.bundles import State
from tinygrad_edu.optim.elementwise import ElementwiseOptimizer
from tinygrad_edu.optim.optimizer import Group, Parameters


def _with_penalty(g: Array, p: Array, weight_decay: float) -> Array:
    return g + weight_decay * p if weight_decay else g


def _average_in(average: Array, x: Array, decay: float) -> Array:
    """Turns `average` into decay · average + (1 − decay) · x."""
    average *= decay
    average += (1 - decay) * x
    return average


def _require(group: Group, *names: str, below: float = math.inf) -> None:
    for name in filter(group.get, ["maximize", "dampening", "centered"]):  # as in a state_dict
        raise ValueError(f"PyTorch's setting {name} is not supported.")
    for name in names:
        value = np.asarray(group[name])
        if value.dtype.kind not in "fiu" or not np.all((value >= 0) & (value < below)):
            wanted = "a finite number, 0 or more" if below == math.inf else f"in [0, {below})"
            raise ValueError(f"{name} must be {wanted}, not {group[name]!r}.")


class SGD(ElementwiseOptimizer):
    """Gradient descent, `p -= lr * p.grad`, with optional momentum and weight decay."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        *,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        own = {"momentum": momentum, "nesterov": nesterov, "dampening": 0}  # as PyTorch loads it
        super().__init__(params, {"lr": lr, **own, "weight_decay": weight_decay})

    def _check(self, group: Group) -> None:
        _require(group, "lr", "momentum", "weight_decay")
        if group["nesterov"] and not group["momentum"]:
            raise ValueError("nesterov=True needs a momentum above 0.")

    def _averages(self, group: Group) -> list[str]:
        return ["momentum_buffer"] if group["momentum"] else []

    def _change(self, p: Array, g: Array, t: int, state: State, group: Group) -> Array:
        g = _with_penalty(g, p, group["weight_decay"])
        if momentum := group["momentum"]:
            velocity = state["momentum_buffer"]
            velocity *= momentum
            velocity += g
            g = g + momentum * velocity if group["nesterov"] else velocity
        return group["lr"] * g


class RMSprop(ElementwiseOptimizer):
    """Gradient descent with each element's gradient divided by its recent root mean square."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
    ) -> None:
        own = {"alpha": alpha, "eps": eps, "momentum": momentum}
        super().__init__(params, {"lr": lr, **own, "weight_decay": weight_decay})

    def _check(self, group: Group) -> None:
        _require(group, "lr", "eps", "weight_decay", "momentum")
        _require(group, "alpha", below=1)

    def _averages(self, group: Group) -> list[str]:
        return ["square_avg"] + ["momentum_buffer"] * bool(group["momentum"])

    def _change(self, p: Array, g: Array, t: int, state: State, group: Group) -> Array:
        g = _with_penalty(g, p, group["weight_decay"])
        size = sqrt(_average_in(state["square_avg"], square(g), group["alpha"]))
        size += group["eps"]
        change = g / size
        if group["momentum"]:
            state["momentum_buffer"] *= group["momentum"]
            state["momentum_buffer"] += change
            return group["lr"] * state["momentum_buffer"]
        change *= group["lr"]
        return change


class Adam(ElementwiseOptimizer):
    """Momentum and RMSprop together, both corrected for having started from zero."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
    ) -> None:
        decay = {"weight_decay": weight_decay, "decoupled_weight_decay": isinstance(self, AdamW)}
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "amsgrad": amsgrad} | decay)

    def _check(self, group: Group) -> None:
        if not isinstance(group["betas"], tuple | list) or len(group["betas"]) != 2:
            raise ValueError(f"betas must be a pair, such as (0.9, 0.999), not {group['betas']}.")
        _require(group, "lr", "eps", "weight_decay")
        _require(group, "betas", below=1)

    def _averages(self, group: Group) -> list[str]:
        return ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * group["amsgrad"]

    def _change(self, p: Array, g: Array, t: int, state: State, group: Group) -> Array:
        lr, (beta1, beta2), decay = group["lr"], group["betas"], group["weight_decay"]
        g = _with_penalty(g, p, 0 if group["decoupled_weight_decay"] else decay)
        m = _average_in(state["exp_avg"], g, beta1)
        v = _average_in(state["exp_avg_sq"], square(g), beta2)
        if group["amsgrad"]:
            state["max_exp_avg_sq"] = v = maximum(state["max_exp_avg_sq"], v)
        # lr · m̂ / (√v̂ + eps), where m̂ = m / (1 − beta1ᵗ) and v̂ = v / (1 − beta2ᵗ). The
        # corrections go into the scalars, which saves two passes over the arrays.
        root = (1 - beta2**t) ** 0.5
        size = sqrt(v)
        size += group["eps"] * root
        change = m / size
        change *= lr * root / (1 - beta1**t)
        if decay and group["decoupled_weight_decay"]:
            change += lr * decay * p
        return change


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, and not through the gradient."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad)
