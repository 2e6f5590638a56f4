"""The normal distribution's Φ, which GELU needs and NumPy lacks."""

import math
from functools import cache
from typing import Any

import numpy as np

from tinygrad_edu.op import Array, elementwise
from tinygrad_edu.ops.activations import floating
from tinygrad_edu.ops.transcendental import exp

_REACH = 9.0  # Φ(−9) is 1e-19
_BEND = 4.0


@cache
def _coefficients(dtype: np.dtype[Any]) -> Array:
    """Fits Φ(−x) exp(x² / 2), which is nearly a polynomial in t = 1 / (x + _BEND)."""

    def scaled_tail(ts: Array) -> Array:
        xs = 1 / ts - _BEND
        return np.array([math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) for x in xs])

    span = [1 / (_REACH + _BEND), 1 / _BEND]
    fit = np.polynomial.Chebyshev.interpolate(scaled_tail, 17 if dtype.itemsize > 4 else 8, span)
    return fit.convert(kind=np.polynomial.Polynomial).coef[::-1].astype(dtype)


def _normal_cdf(x: Array) -> Array:
    x = floating(x)
    tail = np.polyval(_coefficients(x.dtype), 1 / (np.abs(x) + _BEND)) * np.exp(x * x * -0.5)
    return np.where(x > 0, 1 - tail, tail)


normal_cdf = elementwise(
    "normal_cdf",
    _normal_cdf,
    lambda g, out, x: g * exp(x * x * -0.5) * (2 * math.pi) ** -0.5,
    doc="Φ(x) = (1 + erf(x / √2)) / 2.",
)
