"""Terms as LaTeX that amsmath, MathJax and KaTeX all accept."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby

from tinygrad_edu.equations.printing import Level, Piece
from tinygrad_edu.equations.terms import Term
from tinygrad_edu.equations.text import Text, as_read, visible

_PAGE = 62  # characters that fill a line of an article
_LONGEST_ROW = 1000  # characters of code
_BREAKS = {" + ": 0, " - ": 0, " / ": 1, r" \odot ": 1, r"\:": 2, ", ": 2}

_GREEK = {
    letter: unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
# MathJax expands no macro inside \text, so these are set as mathematics.
_SYMBOLS = {
    **{c: f"\\{name.lower() if c.islower() else name.title()} " for c, name in _GREEK.items()},
    **{c: f"\\{c}" for c in "_{}#%&$"},
    **{c: f"{{{c}}}" for c in "<>|"},
    "\\": r"{\backslash}", "^": r"{{}^{\wedge}}", "~": r"{\sim}", '"': r'\texttt{"}',
    "−": "{-}", "′": r"{{}^{\prime}}", "…": r"\dots ", "∂": r"\partial ", "²": "{{}^{2}}",
}  # fmt: skip
_OPERATORS = {
    "⊙": r"\odot", "·": r"\cdot", "≠": r"\ne", "≤": r"\le", "≥": r"\ge", "∧": r"\land",
    "∨": r"\lor", "¬": r"\lnot",
}  # fmt: skip
_COURSE = re.compile(rf"(d?)([A-Za-z{''.join(_GREEK)}])([0-9]*)")


def escaped(text: str, font: str = "text") -> str:
    """Mathematics that shows `text` as it was typed."""
    parts = []
    for special, run in groupby(visible(text), _SYMBOLS.__contains__):
        if special:
            parts += [_SYMBOLS[c] for c in run]
        else:  # TeX would make one dash of two hyphens, and so on
            pieces = re.split(r"(?<=[-!?`'])(?=[-`'])", "".join(run))
            parts += [f"\\{font}{{{piece}}}" for piece in pieces]
    return "".join(parts)


def stand_ins(body: str) -> str:
    """Lets pdflatex, which would stop at a script that it has no font for, show code points."""
    definitions = [
        rf"  \expandafter\def\csname u8:\detokenize{{{c}}}\endcsname{{[U+{ord(c):04X}]}}"
        for c in sorted(set(body))
        if ord(c) > 0xFF or not unicodedata.normalize("NFD", c)[0].isascii()
    ]
    lines = [r"\ifdefined\CJK\else % unused by XeLaTeX and LuaLaTeX", *definitions, "\\fi\n"]
    return "\n".join(lines) if definitions else ""


def _width(code: str) -> int:
    """Roughly, in characters. A fraction counts as both of its parts."""
    return len(re.sub(r"\\[A-Za-z]+|[\\{}^_\[\]]", "", code))


def _breaks(code: str) -> Iterator[tuple[int, int]]:
    """Each place outside braces where a row could end, after how much that is to be avoided."""
    braces = brackets = 0
    for token in re.finditer(r" [-+] | \\odot | / |\\.|, |.", code):
        braces += (token[0] == "{") - (token[0] == "}")
        brackets += (token[0] in "([") - (token[0] in ")]")
        if token[0] in _BREAKS and not braces:
            yield 3 * brackets + _BREAKS[token[0]], token.start() + (token[0] == ", ")


def _rows(code: str, width: int) -> Iterator[str]:
    start, breaks = 0, list(_breaks(code))
    while _width(code[start : start + _LONGEST_ROW]) > width:
        near = [x for x in breaks if start < x[1] < start + _LONGEST_ROW]
        late = [x for x in near if _width(code[start : x[1]]) >= width // 3]
        fitting = [x for x in late if _width(code[start : x[1]]) <= width] or late[:1]
        if not fitting:
            break
        end = min(reversed(fitting), key=lambda x: x[0])[1]
        yield code[start:end]
        start = end
    yield code[start:]


class Latex(Text):
    """The same layout as Text, in LaTeX's symbols. `longest` is the longest name on the left."""

    minus, dots, gap = "-", r"\dots", r"\:"

    def __init__(self, longest: int) -> None:
        self.width = max(_PAGE - longest, _PAGE // 2)

    def line(self, name: Term, term: Term, remark: str = "") -> str:
        """A row of an `align`, or several if it is long."""
        code = self(as_read(term, name.shape)) + rf" \qquad {{{remark}}}" * bool(remark)
        return f"{self(name)} &= " + " \\\\\n&\\quad ".join(_rows(code, self.width))

    def name(self, term: Term) -> Piece:
        """W1 as the course's W^{[1]}, h2 as h_2, and a longer name as it stands."""
        if (parts := _COURSE.fullmatch(term.value)) is None:
            return Piece(escaped(term.value, "textit"), super().name(term).level)
        d, letter, digits = parts.groups()
        number = f"^{{[{digits}]}}" if letter in "WZAbza" else f"_{{{digits}}}"
        return Piece(d + _SYMBOLS.get(letter, letter) + number * bool(digits))

    def words(self, text: str) -> str:
        return escaped(text)

    def function(self, name: str) -> str:
        if re.fullmatch(r"[A-Za-z0-9_]+", name):
            return r"\operatorname{" + name.replace("_", r"\_") + "}"
        return _SYMBOLS.get(name) or rf"\mathop{{{escaped(name)}}}\nolimits"

    def operator(self, symbol: str) -> str:
        return f" {_OPERATORS.get(symbol, symbol)} "

    def numeral(self, text: str) -> str:
        digits, _, exponent = text.partition("e")
        front = "" if digits == "1" else rf"{digits}\cdot "
        return f"{{{front}10^{{{exponent}}}}}" if exponent else digits

    def bracketed(self, text: str, left: str = "(", right: str = ")") -> str:
        size = r"\Big" if r"\frac" in text else r"\big" if left == "|" else ""
        # Not \left and \right, between which a row cannot end.
        return f"{size}l{left}{text}{size}r{right}" if size else f"{left}{text}{right}"

    def fraction(self, above: Piece, below: Piece, slash: str) -> Piece:
        if max(_width(above.text), _width(below.text)) > self.width - 10:
            return super().fraction(above, below, slash)
        return Piece(rf"\frac{{{above.text}}}{{{below.text}}}", Level.POWER)

    def root(self, base: Term) -> Piece:
        return Piece(rf"\sqrt{{{self(base)}}}", Level.POWER)

    def to_the(self, base: Term, exponent: Piece) -> Piece:
        text = self.at(Level.ATOM, base)
        has_layer = re.search(r"\^\{\[\d+\]\}$", text)
        if exponent.text == "ᵀ":
            return Piece(rf"{text[:-1]}\top}}" if has_layer else rf"{text}^{{\top}}", Level.POWER)
        text = self.bracketed(text) if has_layer else text
        return Piece(f"{text}^{{{exponent.text}}}", Level.POWER)
