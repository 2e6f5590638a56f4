"""The switches that users turn, each for a `with` block or as a function's decorator."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from tinygrad_edu.graph import Mode, mode

Function = TypeVar("Function", bound=Callable[..., Any])

# The modes to go back to. They are kept here so that threads can share one switch.
_outer: ContextVar[tuple[Mode, ...]] = ContextVar("outer modes", default=())


class _Switch:
    def _turn(self, old: Mode) -> Mode:
        raise NotImplementedError

    def __enter__(self) -> None:
        old = mode.get()
        _outer.set((*_outer.get(), old))
        mode.set(self._turn(old))

    def __exit__(self, *error: object) -> None:
        outer = _outer.get()
        _outer.set(outer[:-1])
        mode.set(outer[-1])

    def __call__(self, function: Function) -> Function:
        if (
            inspect.isgeneratorfunction(function)
            or inspect.iscoroutinefunction(function)
            or inspect.isasyncgenfunction(function)
        ):
            raise TypeError(
                f"The body of {function.__name__} runs after the call has returned, where a "
                f"decorator no longer holds. Use `with {type(self).__name__}():` inside it."
            )

        @functools.wraps(function)
        def inside(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return cast(Function, inside)


class no_grad(_Switch):
    """Records no graph inside the block. Other threads and tasks go on recording."""

    def _turn(self, old: Mode) -> Mode:
        return Mode._make((False, *old[1:]))


class enable_grad(_Switch):
    """Records the graph inside the block, even within `no_grad`."""

    def _turn(self, old: Mode) -> Mode:
        return Mode._make((True, *old[1:]))


class detect_anomaly(_Switch):
    """Raises FloatingPointError at the op that makes a NaN or inf, forward or backward."""

    def _turn(self, old: Mode) -> Mode:
        return old._replace(strict=True)
