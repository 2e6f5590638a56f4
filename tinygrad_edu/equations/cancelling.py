"""Cancelling within elementwise terms, by SymPy, and only where that is sure to be quick.

To SymPy each matrix product, name or other atom is a numbered unknown. So like layers give the
very same expression, which is worked out once.
"""

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any

import sympy

from tinygrad_edu.equations import terms
from tinygrad_edu.equations.terms import Term, add, multiply, number, power

_UNKNOWNS = sympy.symbols("x:9")
_MOST_MONOMIALS = 150
_HIGHEST_DEGREE = 12
_HALF = Fraction(1, 2)


def _opened(term: Term, roots: set[Term]) -> tuple[list[Term], Fraction] | None:
    """The parts of a term that is no atom, and the power that they are raised to."""
    if term.size and term in roots:  # beside √v, v is its square
        return [power(term, _HALF)], Fraction(2)
    # What a mask covers could be NaN, and so must not be moved out from under it.
    if term.kind == "+" or (term.kind in ("*", "Number") and not terms.masks_of(term)):
        return list(term.args), Fraction(1)
    if term.kind == "^" and term.size:  # 1/m is an atom, so that it stays with its own addend
        if term.value.denominator == 1 and term.args[0].kind != "*":
            return list(term.args), term.value
        if term.value.denominator == 2 and term.value != _HALF:
            return [power(term.args[0], _HALF)], 2 * term.value
    return None


class Polynomial:
    """A term as a ratio of polynomials in its `atoms`, which it `mentions` so many times."""

    def __init__(self, term: Term) -> None:
        self._term = term
        self._roots = {x.args[0] for x in term.walk() if x.kind == "^" and x.value.denominator == 2}
        self._mentions: list[Term] = []
        above, below, degree = self._extent(term)
        self.atoms = list(dict.fromkeys(self._mentions))
        small = above + below <= _MOST_MONOMIALS and degree <= _HIGHEST_DEGREE
        self._is_quick = small and 0 < len(self.atoms) < len(_UNKNOWNS)

    def _extent(self, term: Term) -> tuple[int, int, int]:
        """Bounds on the monomials above and below the line, and on the degree."""
        opened = _opened(term, self._roots)
        if opened is None:
            self._mentions.append(term)
        if opened is None or not opened[0]:
            return 1, 1, int(opened is None)
        aboves, belows, degrees = zip(*map(self._extent, opened[0]), strict=True)
        above, below, degree = math.prod(aboves), math.prod(belows), sum(degrees)
        if term.kind == "+":
            above = sum(a * below // b for a, b in zip(aboves, belows, strict=True))
            degree = degree if below > 1 else max(degrees)
        n = min(abs(int(opened[1])), _HIGHEST_DEGREE + 1)
        above, below = (min(math.comb(count + n - 1, n), 10**6) for count in (above, below))
        return (above, below, degree * n) if opened[1] > 0 else (below, above, degree * n)

    def _to_sympy(self, term: Term) -> Any:
        opened = _opened(term, self._roots)
        if opened is None:
            return _UNKNOWNS[self.atoms.index(term)]
        parts = [self._to_sympy(part) for part in opened[0]]
        if opened[1] != 1:
            return parts[0] ** int(opened[1])
        return sympy.Add(*parts) if term.kind == "+" else sympy.Mul(term.value, *parts)

    def other_forms(self) -> list[Term]:
        """The term with common factors cancelled, once factored and once multiplied out."""
        if not self._is_quick or len(self._mentions) == len(self.atoms):
            return []
        return [_from_sympy(x, self.atoms) for x in _cancelled(self._to_sympy(self._term))]

    def solved(self, name: Term) -> dict[Term, Term]:
        """`name` = the term, solved for each atom that it can be: A = E / S gives E = A S."""
        if not self._is_quick or any(x.kind == "Mask" for x in self._term.walk()):
            return {}
        solutions = _solutions(self._to_sympy(self._term), len(self.atoms)).items()
        return {self.atoms[i]: _from_sympy(x, [*self.atoms, name]) for i, x in solutions}


@lru_cache(maxsize=1024)
def _cancelled(expression: Any) -> list[Any]:
    ratio = sympy.cancel(expression)
    if ratio.has(sympy.nan, sympy.zoo):
        return []
    return [sympy.factor(ratio), sympy.factor_terms(sympy.expand(ratio), clear=False)]


@lru_cache(maxsize=1024)
def _solutions(expression: Any, count: int) -> dict[int, Any]:
    above, below = sympy.fraction(sympy.cancel(expression))
    equation = sympy.expand(above - _UNKNOWNS[count] * below)
    return {
        i: sympy.factor(-equation.coeff(x, 0) / equation.coeff(x, 1))
        for i, x in enumerate(_UNKNOWNS[:count])
        if not equation.has(sympy.nan, sympy.zoo) and sympy.degree(equation, x) == 1
    }


def _place(expression: Any) -> tuple[int, bool]:
    """Sorts parts as their atoms came in the original, with x before 1 − x."""
    return min(map(_UNKNOWNS.index, expression.free_symbols), default=-1), expression.has(sympy.Add)


def _from_sympy(expression: Any, atoms: list[Term]) -> Term:
    if expression.is_Rational:
        return number(Fraction(expression.p, expression.q))
    if expression.is_Symbol:
        return atoms[int(_UNKNOWNS.index(expression))]
    if expression.is_Pow:
        return power(_from_sympy(expression.base, atoms), int(expression.exp))
    args = [_from_sympy(part, atoms) for part in sorted(expression.args, key=_place)]
    if expression.is_Mul:
        return multiply(*args)
    # SymPy writes −(A − 1) and (1/2) (2 x + y), where people write 1 − A and x + y / 2.
    if args[0].kind != "Number" and any(abs(terms.factors_of(arg)[0]) == 1 for arg in args):
        return add(*args)
    scale = number(terms.factors_of(args[0])[0])
    return multiply(scale, add(*(terms.divide(arg, scale) for arg in args)))
