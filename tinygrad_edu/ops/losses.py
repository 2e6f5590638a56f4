"""The cross-entropies, one loss per example. `nn.functional` checks shapes and averages them."""

import numpy as np

from tinygrad_edu.op import Array, Op
from tinygrad_edu.ops.activations import below_peak, exp_total, softmax


def _checked(labels: Array, classes: int) -> Array:
    labels = np.asarray(labels)
    if labels.dtype.kind not in "iu":
        raise ValueError(f"class labels must be integers, not {labels.dtype}; use .astype(int)")
    outside = labels.astype(np.uint64) >= classes  # a negative one wraps round to a huge one
    if np.count_nonzero(outside):
        bad = labels[outside].flat[0]
        raise ValueError(f"label {bad} is not one of the {classes} classes, 0 to {classes - 1}")
    return labels


def _one_hot(labels: Array, classes: int) -> Array:
    labels = _checked(labels, classes)
    if labels.size * classes < 4096:  # comparing is quicker to start, but visits every element
        return labels[..., None] == np.arange(classes)
    out = np.zeros((labels.size, classes), np.bool_)
    out[np.arange(labels.size), labels.ravel()] = True
    return out.reshape(*labels.shape, classes)


in_range = Op("in_range", _checked, None, doc="The labels, once seen to lie in 0 to classes − 1.")
one_hot = Op("one_hot", _one_hot, None)


def _softmax_cross_entropy(z: Array, labels: Array) -> Array:
    shifted, _ = below_peak(z, (1,))
    chosen = shifted[np.arange(len(z)), _checked(labels, z.shape[1])]
    return np.log(exp_total(np.exp(shifted, shifted), (1,))).ravel() - chosen


softmax_cross_entropy = Op(
    "cross_entropy",
    _softmax_cross_entropy,
    lambda g, out, z, labels: g[:, None] * (softmax(z) - one_hot(labels, classes=z.shape[1])),
    None,
    doc="−log softmax(z)[label], for each row of `z`.",
)
