"""What a traced function is shown in place of random generators, logs and a few functions."""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from tinygrad_edu.compiler.errors import refuse
from tinygrad_edu.compiler.tracing.arrays import PlainArray, as_plain, observer
from tinygrad_edu.compiler.tracing.numbers import Computed, Number, follow, pinned, value_of
from tinygrad_edu.op import Array, Op
from tinygrad_edu.ops.shape import stack
from tinygrad_edu.tensor import Tensor, apply, wrap
from tinygrad_edu.trees import leaves

_NOT_DRAWS = ("shuffle", "seed", "get_state", "set_state", "spawn", "bytes", "bit_generator")


class Draws:
    """Stands for a NumPy generator. Each draw becomes an op, and so is made at every call."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._generator)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._generator, name)
        return functools.partial(_draw, found) if callable(found) else found


def _draw(method: Any, *args: Any, **kwargs: Any) -> Any:
    name = method.__name__
    if observer() is None:
        return method(*args, **kwargs)
    if name in _NOT_DRAWS or "out" in kwargs:
        refuse(f"it calls a random generator's {name}()", "Do that before the call.")
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    live = [key for key, x in given.items() if type(x) is PlainArray or isinstance(x, float)]
    fixed = pinned({key: None if key in live else x for key, x in given.items()})
    if not all(np.size(x) < 2 or isinstance(x, tuple | list | np.ndarray) for x in fixed.values()):
        refuse(f"it gives a Tensor to a random generator's {name}()", "Give it an array.")
    kinds: list[type] = []

    def forward(*values: Array) -> Array:
        filled = fixed | dict(zip(live, values, strict=True))
        result = method(*[filled.pop(i) for i in range(len(args))], **filled)
        kinds[:] = [type(result)]
        return np.array(result)

    args = tuple(range(len(args)))  # the op must not keep the stand-ins
    op = Op(f"np.random.{name}", forward, variadic=True, impure=True)
    drawn = apply(op, [given[key] for key in live])
    if kinds[0] is np.ndarray:
        return as_plain(drawn)
    if drawn.dtype.kind == "b":
        return kinds[0](bool(drawn))
    return Computed(kinds[0](drawn._value), drawn)


class Log:
    """Stands for a list that grows at every call, which a guard could not keep up with."""

    __slots__ = ("added", "path")

    def __init__(self, path: str) -> None:
        self.path = path
        self.added: list[Any] = []

    def append(self, item: Any) -> None:
        self.added.append(item)

    def extend(self, items: Iterable[Any]) -> None:
        self.added.extend(items)

    def __iadd__(self, items: Iterable[Any]) -> Log:
        self.extend(items)
        return self

    def _read(self, *args: Any) -> NoReturn:
        refuse(
            f"it reads {self.path}, which grows from call to call",
            "Only append to it inside the function, and read it outside.",
        )

    __getattr__ = __len__ = __iter__ = __getitem__ = __setitem__ = __delitem__ = _read
    __contains__ = __eq__ = __repr__ = _read


def _following(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of numbers such as `float` or `math.cos`, made to keep them live."""

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not any(isinstance(x, Number | Tensor) for x in args):
            return function(*args, **kwargs)
        return follow(function, *map(_as_number, args))

    return stand_in


def _as_number(x: Any) -> Any:
    return x.item() if isinstance(x, Tensor) and not x.ndim and not x._is_live else x


def _as_in_plain(x: Any) -> Any:
    """What the plain function would have in place of `x`, or something of that type."""
    if type(x) is PlainArray:
        return x.as_in_plain()
    return [] if type(x) is Log else x._generator if type(x) is Draws else value_of(x)


def _getattr(x: Any, name: str, *default: Any) -> Any:
    is_only_a_tensors = type(x) is PlainArray and not hasattr(x.as_in_plain(), name)
    return getattr(x.as_in_plain() if is_only_a_tensors else x, name, *default)


def _converting(function: Callable[..., Any]) -> Callable[..., Any]:
    """`np.array` or `np.asarray`, which would take the values out of a stand-in."""

    def stand_in(data: Any, dtype: Any = None, **options: Any) -> Any:
        parts = leaves(data)
        if options or not observer() or any(isinstance(x, Tensor) and x._is_live for x in parts):
            return function(data, dtype, **options)
        if isinstance(data, Number) or not any(isinstance(x, Tensor | Number) for x in parts):
            return (_creating(function) if type(data) is list else function)(data, dtype)
        array: Any = data if isinstance(data, Tensor) else as_plain(_stacked(data))
        array = array if type(array) is PlainArray else array.numpy()
        return array.astype(array.dtype if dtype is None else dtype, copy=function is np.array)

    return stand_in


def _stacked(data: Any) -> Tensor:
    return stack([*map(_stacked, data)]) if isinstance(data, list | tuple) else Tensor(data)


def _creating(function: Callable[..., Any]) -> Callable[..., Any]:
    """`np.eye` or the like, whose result may be indexed with a stand-in, or be given one."""

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        array = function(*args, **kwargs)
        is_followed = observer() is not None and array.ndim and array.dtype.kind in "fiub"
        return as_plain(wrap(array)) if is_followed else array

    return stand_in


class _Module:
    """Stands for `math`, `np` or `np.random`, and hands out the stand-ins for their functions."""

    def __init__(self, module: types.ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        if isinstance(getattr(found, "__self__", None), np.random.RandomState):
            return functools.partial(_draw, found)
        return FIXTURES.get(id(found), found)


FIXTURES: dict[int, Any] = {
    **{id(module): _Module(module) for module in (math, np, np.random)},
    **{id(f): _following(f) for f in vars(math).values() if isinstance(f, type(math.exp))},
    **{id(f): _converting(f) for f in (np.array, np.asarray)},
    **{id(f): _creating(f) for f in (np.eye, np.identity, np.zeros, np.ones, np.full, np.empty)},
    id(np.isscalar): lambda x: np.isscalar(_as_in_plain(x)),
    id(np.random.seed): functools.partial(_draw, np.random.seed),
}
"""The stand-ins for some things that never change, by the id of each."""

BUILTINS: dict[str, Callable[..., Any]] = {
    "isinstance": lambda x, kinds: isinstance(_as_in_plain(x), kinds),
    "hasattr": lambda x, name: hasattr(_as_in_plain(x), name),
    "getattr": _getattr,
    "type": lambda x, *more: type(x, *more) if more else type(_as_in_plain(x)),
    "float": _following(float),
    "int": _following(int),
}
"""These are put among the user's globals, for as long as running code only calls them."""
