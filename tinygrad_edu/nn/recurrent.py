"""Recurrent layers over whole sequences, and cells that take one step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_edu.creation import Type
from tinygrad_edu.mistakes import describe
from tinygrad_edu.nn import init
from tinygrad_edu.nn.layers import checked_probability, dropout, linear, new_parameter
from tinygrad_edu.nn.module import Module
from tinygrad_edu.op import Array, Shape, operand
from tinygrad_edu.ops import recurrent
from tinygrad_edu.ops.shape import concatenate, stack, swapaxes

_WEIGHTS = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


class _Recurrent(Module):
    """What layers and cells share. The state is a list here: [h], or [h, c] for an LSTM."""

    _kind: str
    nonlinearity = "tanh"

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool, inputs: dict[str, int], dtype: Type
    ) -> None:
        if hidden_size < 1:
            raise ValueError(f"hidden_size must be 1 or more, not {hidden_size}.")
        if self.nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity must be 'tanh' or 'relu', not {self.nonlinearity!r}.")
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        gates = _GATES[self._kind] * hidden_size
        for suffix, size in inputs.items():
            shapes = (gates, size), (gates, hidden_size), (gates,), (gates,)
            for name, shape in zip(_WEIGHTS, shapes, strict=True):
                wanted = bias or name.startswith("weight")
                setattr(self, name + suffix, new_parameter(shape, dtype) if wanted else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the initial values afresh, uniformly within ±1/√hidden_size."""
        for parameter in self.parameters():
            init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def _checked_input(self, input: Array, ranks: Shape, layout: str) -> Array:
        x = operand(input)
        if x.ndim not in ranks or x.shape[-1] != self.input_size:
            raise ValueError(
                f"{type(self).__name__} needs an input ({layout}, {self.input_size}), with or "
                f"without the batch axis N, not {describe(input)}."
            )
        return x

    def _first_state(self, hx: Any, shape: Shape, suffix: str) -> list[Array]:
        pair = self._kind == "LSTM"
        if hx is None:
            return [np.zeros(shape, getattr(self, "weight_hh" + suffix).dtype)] * (1 + pair)
        state = [operand(x) for x in (hx if pair and isinstance(hx, tuple | list) else [hx])]
        if [x.shape for x in state] != [shape] * (1 + pair):
            raise ValueError(
                f"{type(self).__name__} needs {'a pair (h, c), each' if pair else 'a state'} of "
                f"shape {shape} for this input, not {' and '.join(map(describe, state))}."
            )
        return state

    def _run(self, x: Array, state: Sequence[Array], suffix: str) -> list[Array]:
        """The state after each step of the sequence `x` (T, N, size)."""
        weight_ih, weight_hh, bias_ih, bias_hh = (getattr(self, n + suffix) for n in _WEIGHTS)
        if self._kind == "GRU":  # the reset gate acts on bias_hh, so the biases stay apart
            bias_hh = np.zeros(len(weight_hh), weight_hh.dtype) if bias_hh is None else bias_hh
            return [recurrent.gru(linear(x, weight_ih, bias_ih), weight_hh, bias_hh, *state)]
        drive = linear(x, weight_ih, None if bias_ih is None else bias_ih + bias_hh)
        if self._kind == "LSTM":
            return list(recurrent.lstm(drive, weight_hh, *state))
        return [recurrent.rnn(drive, weight_hh, *state, nonlinearity=self.nonlinearity)]


def _as_hx(state: Sequence[Array]) -> Any:
    return state[0] if len(state) == 1 else tuple(state)


class _Layers(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Type = None,
    ) -> None:
        if num_layers < 1:
            raise ValueError(f"num_layers must be 1 or more, not {num_layers}.")
        self.num_layers, self.batch_first = num_layers, batch_first
        self.dropout, self.bidirectional = checked_probability(dropout), bidirectional
        inputs = {
            suffix: hidden_size * (1 + bidirectional) if layer else input_size
            for layer in range(num_layers)
            for suffix in self._suffixes(layer)
        }
        super().__init__(input_size, hidden_size, bias, inputs, dtype)

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def forward(self, input: Array, hx: Any = None) -> tuple[Array, Any]:
        """The top layer's h at each step, and each layer's last state. `hx` defaults to zeros."""
        x = self._checked_input(input, (2, 3), "N, T" if self.batch_first else "T, N")
        batched = x.ndim == 3
        x = x[:, None] if not batched else swapaxes(x, 0, 1) if self.batch_first else x
        if not len(x):
            raise ValueError(f"The sequence {describe(input)} has no steps.")
        shape = self.num_layers * (1 + self.bidirectional), *x.shape[1 : 1 + batched]
        first = self._first_state(hx, (*shape, self.hidden_size), "_l0")
        first = first if batched else [s[:, None] for s in first]

        last: list[list[Array]] = []
        for layer in range(self.num_layers):
            x, outputs = dropout(x, self.dropout, self.training and layer > 0), []
            for backwards, suffix in enumerate(self._suffixes(layer)):
                start = [s[len(last)] for s in first]
                states = self._run(x[::-1] if backwards else x, start, suffix)
                outputs.append(states[0][::-1] if backwards else states[0])
                last.append([s[-1] if batched else s[-1, 0] for s in states])
            x = concatenate(outputs, axis=-1) if self.bidirectional else outputs[0]
        x = x[:, 0] if not batched else swapaxes(x, 0, 1) if self.batch_first else x
        return x, _as_hx([stack(layers) for layers in zip(*last, strict=True)])


class RNN(_Layers):
    """h = tanh(x W_ihᵀ + b_ih + h W_hhᵀ + b_hh), or relu, at each step of (T, N, input_size).

    Returns (output, h_n). States are (layers · directions, N, hidden_size), even if `batch_first`.
    """

    _kind = "RNN"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Type = None,
    ) -> None:
        self.nonlinearity = nonlinearity
        options = bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, num_layers, *options, dtype=dtype)


class GRU(_Layers):
    """Gated recurrent units, used as `RNN` is. The gates' order is reset, update, candidate."""

    _kind = "GRU"


class LSTM(_Layers):
    """Long short-term memory, used as `RNN` is but with the state (h, c).

    The gates' order is input, forget, candidate, output.
    """

    _kind = "LSTM"


class _Cell(_Recurrent):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, *, dtype: Type = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, {"": input_size}, dtype)

    def forward(self, input: Array, hx: Any = None) -> Any:
        """The next state. `hx` defaults to zeros."""
        x = self._checked_input(input, (1, 2), "N")
        state = self._first_state(hx, (*x.shape[:-1], self.hidden_size), "")
        if x.ndim == 1:
            return _as_hx([s[0, 0] for s in self._run(x[None, None], [s[None] for s in state], "")])
        return _as_hx([s[0] for s in self._run(x[None], state, "")])


class RNNCell(_Cell):
    """One step of `RNN`, from an input (N, input_size) and a state (N, hidden_size)."""

    _kind = "RNN"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        *,
        dtype: Type = None,
    ) -> None:
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias, dtype=dtype)


class GRUCell(_Cell):
    """One step of `GRU`."""

    _kind = "GRU"


class LSTMCell(_Cell):
    """One step of `LSTM`, with the state (h, c)."""

    _kind = "LSTM"
