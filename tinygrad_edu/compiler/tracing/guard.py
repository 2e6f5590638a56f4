"""Stage 2, guard: find all that the function can see, and write the check that it has not changed.

This happens during the capture: each object is visited before the function can touch it.

A Tensor's or an array's values are inputs to the program. So is a number once it has been seen to
change. Anything else must be the same object at the next call or, if it is *loose* (an argument,
or something seen to change), an object of the same make.
"""

import functools
import operator
import types
from collections import deque
from typing import Any

import numpy as np

from tinygrad_edu.compiler.errors import refuse
from tinygrad_edu.compiler.script import Script
from tinygrad_edu.compiler.tracing import kinds
from tinygrad_edu.compiler.tracing.arrays import as_plain, observer
from tinygrad_edu.compiler.tracing.numbers import Given, Number, pinned, same, value_of
from tinygrad_edu.compiler.tracing.randomness import Generators
from tinygrad_edu.compiler.tracing.stand_ins import FIXTURES, Draws, Log
from tinygrad_edu.compiler.tracing.state import Contents, TensorState, entries, role_of
from tinygrad_edu.compiler.tracing.variables import EVERYTHING, Variables
from tinygrad_edu.program import distinct
from tinygrad_edu.tensor import Tensor, wrap

MAX_CHECKS = 100_000

_CONTAINERS = (dict, list, deque, set, bytearray)
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_FUNCTIONS = (types.FunctionType, functools.partial, *_METHODS)
_MADE_PER_CALL = (Tensor, np.ndarray, tuple, *_FUNCTIONS, *_CONTAINERS)
_CACHED = type(functools.cache(len))
_USUALLY_CHANGING = (".lr", "['lr']", "['step']")  # live from the start, which saves a trace


class History:
    """What earlier traces of a function found at each path, and so which paths change."""

    def __init__(self) -> None:
        self.earlier: dict[str, Any] = {}
        self.latest: dict[str, Any] = {}
        self.changing: set[str] = set()
        self.appended_to: set[str] = set()

    def begin(self) -> None:
        self.earlier, self.latest = self.latest, {}

    def changes(self, path: str, mark: Any) -> bool:
        self.latest[path] = mark
        if not same(self.earlier.get(path, mark), mark):
            self.changing.add(path)
        return path in self.changing


class Guard:
    """The walk over what a function can see. It writes its checks into `script`."""

    def __init__(self, script: Script, history: History) -> None:
        self.script, self.history = script, history
        self.variables, self.generators = Variables(script, self.visit), Generators()
        self.tensors: dict[int, TensorState] = {}  # by the id of the array shown to the function
        self.states: dict[int, TensorState] = {}  # the same, by the id of the Tensor
        self.logs: dict[str, Log] = {}
        self.names: dict[int, str] = {}  # the variable for each object, and for its stand-in
        self._shown: dict[int, tuple[Any, Any]] = {}
        self._counts: dict[int, Given] = {}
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
        if isinstance(value, Number):
            return value
        if kinds.is_value(value):
            return self._value(value, source, path, loose)
        if kinds.is_fixture(value):
            self._require_is(source, name := self.script.constant(value), path)
            stand_in = FIXTURES.get(id(value))
            return value if stand_in is None else self._remember(value, stand_in, name)

        loose = loose and isinstance(value, _MADE_PER_CALL)
        if self.history.changes(path, id(value)):
            loose = isinstance(value, _MADE_PER_CALL) or kinds.has_attributes(value)
        by_make = loose or isinstance(value, np.ndarray)
        name = self.script.let(source) if by_make else self.script.constant(value)
        if not by_make:
            self._require_is(source, name, path)
        if by_make or not (kinds.is_fixture(type(value)) or isinstance(value, Tensor)):
            kind = self.script.constant(type(value))
            self.script.require(f"type({name}) is {kind}", f"{path} changed type")
        if isinstance(value, tuple):
            return self._tuple(value, name, path, loose)
        if by_make:
            self._loose.append(name)
        else:
            self._fixed.add(id(value))
        self._remember(value, value, name)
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
                name, kind = script.let(source), script.constant(type(value))
                script.require(f"type({name}) is {kind}", f"{path} changed type")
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
            self.variables.watch_attributes(value, name, path, loose)
        if loose:
            self.script.require(f"len({name}) == {len(value)}", f"{path} changed length")
        elif all(map(kinds.is_value, value)):
            return value
        shown = [self.visit(x, f"{name}[{i}]", f"{path}[{i}]", loose) for i, x in enumerate(value)]
        if all(map(operator.is_, shown, value)):
            return value
        return self._remember(rebuilt := tuple.__new__(type(value), shown), rebuilt, name)

    def _inside(self, value: Any, name: str, path: str, loose: bool) -> Any:
        if isinstance(value, np.ndarray):
            return self._array(value, name, path, loose)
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
        elif kinds.hides_data(value) and not parts:
            refuse(
                f"it uses {path}, and cannot follow what any {type(value).__name__} holds",
                "Take the values out before the call, and pass them as arrays or Tensors.",
            )
        for spelling, part in parts.items():
            self._read_only(part, spelling.format(name), spelling.format(path))
        self.variables.watch_attributes(value, name, path, loose)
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

    def _array(self, array: Any, name: str, path: str, is_argument: bool) -> Any:
        if type(array) not in (np.ndarray, np.memmap) or array.dtype.hasobject:
            refuse(
                f"{path} is a {type(array).__name__} of {array.dtype}",
                "Convert it to a plain array of numbers.",
            )
        self._require_like(array, name, path)
        if array.dtype.kind not in "fiub":
            self.pin_array(array, name, path)
            return array
        shown = np.asarray(array, array.dtype.newbyteorder("="))
        source = name
        if type(array) is not np.ndarray or not array.dtype.isnative:
            source = self.script.call(np.asarray, name, self.script.constant(shown.dtype))
        tensor = as_plain(wrap(shown))
        self._follow(tensor, name, self.script.let(source), path, is_argument).array = array
        return tensor

    def window(self, state: TensorState, key: tuple[Any, ...]) -> Any:
        """The part of an outside array that ints and slices pick, if any of those is live."""
        bounds = [[x.start, x.stop, x.step] if type(x) is slice else [x] for x in key]
        flat = [x for part in bounds for x in part]
        simple = all(x is None or x is ... or isinstance(x, int | np.integer) for x in flat)
        if not simple or {type(x) for x in flat if isinstance(x, Number)} != {Given}:
            return None
        index = [slice(*map(value_of, x)) if len(x) == 3 else value_of(x[0]) for x in bounds]
        try:
            part = state.array[tuple(index)]
        except IndexError:
            return None
        script = self.script
        spelt = [[x.name if type(x) is Given else script.constant(x) for x in y] for y in bounds]
        name = script.let(f"{state.name}[{', '.join(map(':'.join, spelt))},]")
        if not isinstance(part, np.ndarray):
            return self._value(part, name, f"{state.path}[…]", loose=True)
        return self._remember(part, self._array(part, name, f"{state.path}[…]", True), name)

    def pin_array(self, array: Any, name: str, path: str) -> None:
        """Makes the trace hold only while `array` has these very elements."""
        known = self.script.constant(array.tobytes())
        self.script.require(f"{name}.tobytes() == {known}", f"{path}, which Python reads, changed")

    def _require_like(self, array: Any, name: str, path: str) -> None:
        self.script.require(self._like(array, name), f"{path} changed shape or dtype")

    def _like(self, array: Any, name: str) -> str:
        shape, dtype = map(self.script.constant, (array.shape, array.dtype))
        return f"{name}.shape == {shape} and ({name}.dtype is {dtype} or {name}.dtype == {dtype})"

    def require_arrays(self, inputs: set[TensorState], stored: dict[TensorState, str]) -> None:
        """Checks each Tensor's shape and dtype, and the layout of the program's `inputs`.

        There is no need for an array that the last call `stored`, as those never change.
        """
        for state in self.states.values():
            checks = [self._like(state.value, state.source)] * state.is_unchecked
            if state in inputs and state.value.ndim:
                strides = self.script.constant(state.value.strides)
                checks.append(f"{state.source}.strides == {strides}")
            if checks:
                known = f"{state.source} is {stored[state]} or " if state in stored else ""
                cause = f"{state.path} changed its shape, dtype or layout in memory"
                self.script.require(known + " and ".join(checks), cause)

    def _follow(self, tensor: Tensor, name: str, source: str, path: str, new: bool) -> TensorState:
        # Tensors may share an array now and not later, so each is shown one of its own.
        state = TensorState(path, tensor, name, source, distinct(tensor._value), new)
        self.tensors[id(state.shown)] = self.states[id(tensor)] = state
        tensor._value = state.shown
        return state

    def _tensor(self, tensor: Tensor, name: str, path: str, loose: bool) -> None:
        script = self.script
        state = self._follow(tensor, name, script.let(f"{name}._value"), path, loose)
        state.is_unchecked = True
        node, cause = script.let(f"{name}._node"), f"{path} changed its requires_grad or its graph"
        if state.role == "constant":
            script.require(f"{node} is None or not {node}.requires_grad", cause)
        elif state.role == "leaf":
            script.require(f"{node}.requires_grad and {node}.op is None", cause)
            self._read_only(state.hooks, f"{node}.hooks", f"{path}'s hooks")
        else:
            script.require(f"{script.call(role_of, node)} == '{state.role}'", cause)
        if state.role != "leaf":
            self.history.changing.add(f"{path}'s logits")
            self._read_only(tensor._logits, f"{name}._logits", f"{path}'s logits")
        watch_name = functools.partial(self._value, state.label, f"{name}.name", path, False)
        self.variables.once_mentioned([".name"], watch_name)

        # Most steps throw the old gradient away unread, so it is checked only as far as needed.
        if (grad := tensor._grad) is None or id(grad) in self._shown:
            self.visit(grad, f"{name}._grad", f"{path}.grad")
        else:
            at = script.let(f"{name}._grad")
            script.require(f"{at} is not None", f"{path}.grad changed")
            self._follow(self._remember(grad, grad, at), at, f"{at}._value", f"{path}.grad", True)

    def _container(self, container: Any, name: str, path: str, loose: bool) -> None:
        script, before = self.script, entries(container)
        contents = Contents(path, container, name, script, before, list(before))
        self.variables.places.append(contents)
        if isinstance(container, set | bytearray) or kinds.is_table(before):
            script.require(f"{name} == {script.constant(container.copy())}", f"{path} changed")
            for x in before if isinstance(container, set) else ():
                self._read_only(x, script.constant(x), f"an item of {path}")
            return
        is_dict = isinstance(container, dict)
        keys = list(container if is_dict else range(len(before)))
        if is_dict:
            same_keys = f"[*{name}] == {script.constant(keys)}" if keys else f"not {name}"
            script.require(same_keys, f"{path} changed its keys")
        else:
            script.require(f"len({name}) == {len(keys)}", f"{path} changed length")
        for i, key in enumerate(keys):
            at, position = (script.constant(key), 2 * i + 1) if is_dict else (str(i), i)
            inner = f"{path}[{key!r}]" if kinds.is_value(key) else f"{path}[key {i}]"
            if id(key) in self.states:
                inner = f"{path}[{self.states[id(key)].path}]"
            elif not kinds.is_value(key):
                self._read_only(key, at, f"a key of {path}")
            shown = self.visit(before[position], f"{name}[{at}]", inner, loose)
            if shown is not before[position]:
                container[key] = contents.shown[position] = shown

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
        for state in (*reversed(self.variables.places), *self.tensors.values(), self.generators):
            state.undo()
