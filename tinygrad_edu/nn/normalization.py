"""Normalisation, each kind as a function and as a module."""

import numpy as np

from tinygrad_edu.creation import Size, Type
from tinygrad_edu.mistakes import describe
from tinygrad_edu.modes import no_grad
from tinygrad_edu.nn import init
from tinygrad_edu.nn.layers import new_parameter
from tinygrad_edu.nn.module import Module
from tinygrad_edu.op import Array, Shape, operand
from tinygrad_edu.ops import reductions
from tinygrad_edu.ops.arithmetic import at_least, sqrt, square
from tinygrad_edu.ops.linalg import norm
from tinygrad_edu.ops.shape import as_shape, astype, reshape
from tinygrad_edu.tensor import Tensor


def _moments(x: Array, axis: Shape) -> tuple[Array, Array, Array]:
    """The mean, `x` less its mean, and the variance."""
    x = astype(x, np.float32) if x.dtype == np.float16 else x  # whose squares overflow at 256
    mean = reductions.mean(x, axis, keepdims=True)
    centred = x - mean
    return mean, centred, reductions.mean(square(centred), axis, keepdims=True)


def _shifted(scaled: Array, bias: Array, x: Array) -> Array:
    out = scaled if bias is None else scaled + bias
    return astype(out, np.float16) if x.dtype == np.float16 else out


def layer_norm(
    input: Array,
    normalized_shape: Size,
    weight: Array = None,
    bias: Array = None,
    eps: float = 1e-5,
) -> Array:
    """Gives each example mean 0 and variance 1 over its last axes, then scales and shifts it."""
    x, shape = operand(input), as_shape(normalized_shape)
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"layer_norm needs an input that ends in {shape}, not {describe(input)}.")
    for given in weight, bias:
        if given is not None and operand(given).shape != shape:
            raise ValueError(f"layer_norm needs a weight and bias {shape}, not {describe(given)}.")
    _, centred, variance = _moments(x, tuple(range(x.ndim - len(shape), x.ndim)))
    out = centred * (variance + eps) ** -0.5
    return _shifted(out if weight is None else out * weight, bias, x)


def _follow(running: Tensor, batch: Array, momentum: Array) -> None:
    if not isinstance(running, Tensor):
        raise TypeError("batch_norm updates its running statistics, so they must be Tensors.")
    with no_grad():
        running += (batch.reshape(-1) - running) * momentum


def batch_norm(
    input: Array,
    running_mean: Array,
    running_var: Array,
    weight: Array = None,
    bias: Array = None,
    training: bool = False,
    momentum: Array = 0.1,
    eps: float = 1e-5,
) -> Array:
    """Gives each channel of (N, C, ...) mean 0 and variance 1, then scales and shifts it.

    In training it uses the batch's statistics, and moves the running ones, if any, towards them.
    """
    x = operand(input)
    for given in running_mean, running_var, weight, bias:
        if x.ndim < 2 or (given is not None and operand(given).shape != x.shape[1:2]):
            channels = "C" if given is None else operand(given).size
            raise ValueError(f"batch_norm needs an input (N, {channels}, ...), not {describe(x)}.")
    if (running_mean is None or running_var is None) and not training:
        raise ValueError("batch_norm needs running_mean and running_var unless training=True.")

    def per_channel(values: Array) -> Array:
        return values if x.ndim == 2 else reshape(values, (-1,) + (1,) * (x.ndim - 2))

    if training:
        axis = (0, *range(2, x.ndim))
        if (count := reductions.count(x, axis)) < 2:
            raise ValueError(
                f"batch_norm needs more than one value per channel to train on, but the input is "
                f"{describe(x)}. Call .eval() before predicting, or drop a last batch of one."
            )
        mean, centred, variance = _moments(x, axis)
        if running_mean is not None:
            _follow(running_mean, mean, momentum)
        if running_var is not None:
            _follow(running_var, variance * (count / (count - 1)), momentum)
    else:
        centred, variance = x - per_channel(running_mean), per_channel(operand(running_var))
    scale = (1 if weight is None else per_channel(weight)) / sqrt(variance + eps)
    return _shifted(centred * scale, None if bias is None else per_channel(bias), x)


def normalize(input: Array, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Array:
    """Scales the vectors along `dim` to a p-norm of 1."""
    return input / at_least(norm(input, p, dim, keepdims=True), eps)


class _Norm(Module):
    def __init__(self, shape: Shape, weight: bool, bias: bool, dtype: Type) -> None:
        self.weight = new_parameter(shape, dtype) if weight else None
        self.bias = new_parameter(shape, dtype) if weight and bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Goes back to a scale of 1 and a shift of 0."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class LayerNorm(_Norm):
    """`F.layer_norm` as a layer."""

    def __init__(
        self,
        normalized_shape: Size,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Type = None,
    ) -> None:
        self.normalized_shape, self.eps = as_shape(normalized_shape), eps
        self.elementwise_affine = elementwise_affine
        super().__init__(self.normalized_shape, elementwise_affine, bias, dtype)

    def forward(self, input: Array) -> Array:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class _BatchNorm(_Norm):
    _layouts: tuple[tuple[int, ...], str]
    running_mean: Array
    running_var: Array
    num_batches_tracked: Array

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: Type = None,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        zeros = np.zeros(num_features, dtype) if track_running_stats else None
        self.register_buffer("running_mean", zeros)
        self.register_buffer("running_var", zeros)
        self.register_buffer("num_batches_tracked", 0 if track_running_stats else None)
        super().__init__((num_features,), affine, True, dtype)

    def reset_running_stats(self) -> None:
        """Forgets the batches seen so far."""
        if self.running_mean is not None:
            init.zeros_(self.running_mean)
            init.ones_(self.running_var)
            init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        """Goes back to a scale of 1 and a shift of 0, and forgets the batches seen."""
        self.reset_running_stats()
        super().reset_parameters()

    def forward(self, input: Array) -> Array:
        ranks, layout = self._layouts
        if operand(input).ndim not in ranks:
            raise ValueError(f"{type(self).__name__} needs {layout}, not {describe(input)}.")
        counts = self.training and self.track_running_stats and self.running_mean is not None
        mean, var = self.running_mean, self.running_var
        if self.training and not counts:
            mean = var = None
        seen = self.num_batches_tracked + 1 if counts else 1
        momentum = 1 / seen if self.momentum is None else self.momentum
        from_batch = self.training or self.running_mean is None
        out = batch_norm(input, mean, var, self.weight, self.bias, from_batch, momentum, self.eps)
        if counts:
            self.num_batches_tracked.data = seen
        return out


class BatchNorm1d(_BatchNorm):
    """`F.batch_norm` as a layer, for (N, C) or (N, C, L). `momentum=None` averages all batches."""

    _layouts = (2, 3), "(N, C) or (N, C, L)"


class BatchNorm2d(_BatchNorm):
    """`F.batch_norm` as a layer, for (N, C, H, W). `momentum=None` averages all batches."""

    _layouts = (4,), "(N, C, H, W)"
