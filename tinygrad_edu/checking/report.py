"""What gradcheck found, as data, as text and as HTML."""

import html
import math
import re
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
    verdict: str = "unjudged"
    difference: float = math.nan
    unjudged: int = 0
    worst: tuple[int, ...] | None = None
    claimed: float = math.nan
    measured: float = math.nan
    note: str = ""

    def _cells(self) -> list[str]:
        worst = ""
        if self.worst is not None:
            close = math.isclose(self.claimed, self.measured, rel_tol=1e-2)
            claimed, measured = (
                f"{x + 0:.{7 if close else 4}g}" for x in (self.claimed, self.measured)
            )
            worst = f"worst at {list(self.worst)}: {claimed}" if self.worst else claimed
            worst += "" if math.isnan(self.measured) else f", should be {measured}"
        difference = "" if math.isnan(self.difference) else f"{self.difference:.1e}"
        remark = "; ".join(filter(None, [worst, self.note]))
        return [self.name, str(self.shape), difference, self.verdict, remark]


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
            rest = f", but {left:,} element(s) could not be judged" if left else ""
            return f"Gradient check passed (difference {self.difference:.1e}){rest}."
        if self.verdict == "unjudged":
            return "Gradient check could judge nothing."
        return f"Gradient check failed{difference}."

    def _table(self) -> list[list[str]]:
        """The heading and the rows. A long table shows only the last few that did not pass."""
        shown = [row for row in self.rows if len(self.rows) <= MAX_ROWS or row.verdict != "ok"]
        table = [["input", "shape", "difference", "verdict", ""]] if self.rows else []
        if len(shown) > MAX_ROWS:
            table.append([f"{len(shown) - MAX_ROWS} more in .rows", "", "", "", ""])
        table += [row._cells() for row in shown[-MAX_ROWS:]]
        if hidden := len(self.rows) - len(shown):
            table.append([f"{hidden} {'others' if shown else 'inputs'}", "", "", "ok", ""])
        return table

    def _messages(self) -> list[str]:
        """The findings, with those that say the same of several inputs told once."""
        alike: dict[str, list[Finding]] = {}
        for finding in self.findings:
            name = rf"\b{re.escape(str(finding.input))}(?!\w)"
            alike.setdefault(re.sub(name, "", finding.message), []).append(finding)
        messages = []
        for first, *rest in list(alike.values())[:MAX_FINDINGS]:
            others = ", ".join(str(finding.input) for finding in rest)
            messages.append(first.message + (f" The same holds for {others}." if rest else ""))
        return messages + (["More are in .findings."] if len(alike) > MAX_FINDINGS else [])

    def __repr__(self) -> str:
        table = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        causes = [textwrap.fill(text, 96, subsequent_indent="  ") for text in self._messages()]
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
