"""Where a gradient is wrong: in which elements of the input, or for which of the output."""

import itertools
from collections.abc import Iterator

import numpy as np

from tinygrad_edu.checking.evidence import ENOUGH, Cause, Evidence
from tinygrad_edu.checking.indices import axes_named, index_of, subsets
from tinygrad_edu.checking.slopes import Verdict
from tinygrad_edu.op import Array


def lost_shares(e: Evidence) -> Cause:
    """An element used for several outputs gets the sum of their shares. Are some left out?"""
    claims = e.pick(e.claim)
    suspects = np.flatnonzero(e.wrong & (claims != 0))
    if len(e.subject.shapes) != 1 or e.subject.shapes == [()] or not len(suspects):
        return None
    stories = None
    for k in e.trial.rng.permutation(suspects)[:6]:
        [shares] = e.shares(int(e.at[k]))
        allowed = e.noise[k] + 0.1 * e.tolerance * np.abs(shares).max()
        own = index_of(int(e.at[k]), e.x.shape) if shares.shape == e.x.shape else None
        told = set(_stories(shares, claims[k], allowed, own))
        stories = told if stories is None else stories & told
    if not stories:
        return None

    _, story, axis, end = min(stories)
    if story == "own":
        return "term", (
            f"has a term missing: it takes each element of {e.name} to affect only the output in "
            "its own place, but each affects others too. Add those paths."
        )
    if story == "dropped":
        return "region", (
            f"leaves out the share of the output's {end} slice along axis {axis}. Look for a loop "
            "or a slice that is one short."
        )
    return "overwritten", (
        f"keeps only one share where an element of {e.name} is used several times. Add the shares "
        "up: += in place of =, and np.add.at(grad, index, dout) where indices repeat, since "
        "grad[index] += dout also keeps only the last."
    )


def _stories(
    shares: Array, claim: float, allowed: float, own: tuple[int, ...] | None
) -> Iterator[tuple[int, str, int, str]]:
    """The ways in which `claim` is a part of the sum of `shares`, each with its rank."""
    if own is not None and abs(shares[own] - claim) <= allowed:
        yield 1, "own", 0, ""
    for summed in subsets(range(shares.ndim))[:-1]:
        parts = shares.sum(summed).ravel()
        parts = parts[np.abs(parts) > allowed]
        for rank, index in ((0, -1), (2, 0)) if len(parts) > 1 else ():
            if abs(parts[index] - claim) <= allowed:
                yield rank, "kept", 0, ""
    for axis, (index, end) in itertools.product(range(shares.ndim), [(0, "first"), (-1, "last")]):
        if abs(shares.sum() - shares.take(index, axis).sum() - claim) <= allowed:
            yield 3, "dropped", axis, end


def _by_value(e: Evidence) -> Iterator[tuple[Array, str]]:
    """Sets of elements that a branch in backward might single out."""
    inputs = {e.name: e.x} | {
        name: value
        for name, value in zip(e.subject.names, e.trial.point, strict=True)
        if value.shape == e.x.shape
    }
    arrays = dict(inputs)
    if e.subject.shapes == [e.x.shape]:
        arrays["the output"] = e.trial.base.reshape(e.x.shape)
    for name, values in arrays.items():
        yield values == 0, f"{name} is 0"
        yield values < 0, f"{name} is negative"
        yield values > 0, f"{name} is positive"

    quantities = {e.name: e.x, f"|{e.name}|": np.abs(e.x)}
    for name, other in list(inputs.items())[1:3]:
        yield e.x < other, f"{e.name} < {name}"
        yield e.x > other, f"{e.name} > {name}"
        quantities[f"|{e.name} - {name}|"] = np.abs(e.x - other)
    for name, values in quantities.items():
        low, high = e.pick(values)[e.wrong].min(), e.pick(values)[e.wrong].max()
        if low == high and e.wrong.sum() > 1:
            yield values == low, f"{name} is {low:.6g}"
        elif e.wrong.sum() >= ENOUGH:
            yield values >= low, f"{name} is about {low:.3g} or more"
            yield values <= high, f"{name} is about {high:.3g} or less"
            yield (low <= values) & (values <= high), f"{name} is from {low:.3g} to {high:.3g}"


def _survives_shuffling(e: Evidence, region: Array, moves: bool) -> bool:
    """Whether the error keeps to `region` when values are shuffled, and so is no coincidence.

    A region that is picked out by values `moves` with them.
    """
    for _ in range(3):
        orders = {x.shape: e.trial.rng.permutation(x.size) for x in e.trial.point}
        point = [
            x if moves and x.shape != e.x.shape else x.ravel()[orders[x.shape]].reshape(x.shape)
            for x in e.trial.point
        ]
        outside = np.flatnonzero(~(region.ravel()[orders[e.x.shape]] if moves else region))
        if e.trial.elsewhere(point).line(e.i, outside).judge()[0] is Verdict.WRONG:
            return False
    return True


def _by_place(e: Evidence) -> Iterator[tuple[Array, str]]:
    """Sets of elements that a wrong bound or slice might single out."""
    shape, places = e.x.shape, np.indices(e.x.shape, sparse=True)

    def sliced(axis: int, text: object) -> str:
        return f"{e.name}[{', '.join(str(text) if a == axis else ':' for a in range(len(shape)))}]"

    for axis, place in enumerate(places if len(shape) > 1 else ()):
        k = int(e.pick(place)[e.wrong][0])
        noun = ["row", "column"][axis] if len(shape) == 2 else "slice"
        which = {0: "its first", shape[axis] - 1: "its last"}.get(k, "one")
        yield place == k, f"in {which} {noun}, {sliced(axis, k)}"
    for axes in subsets(range(len(shape)))[1:]:
        for ends, name in ((0,), "first"), ((-1,), "last"), ((0, -1), "first and last"):
            edges = [places[a] == end % shape[a] for a in axes for end in ends]
            if len(edges) > 1:
                where = f"on the border, at the {name} index of {axes_named(axes)}"
                yield np.any(np.broadcast_arrays(*edges), axis=0), where
    for axis, place in enumerate(places if e.wrong.sum() >= ENOUGH else ()):
        low, high = e.pick(place)[e.wrong].min(), e.pick(place)[e.wrong].max()
        yield (low <= place) & (place <= high), f"in {sliced(axis, f'{low}:{high + 1}')}"


def _holds_the_error(e: Evidence, region: Array, moves: bool) -> bool:
    """Whether the gradient is right outside `region`, and nearly all wrong inside it."""
    if region.all() or not e.fits_within(e.claim, ~region):
        return False
    e.sample(region, 8)
    mostly = e.wrong[e.pick(region) & e.telling].mean() >= 0.8
    return bool(mostly) and _survives_shuffling(e, region, moves)


def wrong_region(e: Evidence) -> Cause:
    """The set of elements that the error is confined to, if it is a simple one."""
    if not e.wrong.any() or e.wrong[e.telling].all():  # zeros that are right bear nothing out
        return None
    for region, where in _by_value(e):
        if _holds_the_error(e, region, moves=True):
            return "region", (
                f"is wrong only where {where}{_how(e)}. Check the branch of backward for those "
                "values."
            )
    for region, where in _by_place(e):
        if _holds_the_error(e, np.broadcast_to(region, e.x.shape), moves=False):
            return "region", (
                f"is wrong only {where}{_how(e)}. Check the code that fills that part, and the "
                "bounds of its loops and slices."
            )

    wrong = np.zeros(e.x.shape, bool)
    wrong.flat[e.at[e.wrong]] = True
    count, right = int(e.wrong.sum()), int((e.telling & ~e.wrong).sum())
    if count <= ENOUGH < right and _holds_the_error(e, wrong, moves=False):
        listed = ", ".join(f"{e.name}{list(index_of(k, e.x.shape))}" for k in e.at[e.wrong])
        return "region", f"is wrong only at {listed}{_how(e)}. Check the indexing there."
    return None


def _how(e: Evidence) -> str:
    among = e.wrong
    if not e.pick(e.claim)[among].any():
        return ": there it is 0"
    if not e.nonzero[among].any():
        return ": there it should be 0"
    ratio = e.ratio(among)
    if ratio is not None and abs(ratio + 1) < e.tolerance:
        return ": there its sign is flipped"
    return f": there it is {ratio:.5g} times the true one" if ratio and among.sum() > 1 else ""
