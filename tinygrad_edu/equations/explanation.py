"""`explain`: the forward and backward pass of a graph, as a person would write them."""

from collections.abc import Callable, Sequence
from typing import Any

from tinygrad_edu.equations import latex
from tinygrad_edu.equations.condensing import Condenser
from tinygrad_edu.equations.derivation import Derivation, Line, Subject
from tinygrad_edu.equations.notes import Note, notes_on
from tinygrad_edu.equations.source import source_of
from tinygrad_edu.equations.terms import Term
from tinygrad_edu.equations.text import Text
from tinygrad_edu.op import Array
from tinygrad_edu.tensor import Tensor

_WIDTH = 88
_SHAPES_AT_MOST = 60  # the column that shapes line up in, unless a line is longer


class LatexCode(str):
    """LaTeX, which Jupyter typesets."""

    __slots__ = ()

    def _repr_latex_(self) -> str:
        return self[self.index("\\begin{align*}") :]


def _packed(items: Sequence[Any], length: Callable[[Any], int], width: int) -> list[list[Any]]:
    """`items` in rows of at most that width."""
    rows: list[list[Any]] = []
    room = 0
    for item in items:
        if length(item) > room:
            rows.append([])
            room = width
        rows[-1].append(item)
        room -= length(item)
    return rows


class Explanation:
    """What `explain` returns. Print it, or leave it at the end of a notebook's cell."""

    def __init__(self, subject: Subject, per_example: bool, every_step: bool) -> None:
        recording = subject.recording
        self._derivation = derivation = Derivation(subject, subject.outline.landmarks, per_example)
        self._backward = Condenser(derivation).lines(every_step)
        self._forward = [
            Line(name, derivation.forward(step))
            for step, name in derivation.name.items()
            if step.op
        ]
        self._notes = list(notes_on(derivation, self._backward))
        inputs = {step: name for step, name in derivation.name.items() if step.op is None}
        data = [name for step, name in inputs.items() if step not in recording.learns]
        if recording.cost.value.size != 1:
            data.append(derivation.gradient[recording.cost])
        learnt = [name for step, name in inputs.items() if step in recording.learns]
        self._inputs = {"Inputs": data, "Parameters": learnt}
        self._counts = subject.counts

    @property
    def leaves(self) -> dict[str, Array]:
        """A copy of each input and parameter as it was recorded: the arguments of `gradients`."""
        recording = self._derivation.subject.recording
        if not recording.program.exact:
            raise RuntimeError(
                "This graph's arrays are gone: backward() has run through another graph since. "
                "Call explain before that, or pass your own arrays to gradients()."
            )
        return {
            x.value: step.value.copy() for x, step in self._derivation.step.items() if not step.op
        }

    def _remark(self, name: Term) -> str:
        """Its shape, and where the user keeps it if its name does not say."""
        subject, step = self._derivation.subject, self._derivation.step.get(name)
        place = step and step not in subject.names.given and subject.recording.listed.get(step)
        shape = f" {name.shape}" if name.shape else ""
        return f"{shape} = {place.path}" if place else shape

    def __str__(self) -> str:
        text, lines = Text(self._counts), []
        for title, names in self._inputs.items():
            entries = [f"{text(name)}{self._remark(name)}   " for name in names]
            for i, row in enumerate(_packed(entries, len, _WIDTH - 12)):
                lines.append(f"{'' if i else title:12}{''.join(row)}".rstrip())
        forward = [text.line(*line) for line in self._forward]
        width = max([len(line) for line in forward if len(line) <= _SHAPES_AT_MOST], default=0)
        lines += ["", "Forward"] * bool(forward)
        for equation, line in zip(forward, self._forward, strict=True):
            lines.append(f"{equation:{width}}   {line.name.shape or ''}".rstrip())
        lines += ["", "Backward"]
        lines += [
            "".join(x if isinstance(x, str) else text(x) for x in note) for note in self._notes
        ]
        lines += [text.line(*line) for line in self._backward]
        return "\n".join(lines)

    __repr__ = __str__

    def latex(self) -> LatexCode:
        """An `align*` environment, which needs only amsmath."""
        tex, rows = latex.Latex(self._counts), []
        for title, names in self._inputs.items():
            for i, row in enumerate(
                _packed(names, lambda x: len(x.value + self._remark(x)) + 3, 60)
            ):
                entries = (tex(x) + latex.escaped(self._remark(x)) for x in row)
                rows.append(
                    ("" if i else rf"\text{{{title}}}") + r" &\quad " + r",\quad ".join(entries)
                )
        rows += [r"\textbf{Forward} &"] * bool(self._forward)
        for line in self._forward:
            rows.append(tex.line(*line) + (f" && {line.name.shape}" if line.name.shape else ""))
        rows.append(r"\textbf{Backward} &")
        rows += [rf"&\quad {row}" for note in self._notes for row in _typeset(note, tex)]
        rows += [tex.line(*line) for line in self._backward]
        body = "\\begin{align*}\n" + " \\\\\n".join(rows) + "\n\\end{align*}"
        return LatexCode(latex.stand_ins(body) + body)

    def _repr_latex_(self) -> str:
        return self.latex()._repr_latex_()

    def source(self) -> str:
        """NumPy code that defines `gradients(**leaves)`, which returns {"dW1": ..., ...}."""
        inputs = [name for names in self._inputs.values() for name in names]
        return source_of(self._derivation, inputs, self._forward, self._backward, self._notes)


def _typeset(note: Note, tex: latex.Latex) -> list[str]:
    """A note as rows that fit the page."""
    words: Note = []
    for part in note:
        words += part.replace(" ", " \0").split("\0") if isinstance(part, str) else [part]
    rows = _packed(words, lambda x: len(x if isinstance(x, str) else x.value), 68)
    return [
        "".join(tex(x) if isinstance(x, Term) else latex.escaped(x) for x in _rejoined(row))
        for row in rows
    ]


def _rejoined(words: Note) -> Note:
    joined: Note = []
    for word in words:
        if joined and isinstance(word, str) and isinstance(joined[-1], str):
            joined[-1] += word
        else:
            joined.append(word)
    return joined


def explain(cost: Tensor, per_example: bool = True, every_step: bool = False) -> Explanation:
    """The equations of the forward and backward pass that lead to `cost`.

    It works before or after `backward()`, and changes no tensor. Names come from `name=` and
    `.named()`, from module paths, and from your own variables.

    If `cost` is a mean over m examples, then as in the course dZ is m times `Z.grad`, and the 1/m
    stands in dW and db. With `per_example=False` every gradient is just what `.grad` holds.
    `every_step=True` keeps the lines, such as dA, that are otherwise merged into the next.
    """
    subject = Subject(cost)
    if not subject.recording.learns:
        raise ValueError(
            "This tensor depends on nothing with requires_grad=True, or was made under no_grad "
            "or from detached values, so it has no backward pass to explain."
        )
    return Explanation(subject, per_example, every_step)
