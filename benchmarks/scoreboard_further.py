"""More cases for the scoreboard, from outside the layers that the checker was designed around."""

import math

import numpy as np
from scoreboard_layers import elementwise, sigmoid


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

    return forward, backward, [rng.normal(size=s) for s in [(3, 6), (4, 6), (4, 2)]]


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
}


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


AWKWARD = {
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
    ]
}
