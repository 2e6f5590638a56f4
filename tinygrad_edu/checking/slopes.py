"""One derivative by finite differences, with an error bar, and what it says of a claimed value.

No step suits every function: a short one drowns in rounding, and a long one meets curvature and
kinks. So each step measures its own error, and the step with the least is believed.
"""

import enum
import itertools
import math
from collections.abc import Callable, Iterator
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
    """The slope as claimed and as measured with one step. If `flat`, no output moved at all."""

    step: float
    claimed: float
    measured: float
    error: float
    flat: bool

    @property
    def gap(self) -> float:
        return self.claimed - self.measured

    @property
    def reach(self) -> float:
        """The most that the claim can be off by."""
        return abs(self.gap) + self.error


class Scales(NamedTuple):
    """The sizes that tell rounding from a fault."""

    height: float  # the length of upstream * outputs
    precision: float  # the machine epsilon of the forward pass
    typical: float  # this input's usual gradient
    residue: float  # a gradient that is mere rounding where the true one is zero
    faint: float  # a gradient that is mere rounding in any case, beside the largest


def norm(x: Array) -> float:
    """The Euclidean length, even where squares would overflow or vanish."""
    length = math.sqrt(np.vdot(x, x))
    if 1e-150 < length < 1e150 or not 0 < (largest := float(np.abs(x).max(initial=0))) < math.inf:
        return length
    return largest * math.sqrt(np.vdot(x / largest, x / largest))


class Line:
    """A function, as some elements `x` of an input, with the gradient `claim`, move one way.

    `change` takes those elements' values, and gives upstream * (outputs - the outputs at x).
    """

    def __init__(
        self, change: Callable[..., Array], x: Array, direction: Array, claim: Array, scales: Scales
    ) -> None:
        self.change, self.x, self.direction, self.claim = change, x, direction, claim
        self.height, self.precision, self.typical, self.residue, self.faint = scales
        self.rounding = self.precision * self.height
        self.scale, self.length = float(np.abs(x).max()), norm(direction)
        self.size = norm(claim * direction)
        self.first = max(self.scale, 1) * max(1e-6, self.precision**0.5)
        self.longest = max(self.scale, 1) * 0.1
        # Among many elements, one that is slightly wrong makes a very small gap.
        self.sharp = max(1e-7 / min(math.sqrt(x.size), 10), 10 * self.precision)

    def _move(self, step: float) -> Array:
        """About `step * direction`, rounded so that adding it to x loses nothing."""
        size = np.abs(self.x)
        return np.copysign((size + step * np.abs(self.direction)) - size, self.direction)

    def glance(self, step: float) -> Reading:
        """A central difference, with no error bar: two calls."""
        move = self._move(step)
        rise = (self.change(self.x + move) - self.change(self.x - move)) / 2
        claimed, measured = float(self.claim @ move), float(rise.sum())
        return Reading(step, claimed / step, measured / step, 0, not rise.any())

    def read(self, step: float) -> Reading:
        """A five-point difference: four calls. The error is NaN outside the function's domain."""
        move = self._move(step)
        far_left, left, right, far_right = (self.change(self.x + k * move) for k in (-2, -1, 1, 2))
        near, far = (right - left) / 2, (far_right - far_left) / 4
        # Both vanish for a parabola. Curvature and rounding show in each; a kink, in the second.
        third, fourth = far - near, (far_right + far_left) / 4 - (right + left)
        error = norm(third) + norm(fourth) + self.rounding + self.precision * norm(far)
        measured = float((near - third / 3).sum())
        flat = not (far_left.any() or far_right.any())
        return Reading(step, float(self.claim @ move) / step, measured / step, error / step, flat)

    def readings(self) -> Iterator[Reading]:
        """Readings with steps ten times apart, the most promising first."""
        shortest = max(100 * self.precision * (self.scale or 1e-6), 1e-300)
        up = round(math.log10(self.longest / self.first))
        down = int(math.log10(self.first) - math.log10(shortest))
        longer = [self.first * 10**k for k in range(1, up + 1)]
        shorter = [self.first / 10**k for k in range(1, down + 1)]
        first, least = self.read(self.first), math.inf
        if math.isfinite(first.error):
            least = first.error
            yield first
        rounding_limited = least * self.first < 100 * self.rounding
        for steps in (longer, shorter) if rounding_limited else (shorter, longer):
            for step in steps:
                # Of the shorter steps that cannot do better, one is kept as a second opinion.
                # A long step can span a period, and so look flat.
                if self.rounding / step > 100 * least and step < 1e-3:
                    break
                reading = self.read(step)
                if math.isfinite(reading.error):
                    least = min(least, reading.error)
                    yield reading

    def measure(self) -> Reading | None:
        """The slope, whatever the claim. None at a kink."""
        readings = []
        for reading in self.readings():
            # Rounding inside the function can act as an error in x, and leave no other trace.
            slip = self.precision * self.scale * abs(reading.measured) / reading.step
            readings.append(reading._replace(error=reading.error + slip))
            enough = self.sharp * max(abs(reading.measured), 0.1 * self.typical)
            if readings[-1].error < enough and reading.step <= 1:  # a long one can span a period
                return readings[-1]
        return self._believed(_with_noise(readings))

    def judge(self) -> tuple[Verdict, Reading | None]:
        """The verdict on the claim, and the reading that it rests on."""
        # So close an agreement is no accident, and needs no error bar.
        zero = self.size <= self.residue * self.length
        for step in self.first, min(1e3 * self.first, self.longest):
            glance = self.glance(step)
            if abs(glance.gap) < self.sharp * self.size:
                return Verdict.RIGHT, glance
            zero = zero and abs(glance.measured) <= MARGIN * self.rounding / step
        if zero and abs(glance.measured) <= self.residue * self.length:
            return Verdict.RIGHT, glance._replace(error=abs(glance.measured))
        readings = []
        for reading in self.readings():
            if reading.reach < self.sharp * self.size:
                return Verdict.RIGHT, reading
            readings.append(reading)
        return self._weigh(_with_noise(readings)) if readings else (Verdict.UNJUDGED, None)

    def _weigh(self, readings: list[Reading]) -> tuple[Verdict, Reading | None]:
        """The verdict when no one step agrees closely."""
        best, closest = self._believed(readings), min(readings, key=lambda r: r.reach)
        if best is not None and self._differs(best):
            # Rounding inside the function can fake a slope. If another step bears the claim out
            # far better than this one refutes it, this one was fooled.
            if closest.reach > 0.1 * abs(best.gap) and not self._hides_a_term(best, readings):
                return Verdict.SLIGHT if self._is_slight(best) else Verdict.WRONG, best
            if closest.flat:
                return Verdict.UNJUDGED, None
        resolved = max(1e-4, 3 * self.precision**0.5) * self.size
        if closest.reach <= max(resolved, (self.residue + 1e-8 * self.typical) * self.length):
            return Verdict.RIGHT, closest
        invisible = self.size < self.rounding / max(self.scale, 1)
        if invisible and closest.error < 100 * self.rounding / closest.step:
            return Verdict.RIGHT, closest  # zero, as far as outputs of this size can show
        return Verdict.UNJUDGED, None

    def _differs(self, reading: Reading) -> bool:
        """Whether the gap is more than rounding explains, in the forward pass or the backward."""
        noise = MARGIN * reading.error
        floor = self.residue if abs(reading.measured) <= noise else self.faint
        return abs(reading.gap) > noise + self.sharp * self.size + floor * self.length

    def _hides_a_term(self, best: Reading, readings: list[Reading]) -> bool:
        """Whether the gap could be a term, such as 1 + tanh(-17), that moves only in whole bits."""
        if (
            best.flat
            and abs(best.gap) * max(r.step for r in readings if r.flat) < 1e3 * self.precision
        ):
            return True
        return any(
            1e4 * before.error < after.error
            and 0.1 * abs(best.gap) < after.error < 100 * self.precision / after.step
            for before, after in itertools.pairwise(readings)
        )

    def _is_slight(self, reading: Reading) -> bool:
        """Whether a rounded constant, or a solver that stops early, could make the gap."""
        size, relative = max(self.size, abs(reading.measured)), max(9e-5, 100 * self.precision)
        near_zero = min(0.1 * relative * self.typical * self.length, 1e-2 * size)
        return abs(reading.gap) - MARGIN * reading.error < max(relative * size, near_zero)

    def _believed(self, readings: list[Reading]) -> Reading | None:
        """From the shortest step, the error falls until rounding is no longer its main cause."""
        # A short step that changes nothing was rounded away, if a longer one finds a clean slope.
        clean = [r.step for r in readings if r.error < 1e-3 * abs(r.measured)]
        readings = [r for r in readings if not (r.flat and r.step < max(clean, default=0))]
        if not readings:
            return None
        best = readings[0]
        for reading in readings[1:]:
            if reading.step <= 200 * best.step and reading.error < best.error / 2:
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
