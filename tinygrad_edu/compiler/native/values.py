"""The few primitives that ops are lowered to, and views, which rearrange elements at no cost."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tinygrad_edu.op import Shape

Matrix: TypeAlias = NDArray[np.int64]
BOOL = np.dtype(np.bool_)
_serials = itertools.count()


class Unsupported(Exception):
    """This use of an op has no lowering, so it runs as NumPy."""


@dataclass(eq=False)
class Value:
    """An array that the program computes. By `kind`, with what `how` holds:

    input, constant   given from outside (its step; its array)
    literal           one number (its bytes)
    map               a function of `args`, element by element (its name)
    reduce            `args[0]` combined along the axes past `shape` (the combining function)
    product           the sum of `args[0] * args[1]` along the axes past `shape`
    take              `args[0]`, with its axes past `shape` indexed by the other `args`
    assemble          written piece by piece (the Parts)
    overwrite         `args[0]`, with `args[1]` written over some of it (the view of that part)
    reshape           `args[0]` with some axes run together, which no view can express
    check             stops the program if any element of `args[0]` is true
    call              computed by NumPy (its step)
    """

    kind: str
    shape: Shape
    dtype: np.dtype[Any]
    args: list[View] = field(default_factory=list)
    how: Any = None
    inner: int | None = None  # the axis that had best be contiguous
    serial: int = field(default_factory=lambda: next(_serials))
    users: dict[Any, Value] = field(default_factory=dict)  # see `make`

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def whole(self) -> View:
        n = len(self.shape)
        return View(self, self.shape, np.eye(n + 1, n, dtype=np.int64))


class Part(NamedTuple):
    """Writes, or adds, `source` to `target`, whose last axes are indexed as in a take."""

    target: View
    source: View
    adds: bool = False
    indices: Sequence[View] = ()


class View:
    """Elements of `base`: the one at index i is `base[[*i, 1] @ matrix]`."""

    def __init__(self, base: Value, shape: Shape, matrix: Matrix) -> None:
        self.base, self.shape, self.matrix = base, tuple(shape), matrix
        self.dtype, self.ndim, self.size = base.dtype, len(shape), math.prod(shape)

    @property
    def key(self) -> tuple[Any, ...]:
        base = (self.dtype, self.base.how) if self.base.kind == "literal" else self.base
        return base, self.shape, self.matrix.tobytes()

    @property
    def is_whole(self) -> bool:
        return self.key == self.base.whole.key

    @property
    def is_broadcast(self) -> bool:
        return any(n > 1 and not row.any() for n, row in zip(self.shape, self.matrix, strict=False))

    @property
    def is_permutation(self) -> bool:
        """Whether it shows each element of its base once, with at most the axes reordered."""
        steps = self.matrix[:-1][np.greater(self.shape, 1)]
        if steps.min(initial=0) < 0 or self.size != self.base.size:
            return False
        return bool((steps.sum(1) == 1).all() and (steps.sum(0) <= 1).all())

    def through(self, outer: View) -> View:
        """This view, as seen by `outer`, a view of a value of this shape."""
        matrix = outer.matrix @ self.matrix[:-1]
        matrix[-1] += self.matrix[-1]
        return View(self.base, outer.shape, matrix)

    def along(self, axes: Sequence[tuple[int, dict[int, int]]], start: Any = None) -> View:
        """A new view. Each axis is a length, and how far it steps along each of the old axes."""
        matrix = np.zeros((len(axes) + 1, self.ndim), np.int64)
        for row, steps in zip(matrix, [*(steps for _, steps in axes), start or {}], strict=True):
            for axis, step in steps.items():
                row[axis] = step
        return self.through(View(self.base, tuple(n for n, _ in axes), matrix))

    def transpose(self, order: Sequence[int]) -> View:
        return View(self.base, tuple(self.shape[i] for i in order), self.matrix[[*order, -1]])

    def broadcast(self, shape: Shape) -> View:
        if shape == self.shape:
            return self
        extra = len(shape) - self.ndim
        moves = [i >= extra and self.shape[i - extra] == n for i, n in enumerate(shape)]
        return self.along([(n, {i - extra: 1} if moves[i] else {}) for i, n in enumerate(shape)])

    def reshape(self, shape: Shape) -> View:
        if shape == self.shape:
            return self
        if self.base.kind == "reshape" and self.is_whole:
            return self.base.args[0].reshape(shape)
        if (matrix := regrouped(self.matrix[:-1], self.shape, shape)) is not None:
            return View(self.base, shape, np.concatenate([matrix, self.matrix[-1:]]))
        squeezed = self.reshape(tuple(n for n in self.shape if n != 1))
        return make("reshape", shape, self.dtype, [squeezed])

    def __getitem__(self, key: Any) -> View:
        """Indexing by ints, slices and None, with one int or slice for each leading axis."""
        axes: list[tuple[int, dict[int, int]]] = []
        start: dict[int, int] = {}
        for part in key if isinstance(key, tuple) else (key,):
            axis = len(start)
            if part is None:
                axes.append((1, {}))
            elif isinstance(part, slice):
                chosen = range(self.shape[axis])[part]
                start[axis] = chosen.start
                axes.append((len(chosen), {axis: chosen.step}))
            else:
                start[axis] = int(part) % self.shape[axis]
        axes += [(self.shape[axis], {axis: 1}) for axis in range(len(start), self.ndim)]
        return self.along(axes, start)

    def astype(self, dtype: DTypeLike) -> View:
        if (dtype := np.dtype(dtype)) == self.dtype:
            return self
        if self.dtype.kind == "f" and dtype.kind in "iu":  # NaN has no defined result
            raise Unsupported
        return apply("cast", self, dtype=dtype)

    def __add__(self, other: Any) -> View:
        return apply("add", self, other)

    def __sub__(self, other: Any) -> View:
        return apply("subtract", self, other)

    def __rsub__(self, other: Any) -> View:
        return apply("subtract", other, self)

    def __mul__(self, other: Any) -> View:
        return apply("multiply", self, other)

    def __truediv__(self, other: Any) -> View:
        return apply("divide", self, other)

    def __rtruediv__(self, other: Any) -> View:
        return apply("divide", other, self)

    def __neg__(self) -> View:
        return apply("negative", self)

    def __lt__(self, other: Any) -> View:
        return apply("less", self, other, dtype=BOOL)

    def __gt__(self, other: Any) -> View:
        return apply("less", other, self, dtype=BOOL)

    def equals(self, other: Any) -> View:
        return apply("equal", self, other, dtype=BOOL)

    def __or__(self, other: View) -> View:
        return apply("or", self, other)

    def __and__(self, other: View) -> View:
        return apply("and", self, other)

    def __invert__(self) -> View:
        return apply("not", self)


def regrouped(steps: ArrayLike, old: Shape, new: Shape) -> Matrix | None:
    """The step along each axis after a reshape, given those before. None if there is no such."""
    steps = np.asarray(steps, np.int64)
    result = np.zeros((len(new), *steps.shape[1:]), np.int64)
    remaining = [(n, step) for n, step in zip(old, steps, strict=True) if n != 1]
    length = 1
    for axis in reversed([axis for axis, n in enumerate(new) if n != 1]):
        if length == 1:
            length, step = remaining.pop()
        while length % new[axis]:
            n, outer = remaining.pop()
            if (outer != step * length).any():
                return None
            length *= n
        result[axis], step, length = step, step * new[axis], length // new[axis]
    return result


def make(kind: str, shape: Shape, dtype: np.dtype[Any], args: list[View], how: Any = None) -> View:
    """A new value, or the one that has already been made in just this way."""
    known = next((x.base.users for x in args if x.base.kind != "literal"), {})
    key = kind, shape, dtype, how, *(x.key for x in args)
    if key not in known:
        known[key] = Value(kind, shape, dtype, args, how)
    return known[key].whole


def literal(number: Any, dtype: DTypeLike) -> View:
    with np.errstate(over="ignore"):
        return Value("literal", (), np.dtype(dtype), how=np.array(number, dtype).tobytes()).whole


def constant(array: NDArray[Any]) -> View:
    if is_native(array.dtype) and array.size:
        bits = array.view(f"u{array.itemsize}")
        if (bits == bits.flat[0]).all():
            return literal(array.flat[0], array.dtype).broadcast(array.shape)
    return Value("constant", array.shape, array.dtype, how=array.copy("K")).whole


def is_native(dtype: np.dtype[Any]) -> bool:
    """Whether kernels can work on it."""
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fd")


def _unmerged(x: View) -> list[Shape] | None:
    """If `x` is a reshape that only ran axes together, the axes that make up each of its own."""
    if x.base.kind != "reshape" or not x.is_whole:
        return None
    fine, groups = list(x.base.args[0].shape), []
    for n in x.shape:
        group: Shape = ()
        while math.prod(group) < n:
            group += (fine.pop(0),)
        if math.prod(group) != n:
            return None
        groups.append(group)
    return groups


def apply(name: str, *operands: Any, dtype: np.dtype[Any] | None = None) -> View:
    """A map. Numbers take the dtype of the last view, and so by default does the result."""
    like = [x for x in operands if isinstance(x, View)][-1].dtype
    views = [x if isinstance(x, View) else literal(x, like) for x in operands]
    shape = np.broadcast_shapes(*(x.shape for x in views))
    # Working on the axes as they were before a reshape lets this fuse with what came before it.
    merged = [x for x in views if x.shape == shape and _unmerged(x)]
    fine = merged[0].base.args[0].shape if merged else shape
    args = [x.broadcast(shape).reshape(fine) for x in views]
    return make("map", fine, like if dtype is None else dtype, args, name).reshape(shape)


def where(condition: View, x: Any, y: Any) -> View:
    return apply("where", condition, x, y)


def reduce(name: str, x: View, axes: Sequence[int]) -> View:
    """`x` combined along `axes`, which are kept with length 1."""
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    if shape == x.shape:
        return x
    if groups := _unmerged(x):
        x = x.base.args[0]
        owners = [axis for axis, group in enumerate(groups) for _ in group]
        axes = [fine for fine, owner in enumerate(owners) if owner in axes]
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    x = x.transpose([*kept, *axes])
    return make("reduce", x.shape[: len(kept)], x.dtype, [x], name).reshape(shape)


def product(a: View, b: View, kept: int) -> View:
    """The sum of `a * b` along all axes but the first `kept`."""
    shape = np.broadcast_shapes(a.shape, b.shape)
    if math.prod(shape[kept:]) == 1 or not kept:  # as a map, it fuses with what came before
        return reduce("add", a * b, range(kept, len(shape))).reshape(shape[:kept])
    return make("product", shape[:kept], a.dtype, [a.broadcast(shape), b.broadcast(shape)])


def take(x: View, indices: Sequence[View]) -> View:
    return make("take", indices[0].shape, x.dtype, [x, *indices]) if indices else x


def canvas(shape: Shape, dtype: np.dtype[Any], fill: View | None = None) -> View:
    """An array to `write` into."""
    target = Value("assemble", shape, dtype, [], how=[]).whole
    if fill is not None:
        write(target, fill)
    return target


def write(target: View, source: View, adds: bool = False, indices: Sequence[View] = ()) -> None:
    source = source.astype(target.dtype).broadcast(target.shape[: target.ndim - len(indices)])
    value = target.base
    if source.size:
        value.how.append(Part(target, source, adds, indices))
        value.args += [source, *indices]
        value.serial = next(_serials)  # it comes after all that it is made from
