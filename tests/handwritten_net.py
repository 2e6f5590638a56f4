"""An L-layer net as a learner writes it: plain NumPy, parameters in a dict, gradients in a dict."""

import numpy as np


def initialize(sizes, rng):
    parameters = {}
    for i in range(1, len(sizes)):
        parameters[f"W{i}"] = rng.standard_normal((sizes[i], sizes[i - 1]))
        parameters[f"b{i}"] = rng.standard_normal((sizes[i], 1))
    return parameters


def forward(X, parameters):
    layers, A = len(parameters) // 2, [X]
    for i in range(1, layers + 1):
        Z = parameters[f"W{i}"] @ A[-1] + parameters[f"b{i}"]
        A.append(np.maximum(Z, 0) if i < layers else 1 / (1 + np.exp(-Z)))
    return A


def cost(parameters, X, Y):
    AL = forward(X, parameters)[-1]
    return -np.mean(Y * np.log(AL) + (1 - Y) * np.log(1 - AL))


def backward(parameters, X, Y, sum_bias=lambda dZ: dZ.sum(axis=1, keepdims=True)):
    A, grads, m = forward(X, parameters), {}, X.shape[1]
    dZ = A[-1] - Y
    for i in range(len(A) - 1, 0, -1):
        grads[f"dZ{i}"] = dZ
        grads[f"dW{i}"] = dZ @ A[i - 1].T / m
        grads[f"db{i}"] = sum_bias(dZ) / m
        dZ = parameters[f"W{i}"].T @ dZ * (A[i - 1] > 0)
    return grads
