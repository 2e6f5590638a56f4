"""What an op is: a NumPy forward and, beside it, its derivative written in other ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

Array: TypeAlias = Any
"""An array, a number or a Tensor. Ops and rules treat them alike."""

Shape: TypeAlias = tuple[int, ...]
Settings: TypeAlias = dict[str, Any]
Rule: TypeAlias = Callable[..., Array]


class Recorder:
    """An operand that wants to know of the ops applied to it. Tensor is one."""

    __slots__ = ()

    @staticmethod
    def _apply(op: Op, operands: Sequence[Array], settings: Settings = ...) -> Array:
        raise NotImplementedError


class Followed:
    """A Python number that an observer follows. Ops compute with its `value`."""

    __slots__ = ()

    value: Any


SHAPED = (ndarray, Recorder)


class Op:
    """A function of arrays that knows its derivative.

    Call it as `op(*operands, **settings)`. Operands are arrays; settings, such as `axis`, are
    fixed Python values. There is one rule per operand, or None where it has no derivative:

        rule(g, out, *operands, **settings) -> the gradient of that operand

    `g` is the gradient of `out`. A rule may leave broadcast axes in its result, as the sweep sums
    them away. It may branch on shapes but never on values.

    joint        replaces the rules where operands share work or vary in number:
                 `joint(needed, g, out, *operands, **settings)` returns a gradient per operand
    variadic     index arrays may follow the operands that have rules
    elementwise  each element of the result depends on the same element of the operands alone
    routes       the rules only move and add elements of `g`, reading no values but indices
    reduces      each element of the result depends on one line of the operand, along `axis`
    view         the result is elements of the first operand, rearranged
    forgets      the rules need only the shapes of the first operand and of the result
    impure       the result is not a function of the operands alone: it is random, or user code
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Array],
        *rules: Rule | None,
        joint: Callable[..., Sequence[Array]] | None = None,
        variadic: bool = False,
        elementwise: bool = False,
        routes: bool = False,
        reduces: bool = False,
        view: bool = False,
        forgets: bool = False,
        impure: bool = False,
        doc: str | None = None,
    ) -> None:
        self.name = self.__name__ = name
        self.forward = forward
        self.rules = rules
        self.arity = len(rules)
        self.indexed_rules = [(i, rule) for i, rule in enumerate(rules) if rule]
        self.joint = joint
        self.variadic = variadic or joint is not None
        self.elementwise = elementwise
        self.routes = routes or view
        self.reduces = reduces
        self.view = view
        self.forgets = forgets
        self.impure = impure
        self.differentiable = joint is not None or any(rules)
        self.__doc__ = doc or f"As `numpy.{name}`, on Tensors and arrays."

    def __call__(self, *operands: Array, **settings: Any) -> Array:
        # A ufunc would take an extra argument as `out`, and overwrite it.
        if self.elementwise and not self.variadic and (settings or len(operands) != self.arity):
            raise TypeError(f"{self.name} takes {self.arity} array(s) and nothing else.")
        plain = operands
        for x in operands:
            if type(x) is not ndarray:
                if isinstance(x, Recorder):
                    return x._apply(self, operands, settings)
                if type(x) is list or type(x) is tuple:
                    plain = tuple(map(operand, operands))
        return self.forward(*plain, **settings) if settings else self.forward(*plain)

    def __repr__(self) -> str:
        return f"<op {self.name}>"


def elementwise(
    name: str, forward: Callable[..., Array], *rules: Rule | None, doc: str | None = None
) -> Op:
    """An op that works element by element, with broadcasting."""
    return Op(name, forward, *rules, elementwise=True, doc=doc)


def operand(x: Array) -> Array:
    """`x` as something with a shape: Tensors stay as they are, the rest become arrays."""
    return x if isinstance(x, SHAPED) else np.asarray(x)
