"""The cross-entropies, one loss per example. `nn.functional` checks shapes and averages them."""

import math

import numpy as np

from tinygrad_edu.op import Array, Op, elementwise
from tinygrad_edu.ops.activations import floating, log_softmax, sigmoid, softmax
from tinygrad_edu.ops.arithmetic import clip, log
from tinygrad_edu.ops.logic import keep
from tinygrad_edu.ops.partial import Shortcut
from tinygrad_edu.ops.transcendental import exp, log1p


def _from_logits(z: Array, y: Array) -> Array:
    z = floating(z)
    miss = np.subtract(z > 0, y, dtype=np.result_type(z, y))
    return keep.forward(z, miss != 0) * miss + np.log1p(np.exp(-np.abs(z)))


bce_with_logits = elementwise(
    "binary_cross_entropy_with_logits",
    _from_logits,
    lambda g, out, z, y: g * (sigmoid(z) - y),
    lambda g, out, z, y: -g * z,
)


def _from_probabilities(p: Array, y: Array) -> Array:
    if np.any((p < 0) | (p > 1)):
        raise ValueError(
            "probabilities must lie between 0 and 1; for raw scores use "
            "binary_cross_entropy_with_logits"
        )
    # A term whose weight is 0 is 0, even where its logarithm is infinite.
    return -(y * np.log(p + (y == 0)) + (1 - y) * np.log1p(-p * (y != 1)))


bce = elementwise(
    "binary_cross_entropy",
    _from_probabilities,
    lambda g, out, p, y: g * ((1 - y) / (1 - p + ((p == 1) & (y == 1))) - y / _nonzero(p, y)),
    lambda g, out, p, y: g * (log1p(-p) - log(p)),
)


def _nonzero(p: Array, y: Array) -> Array:
    return p + ((p == 0) & (y == 0))


def _through_sigmoid(g: Array, out: Array, p: Array, y: Array, z: Array) -> Shortcut:
    def slope() -> Array:
        limit = math.log(np.finfo(p.dtype).max) - 1
        odds = exp(clip(z, -limit, limit))  # p / (1 − p), without the rounding in 1 − p
        return g * ((1 - y) * (1 + odds) - y * (1 + 1 / odds))

    return Shortcut(slope, past=g * (p - y))


bce_of_sigmoid = elementwise(
    "binary_cross_entropy_of_sigmoid",
    lambda p, y, z: _from_logits(z, y),
    _through_sigmoid,
    lambda g, out, p, y, z: -g * z,
    None,
    doc="Binary cross-entropy of `p` = sigmoid(`z`), exact even where `p` rounds to 0 or 1.",
)


def _checked(labels: Array, classes: int) -> Array:
    labels = np.asarray(labels)
    if labels.dtype.kind not in "iu":
        raise ValueError(f"class labels must be integers, not {labels.dtype}; use .astype(int)")
    if labels.size and not 0 <= labels.min() <= labels.max() < classes:
        bad = labels[(labels < 0) | (labels >= classes)].flat[0]
        raise ValueError(f"label {bad} is not one of the {classes} classes, 0 to {classes - 1}")
    return labels


one_hot = Op(
    "one_hot",
    lambda labels, classes: _checked(labels, classes)[..., None] == np.arange(classes),
    None,
)


def _softmax_cross_entropy(z: Array, labels: Array) -> Array:
    return -log_softmax(z)[np.arange(len(z)), _checked(labels, z.shape[1])]


softmax_cross_entropy = Op(
    "cross_entropy",
    _softmax_cross_entropy,
    lambda g, out, z, labels: g[:, None] * (softmax(z) - one_hot(labels, classes=z.shape[1])),
    None,
    doc="−log softmax(z)[label], for each row of `z`.",
)
