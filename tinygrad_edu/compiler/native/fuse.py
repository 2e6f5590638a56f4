"""Stage 6, fuse: choose which values are stored. The others are computed where they are used."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, TypeAlias

from tinygrad_edu.compiler.native.values import Value, View
from tinygrad_edu.program import in_order

COSTS = {"divide": 8, "sqrt": 8, "exp": 20, "expm1": 40, "log": 35, "log1p": 45, "tanh": 30}
"""Roughly, in vector instructions. Anything else costs 1."""

MAX_FUSED = 80  # maps in one kernel, which keeps compile time in step with the program's length
MAX_REPEATS = 3

Read: TypeAlias = tuple[Value, View]  # the stored value whose kernel reads, and what it reads


class Fusion(NamedTuple):
    """The values that need no memory of their own.

    fused     maps that are computed inside the kernels that use them
    in_place  overwrites that take over the memory of the array as it was before
    """

    fused: set[Value]
    in_place: set[Value]


def needed_by(roots: Iterable[Value]) -> list[Value]:
    """The values that `roots` depend on, and they themselves, in the order of computing."""
    found = in_order(roots, lambda value: [arg.base for arg in value.args])
    return sorted(found, key=lambda value: value.serial)


def fuse(values: list[Value], outputs: Collection[Value]) -> Fusion:
    """Goes backwards, so that all the uses of a value are known when its turn comes."""
    stored, fusion = set(outputs), Fusion(set(), set())
    uses: defaultdict[Value, dict[Any, Read]] = defaultdict(dict)
    sizes: Counter[Value] = Counter()  # how many maps each kernel has taken in

    for value in reversed(values):
        reads = list(uses.pop(value, {}).values())
        if value.kind == "map" and value not in stored and _pays(value, reads, sizes):
            fusion.fused.add(value)
            sizes.update(kernel for kernel, _ in reads)
            own = [(kernel, x.through(view)) for kernel, view in reads for x in value.args]
        else:
            if value.kind == "overwrite" and value not in stored:
                fusion.in_place.update(_heirs(value, reads))
            own = [(value, x) for x in value.args]
            stored.update(x.base for x in _needed_in_memory(value))
        for kernel, view in own:
            uses[view.base][kernel, view.key] = kernel, view
    return fusion


def _needed_in_memory(value: Value) -> list[View]:
    if value.kind == "take":
        return value.args[:1]
    if value.kind == "overwrite":
        return value.args[1:]
    return value.args if value.kind in ("product", "call", "reshape") else []


def _heirs(old: Value, reads: list[Read]) -> list[Value]:
    """The next overwrite of an array, if nothing reads the old one after that."""
    kernel, view = max(reads, key=lambda read: read[0].serial)
    is_next = kernel.kind == "overwrite" and view is kernel.args[0] and view.is_whole
    return [kernel] if is_next else []


def _is_cheap_to_repeat(value: Value) -> bool:
    """Whether computing it again takes no more time, and reads no more memory, than loading it."""
    large = {x.base for x in value.args if 1 < value.size <= x.base.size}
    return value.how not in COSTS and len(large) <= 1


def _pays(value: Value, reads: list[Read], sizes: Counter[Value]) -> bool:
    if any(sizes[kernel] >= MAX_FUSED for kernel, _ in reads):
        return False
    repeats = MAX_REPEATS if _is_cheap_to_repeat(value) else 1
    if value.size == 1:  # a kernel computes this once, before its loops
        return len(reads) <= repeats
    if any(view.is_broadcast for _, view in reads):
        is_index = value.dtype.kind != "f" or value.how == "cast"
        return is_index and len(reads) == 1 and repeats > 1
    return sum(view.size for _, view in reads) <= value.size * repeats
