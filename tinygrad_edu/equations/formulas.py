"""A name and a formula for each node of a graph, one at a time, as a picture needs them."""

from __future__ import annotations

import copy
from collections.abc import Iterable

from tinygrad_edu.equations.derivation import Derivation, Subject
from tinygrad_edu.equations.outline import kind_of
from tinygrad_edu.equations.terms import Term
from tinygrad_edu.equations.text import Text
from tinygrad_edu.graph import Node, Scope
from tinygrad_edu.program import Step
from tinygrad_edu.tensor import Tensor

_SYMBOLS = {
    "add": "+", "subtract": "−", "negative": "−", "multiply": "⊙", "divide": "÷", "matmul": "×",
    "power": "^", "square": "( )²", "sqrt": "√", "reciprocal": "1/( )", "abs": "| |", "sum": "Σ",
    "prod": "Π", "transpose": "( )ᵀ", "index": "[ ]", "sigmoid": "σ", "normal_cdf": "Φ",
    "conv": "⋆", "binary_cross_entropy_of_sigmoid": "binary_cross_entropy",
}  # fmt: skip


class Formulas:
    """The names that `explain` uses, and each node's formulas in terms of its neighbours.

    Gradients are as in `.grad`, or with `per_example` as in the course. `m` is the name and the
    number of the examples, or None. All text is as typed, and not escaped.
    """

    def __init__(self, cost: Tensor, per_example: bool = False) -> None:
        self._subject = subject = Subject(cost)
        self.program = subject.recording.program
        self.m = (str(subject.m.value), subject.batch.m) if subject.m and subject.batch.m else None
        self._per_example = per_example
        self._text = Text(subject.counts)
        self._show(step for step in subject.recording.learns if step.op is not None)

    def _show(self, steps: Iterable[Step]) -> None:
        subject = self._subject
        inputs = (
            step for step in subject.outline.landmarks if step not in subject.recording.learns
        )
        leaves = (step for step in subject.recording.learns if step.op is None)
        self._shown = {subject.recording.cost, *inputs, *leaves, *steps}
        self._derived: Derivation | None = None

    @property
    def _derivation(self) -> Derivation:
        if self._derived is None:
            self._subject.name_the_rest()
            self._derived = Derivation(self._subject, self._shown, self._per_example)
        return self._derived

    def between(self, nodes: Iterable[Node]) -> Formulas:
        """The same, with formulas in terms of `nodes`, the leaves and the cost alone."""
        other = copy.copy(self)
        steps = (self.program.forward[node] for node in nodes)
        other._show(step for step in steps if step in self._subject.recording.learns)
        return other

    def _step(self, node: Node) -> Step:
        return self._subject.recording.original(self.program.forward[node])

    def name(self, node: Node) -> str:
        """The user's name, or the course's, or u1, u2, ...; for `1 - Y`, its formula."""
        step, names = self._step(node), self._subject.names
        if step not in names.of:
            self._subject.name_the_rest()
        return names.of.get(step) or self._text(self._derivation.expression(step))

    def is_named(self, node: Node) -> bool:
        """Whether the name is the user's own."""
        return self._step(node) in self._subject.names.given

    def is_landmark(self, node: Node) -> bool:
        """Whether `explain` gives this value a name."""
        return self._step(node) in self._subject.outline.landmarks

    def role(self, node: Node) -> str:
        """The course's letter for the part that it plays: W, b, X, Y, Z, A, J, or ""."""
        role = self._subject.outline.role.get(self._step(node), "")
        return role if role in ("W", "b", "X", "Y", "Z", "A", "J") else ""

    def scale(self, node: Node) -> int:
        """How many times as large as `.grad` the gradient in `backward(node)` is."""
        scaled = self._per_example and self._step(node) in self._subject.batch.per_example
        return self.m[1] if self.m and scaled else 1

    def symbol(self, node: Node) -> str:
        """Its op in mathematical notation, or "" for a leaf."""
        if node.op is None:
            return ""
        kind = kind_of(self.program.forward[node])
        return "·" if kind == "multiply" and not node.shape else _SYMBOLS.get(kind, node.op.name)

    def module_path(self, scope: Scope | None) -> str:
        """The dotted path of the module whose call that was, or "" for the whole model."""
        return self._subject.recording.module_paths.get(id(scope and scope.module()), "")

    def forward(self, node: Node) -> str:
        """Such as "Z = W X + b", or "" for an input."""
        step = self._step(node)
        if step not in self._shown or step.op is None:
            return ""
        return self._text.line(self._derivation.name[step], self._derivation.forward(step))

    def backward(self, node: Node) -> str:
        """Such as "dW = dZ Xᵀ", or "" if it has no gradient."""
        step, derivation = self._step(node), self._derivation
        if step not in derivation.gradient:
            return ""
        name, term = derivation.gradient[step], derivation.backward(step)
        if term == name:
            return f"{name.value} is given"
        pending, lines = [(name, term)], []
        for name, term in pending:
            term = derivation.algebra.shortest(term)
            lines.append(self._text.line(name, term))
            parts: list[Term] = [x for x in dict.fromkeys(term.names()) if x in derivation.parts]
            pending += [(x, derivation.parts[x]) for x in parts if len(pending) < 4]
        return ", where ".join(lines[:2]) + "".join(f", {line}" for line in lines[2:])
