"""From one equation for every gradient to the few that a person would write."""

from collections import Counter

from tinygrad_edu.equations.derivation import Derivation, Line
from tinygrad_edu.equations.outline import mixes
from tinygrad_edu.equations.terms import Term
from tinygrad_edu.program import in_order

_LONGEST_OPENED = 24
_LONGEST_MERGED = 30
_MOST_NEARBY = 6


def _is_local(term: Term) -> bool:
    return all(x.kind not in ("matmul", "einsum", "Rule") for x in term.walk())


class Condenser:
    """Writes the `wanted` gradients, putting one into those that use it wherever that cancels."""

    def __init__(self, derivation: Derivation, wanted: list[Term]) -> None:
        self._derivation, self._algebra = derivation, derivation.algebra
        self._wanted = set(wanted)
        self.terms: dict[Term, Term] = {}
        self._opened: dict[Term, Term] = {}  # each gradient, with those in it written out
        self._statistics: dict[Term, Term] = {}  # the gradients of means and the like
        self._trivial: dict[Term, Term] = {}  # those that are a number, or another gradient
        self._origins: dict[Term, list[Term]] = {}  # the forward values that each has come through
        raw: dict[Term, Term] = {}

        def parts(name: Term) -> list[Term]:
            raw[name] = derivation.backward(name)
            return [x for x in raw[name].names() if derivation.is_backward(x)]

        for name in in_order(wanted, parts):
            self._write(name, raw[name])
        self.terms = {name: self.terms[name] for name in in_order(wanted, self._gradients_in)}
        self._merge_activations()

    def _gradients_in(self, name: Term) -> list[Term]:
        return [x for x in self.terms[name].names() if x in self.terms]

    def _write(self, name: Term, term: Term) -> None:
        algebra, step = self._algebra, self._derivation.step.get(name)
        term = algebra.substituted(term, self._trivial)
        used = dict.fromkeys(term.names())
        own = [self._derivation.name[step]] if step else []
        nearby = [origin for x in used for origin in self._origins.get(x, ())][:_MOST_NEARBY]
        best = opened = algebra.shortest(term, nearby or own)
        # Look through statistics such as dmu, and then through everything, to see what cancels.
        for values, allowance in (self._statistics, 1.5), (self._opened, 1):
            hidden = [values[x].size - 1 for x in term.names() if x in values]
            if hidden and term.size <= _LONGEST_OPENED:
                opened = algebra.shortest(algebra.substituted(term, values), nearby)
                if opened.size <= best.size * allowance and opened.size < term.size + sum(hidden):
                    best = opened
        self.terms[name] = self._derivation.definitions[name] = best
        self._origins[name] = own
        is_trivial = best in self.terms or (best.size <= 2 and not best.names())
        if is_trivial and name not in self._wanted:
            self._trivial[name] = best
        elif opened.size <= _LONGEST_OPENED and opened.names() and _is_local(opened):
            self._opened[name] = opened
            self._origins[name] += nearby[: _MOST_NEARBY // 2]
        is_statistic = step and step.settings.get("keepdims") and name not in self._wanted
        if is_statistic and best.size <= _LONGEST_OPENED:
            self._statistics[name] = best

    def _merge_activations(self) -> None:
        """dA = Wᵀ dZ, if used only in dZ = dA ⊙ g′(Z), needs no line of its own."""
        uses = Counter(x for name in self.terms for x in self._gradients_in(name))
        for name, term in list(self.terms.items()):
            once = [x for x in self._gradients_in(name) if uses[x] == 1 and x not in self._wanted]
            merged = {x: self.terms[x] for x in once if self._passes_through(x, name)}
            size = term.size + sum(x.size for x in merged.values())
            if merged and (size <= _LONGEST_MERGED or term.size == 1):
                self.terms[name] = self._algebra.shortest(self._algebra.substituted(term, merged))
                for x in merged:
                    del self.terms[x]

    def _passes_through(self, gradient: Term, into: Term) -> bool:
        outline, term = self._derivation.subject.outline, self.terms[gradient]
        step, target = self._derivation.step.get(gradient), self._derivation.step.get(into)
        if step is None or target is None or target.op is None or outline.role[step] == "Z":
            return step is None
        if term.size <= 3 and _is_local(term):
            return True
        return not mixes(step) and len(outline.sources[step]) == 1

    def lines(self) -> list[Line]:
        """dZ2, dW2, db2, dZ1, ...: a parameter's gradient comes as soon as it can."""
        derivation, role = self._derivation, self._derivation.subject.outline.role
        written = {x: name for x, name in derivation.gradient.items() if name in self.terms}
        inner = [name for step, name in reversed(written.items()) if step.op]
        place = {name: i for i, name in enumerate(in_order(inner, self._gradients_in))}
        position = {step: i for i, step in enumerate(derivation.recording.steps)}

        def when(name: Term) -> tuple[int, ...]:
            if name in place:
                return (place[name],)
            step = derivation.step[name]
            last = max([place.get(x, len(place)) for x in self._gradients_in(name)], default=-1)
            first_use = min(map(position.__getitem__, derivation.recording.users[step]), default=0)
            return last, {"b": 1, "X": 2}.get(role[step], 0), first_use

        ordered = in_order(sorted(written.values(), key=when), self._gradients_in)
        return [Line(name, self._data_first(self.terms[name])) for name in ordered]

    def _data_first(self, term: Term) -> Term:
        """A penalty's share of a gradient comes after the data's."""
        if term.kind != "+":
            return term
        penalties = {x for x in term.args if self.terms.keys().isdisjoint(x.names())}
        return term.with_args(sorted(term.args, key=penalties.__contains__))
