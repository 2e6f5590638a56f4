"""Why zero initialisation fails, and why linear layers collapse into one."""

import matplotlib.pyplot as plt
import numpy as np
from common import accuracy, command_line, plot_costs, show

import tinygrad_edu as tg
from tinygrad_edu.nn import functional as F

X, Y = tg.data.flower()


def train(name, start, activation):
    """A 2-4-1 network whose weights begin as `start(shape)`. Returns its parameters."""
    W1, W2 = (tg.Tensor(start(shape), requires_grad=True) for shape in [(4, 2), (1, 4)])
    b1, b2 = (tg.zeros(shape, requires_grad=True) for shape in [(4, 1), (1, 1)])
    optimizer, costs = tg.optim.SGD([W1, b1, W2, b2], lr=0.5), []
    for _ in range(1500):
        Z2 = W2 @ activation(W1 @ X + b1) + b2
        cost = F.binary_cross_entropy_with_logits(Z2, Y)
        optimizer.zero_grad()
        cost.backward()
        optimizer.step()
        costs.append(cost.item())
    print(f"{name}: cost {costs[-1]:.3f}, accuracy {accuracy(tg.sigmoid(Z2), Y):.1f}%")
    plot_costs(costs, "One network, four set-ups", label=name)
    return W1, b1, W2, b2


def main(arguments=None):
    args = command_line(__doc__).parse_args(arguments)
    tg.manual_seed(0)

    def small_random(shape):
        return tg.randn(shape) * 0.1

    train("random weights", small_random, tg.tanh)

    # dW1 has W2 as a factor and dW2 has A1 = tanh(0), so nothing ever moves.
    W1, *_ = train("zero weights", tg.zeros, tg.tanh)
    print("  W1 is still zero:", not W1.any())

    # Units that start equal get equal gradients, so the four act as one.
    W1, *_ = train("equal weights", lambda shape: tg.full(shape, 0.1), tg.tanh)
    print("  all rows of W1 are equal:", np.allclose(W1, W1[0]))

    W1, b1, W2, b2 = train("no activation", small_random, lambda Z: Z)
    W, b = W2 @ W1, W2 @ b1 + b2
    print("  one layer, W = W2 W1, does the same:", np.allclose(W @ X + b, W2 @ (W1 @ X + b1) + b2))

    plt.legend()
    show(args.save)


if __name__ == "__main__":
    main()
