"""What printing a term as text, as LaTeX and as NumPy have in common."""

from collections.abc import Iterable
from decimal import Decimal
from enum import IntEnum
from fractions import Fraction
from typing import Any, NamedTuple

from tinygrad_edu.equations import terms
from tinygrad_edu.equations.terms import Term
from tinygrad_edu.op import Settings, Shape
from tinygrad_edu.ops.indexing import ARRAY, Key

Level = IntEnum("Level", "COMPARISON SUM PRODUCT MATMUL POWER ATOM")
"""How tightly a piece of print holds together."""

_METHODS = {
    "+": "addition", "*": "product", "Number": "product", "^": "raised", "Name": "name",
    "Symbol": "name", "Constant": "constant", "Real": "real", "Mask": "real", "Rule": "rule",
    "matmul": "matmul", "transpose": "transpose", "reshape": "reshape", "index": "index",
    "broadcast_to": "broadcast",
}  # fmt: skip


class Piece(NamedTuple):
    text: str
    level: Level = Level.ATOM


def decimal(x: Fraction, digits: int) -> str:
    """`x` to that many digits, with none that are idle."""
    rounded = Decimal(f"{Decimal(x.numerator) / x.denominator:.{digits - 1}e}").normalize()
    if digits < 15 and len(rounded.as_tuple().digits) < digits - 1:
        return decimal(x, 15)  # 1 − 1e−7 must not pass for 1
    return f"{rounded:f}" if -5 < rounded.adjusted() < 7 else f"{rounded:e}".replace("+", "")


def ratio(x: Fraction, digits: int) -> tuple[str, str]:
    """The usual way to write a number that is not negative: 0.1, or 1 over 3, or 1 over 0.8."""
    plain, whole = decimal(x, digits), (str(x.numerator), str(x.denominator))
    if x.numerator <= 2 and (x.denominator < 10 or len("/".join(whole)) < len(plain) < 9):
        return whole
    if 1 < x < 2 and (10 / x).denominator == 1:  # dropout's keep_prob
        return "1", decimal(1 / x, digits)
    return whole if Fraction(plain) != x and len("".join(whole)) < 9 else (plain, "1")


def above_and_below(factors: Iterable[Term]) -> tuple[list[Term], list[Term]]:
    """The factors that multiply, and those that divide."""
    powers = [(factor, *terms.base_of(factor)) for factor in factors]
    below = [x if n == -1 else Term("^", [x], None, -n) for _, x, n in powers if n < 0]
    below.sort(key=lambda x: x.kind == "+")
    return [factor for factor, _, n in powers if n > 0], below


def new_axes(small: Shape, large: Shape) -> Key:
    """The index that turns one shape into the other, if that only adds axes of length 1."""
    remaining = list(small)
    key = [slice(None) if remaining[:1] == [n] and remaining.pop(0) else None for n in large]
    only_adds = all(part or n == 1 for part, n in zip(key, large, strict=True))
    return tuple(key) if small and only_adds and not remaining else ()


def swaps_last_two(term: Term) -> bool:
    n = len(term.shape)
    return bool(term.settings["axes"] == (*range(n - 2), n - 1, n - 2))


class Printer:
    """Prints a term by the method for its kind, or else as a call."""

    minus = "-"

    def __call__(self, term: Term) -> str:
        return self.piece(term).text

    def piece(self, term: Term) -> Piece:
        kind = "*" if term.kind == "^" and term.value < 0 else term.kind
        piece: Piece = getattr(self, _METHODS.get(kind, "call"))(term)
        return piece

    def at(self, level: Level, term: Term | Piece) -> str:
        """`term`, in brackets unless it holds together at least that tightly."""
        piece = term if isinstance(term, Piece) else self.piece(term)
        return piece.text if piece.level >= level else self.bracketed(piece.text)

    def bracketed(self, text: str, left: str = "(", right: str = ")") -> str:
        return f"{left}{text}{right}"

    def words(self, text: str) -> str:
        """Text that is no mathematics."""
        return text

    def setting(self, value: Any) -> str:
        raise NotImplementedError

    def sentence(self, parts: Iterable[str | Term]) -> str:
        """Words, with names among them."""
        return "".join(self.words(x) if isinstance(x, str) else self(x) for x in parts)

    def addition(self, term: Term) -> Piece:
        return Piece(" ".join(self.signed_addends(term)), Level.SUM)

    def signed_addends(self, term: Term) -> list[str]:
        """A − Y, and not −Y + A."""
        first = min(term.args, key=terms.is_negative)
        parts = [self.at(Level.SUM, first)]
        for x in (x for x in term.args if x is not first):
            sign, size = (self.minus, terms.negate(x)) if terms.is_negative(x) else ("+", x)
            parts.append(f"{sign} {self.at(Level.PRODUCT, size)}")
        return parts

    def subscript(self, key: Key, arrays: Iterable[Term] = ()) -> str:
        """An index, as Python writes it."""
        parts, remaining = [], iter(arrays)
        for part in key or [()]:
            if isinstance(part, slice):
                bounds = part.start, part.stop, part.step
                part = ":".join("" if n is None else str(n) for n in bounds[: 3 - (not part.step)])
            part = "..." if part is ... else part
            parts.append(self(next(remaining)) if part is ARRAY else self.words(str(part)))
        return self.bracketed(", ".join(parts), "[", "]")

    def arguments(self, term: Term, printed: list[str], at: str) -> tuple[list[str], Settings]:
        """A call's operands, which are `printed` already, and its settings, as people give them."""
        kind, settings = term.kind, dict(term.settings)
        if kind == "Call" and term.value.impure:
            for position, value in settings["fixed"].items():
                printed.insert(position, self.setting(value))
            return printed, settings["options"]
        if kind == "einsum":
            spec = f"{','.join(settings['terms'])}->{settings['result']}"
            return [self.setting(spec), *printed], {}
        if kind in ("scatter", "put"):
            count = 1 if kind == "scatter" else 2
            return [*printed[:count], at + self.subscript(settings["key"], term.args[count:])], {}
        if kind != "Call" and isinstance(axis := settings.get("axis"), tuple):
            everywhere = len(axis) == len(term.args[0].shape)
            settings["axis"] = None if everywhere else axis[0] if len(axis) == 1 else axis
        return printed, settings


def position_in(rule: Term) -> int | None:
    """Which of its op's gradients a whole rule gives, or None if there is only one."""
    fixed, position = rule.settings["how"].get("fixed", {}), rule.settings["position"]
    count = len(rule.args) - 2 + len(fixed)
    return [i for i in range(count) if i not in fixed][position] if count > 1 else None
