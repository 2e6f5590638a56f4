"""`explain`, and the page of equations that it returns."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from tinygrad_edu.equations import latex
from tinygrad_edu.equations.condensing import Condenser
from tinygrad_edu.equations.derivation import Derivation, Line, Subject
from tinygrad_edu.equations.notes import Note, notes_on
from tinygrad_edu.equations.source import source_of
from tinygrad_edu.equations.terms import Term
from tinygrad_edu.equations.text import Text, visible
from tinygrad_edu.op import Array
from tinygrad_edu.program import all_nodes
from tinygrad_edu.tensor import Tensor

T = TypeVar("T")

MOST_NODES = 20_000
_SHAPES_AT_MOST = 60  # the column that shapes line up in, unless a line is longer


class LatexCode(str):
    """LaTeX, which Jupyter typesets."""

    def _repr_latex_(self) -> str:
        return self[self.index("\\begin{align*}") :]


def _packed(items: Iterable[T], length: Callable[[T], int], width: int) -> list[list[T]]:
    """`items` in rows of at most that width."""
    rows: list[list[T]] = []
    room = -1
    for item in items:
        if length(item) > room:
            rows.append([])
            room = width
        rows[-1].append(item)
        room -= length(item)
    return rows


def _typeset(note: Note, tex: latex.Latex) -> Iterable[str]:
    """A note as rows that fit the page."""
    words: Note = [w for x in note for w in (re.split("(?<= )", x) if isinstance(x, str) else [x])]
    for row in _packed(words, lambda x: len(x if isinstance(x, str) else x.value), tex.width):
        yield tex.sentence(row).replace(" }\\text{", " ")


class Explanation:
    """What `explain` returns. Print it, or leave it at the end of a notebook's cell."""

    def __init__(self, subject: Subject, per_example: bool, every_step: bool) -> None:
        recording = subject.recording
        self._derivation = derivation = Derivation(subject, subject.outline.landmarks, per_example)
        names, gradients = derivation.name, derivation.gradient
        self._forward = [Line(name, derivation.forward(x)) for x, name in names.items() if x.op]
        # In a graph of single numbers, the chain rule is what there is to see.
        every_step = every_step or all(step.value.size == 1 for step in recording.steps)
        wanted = [x for x in gradients if not x.op or (every_step and x is not recording.cost)]
        self._backward = Condenser(derivation, [gradients[x] for x in reversed(wanted)]).lines()
        self._notes = list(notes_on(derivation, self._backward))
        data = [name for x, name in names.items() if not x.op and x not in gradients]
        self._inputs = {
            "Inputs": data + [gradients[recording.cost]] * (recording.cost.value.size != 1),
            "Parameters": [names[x] for x in gradients if not x.op],
        }

    @property
    def leaves(self) -> dict[str, Array]:
        """A copy of each input and parameter as it was recorded: the arguments of `gradients`."""
        if not self._derivation.recording.program.exact:
            raise RuntimeError(
                "This graph's arrays are gone: backward() has run through another graph since. "
                "Call explain before that, or pass your own arrays to gradients()."
            )
        return {name.value: x.value.copy() for x, name in self._derivation.name.items() if not x.op}

    def _remark(self, name: Term) -> str:
        """Its shape, and where the user keeps it if its name does not say."""
        subject, step = self._derivation.subject, self._derivation.step[name]
        place = step not in subject.names.given and subject.recording.listed.get(step)
        shape = f" {name.shape}" if name.shape else ""
        return f"{shape} = {visible(place.path)}" if place else shape

    def __str__(self) -> str:
        text, lines = Text(), []
        for title, names in self._inputs.items():
            entries = [f"{text(name)}{self._remark(name)}   " for name in names]
            for i, row in enumerate(_packed(entries, len, 76)):
                lines.append(f"{'' if i else title:12}{''.join(row)}".rstrip())
        forward = [(text.line(*line), line.name.shape or "") for line in self._forward]
        width = max([len(x) for x, _ in forward if len(x) <= _SHAPES_AT_MOST], default=0)
        lines += ["", "Forward", *(f"{x:{width}}   {shape}".rstrip() for x, shape in forward)]
        lines += ["", "Backward", *map(text.sentence, self._notes)]
        lines += [text.line(*line) for line in self._backward]
        return "\n".join(lines)

    __repr__ = __str__

    def latex(self) -> LatexCode:
        """An `align*` environment, which needs only amsmath."""
        longest = max(len(line.name.value) for line in self._forward + self._backward)
        tex, rows = latex.Latex(max(longest, len("Parameters"))), []
        room = tex.width * 2 // 3
        for title, names in self._inputs.items():
            for i, row in enumerate(_packed(names, lambda x: len(x.value + self._remark(x)), room)):
                entries = r",\quad ".join(tex(x) + latex.escaped(self._remark(x)) for x in row)
                rows.append(rf"\textbf{{{'' if i else title}}} &\quad {entries}")
        rows.append(r"\textbf{Forward} &")
        rows += [tex.line(*line, str(line.name.shape or "")) for line in self._forward]
        rows.append(r"\textbf{Backward} &")
        rows += [rf"&\quad {row}" for note in self._notes for row in _typeset(note, tex)]
        rows += [tex.line(*line) for line in self._backward]
        body = "\\begin{align*}\n" + " \\\\\n".join(rows) + "\n\\end{align*}"
        return LatexCode(latex.stand_ins(body) + "\\allowdisplaybreaks\n" + body)

    def _repr_latex_(self) -> str:
        return self.latex()._repr_latex_()

    def source(self) -> str:
        """NumPy code that defines `gradients(**leaves)`, which returns {"dW1": ..., ...}."""
        inputs = [name for names in self._inputs.values() for name in names]
        return source_of(self._derivation, inputs, self._forward, self._backward, self._notes)


def explain(cost: Tensor, per_example: bool = True, every_step: bool = False) -> Explanation:
    """The equations of the forward and backward pass that lead to `cost`.

    It works before or after `backward()`, and changes no tensor. Names come from `name=` and
    `.named()`, from module paths, and from your own variables.

    If `cost` is a mean over m examples, then as in the course dZ is m times `Z.grad`, and the 1/m
    stands in dW and db. With `per_example=False` every gradient is just what `.grad` holds.
    `every_step=True` keeps the lines, such as dA, that are otherwise merged into the next.
    """
    if not isinstance(cost, Tensor):
        raise TypeError(
            f"Equations come from a Tensor's graph, and this is a {type(cost).__name__}. "
            "Pass the cost itself, without .item() or .numpy()."
        )
    if cost._node is None or cost.is_leaf:
        raise ValueError(
            "This tensor has no backward pass to explain: it is an input, or depends on nothing "
            "with requires_grad=True, or was made under no_grad or from detached values."
        )
    if (count := len(all_nodes(cost._node))) > MOST_NODES:
        raise ValueError(
            f"This graph has {count:,} values, and explain takes at most {MOST_NODES:,}. Fewer "
            "layers or time steps give the same equations. If a state is carried from one "
            "training step to the next, .detach() it."
        )
    return Explanation(Subject(cost), per_example, every_step)
