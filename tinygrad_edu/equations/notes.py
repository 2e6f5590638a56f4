"""The sentences that say how to read the equations, and what they take for granted."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from tinygrad_edu.equations.derivation import Derivation, Line
from tinygrad_edu.equations.terms import Term, is_mask
from tinygrad_edu.equations.text import Text

Note: TypeAlias = list[str | Term]
"""Words, with names among them that each format sets in its own way."""


_GLOSSARY = {
    "scatter": "scatter adds values into zeros, at an index.",
    "fold": "unfold lays an image's windows along axis 0, and fold adds them back.",
}


def _listed(names: Sequence[Term]) -> Note:
    if len(names) > 3:
        return [names[0], ", …, ", names[-1]]
    joints = [", "] * (len(names) - 2) + [" and "]
    return [x for pair in zip(names, [*joints[: len(names) - 1], ""], strict=True) for x in pair]


def _convention(derivation: Derivation, backward: Sequence[Line]) -> Note:
    subject = derivation.subject
    cost, m = derivation.name[subject.recording.cost], subject.m
    if not cost.is_scalar:
        seed = derivation.gradient[subject.recording.cost]
        return [seed, " is given: it is the gradient of the cost with respect to ", cost, "."]
    names = {derivation.gradient[step] for step in derivation.scaled if step in derivation.gradient}
    scaled = [line.name for line in backward if line.name in names]
    count: Note = [] if m is None else [m, f" = {subject.batch.m} examples. "]
    if m is None or not scaled:
        printed = {line.name for line in backward}
        step = next(x for x, name in derivation.gradient.items() if name in printed)
        gradient, name = derivation.gradient[step], derivation.name[step]
        return [*count, gradient, " stands for ∂", cost, "/∂", name, ", and so on, as in .grad."]
    verb, whose = ("is", "its") if len(scaled) == 1 else ("are", "their")
    meaning: Note = [f" {verb} per example (", m, f" times {whose} .grad); the others equal .grad."]
    return [*count, *_listed(scaled), *meaning]


def notes_on(derivation: Derivation, backward: Sequence[Line]) -> Iterator[Note]:
    """What the reader must know, most important first."""
    recording = derivation.subject.recording
    yield _convention(derivation, backward)
    for name, axis in derivation.normalised.items():
        parts = {(0,): "Each column of ", (1,): "Each row of "} if len(name.shape) == 2 else {}
        along = (
            ""
            if axis in parts or len(name.shape) == 1
            else f" along axis {axis[0] if len(axis) == 1 else axis}"
        )
        yield [parts.get(axis, ""), name, f" sums to 1{along}."]
    every = [term for line in backward for term in line.term.walk()]
    if any(is_mask(term) and term.args[0].kind in Text.relations for term in every):
        yield ["[…] is 1 where the condition holds, and 0 elsewhere."]
    kinds = {term.kind for term in every}
    yield from ([sentence] for kind, sentence in _GLOSSARY.items() if kind in kinds)
    if derivation.left_out:
        yield ["Terms that matter only at exact ties or zeros are left out, as this data has none."]
    if any(node.hooks for node in recording.node.values()):
        yield ["Hooks are left out, so .grad differs wherever one changes a gradient."]
    if not recording.program.exact and set(recording.steps) - recording.learns:
        yield [
            "This graph's arrays are gone. Call explain before backward() for shorter equations."
        ]
