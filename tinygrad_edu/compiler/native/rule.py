"""What a lowering rule works with. It is called as `rule(site, *operands, **settings)`."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_edu.compiler.native.values import BOOL, Unsupported, Value, View, literal
from tinygrad_edu.op import Shape

Rules: TypeAlias = dict[str, Callable[..., View]]


class Operand(NamedTuple):
    """An operand's view, or None for a fixed number, and what NumPy had in its place."""

    view: View | None
    example: Any

    @property
    def shape(self) -> Shape:
        return tuple(np.shape(self.example))

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(self.example)

    def to(self, dtype: DTypeLike) -> View:
        if self.view is None:
            try:
                return literal(self.example, dtype)
            except (OverflowError, ValueError):
                raise Unsupported from None
        if type(self.example) is int and np.dtype(dtype).char not in "fdlq?":  # may not fit later
            raise Unsupported
        return self.view.astype(dtype)


class Site(NamedTuple):
    """The shape and dtype of an op's result, and the checks that its rule has asked for."""

    shape: Shape
    dtype: np.dtype[Any]
    checks: list[Value]

    def refuse_if(self, wrong: View) -> None:
        """Stops the program if any element is true. The plain function then says what is wrong."""
        self.checks.append(Value("check", (), BOOL, [wrong]))

    def floats(self, *operands: Operand) -> list[View]:
        """The operands in the dtype of the result, for a rule that works only on floats."""
        if self.dtype.kind != "f":
            raise Unsupported
        return [x.to(self.dtype) for x in operands]
