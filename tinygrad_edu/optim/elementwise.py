"""Applying an update rule that treats each element of a parameter on its own.

Like a derivative rule, it runs on plain arrays for speed, and on Tensors when it is watched.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from tinygrad_edu.graph import mode
from tinygrad_edu.modes import enable_grad
from tinygrad_edu.op import Array
from tinygrad_edu.optim.optimizer import Group, Optimizer
from tinygrad_edu.tensor import Tensor, wrap

State: TypeAlias = dict[str, Array]

# A call to NumPy costs as much as the arithmetic on thousands of elements, and a large temporary
# falls out of the cache. So small parameters are joined end to end, and large ones are cut up.
SMALL, BLOCK = 8192, 65536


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
        for group in self.param_groups:
            names, settings = self._averages(group), _plain_settings(group)
            params = self._ready(group["params"], names)
            for bundle in [[p] for p in params] if watched() else self._bundles(params):
                self._step(bundle, names, settings)
        return loss

    def _ready(self, params: list[Tensor], names: list[str]) -> list[Tensor]:
        """The parameters that have a gradient, each with state that fits it."""
        params = [p for p in params if p._grad is not None]
        needed = set(names)
        for p in params if names else ():
            state = self.state[p]
            if not state.keys() >= needed:  # a setting such as momentum has been turned on
                state.update(_fresh(p, names) | state)
            if (shape := state[names[0]]._value.shape) != p._value.shape:
                raise ValueError(
                    f"A parameter has changed shape from {shape} to {p.shape}, and the "
                    "optimizer's state no longer fits it. Make a new optimizer."
                )
        return params

    def _bundles(self, params: list[Tensor]) -> Iterator[list[Tensor]]:
        """Large parameters alone, and small ones with others of the same dtype and step count."""
        bundle: list[Tensor] = []
        bundle_kind, room = None, 0
        for p in params:
            size = p._value.size
            if size > SMALL:
                yield [p]
                continue
            kind = p._value.dtype, self.state[p].get("step")
            if size > room or kind != bundle_kind:
                if bundle:
                    yield bundle
                bundle, bundle_kind, room = [], kind, BLOCK
            bundle.append(p)
            room -= size
        if bundle:
            yield bundle

    def _step(self, params: list[Tensor], names: list[str], group: Group) -> None:
        dtype = working_dtype(params[0].dtype)
        states = [self.state[p] for p in params]
        t = states[0].get("step", 0) + 1 if names else 0
        kept = {name: [state[name] for state in states] for name in names}
        averages = {name: _read(tensors, dtype, writable=True) for name, tensors in kept.items()}
        p, g = _read(params, dtype), _read([p._grad for p in params], dtype)
        if isinstance(p, Tensor) or p.size <= BLOCK:
            new = p - self._change(p, g, t, averages, group)
        else:
            new = self._in_blocks(p, g, t, averages, group)
        _deal_out(cast(new, params[0].dtype), params)
        for name, tensors in kept.items():
            _deal_out(averages[name], tensors)
        for state in states if names else ():
            state["step"] = t

    def _in_blocks(self, p: Array, g: Array, t: int, averages: State, group: Group) -> Array:
        new = np.empty_like(p)
        flat = [x.reshape(-1) for x in (new, p, g, *averages.values())]
        for start in range(0, p.size, BLOCK):
            out, p, g, *blocks = (x[start : start + BLOCK] for x in flat)
            state = dict(zip(averages, blocks, strict=True))
            np.subtract(p, self._change(p, g, t, state, group), out=out)
            for block, value in zip(blocks, state.values(), strict=True):
                if value is not block:
                    block[...] = value
        return new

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


def _plain_settings(group: Group) -> Group:
    """A NumPy scalar, as from np.logspace, would turn float32 into float64. A float does not."""

    def plain(x: Any) -> Any:
        return x.item() if isinstance(x, _SCALARS) and x.size == 1 else x

    return {k: tuple(map(plain, v)) if k == "betas" else plain(v) for k, v in group.items()}


_SCALARS = (np.generic, np.ndarray, Tensor)


@cache
def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """In float16, squared gradients and `eps` would round to zero."""
    return np.promote_types(dtype, np.float32)


def _read(tensors: list[Any], dtype: np.dtype[Any], writable: bool = False) -> Array:
    """The tensors' values for a rule. If `writable`, nobody else will see them being changed."""
    if len(tensors) > 1:
        return np.concatenate([tensor._value for tensor in tensors], axis=None, dtype=dtype)
    if watched():
        return cast(wrap(tensors[0]._value), dtype)
    copy = True if writable and not tensors[0]._can_overwrite(None) else None
    # In C order, as it is after a load: a matmul's rounding depends on the layout.
    return np.array(tensors[0]._value, dtype, copy=copy, order="C")


def _deal_out(new: Array, tensors: list[Tensor]) -> None:
    """Gives each tensor its own part of what was computed for all of them."""
    if len(tensors) == 1:
        tensors[0]._update(new._value if isinstance(new, Tensor) else new)
        return
    end = 0
    for tensor in tensors:
        start, end = end, end + tensor._value.size
        tensor._update(new[start:end].reshape(tensor._value.shape))
