"""The user's side of a call: their line, its form, and their names for things."""

import dis
import inspect
import os
import warnings
from collections.abc import Hashable, Iterator
from types import FrameType
from typing import Any

import numpy as np

_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (__file__, np.__file__))
_DISPATCH = ("callers", "mistakes", "tensor", "array_methods", "op", "numpy_api")
_CACHE, _COPY = dis.opmap["CACHE"], dis.opmap["COPY"]
_PERCENT = bytes([dis.opmap["BINARY_OP"], 6])
_shown: dict[Hashable, dict[Any, Any]] = {}


def user_frames() -> Iterator[FrameType]:
    """The frames outside this package and NumPy, innermost first."""
    frame = inspect.currentframe()
    frame = frame and frame.f_back  # a generator that held its own frame would be a cycle
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            yield frame
        frame = frame.f_back


def user_line() -> tuple[str, int]:
    """The file and line that called into the package."""
    for frame in user_frames():
        return frame.f_code.co_filename, frame.f_lineno
    return "<unknown>", 0


def called_directly() -> bool:
    """Whether the op now running is one that the user wrote, and not a step in one of ours."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        if os.path.basename(frame.f_code.co_filename).removesuffix(".py") not in _DISPATCH:
            return False
        frame = frame.f_back
    return True


def will_store_back(frame: FrameType) -> bool:
    """Whether the `t[i]` now running in `frame` is the start of `t[i] += v`.

    Python runs that as `part = t[i]; part += v; t[i] = part`, having first copied `t` and `i`.
    """
    code, at = frame.f_code.co_code, frame.f_lasti
    while code[at] == _CACHE:
        at -= 2
    return code[at - 2] == _COPY


def is_formatting(frame: FrameType) -> bool:
    """Whether `frame` is running the operator in `"%f" % x`."""
    return frame.f_code.co_code[frame.f_lasti :].startswith(_PERCENT)


def variable_name(value: object) -> str | None:
    """The name of a variable of the user's that holds this very object."""
    for frame in user_frames():
        for variables in frame.f_locals, frame.f_globals:
            for name, held in list(variables.items()):
                if held is value and not name.startswith(("_", "@")):
                    return name
        break
    return None


def warn(message: str, line: tuple[str, int] | None = None, topic: Hashable = None) -> None:
    """A RuntimeWarning at a line of the user's, by default the one now running.

    By default Python shows a text once for each line. Texts on one `topic` count as the same.
    """
    line, topic = line or user_line(), topic or message
    shown = _shown.get((line, topic), {})
    # Python's registry is keyed by text, beside a "version" that resets it when filters change.
    registry: dict[Any, Any]
    registry = {key if key == "version" else (message, *key[1:]): shown[key] for key in shown}
    warnings.warn_explicit(message, RuntimeWarning, *line, registry=registry)
    _shown[line, topic] = registry
