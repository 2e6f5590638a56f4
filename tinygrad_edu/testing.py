"""Hypothesis strategies for shapes and arrays, and a search for inputs that break a gradient."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinygrad_edu.checking import GradcheckError, Report, gradcheck
from tinygrad_edu.checking.subjects import argument_names
from tinygrad_edu.op import Op, Shape

try:
    from hypothesis import HealthCheck, Phase, find, settings
    from hypothesis import strategies as st
    from hypothesis.errors import NoSuchExample
    from hypothesis.extra import numpy as numpy_strategies
except ImportError as error:
    raise ImportError(
        'tg.testing needs Hypothesis. In tinygrad_edu\'s folder, run: pip install ".[testing]"'
    ) from error

__all__ = ["arrays", "broadcastable_shapes", "check_layer", "shapes"]


def shapes(
    min_dims: int = 0, max_dims: int = 3, min_side: int = 1, max_side: int = 4
) -> st.SearchStrategy[Shape]:
    """Array shapes, which shrink towards few and short axes."""
    return numpy_strategies.array_shapes(
        min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side
    )


def broadcastable_shapes(
    n: int, min_dims: int = 0, max_dims: int = 3, min_side: int = 1, max_side: int = 4
) -> st.SearchStrategy[tuple[Shape, ...]]:
    """Tuples of `n` shapes that broadcast against each other."""
    return numpy_strategies.mutually_broadcastable_shapes(
        num_shapes=n, min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side
    ).map(lambda drawn: drawn.input_shapes)


@st.composite
def arrays(
    draw: st.DrawFn, shape: Shape | st.SearchStrategy[Shape], low: float = -2, high: float = 2
) -> NDArray[np.float64]:
    """float64 arrays of generic values between `low` and `high`: no ties and no round numbers.

    The range is cut into equal cells and each element has one to itself, so that a finite
    difference does not step over a tie.
    """
    if isinstance(shape, st.SearchStrategy):
        shape = draw(shape)
    # Hypothesis likes to repeat a number. Two arrays with one seed would tie everywhere.
    counter = draw(st.shared(st.builds(itertools.count), key="tinygrad_edu.testing.arrays"))
    return _generic([next(counter), draw(_SEEDS)], shape, low, high)


_SEEDS = st.integers(0, 2**16)


def _generic(seed: Sequence[int], shape: Shape, low: float, high: float) -> NDArray[np.float64]:
    rng, size = np.random.default_rng(seed), math.prod(shape)
    cells = 2 * max(size, 4)  # even, so that the middle of the range, often 0, is in no cell
    places = rng.permutation(cells)[:size] + rng.uniform(0.1, 0.9, size)
    return np.asarray(low + (high - low) * places / cells).reshape(shape)


# Hypothesis shrinks towards the first of each.
_SIGNS = {"positive": (0, 2), "negative": (-2, 0), "of either sign": (-2, 2)}
_SCALES = [1, 10, 1e-3, 1e3]


class _Example(NamedTuple):
    """The choices that make one set of inputs. The dicts of arrays go by position."""

    lengths: dict[str, int]
    batches: dict[int, Shape]
    signs: dict[int, str]
    scales: dict[int, float]
    others: dict[int, Any]
    seed: int

    def inputs(self, specs: Sequence[Any]) -> list[Any]:
        return [
            self._array(i, spec) if i in self.signs else self.others[i]
            for i, spec in enumerate(specs)
        ]

    def _array(self, i: int, spec: str) -> NDArray[np.float64]:
        shape: Shape = ()
        for axis in _axes(spec):
            shape += self.batches[i] if axis == "..." else (self.lengths.get(axis) or int(axis),)
        low, high = _SIGNS[self.signs[i]]
        return _generic([i, self.seed], shape, low * self.scales[i], high * self.scales[i])

    def neighbours(self, names: Sequence[str]) -> Iterator[tuple[str, _Example]]:
        """Examples that differ from this one in one way, and what that is."""
        for axis, length in self.lengths.items():
            if length == 1:
                yield f"{axis} = 2", self._replace(lengths=self.lengths | {axis: 2})
        for i, sign in self.signs.items():
            other = "negative" if sign == "positive" else "positive"
            yield f"{names[i]} {other}", self._replace(signs=self.signs | {i: other})
            if self.scales[i] != 1:
                yield f"{names[i]} near 1 in size", self._replace(scales=self.scales | {i: 1})
        if len(set(self.batches.values())) > 1:
            full = dict.fromkeys(self.batches, np.broadcast_shapes(*self.batches.values()))
            yield "no broadcasting", self._replace(batches=full)

    def enlarged(self) -> list[_Example]:
        """This example with longer axes, all different, and with both signs."""
        longer = {axis: 3 + i for i, axis in enumerate(self.lengths)}
        batches: dict[int, Shape] = dict.fromkeys(self.batches, (12,))
        mixed = self._replace(signs=dict.fromkeys(self.signs, "of either sign"), lengths=longer)
        return [mixed._replace(batches=batches), mixed, self._replace(lengths=longer)]


def _axes(spec: str) -> list[str]:
    axes = spec.replace(",", " ").split()
    if not all(axis == "..." or axis.isidentifier() or axis.isdecimal() for axis in axes):
        raise ValueError(f'{spec!r} is not a shape. Write names, numbers or ..., as in "... m 3".')
    return axes


@st.composite
def _examples(draw: st.DrawFn, specs: Sequence[Any], max_side: int) -> _Example:
    axes = {i: _axes(spec) for i, spec in enumerate(specs) if isinstance(spec, str)}
    named = dict.fromkeys(a for shape in axes.values() for a in shape if a.isidentifier())
    batched = [i for i, shape in axes.items() if "..." in shape]
    batches = draw(broadcastable_shapes(len(batched), max_side=max_side)) if batched else ()
    return _Example(
        {axis: draw(st.integers(1, max_side)) for axis in named},
        dict(zip(batched, batches, strict=True)),
        {i: draw(st.sampled_from(list(_SIGNS))) for i in axes},
        {i: draw(st.sampled_from(_SCALES)) for i in axes},
        {
            i: draw(spec) if isinstance(spec, st.SearchStrategy) else spec
            for i, spec in enumerate(specs)
            if i not in axes
        },
        draw(_SEEDS),
    )


def check_layer(
    f: Callable[..., Any], *inputs: Any, examples: int = 100, max_side: int = 4, seed: int = 0
) -> int:
    """Runs `gradcheck` over many shapes, broadcasts, signs and scales. Returns how many passed.

    A string stands for an array of floats, and gives its shape: in "m n" and "n 3" each name is a
    length to vary, the same wherever it appears, and "..." stands for axes that broadcast against
    the other inputs' "...". A Hypothesis strategy is drawn from. Other inputs are passed as they
    are. With no inputs, each argument of `f` is "...".

    A failure is shrunk to the smallest inputs that show it, and raised with those as `.inputs`.
    """
    __tracebackhide__ = True
    specs = inputs or ("...",) * _required_arguments(f)
    if not any(isinstance(spec, str | st.SearchStrategy) for spec in specs):
        raise ValueError('There is nothing to vary. Give a shape for each array, as in "m n".')
    names, passed = argument_names(f, len(specs)), 0

    def check(example: _Example) -> Report:
        return gradcheck(f, *example.inputs(specs), seed=seed, raise_on_failure=False)

    def verdict(example: _Example) -> str:
        nonlocal passed
        try:
            report = check(example)
        except Exception:  # a layer that crashes on some shape has a bug to shrink too
            return "wrong"
        passed += report.ok
        return report.verdict

    search = settings(
        max_examples=examples,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    try:
        smallest = find(
            _examples(specs, max_side),
            lambda example: verdict(example) == "wrong",
            settings=search,
            random=random.Random(seed),
        )
    except NoSuchExample:
        if not passed:
            raise AssertionError(
                "No input could be judged. tg.gradcheck on one says why."
            ) from None
        return passed

    found = smallest.inputs(specs)
    lines = [f"  {name} = {x!r}" for name, x in zip(names, found, strict=True)]
    lines += [
        f"It passes with {how}." for how, x in smallest.neighbours(names) if verdict(x) == "ok"
    ]
    text = "\n".join(["The smallest inputs that fail:", *lines])
    try:
        report = clearest = check(smallest)
    except Exception as error:
        error.add_note(text)
        raise
    # In one element every mistake looks alike, so the cause is taken from more of them.
    for example in smallest.enlarged():
        with contextlib.suppress(Exception):
            if example != smallest and (larger := check(example)).verdict == "wrong":
                text, clearest = f"{text}\nLarger inputs show the cause:", larger
                break
    raise GradcheckError(f"{text}\n{clearest}", report, found)


def _required_arguments(f: Any) -> int:
    if isinstance(f, Op):
        return len(f.rules)
    parameters = inspect.signature(getattr(f, "forward", f)).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
