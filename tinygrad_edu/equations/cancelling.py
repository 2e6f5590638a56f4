"""Cancelling within elementwise terms, by SymPy, and only where that is sure to be quick.

SymPy sees a pattern: nested tuples in which each matrix product, name or other atom is a numbered
unknown. Like layers give like patterns, so each is worked out once.
"""

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any, TypeAlias

from tinygrad_edu.equations import terms
from tinygrad_edu.equations.terms import Term, add, multiply, number, power

Pattern: TypeAlias = tuple[Any, ...]

_MOST_ATOMS = 8
_MOST_MONOMIALS = 150
_HIGHEST_DEGREE = 12
_HALF = Fraction(1, 2)


def _analysed(term: Term) -> tuple[Pattern, list[Term]]:
    """The pattern of `term`, and its atoms."""
    atoms: list[Term] = []
    roots = {x.args[0] for x in term.walk() if x.kind == "^" and x.value.denominator == 2}
    return _pattern(term, atoms, roots), atoms


def _pattern(term: Term, atoms: list[Term], roots: set[Term]) -> Pattern:
    if term.kind == "number":
        return "number", term.value
    if term.size and term in roots:  # beside √v, v is its square
        return "^", _pattern(power(term, _HALF), atoms, roots), 2
    # What a mask covers could be NaN, and so must not be moved out from under it.
    if term.kind == "+" or (term.kind == "*" and not any(map(terms.is_mask, term.args))):
        scale = [("number", term.value)] if term.kind == "*" else []
        return term.kind, *scale, *(_pattern(arg, atoms, roots) for arg in term.args)
    if term.kind == "^" and term.size:  # 1/m is an atom, so that it stays with its own addend
        base, exponent = term.args[0], term.value
        if exponent.denominator == 1 and base.kind != "*":
            return "^", _pattern(base, atoms, roots), int(exponent)
        if exponent.denominator == 2 and exponent != _HALF:
            return "^", _pattern(power(base, _HALF), atoms, roots), exponent.numerator
    if term not in atoms:
        atoms.append(term)
    return "atom", atoms.index(term)


def atoms_of(term: Term) -> list[Term]:
    return _analysed(term)[1]


def _extent(pattern: Pattern) -> tuple[int, int, int, int]:
    """Bounds on the monomials above and below the line and on the degree; the atoms mentioned."""
    kind, *parts = pattern
    if kind in ("number", "atom"):
        return 1, 1, int(kind == "atom"), int(kind == "atom")
    if kind == "^":
        above, below, degree, mentions = _extent(parts[0])
        n = min(abs(parts[1]), _HIGHEST_DEGREE + 1)
        above, below = (math.comb(count + n - 1, n) for count in (above, below))
        above, below = (above, below) if parts[1] > 0 else (below, above)
        return min(above, 10**6), min(below, 10**6), degree * n, mentions
    aboves, belows, degrees, each = zip(*map(_extent, parts), strict=True)
    below = math.prod(belows)
    if kind == "*":
        return math.prod(aboves), below, sum(degrees), sum(each)
    above = sum(a * below // b for a, b in zip(aboves, belows, strict=True))
    return above, below, sum(degrees) if below > 1 else max(degrees), sum(each)


def _is_quick(pattern: Pattern, atoms: list[Term]) -> bool:
    if len(atoms) > _MOST_ATOMS:
        return False
    above, below, degree, _ = _extent(pattern)
    return above + below <= _MOST_MONOMIALS and degree <= _HIGHEST_DEGREE


def _to_sympy(pattern: Pattern) -> Any:
    import sympy

    kind, *parts = pattern
    if kind == "number":
        return sympy.Rational(parts[0].numerator, parts[0].denominator)
    if kind == "atom":
        return sympy.Symbol(f"x{parts[0]}")
    if kind == "^":
        return _to_sympy(parts[0]) ** parts[1]
    return (sympy.Add if kind == "+" else sympy.Mul)(*map(_to_sympy, parts))


def _from_sympy(expression: Any) -> Pattern:
    if expression.is_Rational:
        return "number", Fraction(expression.p, expression.q)
    if expression.is_Symbol:
        return "atom", int(expression.name[1:])
    if expression.is_Pow:
        return "^", _from_sympy(expression.base), int(expression.exp)
    parts = sorted(map(_from_sympy, expression.args), key=_first_atom)
    return "+" if expression.is_Add else "*", *parts


def _first_atom(pattern: Pattern) -> tuple[int, bool]:
    """Sorts parts as their atoms came in the original, with x before 1 − x."""
    if pattern[0] in ("number", "atom"):
        return (pattern[1] if pattern[0] == "atom" else _MOST_ATOMS + 1), False
    inner = [_first_atom(part)[0] for part in pattern[1:] if isinstance(part, tuple)]
    return min(inner), True


def _term(pattern: Pattern, atoms: list[Term]) -> Term:
    kind, *parts = pattern
    if kind == "number":
        return number(parts[0])
    if kind == "atom":
        return atoms[parts[0]]  # type: ignore[no-any-return]
    if kind == "^":
        return power(_term(parts[0], atoms), parts[1])
    args = [_term(part, atoms) for part in parts]
    if kind == "*":
        return multiply(*args)
    # SymPy writes −(A − 1) and (1/2) (2 x + y), where people write 1 − A and x + y / 2.
    args.sort(key=lambda arg: arg.kind != "number")
    scale = terms.factors_of(args[0])[0]
    if args[0].kind != "number" and any(abs(terms.factors_of(arg)[0]) == 1 for arg in args):
        return add(*args)
    return multiply(number(scale), add(*(multiply(number(1 / scale), arg) for arg in args)))


@lru_cache(maxsize=1024)
def _other_forms(pattern: Pattern) -> list[Pattern]:
    import sympy

    cancelled = sympy.cancel(_to_sympy(pattern))
    if cancelled.has(sympy.nan, sympy.zoo):
        return []
    return [_from_sympy(sympy.factor(cancelled)), _from_sympy(sympy.expand(cancelled))]


def other_forms(term: Term) -> list[Term]:
    """`term` with common factors cancelled, once factored and once multiplied out."""
    pattern, atoms = _analysed(term)
    if not _is_quick(pattern, atoms) or _extent(pattern)[3] == len(atoms):
        return []
    return [_term(form, atoms) for form in _other_forms(pattern)]


@lru_cache(maxsize=1024)
def _solutions(pattern: Pattern, count: int) -> dict[int, Pattern]:
    import sympy

    *unknowns, result = sympy.symbols(f"x:{count + 1}")
    above, below = sympy.fraction(sympy.cancel(_to_sympy(pattern)))
    equation = sympy.expand(above - result * below)
    if equation.has(sympy.nan, sympy.zoo):
        return {}
    return {
        i: _from_sympy(sympy.factor(-equation.coeff(x, 0) / equation.coeff(x, 1)))
        for i, x in enumerate(unknowns)
        if sympy.degree(equation, x) == 1
    }


def solved(name: Term, definition: Term) -> dict[Term, Term]:
    """`name = definition`, solved for each atom that it can be: A = E / S gives E = A S."""
    pattern, atoms = _analysed(definition)
    if not atoms or not _is_quick(pattern, atoms) or any(map(terms.is_mask, definition.walk())):
        return {}
    solutions = _solutions(pattern, len(atoms)).items()
    return {atoms[i]: _term(solution, [*atoms, name]) for i, solution in solutions}
