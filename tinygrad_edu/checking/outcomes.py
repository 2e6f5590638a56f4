"""The plan of a check: a few random directions, and more only at a kink or a fault."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from operator import is_not

import numpy as np

from tinygrad_edu.checking.slopes import MARGIN, Verdict
from tinygrad_edu.checking.subjects import Subject
from tinygrad_edu.checking.trials import Trial, generic, nudged
from tinygrad_edu.op import Array

MAX_SINGLY = 64
"""A variable that cannot be judged whole is tried element by element, up to this size."""
FEW_FAULTS, PATIENCE = 4, 1_000_000
"""One fault spoils every layer before it. So past a few wrong variables, a check goes on only
while their number times the cost of a call is below this."""


@dataclass
class Outcome:
    """What one trial found for one variable.

    witness   the flat index of a wrong element
    unjudged  how many elements it could not judge
    slight    it is measurably off, but by too little to fail
    spoilt    the witness is NaN or inf
    at_ties   it is wrong only in how it shares a gradient among ties
    gaps      claimed minus measured, in each direction that was tried
    """

    trial: Trial
    wrong: bool = False
    witness: int | None = None
    unjudged: int = 0
    slight: bool = False
    spoilt: bool = False
    at_ties: bool = False
    gaps: list[float] = field(default_factory=list)


def outcomes_of(subject: Subject, base: Array, rng: np.random.Generator) -> list[Outcome | None]:
    """An outcome for each variable, or None if too many of those after it are wrong.

    `base` holds the outputs at the subject's own point.
    """
    here = [Trial(subject, subject.point, base, u, rng) for u in _upstreams(base, rng)]
    beside, elsewhere = cache(partial(_trials_beside, here)), cache(partial(_unlevelled, here[0]))
    outcomes: list[Outcome | None] = [None] * len(subject.point)
    faults = 0
    for i in reversed(range(len(outcomes))):
        outcomes[i] = outcome = _outcome(here, beside, i)
        if not outcome.wrong and elsewhere() and (other := _compare_all(elsewhere(), i)).wrong:
            outcomes[i] = outcome = other
        faults += outcome.wrong
        if faults >= FEW_FAULTS and faults * subject.cost > PATIENCE:
            break
    return outcomes


def _outcome(here: list[Trial], beside: Callable[[], list[Trial]], i: int) -> Outcome:
    """At a kink there is no slope to measure, but there is one right beside it."""
    outcome = _compare_all(here, i)
    if outcome.wrong and outcome.witness is None and beside():  # its shape is wrong everywhere
        return _compare_all(beside(), i)
    if outcome.unjudged and not outcome.wrong and beside():
        outcome = _settled(outcome, _compare_all(beside(), i), i)
    if outcome.unjudged and not outcome.wrong and here[0].point[i].size <= MAX_SINGLY:
        return _compare(outcome.trial, i, outcome.trial.judgeable(i)[:, None])
    return outcome


def _unlevelled(trial: Trial) -> list[Trial]:
    """An input that is all 0 or all 1 hides a missing factor or term. Here it is neither."""
    point = list(trial.point)
    for i, x in enumerate(point):
        if x.size and trial.returned[i] is not None and x.flat[0] in (0, 1) and not np.ptp(x):
            [point[i]] = nudged([x], trial.rng, by=0.1)
    other = any(map(is_not, point, trial.point)) and trial.at(point)
    return [other] if other else []


def _upstreams(base: Array, rng: np.random.Generator) -> list[Array]:
    """Upstream gradients that give each output both signs, and its fair say."""
    if base.size == 1:
        return [np.ones(1), -0.6 * np.abs(generic(rng, 1))]
    first = generic(rng, base.size)
    # Huge outputs would drown the others. Tiny ones are not magnified in turn, since they are
    # often what rounding left of a difference.
    sizes = np.where(np.isfinite(base), np.abs(base), 1).clip(min=1)
    levelled = generic(rng, base.size) * sizes.min() / sizes
    return [first, -np.copysign(generic(rng, base.size), first), levelled]


def _trials_beside(here: list[Trial]) -> list[Trial]:
    for upward in False, True:  # the second for functions, like sqrt, whose domain ends at 0
        if first := here[0].at(nudged(here[0].point, here[0].rng, upward)):
            return [first, *(first.with_upstream(trial.upstream) for trial in here[1:])]
    return []


def _settled(here: Outcome, beside: Outcome, i: int) -> Outcome:
    """The outcome to believe, of one at a rough point and one beside it."""
    if beside.wrong:
        return beside
    if beside.unjudged >= here.unjudged:
        return here
    return beside if _keeps_ties(here.trial, i) else Outcome(here.trial, wrong=True, at_ties=True)


def _keeps_ties(trial: Trial, i: int) -> bool:
    """Whether the gradient holds as equal elements move together and zeros stay put.

    However a tie's gradient is shared out, the shares must add up to the whole.
    """
    for group in trial.groups(i, trial.judgeable(i)):
        values, which = np.unique(trial.point[i].take(group), return_inverse=True)
        direction = (generic(trial.rng, len(values)) * (values != 0))[which]
        if direction.any() and trial.line(i, group, None, direction).judge()[0] is Verdict.WRONG:
            return False
    return True


def _compare_all(trials: list[Trial], i: int) -> Outcome:
    """The first outcome that is wrong, or else the one that judged the most."""
    outcomes = []
    for trial in trials:
        outcome = _malformed(trial, i) or _compare(trial, i, trial.groups(i, trial.judgeable(i)))
        if outcome.wrong:
            return outcome
        outcomes.append(outcome)
    return min(outcomes, key=lambda outcome: outcome.unjudged)


def _malformed(trial: Trial, i: int) -> Outcome | None:
    """The outcome if the gradient has the wrong shape, or is NaN or inf for no good reason."""
    returned = trial.returned[i]
    if returned is not None and returned.shape != trial.point[i].shape:
        return Outcome(trial, wrong=True)
    if returned is None or np.isfinite(returned).all() or not trial.finite.all():
        return None
    if np.isnan(returned).any() and all(np.isfinite(x).all() for x in trial.point):
        return Outcome(trial, True, int(np.isnan(returned).argmax()), spoilt=True)
    # An infinite slope is right for sqrt at 0, where no finite one can be measured.
    first = np.flatnonzero(~np.isfinite(returned))[:1]
    return (
        Outcome(trial, True, int(first[0]), spoilt=True) if trial.line(i, first).measure() else None
    )


def _compare(trial: Trial, i: int, groups: Iterable[Array]) -> Outcome:
    """Checks variable `i`, with one random direction for each group of its elements."""
    outcome = Outcome(trial, unjudged=trial.point[i].size)
    for group in groups:
        verdict, reading = trial.line(i, group).judge()
        if reading is None or (verdict is Verdict.RIGHT and reading.flat and trial.has_nan):
            continue  # in the second case, all that they reach may be outputs that are NaN
        if verdict is not Verdict.RIGHT:
            witness = _narrow(trial, i, group, reading.step)
            if verdict is Verdict.WRONG or trial.line(i, witness).judge()[0] is Verdict.WRONG:
                return Outcome(trial, True, int(witness[0]))
            outcome.slight = True
        outcome.unjudged -= len(group)
        if abs(reading.measured) > MARGIN * reading.error:
            outcome.gaps.append(reading.gap)
    return outcome


def _narrow(trial: Trial, i: int, group: Array, step: float) -> Array:
    """Halves a wrong group again and again, keeping the worse half, down to one element."""
    direction = generic(trial.rng, len(group))
    gap = trial.line(i, group, None, direction).glance(step).gap
    while half := len(group) // 2:
        left = trial.line(i, group[:half], None, direction[:half]).glance(step).gap
        keep = slice(half) if abs(left) > abs(gap - left) else slice(half, None)
        group, direction, gap = group[keep], direction[keep], max(left, gap - left, key=abs)
    return group
