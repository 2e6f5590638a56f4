"""Terms: the expressions from which text, LaTeX and source are all printed.

Sums, products and powers work element by element and are kept in a normal form, so that x / x is 1
and x + x is 2 x. Broadcasting is implicit in them, so a term may have a smaller shape than the
value that it stands for. Every other op needs its operands at their `full` shape.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from tinygrad_edu.op import Array, Op, Settings, Shape


class Term:
    """One node of an expression. Terms that say the same thing are equal.

    kind      value        args
    number    a Fraction
    name      its text
    constant  an array, or a Python value, written out
    +                      the addends
    *         a Fraction   the other factors
    ^         a Fraction   the base
    real                   booleans or integers, taken as real numbers
    call      an Op        the operands of an op from outside the library
    any other kind is the name of one of the library's ops, which `value` may hold
    """

    __slots__ = ("_hash", "_key", "args", "kind", "settings", "shape", "size", "value")

    def __init__(
        self,
        kind: str,
        args: Iterable[Term] = (),
        shape: Shape = (),
        value: Any = None,
        settings: Settings = {},  # noqa: B006 - never written to
    ) -> None:
        self.kind, self.args, self.shape = kind, tuple(args), shape
        self.value, self.settings = value, settings
        # Roughly the number of symbols that a reader takes in. Coefficients, such as 2/m, are free.
        inner = sum([arg.size for arg in self.args])
        if kind == "^":
            free = value == -1 or not inner or self.args[0].kind == "number"
            self.size: int = (inner if self.args[0].kind != "number" else 0) + (not free)
        else:
            self.size = inner + (kind not in ("+", "*", "real") and "fixed_number" not in settings)
        self._key = (
            kind,
            frozenset(self.args) if kind in ("+", "*") else self.args,
            shape,
            _hashable(None if isinstance(value, Op) and kind != "call" else value),
            _hashable(sorted(settings.items())) if settings else None,
        )
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Term) and self._key == other._key)

    @property
    def is_scalar(self) -> bool:
        return math.prod(self.shape) == 1

    def walk(self) -> Iterator[Term]:
        """This term and all inside it, from left to right."""
        stack = [self]
        while stack:
            yield (term := stack.pop())
            stack += reversed(term.args)

    def names(self) -> list[Term]:
        return [term for term in self.walk() if term.kind == "name"]

    def with_args(self, args: Iterable[Term]) -> Term:
        return Term(self.kind, args, self.shape, self.value, self.settings)


def _hashable(value: Any) -> Hashable:
    if isinstance(value, tuple | list):
        return tuple(map(_hashable, value))
    if isinstance(value, slice):
        return slice, value.start, value.stop, value.step
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return (type(value), value) if isinstance(value, Hashable) else id(value)


def name(text: str, shape: Shape = ()) -> Term:
    return Term("name", (), shape, text)


def symbol(text: str) -> Term:
    """A name for a fixed number, such as m."""
    return Term("name", (), (), text, {"fixed_number": True})


PI = Term("constant", (), (), math.pi, {"fixed_number": True})


def constant(value: Array) -> Term:
    return Term("constant", (), np.shape(value), value)


def exactly(x: float) -> Fraction:
    """The fraction that a float stands for: 1/3 for 0.333…, and 1/10 for 0.1."""
    decimal = Fraction(repr(float(x)))
    simple = decimal.limit_denominator(100_000)
    return simple if float(simple) == x else decimal


def number(x: Fraction | float) -> Term:
    if isinstance(x, Fraction | int):
        return Term("number", (), (), Fraction(x))
    if not math.isfinite(x):
        return constant(float(x))
    fraction = exactly(x)
    if fraction.denominator > 100_000 and 1e-3 < x < 1e3:
        for exponent in 2, -2:  # attention divides by √d
            if math.isclose(root := round(x**exponent), x**exponent, rel_tol=1e-15):
                return Term("^", [number(root)], (), Fraction(1, exponent))
        for multiple in Fraction(2), Fraction(1, 2):  # and GELU by √(2π) or √(π/2)
            if math.isclose(x**-2, multiple * math.pi, rel_tol=1e-15):
                return Term("^", [Term("*", [PI], (), multiple)], (), Fraction(-1, 2))
    return number(fraction)


ZERO, ONE, MINUS_ONE = number(0), number(1), number(-1)


def joint_shape(terms: Iterable[Term]) -> Shape:
    """The shape that the terms broadcast to."""
    shapes = {term.shape for term in terms} - {()}
    return np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())


def factors_of(term: Term) -> tuple[Fraction, tuple[Term, ...]]:
    """Any term as a number times other factors."""
    if term.kind in ("number", "*"):
        return term.value, term.args
    return ONE.value, (term,)


def base_of(term: Term) -> tuple[Term, Fraction]:
    """Any term as a base and an exponent."""
    return (term.args[0], term.value) if term.kind == "^" else (term, ONE.value)


def addends_of(term: Term) -> tuple[Term, ...]:
    return term.args if term.kind == "+" else (term,)


def is_negative(term: Term) -> bool:
    return factors_of(term)[0] < 0


def is_mask(term: Term) -> bool:
    """Whether this is a 0 or 1 that makes its product exactly zero, even beside NaN."""
    return term.kind == "real" and term.value == "b"


def real(term: Term, dtype_kind: str) -> Term:
    return Term("real", [term], term.shape, "b" if dtype_kind == "b" else "i")


def product(coefficient: Fraction, factors: Iterable[Term]) -> Term:
    """The product of factors that have nothing left to cancel."""
    factors = tuple(factors)
    if not factors or not coefficient:
        return number(coefficient)
    if coefficient == 1 and len(factors) == 1:
        return factors[0]
    return Term("*", factors, joint_shape(factors), coefficient)


def multiply(*terms: Term) -> Term:
    coefficient = ONE.value
    exponents: dict[Term, Fraction] = {}
    for term in terms:
        scale, factors = factors_of(term)
        coefficient = coefficient if scale == 1 else coefficient * scale
        for factor in factors:
            base, exponent = base_of(factor)
            exponents[base] = exponents[base] + exponent if base in exponents else exponent
    powers = [power(base, exponent) for base, exponent in exponents.items() if exponent]
    if any(term.kind in ("number", "*") for term in powers):  # as from √2 √2
        return multiply(number(coefficient), *powers)
    return product(coefficient, powers)


def power(base: Term, exponent: Fraction | int) -> Term:
    if exponent == 1:
        return base
    if exponent == 0:
        return ONE
    scale, factors = factors_of(base)
    if exponent > 0 and is_mask(base):
        return base
    if exponent < 0 and not scale:
        return constant(math.inf)
    # (x²)^½ is not x, and 1 / (x [x > 0]) is not zero where x is negative.
    if exponent.denominator == 1 and abs(exponent) <= 16:
        if base.kind == "^" and not is_mask(base.args[0]):
            return power(base.args[0], base.value * exponent)
        if base.kind in ("number", "*") and (exponent > 0 or not any(map(is_mask, factors))):
            parts = [power(factor, exponent) for factor in factors]
            return multiply(number(scale ** int(exponent)), *parts)
    return Term("^", [base], base.shape, Fraction(exponent))


def negate(term: Term) -> Term:
    scale, factors = factors_of(term)
    return product(-scale, factors)


def add(*terms: Term) -> Term:
    scales: dict[Term, Fraction] = {}
    for term in terms:
        for addend in addends_of(term):
            scale, factors = factors_of(addend)
            rest = product(ONE.value, factors)
            scales[rest] = scales[rest] + scale if rest in scales else scale
    addends = [product(scale, factors_of(rest)[1]) for rest, scale in scales.items() if scale]
    if any(addend.kind == "+" for addend in addends):  # as from 2 (x + y) − (x + y)
        return add(*addends)
    if len(addends) < 2:
        return addends[0] if addends else ZERO
    return Term("+", addends, joint_shape(addends))


def split(term: Term, chosen: Callable[[Term], bool]) -> tuple[Term, Term]:
    """A term as the product of its number and `chosen` factors, and the product of the rest."""
    scale, factors = factors_of(term)
    return (
        product(scale, filter(chosen, factors)),
        product(ONE.value, [factor for factor in factors if not chosen(factor)]),
    )


def pull_out(term: Term, chosen: Callable[[Term], bool]) -> tuple[Term, Term]:
    """As `split`, but what a mask covers stays with it, since that could be NaN."""
    if any(is_mask(factor) and not chosen(factor) for factor in factors_of(term)[1]):
        return split(term, lambda factor: not factor.size)
    return split(term, chosen)


def split_scalar(term: Term) -> tuple[Term, Term]:
    return pull_out(term, lambda factor: not factor.shape)


def full(term: Term, shape: Shape) -> Term:
    """`term`, broadcast in so many words if it is smaller than `shape`."""
    if term.shape == shape:
        return term
    scalar, rest = split_scalar(term)
    if scalar == ZERO:
        scalar, rest = ONE, ZERO
    return multiply(scalar, Term("broadcast_to", [rest], shape))


def thin(term: Term) -> Term:
    """The opposite of `full`."""
    scale, factors = factors_of(term)
    if all(factor.kind != "broadcast_to" for factor in factors):
        return term
    bare = [thin(x.args[0]) if x.kind == "broadcast_to" else x for x in factors]
    return multiply(number(scale), *bare)


ARITHMETIC = ("+", "*", "^")


def recombine(term: Term, args: Iterable[Term]) -> Term:
    """A sum, product or power like `term`, of other `args`."""
    if term.kind == "+":
        return add(*args)
    if term.kind == "*":
        return multiply(number(term.value), *args)
    [base] = args
    return power(base, term.value)
