"""Gradient clipping, to be called between `backward()` and `step()`."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from tinygrad_edu.op import Array
from tinygrad_edu.ops.arithmetic import abs, at_most, clip, maximum
from tinygrad_edu.optim.bundles import working_dtype
from tinygrad_edu.optim.elementwise import cast, watched
from tinygrad_edu.optim.parameters import distinct_tensors
from tinygrad_edu.tensor import Tensor, as_tensor, wrap

_SLACK = 1e-6  # PyTorch's guard against dividing by a norm of zero


def _with_gradients(parameters: Tensor | Iterable[Tensor], name: str, bound: float) -> list[Any]:
    if isinstance(bound, int | float) and not bound >= 0:
        raise ValueError(f"{name} must be 0 or more, not {bound}.")
    return [p for p in distinct_tensors(parameters) if p.grad is not None and p.size]


def _joint_norm(grads: Iterable[Array], order: float) -> Array:
    flat = (g.reshape(-1) for g in grads)
    if order == math.inf:
        return reduce(maximum, (abs(g).max() for g in flat))
    return sum(g @ g if order == 2 else (abs(g) ** order).sum() for g in flat) ** (1 / order)


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float | str = 2.0
) -> Tensor:
    """Scales all gradients alike, so that their joint norm is at most `max_norm`.

    Returns the norm that they had before.
    """
    if not float(norm_type) > 0:
        raise ValueError(f"norm_type must be above 0, or inf, not {norm_type}.")
    params = _with_gradients(parameters, "max_norm", max_norm)
    if not params:
        return Tensor(0.0)
    if not watched():
        # On plain arrays, which is quicker. Most steps need no clipping and end here.
        arrays = (cast(p._grad._value, working_dtype(p.dtype)) for p in params)
        with np.errstate(over="ignore"):
            norm = float(_joint_norm(arrays, float(norm_type)))
        if norm + _SLACK <= max_norm:
            return wrap(np.float64(norm))
    if watched() or norm == math.inf:  # the squares of an exploding gradient overflow float32
        norm = _joint_norm((cast(p.grad, np.dtype(np.float64)) for p in params), float(norm_type))
    total = as_tensor(norm)
    factor = at_most(max_norm / (total + _SLACK), 1.0)
    factors = {dtype: cast(factor, working_dtype(dtype)) for dtype in {p.dtype for p in params}}
    for p in params:
        p._grad = cast(p._grad * factors[p.dtype], p.dtype)
    return total


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Moves each element of each gradient into [-clip_value, clip_value]."""
    for p in _with_gradients(parameters, "clip_value", clip_value):
        p.grad = clip(p.grad, -clip_value, clip_value)
