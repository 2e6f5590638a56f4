"""Writing LLVM IR as text: one function, with vectors that take Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

Index: TypeAlias = int | str  # a number, or the name of an i64


def element_type(dtype: np.dtype[Any]) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


class Assembler:
    """An instruction that is asked for twice is written once, wherever the first still holds."""

    def __init__(self) -> None:
        self.lines: list[str] = ["entry:"]
        self.declarations: dict[str, None] = {}
        self._block = "entry"
        self._known: dict[str, str] = {}

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def value(self, instruction: str) -> str:
        if instruction not in self._known:
            self._known[instruction] = name = f"%v{len(self.lines)}"
            self.do(f"{name} = {instruction}")
        return self._known[instruction]

    def intrinsic(self, name: str, result: str, *arguments: object) -> str:
        """The instruction that calls it. Each argument prints as its type and then its value."""
        texts = list(map(str, arguments))
        types = [
            text[: text.index(">") + 1] if text[0] == "<" else text.split()[0] for text in texts
        ]
        self.declarations[f"declare {result} @llvm.{name}({', '.join(types)})"] = None
        return f"call {result} @llvm.{name}({', '.join(texts)})"

    def mask(self, lanes: int, valid: int) -> Vector:
        bits = ", ".join(f"i1 {int(lane < valid)}" for lane in range(lanes))
        return Vector(self, f"<{bits}>", np.dtype(bool), lanes)

    def constant(self, number: Any, dtype: Any, lanes: int) -> Vector:
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            text = f"0x{np.float64(dtype.type(number)).view(np.uint64):016X}"
        else:
            text = str(int(number))
        return Vector(self, f"splat ({element_type(dtype)} {text})", dtype, lanes)

    def loop(
        self,
        start: Index,
        stop: Index,
        body: Callable[[Index, list[Vector]], list[Vector]],
        carried: list[Vector],
    ) -> list[Vector]:
        """`for i in range(start, stop): carried = body(i, carried)`, for at least one `i`."""
        if (start, stop) == (0, 1):
            return body(0, carried)
        known, before, at = dict(self._known), self._block, len(self.lines) + 2
        self._block = label = f"loop{at}"
        self.do(f"br label %{label}")
        self.lines += [f"{label}:", *[""] * (len(carried) + 1)]
        inside = [x.like(f"%v{at + 1 + i}") for i, x in enumerate(carried)]
        after = body(f"%v{at}", inside)
        following = self.value(f"add nsw i64 %v{at}, 1")
        more = self.value(f"icmp slt i64 {following}, {stop}")
        edges = [("i64", start, following)]
        edges += [(x.type, x.name, y.name) for x, y in zip(carried, after, strict=True)]
        for i, (kind, first, later) in enumerate(edges, at):
            self.lines[i] = f"  %v{i} = phi {kind} [{first}, %{before}], [{later}, %{self._block}]"
        self.do(f"br i1 {more}, label %{label}, label %{label}.end")
        self._block, self._known = f"{label}.end", known
        self.lines.append(f"{self._block}:")
        return after


class Vector:
    """`lanes` elements of `dtype`. A number that meets one is spread over the lanes."""

    def __init__(self, code: Assembler, name: str, dtype: np.dtype[Any], lanes: int) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes
        self.type = f"<{lanes} x {element_type(dtype)}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def suffix(self) -> str:
        """The type, as it is spelt in the name of an intrinsic."""
        return f"v{self.lanes}{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"

    def like(self, name: str) -> Vector:
        return Vector(self.code, name, self.dtype, self.lanes)

    def element(self, lane: int) -> str:
        return self.code.value(f"extractelement {self}, i32 {lane}")

    def spread(self, x: Any) -> Vector:
        return x if isinstance(x, Vector) else self.code.constant(x, self.dtype, self.lanes)

    def then(self, instruction: str, dtype: Any = None, lanes: int | None = None) -> Vector:
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        return Vector(self.code, self.code.value(instruction), dtype, lanes or self.lanes)

    def binary(self, name: str, other: Any) -> Vector:
        prefix = "f" if self.dtype.kind == "f" else ""
        return self.then(f"{prefix}{name} {self}, {self.spread(other).name}")

    def compare(self, relation: str, other: Any) -> Vector:
        """`relation` is eq, lt or le. Nothing holds of NaN."""
        sign = "" if relation == "eq" else "s" if self.dtype.kind == "i" else "u"
        test = f"fcmp o{relation}" if self.dtype.kind == "f" else f"icmp {sign}{relation}"
        return self.then(f"{test} {self}, {self.spread(other).name}", bool)

    def call(self, name: str, *others: Any) -> Vector:
        """An intrinsic whose arguments and result all have this type."""
        arguments = map(self.spread, (self, *others))
        return self.then(self.code.intrinsic(f"{name}.{self.suffix}", self.type, *arguments))

    def convert(self, how: str, dtype: Any) -> Vector:
        return self.then(f"{how} {self} to <{self.lanes} x {element_type(np.dtype(dtype))}>", dtype)

    def choose(self, x: Any, y: Any) -> Vector:
        like = x if isinstance(x, Vector) else y
        chosen: Vector = like.then(f"select {self}, {like.spread(x)}, {like.spread(y)}")
        return chosen

    def shuffle(self, other: Vector | None, picks: Iterable[int]) -> Vector:
        """The given lanes of this vector followed by `other`."""
        listed = [f"i32 {i}" for i in picks]
        second, mask = other or self.like("poison"), f"<{len(listed)} x i32> <{', '.join(listed)}>"
        return self.then(f"shufflevector {self}, {second}, {mask}", lanes=len(listed))

    def __add__(self, other: Any) -> Vector:
        return self.binary("add", other)

    def __sub__(self, other: Any) -> Vector:
        return self.binary("sub", other)

    def __mul__(self, other: Any) -> Vector:
        return self.binary("mul", other)

    def __truediv__(self, other: Any) -> Vector:
        return self.binary("div", other)

    def __lt__(self, other: Any) -> Vector:
        return self.compare("lt", other)

    def __gt__(self, other: Any) -> Vector:
        return self.spread(other).compare("lt", self)


def unzipped(vectors: Sequence[Vector]) -> tuple[list[Vector], list[Vector]]:
    """The even and the odd lanes of these vectors, taken as one long row."""
    lanes, pairs = vectors[0].lanes, zip(vectors[::2], [*vectors[1::2], None], strict=False)
    halves = [[a.shuffle(b, range(i, 2 * lanes, 2)) for i in (0, 1)] for a, b in pairs]
    return [even for even, _ in halves], [odd for _, odd in halves]
