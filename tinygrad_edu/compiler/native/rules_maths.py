"""Lowering rules for elementwise ops and reductions. NaN and inf fall as in the forwards."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tinygrad_edu.compiler.native.rule import Operand, Rules, Site
from tinygrad_edu.compiler.native.values import (
    BOOL,
    Unsupported,
    View,
    apply,
    literal,
    reduce,
    where,
)
from tinygrad_edu.op import Shape
from tinygrad_edu.ops.shape import broadcast_axes

exp, log, log1p, sqrt = (partial(apply, name) for name in ("exp", "log", "log1p", "sqrt"))
absolute, maximum, minimum = (partial(apply, name) for name in ("abs", "maximum", "minimum"))


def isnan(x: View) -> View:
    return ~x.equals(x)


def isinf(x: View) -> View:
    return absolute(x).equals(math.inf)


def _on_floats(function: Callable[..., View]) -> Callable[..., View]:
    return lambda site, *operands, **settings: function(*site.floats(*operands), **settings)


def _on_numbers(function: Callable[..., View]) -> Callable[..., View]:
    def rule(site: Site, *operands: Operand) -> View:
        if site.dtype == BOOL:
            raise Unsupported
        return function(*(x.to(site.dtype) for x in operands))

    return rule


def _on_anything(function: Callable[..., View]) -> Callable[..., View]:
    return lambda site, *operands: function(*(x.to(site.dtype) for x in operands))


def _comparing(function: Callable[..., View]) -> Callable[..., View]:
    def rule(site: Site, *operands: Operand) -> View:
        dtype = np.result_type(*(x.example for x in operands))
        if dtype.kind == "f" and all(x.dtype.kind in "iu" for x in operands):  # int64 and uint64
            raise Unsupported
        return function(*(x.to(dtype) for x in operands))

    return rule


def _testing(function: Callable[[View], View]) -> Callable[..., View]:
    return lambda site, x: function(x.to(x.dtype if x.dtype.kind == "f" else np.float64))


_POWERS: dict[float, Callable[[View], View]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    -1: lambda x: 1 / x,
    -2: lambda x: (1 / x) * (1 / x),
    0.5: sqrt,
    -0.5: lambda x: 1 / _root(x),
    -1.5: lambda x: 1 / _root(x) / absolute(x),
}


def _root(x: View) -> View:
    """x ** 0.5 as C has it, which differs from sqrt at −0 and −inf."""
    return where(isinf(x), absolute(x), absolute(sqrt(x)))


def _power(site: Site, x: Operand, y: Operand) -> View:
    if y.view is not None or y.example not in _POWERS:
        raise Unsupported
    return _POWERS[y.example](*site.floats(x))


def softplus_tail(z: View) -> View:
    """softplus(z) − max(z, 0)."""
    return log1p(exp(-absolute(z)))


def _reducing(name: str) -> Callable[..., View]:
    def rule(site: Site, x: Operand, axis: Shape, keepdims: bool) -> View:
        return reduce(name, x.to(site.dtype), axis)

    return rule


def _sum_to(site: Site, x: Operand, shape: Shape) -> View:
    return reduce("add", x.to(site.dtype), broadcast_axes(shape, x.shape))


def _mean(x: View, axis: Shape, keepdims: bool = True, ddof: float = 0) -> View:
    return reduce("add", x, axis) / max(math.prod(x.shape[i] for i in axis) - ddof, 0)


def _variance(x: View, axis: Shape, keepdims: bool, ddof: float) -> View:
    centred = x - _mean(x, axis)
    return _mean(centred * centred, axis, ddof=ddof)


def _varies(site: Site, operand: Operand, axis: Shape, keepdims: bool) -> View:
    x = operand.to(operand.dtype)
    return ~reduce("maximum", x, axis).equals(reduce("minimum", x, axis))


def below_peak(x: View, axis: Shape) -> tuple[View, View, View]:
    """`x` less its maximum, that maximum, and the sum of the first's exp, which is at least 1."""
    peak = reduce("maximum", x, axis)
    shifted = where(isinf(x), minimum(x, 0), x - peak)
    return shifted, peak, maximum(reduce("add", exp(shifted), axis), 1)


def _softmax(x: View, axis: Shape) -> View:
    shifted, _, total = below_peak(x, axis)
    return exp(shifted) / total


def _log_softmax(x: View, axis: Shape) -> View:
    shifted, _, total = below_peak(x, axis)
    return shifted - log(total)


def _logsumexp(x: View, axis: Shape, keepdims: bool) -> View:
    _, peak, total = below_peak(x, axis)
    return log(total) + peak


def _expect(site: Site, x: Operand, truth: bool) -> View:
    site.refuse_if(~x.to(BOOL) if truth else x.to(BOOL))
    return literal(True, BOOL)


def _norm(x: View, axis: Shape, p: float) -> View:
    if p != 2:
        raise Unsupported
    return sqrt(reduce("add", x * x, axis))


_FLOAT_FUNCTIONS: dict[str, Callable[..., View]] = {
    **{name: partial(apply, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sqrt")},
    **{name: partial(apply, name) for name in ("divide", "abs", "floor", "ceil", "rint")},
    "times": lambda x, y: where(x.equals(0) | y.equals(0), 0, x * y),
    "norm": _norm,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, absolute(x))),
    "sigmoid": lambda z: 1 / (exp(-z) + 1),
    "softplus": lambda z: maximum(z, 0) + softplus_tail(z),
    "leaky_relu": lambda z, slope: where(z > 0, z, z * slope),
    "mean": _mean,
    "var": _variance,
    "std": lambda x, **how: sqrt(_variance(x, **how)),
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
}
_NUMBER_FUNCTIONS: dict[str, Callable[..., View]] = {
    "subtract": View.__sub__,
    "negative": View.__neg__,
    "square": lambda x: x * x,
    "relu": lambda z: maximum(z, 0),
    "maximum": maximum,
    "minimum": minimum,
    "at_least": maximum,
    "at_most": minimum,
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "equal": View.equals,
    "not_equal": lambda x, y: ~x.equals(y),
    "less": View.__lt__,
    "greater": View.__gt__,
    "less_equal": lambda x, y: apply("less_equal", x, y, dtype=BOOL),
    "greater_equal": lambda x, y: apply("less_equal", y, x, dtype=BOOL),
}

RULES: Rules = {
    **{name: _on_floats(function) for name, function in _FLOAT_FUNCTIONS.items()},
    **{name: _on_numbers(function) for name, function in _NUMBER_FUNCTIONS.items()},
    **{name: _comparing(function) for name, function in _COMPARISONS.items()},
    **{
        f"{family}_{name}": _on_anything(partial(apply, name))
        for family in ("logical", "bitwise")
        for name in ("and", "or", "xor")
    },
    "logical_not": _on_anything(View.__invert__),
    "invert": _on_anything(View.__invert__),
    "isnan": _testing(isnan),
    "isinf": _testing(isinf),
    "isfinite": _testing(lambda x: absolute(x) < math.inf),
    "add": _on_anything(View.__add__),
    "multiply": _on_anything(View.__mul__),
    "power": _power,
    "keep": lambda site, x, mask: where(mask.to(BOOL), x.to(site.dtype), 0),
    "where": lambda site, c, x, y: where(c.to(BOOL), x.to(site.dtype), y.to(site.dtype)),
    "sum": _reducing("add"),
    "prod": _reducing("multiply"),
    "max": _reducing("maximum"),
    "min": _reducing("minimum"),
    "any": _reducing("or"),
    "all": _reducing("and"),
    "sum_to": _sum_to,
    "varies": _varies,
    "expect": _expect,
}
