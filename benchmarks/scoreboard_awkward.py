"""The scoreboard's awkward functions. Each has the right gradient, so any alarm is false."""

from functools import partial

import numpy as np
from scoreboard_layers import (
    batch_norm,
    changed,
    convolution,
    cross_entropy,
    dense,
    dropout,
    elementwise,
    embedding,
    formula,
    layer_norm,
    lstm_cell,
    max_pool,
    normal,
    sigmoid,
    softmax,
    tied_pool,
    with_zeros,
)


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


def symmetric_only(rng):
    """log det of a covariance. Cholesky reads one triangle; the gradient is the symmetric one."""

    def forward(A):
        return 2 * np.log(np.diag(np.linalg.cholesky(A))).sum(), A

    root = rng.normal(size=(4, 6))
    return forward, (lambda dout, A: dout * np.linalg.inv(A)), [root @ root.T]


def iterative_solver(rng):
    """A fixed point found to 1e-7, with the gradient of the exact one."""

    def forward(x):
        y = np.zeros_like(x)
        while np.abs((new := np.tanh(0.8 * y + x)) - y).max() > 1e-7:
            y = new
        return y, y

    def backward(dout, y):
        return dout * (1 - y**2) / (1 - 0.8 * (1 - y**2))

    return forward, backward, [rng.normal(size=6)]


def ill_conditioned_solve(rng):
    def forward(A, b):
        x = np.linalg.solve(A, b)
        return x, (A, x)

    def backward(dout, cache):
        db = np.linalg.solve(cache[0].T, dout)
        return -np.outer(db, cache[1]), db

    hilbert = 1 / (1 + np.add.outer(np.arange(8), np.arange(8)))
    return forward, backward, [hilbert, rng.normal(size=8)]


def chaotic_map(rng):
    def forward(x):
        slope = np.ones_like(x)
        for _ in range(40):
            x, slope = 3.9 * x * (1 - x), slope * 3.9 * (1 - 2 * x)
        return x, slope

    return forward, (lambda dout, slope: dout * slope), [rng.uniform(0.1, 0.9, 5)]


def missing_data(rng):
    def forward(x):
        return np.nanmean(x, 0), ~np.isnan(x)

    x = rng.normal(size=(5, 3))
    x[1, 2] = x[3, 0] = np.nan
    return forward, (lambda dout, seen: dout * seen / seen.sum(0)), [x]


def half_precision(rng):
    def forward(x, W):
        x, W = x.astype(np.float16), W.astype(np.float16)
        return x @ W, (x, W)

    def backward(dout, cache):
        dout = dout.astype(np.float16)
        return dout @ cache[1].T, cache[0].T @ dout

    return forward, backward, [rng.normal(size=(4, 5)), rng.normal(size=(5, 3))]


def probabilities_only(rng):
    """An entropy that refuses rows which do not add up to 1."""

    def forward(p):
        if not np.allclose(p.sum(1), 1, rtol=0, atol=1e-8):
            raise ValueError("each row must add up to 1")
        return -(p * np.log(p)).sum(1), p

    return (
        forward,
        lambda dout, p: -dout[:, None] * (np.log(p) + 1),
        [rng.dirichlet(np.ones(4), 3)],
    )


def wrapped_angles(rng):
    angles = np.append(rng.uniform(-9, 9, 4), [np.pi, -np.pi, 3 * np.pi])
    return elementwise(lambda x: (x + np.pi) % (2 * np.pi) - np.pi, np.ones_like, angles)


def eigenvalues_that_repeat(rng):
    def forward(A):
        values, vectors = np.linalg.eigh((A + A.T) / 2)
        return values, vectors

    return forward, (lambda dout, V: (V * dout) @ V.T), [np.diag([1.0, 1, 1, rng.uniform(2, 3)])]


def reused_buffers(rng):
    """Forward and backward write their results into arrays that they keep."""
    out, dx = np.empty((3, 4)), np.empty((3, 4))

    def forward(x):
        return np.sin(x, out=out), x

    return (
        forward,
        (lambda dout, x: np.multiply(dout, np.cos(x), out=dx)),
        [rng.normal(size=(3, 4))],
    )


def clipped_probabilities(rng):
    """A cross-entropy of probabilities that are almost at the bounds where it clips them."""
    y = np.array([0, 1, 1, 0, 1, 0])

    def forward(p):
        p = p.clip(1e-12, 1 - 1e-12)
        return -(y * np.log(p) + (1 - y) * np.log(1 - p)).sum(), p

    p = np.array([1e-9, 1 - 1e-9, 0.3, 1 - 1e-7, 1e-8, rng.random()])
    return forward, (lambda dout, p: dout * (p - y) / (p * (1 - p))), [p]


def power_spectrum(rng):
    def forward(x):
        spectrum = np.fft.fft(x)
        return abs(spectrum) ** 2, spectrum

    return forward, (lambda dout, s: 2 * len(s) * np.fft.ifft(dout * s).real), normal(rng, 16)


def at_the_minimum(rng):
    X, y = normal(rng, (20, 3), 20)

    def forward(w):
        return ((X @ w - y) ** 2).sum(), X @ w - y

    return forward, (lambda dout, error: dout * 2 * X.T @ error), [np.linalg.lstsq(X, y)[0]]


def sorting_with_ties(rng):
    def forward(x):
        return np.sort(x), x.argsort(kind="stable")

    return forward, (lambda dout, order: dout[order.argsort()]), [1.0 * rng.integers(4, size=12)]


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
    "softmax, masked with -inf": changed(
        softmax, lambda z: z + np.triu(np.full(z.shape, -np.inf), 1)
    ),
    "sqrt at 0": formula(np.sqrt, lambda x: 0.5 / np.sqrt(x), _relu),
    "floor at whole numbers": formula(np.floor, np.zeros_like, np.round),
    "exp near 1e300": formula(np.exp, np.exp, lambda x: 690 + x),
    "1 + tanh, saturated": formula(
        lambda x: 1 + np.tanh(x), lambda x: np.cosh(x) ** -2, lambda x: x - 17
    ),
} | {
    case.__name__.replace("_", " "): case
    for case in [
        symmetric_only,
        iterative_solver,
        ill_conditioned_solve,
        chaotic_map,
        missing_data,
        half_precision,
        probabilities_only,
        wrapped_angles,
        eigenvalues_that_repeat,
        reused_buffers,
        clipped_probabilities,
        power_spectrum,
        at_the_minimum,
        sorting_with_ties,
    ]
}
