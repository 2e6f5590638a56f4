"""Which objects the guard looks inside, and which it can take at face value."""

import io
import re
import types
from enum import Enum
from typing import Any

import numpy as np

from tinygrad_edu.compiler.tracing.state import MISSING
from tinygrad_edu.custom import CustomOp
from tinygrad_edu.op import Op

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator)
DICT_VIEWS: Any = type({}.keys()) | type({}.values()) | type({}.items())

_VALUES = (
    type(None), bool, int, float, complex, str, bytes, range, slice, type(...),
    np.generic, np.dtype,
)  # fmt: skip
_FIXTURES = (Op, CustomOp, Enum, np.ufunc, re.Pattern, io.IOBase, types.GenericAlias, type(MISSING))
_IMMUTABLE_TYPE = 1 << 8  # the flag that classes written in C have


def is_value(x: Any) -> bool:
    """Whether `x` is immutable, and compared by value."""
    return issubclass(type(x), _VALUES) and not isinstance(x, Enum)


def is_trusted(module: str | None) -> bool:
    """Whether this module's variables and classes can be taken never to change."""
    return (module or "").partition(".")[0] in ("tinygrad_edu", "numpy", "builtins", "abc")


def is_fixture(x: Any) -> bool:
    """Whether `x` has nothing inside to watch. A custom op's code runs at every call anyway."""
    if isinstance(x, types.ModuleType):
        return is_trusted(x.__name__)
    if isinstance(x, type):
        return is_trusted(x.__module__) or bool(x.__flags__ & _IMMUTABLE_TYPE)
    if isinstance(x, types.FunctionType):
        return not x.__closure__ and is_trusted(x.__globals__.get("__name__"))
    if isinstance(x, types.BuiltinFunctionType):
        return isinstance(x.__self__, types.ModuleType | None)
    return isinstance(x, _FIXTURES) or (callable(x) and type(x).__module__.startswith("numpy"))


def has_attributes(x: Any) -> bool:
    """Whether `x` is of a class written in Python, and so no more than its attributes."""
    bases = type(x).__mro__[:-1]
    plain = [base is types.SimpleNamespace or not base.__flags__ & _IMMUTABLE_TYPE for base in bases]
    return bool(bases) and all(plain)


def hides_data(x: Any) -> bool:
    """Whether `x` hands out values that are kept where no attribute shows them."""
    kind = type(x)
    return hasattr(kind, "__array__") or any(
        isinstance(getattr(kind, name, None), types.WrapperDescriptorType)
        for name in ("__next__", "__getitem__")
    )


def is_table(items: list[Any]) -> bool:
    """Whether these are so many plain values, as in a vocabulary, that one `==` guards them."""
    return len(items) > 64 and all(type(x) in (int, float, str, bytes) for x in items)


def state_of(generator: Any) -> str:
    """A text that changes whenever `generator` is drawn from."""
    if isinstance(generator, np.random.RandomState):
        state: Any = generator.get_state(legacy=False)
    else:
        state = getattr(generator, "bit_generator", generator).state
    return repr({**state, "state": [np.asarray(x).tolist() for x in state["state"].values()]})


def attributes_of(x: Any) -> dict[str, Any]:
    """All that an object of a Python class holds, in its dict and in its slots."""
    state: Any = object.__getstate__(x)
    plain, slots = state if isinstance(state, tuple) else (state, {})
    return {**(plain or {}), **slots}


def blank_instance(kind: type) -> Any:
    base: Any = types.SimpleNamespace if issubclass(kind, types.SimpleNamespace) else object
    return base.__new__(kind)
