"""Terms as mathematics, in plain Unicode text."""

import re
from fractions import Fraction
from itertools import groupby
from typing import Any

import numpy as np

from tinygrad_edu.equations import printing, terms
from tinygrad_edu.equations.printing import Level, Piece, Printer, above_and_below, new_axes
from tinygrad_edu.equations.terms import Term
from tinygrad_edu.op import Shape

RELATIONS = {
    "equal": "=", "not_equal": "≠", "less": "<", "greater_equal": "≥", "greater": ">",
    "less_equal": "≤", "logical_and": "∧", "logical_or": "∨", "logical_not": "¬",
}  # fmt: skip
_BROADCASTING = {*terms.ARITHMETIC, *RELATIONS, "Real", "Mask", "where", "power", "broadcast_to"}
_OPPOSITES = dict(zip("=≠<≥>≤", "≠=≥<≤>", strict=True))
_FUNCTIONS = {
    "sigmoid": "σ", "normal_cdf": "Φ", "at_least": "max", "at_most": "min", "maximum": "max",
    "minimum": "min", "first_max": "max", "binary_cross_entropy_of_sigmoid": "binary_cross_entropy",
}  # fmt: skip
_DEFAULTS = r"ddof=0|groups=1|(stride|dilation)=\(1, 1\)|padding=[(), 0]*|\w+=None"
_UNSPOKEN = ("shape", "classes", "window")
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_DIGITS = 6
_LONGEST_LIST = 8


def visible(text: str) -> str:
    """`text` on one line, with a line break or other control character as Python writes it."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _shortened(items: list[str], dots: str) -> list[str]:
    """Only the ends of a long run of items that differ in nothing but numbers that count along."""
    kept = []
    for _, group in groupby(items, lambda item: re.sub(r"\d+", "#", item)):
        run = list(group)
        if len(run) >= _LONGEST_LIST:
            numbers = [[*map(float, re.findall(r"\d+", item))] for item in run]
            if np.diff(numbers, axis=0).any() and not np.diff(numbers, 2, axis=0).any():
                run = [*run[:2], dots, run[-1]]
        kept += run
    return kept


def _lines_up(term: Term) -> bool:
    """Whether its operands are broadcast against each other."""
    return term.kind in _BROADCASTING or bool(getattr(term.value, "elementwise", False))


def _evident_rank(term: Term) -> int:
    """The number of axes that a reader can count, whatever `keepdims` is."""
    if _lines_up(term) and term.kind != "broadcast_to":
        return max(map(_evident_rank, term.args))
    return 0 if "keepdims" in term.settings else len(term.shape)


def _plainer(term: Term, beside: int) -> Term:
    """Drops `keepdims` where it is as a reader assumes.

    That is: a sum that meets an array of `beside` axes lines up with the axes that it came from,
    and any other loses the axes that it is taken along.
    """
    settings, rank = dict(term.settings), len(term.shape)
    if "keepdims" in settings:
        leading = settings["axis"] in (0, tuple(range(len(term.args[0].shape) - rank)))
        assumed = beside >= rank if settings["keepdims"] else beside <= rank or leading
        if assumed or term.is_scalar:
            del settings["keepdims"]
    inside = max(beside, _evident_rank(term)) if _lines_up(term) else 0
    args = [_plainer(x, inside) for x in term.args]
    return Term(term.kind, args, term.shape, term.value, settings) if args else term


def as_read(term: Term, shape: Shape) -> Term:
    """The right side of an equation for an array of that shape, ready to print."""
    return _plainer(terms.full(term, shape), len(shape))


class Text(Printer):
    """The layout of the mathematics. A subclass changes only how each symbol is set."""

    minus, dots, gap = "−", "…", " "

    def line(self, name: Term, term: Term) -> str:
        return f"{self(name)} = {self(as_read(term, name.shape))}"

    # Symbols

    def name(self, term: Term) -> Piece:
        """A name such as `0.weight` or `x + 1` needs brackets where it could be read as several."""
        level = Level.PRODUCT if re.search(r"^\d|[\s*/]", term.value) else Level.ATOM
        return Piece(visible(term.value), Level.SUM if re.search("[-+−]", term.value) else level)

    def words(self, text: str) -> str:
        return visible(text)

    def function(self, name: str) -> str:
        return visible(name)

    def operator(self, symbol: str) -> str:
        return f" {symbol} "

    def numeral(self, text: str) -> str:
        return text.replace("-", self.minus)

    def setting(self, value: Any) -> str:
        text = " ".join(repr(value).split())
        return self.words(text if len(text) <= 40 else f"<{type(value).__name__}>")

    def fraction(self, above: Piece, below: Piece, slash: str) -> Piece:
        text = self.at(Level.PRODUCT, above) + slash + self.at(Level.POWER, below)
        return Piece(text, Level.PRODUCT)

    def root(self, base: Term) -> Piece:
        return Piece(f"√{self.at(Level.ATOM, base)}", Level.POWER)

    def to_the(self, base: Term, exponent: Piece) -> Piece:
        if re.fullmatch("[0-9]+|ᵀ", exponent.text):
            raised = exponent.text.translate(_SUPERSCRIPTS)
        else:
            raised = f"^{self.at(Level.ATOM, exponent)}"
        return Piece(self.at(Level.ATOM, base) + raised, Level.POWER)

    # Arithmetic

    def constant(self, term: Term) -> Piece:
        value = np.asarray(term.value)
        if value.ndim == 0 and value.dtype != bool and np.isfinite(value):
            return self.piece(terms.number(value.item()))
        text = str(value.tolist()) if value.size <= 12 else f"constant{value.shape}"
        return Piece(self.words(text.replace("-", "−")))

    def real(self, term: Term) -> Piece:
        inner = self.piece(term.args[0])
        condition = inner.level == Level.COMPARISON
        return Piece(self.bracketed(inner.text, "[", "]")) if condition else inner

    def signed_addends(self, term: Term) -> list[str]:
        first, *rest = super().signed_addends(term)
        return [first, *_shortened([f"+ {first}", *rest], f"+ {self.dots}")[1:]]

    def _coefficient(self, scale: Fraction, sizes: list[Term]) -> Piece:
        """1, 2, 1/m or 1/√8."""
        sides = []
        numbers, symbols = printing.ratio(scale, _DIGITS), above_and_below(sizes)
        for digits, factors in zip(numbers, symbols, strict=True):
            parts = [self.numeral(digits)] * (digits != "1" or not factors) + [*map(self, factors)]
            joint = self.operator("·") if any(x[0].isdigit() for x in parts[1:]) else ""
            sides.append(Piece(joint.join(parts), Level.MATMUL if parts[1:] else Level.ATOM))
        return sides[0] if sides[1].text == "1" else self.fraction(sides[0], sides[1], "/")

    def _multiplied(self, factors: list[Term]) -> Piece:
        column, row = factors[0], factors[-1]
        if len(factors) == 1:
            return self.piece(column)
        row = row.args[0] if row.kind == "reshape" and row.shape[:1] == (1,) else row
        upright = column.kind == "reshape" and column.shape == (*column.args[0].shape[:1], 1)
        if len(factors) == 2 and upright and len(column.args[0].shape) == len(row.shape) == 1:
            outer = self.at(Level.POWER, column.args[0]), self.to_the(row, Piece("ᵀ")).text
            return Piece(self.gap.join(outer), Level.MATMUL)  # u[:, None] ⊙ v is u vᵀ
        arrays = [x for x in factors if not x.is_scalar]
        level = Level.POWER if len(arrays) > 1 else Level.MATMUL
        parts = [self.at(Level.POWER, x) for x in factors if x.is_scalar]
        parts += [self.operator("⊙").join(self.at(level, x) for x in arrays)] * bool(arrays)
        return Piece(self.gap.join(parts), Level.PRODUCT)

    def product(self, term: Term) -> Piece:
        scale, factors = terms.factors_of(term)
        piece = self._coefficient(abs(scale), [x for x in factors if not x.size])
        shown = [x for x in factors if x.size and not (x.is_scalar and terms.thin(x) == terms.ONE)]
        above, below = above_and_below(shown)
        front = self.at(Level.MATMUL, piece)
        if above:
            piece, front = self._multiplied(above), "" if front == "1" else front + self.gap
        elif below:
            piece, front = Piece(front), ""
        else:
            front = ""
        if below:
            piece = self.fraction(piece, self._multiplied(below), " / ")
        if front:
            piece = Piece(front + self.at(Level.PRODUCT, piece), Level.PRODUCT)
        return Piece(self.minus + self.at(Level.PRODUCT, piece), Level.SUM) if scale < 0 else piece

    def raised(self, term: Term) -> Piece:
        [base], exponent = term.args, term.value
        if exponent.denominator == 2:
            halves = Piece(f"{exponent.numerator}/2", Level.PRODUCT)
            return self.root(base) if exponent.numerator == 1 else self.to_the(base, halves)
        return self.to_the(base, self.piece(terms.number(exponent)))

    # Arrays

    def matmul(self, term: Term) -> Piece:
        left, right = term.args
        if len(left.shape) == len(right.shape) == 1:
            sides = (self.at(Level.POWER, x) for x in term.args)
            return Piece(self.operator("·").join(sides), Level.PRODUCT)
        text = self.at(Level.MATMUL, left) + self.gap + self.at(Level.POWER, right)
        return Piece(text, Level.MATMUL)

    def transpose(self, term: Term) -> Piece:
        swaps = printing.swaps_last_two(term)
        return self.to_the(term.args[0], Piece("ᵀ")) if swaps else self.call(term)

    def reshape(self, term: Term) -> Piece:
        [x] = term.args
        if term.is_scalar or term.shape == x.shape:
            return self.piece(x)
        if new_axes(term.shape, x.shape):
            return self._applied("squeeze", self(x))
        if key := new_axes(x.shape, term.shape):
            return Piece(self.at(Level.ATOM, x) + self.subscript(key))
        return self._applied("reshape", self(x), str(term.shape))

    def broadcast(self, term: Term) -> Piece:
        [x] = term.args
        if term.is_scalar or x == terms.ZERO:
            return self.piece(x)
        if x == terms.ONE:
            return self._applied("ones", *map(str, term.shape))
        return self._applied("broadcast", self(x), str(term.shape))

    def index(self, term: Term) -> Piece:
        x, *arrays = term.args
        return Piece(self.at(Level.ATOM, x) + self.subscript(term.settings["key"], arrays))

    def rule(self, term: Term) -> Piece:
        cache, position = self.words("cache of ") + self(term.args[1]), printing.position_in(term)
        piece = self._applied(f"{term.value.name}_backward", self(term.args[0]), cache)
        return piece if position is None else Piece(piece.text + self.subscript((position,)))

    def _applied(self, name: str, *arguments: str) -> Piece:
        listed = ", ".join(_shortened(list(arguments), self.dots))
        return Piece(self.function(name) + self.bracketed(listed))

    def _relation(self, symbol: str, args: tuple[Term, ...]) -> Piece:
        if symbol == "¬" and RELATIONS.get(args[0].kind) in _OPPOSITES:
            symbol, args = _OPPOSITES[RELATIONS[args[0].kind]], args[0].args
        parts = [self.at(Level.SUM if args[1:] else Level.ATOM, terms.thin(x)) for x in args]
        text = self.operator(symbol).join(parts if args[1:] else ["", *parts])
        return Piece(text.lstrip(), Level.COMPARISON)

    def call(self, term: Term) -> Piece:
        kind, args = term.kind, term.args
        if kind in RELATIONS:
            return self._relation(RELATIONS[kind], args)
        if kind == "abs":
            return Piece(self.bracketed(self(args[0]), "|", "|"))
        if kind == "power":
            return self.to_the(args[0], self.piece(args[1]))
        shown = args[: {"binary_cross_entropy_of_sigmoid": 2, "unfold": 1}.get(kind)]
        arguments, settings = self.arguments(term, [*map(self, shown)], self.words("at="))
        if kind in ("conv", "unfold"):
            settings |= settings["window"]._asdict() | ({"size": None} if kind == "conv" else {})
        for key, value in ({"axis": 0} if kind == "first_max" else settings).items():
            if key not in _UNSPOKEN and not re.fullmatch(_DEFAULTS, f"{key}={value}"):
                arguments.append(self.words(f"{key}=") + self.setting(value))
        name = term.value.name if kind == "Call" else _FUNCTIONS.get(kind, kind)
        return self._applied(name, *arguments)
