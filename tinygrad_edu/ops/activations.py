"""Activation functions, and their relatives that are stable at extremes."""

from contextvars import Context

import numpy as np

from tinygrad_edu.op import Array, Op, Shape, elementwise, operand
from tinygrad_edu.ops import reductions
from tinygrad_edu.ops.logic import isinf, keep, where_op
from tinygrad_edu.ops.reductions import aligned, axes_of
from tinygrad_edu.ops.shape import Axes, total
from tinygrad_edu.ops.transcendental import exp


def floating(x: Array) -> Array:
    """A plain array, with integers and booleans as float64."""
    x = np.asarray(x)
    return x if x.dtype.kind == "f" else x.astype(np.float64)


_QUIET = Context()
_QUIET.run(np.seterr, all="ignore")


def _sigmoid(z: Array) -> Array:
    # exp overflows only where the answer is 0, which is just what 1 / inf gives.
    return 1.0 / (_QUIET.copy().run(np.exp, -floating(z)) + 1.0)


def _relu(z: Array) -> Array:
    if getattr(z, "size", 0) > 4096 and z.dtype.kind == "f":
        return z.clip(0, np.inf)  # maximum has no vector loop for a scalar, and clip does
    return np.maximum(z, 0)


def _softplus(z: Array) -> Array:
    z = floating(z)
    return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))


sigmoid = elementwise(
    "sigmoid", _sigmoid, lambda g, out, z: g * (out * (1 - out)), doc="1 / (1 + exp(−z))."
)
softplus = elementwise(
    "softplus", _softplus, lambda g, out, z: g * sigmoid(z), doc="log(1 + exp(z)): a smooth relu."
)
relu = elementwise(
    "relu",
    _relu,
    lambda g, out, z: keep(g, z > 0),
    doc="max(z, 0). Its slope at 0 is 0.",
)


def _leaky_relu(z: Array, slope: Array) -> Array:
    if np.ndim(slope) == 0 and 0 < slope <= 1:  # several times quicker than where
        return np.maximum(z, z * slope)
    return np.where(z > 0, z, z * slope)


leaky = elementwise(
    "leaky_relu",
    _leaky_relu,
    lambda g, out, z, slope: where_op(z > 0, g, g * slope),
    lambda g, out, z, slope: keep(g * z, z < 0),
)


def leaky_relu(z: Array, negative_slope: float = 0.01) -> Array:
    """z where it is positive, else negative_slope · z. Its slope at 0 is `negative_slope`."""
    return leaky(z, negative_slope)


def _logaddexp_rule(g: Array, out: Array, x: Array, y: Array) -> Array:
    return g * sigmoid(keep(x - y, ~(isinf(x) & (x == y))))  # equal infinities share


logaddexp = elementwise(
    "logaddexp", np.logaddexp, _logaddexp_rule, lambda g, out, x, y: _logaddexp_rule(g, out, y, x)
)


def below_peak(x: Array, axis: Shape) -> tuple[Array, Array]:
    """`x` less its maximum, so that exp cannot overflow, and that maximum."""
    x = floating(x)
    if axis == (x.ndim - 1,) and x.shape[-1] <= 48 and x.size > 512:
        # NumPy reduces a short last axis one row at a time, but a first axis all at once.
        peak = np.maximum.reduce(x.reshape(-1, x.shape[-1]).T.copy()).reshape(*x.shape[:-1], 1)
    else:
        peak = np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf)
    if np.count_nonzero(np.isfinite(peak)) == peak.size:
        return x - peak, peak
    with np.errstate(invalid="ignore"):
        return np.where(np.isinf(x), np.minimum(x, 0), x - peak), peak


def exp_total(exponentials: Array, axis: Shape) -> Array:
    """Their sum, which the peak makes at least 1. A row of −inf gets 1 too, and not 0 / 0."""
    return np.maximum(total(exponentials, axis, True), 1)


def _softmax_forward(x: Array, axis: Shape) -> Array:
    shifted = np.asarray(below_peak(x, axis)[0])
    exponentials = np.exp(shifted, out=shifted)
    exponentials /= exp_total(exponentials, axis)
    return exponentials


def _log_softmax_forward(x: Array, axis: Shape) -> Array:
    shifted, _ = below_peak(x, axis)
    shifted -= np.log(exp_total(np.exp(shifted), axis))
    return shifted


def _logsumexp_forward(x: Array, axis: Shape, keepdims: bool) -> Array:
    shifted, peak = below_peak(x, axis)
    out = np.log(exp_total(np.exp(shifted), axis)) + peak
    return out if keepdims else out.squeeze(axis)


_softmax = Op(
    "softmax",
    _softmax_forward,
    lambda g, out, x, axis: out * (g - reductions.sum(g * out, axis, keepdims=True)),
)
_log_softmax = Op(
    "log_softmax",
    _log_softmax_forward,
    lambda g, out, x, axis: g - exp(out) * reductions.sum(g, axis, keepdims=True),
)
_logsumexp = Op(
    "logsumexp",
    _logsumexp_forward,
    lambda g, out, x, axis, keepdims: aligned(g, x, axis) * _softmax(x, axis=axis),
    reduces=True,
)


def softmax(x: Array, axis: Axes = -1) -> Array:
    """exp(x), scaled to sum to 1 along `axis`. A row that is all −inf gives zeros."""
    return _softmax(x := operand(x), axis=axes_of(x, axis))


def log_softmax(x: Array, axis: Axes = -1) -> Array:
    """log(softmax(x)), accurate where the softmax would round to 0."""
    return _log_softmax(x := operand(x), axis=axes_of(x, axis))


def logsumexp(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """log(sum(exp(x))) without overflow. A row that is all −inf gets a gradient of zero."""
    return reductions.reduce(_logsumexp, x, axis, keepdims)
