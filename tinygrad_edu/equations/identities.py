"""The identities of linear algebra that tidy a gradient, such as (A B)ᵀ = Bᵀ Aᵀ.

Each function takes operands at their full shape, and moves scalar factors out to the front.
"""

from collections.abc import Callable, Sequence

from tinygrad_edu.equations import terms
from tinygrad_edu.equations.terms import ONE, ZERO, Term, factors_of, multiply, split_scalar, thin
from tinygrad_edu.op import Shape
from tinygrad_edu.ops.indexing import ARRAY, Key


def _common_scalar(parts: Sequence[Term]) -> tuple[Term, list[Term]]:
    """The scalar that all parts share, but for its sign, and what is left of each."""
    scalars = [split_scalar(part)[0] for part in parts if thin(part) != ZERO]
    shared = {terms.product(abs(scale), factors) for scale, factors in map(factors_of, scalars)}
    scalar = shared.pop() if len(shared) == 1 and not terms.masks_of(scalars[0]) else ONE
    if scalars and all(map(terms.is_negative, scalars)):
        scalar = terms.negate(scalar)
    return scalar, [part if scalar == ONE else terms.divide(part, scalar) for part in parts]


def factored_sum(parts: Sequence[Term]) -> Term:
    """x/m + y/m = (x + y)/m, and [c] x + [not c] y = where(c, x, y)."""
    whole = terms.add(*parts)
    if whole.kind != "+":
        return whole
    for x, y in (whole.args, whole.args[::-1]) if len(whole.args) == 2 else ():
        for mask in terms.masks_of(x):
            [c] = mask.args
            negations = [Term("logical_not", [c])]
            if c.kind == "greater":
                negations.append(Term("less_equal", c.args))
            if opposite := [other for other in terms.masks_of(y) if other.args[0] in negations]:
                return choice(c, _without(x, [mask]), _without(y, opposite))
    scalar, rest = _common_scalar(whole.args)
    return whole if scalar == ONE or not whole.shape else multiply(scalar, terms.add(*rest))


def _without(term: Term, unwanted: list[Term]) -> Term:
    scale, factors = factors_of(term)
    return terms.product(scale, [x for x in factors if x not in unwanted])


def choice(condition: Term, chosen: Term, other: Term) -> Term:
    """where(c, g, k g) = g where(c, 1, k)."""
    shared = [x for x in factors_of(chosen)[1] if x in factors_of(other)[1]]
    rest = [_without(chosen, shared), _without(other, shared)]
    scalar, rest = _common_scalar(rest) if all(x.kind != "Number" for x in rest) else (ONE, rest)
    return multiply(scalar, *shared, Term("where", [condition, *rest]))


def linear(term: Term, positions: Sequence[int]) -> Term:
    """For an op that is linear in the operands at `positions` together."""
    if all(thin(term.args[i]) == ZERO for i in positions):
        return ZERO
    scalar, rest = _common_scalar([term.args[i] for i in positions])
    changed = dict(zip(positions, rest, strict=True))
    return multiply(scalar, term.with_args(changed.get(i, x) for i, x in enumerate(term.args)))


def _inside(term: Term, change: Callable[[Term], Term], shape: Shape) -> Term | None:
    """`change` applied to each array in an elementwise term, if they all have that `shape`."""
    if not term.shape:
        return term
    if term.kind not in terms.ARITHMETIC:
        return change(term) if term.shape == shape else None
    args = [_inside(arg, change, shape) for arg in term.args]
    return None if None in args else terms.recombine(term, [*filter(None, args)])


def _shorter(plain: Term, change: Callable[[Term], Term]) -> Term:
    """(Yᵀ / Aᵀ)ᵀ = Y / A."""
    [x] = plain.args
    inside = _inside(x, change, x.shape) if x.kind in terms.ARITHMETIC else None
    return inside if inside is not None and inside.size <= plain.size else plain


def transposed(x: Term, axes: Shape) -> Term:
    shape = tuple(x.shape[axis] for axis in axes)
    scalar, rest = split_scalar(x)
    if not thin(rest).shape or axes == tuple(range(len(axes))):
        return thin(x)
    if rest.kind == "transpose":
        inner = tuple(rest.settings["axes"][axis] for axis in axes)
        return multiply(scalar, transposed(rest.args[0], inner))
    swaps = axes[:-2] == tuple(range(len(axes) - 2))
    if rest.kind == "matmul" and swaps and all(len(arg.shape) == len(axes) for arg in rest.args):
        left, right = (
            terms.full(transposed(arg, axes), tuple(arg.shape[i] for i in axes))
            for arg in rest.args
        )
        return multiply(scalar, matrix_product(right, left, shape))
    plain = Term("transpose", [rest], shape, None, {"axes": axes})
    return multiply(scalar, _shorter(plain, lambda arg: transposed(arg, axes)))


def matrix_product(left: Term, right: Term, shape: Shape) -> Term:
    if ZERO in (thin(left), thin(right)):
        return ZERO
    if len(shape) == 2 and any(x.shape == (1, 1) and not thin(x).shape for x in (left, right)):
        return multiply(thin(left), thin(right))
    (a, left), (b, right) = split_scalar(left), split_scalar(right)
    return multiply(a, b, Term("matmul", [left, right], shape))


def reshaped(x: Term, shape: Shape) -> Term:
    scalar, rest = split_scalar(x)
    if x.shape == shape or (not thin(rest).shape and all(shape)):
        return thin(x)
    if rest.kind == "reshape":
        return multiply(scalar, reshaped(rest.args[0], shape))
    for keepdims in (True, False) if rest.kind in ("sum", "mean") else ():
        other = reduction(rest.kind, rest.args[0], rest.settings["axis"], keepdims)
        if other.shape == shape:
            return multiply(scalar, other)
    return multiply(scalar, _shorter(Term("reshape", [rest], shape), lambda y: reshaped(y, shape)))


def reduction(kind: str, x: Term, axis: Shape, keepdims: bool) -> Term:
    """A sum or a mean, just as it stands."""
    shape = tuple(1 if i in axis else n for i, n in enumerate(x.shape) if keepdims or i not in axis)
    return Term(kind, [x], shape, None, {"axis": axis, "keepdims": keepdims})


def _takes_all(key: Key) -> bool:
    return all(part in (None, ..., slice(None)) for part in key)


def indexed(term: Term) -> Term:
    if _takes_all(term.settings["key"]) or (not thin(term.args[0]).shape and all(term.shape)):
        return reshaped(term.args[0], term.shape)
    return linear(term, [0])


def scattered(values: Term, key: Key, arrays: Sequence[Term], shape: Shape) -> Term:
    """Zeros of `shape`, with the values added at an index."""
    if _takes_all(key):
        return reshaped(values, shape)

    def unpicked(factor: Term) -> Term:
        base, exponent = terms.base_of(factor)
        picked = (
            base.kind == "index" and base.settings["key"] == key and [*base.args[1:]] == [*arrays]
        )
        return terms.power(base.args[0], exponent) if picked else factor

    # P[arange(m), y] picks what P ⊙ one_hot(y) keeps.
    for side in (0, 1) if key == (ARRAY, ARRAY) and len(shape) == 2 else ():
        examples, labels = arrays[side], arrays[1 - side]
        if examples.kind == "arange" and examples.shape == labels.shape == (shape[side],):
            scalar, rest = split_scalar(thin(values))
            wholes = [unpicked(factor) for factor in factors_of(rest)[1]]
            if all(x.shape == shape for x in wholes):
                rows = shape[side], shape[1 - side]
                hot = Term("one_hot", [labels], rows, None, {"classes": rows[1]})
                return multiply(scalar, transposed(hot, (side, 1 - side)), *wholes)
    return linear(Term("scatter", [values, *arrays], shape, None, {"key": key}), [0])


def assembled(parts: Sequence[Term], shape: Shape) -> Term:
    """A sum of scatters. Those that fill an axis, slice by slice, are a concatenation."""
    for axis, length in enumerate(shape if len(parts) > 1 else ()):
        blocks: dict[tuple[int, ...], Term] = {}
        for scalar, rest in map(split_scalar, parts):
            *before, last = rest.settings["key"] if rest.kind == "scatter" else [None]
            if before == [slice(None)] * axis and type(last) is slice and last.step in (None, 1):
                blocks[last.indices(length)[:2]] = multiply(scalar, rest.args[0])
        places = sorted(blocks)
        edges = [0, *(edge for place in places for edge in place), length]
        if len(places) == len(parts) and edges[::2] == edges[1::2]:
            whole = Term(
                "concatenate", map(blocks.__getitem__, places), shape, None, {"axis": axis}
            )
            return linear(whole, range(len(parts)))
    return factored_sum(parts)


def oriented(term: Term) -> Term:
    """2 (Z − Y) in place of −2 (Y − Z)."""
    scale, factors = factors_of(term)
    for i, factor in enumerate(factors if scale < 0 else ()):
        differs = factor.kind == "+" and any(map(terms.is_negative, factor.args))
        if differs and (len(factors) == 1 or all(x.kind != "Number" for x in factor.args)):
            flipped = terms.add(*map(terms.negate, factor.args))
            return multiply(terms.number(-scale), *factors[:i], flipped, *factors[i + 1 :])
    return term


def folded(term: Term) -> Term:
    """A logical op, with any operand that is simply True or False taken out."""
    args = [thin(arg) for arg in term.args]
    truths = [bool(x.value) if x.kind == "Constant" and not x.shape else None for x in args]
    if term.kind == "logical_not" and truths[0] is not None:
        return terms.constant(not truths[0])
    if term.kind in ("logical_and", "logical_or"):
        decisive = term.kind == "logical_or"
        if decisive in truths:
            return terms.constant(decisive)
        if (not decisive) in truths:
            return args[1 - truths.index(not decisive)]
    return term
