"""The plan of a check: which trials to run, and what to do at a kink."""

import numpy as np

from tinygrad_edu.checking.subjects import Point, Subject
from tinygrad_edu.checking.trials import Outcome, Trial, generic, nudged
from tinygrad_edu.op import Array

MAX_SINGLY = 64
"""A variable that cannot be judged whole is tried element by element, up to this size."""


def outcomes_of(subject: Subject, base: Array, rng: np.random.Generator) -> list[Outcome]:
    """An outcome for each variable. `base` holds the outputs at the subject's own point."""
    trials = _trials(subject, subject.point, base, rng)
    outcomes = [_compare(trials, i) for i in range(len(subject.point))]
    rough = [i for i, outcome in enumerate(outcomes) if outcome.unjudged and not outcome.wrong]
    # At a kink there is no slope to measure, but there is one right beside it.
    beside = _trials_beside(trials[0]) if rough else []
    for i in rough:
        if beside and (
            (there := _compare(beside, i)).wrong or there.unjudged < outcomes[i].unjudged
        ):
            there.beside = True
            outcomes[i] = there
            if not there.wrong and not trials[0].keeps_ties(i):
                outcomes[i] = Outcome(trials[0], wrong=True, at_ties=True)
        if outcomes[i].unjudged and not outcomes[i].wrong and subject.point[i].size <= MAX_SINGLY:
            outcomes[i] = outcomes[i].trial.compare_singly(i)
    return outcomes


def _trials(subject: Subject, point: Point, base: Array, rng: np.random.Generator) -> list[Trial]:
    """Trials whose upstream gradients give each output both signs, and its fair say."""
    first = generic(rng, base.size)
    upstreams = [first, -np.copysign(generic(rng, base.size), first)]
    if base.size > 1:
        # Huge outputs would drown the others. Tiny ones are not magnified in turn, since they are
        # often what rounding left of a difference.
        sizes = np.where(np.isfinite(base), np.abs(base), 1).clip(min=1)
        upstreams.append(generic(rng, base.size) * sizes.min() / sizes)
    return [Trial(subject, point, base, upstream, rng) for upstream in upstreams]


def _trials_beside(trial: Trial) -> list[Trial]:
    for upward in False, True:  # the second for functions, like sqrt, whose domain ends at 0
        point = nudged(trial.point, trial.rng, upward)
        base = trial.outputs_at(point)
        if np.isfinite(base[trial.finite]).all():
            return _trials(trial.subject, point, base, trial.rng)
    return []


def _compare(trials: list[Trial], i: int) -> Outcome:
    """The first outcome that is wrong, or else the one that judged the most."""
    outcomes = []
    for trial in trials:
        outcomes.append(trial.compare(i))
        if outcomes[-1].wrong:
            return outcomes[-1]
    return min(outcomes, key=lambda outcome: outcome.unjudged)
