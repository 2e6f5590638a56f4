"""Following the calls that a function makes during a trace, through Python's profiling hook.

Each piece of code that starts to run tells the guard which variables it names. A call whose effect
lies outside Python's objects, such as printing or reading the clock, is refused.
"""

import dis
import functools
import sys
import types
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tinygrad_edu.compiler.errors import refuse
from tinygrad_edu.compiler.tracing import kinds
from tinygrad_edu.compiler.tracing.randomness import Generators
from tinygrad_edu.compiler.tracing.variables import EVERYTHING, Variables
from tinygrad_edu.tensor import apply

_OUTSIDE_WORLD = {
    "time", "posix", "nt", "io", "_io", "_socket", "_queue", "_sqlite3", "_random", "select",
}  # fmt: skip
_OUTSIDE_CALLS = {
    "__import__", "print", "open", "input", "breakpoint", "globals", "ContextVar.set",
    "start_new_thread", "start_joinable_thread",
    "datetime.now", "datetime.utcnow", "date.today", "datetime.today",
}  # fmt: skip
_NUMERICAL = ("numpy", "scipy")  # whose only state is in NumPy's random generators
_KNOWN = {*sys.stdlib_module_names, *_NUMERICAL}
_HARMLESS_CALLS = {"fspath", "getpid"}
_DONE_ONCE = {
    "manual_seed": "sets the seed",
    "set_rng_state": "sets the seed",
    "CustomOp.__init__": "makes a custom op",
    "import_module": "imports a module by a computed name",
}
_REFLECTION = {
    "getattr", "setattr", "delattr", "vars", "__dict__", "attrgetter", "methodcaller",
    "__getattribute__", "__reduce_ex__", "format", "dumps",
}  # fmt: skip

# What these do is no part of the function's result.
_NOT_FOLLOWED = {
    "importlib._bootstrap", "_frozen_importlib", "warnings", "_py_warnings",
    "tinygrad_edu.anomalies", "tinygrad_edu.callers", "tinygrad_edu.compiler.tracing.capture",
}  # fmt: skip


class Names(NamedTuple):
    """The names in a piece of code. Those of attributes start with a dot."""

    variables: dict[str, bool]  # globals, and whether each is only ever called
    attributes: list[str]
    stored: list[str]
    imported: list[str]
    reflects: bool


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> Names:
    names = Names({}, [], [], [], not _REFLECTION.isdisjoint(code.co_names))
    for instruction in dis.get_instructions(code):
        action, name = instruction.opname, instruction.argval
        if action == "MATCH_CLASS":
            names = names._replace(reflects=True)
        elif action == "IMPORT_NAME":
            names.imported.append(name)
        elif action.endswith(("_GLOBAL", "_NAME")):
            is_call = action == "LOAD_GLOBAL" and bool((instruction.arg or 0) & 1)
            names.variables[name] = is_call and names.variables.get(name, True)
        elif instruction.opcode in dis.hasname:
            names.attributes.append(name := f".{name}")
        if action in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"):
            names.stored.append(name)
    return names


class Calls:
    """The profile function, and what it has seen."""

    def __init__(self, variables: Variables, generators: Generators) -> None:
        self.variables, self.generators = variables, generators
        self.op_raised = False
        self.op_keeps_state = False  # whether it could matter if a custom op ran twice
        self.custom_reads: set[str] = set()  # the names in the code of custom ops
        self.custom_writes: set[str] = set()
        self._seen: dict[tuple[int, int], types.CodeType] = {}  # by its id and that of its globals
        self._skipped: types.FrameType | None = None

    def _notice(self, frame: types.FrameType, event: str, argument: Any) -> None:
        code = frame.f_code
        if event == "return":
            if code is apply.__code__:
                self.op_raised |= argument is None
            if frame is self._skipped:
                self._skipped = None
                if code is apply.__code__:
                    self.generators.allow_changes()
        elif self._skipped is not None:
            if event == "call" and self._skipped.f_code is apply.__code__:
                self._enter_custom(frame, "fixed" in self._skipped.f_locals["settings"])
        elif event == "call":
            if (id(code), id(frame.f_globals)) not in self._seen:
                self._enter(frame)
            if code is apply.__code__ and frame.f_locals["op"].impure:
                # It will run at every call, so it may draw numbers, print or do as it likes.
                self.generators.check_unchanged()
                self._skipped = frame
        elif event == "c_call" and _package(frame) != "tinygrad_edu":
            _check_builtin(argument, frame)

    def _enter(self, frame: types.FrameType) -> None:
        code, package = frame.f_code, _package(frame)
        if frame.f_globals.get("__name__") in _NOT_FOLLOWED:
            self._skipped = frame
            return
        self._seen[id(code), id(frame.f_globals)] = code
        self.variables.mention([id(code)])
        if package in ("tinygrad_edu", "importlib") and code.co_qualname in _DONE_ONCE:
            refuse(f"it {_DONE_ONCE[code.co_qualname]}", "Do that before the call.")
        if package == "tinygrad_edu":
            if not frame.f_globals["__name__"].startswith("tinygrad_edu.compiler"):
                self.variables.mention(f"tg.{name}" for name in code.co_names)
        elif package != "numpy":
            names, is_users = _names_in(code), _is_users(frame)
            if is_users or package == "os":  # for its environ
                self.variables.watch_globals(frame.f_globals, names.variables)
                self.variables.watch_imports(frame.f_globals, names.imported)
            # hasattr(x, "bias") names an attribute too.
            texts = [f".{x}" for x in code.co_consts if isinstance(x, str)]
            reflects = names.reflects and (is_users or package in ("copy", "dataclasses"))
            self.variables.mention([*names.attributes, *texts, *[EVERYTHING] * reflects])

    def _enter_custom(self, frame: types.FrameType, is_forward: bool) -> None:
        if _package(frame) not in ("tinygrad_edu", *_NUMERICAL) and _is_users(frame):
            names, free = _names_in(frame.f_code), frame.f_code.co_freevars
            self.custom_reads.update(names.variables, names.attributes, free)
            self.custom_writes.update(set(names.stored) - set(frame.f_code.co_cellvars))
            if self.custom_writes or _reaches_state(frame, names, is_forward):
                self.op_keeps_state = True

    @contextmanager
    def following(self) -> Iterator[None]:
        profiler: Any = sys.getprofile()
        try:
            sys.setprofile(self._notice)
            yield
            if not self._seen:  # Python turns the hook off at a debugger's prompt
                refuse("it was called from a debugger")
            if sys.getprofile() != self._notice:  # as after an error in it that was caught
                refuse("Python's profiling hook was changed", "Profile around the call.")
        finally:
            sys.setprofile(profiler if callable(profiler) else None)
            self._skipped = None
            if profiler is not None and not callable(profiler):  # cProfile's
                profiler.enable()


def _package(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_users(frame: types.FrameType) -> bool:
    """Whether the code is not Python's own. A user's module may bear a name such as `code`."""
    is_standard = frame.f_code.co_filename.startswith(("<frozen", sys.base_prefix))
    return not (is_standard and _package(frame) in sys.stdlib_module_names)


def _reaches_state(frame: types.FrameType, names: Names, is_forward: bool) -> bool:
    """Whether code can see something that outlasts its call, and that it might change."""
    outside = [frame.f_globals.get(name) for name in names.variables]
    outside += map(frame.f_locals.get, frame.f_code.co_freevars)
    lasting = (list, dict, set, deque) if is_forward else ()  # a backward's is only its cache
    outside += [
        x for x in frame.f_locals.values() if isinstance(x, lasting) or kinds.has_attributes(x)
    ]
    acts_outside = bool(names.imported) or not _OUTSIDE_CALLS.isdisjoint(names.variables)
    return acts_outside or not all(map(_is_inert, outside))


def _is_inert(x: Any) -> bool:
    is_library = isinstance(x, types.ModuleType) and x.__name__.partition(".")[0] in _NUMERICAL
    return is_library or kinds.is_value(x) or kinds.is_fixture(x) or type(x) is types.FunctionType


def _check_builtin(function: Any, frame: types.FrameType) -> None:
    name, owner = function.__qualname__, getattr(function, "__self__", None)
    homes = {function.__module__, *(base.__module__ for base in type(owner).__mro__)}
    if name in _HARMLESS_CALLS or (name == "ContextVar.set" and _package(frame) == "numpy"):
        return
    if "_random" in homes or name == "urandom":
        refuse(
            "it draws from Python's `random`, or makes a generator with no seed",
            "Draw with tg.rand, or from a NumPy generator made before the call.",
        )
    # Another library's C code may have state of its own, as torch.rand does.
    is_foreign = (function.__module__ or "builtins").partition(".")[0] not in _KNOWN
    if name in _OUTSIDE_CALLS or homes & _OUTSIDE_WORLD or is_foreign:
        refuse(f"it calls {name}()", "Do that outside, with what the function returns.")
