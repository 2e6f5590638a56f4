"""Applying an update rule that treats each element of a parameter on its own.

Like a derivative rule, it runs on plain arrays for speed, and on Tensors when it is watched.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tinygrad_edu.callers import warn
from tinygrad_edu.graph import mode
from tinygrad_edu.modes import enable_grad
from tinygrad_edu.op import Array
from tinygrad_edu.optim.bundles import BLOCK, Bundle, State, bundled, working_dtype
from tinygrad_edu.optim.interrupts import uninterrupted
from tinygrad_edu.optim.optimizer import Group, Optimizer
from tinygrad_edu.tensor import Tensor, wrap

_SCALARS = (np.generic, np.ndarray, Tensor)

# Each group's bundles from its last step. Kept here, they are not copied, pickled or compiled.
_bundles: WeakKeyDictionary[Optimizer, dict[int, tuple[Any, list[Bundle]]]] = WeakKeyDictionary()


def watched() -> bool:
    """Whether `tg.jit` or `detect_anomaly` has to see each op."""
    now = mode.get()
    return now.observer is not None or now.strict


def cast(x: Array, dtype: np.dtype[Any]) -> Array:
    return x if x.dtype == dtype else x.astype(dtype)


class ElementwiseOptimizer(Optimizer):
    """An optimizer made of an update rule and the averages that the rule keeps."""

    def _averages(self, group: Group) -> list[str]:
        """The names of the state. Each is an array like the parameter, and starts from zero."""
        raise NotImplementedError

    def _change(self, p: Array, g: Array, t: int, state: State, group: Group) -> Array:
        """What to take off the parameter in its step number `t`. Updates `state` on the way."""
        raise NotImplementedError

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        # With its state there from the start, the first step is the same program as the others.
        group = self.param_groups[-1]
        for p in group["params"]:
            self.state[p] = _fresh(p, self._averages(group))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient, after running `closure` if there is one."""
        loss = None if closure is None else enable_grad()(closure)()
        ready = [[p for p in group["params"] if p._grad is not None] for group in self.param_groups]
        if not any(ready) and any(p.requires_grad for p in self._parameters()):
            warn(
                "step() changed nothing, as no parameter has a gradient. The order is zero_grad(), "
                "backward(), step(). If the model was built again, build the optimizer again too."
            )
        with uninterrupted():
            for index, params in enumerate(ready):
                self._step_group(index, params)
        return loss

    def _step_group(self, index: int, params: list[Tensor]) -> None:
        group = self.param_groups[index]
        names = self._averages(group)
        if isinstance(group["lr"], _SCALARS):  # a float is quicker, and keeps float32 as it is
            group = group | {"lr": group["lr"].item()}
        if watched():
            self._prepare(params, names)
            for p in params:
                self._step_on_tensors(p, names, group)
        elif names:
            for bundle in self._bundles_of(index, params, names):
                bundle.step(self._change, group)
        else:
            self._step_without_state(params, group)

    def _bundles_of(self, index: int, params: list[Tensor], names: list[str]) -> list[Bundle]:
        kept, key = _bundles.setdefault(self, {}), (*map(id, params), *names)
        old_key, bundles = kept.get(index, (None, []))
        if key != old_key or not all(bundle.is_current(self.state) for bundle in bundles):
            self._prepare(params, names)
            kept[index] = key, (bundles := bundled(params, self.state, names))
        return bundles

    def _step_without_state(self, params: list[Any], group: Group) -> None:
        for p in params:
            change = cast(self._change(p._value, p._grad._value, 1, {}, group), p._value.dtype)
            # Always in C order, as after a load: a matmul's rounding depends on the layout.
            spare = change if change.size > BLOCK and change.flags.c_contiguous else None
            p._update(np.subtract(p._value, change, spare, order="C"))

    def _prepare(self, params: list[Tensor], names: list[str]) -> None:
        for p in params if names else ():
            state = self.state[p]
            if not state.keys() >= {"step", *names}:  # as when momentum has just been turned on
                state.update(_fresh(p, names) | state)
            if (shape := state[names[0]].shape) != p.shape:
                raise ValueError(
                    f"A parameter has changed shape from {shape} to {p.shape}, and the "
                    "optimizer's state no longer fits it. Make a new optimizer."
                )

    def _step_on_tensors(self, p: Any, names: list[str], group: Group) -> None:
        def read(tensor: Tensor) -> Array:
            return cast(wrap(tensor._value), working_dtype(p.dtype) if names else p.dtype)

        state = self.state[p]
        t, averages = state["step"] + 1 if names else 1, {name: read(state[name]) for name in names}
        value = read(p)
        new = value - self._change(value, read(p._grad), t, averages, group)
        p._update(cast(new, p.dtype)._value)
        for name in names:
            state[name]._update(averages[name]._value)
        if names:
            state["step"] = t

    def _fitted(self, saved: State, p: Tensor, group: Group, index: int) -> State:
        names = self._averages(group)
        state = _fresh(p, names)
        if not saved:  # PyTorch keeps nothing for a parameter until its first step
            return state
        for name in names:
            if name not in saved:
                raise ValueError(f"The state_dict has no {name!r} for parameter {index}.")
            if (shape := np.shape(saved[name])) != p.shape:
                raise ValueError(
                    f"The state_dict's {name!r} for parameter {index} has shape {shape}, not "
                    f"{p.shape}. Give the optimizer the same parameters in the same order."
                )
        return saved | {"step": int(saved.get("step", 1))}  # PyTorch's SGD does not count


def _fresh(p: Tensor, names: list[str]) -> State:
    zeros = {name: wrap(np.zeros(p.shape, working_dtype(p.dtype))) for name in names}
    return {"step": 0, **zeros} if names else {}
