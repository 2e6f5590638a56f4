"""Mini-batches over arrays, and the toy data sets that the examples share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def flower() -> tuple[NDArray[Any], NDArray[Any]]:
    """The course's two-coloured flower, with examples in columns: X (2, 400) and Y (1, 400)."""
    random = np.random.RandomState(1)
    petals = []
    for label in 0, 1:
        angle = np.linspace(3.12 * label, 3.12 * (label + 1), 200) + 0.2 * random.randn(200)
        radius = 4 * np.sin(4 * angle) + 0.2 * random.randn(200)
        petals.append([radius * np.sin(angle), radius * np.cos(angle)])
    return np.hstack(petals), np.repeat([[0.0, 1.0]], 200, axis=1)
