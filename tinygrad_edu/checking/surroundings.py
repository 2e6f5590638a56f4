"""The state that a function can reach: running statistics, random generators, parameters.

Finite differences call a function many times, and each call must start from the same state.
"""

import os
import pickle
import random
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any, Self

import numpy as np

from tinygrad_edu.creation import generator, manual_seed
from tinygrad_edu.custom import CustomOp
from tinygrad_edu.nn import Module
from tinygrad_edu.nn.members import dotted
from tinygrad_edu.tensor import Tensor

# Anything larger is taken to be a data set, which a forward pass only reads.
MAX_ENTRIES, MAX_ELEMENTS = 50_000, 2**24

_LIBRARIES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)


class _Saved:
    """State that can be read and written whole. Two readings are the same if their `key`s are."""

    def __init__(self, read: Callable[[], Any], write: Callable[[Any], Any], key: Any) -> None:
        self.read, self.write, self.key, self.before = read, write, key, read()

    def changed(self) -> bool:
        return bool(self.key(self.read()) != self.key(self.before))


def _saved_generator(source: Any) -> _Saved:
    if isinstance(source, np.random.Generator):
        bits = source.bit_generator
        return _Saved(lambda: bits.state, partial(setattr, bits, "state"), pickle.dumps)
    if hasattr(source, "getstate"):
        return _Saved(source.getstate, source.setstate, tuple)
    return _Saved(partial(source.get_state, legacy=False), source.set_state, pickle.dumps)


def _identities(entries: dict[Any, Any]) -> dict[Any, int]:
    return {key: id(value) for key, value in entries.items()}


def _saved_attributes(owner: Any, names: Iterable[str]) -> _Saved:
    def write(before: dict[str, Any]) -> None:
        for name, value in before.items():
            setattr(owner, name, value)

    names = set(names) - {"__weakref__"}
    return _Saved(lambda: {name: getattr(owner, name) for name in names}, write, _identities)


def _saved_container(box: Any) -> _Saved:
    def refill(before: Any) -> None:
        box.clear()
        box.update(before) if isinstance(box, dict) else box.extend(before.values())

    return _Saved(
        lambda: dict(box if isinstance(box, dict) else enumerate(box)), refill, _identities
    )


class Surroundings:
    """A `with` block that seeds the global generators, and then puts everything back.

    It follows closures, globals and attributes from `roots`, through the user's own code, and
    lists all that it has `reached`, each with a name.
    """

    def __init__(self, roots: Iterable[tuple[str, Any]], seed: int) -> None:
        self.seed = seed
        self.reached: list[tuple[str, Any]] = []
        self._saved: list[_Saved] = []
        self._restless: dict[_Saved, None] = {}
        self._room = MAX_ENTRIES
        queue, seen = list(roots), set()
        for name, thing in queue:  # the list grows as it is read
            if id(thing) not in seen and not isinstance(thing, str | int | float | None):
                seen.add(id(thing))
                self.reached.append((name, thing))
                queue += self._visit(name, thing)

    def _visit(self, name: str, thing: Any) -> Iterator[tuple[str, Any]]:
        """Saves one object, and yields those that it refers to."""
        if isinstance(thing, Tensor):
            self._saved.append(_saved_attributes(thing, Tensor.__slots__))
        elif isinstance(thing, np.ndarray):
            if thing.flags.writeable and thing.size <= MAX_ELEMENTS:
                self._saved.append(
                    _Saved(thing.copy, partial(np.copyto, thing), np.ndarray.tobytes)
                )
        elif isinstance(thing, np.random.Generator | np.random.RandomState | random.Random):
            self._saved.append(_saved_generator(thing))
        elif isinstance(thing, dict | list | tuple) and len(thing) <= max(self._room, 20):
            self._room -= len(thing)
            self._saved.append(entries := _saved_container(thing))
            yield from ((f"{name}[{key!r}]", item) for key, item in entries.before.items())
        elif isinstance(thing, CellType) and thing != CellType():  # not an empty one
            self._saved.append(_saved_attributes(thing, ["cell_contents"]))
            yield name, thing.cell_contents
        elif isinstance(thing, FunctionType):
            yield from self._visit_function(thing)
        elif isinstance(thing, MethodType):
            yield from [(name, thing.__self__), (name, thing.__func__)]
        elif isinstance(thing, partial):
            yield from [(name, thing.func), (name, thing.args), *thing.keywords.items()]
        elif isinstance(thing, CustomOp):
            yield from [(name, thing.forward), (name, thing.backward)]
        elif isinstance(thing, Module | SimpleNamespace) or _is_users_class(type(thing)):
            attributes = getattr(thing, "__dict__", {})
            self._saved.append(_saved_container(attributes))
            for holder in attributes, *map(vars, filter(_is_users_class, type(thing).__mro__)):
                yield from ((dotted(name, key), item) for key, item in holder.items())
        elif callable(thing) and hasattr(thing, "__wrapped__"):
            yield name, thing.__wrapped__

    def _visit_function(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        code, variables = function.__code__, function.__globals__
        yield from zip(code.co_freevars, function.__closure__ or (), strict=True)
        yield "default", function.__defaults__
        if is_users(code.co_filename):
            used = [name for name in _names_in(code) if name in variables]
            saved = _Saved(
                lambda: {k: variables.get(k) for k in used}, variables.update, _identities
            )
            self._saved.append(saved)
            yield from saved.before.items()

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
        self._restless |= dict.fromkeys(saved for saved in self._saved if saved.changed())

    def rewind(self) -> None:
        for saved in self._restless:
            saved.write(saved.before)

    def __exit__(self, *error: object) -> None:
        self.notice_changes()
        for saved in *self._restless, *self._outside:
            saved.write(saved.before)


def _names_in(code: CodeType) -> list[str]:
    inner = [name for c in code.co_consts if isinstance(c, CodeType) for name in _names_in(c)]
    return [*code.co_names, *inner]


def is_users(file: str) -> bool:
    """Whether a file is the user's own code. A library's state is not ours to put back."""
    return not file.startswith(_LIBRARIES)


def _is_users_class(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)  # a notebook has none
    return kind.__module__ not in sys.builtin_module_names and is_users(file or "")
