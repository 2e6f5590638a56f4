"""Moving vectors between registers and memory, however their elements lie there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_edu.compiler.native.assembler import Assembler, Vector, element_type, unzipped
from tinygrad_edu.compiler.native.kernel import NEAR


class Pointer(NamedTuple):
    """The address of an element. Only the first `valid` lanes of a vector are read or written."""

    code: Assembler
    name: str
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def moved(self, count: int | str) -> Pointer:
        if not count:
            return self
        name = self.code.value(f"getelementptr {element_type(self.dtype)}, {self}, i64 {count}")
        return self._replace(name=name)

    def moved_along(self, starts: dict[int, int | str], strides: Sequence[int]) -> Pointer:
        pointer = self
        for axis, start in sorted(starts.items()):
            if start and strides[axis]:
                pointer = pointer.moved(self.code.value(f"mul nsw i64 {start}, {strides[axis]}"))
        return pointer

    def prefetch(self) -> None:
        hints = "i32 0", "i32 2", "i32 1"  # to be read, into the second level, as data
        self.code.do(self.code.intrinsic("prefetch.p0", "void", self, *hints))

    def load(self, lanes: int, valid: int, stride: int = 1) -> Vector:
        x = Vector(self.code, "zeroinitializer", self.dtype, lanes)
        if stride == 1 and valid == lanes:
            return x.then(f"load {x.type}, {self}, align 1")
        if stride == 1:
            arguments = self, "i32 1", self.code.mask(lanes, valid), x
            return x.then(self.code.intrinsic(f"masked.load.{x.suffix}.p0", x.type, *arguments))
        if 0 < abs(stride) <= NEAR and valid == lanes:
            first, length = min(0, (lanes - 1) * stride), (lanes - 1) * abs(stride) + 1
            run = self.moved(first).load(length, length)
            return run.shuffle(None, [lane * stride - first for lane in range(lanes)])
        kind = element_type(self.dtype)
        for lane in range(valid if stride else 1):
            element = self.code.value(f"load {kind}, {self.moved(lane * stride)}, align 1")
            x = x.then(f"insertelement {x}, {kind} {element}, i32 {lane}")
        return x if stride else x.shuffle(None, [0] * lanes)

    def load_column(self, lanes: int, valid: int, stride: int, width: int, column: int) -> Vector:
        """From a short row for each lane. The other columns share the loads and some shuffles."""
        rows = [self.moved(lane * stride).load(width, width) for lane in range(valid)]
        rows += [rows[0].like("zeroinitializer")] * (lanes - valid)
        while rows[0].lanes < lanes:
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [a.shuffle(b, range(2 * a.lanes)) for a, b in pairs]
        for bit in range(width.bit_length() - 1):
            rows = unzipped(rows)[column >> bit & 1]
        return rows[0]

    def store(self, x: Vector, valid: int, stride: int = 1) -> None:
        x = x.convert("zext", self.dtype) if x.dtype.kind == "b" else x
        if stride == 1 and valid == x.lanes:
            self.code.do(f"store {x}, {self}, align 1")
        elif stride == 1:
            arguments = x, self, "i32 1", self.code.mask(x.lanes, valid)
            self.code.do(self.code.intrinsic(f"masked.store.{x.suffix}.p0", "void", *arguments))
        else:
            for lane in range(valid):
                element = f"{element_type(x.dtype)} {x.element(lane)}"
                self.code.do(f"store {element}, {self.moved(lane * stride)}, align 1")
