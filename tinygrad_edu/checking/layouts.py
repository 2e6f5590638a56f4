"""A gradient with the right numbers in the wrong shape or order, or summed along the wrong axis."""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from tinygrad_edu.checking.evidence import ENOUGH, Cause, Evidence, axes_named, index_of, subsets
from tinygrad_edu.op import Array, Shape


def wrong_shape(e: Evidence) -> Cause:
    returned, shape = e.returned, e.x.shape
    if returned.shape == shape:
        return None
    start = f"has shape {returned.shape}, but {e.name} has shape {shape}"
    unexplained = "shape", f"{start}. A gradient always has the shape of its input."
    if not e.nonzero.any():  # any repair would fit
        return unexplained
    if returned.ndim == len(shape) and (cause := transposed(e)):
        return cause[0], f"{start}: it {cause[1]}"
    if returned.size == e.x.size and e.fits(returned.reshape(shape)):
        squeezed = returned.ndim < len(shape) and 1 in shape
        repair = "sum with keepdims=True" if squeezed else "reshape it"
        return "shape", f"{start}. Its values are right: {repair}."
    for axes in subsets(range(returned.ndim))[1:]:
        summed = returned.sum(axes)
        if summed.size == e.x.size and e.fits(summed.reshape(shape)):
            return "unsummed", (
                f"{start}: an axis that {e.name} was broadcast along is not summed. Sum it with "
                f"{_sum_arguments(axes, shape)}."
            )
    if returned.ndim == len(shape) and (np.array(returned.shape) >= shape).all():
        margins = (np.array(returned.shape) - shape) // 2
        if e.fits(returned[tuple(map(slice, margins, margins + shape))]):
            return "shape", f"{start}. Its middle is right: crop the padding off."
    if (1 in shape or len(shape) == 1) and e.total_is(returned.sum()):  # as a bias is
        how = "all axes" if returned.size == 1 else "the wrong axis"
        return "axis", f"{start}. Its total is right, so it was summed along {how}. {_sum_as(e)}"
    return unexplained


def _sum_arguments(axes: Shape, shape: Shape) -> str:
    return f"axis={axes[0] if len(axes) == 1 else axes}{', keepdims=True' if 1 in shape else ''}"


def _sum_as(e: Evidence) -> str:
    """How to sum the gradient of a broadcast variable, as far as its shape tells."""
    shape, outputs = e.x.shape, e.subject.shapes
    ndim = max(len(shape), *map(len, outputs))
    axes = tuple(a for a, n in enumerate((1,) * (ndim - len(shape)) + shape) if n == 1)
    pairs = [pair for out in outputs for pair in zip(shape[::-1], out[::-1], strict=False)]
    if axes and all(n in (1, m) for n, m in pairs):
        return f"Sum with {_sum_arguments(axes, shape)}."
    return f"Sum along just the axes that {e.name} is broadcast along."


def wrong_axis(e: Evidence) -> Cause:
    """A bias whose gradient has the right shape all the same."""
    n = e.x.size
    if n == 1 or n not in e.x.shape or not e.nonzero.any():
        return None
    if np.ptp(e.claim) == 0 and e.total_is(e.claim.flat[0]):
        return "axis", f"is one number throughout, the sum along all axes. {_sum_as(e)}"
    if e.subject.shapes == [()]:
        square = any(n in shape for shape in e.subject.data.values() if len(shape) > 1)
    else:
        square = any(shape.count(n) > 1 for shape in e.subject.shapes)
    if square and e.wrong[e.telling].all() and e.total_is(e.claim.sum()):
        return "axis", (
            "has the right total but the wrong parts, as when it is summed along the wrong axis, "
            f"of two that have length {n}. {_sum_as(e)}"
        )
    return None


def transposed(e: Evidence) -> Cause:
    for order in itertools.islice(itertools.permutations(range(e.returned.ndim)), 1, 120):
        if e.fits(e.returned.transpose(order)):
            repair = "its transpose, .T" if len(order) == 2 else f"its .transpose{order}"
            return "transposed", f"is transposed. Return {repair}."
    return None


def turned_operand(e: Evidence) -> Cause:
    """Backward would be right if it were given one of its arrays the other way round."""
    point, parts = e.trial.point, e.subject.split(e.trial.upstream)
    arrays = [*point, *parts] if len(parts) == 1 else point
    for k, array in enumerate(arrays if len(arrays) < 10 else ()):  # a layer, not a whole model
        for kind, how, turned in _turns(array):
            if k == len(point):
                name, grad = "dout", e.backward(turned.ravel())
            else:
                moved = [*point[:k], turned.copy(), *point[k + 1 :]]
                name, grad = e.subject.names[k], e.backward(e.trial.upstream, moved)
            if e.fits(grad):
                return kind, f"is computed with {name} {how}. Turn {name} round in backward."
    return None


def _turns(x: Array) -> Iterator[tuple[str, str, Array]]:
    if x.ndim >= 2 and x.shape[-1] == x.shape[-2]:
        yield "transposed", "transposed", x.mT
    elif x.ndim == 2:
        yield "transposed", "reshaped, not transposed", x.T.reshape(x.shape)
    if x.ndim >= 2:
        yield "misplaced", "flipped in its last two axes", np.flip(x, (-2, -1))


def misplaced(e: Evidence) -> Cause:
    """The true values turn up in the claimed gradient, but at other indices."""
    for axes in subsets(a for a, n in enumerate(e.x.shape) if n > 1)[1:]:
        if e.telling.sum() >= ENOUGH and e.fits(np.flip(e.claim, axes)):
            return "misplaced", f"is reversed along {axes_named(axes)}. Flip it back."

    lost = e.wrong & e.nonzero
    found = _places_of(e, e.values[lost], e.noise[lost])
    by_chance = _places_of(e, 1.01 * e.values[lost], e.noise[lost])
    # A gradient of a few repeated values, such as ±1, has them everywhere.
    if not lost.any() or (by_chance >= 0).mean() > 0.2 or np.ptp(np.abs(e.claim.flat[found])) == 0:
        return None
    shifts = Counter(
        tuple(np.subtract(index_of(here, e.x.shape), index_of(there, e.x.shape)).tolist())
        for here, there in zip(e.at[lost], found, strict=True)
        if there >= 0
    )
    for shift, count in shifts.most_common(1):
        fits = e.agrees(np.roll(e.claim, shift, range(e.x.ndim)))
        sources = np.array(np.unravel_index(e.at, e.x.shape)).T - shift
        inside = ((sources >= 0) & (sources < e.x.shape)).all(axis=1)
        if count >= ENOUGH and inside.mean() >= 0.4 and fits[inside].all():
            return "misplaced", (
                f"is shifted: what belongs at index i is at i + {[-n for n in shift]}. Check the "
                "offsets of slices and padding."
            )
    if (found >= 0).all() and e.total_is(e.claim.sum()):
        return "misplaced", (
            "has the right numbers in the wrong places. Check the indices that backward writes "
            "to, and that it undoes each reshape, transpose or shuffle of forward."
        )
    return None


def _places_of(e: Evidence, values: Array, noise: Array) -> Array:
    """For each value, a flat index at which the claimed gradient has it, or -1."""
    allowed = noise + max(1e-9, 10 * e.subject.gradient_precision) * np.abs(values)
    order = e.claim.argsort(axis=None)
    claims = e.claim.reshape(-1)[order]
    nearest = claims.searchsorted(values - allowed).clip(max=len(claims) - 1)
    return np.where(np.abs(claims[nearest] - values) <= allowed, order[nearest], -1)
