"""Stage 7, emit: write a kernel as an LLVM function on explicit vectors.

The body is written out once for each point of a tile. A load that two points share is written
once, and that alone turns a product into the usual register-blocked loop.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_edu.compiler.native.assembler import Assembler, Vector, element_type, unzipped
from tinygrad_edu.compiler.native.elementary import FUNCTIONS, cast, identity, multiply_add
from tinygrad_edu.compiler.native.nests import WRITES, Line
from tinygrad_edu.compiler.native.tiling import Kernel

# Where CPython keeps the address of a list's items, and NumPy that of an array's data.
ITEMS, DATA = object.__basicsize__ + 8, object.__basicsize__

Starts = dict[int, Any]
"""For each loop that has been entered, the index at which the current tile starts."""


class Point(NamedTuple):
    """A place in a tile, and how many lanes of the vector there lie inside the array."""

    offsets: dict[int, int]
    valid: int


class Emitter:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.code = kernel, Assembler()
        self.pointers = [self._pointer(i) for i in range(len(kernel.strides))]
        self.kept = [axis for axis, loop in enumerate(kernel.loops) if not loop.reduces]
        self.reduced = list(range(len(self.kept), len(kernel.loops)))
        self.invariant: dict[int, Vector] = {}
        for i, line in enumerate(kernel.body):
            moves = line.name == "load" and any(kernel.strides[line.detail])
            if not (moves or line.name in WRITES) and all(x in self.invariant for x in line.args):
                self.invariant[i] = self._line(line, self.invariant, {}, Point({}, kernel.lanes))
        self.code.loop("%begin", "%end", self._shared, [])

    def _pointer(self, i: int) -> str:
        """`places` has two numbers for each access: which of the `arrays`, and how far into it."""

        def moved(kind: str, base: str, count: Any) -> str:
            return self.code.value(f"getelementptr {kind}, ptr {base}, i64 {count}")

        def load(kind: str, address: str) -> str:
            return self.code.value(f"load {kind}, ptr {address}")

        slot, offset = (load("i64", moved("i64", "%places", 2 * i + j)) for j in (0, 1))
        array = load("ptr", moved("ptr", load("ptr", moved("i8", "%arrays", ITEMS)), slot))
        return moved("i8", load("ptr", moved("i8", array, DATA)), offset)

    # Loops

    def _start(self, axis: int, trip: Any) -> Any:
        """The last tile is moved back to end with the loop, and so does some work again."""
        length, span = self.kernel.loops[axis].length, self.kernel.span(axis)
        if length <= span:
            return 0
        start = self.code.value(f"mul nsw i64 {trip}, {span}")
        if length % span:
            last = ("i64", length - span)
            return self.code.value(self.code.intrinsic("smin.i64", "i64", ("i64", start), last))
        return start

    def _shared(self, index: str, carried: list[Vector]) -> list[Vector]:
        starts = {}
        for axis in reversed(range(self.kernel.shared)):
            trips = self.kernel.trips(axis)
            trip = self.code.value(f"urem i64 {index}, {trips}") if axis else index
            index = self.code.value(f"udiv i64 {index}, {trips}") if axis else index
            starts[axis] = self._start(axis, trip)
        return self._kept(self.kernel.shared, starts)

    def _kept(self, axis: int, starts: Starts) -> list[Vector]:
        kernel = self.kernel
        if axis == len(self.kept):
            points = self._points(
                {a: min(kernel.span(a), kernel.loops[a].length) for a in self.kept}
            )
            if kernel.body[-1].name == "reduce":
                return self._reduce(starts, points)
            return self._map(starts, points)
        if kernel.body[-1].name == "add_to" and axis == kernel.vector:  # must not be done again
            return self._exactly(
                axis, starts, lambda at, n, _: self._map(at, self._points({axis: n})), []
            )

        def body(trip: Any, carried: list[Vector]) -> list[Vector]:
            return self._kept(axis + 1, starts | {axis: self._start(axis, trip)})

        return self.code.loop(0, kernel.trips(axis), body, [])

    def _exactly(
        self, axis: int, starts: Starts, body: Callable[..., list[Vector]], carried: list[Vector]
    ) -> list[Vector]:
        """Runs `body(starts, length, carried)` on whole tiles, and then on what is left."""
        span = self.kernel.span(axis)
        trips, rest = divmod(self.kernel.loops[axis].length, span)

        def whole(trip: Any, carried: list[Vector]) -> list[Vector]:
            start = trip and self.code.value(f"mul nsw i64 {trip}, {span}")
            return body(starts | {axis: start}, span, carried)

        carried = self.code.loop(0, trips, whole, carried) if trips else carried
        return body(starts | {axis: trips * span}, rest, carried) if rest else carried

    def _points(self, lengths: dict[int, int]) -> list[Point]:
        vector, lanes = self.kernel.vector, self.kernel.lanes
        ranges = {a: range(0, n, lanes if a == vector else 1) for a, n in lengths.items()}
        # The longer side goes outside: its loads are used up at once, the other's are held.
        axes = sorted(ranges, key=lambda axis: -len(ranges[axis]))
        places = [
            dict(zip(axes, x, strict=True)) for x in itertools.product(*map(ranges.get, axes))
        ]  # type: ignore[arg-type]
        return [Point(x, min(lanes, lengths.get(vector, lanes) - x.get(vector, 0))) for x in places]

    # Bodies

    def _evaluate(self, lines: Sequence[Line], starts: Starts, point: Point) -> dict[int, Vector]:
        values = dict(self.invariant)
        for i, line in enumerate(lines):
            if i not in values:
                values[i] = self._line(line, values, starts, point)
        return values

    def _map(self, starts: Starts, points: list[Point]) -> list[Vector]:
        for point in points:
            self._evaluate(self.kernel.body, starts, point)
        return []

    def _line(self, line: Line, values: dict[int, Vector], starts: Starts, point: Point) -> Vector:
        dtype, args = np.dtype(line.dtype), [values[i] for i in line.args]
        if line.name == "literal":
            return self.code.constant(
                np.frombuffer(line.detail, dtype)[0], dtype, self.kernel.lanes
            )
        if line.name == "load":
            return self._load(line, starts, point, *args)
        if line.name in WRITES:
            result, *offset = args
            if line.name == "add_to":
                result = FUNCTIONS["add"](self._load(line, starts, point, *offset), result)
            stride = self.kernel.strides[line.detail][self.kernel.vector]
            self._store(result, self._address(line, starts, point, *offset), stride, point.valid)
            return result
        return cast(args[0], dtype) if line.name == "cast" else FUNCTIONS[line.name](*args)

    def _reduce(self, starts: Starts, points: list[Point]) -> list[Vector]:
        kernel, last = self.kernel, self.kernel.body[-1]
        combine, dtype = FUNCTIONS[kernel.combine], np.dtype(last.dtype)

        def accumulate(starts: Starts, lengths: dict[int, int], sums: list[Vector]) -> list[Vector]:
            sums = list(sums)
            pairs = itertools.product(self._points(lengths), points)
            for i, (inner, outer) in enumerate(pairs):
                point = Point(outer.offsets | inner.offsets, min(outer.valid, inner.valid))
                values = self._evaluate(kernel.body[:-1], starts, point)
                terms = [values[arg] for arg in last.args]
                new = multiply_add(*terms, sums[i]) if terms[1:] else combine(*terms, sums[i])  # type: ignore[call-arg]
                sums[i] = (
                    self._mask(inner.valid).choose(new, sums[i])
                    if inner.valid < kernel.lanes
                    else new
                )
            return sums

        def descend(axis: int, starts: Starts, lengths: Any, sums: list[Vector]) -> list[Vector]:
            if axis == len(kernel.loops):
                return accumulate(starts, lengths, sums)
            return self._exactly(
                axis, starts, lambda at, n, x: descend(axis + 1, at, lengths | {axis: n}, x), sums
            )

        copies = math.prod(kernel.loops[axis].tile for axis in self.reduced)
        zero = self.code.constant(identity(kernel.combine, dtype), dtype, kernel.lanes)
        sums = descend(len(self.kept), starts, {}, [zero] * (copies * len(points)))
        while len(sums) > len(points):
            half = len(sums) // 2
            sums = list(map(combine, sums[:half], sums[half:]))
        if kernel.vector in self.kept:
            for total, point in zip(sums, points, strict=True):
                self._line(last._replace(args=(0,)), {0: total}, starts, point)
        else:
            self._store_totals(sums, starts, points)
        return []

    def _store_totals(self, sums: list[Vector], starts: Starts, points: list[Point]) -> None:
        """Combines the lanes of each vector. Doing many at once fills every lane with work."""
        kernel, last, lanes = self.kernel, self.kernel.body[-1], self.kernel.lanes
        offsets = [self._offset(last, point) for point in points]
        order = sorted(range(len(points)), key=offsets.__getitem__)
        sums = [sums[i] for i in order]
        for _ in range(lanes.bit_length() - 1):
            sums = list(map(FUNCTIONS[kernel.combine], *unzipped(sums)))
        runs = itertools.groupby(enumerate(order), lambda x: (x[0] // lanes, offsets[x[1]] - x[0]))
        for (which, _), run in runs:
            (first, i), *rest = run
            piece = sums[which].shuffle(None, range(first % lanes, first % lanes + len(rest) + 1))
            self._store(piece, self._address(last, starts, points[i]), 1, piece.lanes)

    # Memory

    def _offset(self, line: Line, point: Point) -> int:
        strides = self.kernel.strides[line.detail]
        return sum(strides[axis] * offset for axis, offset in point.offsets.items())

    def _moved(self, address: str, dtype: Any, offset: Any) -> str:
        kind = element_type(np.dtype(dtype), in_memory=True)
        return (
            self.code.value(f"getelementptr {kind}, ptr {address}, i64 {offset}")
            if offset
            else address
        )

    def _address(
        self, line: Line, starts: Starts, point: Point, index: Vector | None = None
    ) -> str:
        address, strides = self.pointers[line.detail], self.kernel.strides[line.detail]
        for axis, start in sorted(starts.items()):
            if start and strides[axis]:
                step = self.code.value(f"mul nsw i64 {start}, {strides[axis]}")
                address = self._moved(address, line.dtype, step)
        if index is not None:
            address = self._moved(
                address, line.dtype, self.code.value(f"extractelement {index}, i32 0")
            )
        return self._moved(address, line.dtype, self._offset(line, point))

    def _mask(self, valid: int) -> Vector:
        bits = ", ".join(f"i1 {int(lane < valid)}" for lane in range(self.kernel.lanes))
        return Vector(self.code, f"<{bits}>", np.dtype(bool), self.kernel.lanes)

    def _load(
        self, line: Line, starts: Starts, point: Point, index: Vector | None = None
    ) -> Vector:
        kernel, dtype = self.kernel, np.dtype("B" if line.dtype == "?" else line.dtype)
        strides = kernel.strides[line.detail]
        stride, x = strides[kernel.vector], Vector(self.code, "poison", dtype, kernel.lanes)
        across = [a for a in point.offsets if strides[a] == 1 and kernel.loops[a].tile > 1]
        if stride not in (0, 1) and across and index is None and not self.reduced:
            x = self._load_transposed(line, starts, point, across[0], x)
        else:
            x = self._load_strided(
                self._address(line, starts, point, index), stride, point.valid, x
            )
        return cast(x, np.dtype(bool)) if line.dtype == "?" else x

    def _load_strided(self, address: str, stride: int, valid: int, x: Vector) -> Vector:
        if stride == 1 and valid == x.lanes:
            return x.then(f"load {x.type}, ptr {address}, align 1")
        if stride == 1:
            arguments = (
                ("ptr", address),
                ("i32", 1),
                _typed(self._mask(valid)),
                (x.type, "zeroinitializer"),
            )
            return x.then(self.code.intrinsic(f"masked.load.{x.suffix}.p0", x.type, *arguments))
        kind = element_type(x.dtype)
        x = x.like("zeroinitializer") if stride else x
        for lane in range(valid if stride else 1):
            place = self._moved(address, x.dtype, lane * stride)
            element = self.code.value(f"load {kind}, ptr {place}, align 1")
            x = x.then(f"insertelement {x}, {kind} {element}, i32 {lane}")
        return x if stride else x.shuffle(None, [0] * x.lanes)

    def _load_transposed(
        self, line: Line, starts: Starts, point: Point, axis: int, x: Vector
    ) -> Vector:
        """Loads a short row for each lane, and deals the rows' elements out to the tile's points."""
        width, stride = (
            self.kernel.loops[axis].tile,
            self.kernel.strides[line.detail][self.kernel.vector],
        )
        corner = self._address(line, starts, Point(point.offsets | {axis: 0}, point.valid))
        row = Vector(self.code, "zeroinitializer", x.dtype, width)
        rows = [
            self._load_strided(self._moved(corner, x.dtype, lane * stride), 1, width, row)
            if lane < point.valid
            else row
            for lane in range(x.lanes)
        ]
        while rows[0].lanes < x.lanes:
            rows = [
                a.shuffle(b, range(2 * a.lanes)) for a, b in zip(rows[::2], rows[1::2], strict=True)
            ]
        for bit in range(width.bit_length() - 1):
            rows = unzipped(rows)[point.offsets[axis] >> bit & 1]
        return rows[0]

    def _store(self, x: Vector, address: str, stride: int, valid: int) -> None:
        x = x.convert("zext", np.uint8) if x.dtype.kind == "b" else x
        if stride == 1 and valid == x.lanes:
            self.code.do(f"store {x}, ptr {address}, align 1")
        elif stride == 1:
            arguments = _typed(x), ("ptr", address), ("i32", 1), _typed(self._mask(valid))
            self.code.do(self.code.intrinsic(f"masked.store.{x.suffix}.p0", "void", *arguments))
        else:
            for lane in range(valid):
                element = self.code.value(f"extractelement {x}, i32 {lane}")
                place = self._moved(address, x.dtype, lane * stride)
                self.code.do(f"store {element_type(x.dtype)} {element}, ptr {place}, align 1")


def _typed(x: Vector) -> tuple[str, str]:
    return x.type, x.name


def emit(kernels: Sequence[Kernel], vector_bytes: int) -> str:
    """A module in which `kernel0`, `kernel1`, ... each do the shared trips from begin to end."""
    functions, declarations = [], {}
    for i, kernel in enumerate(kernels):
        code = Emitter(kernel).code
        head = f"define void @kernel{i}(ptr %arrays, ptr %places, i64 %begin, i64 %end) #0 {{"
        functions.append("\n".join([head, *code.lines, "  ret void", "}\n"]))
        declarations |= code.declarations
    width = f'"min-legal-vector-width"="{8 * vector_bytes}"'
    return "\n".join([*functions, *declarations, f"attributes #0 = {{ nounwind {width} }}\n"])
