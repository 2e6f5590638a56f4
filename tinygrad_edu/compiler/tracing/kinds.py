"""Which objects the guard looks inside, and which it can take at face value."""

import io
import re
import types
import weakref
from collections import defaultdict
from contextvars import ContextVar
from enum import Enum
from typing import Any

import numpy as np

from tinygrad_edu.custom import CustomOp
from tinygrad_edu.op import Op
from tinygrad_edu.tensor import Tensor

_COMPILER = "tinygrad_edu.compiler"

_VALUES = (
    type(None), bool, int, float, complex, str, bytes, range, slice, type(...),
    np.generic, np.dtype,
)  # fmt: skip
_FIXTURES = (CustomOp, np.ufunc, re.Pattern, io.IOBase, types.GenericAlias)
_FIELDS = (types.GetSetDescriptorType, types.MemberDescriptorType)


def _is_in_c(kind: type) -> bool:
    return bool(kind.__flags__ & 1 << 8)  # Py_TPFLAGS_IMMUTABLETYPE


def is_value(x: Any) -> bool:
    """Whether `x` is immutable, and compared by value."""
    kind = type(x)
    return issubclass(kind, _VALUES) and kind is not np.void and not kind.__dictoffset__


def is_trusted(module: str | None) -> bool:
    """Whether this module's variables and classes can be taken never to change."""
    return (module or "").partition(".")[0] in ("tinygrad_edu", "numpy", "builtins", "abc")


def is_fixture(x: Any) -> bool:
    """Whether `x` has nothing inside to watch. A custom op's code runs at every call anyway."""
    if isinstance(x, types.ModuleType):
        return is_trusted(x.__name__) or x.__name__ == "math"
    if isinstance(x, type):
        return is_trusted(x.__module__) or _is_in_c(x)
    if isinstance(x, types.FunctionType):
        return not x.__closure__ and is_trusted(x.__globals__.get("__name__"))
    if isinstance(x, types.BuiltinFunctionType):
        return isinstance(x.__self__, types.ModuleType | None)
    if isinstance(x, Op):
        parts = [f for f in (x.forward, x.joint, *x.rules) if isinstance(f, types.FunctionType)]
        return x.impure or all(is_trusted(f.__globals__.get("__name__")) for f in parts)
    if isinstance(x, Enum):
        return is_value(x.value)
    if type(x) is object:  # a mere marker
        return True
    is_numpys = type(x).__module__.startswith(("numpy", "_cython")) and callable(x)
    return isinstance(x, _FIXTURES) or (is_numpys and not has_attributes(x))


def has_attributes(x: Any) -> bool:
    """Whether `x` is of a class written in Python, and so no more than its attributes."""
    bases = type(x).__mro__[:-1]
    return bool(bases) and all(b is types.SimpleNamespace or not _is_in_c(b) for b in bases)


def hides_data(x: Any) -> bool:
    """Whether `x` hands out values that are kept where no attribute shows them."""
    kind = type(x)
    if isinstance(x, Tensor | tuple | str | bytes):
        return False
    return hasattr(kind, "__array__") or any(
        name in ("__next__", "__getitem__") or (isinstance(member, _FIELDS) and name[0] != "_")
        for base in filter(_is_in_c, kind.__mro__)
        for name, member in vars(base).items()
    )


def is_table(items: list[Any]) -> bool:
    """Whether these are so many plain values, as in a vocabulary, that one check guards them."""
    return len(items) > 64 and all(
        isinstance(x, int | float | str | bytes | np.number) for x in items
    )


def slots_of(kind: type) -> list[str]:
    """The slots that a class adds, but for a Tensor's and a jitted function's own."""
    if "__slots__" not in vars(kind) or kind is Tensor or kind.__module__.startswith(_COMPILER):
        return []
    return [key for key, x in vars(kind).items() if isinstance(x, types.MemberDescriptorType)]


def attributes_of(x: Any) -> dict[str, Any]:
    """All that an object of a Python class holds, in its dict and in its slots."""
    slots = [key for base in type(x).__mro__ for key in slots_of(base) if hasattr(x, key)]
    return {**getattr(x, "__dict__", {}), **{key: getattr(x, key) for key in slots}}


def blank_instance(kind: type) -> Any:
    base: Any = types.SimpleNamespace if issubclass(kind, types.SimpleNamespace) else object
    return base.__new__(kind)


def parts_of(x: Any) -> dict[str, Any]:
    """What a wrapper holds, by the expression that reaches it."""
    if isinstance(x, property):
        return {"{}.fget": x.fget, "{}.fset": x.fset}
    if isinstance(x, defaultdict):
        return {"{}.default_factory": x.default_factory}
    if isinstance(x, weakref.ref):
        return {"{}()": x()}
    if isinstance(x, ContextVar):
        return {"{}.get(None)": x.get(None)}
    if isinstance(x, types.MappingProxyType | frozenset):
        spelling, items = ("{}", x) if isinstance(x, frozenset) else ("{}.items()", x.items())
        return {"len({})": len(x)} | {f"[*{spelling}][{i}]": item for i, item in enumerate(items)}
    if isinstance(x, staticmethod | classmethod) or type(x).__module__.startswith(_COMPILER):
        return {"{}.__wrapped__": x.__wrapped__}
    return {}
