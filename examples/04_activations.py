"""The four activation functions, with slopes from autodiff beside the textbook formulas."""

import matplotlib.pyplot as plt
import numpy as np
from common import command_line, show

import tinygrad_edu as tg

# Each function, and its slope in terms of its input z and its output a.
ACTIVATIONS = {
    "sigmoid": (tg.sigmoid, lambda z, a: a * (1 - a)),
    "tanh": (tg.tanh, lambda z, a: 1 - a**2),
    "ReLU": (tg.relu, lambda z, a: np.where(z > 0, 1, 0)),
    "leaky ReLU": (lambda z: tg.leaky_relu(z, 0.1), lambda z, a: np.where(z > 0, 1, 0.1)),
}


def main(arguments=None):
    args = command_line(__doc__).parse_args(arguments)
    _, plots = plt.subplots(1, 4, figsize=(12, 3), sharey=True)
    for plot, (name, (activation, by_hand)) in zip(plots, ACTIVATIONS.items(), strict=True):
        z = tg.linspace(-4, 4, 801, requires_grad=True)
        a = activation(z)
        a.sum().backward()  # each a depends on one z, so z.grad holds all the slopes
        print(f"{name} matches its formula:", np.allclose(z.grad, by_hand(z, a)))

        plot.plot(z.numpy(), a.numpy(), label="g(z)")
        plot.plot(z.numpy(), z.grad.numpy(), "--", label="g′(z)")
        plot.set(title=name, xlabel="z", ylim=(-1.2, 2))
        plot.grid(alpha=0.3)
    plots[0].legend()
    show(args.save)


if __name__ == "__main__":
    main()
