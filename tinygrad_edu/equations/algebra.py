"""Making a gradient as short as it can be, given what the names in it stand for."""

import math
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction

from tinygrad_edu.equations import identities, terms
from tinygrad_edu.equations.batch import Batch
from tinygrad_edu.equations.cancelling import Polynomial
from tinygrad_edu.equations.identities import reduction
from tinygrad_edu.equations.terms import ONE, Term, factors_of, full, multiply, number, split, thin
from tinygrad_edu.op import Shape

_LARGEST = 80  # symbols in a term that is worth an attempt
_LOOK_THROUGH = 4


def _is_level(term: Term, axis: Shape, ndim: int) -> bool:
    """Whether `term` is the same all along those axes of an array that it is broadcast to."""
    return all(((1,) * ndim + term.shape)[i - ndim] == 1 for i in axis)


def _count(total: Term) -> int:
    return math.prod(total.args[0].shape[i] for i in total.settings["axis"])


def _divisors(term: Term) -> set[Term]:
    bases = {x.args[0] for x in term.walk() if x.kind == "^" and x.value < 0}
    return {atom for base in bases for atom in Polynomial(base).atoms}


class Algebra:
    """Builds and shortens terms.

    definition    what a name stands for, or None for an input
    sums_to_one   whether the input of that name does so along some axes
    """

    def __init__(
        self,
        definition: Callable[[Term], Term | None],
        sums_to_one: Callable[[Term, Shape], bool],
        batch: Batch,
    ) -> None:
        self._definition, self._sums_to_one = definition, sums_to_one
        self._m, self._over_m, self._examples = batch.symbol, terms.power(batch.symbol, -1), batch.m

    def rewritten(self, term: Term) -> Term:
        """`term`, after any identity that applies to its outermost op."""
        kind, args, settings = term.kind, term.args, term.settings
        if kind == "sum":
            return self._total(term)
        if kind == "mean" and _count(term):
            total = self._total(reduction("sum", args[0], **settings))
            return self._as_mean(multiply(number(Fraction(1, _count(term))), total), True)
        if kind == "matmul":
            return identities.matrix_product(args[0], args[1], term.shape)
        if kind == "transpose":
            return identities.transposed(args[0], settings["axes"])
        if kind == "reshape":
            return identities.reshaped(args[0], term.shape)
        if kind == "index":
            return identities.indexed(term)
        if kind == "scatter":
            return identities.scattered(args[0], settings["key"], args[1:], term.shape)
        if kind == "exp" and (inner := self._meaning(args[0])).kind == "log_softmax":
            return Term("softmax", inner.args, inner.shape, None, inner.settings)
        return term

    def substituted(self, term: Term, values: Mapping[Term, Term]) -> Term:
        return values.get(term) or self._rebuilt(term, lambda x: self.substituted(x, values))

    def _rebuilt(self, term: Term, change: Callable[[Term], Term]) -> Term:
        # A whole rule names its op's result and operands, and only its gradient is open to change.
        open_args = term.args[: 1 if term.kind == "Rule" else None]
        args = [*map(change, open_args), *term.args[len(open_args) :]]
        if all(new is old for new, old in zip(args, term.args, strict=True)):
            return term
        if term.kind == "+":
            return identities.factored_sum([thin(arg) for arg in args])
        if term.kind in terms.ARITHMETIC:
            return terms.recombine(term, args)
        if term.kind == "broadcast_to":
            return full(args[0], term.shape)
        args = [full(new, old.shape) for new, old in zip(args, term.args, strict=True)]
        return self.rewritten(term.with_args(args))

    def _meaning(self, term: Term) -> Term:
        return (term.kind == "Name" and self._definition(term)) or term

    # Sums along axes

    def _total(self, total: Term) -> Term:
        [x], axis, count = total.args, total.settings["axis"], _count(total)
        if count == 1:
            return identities.reshaped(x, total.shape)
        # A factor that is the same all along the axes comes out, if it still lines up there.
        outside, inside = split(thin(x), lambda f: _is_level(f, axis, len(x.shape)) and count > 0)
        if outside.shape and not total.settings["keepdims"]:
            outside, inside = terms.split_scalar(thin(x))
        if not inside.shape:
            is_m = 0 < count == self._examples
            return multiply(outside, inside, self._m if is_m else number(count))
        known = self._known_total(inside, axis, x.shape, _LOOK_THROUGH)
        if known is not None and (total.settings["keepdims"] or not known.shape):
            return multiply(outside, known)
        return multiply(outside, total.with_args([full(inside, x.shape)]))

    def _known_total(self, term: Term, axis: Shape, shape: Shape, depth: int) -> Term | None:
        """The sum of something made of probabilities or of deviations, without summing."""
        kind, args = term.kind, term.args
        if term.shape != shape or depth < 0:
            return None
        if kind == "Name" and (definition := self._definition(term)):
            return self._known_total(definition, axis, shape, depth - 1)
        if kind == "Name":
            return ONE if self._sums_to_one(term, axis) else None
        if kind == "Real":
            return self._known_total(args[0], axis, shape, depth)
        if kind in ("softmax", "one_hot"):
            return ONE if axis == term.settings.get("axis", (len(shape) - 1,)) else None
        if kind == "transpose":
            inner = tuple(sorted(term.settings["axes"][i] for i in axis))
            return ONE if self._known_total(args[0], inner, args[0].shape, depth) == ONE else None
        if kind == "+":
            centre = self._meaning(terms.negate(args[1]))
            if len(args) == 2 and centre == reduction("mean", args[0], axis, True):
                return terms.ZERO
            totals = [self._known_total(addend, axis, shape, depth) for addend in args]
            return None if None in totals else terms.add(*filter(None, totals))
        if kind != "*":
            return None
        outside, inside = split(term, lambda factor: _is_level(factor, axis, len(shape)))
        for base, exponent in map(terms.base_of, factors_of(outside)[1]):
            if exponent < 0 and self._meaning(base) == reduction("sum", inside, axis, True):
                return multiply(outside, base)
        total = None if inside.kind == "*" else self._known_total(inside, axis, shape, depth)
        return total and multiply(outside, total)

    def _as_mean(self, term: Term, of_examples: bool) -> Term:
        """mean(x) in place of (1/n) sum(x). The course keeps (1/m) sum(dZ) as it is."""
        scale, factors = factors_of(term)
        for total in (factor for factor in factors if factor.kind == "sum"):
            count, m = _count(total), ONE
            if of_examples and self._over_m in factors and count % self._examples == 0:
                count, m = count // self._examples, self._m
            is_plain = m != ONE or (count > 2 and abs(scale * count) in (0.5, 1, 2))
            if is_plain and scale.denominator % count == 0:
                mean = reduction("mean", total.args[0], **total.settings)
                means = [mean if factor is total else factor for factor in factors]
                return multiply(number(scale * count), m, *means)
        return term

    # Shortening

    def shortest(self, term: Term, nearby: Iterable[Term] = ()) -> Term:
        """The shortest form found, using the definitions of its names and of those `nearby`."""
        best = self._tidied(term)
        for name in dict.fromkeys([*best.names(), *nearby] if term.size <= _LARGEST else ()):
            for atom, value in self._solved(name, term).items():
                changed = self.substituted(term, {atom: value})
                other = self._tidied(changed)
                # A new divisor could be zero where the gradient is finite, unless it is σ(Z).
                safe = {name} if self._meaning(name).kind == "sigmoid" else set()
                if other.size < best.size and _divisors(other) <= _divisors(term) | safe:
                    best, term = other, changed
                    break
        return best

    def _solved(self, name: Term, within: Term) -> dict[Term, Term]:
        """What the parts of a quotient are in terms of its name: exp(−Z) is (1 − A) / A."""
        definition = self._meaning(name)
        if definition.kind == "sigmoid":
            odds = Term("exp", definition.args)
            definition = terms.divide(odds, terms.add(ONE, odds))
        if definition.kind not in ("*", "^") or not _divisors(definition):
            return {}
        quotient, present = Polynomial(definition), set(within.walk())
        solutions = {} if present.isdisjoint(quotient.atoms) else quotient.solved(name)
        return {
            x: value for x, value in solutions.items() if x in present and x.shape == name.shape
        }

    def _tidied(self, term: Term) -> Term:
        term = self._as_mean(self._rebuilt(self._spread_m(term), self._tidied), False)
        if term.kind == "+":  # batch norm's dX − mean(dX), where the sum is spread out again
            spread = [x for x in term.walk() if x.kind == "sum" and x.args[0].shape == term.shape]
            term = term.with_args(self._as_mean(x, bool(spread)) for x in term.args)
        if term.kind in terms.ARITHMETIC and term.size <= _LARGEST:
            scalar, rest = split(term, lambda x: x.kind == "Mask" or x.shape == () != term.shape)
            for form in Polynomial(rest).other_forms():
                other = multiply(form, scalar)
                if other.size < term.size and _divisors(other) <= _divisors(term):
                    term = other
        return identities.oriented(term)

    def _spread_m(self, term: Term) -> Term:
        """m (x / m + y) = x + m y."""
        scale, factors = factors_of(term)
        for factor in factors if self._m in factors else ():
            if factor.kind == "+" and any(self._over_m in factors_of(x)[1] for x in factor.args):
                spread = identities.factored_sum([multiply(self._m, x) for x in factor.args])
                rest = [spread if x is factor else x for x in factors if x != self._m]
                return multiply(number(scale), *rest)
        return term
