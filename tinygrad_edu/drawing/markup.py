"""Graphviz's table labels, built so that text stays text."""

import html
from collections.abc import Iterable

from tinygrad_edu.drawing import palette
from tinygrad_edu.equations.text import visible

FONT, FONT_SIZE, LINE_HEIGHT, PADDING = "Arial,Liberation Sans,sans-serif", 14, 19, 5
_LONGEST_SPAN = 200
_SLACK = 8  # characters that a line may run over, to end at a better place
_BREAKS = {"+": 2, "−": 2, "=": 2, "/": 1, "⊙": 1, "←": 1}


def span(text: str, colour: str = palette.INK, size: int = FONT_SIZE, bold: bool = False) -> str:
    """The only way for text to enter a label."""
    text = text if len(text) <= _LONGEST_SPAN else text[:_LONGEST_SPAN] + "…"
    # Graphviz expands \N and its like even in tables, and rejects an empty element.
    safe = html.escape(visible(text)).replace("\\", "\\\\") or " "
    return f'<font color="{colour}" point-size="{size}">{f"<b>{safe}</b>" if bold else safe}</font>'


def wrapped(formula: str, width: int, most: int = 5) -> list[str]:
    """`formula` in at most `most` lines of about `width`, broken between terms."""
    lines: list[str] = []
    while len(formula) > width + _SLACK and (cut := _best_break(formula, width)):
        if len(lines) == most - 1:
            formula = formula[:cut] + " …"
            break
        lines.append(formula[:cut])
        formula = formula[cut + 1 :]
    return [" " * 5 * (n > 0) + line for n, line in enumerate([*lines, formula]) if line]


def _best_break(formula: str, width: int) -> int:
    """The space that is in fewest brackets and before a sign, or 0 if there is none to use."""
    depth = 0
    breaks: list[tuple[int, int]] = []
    for at, c in enumerate(formula[:-_SLACK]):
        if breaks and at >= width + _SLACK:
            break
        depth += (c in "([") - (c in ")]")
        if c == " " and at >= width // 2 and formula[at - 1] != "=":
            breaks.append((_BREAKS.get(formula[at + 1], 0) - 2 * depth, at))
    return max(breaks)[1] if breaks else 0


def stacked(spans: Iterable[str], align: str = "left") -> list[str]:
    """A row for each span. The rows set the spacing, so that it is the same in every font."""
    return [cell(line, align=align, height=LINE_HEIGHT) for line in spans]


def cell(content: str, **attributes: object) -> str:
    if "id" in attributes:  # Graphviz keeps a cell's id only if it has a tooltip
        attributes["tooltip"] = " "
    return f"<td{_attributes(attributes)}>{content}</td>"


def table(rows: Iterable[str], **attributes: object) -> str:
    plain = {"border": 0, "cellborder": 0, "cellspacing": 0, "cellpadding": 0}
    body = "".join(f"<tr>{row}</tr>" for row in rows) or f"<tr>{cell(span(''))}</tr>"
    return f"<table{_attributes(plain | attributes)}>{body}</table>"


def panel(rows: Iterable[str], colour: str, padding: int = PADDING, **attributes: object) -> str:
    """`rows` on a rounded patch of colour."""
    inner = cell(table(rows), cellpadding=padding, **attributes)
    return table([inner], bgcolor=colour, style="rounded")


def badge(kind: str, text: str) -> str:
    """A row that names some trouble."""
    paper, ink = palette.TROUBLES[kind]
    return cell(panel([cell(span(text, ink, bold=True))], paper, 3))


def _attributes(attributes: dict[str, object]) -> str:
    return "".join(f' {key}="{value}"' for key, value in attributes.items())
