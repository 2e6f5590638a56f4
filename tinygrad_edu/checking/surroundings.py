"""The state that a function can reach: running statistics, random generators, parameters.

Finite differences call a function many times, and each call must start from the same state.
"""

import functools
import os
import pickle
import random
import sys
import sysconfig
from collections.abc import Callable, Collection, Iterator
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any, Self

import numpy as np

from tinygrad_edu.creation import generator, manual_seed
from tinygrad_edu.custom import CustomOp
from tinygrad_edu.nn import Module
from tinygrad_edu.op import Array
from tinygrad_edu.tensor import Tensor

# Anything larger is taken to be a data set, which a forward pass only reads.
MAX_ENTRIES = 10_000
MAX_ELEMENTS = 2**20

_LIBRARIES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)
_TENSOR_SLOTS = [name for name in Tensor.__slots__ if name != "__weakref__"]


class _Saved:
    """A value that can be read and written whole."""

    def __init__(self, read: Callable[[], Any], write: Callable[[Any], object]) -> None:
        self.read, self.write, self.before = read, write, read()

    def changed(self) -> bool:
        return pickle.dumps(self.read()) != pickle.dumps(self.before)

    def restore(self) -> None:
        self.write(self.before)


class _SavedEntries:
    """What a container or an object refers to. Unless `whole`, only arrays and floats count."""

    def __init__(self, owner: Any, whole: bool = False, keys: Collection[str] = ()) -> None:
        self.owner, self.whole, self.keys = owner, whole, keys
        self.before = self.read()

    def read(self) -> dict[Any, Any]:
        if self.keys:
            return {key: getattr(self.owner, key) for key in self.keys if hasattr(self.owner, key)}
        if isinstance(self.owner, list):  # what is appended is a log, and stays
            return dict(enumerate(self.owner[: len(getattr(self, "before", self.owner))]))
        return dict(self.owner)

    def changed(self) -> list[Any]:
        return [
            key
            for key, now in self.read().items()
            if now is not self.before.get(key, self)
            and (self.whole or isinstance(now, Tensor | np.ndarray | np.floating | float))
        ]

    def restore(self) -> None:
        for key in self.changed():
            if key not in self.before:
                (delattr if self.keys else type(self.owner).__delitem__)(self.owner, key)
            else:
                put = setattr if self.keys else type(self.owner).__setitem__
                put(self.owner, key, self.before[key])


def _saved_generator(source: Any) -> _Saved:
    if isinstance(source, np.random.Generator):
        bits = source.bit_generator
        return _Saved(lambda: bits.state, lambda state: setattr(bits, "state", state))
    if hasattr(source, "getstate"):
        return _Saved(source.getstate, source.setstate)
    return _Saved(lambda: source.get_state(legacy=False), source.set_state)


class Surroundings:
    """A `with` block that seeds the global generators, and then puts everything back.

    It follows closures, globals and attributes from `roots`, through the user's own code.
    """

    def __init__(self, roots: dict[str, Any], seed: int) -> None:
        self.seed = seed
        self.arrays: dict[str, Array] = {}
        self.learners: dict[str, Module | Tensor] = {}
        self._saved: list[_Saved | _SavedEntries] = []
        self._restless: list[_Saved | _SavedEntries] = []
        queue, seen = list(roots.items()), set()
        for name, thing in queue:  # the list grows as it is read
            if id(thing) not in seen and not isinstance(thing, str | int | float | None):
                seen.add(id(thing))
                queue += self._visit(name, thing)

    def _visit(self, name: str, thing: Any) -> Iterator[tuple[str, Any]]:
        """Saves one object, and yields those that it refers to."""
        if isinstance(thing, Tensor):
            self._saved.append(_SavedEntries(thing, True, _TENSOR_SLOTS))
            if thing.requires_grad and thing.is_leaf:
                self.learners[self._unused(name)] = thing
        elif isinstance(thing, np.ndarray):
            self.arrays[name] = thing
            if thing.flags.writeable and thing.size <= MAX_ELEMENTS and thing.dtype.kind in "fiub":
                self._saved.append(_Saved(thing.copy, functools.partial(np.copyto, thing)))
        elif isinstance(thing, np.random.Generator | np.random.RandomState | random.Random):
            self._saved.append(_saved_generator(thing))
        elif isinstance(thing, dict | list | tuple) and len(thing) <= MAX_ENTRIES:
            if not isinstance(thing, tuple):
                self._saved.append(_SavedEntries(thing))
            items = thing.items() if isinstance(thing, dict) else enumerate(thing)
            yield from ((f"{name}[{key!r}]", item) for key, item in items)
        elif isinstance(thing, CellType):
            self._saved.append(cell := _SavedEntries(thing, keys=["cell_contents"]))
            yield from ((name, item) for item in cell.before.values())
        elif isinstance(thing, FunctionType):
            yield from self._visit_function(thing)
        elif isinstance(thing, MethodType):
            yield from [(name, thing.__self__), (name, thing.__func__)]
        elif isinstance(thing, functools.partial):
            yield from [(name, thing.func), (name, thing.args), *thing.keywords.items()]
        elif isinstance(thing, CustomOp):
            yield from [(name, thing.forward), (name, thing.backward)]
        elif isinstance(thing, Module | SimpleNamespace) or _is_users_class(type(thing)):
            yield from self._visit_object(name, thing)
        elif callable(thing) and hasattr(thing, "__wrapped__"):
            yield name, thing.__wrapped__

    def _visit_function(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        code = function.__code__
        yield from zip(code.co_freevars, function.__closure__ or (), strict=True)
        yield from zip(
            code.co_varnames[: code.co_argcount][::-1],
            (function.__defaults__ or ())[::-1],
            strict=False,
        )
        yield from (function.__kwdefaults__ or {}).items()
        if is_users(code.co_filename):
            variables = function.__globals__
            used = [name for name in _names_in(code) if name in variables]
            if used:
                holder = _Globals()
                holder.__dict__ = variables
                self._saved.append(_SavedEntries(holder, keys=used))
            yield from ((name, variables[name]) for name in used)

    def _visit_object(self, name: str, thing: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(thing, Module):
            self.learners[self._unused(name)] = thing
        if isinstance(attributes := getattr(thing, "__dict__", None), dict):
            self._saved.append(_SavedEntries(attributes, whole=isinstance(thing, Module)))
            yield from ((joined(name, key), item) for key, item in attributes.items())
        for kind in type(thing).__mro__:
            if _is_users_class(kind):
                yield from ((joined(name, key), item) for key, item in vars(kind).items())

    def _unused(self, name: str) -> str:
        return self._unused(name + "'") if name in self.learners else name

    def __enter__(self) -> Self:
        shared = generator(), np.random, random
        self._outside = [_saved_generator(source) for source in shared]
        manual_seed(self.seed)
        np.random.seed(self.seed % 2**32)
        random.seed(self.seed)
        self._saved += [_saved_generator(source) for source in shared]
        return self

    def notice_changes(self) -> None:
        """Notes what has changed, so that `rewind` need not look at the rest."""
        self._restless += [x for x in self._saved if x not in self._restless and x.changed()]

    def rewind(self) -> None:
        for saved in self._restless:
            saved.restore()

    def __exit__(self, *error: object) -> None:
        self.notice_changes()
        for saved in self._restless + self._outside:
            saved.restore()


class _Globals:
    """Shows a module's variables as attributes."""


def joined(path: str, name: object) -> str:
    return f"{path}.{name}" if path else str(name)


def _names_in(code: CodeType) -> list[str]:
    inner = [name for c in code.co_consts if isinstance(c, CodeType) for name in _names_in(c)]
    return [*code.co_names, *inner]


def is_users(file: str) -> bool:
    """Whether a file is the user's own code. A library's state is not ours to put back."""
    return not file.startswith(_LIBRARIES)


def _is_users_class(kind: type) -> bool:
    if kind.__module__ in sys.builtin_module_names:
        return False
    return is_users(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
