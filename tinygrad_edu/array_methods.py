"""A Tensor's operators and NumPy-style methods. Each is one line that names an op."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_edu import numpy_api
from tinygrad_edu.callers import warn
from tinygrad_edu.habits import PyTorchHabits
from tinygrad_edu.op import Array, Op, Recorder, Shape
from tinygrad_edu.ops import activations, logic, products, reductions, transcendental
from tinygrad_edu.ops import arithmetic as arith
from tinygrad_edu.ops import rearranging as rearrange
from tinygrad_edu.ops import shape as shapes
from tinygrad_edu.ops.shape import Axes

if TYPE_CHECKING:
    from tinygrad_edu.tensor import Tensor

Type = DTypeLike | None


def _is_numeric(x: object) -> bool:
    return isinstance(x, int | float | list | tuple) or hasattr(x, "__array__")


class ArrayMethods(Recorder, PyTorchHabits):
    """A base class of Tensor, which supplies `_value`, `_apply`, `_in_place` and indexing."""

    __slots__ = ()

    _value: Array

    def _in_place(self, op: Op, other: Array) -> Self:
        raise NotImplementedError

    # Operators

    def __add__(self, other: Array) -> Tensor:
        return self._apply(arith.add, (self, other))

    def __radd__(self, other: Array) -> Tensor:
        return self._apply(arith.add, (other, self))

    def __sub__(self, other: Array) -> Tensor:
        return self._apply(arith.subtract, (self, other))

    def __rsub__(self, other: Array) -> Tensor:
        return self._apply(arith.subtract, (other, self))

    def __mul__(self, other: Array) -> Tensor:
        return self._apply(arith.multiply, (self, other))

    def __rmul__(self, other: Array) -> Tensor:
        return self._apply(arith.multiply, (other, self))

    def __truediv__(self, other: Array) -> Tensor:
        return self._apply(arith.divide, (self, other))

    def __rtruediv__(self, other: Array) -> Tensor:
        return self._apply(arith.divide, (other, self))

    def __floordiv__(self, other: Array) -> Tensor:
        return self._apply(arith.floor_divide, (self, other))

    def __rfloordiv__(self, other: Array) -> Tensor:
        return self._apply(arith.floor_divide, (other, self))

    def __mod__(self, other: Array) -> Tensor:
        return self._apply(arith.remainder, (self, other))

    def __rmod__(self, other: Array) -> Tensor:
        return self._apply(arith.remainder, (other, self))

    def __pow__(self, other: Array) -> Tensor:
        return self._apply(arith.power, (self, other))

    def __rpow__(self, other: Array) -> Tensor:
        return self._apply(arith.power, (other, self))

    def __matmul__(self, other: Array) -> Tensor:
        return self._apply(products.matmul, (self, other))

    def __rmatmul__(self, other: Array) -> Tensor:
        return self._apply(products.matmul, (other, self))

    def __and__(self, other: Array) -> Tensor:
        return self._apply(logic.bitwise_and, (self, other))

    def __rand__(self, other: Array) -> Tensor:
        return self._apply(logic.bitwise_and, (other, self))

    def __or__(self, other: Array) -> Tensor:
        return self._apply(logic.bitwise_or, (self, other))

    def __ror__(self, other: Array) -> Tensor:
        return self._apply(logic.bitwise_or, (other, self))

    def __xor__(self, other: Array) -> Tensor:
        return self._apply(logic.bitwise_xor, (self, other))

    def __rxor__(self, other: Array) -> Tensor:
        return self._apply(logic.bitwise_xor, (other, self))

    def __neg__(self) -> Tensor:
        return self._apply(arith.negative, (self,))

    def __pos__(self) -> Tensor:
        return self._apply(shapes.copy, (self,))

    def __abs__(self) -> Tensor:
        return self._apply(arith.abs, (self,))

    def __invert__(self) -> Tensor:
        return self._apply(logic.invert, (self,))

    def __lt__(self, other: Array) -> Tensor:
        return self._apply(logic.less, (self, other))

    def __le__(self, other: Array) -> Tensor:
        return self._apply(logic.less_equal, (self, other))

    def __gt__(self, other: Array) -> Tensor:
        return self._apply(logic.greater, (self, other))

    def __ge__(self, other: Array) -> Tensor:
        return self._apply(logic.greater_equal, (self, other))

    def __eq__(self, other: Array) -> Any:
        return self._apply(logic.equal, (self, other)) if _is_numeric(other) else NotImplemented

    def __ne__(self, other: Array) -> Any:
        return self._apply(logic.not_equal, (self, other)) if _is_numeric(other) else NotImplemented

    def __iadd__(self, other: Array) -> Self:
        return self._in_place(arith.add, other)

    def __isub__(self, other: Array) -> Self:
        return self._in_place(arith.subtract, other)

    def __imul__(self, other: Array) -> Self:
        return self._in_place(arith.multiply, other)

    def __itruediv__(self, other: Array) -> Self:
        return self._in_place(arith.divide, other)

    def __ifloordiv__(self, other: Array) -> Self:
        return self._in_place(arith.floor_divide, other)

    def __imod__(self, other: Array) -> Self:
        return self._in_place(arith.remainder, other)

    def __ipow__(self, other: Array) -> Self:
        return self._in_place(arith.power, other)

    def __imatmul__(self, other: Array) -> Self:
        return self._in_place(products.matmul, other)

    def __iand__(self, other: Array) -> Self:
        return self._in_place(logic.bitwise_and, other)

    def __ior__(self, other: Array) -> Self:
        return self._in_place(logic.bitwise_or, other)

    def __ixor__(self, other: Array) -> Self:
        return self._in_place(logic.bitwise_xor, other)

    __hash__ = object.__hash__

    def __getitem__(self, where: Any) -> Tensor:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: Array) -> bool:
        return bool(reductions.any(self == value))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return numpy_api.call_ufunc(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return numpy_api.call_function(function, args, kwargs)

    # The rest are as on a NumPy array, or as the function of the same name.

    @property
    def shape(self) -> Shape:
        return self._value.shape

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> int:
        return self._value.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype

    @property
    def T(self) -> Tensor:
        return shapes.transpose(self)

    @property
    def mT(self) -> Tensor:
        return shapes.matrix_transpose(self)

    def copy(self) -> Tensor:
        return self._apply(shapes.copy, (self,))

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Tensor:
        return shapes.astype(self, dtype)

    def reshape(self, *shape: Any) -> Tensor:
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        if len(axes) == self.ndim == 2 and axes[0] % 2 == 0:  # PyTorch's way to swap
            warn(f"As in NumPy, transpose{axes} changes nothing. To swap, use .T or swapaxes.")
        return shapes.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        return shapes.swapaxes(self, axis1, axis2)

    def squeeze(self, axis: Axes = None) -> Tensor:
        return shapes.squeeze(self, axis)

    def ravel(self) -> Tensor:
        return shapes.ravel(self)

    def flatten(self) -> Tensor:
        return shapes.ravel(self).copy()

    def repeat(self, repeats: Array, axis: int | None = None) -> Tensor:
        return rearrange.repeat(self, repeats, axis)

    def take(self, indices: Array, axis: int | None = None) -> Tensor:
        return rearrange.take(self, indices, axis)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        return rearrange.diagonal(self, offset, axis1, axis2)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        return reductions.trace(self, offset, axis1, axis2)

    def argsort(self, axis: int | None = -1) -> Tensor:
        return rearrange.argsort(self, axis)

    def dot(self, other: Array) -> Tensor:
        return products.dot(self, other)

    def clip(self, min: Array = None, max: Array = None) -> Tensor:
        return arith.clip(self, min, max)

    def round(self, decimals: int = 0) -> Tensor:
        return arith.round(self, decimals)

    def sum(self, axis: Axes = None, dtype: Type = None, *, keepdims: bool = False) -> Tensor:
        return reductions.sum(self, axis, dtype, keepdims=keepdims)

    def mean(self, axis: Axes = None, dtype: Type = None, *, keepdims: bool = False) -> Tensor:
        return reductions.mean(self, axis, dtype, keepdims=keepdims)

    def prod(self, axis: Axes = None, dtype: Type = None, *, keepdims: bool = False) -> Tensor:
        return reductions.prod(self, axis, dtype, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return reductions.max(self, axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return reductions.min(self, axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return reductions.any(self, axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return reductions.all(self, axis, keepdims=keepdims)

    def var(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        return reductions.var(self, axis, ddof=ddof, keepdims=keepdims)

    def std(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        return reductions.std(self, axis, ddof=ddof, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        return reductions.argmax(self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        return reductions.argmin(self, axis, keepdims=keepdims)

    def cumsum(self, axis: int | None = None) -> Tensor:
        return reductions.cumsum(self, axis)

    def cumprod(self, axis: int | None = None) -> Tensor:
        return reductions.cumprod(self, axis)

    def abs(self) -> Tensor:
        return self._apply(arith.abs, (self,))

    def sqrt(self) -> Tensor:
        return self._apply(arith.sqrt, (self,))

    def log(self) -> Tensor:
        return self._apply(arith.log, (self,))

    def exp(self) -> Tensor:
        return self._apply(transcendental.exp, (self,))

    def sin(self) -> Tensor:
        return self._apply(transcendental.sin, (self,))

    def cos(self) -> Tensor:
        return self._apply(transcendental.cos, (self,))

    def tanh(self) -> Tensor:
        return self._apply(transcendental.tanh, (self,))

    def sigmoid(self) -> Tensor:
        return self._apply(activations.sigmoid, (self,))

    def relu(self) -> Tensor:
        return self._apply(activations.relu, (self,))

    def softmax(self, axis: Axes = -1) -> Tensor:
        return activations.softmax(self, axis)

    def log_softmax(self, axis: Axes = -1) -> Tensor:
        return activations.log_softmax(self, axis)
