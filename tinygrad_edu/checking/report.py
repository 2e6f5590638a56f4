"""What gradcheck found, as data, as text and as HTML."""

import html
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tinygrad_edu.op import Shape


class Finding(NamedTuple):
    """One fault. `cause` is a fixed word for its kind, and `message` says what to change.

    `input` names the input concerned and `op` the op, where the fault was traced to one.
    """

    input: str | None
    cause: str
    message: str
    op: str | None = None


class Row(NamedTuple):
    """The result for one input or parameter.

    verdict     "ok", "wrong" or "unjudged"
    difference  ‖g − n‖ / (‖g‖ + ‖n‖) for this input alone, or NaN if there is no comparing them
    unjudged    the number of its elements that could not be judged
    worst       the index of its worst element, where backward gave `claimed` for `measured`
    """

    name: str
    shape: Shape
    verdict: str
    difference: float
    unjudged: int = 0
    worst: tuple[int, ...] | None = None
    claimed: float = math.nan
    measured: float = math.nan
    note: str = ""

    def _remark(self) -> str:
        remarks = [self.note] * bool(self.note)
        if self.worst is not None:
            where = f"worst at {list(self.worst)}: " if self.worst else ""
            digits = next(
                (n for n in range(4, 9) if f"{self.claimed:.{n}g}" != f"{self.measured:.{n}g}"), 4
            )
            should = "" if math.isnan(self.measured) else f", should be {self.measured:.{digits}g}"
            remarks.insert(0, f"{where}{self.claimed + 0:.{digits}g}{should}")
        return "; ".join(remarks)


MAX_ROWS, MAX_FINDINGS = 20, 8


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `gradcheck`. Print it for a table and the causes.

    `difference` is ‖g − n‖ / (‖g‖ + ‖n‖) over all inputs, for the gradient g from backward and n
    from finite differences. It is exact for small inputs that fail, and otherwise an estimate.
    """

    rows: tuple[Row, ...]
    findings: tuple[Finding, ...]
    difference: float

    @property
    def verdict(self) -> str:
        """One of "ok", "wrong" and, if nothing could be judged, "unjudged"."""
        if any(finding.cause != "unjudged" for finding in self.findings):
            return "wrong"
        return "unjudged" if self.findings else "ok"

    @property
    def ok(self) -> bool:
        """Whether something was judged, and nothing found wrong."""
        return self.verdict == "ok"

    def __bool__(self) -> bool:
        return self.ok

    def _heading(self) -> str:
        difference = "" if math.isnan(self.difference) else f" (difference {self.difference:.6g})"
        if self.ok:
            left = sum(row.unjudged for row in self.rows)
            rest = f", but {left:,} element(s) could not be judged" * (left > 0)
            return f"Gradient check passed (difference {self.difference:.1e}){rest}."
        if self.verdict == "unjudged":
            return "Gradient check could judge nothing."
        return f"Gradient check failed{difference}."

    def _table(self) -> list[list[str]]:
        """The heading and the rows. A long table leaves out those that passed."""
        shown = [row for row in self.rows if len(self.rows) <= MAX_ROWS or row.verdict != "ok"]
        table = [["input", "shape", "difference", "verdict", ""]] * bool(self.rows)
        for row in shown:
            difference = "" if math.isnan(row.difference) else f"{row.difference:.1e}"
            table.append([row.name, str(row.shape), difference, row.verdict, row._remark()])
        if hidden := len(self.rows) - len(shown):
            table.append([f"{hidden} {'others' if shown else 'inputs'}", "", "", "ok", ""])
        return table

    def _messages(self) -> list[str]:
        more = len(self.findings) - MAX_FINDINGS
        messages = [finding.message for finding in self.findings[:MAX_FINDINGS]]
        return messages + [f"{more} more are in .findings."] * (more > 0)

    def __repr__(self) -> str:
        table = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        causes = [
            textwrap.fill(message, 96, subsequent_indent="  ") for message in self._messages()
        ]
        return "\n".join([self._heading(), *lines, *causes])

    def _repr_html_(self) -> str:
        def element(tag: str, text: str) -> str:
            return f'<{tag} style="text-align: left">{html.escape(text)}</{tag}>'

        rows = [
            "".join(element("th" if i == 0 or cell == "wrong" else "td", cell) for cell in row)
            for i, row in enumerate(self._table())
        ]
        table = "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"
        causes = "".join(element("p", message) for message in self._messages())
        return f"<div>{element('strong', self._heading())}{table}{causes}</div>"


class GradcheckError(AssertionError):
    """A gradient check that did not pass. `report` holds the details, for these `inputs`."""

    def __init__(self, message: str, report: Report, inputs: Sequence[Any]) -> None:
        super().__init__(message)
        self.report, self.inputs = report, inputs

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.report, self.inputs)
