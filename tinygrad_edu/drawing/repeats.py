"""Finding the loops in a graph, so that each is drawn once."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tinygrad_edu.graph import Node, Scope

LONGEST_BODY = 1000
LEAST_HIDDEN = 12  # ops; a shorter repeat reads better written out


@dataclass(eq=False)
class Repeat:
    """The same ops, wired the same way, several times in a row."""

    rounds: list[Sequence[Node]]


class Place(NamedTuple):
    """Where an op is drawn: as `twin`, in these rounds of the repeats around it, outer first."""

    twin: Node
    rounds: dict[Repeat, int]


def unfolded(ops: Sequence[Node]) -> dict[Node, Place]:
    """Each op in a place of its own."""
    return {node: Place(node, {}) for node in ops}


def folded(ops: Sequence[Node]) -> dict[Node, Place]:
    """The places of `ops`, given in the order that they ran, with each repeat drawn once."""
    places = unfolded(ops)
    for repeat in _repeats(ops):
        body = repeat.rounds[1]  # the first is less typical: it starts from the input
        inner = folded(body)
        for count, nodes in enumerate(repeat.rounds):
            for node, (twin, rounds) in zip(nodes, inner.values(), strict=True):
                places[node] = Place(twin, {repeat: count, **rounds})
    return places


def calls_around(node: Node) -> list[Scope]:
    """The module calls that `node` was made in, outermost first."""
    calls, scope = [], node.scope
    while scope is not None:
        calls.append(scope)
        scope = scope.parent
    return calls[::-1]


def _repeats(ops: Sequence[Node]) -> Iterator[Repeat]:
    """Repeats that do not overlap, chosen by how much they hide."""
    kinds: dict[object, int] = {}
    keys = [(node.op and node.op.name, node.scope and node.scope.kind) for node in ops]
    codes = np.array([kinds.setdefault(key, len(kinds)) for key in keys], np.int32)
    queue: list[tuple[int, int, int, int]] = []

    def offer(period: int, start: int, stop: int) -> None:
        if (hidden := ((stop - start) // period - 1) * period) >= LEAST_HIDDEN:
            heapq.heappush(queue, (-hidden, period, start, stop))

    for period in range(1, min(len(ops) // 2, LONGEST_BODY) + 1):
        for start, stop in _runs(codes[period:] == codes[:-period], max(period, LEAST_HIDDEN)):
            offer(period, start, stop + period)

    free = np.ones(len(ops), np.bool_)
    while queue:
        _, period, start, stop = heapq.heappop(queue)
        if not free[start:stop].all():
            for low, high in _runs(free[start:stop], 2 * period):
                offer(period, start + low, start + high)
            continue
        free[start:stop] = False
        count, slack = divmod(stop - start, period)
        start = min(range(start, start + slack + 1), key=lambda at: _awkwardness(ops, at, period))
        rounds = [ops[at : at + period] for at in range(start, start + count * period, period)]
        free[start + count * period : stop] = True
        for _, group in groupby(rounds, _wiring):
            if (len(alike := list(group)) - 1) * period >= LEAST_HIDDEN:
                yield Repeat(alike)


def _runs(mask: np.ndarray, least: int) -> list[list[int]]:
    """The start and stop of each run of at least `least` True values."""
    runs = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return list(runs[runs[:, 1] - runs[:, 0] >= least].tolist())


def _awkwardness(ops: Sequence[Node], start: int, period: int) -> tuple[int, int, bool]:
    """How badly a round that begins at `start` would cut across the user's own loop."""
    before, after = ops[start : start + period], ops[start + period : start + 2 * period]
    carried = set(before).intersection(x for node in after for x in node.inputs)
    split_calls = set(calls_around(before[-1])).intersection(calls_around(after[0]))
    takes_leaf = any(type(x) is Node and x.op is None for x in after[0].inputs)
    return len(split_calls), len(carried), not takes_leaf


def _wiring(nodes: Sequence[Node]) -> list[list[int | None]]:
    places = {node: place for place, node in enumerate(nodes)}
    return [[places.get(x) for x in node.inputs] for node in nodes]
