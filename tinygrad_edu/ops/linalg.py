"""Linear algebra: inverses, determinants, factors and norms."""

from typing import NamedTuple, NoReturn

import numpy as np

from tinygrad_edu.op import Array, Op, Shape, operand
from tinygrad_edu.ops import reductions
from tinygrad_edu.ops.arithmetic import abs
from tinygrad_edu.ops.logic import keep, where
from tinygrad_edu.ops.products import matmul
from tinygrad_edu.ops.rearranging import tril
from tinygrad_edu.ops.reductions import aligned, axes_of, product_of_others
from tinygrad_edu.ops.shape import Axes, astype, expand_dims, moveaxis, squeeze
from tinygrad_edu.ops.transcendental import over_length

inv = Op(
    "inv",
    np.linalg.inv,
    lambda g, out, a: -matmul(matmul(out.mT, g), out.mT),
    doc="As `numpy.linalg.inv`.",
)


def _solve_rule(needed: list[bool], g: Array, out: Array, a: Array, b: Array) -> list[Array]:
    grad_b = _solve(a.mT, g)
    return [-matmul(grad_b, out.mT) if needed[0] else None, grad_b]


_solve: Op = Op("solve", np.linalg.solve, joint=_solve_rule)


def solve(a: Array, b: Array) -> Array:
    """As `numpy.linalg.solve`."""
    a, b = operand(a), operand(b)
    return squeeze(_solve(a, b[:, None]), -1) if b.ndim == 1 else _solve(a, b)


def _cofactors(a: Array) -> Array:
    determinant = np.linalg.det(a)[..., None, None]
    if (determinant != 0).all() or not np.isfinite(a).all():
        return determinant * np.linalg.inv(a).mT
    # A singular matrix has no inverse, but its determinant still has a gradient.
    u, s, vt = np.linalg.svd(a)
    sign = np.linalg.det(u @ vt)[..., None, None]
    return sign * (u * product_of_others(s)[..., None, :]) @ vt


def _cofactors_rule(g: Array, out: Array, a: Array) -> Array:
    # The determinant is linear in each row, so replace each row in turn by that row of g.
    replaced = np.eye(a.shape[-1], dtype=np.bool_)[:, :, None]
    variants = where(replaced, g[..., None, :, :], a[..., None, :, :])
    return reductions.sum(keep(cofactors(variants), ~replaced), axis=-3)


cofactors: Op = Op("cofactors", _cofactors, _cofactors_rule)
det = Op(
    "det",
    np.linalg.det,
    lambda g, out, a: g[..., None, None] * cofactors(a),
    doc="As `numpy.linalg.det`. The gradient is exact for singular matrices too.",
)


def _invert_where_possible(a: Array) -> Array:
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        singular = (np.linalg.slogdet(a).sign == 0)[..., None, None]
        identity = np.eye(a.shape[-1], dtype=a.dtype)
        return np.where(singular, np.nan, np.linalg.inv(np.where(singular, identity, a)))


_inverse_or_nan = Op("inv", _invert_where_possible, *inv.rules)
_det_sign = Op("det_sign", lambda a: np.linalg.slogdet(a).sign, None)
_log_abs_det = Op(
    "logabsdet",
    lambda a: np.linalg.slogdet(a).logabsdet,
    lambda g, out, a: g[..., None, None] * _inverse_or_nan(a).mT,
)


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def slogdet(a: Array) -> SlogdetResult:
    """As `numpy.linalg.slogdet`."""
    return SlogdetResult(_det_sign(a), _log_abs_det(a))


def _cholesky_rule(g: Array, out: Array, a: Array) -> Array:
    # Murray (2016), "Differentiation of the Cholesky decomposition".
    lower = tril(matmul(out.mT, g))
    inverse = inv(out)
    symmetric = (lower + tril(lower, -1).mT) * 0.5
    return matmul(matmul(inverse.mT, symmetric), inverse)


_cholesky = Op("cholesky", np.linalg.cholesky, _cholesky_rule)


def cholesky(a: Array, *, upper: bool = False) -> Array:
    """As `numpy.linalg.cholesky`. The input is taken to be symmetric, and so is its gradient."""
    return _cholesky(operand(a).mT).mT if upper else _cholesky(a)


def _no_second_derivative(g: Array, out: Array, a: Array) -> NoReturn:
    raise NotImplementedError(
        "The matrix norms with ord=2, -2 and 'nuc' have first derivatives only. Use ord='fro'."
    )


def _singular_vectors(side: str) -> Op:
    def forward(a: Array) -> Array:
        return getattr(np.linalg.svd(a, full_matrices=False), side)

    return Op(f"svd_{side}", forward, _no_second_derivative)


_svd_u, _svd_vt = _singular_vectors("U"), _singular_vectors("Vh")
_singular_values = Op(
    "svdvals",
    np.linalg.svdvals,
    lambda g, out, a: matmul(_svd_u(a) * keep(g, out != 0)[..., None, :], _svd_vt(a)),
)


def _length(x: Array, axis: Shape, p: float) -> Array:
    if p == 2:
        return np.sqrt(np.add.reduce(x * x, axis))
    return np.add.reduce(np.abs(x) ** p, axis) ** (1 / p)


def _length_rule(g: Array, out: Array, x: Array, axis: Shape, p: float) -> Array:
    if p == 2:
        return aligned(over_length(g, out), x, axis) * x
    unit = over_length(x, aligned(out, x, axis))
    return aligned(g, x, axis) * keep(np.sign(unit) * abs(unit) ** (p - 1), unit != 0)


p_norm = Op("norm", _length, _length_rule, reduces=True)


def _vector_norm(x: Array, ord: float, axis: Shape) -> Array:
    if ord == 0:
        return reductions.sum(np.sign(abs(x)), axis)
    simple = {1: reductions.sum, np.inf: reductions.max, -np.inf: reductions.min}
    if ord in simple:
        return simple[ord](abs(x), axis)
    return p_norm(x, axis=axis, p=float(ord))


def _matrix_norm(x: Array, ord: float | str) -> Array:
    if ord == "nuc":
        return reductions.sum(_singular_values(x), -1)
    if isinstance(ord, str) or np.abs(ord) not in (1, 2, np.inf):
        raise ValueError(f"norm: a matrix has no {ord=}. Use 'fro', 'nuc', ±1, ±2 or ±inf.")
    if np.abs(ord) == 2:
        sizes = _singular_values(x)
    else:
        sizes = reductions.sum(abs(x), -2 if np.abs(ord) == 1 else -1)
    return (reductions.max if ord > 0 else reductions.min)(sizes, -1)


def norm(
    x: Array, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Array:
    """As `numpy.linalg.norm`. The gradient at zero is zero."""
    x = operand(x)
    x = x if x.dtype.kind == "f" else astype(x, np.float64)
    axes = axes_of(x, axis)
    if ord is None or (ord in ("f", "fro") and len(axes) == 2) or not x.size:
        result = _vector_norm(x, 2, axes)
    elif len(axes) == 1 and not isinstance(ord, str):
        result = _vector_norm(x, ord, axes)
    elif len(axes) == 2:
        result = _matrix_norm(x if axis is None else moveaxis(x, axis, (-2, -1)), ord)
    else:
        raise ValueError(f"norm: {ord=} does not apply to {len(axes)} axes of shape {x.shape}.")
    return expand_dims(result, axes) if keepdims else result
