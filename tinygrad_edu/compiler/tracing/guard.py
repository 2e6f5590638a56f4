"""Stage 2, guard: find all that the function can see, and write the check that it has not changed.

This happens during the capture: each object is visited before the function can touch it.

A Tensor's or an array's values are inputs to the program. So is a number once it has been seen to
change. Anything else must be the same object at the next call or, if it is *loose* (an argument,
or something seen to change), an object of the same make.
"""

import functools
import operator
import types
import weakref
from collections import deque
from contextvars import ContextVar
from typing import Any

import numpy as np

from tinygrad_edu.compiler.tracing import kinds
from tinygrad_edu.compiler.errors import refusal
from tinygrad_edu.compiler.tracing.numbers import Number, same
from tinygrad_edu.compiler.script import Script
from tinygrad_edu.compiler.tracing.state import Contents, TensorState, entries, role_of
from tinygrad_edu.compiler.tracing.variables import Reflection, Variables
from tinygrad_edu.program import distinct
from tinygrad_edu.tensor import Tensor, wrap

MAX_CHECKS = 100_000

_CONTAINERS = (dict, list, deque, set, bytearray)
_MADE_PER_CALL = (Tensor, np.ndarray, tuple, types.FunctionType, types.MethodType, *_CONTAINERS)
_USUALLY_CHANGING = (".lr", "['lr']", "['step']")  # live from the start, which saves a trace


class History:
    """What earlier traces of a function found at each path, and so which paths change."""

    def __init__(self) -> None:
        self.earlier: dict[str, Any] = {}
        self.latest: dict[str, Any] = {}
        self.changing: set[str] = set()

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
        self.variables = Variables(script, self.visit)
        self.tensors: dict[int, TensorState] = {}  # by the id of the array shown to the function
        self.states: dict[int, TensorState] = {}  # the same, by the id of the Tensor
        self.generators: dict[Any, tuple[str, str]] = {}
        self.names: dict[int, str] = {}  # the variable for each object, and for its stand-in
        self._shown: dict[int, tuple[Any, Any]] = {}
        self._loose: list[str] = []
        self._fixed: set[int] = set()

    def visit(self, value: Any, source: str, path: str, loose: bool = False) -> Any:
        """Guards `value`, which the expression `source` gives. Returns what to show in its place."""
        script = self.script
        if len(script.lines) > MAX_CHECKS:
            raise refusal(
                f"it can see too many objects (over {MAX_CHECKS:,} checks), among them {path}",
                "Pass it only the data that one call needs.",
            )
        if id(value) in self._shown:
            if source != self.names[id(value)]:
                script.require(f"{source} is {self.names[id(value)]}", f"{path} was replaced")
            return self._shown[id(value)][1]
        if type(value) is Number:
            return value
        if kinds.is_value(value):
            return self._value(value, source, path, loose)
        if kinds.is_fixture(value):
            script.require(f"{source} is {script.constant(value)}", f"{path} was replaced")
            return value

        loose = loose and isinstance(value, _MADE_PER_CALL)
        loose = self.history.changes(path, id(value)) or loose
        loose = loose and not isinstance(value, type | types.ModuleType)
        if loose or isinstance(value, np.ndarray):
            name, kind = script.let(source), script.constant(type(value))
            script.require(f"type({name}) is {kind}", f"{path} changed type")
        elif source != (name := script.constant(value)):
            script.require(f"{source} is {name}", f"{path} was replaced")
        if isinstance(value, tuple):
            return self._tuple(value, name, path, loose)
        if loose or isinstance(value, np.ndarray):
            self._loose.append(name)
        else:
            self._fixed.add(id(value))
        self._remember(value, value, name)
        return self._remember(value, self._inside(value, name, path, loose), name)

    def _remember(self, value: Any, shown: Any, name: str) -> Any:
        for x in value, shown:
            self._shown[id(x)], self.names[id(x)] = (x, shown), name
        return shown

    def _read_only(self, value: Any, source: str, path: str) -> None:
        """Visits something in whose place nothing else can be shown."""
        shown = self.visit(value, source, path)
        if type(shown) is Number:
            shown.pinned()
        elif shown is not value:
            raise refusal(f"it cannot follow the array in {path}", "Use a Tensor there.")

    def _value(self, value: Any, source: str, path: str, loose: bool) -> Any:
        script = self.script
        if type(value) in (int, float) or isinstance(value, np.integer | np.floating):
            live = path.endswith(_USUALLY_CHANGING) or (loose and type(value) is not int)
            if self.history.changes(path, value) or live:
                name, kind = script.let(source), script.constant(type(value))
                script.require(f"type({name}) is {kind}", f"{path} changed type")
                return Number(value, name, path, script)
        condition = f"{source} is {script.constant(value)}"
        if value is not None and type(value) is not bool:
            condition += f" or {script.call(same, source, script.constant(value))}"
        script.require(condition, f"{path} changed")
        return value

    def _tuple(self, value: Any, name: str, path: str, loose: bool) -> Any:
        if loose:
            self.script.require(f"len({name}) == {len(value)}", f"{path} changed length")
        elif all(map(kinds.is_value, value)):
            return value
        if hasattr(value, "_fields"):
            self.variables.watch_attributes(value, name, path)
        shown = [self.visit(x, f"{name}[{i}]", f"{path}[{i}]", loose) for i, x in enumerate(value)]
        if all(map(operator.is_, shown, value)):
            return value
        return self._remember(rebuilt := tuple.__new__(type(value), shown), rebuilt, name)

    def _inside(self, value: Any, name: str, path: str, loose: bool) -> Any:
        script = self.script
        if isinstance(value, np.ndarray):
            return self._array(value, name, path, loose)
        if isinstance(value, functools.partial):
            function, args, keywords = (
                self.visit(getattr(value, part), f"{name}.{part}", f"{path}.{part}", loose)
                for part in ("func", "args", "keywords")
            )
            return functools.partial(function, *args, **keywords)

        if isinstance(value, Tensor):
            self._tensor(value, name, path, loose)
        elif isinstance(value, _CONTAINERS):
            self._container(value, name, path, loose)
        elif isinstance(value, kinds.GENERATORS):
            self.watch_generator(value, path)
        elif isinstance(value, types.FunctionType):
            for part in ("__code__", "__globals__")[: 1 + loose]:
                known = script.constant(getattr(value, part))
                script.require(f"{name}.{part} is {known}", f"{path} was replaced")
            self.variables.watch_function(value, name, loose)
            if not vars(value):
                return value
        elif isinstance(value, operator.attrgetter | operator.methodcaller):
            self.variables.mention([Reflection.USER])
        elif (parts := _parts_of(value)) is not None:
            for spelling, part in parts.items():
                self._read_only(part, spelling.format(name), spelling.format(path))
            return value
        elif kinds.hides_data(value):
            raise refusal(
                f"it uses {path}, a {type(value).__name__}, whose contents it cannot follow",
                "Take the values out before the call, and pass them as arrays or Tensors.",
            )
        if loose and not isinstance(value, _MADE_PER_CALL) and not kinds.has_attributes(value):
            script.require(f"{name} is {script.constant(value)}", f"{path} was replaced")
        self.variables.watch_attributes(value, name, path)
        return value

    def _array(self, array: Any, name: str, path: str, is_argument: bool) -> Any:
        """Plain NumPy cannot be observed, so a Tensor stands in for each array."""
        if type(array) not in (np.ndarray, np.memmap) or array.dtype.hasobject:
            raise refusal(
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
        state = self._follow(wrap(shown), name, self.script.let(source), path, is_argument)
        state.array = array
        return state.tensor

    def watch_generator(self, generator: Any, path: str) -> None:
        self.generators[generator] = path, kinds.state_of(generator)

    def pin_array(self, array: Any, name: str, path: str) -> None:
        """Makes the trace hold only while `array` has these very elements."""
        known = self.script.constant(array.tobytes())
        self.script.require(f"{name}.tobytes() == {known}", f"{path}, which Python reads, changed")

    def _require_like(self, array: Any, name: str, path: str) -> None:
        shape, dtype = map(self.script.constant, (array.shape, array.dtype))
        self.script.require(
            f"{name}.shape == {shape} and ({name}.dtype is {dtype} or {name}.dtype == {dtype})",
            f"{path} changed shape or dtype",
        )

    def _follow(self, tensor: Tensor, name: str, source: str, path: str, new: bool) -> TensorState:
        # Tensors may share an array now and not later, so each is shown one of its own.
        state = TensorState(path, tensor, name, source, distinct(tensor._value), new)
        tensor._value = state.shown
        self.tensors[id(state.shown)] = self.states[id(tensor)] = state
        return state

    def _tensor(self, tensor: Tensor, name: str, path: str, loose: bool) -> None:
        script = self.script
        state = self._follow(tensor, name, script.let(f"{name}._value"), path, loose)
        self._require_like(state.value, state.source, path)
        node, cause = script.let(f"{name}._node"), f"{path} changed its requires_grad or its graph"
        if state.role == "constant":
            script.require(f"{node} is None or not {node}.requires_grad", cause)
        elif state.role == "leaf":
            script.require(f"{node}.requires_grad and {node}.op is None", cause)
            self._read_only(state.hooks, f"{node}.hooks", f"the hooks of {path}")
        else:
            script.require(f"{script.call(role_of, node)} == '{state.role}'", cause)
        if state.role != "leaf":
            self.history.changing.add(f"the logits of {path}")
            self._read_only(tensor._logits, f"{name}._logits", f"the logits of {path}")

        # Most steps throw the old gradient away unread, so it is checked only as far as needed.
        if (grad := tensor._grad) is None or id(grad) in self._shown:
            self.visit(grad, f"{name}._grad", f"{path}.grad")
        else:
            at = script.let(f"{name}._grad")
            script.require(f"{at} is not None", f"{path}.grad changed")
            self._follow(self._remember(grad, grad, at), at, f"{at}._value", f"{path}.grad", True)

    def _container(self, container: Any, name: str, path: str, loose: bool) -> None:
        script, before = self.script, entries(container)
        shown = list(before)
        if isinstance(container, set | bytearray) or kinds.is_table(before):
            script.require(f"{name} == {script.constant(container.copy())}", f"{path} changed")
            for x in before if isinstance(container, set) else ():
                self._read_only(x, script.constant(x), f"an item of {path}")
        elif isinstance(container, dict):
            keys = list(container)
            script.require(f"[*{name}] == {script.constant(keys)}", f"{path} changed its keys")
            for i, key in enumerate(keys):
                at, plain = script.constant(key), kinds.is_value(key)
                if not plain:
                    self._read_only(key, at, f"a key of {path}")
                inner = f"{path}[{key!r}]" if plain else f"{path}[key {i}]"
                shown[2 * i + 1] = self.visit(before[2 * i + 1], f"{name}[{at}]", inner, loose)
        else:
            script.require(f"len({name}) == {len(before)}", f"{path} changed length")
            shown = [
                self.visit(x, f"{name}[{i}]", f"{path}[{i}]", loose) for i, x in enumerate(before)
            ]
        for i, (old, new) in enumerate(zip(before, shown, strict=True)):
            if new is not old:
                container[before[i - 1] if isinstance(container, dict) else i] = new
        self.variables.places.append(Contents(path, container, name, script, before, shown))

    def require_distinct(self, used: list[TensorState]) -> None:
        """Objects that were two in the trace must not be one at a later call."""
        if names := list(dict.fromkeys(self._loose + [s.name for s in used if s.name[0] == "v"])):
            ids = self.script.let("{" + ", ".join(f"id({name})" for name in names) + "}")
            self.script.require(
                f"len({ids}) == {len(names)} and {ids}.isdisjoint({self.script.constant(self._fixed)})",
                "one object now appears in two places",
            )

    def undo(self) -> None:
        """Takes the stand-ins away, and with them all that the function changed."""
        for state in (*reversed(self.variables.places), *self.tensors.values()):
            state.undo()


def _parts_of(x: Any) -> dict[str, Any] | None:
    """What an immutable wrapper holds, by the expression that reaches it."""
    if isinstance(x, types.MethodType):
        return {"{}.__self__": x.__self__, "{}.__func__": x.__func__}
    if isinstance(x, types.BuiltinMethodType | types.MethodWrapperType):
        return {"{}.__self__": x.__self__, "{}.__name__": x.__name__}
    if isinstance(x, property):
        return {"{}.fget": x.fget, "{}.fset": x.fset}
    if isinstance(x, weakref.ref):
        return {"{}()": x()}
    if isinstance(x, ContextVar):
        return {"{}.get(None)": x.get(None)}
    if isinstance(x, types.MappingProxyType | kinds.DICT_VIEWS):
        view = "{}.items()" if isinstance(x, types.MappingProxyType) else "{}"
        items = list(x.items() if isinstance(x, types.MappingProxyType) else x)
        return {"len({})": len(items)} | {f"[*{view}][{i}]": x for i, x in enumerate(items)}
    if not isinstance(x, type | types.ModuleType) and "__wrapped__" in dir(x):
        is_wrapper = isinstance(x, staticmethod | classmethod) or kinds.is_trusted(type(x).__module__)
        return {"{}.__wrapped__": x.__wrapped__} if is_wrapper else None
    return None
