"""A hidden layer bends the decision boundary around a flower that no line can split."""

import matplotlib.pyplot as plt
import numpy as np
from common import accuracy, command_line, plot_costs, show
from tqdm import trange

import tinygrad_edu as tg
from tinygrad_edu.nn import functional as F


def main(arguments=None):
    args = command_line(__doc__).parse_args(arguments)
    X, Y = tg.data.flower()
    random = np.random.RandomState(2)
    W1 = tg.Tensor(random.randn(4, 2) * 0.01, requires_grad=True)
    W2 = tg.Tensor(random.randn(1, 4) * 0.01, requires_grad=True)
    b1 = tg.zeros((4, 1), requires_grad=True)
    b2 = tg.zeros((1, 1), requires_grad=True)

    def predict(X):
        A1 = tg.tanh(W1 @ X + b1)
        return tg.sigmoid(W2 @ A1 + b2)

    optimizer = tg.optim.SGD([W1, b1, W2, b2], lr=1.2)  # the update of the earlier examples
    costs = []
    for _ in trange(10_000, leave=False):
        optimizer.zero_grad()
        cost = F.binary_cross_entropy(predict(X), Y)
        cost.backward()
        optimizer.step()
        costs.append(cost.item())

    for step in 0, 1000, 7000, 9000:
        print(f"cost {step}: {costs[step]:.6f}")
    print(f"accuracy {accuracy(predict(X), Y):.2f}%")

    grid = np.mgrid[-5:5:300j, -5:5:300j]
    chances = predict(grid.reshape(2, -1)).numpy().reshape(300, 300)
    _, (left, _) = plt.subplots(1, 2, figsize=(9, 4))
    left.contourf(*grid, chances, levels=[0, 0.5, 1], colors=["C0", "C1"], alpha=0.25)
    left.scatter(*X, c=np.where(Y[0], "C1", "C0"), s=12)
    left.set(xlabel="x₁", ylabel="x₂", title="Decision boundary", aspect="equal")
    plot_costs(costs, "Cross-entropy")
    show(args.save)


if __name__ == "__main__":
    main()
