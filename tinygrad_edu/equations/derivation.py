"""The forward and backward equations of a graph, between a chosen set of named values."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tinygrad_edu.equations import terms
from tinygrad_edu.equations.algebra import Algebra
from tinygrad_edu.equations.backward import BackwardTranslator
from tinygrad_edu.equations.batch import Batch, scale_of
from tinygrad_edu.equations.naming import Names
from tinygrad_edu.equations.outline import Outline, kind_of
from tinygrad_edu.equations.recording import Recording
from tinygrad_edu.equations.terms import ONE, Term, multiply, power
from tinygrad_edu.equations.translation import Translator
from tinygrad_edu.op import Shape
from tinygrad_edu.program import Step
from tinygrad_edu.tensor import Tensor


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
        self.batch = Batch(self.recording)
        self.m = terms.symbol(self.names.fresh("m")) if self.batch.m else None
        means = [x for x in self.recording.steps if kind_of(x) == "mean" and x.value.size]
        self.counts = {x.inputs[0].value.size // x.value.size for x in means}

    def name_the_rest(self) -> None:
        """Names the values that `explain` would write out, for a picture that shows every op."""
        for step in self.recording.steps:
            if step in self.recording.learns and step not in self.names.of:
                self.names.of[step] = self.names.numbered("u")


class Derivation:
    """Works out each equation when it is first asked for.

    name        the name of each step that is `shown`
    gradient    the name of its gradient
    scaled      the steps whose gradient is written m times as large as it is
    parts       the names given to long or repeated parts of the backward pass, and their terms
    normalised  the inputs that were taken to sum to 1, and along which axes
    """

    def __init__(self, subject: Subject, shown: Collection[Step], per_example: bool) -> None:
        self.subject = subject
        recording, names = subject.recording, subject.names
        self.name = {
            x: terms.name(names.of[x], x.value.shape) for x in recording.steps if x in shown
        }
        self.step = {name: step for step, name in self.name.items()}
        self.gradient = {
            step: terms.name(names.gradient(step), step.value.shape)
            for step in self.name
            if step in recording.learns
        }
        self.scaled = subject.batch.per_example if per_example else set()
        self.parts: dict[Term, Term] = {}
        self.normalised: dict[Term, Shape] = {}
        self._definitions: dict[Term, Term] = {}
        self._forward = Translator(self.name, self._scale_with_m)
        m = (subject.m, subject.batch.m) if subject.m and subject.batch.m else None
        self.algebra = Algebra(self._definition, self._sums_to_one, m)

    def forward(self, step: Step) -> Term:
        name = self.name[step]
        if name not in self._definitions:
            term = self._forward.definition(step)
            if term.kind in ("sum", "mean") and terms.is_negative(term.args[0]):
                term = terms.negate(term.with_args([terms.negate(term.args[0])]))
            self._definitions[name] = term
        return self._definitions[name]

    def expression(self, step: Step) -> Term:
        """The name of a forward step, or else its formula."""
        return terms.full(self._forward.term(step), step.value.shape)

    def backward(self, step: Step) -> Term:
        """The gradient of `step` from those of the next named values, not yet shortened."""
        recording = self.subject.recording
        source = recording.program.gradient.get(recording.node[step])
        if source is None:
            return terms.ZERO
        if source is recording.program.seed or self._owners.get(source) is not step:
            term = self._translator.term(source)
        else:
            term = self._translator.definition(source)
        return multiply(self._m, term) if step in self.scaled else term

    def define(self, gradient: Term, term: Term) -> None:
        """Lets later algebra look through the name of a gradient."""
        self._definitions[gradient] = term

    @property
    def left_out(self) -> bool:
        """Whether a term that matters only at ties or zeros was left out."""
        return self._translator.left_out

    @property
    def _m(self) -> Term:
        return self.subject.m or ONE

    @cached_property
    def _owners(self) -> dict[Step, Step]:
        """Z = U + b hands its gradient on unchanged. That array goes by the name that it had first."""
        recording = self.subject.recording
        found = recording.program.gradient
        return {
            found[recording.node[step]]: step
            for step in self.gradient
            if step.op is not None and recording.node[step] in found
        }

    @cached_property
    def _translator(self) -> BackwardTranslator:
        recording = self.subject.recording
        translator = BackwardTranslator(
            self._forward, recording.program, self.algebra, self._set_aside, self._recognise
        )
        for source, step in self._owners.items():
            share = power(self._m, -1) if step in self.scaled else ONE
            translator.terms[source] = multiply(share, self.gradient[step])
        whole = recording.cost.value.size == 1
        translator.terms[recording.program.seed] = ONE if whole else self.gradient[recording.cost]
        return translator

    def _set_aside(self, term: Term) -> Term:
        name = terms.name(self.subject.names.numbered("T"), term.shape)
        self.parts[name] = self._definitions[name] = term
        return name

    def _recognise(self, term: Term) -> Term:
        """A for σ(Z), if the forward pass computed that too."""
        for name in term.names()[:3] if term.args else ():
            if (step := self.step.get(name)) is not None:
                for user in self.subject.recording.users[step][:8]:
                    if user in self.name and self.forward(user) == term:
                        return self.name[user]
        return term

    def _definition(self, name: Term) -> Term | None:
        step = self.step.get(name)
        return self.forward(step) if step and step.op else self._definitions.get(name)

    def _scale_with_m(self, step: Step) -> Term | None:
        program = self.subject.recording.program
        source = program.forward[program.rule_of[step]] if step in program.rule_of else step
        if (scale := scale_of(step)) is None or not self.subject.batch.holds_m(source, scale):
            return None
        share = float(scale * (self.subject.batch.m or 1))
        share = share if abs(scale.numerator) == 1 else float(f"{share:.12g}")
        return multiply(terms.number(share), power(self._m, -1))

    @cached_property
    def _has_probabilities(self) -> bool:
        kinds = set(map(kind_of, self.subject.recording.steps))
        return not kinds.isdisjoint(("softmax", "log_softmax", "logsumexp", "exp"))

    def _sums_to_one(self, name: Term, axis: Shape) -> bool:
        """Softmax with cross-entropy gives A − Y only for labels that sum to 1, so look at them."""
        recording, step = self.subject.recording, self.step.get(name)
        if step is None or step in recording.learns or not recording.program.exact:
            return False
        labels = step.value
        precision = 4 * np.finfo(labels.dtype if labels.dtype.kind == "f" else float).eps
        if not self._has_probabilities or not np.all(abs(labels.sum(axis) - 1.0) <= precision):
            return False
        self.normalised[name] = axis
        return True
