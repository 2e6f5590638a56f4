"""Layers and losses as plain functions, spelt as in `torch.nn.functional`."""

# fmt: off
# ruff: noqa: I001, RUF022
from tinygrad_edu.nn.activations import (
    elu, gelu, leaky_relu, log_softmax, logsigmoid, relu, silu, softmax, softplus,
)
from tinygrad_edu.nn.layers import dropout, dropout2d, linear
from tinygrad_edu.nn.losses import (
    binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, mse_loss,
)
from tinygrad_edu.ops.activations import sigmoid
from tinygrad_edu.ops.transcendental import tanh

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "dropout",
    "dropout2d", "elu", "gelu", "leaky_relu", "linear", "log_softmax", "logsigmoid", "mse_loss",
    "relu", "sigmoid", "silu", "softmax", "softplus", "tanh",
]
