"""Refusing, before the slow work starts, a graph that is too large to draw."""

MAX_VALUES = 100_000
MAX_OPS = 10_000  # once repeats are folded
MAX_BOXES = 500
MAX_EDGE_LENGTH = 6000  # Graphviz's time grows with the columns that edges cross, summed


def check_values(count: int) -> None:
    if count > MAX_VALUES:
        raise ValueError(
            f"This graph has {count:,} values, and draw takes at most {MAX_VALUES:,}. Draw a "
            "shorter run of the same code, or .detach() the state where the picture should begin."
        )


def check_ops(count: int) -> None:
    if count > MAX_OPS:
        raise _refusal(f"{count:,} ops that do not fold, and the limit is {MAX_OPS:,}")


def check_boxes(count: int) -> None:
    if count > MAX_BOXES:
        raise _refusal(f"{count:,} boxes, and the limit is {MAX_BOXES}")


def check_edges(length: int) -> None:
    if length > MAX_EDGE_LENGTH:
        raise _refusal(
            f"edges that cross {length:,} columns in all, and the limit is {MAX_EDGE_LENGTH:,}"
        )


def _refusal(problem: str) -> ValueError:
    return ValueError(
        f"This picture is too large to lay out: it has {problem}. To narrow it, leave fold=True, "
        'pass detail="layers" for a box a layer, or pass around=tensor (or its name) for the part '
        "near one value."
    )
