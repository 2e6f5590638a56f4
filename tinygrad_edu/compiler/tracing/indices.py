"""An index that changes from call to call, as in `X[i]` or `X[i : i + 32]`, as an index array."""

from typing import Any

import numpy as np

from tinygrad_edu.compiler.tracing.arrays import as_plain
from tinygrad_edu.compiler.tracing.numbers import Number, follow, value_of
from tinygrad_edu.op import Shape
from tinygrad_edu.tensor import wrap


def with_arrays(key: tuple[Any, ...], shape: Shape) -> tuple[Any, ...]:
    """The same index, with arrays for its live integers, or for its one moving slice."""
    slices = {i: x for i, x in enumerate(key) if type(x) is slice and x.step is None}
    moving = [i for i, x in slices.items() if _is_live(x.start) or _is_live(x.stop)]
    # Beside any other index, an array would not mean what the slice does.
    if len(moving) != 1 or not all(x is None or x is ... or type(x) is slice for x in key):
        return tuple(as_plain(wrap(np.array(0))) + x if _is_live(x) else x for x in key)
    [at] = moving
    if any(x is ... for x in key[:at]):
        size = shape[-sum(x is not None for x in key[at:])]
    else:
        size = shape[sum(x is not None for x in key[:at])]
    return (*key[:at], _positions(key[at], size), *key[at + 1 :])


def _is_live(x: Any) -> bool:
    return isinstance(x, Number) and isinstance(x.value, int | np.signedinteger)


def _positions(part: slice, size: int) -> Any:
    bounds = 0 if part.start is None else part.start, size if part.stop is None else part.stop
    start, stop = (follow(_clipped, bound, size) for bound in bounds)
    length = value_of(stop) - value_of(start)
    bool(stop - start == length)  # the comparison goes into the guard
    return as_plain(wrap(np.arange(length))) + start


def _clipped(bound: int, size: int) -> int:
    return slice(bound).indices(size)[1]
