"""One trace of a function, as generated Python: check the guard, run the program, commit."""

import gc
import inspect
import itertools
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tinygrad_edu.callers import user_line
from tinygrad_edu.compiler.errors import Refusal, refusals, refuse
from tinygrad_edu.compiler.script import Script
from tinygrad_edu.compiler.tracing.calls import Calls
from tinygrad_edu.compiler.tracing.capture import Capture
from tinygrad_edu.compiler.tracing.commit import GONE, Commit, turns
from tinygrad_edu.compiler.tracing.guard import Guard
from tinygrad_edu.compiler.tracing.history import History
from tinygrad_edu.compiler.tracing.numbers import Number
from tinygrad_edu.compiler.tracing.simplify import Program, simplify
from tinygrad_edu.compiler.tracing.stand_ins import Log
from tinygrad_edu.compiler.tracing.state import Contents, Place, role_of
from tinygrad_edu.graph import switched
from tinygrad_edu.op import Array
from tinygrad_edu.optim.interrupts import uninterrupted
from tinygrad_edu.tensor import Tensor
from tinygrad_edu.trees import leaves

Replay = Callable[..., Any]

_STATE = (Number, Tensor, Log, list, dict, set, deque)


class Call(NamedTuple):
    """One call of a jitted function."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    recording: bool

    @property
    def given(self) -> tuple[Any, ...]:
        return self[1:]

    def plain(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def has(self, role: str) -> bool:
        """Whether a Tensor among the arguments plays this part in a graph."""
        return self.recording and _has([self.args, self.kwargs], role)


def _has(tree: Any, role: str) -> bool:
    return any(isinstance(x, Tensor) and role_of(x._node) == role for x in leaves(tree))


class Trace:
    """Runs a function once, and leaves all that it can see as it was.

    replay   `replay(args, kwargs, recording, run)` makes a call, or returns a Miss
    program  what `run` must compute
    latest   the arrays that `replay` stored last, which it need not check again
    """

    replay: Replay
    program: Program
    latest: list[Array]

    def __init__(self, call: Call, history: History) -> None:
        self.call, self.script = call, Script()
        self.guard = Guard(self.script, history)
        self.calls = Calls(self.guard.variables, self.guard.generators)
        self.capture = Capture(self.guard, self.calls)

    def run(self) -> Refusal | None:
        """Makes the trace, or says why not."""
        noted: list[Refusal] = []
        token = refusals.set(noted)
        try:
            with _alone():
                commit = self._record()
                self._check_strangers()
            if self.calls.op_keeps_state:
                self._outputs = [step.value.copy("K") for step in commit.outputs]
            self.program, self.latest = simplify(self.capture, commit.outputs), commit.latest
            commit.write(self.program)
            self.replay = self.script.function("args, kwargs, recording, run")
        except Refusal:
            pass
        except Exception as error:
            noted.append(_from_error(error))
        finally:
            refusals.reset(token)
        return noted[0] if noted else None

    def results(self, *inputs: Array) -> list[Array]:
        """Stands in for `run` at the call that was traced, whose outputs are known."""
        self.guard.generators.redo()
        return self._outputs

    def _record(self) -> Commit:
        guard = self.guard
        guard.history.begin()
        guard.generators.start()
        try:
            result = self._observe()
            self._check_repeatable(result)
            commit = Commit(self.capture, result)
            for place in guard.variables.places:
                if isinstance(place, Contents) and place.was_appended_to():
                    guard.history.appended_to.add(place.path)
            return commit
        finally:
            with uninterrupted():
                guard.undo()

    def _observe(self) -> Any:
        (function, args, kwargs, recording), guard, script = self.call, self.guard, self.script
        script.require(f"recording is {recording}", "no_grad was turned on or off")
        script.require(f"len(args) == {len(args)}", "the number of arguments changed")
        script.require_keys("kwargs", [*kwargs], "the keyword arguments changed")
        try:
            shown = guard.visit(function, script.constant(function), "self")
            positional = [
                guard.visit(x, f"args[{i}]", name, loose=True)
                for (i, x), name in zip(enumerate(args), _parameter_names(function), strict=False)
            ]
            named = {
                key: guard.visit(x, f"kwargs[{script.constant(key)}]", key, loose=True)
                for key, x in kwargs.items()
            }
            with switched(observer=self.capture), self.calls.following():
                return shown(*positional, **named)
        finally:
            guard.variables.watch_added()

    def _check_repeatable(self, result: Any) -> None:
        if _has(result, "live") and self.call.has("leaf"):
            refuse(
                "an argument needs a gradient, and so the result must keep its graph",
                "Call backward() inside the function, or call the function under tg.no_grad().",
            )
        if self.calls.op_raised:
            refuse("it catches an error that an op raised", "Check the input before the call.")
        self.guard.generators.check_unchanged()
        for place in self.guard.variables.places:
            if _is_shared_with_an_op(place, self.calls, self.capture):
                refuse(
                    f"it shares {place.path}, which can change, with the code of a custom op",
                    "Give the op Tensors, arrays and numbers as its arguments.",
                )

    def _check_strangers(self) -> None:
        """A Tensor that was used unguarded is a constant, so it must be the function's own."""
        capture = self.capture
        capture.health = None
        capture.views.clear()
        for log in self.guard.logs.values():
            log.added.clear()
        gc.collect(0)
        for reference in capture.strangers:
            if (tensor := reference()) is not None:
                refuse(
                    f"it keeps a tensor of shape {tensor.shape} where no guard can look",
                    "Keep it in a variable, an attribute, a list or a dict.",
                )

    def guard_so_far(self) -> list[Replay]:
        """After a refusal: a guard that passes for the calls that would meet it too, if any can."""
        if self.capture.branches:
            return []
        del self.script.lines[1000:]  # a shorter guard only sends more calls to plain Python
        self.script.attempt(GONE)
        return [self.script.function("args, kwargs, recording")]

    def plain(self, refusal: Refusal) -> Any:
        """Runs the plain function. If that fails just where the trace ended, it is undone too."""
        states = [x for x in self.guard.states.values() if x.was_written and x.array is not None]
        before = [state.array.copy() for state in states]
        try:
            return self.call.plain()
        except Exception as error:
            if _line_of(error) == refusal.line:
                self.guard.undo()
                for state, values in zip(states, before, strict=True):
                    if state.array.flags.writeable:
                        state.array[...] = values
            raise


@contextmanager
def _alone() -> Iterator[None]:
    """No other trace runs, nor the collector, whose callbacks would seem part of the function."""
    with turns.lock:
        if turns.count % 2:
            refuse("a custom op called it during another trace")
        collecting = gc.isenabled()
        try:
            turns.count += 1
            gc.disable()
            yield
        finally:
            turns.count += turns.count % 2
            if collecting:
                gc.enable()


def _from_error(error: Exception) -> Refusal:
    """The error may be the function's own, which the plain function will raise again."""
    refusal = Refusal(
        f"its trace raised {type(error).__name__}: {str(error).rstrip('.')}",
        "While tg.jit traces, Tensors stand in for arrays: use only what both can do.",
    )
    refusal.line = _line_of(error)
    return refusal


def _line_of(error: Exception) -> tuple[str, int]:
    """The last line of the user's that it passed through."""
    found = user_line()
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not str(frame.f_globals.get("__name__")).startswith(("tinygrad_edu", "numpy")):
            found = frame.f_code.co_filename, line
    return found


def _is_shared_with_an_op(place: Place | Contents, calls: Calls, capture: Capture) -> bool:
    """A custom op runs amid the program, before the function's own changes are stored."""
    if isinstance(place, Contents):
        return id(place.container) in capture.settings and any(place.redo(lambda x: ""))
    key = place.path[max(place.path.rfind("."), 0) :]
    is_state = isinstance(place.shown, _STATE) or place.get() is not place.shown
    return key in calls.custom_writes or (key in calls.custom_reads and is_state)


def _parameter_names(function: Callable[..., Any]) -> Iterator[str]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()
    return itertools.chain(names, (f"argument {i}" for i in itertools.count(len(names) + 1)))
