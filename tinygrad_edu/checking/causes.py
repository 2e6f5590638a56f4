"""Why a gradient is wrong. Each test repairs it in one way, and sees whether it then fits."""

from collections.abc import Collection

import numpy as np

from tinygrad_edu.checking.evidence import ENOUGH, Cause, Evidence
from tinygrad_edu.checking.factors import constant_factor, factor_per_slice
from tinygrad_edu.checking.layouts import misplaced, transposed, wrong_axis, wrong_shape
from tinygrad_edu.checking.regions import lost_shares, wrong_region
from tinygrad_edu.checking.report import Finding
from tinygrad_edu.checking.tensor_subjects import TensorFunction
from tinygrad_edu.checking.trials import nudged
from tinygrad_edu.op import Array

_TERM = "has a term that is missing or wrong"


def diagnose(e: Evidence, failing: Collection[int]) -> Finding:
    """The first explanation that fits. `failing` lists all the variables that are wrong."""
    tests = [
        _not_a_number, _only_here, lambda e: _swapped(e, failing), _missing, wrong_shape,
        _ignores_upstream, _truncated, constant_factor, transposed, misplaced, wrong_axis,
        _turned_operand, lost_shares, _not_linear, _spurious, wrong_region, _known_array,
        _common_error, factor_per_slice,
    ]  # fmt: skip
    kind, text = next(filter(None, (test(e) for test in tests)), None) or _unexplained(e)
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


def _truncated(e: Evidence) -> Cause:
    unit = e.trial.unit if e.subject.scales_afterwards else 1
    claim, true = e.pick(e.claim) / unit, e.values / unit
    whole = np.allclose(claim, claim.round(), rtol=0, atol=1e-9)
    if whole and claim.any() and e.wrong.sum() >= ENOUGH and np.allclose(claim, np.trunc(true)):
        return "truncated", (
            "is cut to whole numbers. It is stored in an array of integers: make that with "
            "np.zeros(shape), not zeros_like of an integer array."
        )
    return None


def _again(e: Evidence, upstream: Array, point: list[Array] | None = None) -> Array:
    """This variable's gradient from another backward pass, or NaN if that fails."""
    try:
        grad = e.trial.backward(upstream, point)[e.i]
    except Exception:  # it may refuse what it was not meant for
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


def _not_linear(e: Evidence) -> Cause:
    for factor in -1, 1e-3, 1e3:
        scaled = _again(e, factor * e.trial.upstream) / factor
        if np.abs(scaled - e.claim).max() > 0.1 * np.abs(e.claim).max():
            return "upstream", (
                "is not proportional to the upstream gradient. Backward may only scale and add "
                "dout: take masks and slopes from what forward cached, and clip afterwards."
            )
    return None


def _turned_operand(e: Evidence) -> Cause:
    """Backward would be right if it were given one of its arrays the other way round."""
    point, parts = e.trial.point, e.subject.split(e.trial.upstream)
    for k, array in enumerate([*point, *parts[: len(parts) == 1]]):
        if array.ndim < 2 or e.subject.scales_afterwards:
            continue
        turns = [("misplaced", "flipped in its last two axes", np.flip(array, (-2, -1)))]
        if array.shape[-1] == array.shape[-2]:
            turns.insert(0, ("transposed", "transposed", array.mT))
        elif array.ndim == 2:
            turns.append(("transposed", "reshaped, not transposed", array.T.reshape(array.shape)))
        for kind, how, turned in turns:
            if k == len(point):
                name, grad = "dout", _again(e, turned.ravel())
            else:
                moved = [*point[:k], turned.copy(), *point[k + 1 :]]
                name, grad = e.subject.names[k], _again(e, e.trial.upstream, moved)
            if e.fits(grad):
                return kind, f"is computed with {name} {how}. Turn {name} round in backward."
    return None


def _only_here(e: Evidence) -> Cause:
    """Kinks that cancel, as those of relu(x) - relu(-x) at 0 do, leave a slope that no op knows."""
    if not isinstance(e.subject, TensorFunction):
        return None
    if e.trial.elsewhere(nudged(e.trial.point, e.trial.rng)).compare(e.i).wrong:
        return None
    return "kink", (
        "is wrong at exactly these values, and right just beside them: the function is smooth "
        "here, but is made of ops that have kinks here. Write it with smooth ops, such as softplus."
    )


def _spurious(e: Evidence) -> Cause:
    if e.wrong.any() and not e.nonzero.any() and e.fits_within(0 * e.claim, np.isfinite(e.x)):
        return "term", f"should be zero: here the output does not change with {e.name}."
    return None


def _known_array(e: Evidence) -> Cause:
    """The error is an input, the output or dout, as a factor or as a term of its own."""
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
            return "term", f"{_TERM}: it lacks a factor of {name}. Multiply by it."
        if e.fits(e.claim / array):
            return "term", f"{_TERM}: it has a factor of {name} too many. Divide by it."
        sample = e.pick(array)
        weight = (e.values - e.pick(e.claim)) @ sample / (sample @ sample)
        if e.fits(e.claim + weight * array):
            term = f"{weight / e.trial.unit:.5g} × {name}".removeprefix("1 × ")
            return "term", f"{_TERM}: adding {term} makes it right."
    return None


def _common_error(e: Evidence) -> Cause:
    if e.telling.sum() >= ENOUGH and (ratio := e.ratio(e.telling)):
        return "term", (
            f"{_TERM}: it is {ratio:.5g} times the true one here, by a factor that changes with "
            "the inputs. Look for a step of the chain rule that is left out."
        )
    for axis in np.flatnonzero(np.array(e.x.shape) > 2) if len(e.at) == e.x.size else ():
        if e.fits(e.claim - (e.claim - e.true).mean(axis, keepdims=True)):
            return "term", (
                f"{_TERM}: the error is the same all along axis {axis}, as when the path through "
                "a mean or sum along that axis is left out."
            )
    return None


def _unexplained(e: Evidence) -> tuple[str, str]:
    count = f": {e.wrong.sum()} of {len(e.at)}{' sampled' * (not e.complete)} elements are off"
    count *= e.x.size > 1 and bool(e.wrong.any())
    return "term", f"{_TERM}{count}. Derive it again, one path from {e.name} at a time."
