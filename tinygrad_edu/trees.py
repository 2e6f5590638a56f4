"""Nested lists, tuples and dicts of arrays: taking them apart and putting them back together."""

from collections.abc import Callable, Iterable
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting, with `function` applied to everything else in it but None."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return None if tree is None else function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def rebuild(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """The nesting of `tree` around other leaves."""
    remaining = iter(new_leaves)
    return map_leaves(lambda _: next(remaining), tree)


def leaves_like(tree: Any, other: Any, role: str) -> list[Any]:
    """What `other` holds at each leaf of `tree`. Dicts match by key, whatever their order."""
    if isinstance(tree, dict):
        if not isinstance(other, dict) or other.keys() != tree.keys():
            raise ValueError(f"{role} must be a dict with the keys {list(tree)}.")
        return [leaf for key in tree for leaf in leaves_like(tree[key], other[key], role)]
    if isinstance(tree, list | tuple):
        if not isinstance(other, list | tuple) or len(other) != len(tree):
            raise ValueError(f"{role} must be a list or tuple of {len(tree)}.")
        return [x for a, b in zip(tree, other, strict=True) for x in leaves_like(a, b, role)]
    return [] if tree is None else [other]
