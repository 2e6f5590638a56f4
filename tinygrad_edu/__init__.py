"""A small autograd framework on NumPy, for understanding and checking backpropagation."""

# fmt: off
import importlib
from typing import TYPE_CHECKING

from tinygrad_edu import habits, linalg
from tinygrad_edu.creation import (
    arange, array, eye, full, full_like, linspace, manual_seed, ones, ones_like, rand, randint,
    randn, randperm, zeros, zeros_like,
)
from tinygrad_edu.custom import custom_op
from tinygrad_edu.modes import detect_anomaly, enable_grad, no_grad
from tinygrad_edu.ops.activations import (
    leaky_relu, log_softmax, logaddexp, logsumexp, relu, sigmoid, softmax, softplus,
)
from tinygrad_edu.ops.arithmetic import (
    abs, add, ceil, clip, divide, floor, floor_divide, log, maximum, minimum, multiply, negative,
    power, reciprocal, remainder, rint, round, sign, sqrt, square, subtract,
)
from tinygrad_edu.ops.logic import (
    equal, greater, greater_equal, isfinite, isinf, isnan, less, less_equal, logical_and,
    logical_not, logical_or, logical_xor, not_equal, where,
)
from tinygrad_edu.ops.products import dot, einsum, inner, matmul, outer, tensordot
from tinygrad_edu.ops.rearranging import (
    argsort, array_split, diag, diagonal, diff, flip, pad, repeat, roll, sort, split, take,
    take_along_axis, tile, tril, triu,
)
from tinygrad_edu.ops.reductions import (
    all, any, argmax, argmin, cumprod, cumsum, max, mean, min, prod, std, sum, trace, var,
)
from tinygrad_edu.ops.shape import (
    astype, atleast_1d, atleast_2d, broadcast_to, column_stack, concatenate, copy, expand_dims,
    hstack, matrix_transpose, moveaxis, ravel, reshape, squeeze, stack, swapaxes, transpose, vstack,
)
from tinygrad_edu.ops.transcendental import (
    arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, cos, cosh, exp, exp2, expm1, hypot,
    log1p, log2, log10, sin, sinh, tan, tanh,
)
from tinygrad_edu.tensor import Tensor
from tinygrad_edu.transforms import grad, hessian, jacobian, jvp, value_and_grad, vjp

if TYPE_CHECKING:
    from tinygrad_edu import data, nn, optim
    from tinygrad_edu.checking import gradcheck
    from tinygrad_edu.checkpoint import get_rng_state, load, save, set_rng_state
    from tinygrad_edu.compiler import jit
    from tinygrad_edu.drawing import draw
    from tinygrad_edu.equations import explain
else:
    # These load on first use, which keeps the import as quick as NumPy's.
    _PACKAGES = ("data", "nn", "optim", "testing")
    _HOMES = {
        "draw": "drawing", "explain": "equations", "gradcheck": "checking", "jit": "compiler",
        "load": "checkpoint", "save": "checkpoint", "get_rng_state": "checkpoint",
        "set_rng_state": "checkpoint",
    }

    del globals()["tensor"]  # the module would hide the hint for tg.tensor(...)

    def __getattr__(name):
        if name in _PACKAGES:
            return importlib.import_module(f"{__name__}.{name}")
        if name in _HOMES:
            return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        if name in habits.FUNCTIONS:
            raise habits.misspelt(f"tg.{name}", habits.FUNCTIONS[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__

__all__ = [
    "get_rng_state", "set_rng_state",
    "Tensor", "abs", "add", "all", "any", "arange", "arccos", "arccosh", "arcsin", "arcsinh",
    "arctan", "arctan2", "arctanh", "argmax", "argmin", "argsort", "array", "array_split", "astype",
    "atleast_1d", "atleast_2d", "broadcast_to", "ceil", "clip", "column_stack", "concatenate",
    "copy", "cos", "cosh", "cumprod", "cumsum", "custom_op", "data", "detect_anomaly", "diag",
    "diagonal", "diff", "divide", "dot", "draw", "einsum", "enable_grad", "equal", "exp", "exp2",
    "expand_dims", "explain", "expm1", "eye", "flip", "floor", "floor_divide", "full", "full_like",
    "grad", "gradcheck", "greater", "greater_equal", "hessian", "hstack", "hypot", "inner",
    "isfinite", "isinf", "isnan", "jacobian", "jit", "jvp", "leaky_relu", "less", "less_equal",
    "linalg", "linspace", "load", "log", "log10", "log1p", "log2", "log_softmax", "logaddexp",
    "logical_and", "logical_not", "logical_or", "logical_xor", "logsumexp", "manual_seed", "matmul",
    "matrix_transpose", "max", "maximum", "mean", "min", "minimum", "moveaxis", "multiply",
    "negative", "nn", "no_grad", "not_equal", "ones", "ones_like", "optim", "outer", "pad", "power",
    "prod", "rand", "randint", "randn", "randperm", "ravel", "reciprocal", "relu", "remainder",
    "repeat", "reshape", "rint", "roll", "round", "save", "sigmoid", "sign", "sin", "sinh",
    "softmax", "softplus", "sort", "split", "sqrt", "square", "squeeze", "stack", "std", "subtract",
    "sum", "swapaxes", "take", "take_along_axis", "tan", "tanh", "tensordot", "tile", "trace",
    "transpose", "tril", "triu", "value_and_grad", "var", "vjp", "vstack", "where", "zeros",
    "zeros_like",
]
