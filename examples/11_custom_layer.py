"""Write a layer by hand, get it wrong, and be told why.

The layer is a dense layer with a leaky ReLU, with examples in columns as in the course. Its
backward pass starts with three mistakes, and each run of the checker leads to a repair.
"""

import argparse

import numpy as np

import tinygrad_edu as tg
from tinygrad_edu.testing import check_layer

SLOPE = 0.1


def layer_forward(A, W, b):
    Z = W @ A + b
    return np.where(Z > 0, Z, SLOPE * Z), (A, W, Z)


def first_try(dout, cache):
    A, W, Z = cache
    dZ = dout * (Z > 0)  # ReLU's slope, not the leaky one
    dW = dZ @ A.T / A.shape[1]  # the course's 1/m
    db = dZ.sum(axis=0, keepdims=True)  # the wrong axis
    return W.T @ dZ, dW, db


def second_try(dout, cache):
    A, W, Z = cache
    dZ = dout * (Z > 0)
    return W.T @ dZ, dZ @ A.T, dZ.sum(axis=1, keepdims=True)


def third_try(dout, cache):
    A, W, Z = cache
    dZ = dout * np.where(Z > 0, 1, SLOPE)
    return W.T @ dZ, dZ @ A.T, dZ.sum(axis=1, keepdims=True)


def heading(text):
    print(f"\n{text}\n{'-' * len(text)}")


def train(layer, rng):
    """The custom op mixes freely with tg's own."""
    X = rng.uniform(-2, 2, (1, 64))
    shapes = [(16, 1), (16, 1), (1, 16)]
    W, b, V = (tg.Tensor(rng.normal(size=shape) / 2, requires_grad=True) for shape in shapes)
    optimizer = tg.optim.Adam([W, b, V], lr=0.03)
    costs = []
    for step in range(301):
        cost = ((V @ layer(X, W, b) - np.sin(2 * X)) ** 2).mean()
        optimizer.zero_grad()
        cost.backward()
        optimizer.step()
        costs.append(cost.item())
        if step % 100 == 0:
            print(f"step {step:3}  cost {costs[-1]:.4f}")
    return costs


def main(arguments=None):
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args(arguments)
    rng = np.random.default_rng(0)
    inputs = rng.random((4, 5)), rng.random((3, 4)), rng.random((3, 1))  # all positive, alas

    heading("1. The first try")
    print(tg.gradcheck(tg.custom_op(layer_forward, first_try), *inputs, raise_on_failure=False))

    heading("2. With both repairs, it passes on these inputs")
    layer = tg.custom_op(layer_forward, second_try)
    print(tg.gradcheck(layer, *inputs))

    heading("3. A search over shapes, signs and scales finds what one point hid")
    try:
        check_layer(layer, "n m", "k n", "k 1")
    except AssertionError as error:
        print(error)

    heading("4. With the slope for negative Z")
    layer = tg.custom_op(layer_forward, third_try)
    print(f"{check_layer(layer, 'n m', 'k n', 'k 1')} sets of inputs passed.")

    heading("5. Training with it")
    return train(layer, rng)


if __name__ == "__main__":
    main()
