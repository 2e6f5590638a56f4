"""The forward and backward equations of a graph, between a chosen set of named values."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tinygrad_edu.equations import terms
from tinygrad_edu.equations.algebra import Algebra
from tinygrad_edu.equations.backward import BackwardTranslator
from tinygrad_edu.equations.batch import Batch
from tinygrad_edu.equations.naming import Names
from tinygrad_edu.equations.outline import Outline
from tinygrad_edu.equations.recording import Recording, kind_of
from tinygrad_edu.equations.terms import Term
from tinygrad_edu.op import Shape
from tinygrad_edu.program import Step
from tinygrad_edu.tensor import Tensor

_PROBABILITIES = {"softmax", "log_softmax", "logsumexp", "exp"}


class Line(NamedTuple):
    """name = term."""

    name: Term
    term: Term


class Subject:
    """All that is known of a cost before any equation is written."""

    def __init__(self, cost: Tensor) -> None:
        self.recording = Recording(cost)
        self.outline = Outline(self.recording)
        self.names = Names(self.recording, self.outline)
        self.batch = Batch(self.recording, self.outline, self.names.fresh("m"))


class Derivation:
    """Works out each equation when it is first asked for.

    name, gradient  for each step that is `shown`, its name and that of its gradient
    step            the step that either of those names belongs to
    scaled          the steps whose gradient is written m times as large as it is
    definitions     what names stand for, so that the algebra can look through them
    normalised      the inputs that were taken to sum to 1, and along which axes
    """

    def __init__(self, subject: Subject, shown: Collection[Step], per_example: bool) -> None:
        self.subject = subject
        self.recording = recording = subject.recording
        names, batch, found = subject.names, subject.batch, recording.program.gradient
        steps = [step for step in recording.steps if step in shown]
        self.name = {x: terms.name(names.of[x], x.value.shape) for x in steps}
        self._source = {
            x: found[recording.node[x]] for x in steps if recording.node.get(x) in found
        }
        self.gradient = {x: terms.name(names.gradient(x), x.value.shape) for x in self._source}
        self.step = {name: x for x, name in (*self.name.items(), *self.gradient.items())}
        self.scaled = batch.per_example if per_example else set()
        self.definitions: dict[Term, Term] = {}
        self.normalised: dict[Term, Shape] = {}
        self.algebra = Algebra(self._definition, self._sums_to_one, batch)
        self.translator = BackwardTranslator(recording, batch, self.name, names, self.algebra)
        self._has_probabilities = not _PROBABILITIES.isdisjoint(map(kind_of, recording.steps))

        # A copy hands its gradient on unchanged. That array goes by the name that it had first.
        self._owners = {source: step for step, source in self._source.items() if step.op}
        for source, step in self._owners.items():
            self.translator.terms[source] = terms.divide(self.gradient[step], self._scale(step))
        if recording.cost.value.size == 1:
            self.translator.terms[recording.program.seed] = terms.ONE

    def forward(self, step: Step) -> Term:
        name = self.name[step]
        if name not in self.definitions:
            term = self.translator.definition(step)
            if term.kind in ("sum", "mean") and terms.is_negative(term.args[0]):
                term = terms.negate(term.with_args([terms.negate(term.args[0])]))
            self.definitions[name] = term
        return self.definitions[name]

    def backward(self, name: Term) -> Term:
        """A gradient from those of the next named values, or a part of one. It is not shortened."""
        if name in self.translator.parts:
            return self.translator.parts[name]
        step = self.step[name]
        source = self._source[step]
        own = source.op is not None and self._owners.get(source) is step
        term = self.translator.definition(source) if own else self.translator.term(source)
        return terms.multiply(self._scale(step), term)

    def is_backward(self, name: Term) -> bool:
        """Whether the backward pass has a line for that name."""
        step = self.step.get(name)
        if step is None:
            return name in self.translator.parts
        return name != self.name[step] and (step is not self.recording.cost or name.is_scalar)

    def _scale(self, step: Step) -> Term:
        return self.subject.batch.symbol if step in self.scaled else terms.ONE

    def _definition(self, name: Term) -> Term | None:
        step = self.step.get(name)
        made = step is not None and step.op is not None and name == self.name[step]
        return self.forward(step) if step and made else self.definitions.get(name)

    def _sums_to_one(self, name: Term, axis: Shape) -> bool:
        """Softmax with cross-entropy gives A − Y only for labels that sum to 1, so look at them."""
        recording, step = self.recording, self.step.get(name)
        if step is None or step in recording.learns or not recording.program.exact:
            return False
        precision = 4 * np.finfo(np.result_type(step.value, 1.0)).eps
        if not self._has_probabilities or not np.all(abs(step.value.sum(axis) - 1.0) <= precision):
            return False
        self.normalised[name] = axis
        return True
