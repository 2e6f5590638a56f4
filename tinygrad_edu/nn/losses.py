"""Losses, each as a function and as a module. `reduction` is "mean", "sum" or "none"."""

import numpy as np

from tinygrad_edu.graph import mode
from tinygrad_edu.mistakes import describe
from tinygrad_edu.nn.layers import check_broadcasts
from tinygrad_edu.nn.module import Module
from tinygrad_edu.op import Array, operand
from tinygrad_edu.ops import arithmetic, binary_losses, losses, reductions
from tinygrad_edu.ops.activations import log_softmax, softplus
from tinygrad_edu.ops.indexing import index
from tinygrad_edu.ops.logic import isinf, keep
from tinygrad_edu.ops.products import rows
from tinygrad_edu.ops.shape import astype, moveaxis, reshape
from tinygrad_edu.tensor import Tensor


def _reduced(loss: Array, reduction: str) -> Array:
    if reduction == "mean":
        return reductions.mean(loss)
    if reduction == "sum":
        return reductions.sum(loss)
    if reduction == "none":
        return loss
    raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")


def _in_type_of(input: Array, x: Array) -> Array:
    """Integer targets and weights as floats, since NumPy makes float64 of float32 and int64."""
    x = operand(x)
    return x if x.dtype.kind == "f" else astype(x, np.result_type(input.dtype, 1.0))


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
    return input, _in_type_of(input, target)


def _weighted(loss: Array, weight: Array) -> Array:
    if weight is None:
        return loss
    check_broadcasts("weight", weight, loss.shape)
    return loss * _in_type_of(loss, weight)


def mse_loss(input: Array, target: Array, reduction: str = "mean") -> Array:
    """The squared error."""
    input, target = _paired("mse_loss", input, target)
    return _reduced(arithmetic.square(input - target), reduction)


def l1_loss(input: Array, target: Array, reduction: str = "mean") -> Array:
    """The absolute error."""
    input, target = _paired("l1_loss", input, target)
    return _reduced(arithmetic.abs(input - target), reduction)


def huber_loss(input: Array, target: Array, reduction: str = "mean", delta: float = 1.0) -> Array:
    """Half the squared error up to an error of `delta`, and a straight line from there on."""
    if not delta > 0:
        raise ValueError(f"The width of the loss's quadratic part must be positive, not {delta}.")
    input, target = _paired("huber_loss", input, target)
    error = input - target
    slope = arithmetic.clip(error, -delta, delta)
    return _reduced(slope * (error - 0.5 * slope), reduction)


def smooth_l1_loss(
    input: Array, target: Array, reduction: str = "mean", beta: float = 1.0
) -> Array:
    """`huber_loss` with delta = `beta`, divided by `beta`."""
    if beta == 0:
        return l1_loss(input, target, reduction)
    return huber_loss(input, target, reduction, beta) / beta


def binary_cross_entropy(
    input: Array, target: Array, weight: Array = None, *, reduction: str = "mean"
) -> Array:
    """−y log p − (1 − y) log(1 − p). If p came from `sigmoid`, it is exact even when saturated."""
    input, target = _paired("binary_cross_entropy", input, target)
    if isinstance(input, Tensor) and input._logits is not None:
        loss = binary_losses.bce_of_sigmoid(input, target, input._logits)
    else:
        loss = binary_losses.bce(input, target)
    return _reduced(_weighted(loss, weight), reduction)


def binary_cross_entropy_with_logits(
    input: Array,
    target: Array,
    weight: Array = None,
    *,
    reduction: str = "mean",
    pos_weight: Array = None,
) -> Array:
    """The binary cross-entropy of sigmoid(input). `pos_weight` scales the term −y log p."""
    input, target = _paired("binary_cross_entropy_with_logits", input, target)
    if pos_weight is None:
        loss = binary_losses.bce_with_logits(input, target)
    else:
        positive = _weighted(_times(target, softplus(-input)), pos_weight)
        loss = positive + _times(1 - target, softplus(input))
    return _reduced(_weighted(loss, weight), reduction)


def _times(share: Array, surprise: Array) -> Array:
    """share · surprise, where a share of 0 makes even an infinite surprise count for nothing."""
    return share * keep(surprise, (share != 0) | ~isinf(surprise))


def _by_class(loss: str, input: Array, weight: Array) -> tuple[Array, Array]:
    """Scores (C,), (N, C) or (N, C, ...) as a row per example, and the weights of the classes."""
    if not (ndim := input.ndim):
        raise ValueError(f"{loss} needs a score for each class, not a single number.")
    scores = input if ndim == 2 else rows(moveaxis(input, 1, -1) if ndim > 2 else input)
    if weight is not None and np.shape(weight) != scores.shape[1:]:
        raise ValueError(
            f"{loss} needs a weight for each of {scores.shape[1]} classes, not {describe(weight)}."
        )
    return scores, None if weight is None else astype(weight, np.result_type(input.dtype, 1.0))


def _example_shape(input: Array) -> tuple[int, ...]:
    shape: tuple[int, ...] = input.shape
    return shape[:1] + shape[2:] if len(shape) > 1 else ()


def _labels(loss: str, input: Array, target: Array, ignore_index: int) -> tuple[Array, Array]:
    """The labels in one row, with 0 for ignored ones, and a mask of those that count or None."""
    if target.shape != _example_shape(input):
        raise ValueError(
            f"{loss}: the input {describe(input)} needs labels {_example_shape(input)}, not "
            f"{describe(target)}. The classes come right after the batch axis, so for scores "
            "(N, T, C), pass input.reshape(-1, C) and target.ravel()."
        )
    labels = target if target.ndim == 1 else reshape(target, -1)
    # jit must see the general case. Elsewhere, a mask that hides nothing only clutters the graph.
    plain = labels._value if isinstance(labels, Tensor) else labels
    if mode.get().observer is None and not np.count_nonzero(plain == ignore_index):
        return labels, None
    counted = labels != ignore_index
    return keep(labels, counted), counted


def _over_labels(
    loss: Array, weights: Array, counted: Array, input: Array, reduction: str
) -> Array:
    """Reduces a loss per label. The mean is over the weights of the labels that count."""
    if counted is not None:
        loss = keep(loss, counted)
        weights = astype(counted, loss.dtype) if weights is None else keep(weights, counted)
    if reduction == "mean" and weights is not None:
        return reductions.sum(loss) / reductions.sum(weights)
    return (
        reshape(loss, _example_shape(input)) if reduction == "none" else _reduced(loss, reduction)
    )


def nll_loss(
    input: Array,
    target: Array,
    weight: Array = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Array:
    """−input[target], for log-probabilities (N, C, ...) and integer labels (N, ...)."""
    input = operand(input)
    scores, weight = _by_class("nll_loss", input, weight)
    labels, counted = _labels("nll_loss", input, operand(target), ignore_index)
    labels = losses.in_range(labels, classes=scores.shape[1])
    weights = None if weight is None else index(weight, labels)
    loss = _weighted(-index(scores, (np.arange(len(scores)), labels)), weights)
    return _over_labels(loss, weights, counted, input, reduction)


def _shares(input: Array, target: Array) -> Array:
    """A target of probabilities, as a row per example."""
    shares, _ = _by_class("cross_entropy", target, None)
    if shares.shape[1] == 1:  # the loss would be 0 whatever the score
        raise ValueError(
            f"cross_entropy needs a score for each of two or more classes, not {describe(input)}. "
            "For one score, use binary_cross_entropy_with_logits."
        )
    if shares.dtype.kind != "f":  # most likely labels, beside one score for each example
        raise ValueError(
            f"cross_entropy: the input {describe(input)} needs labels {_example_shape(input)}, not "
            f"{describe(target)}. If those are one-hot rows, use .astype(float)."
        )
    return shares


def _expected_surprise(scores: Array, shares: Array, weight: Array, smoothing: float) -> Array:
    if smoothing:
        shares = shares * (1 - smoothing) + smoothing / shares.shape[1]
    shares = shares if weight is None else shares * weight
    return -reductions.sum(_times(shares, log_softmax(scores)), -1)


def cross_entropy(
    input: Array,
    target: Array,
    weight: Array = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """−log softmax(input)[target], for logits (N, C, ...).

    `target` holds integer labels (N, ...), or probabilities in the shape of `input`. `weight` has
    one number per class. `label_smoothing` is the share of the target spread over all classes.
    """
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must lie between 0 and 1, not {label_smoothing}.")
    input, target = operand(input), operand(target)
    scores, weight = _by_class("cross_entropy", input, weight)
    weights = counted = None
    if target.shape == input.shape:
        loss = _expected_surprise(scores, _shares(input, target), weight, label_smoothing)
    else:
        labels, counted = _labels("cross_entropy", input, target, ignore_index)
        scores = scores if counted is None else keep(scores, counted[:, None])
        if label_smoothing:
            shares = _in_type_of(input, losses.one_hot(labels, classes=scores.shape[1]))
            loss = _expected_surprise(scores, shares, weight, label_smoothing)
        else:
            loss = losses.softmax_cross_entropy(scores, labels)
        weights = None if weight is None else index(weight, labels)
        loss = loss if label_smoothing else _weighted(loss, weights)
    return _over_labels(loss, weights, counted, input, reduction)


class _Loss(Module):
    def __init__(self, reduction: str = "mean") -> None:
        _reduced(np.zeros(1), reduction)  # fails now if it would fail later
        self.reduction = reduction


class MSELoss(_Loss):
    """`F.mse_loss` as a module."""

    def forward(self, input: Array, target: Array) -> Array:
        return mse_loss(input, target, self.reduction)


class L1Loss(_Loss):
    """`F.l1_loss` as a module."""

    def forward(self, input: Array, target: Array) -> Array:
        return l1_loss(input, target, self.reduction)


class HuberLoss(_Loss):
    """`F.huber_loss` as a module."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction)
        self.delta = delta

    def forward(self, input: Array, target: Array) -> Array:
        return huber_loss(input, target, self.reduction, self.delta)


class SmoothL1Loss(_Loss):
    """`F.smooth_l1_loss` as a module."""

    def __init__(self, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction)
        self.beta = beta

    def forward(self, input: Array, target: Array) -> Array:
        return smooth_l1_loss(input, target, self.reduction, self.beta)


class _WeightedLoss(_Loss):
    weight: Array

    def __init__(self, weight: Array = None, *, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.register_buffer("weight", weight)


class BCELoss(_WeightedLoss):
    """`F.binary_cross_entropy` as a module."""

    def forward(self, input: Array, target: Array) -> Array:
        return binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(_WeightedLoss):
    """`F.binary_cross_entropy_with_logits` as a module."""

    pos_weight: Array

    def __init__(
        self, weight: Array = None, *, reduction: str = "mean", pos_weight: Array = None
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: Array, target: Array) -> Array:
        return binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class NLLLoss(_WeightedLoss):
    """`F.nll_loss` as a module."""

    def __init__(
        self, weight: Array = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.ignore_index = ignore_index

    def forward(self, input: Array, target: Array) -> Array:
        return nll_loss(
            input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction
        )


class CrossEntropyLoss(_WeightedLoss):
    """`F.cross_entropy` as a module."""

    def __init__(
        self,
        weight: Array = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing

    def forward(self, input: Array, target: Array) -> Array:
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
