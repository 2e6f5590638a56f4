"""From the steps of a forward pass to terms, just as they were typed."""

from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from tinygrad_edu.equations import identities, terms
from tinygrad_edu.equations.batch import Batch
from tinygrad_edu.equations.library import library_ops
from tinygrad_edu.equations.outline import counts_up
from tinygrad_edu.equations.recording import Recording
from tinygrad_edu.equations.terms import ONE, Term, add, multiply, negate, number, power, thin
from tinygrad_edu.program import Step, in_order, operands

_ARITHMETIC: dict[str, Callable[..., Term]] = {
    "add": add,
    "subtract": lambda x, y: add(x, negate(y)),
    "multiply": multiply,
    "divide": terms.divide,
    "negative": negate,
    "reciprocal": lambda x: power(x, -1),
    "square": lambda x: power(x, 2),
    "sqrt": lambda x: power(x, Fraction(1, 2)),
    "power": lambda x, y: power(x, y.value) if y.kind == "Number" else Term("power", [x, y]),
    "astype": lambda x: x,
    "broadcast_to": lambda x: x,
}
_ON_TRUTHS = {
    "invert": "logical_not", "bitwise_and": "logical_and", "bitwise_or": "logical_or",
    "keep": "logical_and", "multiply": "logical_and", "add": "logical_or",
}  # fmt: skip


def value_of(x: Any) -> Any:
    return x.value if type(x) is Step else x


def is_real(x: Any) -> bool:
    return bool(np.result_type(value_of(x)).kind == "f")


def _cross_entropy(p: Term, y: Term, *logits: Term) -> Term:
    def surprise(p: Term, y: Term) -> Term:
        return multiply(y, Term("log", [p]))

    return negate(add(surprise(p, y), surprise(add(ONE, negate(p)), add(ONE, negate(y)))))


def _written_out(step: Step) -> Term:
    array = step.value
    if counts_up(step):
        return Term("arange", [terms.constant(len(array))], array.shape)
    if array.size and (array == (first := array.flat[0])).all():
        return number(float(first)) if is_real(step) else terms.constant(first.item())
    return terms.constant(array)


class Translator:
    """Writes steps in terms of the ones that are `shown` by name."""

    def __init__(self, recording: Recording, batch: Batch, shown: dict[Step, Term]) -> None:
        self.terms = dict(shown)
        self._batch, self._library = batch, library_ops()
        self._recording, self._program = recording, recording.program
        steps = *recording.steps, *recording.program.rule_of
        self._uses = Counter(x for step in steps for x in operands(step))

    def kind(self, x: Any) -> str:
        """The kind of term for a step. A user's op may bear any name, so its name says nothing."""
        if type(x) is not Step or x.op is None:
            return ""
        return x.op.name if x.op in self._library else "Call"

    def term(self, step: Step) -> Term:
        """The name of `step`, or its expression if it has none."""
        if step not in self.terms:
            for x in in_order([step], self._untranslated):
                self.terms[x] = self._finished(x, self.definition(x))
        return self.terms[step]

    def _finished(self, step: Step, term: Term) -> Term:
        return term

    def _untranslated(self, step: Step) -> list[Step]:
        return [x for x in self._parts(step) if type(x) is Step and x not in self.terms]

    def _parts(self, step: Step) -> list[Any]:
        """A step's inputs. A long sum is taken whole, to be put in normal form only once."""
        parts, pending = [], list(reversed(step.inputs))
        while pending:
            x = pending.pop()
            nested = self.kind(step) == self.kind(x) == "add" and is_real(x)
            if nested and x not in self.terms and self._uses[x] == 1:
                pending += reversed(x.inputs)
            else:
                parts.append(x)
        return parts

    def operand(self, x: Any) -> Term:
        """An operand as it is, at its full shape."""
        if type(x) is not Step:
            return terms.constant(x.item() if isinstance(x, np.generic) else x)
        term, shape = self.term(x), x.value.shape
        if is_real(x) or term.shape == shape:
            return terms.full(term, shape)
        return Term("broadcast_to", [term], shape)

    def real(self, x: Any) -> Term:
        """An operand of arithmetic. For integer labels Y, 1 − Y is taken apart as far as Y."""
        term = self.term(x) if type(x) is Step else self.operand(x)
        if term.kind == "Constant" and not term.shape:
            return number(float(term.value) if is_real(term.value) else int(term.value))
        if is_real(x) or term.kind in ("one_hot", "Number"):
            return thin(term)
        kind = self.kind(x) if term.kind == self.kind(x) else ""
        if self.kind(x) == "copy" and term.kind != "Name":
            return self.real(x.inputs[0])
        if kind in ("transpose", "reshape", "index"):
            return term.with_args([self._real_operand(x.inputs[0]), *term.args[1:]])
        if kind in ("add", "subtract", "multiply", "negative"):
            floats = tuple(np.asarray(value_of(y), float) for y in x.inputs)
            # A narrow type may have wrapped round, which only the true values can rule out.
            checked = self._program.exact and np.array_equal(x.op.forward(*floats), x.value)
            if checked or x.value.dtype == np.int64:
                return _ARITHMETIC[kind](*map(self.real, x.inputs))
        return Term("Real", [term])

    def _real_operand(self, x: Any) -> Term:
        return terms.full(self.real(x), np.shape(value_of(x)))

    def definition(self, step: Step) -> Term:
        """The expression of `step`, whether or not it has a name."""
        kind, inputs, shape = self.kind(step), step.inputs, step.value.shape
        if step.op is None:
            return _written_out(step)
        if kind in ("copy", "in_range") or (kind == "transpose" and len(shape) < 2):
            return thin(self.operand(inputs[0]))
        if is_real(step) and step.op.elementwise and kind != "Call":
            return self._elementwise(step, kind)
        if is_real(step) and kind in _ARITHMETIC:
            return self.real(inputs[0])
        if kind == "linear" and is_real(step):
            x, weight = map(self._real_operand, inputs[:2])
            weight = Term("transpose", [weight], weight.shape[::-1], None, {"axes": (1, 0)})
            return add(Term("matmul", [x, weight], shape), *map(self.real, inputs[2:]))
        on_reals = kind in ("matmul", "einsum", "concatenate", "stack") and is_real(step)
        args = list(map(self._real_operand if on_reals else self.operand, inputs))
        if step.value.dtype == bool and (kind in _ON_TRUTHS or kind.startswith("logical_")):
            return identities.folded(Term(_ON_TRUTHS.get(kind, kind), args, shape))
        return Term(kind, args, shape, step.op, None if kind == "reshape" else step.settings)

    def _elementwise(self, step: Step, kind: str) -> Term:
        inputs = step.inputs
        if kind == "where":
            return Term(kind, [self.operand(inputs[0]), *map(self.real, inputs[1:])])
        if kind == "keep" and not is_real(inputs[1]):
            mask = thin(self.operand(inputs[1]))
            known = mask.kind == "Constant" and not mask.shape
            factor = number(int(bool(mask.value))) if known else Term("Mask", [mask])
            return multiply(self.real(inputs[0]), factor)
        if (scale := self._batch.over_m(step)) is not None:
            return multiply(scale, *map(self.real, operands(step)))
        args = [self.real(x) for x in self._parts(step)]
        if kind in _ARITHMETIC:
            return _ARITHMETIC[kind](*args)
        if kind in ("binary_cross_entropy", "binary_cross_entropy_of_sigmoid"):
            p = value_of(inputs[0])
            if np.all((p > 0) & (p < 1)):  # or the formula would take the logarithm of a rounded 0
                return _cross_entropy(*args)
        for i, rule in enumerate(step.op.rules if step.op else ()):
            args[i] = args[i] if rule else self.operand(inputs[i])  # such as a number of decimals
        return Term(kind, args, None, step.op, step.settings)
