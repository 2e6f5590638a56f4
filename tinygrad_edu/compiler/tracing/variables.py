"""Globals, closure variables and attributes, each watched once running code has named it.

Waiting for the name keeps the guard short, and keeps it from failing over a log or a counter that
sits beside the model and that the function never looks at.
"""

import types
from collections import defaultdict
from collections.abc import Callable, Iterable
from enum import Enum
from functools import partial
from typing import Any

from tinygrad_edu.compiler.tracing.kinds import is_fixture
from tinygrad_edu.compiler.script import Script
from tinygrad_edu.compiler.tracing.state import MISSING, Contents, Place, put_attribute, put_item
from tinygrad_edu.tensor import Tensor


class Reflection(Enum):
    """Mentioned by code that reaches attributes without naming them, as `getattr` and `vars` do."""

    USER = "any object's attributes"
    LIBRARY = "those of this package's objects, such as a Module"


def _attribute_of(holder: Any, key: str) -> Any:
    if isinstance(holder, type):
        return vars(holder).get(key, MISSING)
    try:
        return object.__getattribute__(holder, key)
    except (AttributeError, ValueError):  # an empty slot or cell
        return MISSING


class Variables:
    """The places that hold the function's state. `visit` guards what each of them holds."""

    def __init__(self, script: Script, visit: Callable[[Any, str, str], Any]) -> None:
        self.script, self.visit = script, visit
        self.places: list[Place | Contents] = []
        self._mentioned: set[Any] = set()
        self._waiting: defaultdict[Any, list[Callable[[], Any]]] = defaultdict(list)
        self._watched: dict[tuple[int, str], str] = {}
        self._namespaces: list[tuple[Any, set[str], Callable[[str], None]]] = []

    def mention(self, keys: Iterable[Any]) -> None:
        """Starts to watch all that waited for these names, or for the code with this id."""
        for key in keys:
            if key not in self._mentioned:
                self._mentioned.add(key)
                for watch in self._waiting.pop(key, ()):
                    watch()

    def _once_mentioned(self, keys: list[Any], watch: Callable[[], Any]) -> None:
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
        shown = self.visit(before, source, path)
        if shown is not before:
            put(shown)
        self.places.append(Place(path, get, put, store, before, shown))

    def _spelt(self, path: str, source: str, target: str, get: Any, put: Any) -> None:
        absent = self.script.constant(MISSING)
        self._add(
            path, source, get, put, lambda x: f"del {target}" if x == absent else f"{target} = {x}"
        )

    def _item(self, holder: dict[str, Any], name: str, prefix: str, key: str) -> None:
        if self._is_new(holder, key, name):
            at, absent = map(self.script.constant, (key, MISSING))
            source = f"{name}[{at}]" if key in holder else f"{name}.get({at}, {absent})"
            get, put = partial(holder.get, key, MISSING), partial(put_item, holder, key)
            self._spelt(prefix + key, source, f"{name}[{at}]", get, put)

    def _attribute(self, holder: Any, name: str, prefix: str, key: str) -> None:
        """An attribute that is not kept in an ordinary dict: that of a class, or a slot."""
        if self._is_new(holder, key, name):
            call, at = self.script.call, self.script.constant(key)
            get, put = partial(_attribute_of, holder, key), partial(put_attribute, holder, key)
            store = partial(call, put_attribute, name, at)
            self._add(prefix + key, call(_attribute_of, name, at), get, put, store)

    def watch_globals(self, variables: dict[str, Any], names: Iterable[str]) -> None:
        for key in names:
            self._item(variables, self.script.constant(variables), "", key)

    def watch_function(self, function: types.FunctionType, name: str, loose: bool) -> None:
        def watch_cells() -> None:
            cells = function.__closure__ or ()
            for i, (cell, path) in enumerate(zip(cells, code.co_freevars, strict=True)):
                at = script.let(f"{name}.__closure__[{i}]") if loose else script.constant(cell)
                key, target = "cell_contents", f"{at}.cell_contents"
                if not self._is_new(cell, key, at):
                    if at != (known := self._watched[id(cell), key]):
                        script.require(f"{at} is {known}", f"{path} was replaced")
                    continue
                get, put = partial(_attribute_of, cell, key), partial(put_attribute, cell, key)
                slow = get() is MISSING and script.call(_attribute_of, at, script.constant(key))
                self._spelt(path, slow or target, target, get, put)

        script, code = self.script, function.__code__
        for key in "__defaults__", "__kwdefaults__":
            if getattr(function, key):
                self._attribute(function, name, f"{code.co_name}.", key)
        self._once_mentioned([id(code)], watch_cells)

    def watch_attributes(self, holder: Any, name: str, path: str) -> None:
        """Watches the attributes of an object, class or module, and those that it inherits."""
        script, is_class = self.script, isinstance(holder, type)
        classes = (holder if is_class else type(holder)).__mro__
        reflection = [Reflection.USER]
        if any(base.__module__.startswith("tinygrad_edu") for base in classes):
            reflection.append(Reflection.LIBRARY)

        watch = partial(self._attribute, holder, name, f"{path}.")
        for base in classes:
            if base is not holder and not is_fixture(base):
                self.visit(base, script.constant(base), base.__name__)
            if not is_class and base is not Tensor and "__slots__" in vars(base):
                for key, member in vars(base).items():
                    if isinstance(member, types.MemberDescriptorType):
                        self._once_mentioned([key, *reflection], partial(watch, key))
        if not hasattr(holder, "__dict__"):
            return

        variables = vars(holder)
        source = script.constant(variables) if is_class else script.let(f"{name}.__dict__")
        if not is_class:
            watch = partial(self._item, variables, source, f"{path}.")
        script.require(f"len({source}) == {len(variables)}", f"{path} gained or lost an attribute")
        self._namespaces.append((holder, set(variables), watch))
        for key, member in list(variables.items()):
            if not key.startswith("__"):
                self._once_mentioned([key, *reflection], partial(watch, key))
            elif is_class and isinstance(member, types.FunctionType):  # called without being named
                self._once_mentioned([id(member.__code__)], partial(watch, key))

    def watch_added(self) -> None:
        """Makes a place, empty before the call, of each attribute that the function has added."""
        for holder, known, watch in list(self._namespaces):
            variables = vars(holder)
            is_class = isinstance(holder, type)
            put = partial(put_attribute, holder) if is_class else partial(put_item, variables)
            for key in [key for key in variables if key not in known and key[:2] != "__"]:
                value = variables[key]
                put(key, MISSING)
                watch(key)
                put(key, value)
