"""Stage 7, schedule: lay each stored value out in memory, and make the loop nests that fill it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinygrad_edu.compiler.native import products
from tinygrad_edu.compiler.native.blocks import in_blocks
from tinygrad_edu.compiler.native.fuse import Fusion
from tinygrad_edu.compiler.native.host import Host
from tinygrad_edu.compiler.native.nests import (
    Access,
    Buffer,
    Call,
    Line,
    Nest,
    Task,
    dense,
    order_of,
)
from tinygrad_edu.compiler.native.values import BOOL, Value, View, regrouped


class Schedule:
    """`memory` says where each stored value lies. It must be told of the inputs."""

    def __init__(self, host: Host, fusion: Fusion, refusals: NDArray[np.bool_]) -> None:
        self.host, self.fusion = host, fusion
        self.tasks: list[Task] = []
        self.memory: dict[Value, Access] = {}
        self._wanted: dict[Value, Access] = {}  # the output that a value can be written straight to
        self._refusals = (Access(Buffer(1, BOOL, refusals), i, ()) for i in range(len(refusals)))
        self._packed: dict[Any, Access] = {}

    def compute(self, values: list[Value], outputs: list[tuple[View, Access]]) -> list[Task]:
        """The tasks that compute `values` in order, and leave each output in its place."""
        for view, target in outputs:
            self._want(view, target)
        for value in values:
            if value.kind not in ("input", "literal") and value not in self.fusion.fused:
                self.memory[value] = getattr(self, f"_{value.kind}")(value)
        for view, target in outputs:
            if self._access(view).buffer is not target.buffer:
                self._copy(view, target)
        return self.tasks

    def _want(self, view: View, target: Access) -> None:
        """An output that only reorders the axes of a value needs no copy."""
        if view.is_whole:
            self._wanted.setdefault(view.base, target)
            if view.base.kind == "reshape":
                [source] = view.base.args
                if (strides := regrouped(target.strides, view.shape, source.shape)) is not None:
                    self._want(source, target._replace(strides=tuple(strides.tolist())))
        elif view.is_permutation:
            moving = np.array(target.strides, np.int64) * np.greater(view.shape, 1)
            strides = moving @ view.matrix[:-1]
            self._want(view.base.whole, target._replace(strides=tuple(strides.tolist())))

    def _access(self, view: View) -> Access:
        if view.base not in self.memory:  # a literal that is needed in memory
            array = np.frombuffer(view.base.how, view.dtype)
            self.memory[view.base] = Access(Buffer(1, view.dtype, array), 0, ())
        return self.memory[view.base].seen_by(view)

    # Loop bodies

    def _compute(self, nest: Nest, view: View, done: dict[Any, int]) -> int:
        """Adds the lines that give an element of `view`, and returns the number of the last."""
        value, key = view.base, view.key
        if key not in done:
            if value.kind == "literal":
                done[key] = nest.add(Line("literal", value.dtype.char, (), value.how))
            elif value in self.memory:
                done[key] = nest.touch("load", self._access(view))
            else:
                args = tuple(self._compute(nest, x.through(view), done) for x in value.args)
                nest.computes.append(value)
                done[key] = nest.add(Line(value.how, value.dtype.char, args))
        return done[key]

    def _offset(self, nest: Nest, x: View, access: Access, indices: Sequence[View]) -> list[int]:
        """The line for how far `indices` move along the last axes of `x`, if there are any."""

        def line(name: str, first: int, number: int) -> int:
            literal = nest.add(Line("literal", "q", (), np.int64(number).tobytes()))
            return nest.add(Line(name, "q", (first, literal)))

        total: list[int] = []
        for axis, index in enumerate(indices, x.ndim - len(indices)):
            # A failed check stops the program only later, so stay inside the array.
            below_end = line("minimum", self._compute(nest, index, {}), x.shape[axis] - 1)
            term = line("multiply", line("maximum", below_end, 0), access.strides[axis])
            total = [nest.add(Line("add", "q", (term, *total))) if total else term]
        return total

    def _run(self, nest: Nest, order: Sequence[int]) -> None:
        for part in in_blocks(nest.collapsed(order), self.host):
            last = self.tasks[-1] if self.tasks else None
            if not isinstance(last, Nest):
                self.tasks.append(part)
            elif not last.absorb(part):
                # A single number goes in front if it can, or it would part two nests that merge.
                goes_first = last.shape and not part.shape and not last.conflicts_with(part)
                self.tasks.insert(len(self.tasks) - bool(goes_first), part)

    def _allocate(self, value: Value, order: Sequence[int]) -> Access:
        order = [axis for axis in order if axis < len(value.shape)]
        return self._wanted.get(value) or dense(value.shape, value.dtype, order)

    def _copy(self, view: View, target: Access, *computes: Value) -> Access:
        nest = Nest(view.shape, computes=[*computes])
        nest.touch("store", target, self._compute(nest, view, {}))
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
        target = next(self._refusals) if value.kind == "check" else self._allocate(value, order)
        nest.touch("reduce", target, result)
        self._run(nest, order)
        return target

    _check = _reduce

    def _product(self, value: Value) -> Access:
        shape, kept = value.args[0].shape, len(value.shape)
        wanted = self._wanted.get(value)
        usual = order_of(wanted.strides) if wanted else range(kept)
        inner = next((axis for axis in reversed(usual) if shape[axis] > 1), None)
        vector = value.inner
        if vector is None:
            vector = products.vector_axis(value, [*map(self._access, value.args)], inner, self.host)

        order = sorted(usual, key=lambda axis: axis == vector)
        fits = vector >= kept or vector == inner
        target = wanted if wanted and fits else dense(value.shape, value.dtype, order)
        nest = Nest(shape, reduced=len(shape) - kept, combine="add", computes=[value])
        factors = [nest.touch("load", self._factor(x, vector)) for x in value.args]
        nest.touch("reduce", target, *factors)
        reduced = [axis for axis in order_of(nest.largest_read().strides) if axis >= kept]
        self._run(nest, order + sorted(reduced, key=lambda axis: axis == vector))
        return target

    def _factor(self, view: View, vector: int) -> Access:
        """Where a product reads an operand: in its own memory, or in a copy that suits better."""
        access = self._access(view)
        if (axis := products.axis_to_pack(view, access, vector, self.host)) is None:
            return access
        steps = view.matrix[axis].tolist()
        is_an_axis = sorted(steps) == [0] * (len(steps) - 1) + [1]
        if is_an_axis and access.reach(view.shape) >= view.base.size:
            return self._pack(view.base.whole, steps.index(1)).seen_by(view)
        unrepeated = view[tuple(slice(None if stride else 1) for stride in access.strides)]
        packed = self._pack(unrepeated, axis)
        strides = zip(access.strides, packed.strides, strict=True)
        return packed._replace(strides=tuple(new if old else 0 for old, new in strides))

    def _pack(self, view: View, inner: int) -> Access:
        if (key := (view.key, inner)) not in self._packed:
            layout = products.packed_layout(view, self._access(view), inner)
            self._packed[key] = self._copy(view, layout)
        return self._packed[key]

    def _take(self, value: Value) -> Access:
        x, *indices = value.args
        nest, source = Nest(value.shape, computes=[value]), self._access(x)
        result = nest.touch("load", source, *self._offset(nest, x, source, indices))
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
            args += self._offset(nest, part.target, target, part.indices)
            nest.touch("add_to" if part.adds else "store", target, *args)
            self._run(nest, order_of(target.strides[: len(nest.shape)]))
        return whole

    def _overwrite(self, value: Value) -> Access:
        old, new = value.args
        if value in self.fusion.in_place:
            whole = self._access(old)
        else:
            whole = self._copy(old, self._allocate(value, range(old.ndim)), value)
        self._copy(new, whole.seen_by(value.how), value)
        return whole

    def _reshape(self, value: Value) -> Access:
        [x] = value.args
        source = self._access(x)
        strides = regrouped(source.strides, x.shape, value.shape)
        if strides is None:
            copied = self._copy(x, dense(x.shape, x.dtype))
            return copied._replace(strides=dense(value.shape, value.dtype).strides)
        return source._replace(strides=tuple(strides.tolist()))

    def _call(self, value: Value) -> Access:
        operands = [self._for_numpy(x) for x in value.args]
        alike = [self._access(x).strides for x in value.args if x.shape == value.shape]
        target = self._allocate(value, order_of(alike[0]) if alike else range(len(value.shape)))
        self.tasks.append(Call(value, [*operands, target]))
        return target

    def _for_numpy(self, view: View) -> Access:
        """NumPy can make a view of an input or output only from its first element on."""
        access = self._access(view)
        if access.offset and isinstance(access.buffer.home, int):
            return self._copy(view, dense(view.shape, view.dtype))
        return access
