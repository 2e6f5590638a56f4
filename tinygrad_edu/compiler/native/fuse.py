"""Stage 5, fuse: choose which values are stored. The others are computed where they are used."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from tinygrad_edu.compiler.native.values import Value, View

COSTS = {"divide": 8, "sqrt": 8, "exp": 20, "expm1": 40, "log": 35, "log1p": 45, "tanh": 30}
"""Roughly, in vector instructions. Anything else costs 1."""

MAX_FUSED = 80  # maps in one kernel, which keeps compile time in step with the program's length
MAX_REPEATS = 3


def needed_by(roots: Iterable[Value]) -> list[Value]:
    """The values that `roots` depend on, and they themselves, in the order of computing."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for value in found:
        for arg in value.args:
            if arg.base not in seen:
                seen.add(arg.base)
                found.append(arg.base)
    return sorted(found, key=lambda value: value.serial)


def _is_cheap_to_repeat(value: Value) -> bool:
    """Whether computing it again takes no more time, and reads no more memory, than loading it."""
    size = math.prod(value.shape)
    large = {x.base for x in value.args if 1 < size <= math.prod(x.base.shape)}
    return value.how not in COSTS and len(large) <= 1


def _is_spread(view: View) -> bool:
    """Whether it repeats elements, as broadcasting does."""
    return any(n > 1 and not row.any() for n, row in zip(view.shape, view.matrix, strict=False))


def fuse(values: list[Value], outputs: Iterable[Value]) -> set[Value]:
    """The maps that need no memory of their own."""
    stored, fused = set(outputs), set()
    uses: defaultdict[Value, dict[Any, tuple[Value, View]]] = defaultdict(dict)
    sizes: Counter[Value] = Counter()  # of each kernel, by the value that it stores

    for value in reversed(values):
        places = list(uses.pop(value, {}).values())
        if value.kind == "map" and value not in stored and _pays(value, places, sizes):
            fused.add(value)
            sizes.update(kernel for kernel, _ in places)
            reads = [(kernel, x.through(view)) for kernel, view in places for x in value.args]
        else:
            reads = [(value, x) for x in value.args]
            if value.kind in ("product", "call", "reshape"):
                stored.update(x.base for x in value.args)
            elif value.kind == "take":
                stored.add(value.args[0].base)
        for kernel, view in reads:
            uses[view.base][kernel, view.key] = kernel, view
    return fused


def _pays(value: Value, places: list[tuple[Value, View]], sizes: Counter[Value]) -> bool:
    if any(sizes[kernel] >= MAX_FUSED for kernel, _ in places):
        return False
    size = math.prod(value.shape)
    if size == 1:  # a kernel computes this once, before its loops
        return len(places) <= (MAX_REPEATS if _is_cheap_to_repeat(value) else 1)
    if any(_is_spread(view) for _, view in places):
        is_index = value.dtype.kind != "f" or value.how == "cast"
        return is_index and len(places) == 1 and _is_cheap_to_repeat(value)
    computed = sum(view.size for _, view in places)
    return computed <= size * (MAX_REPEATS if _is_cheap_to_repeat(value) else 1)
