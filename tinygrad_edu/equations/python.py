"""Terms as NumPy expressions."""

import keyword
import math
import re
import unicodedata
from collections.abc import Container, Hashable
from fractions import Fraction
from typing import Any

import numpy as np

from tinygrad_edu.equations import printing, terms
from tinygrad_edu.equations.helpers import HELPERS
from tinygrad_edu.equations.library import library_ops, remember
from tinygrad_edu.equations.printing import Level, Piece, Printer
from tinygrad_edu.equations.terms import Term
from tinygrad_edu.op import Op

_OPERATORS = {
    "equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">",
    "greater_equal": ">=",
}  # fmt: skip
_IN_NUMPY = {
    **{x: x for x in ("sum", "mean", "prod", "max", "min", "einsum", "concatenate", "stack")},
    **{x: f"linalg.{x}" for x in ("inv", "det", "solve", "cholesky")},
    "at_least": "maximum", "at_most": "minimum", "detach": "asarray",
}  # fmt: skip
_RESERVED = {"np", "leaves", "gradients", "float", "slice", "sum", "users_op", "CONSTANTS"}
_LONGEST_SUM = 12


class Python(Printer):
    """Prints expressions, and notes what they need around them.

    as_floats  the integer inputs that are made floats on the way in
    mentioned  the names printed so far
    imports    lines for the top of the file
    helpers    the names of the functions from HELPERS that are called
    """

    def __init__(self, as_floats: Container[Term]) -> None:
        self.as_floats = as_floats
        self.mentioned: set[Term] = set()
        self.imports: dict[str, None] = {}
        self.helpers: dict[str, None] = {}
        self._identifiers: dict[Hashable, str] = {terms.PI: "np.pi"}
        self._taken = {*_RESERVED, *HELPERS, *keyword.kwlist, "__debug__"}
        self._library = library_ops()

    def identifier(self, thing: Hashable, name: str) -> str:
        """The Python name for `thing`: `name`, as far as Python allows."""
        if thing not in self._identifiers:
            text = unicodedata.normalize("NFKC", name)
            text = "".join(c if f"_{c}".isidentifier() else " " for c in text)
            text = "_".join(text.split()) or "x"
            text = unicodedata.normalize("NFKC", text if text.isidentifier() else f"layer{text}")
            while text in self._taken:
                text += "_"
            self._identifiers[thing] = text
            self._taken.add(text)
        return self._identifiers[thing]

    def name(self, term: Term) -> Piece:
        self.mentioned.add(term)
        return Piece(self.identifier(term, term.value))

    def setting(self, value: Any) -> str:
        """A literal for `value`, or else a reference to it."""
        if isinstance(value, np.ndarray):
            if not value.size or (value == value.flat[0]).all():
                fill = value.flat[0] if value.size else 0
                return f'np.full({value.shape}, {self.setting(fill)}, "{value.dtype}")'
            return f'np.array({self.setting(value.tolist())}, "{value.dtype}")'
        if isinstance(value, np.generic | np.dtype):
            return self.setting(value.item() if isinstance(value, np.generic) else value.name)
        if isinstance(value, float) and not math.isfinite(value):
            return re.sub("inf|nan", r"np.\g<0>", str(value))
        if type(value) in (list, tuple):
            items = ", ".join(map(self.setting, value))
            return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
        if type(value) is str and not {"'", '"'} & set(value):
            return f'"{repr(value)[1:-1]}"'
        if isinstance(value, tuple) and type(value).__module__.startswith("tinygrad_edu."):
            self.imports[f"from {type(value).__module__} import {type(value).__name__}"] = None
            return repr(value)
        if value is None or value is ... or type(value) in (bool, int, float, str, slice):
            return repr(value)
        return self._users(value, type(value).__name__.lower())

    def _users(self, thing: Any, name: str) -> str:
        identifier = self.identifier(id(thing), name)
        self.imports["from tinygrad_edu.equations import users_op"] = None
        self.imports[f"{identifier} = users_op({self.setting(remember(thing, name))})"] = None
        return identifier

    def _op(self, op: Op) -> str:
        """An expression for the op itself, or for the `custom_op` that it belongs to."""
        if op not in self._library:
            return self._users(getattr(op.forward, "__self__", op) if op.impure else op, op.name)
        (module, name), identifier = self._library[op], self.identifier(op, op.name)
        alias = "" if name == identifier else f" as {identifier}"
        self.imports[f"from {module} import {name}{alias}"] = None
        return identifier

    def _applied(self, function: str, /, *arguments: str, **settings: Any) -> Piece:
        if function in HELPERS:
            self.helpers[function] = None
        named = [f"{key}={self.setting(value)}" for key, value in settings.items()]
        return Piece(f"{function}({', '.join([*arguments, *named])})")

    def argument(self, term: Term) -> str:
        """A number stands for a float, and an op must not take it for an integer."""
        text = self(term)
        return f"{text}.0" if term.kind == "Number" and re.fullmatch(r"-?\d+", text) else text

    def _array(self, term: Term) -> str:
        """`term` as something with a shape, which a Python number is not."""
        bare = term.shape or term.kind == "Constant"
        return self.argument(term) if bare else f"np.asarray({self.argument(term)})"

    # Arithmetic

    def constant(self, term: Term) -> Piece:
        text = self.setting(term.value)
        return Piece(text, Level.SUM if text.startswith("-") else Level.ATOM)

    def real(self, term: Term) -> Piece:
        if term.args[0] in self.as_floats:
            return self.piece(term.args[0])
        return Piece(f"1.0 * {self.at(Level.POWER, term.args[0])}", Level.PRODUCT)

    def addition(self, term: Term) -> Piece:
        if len(term.args) <= _LONGEST_SUM:
            return super().addition(term)
        # Python's compiler would recurse over one long expression.
        return Piece("".join(["sum([\n", *(f"    {self(x)},\n" for x in term.args), "])"]))

    def product(self, term: Term) -> Piece:
        scale, factors = terms.factors_of(term)
        for mask in terms.masks_of(term):
            rest = terms.product(scale, [x for x in factors if x is not mask])
            return self._applied("np.where", self(mask.args[0]), self.argument(rest), "0.0")
        lines = []
        sides = printing.ratio(abs(scale), 17), printing.above_and_below(factors)
        for digits, side in zip(*sides, strict=True):
            digits = repr(float(digits)) if len(digits) > 15 else digits
            lines.append([digits] * (digits != "1") + [self.at(Level.POWER, x) for x in side])
        over, under = " * ".join(lines[0]) or "1", " * ".join(lines[1])
        text = f"{over} / {f'({under})' if lines[1][1:] else under}" if under else over
        level = Level.PRODUCT if factors or under else Level.ATOM
        return Piece(f"-{text}", Level.SUM) if scale < 0 else Piece(text, level)

    def raised(self, term: Term) -> Piece:
        if term.value == Fraction(1, 2):
            return self._applied("np.sqrt", self(term.args[0]))
        exponent = int(term.value) if term.value.denominator == 1 else float(term.value)
        return Piece(f"{self.at(Level.ATOM, term.args[0])}**{exponent}", Level.POWER)

    # Arrays

    def matmul(self, term: Term) -> Piece:
        left, right = term.args
        return Piece(f"{self.at(Level.MATMUL, left)} @ {self.at(Level.POWER, right)}", Level.MATMUL)

    def transpose(self, term: Term) -> Piece:
        if not printing.swaps_last_two(term):
            return self._applied("np.transpose", self(term.args[0]), str(term.settings["axes"]))
        return Piece(self.at(Level.ATOM, term.args[0]) + (".T" if len(term.shape) == 2 else ".mT"))

    def reshape(self, term: Term) -> Piece:
        if key := printing.new_axes(term.args[0].shape, term.shape):
            return Piece(self.at(Level.ATOM, term.args[0]) + self.subscript(key))
        return self._applied("np.reshape", self.argument(term.args[0]), str(term.shape))

    def broadcast(self, term: Term) -> Piece:
        return self._applied("np.broadcast_to", self.argument(term.args[0]), str(term.shape))

    def index(self, term: Term) -> Piece:
        x, *arrays = term.args
        whole = self.at(Level.ATOM, x) if x.shape else f"np.asarray({self.argument(x)})"
        return Piece(whole + self.subscript(term.settings["key"], arrays))

    def cache_of(self, name: Term) -> str:
        return self.identifier(("cache", name), f"{self(name)}_cache")

    def rule(self, term: Term) -> Piece:
        op, (g, out, *_) = self._op(term.value), term.args
        if term.value.impure:
            call = self._applied("run_backward", op, self.argument(g), self.cache_of(out))
        else:
            how = term.settings["how"]
            call = self._applied("run_rule", op, *map(self._array, term.args), **how)
        text = f"{call.text}[{printing.position_in(term) or 0}]"
        return self._applied("np.reshape", text, str(term.shape)) if term.is_scalar else Piece(text)

    def call(self, term: Term) -> Piece:
        kind, op = term.kind, term.value
        if kind in _OPERATORS:
            sides = (self.at(Level.SUM, x) for x in term.args)
            return Piece(f" {_OPERATORS[kind]} ".join(sides), Level.COMPARISON)
        if kind == "Call" and op.impure:  # gives the result and the cache
            arguments, options = self.arguments(term, [*map(self._array, term.args)], "")
            return self._applied("run_forward", self._op(op), *arguments, **options)
        in_numpy = kind in _IN_NUMPY or op is None or op.forward is vars(np).get(kind)
        if not in_numpy and kind not in HELPERS:
            return self._applied(self._op(op), *map(self._array, term.args), **term.settings)
        arguments, settings = self.arguments(term, [*map(self.argument, term.args)], "np.s_")
        if kind in ("concatenate", "stack"):
            arguments = [f"[{', '.join(arguments)}]"]
        arguments += [str(term.shape)] * (kind == "scatter")
        idle = [("axis", None), ("keepdims", False), ("ddof", 0)]
        said = dict(item for item in settings.items() if item not in idle)
        function = kind if kind in HELPERS else f"np.{_IN_NUMPY.get(kind, kind)}"
        return self._applied(function, *arguments, **said)
