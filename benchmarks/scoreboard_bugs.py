"""The scoreboard's planted bugs, each with the input and the cause that should be named.

A case is a function from a random generator to (forward, backward, inputs).
"""

import math
from functools import partial

import numpy as np
from scoreboard_layers import (
    average_pool,
    batch_norm,
    batched_matmul,
    convolution,
    cross_entropy,
    cumulative_sum,
    dense,
    dropout,
    embedding,
    formula,
    gru_cell,
    huber,
    layer_norm,
    leaky_relu,
    log_softmax,
    lstm_cell,
    max_pool,
    message_passing,
    normal,
    power,
    prelu,
    rms_norm,
    sigmoid,
    softmax,
    strided_conv1d,
    tied_pool,
    with_zeros,
)

square_dense = partial(dense, n_in=4, n_out=4, m=4)

# Layer, its bug, the input to be named (None for any) and the cause to be named.
_PLANTED = {
    "dense": [
        (dense, "sign of dW", "W", "sign"),
        (dense, "divides by m", "W", "factor"),
        (dense, "dW transposed", "W", "transposed"),
        (dense, "db not summed", "b", "unsummed"),
        (dense, "db along axis 0", "b", "axis"),
        (dense, "no keepdims", "b", "shape"),
        (dense, "dW and db swapped", "W", "swapped"),
        (dense, "db is None", "b", "none"),
        (dense, "0.1% off", "W", "factor"),
        (dense, "mean of dZ", "A", "term"),
        (dense, "skips last example", "W", "region"),
    ],
    "square dense": [
        (square_dense, "dW transposed", "W", "transposed"),
        (square_dense, "W for W.T", "A", "transposed"),
        (square_dense, "db along axis 0", "b", "axis"),
    ],
    "100×100 dense": [(partial(dense, n_in=100, n_out=100), "one element", "W", "region")],
    "leaky ReLU": [
        (leaky_relu, "no slope", "x", "region"),
        (leaky_relu, "no dout", "x", "upstream"),
        (leaky_relu, "writes to x", "x", "mutation"),
        (leaky_relu, "writes to dout", "dout", "mutation"),
    ],
    "convolution": [
        (convolution, "kernel flipped", "x", "misplaced"),
        (convolution, "= for +=", "x", "overwritten"),
        (convolution, "padding kept", "x", "shape"),
        (convolution, "last column lost", "x", "region"),
        (convolution, "db averaged", "b", "factor"),
    ],
    "pooling": [
        (max_pool, "window transposed", "x", "misplaced"),
        (tied_pool, "ties counted twice", "x", "ties"),
        (average_pool, "not divided", "x", "factor"),
    ],
    "batch norm": [
        (batch_norm, "no mean term", "x", "term"),
        (batch_norm, "no variance term", "x", "term"),
        (batch_norm, "no gamma", "x", "term"),
        (batch_norm, "dgamma and dbeta swapped", "gamma", "swapped"),
    ],
    "layer norm": [
        (layer_norm, "means along the other axis", "x", "term"),
        (layer_norm, "dgamma along axis 1", "gamma", "axis"),
        (layer_norm, "dbeta never filled", "beta", "zero"),
    ],
    "softmax": [(softmax, "diagonal only", "z", "term"), (softmax, "zeros", "z", "zero")],
    "cross-entropy": [
        (cross_entropy, "no 1/m", "z", "factor"),
        (cross_entropy, "no dout", "z", "upstream"),
        (cross_entropy, "writes to cache", None, "mutation"),
    ],
    "embedding": [
        (embedding, "grad[index] += dout", "table", "overwritten"),
        (embedding, "row 0 skipped", "table", "region"),
    ],
    "LSTM cell": [
        (lstm_cell, "no tanh slope", "c", "term"),
        (lstm_cell, "sigmoid slope for g", "W", "region"),
        (lstm_cell, "dh and dc swapped", "h", "swapped"),
    ],
    "dropout": [(dropout, "not scaled", "x", "factor"), (dropout, "new mask", None, "state")],
    "GRU cell": [
        (gru_cell, "no direct path", "h", "term"),
        (gru_cell, "sign of the update gate", "W", "region"),
    ],
    "RMS norm": [
        (rms_norm, "sum for mean", "x", "term"),
        (rms_norm, "time axis not summed", "g", "unsummed"),
        (rms_norm, "last step only", "g", "overwritten"),
    ],
    "Huber loss": [
        (huber, "clipped on one side", "pred", "region"),
        (huber, "divides by rows", "pred", "factor"),
        (huber, "same sign for target", "target", "sign"),
    ],
    "PReLU": [(prelu, "mask from dout", "x", "upstream"), (prelu, "no mask for a", "a", "region")],
    "cumulative sum": [
        (cumulative_sum, "not reversed", "x", "term"),
        (cumulative_sum, "reversed once", "x", "misplaced"),
    ],
    "strided convolution": [
        (strided_conv1d, "loop one short", "x", "region"),
        (strided_conv1d, "stride forgotten", "x", "misplaced"),
        (strided_conv1d, "dw flipped", "w", "misplaced"),
    ],
    "log softmax": [
        (log_softmax, "no 1/T", "z", "factor"),
        (log_softmax, "sum along axis 0", "z", "term"),
    ],
    "message passing": [(message_passing, "edges not reversed", "h", "term")],
    "power": [
        (power, "exponent not lowered", "x", "term"),
        (power, "log10 for log", "y", "factor"),
    ],
    "batched matmul": [
        (batched_matmul, "batch not summed", "W", "unsummed"),
        (batched_matmul, "first example", "W", "overwritten"),
        (batched_matmul, "mean", "W", "factor"),
    ],
}

RIGHT = {family: planted[0][0] for family, planted in _PLANTED.items()}
"""The same layers with no bug, on ordinary inputs. Any checker should pass them."""


def attention(rng):
    """Backward forgets the 1/√d."""

    def forward(q, k, v):
        scores = np.exp(q @ k.T / math.sqrt(q.shape[1]))
        p = scores / scores.sum(1, keepdims=True)
        return p @ v, (q, k, v, p)

    def backward(dout, cache):
        q, k, v, p = cache
        dp = dout @ v.T
        ds = p * (dp - (dp * p).sum(1, keepdims=True))
        return ds @ k, ds.T @ q, p.T @ dout

    return forward, backward, normal(rng, (3, 6), (4, 6), (4, 2))


def integer_buffer(rng):
    """The gradient is written into an array of integers."""

    def backward(dout, x):
        dx = np.zeros(x.shape, int)
        dx[:] = dout * 6 * x
        return dx

    return (lambda x: (3 * x**2, x)), backward, [rng.normal(size=(3, 4))]


def shuffle_not_inverted(rng):
    order = np.array([2, 0, 3, 4, 1])
    return (lambda x: (x[order], None)), (lambda dout, _: dout[order]), [rng.normal(size=(5, 200))]


def slope_at_the_output(rng):
    """The sigmoid's derivative is taken at A, not at Z."""

    def forward(z):
        return sigmoid(z), sigmoid(z)

    return forward, (lambda dout, a: dout * sigmoid(a) * sigmoid(-a)), [rng.normal(size=(3, 4))]


def recurrent_weights_overwritten(rng):
    def forward(W, x):
        states = [np.zeros(len(W))]
        for row in x:
            states.append(np.tanh(W @ states[-1] + row))
        return states[-1], (W, states)

    def backward(dh, cache):
        W, states = cache
        dx = []
        for t in range(len(states) - 1, 0, -1):
            dx.insert(0, dh * (1 - states[t] ** 2))
            if t > 1:
                dW = np.outer(dx[0], states[t - 1])
            dh = W.T @ dx[0]
        return dW, np.array(dx)

    return forward, backward, [rng.normal(size=(3, 3)) / 2, rng.normal(size=(5, 3))]


def masked_mean(rng):
    """Forward divides by the number of real tokens, and backward by the padded length."""
    mask = np.array([[1, 1, 1, 0, 0], [1, 1, 0, 0, 0], [1, 1, 1, 1, 0]])

    def forward(x):
        return (x * mask).sum(1) / mask.sum(1), None

    return forward, (lambda dout, _: dout[:, None] * mask / 5), [rng.normal(size=(3, 5))]


def padding_cropped_at_the_corner(rng):
    def forward(x):
        return np.pad(x, 1), None

    return forward, (lambda dout, _: dout[:-2, :-2]), [rng.normal(size=(4, 5))]


def skip_connection_forgotten(rng):
    def forward(x, W):
        h = np.tanh(x @ W)
        return x + h, (x, W, h)

    def backward(dout, cache):
        x, W, h = cache
        dz = dout * (1 - h**2)
        return dz @ W.T, x.T @ dz

    return forward, backward, [rng.normal(size=(5, 3)), rng.normal(size=(3, 3))]


def inverse_not_transposed(rng):
    def forward(A):
        return np.linalg.slogdet(A)[1], A

    return forward, (lambda dout, A: dout * np.linalg.inv(A)), [rng.normal(size=(4, 4))]


def upsampling_takes_one_corner(rng):
    def forward(x):
        return x.repeat(2, 0).repeat(2, 1), None

    return forward, (lambda dout, _: dout[::2, ::2]), [rng.normal(size=(3, 4))]


BUGS = {
    f"{family}: {bug}": (partial(layer, bug=bug), name, cause)
    for family, planted in _PLANTED.items()
    for layer, bug, name, cause in planted
} | {
    "attention: no 1/√d": (attention, "q", "factor"),
    "gradient in an integer array": (integer_buffer, "x", "truncated"),
    "shuffle not inverted": (shuffle_not_inverted, "x", "misplaced"),
    "sigmoid's slope at its output": (slope_at_the_output, "z", "term"),
    "RNN: dW = in the loop": (recurrent_weights_overwritten, "W", "term"),
    "masked mean: wrong count": (masked_mean, "x", "factor"),
    "padding cropped at the corner": (padding_cropped_at_the_corner, "x", "misplaced"),
    "skip connection forgotten": (skip_connection_forgotten, "x", "term"),
    "log det: inverse not transposed": (inverse_not_transposed, "A", "transposed"),
    "upsampling: one corner of four": (upsampling_takes_one_corner, "x", "overwritten"),
    "gradient of size 1e-7, halved": (
        formula(lambda x: 1e-7 * x**2, lambda x: 1e-7 * x),
        "x",
        "factor",
    ),
    "|x| as 0/0": (formula(np.abs, lambda x: x / np.abs(x), with_zeros), "x", "nan"),
    "ReLU6: no cap": (
        formula(lambda x: x.clip(0, 6), lambda x: x > 0, lambda x: 6 * x + 3),
        "x",
        "region",
    ),
    "SiLU: no product rule": (formula(lambda x: x * sigmoid(x), sigmoid), "x", "term"),
}
