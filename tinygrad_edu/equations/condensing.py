"""From one equation for every gradient to the few that a person would write."""

from collections import Counter

from tinygrad_edu.equations.derivation import Derivation, Line
from tinygrad_edu.equations.outline import mixes
from tinygrad_edu.equations.recording import operands
from tinygrad_edu.equations.terms import Term
from tinygrad_edu.program import Step

_LONGEST_OPENED = 24
_LONGEST_MERGED = 30
_MOST_NEARBY = 6


class Condenser:
    """Writes the backward pass, putting a gradient into those that use it wherever that cancels."""

    def __init__(self, derivation: Derivation) -> None:
        self._derivation, self._algebra = derivation, derivation.algebra
        self._step = {name: step for step, name in derivation.gradient.items()}
        self._terms: dict[Term, Term] = {}
        self._opened: dict[Term, Term] = {}
        self._statistics: dict[Term, Term] = {}
        self._origins: dict[Term, list[Term]] = {}
        self._trivial: dict[Term, Term] = {}

    def lines(self, every_step: bool) -> list[Line]:
        derivation, recording = self._derivation, self._derivation.subject.recording
        steps = [step for step in derivation.gradient if step is not recording.cost or not step.op]
        results = [derivation.gradient[step] for step in steps if step.op is None]
        if derivation.gradient[recording.cost] in results and recording.cost.value.size > 1:
            return []
        # In a graph of single numbers, the chain rule is what there is to see.
        every_step = every_step or all(step.value.size == 1 for step in recording.steps)
        wanted = [derivation.gradient[step] for step in steps] if every_step else results
        for name, term in self._needed(wanted, steps):
            self._write(name, term, keep=every_step)
        self._drop_unused(wanted)
        if not every_step:
            self._merge_activations()
        return self._in_order(results)

    def _needed(self, wanted: list[Term], steps: list[Step]) -> list[Line]:
        """The equations that `wanted` rest on, each after those that it uses."""
        derivation, found, needed = self._derivation, {}, set(wanted)
        inputs = [step for step in steps if step.op is None]
        for step in inputs + [step for step in steps if step.op is not None]:
            if (name := derivation.gradient[step]) in needed:
                known = len(derivation.parts)
                found[name] = derivation.backward(step)
                for term in found[name], *list(derivation.parts.values())[known:]:
                    needed.update(term.names())
        order = [derivation.gradient[step] for step in reversed(steps)]
        return _sorted(found | derivation.parts, [name for name in order if name in found])

    def _write(self, name: Term, term: Term, keep: bool) -> None:
        algebra, step = self._algebra, self._step.get(name)
        term = algebra.substituted(term, self._trivial)
        used = dict.fromkeys(term.names())
        nearby = [origin for x in used for origin in self._origins.get(x, ())][:_MOST_NEARBY]
        best = opened = algebra.shortest(term, nearby)
        # Look through statistics such as dmu, and then through everything, to see what cancels.
        for values, allowance in (self._statistics, 1.5), (self._opened, 1):
            hidden = [values[x].size - 1 for x in term.names() if x in values]
            if hidden and term.size <= _LONGEST_OPENED:
                opened = algebra.shortest(algebra.substituted(term, values), nearby)
                if opened.size <= best.size * allowance and opened.size < term.size + sum(hidden):
                    best = opened
        self._terms[name] = best
        self._derivation.define(name, best)
        if step is not None and step.op is None:
            return
        self._origins[name] = [self._derivation.name[step]] if step else []
        if not keep and self._is_trivial(best):
            self._trivial[name] = best
            return
        if opened.size <= _LONGEST_OPENED and _is_local(opened):
            self._opened[name] = opened
            self._origins[name] += nearby[: _MOST_NEARBY // 2]
        if step and step.settings.get("keepdims") and not keep and best.size <= _LONGEST_OPENED:
            self._statistics[name] = best

    def _is_trivial(self, term: Term) -> bool:
        """Whether this is just a number, or another gradient."""
        rest = [x for x in term.names() if x != self._derivation.subject.m]
        return not rest or (term.kind == "name" and term in self._terms)

    def _drop_unused(self, wanted: list[Term]) -> None:
        used = {line.name for line in _sorted(self._terms, wanted)}
        self._terms = {name: term for name, term in self._terms.items() if name in used}

    def _merge_activations(self) -> None:
        """dA = Wᵀ dZ, if used only in dZ = dA ⊙ g′(Z), needs no line of its own."""
        uses = Counter(x for term in self._terms.values() for x in term.names())
        for name in list(self._terms):
            term, step = self._terms[name], self._step.get(name)
            single = {
                x: self._terms[x]
                for x in term.names()
                if uses[x] == 1 and x in self._terms and self._passes_through(x, step)
            }
            size = term.size + sum(x.size for x in single.values())
            if single and (size <= _LONGEST_MERGED or term.size == 1):
                merged = self._algebra.substituted(term, single)
                self._terms[name] = self._algebra.shortest(merged)
                for x in single:
                    del self._terms[x]

    def _passes_through(self, gradient: Term, into: Step | None) -> bool:
        step, outline = self._step.get(gradient), self._derivation.subject.outline
        if step is None:
            return True
        if into is None or step.op is None:
            return False
        if self._terms[gradient].size <= 3 and _is_local(self._terms[gradient]):
            return into.op is not None and outline.role.get(step) != "Z"
        layer = outline.role.get(step) == "Z" or (mixes(step) and len(operands(step)) > 1)
        return into.op is not None and not layer and len(outline.sources[step]) == 1

    def _in_order(self, results: list[Term]) -> list[Line]:
        """dZ2, dW2, db2, dZ1, ...: a parameter's gradient comes as soon as it can."""
        recording = self._derivation.subject.recording
        position = {step: i for i, step in enumerate(recording.steps)}
        ends = set(results)
        inner = [name for name in self._terms if name not in ends]
        place = {name: i for i, name in enumerate(inner)}

        def when(name: Term) -> tuple[int, int, int, int]:
            if name not in ends:
                return place[name], 0, 0, 0
            step = self._step[name]
            last = max([place[x] for x in self._terms[name].names() if x in place], default=-1)
            first_use = min([position[user] for user in recording.users[step]], default=0)
            role = self._derivation.subject.outline.role.get(step)
            return last, 1, {"b": 1, "X": 2}.get(role or "", 0), first_use

        return [
            Line(name, self._data_first(self._terms[name]))
            for name in sorted(self._terms, key=when)
        ]

    def _data_first(self, term: Term) -> Term:
        """A penalty's share of a gradient comes after the data's."""
        if term.kind == "*":
            return term.with_args(map(self._data_first, term.args))
        if term.kind != "+":
            return term
        return term.with_args(
            sorted(term.args, key=lambda x: self._terms.keys().isdisjoint(x.names()))
        )


def _is_local(term: Term) -> bool:
    return all(x.kind not in ("matmul", "einsum", "custom_backward") for x in term.walk())


def _sorted(equations: dict[Term, Term], wanted: list[Term]) -> list[Line]:
    """The equations that `wanted` need, each after those that it uses."""
    ordered: dict[Term, Term] = {}
    pending = wanted[::-1]
    while pending:
        name = pending[-1]
        if name in ordered:
            pending.pop()
        elif first := [x for x in equations[name].names() if x in equations and x not in ordered]:
            pending += first[::-1]
        else:
            ordered[name] = equations[name]
    return [Line(*item) for item in ordered.items()]
