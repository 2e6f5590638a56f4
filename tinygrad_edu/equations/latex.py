"""Terms as LaTeX that amsmath, MathJax and KaTeX all accept."""

import re
import unicodedata
from itertools import groupby
from typing import ClassVar

from tinygrad_edu.equations import terms
from tinygrad_edu.equations.printing import Level, Piece
from tinygrad_edu.equations.terms import Term
from tinygrad_edu.equations.text import Text, level_of

_WIDTH = 64  # characters of plain text that fill a line

_GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ",
        "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma "  # noqa: SIM905
        "tau upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split(),
        strict=True,
    )
)
_COURSE = re.compile(rf"(d?)([A-Za-z{''.join(_GREEK)}])([0-9]*)")
# MathJax expands no macro inside \text, so these are set as mathematics.
_SYMBOLS = {
    **{letter: f"\\{name} " for letter, name in _GREEK.items()},
    **{character: f"\\{character}" for character in "_{}#%&$"},
    **{character: f"{{{character}}}" for character in "<>|"},
    "\\": r"{\backslash}", "^": r"{{}^{\wedge}}", "~": r"{\sim}", '"': r'\texttt{"}',
    "−": "{-}", "′": r"{{}^{\prime}}", "…": r"\dots ", "∂": r"\partial ", "²": "{{}^{2}}",
}  # fmt: skip


def escaped(text: str, font: str = "text") -> str:
    """Mathematics that shows `text` as it was typed."""
    text = "".join(c if c.isprintable() else " " for c in text)
    return "".join(
        "".join(_SYMBOLS[c] for c in run) if special else f"\\{font}{{{_unjoined(''.join(run))}}}"
        for special, run in groupby(text, _SYMBOLS.__contains__)
    )


def _unjoined(run: str) -> str:
    """TeX would make one dash of two hyphens."""
    return re.sub(r"(?<=-)(?=-)|(?<=[!?`])(?=`)|(?<=')(?=')", "{}", run)


def _name(text: str) -> str:
    """W1 as the course's W^{[1]}, h2 as h_2, and a longer name as it stands."""
    parts = _COURSE.fullmatch(text)
    if parts is None:
        return escaped(text, "textit")
    d, letter, digits = parts.groups()
    stem = d + _SYMBOLS.get(letter, letter)
    if not digits:
        return stem
    return f"{stem}^{{[{digits}]}}" if letter in "WZAbza" else f"{stem}_{{{digits}}}"


class Latex(Text):
    """The same layout as Text, in LaTeX's symbols."""

    minus, dots, times, dot, gap = "-", r"\dots", r" \odot ", r" \cdot ", r"\:"
    relations: ClassVar[dict[str, str]] = {
        kind: {
            "≠": r"\ne",
            "≤": r"\le",
            "≥": r"\ge",
            "∧": r"\land",
            "∨": r"\lor",
            "¬": r"\lnot ",
        }.get(symbol, symbol)
        for kind, symbol in Text.relations.items()
    }

    def line(self, name: Term, term: Term) -> str:
        """A row of an `align`, or several if it is a long sum."""
        term = terms.full(term, name.shape)
        scalar, rest = terms.split_scalar(term) if term.shape else (terms.ONE, term)
        plain = Text(self._counts)
        if rest.kind != "+" or len(plain(term)) <= _WIDTH:
            return f"{self(name)} &= {self(term)}"
        rows, width = [""], 0
        for addend, text in zip(
            self.signed_addends(rest), plain.signed_addends(rest), strict=False
        ):
            if width and width + len(text) > _WIDTH:
                rows, width = [*rows, ""], 0
            rows[-1] += f"{addend} "
            width += len(text) + 1
        body = "\\\\\n&\\qquad ".join(rows)
        front = "-" if scalar == terms.MINUS_ONE else self.at(Level.SUM, scalar)
        body = body if scalar == terms.ONE else rf"{front} \bigl({body}\bigr)"
        return f"{self(name)} &= {body}"

    def print_name(self, term: Term) -> Piece:
        return Piece(_name(term.value), level_of(term.value))

    def words(self, text: str) -> str:
        return text if re.fullmatch(r"[0-9(), ]*", text) else escaped(text)

    def function(self, name: str) -> str:
        if name in ("tanh", "exp", "log", "sin", "cos", "tan", "max", "min"):
            return f"\\{name}"
        if re.fullmatch(r"[A-Za-z0-9_]+", name):
            return r"\operatorname{" + name.replace("_", r"\_") + "}"
        return _SYMBOLS.get(name) or rf"\mathop{{{escaped(name)}}}\nolimits"

    def numeral(self, text: str) -> str:
        digits, _, exponent = text.partition("e")
        if not exponent:
            return digits
        return ("" if digits == "1" else rf"{digits}\cdot ") + f"10^{{{exponent}}}"

    def _enclosed(self, text: str, left: str, right: str) -> str:
        tall = r"\frac" in text
        return rf"\left{left}{text}\right{right}" if tall else f"{left}{text}{right}"

    def bracketed(self, text: str) -> str:
        return self._enclosed(text, "(", ")")

    def squared(self, text: str) -> str:
        return self._enclosed(text, "[", "]")

    def bars(self, text: str) -> str:
        return rf"\left|{text}\right|"

    def fraction(self, above: str, below: str, several_below: bool) -> Piece:
        return Piece(rf"\frac{{{above}}}{{{below}}}", Level.POWER)

    def quotient(self, above: Piece, below: Piece) -> Piece:
        return self.fraction(above.text, below.text, False)

    def root(self, base: Term) -> Piece:
        return Piece(rf"\sqrt{{{self(base)}}}", Level.POWER)

    def to_the(self, base: Term, exponent: Piece) -> Piece:
        text = self.at(Level.ATOM, base)
        text = self.bracketed(text) if text.endswith("]}") else text
        return Piece(f"{text}^{{{exponent.text}}}", Level.POWER)

    def transposed(self, base: Term) -> Piece:
        if base.kind == "name" and self(base).endswith("]}") and _COURSE.fullmatch(base.value):
            return Piece(rf"{self(base)[:-1]}\top}}", Level.POWER)
        return self.to_the(base, Piece(r"\top"))


def stand_ins(body: str) -> str:
    """Lets pdflatex, which would stop at a script that it has no font for, show code points."""
    definitions = [
        rf"  \expandafter\def\csname u8:\detokenize{{{c}}}\endcsname{{[U+{ord(c):04X}]}}"
        for c in sorted(set(body))
        if not c.isascii() and not _is_accented_latin(c)
    ]
    lines = [r"\ifdefined\CJK\else % unused by XeLaTeX and LuaLaTeX", *definitions, "\\fi\n"]
    return "\n".join(lines) if definitions else ""


def _is_accented_latin(character: str) -> bool:
    return ord(character) < 0x100 and len(unicodedata.normalize("NFD", character)) == 2
