"""Small helpers for axes and indices."""

import itertools
from collections.abc import Iterable

import numpy as np

from tinygrad_edu.op import Shape

MAX_AXES = 8


def subsets(axes: Iterable[int]) -> list[Shape]:
    """The subsets of `axes`, from the empty one up."""
    axes = list(axes)[:MAX_AXES]
    return [some for n in range(len(axes) + 1) for some in itertools.combinations(axes, n)]


def axes_named(axes: Shape) -> str:
    return f"axis {axes[0]}" if len(axes) == 1 else f"axes {axes}"


def index_of(element: int, shape: Shape) -> Shape:
    """The index that a flat index stands for."""
    return tuple(int(n) for n in np.unravel_index(element, shape))
