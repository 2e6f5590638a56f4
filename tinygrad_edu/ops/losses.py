"""The cross-entropies, one loss per example. `nn.functional` checks shapes and averages them."""

import numpy as np

from tinygrad_edu.op import Array, Op
from tinygrad_edu.ops.activations import log_softmax, softmax


def _checked(labels: Array, classes: int) -> Array:
    labels = np.asarray(labels)
    if labels.dtype.kind not in "iu":
        raise ValueError(f"class labels must be integers, not {labels.dtype}; use .astype(int)")
    outside = labels.astype(np.uint64) >= classes  # a negative one wraps round to a huge one
    if np.count_nonzero(outside):
        bad = labels[outside].flat[0]
        raise ValueError(f"label {bad} is not one of the {classes} classes, 0 to {classes - 1}")
    return labels


in_range = Op("in_range", _checked, None, doc="The labels, once seen to lie in 0 to classes − 1.")
one_hot = Op(
    "one_hot",
    lambda labels, classes: _checked(labels, classes)[..., None] == np.arange(classes),
    None,
)


def _softmax_cross_entropy(z: Array, labels: Array) -> Array:
    return -log_softmax(z, 1)[np.arange(len(z)), _checked(labels, z.shape[1])]


softmax_cross_entropy = Op(
    "cross_entropy",
    _softmax_cross_entropy,
    lambda g, out, z, labels: g[:, None] * (softmax(z) - one_hot(labels, classes=z.shape[1])),
    None,
    doc="−log softmax(z)[label], for each row of `z`.",
)
