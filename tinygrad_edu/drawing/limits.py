"""Refusing, before the slow work starts, a graph that is too large to draw."""

from collections.abc import Collection, Hashable, Mapping
from typing import TypeVar

MAX_VALUES = 100_000
MAX_BOXES = 500
MAX_EDGE_LENGTH = 6000  # Graphviz's time grows with the columns that edges cross, summed

T = TypeVar("T", bound=Hashable)


def check_values(count: int) -> None:
    if count > MAX_VALUES:
        raise ValueError(
            f"This graph has {count:,} values, and draw takes at most {MAX_VALUES:,}. Draw a "
            "shorter run of the same code, or .detach() the state where the picture should begin."
        )


def check_layout(sources: Mapping[T, Collection[T]]) -> None:
    """Checks a graph given as each box's sources, with inputs before results."""
    column = dict.fromkeys(sources, 0)  # counted back from the cost
    for box in reversed(list(sources)):
        for source in sources[box]:
            column[source] = max(column[source], column[box] + 1)
    length = sum(abs(column[x] - column[box]) for box in sources for x in sources[box])
    if len(sources) > MAX_BOXES:
        problem = f"{len(sources):,} boxes, and the limit is {MAX_BOXES}"
    elif length > MAX_EDGE_LENGTH:
        problem = (
            f"edges that cross {length:,} columns in all, and the limit is {MAX_EDGE_LENGTH:,}"
        )
    else:
        return
    raise ValueError(
        f"This picture is too large to lay out: it has {problem}. To narrow it, leave fold=True, "
        'pass detail="layers" for a box a layer, or pass around=tensor (or its name) for the part '
        "near one value."
    )
