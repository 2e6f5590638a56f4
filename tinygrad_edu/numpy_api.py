"""NumPy's own functions on Tensors: a table from `np.tanh` and `np.dot` onto the ops."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_edu import linalg
from tinygrad_edu.mistakes import GraphCutError
from tinygrad_edu.op import Array, Op, Recorder
from tinygrad_edu.ops import (
    activations,
    arithmetic,
    logic,
    products,
    rearranging,
    reductions,
    shape,
    transcendental,
)

_FAMILIES = (
    activations, arithmetic, logic, products, rearranging, reductions, shape, transcendental,
)  # fmt: skip

_filled_like = Op("full_like", np.full_like, None)


def _full_like(a: Array, fill_value: Array, dtype: Any = None) -> Array:
    if isinstance(fill_value, int | float):
        return _filled_like(a, fill_value=fill_value, dtype=dtype)
    zeros = _filled_like(a, fill_value=0, dtype=dtype)
    return zeros + shape.broadcast_to(shape.astype(fill_value, zeros.dtype), zeros.shape)


# An op that bears a NumPy function's name stands in for it.
TABLE: dict[Any, Callable[..., Array]] = {
    vars(np)[name]: function
    for family in _FAMILIES
    for name, function in vars(family).items()
    if not name.startswith("_") and callable(vars(np).get(name))
    if not isinstance(vars(np)[name], type)
} | {
    **{getattr(np.linalg, name): getattr(linalg, name) for name in linalg.__all__},
    np.amax: reductions.max,
    np.amin: reductions.min,
    np.around: arithmetic.round,
    np.fabs: lambda x: arithmetic.abs(x * 1.0),
    np.positive: shape.copy,
    np.zeros_like: lambda a, dtype=None: _full_like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: _full_like(a, 1, dtype),
    np.full_like: _full_like,
}

# These read only a shape. They and the next need no derivative, so they work on any Tensor.
_OF_SHAPE = {
    np.shape, np.ndim, np.size, np.result_type, np.empty_like, np.iscomplexobj,
    np.diag_indices_from, np.tril_indices_from, np.triu_indices_from,
}  # fmt: skip
_OF_VALUES = {
    np.allclose, np.isclose, np.array_equal, np.array_equiv, np.nonzero, np.flatnonzero,
    np.argwhere, np.count_nonzero, np.searchsorted, np.digitize, np.isin, np.isposinf, np.isneginf,
    np.signbit, np.array2string, np.array_str, np.array_repr, np.linalg.matrix_rank,
}  # fmt: skip


def _unwrapped(x: Any, unwrap: Callable[[Array], Array]) -> Any:
    if type(x) in (list, tuple):
        return type(x)(_unwrapped(item, unwrap) for item in x)
    return unwrap(x) if isinstance(x, Recorder) else x


def _in_numpy(name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Array:
    """Leaves the call to NumPy, which is right as long as no gradient is lost on the way."""
    out = kwargs.get("out")
    if isinstance(out[0] if type(out) is tuple else out, Recorder):
        raise TypeError(f"{name}: out= cannot be a Tensor. Write t[...] = np.f(...) instead.")
    unwrap: Callable[[Array], Array] = np.asarray
    if function in _OF_SHAPE:
        unwrap = lambda t: shape.blank(t.shape, t.dtype)  # noqa: E731
    elif function in _OF_VALUES:
        unwrap = lambda t: t.numpy()  # noqa: E731
    try:
        args = _unwrapped(args, unwrap)
        kwargs = {key: _unwrapped(value, unwrap) for key, value in kwargs.items()}
    except GraphCutError:
        raise TypeError(
            f"{name} has no derivative in tinygrad_edu. Write it with other functions or as a "
            "tg.custom_op, or call .numpy() on the tensor if you need no gradient."
            + (" `array += tensor` is such a call: write a = a + t." if "out" in kwargs else "")
        ) from None
    return function(*args, **kwargs)


def call_ufunc(ufunc: np.ufunc, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = f"np.{ufunc.__name__}"
    if method != "__call__":
        if method == "at" and isinstance(args[0], Recorder):  # it would ignore the read-only flag
            raise TypeError(f"{name}.at cannot write into a Tensor. Use t[index] = values.")
        return _in_numpy(f"{name}.{method}", getattr(ufunc, method), args, kwargs)
    if kwargs:
        return _in_numpy(f"{name} with {', '.join(kwargs)}=", ufunc, args, kwargs)
    return TABLE[ufunc](*args) if ufunc in TABLE else _in_numpy(name, ufunc, args, kwargs)


def call_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"
    if function in TABLE:
        try:
            return TABLE[function](*args, **kwargs)
        except TypeError as error:
            if "argument" not in str(error) and "nothing else" not in str(error):
                raise
            name += f" with these arguments ({error})"
    return _in_numpy(name, function, args, kwargs)
