"""One derivative by finite differences, with an error bar, and what it says of a claimed value.

No step suits every function: a short one drowns in rounding, and a long one meets curvature and
kinks. So each step measures its own error, and the step with the least is believed.
"""

import enum
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tinygrad_edu.op import Array

MARGIN = 10
"""A gap counts only if it is this many error bars wide."""


class Verdict(enum.Enum):
    RIGHT = "right"
    SLIGHT = "measurably off, but by less than 0.01%"
    WRONG = "wrong"
    UNJUDGED = "at a kink, or lost in rounding"


class Reading(NamedTuple):
    """The slope as claimed and as measured with one step."""

    step: float
    claimed: float
    measured: float
    error: float
    flat: bool = False

    @property
    def gap(self) -> float:
        return self.claimed - self.measured

    @property
    def reach(self) -> float:
        """The most that the claim can be off by."""
        return abs(self.gap) + self.error


def norm(x: Array) -> float:
    """The Euclidean length, even where squares would overflow or vanish."""
    length = math.sqrt(np.vdot(x, x))
    if 1e-150 < length < 1e150 or not (largest := float(np.abs(x).max(initial=0))):
        return length
    return largest * math.sqrt(np.vdot(x / largest, x / largest))


@dataclass
class Line:
    """The weighted outputs of a function, as some elements `x` of an input move in a direction.

    change    those elements' values -> upstream * (outputs - the outputs at x)
    claim     their claimed gradient
    height    the length of upstream * outputs, which sets the rounding error
    typical   the size of this input's usual gradient
    residue   the size of gradient that is mere rounding where the true one is zero
    faint     the size of gradient that is mere rounding in any case, beside the largest
    """

    change: Callable[[Array], Array]
    x: Array
    direction: Array
    claim: Array
    height: float
    precision: float
    typical: float
    residue: float
    faint: float

    def __post_init__(self) -> None:
        self.scale = float(np.abs(self.x).max())
        self.size = norm(self.claim * self.direction)
        self.first = max(self.scale, 1) * max(1e-6, self.precision**0.5)
        # Among many elements, one that is slightly wrong makes a very small gap.
        self.sharp = max(1e-7 / min(math.sqrt(self.x.size), 10), 10 * self.precision)

    def _move(self, step: float) -> Array:
        """About `step * direction`, rounded so that adding it to x loses nothing."""
        size = np.abs(self.x)
        return np.copysign((size + step * np.abs(self.direction)) - size, self.direction)

    def shares(self, step: float) -> Array:
        """Each output's share of the slope, by a central difference."""
        move = self._move(step)
        return (self.change(self.x + move) - self.change(self.x - move)) / (2 * step)

    def glance(self, step: float) -> Reading:
        """A central difference, with no error bar: two calls."""
        shares = self.shares(step)
        claimed = float(self.claim @ self._move(step)) / step
        return Reading(step, claimed, float(shares.sum()), 0, not shares.any())

    def read(self, step: float) -> Reading:
        """A five-point difference: four calls. The error is NaN outside the function's domain."""
        move = self._move(step)
        far_left, left, right, far_right = (self.change(self.x + k * move) for k in (-2, -1, 1, 2))
        near, far = (right - left) / 2, (far_right - far_left) / 4
        # Both vanish for a parabola. Curvature and rounding show in each; a kink, in the second.
        third, fourth = far - near, (far_right + far_left) / 4 - (right + left)
        error = norm(third) + norm(fourth) + self.precision * (self.height + norm(far))
        measured = float((near - third / 3).sum())
        flat = not (far_left.any() or far_right.any())
        return Reading(step, float(self.claim @ move) / step, measured / step, error / step, flat)

    def readings(self) -> Iterator[Reading]:
        """Readings with steps ten times apart, the most promising first."""
        first = self.read(self.first)
        longer = [self.first * 10**k for k in range(1, round(math.log10(self._span)) + 1)]
        shortest = 100 * self.precision * (self.scale or 1e-6)
        count = max(math.log10(self.first) - math.log10(max(shortest, 1e-300)), 0)
        shorter = [self.first / 10**k for k in range(1, min(int(count), 300) + 1)]
        least = first.error if math.isfinite(first.error) else math.inf
        if least < math.inf:
            yield first
        rounding_limited = least * self.first < 100 * self.precision * self.height
        for steps in (longer, shorter) if rounding_limited else (shorter, longer):
            for step in steps:
                # Of the shorter steps that cannot do better, one is kept as a second opinion.
                if self.precision * self.height / step > 100 * least:
                    break
                reading = self.read(step)
                if math.isfinite(reading.error):
                    least = min(least, reading.error)
                    yield reading

    @property
    def _span(self) -> float:
        return 0.1 * max(self.scale, 1) / self.first

    def measure(self) -> Reading | None:
        """The slope, whatever the claim. None at a kink."""
        readings = []
        for reading in self.readings():
            if reading.error < self.sharp * max(abs(reading.measured), 0.1 * self.typical):
                return reading
            readings.append(reading)
        return self._believed(_with_noise(readings))

    def judge(self) -> tuple[Verdict, Reading | None]:
        """The verdict on the claim, and the reading that it rests on."""
        # So close an agreement is no accident, and needs no error bar.
        glance = self.glance(self.first)
        if abs(glance.gap) < self.sharp * self.size:
            return Verdict.RIGHT, glance
        if glance.flat and not self.size and self.glance(self.first * min(self._span, 1e4)).flat:
            return Verdict.RIGHT, glance

        readings = []
        for reading in self.readings():
            if reading.reach < self.sharp * self.size:
                return Verdict.RIGHT, reading
            readings.append(reading)
        if not readings:
            return Verdict.UNJUDGED, None
        readings = _with_noise(readings)
        best, closest = self._believed(readings), min(readings, key=lambda r: r.reach)

        length = norm(self.direction)
        if best is not None and self.differs(best):
            # Rounding inside the function can fake a slope. If another step bears the claim out
            # far better than this one refutes it, this one was fooled.
            if closest.reach > 0.1 * abs(best.gap) and not self._hides_a_term(best, readings):
                excess = abs(best.gap) - MARGIN * best.error
                size = max(self.size, abs(best.measured))
                slight = excess < self.tolerance(size, length)
                return Verdict.SLIGHT if slight else Verdict.WRONG, best
            if closest.flat:
                return Verdict.UNJUDGED, None
        resolved = max(1e-4, 3 * self.precision**0.5) * self.size
        if closest.reach <= max(resolved, (self.residue + 1e-8 * self.typical) * length):
            return Verdict.RIGHT, closest
        if closest.error < 100 * self.precision * self.height / closest.step and (
            self.size < self.precision * self.height / max(self.scale, 1)
        ):
            return Verdict.RIGHT, closest  # zero, as far as outputs of this size can show
        return Verdict.UNJUDGED, None

    def differs(self, reading: Reading) -> bool:
        """Whether the gap is more than rounding explains, in the forward pass or the backward."""
        noise = MARGIN * reading.error
        floor = self.residue if abs(reading.measured) <= noise else self.faint
        return abs(reading.gap) > noise + self.sharp * self.size + floor * norm(self.direction)

    def _hides_a_term(self, best: Reading, readings: list[Reading]) -> bool:
        """Whether the gap could be a term, such as 1 + tanh(-17), that moves only in whole bits."""
        return any(
            1e4 * before.error < after.error
            and 0.1 * abs(best.gap) < after.error < 100 * self.precision / after.step
            for before, after in itertools.pairwise(readings)
        )

    def tolerance(self, size: float, length: float) -> float:
        """The gap that a rounded constant, or a solver that stops early, could make."""
        relative = max(9e-5, 100 * self.precision)
        near_zero = min(0.1 * relative * self.typical * length, 1e-2 * size)
        return max(relative * size, near_zero)

    def _believed(self, readings: list[Reading]) -> Reading | None:
        """From the shortest step, the error falls until rounding is no longer its main cause."""
        # A short step that changes nothing was rounded away, if a longer one finds a clean slope.
        clean = [r.step for r in readings if r.error < 1e-3 * abs(r.measured)]
        readings = [r for r in readings if not (r.flat and r.step < max(clean, default=0))]
        if not readings:
            return None
        best = readings[0]
        for reading in readings[1:]:
            if reading.step > 200 * best.step:
                break
            if reading.error < best.error / 2:
                best = reading
        rounding = 1e4 * self.precision * max(self.height, 1)
        return best if best.error < max(0.01 * abs(best.measured), rounding / best.step) else None


def _with_noise(readings: list[Reading]) -> list[Reading]:
    """Readings by step, with error bars widened where they were narrow by luck."""
    readings = sorted(readings)
    widened, noise = [], 0.0
    for i, reading in enumerate(readings):
        noise = max(noise, reading.error * reading.step)  # rounding is the same at every step
        beside = readings[max(i - 1, 0) : i] + readings[i + 1 : i + 2]
        apart = min((abs(other.gap - reading.gap) for other in beside), default=0)
        error = max(noise / reading.step, 0 if reading.flat else apart)
        widened.append(reading._replace(error=error))
    return widened
