"""From the steps of a backward pass to terms, tidied on the way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_edu.equations import identities, terms
from tinygrad_edu.equations.algebra import Algebra
from tinygrad_edu.equations.recording import operands
from tinygrad_edu.equations.terms import Term, constant, multiply, thin
from tinygrad_edu.equations.translation import Translator, is_real
from tinygrad_edu.op import Op
from tinygrad_edu.ops.indexing import parts_of
from tinygrad_edu.ops.shape import broadcast_axes
from tinygrad_edu.program import Program, Step, whole_rule

_LONGEST = 45  # symbols in an expression, before a part of it gets a name
_LONGEST_SHARED = 12

_RARELY = {"equal": False, "isnan": False, "isinf": False, "not_equal": True, "varies": True}
_OPPOSITES = {"equal": "not_equal", "not_equal": "equal"}


class BackwardTranslator(Translator):
    """Writes backward steps in terms of the forward's names and of the gradients that have one.

    set_aside  gives a name to a long or repeated part, and returns that name
    recognise  the forward's own name for an expression, or that expression
    left_out   whether any term for ties or zeros was left out because the data has none
    """

    def __init__(
        self,
        forward: Translator,
        program: Program,
        algebra: Algebra,
        set_aside: Callable[[Term], Term],
        recognise: Callable[[Term], Term],
    ) -> None:
        super().__init__({}, forward._holds_m)
        self._forward, self._program, self._algebra = forward, program, algebra
        self._set_aside, self._recognise = set_aside, recognise
        self._known = set(program.forward.values())
        self._uses = Counter(x for step in program.rule_of for x in set(operands(step)))
        self._is_gradient = {program.seed}
        for step in program.rule_of:
            if is_real(step) and not self._is_gradient.isdisjoint(operands(step)):
                self._is_gradient.add(step)
        self._scales: dict[tuple[Op | None, tuple[int, ...]], bool] = {}
        self.left_out = False

    def _parts(self, step: Step) -> list[Any]:
        if step in self._known:
            return []
        if step.op is not None and step.op.impure:
            return [_first_of_custom(step).inputs[0]]
        if self._is_guard(step):
            return [step.inputs[0]]
        return super()._parts(step)

    def _is_only_an_addend(self, step: Step) -> bool:
        return self._uses[step] == 1 and step not in self._known

    def _finished(self, step: Step, term: Term) -> Term:
        if step in self._known:
            return term
        scalar, rest = terms.split_scalar(term) if term.shape else (terms.ONE, term)
        longest = _LONGEST_SHARED if self._uses[step] > 1 else _LONGEST
        if rest.size > longest and (self._uses[step] > 1 or rest.kind != "+"):
            return multiply(scalar, self._set_aside(rest))
        return term

    def real(self, x: Any) -> Term:
        return self._forward.real(x) if type(x) is Step and x in self._known else super().real(x)

    def _translate(self, step: Step) -> Term:
        if step in self._known:
            return self._forward.term(step)
        if step.op is None:
            return super()._translate(step)
        if step.op.impure:
            return self._custom(step)
        if step.op is whole_rule:
            return self._summary(step)
        if self._is_guard(step):
            return self.term(step.inputs[0])
        if (simple := self._without_rare_cases(step)) is not None:
            return simple
        if not is_real(step):
            return self._recognise(self._logic(super()._translate(step)))
        kind, shape = self.kind(step), step.value.shape
        if kind == "scatter_add":
            parts = parts_of([self.operand(x) for x in step.inputs], step.settings["keys"])
            return identities.scattered(list(parts), shape)
        if kind == "sum_to":
            return self._summed_to(self.operand(step.inputs[0]), shape)
        if kind == "where":
            condition, *branches = step.inputs
            return identities.choice(self.operand(condition), *map(self.real, branches))
        term = super()._translate(step)
        gradients = [i for i, x in enumerate(step.inputs) if x in self._is_gradient]
        if kind in ("add", "subtract") and gradients:
            return identities.factored_sum([term])
        if term.kind == kind and term.args:
            rewritten = self._algebra.rewritten(term)
            if rewritten is term and gradients and self._is_linear(step, gradients):
                return identities.linear(term, gradients)
            term = rewritten
        return term if gradients else self._recognise(term)

    def _summed_to(self, x: Term, shape: tuple[int, ...]) -> Term:
        leading = range(len(x.shape) - len(shape))
        axis = tuple(sorted({*leading, *broadcast_axes(shape, x.shape)}))
        kept = identities.reduced_shape(x.shape, axis, not leading)
        total = Term("sum", [x], kept, None, {"axis": axis, "keepdims": not leading})
        return identities.reshaped(terms.full(self._algebra.rewritten(total), kept), shape)

    def _custom(self, step: Step) -> Term:
        first = _first_of_custom(step)
        g, out = first.inputs
        settings = {key: step.settings[key] for key in ("position", "inputs")}
        settings["of"] = self._forward.term(out)
        term = Term("custom_backward", [self.operand(g)], step.value.shape, out.op, settings)
        return identities.linear(term, [0]) if self._is_linear(first, [0]) else term

    def _summary(self, step: Step) -> Term:
        """The whole of a long rule, which reads as a custom op's backward does."""
        g, out, *inputs = map(self.operand, step.inputs)
        settings = step.settings | {"of": out, "operands": tuple(inputs), "inputs": len(inputs)}
        term = Term("custom_backward", [g], step.value.shape, settings["op"], settings)
        return identities.linear(term, [0])

    def _is_linear(self, step: Step, positions: list[int]) -> bool:
        """Tries it, since a rule that clips its gradient would not let a factor 1/m through."""
        op, key = step.op, (step.op, tuple(positions))
        assert op is not None
        if key not in self._scales:
            values = [x.value if type(x) is Step else x for x in step.inputs]
            random = np.random.default_rng(0)
            noise = {i: random.normal(size=values[i].shape) for i in positions}
            settings = step.settings | ({"cache": {**step.settings["cache"]}} if op.impure else {})
            with np.errstate(all="ignore"):
                once, scaled = (
                    op.forward(
                        *(k * noise[i] if i in noise else x for i, x in enumerate(values)),
                        **settings,
                    )
                    for k in (1, -1024)
                )
                self._scales[key] = np.allclose(once * -1024, scaled, equal_nan=True)
        return self._scales[key]

    # Rules take care over ties, zeros and overflow. A person writes none of that down.

    def _is_guard(self, step: Step) -> bool:
        """Whether the step only keeps NaN out of elements that are zero already, and met none."""
        node = self._program.rule_of.get(step)
        if self.kind(step) != "keep" or node is None or type(step.inputs[0]) is not Step:
            return False
        x, mask = step.inputs
        guards = mask is self._program.used.get(node) and x.value.shape == step.value.shape
        return guards and self._program.exact and bool(np.isfinite(x.value).all())

    def _without_rare_cases(self, step: Step) -> Term | None:
        kind, value = self.kind(step), step.value
        if not self._program.exact or step in self._is_gradient or not value.size:
            return None
        first = step.inputs[0]
        if kind == "equal" and type(step.inputs[1]) is Step:
            if (won := self._won(first, step.inputs[1])) is not None:
                return won
            if self.kind(step.inputs[1]) in ("max", "min", "reshape"):
                return None
        if kind in _RARELY and is_real(first) and (value == _RARELY[kind]).all():
            simple = constant(_RARELY[kind])
        elif kind in ("at_least", "at_most") and np.array_equal(value, getattr(first, "value", 0)):
            return self.term(first)
        elif kind == "sum" and first.value.dtype == bool and (value == 1).all():
            simple = constant(1)
        else:
            return None
        self.left_out = True
        return simple

    def _won(self, x: Any, best: Step) -> Term | None:
        """x = maximum(x, y), as x > y."""
        others = [y for y in best.inputs if y is not x]
        if self.kind(best) not in ("maximum", "minimum") or len(others) != 1:
            return None
        kind = "greater" if self.kind(best) == "maximum" else "less"
        if np.any(getattr(x, "value", x) == getattr(others[0], "value", others[0])):
            kind += "_equal"
        return Term(kind, [self.operand(x), self.operand(others[0])], best.value.shape)

    def _logic(self, term: Term) -> Term:
        """Folds the truths that `_without_rare_cases` leaves."""
        args = [thin(arg) for arg in term.args]
        truths = [bool(x.value) if x.kind == "constant" and not x.shape else None for x in args]
        if term.kind == "logical_not" and truths[0] is not None:
            return constant(not truths[0])
        if term.kind == "logical_not" and args[0].kind in _OPPOSITES:
            return Term(_OPPOSITES[args[0].kind], args[0].args, args[0].shape)
        if term.kind in ("logical_and", "logical_or"):
            decisive = term.kind == "logical_or"
            if decisive in truths:
                return constant(decisive)
            if (not decisive) in truths:
                return args[1 - truths.index(not decisive)]
        return term


def _first_of_custom(step: Step) -> Step:
    """A custom op's backward runs in its first gradient's step, which the others follow."""
    return step if len(step.inputs) == 2 else step.inputs[0]  # type: ignore[no-any-return]
