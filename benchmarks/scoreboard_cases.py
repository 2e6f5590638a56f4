"""The scoreboard's cases: planted bugs with their causes, and right but awkward functions.

A case is a function from a random generator to (forward, backward, inputs).
"""

from functools import partial

import numpy as np
from scoreboard_layers import (
    average_pool,
    convolution,
    cross_entropy,
    dense,
    dropout,
    elementwise,
    embedding,
    leaky_relu,
    lstm_cell,
    max_pool,
    normalization,
    sigmoid,
    softmax,
)

square_dense = partial(dense, n_in=4, n_out=4, m=4)
batch_norm, layer_norm = partial(normalization, axis=0), partial(normalization, axis=1)


def changed(layer, change, which=None):
    """A layer with `change` applied to its float inputs, or to input `which` alone."""

    def case(rng, **bug):
        forward, backward, inputs = layer(rng, **bug)
        floats = [i for i, x in enumerate(inputs) if np.ndim(x) and x.dtype.kind == "f"]
        for i in floats if which is None else [which]:
            inputs[i] = change(inputs[i])
        return forward, backward, inputs

    return case


def formula(function, slope, change=lambda x: x):
    return lambda rng, bug=None: elementwise(function, slope, change(rng.normal(size=(3, 4))))


def with_zeros(x):
    return x * (np.arange(x.size).reshape(x.shape) % 3 > 0)


tied_pool = changed(max_pool, lambda x: np.sign(x) + 2)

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
    "formula": [
        (formula(lambda x: 1e-7 * x**2, lambda x: 1e-7 * x), "size 1e-7, half", "x", "factor"),
        (formula(np.abs, lambda x: x / np.abs(x), with_zeros), "|x| as 0/0", "x", "nan"),
    ],
}

BUGS = {
    f"{family}: {bug}": (partial(layer, bug=bug), name, cause)
    for family, planted in _PLANTED.items()
    for layer, bug, name, cause in planted
}


def float32(x):
    return x.astype(np.float32)


def _softmax_total(rng):
    forward, backward, inputs = softmax(rng)
    return (
        lambda z: (forward(z)[0].sum(), forward(z)[1]),
        lambda dout, p: backward(np.full_like(p, dout), p),
        inputs,
    )


def _relu(x):
    return np.maximum(x, 0)


AWKWARD = {
    "dense, float32": changed(dense, float32),
    "dense, inputs of size 1e8": changed(dense, lambda x: 1e8 * x),
    "dense, inputs of size 1e-6": changed(dense, lambda x: 1e-6 * x),
    "dense, all zeros": changed(dense, np.zeros_like),
    "convolution, float32": changed(convolution, float32),
    "convolution, images of size 1e8": changed(convolution, lambda x: 1e8 * x, 0),
    "max pool, ties": tied_pool,
    "max pool, after ReLU": changed(max_pool, lambda x: _relu(x - 1)),
    "batch norm, float32": changed(batch_norm, float32),
    "batch norm, mean 1e6": changed(batch_norm, lambda x: x + 1e6, 0),
    "batch norm, batch of one": partial(batch_norm, shape=(1, 4)),
    "layer norm, inputs of size 1e-6": changed(partial(layer_norm, eps=0), lambda x: 1e-6 * x, 0),
    "layer norm, constant rows": changed(layer_norm, np.ones_like, 0),
    "softmax, saturated": changed(softmax, lambda z: 40 * z),
    "softmax, logits near 1e8": changed(softmax, lambda z: z + 1e8),
    "softmax, summed: zero gradient": _softmax_total,
    "cross-entropy, float32": changed(cross_entropy, float32),
    "embedding, repeats and unused rows": embedding,
    "LSTM cell, float32": changed(lstm_cell, float32),
    "LSTM cell, saturated": changed(lstm_cell, lambda x: 10 * x),
    "dropout": dropout,
    "ReLU at 0": formula(_relu, lambda x: x > 0, with_zeros),
    "ReLU, inputs of size 1e-6": formula(_relu, lambda x: x > 0, lambda x: 1e-6 * x),
    "log at 1e-7": formula(np.log, np.reciprocal, lambda x: 1e-7 * np.exp(x / 4)),
    "log from 1e-9 to 1e9": formula(np.log, np.reciprocal, lambda x: np.exp(10 * x)),
    "sin at 1e8": formula(np.sin, np.cos, lambda x: 1e8 * x),
    "sigmoid that computes in float32": formula(
        lambda x: sigmoid(float32(x)), lambda x: sigmoid(x) * sigmoid(-x)
    ),
}
