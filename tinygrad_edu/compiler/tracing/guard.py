"""Stage 2, guard: find all that the function can see, and write the check that it has not changed.

This happens during the capture: each object is visited before the function can touch it.

A Tensor's or an array's values are inputs to the program. So is a number once it has been seen to
change. Anything else must be the same object at the next call or, if it is *loose* (an argument,
or something seen to change), an object of the same make.
"""

import functools
import operator
import threading
import types
from collections import deque
from typing import Any

import numpy as np

from tinygrad_edu.compiler.errors import refuse
from tinygrad_edu.compiler.script import Script
from tinygrad_edu.compiler.tracing import kinds
from tinygrad_edu.compiler.tracing.arrays import observer
from tinygrad_edu.compiler.tracing.history import History
from tinygrad_edu.compiler.tracing.inputs import Inputs
from tinygrad_edu.compiler.tracing.numbers import Given, Number, pinned, same
from tinygrad_edu.compiler.tracing.randomness import Generators
from tinygrad_edu.compiler.tracing.stand_ins import FIXTURES, Draws, Log
from tinygrad_edu.compiler.tracing.state import Contents, TensorState, entries
from tinygrad_edu.compiler.tracing.variables import EVERYTHING, Variables
from tinygrad_edu.tensor import Tensor

MAX_CHECKS = 100_000

_CONTAINERS = (dict, list, deque, set)
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_FUNCTIONS = (types.FunctionType, functools.partial, *_METHODS)
_MADE_PER_CALL = (Tensor, np.ndarray, tuple, *_FUNCTIONS, *_CONTAINERS)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_CACHED = type(functools.cache(len))
_USUALLY_CHANGING = (".lr", "['lr']", "['step']")  # live from the start, which saves a trace


class Guard:
    """The walk over what a function can see. It writes its checks into `script`."""

    def __init__(self, script: Script, history: History) -> None:
        self.script, self.history = script, history
        self.variables, self.generators = Variables(script, self.visit), Generators()
        self.inputs = Inputs(script)
        self.states = self.inputs.states
        self.logs: dict[str, Log] = {}
        self.names: dict[int, str] = {}  # the variable for each object, and for its stand-in
        self._shown: dict[int, tuple[Any, Any]] = {}
        self._counts: dict[int, Given] = {}  # by value: see `_given`
        self._loose: list[str] = []
        self._fixed: set[int] = set()

    def visit(self, value: Any, source: str, path: str, loose: bool = False) -> Any:
        """Guards `value`, which `source` gives. Returns what to show the function in its place."""
        if len(self.script.lines) > MAX_CHECKS:
            refuse(
                f"it can see too many objects (over {MAX_CHECKS:,} checks), among them {path}",
                "Pass it only the data that one call needs.",
            )
        if id(value) in self._shown:
            self._require_is(source, self.names[id(value)], path)
            if id(value) in self.states:
                self.states[id(value)].aliases.append(path)
            return self._shown[id(value)][1]
        if isinstance(value, Number):  # a stand-in that the function has stored here
            return value
        if kinds.is_value(value):
            return self._value(value, source, path, loose)
        if kinds.is_fixture(value):
            self._require_is(source, name := self.script.constant(value), path)
            stand_in = FIXTURES.get(id(value))
            return value if stand_in is None else self._remember(value, stand_in, name)
        if self.history.changes(path, id(value)):
            loose = isinstance(value, _MADE_PER_CALL) or kinds.has_attributes(value)
        else:
            loose = loose and isinstance(value, _MADE_PER_CALL)
        return self._object(value, source, path, loose)

    def _object(self, value: Any, source: str, path: str, loose: bool) -> Any:
        """Guards something that has an inside: first the object itself, and then what it holds."""
        script, by_make = self.script, loose or isinstance(value, np.ndarray)
        name = script.let(source) if by_make else script.constant(value)
        if not by_make:
            self._require_is(source, name, path)
        if by_make or (kinds.has_attributes(value) and not isinstance(value, Tensor)):
            script.require_type(name, value, path)
        if isinstance(value, tuple):
            return self._tuple(value, name, path, loose)
        if by_make:
            self._loose.append(name)
        else:
            self._fixed.add(id(value))
        self._remember(value, value, name)  # in case it leads back to itself
        return self._remember(value, self._inside(value, name, path, loose), name)

    def _require_is(self, source: str, known: str, path: str) -> None:
        if source != known:
            self.script.require(f"{source} is {known}", f"{path} was replaced")

    def require_same(self, value: Any) -> None:
        """Makes the trace hold only for this very object, even if it is loose."""
        original = self.script.constant(self._shown[id(value)][0])
        self._require_is(self.names[id(value)], original, "an op's setting")

    def _remember(self, value: Any, shown: Any, name: str) -> Any:
        for x in value, shown:
            self._shown[id(x)], self.names[id(x)] = (value, shown), name
        return shown

    def _read_only(self, value: Any, source: str, path: str) -> None:
        """Visits something in whose place nothing else can be shown."""
        shown = self.visit(value, source, path)
        if type(shown) is Given:
            shown.pinned()
        elif shown is not value:
            refuse(f"it cannot follow {path}", "Keep that in a variable, a list or a dict.")

    def _value(self, value: Any, source: str, path: str, loose: bool) -> Any:
        script = self.script
        if type(value) in (int, float) or isinstance(value, np.integer | np.floating):
            live = path.endswith(_USUALLY_CHANGING) or (loose and type(value) is not int)
            if self.history.changes(path, value) or live:
                script.require_type(name := script.let(source), value, path)
                return self._given(value, name, path)
        condition = f"{source} is {script.constant(value)}"
        if value is not None and type(value) is not bool:
            condition += f" or {script.call(same, source, script.constant(value))}"
        script.require(condition, f"{path} changed")
        return value

    def _given(self, value: Any, name: str, path: str) -> Given:
        """An optimizer counts steps for each parameter. While the counts agree, one will do."""
        number = Given(value, name, path, self.script)
        if path.endswith("['step']") and type(value) is int:
            first = self._counts.setdefault(value, number)
            if not self.history.changes(f"the count like {path}", first.path):
                self.script.require(f"{name} == {first.name}", f"{path} fell out of step")
                return first
        return number

    def _tuple(self, value: Any, name: str, path: str, loose: bool) -> Any:
        if type(value) is not tuple:
            self.variables.watch_attributes(value, name, path)
        if loose:
            self.script.require(f"len({name}) == {len(value)}", f"{path} changed length")
        elif all(map(kinds.is_value, value)):
            return value
        shown = [self.visit(x, f"{name}[{i}]", f"{path}[{i}]", loose) for i, x in enumerate(value)]
        if all(map(operator.is_, shown, value)):
            return value
        return self._remember(rebuilt := tuple.__new__(type(value), shown), rebuilt, name)

    def _inside(self, value: Any, name: str, path: str, loose: bool) -> Any:
        """The first few kinds may get a stand-in. The rest are shown as they are."""
        if isinstance(value, np.ndarray):
            return self.inputs.array(value, name, path, loose)
        if isinstance(value, _METHODS):
            return self._method(value, name, path)
        if isinstance(value, functools.partial):
            function, args, keywords = (
                self.visit(getattr(value, part), f"{name}.{part}", f"{path}.{part}", loose)
                for part in ("func", "args", "keywords")
            )
            return functools.partial(function, *args, **keywords)
        if isinstance(value, np.random.Generator | np.random.RandomState | np.random.BitGenerator):
            self.generators.watch(value, path)
            return value if isinstance(value, np.random.BitGenerator) else Draws(value)
        if isinstance(value, functools.cached_property):
            self._read_only(value.func, f"{name}.func", path)
            return value
        if type(value) is _CACHED:
            return self._cached(value, name, path)
        if self._is_log(value, path):
            before = entries(value)  # in case the plain function has to be undone
            self.variables.places.append(Contents(path, value, name, self.script, before, before))
            self.logs[name] = Log(path)
            return self.logs[name]

        parts = kinds.parts_of(value)
        if isinstance(value, Tensor):
            self._tensor(value, name, path, loose)
        elif isinstance(value, _CONTAINERS):
            self._container(value, name, path, loose)
        elif isinstance(value, types.FunctionType):
            for part in ("__code__", "__globals__")[: 1 + loose]:
                self._require_is(f"{name}.{part}", self.script.constant(getattr(value, part)), path)
            self.variables.watch_function(value, name, loose)
        elif isinstance(value, operator.attrgetter | operator.methodcaller):
            self.variables.mention([EVERYTHING])
        elif isinstance(value, _LOCKS):
            refuse(f"it uses the lock {path}", "Take the lock around the call.")
        elif kinds.hides_data(value) and not parts:
            refuse(
                f"it uses {path}, and cannot follow what any {type(value).__name__} holds",
                "Take the values out before the call, and pass them as arrays or Tensors.",
            )
        for spelling, part in parts.items():
            self._read_only(part, spelling.format(name), spelling.format(path))
        self.variables.watch_attributes(value, name, path)
        return value

    def _method(self, method: Any, name: str, path: str) -> Any:
        part = "__func__" if isinstance(method, types.MethodType) else "__name__"
        self._read_only(getattr(method, part), f"{name}.{part}", path)
        owner = self.visit(method.__self__, f"{name}.__self__", path)
        return method if owner is method.__self__ else getattr(owner, method.__name__)

    def _cached(self, function: Any, name: str, path: str) -> Any:
        """The guard repeats each call of a `functools.cache` function, and follows the result."""
        code = getattr(function.__wrapped__, "__code__", None)
        self.variables.once_mentioned([id(code)], lambda: refuse(f"it fills the cache of {path}"))

        def spelt(x: Any) -> str:
            if isinstance(x, Tensor):
                refuse(f"it gives a tensor to {path}, which is cached", "Leave the cache out.")
            return self.names.get(id(x)) or self.script.constant(pinned(x))

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            if observer() is None:
                return function(*args, **kwargs)
            keywords = f"**{self.script.constant(pinned(kwargs))}"
            source = f"{name}({', '.join([*map(spelt, args), keywords])})"
            result = function(*pinned(args), **pinned(kwargs))
            return self.visit(result, self.script.let(source), f"{path}(…)")

        return stand_in

    def _is_log(self, value: Any, path: str) -> bool:
        """Whether the function appends to this list, and finds it different each time."""
        if type(value) not in (list, deque):
            return False
        end = len(value), id(value[-1]) if value else None
        return self.history.changes(f"{path}[-1:]", end) and path in self.history.appended_to

    def _tensor(self, tensor: Tensor, name: str, path: str, loose: bool) -> None:
        script, state = self.script, self.inputs.tensor(tensor, name, path, loose)
        if state.role == "leaf" or state.hooks:
            self._read_only(state.hooks, f"{name}._node.hooks", f"{path}'s hooks")
        if state.role != "leaf":
            self.history.changing.add(f"{path}'s logits")
            self._read_only(tensor._logits, f"{name}._logits", f"{path}'s logits")
        watch_name = functools.partial(self._value, state.label, f"{name}.name", path, False)
        self.variables.once_mentioned([".name"], watch_name)

        if (grad := tensor._grad) is None or id(grad) in self._shown:
            self.visit(grad, f"{name}._grad", f"{path}.grad")
        else:
            self._remember(grad, grad, at := script.let(f"{name}._grad"))
            self.inputs.gradient(grad, at, f"{path}.grad")

    def _container(self, container: Any, name: str, path: str, loose: bool) -> None:
        script, before = self.script, entries(container)
        contents = Contents(path, container, name, script, before, list(before))
        self.variables.places.append(contents)
        if isinstance(container, set):
            script.require(f"{name} == {script.constant(container.copy())}", f"{path} changed")
            for x in before:
                self._read_only(x, script.constant(x), f"an item of {path}")
            return
        if kinds.is_table(before):  # `==` alone would miss a dict's order, and 5 becoming 5.0
            source = f"[*{name}, *{name}.values()]" if isinstance(container, dict) else f"[*{name}]"
            flat = before[::2] + before[1::2] if isinstance(container, dict) else before
            script.require_table(source, flat, f"{path} changed")
            return
        items = self._items(container, name, path)
        for i, (key, at, spelling) in enumerate(items):
            position = 2 * i + 1 if isinstance(container, dict) else i
            shown = self.visit(before[position], f"{name}[{at}]", f"{path}[{spelling}]", loose)
            if shown is not before[position]:
                container[key] = contents.shown[position] = shown

    def _items(self, container: Any, name: str, path: str) -> list[tuple[Any, str, str]]:
        """Guards the keys. Returns each, with its expression and its text for a path."""
        script, keys = self.script, list(container)
        if isinstance(container, dict) and keys and all(map(kinds.is_value, keys)):
            script.require_keys(name, keys, f"{path} changed its keys")
            return [(key, script.constant(key), repr(key)) for key in keys]
        script.require(f"len({name}) == {len(keys)}", f"{path} changed length")
        if not isinstance(container, dict) or not keys:
            return [(i, str(i), str(i)) for i in range(len(keys))]
        listed, items = script.let(f"[*{name}]"), []
        for i, key in enumerate(keys):
            state = self.states.get(id(key))
            self._read_only(key, f"{listed}[{i}]", f"{path}.keys()[{i}]")
            at = self.names.get(id(key), f"{listed}[{i}]")
            items.append((key, at, state.path if state else f"key {i}"))
        return items

    def require_distinct(self, used: list[TensorState]) -> None:
        """Objects that were two in the trace must not be one at a later call."""
        variables = [state.name for state in used if state.name not in self.script.constants]
        if names := list(dict.fromkeys(self._loose + variables)):
            ids = self.script.let("{" + ", ".join(f"id({name})" for name in names) + "}")
            fixed = self.script.constant(self._fixed)
            self.script.require(
                f"len({ids}) == {len(names)} and {ids}.isdisjoint({fixed})",
                "one object now appears in two places",
            )

    def undo(self) -> None:
        """Takes the stand-ins away, and with them all that the function changed."""
        for state in (*reversed(self.variables.places), *self.states.values(), self.generators):
            state.undo()
