"""Matrix and tensor products."""

import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_edu.op import Array, Op, operand
from tinygrad_edu.ops.arithmetic import multiply
from tinygrad_edu.ops.rearranging import diagonal
from tinygrad_edu.ops.shape import as_shape, blank, reshape, reshaped, transpose


def rows(x: Array) -> Array:
    """`x` as a matrix, with all its leading axes run together."""
    return x if x.ndim == 2 else reshaped(x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))


def _product(a: Array, b: Array) -> Array:
    # matmul is slower to start, and leaves BLAS for outer products; dot clears its result first.
    large = a.size + b.size > 8192 and len(b) > 1 and a.flags.forc and b.flags.forc
    # With a single element, dot would also skip a zero and make 0 · NaN into 0.
    return a @ b if large or a.size == 1 or b.size == 1 else a.dot(b)


def _matmul(a: Array, b: Array) -> Array:
    if not (getattr(a, "ndim", 0) and getattr(b, "ndim", 0)):
        raise ValueError("a number has no axis to multiply along; use * to scale")
    try:
        if b.ndim > 2:
            return np.matmul(a, b)
        if a.ndim > 2:  # one large product is quicker than a stack of small ones
            return _product(rows(a), b).reshape(a.shape[:-1] + b.shape[1:])
        return _product(a, b)
    except ValueError:
        columns, inner = a.shape[-1], b.shape[-2:][0]
        raise ValueError(
            f"the left has {columns} columns but the right has {inner} rows; one may need a .T"
            if columns != inner
            else "the axes before the last two do not broadcast"
        ) from None


def _matmul_left(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g * b if a.ndim == 1 else g[..., None] * b
    if a.ndim == 1:
        return matmul(b, g) if b.ndim == 2 else matmul(b, g[..., None])[..., 0]
    return matmul(g, b.mT)


def _matmul_right(g: Array, out: Array, a: Array, b: Array) -> Array:
    if a.ndim == 1:
        return g * a if b.ndim == 1 else a[:, None] * g[..., None, :]
    if b.ndim == 1:
        return matmul(rows(a).mT, g if g.ndim == 1 else reshape(g, -1))
    if b.ndim == 2:
        a, g = rows(a), rows(g)
    return matmul(a.mT, g)


matmul: Op = Op("matmul", _matmul, _matmul_left, _matmul_right)


def dot(a: Array, b: Array) -> Array:
    """As `numpy.dot`."""
    a, b = operand(a), operand(b)
    if a.ndim == 0 or b.ndim == 0:
        return multiply(a, b)
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


def inner(a: Array, b: Array) -> Array:
    """As `numpy.inner`."""
    a, b = operand(a), operand(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else multiply(a, b)


def outer(a: Array, b: Array) -> Array:
    """As `numpy.outer`."""
    return matmul(reshape(a, (-1, 1)), reshape(b, (1, -1)))


def tensordot(a: Array, b: Array, axes: int | Sequence[Any] = 2) -> Array:
    """As `numpy.tensordot`."""
    a, b = operand(a), operand(b)
    of_a, of_b = axes if isinstance(axes, Sequence) else (range(-axes, 0), range(axes))
    of_a, of_b = (normalize_axis_tuple(as_shape(i), x.ndim) for i, x in [(of_a, a), (of_b, b)])
    shared = [a.shape[i] for i in of_a]
    if shared != [b.shape[i] for i in of_b]:
        raise ValueError(
            f"tensordot: axes {of_a} of {a.shape} and axes {of_b} of {b.shape} differ in length."
        )
    rest_a = [i for i in range(a.ndim) if i not in of_a]
    rest_b = [i for i in range(b.ndim) if i not in of_b]
    front, back = [a.shape[i] for i in rest_a], [b.shape[i] for i in rest_b]
    left = reshape(transpose(a, [*rest_a, *of_a]), (math.prod(front), math.prod(shared)))
    right = reshape(transpose(b, [*of_b, *rest_b]), (math.prod(shared), math.prod(back)))
    return reshape(matmul(left, right), front + back)


def _unused_letters(*terms: str) -> list[str]:
    return sorted(set(string.ascii_letters).difference(*terms))


def _lengths(terms: Sequence[str], operands: Sequence[Array]) -> dict[str, int]:
    """The length of each letter's axis after broadcasting."""
    lengths: dict[str, int] = {}
    for term, x in zip(terms, operands, strict=True):
        for letter, n in zip(term, x.shape, strict=True):
            if lengths.get(letter, 1) == 1:
                lengths[letter] = n
    return lengths


def _einsum(*operands: Array, terms: tuple[str, ...], result: str) -> Array:
    # Planning a route through BLAS takes longer than a small product does.
    large = len(operands) > 1 and math.prod(_lengths(terms, operands).values()) > 20_000
    return np.einsum(f"{','.join(terms)}->{result}", *operands, optimize=large)


def _einsum_gradient(
    i: int, g: Array, operands: Sequence[Array], terms: Sequence[str], result: str
) -> Array:
    """The same product, with `g` in place of operand `i` and that operand's axes as the result."""
    factors = [g, *operands[:i], *operands[i + 1 :]]
    labels = [result, *terms[:i], *terms[i + 1 :]]
    supplied, spare, target = _lengths(labels, factors), _unused_letters(*terms), ""
    for letter, n in zip(terms[i], operands[i].shape, strict=True):
        if letter in target:  # the forward read a diagonal, so write one
            twin = spare.pop()
            factors.append(np.eye(n, dtype=g.dtype))
            labels.append(letter + twin)
            letter = twin
        elif letter not in supplied or supplied[letter] == 1 != n:  # summed over, so repeat
            factors.append(np.ones(n, g.dtype))
            labels.append(letter)
        target += letter
    return contraction(*factors, terms=tuple(labels), result=target)


contraction: Op = Op(
    "einsum",
    _einsum,
    joint=lambda needed, g, out, *operands, terms, result: [
        _einsum_gradient(i, g, operands, terms, result) if need else None
        for i, need in enumerate(needed)
    ],
)


def _rearranged(x: Array, term: str, result: str) -> Array:
    """An einsum that sums nothing, and so is a view in NumPy."""
    for letter in result:
        while (i := term.index(letter)) != (j := term.rindex(letter)):
            x, term = diagonal(x, 0, i, j), term[:i] + term[i + 1 : j] + term[j + 1 :] + letter
    return transpose(x, [term.index(letter) for letter in result])


def _from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Array]]:
    def spell(axes: Sequence[Any]) -> str:
        letters = string.ascii_uppercase + string.ascii_lowercase
        return "".join("..." if axis is ... else letters[axis] for axis in axes)

    subscripts = ",".join(map(spell, arguments[1::2]))
    if len(arguments) % 2:
        return f"{subscripts}->{spell(arguments[-1])}", arguments[:-1:2]
    return subscripts, arguments[::2]


def einsum(*arguments: Any, optimize: Any = None) -> Array:
    """As `numpy.einsum`. Large products are always optimised, so `optimize` changes nothing."""
    subscripts, given = (
        (arguments[0], arguments[1:])
        if isinstance(arguments[0], str)
        else _from_sublists(arguments)
    )
    operands = [operand(x) for x in given]
    inputs, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    problem = f"einsum: {subscripts!r} does not fit shapes {[x.shape for x in operands]}"
    if len(terms) != len(operands):
        raise ValueError(f"{problem}: give one term for each array.")
    hidden = [x.ndim - len(t.replace("...", "")) for t, x in zip(terms, operands, strict=True)]
    if any(n < 0 or (n and "..." not in term) for n, term in zip(hidden, terms, strict=True)):
        raise ValueError(f"{problem}: give one letter for each axis.")
    if not arrow:
        once = sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1)
        result = "..." + "".join(once)
    dots = "".join(_unused_letters(subscripts)[: max(hidden)])
    if dots and "..." not in result:
        raise ValueError(f"{problem}: the result needs '...' too.")
    terms = [t.replace("...", dots[len(dots) - n :]) for t, n in zip(terms, hidden, strict=True)]
    result = result.replace("...", dots)
    if len(terms) == 1 and sorted(set(terms[0])) == sorted(result):
        np.einsum(f"{terms[0]}->{result}", blank(operands[0].shape))  # NumPy checks the lengths
        return _rearranged(operands[0], terms[0], result)
    return contraction(*operands, terms=tuple(terms), result=result)
