"""The normal distribution's Φ, which GELU needs and NumPy lacks.

It is right to a few units in the last place of 1. The polynomials are fitted to `math.erfc` on
first use.
"""

import math
from functools import cache

import numpy as np

from tinygrad_edu.op import Array, elementwise
from tinygrad_edu.ops.activations import floating
from tinygrad_edu.ops.transcendental import exp

_BLOCK_BYTES = 1 << 18  # the many passes over a block this small stay in the cache


def _tail(x: Array) -> Array:
    """Φ(−x), slowly."""
    return np.vectorize(math.erfc)(x / math.sqrt(2)) / 2


def _horner(coefficients: list[float], x: Array, out: Array) -> None:
    np.multiply(x, coefficients[0], out)
    for coefficient in coefficients[1:-1]:
        out += coefficient
        out *= x
    out += coefficients[-1]


@cache
def _single_fit() -> Array:
    """P in Φ(x) = (1 + tanh(x P(x²))) / 2, fitted where an error in P would show most."""
    x = np.linspace(0.01, 6, 600)
    tail = _tail(x)
    return np.polyfit(x * x, np.log(1 / tail - 1) / (2 * x), 6, w=x * tail * (1 - tail)).tolist()


def _in_single(x: Array, out: Array) -> None:
    x = x.clip(-6, 6)  # where the tanh has rounded to ±1
    _horner(_single_fit(), x * x, out)
    out *= x
    np.tanh(out, out)
    out += 1
    out *= 0.5


@cache
def _double_fit() -> Array:
    """P in Φ(−x) = P(1 / (x + 4)) exp(−x² / 2), for x from 0 to 9, where Φ(−x) is 1e-19."""
    fit = np.polynomial.Chebyshev.interpolate(
        lambda t: _tail(1 / t - 4) * np.exp((1 / t - 4) ** 2 / 2), 17, [1 / 13, 1 / 4]
    )
    return fit.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


def _in_double(x: Array, out: Array) -> None:
    size, positive = np.abs(x).clip(0, 40), x > 0
    _horner(_double_fit(), 1 / (size + 4), out)
    out *= np.exp(size * size * -0.5)
    np.abs(np.subtract(positive, out, out), out)


def _normal_cdf(x: Array) -> Array:
    x = floating(x)
    if x.itemsize < 4:
        return _normal_cdf(x.astype(np.float32)).astype(x.dtype)
    out = np.empty_like(x)
    fill, step = _in_single if x.itemsize == 4 else _in_double, _BLOCK_BYTES // x.itemsize
    order = np.argsort(out.strides)[::-1]  # in which `out` is one run of memory
    source, target = x.transpose(order).ravel(), out.transpose(order).ravel()
    for start in range(0, x.size, step):
        fill(source[start : start + step], target[start : start + step])
    return out


normal_cdf = elementwise(
    "normal_cdf",
    _normal_cdf,
    lambda g, out, x: g * exp(x * x * -0.5) * (2 * math.pi) ** -0.5,
    doc="Φ(x) = (1 + erf(x / √2)) / 2.",
)
