"""The identities of linear algebra that tidy a gradient, such as (A B)ᵀ = Bᵀ Aᵀ.

Each function takes operands at their full shape, and moves scalar factors out to the front.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from tinygrad_edu.equations import terms
from tinygrad_edu.equations.terms import (
    MINUS_ONE,
    ONE,
    ZERO,
    Term,
    add,
    addends_of,
    base_of,
    factors_of,
    full,
    multiply,
    power,
    product,
    split_scalar,
    thin,
)
from tinygrad_edu.op import Shape
from tinygrad_edu.ops.indexing import ARRAY, Key


def common_scalar(parts: Sequence[Term]) -> tuple[Term, list[Term]]:
    """The scalar that all parts share, but for its sign, and what is left of each."""
    scalars = [split_scalar(part)[0] for part in parts if thin(part) != ZERO]
    shared = {product(abs(scale), factors) for scale, factors in map(factors_of, scalars)}
    scalar = shared.pop() if len(shared) == 1 else ONE
    if any(map(terms.is_mask, factors_of(scalar)[1])):
        scalar = ONE
    if scalars and all(map(terms.is_negative, scalars)):
        scalar = terms.negate(scalar)
    if scalar == ONE:
        return ONE, list(parts)
    return scalar, [multiply(part, power(scalar, -1)) for part in parts]


def factored_sum(parts: Sequence[Term]) -> Term:
    whole = add(*parts)
    if whole.kind == "+" and len(whole.args) == 2:
        whole = _either(*whole.args) or _either(*whole.args[::-1]) or whole
    if whole.kind != "+" or not whole.shape:
        return whole
    scalar, rest = common_scalar(whole.args)
    return whole if scalar == ONE else multiply(scalar, add(*rest))


def _either(x: Term, y: Term) -> Term | None:
    """[c] x + [not c] y = where(c, x, y)."""
    for mask in filter(terms.is_mask, factors_of(y)[1]):
        if mask.args[0].kind == "logical_not":
            opposite = terms.real(condition := mask.args[0].args[0], "b")
            if opposite in factors_of(x)[1]:
                chosen, other = terms.split(x, opposite.__ne__)[0], terms.split(y, mask.__ne__)[0]
                return choice(condition, chosen, other)
    return None


def choice(condition: Term, chosen: Term, other: Term) -> Term:
    """where(c, g, k g) = g where(c, 1, k)."""
    shared = [x for x in factors_of(chosen)[1] if x in factors_of(other)[1]]
    rest = [terms.split(branch, lambda x: x not in shared)[0] for branch in (chosen, other)]
    scalar, rest = common_scalar(rest) if all(x.kind != "number" for x in rest) else (ONE, rest)
    args = [condition, *rest]
    return multiply(scalar, *shared, Term("where", args, terms.joint_shape(args)))


def linear(term: Term, positions: Sequence[int]) -> Term:
    """For an op that is linear in the operands at `positions` together."""
    args = list(term.args)
    if all(thin(args[i]) == ZERO for i in positions):
        return ZERO
    scalar, rest = common_scalar([args[i] for i in positions])
    for i, part in zip(positions, rest, strict=True):
        args[i] = part
    return multiply(scalar, term.with_args(args))


def _inside(term: Term, change: Callable[[Term], Term], shape: Shape) -> Term | None:
    """`change` applied to each array in an elementwise term, if they all have that `shape`."""
    if term.is_scalar and not term.shape:
        return term
    if term.kind not in terms.ARITHMETIC:
        return change(term) if term.shape == shape else None
    args = [_inside(arg, change, shape) for arg in term.args]
    changed = [arg for arg in args if arg is not None]
    return terms.recombine(term, changed) if len(changed) == len(args) else None


def transposed(x: Term, axes: Shape) -> Term:
    shape = tuple(x.shape[axis] for axis in axes)
    scalar, rest = split_scalar(x)
    if not thin(rest).shape or axes == tuple(range(len(axes))):
        return thin(x)
    if rest.kind == "transpose":
        inner = tuple(rest.settings["axes"][axis] for axis in axes)
        return multiply(scalar, transposed(rest.args[0], inner))
    plain = Term("transpose", [rest], shape, None, {"axes": axes})
    if rest.kind == "matmul" and all(len(arg.shape) == 2 for arg in rest.args):
        left, right = (full(transposed(arg, axes), arg.shape[::-1]) for arg in rest.args)
        return multiply(scalar, matrix_product(right, left, shape))
    if rest.kind in terms.ARITHMETIC:
        inside = _inside(rest, lambda arg: transposed(arg, axes), rest.shape)
        if inside is not None and inside.size <= plain.size:
            return multiply(scalar, inside)
    return multiply(scalar, plain)


def matrix_product(left: Term, right: Term, shape: Shape) -> Term:
    if ZERO in (thin(left), thin(right)):
        return ZERO
    if len(left.shape) == len(right.shape) == 2 and (left.is_scalar or right.is_scalar):
        return multiply(thin(left), thin(right))
    (a, left), (b, right) = split_scalar(left), split_scalar(right)
    return multiply(a, b, Term("matmul", [left, right], shape))


def reshaped(x: Term, shape: Shape) -> Term:
    scalar, rest = split_scalar(x)
    if x.shape == shape or (not thin(rest).shape and math.prod(shape)):
        return thin(x)
    if rest.kind == "reshape":
        return multiply(scalar, reshaped(rest.args[0], shape))
    if rest.kind in ("sum", "mean"):
        axis, whole = rest.settings["axis"], rest.args[0].shape
        for keepdims in True, False:
            if reduced_shape(whole, axis, keepdims) == shape:
                settings = {"axis": axis, "keepdims": keepdims}
                return multiply(scalar, Term(rest.kind, rest.args, shape, None, settings))
    plain = Term("reshape", [rest], shape)
    if rest.kind in terms.ARITHMETIC:
        inside = _inside(rest, lambda arg: reshaped(arg, shape), rest.shape)
        if inside is not None and inside.size < plain.size:
            return multiply(scalar, inside)
    return multiply(scalar, plain)


def reduced_shape(shape: Shape, axis: Shape, keepdims: bool) -> Shape:
    return tuple(1 if i in axis else n for i, n in enumerate(shape) if keepdims or i not in axis)


def indexed(term: Term) -> Term:
    x, key = term.args[0], term.settings["key"]
    if not thin(x).shape and math.prod(term.shape):
        return thin(x)
    if all(part in (None, ..., slice(None)) for part in key):
        return reshaped(x, term.shape)
    return linear(term, [0])


def scattered(parts: Sequence[tuple[Term, Key, Sequence[Term]]], shape: Shape) -> Term:
    """Zeros of `shape` with each part's values added at its index."""
    if tiles := _tiles([key for _, key, _ in parts], shape):
        kind, axis, order = tiles
        pieces = [parts[i][0] for i in order]
        if len(pieces) == 1:
            return reshaped(pieces[0], shape)
        return linear(Term(kind, pieces, shape, None, {"axis": axis}), range(len(pieces)))
    return factored_sum([_scattered_once(*part, shape) for part in parts])


def _scattered_once(values: Term, key: Key, arrays: Sequence[Term], shape: Shape) -> Term:
    if all(part in (None, ..., slice(None)) for part in key):
        return reshaped(values, shape)
    if all(part in (..., slice(None), slice(None, None, 1), slice(None, None, -1)) for part in key):
        return linear(Term("index", [values], shape, None, {"key": key}), [0])
    if key == (ARRAY, ARRAY) and len(shape) == 2 and arrays[0].shape == arrays[1].shape:
        # P[arange(m), y] picks what P ⊙ one_hot(y) keeps.
        for examples in 0, 1:
            if arrays[examples].kind == "arange" and arrays[examples].shape == (shape[examples],):
                scale, factors = factors_of(thin(values))
                wholes = [_before_picking(factor, arrays, shape) for factor in factors]
                if None not in wholes:
                    return multiply(
                        terms.number(scale),
                        _one_hot(arrays[1 - examples], shape, examples),
                        *filter(None, wholes),
                    )
    return linear(Term("scatter", [values, *arrays], shape, None, {"key": key}), [0])


def _before_picking(factor: Term, arrays: Sequence[Term], shape: Shape) -> Term | None:
    base, exponent = base_of(factor)
    if not base.shape:
        return factor
    picked = base.kind == "index" and base.args[1:] == tuple(arrays)
    if picked and base.args[0].shape == shape and base.settings["key"] == (ARRAY, ARRAY):
        return power(thin(base.args[0]), exponent)
    return None


def _one_hot(labels: Term, shape: Shape, examples: int) -> Term:
    rows = shape[::-1] if examples else shape
    one_hot = Term("one_hot", [labels], rows, None, {"classes": rows[1]})
    return transposed(one_hot, (1, 0)) if examples else one_hot


def _tiles(keys: Sequence[Key], shape: Shape) -> tuple[str, int, list[int]] | None:
    """If the keys cut one axis into pieces: how to join them, along which axis, in what order."""
    places: list[tuple[int, Any]] = []
    for key in keys:
        cuts = [i for i, part in enumerate(key) if part not in (..., slice(None))]
        if len(cuts) != 1 or type(key[cuts[0]]) not in (int, slice):
            return None
        axis = cuts[0] + (len(shape) - len(key) if ... in key[: cuts[0]] else 0)
        places.append((axis, range(shape[axis])[key[cuts[0]]]))
    if len({(axis, type(span)) for axis, span in places}) != 1:
        return None
    spans = [range(span, span + 1) if type(span) is int else span for _, span in places]
    order = sorted(range(len(spans)), key=lambda i: spans[i].start)
    ordered = [range(0), *(spans[i] for i in order), range(shape[axis], shape[axis] + 1)]
    if any(a.stop != b.start or b.step != 1 or not b for a, b in pairwise(ordered)):
        return None
    return "stack" if type(places[0][1]) is int else "concatenate", axis, order


def oriented(term: Term) -> Term:
    """2 (Z − Y) in place of −2 (Y − Z)."""
    scale, factors = factors_of(term)
    for i, factor in enumerate(factors if scale < 0 else ()):
        parts = addends_of(factor)
        if len(parts) > 1 and any(map(terms.is_negative, parts)):
            if len(factors) == 1 or all(part.kind != "number" for part in parts):
                flipped = add(*(multiply(MINUS_ONE, part) for part in parts))
                return multiply(terms.number(-scale), *factors[:i], flipped, *factors[i + 1 :])
    return term
