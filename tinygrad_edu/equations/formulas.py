"""A name and a formula for each node of a graph, one at a time, as a picture needs them."""

import copy
from collections.abc import Iterable
from functools import cached_property
from typing import Self

from tinygrad_edu.equations.condensing import Condenser
from tinygrad_edu.equations.derivation import Derivation, Subject
from tinygrad_edu.equations.recording import kind_of
from tinygrad_edu.equations.terms import Term
from tinygrad_edu.equations.text import Text, as_read
from tinygrad_edu.graph import Node, Scope
from tinygrad_edu.program import Step
from tinygrad_edu.tensor import Tensor

_SYMBOLS = {
    "add": "+", "subtract": "−", "negative": "−", "multiply": "⊙", "divide": "÷", "matmul": "×",
    "power": "^", "square": "( )²", "sqrt": "√", "reciprocal": "1/( )", "abs": "| |", "sum": "Σ",
    "prod": "Π", "transpose": "( )ᵀ", "index": "[ ]", "sigmoid": "σ", "normal_cdf": "Φ",
    "conv": "⋆", "binary_cross_entropy_of_sigmoid": "binary_cross_entropy",
}  # fmt: skip
_MOST_PARTS = 4
_text = Text()


class Formulas:
    """The names that `explain` uses, and each node's formulas in terms of its neighbours.

    Gradients are as in `.grad`, or with `per_example` as in the course. `m` is the name and the
    number of the examples, or None. No text is escaped.
    """

    def __init__(self, cost: Tensor, per_example: bool = False) -> None:
        self._subject = subject = Subject(cost)
        self.program = subject.recording.program
        self.m = (str(subject.batch.symbol.value), subject.batch.m) if subject.batch.m else None
        self._per_example, self._results = per_example, subject.recording.learns
        for step in subject.recording.steps:
            if step in subject.recording.learns and step not in subject.names.of:
                subject.names.of[step] = subject.names.numbered("u")

    def between(self, nodes: Iterable[Node]) -> Self:
        """The same, with formulas in terms of `nodes`, the leaves and the cost alone."""
        other = copy.copy(self)
        other._results = self._subject.recording.learns & {self.program.forward[x] for x in nodes}
        vars(other).pop("_derivation", None)
        return other

    @cached_property
    def _derivation(self) -> Derivation:
        recording, landmarks = self._subject.recording, self._subject.outline.landmarks
        inputs = {x for x in landmarks if x.op is None or x not in recording.learns}
        shown = {recording.cost, *inputs, *self._results}
        return Derivation(self._subject, shown, self._per_example)

    def _step(self, node: Node) -> Step:
        """Each use of a plain array is a copy, and all stand for the one."""
        step = self.program.forward[node]
        while kind_of(step) in ("copy", "astype") and step not in self._subject.names.of:
            step = step.inputs[0]
        return step

    def name(self, node: Node) -> str:
        """The user's name, or the course's, or u1, u2, ...; for `1 - Y`, its formula."""
        step = self._step(node)
        if step in self._subject.names.of:
            return self._subject.names.of[step]
        return _text(as_read(self._derivation.translator.real(step), node.shape))

    def is_named(self, node: Node) -> bool:
        """Whether the name is the user's own."""
        return self._step(node) in self._subject.names.given

    def is_landmark(self, node: Node) -> bool:
        """Whether `explain` gives this value a name."""
        return self._step(node) in self._subject.outline.landmarks

    def role(self, node: Node) -> str:
        """The course's letter for the part that it plays: W, b, X, Y, Z, A, J, or ""."""
        role = self._subject.outline.role[self._step(node)]
        return role if role in ("W", "b", "X", "Y", "Z", "A", "J") else ""

    def scale(self, node: Node) -> int:
        """How many times as large as `.grad` the gradient in `backward(node)` is."""
        batch = self._subject.batch
        return batch.m if self._per_example and self._step(node) in batch.per_example else 1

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
        step, derivation = self._step(node), self._derivation
        shown = step.op is not None and step in derivation.name
        return _text.line(derivation.name[step], derivation.forward(step)) if shown else ""

    def backward(self, node: Node) -> str:
        """Such as "dW = dZ Xᵀ" or "dZ = dA ⊙ A ⊙ (1 − A) = A − Y", or "" if it has no gradient."""
        step, derivation = self._step(node), self._derivation
        if (name := derivation.gradient.get(step)) is None:
            return ""
        if not derivation.is_backward(name):
            return f"{name.value} is given"
        term = derivation.algebra.shortest(derivation.backward(name), [derivation.name[step]])
        line = _text.line(name, term)
        if self._subject.outline.is_output(step) and any(map(derivation.is_backward, term.names())):
            short = Condenser(derivation, [name]).terms[name]
            if short.size < term.size and not any(map(derivation.is_backward, short.names())):
                line += f" = {_text(as_read(short, name.shape))}"
        pending, parts = term.names(), dict[Term, str]()
        for x in pending:
            if x in derivation.translator.parts and x not in parts and len(parts) < _MOST_PARTS:
                part = derivation.algebra.shortest(derivation.backward(x))
                parts[x] = _text.line(x, part)
                pending += part.names()
        return f"{line}, where {', '.join(parts.values())}" if parts else line
