"""Models written as their users would write them. Each returns `explain` of its cost.

They call it themselves, so that it finds their variables. Each docstring is the backward pass
as a careful person would write it.
"""

from itertools import pairwise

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
    """
    da = (a − y) / (a (1 − a))
    dz = a − y
    dw = dz x
    db = dz
    """
    x, y, w, b = tg.Tensor(2.0), tg.Tensor(1.0), weights(), weights()
    z = w * x + b
    a = tg.sigmoid(z)
    L = -(y * np.log(a) + (1 - y) * np.log(1 - a))
    return explain(L)


def line(explain):
    """
    dz = 2 (z − y)
    dw = (1/m) sum(dz ⊙ x)
    db = (1/m) sum(dz)
    """
    x, y, w, b = data(m), data(m), weights(), weights()
    return explain(np.mean((y - (w * x + b)) ** 2))


def linear_regression(explain):
    """
    dy_hat = y_hat − y
    dw = (1/m) Xᵀ dy_hat
    db = (1/m) sum(dy_hat)
    """
    X, y, w, b = data(m, 3), data(m), weights(3), weights()
    y_hat = X @ w + b
    return explain(np.sum((y_hat - y) ** 2) / (2 * m))


def logistic_regression(explain):
    """
    dZ = A − Y
    dw = (1/m) X dZᵀ
    db = (1/m) sum(dZ)
    """
    X, Y, w, b = data(3, m), labels(1, m), weights(3, 1), weights()
    A = 1 / (1 + np.exp(-(np.dot(w.T, X) + b)))
    cost = -1 / m * np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A))
    return explain(cost)


def two_layers_by_dot_products(explain):
    """
    dZ2 = A2 − Y
    dW2 = (1/m) dZ2 A1ᵀ
    db2 = (1/m) sum(dZ2, axis=1)
    dZ1 = (W2ᵀ dZ2) ⊙ (1 − A1²)
    dW1 = (1/m) dZ1 Xᵀ
    db1 = (1/m) sum(dZ1, axis=1)
    """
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
    """
    dZ3 = A3 − Y
    dW3 = (1/m) dZ3 A2ᵀ
    db3 = (1/m) sum(dZ3, axis=1)
    dZ2 = (W3ᵀ dZ3) ⊙ [Z2 > 0]
    dW2 = (1/m) dZ2 A1ᵀ
    db2 = (1/m) sum(dZ2, axis=1)
    dZ1 = (W2ᵀ dZ2) ⊙ [Z1 > 0]
    dW1 = (1/m) dZ1 Xᵀ
    db1 = (1/m) sum(dZ1, axis=1)
    """
    X, Y = data(sizes[0], m), labels(1, m)
    layers = [(weights(n, k), weights(n, 1)) for k, n in pairwise(sizes)]
    A = X
    for W, b in layers:
        Z = W @ A + b
        A = activation(Z) if W is not layers[-1][0] else tg.sigmoid(Z)
    return explain(cross_entropy(A, Y))


def softmax_regression(explain):
    """
    dZ = A − Y
    dW = (1/m) dZ Xᵀ
    db = (1/m) sum(dZ, axis=1)
    """
    X, Y, W, b = data(4, m), np.eye(3)[:, labels(m, classes=3)], weights(3, 4), weights(3, 1)
    Z = W @ X + b
    A = tg.softmax(Z, axis=0)
    return explain(-np.sum(Y * np.log(A)) / m)


def softmax_by_hand(explain):
    """
    dZ = A − Y
    dW = (1/m) dZ Xᵀ
    db = (1/m) sum(dZ, axis=1)
    """
    X, Y, W, b = data(4, m), np.eye(3)[:, labels(m, classes=3)], weights(3, 4), weights(3, 1)
    Z = W @ X + b
    E = np.exp(Z - Z.max(axis=0, keepdims=True))
    A = E / E.sum(axis=0, keepdims=True)
    return explain(-np.mean(np.sum(Y * np.log(A), axis=0)))


def softmax_by_index(explain):
    """
    dscores = P − one_hot(y)
    dW = (1/m) Xᵀ dscores
    """
    X, y, W = data(m, 4), labels(m, classes=3), weights(4, 3)
    scores = X @ W
    P = tg.softmax(scores)
    return explain(-np.log(P[np.arange(m), y]).mean())


def log_softmax_by_index(explain):
    """
    dZ = softmax(Z, axis=1) − one_hot(y)
    dW = (1/m) Xᵀ dZ
    """
    X, y, W = data(m, 4), labels(m, classes=3), weights(4, 3)
    return explain(-tg.log_softmax(X @ W)[np.arange(m), y].mean())


def penalised(explain):
    """
    dZ2 = A2 − Y
    dW2 = (1/m) dZ2 A1ᵀ + (0.7/m) W2
    db2 = (1/m) sum(dZ2, axis=1)
    dZ1 = (W2ᵀ dZ2) ⊙ [Z1 > 0]
    dW1 = (1/m) dZ1 Xᵀ + (0.7/m) W1
    db1 = (1/m) sum(dZ1, axis=1)
    """
    X, Y = data(2, m), labels(1, m)
    W1, b1, W2, b2 = weights(4, 2), weights(4, 1), weights(1, 4), weights(1, 1)
    data_cost = cross_entropy(tg.sigmoid(W2 @ np.maximum(0, W1 @ X + b1) + b2), Y)
    penalty = 0.7 / (2 * m) * (np.sum(np.square(W1)) + np.sum(np.square(W2)))
    return explain(data_cost + penalty)


def tied_autoencoder(explain):
    """
    dR = R − X
    dZ1 = (W dR) ⊙ H ⊙ (1 − H)
    dW = (1/m) (H dRᵀ + dZ1 Xᵀ)
    """
    X, W = data(5, m), weights(2, 5)
    H = tg.sigmoid(W @ X)
    R = W.T @ H
    return explain(0.5 * np.sum((R - X) ** 2) / m)


def skip_connection(explain):
    """
    dZ3 = 2 (Z3 − Y)
    dW3 = (1/m) dZ3 A2ᵀ
    dA2 = W3ᵀ dZ3
    dZ2 = dA2 ⊙ [Z2 > 0]
    dW2 = (1/m) dZ2 A1ᵀ
    dZ1 = (dA2 + W2ᵀ dZ2) ⊙ (1 − A1²)
    dW1 = (1/m) dZ1 Xᵀ
    """
    X, Y, W1, W2, W3 = data(3, m), data(1, m), weights(4, 3), weights(4, 4), weights(1, 4)
    A1 = np.tanh(W1 @ X)
    A2 = A1 + tg.relu(W2 @ A1)
    return explain(F.mse_loss(W3 @ A2, Y))


def inverted_dropout(explain):
    """
    dZ2 = σ(Z2) − Y
    dW2 = (1/m) dZ2 A1ᵀ
    dZ1 = (1/0.8) (W2ᵀ dZ2) ⊙ D1 ⊙ [Z1 > 0]
    dW1 = (1/m) dZ1 Xᵀ
    """
    X, Y, W1, W2 = data(3, m), labels(1, m), weights(4, 3), weights(1, 4)
    D1 = data(4, m) < 0.8
    A1 = tg.relu(W1 @ X) * D1 / 0.8
    return explain(F.binary_cross_entropy_with_logits(W2 @ A1, Y))


def rnn(explain, steps=3):
    """
    dZ4 = 2 (Z4 − Y)
    dWy = (1/m) dZ4 h3ᵀ
    dZ3 = (Wyᵀ dZ4) ⊙ (1 − h3²)
    dZ2 = (Whᵀ dZ3) ⊙ (1 − h2²)
    dZ1 = (Whᵀ dZ2) ⊙ (1 − h1²)
    dWx = (1/m) (dZ3 X[2]ᵀ + dZ2 X[1]ᵀ + dZ1 X[0]ᵀ)
    dWh = (1/m) (dZ3 h2ᵀ + dZ2 h1ᵀ + dZ1 h0ᵀ)
    db = (1/m) (sum(dZ3, axis=1) + sum(dZ2, axis=1) + sum(dZ1, axis=1))
    """
    X, Y = data(steps, 2, m), data(1, m)
    Wx, Wh, b, Wy = weights(4, 2), weights(4, 4), weights(4, 1), weights(1, 4)
    h = np.zeros((4, m))
    for t in range(steps):
        h = np.tanh(Wx @ X[t] + Wh @ h + b)
    return explain(np.mean((Wy @ h - Y) ** 2))


def layer_norm(explain):
    """
    dy = y − target
    dgamma = sum(dy ⊙ xhat, axis=0)
    dbeta = sum(dy, axis=0)
    dxhat = dy ⊙ gamma
    dx = (dxhat − mean(dxhat ⊙ xhat, axis=1) ⊙ xhat − mean(dxhat, axis=1)) / √(var + 1e−5)
    """
    x, target, gamma, beta = weights(m, 5), data(m, 5), weights(5), weights(5)
    mu = x.mean(axis=1, keepdims=True)
    var = ((x - mu) ** 2).mean(axis=1, keepdims=True)
    xhat = (x - mu) / np.sqrt(var + 1e-5)
    y = gamma * xhat + beta
    return explain(np.sum((y - target) ** 2) / 2)


def attention(explain):
    """
    dH = H
    dP = dH Vᵀ
    dS = P ⊙ (dP − sum(dP ⊙ P, axis=1))
    dV = Pᵀ dH
    dWv = Xᵀ dV
    dK = (1/√8) dSᵀ Q
    dWk = Xᵀ dK
    dQ = (1/√8) dS K
    dWq = Xᵀ dQ
    """
    X, Wq, Wk, Wv = data(5, 6), weights(6, 8), weights(6, 8), weights(6, 8)
    Q, K, V = X @ Wq, X @ Wk, X @ Wv
    S = Q @ K.T / np.sqrt(8)
    P = tg.softmax(S, axis=1)
    H = P @ V
    return explain(np.sum(H**2) / 2)


def single_example(explain):
    """
    dz2 = 2 (z2 − y)
    dw2 = dz2 h
    dz1 = dz2 w2 ⊙ (1 − h²)
    dW1 = dz1 xᵀ
    db1 = dz1
    """
    x, y, W1, b1, w2 = data(3), tg.Tensor(1.0), weights(4, 3), weights(4), weights(4)
    h = np.tanh(W1 @ x + b1)
    return explain((w2 @ h - y) ** 2)


def one_block(explain):
    """
    dZ = dA ⊙ where(Z > 0, 1, 0.01)
    dW = dZ A_prevᵀ
    db = sum(dZ, axis=1)
    dA_prev = Wᵀ dZ
    """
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
    """
    dZ2 = softmax(Z2, axis=1) − one_hot(y)
    dfc2.weight = (1/m) dZ2ᵀ A1
    dfc2.bias = (1/m) sum(dZ2, axis=0)
    dZ1 = (dZ2 fc2.weight) ⊙ [Z1 > 0]
    dfc1.weight = (1/m) dZ1ᵀ X
    dfc1.bias = (1/m) sum(dZ1, axis=0)
    """
    X, y, model = data(m, 4), labels(m, classes=3), Classifier()
    loss = F.cross_entropy(model(X), y)
    return explain(loss)


def sequential(explain):
    """
    dZ3 = Z3 − Y
    d4.weight = (1/m) dZ3ᵀ A2
    d4.bias = (1/m) sum(dZ3, axis=0)
    dZ2 = (dZ3 (4.weight)) ⊙ M ⊙ (Φ(Z2) + (1/√(2π)) Z2 ⊙ exp(−(1/2) Z2²))
    d1.weight = (1/m) sum(dZ2 ⊙ Xhat, axis=0)
    d1.bias = (1/m) sum(dZ2, axis=0)
    dXhat = dZ2 ⊙ (1.weight)
    dXc = (dXhat − mean(dXhat ⊙ Xhat, axis=1) ⊙ Xhat) / √(var + 1e−5)
    dZ1 = dXc − mean(dXc, axis=1)
    d0.weight = (1/m) dZ1ᵀ X
    d0.bias = (1/m) sum(dZ1, axis=0)
    """
    X, Y = data(m, 4), data(m, 2)
    model = nn.Sequential(
        nn.Linear(4, 5), nn.LayerNorm(5), nn.GELU(), nn.Dropout(), nn.Linear(5, 2)
    )
    return explain(F.mse_loss(model(X), Y))


def batch_norm(explain):
    """
    dZ3 = A3 − Y
    d3.weight = (1/m) dZ3ᵀ A2
    d3.bias = (1/m) sum(dZ3, axis=0)
    dZ2 = (dZ3 (3.weight)) ⊙ (1 − A2²)
    d1.weight = (1/m) sum(dZ2 ⊙ Xc, axis=0) / √(squeeze(var) + 1e−5)
    d1.bias = (1/m) sum(dZ2, axis=0)
    dXc = (dZ2 ⊙ (var + 1e−5) − mean(dZ2 ⊙ Xc, axis=0) ⊙ Xc) ⊙ (1.weight) / (var + 1e−5)^(3/2)
    dZ1 = dXc − mean(dXc, axis=0)
    d0.weight = (1/m) dZ1ᵀ X
    d0.bias = (1/m) sum(dZ1, axis=0)
    """
    X, Y = data(m, 4), labels(m, 1) * 1.0
    model = nn.Sequential(
        nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 1), nn.Sigmoid()
    )
    return explain(F.binary_cross_entropy(model(X), Y))


def convolutional(explain):
    """
    dZ2 = softmax(Z2, axis=1) − one_hot(y)
    dhead.weight = (1/m) dZ2ᵀ reshape(P, (12, 8))
    dhead.bias = (1/m) sum(dZ2, axis=0)
    dZ1 = fold(reshape(dZ2 head.weight, (12, 2, 2, 2)) ⊙ is_first(U, P)) ⊙ [Z1 > 0]
    dconv.weight = (1/m) conv_weight_grad(dZ1, X)
    dconv.bias = (1/m) sum(dZ1, axis=(0, 2, 3))
    """
    X, y = data(m, 1, 6, 6), labels(m, classes=3)
    conv, head = nn.Conv2d(1, 2, 3), nn.Linear(8, 3)
    return explain(F.cross_entropy(head(F.max_pool2d(F.relu(conv(X)), 2).reshape(m, 8)), y))


def language_model(explain):
    """
    dZ2 = softmax(Z2, axis=1) − one_hot(y)
    dhead.weight = (1/m) dZ2ᵀ states[-1]
    dhead.bias = (1/m) sum(dZ2, axis=0)
    dH = scatter(scatter(dZ2 head.weight, at=[-1]), at=[0])
    dlstm.weight_hh_l0 = (1/m) lstm_backward(dH, cache of H)[1]
    dZ1 = lstm_backward(dH, cache of H)[0]
    dlstm.weight_ih_l0 = (1/m) reshape(dZ1, (48, 20))ᵀ reshape(U, (48, 3))
    du = (1/m) sum(dZ1, axis=(0, 1))
    dlstm.bias_ih_l0 = du
    dlstm.bias_hh_l0 = du
    dU = dZ1 lstm.weight_ih_l0
    dembed.weight = (1/m) scatter(dU, at=[tokens])
    """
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
    """
    dZ2 = A2 − Y
    dW2 = (1/m) linear_backward(dZ2, cache of Z2)[1]
    db2 = (1/m) linear_backward(dZ2, cache of Z2)[2]
    dZ1 = cube_backward(linear_backward(dZ2, cache of Z2)[0], cache of A1)
    dW1 = (1/(2m)) dZ1 Xᵀ
    """
    linear = tg.custom_op(linear_forward, linear_backward)
    cube = tg.custom_op(lambda z: (z**3, z), lambda dA, z: 3 * z**2 * dA, name="cube")
    X, Y, W1, W2, b2 = data(2, m), labels(1, m), weights(4, 2), weights(1, 4), weights(1, 1)
    return explain(cross_entropy(tg.sigmoid(linear(cube(W1 @ X / 2), W2, b2)), Y))


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def helper_functions(explain):
    """
    dZ2 = AL − train_y
    dW2 = (1/m) dZ2 A1ᵀ + (0.1/m) W2
    db2 = (1/m) sum(dZ2, axis=1)
    dZ1 = (W2ᵀ dZ2) ⊙ [Z1 > 0]
    dW1 = (1/m) dZ1 train_xᵀ + (0.1/m) W1
    db1 = (1/m) sum(dZ1, axis=1)
    """

    def forward(X, p):
        A = np.maximum(0, np.dot(p["W1"], X) + p["b1"])
        return sigmoid(np.dot(p["W2"], A) + p["b2"])

    train_x, train_y = data(3, m), data(1, m) > 0
    shapes = {"W1": (5, 3), "b1": (5, 1), "W2": (1, 5), "b2": (1, 1)}
    parameters = {key: weights(*shape) for key, shape in shapes.items()}
    AL = forward(train_x, parameters)
    penalty = sum(np.sum(parameters[key] ** 2) for key in ("W1", "W2")) * 0.1 / 2 / m
    return explain(cross_entropy(AL, train_y) + penalty)


def lists_of_parameters(explain):
    """
    dscores = probs − Y
    dWs[1] = (1/m) A1ᵀ dscores
    dbs[1] = (1/m) sum(dscores, axis=0)
    dZ = (dscores Ws[1]ᵀ) ⊙ [Z > 0]
    dWs[0] = (1/m) Xᵀ dZ + 0.002 Ws[0]
    dbs[0] = (1/m) sum(dZ, axis=0)
    """
    X, Y = data(m, 3), np.eye(3)[labels(m, classes=3)]
    Ws, bs = [weights(3, 5), weights(5, 3)], [weights(5), weights(3)]
    Z = X @ Ws[0] + bs[0]
    scores = (Z * (Z > 0)) @ Ws[1] + bs[1]
    probs = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    return explain(-(Y * np.log(probs)).sum() / len(X) + 1e-3 * (Ws[0] * Ws[0]).sum())


class Network:
    def __init__(self):
        self.W1, self.W2 = weights(3, 4), weights(4, 1)

    def forward(self, X):
        self.hidden = sigmoid(np.dot(X, self.W1))
        return sigmoid(np.dot(self.hidden, self.W2))


def plain_class(explain):
    """
    dZ2 = (A2 − y) ⊙ A2 ⊙ (1 − A2)
    dW2 = (1/m) hiddenᵀ dZ2
    dZ1 = (dZ2 W2ᵀ) ⊙ hidden ⊙ (1 − hidden)
    dW1 = (1/m) Xᵀ dZ1
    """
    network, X, y = Network(), data(m, 3), data(m, 1)
    return explain(0.5 * np.mean((y - network.forward(X)) ** 2))


def softmax_by_picking(explain):
    """
    dscores = probs − one_hot(y)
    dW = (1/m) Xᵀ dscores + 0.001 W
    """
    X, y, W = data(m, 3), labels(m, classes=3), weights(3, 3)
    scores = np.dot(X, W)
    exp_scores = np.exp(scores)
    probs = exp_scores / np.sum(exp_scores, axis=1, keepdims=True)
    return explain(np.sum(-np.log(probs[range(m), y])) / m + 0.5 * 1e-3 * np.sum(W * W))


def picking_from_columns(explain):
    """
    dZ = A − one_hot(y)ᵀ
    dW = (1/m) dZ Xᵀ
    """
    X, y, W = data(4, m), labels(m, classes=3), weights(3, 4)
    A = tg.softmax(W @ X, axis=0)
    return explain(-np.mean(np.log(A[y, np.arange(m)])))


def soft_labels(explain):
    """
    dZ = softmax(Z, axis=1) − Y
    dW = (1/m) Xᵀ dZ
    """
    X, Y, W = data(m, 4), np.eye(3)[labels(m, classes=3)] * 0.7 + 0.1, weights(4, 3)
    return explain(F.cross_entropy(X @ W, Y))


def labels_that_do_not_sum_to_one(explain):
    """
    dZ = A ⊙ sum(Y, axis=1) − Y
    dW = (1/m) Xᵀ dZ
    """
    X, Y, W = data(m, 4), labels(m, 3), weights(4, 3)
    A = tg.softmax(X @ W)
    return explain(-np.sum(Y * np.log(A)) / m)


def rnn_with_a_loss_at_each_step(explain):
    """
    dV2 = 2 (V2 − ys[1])
    dZ2 = (Wyᵀ dV2) ⊙ (1 − h2²)
    dV1 = 2 (V1 − ys[0])
    dWy = (1/m) (dV2 h2ᵀ + dV1 h1ᵀ)
    dZ1 = (Whᵀ dZ2 + Wyᵀ dV1) ⊙ (1 − h1²)
    dWx = (1/m) (dZ2 xs[1]ᵀ + dZ1 xs[0]ᵀ)
    dWh = (1/m) (dZ2 h1ᵀ + dZ1 h0ᵀ)
    """
    xs, ys = [data(2, m), data(2, m)], [data(1, m), data(1, m)]
    Wx, Wh, Wy, h, loss = weights(4, 2), weights(4, 4), weights(1, 4), tg.zeros((4, m)), 0
    for x, y in zip(xs, ys, strict=True):
        h = np.tanh(Wx @ x + Wh @ h)
        loss = loss + np.mean((Wy @ h - y) ** 2)
    return explain(loss)


def layer_norm_in_one_line(explain):
    """
    dZ = (Y − mean(Y ⊙ N, axis=1) ⊙ N − mean(Y, axis=1)) / √(var + 1e−5)
    dW = Xᵀ dZ
    """
    X, Y, W = data(m, 4), data(m, 5), weights(4, 5)
    Z = X @ W
    N = (Z - Z.mean(axis=-1, keepdims=True)) / np.sqrt(Z.var(axis=-1, keepdims=True) + 1e-5)
    return explain(np.sum(N * Y))


def hinge(explain):
    """
    dz2 = [z2 > 0]
    dz1 = −dz2 ⊙ y
    dw = (1/m) Xᵀ dz1 + 0.1 sign(w) + 0.02 w
    """
    X, y, w = data(m, 3), labels(m) * 2 - 1, weights(3)
    return explain(np.mean(np.maximum(0, 1 - y * (X @ w))) + 0.01 * (w @ w) + 0.1 * np.abs(w).sum())


def norm_of_the_error(explain):
    """
    dZ = Z − y
    dtheta = (1/m) Xᵀ dZ
    """
    X, y, theta = data(m, 3), data(m, 1), weights(3, 1)
    return explain(np.linalg.norm(X @ theta - y) ** 2 / (2 * m))


def three_numbers(explain):
    """
    dv = 3
    da = dv
    du = dv
    db = du c
    dc = du b
    """
    a, b, c = weights(), weights(), weights()
    u = b * c
    v = a + u
    J = 3 * v
    return explain(J)


def relu_at_its_kink(explain):
    """
    dA = Y
    dZ = dA ⊙ [Z ≥ 0] − (1/2) dA ⊙ [Z = 0]
    dW = (1/m) dZ Xᵀ
    """
    X, Y, W = data(2, m), data(3, m), tg.zeros((3, 2), requires_grad=True)
    A = np.maximum(0, W @ X)
    return explain(np.sum(A * Y) / m)


def guarded_logarithm(explain):
    """
    dZ = ((1 − Y) / (1.00000001 − A) − Y / (A + 1e−8)) ⊙ A ⊙ (1 − A)
    dw = (1/m) dZ Xᵀ
    """
    X, Y, w = data(2, m), labels(1, m), weights(1, 2)
    A = tg.sigmoid(w @ X)
    return explain(-np.mean(Y * np.log(A + 1e-8) + (1 - Y) * np.log(1 - A + 1e-8)))


MODELS = [
    one_neuron, line, linear_regression, logistic_regression, two_layers_by_dot_products, deep,
    softmax_regression, softmax_by_hand, softmax_by_index, log_softmax_by_index, penalised,
    tied_autoencoder, skip_connection, inverted_dropout, rnn, layer_norm, attention,
    single_example, one_block, classifier, sequential, batch_norm, convolutional, language_model,
    custom, helper_functions, lists_of_parameters, plain_class, softmax_by_picking, soft_labels,
    labels_that_do_not_sum_to_one, rnn_with_a_loss_at_each_step, layer_norm_in_one_line, hinge,
    norm_of_the_error, three_numbers, relu_at_its_kink, guarded_logarithm, picking_from_columns,
]  # fmt: skip
