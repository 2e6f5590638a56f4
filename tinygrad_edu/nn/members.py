"""Finding the parameters and modules that attributes hold, however deep in plain containers."""

import gc
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import Any, TypeAlias

from tinygrad_edu.callers import warn
from tinygrad_edu.tensor import Tensor

Named: TypeAlias = tuple[str, Any]

_CONTAINERS = (list, tuple, dict, deque, set, frozenset)


class Member:
    """The base class of Parameter and Module."""

    __slots__ = ()


def may_hold_members(value: Any) -> bool:
    return isinstance(value, (Member, *_CONTAINERS))


def members_in(
    items: Iterable[tuple[Any, Any]], path: str = "", above: tuple[int, ...] = ()
) -> list[Named]:
    """The members among (name, value) pairs and inside their values, with dotted names."""
    found: list[Named] = []
    for key, value in items:
        if isinstance(value, Member):
            found.append((dotted(path, key), value))
        elif isinstance(value, _CONTAINERS) and id(value) not in above and _worth_opening(value):
            inner = value.items() if isinstance(value, dict) else enumerate(value)
            members = members_in(inner, dotted(path, key), (*above, id(value)))
            if members and isinstance(value, set | frozenset):
                raise TypeError(
                    f"The layers in the set {key} have no order to name them by. Use a list."
                )
            found += members
        elif type(value) is Tensor and value.requires_grad and value.is_leaf:
            warn(
                f"{dotted(path, key)} needs a gradient but is a plain Tensor, so it is not among "
                "the module's parameters. To train it, make it an nn.Parameter."
            )
    return found


def _worth_opening(container: Any) -> bool:
    """Passes over a vocabulary or a replay buffer at C speed, a level of nesting at a time."""
    level = [container]
    for depth in range(3):
        level = gc.get_referents(*level)
        kinds = set(map(type, level))
        if any(issubclass(kind, Member) for kind in kinds) or (depth == 0 and Tensor in kinds):
            return True
        if not (containers := {kind for kind in kinds if issubclass(kind, _CONTAINERS)}):
            return False
        level = list(compress(level, map(containers.__contains__, map(type, level))))
    return True


def dotted(path: str, name: Any) -> str:
    return f"{path}.{name}" if path else str(name)


def each_once(named: Iterable[Named]) -> Iterator[Named]:
    """Each object under the first of its names."""
    first: dict[int, Named] = {}
    for name, value in named:
        first.setdefault(id(value), (name, value))
    return iter(first.values())
