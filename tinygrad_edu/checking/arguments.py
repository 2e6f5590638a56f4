"""A function's arguments: their names, and which of them have a gradient to check."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_edu.checking.surroundings import joined
from tinygrad_edu.mistakes import real_array
from tinygrad_edu.op import Array
from tinygrad_edu.tensor import Tensor
from tinygrad_edu.trees import leaves


class Leaf(NamedTuple):
    """One array or number among the arguments. `path` is its position, then its keys."""

    name: str
    path: tuple[Any, ...]
    value: Any


def argument_names(f: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(getattr(f, "forward", f)).parameters.values())
    except (TypeError, ValueError):  # some built-in functions have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"input {i}" for i in range(count)]


def named_leaves(f: Any, inputs: Sequence[Any]) -> list[Leaf]:
    """The leaves of the arguments, in order. The entries of a lone dict go by their keys."""

    def walk(name: str, path: tuple[Any, ...], tree: Any) -> Iterator[Leaf]:
        if isinstance(tree, dict):
            for key, item in tree.items():
                yield from walk(joined(name, key), (*path, key), item)
        elif isinstance(tree, list | tuple):
            for i, item in enumerate(tree):
                yield from walk(f"{name}[{i}]", (*path, i), item)
        elif tree is not None:
            yield Leaf(name, path, tree)

    lone = sum(isinstance(x, dict) for x in inputs) == 1
    names = argument_names(f, len(inputs))
    return [
        leaf
        for i, (name, x) in enumerate(zip(names, inputs, strict=True))
        for leaf in walk("" if lone and isinstance(x, dict) else name, (i,), x)
    ]


def variables(f: Any, inputs: Sequence[Any]) -> list[Leaf]:
    """The floating-point arrays among the inputs or, failing those, the Python floats."""
    given = named_leaves(f, inputs)
    numbers = [x for x in given if isinstance(x.value, Tensor | np.ndarray | np.generic)]
    floats = [x for x in numbers if values_of(x.value).dtype.kind == "f"]
    if any(isinstance(x.value, Tensor) and x.value.requires_grad for x in floats):
        floats = [x for x in floats if getattr(x.value, "requires_grad", True)]
    return floats or [x for x in given if isinstance(x.value, float)]


def values_of(x: Any) -> Array:
    return np.asarray(x._value) if isinstance(x, Tensor) else real_array(x, copy=None)


def with_lists_as_arrays(argument: Any) -> Any:
    """A list of numbers with a float among them is meant as an array."""
    kinds = {type(item) for item in leaves(argument)} if isinstance(argument, list) else set()
    return np.array(argument) if kinds - {int} and kinds <= {int, float, np.float64} else argument
