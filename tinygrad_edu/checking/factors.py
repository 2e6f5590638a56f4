"""A gradient that is a multiple of the true one, and what the multiple might be."""

import math
from collections import Counter
from collections.abc import Iterator

from tinygrad_edu.checking.evidence import Cause, Evidence, axes_named, subsets
from tinygrad_edu.checking.trials import nudged

_COURSES_HABIT = (
    "does backward divide by m, as the course's layers do? Here dout already holds the 1/m of the "
    "cost, so sum, and do not average."
)


def constant_factor(e: Evidence) -> Cause:
    ratio = e.ratio(e.telling)
    if ratio is None or not e.fits(e.claim / ratio):
        return None
    # Any one number is some multiple of another, so a constant must also hold elsewhere.
    other = e.trial.at(nudged(e.trial.point, e.trial.rng, by=0.1))
    if other and other.refutes(e.i, other.claims[e.i] / ratio):
        return None

    size, large = max(abs(ratio), 1 / abs(ratio)), abs(ratio) > 1
    if math.isclose(size, 1, rel_tol=e.tolerance):
        return "sign", "has its sign flipped. Negate it, or look for a - b written as b - a."
    amount = f"{size:.5g}×" if size > 1.01 else f"{abs(abs(ratio) - 1):.3%}"
    fault = f"is {amount} too {'large' if large else 'small'}"
    fault += " and has its sign flipped" if ratio < 0 else ""
    return "factor", fault + _meaning(size, large, e)


def _counts(e: Evidence) -> Iterator[tuple[int, str, bool]]:
    """Lengths that a mean might divide by, what each is, and whether it is that of one axis."""
    data, outputs = e.subject.data, e.subject.shapes
    if outputs == [()] and e.name not in data:
        # A cost's examples lie along an axis that its data arrays, such as X and Y, share.
        shared = Counter(n for shape in data.values() for n in set(shape))
        for name, shape in data.items():
            for axis, n in enumerate(shape):
                if shared[n] >= min(2, len(data)):
                    yield n, f"the length of axis {axis} of {name}", True
        return
    named = [*(("the output", shape) for shape in outputs), (e.name, e.x.shape)]
    for name, shape in [*named, *data.items()]:
        for axis, n in enumerate(shape):
            yield n, f"the length of axis {axis} of {name}", True
    for name, shape in named:
        for axes in subsets(range(len(shape)))[1 + len(shape) :]:
            along = f" along {axes_named(axes)}" if len(axes) < len(shape) else ""
            count = math.prod(shape[axis] for axis in axes)
            yield count, f"the number of elements of {name}{along}", False
    for size in filter(None, map(math.prod, outputs)):
        if e.x.size % size == 0:
            yield e.x.size // size, f"the number of elements of {e.name} per output", False


def _meaning(size: float, large: bool, e: Evidence) -> str:
    """The end of the sentence: what a factor of `size`, which is over 1, equals."""
    verb = "divide" if large else "multiply"
    end = f". Look for a stray or missing constant: {verb} by {size:.6g}."
    for value, text in _candidates(large, e):
        if value > 0 and math.isclose(size, max(value, 1 / value), rel_tol=e.tolerance):
            end = text
            break
    if math.isclose(size, 2, rel_tol=e.tolerance):
        end += " If there is a square, check the 2 in its derivative."
    return end


def _candidates(large: bool, e: Evidence) -> Iterator[tuple[float, str]]:
    """Numbers that a gradient might be off by, the likeliest first, and what to say of each."""
    # Where nothing is summed, a factor of 2 or 3 is more likely a power's than a length.
    same_shapes = all([x.shape] == e.subject.shapes for x in e.trial.point)
    counts = [count for count in _counts(e) if count[0] > (3 if same_shapes else 1)]
    for n, meaning, one_axis in counts:
        if large:
            yield n, f"; {n} is {meaning}: a missing 1/m?"
        elif one_axis and e.subject.shapes != [()]:
            yield n, f"; {n} is {meaning}: {_COURSES_HABIT}"
        else:
            yield n, f"; {n} is {meaning}: one 1/m too many, or a mean in place of a sum?"
    for name, _, given in e.subject.given:
        if isinstance(given, int | float):
            for value, formula in (given, name), (1 - given, f"1 - {name}"):
                verb = "Divide" if (value > 1) == large else "Multiply"
                yield value, f". {verb} it by {formula}, which is {value:g}."
    for n, meaning, _ in counts if e.subject.shapes == [()] else ():
        yield n * n, f"; that is {n}², and {n} is {meaning}: the same slip with 1/m in two layers?"
        for axis, other in enumerate(e.x.shape):
            if large == (n > other) and other > 1:
                mistaken = f"the length of axis {axis} of {e.name}"
                yield n / other, f". Does it divide by {mistaken}, where m is {n}, {meaning}?"
    for n, meaning, _ in counts:
        if n != 4:  # a plain 2 is likelier
            yield math.sqrt(n), f"; that is √{n}, and {n} is {meaning}: does forward scale by it?"
        if n != 2:
            yield n / (n - 1), f"; that is {n}/{n - 1}, and {n} is {meaning}: m mixed with m - 1?"
    for base in 2, 10:
        yield math.log(base), f"; that is ln {base}: is there a log or power to base {base}?"
