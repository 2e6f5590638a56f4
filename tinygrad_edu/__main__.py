"""The tour: `python -m tinygrad_edu` trains the course's two-layer net and looks inside it."""

import argparse
import io
import sys
from pathlib import Path

import numpy as np

import tinygrad_edu as tg
from tinygrad_edu.nn import functional as F
from tinygrad_edu.op import Array
from tinygrad_edu.tensor import Tensor


def forward(X: Array, Y: Array, W1: Array, b1: Array, W2: Array, b2: Array) -> tuple[Array, ...]:
    Z1 = (W1 @ X + b1).named("Z1")
    A1 = tg.tanh(Z1).named("A1")
    Z2 = (W2 @ A1 + b2).named("Z2")
    A2 = tg.sigmoid(Z2).named("A2")
    return F.binary_cross_entropy(A2, Y).named("cost"), A1, A2


def backward_by_hand(X: Array, Y: Array, W2: Array, A1: Array, A2: Array) -> list[Array]:
    """dW1, db1, dW2 and db2, from plain arrays."""
    m = X.shape[1]
    dZ2 = A2 - Y
    dZ1 = (W2.T @ dZ2) * (1 - A1**2)
    return [
        dZ1 @ X.T / m,
        dZ1.sum(axis=1, keepdims=True) / m,
        dZ2 @ A1.T / m,
        dZ2.sum(axis=1, keepdims=True) / m,
    ]


def tour(picture: Path) -> None:
    X, Y = (Tensor(data, name=name) for data, name in zip(tg.data.flower(), "XY", strict=True))
    random = np.random.RandomState(2)
    W1 = Tensor(random.randn(4, 2) * 0.01, requires_grad=True, name="W1")
    W2 = Tensor(random.randn(1, 4) * 0.01, requires_grad=True, name="W2")
    b1 = tg.zeros((4, 1), requires_grad=True, name="b1")
    b2 = tg.zeros((1, 1), requires_grad=True, name="b2")
    parameters = [W1, b1, W2, b2]

    print("1. Train a two-layer net on 400 points in the shape of a flower\n")
    optimizer = tg.optim.SGD(parameters, lr=1.2)
    for step in range(3001):
        if step:
            optimizer.step()
        optimizer.zero_grad()
        cost, A1, A2 = forward(X, Y, *parameters)
        cost.backward()
        if step % 1000 == 0:
            print(f"step {step:4}   cost {cost:.6f}   accuracy {((A2 > 0.5) == Y).mean():.1%}")

    print("\n2. Its equations, derived from the graph by tg.explain(cost)\n")
    print(tg.explain(cost))
    drawing = tg.draw(cost)

    print("\n3. backward() beside those equations worked in NumPy\n")
    print(f"{'':5}{'autodiff':>18}{'by hand':>18}   largest difference")
    by_hand = backward_by_hand(*(t.numpy() for t in (X, Y, W2, A1, A2)))
    for parameter, expected in zip(parameters, by_hand, strict=True):
        found = np.asarray(parameter.grad)
        gap = np.abs(found - expected).max()
        print(f"d{parameter.name:4}{found[0, 0]:18.10e}{expected[0, 0]:18.10e}   {gap:.0e}")

    print("\n4. The same gradients beside finite differences, by tg.gradcheck\n")
    print(tg.gradcheck(lambda W1, b1, W2, b2: forward(X, Y, W1, b1, W2, b2)[0], *parameters))

    drawing.save(picture)
    print(f"\n5. The graph, by tg.draw(cost), is in {picture.resolve()}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tinygrad_edu", description=__doc__)
    default = Path("tinygrad_edu_tour.svg")
    parser.add_argument("picture", nargs="?", type=Path, default=default, help="where to draw")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # for the equations' symbols
    tour(parser.parse_args().picture)


if __name__ == "__main__":
    main()
