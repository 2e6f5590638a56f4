"""The caller's own variables, and what their lists, dicts and objects hold."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tinygrad_edu.callers import user_frames
from tinygrad_edu.nn.module import Module
from tinygrad_edu.tensor import Tensor

_FRAMES = 6
_DEPTH = 3
_LONGEST = 5000  # a longer list or dict holds data or history, and not the parts of a model
_MOST = 20_000  # things looked at inside one variable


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


def _members(outer: Variable) -> Iterator[Variable]:
    # Going by type(), and around getattr, runs none of the object's own code.
    value, kind = outer.value, type(outer.value)
    if issubclass(kind, dict | list | tuple) and len(value) <= _LONGEST:
        pairs = zip(getattr(kind, "_fields", count()), value, strict=False)
        for key, item in list(value.items() if issubclass(kind, dict) else pairs):
            if type(key) is str:
                yield Variable(key, f"{outer.path}[{key!r}]", item, None, outer.frame)
            elif type(key) is int:
                name, among = f"{outer.name}[{key}]", outer.among or id(value)
                yield Variable(name, f"{outer.path}[{key}]", item, among, outer.frame)
    elif not issubclass(kind, type | FunctionType | ModuleType):
        with suppress(AttributeError):
            for key, item in list(object.__getattribute__(value, "__dict__").items()):
                if type(key) is str and not key.startswith("_"):
                    yield Variable(key, f"{outer.path}.{key}", item, None, outer.frame)


def _within(found: Variable, depth: int, seen: set[int]) -> Iterator[Variable]:
    yield found
    if depth < _DEPTH and id(found.value) not in seen and not _is_sought(found):
        seen.add(id(found.value))
        for member in _members(found):
            yield from _within(member, depth + 1, seen)


def _is_sought(found: Variable) -> bool:
    return issubclass(type(found.value), (Tensor, np.ndarray, Module))


def callers_variables() -> Iterator[Variable]:
    """Locals from the innermost call outwards and then globals, each in order of definition."""
    frames = []
    for frame in islice(user_frames(), _FRAMES):
        frames.append(frame)
        if frame.f_code.co_name == "<module>":  # beyond a script or a cell is only what runs it
            break
    spaces = [frame.f_locals for frame in frames] + [frame.f_globals for frame in frames]
    seen: set[int] = set()
    for distance, space in enumerate({id(space): space for space in spaces}.values()):
        for name, value in list(space.items()):
            # IPython keeps every result in _, _7 and Out, and pytest its temporaries in @py_assert.
            if str(name).isidentifier() and not name.startswith("_") and name != "Out":
                found = _within(Variable(name, name, value, None, distance), 0, seen)
                yield from filter(_is_sought, islice(found, _MOST))
