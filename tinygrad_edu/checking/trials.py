"""One backward pass, compared with the slopes of the forward pass in random directions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tinygrad_edu.checking.slopes import MARGIN, Line, Reading, Verdict, norm
from tinygrad_edu.checking.subjects import Point, Subject
from tinygrad_edu.op import Array

DECADES_PER_BAND = 4


def generic(rng: np.random.Generator, size: int) -> Array:
    """Random numbers of either sign, none of them small enough to hide anything."""
    numbers = rng.uniform(-0.5, 0.5, size)
    numbers += np.copysign(0.75, numbers)
    return numbers


def nudged(point: Point, rng: np.random.Generator, upward: bool = False, by: float = 1e-3) -> Point:
    """A point close by, with the same signs but no ties or zeros."""
    moved = []
    for x in point:
        size = np.abs(np.where(np.isfinite(x), x, 0))
        spread = by * np.where(size > 0, size, typical_size(size) or 1)
        shift = generic(rng, x.size).reshape(x.shape)
        moved.append(np.asarray(x + spread * (np.abs(shift) if upward else shift)))
    return moved


def typical_size(x: Array) -> float:
    """The median size of the elements that are not zero, from a sample of them."""
    sizes = np.abs(x[x != 0])
    return float(np.median(sizes[:: sizes.size // 1000 + 1])) if sizes.size else 0.0


@dataclass
class Outcome:
    """What one trial found for one variable.

    witness   the flat index of a wrong element
    unjudged  how many elements it could not judge
    slight    it is measurably off, but by too little to fail
    beside    the trial is not at the user's point, but just beside it
    at_ties   it is wrong only in how it shares a gradient among ties
    gaps      claimed minus measured, in each direction that was tried
    """

    trial: Trial
    wrong: bool = False
    witness: int | None = None
    unjudged: int = 0
    slight: bool = False
    beside: bool = False
    at_ties: bool = False
    gaps: list[float] = field(default_factory=list)

    def add(self, verdict: Verdict, reading: Reading | None, count: int) -> None:
        """Takes in the verdict on `count` elements that are not wrong."""
        self.slight |= verdict is Verdict.SLIGHT
        if reading is None:
            self.unjudged += count
        elif abs(reading.measured) > MARGIN * reading.error:
            self.gaps.append(reading.gap)


class Trial:
    """The gradients for one point and one upstream gradient."""

    def __init__(
        self, subject: Subject, point: Point, base: Array, upstream: Array, rng: np.random.Generator
    ) -> None:
        self.subject, self.point, self.rng = subject, point, rng
        self.finite = np.isfinite(base)
        self.all_finite = bool(self.finite.all())
        self.has_nan = bool(np.isnan(base).any())
        self.base = np.where(self.finite, base, 0)
        self.upstream = np.where(self.finite, upstream, 0)
        # Dividing by this shows the gradients of a cost as they are for an upstream gradient of 1.
        self.unit = float(self.upstream[0]) if base.size == 1 else 1.0
        self.height = norm(self.upstream * self.base)
        self.returned = self.backward(self.upstream)
        self.claims = [_usable(g, x) for g, x in zip(self.returned, point, strict=True)]
        self.typical = [typical_size(claim) for claim in self.claims]
        rounding = 100 * subject.gradient_precision
        self.residue = 1e-11 + rounding * max(self.typical)
        self.faint = min(1e-11, rounding * max(np.abs(g).max(initial=0) for g in self.claims))

    def backward(self, upstream: Array, point: Point | None = None) -> list[Array]:
        """What the backward pass returns. As in the engine, any one number fits any other."""
        grads = self.subject.gradients(point or self.point, upstream)
        return [
            g.reshape(x.shape) if g is not None and g.size == x.size == 1 else g
            for g, x in zip(grads, self.point, strict=True)
        ]

    def outputs_at(self, point: Point) -> Array:
        """The outputs at another point, or NaN if that lies outside the function's domain."""
        try:
            outputs = self.subject.outputs(point)
        except Exception:  # a function may refuse what it has no value for, as cholesky does
            return np.full(self.base.shape, np.nan)
        return outputs if outputs.shape == self.base.shape else np.full(self.base.shape, np.nan)

    def elsewhere(self, point: Point) -> Trial:
        """A new trial at `point`, or at this one's if the function has no value there."""
        base = self.outputs_at(point)
        if not np.isfinite(base[self.finite]).all():
            base = self.outputs_at(point := self.point)
        return Trial(self.subject, point, base, generic(self.rng, base.size), self.rng)

    def line(self, i: int, where: Array, claim: Array = None, direction: Array = None) -> Line:
        """The line along which the elements `where` (flat indices) of variable `i` move."""
        x = self.point[i]

        def change(values: Array) -> Array:
            moved = x.copy()
            moved.reshape(-1)[where] = values
            outputs = self.outputs_at([*self.point[:i], moved, *self.point[i + 1 :]])
            outputs -= self.base
            outputs *= self.upstream
            return outputs if self.all_finite else np.where(self.finite, outputs, 0)

        if direction is None:
            direction = generic(self.rng, len(where)) if len(where) > 1 else np.ones(1)
        claim = self.claims[i] if claim is None else claim
        precision = self.subject.precision
        return Line(
            change,
            x.reshape(-1)[where],
            direction,
            claim.reshape(-1)[where],
            self.height,
            precision,
            self.typical[i],
            self.residue,
            self.faint,
        )

    def judgeable(self, i: int) -> Array:
        """The flat indices of the elements whose value and claimed gradient are both numbers."""
        returned, fine = self.returned[i], np.isfinite(self.point[i])
        if returned is not None and returned.shape == fine.shape:
            fine = fine & np.isfinite(returned)
        return np.flatnonzero(fine & self.finite.any())

    def groups(self, i: int, where: Array) -> Iterator[Array]:
        """`where`, split so that no element is drowned by one with a far larger value or slope."""
        labels = 0
        for values in self.point[i], self.claims[i]:
            labels = labels * 200 + _bands(values.reshape(-1)[where])
        for label in np.flatnonzero(np.bincount(labels)):
            yield where[labels == label]

    def _judge(self, i: int, where: Array) -> tuple[Verdict, Reading | None]:
        verdict, reading = self.line(i, where).judge()
        if verdict is Verdict.RIGHT and reading and reading.flat and self.has_nan:
            return Verdict.UNJUDGED, None  # all that they reach may be outputs that are NaN
        return verdict, reading

    def compare(self, i: int) -> Outcome:
        """Checks variable `i`, with one random direction for each group of its elements."""
        x, returned, where = self.point[i], self.returned[i], self.judgeable(i)
        outcome = Outcome(self, unjudged=x.size - len(where))
        if returned is not None and returned.shape != x.shape:
            outcome.wrong = True
        elif returned is not None and (spoilt := self._spoilt(i)) is not None:
            outcome.wrong, outcome.witness = True, spoilt
            return outcome

        for group in self.groups(i, where):
            verdict, reading = self._judge(i, group)
            if verdict in (Verdict.WRONG, Verdict.SLIGHT):
                assert reading is not None
                witness = self._narrow(i, group, reading)
                if verdict is Verdict.WRONG or self.line(i, witness).judge()[0] is Verdict.WRONG:
                    outcome.wrong, outcome.witness = True, int(witness[0])
                    break
            outcome.add(verdict, reading, len(group))
        return outcome

    def compare_singly(self, i: int) -> Outcome:
        """Checks a small variable element by element, to judge those that can be."""
        where = self.judgeable(i)
        outcome = Outcome(self, unjudged=self.point[i].size - len(where))
        for element in where:
            verdict, reading = self._judge(i, element[None])
            if verdict is Verdict.WRONG:
                return Outcome(self, True, int(element))
            outcome.add(verdict, reading, 1)
        return outcome

    def keeps_ties(self, i: int) -> bool:
        """Whether the gradient holds as equal elements move together and zeros stay put.

        However a tie's gradient is shared out, the shares must add up to the whole.
        """
        for group in self.groups(i, self.judgeable(i)):
            values, which = np.unique(self.point[i].reshape(-1)[group], return_inverse=True)
            direction = (generic(self.rng, len(values)) * (values != 0))[which]
            if direction.any() and self.line(i, group, None, direction).judge()[0] is Verdict.WRONG:
                return False
        return True

    def _spoilt(self, i: int) -> int | None:
        """An element whose gradient is NaN or inf for no good reason."""
        returned = self.returned[i].reshape(-1)
        if np.isfinite(returned).all() or not self.all_finite:
            return None
        if np.isnan(returned).any() and all(np.isfinite(x).all() for x in self.point):
            return int(np.isnan(returned).argmax())
        # An infinite slope is right for sqrt at 0, where no finite one can be measured.
        first = np.flatnonzero(~np.isfinite(returned))[:1]
        return None if self.line(i, first).measure() is None else int(first[0])

    def _narrow(self, i: int, group: Array, reading: Reading) -> Array:
        """Halves a wrong group again and again, keeping the worse half, down to one element."""
        direction = generic(self.rng, len(group))
        gap = self.line(i, group, None, direction).glance(reading.step).gap
        while (half := len(group) // 2) > 0:
            left = self.line(i, group[:half], None, direction[:half]).glance(reading.step).gap
            keep = slice(half) if abs(left) > abs(gap - left) else slice(half, None)
            group, direction, gap = group[keep], direction[keep], max(left, gap - left, key=abs)
        return group


def _usable(returned: Array, x: Array) -> Array:
    """A returned gradient, with zeros for whatever cannot be compared."""
    if returned is None or returned.shape != x.shape:
        return np.zeros(x.shape)
    return np.where(np.isfinite(returned), returned, 0)


def _bands(values: Array) -> Array:
    """0 for zeros, 1 for elements within DECADES_PER_BAND of the largest, 2 for the next, ..."""
    exponents = np.frexp(values)[1]
    nonzero = values != 0
    top = exponents.max(initial=-1100, where=nonzero)
    return np.where(nonzero, 1 + (top - exponents) // round(DECADES_PER_BAND * 3.32), 0)
