"""The course's networks: columns as examples, float64, full-batch gradient descent."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from harness import Training


@dataclass
class Network(Training):
    name: str
    sizes: tuple
    examples: int
    activation: str
    rate: float
    optimizer: bool = True  # or else the update is a loop over the parameters

    def start(self):
        random = np.random.default_rng(0)
        X = random.uniform(-1, 1, (self.sizes[0], self.examples))
        Y = random.integers(0, 2, (1, self.examples)).astype(float)
        parameters = []
        for n_in, n_out in pairwise(self.sizes):
            parameters += [random.normal(size=(n_out, n_in)) / n_in**0.5, np.zeros((n_out, 1))]
        return X, Y, parameters

    def logits(self, library, parameters, A):
        for W, b in zip(parameters[:-2:2], parameters[1:-2:2], strict=True):
            A = getattr(library, self.activation)(W @ A + b)
        return parameters[-2] @ A + parameters[-1]

    def eager_step(self, library, tensor, compiled=lambda f: f):
        """The same code for both libraries."""
        X, Y, start = self.start()
        X, Y, parameters = tensor(X), tensor(Y), [tensor(p, requires_grad=True) for p in start]

        sgd = library.optim.SGD(parameters, lr=self.rate)

        @compiled
        def forward(X, Y):
            A = library.sigmoid(self.logits(library, parameters, X))
            return library.nn.functional.binary_cross_entropy(A, Y)

        def step():
            cost = forward(X, Y)
            cost.backward()
            if self.optimizer:
                sgd.step()
                sgd.zero_grad()
                return cost
            with library.no_grad():
                for p in parameters:
                    p -= self.rate * p.grad
                    p.grad = None
            return cost

        return step

    def numpy(self):
        X, Y, parameters = self.start()
        layers = list(zip(parameters[::2], parameters[1::2], strict=True))
        tanh, m = self.activation == "tanh", self.examples

        @np.errstate(all="ignore")  # the cost is log(0) once the random labels are learnt
        def step():
            inputs = [X]
            for W, b in layers[:-1]:
                Z = W @ inputs[-1] + b
                inputs.append(np.tanh(Z) if tanh else np.maximum(Z, 0))
            A = 1 / (1 + np.exp(-(layers[-1][0] @ inputs[-1] + layers[-1][1])))
            cost = -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A))
            dZ = (A - Y) / m
            for (W, b), A in zip(layers[::-1], inputs[::-1], strict=True):
                dW, db = dZ @ A.T, dZ.sum(axis=1, keepdims=True)
                if A is not X:
                    dZ = (W.T @ dZ) * (1 - A * A if tanh else A > 0)
                W -= self.rate * dW
                b -= self.rate * db
            return float(cost)

        return step

    def jax_jit(self):
        import jax

        jax.config.update("jax_enable_x64", True)
        X, Y, parameters = jax.tree.map(jax.numpy.asarray, self.start())

        def cost(parameters, X, Y):
            Z = self.logits(jax.nn, parameters, X)
            return (jax.nn.softplus(Z) - Y * Z).mean()

        @partial(jax.jit, donate_argnums=0)
        def update(parameters, X, Y):
            value, grads = jax.value_and_grad(cost)(parameters, X, Y)
            return value, jax.tree.map(lambda p, g: p - self.rate * g, parameters, grads)

        def step():
            value, parameters[:] = update(parameters, X, Y)
            return float(value)

        return step


class Chain:
    """Scalar ops one after another, forward and backward: the engine's overhead and little else."""

    name = "chain"
    ops_per_step = 3000

    def step(self, library, start):
        y = x = start
        for _ in range(self.ops_per_step // 3):
            y = library.tanh(y * 0.999 + 0.001)
        y.backward()
        return y.item() + x.grad.item()

    def tg(self):
        import tinygrad_edu as tg

        return lambda: self.step(tg, tg.Tensor(0.5, requires_grad=True))

    def torch(self):
        import torch

        return lambda: self.step(torch, torch.tensor(0.5, dtype=torch.float64, requires_grad=True))


WORKLOADS = [
    Network("flower", (2, 4, 1), 400, "tanh", 1.2),
    Network("flower-by-hand", (2, 4, 1), 400, "tanh", 1.2, optimizer=False),
    Network("2-16-16-1", (2, 16, 16, 1), 100, "relu", 0.1),
    Network("cats-logistic", (12288, 1), 209, "relu", 0.005),
    Network("cats-deep", (12288, 20, 7, 5, 1), 209, "relu", 0.0075),
    Chain(),
]
OTHER_SIZES = [
    Network("3-7-5-1", (3, 7, 5, 1), 333, "tanh", 0.5),
    Network("logistic-odd", (5000, 1), 517, "relu", 0.005),
    Network("deep-odd", (3001, 33, 9, 1), 301, "relu", 0.0075),
]
