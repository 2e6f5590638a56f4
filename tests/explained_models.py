"""Models written as their users would write them. Each returns `tg.explain` of its cost.

They call `explain` themselves, so that it finds their variables.
"""

import numpy as np

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.nn import functional as F

m = 12


def weights(*shape):
    return tg.Tensor(tg.randn(shape).numpy() * 0.5, requires_grad=True)


def data(*shape):
    return np.array(tg.randn(shape).numpy())


def labels(*shape, classes=2):
    return np.random.default_rng(0).integers(0, classes, shape)


def cross_entropy(A, Y):
    return -np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A)) / m


def one_neuron(explain):
    x, y, w, b = tg.Tensor(2.0), tg.Tensor(1.0), weights(), weights()
    z = w * x + b
    a = tg.sigmoid(z)
    L = -(y * np.log(a) + (1 - y) * np.log(1 - a))
    return explain(L)


def line(explain):
    x, y, w, b = data(m), data(m), weights(), weights()
    return explain(np.mean((y - (w * x + b)) ** 2))


def linear_regression(explain):
    X, y, w, b = data(m, 3), data(m), weights(3), weights()
    y_hat = X @ w + b
    return explain(np.sum((y_hat - y) ** 2) / (2 * m))


def logistic_regression(explain):
    X, Y, w, b = data(3, m), labels(1, m), weights(3, 1), weights()
    A = 1 / (1 + np.exp(-(np.dot(w.T, X) + b)))
    cost = -1 / m * np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A))
    return explain(cost)


def two_layers_by_dot_products(explain):
    X, Y = data(2, m), labels(1, m).astype(np.uint8)
    parameters = {
        "W1": weights(4, 2),
        "b1": weights(4, 1),
        "W2": weights(1, 4),
        "b2": weights(1, 1),
    }
    Z1 = np.dot(parameters["W1"], X) + parameters["b1"]
    A1 = np.tanh(Z1)
    Z2 = np.dot(parameters["W2"], A1) + parameters["b2"]
    A2 = tg.sigmoid(Z2)
    cost = np.squeeze((1.0 / m) * (-np.dot(Y, np.log(A2).T) - np.dot(1 - Y, np.log(1 - A2).T)))
    return explain(cost)


def deep(explain, activation=tg.relu, sizes=(3, 5, 4, 1)):
    X, Y = data(sizes[0], m), labels(1, m)
    layers = [(weights(n, k), weights(n, 1)) for k, n in zip(sizes, sizes[1:], strict=False)]
    A = X
    for W, b in layers:
        Z = W @ A + b
        A = activation(Z) if W is not layers[-1][0] else tg.sigmoid(Z)
    return explain(cross_entropy(A, Y))


def softmax_regression(explain):
    X, Y, W, b = data(4, m), np.eye(3)[:, labels(m, classes=3)], weights(3, 4), weights(3, 1)
    Z = W @ X + b
    A = tg.softmax(Z, axis=0)
    return explain(-np.sum(Y * np.log(A)) / m)


def softmax_by_hand(explain):
    X, Y, W, b = data(4, m), np.eye(3)[:, labels(m, classes=3)], weights(3, 4), weights(3, 1)
    Z = W @ X + b
    E = np.exp(Z - Z.max(axis=0, keepdims=True))
    A = E / E.sum(axis=0, keepdims=True)
    return explain(-np.mean(np.sum(Y * np.log(A), axis=0)))


def softmax_by_index(explain):
    X, y, W = data(m, 4), labels(m, classes=3), weights(4, 3)
    scores = X @ W
    P = tg.softmax(scores)
    return explain(-np.log(P[np.arange(m), y]).mean())


def log_softmax_by_index(explain):
    X, y, W = data(m, 4), labels(m, classes=3), weights(4, 3)
    return explain(-tg.log_softmax(X @ W)[np.arange(m), y].mean())


def penalised(explain):
    X, Y = data(2, m), labels(1, m)
    W1, b1, W2, b2 = weights(4, 2), weights(4, 1), weights(1, 4), weights(1, 1)
    data_cost = cross_entropy(tg.sigmoid(W2 @ np.maximum(0, W1 @ X + b1) + b2), Y)
    penalty = 0.7 / (2 * m) * (np.sum(np.square(W1)) + np.sum(np.square(W2)))
    return explain(data_cost + penalty)


def tied_autoencoder(explain):
    X, W = data(5, m), weights(2, 5)
    H = tg.sigmoid(W @ X)
    R = W.T @ H
    return explain(0.5 * np.sum((R - X) ** 2) / m)


def skip_connection(explain):
    X, Y, W1, W2, W3 = data(3, m), data(1, m), weights(4, 3), weights(4, 4), weights(1, 4)
    A1 = np.tanh(W1 @ X)
    A2 = A1 + tg.relu(W2 @ A1)
    return explain(F.mse_loss(W3 @ A2, Y))


def inverted_dropout(explain):
    X, Y, W1, W2 = data(3, m), labels(1, m), weights(4, 3), weights(1, 4)
    D1 = data(4, m) < 0.8
    A1 = tg.relu(W1 @ X) * D1 / 0.8
    return explain(F.binary_cross_entropy_with_logits(W2 @ A1, Y))


def rnn(explain, steps=3):
    X, Y = data(steps, 2, m), data(1, m)
    Wx, Wh, b, Wy = weights(4, 2), weights(4, 4), weights(4, 1), weights(1, 4)
    h = np.zeros((4, m))
    for t in range(steps):
        h = np.tanh(Wx @ X[t] + Wh @ h + b)
    return explain(np.mean((Wy @ h - Y) ** 2))


def layer_norm(explain):
    x, target, gamma, beta = weights(m, 5), data(m, 5), weights(5), weights(5)
    mu = x.mean(axis=1, keepdims=True)
    var = ((x - mu) ** 2).mean(axis=1, keepdims=True)
    xhat = (x - mu) / np.sqrt(var + 1e-5)
    y = gamma * xhat + beta
    return explain(np.sum((y - target) ** 2) / 2)


def attention(explain):
    X, Wq, Wk, Wv = data(5, 6), weights(6, 8), weights(6, 8), weights(6, 8)
    Q, K, V = X @ Wq, X @ Wk, X @ Wv
    S = Q @ K.T / np.sqrt(8)
    P = tg.softmax(S, axis=1)
    H = P @ V
    return explain(np.sum(H**2) / 2)


def single_example(explain):
    x, y, W1, b1, w2 = data(3), tg.Tensor(1.0), weights(4, 3), weights(4), weights(4)
    h = np.tanh(W1 @ x + b1)
    return explain((w2 @ h - y) ** 2)


def one_block(explain):
    A_prev, W, b = weights(3, m), weights(4, 3), weights(4, 1)
    Z = W @ A_prev + b
    A = tg.leaky_relu(Z)
    return explain(A)


class Classifier(nn.Module):
    def __init__(self):
        self.fc1, self.fc2 = nn.Linear(4, 5), nn.Linear(5, 3)

    def forward(self, x):
        return self.fc2(F.relu(self.fc1(x)))


def classifier(explain):
    X, y, model = data(m, 4), labels(m, classes=3), Classifier()
    loss = F.cross_entropy(model(X), y)
    return explain(loss)


def sequential(explain):
    X, Y = data(m, 4), data(m, 2)
    model = nn.Sequential(
        nn.Linear(4, 5), nn.LayerNorm(5), nn.GELU(), nn.Dropout(), nn.Linear(5, 2)
    )
    return explain(F.mse_loss(model(X), Y))


def batch_norm(explain):
    X, Y = data(m, 4), labels(m, 1) * 1.0
    model = nn.Sequential(
        nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 1), nn.Sigmoid()
    )
    return explain(F.binary_cross_entropy(model(X), Y))


def convolutional(explain):
    X, y = data(m, 1, 6, 6), labels(m, classes=3)
    conv, head = nn.Conv2d(1, 2, 3), nn.Linear(8, 3)
    return explain(F.cross_entropy(head(F.max_pool2d(F.relu(conv(X)), 2).reshape(m, 8)), y))


def language_model(explain):
    tokens, y = labels(4, m, classes=7), labels(m, classes=7)
    embed, lstm, head = nn.Embedding(7, 3), nn.LSTM(3, 5), nn.Linear(5, 7)
    states, _ = lstm(embed(tokens))
    return explain(F.cross_entropy(head(states[-1]), y))


def linear_forward(A, W, b):
    return W @ A + b, (A, W)


def linear_backward(dZ, cache):
    A, W = cache
    return W.T @ dZ, dZ @ A.T, dZ.sum(axis=1, keepdims=True)


def custom(explain):
    linear = tg.custom_op(linear_forward, linear_backward)
    cube = tg.custom_op(lambda z: (z**3, z), lambda dA, z: 3 * z**2 * dA, name="cube")
    X, Y, W1, W2, b2 = data(2, m), labels(1, m), weights(4, 2), weights(1, 4), weights(1, 1)
    return explain(cross_entropy(tg.sigmoid(linear(cube(W1 @ X / 2), W2, b2)), Y))


MODELS = [
    one_neuron, line, linear_regression, logistic_regression, two_layers_by_dot_products, deep,
    softmax_regression, softmax_by_hand, softmax_by_index, log_softmax_by_index, penalised,
    tied_autoencoder, skip_connection, inverted_dropout, rnn, layer_norm, attention,
    single_example, one_block, classifier, sequential, batch_norm, convolutional, language_model,
    custom,
]  # fmt: skip
