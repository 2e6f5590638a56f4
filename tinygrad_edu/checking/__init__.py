"""Checks gradients against finite differences."""

import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from tinygrad_edu.creation import generator
from tinygrad_edu.graph import ancestry
from tinygrad_edu.tensor import Tensor, gradients, wrap
from tinygrad_edu.trees import leaves


def gradcheck(f: Callable[..., Any], *inputs: Any) -> SimpleNamespace:
    """Raises AssertionError unless the gradients of `f` match finite differences."""
    f, rng, state = copy.deepcopy(f), np.random.default_rng(0), generator().bit_generator.state
    args = [
        Tensor(x.detach() if isinstance(x, Tensor) else x) if hasattr(x, "shape") else x
        for x in inputs
    ]
    free = [x.requires_grad_() for x in args if isinstance(x, Tensor) and x.dtype.kind == "f"]
    free += list(getattr(f, "parameters", list)())

    def run() -> list[Tensor]:
        generator().bit_generator.state = state
        return leaves(f(*args))

    seeds = [(out._node, wrap(np.asarray(rng.normal(size=out.shape)))) for out in run()]
    nodes = [x._node for x in free]
    found = gradients(ancestry([node for node, _ in seeds]), seeds, nodes)
    for i, x in enumerate(free):
        start, direction, costs = x._value, rng.normal(size=x.shape), []
        for step in 1e-6, -1e-6:
            x._value = np.asarray(start + step * direction)
            costs.append(sum((y._value * u._value).sum() for y, (_, u) in zip(run(), seeds)))
        x._value = start
        claimed = (found[x._node]._value * direction).sum() if x._node in found else 0
        measured = (costs[0] - costs[1]) / 2e-6
        assert abs(claimed - measured) <= 1e-6 + 1e-5 * abs(measured), (i, claimed, measured)
    generator().bit_generator.state = state
    return SimpleNamespace(ok=True)
