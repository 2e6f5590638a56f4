"""What printing a term as text, as LaTeX and as NumPy have in common."""

from decimal import Decimal
from enum import IntEnum
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tinygrad_edu.equations import terms
from tinygrad_edu.equations.terms import Term
from tinygrad_edu.ops.indexing import ARRAY, Key


class Level(IntEnum):
    """How tightly a piece of print holds together."""

    COMPARISON = 0
    SUM = 1
    PRODUCT = 2
    MATMUL = 3
    POWER = 4
    ATOM = 5


class Piece(NamedTuple):
    text: str
    level: Level = Level.ATOM


def decimal(x: Fraction, digits: int) -> str:
    """`x` to that many digits, with none that are idle."""
    rounded = Decimal(f"{Decimal(x.numerator) / x.denominator:.{digits - 1}e}").normalize()
    return f"{rounded:f}" if -5 < rounded.adjusted() < 7 else f"{rounded:e}".replace("+", "")


def ratio(x: Fraction, digits: int) -> tuple[str, str]:
    """The shortest way to write a positive number: 0.1, or 1 over 3, or 1 over 0.7."""
    forms = []
    if x.numerator == 1 and x.denominator == 2:
        return "1", "2"
    if Fraction(plain := decimal(x, digits)) == x:
        forms.append((plain, "1"))
    if max(x.numerator, x.denominator) < 10**6:
        forms.append((str(x.numerator), str(x.denominator)))
    if Fraction(inverse := decimal(1 / x, 4)) == 1 / x:
        if len(inverse) == 3 and x > 1 and len(plain) > 3:  # dropout's keep_prob
            return "1", inverse
        forms.append(("1", inverse))
    return min(
        forms, key=lambda f: len(f[0]) + (len(f[1]) + 1) * (f[1] != "1"), default=(plain, "1")
    )


def above_and_below(factors: tuple[Term, ...]) -> tuple[list[Term], list[Term]]:
    """The factors that multiply, and those that divide."""
    powers = [terms.base_of(factor) for factor in factors]
    return (
        [factor for factor, (_, exponent) in zip(factors, powers, strict=True) if exponent > 0],
        [b if e == -1 else Term("^", [b], b.shape, -e) for b, e in powers if e < 0],
    )


def positive_first(addends: tuple[Term, ...]) -> list[Term]:
    """A − Y, and not −Y + A."""
    first = next((x for x in addends if not terms.is_negative(x)), addends[0])
    return [first, *(x for x in addends if x is not first)]


def subscript(key: Key, arrays: list[str]) -> list[str]:
    """The parts of an index as Python writes them."""

    def part(x: Any) -> str:
        if isinstance(x, slice):
            bounds = ["" if n is None else str(n) for n in (x.start, x.stop, x.step)]
            return ":".join(bounds[: 2 if x.step in (None, 1) else 3])
        if x is ARRAY:
            return next(remaining)
        return "..." if x is ... else str(x.item() if isinstance(x, np.generic) else x)

    remaining = iter(arrays)
    return [part(x) for x in key] or ["()"]


def new_axes(small: tuple[int, ...], large: tuple[int, ...]) -> Key | None:
    """The index that turns one shape into the other, if that only adds axes of length 1."""
    remaining = list(small)
    key: list[slice | None] = []
    for length in large:
        if remaining[:1] == [length]:
            del remaining[0]
            key.append(slice(None))
        elif length == 1:
            key.append(None)
        else:
            return None
    return None if remaining or not small else tuple(key)


def reduced_axes(term: Term) -> int | tuple[int, ...] | None:
    """The `axis` of a reduction as a person would give it, with None for all of them."""
    axis = term.settings["axis"]
    if not isinstance(axis, tuple):
        return axis  # type: ignore[no-any-return]
    if len(axis) == len(term.args[0].shape):
        return None
    return axis[0] if len(axis) == 1 else axis


def swaps_last_two(term: Term) -> bool:
    n = len(term.shape)
    return n > 1 and term.settings["axes"] == (*range(n - 2), n - 1, n - 2)


class Printer:
    """Prints a term by the method that bears its kind's name, or else as a call."""

    _METHODS = (("+", "addition"), ("*", "product"), ("^", "raised"))
    minus = "-"

    def __call__(self, term: Term) -> str:
        return self.piece(term).text

    def piece(self, term: Term) -> Piece:
        method = getattr(self, f"print_{dict(self._METHODS).get(term.kind, term.kind)}", self.call)
        return method(term)

    def at(self, level: Level, term: Term) -> str:
        """`term`, in brackets unless it holds together at least that tightly."""
        piece = self.piece(term)
        return piece.text if piece.level >= level else self.bracketed(piece.text)

    def bracketed(self, text: str) -> str:
        return f"({text})"

    def call(self, term: Term) -> Piece:
        raise NotImplementedError

    def print_addition(self, term: Term) -> Piece:
        return Piece(" ".join(self.signed_addends(term)), Level.SUM)

    def signed_addends(self, term: Term) -> list[str]:
        first, *rest = positive_first(term.args)
        return [self.at(Level.SUM, first), *map(self.signed, rest)]

    def signed(self, addend: Term) -> str:
        if terms.is_negative(addend):
            return f"{self.minus} {self.at(Level.PRODUCT, terms.negate(addend))}"
        return f"+ {self.at(Level.PRODUCT, addend)}"
