"""Layers and losses, spelt as in PyTorch.

Read `module` first, then `layers`. Each other file holds one family, as functions and as modules
that keep their parameters; `functional` only gathers the functions. Most layers are composed of
ordinary ops. The few fused ones are in `ops`: linear, windows, convolution and recurrent.
"""

# fmt: off
# ruff: noqa: I001
from tinygrad_edu.nn import functional, init, utils
from tinygrad_edu.nn.activations import (
    ELU, GELU, LeakyReLU, LogSoftmax, ReLU, SiLU, Sigmoid, Softmax, Softplus, Tanh,
)
from tinygrad_edu.nn.attention import (
    MultiheadAttention, TransformerEncoder, TransformerEncoderLayer,
)
from tinygrad_edu.nn.containers import (
    ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential,
)
from tinygrad_edu.nn.convolution import Conv1d, Conv2d
from tinygrad_edu.nn.layers import Dropout, Dropout2d, Embedding, Flatten, Identity, Linear
from tinygrad_edu.nn.losses import (
    BCELoss, BCEWithLogitsLoss, CrossEntropyLoss, HuberLoss, L1Loss, MSELoss, NLLLoss, SmoothL1Loss,
)
from tinygrad_edu.nn.module import Module, Parameter
from tinygrad_edu.nn.normalization import BatchNorm1d, BatchNorm2d, LayerNorm
from tinygrad_edu.nn.pooling import AdaptiveAvgPool2d, AvgPool1d, AvgPool2d, MaxPool1d, MaxPool2d
from tinygrad_edu.nn.recurrent import GRU, GRUCell, LSTM, LSTMCell, RNN, RNNCell

__all__ = [
    "ELU", "GELU", "GRU", "LSTM", "RNN", "AdaptiveAvgPool2d", "AvgPool1d", "AvgPool2d", "BCELoss",
    "BCEWithLogitsLoss", "BatchNorm1d", "BatchNorm2d", "Conv1d", "Conv2d", "CrossEntropyLoss",
    "Dropout", "Dropout2d", "Embedding", "Flatten", "GRUCell", "HuberLoss", "Identity", "L1Loss",
    "LSTMCell", "LayerNorm", "LeakyReLU", "Linear", "LogSoftmax", "MSELoss", "MaxPool1d",
    "MaxPool2d", "Module", "ModuleDict", "ModuleList", "MultiheadAttention", "NLLLoss", "Parameter",
    "ParameterDict", "ParameterList", "RNNCell", "ReLU", "Sequential", "SiLU", "Sigmoid",
    "SmoothL1Loss", "Softmax", "Softplus", "Tanh", "TransformerEncoder", "TransformerEncoderLayer",
    "functional", "init", "utils",
]
