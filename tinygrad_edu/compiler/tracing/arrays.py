"""The stand-in for a NumPy array during a trace. Plain NumPy cannot be observed; a Tensor can."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike

from tinygrad_edu.callers import will_store_back
from tinygrad_edu.compiler.errors import refuse
from tinygrad_edu.graph import mode
from tinygrad_edu.op import Array, Followed, Op, Settings
from tinygrad_edu.ops import indexing
from tinygrad_edu.tensor import Tensor, apply


def observer() -> Any:
    """The trace's Capture. There is none inside a custom op, in other threads, or afterwards."""
    return mode.get().observer


class PlainArray(Tensor, Followed):
    """What would be an array or a NumPy scalar in the plain function, and is one in the result."""

    __slots__ = ()

    @staticmethod
    def _apply(op: Op, operands: Sequence[Array], settings: Settings = {}) -> Tensor:  # noqa: B006
        result = apply(op, operands, settings)
        if any(isinstance(x, Tensor) and type(x) is not PlainArray for x in operands):
            return result
        if result._base is not None and result.ndim and observer() is not None:
            observer().note_view(result, operands[0])
        return as_plain(result)

    def __getitem__(self, where: Any) -> Tensor:
        key, arrays = indexing.split_index(observer().index(self, where) if observer() else where)
        part = self._apply(indexing.gather, (self, *arrays), {"key": key})
        if arrays and observer() and not _has_arrays(where) and part.ndim:  # it stays a view
            part._base = part._base or self._base or weakref.ref(self)
            observer().note_view(part, self)
        if will_store_back(sys._getframe(1)):
            part._base = None
        return part

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Tensor:
        return super().astype(dtype) if copy or self.dtype != dtype else self

    def as_in_plain(self, how: str = "") -> Any:
        """What it stands for. If more than its type is wanted, `how` says by what."""
        value = self._read(how) if how else self._value
        return value[()] if observer() and observer().is_scalar(self) else value

    def __hash__(self) -> int:
        return hash(self.as_in_plain("a dict or a set"))

    def __repr__(self) -> str:
        return repr(self.as_in_plain("repr()"))

    def __str__(self) -> str:
        return str(self.as_in_plain("str()"))

    def _in_place(self, op: Op, other: Array) -> Any:
        if observer() is not None and observer().is_scalar(self):  # and so immutable
            return self._apply(op, (self, other))
        self._check_write(other)
        return super()._in_place(op, other)

    def __setitem__(self, where: Any, values: Array) -> None:
        self._check_write(values)
        super().__setitem__(where, values)

    def _check_write(self, values: Array) -> None:
        if observer() is not None and observer().is_read_only(self):
            raise ValueError("The array that .numpy() gives is read-only.")
        if isinstance(values, Tensor) and values._is_live:
            refuse("it writes a tensor with a graph into an array", "Write into a Tensor.")


def _has_arrays(where: Any) -> bool:
    parts = where if isinstance(where, tuple) else (where,)
    return any(isinstance(x, Tensor | np.ndarray | Sequence) for x in parts)


def as_plain(tensor: Tensor) -> Tensor:
    tensor.__class__, tensor._logits = PlainArray, None
    return tensor


def overlap(written: int, *arrays: Array) -> bool:
    """Whether any of the first `written` arrays may share memory with another of them."""
    owners = [array if array.base is None else array.base for array in arrays]
    if all(type(owner) is np.ndarray and owner.base is None for owner in owners):
        ids = list(map(id, owners))
        if len(own := set(ids[:written])) == written and own.isdisjoint(ids[written:]):
            return False
    any_end = written_end = 0
    for (start, end), i in sorted((byte_bounds(array), i) for i, array in enumerate(arrays)):
        if start < (any_end if i < written else written_end):
            return True
        any_end, written_end = max(any_end, end), max(written_end, end * (i < written))
    return False
