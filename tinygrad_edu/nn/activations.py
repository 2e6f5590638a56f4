"""Activations, each as a function and as a module.

Modules accept `inplace`, as in PyTorch, but the input never changes: use the result.
"""

import math

from tinygrad_edu.nn.module import Module
from tinygrad_edu.op import Array, operand
from tinygrad_edu.ops import activations
from tinygrad_edu.ops.activations import sigmoid
from tinygrad_edu.ops.arithmetic import at_most
from tinygrad_edu.ops.gaussian import normal_cdf
from tinygrad_edu.ops.transcendental import expm1, tanh


def relu(input: Array) -> Array:
    """max(x, 0)."""
    return activations.relu(input)


def leaky_relu(input: Array, negative_slope: float = 0.01) -> Array:
    """x where it is positive, else negative_slope · x."""
    return activations.leaky_relu(input, negative_slope)


def elu(input: Array, alpha: float = 1.0) -> Array:
    """x where it is positive, else alpha · (exp(x) − 1)."""
    below = expm1(at_most(input, 0))
    return relu(input) + (below if alpha == 1 else alpha * below)


def gelu(input: Array, approximate: str = "none") -> Array:
    """x Φ(x), with Φ the normal distribution function or, if `approximate="tanh"`, close to it."""
    x = operand(input)
    if approximate == "none":
        return x * normal_cdf(x)
    if approximate == "tanh":
        return x * sigmoid(x * (1 + 0.044715 * x * x) * math.sqrt(8 / math.pi))
    raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}.")


def silu(input: Array) -> Array:
    """x · sigmoid(x), also called swish."""
    return (x := operand(input)) * sigmoid(x)


def softplus(input: Array, beta: float = 1.0) -> Array:
    """log(1 + exp(beta · x)) / beta."""
    x = operand(input)
    return activations.softplus(x) if beta == 1 else activations.softplus(x * beta) / beta


def logsigmoid(input: Array) -> Array:
    """log(sigmoid(x)), accurate where the sigmoid would round to 0."""
    return -activations.softplus(-operand(input))


def _axis(input: Array, dim: int | None) -> int:
    if dim is None and operand(input).ndim > 2:
        raise ValueError(f"Say which axis of {operand(input).shape} holds the classes, with dim=.")
    return -1 if dim is None else dim


def softmax(input: Array, dim: int | None = None) -> Array:
    """exp(x), scaled to sum to 1 along `dim`."""
    return activations.softmax(input, _axis(input, dim))


def log_softmax(input: Array, dim: int | None = None) -> Array:
    """log(softmax(x)), accurate where the softmax would round to 0."""
    return activations.log_softmax(input, _axis(input, dim))


class ReLU(Module):
    """`F.relu` as a layer."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def forward(self, input: Array) -> Array:
        return activations.relu(input)


class LeakyReLU(Module):
    """`F.leaky_relu` as a layer."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope

    def forward(self, input: Array) -> Array:
        return leaky_relu(input, self.negative_slope)


class ELU(Module):
    """`F.elu` as a layer."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha

    def forward(self, input: Array) -> Array:
        return elu(input, self.alpha)


class GELU(Module):
    """`F.gelu` as a layer."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Array) -> Array:
        return gelu(input, self.approximate)


class SiLU(Module):
    """`F.silu` as a layer."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def forward(self, input: Array) -> Array:
        return silu(input)


class Sigmoid(Module):
    """`F.sigmoid` as a layer."""

    def forward(self, input: Array) -> Array:
        return sigmoid(input)


class Tanh(Module):
    """`F.tanh` as a layer."""

    def forward(self, input: Array) -> Array:
        return tanh(input)


class Softplus(Module):
    """`F.softplus` as a layer."""

    def __init__(self, beta: float = 1.0) -> None:
        self.beta = beta

    def forward(self, input: Array) -> Array:
        return softplus(input, self.beta)


class Softmax(Module):
    """`F.softmax` as a layer."""

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def forward(self, input: Array) -> Array:
        return softmax(input, self.dim)


class LogSoftmax(Softmax):
    """`F.log_softmax` as a layer."""

    def forward(self, input: Array) -> Array:
        return log_softmax(input, self.dim)
