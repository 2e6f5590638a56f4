"""Layers and losses as plain functions, spelt as in `torch.nn.functional`."""

# fmt: off
# ruff: noqa: I001
from tinygrad_edu.nn.activations import (
    elu, gelu, leaky_relu, log_softmax, logsigmoid, relu, silu, softmax, softplus,
)
from tinygrad_edu.nn.attention import scaled_dot_product_attention
from tinygrad_edu.nn.convolution import conv1d, conv2d
from tinygrad_edu.nn.layers import dropout, dropout2d, embedding, linear, one_hot, pad
from tinygrad_edu.nn.losses import (
    binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, huber_loss, l1_loss,
    mse_loss, nll_loss, smooth_l1_loss,
)
from tinygrad_edu.nn.normalization import batch_norm, layer_norm, normalize
from tinygrad_edu.nn.pooling import (
    adaptive_avg_pool2d, avg_pool1d, avg_pool2d, max_pool1d, max_pool2d,
)
from tinygrad_edu.ops.activations import sigmoid
from tinygrad_edu.ops.transcendental import tanh

__all__ = [
    "adaptive_avg_pool2d", "avg_pool1d", "avg_pool2d", "batch_norm", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "conv1d", "conv2d", "cross_entropy", "dropout", "dropout2d",
    "elu", "embedding", "gelu", "huber_loss", "l1_loss", "layer_norm", "leaky_relu", "linear",
    "log_softmax", "logsigmoid", "max_pool1d", "max_pool2d", "mse_loss", "nll_loss", "normalize",
    "one_hot", "pad", "relu", "scaled_dot_product_attention", "sigmoid", "silu", "smooth_l1_loss",
    "softmax", "softplus", "tanh",
]
