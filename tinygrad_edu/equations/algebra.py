"""Making a gradient as short as it can be, given what the names in it stand for."""

import math
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction

from tinygrad_edu.equations import cancelling, identities, terms
from tinygrad_edu.equations.terms import (
    ARITHMETIC,
    ONE,
    Term,
    add,
    base_of,
    factors_of,
    full,
    multiply,
    number,
    power,
    split,
    thin,
)
from tinygrad_edu.op import Shape

_LARGEST = 80  # symbols in a term that is worth an attempt
_ATTEMPTS = 4000
_LOOK_THROUGH = 4
_SMALL = {Fraction(n, d) for n in (-2, -1, 1, 2) for d in (1, 2)}


def _varies(term: Term, axis: Shape, ndim: int) -> bool:
    return any(((1,) * ndim + term.shape)[i - ndim] != 1 for i in axis)


def _denominators(term: Term) -> set[Term]:
    return {x.args[0] for x in term.walk() if x.kind == "^" and x.value < 0}


def _is_spread(addend: Term, whole: Term) -> bool:
    """Whether the sums in an addend are broadcast back over what they summed."""
    return all(x.args[0].shape == whole.shape for x in addend.args if x.kind == "sum")


def _with_thin_args(term: Term, change: Callable[[Term], Term]) -> Term:
    args = [change(arg) for arg in term.args]
    return Term(term.kind, args, terms.joint_shape(args), term.value, term.settings)


class Algebra:
    """Builds and shortens terms.

    definition    what a name stands for, or None for an input
    sums_to_one   whether the input of that name does so along some axes
    m             the name for the number of examples, and that number
    """

    def __init__(
        self,
        definition: Callable[[Term], Term | None],
        sums_to_one: Callable[[Term, Shape], bool],
        m: tuple[Term, int] | None,
    ) -> None:
        self._definition, self._sums_to_one, self._m = definition, sums_to_one, m
        self._attempts = 0

    def rewritten(self, term: Term) -> Term:
        """`term`, after any identity that applies to its outermost op."""
        kind, args, settings = term.kind, term.args, term.settings
        if kind == "sum":
            return self._total(args[0], settings["axis"], settings["keepdims"])
        if kind == "mean" and (count := math.prod(args[0].shape[i] for i in settings["axis"])):
            total = self._total(args[0], settings["axis"], settings["keepdims"])
            outside, inside = split(total, lambda x: x.kind != "sum" or x.settings != settings)
            if inside.kind != "sum" or inside.args[0].shape != args[0].shape:
                return multiply(number(Fraction(1, count)), total)
            return multiply(outside, term.with_args(inside.args))
        if kind == "matmul":
            return identities.matrix_product(args[0], args[1], term.shape)
        if kind == "transpose":
            return identities.transposed(args[0], settings["axes"])
        if kind == "reshape":
            return identities.reshaped(args[0], term.shape)
        if kind == "index":
            return identities.indexed(term)
        if kind == "scatter":
            return identities.scattered([(args[0], settings["key"], args[1:])], term.shape)
        if kind in ("concatenate", "stack"):
            return identities.linear(term, range(len(args)))
        if kind == "exp" and (inner := self._meaning(args[0])).kind == "log_softmax":
            return Term("softmax", inner.args, inner.shape, None, inner.settings)
        return term

    def substituted(self, term: Term, values: Mapping[Term, Term]) -> Term:
        return values.get(term) or self._rebuilt(term, lambda x: self.substituted(x, values))

    def _rebuilt(self, term: Term, change: Callable[[Term], Term]) -> Term:
        args = [change(arg) for arg in term.args]
        if all(new is old for new, old in zip(args, term.args, strict=True)):
            return term
        if term.kind == "+":
            return identities.factored_sum([thin(arg) for arg in args])
        if term.kind in ARITHMETIC:
            return terms.recombine(term, args)
        if term.kind == "broadcast_to":
            return full(args[0], term.shape)
        args = [full(new, old.shape) for new, old in zip(args, term.args, strict=True)]
        return self.rewritten(term.with_args(args))

    def _meaning(self, term: Term) -> Term:
        return (term.kind == "name" and self._definition(term)) or term

    # Sums along axes

    def _total(self, x: Term, axis: Shape, keepdims: bool) -> Term:
        shape, ndim = identities.reduced_shape(x.shape, axis, keepdims), len(x.shape)
        count = math.prod(x.shape[i] for i in axis)
        if not axis or (count == 1 and math.prod(shape) == 1 and shape == x.shape):
            return thin(x)
        if count == 1:
            return identities.reshaped(x, shape)
        # A factor that is the same all along the axes comes out, if it still lines up there.
        outside, inside = terms.pull_out(
            thin(x), lambda f: not _varies(f, axis, ndim) and count > 0
        )
        if not keepdims and outside.shape:
            outside, inside = terms.split_scalar(thin(x))
        if not inside.shape:
            if self._m and count == self._m[1] and power(self._m[0], -1) in factors_of(outside)[1]:
                return multiply(outside, inside, self._m[0])
            return multiply(outside, inside, number(count))
        known = self._known_total(inside, axis, x.shape, _LOOK_THROUGH)
        if known is not None and (keepdims or not known.shape):
            return multiply(outside, known)
        settings = {"axis": axis, "keepdims": keepdims}
        return multiply(outside, Term("sum", [full(inside, x.shape)], shape, None, settings))

    def _known_total(self, term: Term, axis: Shape, shape: Shape, depth: int) -> Term | None:
        """The sum of something made of probabilities, without summing."""
        if term.shape != shape:
            return None
        if term.kind == "name":
            definition = self._definition(term)
            if definition is None:
                return ONE if self._sums_to_one(term, axis) else None
            return self._known_total(definition, axis, shape, depth - 1) if depth else None
        if term.kind == "softmax":
            return ONE if term.settings["axis"] == axis else None
        if term.kind == "one_hot":
            return ONE if axis == (len(shape) - 1,) else None
        if term.kind == "transpose":
            inner = tuple(sorted(term.settings["axes"][i] for i in axis))
            total = self._known_total(term.args[0], inner, term.args[0].shape, depth)
            return ONE if total == ONE else None
        if term.kind == "+" and len(term.args) == 2:  # deviations from a mean
            x, centre = term.args[0], self._meaning(terms.negate(term.args[1]))
            settings = {"axis": axis, "keepdims": True}
            if centre == Term("mean", [x], centre.shape, None, settings):
                return terms.ZERO
        if term.kind == "+":
            # Data is looked at last, and only if all else is known.
            totals = []
            for addend in sorted(term.args, key=self._is_data):
                if (total := self._known_total(addend, axis, shape, depth)) is None:
                    return None
                totals.append(total)
            return add(*totals)
        if term.kind != "*":
            return None
        outside, inside = split(term, lambda factor: not _varies(factor, axis, len(shape)))
        kept = identities.reduced_shape(shape, axis, True)
        plain = Term("sum", [inside], kept, None, {"axis": axis, "keepdims": True})
        for base, exponent in map(base_of, factors_of(outside)[1]):
            if exponent < 0 and self._meaning(base) == plain:
                return multiply(outside, base)
        total = None if inside.kind == "*" else self._known_total(inside, axis, shape, depth)
        return total and multiply(outside, total)

    def _is_data(self, term: Term) -> bool:
        return all(self._definition(name) is None for name in term.names())

    def _with_means(self, term: Term, of_examples: bool = False) -> Term:
        """mean(x) in place of (1/n) sum(x). The course keeps (1/m) sum(dZ) as it is."""
        scale, factors = factors_of(term)
        for factor in factors:
            if factor.kind == "sum":
                count = math.prod(factor.args[0].shape[i] for i in factor.settings["axis"])
                mean = Term("mean", factor.args, factor.shape, None, factor.settings)
                means = [mean if x is factor else x for x in factors]
                if self._m is None or count != self._m[1]:
                    if count > 2 and scale.denominator % count == 0 and scale * count in _SMALL:
                        return terms.product(scale * count, means)
                elif of_examples and power(self._m[0], -1) in factors:
                    return multiply(self._m[0], number(scale), *means)
        return term

    # Shortening

    def shortest(self, term: Term, nearby: Iterable[Term] = ()) -> Term:
        """The shortest form found, using the definitions of its names and of those `nearby`."""
        best = self._tidied(term)
        if term.size > _LARGEST:
            return best
        for name in dict.fromkeys([*best.names(), *nearby]):
            for atom, value in self._solved(name, term).items():
                changed = self.substituted(term, {atom: value})
                other = self._tidied(changed)
                if other.size < best.size and self._is_safe(other, term, name):
                    best, term = other, changed
                    break
        return best

    def _solved(self, name: Term, within: Term) -> dict[Term, Term]:
        definition = self._definition(name)
        if definition is not None and definition.kind == "sigmoid":
            odds = Term("exp", definition.args, definition.shape)
            definition = multiply(odds, power(add(ONE, odds), -1))
        if definition is None or definition.kind not in ("*", "^") or not _denominators(definition):
            return {}
        present = set(within.walk())
        if present.isdisjoint(cancelling.atoms_of(definition)):
            return {}
        solutions = cancelling.solved(name, definition).items()
        return {x: value for x, value in solutions if x in present and x.shape == name.shape}

    def _is_safe(self, new: Term, old: Term, name: Term | None = None) -> bool:
        """Whether `new` divides by nothing that could be zero where `old` is finite."""
        allowed = {x for base in _denominators(old) for x in cancelling.atoms_of(base)}
        if name is not None and self._meaning(name).kind == "sigmoid":
            allowed.add(name)
        divisors = {x for base in _denominators(new) for x in cancelling.atoms_of(base)}
        return divisors <= allowed

    def _tidied(self, term: Term) -> Term:
        term = self._with_means(self._rebuilt(term, self._tidied))
        if term.kind not in ARITHMETIC:
            return term
        term = self._spread_m(self._under_masks(term))
        if term.kind == "+" and any(
            x.kind != "*" or power(self._m[0], -1) not in x.args for x in term.args if self._m
        ):
            term = term.with_args(self._with_means(x, _is_spread(x, term)) for x in term.args)
        if term.size <= _LARGEST and self._attempts < _ATTEMPTS:
            self._attempts += 1
            scalar, rest = split(term, lambda x: terms.is_mask(x) or x.shape == () != term.shape)
            for form in cancelling.other_forms(rest):
                if (other := multiply(form, scalar)).size < term.size and self._is_safe(
                    other, term
                ):
                    term = other
        return identities.oriented(term)

    def _under_masks(self, term: Term) -> Term:
        """[c] exp([c] x) = [c] exp(x)."""
        masks = [x for x in factors_of(term)[1] if terms.is_mask(x)]
        if term.kind != "*" or not masks:
            return term

        def bare(x: Term) -> Term:
            if x in masks:
                return ONE
            pointwise = x.kind in ARITHMETIC or getattr(x.value, "elementwise", False)
            if not pointwise or x.kind == "call":
                return x
            return self._rebuilt(x, bare) if x.kind in ARITHMETIC else _with_thin_args(x, bare)

        return multiply(number(term.value), *(x if x in masks else bare(x) for x in term.args))

    def _spread_m(self, term: Term) -> Term:
        """m (x / m + y) = x + m y."""
        scale, factors = factors_of(term)
        if self._m is None or self._m[0] not in factors:
            return term
        m = self._m[0]
        for factor in factors:
            if factor.kind == "+" and any(power(m, -1) in factors_of(x)[1] for x in factor.args):
                spread = identities.factored_sum([multiply(m, x) for x in factor.args])
                rest = [spread if x is factor else x for x in factors if x != m]
                return multiply(number(scale), *rest)
        return term
