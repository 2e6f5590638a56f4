"""What all optimizers share: parameter groups, state, and saving them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from tinygrad_edu.creation import zeros_like
from tinygrad_edu.optim.interrupts import uninterrupted
from tinygrad_edu.optim.parameters import distinct_tensors, listed
from tinygrad_edu.tensor import Tensor
from tinygrad_edu.trees import map_leaves

Parameters: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]]
Group: TypeAlias = Mapping[str, Any]


class Optimizer:
    """The base class of optimizers.

    `params` holds Tensors, or groups such as `{"params": [w], "lr": 0.1}`, whose other settings
    come from `defaults`. A subclass writes `step`, which reads `self.param_groups` and keeps what
    it must remember about a parameter `p` in the dict `self.state[p]`.
    """

    def __init__(self, params: Parameters, defaults: Mapping[str, Any]) -> None:
        self.defaults = dict(defaults)
        self.param_groups: list[dict[str, Any]] = []
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        items = listed(params)
        for group in items if isinstance(items[0], Mapping) else [{"params": items}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Adds parameters, as `{"params": [w], "lr": 0.1}`. Other settings take the defaults."""
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError("Each parameter group must be a dict with the key 'params'.")
        group = _plain({**self.defaults, **param_group})
        # A list that a filter left empty is harmless. An empty iterator has been used up.
        group["params"] = distinct_tensors(
            group["params"], may_be_empty=isinstance(group["params"], list)
        )
        if not all(p.is_leaf for p in group["params"]):
            raise ValueError(
                "A parameter is the result of recorded ops, as in tg.randn(3, requires_grad=True) "
                "* 0.01, so it cannot be updated. Write (tg.randn(3) * 0.01).requires_grad_()."
            )
        if not set(self._parameters()).isdisjoint(group["params"]):
            raise ValueError("A parameter is in two groups. Leave it in the one that should apply.")
        self._check(group)
        self.param_groups.append(group)

    def _parameters(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"]]

    def _check(self, group: Group) -> None:
        """Refuses settings that make no sense."""

    @property
    def lr(self) -> Any:
        """The first group's learning rate. Assigning to it sets that of every group."""
        return self.param_groups[0]["lr"]

    @lr.setter
    def lr(self, lr: float) -> None:
        for group in self.param_groups:
            group["lr"] = lr

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forgets the parameters' gradients, which would otherwise add up."""
        for group in self.param_groups:
            for p in group["params"]:
                p._grad = None if set_to_none or p._grad is None else zeros_like(p)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient."""
        raise NotImplementedError(f"{type(self).__name__} must define step().")

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the settings and state, with parameters numbered in order."""
        index = {p: i for i, p in enumerate(self._parameters())}
        return {
            "state": {i: _copied(self.state[p]) for p, i in index.items() if self.state.get(p)},
            "param_groups": [
                {**group, "params": [index[p] for p in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes up a `state_dict`, its settings included. If it does not fit, nothing changes."""
        if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= set(state_dict):
            raise ValueError("An optimizer's state_dict has the keys 'state' and 'param_groups'.")
        sizes = [len(group["params"]) for group in self.param_groups]
        saved_sizes = [len(saved["params"]) for saved in state_dict["param_groups"]]
        if saved_sizes != sizes:
            raise ValueError(
                f"The state_dict has groups of {saved_sizes} parameters, but this optimizer has "
                f"groups of {sizes}. Build it as the saved one was built."
            )
        groups, states = [], {}
        for group, saved in zip(self.param_groups, state_dict["param_groups"], strict=True):
            if missing := [name for name in self.defaults if name not in saved]:
                raise ValueError(
                    f"The state_dict lacks the settings {missing}, so {type(self).__name__} did "
                    "not save it. Use the kind of optimizer that did."
                )
            groups.append(loaded := _plain({**saved, "params": group["params"]}))
            self._check(loaded)
            for i, p in zip(saved["params"], group["params"], strict=True):
                states[p] = self._fitted(_copied(state_dict["state"].get(i, {})), p, loaded, i)

        with uninterrupted():
            for group, loaded in zip(self.param_groups, groups, strict=True):
                group.update(loaded)
            for p, state in states.items():
                _take_up(self.state[p], state)

    def _fitted(self, saved: dict[str, Any], p: Tensor, group: Group, index: int) -> dict[str, Any]:
        """The state that `p` should have, given what was saved for it."""
        return saved

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__}("]
        for group in self.param_groups:
            settings = [f"{name}={value!r}" for name, value in group.items() if name != "params"]
            lines.append(f"  {len(group['params'])} tensor(s): {', '.join(settings)}")
        return "\n".join([*lines, ")"])


def _plain(group: Group) -> dict[str, Any]:
    """A NumPy scalar, as from np.logspace, would turn float32 into float64. A float does not."""
    return dict(map_leaves(lambda x: x.item() if isinstance(x, np.generic) else x, group))


def _copied(state: Mapping[str, Any]) -> Any:
    """The same state in Tensors of its own. Arrays and PyTorch's tensors become Tensors too."""

    def copy(x: Any) -> Any:
        if isinstance(x, Tensor):
            return x.detach()
        return Tensor(np.asarray(x)) if hasattr(x, "__array__") else x

    return map_leaves(copy, dict(state))


def _take_up(kept: dict[str, Any], state: dict[str, Any]) -> None:
    """Makes `kept` equal `state`. Its Tensors stay the same objects, which `tg.jit` may hold."""
    for name in kept.keys() - state.keys():
        del kept[name]
    for name, value in state.items():
        if isinstance(value, Tensor) and isinstance(kept.get(name), Tensor):
            kept[name]._update(value._value)
        else:
            kept[name] = value
