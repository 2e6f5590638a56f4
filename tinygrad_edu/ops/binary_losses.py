"""Binary cross-entropy, one loss per example. `nn.functional` checks shapes and averages them."""

import math
from typing import Any

import numpy as np

from tinygrad_edu.op import Array, elementwise
from tinygrad_edu.ops.activations import floating, sigmoid
from tinygrad_edu.ops.arithmetic import clip, log
from tinygrad_edu.ops.partial import Shortcut
from tinygrad_edu.ops.transcendental import exp, log1p


def _from_logits(z: Array, y: Array) -> Array:
    z = floating(z)
    if math.isfinite(np.vdot(z, z)):
        size = np.abs(z)
        hinge = (z + size) * 0.5 - z * y
    else:  # a certain and correct answer costs 0, and not inf · 0
        size, miss = np.abs(z), np.subtract(z > 0, y, dtype=np.result_type(z, y))
        hinge = np.where(miss == 0, 0, z) * miss
    return hinge + np.log1p(np.exp(-size))


bce_with_logits = elementwise(
    "binary_cross_entropy_with_logits",
    _from_logits,
    lambda g, out, z, y: g * (sigmoid(z) - y),
    lambda g, out, z, y: -g * z,
)


def is_stray(y: Array) -> Array:
    """Which targets lie outside 0 to 1, by more than rounding or a gradient check's step."""
    return y * y > y + 0.01


def _checked(y: Array) -> Array:
    if np.count_nonzero(is_stray(y)):
        raise ValueError("targets must lie between 0 and 1; for labels of ±1, use (y + 1) / 2")
    return y


def _from_probabilities(p: Array, y: Array) -> Array:
    _checked(y)
    if np.any((p < 0) | (p > 1)):
        raise ValueError(
            "probabilities must lie between 0 and 1; for raw scores use "
            "binary_cross_entropy_with_logits"
        )
    # A term whose weight is 0 is 0, even where its logarithm is infinite.
    return -(y * np.log(p + ((p == 0) & (y == 0))) + (1 - y) * np.log1p(-p * (y != 1)))


def _probability_rule(g: Array, out: Array, p: Array, y: Array) -> Array:
    certain = p == y  # here 0 / 0 stands for a term that is not there
    return g * ((1 - y) / (1 - p + (certain & (p == 1))) - y / (p + (certain & (p == 0))))


bce = elementwise(
    "binary_cross_entropy",
    _from_probabilities,
    _probability_rule,
    lambda g, out, p, y: g * (log1p(-p) - log(p)),
)


def _odds(z: Array, dtype: Any) -> Array:
    """p / (1 − p), without the rounding in 1 − p, and held back from overflow."""
    limit = math.log(np.finfo(dtype).max) - 1
    return exp(clip(z, -limit, limit))


def _through_sigmoid(g: Array, out: Array, p: Array, y: Array, z: Array) -> Shortcut:
    def slope() -> Array:
        odds = _odds(z, p.dtype)
        return g * (1 + odds) * (1 - y - y / odds)

    return Shortcut(slope, g * (p - y))


def _exact_slope(g: Array, out: Array, z: Array) -> Array:
    odds = _odds(z, out.dtype)
    return g / (2 + odds + 1 / odds)


sigmoid_with_exact_slope = elementwise("sigmoid", sigmoid.forward, _exact_slope)

bce_of_sigmoid = elementwise(
    "binary_cross_entropy_of_sigmoid",
    lambda p, y, z: _from_logits(z, _checked(y)),
    _through_sigmoid,
    lambda g, out, p, y, z: -g * z,
    None,
    doc="Binary cross-entropy of `p` = sigmoid(`z`), exact even where `p` rounds to 0 or 1.",
)
