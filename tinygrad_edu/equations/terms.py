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

from tinygrad_edu.op import Array, Settings, Shape

ARITHMETIC = ("+", "*", "^")


class Term:
    """One node of an expression. Terms that say the same thing are equal.

    kind      value       args
    Number    a Fraction
    Name      its text
    Symbol    its text                                for m and π
    Constant  an array                                written out
    +                     the addends
    *         a Fraction  the other factors
    ^         a Fraction  the base
    Real                  integers or booleans        taken as real numbers
    Mask                  booleans                    see `masks_of`
    Call      an Op       its operands                for an op from outside the library
    Rule      an Op       g, out and the operands     for a whole rule as one step

    Any other kind is the name of one of the library's ops, which `value` may hold.
    """

    __slots__ = ("_hash", "_key", "args", "kind", "settings", "shape", "size", "value")

    def __init__(
        self,
        kind: str,
        args: Iterable[Term] = (),
        shape: Shape | None = None,
        value: Any = None,
        settings: Settings | None = None,
    ) -> None:
        self.kind, self.args, self.value, self.settings = kind, tuple(args), value, settings or {}
        self.shape = _joint_shape(self.args) if shape is None else shape
        # Roughly the number of symbols that a reader takes in. Coefficients, such as 2/m, are free.
        self.size: int = sum([arg.size for arg in self.args[: 1 if kind == "Rule" else None]])
        if kind == "^":
            self.size = 0 if self.args[0].kind == "Number" else self.size
            self.size += bool(self.size) and value != -1
        elif kind not in ("+", "*", "Real", "Mask", "Symbol"):
            self.size += 1
        parts = frozenset(self.args) if kind in ("+", "*") else self.args
        fixed = _hashable(sorted(settings.items())) if settings else None
        self._key = kind, parts, self.shape, None if kind.islower() else _hashable(value), fixed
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
        return [term for term in self.walk() if term.kind == "Name"]

    def with_args(self, args: Iterable[Term]) -> Term:
        return Term(self.kind, args, self.shape, self.value, self.settings)


def _joint_shape(terms: Iterable[Term]) -> Shape:
    shapes = {term.shape for term in terms} - {()}
    return np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())


def _hashable(value: Any) -> Hashable:
    if isinstance(value, tuple | list):
        return tuple(map(_hashable, value))
    if isinstance(value, slice):
        return slice, value.start, value.stop, value.step
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return (type(value), value) if isinstance(value, Hashable) else id(value)


def name(text: str, shape: Shape) -> Term:
    return Term("Name", (), shape, text)


def constant(value: Array) -> Term:
    return Term("Constant", (), np.shape(value), value)


def exactly(x: float) -> Fraction:
    """The fraction that a float stands for: 1/3 for 0.333…, and 1/10 for 0.1."""
    decimal = Fraction(repr(float(x)))
    simple = decimal.limit_denominator(100_000)
    return simple if float(simple) == x else decimal


def number(x: Fraction | float) -> Term:
    if isinstance(x, Fraction | int):
        return Term("Number", (), (), Fraction(x))
    if not math.isfinite(x):
        return constant(x)
    if exactly(x).denominator > 100_000 and 1e-3 < x < 1e3:
        for exponent in 2, -2:  # attention divides by √d, and GELU by √(2π)
            for unit, size in (ONE, 1.0), (PI, math.pi):
                if math.isclose(n := round(x**exponent / size), x**exponent / size, rel_tol=1e-15):
                    return power(multiply(number(n), unit), Fraction(1, exponent))
    return number(exactly(x))


ZERO, ONE, PI = number(0), number(1), Term("Symbol", value="π")


def factors_of(term: Term) -> tuple[Fraction, tuple[Term, ...]]:
    """Any term as a number times other factors."""
    return (term.value, term.args) if term.kind in ("Number", "*") else (ONE.value, (term,))


def base_of(term: Term) -> tuple[Term, Fraction]:
    """Any term as a base and an exponent."""
    return (term.args[0], term.value) if term.kind == "^" else (term, ONE.value)


def is_negative(term: Term) -> bool:
    return factors_of(term)[0] < 0


def masks_of(term: Term) -> list[Term]:
    """The factors that are 0 or 1, and that make a product exactly zero even beside NaN."""
    return [factor for factor in factors_of(term)[1] if factor.kind == "Mask"]


def product(coefficient: Fraction, factors: Iterable[Term]) -> Term:
    """The product of factors that have nothing left to cancel."""
    factors = tuple(factors)
    if not factors or not coefficient:
        return number(coefficient)
    alone = coefficient == 1 and len(factors) == 1
    return factors[0] if alone else Term("*", factors, None, coefficient)


def multiply(*terms: Term) -> Term:
    coefficient = ONE.value
    exponents: dict[Term, Fraction] = {}
    for scale, factors in map(factors_of, terms):
        coefficient = coefficient if scale == 1 else coefficient * scale
        for base, exponent in map(base_of, factors):
            exponents[base] = exponents[base] + exponent if base in exponents else exponent
    powers = [power(base, exponent) for base, exponent in exponents.items() if exponent]
    if any(term.kind in ("Number", "*") for term in powers):  # as from √2 √2
        return multiply(number(coefficient), *powers)
    return product(coefficient, powers)


def power(base: Term, exponent: Fraction | int) -> Term:
    if exponent == 1 or (exponent > 0 and base.kind == "Mask"):
        return base
    if exponent == 0:
        return ONE
    scale, factors = factors_of(base)
    if exponent < 0 and not scale:
        return constant(math.inf)
    # (x²)^½ is not x, and 1 / (x [x > 0]) is not zero where x is negative.
    if exponent.denominator == 1 and -16 <= exponent <= 16:
        if base.kind == "^" and not masks_of(base.args[0]):
            return power(base.args[0], base.value * exponent)
        if base.kind in ("Number", "*") and (exponent > 0 or not masks_of(base)):
            return multiply(number(scale ** int(exponent)), *(power(x, exponent) for x in factors))
    return Term("^", [base], None, Fraction(exponent))


def divide(above: Term, below: Term) -> Term:
    return multiply(above, power(below, -1))


def negate(term: Term) -> Term:
    scale, factors = factors_of(term)
    return product(-scale, factors)


def add(*terms: Term) -> Term:
    scales: dict[Term, Fraction] = {}
    for term in terms:
        for scale, factors in map(factors_of, term.args if term.kind == "+" else [term]):
            rest = product(ONE.value, factors)
            scales[rest] = scales[rest] + scale if rest in scales else scale
    addends = [product(scale, factors_of(rest)[1]) for rest, scale in scales.items() if scale]
    if any(addend.kind == "+" for addend in addends):  # as from 2 (x + y) − (x + y)
        return add(*addends)
    return Term("+", addends) if len(addends) > 1 else next(iter(addends), ZERO)


def recombine(term: Term, args: list[Term]) -> Term:
    """A sum, product or power like `term`, of other `args`."""
    if term.kind == "^":
        return power(args[0], term.value)
    return add(*args) if term.kind == "+" else multiply(number(term.value), *args)


def split(term: Term, chosen: Callable[[Term], bool]) -> tuple[Term, Term]:
    """A term as the product of its number and `chosen` factors, and the product of the rest.

    What a mask covers stays with it, since that could be NaN.
    """
    scale, factors = factors_of(term)
    covered = not all(map(chosen, masks_of(term)))
    taken = [x for x in factors if chosen(x) and not (covered and x.size)]
    return product(scale, taken), product(ONE.value, [x for x in factors if x not in taken])


def split_scalar(term: Term) -> tuple[Term, Term]:
    return split(term, lambda factor: not factor.shape)


def full(term: Term, shape: Shape) -> Term:
    """`term`, broadcast in so many words if it is smaller than `shape`."""
    if term.shape == shape:
        return term
    scalar, rest = (ONE, ZERO) if term == ZERO else split_scalar(term)
    return multiply(scalar, Term("broadcast_to", [rest], shape))


def thin(term: Term) -> Term:
    """The opposite of `full`."""
    scale, factors = factors_of(term)
    if all(factor.kind != "broadcast_to" for factor in factors):
        return term
    bare = [thin(x.args[0]) if x.kind == "broadcast_to" else x for x in factors]
    return multiply(number(scale), *bare)
