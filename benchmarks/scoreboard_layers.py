"""Layers with handwritten backward passes, and the mistakes that can be switched on in them.

Each function takes a random generator and the name of a bug, or None for the right code, and
returns (forward, backward, inputs).
"""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def sigmoid(z):
    return 0.5 * (1 + np.tanh(z / 2))


def normal(rng, *shapes):
    return [rng.normal(size=shape) for shape in shapes]


def dense(rng, bug=None, n_in=4, n_out=3, m=5):
    """W @ A + b, with examples in columns."""

    def forward(A, W, b):
        return W @ A + b, (A, W)

    def backward(dZ, cache):
        A, W = cache
        dA, dW, db = W.T @ dZ, dZ @ A.T, dZ.sum(axis=1, keepdims=True)
        match bug:
            case "sign of dW":
                dW = -dW
            case "divides by m":
                dW, db = dW / m, db / m
            case "dW transposed":
                dW = A @ dZ.T
            case "W for W.T":
                dA = W @ dZ
            case "db not summed":
                db = dZ
            case "db along axis 0":
                db = dZ.sum(axis=0).reshape(-1, 1)
            case "no keepdims":
                db = dZ.sum(axis=1)
            case "dW and db swapped":
                dW, db = db, dW
            case "db is None":
                db = None
            case "one element":
                dW[n_out // 3, n_in // 2] *= 1.5
            case "0.1% off":
                dW *= 1.001
            case "mean of dZ":  # right when dZ is all ones
                dA = W.T @ np.full_like(dZ, dZ.mean())
            case "skips last example":
                dW = dZ[:, :-1] @ A[:, :-1].T
        return dA, dW, db

    return forward, backward, normal(rng, (n_in, m), (n_out, n_in), (n_out, 1))


def leaky_relu(rng, bug=None, slope=0.1):
    def forward(x):
        if bug == "writes to x":
            x[x < 0] *= slope
            return x, x
        return np.where(x > 0, x, slope * x), x

    def backward(dout, x):
        if bug == "writes to dout":
            dout[x <= 0] *= slope
            return dout
        if bug == "no dout":
            return np.where(x > 0, 1, slope)
        return dout * np.where(x > 0, 1, 0 if bug == "no slope" else slope)

    return forward, backward, [rng.normal(size=(4, 6))]


def convolution(rng, bug=None):
    """3×3 filters over images padded by 1."""

    def forward(x, w, b):
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = sliding_window_view(padded, (3, 3), axis=(2, 3))
        return np.einsum("nchwij,fcij->nfhw", windows, w) + b[:, None, None], (windows, w)

    def backward(dout, cache):
        windows, w = cache
        n, c, height, width = windows.shape[:4]
        kernel = w[:, :, ::-1, ::-1] if bug == "kernel flipped" else w
        padded = np.zeros((n, c, height + 2, width + 2))
        for i, j in np.ndindex(height, width):
            share = np.einsum("nf,fcij->ncij", dout[:, :, i, j], kernel)
            if bug == "= for +=":
                padded[:, :, i : i + 3, j : j + 3] = share
            else:
                padded[:, :, i : i + 3, j : j + 3] += share
        dx = padded if bug == "padding kept" else padded[:, :, 1:-1, 1:-1]
        if bug == "last column lost":
            dx[..., -1] = 0
        db = dout.mean((0, 2, 3)) if bug == "db averaged" else dout.sum((0, 2, 3))
        return dx, np.einsum("nchwij,nfhw->fcij", windows, dout), db

    return forward, backward, normal(rng, (2, 2, 4, 5), (3, 2, 3, 3), (3,))


def max_pool(rng, bug=None):
    """2×2 windows. Ties share the gradient."""

    def forward(x):
        tiles = x.reshape(len(x), 2, 2, 3, 2)
        return tiles.max((2, 4)), tiles

    def backward(dout, tiles):
        mask = tiles == tiles.max((2, 4), keepdims=True)
        if bug == "window transposed":
            mask = mask.swapaxes(2, 4)
        if bug != "ties counted twice":
            mask = mask / mask.sum((2, 4), keepdims=True)
        return (mask * dout[:, :, None, :, None]).reshape(-1, 4, 6)

    return forward, backward, [rng.normal(size=(2, 4, 6))]


def average_pool(rng, bug=None):
    def forward(x):
        return x.reshape(len(x), 3, 2, 5, 2).mean((2, 4)), None

    def backward(dout, _):
        return dout.repeat(2, 1).repeat(2, 2) / (1 if bug == "not divided" else 4)

    return forward, backward, [rng.normal(size=(1, 6, 10))]


def normalization(rng, bug=None, axis=0, shape=(6, 4), eps=1e-5):
    """Batch norm along axis 0, and layer norm along axis 1."""

    def forward(x, gamma, beta):
        std = np.sqrt(x.var(axis, keepdims=True) + eps)
        scaled = (x - x.mean(axis, keepdims=True)) / std
        return gamma * scaled + beta, (scaled, std, gamma)

    def backward(dout, cache):
        scaled, std, gamma = cache
        g = dout if bug == "no gamma" else dout * gamma
        along = 1 - axis if bug == "means along the other axis" else axis
        mean_term = g.mean(along, keepdims=True) * (bug != "no mean term")
        spread_term = scaled * (g * scaled).mean(along, keepdims=True) * (bug != "no variance term")
        dgamma, dbeta = (dout * scaled).sum(0), dout.sum(0)
        if bug == "dgamma and dbeta swapped":
            dgamma, dbeta = dbeta, dgamma
        if bug == "dgamma along axis 1":
            dgamma = (dout * scaled).sum(1)
        if bug == "dbeta never filled":
            dbeta = np.zeros_like(dbeta)
        return (g - mean_term - spread_term) / std, dgamma, dbeta

    return forward, backward, normal(rng, shape, shape[1], shape[1])


def softmax(rng, bug=None):
    def forward(z):
        e = np.exp(z - z.max(1, keepdims=True))
        p = e / e.sum(1, keepdims=True)
        return p, p

    def backward(dout, p):
        if bug == "diagonal only":
            return dout * p * (1 - p)
        if bug == "zeros":  # right when dout is all ones
            return np.zeros_like(p)
        return p * (dout - (dout * p).sum(1, keepdims=True))

    return forward, backward, [rng.normal(size=(3, 5))]


def cross_entropy(rng, bug=None):
    def forward(z, labels):
        shifted = z - z.max(1, keepdims=True)
        logs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
        return -logs[np.arange(len(z)), labels].mean(), (np.exp(logs), labels)

    def backward(dout, cache):
        p, labels = cache
        dz = p if bug == "writes to cache" else p.copy()
        dz[np.arange(len(p)), labels] -= 1
        return dz * (1 if bug == "no dout" else dout) / (1 if bug == "no 1/m" else len(p)), None

    return forward, backward, [rng.normal(size=(5, 3)), rng.integers(3, size=5)]


def embedding(rng, bug=None):
    def forward(table, index):
        return table[index], (table.shape, index)

    def backward(dout, cache):
        shape, index = cache
        grad = np.zeros(shape)
        if bug == "grad[index] += dout":
            grad[index] += dout
        else:
            np.add.at(grad, index, dout)
        if bug == "row 0 skipped":
            grad[0] = 0
        return grad, None

    return forward, backward, [rng.normal(size=(7, 4)), rng.permutation([0, 2, 2, 5, 3, 5, 5])]


def lstm_cell(rng, bug=None, hidden=3):
    """One step. The new h and c are stacked into one output."""

    def forward(x, h, c, W, b):
        joined = np.hstack([x, h])
        i, f, o, g = np.split(joined @ W + b, 4, axis=1)
        i, f, o, g = sigmoid(i), sigmoid(f), sigmoid(o), np.tanh(g)
        new_c = f * c + i * g
        return np.stack([o * np.tanh(new_c), new_c]), (joined, c, W, i, f, o, g, np.tanh(new_c))

    def backward(dout, cache):
        joined, c, W, i, f, o, g, squashed = cache
        dc = dout[1] + dout[0] * o * (1 if bug == "no tanh slope" else 1 - squashed**2)
        dg = dc * i * (g * (1 - g) if bug == "sigmoid slope for g" else 1 - g**2)
        do = dout[0] * squashed * o * (1 - o)
        dz = np.hstack([dc * g * i * (1 - i), dc * c * f * (1 - f), do, dg])
        dx, dh = np.split(dz @ W.T, [-hidden], axis=1)
        if bug == "dh and dc swapped":
            return dx, dc * f, dh, joined.T @ dz, dz.sum(0)
        return dx, dh, dc * f, joined.T @ dz, dz.sum(0)

    shapes = [(2, 2), (2, hidden), (2, hidden), (2 + hidden, 4 * hidden), (4 * hidden,)]
    return forward, backward, normal(rng, *shapes)


def dropout(rng, bug=None):
    def forward(x, p):
        mask = np.random.rand(*x.shape) >= p
        return x * mask / (1 - p), (mask, p)

    def backward(dout, cache):
        mask, p = cache
        if bug == "new mask":
            mask = np.random.rand(*mask.shape) >= p
        return dout * mask / (1 if bug == "not scaled" else 1 - p), None

    return forward, backward, [rng.normal(size=(4, 6)), 0.3]


def gru_cell(rng, bug=None):
    def forward(x, h, W, U):
        a, b = np.split(x @ W, 3, 1), np.split(h @ U, 3, 1)
        r, z = sigmoid(a[0] + b[0]), sigmoid(a[1] + b[1])
        n = np.tanh(a[2] + r * b[2])
        return (1 - z) * n + z * h, (x, h, W, U, r, z, n, b[2])

    def backward(dout, cache):
        x, h, W, U, r, z, n, hn = cache
        dn = dout * (1 - z) * (1 - n**2)
        dz = dout * (n - h if bug == "sign of the update gate" else h - n) * z * (1 - z)
        dr = dn * hn * r * (1 - r)
        da, db = np.hstack([dr, dz, dn]), np.hstack([dr, dz, dn * r])
        dh = db @ U.T + (0 if bug == "no direct path" else dout * z)
        return da @ W.T, dh, x.T @ da, h.T @ db

    return forward, backward, normal(rng, (4, 2), (4, 3), (2, 9), (3, 9))


def rms_norm(rng, bug=None):
    def forward(x, g):
        r = np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6)
        return x / r * g, (x / r, r, g)

    def backward(dout, cache):
        n, r, g = cache
        d = dout * g
        inner = (d * n).sum(-1, keepdims=True) / (1 if bug == "sum for mean" else n.shape[-1])
        dg = (dout * n).sum(0 if bug == "time axis not summed" else (0, 1))
        if bug == "last step only":
            dg = (dout * n)[:, -1].sum(0)
        return (d - n * inner) / r, dg

    return forward, backward, normal(rng, (2, 3, 5), 5)


def huber(rng, bug=None):
    def forward(pred, target):
        d = pred - target
        return np.where(abs(d) < 1, d**2 / 2, abs(d) - 0.5).mean(), d

    def backward(dout, d):
        g = dout * (np.minimum(d, 1) if bug == "clipped on one side" else d.clip(-1, 1))
        g = g / (len(d) if bug == "divides by rows" else d.size)
        return g, g if bug == "same sign for target" else -g

    return forward, backward, [2 * x for x in normal(rng, (6, 4), (6, 4))]


def prelu(rng, bug=None):
    def forward(x, a):
        return np.where(x > 0, x, a * x), (x, a)

    def backward(dout, cache):
        x, a = cache
        mask = dout > 0 if bug == "mask from dout" else x > 0
        da = dout * x * (1 if bug == "no mask for a" else x <= 0)
        return dout * np.where(mask, 1, a), da.sum(0)

    return forward, backward, [rng.normal(size=(8, 3)), rng.uniform(0.1, 0.3, 3)]


def cumulative_sum(rng, bug=None):
    def backward(dout, _):
        if bug == "not reversed":
            return dout.cumsum(1)
        sums = dout[:, ::-1].cumsum(1)
        return sums if bug == "reversed once" else sums[:, ::-1]

    return (lambda x: (x.cumsum(1), None)), backward, normal(rng, (3, 6))


def strided_conv1d(rng, bug=None):
    def forward(x, w):
        return np.stack([x[:, 2 * t : 2 * t + 3] @ w for t in range(4)], 1), (x, w)

    def backward(dout, cache):
        x, w = cache
        dx, dw = np.zeros_like(x), np.zeros_like(w)
        for t in range(3 if bug == "loop one short" else 4):
            s = t if bug == "stride forgotten" else 2 * t
            dx[:, s : s + 3] += np.outer(dout[:, t], w)
            dw += dout[:, t] @ x[:, 2 * t : 2 * t + 3]
        return dx, dw[::-1] if bug == "dw flipped" else dw

    return forward, backward, normal(rng, (3, 9), 3)


def log_softmax(rng, bug=None):
    def forward(z, T):
        s = z / T
        out = s - np.log(np.exp(s).sum(1, keepdims=True))
        return out, (np.exp(out), T)

    def backward(dout, cache):
        p, T = cache
        total = dout.sum(0 if bug == "sum along axis 0" else 1, keepdims=True)
        return (dout - p * total) / (1 if bug == "no 1/T" else T), None

    return forward, backward, [rng.normal(size=(4, 6)), 0.7]


def message_passing(rng, bug=None):
    source, target = [0, 0, 1, 2, 3, 3, 3], [1, 2, 2, 0, 0, 1, 4]

    def send(h, start, end):
        out = np.zeros_like(h)
        np.add.at(out, end, h[start])
        return out

    def backward(dout, _):
        return send(dout, source, target) if bug else send(dout, target, source)

    return (lambda h: (send(h, source, target), None)), backward, normal(rng, (5, 3))


def power(rng, bug=None):
    def backward(dout, cache):
        x, y = cache
        exponent = y if bug == "exponent not lowered" else y - 1
        log = np.log10 if bug == "log10 for log" else np.log
        return dout * y * x**exponent, dout * x**y * log(x)

    return (lambda x, y: (x**y, (x, y))), backward, [np.exp(x / 2) for x in normal(rng, 9, 9)]


def batched_matmul(rng, bug=None):
    def backward(dout, cache):
        x, W = cache
        each = x.mT @ dout
        wrong = {"batch not summed": each, "first example": each[0], "mean": each.mean(0)}
        return dout @ W.T, wrong.get(bug, each.sum(0))

    return (lambda x, W: (x @ W, (x, W))), backward, normal(rng, (6, 2, 3), (3, 4))


def elementwise(function, slope, x):
    """A function of each element, with `slope` for its derivative."""
    return (lambda x: (function(x), x)), (lambda dout, x: dout * slope(x)), [x]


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
    return lambda rng: elementwise(function, slope, change(rng.normal(size=(3, 4))))


def with_zeros(x):
    return x * (np.arange(x.size).reshape(x.shape) % 3 > 0)


batch_norm, layer_norm = partial(normalization, axis=0), partial(normalization, axis=1)
tied_pool = changed(max_pool, lambda x: np.sign(x) + 2)
