"""Python numbers that change from call to call, such as a learning rate or a step counter."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_edu import numpy_api
from tinygrad_edu.compiler.script import Script
from tinygrad_edu.op import Followed
from tinygrad_edu.tensor import Tensor, apply
from tinygrad_edu.trees import map_leaves

NUMBERS = (int, float, np.integer, np.floating)


def same(a: Any, b: Any) -> bool:
    """Whether two immutable values can stand for each other: 1 is not 1.0, and −0.0 not 0.0."""
    if type(a) is not type(b):
        return False
    return repr(a) == repr(b) if isinstance(a, float | complex | np.inexact) else bool(a == b)


class Number(Followed):
    """Stands for a number during a trace, and writes what is done with it into the guard.

    Arithmetic is repeated at each call. A comparison must come out as it did. Any other use, such
    as `range(n)` or `math.cos(x)`, pins the number: the trace then holds for this value alone.
    """

    __slots__ = ("name", "path", "script", "value")

    def __init__(self, value: Any, name: str, path: str, script: Script) -> None:
        self.value, self.name, self.path, self.script = value, name, path, script

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance(x, float). C code is not fooled, and asks.
        return type(self.value)

    def pinned(self) -> Any:
        self.script.require(
            self.script.call(same, self.name, self.script.constant(self.value)),
            f"{self.path} changed, and is used as more than an operand (say in a slice, a shape, "
            "float() or math's functions)",
        )
        return self.value

    def follow(self, function: Callable[..., Any], *operands: Any, spelling: str = "") -> Any:
        """`function(*operands)`, of which this number is one."""
        if not all(isinstance(x, (*NUMBERS, np.bool_)) for x in operands):
            return function(*pinned(operands))
        script = self.script
        result = function(*[x.value if type(x) is Number else x for x in operands])
        names = [x.name if type(x) is Number else script.constant(x) for x in operands]
        name = script.shared(spelling.format(*names) or script.call(function, *names))
        if isinstance(result, bool | np.bool_):
            script.require(name if result else f"not {name}", f"a test of {self.path} changed")
            return result
        if not isinstance(result, NUMBERS):
            return function(*pinned(operands))
        if function is pow:  # the type of 2 ** n depends on the sign of n
            script.require(f"type({name}) is {script.constant(type(result))}", self.path)
        return Number(result, name, self.path, script)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs:
            return getattr(ufunc, method)(*pinned(args), **pinned(kwargs))
        if ufunc in numpy_api.TABLE and not all(isinstance(x, NUMBERS) for x in args):
            return apply(numpy_api.TABLE[ufunc], args)  # type: ignore[arg-type]
        return self.follow(ufunc, *args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.ndim, np.shape, np.size, np.result_type):
            return function(*[x.value if type(x) is Number else x for x in args], **kwargs)
        if any(issubclass(kind, Tensor) for kind in types):
            return NotImplemented
        return function(*pinned(args), **pinned(kwargs))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.pinned(), dtype)

    def item(self) -> Any:
        return self.follow(type(self.value).item, self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array"):
            raise AttributeError(name)
        found = getattr(self.value, name)
        return found if name in ("shape", "ndim", "size", "dtype") else getattr(self.pinned(), name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.value), (self.pinned(),)


def pinned(tree: Any) -> Any:
    """Nested containers, with each Number in them pinned and replaced by its value."""
    return map_leaves(lambda x: x.pinned() if type(x) is Number else x, tree)


def _binary(function: Callable[..., Any], symbol: str, swapped: bool) -> Callable[..., Any]:
    def method(self: Number, other: Any) -> Any:
        if isinstance(other, Tensor | np.ndarray):
            return NotImplemented
        operands = (other, self) if swapped else (self, other)
        return self.follow(function, *operands, spelling=f"{{}} {symbol} {{}}")

    return method


def _following(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *more: self.follow(function, self, *more)


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *more: function(self.pinned(), *more)


_ARITHMETIC = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>",
}  # fmt: skip
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}

for _name, _symbol in (_ARITHMETIC | _COMPARISONS).items():
    _function = pow if _name == "pow" else getattr(operator, f"__{_name}__")
    setattr(Number, f"__{_name}__", _binary(_function, _symbol, swapped=False))
    if _name in _ARITHMETIC:
        setattr(Number, f"__r{_name}__", _binary(_function, _symbol, swapped=True))
for _function in (
    operator.neg, operator.pos, operator.invert, abs, bool, round, divmod,
    math.floor, math.ceil, math.trunc,
):  # fmt: skip
    setattr(Number, f"__{_function.__name__}__", _following(_function))
for _function in (float, int, complex, operator.index, hash, str, repr, format):
    setattr(Number, f"__{_function.__name__}__", _pinning(_function))
