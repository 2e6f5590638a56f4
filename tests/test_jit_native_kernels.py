"""Kernels at lengths around those of vectors, tiles and blocks, in any layout, for any host."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jit_native_helpers import (
    any_dtype,
    any_host,
    any_random,
    assert_compiles,
    compiling_for,
    relaid,
    with_gradients,
)

import tinygrad_edu as tg
from tinygrad_edu.nn import functional as F

lengths = st.sampled_from([17, 1, 2, 3, 5, 8, 15, 16, 31, 33, 48, 65, 130])
few = settings(max_examples=settings().max_examples // 8)


def written(x, y):
    x = x.copy()
    x[1:, ::2] = y[:-1, ::2]
    x[0] = np.tanh(x[-1])
    before = x * 2
    x[::-1] = x
    x[:, 0] = 3
    row = x[len(x) // 2] + 1
    x[1:] = x[:-1] + 1
    x[-1, -1] = x[0, 0] * 2
    x[0] = x[-1]
    return x * row + before


def rows(x):
    return np.arange(-len(x), len(x), 3)


# A function, and a letter for each axis of each of its inputs.
PROGRAMS = {
    "broadcast": (lambda x, y, z: np.tanh(x + y) * z[:, None] + (x > y), "ij j i"),
    "transposed": (lambda x, y: x.transpose(2, 0, 1) * y, "ijk kij"),
    "sums": (lambda x: x.sum(0).sum() + x.mean((0, 2))[:, None] * x.sum(1)[:, None], "ijk"),
    "extremes": (lambda x: x.max(0) * x.min(1)[:, None] + x.argmax(0) - x.argmin(), "ij"),
    "softmax": (lambda x: tg.softmax(x, 0) + tg.log_softmax(x, 1), "ij"),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, w.shape, w, b) * (x.shape[1] > 2), "ij j j"),
    "matmul": (lambda a, b: a @ b, "ij jk"),
    "stacks of matrices": (lambda a, b: a[:3] @ b[:3].mT, "lij lkj"),
    "linear": (lambda x, w, b: tg.relu(F.linear(x[:4], w, b)), "lij kj k"),
    "vectors": (lambda a, u, v: u @ a @ v + np.outer(u, v), "ij i j"),
    "einsum": (lambda a, b: np.einsum("ijk,kj->ki", a, b), "ijk kj"),
    "reshape": (lambda x, y: (x.T.reshape(x.shape) * y).T.ravel() + x.ravel(), "ij ij"),
    "concatenate": (lambda x, y: np.concatenate([x, np.exp(y), x[:, ::-1]], 1), "ij ik"),
    "index": (lambda x: x[rows(x)].sum(0) + x[:, rows(x.T)].sum() + x[rows(x), -1].sum(), "ij"),
    "write": (written, "ij ij"),
    "cross_entropy": (lambda z: F.cross_entropy(z, np.arange(len(z)) % z.shape[1]), "ij"),
    "NumPy in between": (lambda x, y: np.sin(x[::-1].T * 2) @ np.cumsum(y + 1, 0), "ij ik"),
}


def check(f, shapes, dtype, host, random):
    inputs = [random.normal(size=shape).astype(dtype) for shape in shapes]
    with compiling_for(host):
        assert_compiles(with_gradients(f), *(relaid(x, random) for x in inputs))


@pytest.mark.parametrize("name", PROGRAMS)
@few
@given(st.fixed_dictionaries(dict.fromkeys("ijkl", lengths)), any_dtype, any_host, any_random)
def test_awkward_lengths(name, sizes, dtype, host, random):
    f, terms = PROGRAMS[name]
    check(f, [[sizes[c] for c in term] for term in terms.split()], dtype, host, random)


@pytest.mark.parametrize("sizes", [(3001, 70, 21), (21, 3001, 209), (256, 128, 256), (2, 70001, 1)])
@pytest.mark.parametrize("host", ["three threads", "tiny cache"])
def test_products_that_are_packed_prefetched_or_cut_into_blocks(sizes, host):
    def f(a, b):
        return a @ b + a.sum(1, keepdims=True) + b.max(0)

    random = np.random.default_rng(0)
    with compiling_for(host):
        assert_compiles(with_gradients(f), *(random.normal(size=sizes[i : i + 2]) for i in (0, 1)))


@few
@given(st.data(), any_dtype, any_host, any_random)
def test_convolution_and_pooling(data, dtype, host, random):
    batch, side = data.draw(lengths), data.draw(st.integers(8, 19))
    groups, kernel, stride, padding = (data.draw(st.integers(1, n)) for n in (2, 4, 2, 2))
    n_in, n_out = (data.draw(st.sampled_from([3, 1, 8, 17])) for _ in range(2))

    def f(x, w, b):
        return F.avg_pool2d(F.conv2d(x, w, b, stride, padding - 1, groups=groups), 2)

    shapes = (batch, groups * n_in, side, side + 1), (groups * n_out, n_in, kernel, kernel)
    check(f, [*shapes, (groups * n_out,)], dtype, host, random)


@pytest.mark.parametrize("length", [1, 7, 130, 70_000])
def test_dot_product_and_norm(length):
    x, y = np.random.default_rng(0).normal(size=(2, length))
    assert_compiles(lambda x, y: (x.astype(float) @ y, tg.linalg.norm(y)), x.astype("f"), y)
