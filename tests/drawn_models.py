"""Costs to draw."""

import numpy as np

import tinygrad_edu as tg
from tinygrad_edu import nn


def parameter(*shape, scale=1.0, name=None):
    return tg.Tensor(tg.randn(*shape).numpy() * scale, requires_grad=True, name=name)


def scalars():
    a, b, c = (tg.Tensor(x, True, name=name) for name, x in [("a", 5.0), ("b", 3.0), ("c", 2.0)])
    u = (b * c).named("u")
    v = (a + u).named("v")
    return (3 * v).named("J")


def cross_entropy(A, Y):
    return -(Y * tg.log(A) + (1 - Y) * tg.log(1 - A)).sum() / Y.shape[1]


def deep_net(sizes, activation=tg.tanh, scale=1.0, m=400):
    """The course's L-layer net. Returns the cost and its tensors by name."""
    A = tg.randn(sizes[0], m, name="X")
    Y = tg.Tensor((A.numpy()[:1] > 0) * 1.0, name="Y")
    held = {}
    for i in range(1, len(sizes)):
        W = parameter(sizes[i], sizes[i - 1], scale=scale / sizes[i - 1] ** 0.5, name=f"W{i}")
        b = tg.zeros((sizes[i], 1), requires_grad=True, name=f"b{i}")
        Z = (W @ A + b).named(f"Z{i}")
        A = (tg.sigmoid if i == len(sizes) - 1 else activation)(Z).named(f"A{i}")
        held |= {t.name: t for t in (W, b, Z, A)}
    return cross_entropy(A, Y).named("J"), held


def rnn(steps, loss_at_every_step=False):
    Wx, Wh = parameter(8, 3, name="Wx"), parameter(8, 8, scale=0.25, name="Wh")
    b, Wy = parameter(8, 1, name="b"), parameter(1, 8, name="Wy")
    X, h, loss = tg.randn(steps, 3, 5, name="X"), tg.zeros((8, 5), name="h0"), 0
    for t in range(steps):
        h = tg.tanh(Wx @ X[t] + Wh @ h + b)
        if loss_at_every_step:
            loss = loss + ((Wy @ h - np.ones((1, 5))) ** 2).mean()
    return loss if loss_at_every_step else ((Wy @ h) ** 2).mean()


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.act = nn.Linear(width, 2 * width), nn.ReLU()
        self.down = nn.Linear(2 * width, width)

    def forward(self, x):
        return x + 0.1 * self.down(self.act(self.up(x)))


def tangle(count, seed=0):
    """A graph with no repeats and long edges. Every value is named, so each gets a box."""
    rng = np.random.default_rng(seed)
    values = [tg.Tensor(0.5, requires_grad=True, name="x")]
    for i in range(count):
        op = [tg.add, tg.subtract, tg.maximum, tg.minimum, tg.hypot][rng.integers(5)]
        values.append(op(values[-1], values[rng.integers(len(values))]).named(f"v{i}"))
    return values[-1]
