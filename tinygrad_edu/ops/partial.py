"""Gradients that say more than their values. A few rules return these in place of an array."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tinygrad_edu.op import Array


class Partial:
    __slots__ = ()


@dataclass(slots=True)
class Selected(Partial):
    """`grad` is zero outside `mask` because those elements were never used.

    Knowing that, the sweep keeps them zero where a later rule would make 0 · inf or 0 · NaN.
    """

    grad: Array
    mask: Array


@dataclass(slots=True)
class Scattered(Partial):
    """`grad` belongs at one index, with zeros elsewhere.

    The sweep gathers all such parts and fills one array, so T slices cost T and not T².
    """

    grad: Array
    key: tuple[Any, ...]
    indices: tuple[Array, ...]
    mask: Array = None


@dataclass(slots=True)
class Shortcut(Partial):
    """The gradient of a sigmoid's output, and the exact gradient of its input.

    Once the sigmoid saturates, the chain rule multiplies a huge number by a slope that has rounded
    to zero. The sweep hands `past` straight to the logits, which are the op's last operand, and
    calls `grad` only if someone is looking.
    """

    grad: Callable[[], Array]
    past: Array
