"""The graph holds copies of plain arrays, so Y, 1 − Y, Yᵀ and X[t] are known by their values."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from tinygrad_edu.op import Array, Op, Shape
from tinygrad_edu.ops.arithmetic import negative, subtract
from tinygrad_edu.ops.indexing import gather
from tinygrad_edu.ops.logic import equal
from tinygrad_edu.ops.shape import along, cast, copy, permuted, reshaped
from tinygrad_edu.program import Step, operands

_MOST_SLICES = 5000
_LIKELIEST = [copy, subtract, negative, permuted, reshaped, equal, gather]


def _fingerprint(array: Array) -> bytes:
    """Equal arrays share this, and it costs little however large they are."""
    sample = array.flat[:: max(1, array.size // 61) | 1]
    return bytes(sample.astype(float) + 0)  # −0.0 + 0 is 0.0


def _gives(guess: Step, array: Array) -> bool:
    """A loss takes integer labels as floats, so a float array may be of either."""
    value = guess.recomputed()
    fits = value.dtype == array.dtype or (array.dtype.kind == "f" and guess.op is not equal)
    return fits and np.array_equal(value, array, equal_nan=True)


def _guesses(source: Step, shape: Shape) -> Iterator[Step]:
    """The arrays of that shape that people make of `source` without giving them a name."""

    def made(op: Op, *inputs: Any, **settings: Any) -> Step:
        return Step(None, op, inputs, settings)

    array = source.value
    if array.shape == shape:
        yield from (made(copy, source), made(subtract, 1, source))
        if array.dtype.kind in "if":
            yield made(negative, source)
        if np.isin(array.flat[:_MOST_SLICES], (-1, 0, 1)).all():  # labels
            yield from (made(equal, source, 1), made(equal, source, 0))
    elif array.size == np.prod(shape):
        yield made(reshaped, source, shape=shape)
    if array.ndim == 2 and array.shape[::-1] == shape:
        yield made(permuted, source, axes=(1, 0))
    for axis, length in enumerate(array.shape):
        if array.shape[:axis] + array.shape[axis + 1 :] == shape and length <= _MOST_SLICES:
            yield from (made(gather, source, key=along(axis, i)) for i in range(length))


def identify(constants: list[Step], known: list[Step]) -> None:
    """Gives each constant the op that makes it from a `known` array, or from an earlier one."""
    present = {_fingerprint(x.value) for x in constants}
    guesses: dict[Shape, dict[bytes, list[Step]]] = {}
    used: set[Step] = set()

    def learn(source: Step, shape: Shape) -> None:
        for guess in _guesses(source, shape):
            guesses[shape][_fingerprint(guess.recomputed())].append(guess)

    def rank(guess: Step) -> tuple[bool, int]:
        # Arrays of one value look alike. For h0 and c0 take each in turn, but 1 − Y follows Y.
        second_choice = uniform and (guess.op is copy) == (operands(guess)[0] in used)
        return second_choice, _LIKELIEST.index(guess.op or copy)

    def stands_for_uniform(guess: Step) -> bool:
        """Any zeros would make ones, so 1 − Y counts only if Y is in the graph too."""
        has_source = guess.op is subtract and _fingerprint(guess.inputs[1].value) in present
        return guess.op is copy or has_source

    for step in constants:
        array = step.value
        if array.shape not in guesses:
            guesses[array.shape] = defaultdict(list)
            for source in known:
                learn(source, array.shape)
        uniform = not array.size or bool((array == array.flat[0]).all())
        alike = guesses[array.shape][_fingerprint(array)]
        alike = [x for x in alike[:20] if not uniform or stands_for_uniform(x)]
        alike = [x for x in sorted(alike, key=rank) if _gives(x, array)]
        # Of two equal slices, either might be the one that was meant.
        if alike and (alike[0].op is not gather or len(alike) == 1):
            found = alike[0]
            used.update(operands(found))
            found.value = found.recomputed()
            if found.value.dtype != array.dtype:
                found = Step(array, cast, (found,), {"dtype": array.dtype})
            step.op, step.inputs, step.settings = found.op, found.inputs, found.settings
        elif not uniform:
            learn(step, array.shape)
