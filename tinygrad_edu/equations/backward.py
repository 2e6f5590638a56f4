"""From the steps of a backward pass to terms, tidied on the way."""

import math
from typing import Any

import numpy as np

from tinygrad_edu.equations import identities, terms
from tinygrad_edu.equations.algebra import Algebra
from tinygrad_edu.equations.batch import Batch
from tinygrad_edu.equations.naming import Names
from tinygrad_edu.equations.recording import Recording
from tinygrad_edu.equations.terms import Term, constant
from tinygrad_edu.equations.translation import Translator, is_real, value_of
from tinygrad_edu.ops.indexing import parts_of
from tinygrad_edu.ops.shape import broadcast_axes
from tinygrad_edu.program import Step, operands, whole_rule

_LONGEST = 45  # symbols in an expression, before a part of it gets a name
_LONGEST_SHARED = 12
_USUALLY = {"equal": False, "isnan": False, "isinf": False, "not_equal": True, "varies": True}


class BackwardTranslator(Translator):
    """Also writes backward steps, in terms of the gradients that are put in `terms`.

    parts     the names given to long or repeated parts of the backward pass, and their terms
    left_out  whether any term for ties, zeros or infinities was left out because the data has none
    """

    def __init__(
        self,
        recording: Recording,
        batch: Batch,
        shown: dict[Step, Term],
        names: Names,
        algebra: Algebra,
    ) -> None:
        super().__init__(recording, batch, shown)
        self._names, self._algebra = names, algebra
        self._shown = {name: step for step, name in shown.items()}
        self._is_gradient = {self._program.seed}
        for step in self._program.rule_of:
            if is_real(step) and not self._is_gradient.isdisjoint(operands(step)):
                self._is_gradient.add(step)
        self.parts: dict[Term, Term] = {}
        self.left_out = False

    def _parts(self, step: Step) -> list[Any]:
        return [step.inputs[0]] if self._is_guard(step) else super()._parts(step)

    def _finished(self, step: Step, term: Term) -> Term:
        scalar, rest = terms.split_scalar(term) if term.shape else (terms.ONE, term)
        longest = _LONGEST_SHARED if self._uses[step] > 1 else _LONGEST
        short = rest.size <= longest or (rest.kind == "+" and self._uses[step] == 1)
        if short or step not in self._program.rule_of:
            return term
        name = terms.name(self._names.numbered("T"), rest.shape)
        self.parts[name] = rest
        return terms.multiply(scalar, name)

    def definition(self, step: Step) -> Term:
        backward = step.op is not None and step in self._program.rule_of
        if (backward or math.inf in step.inputs) and (usual := self._usual_case(step)):
            return usual
        if not backward:
            return super().definition(step)
        if step in self._is_gradient:
            return self._gradient(step)
        term = super().definition(step)
        return self._recognised(self._algebra.rewritten(term) if is_real(step) else term)

    def _gradient(self, step: Step) -> Term:
        kind, inputs, shape = self.kind(step), step.inputs, step.value.shape
        if self._is_guard(step):
            return self.term(inputs[0])
        if kind == "scatter_add":
            parts = parts_of([self.operand(x) for x in inputs], step.settings["keys"])
            return identities.assembled([identities.scattered(*x, shape) for x in parts], shape)
        if kind == "sum_to":
            x = self.operand(inputs[0])
            leading = range(len(x.shape) - len(shape))
            axis = tuple(sorted({*leading, *broadcast_axes(shape, x.shape)}))
            total = identities.reduction("sum", x, axis, keepdims=not leading)
            total = terms.full(self._algebra.rewritten(total), total.shape)
            return identities.reshaped(total, shape)
        if kind == "where":
            return identities.choice(self.operand(inputs[0]), *map(self.real, inputs[1:]))
        term = super().definition(step)
        if kind in ("add", "subtract"):
            return identities.factored_sum([term])
        if step.op is whole_rule:
            term = Term("Rule", term.args, shape, step.settings["op"], step.settings)
        elif term.kind != kind:
            return term
        rewritten = self._algebra.rewritten(term)
        gradients = [i for i, x in enumerate(inputs) if x in self._is_gradient]
        linear = rewritten is term and _is_linear(step, gradients)
        return identities.linear(term, gradients) if linear else rewritten

    def _recognised(self, term: Term) -> Term:
        """A for σ(Z), if the forward pass computed that too."""
        for name in term.names()[:3] if term.args else ():
            for user in self._recording.users[self._shown[name]][:8] if name in self._shown else ():
                if self.terms.get(user) in self._shown and self.definition(user) == term:
                    return self.terms[user]
        return term

    # Rules take care over ties, zeros and overflow. A person writes none of that down.

    def _is_guard(self, step: Step) -> bool:
        """Whether the step only keeps NaN out of elements that are zero already, and met none."""
        if self.kind(step) != "keep" or step not in self._is_gradient or not self._program.exact:
            return False
        x, mask = step.inputs
        guards = mask is self._program.used.get(self._program.rule_of[step])
        return guards and x.value.shape == step.value.shape and bool(np.isfinite(x.value).all())

    def _usual_case(self, step: Step) -> Term | None:
        kind, value, inputs = self.kind(step), step.value, step.inputs
        if not self._program.exact or step in self._is_gradient or not value.size:
            return None
        against = self.kind(inputs[-1]) if kind == "equal" else ""
        if against in ("maximum", "minimum") and inputs[-1].inputs.count(inputs[0]) == 1:
            return self._won(*inputs)
        if kind in ("at_least", "at_most") and np.array_equal(value, value_of(inputs[0])):
            return self.term(inputs[0])
        if kind in _USUALLY and is_real(inputs[0]) and (value == _USUALLY[kind]).all():
            usual = constant(_USUALLY[kind])
        elif kind == "sum" and inputs[0].value.dtype == bool and (value == 1).all():
            usual = constant(1)  # the number of winners of a maximum
        else:
            return None
        self.left_out = True
        return usual

    def _won(self, x: Step, best: Step) -> Term:
        """x = maximum(x, y), as x > y."""
        [y] = [other for other in best.inputs if other is not x]
        kind = "greater" if self.kind(best) == "maximum" else "less"
        sides = [self.operand(x), self.operand(y)]
        if np.any(x.value == value_of(y)):
            return Term(f"{kind}_equal", sides)
        if y is best.inputs[0] and y in self._recording.learns:  # so that the two make a where
            return Term("logical_not", [Term(kind, sides[::-1])])
        return Term(kind, sides)


def _is_linear(step: Step, positions: list[int]) -> bool:
    """Tries it, since a rule that clips its gradient would not let a factor 1/m through."""
    random, inputs = np.random.default_rng(0), step.inputs
    noise = {i: random.normal(size=inputs[i].value.shape) for i in positions}

    def scaled(k: float) -> Any:
        changed = tuple(Step(k * noise[i]) if i in noise else x for i, x in enumerate(inputs))
        return Step(None, step.op, changed, step.settings).recomputed() / k

    return np.allclose(scaled(1), scaled(-1024), equal_nan=True)
