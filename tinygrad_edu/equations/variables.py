"""The caller's own variables, and what their lists, dicts and objects hold."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tinygrad_edu.callers import user_frames
from tinygrad_edu.nn.module import Module
from tinygrad_edu.tensor import Tensor

_FRAMES = 6
_DEPTH = 3
_LONGEST = 5000  # a longer list or dict holds data or history, and not the parts of a model
_MOST = 50_000


class Variable(NamedTuple):
    """A tensor, array or module that the caller can reach.

    name    what to call it: `W1` for a variable, and also for `parameters["W1"]` or `self.W1`
    path    how the caller would write it
    among   for `Ws[0]`, which is known only by its place, the id of the outermost list
    frame   how many calls away it was found
    """

    name: str
    path: str
    value: Any
    among: int | None
    frame: int


def _members(value: Any, path: str) -> Iterator[tuple[Any, str, Any]]:
    """The key, path and value of each thing inside `value`."""
    if issubclass(type(value), dict | list | tuple) and not hasattr(type(value), "_fields"):
        if len(value) <= _LONGEST:
            for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
                if type(key) in (str, int):
                    yield key, f"{path}[{key!r}]", item
    elif not issubclass(type(value), type | FunctionType | ModuleType):
        attributes = {}
        with suppress(AttributeError):  # getattr could run the object's own code
            attributes = object.__getattribute__(value, "__dict__")
        if issubclass(type(value), tuple):
            attributes = value._asdict()
        for key, item in list(attributes.items()):
            if isinstance(key, str) and not key.startswith("_"):
                yield key, f"{path}.{key}", item


def _search(found: Variable, depth: int, seen: set[int]) -> Iterator[Variable]:
    value = found.value
    if issubclass(type(value), Tensor | np.ndarray | Module):
        yield found
    elif depth < _DEPTH and id(value) not in seen and len(seen) < _MOST:
        seen.add(id(value))
        for key, path, item in _members(value, found.path):
            if isinstance(key, str):
                inner = Variable(key, path, item, None, found.frame)
            else:
                inner = Variable(
                    f"{found.name}[{key}]", path, item, found.among or id(value), found.frame
                )
            if type(item) not in (int, float, str):
                yield from _search(inner, depth + 1, seen)


def callers_variables() -> list[Variable]:
    """Locals from the innermost call outwards and then globals, each in order of definition."""
    frames = list(islice(user_frames(), _FRAMES))
    spaces = [frame.f_locals for frame in frames] + [frame.f_globals for frame in frames]
    seen: set[int] = set()
    return [
        variable
        for distance, space in enumerate({id(space): space for space in spaces}.values())
        for name, value in list(space.items())
        # IPython keeps every result in _, _7 and Out, and pytest its temporaries in @py_assert.
        if str(name).isidentifier() and not name.startswith("_") and name != "Out"
        for variable in _search(Variable(name, name, value, None, distance), 0, seen)
    ]
