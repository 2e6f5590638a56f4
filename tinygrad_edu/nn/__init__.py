"""Layers and losses, spelt as in PyTorch."""

# fmt: off
# ruff: noqa: I001, RUF022
from tinygrad_edu.nn import functional, init
from tinygrad_edu.nn.activations import (
    ELU, GELU, LeakyReLU, LogSigmoid, LogSoftmax, ReLU, SiLU, Sigmoid, Softmax, Softplus, Tanh,
)
from tinygrad_edu.nn.containers import (
    ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential,
)
from tinygrad_edu.nn.layers import Dropout, Dropout2d, Flatten, Identity, Linear, Unflatten
from tinygrad_edu.nn.module import Module, Parameter

__all__ = [
    "Dropout", "Dropout2d", "ELU", "Flatten", "GELU", "Identity", "LeakyReLU", "Linear",
    "LogSigmoid", "LogSoftmax", "Module", "ModuleDict", "ModuleList", "Parameter", "ParameterDict",
    "ParameterList", "ReLU", "Sequential", "SiLU", "Sigmoid", "Softmax", "Softplus", "Tanh",
    "Unflatten", "functional", "init",
]
