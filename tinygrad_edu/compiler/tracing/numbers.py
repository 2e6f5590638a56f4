"""Python numbers that change from call to call: a learning rate, a counter, `loss.item()`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_edu import numpy_api
from tinygrad_edu.compiler.script import Script
from tinygrad_edu.compiler.tracing.arrays import PlainArray, observer
from tinygrad_edu.op import Array, Followed, Op
from tinygrad_edu.ops import arithmetic, logic
from tinygrad_edu.tensor import Tensor, apply

NUMBERS = (int, float, np.integer, np.floating)

_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>", "divmod": "",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=",
}  # fmt: skip
# These give on 0-d arrays just what they give on Python's numbers.
_AS_OPS: dict[Any, Op] = {
    operator.add: arithmetic.add, operator.sub: arithmetic.subtract,
    operator.mul: arithmetic.multiply, operator.neg: arithmetic.negative,
    operator.lt: logic.less, operator.le: logic.less_equal,
    operator.gt: logic.greater, operator.ge: logic.greater_equal,
}  # fmt: skip


def same(a: Any, b: Any) -> bool:
    """Whether two immutable values can stand for each other: 1 is not 1.0, and −0.0 not 0.0."""
    if type(a) is not type(b):
        return False
    return bool(a == b) if a and a == a else repr(a) == repr(b)


class Number(Followed):
    """Stands for a number during a trace. Arithmetic on it is repeated at each call.

    A comparison must come out as it did. Any other use, such as `range(n)`, pins the number: the
    trace then holds for this value alone.
    """

    __slots__ = ("value",)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance(x, float). C code is not fooled, and asks.
        return type(self.value)

    @property
    def _value(self) -> Any:  # as on a Tensor, for code that wants only a shape
        return self.value

    def pinned(self) -> Any:
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or observer() is None:
            return getattr(ufunc, method)(*pinned(args), **pinned(kwargs))
        op = numpy_api.TABLE.get(ufunc)
        if isinstance(op, Op) and not all(isinstance(x, NUMBERS) for x in args):
            return PlainArray._apply(op, args)
        return follow(ufunc, *args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.ndim, np.shape, np.size, np.result_type):
            return function(*map(value_of, args), **kwargs)
        if any(issubclass(kind, Tensor) for kind in types):
            return NotImplemented
        return function(*pinned(args), **kwargs) if kwargs else follow(function, *args)

    @property
    def __array_struct__(self) -> Any:  # not __array__, which code asks for to spot an array
        return np.array(self.pinned()).__array_struct__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array_"):
            raise AttributeError(name)
        found = getattr(self.value, name)
        if name == "item":
            return lambda: follow(type(self.value).item, self)
        return found if name in ("shape", "ndim", "size", "dtype") else getattr(self.pinned(), name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.value), (self.pinned(),)


class Given(Number):
    """A number that is known before the program runs. In the guard it is the variable `name`.

    It was found at `path`, or else computed from the numbers found at its `origins`.
    """

    __slots__ = ("name", "origins", "path", "script")

    def __init__(self, value: Any, name: str, path: str, script: Script) -> None:
        self.value, self.name, self.path, self.script = value, name, path, script
        self.origins: dict[str, None] = {}

    def pinned(self) -> Any:
        self.script.require(
            self.script.call(same, self.name, self.script.constant(self.value)),
            f"{self.path} changed, and is used as more than an operand (say as an index or a size)",
        )
        return self.value


class Computed(Number):
    """A number that the program computes, as the 0-d `tensor`."""

    __slots__ = ("tensor",)

    def __init__(self, value: Any, tensor: Tensor) -> None:
        self.value, self.tensor = value, tensor

    def pinned(self) -> Any:
        self.tensor._read("a number that becomes text, an index, a size or an array")
        return self.value


def value_of(x: Any) -> Any:
    return x.value if isinstance(x, Number) else x


def pinned(x: Any) -> Any:
    """`x`, with each Number in it pinned and replaced by its value."""
    if type(x) in (list, tuple):
        return type(x)(map(pinned, x))
    if type(x) is dict:
        return {key: pinned(item) for key, item in x.items()}
    return x.pinned() if isinstance(x, Number) else x


def follow(function: Callable[..., Any], *operands: Any, symbol: str = "") -> Any:
    """`function(*operands)`, to be repeated at each call for those that are Numbers."""
    numbers = [x for x in operands if isinstance(x, Number)]
    if not numbers or observer() is None:
        return function(*pinned(operands))
    result = None
    try:
        if all(isinstance(x, (*NUMBERS, np.bool_)) for x in operands):
            result = function(*map(value_of, operands))
    except (ArithmeticError, ValueError):  # it is raised again below, and may be caught
        pass
    if isinstance(result, (*NUMBERS, np.bool_)):
        if all(type(x) is Given for x in numbers):
            return _in_guard(result, function, operands, symbol)
        if type(result) is not int or abs(result) < 2**63:
            return _in_program(result, function, operands)
    return function(*pinned(operands))


def _in_guard(result: Any, function: Callable[..., Any], operands: Any, symbol: str) -> Any:
    given = [x for x in operands if type(x) is Given]
    origins = {path: None for x in given for path in x.origins or [x.path]}
    script, path = given[0].script, given[0].path
    names = [x.name if type(x) is Given else _spelt(x, script) for x in operands]
    expression = f" {symbol} ".join(names) if symbol else script.call(function, *names)
    if isinstance(result, bool | np.bool_):
        script.require(expression if result else f"not {expression}", f"a test of {path} changed")
        return result
    name = script.let(expression)
    if symbol in ("**", ""):  # the type of 2 ** n depends on the sign of n
        script.require_type(name, result, f"a number made from {path}")
    number = Given(result, name, path, script)
    number.origins = origins
    return number


def _spelt(x: Any, script: Script) -> str:
    return f"({x!r})" if type(x) in (int, float) and abs(x) < 1e18 else script.constant(x)


def _in_python(*values: Array, function: Callable[..., Any], kinds: tuple[type, ...]) -> Array:
    return np.asarray(function(*[kind(x) for kind, x in zip(kinds, values, strict=True)]))


python = Op("python", _in_python, variadic=True, doc="A function of Python's, on numbers.")


def _in_program(result: Any, function: Callable[..., Any], operands: Any) -> Any:
    kinds = tuple(type(value_of(x)) for x in operands)
    inputs = [x.tensor if type(x) is Computed else x for x in operands]
    op = _AS_OPS.get(function)
    if function is operator.truediv and not isinstance(operands[1], Number):
        op = arithmetic.divide
    if kinds == (function,):  # as in float(x)
        return operands[0]
    may_overflow = function is operator.mul and type(result) is int
    if op is not None and {*kinds} <= {int, float} and not may_overflow:
        tensor = apply(op, inputs)
    else:
        tensor = apply(python, inputs, {"function": function, "kinds": kinds})
    if isinstance(result, bool | np.bool_):
        return type(result)(bool(tensor))
    return Computed(result, tensor)


def _binary(function: Callable[..., Any], symbol: str, swapped: bool) -> Callable[..., Any]:
    def method(self: Number, other: Any) -> Any:
        if isinstance(other, Tensor) or (isinstance(other, np.ndarray) and not swapped):
            return NotImplemented
        operands = (other, self) if swapped else (self, other)
        return follow(function, *operands, symbol=symbol)

    return method


def _repeated(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *more: follow(function, self, *more)


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *more: function(self.pinned(), *more)


# Python looks for operators on the class, so `__getattr__` cannot supply them.
for _name, _symbol in _SYMBOLS.items():
    _function = getattr(operator, f"__{_name}__", divmod)
    setattr(Number, f"__{_name}__", _binary(_function, _symbol, swapped=False))
    if hasattr(int, f"__r{_name}__"):
        setattr(Number, f"__r{_name}__", _binary(_function, _symbol, swapped=True))
_UNARY = operator.neg, operator.pos, operator.invert, math.floor, math.ceil, math.trunc
for _function in (*_UNARY, abs, bool, round):
    setattr(Number, f"__{_function.__name__}__", _repeated(_function))
for _function in (float, int, complex, operator.index, hash, str, repr, format):
    setattr(Number, f"__{_function.__name__}__", _pinning(_function))
