"""Terms as mathematics, in plain Unicode text."""

import re
from collections.abc import Container
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from tinygrad_edu.equations import terms
from tinygrad_edu.equations.printing import (
    Level,
    Piece,
    Printer,
    above_and_below,
    decimal,
    new_axes,
    ratio,
    reduced_axes,
    subscript,
    swaps_last_two,
)
from tinygrad_edu.equations.terms import Term

_DIGITS = 6
_LONGEST_LIST = 8
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_FUNCTIONS = {
    "sigmoid": "σ", "normal_cdf": "Φ", "at_least": "max", "at_most": "min", "maximum": "max",
    "minimum": "min", "binary_cross_entropy_of_sigmoid": "binary_cross_entropy",
    "broadcast_to": "broadcast",
}  # fmt: skip
_OPPOSITES = {
    "greater": "less_equal", "greater_equal": "less", "less": "greater_equal", "less_equal": "greater",
}  # fmt: skip
_DEFAULTS = ("ddof=0", "groups=1", "stride=(1, 1)", "dilation=(1, 1)", "padding=((0, 0), (0, 0))")
_UNSPOKEN = ("keepdims", "cache", "shape", "classes", "window", "dtype", "fixed", "options")


def _shortened(items: list[str], dots: str) -> list[str]:
    """Only the ends of a long run of items that differ in nothing but numbers that count along."""
    if len(items) <= _LONGEST_LIST:
        return items
    forms = [re.sub(r"\d+", "#", item) for item in items]
    counts = [np.array([*map(float, re.findall(r"\d+", item))]) for item in items]
    kept, start = [], 0
    while start < len(items):
        end = start + 1
        while end < len(items) and forms[end] == forms[start]:
            step = counts[end] - counts[end - 1]
            if end > start + 1 and (step != counts[start + 1] - counts[start]).any():
                break
            end += 1
        run = items[start:end]
        kept += [*run[:2], dots, run[-1]] if len(run) >= _LONGEST_LIST - 2 else run
        start = end
    return kept


def level_of(name: str) -> Level:
    """A name such as `0.weight` or `x + 1` needs brackets where it could be read as several."""
    if re.search(r"[-+−]", name):
        return Level.SUM
    return Level.PRODUCT if re.search(r"^\d|[\s*/]", name) else Level.ATOM


class Text(Printer):
    """The layout of the mathematics. A subclass changes only how each symbol is set."""

    minus, dots, times, dot, gap = "−", "…", " ⊙ ", " · ", " "
    relations: ClassVar[dict[str, str]] = {
        "equal": "=", "not_equal": "≠", "less": "<", "less_equal": "≤", "greater": ">",
        "greater_equal": "≥", "logical_and": "∧", "logical_or": "∨", "logical_not": "¬",
    }  # fmt: skip

    def __init__(self, counts: Container[int] = ()) -> None:
        """A fraction over one of the `counts` came from a mean, so it is not written as 0.2."""
        self._counts = counts

    def line(self, name: Term, term: Term) -> str:
        return f"{self(name)} = {self(terms.full(term, name.shape))}"

    # Symbols

    def print_name(self, term: Term) -> Piece:
        return Piece(term.value, level_of(term.value))

    def words(self, text: str) -> str:
        return text

    def function(self, name: str) -> str:
        return name

    def numeral(self, text: str) -> str:
        return text.replace("-", self.minus)

    def squared(self, text: str) -> str:
        """`text` in square brackets."""
        return f"[{text}]"

    def bars(self, text: str) -> str:
        return f"|{text}|"

    def fraction(self, above: str, below: str, several_below: bool) -> Piece:
        """A fraction of numbers and sizes."""
        return Piece(f"{above}/{self.bracketed(below) if several_below else below}", Level.PRODUCT)

    def quotient(self, above: Piece, below: Piece) -> Piece:
        """A fraction of arrays."""
        over = above.text if above.level >= Level.PRODUCT else self.bracketed(above.text)
        under = below.text if below.level >= Level.POWER else self.bracketed(below.text)
        return Piece(f"{over} / {under}", Level.PRODUCT)

    def root(self, base: Term) -> Piece:
        return Piece(f"√{self.at(Level.ATOM, base)}", Level.POWER)

    def to_the(self, base: Term, exponent: Piece) -> Piece:
        if exponent.text.isascii() and exponent.text.isdigit():
            raised = exponent.text.translate(_SUPERSCRIPTS)
        else:
            raised = f"^{exponent.text if exponent.level == Level.ATOM else f'({exponent.text})'}"
        return Piece(self.at(Level.ATOM, base) + raised, Level.POWER)

    def transposed(self, base: Term) -> Piece:
        return Piece(f"{self.at(Level.ATOM, base)}ᵀ", Level.POWER)

    # Arithmetic

    def print_number(self, term: Term) -> Piece:
        return self.print_product(term) if term.value else Piece("0")

    def print_constant(self, term: Term) -> Piece:
        value = np.asarray(term.value)
        if term == terms.PI:
            return Piece(self.function("π"))
        if value.ndim == 0 and value.dtype != bool and np.isfinite(value):
            return self.piece(terms.number(value.item()))
        if value.size > 12:
            return Piece(self.words(f"constant{value.shape}"))
        return Piece(self.words(str(value.tolist()).replace("-", "−")))

    def signed_addends(self, term: Term) -> list[str]:
        first, *rest = super().signed_addends(term)
        parts = _shortened([f"+ {first}", *rest], f"+ {self.dots}")
        return [first, *parts[1:]]

    def _coefficient(self, scale: Fraction, sizes: list[Term]) -> Piece | None:
        """2, 1/m or 1/√8, or None for 1."""
        lines = []
        whole = str(scale.numerator), str(scale.denominator)
        counted = scale.denominator in self._counts and scale.numerator <= 2
        written = whole if counted else ratio(scale, _DIGITS)
        for digits, factors in zip(written, above_and_below((*sizes,)), strict=True):
            lines.append([self.numeral(digits)] * (digits != "1") + [*map(self, factors)])
        above, below = lines
        if below:
            return self.fraction("".join(above) or "1", "".join(below), len(below) > 1)
        return (
            Piece(
                ("" if sizes == [terms.PI] else self.gap).join(above),
                Level.ATOM if len(above) == 1 else Level.MATMUL,
            )
            if above
            else None
        )

    def _multiplied(self, factors: list[Term]) -> Piece:
        if len(factors) == 1:
            return self.piece(factors[0])
        if outer := self._outer_product(factors):
            return outer
        scalars = [x for x in factors if x.is_scalar]
        arrays = [x for x in factors if not x.is_scalar]
        parts = [self.at(Level.POWER, x) for x in scalars]
        if arrays:
            level = Level.POWER if len(arrays) > 1 else Level.MATMUL
            parts.append(self.times.join(self.at(level, x) for x in arrays))
        return Piece(self.gap.join(parts), Level.PRODUCT)

    def _outer_product(self, factors: list[Term]) -> Piece | None:
        """u[:, None] ⊙ v is u vᵀ."""
        column, row = factors[0], factors[-1]
        if row.kind == "reshape" and row.shape[:1] == (1,):
            row = row.args[0]
        if len(factors) != 2 or column.kind != "reshape" or len(row.shape) != 1:
            return None
        if column.shape != (*column.args[0].shape, 1) or len(column.shape) != 2:
            return None
        left = self.at(Level.POWER, column.args[0])
        return Piece(left + self.gap + self.transposed(row).text, Level.MATMUL)

    def print_product(self, term: Term) -> Piece:
        scale, factors = terms.factors_of(term)
        factors = tuple(x for x in factors if not (x.is_scalar and terms.thin(x) == terms.ONE))
        coefficient = self._coefficient(abs(scale), [x for x in factors if not x.size])
        above, below = above_and_below(tuple(x for x in factors if x.size))
        if not above:
            piece, coefficient = coefficient or Piece("1"), None
            if below and piece.level == Level.PRODUCT:
                piece = Piece(self.bracketed(piece.text))
        else:
            piece = self._multiplied(above)
        if below:
            piece = self.quotient(piece, self._multiplied(below))
        if (coefficient or scale < 0) and piece.level < Level.PRODUCT:
            piece = Piece(self.bracketed(piece.text))
        if coefficient:
            front = coefficient.text
            front = self.bracketed(front) if coefficient.level == Level.PRODUCT else front
            piece = Piece(front + self.gap + piece.text, Level.PRODUCT)
        return Piece(self.minus + piece.text, Level.SUM) if scale < 0 else piece

    def print_raised(self, term: Term) -> Piece:
        if term.value < 0:
            return self.print_product(term)
        if term.value == Fraction(1, 2):
            return self.root(term.args[0])
        n, d = term.value.numerator, term.value.denominator
        exponent = f"{n}/{d}" if d in (2, 3) else decimal(term.value, _DIGITS)
        return self.to_the(
            term.args[0], Piece(exponent, Level.PRODUCT if "/" in exponent else Level.ATOM)
        )

    def print_power(self, term: Term) -> Piece:
        return self.to_the(term.args[0], self.piece(term.args[1]))

    def print_real(self, term: Term) -> Piece:
        inner = self.piece(term.args[0])
        return Piece(self.squared(inner.text)) if inner.level == Level.COMPARISON else inner

    def print_abs(self, term: Term) -> Piece:
        return Piece(self.bars(self(term.args[0])))

    def print_subtract(self, term: Term) -> Piece:
        left, right = self.at(Level.SUM, term.args[0]), self.at(Level.PRODUCT, term.args[1])
        return Piece(f"{left} {self.minus} {right}", Level.SUM)

    # Arrays

    def print_matmul(self, term: Term) -> Piece:
        left, right = term.args
        if len(left.shape) == len(right.shape) == 1:
            return Piece(self.dot.join(self.at(Level.POWER, x) for x in term.args), Level.PRODUCT)
        return Piece(
            self.at(Level.MATMUL, left) + self.gap + self.at(Level.POWER, right), Level.MATMUL
        )

    def print_transpose(self, term: Term) -> Piece:
        if len(term.shape) < 2:
            return self.piece(term.args[0])
        return self.transposed(term.args[0]) if swaps_last_two(term) else self.call(term)

    def print_reshape(self, term: Term) -> Piece:
        [x] = term.args
        if term.is_scalar or new_axes(term.shape, x.shape):  # as keepdims goes unsaid
            return self.piece(x)
        if key := new_axes(x.shape, term.shape):
            return Piece(self.at(Level.ATOM, x) + self._index(key, []))
        return self._applied("reshape", [self(x), self.words(str(term.shape))])

    def print_broadcast_to(self, term: Term) -> Piece:
        [x] = term.args
        if term.is_scalar or x == terms.ZERO:
            return self.piece(x)
        if x == terms.ONE:
            return self._applied("ones", [*map(str, term.shape)])
        return self._applied("broadcast", [self(x), self.words(str(term.shape))])

    def _index(self, key: Any, arrays: Any) -> str:
        printed = [self(x) for x in arrays]
        parts = [x if x in printed else self.words(x) for x in subscript(key, printed)]
        return self.squared(", ".join(parts))

    def print_index(self, term: Term) -> Piece:
        x, *arrays = term.args
        return Piece(self.at(Level.ATOM, x) + self._index(term.settings["key"], arrays))

    def print_scatter(self, term: Term) -> Piece:
        values, *arrays = term.args
        place = self.words("at=") + self._index(term.settings["key"], arrays)
        return self._applied("scatter", [self(values), place])

    def print_put(self, term: Term) -> Piece:
        x, values, *arrays = term.args
        place = self.words("at=") + self._index(term.settings["key"], arrays)
        return self._applied("put", [self(x), self(values), place])

    def print_einsum(self, term: Term) -> Piece:
        spec = f"{','.join(term.settings['terms'])}->{term.settings['result']}"
        return self._applied("einsum", [self.words(f'"{spec}"'), *map(self, term.args)])

    def print_custom_backward(self, term: Term) -> Piece:
        cache = self.words("cache of ") + self(term.settings["of"])
        piece = self._applied(f"{term.value.name}_backward", [self(term.args[0]), cache])
        place = self.squared(str(term.settings["position"]))
        return Piece(piece.text + place) if term.settings["inputs"] > 1 else piece

    def _applied(self, name: str, arguments: list[str]) -> Piece:
        listed = ", ".join(_shortened(arguments, self.dots))
        return Piece(self.function(name) + self.bracketed(listed))

    def call(self, term: Term) -> Piece:
        kind, args, settings = term.kind, term.args, dict(term.settings)
        if kind == "logical_not" and args[0].kind in _OPPOSITES:
            kind, args = _OPPOSITES[args[0].kind], args[0].args
        if kind in self.relations:
            parts = [self.at(Level.SUM, terms.thin(x)) for x in args]
            if len(args) == 1:
                return Piece(self.relations[kind] + self.at(Level.ATOM, args[0]), Level.COMPARISON)
            return Piece(f" {self.relations[kind]} ".join(parts), Level.COMPARISON)
        arguments = [self(x) for x in args[: 2 if kind.endswith("_of_sigmoid") else None]]
        for position, value in settings.get("fixed", {}).items():
            arguments.insert(position, self.words(_brief(value)))
        settings |= settings.get("options", {})
        if kind in ("conv", "unfold"):
            arguments = arguments[: 1 if kind == "unfold" else None]
            settings |= settings["window"]._asdict() | ({"size": None} if kind == "conv" else {})
        if kind == "first_max":
            kind, settings = "max", {"axis": 0}
        if "axis" in term.settings and len(args) == 1 and kind != "call":
            settings["axis"] = reduced_axes(term)
        spoken = [
            f"{k}={_brief(x)}" for k, x in settings.items() if k not in _UNSPOKEN and x is not None
        ]
        arguments += [self.words(setting) for setting in spoken if setting not in _DEFAULTS]
        name = term.value.name if kind == "call" else _FUNCTIONS.get(kind, kind)
        return self._applied(name, arguments)


def _brief(value: object) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= 40 else f"<{type(value).__name__}>"
