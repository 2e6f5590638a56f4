import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_edu as tg


def dense_forward(A, W, b, activation="tanh"):
    Z = W @ A + b
    out = np.tanh(Z) if activation == "tanh" else Z
    return out, (A, W, 1 - out**2 if activation == "tanh" else 1)


def dense_backward(dout, cache):
    A, W, slope = cache
    dZ = dout * slope
    return W.T @ dZ, dZ @ A.T, dZ.sum(axis=1, keepdims=True)


dense = tg.custom_op(dense_forward, dense_backward)


@pytest.mark.parametrize("argnums", [(0, 1, 2), (1, 2), (2,)])
def test_gradients_match_the_same_function_in_ops(argnums):
    inputs = [tg.randn(*shape).numpy() for shape in [(3, 5), (3, 3), (3, 1)]]
    ours = tg.grad(lambda A, W, b: dense(dense(A, W, b), W, b, "none").sum(), argnums)(*inputs)
    expected = tg.grad(lambda A, W, b: (W @ tg.tanh(W @ A + b) + b).sum(), argnums)(*inputs)
    for got, want in zip(ours, expected, strict=True):
        assert_allclose(got, want)
    assert dense.name == "dense"


def test_code_that_writes_into_its_arrays_harms_nothing():
    def forward(x):
        x[x < 0] = 0
        return x, x

    def backward(dout, cache):
        dout[cache == 0] = 0
        return dout

    x = tg.Tensor([-1, 2], requires_grad=True)
    (tg.custom_op(forward, backward)(x) + x).sum().backward()
    assert (x.tolist(), x.grad.tolist()) == ([-1, 2], [1, 2])


def test_the_cache_is_released():
    caches = []

    def forward(x):
        caches.append(weakref.ref(cache := np.ones(3)))
        return x.sum(), cache

    loss = tg.custom_op(forward, np.multiply)(tg.ones(3, requires_grad=True))
    loss.backward()
    assert caches[0]() is None


def test_a_second_derivative_is_a_clear_error_but_a_jacobian_is_not():
    spread = tg.custom_op(lambda x: (np.full(9, x * x), x), lambda g, x: 2 * x * g.sum(), "spread")
    assert_array_equal(tg.jacobian(spread)(3.0), np.full(9, 6))
    with pytest.raises(NotImplementedError, match="spread is a custom op"):
        tg.hessian(lambda x: spread(x).sum())(3.0)
    with pytest.raises(NotImplementedError, match="spread is a custom op"):
        tg.hessian(lambda x, y: (spread(x) * y).sum(), (0, 1))(3.0, 1.0)


@pytest.mark.parametrize(
    ("forward", "backward", "message"),
    [
        (lambda x, y: x + y, None, r"\(out, cache\)"),
        (lambda x, y: (x + y, None), lambda g, _: g, "1 gradient.* 2 input"),
        (lambda x, y: (x + y, None), lambda g, _: (g, None), "None for input 1"),
        (lambda x, y: (x + y, None), lambda g, _: (g, g[None]), r"\(1, 2\).*\(2,\)"),
    ],
)
def test_a_broken_contract_is_explained(forward, backward, message):
    x, y = tg.ones(2, requires_grad=True), tg.ones(2, requires_grad=True)
    with pytest.raises((TypeError, ValueError), match=message):
        tg.custom_op(forward, backward)(x, y).sum().backward()


def test_the_cache_is_safe_from_the_caller_and_from_backward():
    def backward(dout, cache):
        cache[0] *= dout
        return cache[0]

    scale = tg.custom_op(lambda x, by: (x * by, [by]), backward)
    x, by = tg.ones(2, requires_grad=True), np.array([2.0, 3.0])
    y = (5 * scale(x, by=by)).sum()
    by[:] = 0
    y.backward(retain_graph=True)
    y.backward()
    assert_array_equal(x.grad, [20, 30])
