"""Comparing compiled code with the plain function, on this processor and on narrower ones."""

import warnings
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from hypothesis import strategies as st

import tinygrad_edu as tg
from tinygrad_edu.trees import leaves, map_leaves

hosts = pytest.importorskip("tinygrad_edu.compiler.native.host", exc_type=ImportError)
link = pytest.importorskip("tinygrad_edu.compiler.native.link")

HERE = hosts.this_host()
HOSTS = {
    "here": HERE,
    "three threads": HERE._replace(threads=3),
    "tiny cache": HERE._replace(cache_bytes=512),
    "shaped as NEON": HERE._replace(vector_bytes=16, registers=32),
}
if "+avx2" in HERE.features:
    HOSTS["AVX2"] = HERE._replace(cpu="haswell", features="", vector_bytes=32, registers=16)
    HOSTS["SSE2"] = HERE._replace(cpu="x86-64", features="", vector_bytes=16, registers=16)

TOLERANCES = {"d": 1e-11, "f": 1e-4, "e": 1e-2}
any_host = st.sampled_from(list(HOSTS))
any_dtype = st.sampled_from([np.float32, np.float64])
any_random = st.integers(0, 999).map(np.random.default_rng)


@contextmanager
def compiling_for(host):
    with mock.patch.object(hosts, "this_host", lambda: HOSTS[host]):
        yield


def relaid(x, random):
    """The same elements with their axes in another order in memory, spaced out or reversed."""
    order, steps = random.permutation(x.ndim), random.choice([1, 1, 1, 2, -1], x.ndim)
    room = np.zeros([x.shape[axis] * abs(steps[axis]) for axis in order], x.dtype)
    view = room.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = x
    return view


def spoil(arrays, random):
    """Puts NaN, an infinity or zero into a few places."""
    for x in arrays:
        if x.size and x.dtype.kind == "f":
            x.flat[random.integers(x.size, size=2)] = random.choice([np.nan, np.inf, -np.inf, 0], 2)


def _as_array(x):
    return x.numpy() if isinstance(x, tg.Tensor) else np.asarray(x)


def assert_alike(results, expected):
    for ours, plain in zip(leaves(results), leaves(expected), strict=True):
        ours, plain = _as_array(ours), _as_array(plain)
        tolerance = TOLERANCES.get(plain.dtype.char, 0)
        scale = np.abs(plain[np.isfinite(plain)].astype(float)).max(initial=1)
        np.testing.assert_allclose(ours, plain, tolerance, tolerance * scale, strict=True)


def plainly(f, *arrays):
    """`f` on Tensors, since NumPy's own functions would not go through the ops."""
    with warnings.catch_warnings(action="ignore"):
        return f(*map_leaves(lambda x: tg.Tensor(x) if type(x) is np.ndarray else x, arrays))


def natively(f, *examples):
    """`f`, traced on `examples`. Calling it fails unless machine code gives the results."""
    jitted, runs, run = tg.jit(f), [], link.Executable.run

    def watched(*args):
        runs.append((outputs := run(*args)) is not None)
        return outputs

    jitted(*examples)

    def call(*arrays):
        runs.clear()
        with mock.patch.object(link.Executable, "run", watched):
            results = jitted(*arrays)
        assert runs == [True]
        return results

    call.jitted = jitted
    return call


def assert_compiles(f, *arrays):
    compiled = natively(f, *arrays)
    assert_alike(compiled(*arrays), plainly(f, *arrays))
    return compiled.jitted


def with_gradients(f):
    """`f` and its gradients, with weights that no misplaced element can hide behind."""

    def both(*inputs):
        out, pull_back = tg.vjp(f, *inputs)
        weights = np.random.default_rng(0).normal(size=out.shape).astype(out.dtype)
        return out, pull_back(weights)

    return both
