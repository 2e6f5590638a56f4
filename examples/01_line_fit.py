"""Fit a line by gradient descent: two parameters, and backward() finds their gradients."""

import sys

import matplotlib.pyplot as plt
import numpy as np
from common import command_line, plot_costs, read_two_columns, show

import tinygrad_edu as tg


def fit(x, y, rate, steps=1000):
    w = tg.Tensor(0.0, requires_grad=True)
    b = tg.Tensor(0.0, requires_grad=True)
    costs = []
    for _ in range(steps):
        cost = tg.mean((w * x + b - y) ** 2)
        costs.append(cost.item())
        if cost > 2 * costs[0]:
            sys.exit(
                f"The cost is growing. For this data try --rate {0.5 / np.mean(x * x + 1):.0e}"
            )
        cost.backward()
        with tg.no_grad():
            w -= rate * w.grad
            b -= rate * b.grad
        w.grad = b.grad = None  # gradients add up until they are cleared
    return w.item(), b.item(), costs


def main(arguments=None):
    parser = command_line(__doc__, data="a CSV file with two columns, x and y")
    parser.add_argument("--rate", type=float, default=1e-4, help="the learning rate")
    args = parser.parse_args(arguments)
    if args.data:
        x, y, _ = read_two_columns(args.data)
    else:
        random = np.random.default_rng(0)
        x = random.uniform(0, 20, 100)
        y = 1.5 * x + random.normal(0, 2, 100)

    w, b, costs = fit(x, y, args.rate)
    print(f"error {costs[0]:.12g} → {np.mean((w * x + b - y) ** 2):.12g}")
    print(f"w = {w:.12g}, b = {b:.12g}")

    _, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5))
    left.scatter(x, y, s=12)
    left.plot(np.sort(x), w * np.sort(x) + b, "C1")
    left.set(xlabel="x", ylabel="y", title=f"y = {w:.3f} x {b:+.3f}")
    plot_costs(costs, "Mean squared error")
    right.set_yscale("log")
    show(args.save)


if __name__ == "__main__":
    main()
