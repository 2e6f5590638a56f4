"""Layers and losses as plain functions, spelt as in `torch.nn.functional`."""

from tinygrad_edu.mistakes import describe
from tinygrad_edu.op import Array, operand
from tinygrad_edu.ops import arithmetic, binary_losses, losses, reductions
from tinygrad_edu.tensor import Tensor


def _reduced(loss: Array, reduction: str) -> Array:
    if reduction == "mean":
        return reductions.mean(loss)
    if reduction == "sum":
        return reductions.sum(loss)
    if reduction == "none":
        return loss
    raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")


def _paired(loss: str, input: Array, target: Array) -> tuple[Array, Array]:
    """Refuses shapes that would broadcast and so compare every example with every other."""
    input = operand(input)
    if isinstance(target, int | float):
        return input, target
    target = operand(target)
    if target.shape != input.shape and target.ndim:
        raise ValueError(
            f"{loss}: the input {describe(input)} and the target {describe(target)} differ in "
            "shape. Reshape one to match the other."
        )
    return input, target


def mse_loss(input: Array, target: Array, reduction: str = "mean") -> Array:
    """The squared error."""
    input, target = _paired("mse_loss", input, target)
    return _reduced(arithmetic.square(input - target), reduction)


def binary_cross_entropy(input: Array, target: Array, reduction: str = "mean") -> Array:
    """−y log p − (1 − y) log(1 − p). If p came from `sigmoid`, it is exact even when saturated."""
    input, target = _paired("binary_cross_entropy", input, target)
    if isinstance(input, Tensor) and input._logits is not None:
        return _reduced(binary_losses.bce_of_sigmoid(input, target, input._logits), reduction)
    return _reduced(binary_losses.bce(input, target), reduction)


def binary_cross_entropy_with_logits(input: Array, target: Array, reduction: str = "mean") -> Array:
    """The binary cross-entropy of sigmoid(input)."""
    input, target = _paired("binary_cross_entropy_with_logits", input, target)
    return _reduced(binary_losses.bce_with_logits(input, target), reduction)


def cross_entropy(input: Array, target: Array, reduction: str = "mean") -> Array:
    """−log softmax(input)[target], for logits of shape (N, C) and N integer labels."""
    input, target = operand(input), operand(target)
    if input.ndim != 2 or target.shape != input.shape[:1]:
        raise ValueError(
            f"cross_entropy needs logits (N, C) and labels (N,), not {describe(input)} and "
            f"{describe(target)}."
        )
    return _reduced(losses.softmax_cross_entropy(input, target), reduction)
