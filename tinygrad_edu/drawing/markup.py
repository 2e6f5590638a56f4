"""The colours, and Graphviz's table labels built so that text stays text."""

import html
from collections.abc import Iterable
from typing import NamedTuple

INK, FAINT, PAPER = "#1c2430", "#5a6472", "#ffffff"
BACKWARD, BACKWARD_INK, BACKWARD_PAPER, BACKWARD_FRAME = "#d55e00", "#8f3a00", "#fff1e5", "#f3b183"
FONT, FONT_SIZE = "Helvetica", 14


class Colours(NamedTuple):
    paper: str
    ink: str


# Grey, yellow and blue stay apart in every common colour blindness. Trouble is also put in words.
KINDS = {
    "input": Colours("#d4d4d4", INK),
    "parameter": Colours("#f7dc5c", INK),
    "result": Colours("#8ecbf5", INK),
    "cost": Colours("#0b4f86", PAPER),
}
TROUBLES = {
    "nan": Colours("#c8102e", PAPER),
    "dead": Colours("#000000", PAPER),
    "extreme": Colours("#6a3fc8", PAPER),
}


def visible(text: str) -> str:
    """`text` with what cannot be seen, such as a newline, spelt as Python spells it."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def span(text: str, colour: str = INK, size: int = FONT_SIZE, bold: bool = False) -> str:
    """The only way for text to enter a label."""
    # Graphviz expands \N and its like even in tables, and rejects an empty element.
    safe = html.escape(visible(text)).replace("\\", "\\\\") or " "
    return f'<font color="{colour}" point-size="{size}">{f"<b>{safe}</b>" if bold else safe}</font>'


def wrapped(formula: str, width: int, most: int = 5) -> list[str]:
    """`formula` in lines of about `width`, broken between terms where it can be."""
    if len(formula) <= width + 6:
        return [formula] if formula else []
    lines, indent = [], ""
    while len(formula) > width + 6 and len(lines) < most - 1:
        cut = _best_break(formula, width)
        lines.append(indent + formula[:cut])
        formula, indent = formula[cut:].removeprefix(" "), "     "
    return [*lines, indent + (formula if len(formula) <= width + 6 else formula[:width] + " …")]


def _best_break(formula: str, width: int) -> int:
    """The last space in reach that is in fewest brackets, and before a sign if possible."""
    depth, breaks = 0, []
    for at, c in enumerate(formula[: width + 6]):
        depth += (c in "([") - (c in ")]")
        if c == " " and at >= width // 3 and formula[at - 1] != "=":
            breaks.append((formula[at + 1] in "+−⊙/" or formula[at - 1] == ",", -depth, at))
    return max(breaks)[2] if breaks else width


def stacked(spans: Iterable[str]) -> str:
    """One span to a line, flush left."""
    return "".join(f'{line}<br align="left"/>' for line in spans) or span("")


def cell(content: str, **attributes: object) -> str:
    if "id" in attributes:  # Graphviz keeps a cell's id only if it has a tooltip
        attributes["tooltip"] = " "
    return f"<td{_attributes(attributes)}>{content}</td>"


def table(rows: Iterable[str], **attributes: object) -> str:
    plain = {"border": 0, "cellborder": 0, "cellspacing": 0, "cellpadding": 0}
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f"<table{_attributes(plain | attributes)}>{body}</table>"


def rounded(content: str, colour: str) -> str:
    return table([cell(content)], bgcolor=colour, style="rounded", cellpadding=4)


def _attributes(attributes: dict[str, object]) -> str:
    return "".join(f' {key}="{value}"' for key, value in attributes.items())
