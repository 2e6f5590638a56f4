"""What all optimizers share: parameter groups, state, and applying an update rule."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tinygrad_edu.modes import no_grad
from tinygrad_edu.op import Array
from tinygrad_edu.optim.groups import ParamGroup, distinct_tensors, number, watched
from tinygrad_edu.tensor import Tensor, wrap

Parameters = Iterable[Tensor] | Iterable[Mapping[str, Any]]


class Optimizer:
    """The base class of optimizers."""

    def __init__(self, params: Parameters, defaults: Mapping[str, Any]) -> None:
        self.defaults = dict(defaults)
        self.param_groups: list[ParamGroup] = []
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        listed: list[Any] = list(params)
        for group in listed if isinstance(listed[0], Mapping) else [{"params": listed}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Adds parameters, as `{"params": ..., "lr": ...}`. Other settings take the defaults."""
        group = ParamGroup({**self.defaults, **param_group})
        group["params"] = distinct_tensors(group["params"])
        self.param_groups.append(group)
        for p in group["params"]:
            for name in self._state_names(group):
                self.state[p][name] = wrap(
                    np.float64(0) if name == "step" else np.zeros(p.shape, p.dtype)
                )

    @property
    def lr(self) -> Any:
        """The learning rate."""
        return self.param_groups[0]["lr"]

    @lr.setter
    def lr(self, lr: float) -> None:
        for group in self.param_groups:
            group["lr"] = lr

    def zero_grad(self) -> None:
        """Forgets the parameters' gradients, which would otherwise add up."""
        for group in self.param_groups:
            for p in group["params"]:
                p._grad = None

    def step(self) -> None:
        """Updates each parameter that has a gradient."""
        for group in self.param_groups:
            settings = dict(group)
            for p in group["params"]:
                if p._grad is None:
                    continue
                kept = self.state[p]
                if watched():
                    with no_grad():
                        state = {name: t.detach() for name, t in kept.items()}
                        new = self._update(p.detach(), p._grad, state, settings)._value
                    state = {name: t._value for name, t in state.items()}
                else:
                    state = {n: number(t) if n == "step" else t._value for n, t in kept.items()}
                    new = self._update(p._value, p._grad._value, state, settings)
                p._update(new)
                for name, value in state.items():
                    kept[name]._update(np.float64(value) if type(value) is float else value)

    def _state_names(self, group: Mapping[str, Any]) -> list[str]:
        return []

    def _update(self, p: Array, g: Array, state: dict[str, Array], group: dict[str, Any]) -> Array:
        raise NotImplementedError
