"""Hypothesis strategies for shapes and arrays, and a search for inputs that break a gradient."""

from __future__ import annotations

import itertools
import math

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies
from numpy.typing import NDArray

from tinygrad_edu.op import Shape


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
    size = math.prod(shape)
    # Hypothesis likes to repeat a number. Two arrays with one seed would tie everywhere.
    counter = draw(st.shared(st.builds(itertools.count), key="tinygrad_edu.testing.arrays"))
    rng = np.random.default_rng([next(counter), draw(st.integers(0, 2**16))])
    cells = 2 * max(size, 4)  # even, so that the middle of the range, often 0, is in no cell
    places = rng.permutation(cells)[:size] + rng.uniform(0.1, 0.9, size)
    return np.asarray(low + (high - low) * places / cells).reshape(shape)
