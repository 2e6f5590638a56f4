"""The decorator, and its cache of traces."""

from __future__ import annotations

import functools
import sys
import threading
import types
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from tinygrad_edu.callers import warn
from tinygrad_edu.compiler.errors import JitError, refusal
from tinygrad_edu.compiler.native.link import Executable
from tinygrad_edu.compiler.script import Miss
from tinygrad_edu.compiler.tracing.guard import History
from tinygrad_edu.compiler.tracing.simplify import Program
from tinygrad_edu.compiler.tracing.trace import Replay, trace
from tinygrad_edu.graph import mode
from tinygrad_edu.tensor import Tensor
from tinygrad_edu.trees import leaves

P = ParamSpec("P")
R = TypeVar("R")

MAX_TRACES = 32
FREE_TRACES = 12  # after these, one more is allowed for each CALLS_PER_TRACE calls
CALLS_PER_TRACE = 200

# A trace puts stand-ins into shared objects, where no other trace must find them.
_tracing = threading.RLock()


class _Entry:
    """One trace. It is compiled when first run, unless that has been asked for sooner."""

    def __init__(self, replay: Replay, program: Program) -> None:
        self.replay, self.program = replay, program
        self.run: Callable[..., Any] = lambda *inputs: self.executable.run(*inputs)

    @functools.cached_property
    def executable(self) -> Executable:
        executable = Executable(self.program)
        self.run = executable.run
        return executable


class Jitted(Generic[P, R]):
    """What `jit` returns. Call it as you would call the function.

    traces  how many times the function has been traced
    """

    def __init__(self, function: Callable[P, R]) -> None:
        if not callable(function):
            raise TypeError(f"tg.jit needs a function, not a {type(function).__name__}.")
        functools.update_wrapper(self, function, updated=())
        self.traces = 0
        self._function = function
        self._entries: list[_Entry] = []  # the one used last comes first
        self._history = History()
        self._lock = threading.RLock()
        self._calls = 0
        self._running = self._reported = False

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        recording, strict, observer, _ = mode.get()
        if strict or observer is not None:  # someone else has to see each op
            return self._function(*args, **kwargs)
        with self._lock:
            if self._running:  # a custom op has called back, while the buffers are in use
                return self._function(*args, **kwargs)
            self._running = True
            self._calls += 1
            try:
                cause = None
                for entry in self._entries:
                    result: R = entry.replay(args, kwargs, recording, entry.run)
                    if type(result) is not Miss:
                        if cause is not None:
                            self._entries.remove(entry)
                            self._entries.insert(0, entry)
                        return result
                    cause = cause or result
                return self._miss(args, kwargs, recording, cause)
            finally:
                self._running = False

    def _miss(self, args: Any, kwargs: Any, recording: bool, cause: str | None) -> R:
        if any(isinstance(x, Tensor) and x._is_live and not x.is_leaf for x in leaves([args, kwargs])):
            return self._function(*args, **kwargs)  # as under tg.grad: the graph must go on
        if self.traces < FREE_TRACES + self._calls // CALLS_PER_TRACE:
            try:
                return self._trace(args, kwargs, recording)
            except JitError:
                if not self._reported:  # by now the caller counts on the plain function
                    raise
        elif not self._reported:
            self._reported = True
            warn(
                f"tg.jit has traced {getattr(self, '__name__', 'this function')} {self.traces} "
                f"times, and would again now because {cause}. Calls that fit no trace will mostly "
                "run as plain Python. Keep what changes out of the function, or in a Tensor."
            )
        return self._function(*args, **kwargs)

    def _trace(self, args: Any, kwargs: Any, recording: bool) -> R:
        self.traces += self._reported  # so that a failure, too, is not tried at every call
        with _tracing:
            replay, program, outputs, settled = trace(
                self._function, args, kwargs, recording, self._history
            )
        self.traces += not self._reported
        entry = _Entry(replay, program)
        if settled and self.traces <= FREE_TRACES // 2:
            entry.executable  # noqa: B018 - the first call pays, and not the second
        result: R = replay(args, kwargs, recording, lambda *inputs: outputs)
        if type(result) is Miss:
            raise refusal(f"during the call, {result}", "Keep that in a variable or an attribute.")
        self._entries = [entry, *self._entries[: MAX_TRACES - 1]]
        return result

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """As for a function if it is one's decorator, and otherwise without its traces."""
        module = sys.modules.get(self.__module__)
        name = getattr(self, "__qualname__", "")
        return name if getattr(module, name, None) is self else (Jitted, (self._function,))

    def _latest(self) -> Executable:
        if not self._entries:
            raise RuntimeError("There is no program until the function has been called.")
        return self._entries[0].executable

    @property
    def program(self) -> str:
        """The ops of the latest call, and the kernels that they were fused into."""
        return self._latest().listing()

    def llvm(self) -> str:
        """The LLVM IR of those kernels."""
        return self._latest().llvm


def jit(function: Callable[P, R]) -> Jitted[P, R]:
    """Compiles `function`, with any backward pass and update in it, to native code.

    The result gives what `function` gives, or raises a JitError that names the cause.
    """
    return Jitted(function)
