"""Recognising a plain array by its values: as the caller's Y, or as 1 − Y, Yᵀ or X[t]."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from tinygrad_edu.equations.variables import Variable
from tinygrad_edu.op import Array, Op, Settings
from tinygrad_edu.ops.arithmetic import negative, subtract
from tinygrad_edu.ops.indexing import gather
from tinygrad_edu.ops.shape import along, copy, permuted, reshaped
from tinygrad_edu.program import Step

_MOST_SLICES = 2000


def _fingerprint(array: Array) -> Hashable:
    """Equal arrays share this, and it costs little however large they are."""
    return array.shape, array.dtype, array.flat[:: max(1, array.size // 61) | 1].tobytes()


def _same(a: Array, b: Array) -> bool:
    return np.array_equal(a, b, equal_nan=True)


def _is_uniform(array: Array) -> bool:
    return not array.size or bool((array == array.flat[0]).all())


class Lookalikes:
    """Ties the graph's nameless constants to the caller's arrays, and to one another."""

    def __init__(self, variables: list[Variable]) -> None:
        self.variable_of: dict[Step, Variable] = {}
        self._spare: dict[Step, Variable] = {}  # the caller's arrays not yet seen in the graph
        self._known: dict[Hashable, list[Step]] = defaultdict(list)
        self._slices: dict[Hashable, dict[Hashable, list[tuple[Step, Any]]]] = {}
        first = {id(v.value): v for v in variables[::-1]}
        for variable in variables:
            array = variable.value
            if first[id(array)] is variable and array.ndim and array.dtype.kind in "biuf":
                self._spare[step := Step(np.asarray(array))] = variable
                self.learn(step)

    def learn(self, step: Step) -> None:
        self._known[_fingerprint(step.value)].append(step)

    def identify(self, step: Step) -> None:
        """Gives `step` the op that makes it from a known array, or else learns it as a new one."""
        for source, op, before, settings in self._explanations(step.value):
            if source in self._spare:
                self.variable_of[source] = self._spare.pop(source)
                source.value = source.value.copy()
            step.op, step.inputs, step.settings = op, (*before, source), settings
            return
        if not _is_uniform(step.value):
            self.learn(step)

    def _equal_to(self, array: Array) -> list[Step]:
        return [x for x in self._known.get(_fingerprint(array), ()) if _same(x.value, array)]

    def _explanations(self, array: Array) -> Iterator[tuple[Step, Op, tuple[int, ...], Settings]]:
        equal, uniform = self._equal_to(array), _is_uniform(array)
        if uniform:  # h0 and c0 are both zeros, so take each in turn
            equal.sort(key=lambda step: step not in self._spare)
        yield from ((x, copy, (), {}) for x in equal)
        if array.dtype.kind != "b":
            one, used = array.dtype.type(1), self.variable_of
            for x in self._equal_to(one - array) or self._rounded_complements(array):
                if not uniform or x in used:
                    yield x, subtract, (1,), {}
        if uniform:
            return
        if array.dtype.kind in "if":
            yield from ((x, negative, (), {}) for x in self._equal_to(0 - array))
        reverse = tuple(range(array.ndim))[::-1]
        yield from ((x, permuted, (), {"axes": reverse}) for x in self._equal_to(array.T))
        for x in self._alike(array):
            if x.value.size == array.size and _same(x.value.ravel(), array.ravel()):
                yield x, reshaped, (), {"shape": array.shape}
        places = self._slices_like(array).get(_fingerprint(array), [])
        places = [(x, key) for x, key in places if _same(x.value[key], array)]
        if len(places) == 1:  # of two equal slices, either might be the one that was meant
            yield places[0][0], gather, (), {"key": places[0][1]}

    def _alike(self, array: Array) -> list[Step]:
        """The caller's arrays of the same dtype."""
        return [x for x in (*self.variable_of, *self._spare) if x.value.dtype == array.dtype]

    def _rounded_complements(self, array: Array) -> list[Step]:
        """1 − (1 − y) is not quite y for a label such as 0.1, and is an integer for booleans."""
        return [
            x
            for x in (*self.variable_of, *self._spare)
            if x.value.shape == array.shape and _same(1 - x.value, array)
        ]

    def _slices_like(self, array: Array) -> dict[Hashable, list[tuple[Step, Any]]]:
        kind = array.shape, array.dtype
        if kind not in self._slices:
            found = self._slices[kind] = defaultdict(list)
            for x in self._alike(array):
                shape = x.value.shape
                for axis, length in enumerate(shape):
                    if shape[:axis] + shape[axis + 1 :] == array.shape and length <= _MOST_SLICES:
                        for key in (along(axis, i) for i in range(length)):
                            found[_fingerprint(x.value[key])].append((x, key))
        return self._slices[kind]
