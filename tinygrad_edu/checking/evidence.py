"""The true gradient of a variable that failed, against which explanations are tested."""

from typing import TypeAlias

import numpy as np

from tinygrad_edu.checking.slopes import MARGIN, Verdict, norm
from tinygrad_edu.checking.trials import Trial, typical_size
from tinygrad_edu.op import Array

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

    def __init__(self, trial: Trial, i: int, witness: int | None, thorough: bool) -> None:
        self.trial, self.i, self.subject = trial, i, trial.subject
        self.name, self.x = trial.subject.names[i], trial.point[i]
        self.returned, self.claim = trial.returned[i], trial.claims[i]
        self.true, self.error = np.full(self.x.shape, np.nan), np.zeros(self.x.shape)
        self.tried = ~np.isfinite(self.x)

        if self.x.size <= max(min(BUDGET // trial.subject.cost, MOST), SAMPLE * thorough):
            self.sample(True, self.x.size)
        else:
            self._measure([int(np.abs(self.claim).argmax()), witness or 0])
            for where in (self.claim != 0, True) if thorough else ():
                self.sample(where, SAMPLE // 2)

    def sample(self, where: Array, count: int) -> None:
        """Measures up to `count` more of the elements `where`."""
        waiting = np.flatnonzero(where & ~self.tried)
        self._measure(self.trial.rng.choice(waiting, min(count, len(waiting)), replace=False))

    def _measure(self, elements: Array) -> None:
        self.tried = np.array(self.tried)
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

    @property
    def complete(self) -> bool:
        return bool(self.tried.all())

    @property
    def tolerance(self) -> float:
        return max(1e-5, 100 * self.subject.gradient_precision)

    def agrees(self, candidate: Array) -> Array:
        """For each measured element, whether `candidate` is its true gradient."""
        floor = np.where(self.nonzero, 0, self.trial.residue)
        allowed = self.noise + floor + self.tolerance * np.abs(self.values)
        return np.abs(self.pick(candidate) - self.values) <= allowed

    def fits(self, candidate: Array) -> bool:
        """Whether `candidate` is the true gradient, and that is more than zeros."""
        if candidate is None or np.shape(candidate) != self.x.shape or not self.nonzero.any():
            return False
        return self.fits_within(candidate, np.ones(self.x.shape, bool))

    def fits_within(self, candidate: Array, where: Array) -> bool:
        if not self.agrees(candidate)[self.pick(where)].all():
            return False
        groups = self.trial.groups(self.i, np.flatnonzero(where & ~self.tried))
        lines = (self.trial.line(self.i, group, candidate) for group in groups)
        return all(line.judge()[0] is not Verdict.WRONG for line in lines)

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

    def lengths(self) -> tuple[float, float]:
        """‖claimed − true‖ and ‖true‖: exact if every element was measured, else estimated."""
        claimed = self.pick(self.claim)
        gap, true = norm(claimed - self.values), norm(self.values)
        if len(rest := np.flatnonzero(~self.tried)) == 0:
            return gap, true
        step = (first := self.trial.line(self.i, rest).measure()) and first.step
        if not step:
            return gap, true
        glances = np.array([self.trial.line(self.i, rest).glance(step)[1:3] for _ in range(8)])
        claims, slopes = glances.T
        known = norm(self.claim.reshape(-1)[rest])
        unit = known / norm(claims) if known else len(glances) ** -0.5
        return np.hypot(gap, unit * norm(claims - slopes)), np.hypot(true, unit * norm(slopes))

    def total_is(self, total: float) -> bool:
        """Whether the true gradient adds up to `total`."""
        where = np.flatnonzero(np.isfinite(self.x))
        reading = self.trial.line(self.i, where, None, np.ones(len(where))).measure()
        allowed = self.tolerance * max(abs(total), typical_size(self.values))
        return bool(reading and abs(reading.measured - total) <= MARGIN * reading.error + allowed)

    def shares(self, element: int) -> list[Array]:
        """What each element of each output contributes to the true gradient of one element."""
        line = self.trial.line(self.i, np.array([element]))
        reading = line.measure()
        return self.subject.split(line.shares(reading.step if reading else line.first))
