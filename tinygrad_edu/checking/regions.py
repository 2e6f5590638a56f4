"""Where a gradient is wrong: in which elements of the input, or through which of the output."""

from collections.abc import Iterator

import numpy as np

from tinygrad_edu.checking.evidence import ENOUGH, Cause, Evidence, axes_named, index_of, subsets
from tinygrad_edu.op import Array

Regions = Iterator[tuple[Array, str]]
"""Masks, each with the words that describe it."""


def lost_shares(e: Evidence) -> Cause:
    """An element used for several outputs gets the sum of their shares. Is only one kept?"""
    claims = e.pick(e.claim)
    if len(e.subject.shapes) != 1 or e.subject.shapes == [()] or not claims[e.wrong].any():
        return None
    stories = {"own", "first", "last"}
    for k in e.trial.rng.permutation(np.flatnonzero(e.wrong & (claims != 0)))[:6]:
        stories &= set(_shares_kept(e, k)) if stories else set()
    if "own" in stories and "last" not in stories:
        return "term", (
            f"has a term missing: it takes each element of {e.name} to affect only the output in "
            "its own place, but each affects others too. Add those paths."
        )
    # Elements that get nothing at all may be those that a loop never reaches.
    if not stories or (not claims[e.wrong].all() and by_output(e)):
        return None
    return "overwritten", (
        f"keeps only one share where an element of {e.name} is used several times. Add the shares "
        "up: += in place of =, and np.add.at(grad, index, dout) where indices repeat, since "
        "grad[index] += dout also keeps only the last."
    )


def _shares_kept(e: Evidence, k: int) -> Iterator[str]:
    """Which one of its shares the claim for the `k`th measured element equals."""
    line = e.trial.line(e.i, e.at[k : k + 1])
    step = reading.step if (reading := line.measure()) else line.first
    [shares] = e.subject.split((line.change(line.x + step) - line.change(line.x - step)) / step / 2)
    claim, allowed = line.claim[0], e.noise[k] + 0.1 * e.tolerance * np.abs(shares).max()
    if shares.shape == e.x.shape and abs(shares.flat[e.at[k]] - claim) <= allowed:
        yield "own"
    for summed in subsets(range(shares.ndim))[:-1]:
        parts = shares.sum(summed).ravel()
        parts = parts[np.abs(parts) > allowed]
        for index, story in ((0, "first"), (-1, "last")) if len(parts) > 1 else ():
            if abs(parts[index] - claim) <= allowed:
                yield story


def by_value(e: Evidence) -> Cause:
    for region, where in _value_regions(e) if _is_partly_right(e) else ():
        if _holds_the_error(e, region, moves=True):
            advice = "Check the branch of backward for those values."
            return "region", f"is wrong only where {where}{_how(e)}. {advice}"
    return None


def by_place(e: Evidence) -> Cause:
    for region, where in _place_regions(e) if _is_partly_right(e) else ():
        if _holds_the_error(e, np.broadcast_to(region, e.x.shape), moves=False):
            advice = "Check the code that fills that part, and the bounds of its loops and slices."
            return "region", f"is wrong only {where}{_how(e)}. {advice}"
    return None


def by_output(e: Evidence) -> Cause:
    """The gradient is right as long as some of the outputs are given no upstream gradient."""
    for region, where in _output_regions(e):
        if region.any() and not region.all():
            rest = e.trial.with_upstream(e.trial.upstream * ~region)
            if rest.claims[e.i].any() and rest.confirms(e.i):
                return "region", f"is wrong only in what comes back from {where}."
    return None


def _is_partly_right(e: Evidence) -> bool:
    return bool(e.wrong.any() and not e.wrong[e.telling].all())  # right zeros bear nothing out


def _can_fit_bounds(e: Evidence) -> bool:
    """Bounds drawn round the wrong elements mean something only if a good part lies outside."""
    return bool(e.wrong.sum() >= ENOUGH and e.wrong[e.telling].mean() < 0.7)


def _value_regions(e: Evidence) -> Regions:
    """Sets of elements that a branch in backward might single out."""
    named = zip(e.subject.names, e.trial.point, strict=True)
    others = {name: x for name, x in named if x.shape == e.x.shape and name != e.name}
    differences = {f"{e.name} - {name}": e.x - x for name, x in list(others.items())[:2]}
    for name, values in ({e.name: e.x} | others | differences).items():
        yield values == 0, f"{name} is 0"
        yield values < 0, f"{name} is negative"
        yield values > 0, f"{name} is positive"
    for name, signed in ({e.name: e.x} | differences).items():
        for text, values in (name, signed), (f"|{name}|", np.abs(signed)):
            low, high = e.pick(values)[e.wrong].min(), e.pick(values)[e.wrong].max()
            if low == high and e.wrong.sum() > 1:
                yield values == low, f"{text} is {low:.6g}"
            elif _can_fit_bounds(e):
                yield values >= low, f"{text} is about {low:.3g} or more"
                yield values <= high, f"{text} is about {high:.3g} or less"
                yield (low <= values) & (values <= high), f"{text} is from {low:.3g} to {high:.3g}"


def _place_regions(e: Evidence) -> Regions:
    """Sets of elements that a wrong bound or slice might single out."""
    shape, places = e.x.shape, np.indices(e.x.shape, sparse=True)

    for axis, place in enumerate(places):
        ks = np.unique(e.pick(place)[e.wrong]).tolist()
        before, after = ":, " * axis, ", :" * (len(shape) - axis - 1)
        if len(shape) > 1 and len(ks) == 1:
            yield place == ks[0], f"in {e.name}[{before}{ks[0]}{after}]"
        elif _can_fit_bounds(e):
            span = (ks[0] <= place) & (place <= ks[-1])
            yield span, f"in {e.name}[{before}{ks[0]}:{ks[-1] + 1}{after}]"
            if len(shape) > 1:
                yield np.isin(place, ks), f"in {e.name}[{before}{ks}{after}]"
    for axes in subsets(range(len(shape)))[1:]:
        for ends, name in ((0,), "first"), ((-1,), "last"), ((0, -1), "first and last"):
            edges = [places[a] == end % shape[a] for a in axes for end in ends]
            if len(edges) > 1:
                where = f"on the border, at the {name} index of {axes_named(axes)}"
                yield np.any(np.broadcast_arrays(*edges), axis=0), where
    if e.wrong.sum() <= ENOUGH < (e.telling & ~e.wrong).sum():
        listed = ", ".join(f"{e.name}{list(index_of(k, shape))}" for k in e.at[e.wrong])
        yield np.isin(np.arange(e.x.size), e.at[e.wrong]).reshape(shape), f"at {listed}"


def _output_regions(e: Evidence) -> Regions:
    """Sets of outputs that backward might treat apart. Each text goes on to say what to do."""
    out, shapes = e.trial.base, e.subject.shapes
    flat = np.arange(out.size)
    for k, part in enumerate(e.subject.split(flat)):
        yield np.isin(flat, part), f"output {k}. Check the terms that its gradient enters"
    for axis, n in enumerate(shapes[0] if len(shapes) == 1 else ()):
        for index, end in (n - 1, "last"), (0, "first"):
            advice = "Look for a loop or a slice that is one short"
            region = np.unravel_index(flat, shapes[0])[axis] == index
            yield region & (n > 2), f"the output's {end} slice along axis {axis}. {advice}"
    for region, sign in (out == 0, "0"), (out < 0, "negative"), (out > 0, "positive"):
        advice = "Check the slope that backward uses for those"
        if ENOUGH <= region.sum() <= out.size - ENOUGH:
            yield region, f"the outputs that are {sign}. {advice}"


def _holds_the_error(e: Evidence, region: Array, moves: bool) -> bool:
    """Whether the gradient is right outside `region`, and nearly all wrong inside it.

    That must stay so when the values are shuffled. A region picked by value `moves` with them.
    """
    if region.all() or not e.fits(e.claim, ~region):
        return False
    e.sample(region, 8)
    if e.wrong[e.pick(region) & e.telling].mean() < 0.8:
        return False
    for _ in range(3 if e.x.size < 1000 else 1):  # in a large array, chance is no danger
        orders = {x.shape: e.trial.rng.permutation(x.size).reshape(x.shape) for x in e.trial.point}
        point = [
            x if moves and x.shape != e.x.shape else np.asarray(x.take(orders[x.shape]))
            for x in e.trial.point
        ]
        outside = ~(region.take(orders[e.x.shape]) if moves else region)
        if (shuffled := e.trial.at(point)) and shuffled.refutes(e.i, where=outside):
            return False
    return True


def _how(e: Evidence) -> str:
    if not e.pick(e.claim)[e.wrong].any():
        return ": there it is 0"
    if not e.nonzero[e.wrong].any():
        return ": there it should be 0"
    ratio = e.ratio(e.wrong)
    if ratio is not None and abs(ratio + 1) < e.tolerance:
        return ": there its sign is flipped"
    return f": there it is {ratio:.5g} times the true one" if ratio and e.wrong.sum() > 1 else ""
