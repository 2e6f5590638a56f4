"""The sentences that say how to read the equations, and what they take for granted."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from tinygrad_edu.equations.derivation import Derivation, Line
from tinygrad_edu.equations.terms import Term
from tinygrad_edu.equations.text import RELATIONS

Note: TypeAlias = list[str | Term]
"""Words, with names among them that each format sets in its own way."""

_GLOSSARY = {
    "scatter": "scatter adds values into zeros, at an index.",
    "fold": "unfold lays an image's windows along axis 0, and fold adds them back.",
}


def _convention(derivation: Derivation, backward: Sequence[Line]) -> Note:
    end, batch = derivation.recording.cost, derivation.subject.batch
    m, examples = batch.symbol, batch.m
    cost, seed = derivation.name[end], derivation.gradient[end]
    if not cost.is_scalar:
        return [seed, " is given: it is the gradient of the cost with respect to ", cost, "."]
    gradients = [line.name for line in backward if line.name in derivation.step]
    scaled = [name for name in gradients if derivation.step[name] in derivation.scaled]
    count: Note = [m, f" = {examples} examples. "] if examples else []
    if not scaled:
        name = derivation.name[derivation.step[gradients[0]]]
        return [*count, gradients[0], " stands for ∂", cost, "/∂", name, ", as in .grad."]
    first, last = scaled[0], scaled[-1]
    if len(scaled) == 1:
        return [*count, first, " is per example (", m, " times its .grad); the others equal .grad."]
    middle: Note = [", ", scaled[1], " and "] if len(scaled) == 3 else [" and "]
    middle = [", …, "] if len(scaled) > 3 else middle
    meaning: Note = [" are per example (", m, " times their .grad); the others equal .grad."]
    return [*count, first, *middle, last, *meaning]


def notes_on(derivation: Derivation, backward: Sequence[Line]) -> Iterator[Note]:
    """What the reader must know, most important first."""
    recording = derivation.recording
    yield _convention(derivation, backward)
    for name, axis in derivation.normalised.items():
        if len(name.shape) == 2 and len(axis) == 1:
            yield [f"Each {'row' if axis[0] else 'column'} of ", name, " sums to 1."]
        else:
            yield [name, f" sums to 1 along axis {axis[0] if len(axis) == 1 else axis}."]
    every = [term for line in backward for term in line.term.walk()]
    if any(term.kind in ("Mask", "Real") and term.args[0].kind in RELATIONS for term in every):
        yield ["[…] is 1 where the condition holds, and 0 elsewhere."]
    for kind in sorted(_GLOSSARY.keys() & {term.kind for term in every}):
        yield [_GLOSSARY[kind]]
    if derivation.translator.left_out:
        yield ["Terms for exact ties, zeros and infinities are left out, as this data has none."]
    if any(node.hooks for node in recording.node.values()):
        yield ["Hooks are left out, so .grad differs wherever one changes a gradient."]
    if not recording.program.exact and set(recording.steps) - recording.learns:
        yield ["This graph's arrays are gone. Explain the latest cost for shorter equations."]
