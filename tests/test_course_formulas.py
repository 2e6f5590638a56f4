"""Autodiff against backprop by hand. The formulas here are plain NumPy and use none of the library.

The course's dZ and dA are per example, so they are m times what `.grad` holds.
"""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_edu as tg
from tinygrad_edu.nn import functional as F


def logistic(Z):
    return 1 / (1 + np.exp(-Z))


# The function and its slope by hand, and the library's function.
ACTIVATIONS = {
    "sigmoid": (logistic, lambda Z: logistic(Z) * (1 - logistic(Z)), tg.sigmoid),
    "tanh": (np.tanh, lambda Z: 1 - np.tanh(Z) ** 2, tg.tanh),
    "relu": (lambda Z: np.maximum(0, Z), lambda Z: 1.0 * (Z > 0), tg.relu),
    "leaky": (lambda Z: np.maximum(Z / 100, Z), lambda Z: np.where(Z > 0, 1, 0.01), tg.leaky_relu),
}

COSTS = {
    "by hand": lambda A, Y: -np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A)) / Y.shape[1],
    "from nn": lambda A, Y: F.binary_cross_entropy(A, Y, reduction="sum") / Y.shape[1],
    "from nn, as a mean": lambda A, Y: F.binary_cross_entropy(A, Y) * Y.shape[0],
}

widths, batch_sizes = st.integers(1, 7), st.integers(1, 12)
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
thorough = settings(max_examples=settings().max_examples * 4)


def assert_same(tensor, expected, factor=1):
    assert tensor.grad.shape == np.shape(expected)
    np.testing.assert_allclose(tensor.grad.numpy() * factor, expected, rtol=1e-10, atol=1e-10)


def variables(*values):
    return [tg.Tensor(value, requires_grad=True) for value in values]


@thorough
@given(widths, batch_sizes, generators, st.booleans())
def test_linear_regression(n, m, random, loss_from_nn):
    X, y, w0, b0 = (random.normal(size=shape) for shape in [(n, m), m, n, ()])
    w, b = variables(w0, b0)
    prediction = np.dot(w, X) + b
    (F.mse_loss(prediction, y) if loss_from_nn else np.mean((prediction - y) ** 2)).backward()

    error = w0 @ X + b0 - y
    assert_same(prediction, 2 * error, m)
    assert_same(w, 2 / m * X @ error)
    assert_same(b, 2 / m * error.sum())


@thorough
@given(widths, batch_sizes, generators, st.sampled_from([tg.sigmoid, logistic]), st.data())
def test_logistic_regression(n, m, random, sigmoid, data):
    X, Y = random.uniform(-1, 1, (n, m)), random.integers(0, 2, (1, m))
    w0, b0 = random.normal(size=(n, 1)), random.normal()
    w, b = variables(w0, b0)
    Z = np.dot(w.T, X) + b
    A = sigmoid(Z)
    COSTS[data.draw(st.sampled_from(list(COSTS)))](A, Y).backward()

    A0 = logistic(w0.T @ X + b0)
    assert_same(A, (1 - Y) / (1 - A0) - Y / A0, m)
    assert_same(Z, A0 - Y, m)
    assert_same(w, X @ (A0 - Y).T / m)
    assert_same(b, np.sum(A0 - Y) / m)


def network_by_hand(X, Y, Ws, bs, activations):
    """dA, dZ, dW and db for each layer, first layer first."""
    m, As, Zs = X.shape[1], [X], []
    for W, b, name in zip(Ws, bs, activations, strict=True):
        Zs.append(W @ As[-1] + b)
        As.append(ACTIVATIONS[name][0](Zs[-1]))
    dA, layers = (1 - Y) / (1 - As[-1]) - Y / As[-1], []
    for i in reversed(range(len(Ws))):
        dZ = dA * ACTIVATIONS[activations[i]][1](Zs[i]) if layers else As[-1] - Y
        layers.insert(0, (dA, dZ, dZ @ As[i].T / m, dZ.sum(axis=1, keepdims=True) / m))
        dA = Ws[i].T @ dZ
    return layers


@pytest.mark.parametrize("hidden_layers", [(1, 1), (2, 7)], ids=["two layers", "L layers"])
@thorough
@given(m=batch_sizes, random=generators, cost=st.sampled_from(list(COSTS)), data=st.data())
def test_network(hidden_layers, m, random, cost, data):
    names = st.sampled_from(list(ACTIVATIONS))
    hidden = data.draw(st.lists(names, min_size=hidden_layers[0], max_size=hidden_layers[1]))
    activations = [*hidden, "sigmoid"]
    sizes = [data.draw(widths) for _ in range(len(activations) + 1)]
    X, Y = random.uniform(-1, 1, (sizes[0], m)), random.integers(0, 2, (sizes[-1], m))
    Ws = [random.uniform(-1.5, 1.5, (out, n)) / np.sqrt(n) for n, out in pairwise(sizes)]
    zero_biases = data.draw(st.booleans())  # which put a ReLU after dead units exactly at its kink
    bs = [random.uniform(-0.5, 0.5, (out, 1)) * (not zero_biases) for out in sizes[1:]]

    A, layers = X, []
    for W, b, name in zip(variables(*Ws), variables(*bs), activations, strict=True):
        Z = np.dot(W, A) + b
        A = ACTIVATIONS[name][2](Z)
        layers.append((A, Z, W, b))
    COSTS[cost](A, Y).backward()

    for tensors, expected in zip(layers, network_by_hand(X, Y, Ws, bs, activations), strict=True):
        for tensor, gradient, factor in zip(tensors, expected, [m, m, 1, 1], strict=True):
            assert_same(tensor, gradient, factor)


@pytest.mark.parametrize("op", [tg.tanh, tg.matmul, tg.add])
def test_a_planted_wrong_rule_is_caught(monkeypatch, op):
    def slightly_off(rule):
        return lambda *args: rule(*args) * (1 + 1e-7)

    monkeypatch.setattr(op, "indexed_rules", [(i, slightly_off(r)) for i, r in op.indexed_rules])
    random = np.random.default_rng(0)
    X, Y, Ws = random.normal(size=(2, 5)), np.ones((1, 5)), [np.ones((3, 2)), np.ones((1, 3))]
    [W1] = variables(Ws[0])
    F.binary_cross_entropy(tg.sigmoid(Ws[1] @ tg.tanh(W1 @ X + 0)), Y).backward()
    with pytest.raises(AssertionError):
        assert_same(W1, network_by_hand(X, Y, Ws, [0, 0], ["tanh", "sigmoid"])[0][2])
