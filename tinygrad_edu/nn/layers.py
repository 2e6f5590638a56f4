"""The simplest layers, each as a function and as a module."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tinygrad_edu.creation import Type, rand
from tinygrad_edu.mistakes import describe
from tinygrad_edu.nn import init
from tinygrad_edu.nn.module import Module, Parameter
from tinygrad_edu.op import Array, Shape, operand
from tinygrad_edu.ops import linear as fused
from tinygrad_edu.ops import losses, rearranging
from tinygrad_edu.ops.indexing import index
from tinygrad_edu.ops.logic import where
from tinygrad_edu.ops.shape import reshape
from tinygrad_edu.tensor import Tensor


def new_parameter(shape: Shape, dtype: Type) -> Parameter:
    """Zeros, for `reset_parameters` to fill."""
    if not all(isinstance(n, int | np.integer) and n >= 0 for n in shape):
        raise ValueError(f"A layer's sizes must be whole numbers, but its weight would be {shape}.")
    return Parameter(np.zeros(shape, dtype), dtype=dtype)


def check_broadcasts(role: str, x: Array, shape: Shape) -> None:
    """Refuses an `x` that would make a result larger than `shape`."""
    sizes = zip(np.shape(x)[::-1], shape[::-1], strict=False)
    if np.ndim(x) > len(shape) or any(n not in (1, wanted) for n, wanted in sizes):
        raise ValueError(f"The {role} {describe(x)} does not broadcast to {shape}.")


class Weighted(Module):
    """A layer with a weight, and perhaps a bias, drawn uniformly within ±1/√fan_in."""

    def __init__(self, shape: Shape, bias: bool, dtype: Type) -> None:
        self.weight = new_parameter(shape, dtype)
        self.bias = new_parameter(shape[:1], dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the initial values afresh."""
        bound = max(math.prod(self.weight.shape[1:]), 1) ** -0.5
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)


def linear(input: Array, weight: Array, bias: Array = None) -> Array:
    """input @ weight.T + bias, with a weight of shape (out_features, in_features)."""
    if bias is None:
        return fused.linear(operand(input), operand(weight))
    return fused.linear(operand(input), operand(weight), operand(bias))


class Linear(Weighted):
    """A fully connected layer, from (..., in_features) to (..., out_features)."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: Type = None
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        super().__init__((out_features, in_features), bias, dtype)

    def forward(self, input: Array) -> Array:
        return linear(input, self.weight, self.bias)


def one_hot(tensor: Array, num_classes: int = -1) -> Array:
    """Integer labels as rows of 0 and 1. By default the largest label sets the rows' length."""
    labels = operand(tensor)
    classes = int(labels.max()) + 1 if num_classes == -1 else num_classes
    return losses.one_hot(labels, classes=classes).astype(np.int64)


def embedding(input: Array, weight: Array, padding_idx: int | None = None) -> Array:
    """The rows of `weight` that `input` numbers. The row `padding_idx` gets no gradient."""
    indices = operand(input)
    try:
        indices = losses.in_range(indices, classes=len(weight))
    except ValueError:
        if indices.dtype.kind not in "iu":
            raise TypeError(
                f"An embedding looks up integers, not {indices.dtype}. Use .astype(int)."
            ) from None
        raise IndexError(
            f"This embedding has the rows 0 to {len(weight) - 1}, but the indices run from "
            f"{int(indices.min())} to {int(indices.max())}."
        ) from None
    found = index(weight, indices)
    if padding_idx is None or not isinstance(found, Tensor):
        return found
    return where((indices == range(len(weight))[padding_idx])[..., None], found.detach(), found)


class Embedding(Module):
    """A table of vectors, looked up by integers. The row `padding_idx` starts and stays zero."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: Type = None,
    ) -> None:
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"padding_idx={padding_idx} is not one of the {num_embeddings} rows.")
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_idx
        self.weight = new_parameter((num_embeddings, embedding_dim), dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the initial values afresh, from the standard normal."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.data[self.padding_idx] = 0

    @classmethod
    def from_pretrained(
        cls, embeddings: Array, freeze: bool = True, padding_idx: int | None = None
    ) -> Self:
        """A table that starts as a copy of the matrix `embeddings`."""
        weight = Parameter(embeddings, requires_grad=not freeze)
        layer = cls(len(weight), weight.shape[1], padding_idx)
        layer.weight = weight
        return layer

    def forward(self, input: Array) -> Array:
        return embedding(input, self.weight, self.padding_idx)


_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def pad(input: Array, pad: Sequence[int], mode: str = "constant", value: float = 0) -> Array:
    """Pads by (before, after) pairs that start from the last axis. A negative amount crops."""
    x = operand(input)
    if len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ValueError(
            f"pad needs two amounts for each of the last axes of {x.shape}, not {pad}."
        )
    if mode not in _PAD_MODES:
        raise ValueError(f"The mode must be one of {', '.join(_PAD_MODES)}, not {mode!r}.")
    widths = np.reshape([*pad, *[0] * (2 * x.ndim - len(pad))], (-1, 2))[::-1]
    fill = {"constant_values": value or 0} if mode == "constant" else {}
    x = rearranging.pad(x, widths.clip(0).tolist(), _PAD_MODES[mode], **fill)
    crops = tuple(slice(-a, b or None) for a, b in widths.clip(None, 0).tolist())
    return x[crops] if (widths < 0).any() else x


def checked_probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"The dropout probability must lie between 0 and 1, not {p}.")
    return float(p)


def _dropped(input: Array, p: float, training: bool, mask_shape: Shape) -> Array:
    if not (p := checked_probability(p)) or not training:
        return input
    kept = rand(mask_shape, dtype=np.float32) >= p
    return input * (kept * np.result_type(input.dtype, 1.0).type(1 / (1 - p) if p < 1 else 0))


def dropout(input: Array, p: float = 0.5, training: bool = True) -> Array:
    """Zeroes each element with probability `p`, and scales the rest by 1 / (1 − p)."""
    input = operand(input)
    return _dropped(input, p, training, input.shape)


def dropout2d(input: Array, p: float = 0.5, training: bool = True) -> Array:
    """Dropout of whole channels of (N, C, H, W)."""
    input = operand(input)
    return _dropped(input, p, training, input.shape[:2] + (1,) * (input.ndim - 2))


class Dropout(Module):
    """`F.dropout` while training, and nothing after `eval()`."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = checked_probability(p)

    def forward(self, input: Array) -> Array:
        return dropout(input, self.p, self.training)


class Dropout2d(Dropout):
    """`F.dropout2d` while training, and nothing after `eval()`."""

    def forward(self, input: Array) -> Array:
        return dropout2d(input, self.p, self.training)


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Array) -> Array:
        return input


class Flatten(Module):
    """Runs the axes from `start_dim` to `end_dim` together: by default, all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Array) -> Array:
        shape = operand(input).shape
        start, end = (normalize_axis_index(i, len(shape)) for i in (self.start_dim, self.end_dim))
        if start > end:
            raise ValueError(f"Flatten's start_dim comes after its end_dim in shape {shape}.")
        return reshape(
            input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])
        )
