"""The fully connected layer as one op."""

import numpy as np

from tinygrad_edu.op import Array, Op
from tinygrad_edu.ops.products import matmul, rows


def add_into(fresh: Array, other: Array) -> Array:
    """`fresh + other`, reusing the memory of `fresh` unless the sum needs a wider type."""
    return np.add(fresh, other, fresh if fresh.dtype is other.dtype else None)


def _linear(x: Array, weight: Array, *bias: Array) -> Array:
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ValueError(
            "the weight must be (out_features, in_features), and the input's last axis must have "
            "length in_features; examples go in rows, so flatten or transpose the input"
        )
    if bias and bias[0].shape not in (weight.shape[:1], ()):
        raise ValueError("the bias must have shape (out_features,)")
    out = matmul.forward(x, weight.T)
    return add_into(out, *bias) if bias else out


def _linear_rule(
    needed: list[bool], g: Array, out: Array, x: Array, weight: Array, *bias: Array
) -> list[Array]:
    dx = matmul(g, weight) if needed[0] else None
    dweight = matmul(rows(g).T, rows(x)) if needed[1] else None
    return [dx, dweight, g] if bias else [dx, dweight]


linear = Op(
    "linear",
    _linear,
    joint=_linear_rule,
    doc="x Wᵀ + b, along the last axis of x. The bias may be left out.",
)
