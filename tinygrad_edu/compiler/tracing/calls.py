"""Following the calls that a function makes during a trace, through Python's profiling hook.

Each piece of code that starts to run tells the guard which variables it names. A call whose effect
lies outside Python's objects, such as printing or reading the clock, is refused.
"""

import dis
import functools
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tinygrad_edu import creation
from tinygrad_edu.compiler.errors import refusal
from tinygrad_edu.compiler.tracing.variables import Reflection, Variables

_OUTSIDE_WORLD = {
    "time", "posix", "nt", "io", "_io", "_socket", "_queue", "_sqlite3", "_random", "select",
}  # fmt: skip
_OUTSIDE_CALLS = {
    "print", "input", "breakpoint", "globals", "start_new_thread", "start_joinable_thread",
    "datetime.now", "datetime.utcnow", "date.today", "datetime.today",
}  # fmt: skip
_REFLECTION = {
    "getattr", "setattr", "hasattr", "delattr", "vars", "__dict__", "attrgetter", "methodcaller",
    "__getattribute__", "__reduce_ex__", "format",
}  # fmt: skip

# What these do is no part of the function's result, or is done afresh at each call.
_NOT_FOLLOWED = {
    "importlib._bootstrap", "_frozen_importlib", "warnings", "_py_warnings",
    "tinygrad_edu.anomalies", "tinygrad_edu.callers", "tinygrad_edu.compiler.tracing.capture",
}  # fmt: skip
_CUSTOM_CODE = ("CustomOp._run_forward", "CustomOp._run_backward")


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[list[str], list[str]]:
    """The globals that `code` names, and what could be the names of attributes."""
    variables, attributes = {}, {x: None for x in code.co_consts if isinstance(x, str)}
    for instruction in dis.get_instructions(code):
        if instruction.opcode in dis.hasname:
            is_global = instruction.opname.endswith(("_GLOBAL", "_NAME"))
            (variables if is_global else attributes)[instruction.argval] = None
    return list(variables), list(attributes)


class Calls:
    """The profile function. It calls `around_custom(True)` as a custom op starts, then False."""

    def __init__(self, variables: Variables, around_custom: Callable[[bool], None]) -> None:
        self.variables, self.around_custom = variables, around_custom
        self.error: Exception | None = None  # kept, since the function may catch it
        self._seen: dict[int, types.CodeType] = {}
        self._skipped: types.FrameType | None = None

    def __call__(self, frame: types.FrameType, event: str, argument: Any) -> None:
        try:
            if self._skipped is not None:
                if frame is self._skipped and event == "return":
                    self._skipped = None
                    if frame.f_code.co_qualname in _CUSTOM_CODE:
                        self.around_custom(False)
            elif event == "call":
                if id(frame.f_code) not in self._seen:
                    self._enter(frame)
            elif event == "c_call" and frame.f_globals.get("__name__", "")[:12] != "tinygrad_edu":
                _check_builtin(argument)
        except Exception as error:
            self.error = error
            raise

    def _enter(self, frame: types.FrameType) -> None:
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        if module in _NOT_FOLLOWED or code.co_qualname in _CUSTOM_CODE:
            self._skipped = frame
            if module not in _NOT_FOLLOWED:
                self.around_custom(True)
            return
        if code is creation.manual_seed.__code__:
            raise refusal("it calls manual_seed", "Set the seed before the call.")
        self._seen[id(code)] = code
        package = module.partition(".")[0]
        self.variables.mention([id(code)])
        if package == "numpy" or module.startswith("tinygrad_edu.compiler"):
            return
        if package == "tinygrad_edu":
            reflects = "vars" in code.co_names or "__dict__" in code.co_names
            self.variables.mention([*code.co_names, *[Reflection.LIBRARY] * reflects])
            return
        variables, attributes = _names_in(code)
        is_users = package not in sys.stdlib_module_names or _is_shadowing(frame)
        if is_users:
            self.variables.watch_globals(frame.f_globals, variables)
        if (is_users or package in ("copy", "dataclasses")) and _REFLECTION & {*code.co_names}:
            attributes = [*attributes, Reflection.USER]  # type: ignore[list-item]
        self.variables.mention(attributes)

    @contextmanager
    def following(self) -> Iterator[None]:
        profiler: Any = sys.getprofile()
        sys.setprofile(self)
        try:
            yield
        finally:
            sys.setprofile(profiler if callable(profiler) else None)
            if profiler is not None and not callable(profiler):  # cProfile's
                profiler.enable()


def _is_shadowing(frame: types.FrameType) -> bool:
    """Whether a module that bears a standard module's name, such as `code`, is the user's."""
    return not frame.f_code.co_filename.startswith(("<frozen", sys.base_prefix))


def _check_builtin(function: Any) -> None:
    owner = getattr(function, "__self__", None)
    homes = {function.__module__, *(base.__module__ for base in type(owner).__mro__)}
    if function.__qualname__ in _OUTSIDE_CALLS or (
        homes & _OUTSIDE_WORLD and function.__name__ != "fspath"
    ):
        random = "_random" in homes or function.__name__ == "urandom"
        raise refusal(
            f"it calls {function.__qualname__}(), which would run only once",
            "Draw with tg.rand or tg.randn, or pass the random numbers in."
            if random
            else "Do that outside the function, with what it returns or is given.",
        )
