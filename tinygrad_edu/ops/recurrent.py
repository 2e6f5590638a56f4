"""Recurrent layers, each as one op over a whole sequence, with backpropagation through time.

`drive` (T, N, gates·H) is what the inputs add to the gates at each step, `weight` (gates·H, H) is
the hidden-to-hidden matrix, and `h0` and `c0` (N, H) are the states before the first step. Each
rule does what it can for all steps at once, and loops only over what one step hands to the one
before. Forwards and rules alike are written in ops, so both also run on Tensors.
"""

from collections.abc import Sequence
from typing import Any

from tinygrad_edu.op import Array, Op
from tinygrad_edu.ops.activations import relu, sigmoid
from tinygrad_edu.ops.linear import linear
from tinygrad_edu.ops.products import matmul, rows
from tinygrad_edu.ops.shape import concatenate, copy, reshape
from tinygrad_edu.ops.transcendental import tanh


def _in_time(steps: Sequence[Array]) -> Array:
    """As `stack`, which takes several times as long."""
    return reshape(concatenate(steps), (len(steps), *steps[0].shape))


def _before(states: Array, first: Array) -> Array:
    """The state that each step began with."""
    return concatenate([first[None], states[:-1]])


def _weight_gradient(dz: Array, h_before: Array) -> Array:
    return matmul(rows(dz).T, rows(h_before))


def _transposed(weight: Array) -> Array:
    """weight.T, laid out afresh: BLAS multiplies small matrices much faster that way."""
    return weight.T.ravel().reshape(weight.shape[::-1])


def _rnn(drive: Array, weight: Array, h: Array, nonlinearity: str) -> Array:
    activation = tanh if nonlinearity == "tanh" else relu
    transposed, states = _transposed(weight), []
    for x in drive:
        states.append(h := activation(x + h @ transposed))
    return _in_time(states)


def _rnn_rule(
    needed: Any, g: Array, out: Array, drive: Array, weight: Array, h0: Array, nonlinearity: str
) -> list[Array]:
    slopes = 1 - out * out if nonlinearity == "tanh" else (out > 0).astype(out.dtype)
    dh, steps = 0, []
    for g_here, slope in zip(g[::-1], slopes[::-1], strict=True):
        steps.append(dz := (g_here + dh) * slope)
        dh = dz @ weight
    dz = _in_time(steps[::-1])
    return [dz, _weight_gradient(dz, _before(out, h0)), dh]


rnn = Op("rnn", _rnn, joint=_rnn_rule, doc="Every h = f(drive + h Wᵀ), as (T, N, H).")


def _lstm_gates(z: Array) -> tuple[Array, Array, Array, Array]:
    """The input gate, the forget gate, the candidate and the output gate."""
    n, gates = z.shape[-1] // 4, sigmoid(z)
    return gates[..., :n], gates[..., n : 2 * n], tanh(z[..., 2 * n : 3 * n]), gates[..., 3 * n :]


def _lstm(drive: Array, weight: Array, h: Array, c: Array) -> Array:
    transposed, hs, cs = _transposed(weight), [], []
    for x in drive:
        i, f, candidate, o = _lstm_gates(x + h @ transposed)
        cs.append(c := f * c + i * candidate)
        hs.append(h := o * tanh(c))
    return reshape(concatenate(hs + cs), (2, len(hs), *h.shape))


def _lstm_rule(
    needed: Any, g: Array, out: Array, drive: Array, weight: Array, h0: Array, c0: Array
) -> list[Array]:
    h_before, c_before, squashed = _before(out[0], h0), _before(out[1], c0), tanh(out[1])
    i, f, candidate, o = map(copy, _lstm_gates(drive + linear(h_before, weight)))
    h_by_c = o * (1 - squashed * squashed)
    slopes = concatenate(
        [
            candidate * i * (1 - i),
            c_before * f * (1 - f),
            i * (1 - candidate * candidate),
            squashed * o * (1 - o),
        ],
        axis=-1,
    )
    dh, dc, steps, g_h, g_c = 0, 0, [], g[0], g[1]
    for t in reversed(range(len(drive))):
        dh = g_h[t] + dh
        dc = g_c[t] + dc + dh * h_by_c[t]
        steps.append(dz := concatenate([dc, dc, dc, dh], axis=-1) * slopes[t])
        dh, dc = dz @ weight, dc * f[t]
    dz = _in_time(steps[::-1])
    return [dz, _weight_gradient(dz, h_before), dh, dc]


lstm = Op("lstm", _lstm, joint=_lstm_rule, doc="Every h and every c of an LSTM, as (2, T, N, H).")


def _gru_gates(x: Array, recalled: Array) -> tuple[Array, Array, Array]:
    """The reset gate, the update gate and the candidate."""
    n = x.shape[-1] // 3
    gates = sigmoid(x[..., : 2 * n] + recalled[..., : 2 * n])
    reset, update = gates[..., :n], gates[..., n:]
    return reset, update, tanh(x[..., 2 * n :] + reset * recalled[..., 2 * n :])


def _gru(drive: Array, weight: Array, bias: Array, h: Array) -> Array:
    transposed, states = _transposed(weight), []
    for x in drive:
        _, update, candidate = _gru_gates(x, h @ transposed + bias)
        states.append(h := candidate + update * (h - candidate))
    return _in_time(states)


def _gru_rule(
    needed: Any, g: Array, out: Array, drive: Array, weight: Array, bias: Array, h0: Array
) -> list[Array]:
    h_before = _before(out, h0)
    recalled = linear(h_before, weight, bias)
    reset, update, candidate = map(copy, _gru_gates(drive, recalled))
    by_candidate = (1 - update) * (1 - candidate * candidate)
    by_reset = by_candidate * recalled[..., 2 * out.shape[-1] :] * reset * (1 - reset)
    by_update = (h_before - candidate) * update * (1 - update)
    slopes = concatenate([by_reset, by_update, by_candidate * reset], axis=-1)
    dh, steps = 0, []
    for t in reversed(range(len(drive))):
        dh = g[t] + dh
        steps.append(thrice := concatenate([dh, dh, dh], axis=-1))
        dh = dh * update[t] + (thrice * slopes[t]) @ weight
    totals = _in_time(steps[::-1])
    d_drive = totals * concatenate([by_reset, by_update, by_candidate], axis=-1)
    d_recalled = totals * slopes
    return [d_drive, _weight_gradient(d_recalled, h_before), d_recalled, dh]


gru = Op("gru", _gru, joint=_gru_rule, doc="Every h of a GRU, as (T, N, H).")
