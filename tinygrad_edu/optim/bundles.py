"""Keeping parameters and their averages in flat arrays, on which an update rule runs quickly.

A call to NumPy costs as much as the arithmetic on thousands of elements, and a large temporary
falls out of the cache. So small parameters are joined end to end, and large ones are cut up.
"""

from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise
from operator import is_
from sys import getrefcount
from typing import Any, TypeAlias

import numpy as np

from tinygrad_edu.op import Array
from tinygrad_edu.tensor import Tensor

State: TypeAlias = dict[str, Array]
Rule: TypeAlias = Callable[[Array, Array, int, State, Mapping[str, Any]], Array]

SMALL, BLOCK = 8192, 65536


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """At least float32: in float16, squared gradients and `eps` would round to zero."""
    return np.promote_types(dtype, np.float32)


class Bundle:
    """Parameters of one dtype and step count. Their state holds views of flat averages."""

    def __init__(self, params: list[Any], states: list[State], names: list[str]) -> None:
        self.params, self.states, self.names = params, states, names
        self.dtype = working_dtype(params[0].dtype)
        self.steps = [state["step"] for state in states]
        edges = pairwise(accumulate((p.size for p in params), initial=0))
        self.places = [(slice(*edge), p.shape) for edge, p in zip(edges, params, strict=True)]

        self.flat = _joined([p._value for p in params], params[0].dtype)
        self.values = [p._value for p in params]
        self.averages: State = {}
        self.views: list[Array] = []
        for name in names:
            tensors = [state[name] for state in states]
            self.averages[name] = np.concatenate(
                [tensor._value for tensor in tensors], axis=None, dtype=self.dtype
            )
            for tensor, (part, shape) in zip(tensors, self.places, strict=True):
                tensor._update(self.averages[name][part].reshape(shape))
            self.views += [tensor._value for tensor in tensors]
        self.references = self._references()

    def _references(self) -> int:
        return sum(map(getrefcount, self.views)) + sum(map(getrefcount, self.averages.values()))

    def is_current(self, states: Mapping[Tensor, State]) -> bool:
        """Whether the Tensors still hold what they were given, and nobody else holds an average.

        Averages are updated in place, which a `state_dict` or a `.numpy()` must never see.
        """
        if not all(map(is_, [p._value for p in self.params], self.values)):
            return False
        self.states = [states[p] for p in self.params]
        try:
            held = [state[name]._value for name in self.names for state in self.states]
        except KeyError:
            return False
        same = all(map(is_, held, self.views))
        del held  # or it would be counted
        steps = [state.get("step") for state in self.states]
        return same and steps == self.steps and self._references() == self.references

    def step(self, rule: Rule, group: Mapping[str, Any]) -> None:
        t = self.steps[0] + 1
        p = self.flat.astype(self.dtype, copy=False)
        g = _joined([p._grad._value for p in self.params], self.dtype)
        new = np.empty_like(self.flat)
        if p.size <= BLOCK:
            _apply(rule, new, p, g, t, self.averages, group)
        else:
            for start in range(0, p.size, BLOCK):
                block = slice(start, start + BLOCK)
                averages = {name: average[block] for name, average in self.averages.items()}
                _apply(rule, new[block], p[block], g[block], t, averages, group)
        self.flat = new
        if len(self.params) == 1:
            self.values = [new.reshape(self.places[0][1])]
        else:  # copies, so that a user who keeps one bias from each step keeps no more than that
            self.values = [new[part].reshape(shape).copy() for part, shape in self.places]
        for param, value in zip(self.params, self.values, strict=True):
            param._update(value)
        self.steps = [t] * len(self.states)
        for state in self.states:
            state["step"] = t


def _apply(
    rule: Rule, out: Array, p: Array, g: Array, t: int, averages: State, group: Mapping[str, Any]
) -> None:
    state = averages.copy()
    np.subtract(p, rule(p, g, t, state, group), out)
    for name, average in averages.items():
        if state[name] is not average:
            average[...] = state[name]


def _joined(arrays: list[Array], dtype: np.dtype[Any]) -> Array:
    if len(arrays) == 1:
        return np.asarray(arrays[0], dtype).ravel()
    return np.concatenate(arrays, axis=None, dtype=dtype)


def bundled(params: list[Tensor], states: Mapping[Tensor, State], names: list[str]) -> list[Bundle]:
    """Large parameters alone, and small ones with others of their kind, up to a block's worth."""
    groups: list[list[Tensor]] = []
    filling: dict[Any, tuple[list[Tensor], int]] = {}
    for p in params:
        kind = id(p) if p.size > SMALL else (p.dtype, states[p]["step"])
        group, room = filling.get(kind, ([], -1))
        if p.size > room:
            groups.append(group := [])
            room = BLOCK
        group.append(p)
        filling[kind] = group, room - p.size
    return [Bundle(group, [states[p] for p in group], names) for group in groups]
