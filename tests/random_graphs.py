"""Random graphs of smooth ops, with shared values and broadcasting, as `(f, inputs)`."""

import numpy as np
from hypothesis import strategies as st

import tinygrad_edu as tg
from tinygrad_edu.testing import arrays

# Each takes two matrices whose sides are n or 1, and gives another of moderate size.
STEPS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - 0.5 * b,
    "multiply": lambda a, b: a * np.tanh(b),
    "divide": lambda a, b: a / (1 + b * b),
    "matmul": lambda a, b: np.tanh(a @ b if a.shape[1] == b.shape[0] else a.T @ a),
    "transpose": lambda a, b: a.T,
    "sigmoid": lambda a, b: tg.sigmoid(a),
    "exp": lambda a, b: np.exp(-(a**2)),
    "log": lambda a, b: np.log(1 + a**2),
    "sqrt": lambda a, b: np.sqrt(1 + a * a),
    "sin": lambda a, b: np.sin(a),
    "softplus": lambda a, b: tg.softplus(a),
    "softmax": lambda a, b: tg.softmax(a, axis=0),
    "logsumexp": lambda a, b: tg.logsumexp(a, axis=1, keepdims=True),
    "sum": lambda a, b: np.sum(a, axis=0, keepdims=True),
    "mean": lambda a, b: np.mean(a, axis=1, keepdims=True),
    "var": lambda a, b: np.var(np.sin(a), axis=0, keepdims=True),
    "slice": lambda a, b: a[-1:],
    "repeat a row": lambda a, b: a[np.arange(len(a)) // 2],
    "reshape": lambda a, b: a.reshape(a.shape[::-1]),
    "concatenate": lambda a, b: np.concatenate([a[1:], a[:1] * 2]),
    "where": lambda a, b: np.where(np.arange(a.size).reshape(a.shape) % 2 == 0, a, b),
}


class Graph:
    """A function from matrices to one number. Its repr shows the steps of a failing example."""

    def __init__(self, steps):
        self.steps = steps

    def __call__(self, *inputs):
        values = list(inputs)
        for name, a, b in self.steps:
            values.append(STEPS[name](values[a], values[b]))
        return np.sum(np.sin(values[-1])) + np.mean(values[len(values) // 2] * values[0])

    def __repr__(self):
        return f"Graph({self.steps})"


@st.composite
def graphs(draw, max_steps=10):
    side = st.sampled_from([draw(st.integers(2, 3))] * 2 + [1])
    inputs = draw(st.lists(arrays(st.tuples(side, side)), min_size=1, max_size=3))
    steps = []
    for made in range(len(inputs), len(inputs) + draw(st.integers(1, max_steps))):
        recent, earlier = st.integers(max(0, made - 2), made - 1), st.integers(0, made - 1)
        steps.append((draw(st.sampled_from(list(STEPS))), draw(recent), draw(earlier)))
    return Graph(steps), inputs
