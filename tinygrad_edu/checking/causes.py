"""Why a gradient is wrong. Each test here repairs it in one way, and sees if it then fits."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator
from typing import TypeAlias

import numpy as np

from tinygrad_edu.checking.evidence import Evidence
from tinygrad_edu.checking.regions import (
    ENOUGH,
    axes_named,
    common_ratio,
    lost_shares,
    subsets,
    where_wrong,
    wrong_region,
)
from tinygrad_edu.checking.report import Finding
from tinygrad_edu.checking.slopes import Verdict
from tinygrad_edu.checking.subjects import ArrayCost, BackwardError, TensorFunction
from tinygrad_edu.checking.trials import nudged
from tinygrad_edu.op import Array, Shape

Cause: TypeAlias = tuple[str, str] | None
"""A word for the kind of mistake, and the rest of a sentence that begins "The gradient of x"."""


def diagnose(e: Evidence, failing: Collection[int]) -> Finding:
    """The first explanation that fits. `failing` lists all the variables that are wrong."""
    cause = _not_a_number(e) or _swapped(e, failing) or _missing(e)
    tests = [_ignores_upstream, _factor, _rearranged, _wrong_axis, _misused_operand, lost_shares]
    if not cause and e.returned.shape != e.x.shape:
        cause = _wrong_shape(e)
    for test in [*tests, _misused_upstream, wrong_region]:
        cause = cause or test(e)
    kind, text = cause or ("term", _wrong_term(e))
    return Finding(e.name, kind, f"The gradient of {e.name} {text}")


def _not_a_number(e: Evidence) -> Cause:
    if e.returned is None or not e.trial.all_finite or np.isfinite(e.returned).all():
        return None
    count = np.count_nonzero(~np.isfinite(e.returned))
    return "nan", (
        f"is NaN or inf at {count:,} of {e.returned.size:,} elements, though the output is finite. "
        "Look for 0/0, 0 * inf, the log or root of 0, or an exp that overflows."
    )


def _swapped(e: Evidence, failing: Collection[int]) -> Cause:
    for other in failing:
        if other != e.i and e.fits(e.trial.returned[other]):
            return "swapped", (
                f"is returned in the place of that of {e.subject.names[other]}: they are swapped. "
                "Return the gradients in the order of the inputs."
            )
    return None


def _missing(e: Evidence) -> Cause:
    if e.returned is None:
        how = f"under the key 'd{e.name}'" if isinstance(e.subject, ArrayCost) else "in its place"
        if isinstance(e.subject, TensorFunction):
            return "none", f"is missing: no recorded path leads from {e.name} to the output."
        return "none", (
            f"is None or missing, but the output depends on {e.name}. Return it {how} or, if "
            f"{e.name} is only data, leave it out of the check by closing over it in a lambda."
        )
    if e.returned.shape == e.x.shape and not e.returned.any():
        return "zero", (
            f"is zero everywhere, but the output depends on {e.name}. Look for an array of zeros "
            "that is never filled in, a write to a copy, or an integer array that rounds it away."
        )
    return None


def _rearranged(e: Evidence) -> Cause:
    """The right numbers in the wrong places."""
    axes = range(e.returned.ndim)
    for order in itertools.islice(itertools.permutations(axes), 1, 120):
        if e.fits(e.returned.transpose(order)):
            repair = "its transpose, .T" if len(order) == 2 else f"its .transpose{order}"
            return "transposed", f"is transposed. Return {repair}."
    if e.returned.shape != e.x.shape:
        return None
    for flipped in subsets([axis for axis in axes if e.x.shape[axis] > 1])[1:]:
        if e.telling.sum() >= ENOUGH and e.fits(np.flip(e.claim, flipped)):
            return "misplaced", f"is reversed along {axes_named(flipped)}. Flip it back."
    if e.complete and len(e.at) == e.x.size and len(np.unique(e.claim)) > 1:
        reordered = np.empty(e.x.size)
        reordered[e.values.argsort()] = np.sort(e.claim, axis=None)
        if e.fits(reordered.reshape(e.x.shape)):
            return "misplaced", (
                "has the right numbers in the wrong places. Check the indices that backward writes "
                "to, and that it undoes each reshape, transpose or sort of forward."
            )
    return None


def _wrong_shape(e: Evidence) -> Cause:
    returned, shape = e.returned, e.x.shape
    start = f"has shape {returned.shape}, but {e.name} has shape {shape}"
    # NumPy stretches a misshapen gradient in an update, which is why these go unnoticed.
    keepdims = ", keepdims=True" * (1 in shape)
    if returned.ndim == len(shape) and (cause := _rearranged(e)):
        return cause[0], f"{start}: it {cause[1]}"
    if returned.size == e.x.size and e.fits(returned.reshape(shape)):
        hint = "sum with keepdims=True" if returned.ndim < len(shape) else "reshape it"
        return "shape", f"{start}. Its values are right: {hint}."
    for axes in subsets(range(returned.ndim))[1:]:
        summed = returned.sum(axes)
        if summed.size == e.x.size and e.fits(summed.reshape(shape)):
            return "unsummed", (
                f"{start}: an axis that {e.name} was broadcast along is not summed. Sum it with "
                f"axis={axes[0] if len(axes) == 1 else axes}{keepdims}."
            )
    if e.total_is(returned.sum()):
        how = "all axes" if returned.size == 1 else "the wrong axis"
        return "axis", f"{start}. Its total is right, so it was summed along {how}. {_sum_as(e)}"
    return "shape", f"{start}. A gradient always has the shape of its input."


def _sum_as(e: Evidence) -> str:
    """How to sum the gradient of a broadcast variable, as far as its shape tells."""
    shape = e.x.shape
    ndim = max(len(shape), *map(len, e.subject.shapes))
    axes = tuple(a for a, n in enumerate((1,) * (ndim - len(shape)) + shape) if n == 1)
    lined_up = all(
        n in (1, m)
        for out in e.subject.shapes
        for n, m in zip(shape[::-1], out[::-1], strict=False)
    )
    if not axes or not lined_up:
        return f"Sum over just the axes that {e.name} is broadcast along."
    return f"Sum with axis={axes[0] if len(axes) == 1 else axes}{', keepdims=True' * (1 in shape)}."


def _wrong_axis(e: Evidence) -> Cause:
    """A bias whose gradient has the right shape only because two axes are equally long."""
    n = e.x.size
    if n == 1 or n not in e.x.shape or not e.nonzero.any():
        return None
    if np.ptp(e.claim) == 0 and e.total_is(e.claim.flat[0]):
        return "axis", f"is one number throughout: the sum along all axes. {_sum_as(e)}"
    if e.subject.shapes == [()]:
        square = any(n in shape for shape in _data_shapes(e).values() if len(shape) > 1)
    else:
        square = any(shape.count(n) > 1 for shape in e.subject.shapes)
    if square and e.wrong[e.telling].all() and e.total_is(e.claim.sum()):
        return "axis", (
            f"has the right total but the wrong parts, as when it is summed along the wrong one of "
            f"two axes of length {n}. {_sum_as(e)}"
        )
    return None


def _again(e: Evidence, upstream: Array, point: list[Array] | None = None) -> Array:
    """This variable's gradient from another backward pass, or NaN if that fails."""
    try:
        grad = e.trial.backward(upstream, point)[e.i]
    except (BackwardError, ValueError, ArithmeticError):
        grad = None
    return grad if grad is not None and grad.shape == e.x.shape else np.full(e.x.shape, np.nan)


def _ignores_upstream(e: Evidence) -> Cause:
    leftover = _again(e, 0 * e.trial.upstream)
    if not np.isfinite(leftover).all() or not leftover.any():
        return None
    how = "ignores" if np.array_equal(leftover, e.claim) else "has a term that ignores"
    return "upstream", (
        f"{how} the upstream gradient: it is not zero when dout is. By the chain rule, every term "
        "is multiplied by dout."
    )


def _misused_upstream(e: Evidence) -> Cause:
    upstream = e.trial.upstream
    opposite = _again(e, -upstream)
    if np.abs(opposite + e.claim).max() > 1e-3 * np.abs(e.claim).max():
        return "upstream", (
            "does not change sign when dout does. Backward may only multiply and add dout: "
            "masks, signs and slopes come from the values that forward cached."
        )
    for factor in 1e-3, 1e3:
        scaled = _again(e, factor * upstream) / factor
        if np.abs(scaled - e.claim).max() > 1e-3 * np.abs(e.claim).max():
            return "upstream", (
                "is not proportional to dout. Backward may only multiply and add dout; clip or "
                "normalise gradients afterwards."
            )
    return None


def _misused_operand(e: Evidence) -> Cause:
    """Backward would be right if it were given one of its arrays the other way round."""
    if isinstance(e.subject, ArrayCost):
        return None
    point, parts = e.trial.point, e.subject.split(e.trial.upstream)
    for k, array in enumerate([*point, *parts[: len(parts) == 1]]):
        if array.ndim < 2:
            continue
        turned = [("misplaced", "flipped in its last two axes", np.flip(array, (-2, -1)))]
        if array.shape[-1] == array.shape[-2]:
            turned.insert(0, ("transposed", "transposed", array.mT))
        elif array.ndim == 2:  # as `.reshape` would have it, in place of `.T`
            shuffled = array.T.reshape(array.shape)
            turned.append(("transposed", "reshaped where it should be transposed", shuffled))
        for kind, how, changed in turned:
            if k == len(point):
                name, grad = "dout", _again(e, changed.ravel())
            else:
                moved = [*point[:k], changed.copy(), *point[k + 1 :]]
                name, grad = e.subject.names[k], _again(e, e.trial.upstream, moved)
            if e.fits(grad):
                return (
                    kind,
                    f"is computed with {name} {how}. Turn {name} the other way in backward.",
                )
    return None


def _factor(e: Evidence) -> Cause:
    ratio = common_ratio(e, e.claim, e.telling)
    if ratio is None or not e.fits(e.claim / ratio):
        return None
    # Any one number is some multiple of another, so a constant must also hold elsewhere.
    other = e.trial.elsewhere(nudged(e.trial.point, e.trial.rng, by=0.1))
    line = other.line(e.i, other.judgeable(e.i), other.claims[e.i] / ratio)
    if line.judge()[0] is Verdict.WRONG:
        return None

    size = max(abs(ratio), 1 / abs(ratio))
    if math.isclose(size, 1, rel_tol=e.tolerance):
        return "sign", "has its sign flipped. Negate it, or look for a - b written as b - a."
    large = abs(ratio) > 1
    text = f"is {size:.5g}× too {'large' if large else 'small'}"
    if size < 1.01:
        text = f"is {abs(abs(ratio) - 1):.3%} too {'large' if large else 'small'}"
    text += " and has its sign flipped" * (ratio < 0)
    return "factor", text + _meaning_of(size, large, e)


def _data_shapes(e: Evidence) -> dict[str, Shape]:
    """The shapes of the arrays that the function is given, other than a dict of parameters."""
    subject = e.subject
    arrays = {x.name: x.value for x in subject.given if len(x.path) == 1}
    if isinstance(subject, ArrayCost) and not any(map(np.ndim, arrays.values())):
        arrays = {k: x for k, x in subject.surroundings.arrays.items() if k.isidentifier()}
    return {name: np.shape(x) for name, x in arrays.items() if getattr(x, "ndim", 0)}


def _counts(e: Evidence) -> Iterator[tuple[int, str, bool]]:
    """Lengths that a mean might divide by, what each is, and if it could be the batch size."""
    data = _data_shapes(e)
    named = [("the output", shape) for shape in e.subject.shapes] + [(e.name, e.x.shape)]
    if e.subject.shapes == [()] and e.name not in data:
        # A cost's examples lie along an axis that its data arrays, such as X and Y, share.
        shared = Counter(n for shape in data.values() for n in set(shape))
        for name, shape in data.items():
            for axis, n in enumerate(shape):
                if shared[n] >= min(2, len(data)):
                    yield n, f"the length of axis {axis} of {name}", True
        return
    for name, shape in named + list(data.items()):
        for axis, n in enumerate(shape):
            yield n, f"the length of axis {axis} of {name}", True
    for name, shape in named:
        for axes in subsets(range(len(shape))):
            if len(axes) > 1:
                along = f" along {axes_named(axes)}" * (len(axes) < len(shape))
                count = math.prod(shape[axis] for axis in axes)
                yield count, f"the number of elements of {name}{along}", False
    for shape in e.subject.shapes:
        if math.prod(shape) and e.x.size % math.prod(shape) == 0:
            yield (
                e.x.size // math.prod(shape),
                f"the number of elements of {e.name} per output",
                False,
            )


def _meaning_of(size: float, large: bool, e: Evidence) -> str:
    def equals(value: float) -> bool:
        return math.isclose(size, value, rel_tol=10 * e.tolerance)

    counts = [count for count in _counts(e) if count[0] > 1]
    two = " If there is a square, check the 2 in its derivative." * equals(2)
    for n, meaning, batch in counts:
        if equals(n) and large:
            return f"; {n} is {meaning}: a missing 1/m?{two}"
        if equals(n) and batch and e.subject.shapes != [()]:
            return (
                f"; {n} is {meaning}: does backward divide by m, as the course's layers do? Here "
                f"dout already holds the 1/m of the cost, so sum, and do not average.{two}"
            )
        if equals(n):
            return f"; {n} is {meaning}: one 1/m too many, or a mean in place of a sum?{two}"
    for leaf in e.subject.given:
        if isinstance(leaf.value, int | float) and leaf.value not in (0, 1):
            for value, formula in (leaf.value, leaf.name), (1 - leaf.value, f"1 - {leaf.name}"):
                if equals(abs(value)) or equals(1 / abs(value)):
                    verb = "Divide" if equals(abs(value)) == large else "Multiply"
                    return f". {verb} it by {formula}, which is {value:g}."
    for n, meaning, _ in counts:
        if equals(math.sqrt(n)) and not two:
            return f"; that is √{n}, and {n} is {meaning}: does forward scale by it?"
        if n > 2 and equals(n / (n - 1)):
            return (
                f"; that is {n}/{n - 1}, and {n} is {meaning}: m in one pass, m - 1 in the other?"
            )
    for base in 2, 10:
        if equals(math.log(base)) or equals(1 / math.log(base)):
            return f"; that is the factor ln {base} in the derivative of a log or power to base {base}."
    return f". Look for a stray or missing constant: {'divide' if large else 'multiply'} by {size:.6g}.{two}"


def _wrong_term(e: Evidence) -> str:
    """No single slip explains it, so this says what the error looks like."""
    if not e.nonzero.any() and e.wrong.any() and e.fits_within(0 * e.claim, np.isfinite(e.x)):
        return f"should be zero: here the output does not depend on {e.name}."
    start = "has a term that is missing or wrong"
    gaps = np.where(np.isnan(e.true), 0, e.claim - e.true)
    known = dict(zip(e.subject.names, e.trial.point, strict=True))
    if len(e.subject.shapes) == 1 and e.subject.shapes != [()]:
        [known["the output"]] = e.subject.split(e.trial.base)
        [known["dout"]] = e.subject.split(e.trial.upstream)
    for name, array in known.items() if e.telling.sum() >= ENOUGH else ():
        try:
            array = np.broadcast_to(array, e.x.shape)
        except ValueError:
            continue
        if e.fits(e.claim * array):
            return f"{start}: it lacks a factor of {name}. Multiply by it."
        if e.fits(e.claim / array):
            return f"{start}: it has a factor of {name} too many. Divide by it."
        weight = e.pick(gaps) @ e.pick(array) / (e.pick(array) @ e.pick(array))
        if e.fits(e.claim - weight * array):
            unit = e.trial.upstream[0] if e.trial.upstream.size == 1 else 1
            return f"{start}: adding {-weight / unit:.5g} × {name} makes it right."
    if e.telling.sum() >= ENOUGH and (ratio := common_ratio(e, e.claim, e.telling)):
        return (
            f"{start}: it is {ratio:.5g} times the true one here, by a factor that changes with "
            "the inputs. Look for a step of the chain rule that is left out."
        )
    if e.complete and len(e.at) == e.x.size:
        for axis in np.flatnonzero(np.array(e.x.shape) > 2):
            if e.fits(e.claim - gaps.mean(axis, keepdims=True)):
                return (
                    f"{start}: the error is the same all along axis {axis}, as when the path "
                    "through a mean or sum along that axis is left out."
                )
    return f"{start}{where_wrong(e)}. Derive it again, one path from {e.name} at a time."
