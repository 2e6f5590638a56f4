"""Many gradients in one sweep, for the rows of a Jacobian. The rules see only one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_edu.array_methods import ArrayMethods
from tinygrad_edu.op import Array, Op, Settings
from tinygrad_edu.ops import indexing, products, shape

_ALL = slice(None)


class Batch(ArrayMethods):
    """Arrays stacked along a last axis, which `shape` hides. Other axes keep their numbers."""

    __slots__ = ("_value", "stacked")

    def __init__(self, stacked: Array) -> None:
        self.stacked, self._value = stacked, stacked[..., 0]

    def __getitem__(self, where: Any) -> Any:
        return indexing.index(self, where)

    @staticmethod
    def _apply(op: Op, operands: Sequence[Array], settings: Settings = {}) -> "Batch":  # noqa: B006
        n = next(x.stacked.shape[-1] for x in operands if type(x) is Batch)
        if op.elementwise:
            return Batch(op.forward(*map(_with_last_axis, operands)))
        if op is products.matmul and (product := _product(*operands)) is not None:
            return Batch(product)
        if (wider := _settings_for_all(op, operands, settings, n)) is not None:
            return Batch(op.forward(*[getattr(x, "stacked", x) for x in operands], **wider))
        each = ([x.stacked[..., i] if type(x) is Batch else x for x in operands] for i in range(n))
        return Batch(np.stack([op.forward(*one, **settings) for one in each], axis=-1))


def _with_last_axis(x: Array) -> Array:
    if type(x) is Batch:
        return x.stacked
    return x[..., None] if isinstance(x, np.ndarray) else x


def _product(a: Array, b: Array) -> Array:
    """A batch times one matrix, as one larger product. None for other products."""
    if type(a) is Batch and type(b) is not Batch and b.ndim == 2:
        return b.T @ a.stacked  # (j, k) by (…, k, n) is (…, j, n)
    if type(b) is Batch and type(a) is not Batch and a.ndim == 2 and b.ndim <= 2:
        return np.tensordot(a, b.stacked, 1)
    return None


def _settings_for_all(op: Op, operands: Sequence[Array], how: Settings, n: int) -> Settings | None:
    """The settings with which one call of `op` serves a batch of `n`, if there are any."""
    if op is indexing.scatter_add:
        if any(type(part[0]) is not Batch for part in indexing.parts_of(operands, how["keys"])):
            return None
        return {"keys": tuple((*key, _ALL) for key in how["keys"]), "shape": (*how["shape"], n)}
    if op is indexing.gather:
        return {"key": (*how["key"], _ALL)}
    if op in (shape.reshaped, shape.broadcast, shape.sum_to):
        return {"shape": (*how["shape"], n)}
    if op is shape.permuted:
        return {"axes": (*how["axes"], len(how["axes"]))}
    return how if op is shape.cast or op.reduces else None
