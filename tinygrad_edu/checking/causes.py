"""Why a gradient is wrong. Each test repairs it in one way, and sees whether it then fits."""

from collections.abc import Collection

import numpy as np

from tinygrad_edu.checking import factors, layouts, regions
from tinygrad_edu.checking.array_subjects import ArrayCost
from tinygrad_edu.checking.evidence import ENOUGH, Cause, Evidence
from tinygrad_edu.checking.report import Finding
from tinygrad_edu.checking.tensor_subjects import TensorFunction
from tinygrad_edu.checking.trials import nudged

_TERM = "has a term that is missing or wrong"


def diagnose(e: Evidence, failing: Collection[int]) -> Finding:
    """The first explanation that fits. `failing` lists all the variables that are wrong."""
    tests = [
        _at_ties, _not_a_number, _only_here, lambda e: _swapped(e, failing), _missing,
        layouts.wrong_shape, _ignores_upstream, _spurious, _truncated, factors.constant_factor,
        layouts.transposed, layouts.misplaced, layouts.wrong_axis, layouts.turned_operand,
        regions.lost_shares, _not_linear, regions.by_value, _known_array, regions.by_place,
        regions.by_output, _common_error,
    ]  # fmt: skip
    kind, text = next(filter(None, (test(e) for test in tests)), None) or _unexplained(e, failing)
    return Finding(e.name, kind, f"The gradient of {e.name} {text}")


def _at_ties(e: Evidence) -> Cause:
    if not e.outcome.at_ties:
        return None
    return "ties", (
        "is wrong where its elements tie: their shares do not add up to the whole. Give it to one "
        "of them, or divide the mask by its sum."
    )


def _not_a_number(e: Evidence) -> Cause:
    if not e.outcome.spoilt:
        return None
    count = np.count_nonzero(~np.isfinite(e.returned))
    return "nan", (
        f"is NaN or inf at {count:,} of {e.returned.size:,} elements, though the output is finite. "
        "Look for 0/0, 0 * inf, the log or root of 0, or an exp that overflows."
    )


def _only_here(e: Evidence) -> Cause:
    """Kinks that cancel, as those of relu(x) - relu(-x) at 0 do, leave a slope that no op knows."""
    beside = isinstance(e.subject, TensorFunction) and e.trial.at(
        nudged(e.trial.point, e.trial.rng)
    )
    if not beside or not beside.confirms(e.i):
        return None
    return "kink", (
        "is wrong at exactly these values, and right just beside them: the function is smooth "
        "here, but is made of ops that have kinks here. Write it with smooth ops, such as softplus."
    )


def _swapped(e: Evidence, failing: Collection[int]) -> Cause:
    for other in failing:
        if other != e.i and e.nonzero.any() and e.fits(e.trial.returned[other]):
            return "swapped", (
                f"is returned in the place of that of {e.subject.names[other]}: they are swapped. "
                "Return the gradients in the order of the inputs."
            )
    return None


def _missing(e: Evidence) -> Cause:
    if e.returned is None and isinstance(e.subject, TensorFunction):
        return (
            "detached",
            "is missing: the output depends on it, but has no graph that leads to it.",
        )
    if e.returned is None:
        return "none", (
            f"is None or missing, but the output depends on {e.name}. Return it or, if {e.name} "
            "is only data, leave it out of the check by closing over it in a lambda."
        )
    if e.returned.shape == e.x.shape and not e.returned.any():
        return "zero", (
            f"is zero throughout, but the output depends on {e.name}. Look for a mask or branch "
            "that shuts it off, an array that is never filled in, or a write to a copy."
        )
    return None


def _ignores_upstream(e: Evidence) -> Cause:
    leftover = e.backward(0 * e.trial.upstream)
    if not np.isfinite(leftover).all() or not leftover.any():
        return None
    how = "ignores" if np.array_equal(leftover, e.claim) else "has a term that ignores"
    return "upstream", (
        f"{how} the upstream gradient: it is not zero when dout is. By the chain rule, every term "
        "is multiplied by dout."
    )


def _spurious(e: Evidence) -> Cause:
    if not e.fits(0 * e.claim):
        return None
    return "term", f"should be zero: here the output does not change with {e.name}."


def _truncated(e: Evidence) -> Cause:
    claim = e.pick(e.claim)
    if e.wrong.sum() < ENOUGH or not claim.any() or (claim != np.trunc(e.values)).any():
        return None
    return "truncated", (
        "is cut to whole numbers. It is stored in an array of integers: make that with "
        "np.zeros(shape), not zeros_like of an integer array."
    )


def _not_linear(e: Evidence) -> Cause:
    for factor in -1, 1e-3, 1e3:
        scaled = e.backward(factor * e.trial.upstream) / factor
        if np.isfinite(scaled).all() and abs(scaled - e.claim).max() > 0.1 * abs(e.claim).max():
            return "upstream", (
                "is not proportional to the upstream gradient. Backward may only scale and add "
                "dout: take masks and slopes from what forward cached, and clip afterwards."
            )
    return None


def _known_array(e: Evidence) -> Cause:
    """The error is an input, the output or dout, as a factor or as a term of its own."""
    known = dict(zip(e.subject.names, e.trial.point, strict=True))
    if len(e.subject.shapes) == 1 and e.subject.shapes != [()]:
        [known["the output"]] = e.subject.split(e.trial.base)
        [known["dout"]] = e.subject.split(e.trial.upstream)
    for name, array in known.items() if e.telling.sum() >= ENOUGH else ():
        try:
            sample = e.pick(array)
        except ValueError:  # it does not broadcast to this shape
            continue
        if e.fits(e.claim * array):
            return "term", f"{_TERM}: it lacks a factor of {name}. Multiply by it."
        if e.fits(e.claim / array):
            return "term", f"{_TERM}: it has a factor of {name} too many. Divide by it."
        weight = (e.values - e.pick(e.claim)) @ sample / (sample @ sample)
        if e.fits(e.claim + weight * array):
            term = f"{weight:.5g} × {name}".removeprefix("1 × ")
            return "term", f"{_TERM}: adding {term} makes it right."
    return None


def _common_error(e: Evidence) -> Cause:
    """The error, or the ratio to the truth, is one number throughout or along an axis."""
    if e.telling.sum() >= ENOUGH and (ratio := e.ratio(e.telling)):
        return "term", (
            f"{_TERM}: it is {ratio:.5g} times the true one here, by a factor that changes with "
            "the inputs. Look for a step of the chain rule that is left out."
        )
    for axis in np.flatnonzero(np.array(e.x.shape) >= ENOUGH) if len(e.at) == e.x.size else ():
        if e.fits(e.claim - (e.claim - e.true).mean(axis, keepdims=True)):
            return "term", (
                f"{_TERM}: the error is the same all along axis {axis}, as when the path through "
                "a mean or sum along that axis is left out."
            )
        ratios = (e.claim**2).sum(axis, keepdims=True) / (e.claim * e.true).sum(axis, keepdims=True)
        if (
            e.nonzero.sum() >= 2 * ratios.size
            and np.isfinite(ratios).all()
            and e.fits(e.claim / ratios)
        ):
            return "factor", (
                f"is off by a factor that is the same along axis {axis} but differs across it. "
                "Look for a count, length or scale that forward takes along that axis."
            )
    return None


def _unexplained(e: Evidence, failing: Collection[int]) -> tuple[str, str]:
    if isinstance(e.subject, ArrayCost) and len(failing) > 1:
        return "term", (
            f"{_TERM}. One wrong step spoils all that backward computes after it, so start with "
            "the dZ of the last layer that is wrong."
        )
    where = ""
    if len(e.at) > 1 and e.wrong.any():
        count = "all" if e.wrong.all() else f"{e.wrong.sum()} of {len(e.at)}"
        where = f", in {count} {'' if e.tried.all() else 'sampled '}elements"
    return "term", f"{_TERM}{where}. Derive it again, one path from {e.name} at a time."
