"""The polynomials behind exp, log and tanh, over the whole range of each dtype."""

import numpy as np
import pytest
from jit_native_helpers import HOSTS, compiling_for, natively, plainly

import tinygrad_edu as tg

FUNCTIONS = [np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sqrt]
MAX_ULP = 3


def everywhere(dtype):
    """Every binade, subnormals included, with more where the functions bend or overflow."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    bits = random.integers(0, 2**info.bits, 30_000, f"u{info.bits // 8}").view(dtype)
    spans = [random.uniform(-n, n, 10_000) for n in (0.5, 2, 25, 110, 760)]
    edges = np.array([0, 1, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal], dtype)
    edges = np.append(edges, np.log(edges[-3:]))
    with np.errstate(all="ignore"):
        near = [np.nextafter(edges, dtype(side)) for side in (0, np.inf)]
    signed = np.concatenate([edges, *near])
    return np.concatenate([bits[~np.isnan(bits)], *spans, signed, -signed], dtype=dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("host", sorted({"here", "SSE2"} & set(HOSTS)))  # SSE2 has no fused a·b + c
def test_within_a_few_ulp(host, dtype):
    x = everywhere(dtype)
    with compiling_for(host), np.errstate(all="ignore"):
        results = natively(lambda x: [f(x) for f in FUNCTIONS], np.ones_like(x))(x)
        for f, ours in zip(FUNCTIONS, results, strict=True):
            exact = f(x.astype(np.longdouble))
            rounded = exact.astype(dtype)
            ordinary = np.isfinite(rounded)
            np.testing.assert_array_equal(ours[~ordinary], rounded[~ordinary], f.__name__)
            assert (np.signbit(ours) == np.signbit(rounded))[ordinary].all(), f.__name__
            ulp = np.spacing(np.minimum(abs(rounded), np.finfo(dtype).max / 2))
            assert (abs(ours - exact) / ulp)[ordinary].max() <= MAX_ULP, f.__name__


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_built_on_them_keep_their_tails(dtype):
    def f(x):
        powers = [x**n for n in (2, 3, 4, -1, -2, 0.5, -0.5, -1.5)]
        return [tg.sigmoid(x), tg.softplus(x), np.sign(x), np.rint(x), np.floor(x), *powers]

    x, info = everywhere(dtype), np.finfo(dtype)
    for ours, plain in zip(natively(f, np.ones_like(x))(x), plainly(f, x), strict=True):
        np.testing.assert_allclose(ours, plain.numpy(), 6 * info.eps, 8 * info.smallest_subnormal)


def test_a_long_float32_sum_keeps_its_digits():
    def f(x):
        return x.sum(), x.reshape(-1, 20).sum(0), x @ x, x.reshape(2, -1)[:, 1:].sum()

    x = np.full(2_000_000, 0.1, np.float32)
    for ours, exact in zip(natively(f, x)(x), f(x.astype(float)), strict=True):
        np.testing.assert_allclose(ours, exact, rtol=5e-5)
