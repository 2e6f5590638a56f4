"""One backward pass, and the slopes of the forward pass to compare it with."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tinygrad_edu.checking.slopes import Line, Scales, Verdict, norm
from tinygrad_edu.checking.subjects import Point, Subject
from tinygrad_edu.op import Array

BITS_PER_BAND = 13


def generic(rng: np.random.Generator, size: int) -> Array:
    """Random numbers of either sign, none of them small enough to hide anything."""
    numbers = rng.uniform(-0.5, 0.5, size)
    numbers += np.copysign(0.75, numbers)
    return numbers


def nudged(point: Point, rng: np.random.Generator, upward: bool = False, by: float = 1e-3) -> Point:
    """A point close by, with the same signs but no ties or zeros.

    Elements move towards 0, which keeps a probability near 1 within its range.
    """
    moved = []
    for x in point:
        size = np.abs(np.where(np.isfinite(x), x, 0))
        shift = (
            by * rng.uniform(0.25, 1.25, x.shape) * np.where(size, size, typical_size(size) or 1)
        )
        sign = np.where(size, -np.sign(x), rng.choice([-1, 1], x.shape))
        moved.append(np.asarray(x + (shift if upward else shift * sign)))
    return moved


def typical_size(x: Array) -> float:
    """The median size of the elements that are not zero, from a sample of them."""
    nonzero = x[x != 0]
    return float(np.median(np.abs(nonzero[:: nonzero.size // 1000 + 1]))) if nonzero.size else 0.0


class Trial:
    """The gradients for one point and one upstream gradient.

    `base` holds the outputs, `returned` what backward gave, and `claims` the same with zeros for
    whatever cannot be compared.
    """

    def __init__(
        self, subject: Subject, point: Point, base: Array, upstream: Array, rng: np.random.Generator
    ) -> None:
        self.subject, self.point, self.rng = subject, point, rng
        self.finite, self.has_nan = np.isfinite(base), bool(np.isnan(base).any())
        self.base = np.where(self.finite, base, 0)
        self.upstream = np.where(self.finite, upstream, 0)
        self.returned = subject.gradients(point, self.upstream)
        self.claims = [_usable(g, x) for g, x in zip(self.returned, point, strict=True)]

        height, rounding = norm(self.upstream * self.base), 100 * subject.gradient_precision
        typical = [typical_size(claim) for claim in self.claims]
        residue = 1e-11 + rounding * max(typical)
        faint = min(1e-11, rounding * max(np.abs(g).max(initial=0) for g in self.claims))
        self.scales = [Scales(height, subject.precision, size, residue, faint) for size in typical]

    def outputs_at(self, point: Point) -> Array:
        """The outputs at another point, or NaN if that lies outside the function's domain."""
        try:
            return self.subject.outputs(point).reshape(self.base.shape)
        except Exception:  # a function may refuse what it has no value for, as cholesky does
            return np.full(self.base.shape, np.nan)

    def at(self, point: Point) -> Trial | None:
        """The same trial at another point, if the function has a value there."""
        base = self.outputs_at(point)
        if not np.isfinite(base[self.finite]).all():
            return None
        return Trial(self.subject, point, base, self.upstream, self.rng)

    def with_upstream(self, upstream: Array) -> Trial:
        base = np.where(self.finite, self.base, np.nan if self.has_nan else np.inf)
        return Trial(self.subject, self.point, base, upstream, self.rng)

    def line(self, i: int, where: Array, claim: Array = None, direction: Array = None) -> Line:
        """The line along which the elements `where` (flat indices) of variable `i` move."""
        point = [*self.point[:i], self.point[i].copy(), *self.point[i + 1 :]]

        def change(values: Array) -> Array:
            point[i].reshape(-1)[where] = values
            return np.where(self.finite, self.upstream * (self.outputs_at(point) - self.base), 0)

        if direction is None:
            direction = generic(self.rng, len(where)) if len(where) > 1 else np.ones(1)
        claim = self.claims[i] if claim is None else claim
        return Line(change, point[i].take(where), direction, claim.take(where), self.scales[i])

    def judgeable(self, i: int) -> Array:
        """The flat indices of the elements whose value and claimed gradient are both numbers."""
        returned, fine = self.returned[i], np.isfinite(self.point[i])
        if returned is not None and returned.shape == fine.shape:
            fine = fine & np.isfinite(returned)
        return np.flatnonzero(fine)

    def groups(self, i: int, where: Array) -> Iterator[Array]:
        """`where`, split so that no element is drowned by one with a far larger value or slope."""
        labels = 200 * _bands(self.point[i].take(where)) + _bands(self.claims[i].take(where))
        for label in np.flatnonzero(np.bincount(labels)):
            yield where[labels == label]

    def _verdicts(self, i: int, claim: Array, where: Array) -> Iterator[Verdict]:
        groups = self.groups(i, np.flatnonzero(where & np.isfinite(self.point[i])))
        return (self.line(i, group, claim).judge()[0] for group in groups)

    def refutes(self, i: int, claim: Array = None, where: Array = True) -> bool:
        """Whether `claim`, by default backward's, is wrong somewhere in the mask `where`."""
        return Verdict.WRONG in self._verdicts(i, claim, where)

    def confirms(self, i: int, claim: Array = None) -> bool:
        """Whether all of `claim` can be judged, and is right."""
        return all(v in (Verdict.RIGHT, Verdict.SLIGHT) for v in self._verdicts(i, claim, True))


def _usable(returned: Array, x: Array) -> Array:
    if returned is None or returned.shape != x.shape:
        return np.zeros(x.shape)
    return np.where(np.isfinite(returned), returned, 0)


def _bands(values: Array) -> Array:
    """0 for zeros, 1 for elements within BITS_PER_BAND bits of the largest, 2 for the next, ..."""
    exponents, nonzero = np.frexp(values)[1], values != 0
    top = exponents.max(initial=-1100, where=nonzero)
    return np.where(nonzero, 1 + (top - exponents) // BITS_PER_BAND, 0)
