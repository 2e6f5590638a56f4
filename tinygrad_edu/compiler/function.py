"""The decorator, and its cache of traces."""

from __future__ import annotations

import functools
import pkgutil
import threading
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, cast
from weakref import WeakValueDictionary

from tinygrad_edu.callers import warn
from tinygrad_edu.compiler.errors import Refusal
from tinygrad_edu.compiler.native.link import Executable
from tinygrad_edu.compiler.native.memory import Pool
from tinygrad_edu.compiler.script import Miss
from tinygrad_edu.compiler.tracing.commit import BUSY, NOT_FINITE, STOPPED, turns
from tinygrad_edu.compiler.tracing.history import History
from tinygrad_edu.compiler.tracing.trace import Call, Replay, Trace
from tinygrad_edu.graph import mode

P = ParamSpec("P")
R = TypeVar("R")

MAX_TRACES = 32
FREE_TRACES = 16  # after these, one more is allowed for each CALLS_PER_TRACE calls
CALLS_PER_TRACE = 200


class _Entry(NamedTuple):
    """What is kept of a trace, and its program as machine code."""

    replay: Replay
    latest: list[Any]
    executable: Executable


class Jitted(Generic[P, R]):
    """What `jit` returns. Call it as you would call the function.

    traces  how many times the function has been traced
    """

    __slots__ = (
        "__dict__", "__weakref__", "_calls", "_cause", "_entries", "_function", "_history",
        "_lock", "_pool", "_refused", "_reported", "_running", "traces",
    )  # fmt: skip

    def __init__(self, function: Callable[P, R]) -> None:
        if not callable(function):
            raise TypeError(f"tg.jit needs a function, not a {type(function).__name__}.")
        functools.update_wrapper(self, function, updated=())
        self.traces = 0
        self._function = function
        self._entries: list[_Entry] = []  # the one used last comes first
        self._refused: list[Replay] = []  # guards that pass for calls which cannot be compiled
        self._history = History()
        self._pool: Pool = WeakValueDictionary()  # the memory and code that its traces share
        self._lock = threading.RLock()
        self._calls = 0
        self._cause = ""  # why the latest trace that was dropped was no use
        self._running = self._reported = False

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        recording, strict, observer, _ = mode.get()
        if strict or observer is not None:  # someone else has to see each op
            return self._function(*args, **kwargs)
        with self._lock:
            if self._running:  # it has called itself, and the buffers may be in use
                return self._function(*args, **kwargs)
            try:
                self._running = True
                self._calls += 1
                cause: Any = None
                if self._entries:
                    replay, _, executable = self._entries[0]
                    result: R = replay(args, kwargs, recording, executable.run)
                    if type(result) is not Miss:
                        return result
                    cause = result
                return cast(R, self._search(Call(self._function, args, kwargs, recording), cause))
            finally:
                self._running = False

    def _search(self, call: Call, cause: Miss | None) -> Any:
        """Serves a call that the latest trace missed, for this `cause`."""
        untried = self._entries[1:]
        if cause is BUSY:
            with turns.lock:  # waits until the other thread's trace is over
                untried = self._entries
        for entry in untried if cause is not NOT_FINITE else ():
            result = entry.replay(*call.given, entry.executable.run)
            if type(result) is not Miss:
                self._put_first(entry)
                return result
            if result is NOT_FINITE:
                return call.plain()
        # The plain function says where a NaN began, and adds to a graph, as under tg.grad.
        if cause is NOT_FINITE or call.has("live") or not self._may_trace(call, cause):
            return call.plain()
        return self._trace(call)

    def _put_first(self, entry: _Entry) -> None:
        for earlier in self._entries[:1]:  # which would otherwise keep old parameters alive
            earlier.latest[:] = [None] * len(earlier.latest)
        self._entries = [entry, *(x for x in self._entries if x is not entry)][:MAX_TRACES]

    def _may_trace(self, call: Call, cause: Miss | None) -> bool:
        if any(guard(*call.given) is None for guard in self._refused):
            return False
        if self.traces < FREE_TRACES + self._calls // CALLS_PER_TRACE:
            return True
        if (cause or self._cause) and not self._reported:
            self._reported = True
            warn(
                f"tg.jit has traced {self._name} {self.traces} times, and would again now because "
                f"{cause or self._cause}. Calls that fit no trace will mostly run as plain "
                "Python. Keep what changes out of the function, or in a Tensor."
            )
        return False

    def _trace(self, call: Call) -> Any:
        trace = Trace(call, self._history)
        if (refusal := trace.run()) is not None:
            return self._decline(trace, refusal)
        self.traces += 1
        entry = self._compiled(trace)
        # The trace's own results differ in rounding, so a resumed run would not be bit for bit.
        # They serve only where a custom op must not run twice.
        run = trace.results if trace.calls.op_keeps_state else entry.executable.run
        result = trace.replay(*call.given, run)
        if type(result) is Miss:
            self._cause = f"during the call, {result}"
            return call.plain()
        self._put_first(entry)
        if self.traces == 1 and not trace.calls.op_keeps_state:
            self._prepare_next(call)
        return result

    def _compiled(self, trace: Trace) -> _Entry:
        """Traces that differ only in their guards share their machine code."""
        key = Executable, trace.program.signature()
        executable = self._pool.get(key) or Executable(trace.program, self._pool)
        return _Entry(trace.replay, trace.latest, self._pool.setdefault(key, executable))

    def _prepare_next(self, call: Call) -> None:
        """Compiles what the second call will need, so that only the first is slow.

        A first step leaves gradients and counters as it did not find them, so the second may need
        another trace. That changes nothing, as a trace is always undone.
        """
        if self._entries[0].replay(*call.given, lambda *inputs: None) is not STOPPED:
            self.traces += 1
            trace = Trace(call, self._history)
            if trace.run() is None:
                self._put_first(self._compiled(trace))

    def _decline(self, trace: Trace, refusal: Refusal) -> Any:
        """Leaves this call, and those like it, to the plain function."""
        result = trace.plain(refusal)
        self.traces += 1
        self._cause = refusal.problem
        if refusal.remedy:
            text = f"tg.jit runs {self._name} as plain Python, because {refusal.problem}."
            warn(f"{text} {refusal.remedy}", refusal.line)
            self._refused = [*trace.guard_so_far(), *self._refused][:MAX_TRACES]
        return result

    @property
    def _name(self) -> str:
        return getattr(self, "__name__", type(self._function).__name__)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """As for a function if it is one's decorator, and otherwise without its traces."""
        with suppress(AttributeError, ImportError, ValueError):
            name = vars(self).get("__qualname__", "")
            if pkgutil.resolve_name(f"{self.__module__}:{name}") is self:
                return name
        return Jitted, (self._function,)

    def _latest(self) -> Executable:
        if not self._entries:
            raise RuntimeError(
                f"{self._name} has no program: it has not been called, or ran as plain Python."
            )
        return self._entries[0].executable

    @property
    def program(self) -> str:
        """The ops of the latest trace, and the kernels that they were fused into."""
        return self._latest().listing()

    def llvm(self) -> str:
        """The LLVM IR of those kernels."""
        return self._latest().llvm
