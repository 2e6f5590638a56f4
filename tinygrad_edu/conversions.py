"""A Tensor's values on their way out: to NumPy, to Python numbers and to text."""

import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tinygrad_edu.array_methods import ArrayMethods
from tinygrad_edu.callers import is_formatting
from tinygrad_edu.graph import Node, mode
from tinygrad_edu.mistakes import GraphCutError


class Conversions(ArrayMethods):
    """A base class of Tensor. What happens without being asked for may not cut a live graph."""

    __slots__ = ()

    _node: Node | None

    @property
    def _is_live(self) -> bool:
        """Whether a gradient could still flow back through this tensor."""
        node = self._node
        return bool(node and node.requires_grad and not node.released and mode.get().recording)

    def _read(self, how: str) -> Any:
        if (observer := mode.get().observer) is not None:
            observer.read(self, how)
        return self._value

    def _stand_in(self, how: str) -> Any:
        return (observer := mode.get().observer) and observer.stand_in(self, how)

    def numpy(self) -> NDArray[Any]:
        """The values as a read-only array, outside the graph."""
        if (stand_in := self._stand_in(".numpy()")) is not None:
            return stand_in  # type: ignore[no-any-return]
        view: NDArray[Any] = np.asarray(self._read(".numpy()")).view()
        view.flags.writeable = False
        return view

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self._value.size != 1:
            raise ValueError(f"Shape {self.shape} is not a single number. Use .numpy().")
        stand_in = self._stand_in(".item()")
        return self._read(".item()").item() if stand_in is None else stand_in

    def tolist(self) -> Any:
        """The values as nested Python lists."""
        return self._read(".tolist()").tolist()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self._is_live:
            raise GraphCutError("Converting to an array")
        return np.array(self.numpy(), dtype, copy=copy)

    def __float__(self) -> float:
        if self._is_live and not is_formatting(sys._getframe(1)):
            raise GraphCutError("Converting to a float")
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"A {self.dtype} tensor of shape {self.shape} is not an index.")
        return int(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __bool__(self) -> bool:
        return bool(self._read("bool()"))

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        if self.size == 1:
            return format(self.item(), spec)
        return np.array2string(self.numpy(), formatter={"all": lambda x: format(x, spec)})

    def __repr__(self) -> str:
        start, node = f"{type(self).__name__}(", self._node
        parts = [np.array2string(np.asarray(self._read("repr()")), separator=", ", prefix=start)]
        if self.size == 0 and self.ndim > 1:
            parts.append(f"shape={self.shape}")
        if self.dtype not in (np.float64, np.int64, np.bool_):
            parts.append(f"dtype={self.dtype}")
        if node and node.requires_grad:
            parts.append("requires_grad=True")
        if node and node.name is not None:
            parts.append(f"name={node.name!r}")
        return f"{start}{', '.join(parts)})"
