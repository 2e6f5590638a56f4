"""Terms as NumPy expressions."""

import keyword
import math
import re
import unicodedata
from enum import Enum
from fractions import Fraction
from typing import Any

import numpy as np

from tinygrad_edu.equations import terms
from tinygrad_edu.equations.helpers import HELPERS
from tinygrad_edu.equations.library import home_of, remember
from tinygrad_edu.equations.printing import (
    Level,
    Piece,
    Printer,
    above_and_below,
    new_axes,
    ratio,
    reduced_axes,
    subscript,
    swaps_last_two,
)
from tinygrad_edu.equations.terms import Term
from tinygrad_edu.op import Op

_OPERATORS = {
    "equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">",
    "greater_equal": ">=",
}  # fmt: skip
_REDUCTIONS = ("sum", "mean", "prod", "max", "min", "var", "std", "any", "all", "argmax", "argmin")
_IN_NUMPY = {
    **{name: name for name in ("add", "subtract", "multiply", "negative", "exp", "arange")},
    **{name: name for name in ("logical_and", "logical_or", "logical_not")},
    "at_least": "maximum", "at_most": "minimum", "where": "where", "inv": "linalg.inv",
    "det": "linalg.det", "solve": "linalg.solve", "cholesky": "linalg.cholesky", "log": "log",
}  # fmt: skip
_RESERVED = {"np", "leaves", "gradients", "float", "slice", "users_op", "CONSTANTS", *HELPERS}


def quoted(text: str) -> str:
    literal = repr(text)
    return f'"{literal[1:-1]}"' if '"' not in text and "'" not in text else literal


class Python(Printer):
    """Prints expressions, and notes what they need around them.

    mentioned  the names printed so far
    imports    lines for the top of the file
    helpers    the names of the functions from HELPERS that are called
    """

    def __init__(self, as_floats: set[Term]) -> None:
        self.mentioned: set[Term] = set()
        self.imports: dict[str, None] = {}
        self.helpers: dict[str, None] = {}
        self._as_floats = as_floats
        self._identifiers: dict[Any, str] = {}
        self._taken = set(_RESERVED)

    def identifier(self, thing: Any, name: str) -> str:
        """The Python name for `thing`: `name`, as far as Python allows."""
        if thing not in self._identifiers:
            text = unicodedata.normalize("NFKC", name)
            text = "".join(c if f"_{c}".isidentifier() else " " for c in text)
            text = "_".join(text.split()) or "x"
            text = text if text.isidentifier() else f"layer{text}"
            while text in self._taken or keyword.iskeyword(text) or text == "__debug__":
                text += "_"
            self._identifiers[thing] = text
            self._taken.add(text)
        return self._identifiers[thing]

    def print_name(self, term: Term) -> Piece:
        self.mentioned.add(term)
        return Piece(self.identifier(term, term.value))

    def literal(self, value: Any) -> str:
        """A setting or a constant."""
        if isinstance(value, np.ndarray):
            dtype = (
                ""
                if np.array(value.tolist()).dtype == value.dtype
                else f", {self.literal(value.dtype)}"
            )
            if value.size > 1 and (value == value.flat[0]).all():
                return f"np.full({value.shape}, {self.literal(value.flat[0])}{dtype})"
            if not value.size:
                return f"np.zeros({value.shape}{dtype})"
            return f"np.array({self.literal(value.tolist())}{dtype})"
        if isinstance(value, np.generic):
            return self.literal(value.item())
        if isinstance(value, np.dtype):
            return quoted(value.name)
        if isinstance(value, float) and not math.isfinite(value):
            return str(value).replace("inf", "np.inf").replace("nan", "np.nan")
        if type(value) is list:
            return f"[{', '.join(map(self.literal, value))}]"
        if type(value) is tuple:
            return f"({', '.join(map(self.literal, value))}{',' * (len(value) == 1)})"
        if isinstance(value, str):
            return quoted(str(value))
        if value is None or value is ... or type(value) in (bool, int, float, slice):
            return repr(value)
        if type(value).__module__.startswith("tinygrad_edu.") and isinstance(value, tuple | Enum):
            self.imports[f"from {type(value).__module__} import {type(value).__name__}"] = None
            return str(value)
        return self._users(value, type(value).__name__.lower())

    def _users(self, thing: Any, name: str) -> str:
        identifier = self.identifier(id(thing), name)
        self.imports["from tinygrad_edu.equations import users_op"] = None
        self.imports[f"{identifier} = users_op({quoted(remember(thing, name))})"] = None
        return identifier

    def op(self, op: Op) -> str:
        """An expression for the op itself."""
        if (home := home_of(op)) is None:
            return self._users(getattr(op.forward, "__self__", op) if op.impure else op, op.name)
        module, name = home
        identifier = self.identifier(op, op.name)
        alias = "" if identifier == name else f" as {identifier}"
        self.imports[f"from {module} import {name}{alias}"] = None
        return identifier

    def applied(self, function: str, *arguments: str | Term, **settings: Any) -> Piece:
        if function in HELPERS:
            self.helpers[function] = None
        listed = [self.argument(x) if isinstance(x, Term) else x for x in arguments]
        listed += [f"{key}={self.literal(value)}" for key, value in settings.items()]
        return Piece(f"{function}({', '.join(listed)})")

    def argument(self, term: Term) -> str:
        """A number stands for a float, and an op must not take it for an integer."""
        text = self(term)
        return f"{text}.0" if term.kind == "number" and re.fullmatch(r"-?\d+", text) else text

    # Arithmetic

    def print_number(self, term: Term) -> Piece:
        return self.print_product(term) if term.value else Piece("0")

    def print_constant(self, term: Term) -> Piece:
        text = "np.pi" if term == terms.PI else self.literal(term.value)
        return Piece(text, Level.SUM if text.startswith("-") else Level.ATOM)

    def print_real(self, term: Term) -> Piece:
        if term.args[0] in self._as_floats:
            return self.piece(term.args[0])
        return Piece(f"1.0 * {self.at(Level.POWER, term.args[0])}", Level.PRODUCT)

    def print_product(self, term: Term) -> Piece:
        scale, factors = terms.factors_of(term)
        if masks := [x for x in factors if terms.is_mask(x)]:
            rest = terms.product(scale, [x for x in factors if x not in masks])
            level = Level.ATOM if len(masks) > 1 else Level.COMPARISON
            condition = " & ".join(self.at(level, mask.args[0]) for mask in masks)
            return self.applied("np.where", condition, rest, "0.0")
        above, below = above_and_below(factors)
        top, bottom = ratio(abs(scale), 17)
        if len(top) > 15:
            top = repr(float(top))
        over = [top] * (top != "1" or not above) + [self.at(Level.POWER, x) for x in above]
        under = [bottom] * (bottom != "1") + [self.at(Level.POWER, x) for x in below]
        text = ("-" if scale < 0 else "") + " * ".join(over)
        if under:
            text += " / " + (under[0] if len(under) == 1 else self.bracketed(" * ".join(under)))
        lone = len(over) == 1 and not under
        return Piece(text, Level.SUM if scale < 0 else Level.ATOM if lone else Level.PRODUCT)

    def print_raised(self, term: Term) -> Piece:
        if term.value < 0:
            return self.print_product(term)
        if term.value == Fraction(1, 2):
            return self.applied("np.sqrt", self(term.args[0]))
        exponent = int(term.value) if term.value.denominator == 1 else float(term.value)
        return Piece(f"{self.at(Level.ATOM, term.args[0])}**{exponent}", Level.POWER)

    # Arrays

    def print_matmul(self, term: Term) -> Piece:
        left, right = term.args
        return Piece(f"{self.at(Level.MATMUL, left)} @ {self.at(Level.POWER, right)}", Level.MATMUL)

    def print_transpose(self, term: Term) -> Piece:
        if not swaps_last_two(term):
            return self.applied("np.transpose", *term.args, self.literal(term.settings["axes"]))
        return Piece(self.at(Level.ATOM, term.args[0]) + (".T" if len(term.shape) == 2 else ".mT"))

    def print_reshape(self, term: Term) -> Piece:
        if key := new_axes(term.args[0].shape, term.shape):
            return Piece(self.at(Level.ATOM, term.args[0]) + self._index(key, []))
        return self.applied("np.reshape", *term.args, str(term.shape))

    def print_broadcast_to(self, term: Term) -> Piece:
        if filled := {terms.ZERO: "np.zeros", terms.ONE: "np.ones"}.get(term.args[0]):
            return self.applied(filled, str(term.shape))
        return self.applied("np.broadcast_to", *term.args, str(term.shape))

    def _index(self, key: Any, arrays: Any) -> str:
        return f"[{', '.join(subscript(key, [self(x) for x in arrays]))}]"

    def _array(self, term: Term) -> str:
        """`term` as something with a shape, which a Python number is not."""
        return self.at(Level.ATOM, term) if term.shape else self.applied("np.asarray", term).text

    def print_index(self, term: Term) -> Piece:
        return Piece(self._array(term.args[0]) + self._index(term.settings["key"], term.args[1:]))

    def print_scatter(self, term: Term) -> Piece:
        place = "np.s_" + self._index(term.settings["key"], term.args[1:])
        return self.applied("scatter", term.args[0], place, str(term.shape))

    def print_put(self, term: Term) -> Piece:
        place = "np.s_" + self._index(term.settings["key"], term.args[2:])
        return self.applied("put", *term.args[:2], place)

    def print_einsum(self, term: Term) -> Piece:
        spec = f"{','.join(term.settings['terms'])}->{term.settings['result']}"
        return self.applied("np.einsum", quoted(spec), *term.args)

    def print_concatenate(self, term: Term) -> Piece:
        parts = f"[{', '.join(map(self.argument, term.args))}]"
        return self.applied(f"np.{term.kind}", parts, axis=term.settings["axis"])

    print_stack = print_concatenate

    def print_detach(self, term: Term) -> Piece:
        return self.piece(term.args[0])

    def print_relu(self, term: Term) -> Piece:
        return self.applied("np.maximum", *term.args, "0")

    def custom_forward(self, term: Term) -> str:
        """The call of a custom op, which gives its result and its cache."""
        inputs = [self.argument(x) for x in term.args]
        for position, value in term.settings["fixed"].items():
            inputs.insert(position, self.literal(value))
        op = self.op(term.value)
        return self.applied("run_forward", op, *inputs, **term.settings["options"]).text

    def cache_of(self, name: Term) -> str:
        return self.identifier(("cache", name), f"{self(name)}_cache")

    def print_custom_backward(self, term: Term) -> Piece:
        settings = term.settings
        if "operands" in settings:
            arguments = [self._array(term.args[0]), settings["of"], *settings["operands"]]
            text = self.applied("run_rule", self.op(term.value), *arguments, **settings["how"]).text
        else:
            cache = self.cache_of(settings["of"])
            text = self.applied("run_backward", self.op(term.value), *term.args, cache).text
        text += f"[{settings['position']}]"
        return self.applied("np.reshape", text, str(term.shape)) if term.is_scalar else Piece(text)

    def call(self, term: Term) -> Piece:
        kind, args, settings = term.kind, term.args, dict(term.settings)
        if kind in _OPERATORS:
            sides = (self.at(Level.SUM, x) for x in args)
            return Piece(f" {_OPERATORS[kind]} ".join(sides), Level.COMPARISON)
        if kind in _REDUCTIONS or kind in HELPERS:
            if "axis" in settings:
                settings["axis"] = reduced_axes(term)
            said = {k: x for k, x in settings.items() if k in ("axis", "classes") or x}
            said = {k: x for k, x in said.items() if x is not None or kind in HELPERS}
            return self.applied(kind if kind in HELPERS else f"np.{kind}", *args, **said)
        if kind in _IN_NUMPY:
            return self.applied(f"np.{_IN_NUMPY[kind]}", *args, **settings)
        if kind != "call" and term.value.forward is vars(np).get(kind):
            return self.applied(f"np.{kind}", *args, **settings)
        arrays = [x if x.shape or x.kind == "constant" else self._array(x) for x in args]
        return self.applied(self.op(term.value), *arrays, **settings)
