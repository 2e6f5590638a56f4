"""Stage 6, schedule: lay each stored value out in memory, and make the loop nests that fill it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_edu.compiler.native import tiling
from tinygrad_edu.compiler.native.host import Host
from tinygrad_edu.compiler.native.nests import Access, Buffer, Line, Nest, dense, order_of
from tinygrad_edu.compiler.native.values import BOOL, Value, View, is_native, regrouped


class Call(NamedTuple):
    """A value that NumPy computes, or copies if it has no step."""

    value: Value | None
    operands: list[tuple[View, Access]]
    result: Access


class Schedule:
    """`tasks` compute the values that have been `add`ed, in order."""

    def __init__(self, host: Host, fused: set[Value]) -> None:
        self.host, self.fused = host, fused
        self.tasks: list[Nest | Call] = []
        self.status = Access(Buffer(1, BOOL, "status"), 0, ())
        self.memory: dict[Value, Access] = {}
        self.wanted: dict[Value, Access] = {}  # the output array that a value may be written to
        self._packed: dict[Any, Access] = {}

    def access(self, view: View) -> Access:
        if view.base not in self.memory:  # a literal that is needed in memory
            array = np.frombuffer(view.base.how, view.dtype)
            self.memory[view.base] = Access(Buffer(1, view.dtype, array), 0, ())
        return self.memory[view.base].seen_by(view)

    def add(self, value: Value) -> None:
        if value.kind != "literal" and value not in self.fused and value not in self.memory:
            self.memory[value] = getattr(self, f"_{value.kind}")(value)

    # Loop bodies

    def _compute(self, nest: Nest, view: View, done: dict[Any, int]) -> int:
        """Adds the lines that give an element of `view`, and returns the number of the last."""
        value, key = view.base, view.key
        if key not in done:
            if value.kind == "literal":
                done[key] = nest.add(Line("literal", value.dtype.char, (), value.how))
            elif value in self.memory:
                done[key] = nest.touch("load", self.access(view))
            else:
                args = tuple(self._compute(nest, x.through(view), done) for x in value.args)
                nest.computes.append(value)
                done[key] = nest.add(Line(value.how, value.dtype.char, args))
        return done[key]

    def _offset(
        self, nest: Nest, access: Access, indices: Sequence[View], lengths: Any
    ) -> list[int]:
        """The line for how far `indices` move along the last axes of `access`, if there are any."""

        def number(n: int) -> int:
            return nest.add(Line("literal", "q", (), np.int64(n).tobytes()))

        total: list[int] = []
        for index, stride, n in zip(
            indices[::-1], access.strides[::-1], lengths[::-1], strict=False
        ):
            # They have been checked, but another thread could have changed them since.
            safe = nest.add(Line("minimum", "q", (self._compute(nest, index, {}), number(n - 1))))
            safe = nest.add(Line("maximum", "q", (safe, number(0))))
            term = nest.add(Line("multiply", "q", (safe, number(stride))))
            total = [nest.add(Line("add", "q", (term, *total))) if total else term]
        return total

    def _run(self, nest: Nest, order: Sequence[int]) -> None:
        for part in tiling.in_blocks(nest.collapsed(order), self.host):
            last = self.tasks[-1] if self.tasks else None
            if not (isinstance(last, Nest) and last.absorb(part)):
                self.tasks.append(part)

    def _allocate(self, value: Value, order: Sequence[int]) -> Access:
        order = [axis for axis in order if axis < len(value.shape)]
        return self.wanted.get(value) or dense(value.shape, value.dtype, order)

    def copy(self, view: View, target: Access, adds: bool = False) -> Access:
        if not (view.size and is_native(view.dtype)):
            self.tasks.append(Call(None, [(view, self.access(view))], target))
            return target
        nest = Nest(view.shape, computes=[view.base] * (view.base not in self.memory))
        nest.touch("add_to" if adds else "store", target, self._compute(nest, view, {}))
        self._run(nest, order_of(target.strides))
        return target

    # One method for each kind of value

    def _constant(self, value: Value) -> Access:
        strides = tuple(stride // value.dtype.itemsize for stride in value.how.strides)
        return Access(Buffer(value.how.size, value.dtype, value.how), 0, strides)

    def _map(self, value: Value) -> Access:
        nest = Nest(value.shape)
        result = self._compute(nest, value.whole, {})
        target = self._allocate(value, order_of(nest.largest_read().strides))
        nest.touch("store", target, result)
        self._run(nest, order_of(target.strides))
        return target

    def _reduce(self, value: Value) -> Access:
        [x] = value.args
        combine = "or" if value.kind == "check" else value.how
        nest = Nest(x.shape, reduced=x.ndim - len(value.shape), combine=combine, computes=[value])
        result = self._compute(nest, x, {})
        order = order_of(nest.largest_read().strides)
        target = self.status if value.kind == "check" else self._allocate(value, order)
        nest.touch("reduce", target, result)
        self._run(nest, order)
        return target

    _check = _reduce

    def _product(self, value: Value) -> Access:
        shape, kept = value.args[0].shape, len(value.shape)
        wanted = self.wanted.get(value)
        usual = order_of(wanted.strides) if wanted else range(kept)
        inner = [axis for axis in usual if shape[axis] > 1][-1:]
        operands = [self.access(x) for x in value.args]
        vector = value.inner
        if vector is None:
            vector = tiling.vector_axis(shape, kept, operands, inner, self.host)
        operands = [self._contiguous_along(x, vector) for x in value.args]

        order = sorted(usual, key=lambda axis: axis == vector)
        fits = vector >= kept or [vector] == inner
        target = wanted if wanted and fits else dense(value.shape, value.dtype, order)
        nest = Nest(shape, reduced=len(shape) - kept, combine="add", computes=[value])
        nest.touch("reduce", target, *(nest.touch("load", x) for x in operands))
        reduced = [a for a in order_of(nest.largest_read().strides) if a >= kept]
        self._run(nest, order + sorted(reduced, key=lambda axis: axis == vector))
        return target

    def _contiguous_along(self, view: View, axis: int) -> Access:
        """An operand's access, after a copy if that makes its elements along `axis` adjacent."""
        access = self.access(view)
        if access.strides[axis] in (0, 1):
            return access
        steps = view.matrix[axis].tolist()
        is_an_axis = sorted(steps) == [0] * (len(steps) - 1) + [1]
        if is_an_axis and access.reach(view.shape) >= math.prod(view.base.shape):
            return self._pack(view.base.whole, steps.index(1)).seen_by(view)
        packed = self._pack(view[tuple(slice(None if s else 1) for s in access.strides)], axis)
        strides = zip(access.strides, packed.strides, strict=True)
        return packed._replace(strides=tuple(old and new for old, new in strides))

    def _pack(self, view: View, inner: int) -> Access:
        if (key := (view.key, inner)) not in self._packed:
            order = sorted(order_of(self.access(view).strides), key=lambda axis: axis == inner)
            self._packed[key] = self.copy(view, dense(view.shape, view.dtype, order))
        return self._packed[key]

    def _take(self, value: Value) -> Access:
        x, *indices = value.args
        nest, source = Nest(value.shape, computes=[value]), self.access(x)
        result = nest.touch("load", source, *self._offset(nest, source, indices, x.shape))
        target = self._allocate(value, range(len(value.shape)))
        nest.touch("store", target, result)
        self._run(nest, order_of(target.strides))
        return target

    def _assemble(self, value: Value) -> Access:
        order = sorted(range(len(value.shape)), key=lambda axis: axis == value.inner)
        whole = self._allocate(value, order)
        for part in value.how:
            nest, target = Nest(part.source.shape, computes=[value]), whole.seen_by(part.target)
            args = [self._compute(nest, part.source, {})]
            args += self._offset(nest, target, part.indices, part.target.shape)
            nest.touch("add_to" if part.adds else "store", target, *args)
            self._run(nest, order_of(target.strides[: len(nest.shape)]))
        return whole

    def _reshape(self, value: Value) -> Access:
        [x] = value.args
        source = self.access(x)
        strides = regrouped(np.array(source.strides), x.shape, value.shape)
        if strides is None:
            copied = self.copy(x, dense(x.shape, x.dtype))
            return copied._replace(strides=dense(value.shape, value.dtype).strides)
        return source._replace(strides=tuple(strides.tolist()))

    def _call(self, value: Value) -> Access:
        operands = [(x, self._for_numpy(x)) for x in value.args]
        target = self._allocate(value, range(len(value.shape)))
        self.tasks.append(Call(value, operands, target))
        return target

    def _for_numpy(self, view: View) -> Access:
        """NumPy can be given any view of scratch memory, but only those of an array that start it."""
        access = self.access(view)
        if access.offset and access.buffer.role is not None:
            return self.copy(view, dense(view.shape, view.dtype))
        return access
