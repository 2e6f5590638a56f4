"""The L-layer network: the forward pass is a loop, and there is no backward pass to write."""

from itertools import pairwise

import numpy as np
from common import accuracy, command_line, compiled, plot_costs, read_cats, show, tumours
from tqdm import trange

import tinygrad_edu as tg
from tinygrad_edu.nn import functional as F


def initial_layers(sizes):
    random = np.random.RandomState(1)
    return [
        (
            tg.Tensor(random.randn(n_out, n_in) / np.sqrt(n_in), requires_grad=True),
            tg.zeros((n_out, 1), requires_grad=True),
        )
        for n_in, n_out in pairwise(sizes)
    ]


def predict(layers, A):
    for W, b in layers[:-1]:
        A = tg.relu(W @ A + b)
    W, b = layers[-1]
    return tg.sigmoid(W @ A + b)


def main(arguments=None):
    parser = command_line(__doc__, data="the folder with train_ and test_catvnoncat.h5")
    parser.add_argument("--hidden", type=int, nargs="*", default=[20, 7, 5], help="layer widths")
    args = parser.parse_args(arguments)
    (X, Y), (X_test, Y_test) = read_cats(args.data) if args.data else tumours()
    X = tg.Tensor(X)  # a plain array would be copied into the graph at every step
    layers = initial_layers([len(X), *args.hidden, 1])
    optimizer = tg.optim.SGD([p for layer in layers for p in layer], lr=0.0075)

    @compiled
    def step():
        optimizer.zero_grad()
        cost = F.binary_cross_entropy(predict(layers, X), Y)
        cost.backward()
        optimizer.step()
        return cost

    costs = [step().item() for _ in trange(2500, leave=False)]

    for i in 0, 100, 2400:
        print(f"cost {i}: {costs[i]:.12f}")
    print(f"train {accuracy(predict(layers, X), Y):.3f}%")
    print(f"test {accuracy(predict(layers, X_test), Y_test):.3f}%")
    plot_costs(costs, f"{len(layers)} layers")
    show(args.save)


if __name__ == "__main__":
    main()
