"""Holding Ctrl-C back while several things change that must change together."""

import _signal as signal  # type: ignore[import-not-found]  # `signal` adds 10 µs of enum lookups
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A Ctrl-C inside the block takes effect at its end."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield  # no KeyboardInterrupt can arrive here
        return
    presses: list[Any] = []
    try:
        signal.signal(signal.SIGINT, lambda *press: presses.append(press))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if presses:
            handler(*presses.pop())
