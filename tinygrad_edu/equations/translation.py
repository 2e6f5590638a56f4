"""From the steps of a program to terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from tinygrad_edu.equations import terms
from tinygrad_edu.equations.library import home_of
from tinygrad_edu.equations.outline import counts_up
from tinygrad_edu.equations.terms import ONE, Term, add, full, multiply, negate, number, power, thin
from tinygrad_edu.program import Step


def _binary_cross_entropy(p: Term, y: Term, *logits: Term) -> Term:
    def log(x: Term) -> Term:
        return Term("log", [x], x.shape)

    p_not, y_not = add(ONE, negate(p)), add(ONE, negate(y))
    return negate(add(multiply(y, log(p)), multiply(y_not, log(p_not))))


ARITHMETIC: dict[str, Callable[..., Term]] = {
    "add": add,
    "subtract": lambda x, y: add(x, negate(y)),
    "multiply": multiply,
    "divide": lambda x, y: multiply(x, power(y, -1)),
    "negative": negate,
    "reciprocal": lambda x: power(x, -1),
    "square": lambda x: power(x, 2),
    "sqrt": lambda x: power(x, Fraction(1, 2)),
    "keep": multiply,
    "astype": lambda x: x,
}
_VIEWS = ("reshape", "index")
_ON_TRUTHS = {
    "invert": "logical_not", "bitwise_and": "logical_and", "bitwise_or": "logical_or",
    "keep": "logical_and", "multiply": "logical_and", "add": "logical_or",
}  # fmt: skip
_ON_REALS = ("matmul", "einsum", "concatenate", "stack")
_EXACT_ON_INTEGERS = ("add", "subtract", "multiply", "negative")


def is_real(x: Any) -> bool:
    return bool(np.result_type(x.value if type(x) is Step else x).kind == "f")


def library_kind(step: Step) -> str:
    """The kind of term for a step. A user's op may bear any name, so its name says nothing."""
    assert step.op is not None
    return step.op.name if home_of(step.op) else "call"


class Translator:
    """Writes the steps of a forward pass as they were typed, in terms of the named ones."""

    def __init__(self, names: dict[Step, Term], holds_m: Callable[[Step], Term | None]) -> None:
        self.terms = dict(names)
        self._holds_m = holds_m
        self._kinds: dict[Any, str] = {None: ""}

    def kind(self, step: Step) -> str:
        if step.op not in self._kinds:
            self._kinds[step.op] = library_kind(step)
        return self._kinds[step.op]

    def term(self, step: Step) -> Term:
        """The name of `step`, or its expression if it has none."""
        if step not in self.terms:
            self._prepare(step)
            self.terms[step] = self._finished(step, self._translate(step))
        return self.terms[step]

    def definition(self, step: Step) -> Term:
        """The expression of `step`, whether or not it has a name."""
        self._prepare(step)
        return self._translate(step)

    def _finished(self, step: Step, term: Term) -> Term:
        return term

    def _prepare(self, root: Step) -> None:
        """Translates what `root` is made of, innermost first and without recursion."""
        stack = [(root, iter(self._parts(root)))]
        while stack:
            step, parts = stack[-1]
            part = next((x for x in parts if type(x) is Step and x not in self.terms), None)
            if part is not None:
                stack.append((part, iter(self._parts(part))))
            elif stack.pop() and stack:
                self.terms[step] = self._finished(step, self._translate(step))

    def _parts(self, step: Step) -> list[Any]:
        """A step's inputs. A long sum is taken whole, to be put in normal form only once."""
        if self.kind(step) != "add" or not is_real(step):
            return list(step.inputs)
        parts, pending, expanded = [], list(reversed(step.inputs)), Counter[Step]()
        while pending:
            x = pending.pop()
            inner = type(x) is Step and x not in self.terms and self.kind(x) == "add"
            if inner and is_real(x) and self._is_only_an_addend(x) and not expanded[x]:
                expanded[x] += 1
                pending += reversed(x.inputs)
            else:
                parts.append(x)
        return parts

    def _is_only_an_addend(self, step: Step) -> bool:
        return True

    def operand(self, x: Any) -> Term:
        """An operand as it is, at its full shape."""
        if type(x) is not Step:
            return terms.constant(x.item() if isinstance(x, np.generic) else x)
        term, shape = self.term(x), x.value.shape
        if is_real(x) or term.shape == shape:
            return full(term, shape)
        return Term("broadcast_to", [term], shape)

    def real(self, x: Any) -> Term:
        """An operand of arithmetic."""
        if type(x) is not Step:
            return _number(x)
        term = self.term(x)
        if term.kind == "constant" and not term.shape:
            return _number(term.value)
        if is_real(x) or term.kind in ("one_hot", "number"):
            return thin(term)
        if term.kind != "name" and self.kind(x) == "copy":
            return self.real(x.inputs[0])
        moved = term.kind == "transpose" or (term.kind in _VIEWS and x.value.dtype != bool)
        if moved and term.kind == self.kind(x):
            return term.with_args([self._real_operand(x.inputs[0]), *term.args[1:]])
        if term.kind in _EXACT_ON_INTEGERS and x.op is not None and x.value.dtype != bool:
            values = [np.asarray(getattr(y, "value", y), float) for y in x.inputs]
            if term.kind == self.kind(x) and np.array_equal(x.op.forward(*values), x.value):
                return ARITHMETIC[term.kind](*map(self.real, x.inputs))
        return terms.real(term, x.value.dtype.kind)

    def _real_operand(self, x: Any) -> Term:
        return full(self.real(x), np.shape(getattr(x, "value", x)))

    def _translate(self, step: Step) -> Term:
        kind, inputs, shape = self.kind(step), step.inputs, step.value.shape
        if step.op is None:
            return _written_out(step)
        unmoved = kind == "transpose" and step.settings["axes"] == tuple(range(len(shape)))
        if kind in ("copy", "in_range") or unmoved:
            return self.term(inputs[0]) if type(inputs[0]) is Step else self.operand(inputs[0])
        if is_real(step):
            if (arithmetic := self._arithmetic(step, kind)) is not None:
                return arithmetic
            if kind == "linear":
                x, weight = map(self._real_operand, inputs[:2])
                transposed = Term("transpose", [weight], weight.shape[::-1], None, {"axes": (1, 0)})
                product = Term("matmul", [x, transposed], x.shape[:-1] + weight.shape[:1])
                return add(product, *(self.real(b) for b in inputs[2:]))
            if kind == "broadcast_to":
                return self.real(inputs[0])
            if kind == "where":
                args = [self.operand(inputs[0]), *map(self.real, inputs[1:])]
                return Term(kind, args, terms.joint_shape(args))
            if step.op.elementwise and kind not in ("call", "keep"):
                args = [self.real(x) for x in inputs]
                return Term(kind, args, terms.joint_shape(args), step.op)
        on_reals = kind in _ON_REALS and is_real(step)
        args = [self._real_operand(x) if on_reals else self.operand(x) for x in inputs]
        if step.value.dtype == bool and kind in _ON_TRUTHS:
            return Term(_ON_TRUTHS[kind], args, shape)
        if kind == "reshape":
            return Term(kind, args, shape)
        return Term(kind, args, shape, step.op, step.settings)

    def _arithmetic(self, step: Step, kind: str) -> Term | None:
        if kind == "add":
            return add(*map(self.real, self._parts(step)))
        if kind in ("multiply", "divide") and (scale := self._holds_m(step)) is not None:
            return multiply(scale, *(self.real(x) for x in step.inputs if type(x) is Step))
        if kind == "keep" and is_real(step.inputs[1]):
            return None
        if kind in ARITHMETIC:
            return ARITHMETIC[kind](*map(self.real, step.inputs))
        if kind == "power":
            base, exponent = map(self.real, step.inputs)
            if exponent.kind == "number":
                return power(base, exponent.value)
        if kind in ("binary_cross_entropy", "binary_cross_entropy_of_sigmoid"):
            p = getattr(step.inputs[0], "value", step.inputs[0])
            if np.all((p > 0) & (p < 1)):  # the formula would take the logarithm of a rounded 0
                return _binary_cross_entropy(*map(self.real, step.inputs))
        return None


def _number(x: Any) -> Term:
    return number(float(x) if is_real(x) else int(x))


def _written_out(step: Step) -> Term:
    array = step.value
    if counts_up(step):
        return Term("arange", [terms.constant(len(array))], array.shape)
    if array.size and (array == (first := array.flat[0])).all():
        return number(float(first)) if is_real(step) else terms.constant(first.item())
    return terms.constant(array)
