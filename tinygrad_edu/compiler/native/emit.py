"""Stage 8, emit: write a kernel as an LLVM function on explicit vectors.

The body is written out once for each point of a tile. A load that two points share is written
once, and that alone turns a product into the usual register-blocked loop.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tinygrad_edu.compiler.native.assembler import Assembler, Index, Vector, unzipped
from tinygrad_edu.compiler.native.elementary import FUNCTIONS, cast, identity, multiply_add
from tinygrad_edu.compiler.native.kernel import NEAR, Kernel
from tinygrad_edu.compiler.native.nests import WRITES, Line
from tinygrad_edu.compiler.native.pointers import Pointer

# Where CPython keeps the address of a list's items, and NumPy that of an array's data.
_ITEMS, _DATA = object.__basicsize__ + 8, object.__basicsize__
_BYTE = np.dtype(np.uint8)

Starts: TypeAlias = dict[int, Index]  # for each loop that has been entered, where the tile starts
Sums: TypeAlias = list[Vector]


class Point(NamedTuple):
    """A place in a tile, and how many lanes of the vector there lie inside the array."""

    offsets: dict[int, int]
    valid: int


class Emitter:
    """Writes the body of `void kernel(arrays, places, begin, end)` into `code`."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.code, self.last = kernel, Assembler(), kernel.body[-1]
        self.bases = [self._base(access) for access in range(len(kernel.strides))]
        self.invariant: dict[int, Vector] = {}  # the lines that need no loop
        for i, line in enumerate(kernel.body):
            moves = line.name == "load" and any(kernel.strides[line.detail])
            if not (moves or line.name in WRITES) and all(x in self.invariant for x in line.args):
                self.invariant[i] = self._line(line, self.invariant, {}, Point({}, kernel.lanes))
        self.code.loop("%begin", "%end", lambda trip, _: self._shared_loops(trip), [])

    def _base(self, access: int) -> Pointer:
        """`places` has two numbers for each access: which of the `arrays`, and how far into it."""

        def load(kind: str, base: str, step: str, count: Index) -> str:
            address = self.code.value(f"getelementptr {step}, ptr {base}, i64 {count}")
            return self.code.value(f"load {kind}, ptr {address}")

        slot, offset = (load("i64", "%places", "i64", 2 * access + i) for i in (0, 1))
        array = load("ptr", load("ptr", "%arrays", "i8", _ITEMS), "ptr", slot)
        return Pointer(self.code, load("ptr", array, "i8", _DATA), _BYTE).moved(offset)

    # Loops

    def _shared_loops(self, trip: Index) -> Sums:
        starts = {}
        for axis in reversed(range(self.kernel.shared)):
            trips = self.kernel.trips(axis)
            own = self.code.value(f"urem i64 {trip}, {trips}") if axis else trip
            trip = self.code.value(f"udiv i64 {trip}, {trips}") if axis else trip
            starts[axis] = self._start(axis, own)
        return self._kept_loops(self.kernel.shared, starts)

    def _kept_loops(self, axis: int, starts: Starts) -> Sums:
        kernel = self.kernel

        def inner(trip: Index, _: Sums) -> Sums:
            return self._kept_loops(axis + 1, starts | {axis: self._start(axis, trip)})

        if axis == kernel.kept:
            lengths = {i: min(kernel.span(i), kernel.loops[i].length) for i in range(axis)}
            tile = self._reduce if self.last.name == "reduce" else self._map
            return tile(starts, self._points(lengths))
        if axis == kernel.vector and self.last.name == "add_to":  # which must not be done again
            return self._exactly(
                axis, starts, lambda at, n, _: self._map(at, self._points({axis: n})), []
            )
        return self.code.loop(0, kernel.trips(axis), inner, [])

    def _start(self, axis: int, trip: Index) -> Index:
        """The last tile is moved back to end with the loop, and so does some work again."""
        length, span = self.kernel.loops[axis].length, self.kernel.span(axis)
        if length <= span:
            return 0
        start = self.code.value(f"mul nsw i64 {trip}, {span}")
        if length % span == 0:
            return start
        earlier = self.code.intrinsic("smin.i64", "i64", f"i64 {start}", f"i64 {length - span}")
        return self.code.value(earlier)

    def _exactly(
        self, axis: int, starts: Starts, body: Callable[[Starts, int, Sums], Sums], sums: Sums
    ) -> Sums:
        """Runs `body(starts, length, sums)` on whole tiles, and then on what is left."""
        span = self.kernel.span(axis)
        trips, rest = divmod(self.kernel.loops[axis].length, span)

        def whole(trip: Index, sums: Sums) -> Sums:
            start = trip and self.code.value(f"mul nsw i64 {trip}, {span}")
            return body(starts | {axis: start}, span, sums)

        sums = self.code.loop(0, trips, whole, sums) if trips else sums
        return body(starts | {axis: trips * span}, rest, sums) if rest else sums

    def _points(self, lengths: dict[int, int]) -> list[Point]:
        vector, lanes = self.kernel.vector, self.kernel.lanes
        ranges = {axis: range(0, n, lanes if axis == vector else 1) for axis, n in lengths.items()}
        # The longer side goes outside: its loads are used up at once, the other's are held.
        axes = sorted(ranges, key=lambda axis: -len(ranges[axis]))
        points = []
        for place in itertools.product(*(ranges[axis] for axis in axes)):
            offsets = dict(zip(axes, place, strict=True))
            left = lengths[vector] - offsets[vector] if vector in lengths else lanes
            points.append(Point(offsets, min(lanes, left)))
        return points

    # Bodies

    def _map(self, starts: Starts, points: list[Point]) -> Sums:
        for point in points:
            self._evaluate(self.kernel.body, starts, point)
        return []

    def _evaluate(self, lines: Sequence[Line], starts: Starts, point: Point) -> dict[int, Vector]:
        values = dict(self.invariant)
        for i, line in enumerate(lines):
            if i not in values:
                values[i] = self._line(line, values, starts, point)
        return values

    def _line(self, line: Line, values: dict[int, Vector], starts: Starts, point: Point) -> Vector:
        dtype, args = np.dtype(line.dtype), [values[i] for i in line.args]
        if line.name == "literal":
            number = np.frombuffer(line.detail, dtype)[0]
            return self.code.constant(number, dtype, self.kernel.lanes)
        if line.name not in ("load", *WRITES):
            return cast(args[0], dtype) if line.name == "cast" else FUNCTIONS[line.name](*args)
        corner = self._corner(line, starts)
        corner = corner.moved(args[-1].element(0)) if line.is_indexed else corner
        if line.name == "load":
            return self._load(line, corner, point)
        if line.name == "add_to":
            args[0] = FUNCTIONS["add"](self._load(line, corner, point), args[0])
        stride = self.kernel.strides[line.detail][self.kernel.vector]
        corner.moved(self._offset(line, point)).store(args[0], point.valid, stride)
        return args[0]

    def _offset(self, line: Line, point: Point) -> int:
        strides = self.kernel.strides[line.detail]
        return sum(strides[axis] * offset for axis, offset in point.offsets.items())

    def _corner(self, line: Line, starts: Starts) -> Pointer:
        """Where the tile starts in the memory that a line reads or writes."""
        dtype = _BYTE if line.dtype == "?" else np.dtype(line.dtype)
        base: Pointer = self.bases[line.detail]._replace(dtype=dtype)
        return base.moved_along(starts, self.kernel.strides[line.detail])

    def _load(self, line: Line, corner: Pointer, point: Point) -> Vector:
        kernel, strides = self.kernel, self.kernel.strides[line.detail]
        offset, how = self._offset(line, point), (kernel.lanes, point.valid, strides[kernel.vector])
        across = [i for i in point.offsets if strides[i] == 1 and kernel.loops[i].tile > 1]
        if abs(strides[kernel.vector]) > NEAR and across and self.last.name != "reduce":
            width, column = kernel.loops[across[0]].tile, point.offsets[across[0]]
            x = corner.moved(offset - column).load_column(*how, width, column)
        else:
            x = corner.moved(offset).load(*how)
        return cast(x, np.dtype(bool)) if line.dtype == "?" else x

    # Reductions

    def _reduce(self, starts: Starts, points: list[Point]) -> Sums:
        kernel, dtype = self.kernel, np.dtype(self.last.dtype)

        def loops(starts: Starts, lengths: dict[int, int], sums: Sums) -> Sums:
            if (axis := kernel.kept + len(lengths)) == len(kernel.loops):
                return self._accumulate(starts, self._points(lengths), points, sums)
            return self._exactly(
                axis, starts, lambda at, n, sums: loops(at, lengths | {axis: n}, sums), sums
            )

        copies = math.prod(loop.tile for loop in kernel.loops if loop.reduces)
        nothing = self.code.constant(identity(kernel.combine, dtype), dtype, kernel.lanes)
        sums = loops(starts, {}, [nothing] * (copies * len(points)))
        while len(sums) > len(points):
            half = len(sums) // 2
            sums = list(map(FUNCTIONS[kernel.combine], sums[:half], sums[half:]))
        if kernel.vector < kernel.kept:
            for total, point in zip(sums, points, strict=True):
                self._line(self.last._replace(args=(0,)), {0: total}, starts, point)
        else:
            self._store_totals(sums, starts, points)
        return []

    def _accumulate(
        self, starts: Starts, terms: list[Point], points: list[Point], sums: Sums
    ) -> Sums:
        kernel, sums = self.kernel, list(sums)
        for access, offsets, strides in kernel.prefetches:
            for offset in offsets:
                self.bases[access].moved_along(starts, strides).moved(offset).prefetch()
        combine: Any = multiply_add if len(self.last.args) == 2 else FUNCTIONS[kernel.combine]
        for i, (term, result) in enumerate(itertools.product(terms, points)):
            point = Point(result.offsets | term.offsets, min(result.valid, term.valid))
            values = self._evaluate(kernel.body[:-1], starts, point)
            new = combine(*(values[arg] for arg in self.last.args), sums[i])
            if term.valid < kernel.lanes:
                new = self.code.mask(kernel.lanes, term.valid).choose(new, sums[i])
            sums[i] = new
        return sums

    def _store_totals(self, sums: Sums, starts: Starts, points: list[Point]) -> None:
        """Combines the lanes of each vector. Doing many at once fills every lane with work."""
        lanes, offsets = self.kernel.lanes, [self._offset(self.last, x) for x in points]
        order = sorted(range(len(points)), key=offsets.__getitem__)
        sums = [sums[i] for i in order]
        for _ in range(lanes.bit_length() - 1):
            sums = list(map(FUNCTIONS[self.kernel.combine], *unzipped(sums)))

        def run_of(n: int) -> tuple[int, int]:
            return n // lanes, offsets[order[n]] - n  # one vector, and adjacent in memory

        for (vector, _), group in itertools.groupby(range(len(order)), run_of):
            run = list(group)
            totals = sums[vector].shuffle(None, [n % lanes for n in run])
            self._corner(self.last, starts).moved(offsets[order[run[0]]]).store(totals, len(run))


def emit(kernels: Sequence[Kernel], vector_bytes: int) -> str:
    """A module in which `kernel0`, `kernel1`, ... each do the shared trips from begin to end."""
    functions: list[str] = []
    declarations: dict[str, None] = {}
    for i, kernel in enumerate(kernels):
        code = Emitter(kernel).code
        head = f"define void @kernel{i}(ptr %arrays, ptr %places, i64 %begin, i64 %end) #0 {{"
        functions.append("\n".join([head, *code.lines, "  ret void", "}\n"]))
        declarations |= code.declarations
    width = f'"min-legal-vector-width"="{8 * vector_bytes}"'
    return "\n".join([*functions, *declarations, f"attributes #0 = {{ nounwind {width} }}\n"])
