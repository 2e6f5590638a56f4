"""The true gradient of a variable that failed, against which explanations are tested."""

import itertools
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from tinygrad_edu.checking.outcomes import Outcome
from tinygrad_edu.checking.slopes import MARGIN, norm
from tinygrad_edu.checking.trials import typical_size
from tinygrad_edu.op import Array, Shape

BUDGET = 4_000_000
"""Elements are measured one by one while their number times the cost of a call is below this."""
SAMPLE, MOST = 32, 400
ENOUGH = 3
"""A pattern in fewer elements than this could be chance."""

Cause: TypeAlias = tuple[str, str] | None
"""A word for the kind of mistake, and the rest of a sentence that begins "The gradient of x"."""


class Evidence:
    """Variable `i` of a trial. `true` is NaN where it was not, or could not be, measured.

    A large variable is only sampled, and random directions stand in for the rest of it. Unless
    `thorough`, the sample is just enough to show a wrong element.
    """

    def __init__(self, outcome: Outcome, i: int, thorough: bool) -> None:
        trial = self.trial = outcome.trial
        self.outcome, self.i, self.subject = outcome, i, trial.subject
        self.name, self.x = trial.subject.names[i], trial.point[i]
        self.returned, self.claim = trial.returned[i], trial.claims[i]
        self.tolerance = max(1e-5, 100 * self.subject.gradient_precision)
        self.true, self.error = np.full(self.x.shape, np.nan), np.zeros(self.x.shape)
        self.tried = np.ones(self.x.shape, bool)
        self.tried.flat[trial.judgeable(i)] = False

        if self.x.size <= max(min(BUDGET // self.subject.cost, MOST), SAMPLE if thorough else 0):
            self.sample(True, self.x.size)
        else:
            self._measure([int(np.abs(self.claim).argmax()), outcome.witness or 0])
            for where in (self.claim != 0, True) if thorough else ():
                self.sample(where, SAMPLE // 2)

    def sample(self, where: Array, count: int) -> None:
        """Measures up to `count` more of the elements `where`."""
        waiting = np.flatnonzero(where & ~self.tried)
        self._measure(self.trial.rng.choice(waiting, min(count, len(waiting)), replace=False))

    def _measure(self, elements: Array) -> None:
        for element in elements:
            self.tried.flat[element] = True
            if reading := self.trial.line(self.i, np.array([element])).measure():
                self.true.flat[element], self.error.flat[element] = reading.measured, reading.error
        # The elements that were measured, as flat indices, and what was found there.
        self.at = np.flatnonzero(~np.isnan(self.true))
        self.values, self.noise = self.pick(self.true), MARGIN * self.pick(self.error)
        self.nonzero = np.abs(self.values) > self.noise
        self.wrong = ~self.agrees(self.claim)
        self.telling = self.nonzero | self.wrong  # where both are zero, any story would fit

    def pick(self, array: Array) -> Array:
        """The entries of `array` at the measured elements."""
        return np.broadcast_to(array, self.x.shape).flat[self.at]

    def agrees(self, candidate: Array) -> Array:
        """For each measured element, whether `candidate` is its true gradient."""
        floor = np.where(self.nonzero, 0, self.trial.scales[self.i].residue)
        allowed = self.noise + floor + self.tolerance * np.abs(self.values)
        return np.abs(self.pick(candidate) - self.values) <= allowed

    def fits(self, candidate: Array, where: Array = True) -> bool:
        """Whether `candidate` is the true gradient of all the elements `where`."""
        if candidate is None or candidate.shape != self.x.shape or not len(self.at):
            return False
        if not self.agrees(candidate)[self.pick(where)].all():
            return False
        return not self.trial.refutes(self.i, candidate, where & ~self.tried)

    def ratio(self, among: Array) -> float | None:
        """claimed / true, if that is one number, not 0, for the measured elements `among`."""
        clarity = np.where(among & self.nonzero, np.abs(self.values) / (self.noise + 1e-300), 0)
        if not clarity.any():
            return None
        ratio = float(self.pick(self.claim)[clarity.argmax()] / self.values[clarity.argmax()])
        return ratio if ratio and self.agrees(self.claim / ratio)[among].all() else None

    def worst(self) -> int | None:
        """The flat index of the measured element with the largest error."""
        gaps = np.abs(self.pick(self.claim) - self.values) * self.wrong
        return int(self.at[gaps.argmax()]) if self.wrong.any() else None

    def lengths(self) -> tuple[float, float, float]:
        """‖claimed − true‖, ‖claimed‖ and ‖true‖: exact if every element was measured."""
        gap, true = norm(self.pick(self.claim) - self.values), norm(self.values)
        rest = np.flatnonzero(~self.tried)
        if len(rest) and (reading := self.trial.line(self.i, rest).measure()):
            glances = [self.trial.line(self.i, rest).glance(reading.step) for _ in range(6)]
            claims, slopes = np.array([(g.claimed, g.measured) for g in glances]).T
            known = norm(self.claim.take(rest))
            unit = known / norm(claims) if known else len(glances) ** -0.5
            gap = np.hypot(gap, unit * norm(claims - slopes))
            true = np.hypot(true, unit * norm(slopes))
        return gap, norm(self.claim), true

    def total_is(self, total: float) -> bool:
        """Whether the true gradient adds up to `total`."""
        where = np.flatnonzero(np.isfinite(self.x))
        reading = self.trial.line(self.i, where, None, np.ones(len(where))).measure()
        allowed = self.tolerance * max(abs(total), typical_size(self.values))
        return bool(reading and abs(reading.measured - total) <= MARGIN * reading.error + allowed)

    def backward(self, upstream: Array, point: list[Array] | None = None) -> Array:
        """This variable's gradient from another backward pass, or NaN if that fails."""
        try:
            grad = self.subject.gradients(point or self.trial.point, upstream)[self.i]
            return grad.reshape(self.x.shape)
        except Exception:  # it may refuse what it was not meant for
            return np.full(self.x.shape, np.nan)


def subsets(axes: Iterable[int]) -> list[Shape]:
    """The subsets of the first eight `axes`, from the empty one up."""
    axes = list(axes)[:8]
    return [some for n in range(len(axes) + 1) for some in itertools.combinations(axes, n)]


def axes_named(axes: Shape) -> str:
    return f"axis {axes[0]}" if len(axes) == 1 else f"axes {axes}"


def index_of(element: int, shape: Shape) -> Shape:
    return tuple(int(n) for n in np.unravel_index(element, shape))
