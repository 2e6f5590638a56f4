"""Globals, closure variables and attributes, each watched once running code has named it.

Waiting for the name keeps the guard short, and keeps it from failing over a log or a counter that
sits beside the model and that the function never looks at.
"""

import sys
import types
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from tinygrad_edu.compiler.script import Script
from tinygrad_edu.compiler.tracing import kinds
from tinygrad_edu.compiler.tracing.stand_ins import BUILTINS
from tinygrad_edu.compiler.tracing.state import MISSING, Contents, Place, put_attribute, put_item
from tinygrad_edu.nn.members import may_hold_members, members_in
from tinygrad_edu.nn.module import Module
from tinygrad_edu.tensor import Tensor

ALWAYS = ""
EVERYTHING = "*"
"""Mentioned by code that reaches attributes without naming them, as `getattr` and `vars` do."""


def _attribute_of(holder: Any, key: str) -> Any:
    try:
        return object.__getattribute__(holder, key)
    except (AttributeError, ValueError):  # an empty slot or cell
        return MISSING


def _own_keys(variables: Mapping[str, Any]) -> list[str]:
    return [key for key, x in list(variables.items()) if x is not BUILTINS.get(key, MISSING)]


def _classes(holder: Any) -> tuple[type, ...]:
    return (holder if isinstance(holder, type) else type(holder)).__mro__


def _triggers(holder: Any, key: str) -> list[Any]:
    """The mentions after which running code may read this attribute."""
    triggers: list[Any] = [f".{key}"]
    if key.startswith("__"):
        return triggers
    packages = [base.__module__.partition(".")[0] for base in _classes(holder)]
    if "tinygrad_edu" in packages:
        triggers.append(f"tg.{key}")
    if "numpy" in packages:  # whose code is not read
        triggers.append(ALWAYS)
    module = holder.__name__ if isinstance(holder, types.ModuleType) else ""
    if module.partition(".")[0] not in sys.stdlib_module_names:
        triggers.append(EVERYTHING)
    return triggers


def _is_beside_the_model(key: str, value: Any) -> bool:
    """Whether a Module's attribute is the user's own business, such as a log or a data set."""
    if key.startswith("__") or key == "_buffer_is_saved" or kinds.is_value(value):
        return False
    return not isinstance(value, Tensor | tuple) and not members_in([(key, value)])


class Variables:
    """The places that hold the function's state. `visit` guards what each of them holds.

    An attribute `x` waits for a mention of ".x" by the user's code or, if its object is of one of
    this package's classes, of "tg.x" by the package's. A closure waits for the id of its code.
    """

    def __init__(self, script: Script, visit: Callable[[Any, str, str], Any]) -> None:
        self.script, self.visit = script, visit
        self.places: list[Place | Contents] = []
        self._mentioned: set[Any] = {ALWAYS}
        self._waiting: defaultdict[Any, list[Callable[[], Any]]] = defaultdict(list)
        self._watched: dict[tuple[int, str], str] = {}
        self._shadows: dict[tuple[int, str], Place] = {}
        self._namespaces: list[tuple[Any, set[str], Callable[[str], None]]] = []

    def mention(self, keys: Iterable[Any]) -> None:
        """Starts to watch all that waited for these."""
        for key in keys:
            if key not in self._mentioned:
                self._mentioned.add(key)
                for watch in self._waiting.pop(key, ()):
                    watch()

    def once_mentioned(self, keys: list[Any], watch: Callable[[], Any]) -> None:
        if not self._mentioned.isdisjoint(keys):
            watch()
            return
        for key in keys:
            self._waiting[key].append(watch)

    def _is_new(self, holder: Any, key: str, name: str) -> bool:
        if (id(holder), key) in self._watched:
            return False
        self._watched[id(holder), key] = name
        return True

    def _add(self, path: str, source: str, get: Any, put: Any, store: Callable[[str], str]) -> None:
        before = get()
        place = Place(path, get, put, store, before, before)
        self.places.append(place)
        place.shown = self.visit(before, source, path)
        if place.shown is not before:
            put(place.shown)

    def _item(self, holder: Any, name: str, prefix: str, key: str) -> None:
        """An entry in the dict of an object or a module."""
        if not self._is_new(holder, key, name):
            return
        at, absent = map(self.script.constant, (key, MISSING))
        remove = self.script.call(put_item, name, at, absent)
        self._add(
            prefix + key,
            f"{name}[{at}]" if key in holder else f"{name}.get({at}, {absent})",
            partial(holder.get, key, MISSING),
            partial(put_item, holder, key),
            lambda x: remove if x == absent else f"{name}[{at}] = {x}",
        )

    def _attribute(self, holder: Any, name: str, prefix: str, key: str) -> None:
        """An attribute that is not kept in an ordinary dict: that of a class, a slot or a cell."""
        if not self._is_new(holder, key, name):
            return
        script, at = self.script, self.script.constant(key)
        path, get = prefix + key, partial(_attribute_of, holder, key)
        source = script.call(_attribute_of, name, at)
        if isinstance(holder, type):
            get = partial(vars(holder).get, key, MISSING)
            source = f"{script.constant(vars(holder))}.get({at}, {script.constant(MISSING)})"
        elif isinstance(holder, types.CellType):
            path, source = prefix, source if get() is MISSING else f"{name}.{key}"
        store = partial(script.call, put_attribute, name, at)
        self._add(path, source, get, partial(put_attribute, holder, key), store)

    def watch_globals(self, variables: dict[str, Any], names: Mapping[str, bool]) -> None:
        for key, is_only_called in names.items():
            shadow = id(variables), key
            is_new = shadow not in self._watched
            self._item(variables, self.script.constant(variables), "", key)
            if is_new and is_only_called and key in BUILTINS and key not in variables:
                self._shadows[shadow] = place = self.places[-1]  # type: ignore[assignment]
                place.shown = variables[key] = BUILTINS[key]
            elif shadow in self._shadows and not is_only_called:
                del variables[key]
                self._shadows.pop(shadow).shown = MISSING

    def watch_imports(self, variables: dict[str, Any], names: list[str]) -> None:
        """Watches the modules that a function imports in its body."""
        modules, package = self.script.constant(sys.modules), variables.get("__package__")
        for name in names:
            for full in name, name.partition(".")[0], f"{package}.{name}".rstrip("."):
                at = self.script.constant(full)
                if full in sys.modules:
                    self.visit(sys.modules[full], f"{modules}[{at}]", full)
                else:
                    self.script.require(f"{at} not in {modules}", f"{full} was imported")

    def watch_function(self, function: types.FunctionType, name: str, loose: bool) -> None:
        def watch_cells() -> None:
            cells = function.__closure__ or ()
            for i, (cell, path) in enumerate(zip(cells, code.co_freevars, strict=True)):
                at = script.let(f"{name}.__closure__[{i}]") if loose else script.constant(cell)
                if (known := self._watched.get((id(cell), "cell_contents"), at)) != at:
                    script.require(f"{at} is {known}", f"{path} was replaced")
                self._attribute(cell, at, path, "cell_contents")

        script, code = self.script, function.__code__
        for key in "__defaults__", "__kwdefaults__":
            if getattr(function, key):
                self._attribute(function, name, f"{code.co_name}.", key)
        self.once_mentioned([id(code)], watch_cells)

    def watch_attributes(self, holder: Any, name: str, path: str) -> None:
        """Watches the attributes of an object, class or module, and those that it inherits."""
        for base in (*_classes(holder), type(holder)):
            if base is not holder and not kinds.is_fixture(base):
                self.visit(base, self.script.constant(base), base.__name__)
            for key in () if isinstance(holder, type) else kinds.slots_of(base):
                watch = partial(self._attribute, holder, name, f"{path}.", key)
                self.once_mentioned(_triggers(holder, key), watch)
        if hasattr(holder, "__dict__"):
            self._namespace(holder, name, path)

    def _namespace(self, holder: Any, name: str, path: str) -> None:
        script, variables = self.script, vars(holder)
        if isinstance(holder, type):
            source = script.constant(variables)
            watch = partial(self._attribute, holder, name, f"{path}.")
        else:
            source = script.let(f"{name}.__dict__")
            watch = partial(self._item, variables, source, f"{path}.")
        keys = _own_keys(variables)
        script.require_keys(source, keys, f"{path} gained or lost an attribute")
        self._namespaces.append((holder, set(keys), watch))

        for key in keys:
            triggers, value = _triggers(holder, key), variables[key]
            if isinstance(holder, type) and isinstance(value, types.FunctionType):
                triggers.append(id(value.__code__))  # it may run unnamed, as __call__ does
            elif Module in _classes(holder) and _is_beside_the_model(key, value):
                check = partial(self._require_no_members, source, path, key, value)
                self.once_mentioned(["tg.vars"], check)
            elif f"tg.{key}" in triggers:
                triggers += ["tg.vars", "tg.getattr"]
            self.once_mentioned(triggers, partial(watch, key))

    def _require_no_members(self, source: str, path: str, key: str, value: Any) -> None:
        """A Module searches all its attributes for parameters. A log among them may still grow."""
        at = self.script.constant(key)
        none = f"type({source}[{at}]) is {self.script.constant(type(value))}"
        if may_hold_members(value):
            none = "not " + self.script.call(members_in, f"[({at}, {source}[{at}])]")
        self.script.require(none, f"{path}.{key} was replaced")

    def watch_added(self) -> None:
        """Makes a place, empty before the call, of each attribute that the function has added."""
        for holder, known, watch in list(self._namespaces):
            variables = vars(holder)
            is_class = isinstance(holder, type)
            put = partial(put_attribute, holder) if is_class else partial(put_item, variables)
            for key in _own_keys(variables):
                if key not in known and not key.startswith("__"):
                    value = variables[key]
                    put(key, MISSING)
                    watch(key)
                    put(key, value)
