"""Mistakes that NumPy reports badly or not at all, and what to tell the user about them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_edu.callers import called_directly, variable_name, warn
from tinygrad_edu.op import Array, Op
from tinygrad_edu.ops import arithmetic, logic

# The ops that compare predictions with targets.
PAIRING = frozenset([arithmetic.subtract, arithmetic.multiply, logic.equal, logic.not_equal])


class GraphCutError(TypeError):
    """A value was about to leave the graph without the user having asked for that."""

    def __init__(self, how: str) -> None:
        super().__init__(
            f"{how} would cut this tensor from its graph, and its gradient would be wrong. To keep "
            "the gradient, use tg's functions (tg.exp, not math.exp; tg.stack for a list of "
            "tensors; X @ w, not X.dot(w)). For the values alone, call .numpy(), .item() or "
            ".detach()."
        )


def real_array(data: Array, dtype: DTypeLike | None = None, copy: bool | None = True) -> Array:
    """`data` as an array of real numbers, by default one that nobody else can change."""
    try:
        array = np.array(data, copy=copy)
    except ValueError as error:
        if "inhomogeneous" not in str(error):
            raise
        raise ValueError("These rows differ in length. Pad or cut them to one length.") from error
    if type(data) is not np.ndarray and isinstance(data, np.ndarray) and np.ma.is_masked(data):
        raise TypeError("A Tensor cannot keep a masked array's mask. Call .filled(...) first.")
    if dtype is not None and array.dtype.kind != "c":
        array = array.astype(dtype, copy=False)
    if array.dtype.kind not in "fiub":
        raise TypeError(
            f"Tensors hold real numbers, but this {type(data).__name__} has dtype {array.dtype}. "
            "Convert it to a dense array of floats, integers or booleans first."
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def describe(x: Array) -> str:
    """An operand's name, if it has one, and its shape."""
    name = getattr(x, "name", None) or variable_name(x)
    return f"{name} {np.shape(x)}" if name else f"{np.shape(x)}"


def with_context(error: Exception, op: Op, operands: Sequence[Array]) -> Exception:
    """NumPy's complaint, with the op, the shapes and the tensors' names in front."""
    listed = [describe(x) for x in operands[:8]] + ["more"] * (len(operands) > 8)
    text = str(error).strip().rstrip(".")
    if "could not be broadcast" in text and op.elementwise:
        text = "these shapes do not broadcast: from the right, each pair must be equal or hold a 1"
    kind = type(error) if isinstance(error, np.linalg.LinAlgError | IndexError) else ValueError
    return kind(f"{op.name} of {' and '.join(listed)}: {text}.")


def check_outer_broadcast(op: Op, operands: Sequence[Array]) -> None:
    """Warns when a column meets a vector, unless it is `x[:, None]` or that vector reshaped."""
    vector, column = sorted((np.asarray(getattr(x, "_value", x)) for x in operands), key=np.ndim)
    if vector.ndim != 1 or column.shape != (len(vector), 1) or column.strides[1] == 0:
        return
    if not np.may_share_memory(column, vector) and called_directly():
        m = len(vector)
        warn(
            f"{op.name} of {' and '.join(map(describe, operands))} pairs every element with "
            f"every other, giving ({m}, {m}). To pair them one to one, give both the same shape "
            "with .ravel() or .reshape(-1, 1). If you mean all pairs, write the vector as v[None]."
        )


def check_in_place(target: Array, result: Array) -> None:
    """NumPy's rules for `x += y`: x keeps its shape, and its kind of number."""
    if result.shape != target.shape:
        raise ValueError(
            f"An in-place op cannot turn {describe(target)} into shape {result.shape}. "
            "Write x = x + y in place of x += y."
        )
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise TypeError(
            f"An in-place op cannot store {result.dtype} in a tensor of {target.dtype}. "
            "Start from floats, or write x = x + y in place of x += y."
        )


def write_through_view() -> ValueError:
    return ValueError(
        "This tensor is a slice or reshape of another. NumPy would pass the write on to that one, "
        "but tensors never share values. Write to the original in one step: t[0, 1] = 5, not "
        "t[0][1] = 5; t[0] += v, not row = t[0]; row += v. To change only this tensor, write "
        "x = x + v, or .copy() it first."
    )
