"""Models built from layers: rows as examples, float32, cross-entropy and Adam.

tg and PyTorch run the same source. Every library starts from the same weights and data.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from harness import Training

BETAS, EPS = (0.9, 0.999), 1e-8


def initial_weight(name, shape):
    """Depends on the name and shape alone, so that each library can ask in its own order."""
    random = np.random.default_rng(list(name.encode()))
    bound = math.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.1
    return (random.uniform(-bound, bound, shape) + name.endswith("norm.weight")).astype(np.float32)


class Model(Training):
    """A subclass has `name`, `data()`, `build(library)` and `jax_logits(jax, weight, x)`."""

    tolerance = 1e-3
    rate = 1e-3

    def start(self, library, tensor, **adam):
        """The model, its optimizer, the inputs and the labels, in tg or PyTorch."""
        model = self.build(library)
        if hasattr(model, "astype"):
            model.astype(np.float32)
        shapes = {name: tuple(p.shape) for name, p in model.named_parameters()}
        model.load_state_dict({name: tensor(initial_weight(name, shapes[name])) for name in shapes})
        optimizer = library.optim.Adam(model.parameters(), lr=self.rate, **adam)
        return model, optimizer, *map(tensor, self.data(np.random.default_rng(0)))

    def eager_step(self, library, tensor, compiled=lambda f: f, **adam):
        """A function that does one step and returns the loss as a tensor."""
        model, optimizer, x, y = self.start(library, tensor, **adam)
        cost = compiled(lambda x, y: library.nn.functional.cross_entropy(model(x), y))

        def step():
            optimizer.zero_grad()
            loss = cost(x, y)
            loss.backward()
            optimizer.step()
            return loss

        return step

    def torch_fused(self):
        import torch

        step = self.eager_step(torch, torch.tensor, fused=True)
        return lambda: step().item()

    def torch_compile(self):
        import torch

        step = self.eager_step(torch, torch.tensor, torch.compile, fused=True)
        return lambda: step().item()

    def jax_jit(self):
        import jax
        import jax.numpy as jnp

        x, y = map(jnp.asarray, self.data(np.random.default_rng(0)))
        weights = {}

        def first_use(name, *shape):
            weights[name] = initial_weight(name, shape)
            return weights[name]

        jax.eval_shape(lambda x: self.jax_logits(jax, first_use, x), x)

        def cost(weights, x, y):
            logits = self.jax_logits(jax, lambda name, *shape: weights[name], x)
            return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean()

        def update(state, x, y):
            (weights, means, squares, t), (b1, b2) = state, BETAS
            loss, grads = jax.value_and_grad(cost)(weights, x, y)
            means = jax.tree.map(lambda m, g: b1 * m + (1 - b1) * g, means, grads)
            squares = jax.tree.map(lambda v, g: b2 * v + (1 - b2) * g * g, squares, grads)

            def moved(w, m, v):
                return w - self.rate / (1 - b1**t) * m / (jnp.sqrt(v / (1 - b2**t)) + EPS)

            return loss, (jax.tree.map(moved, weights, means, squares), means, squares, t + 1)

        update = jax.jit(update, donate_argnums=0)
        zeros = [jax.tree.map(jnp.zeros_like, weights) for _ in BETAS]
        state = jax.tree.map(jnp.array, weights), *zeros, jnp.float32(1)

        def step():
            nonlocal state
            loss, state = update(state, x, y)
            return float(loss)

        return step


def jax_linear(weight, name, x, size):
    return x @ weight(f"{name}.weight", size, x.shape[-1]).T + weight(f"{name}.bias", size)


@dataclass
class MLP(Model):
    name: str
    sizes: tuple
    batch: int

    def data(self, random):
        x = random.standard_normal((self.batch, self.sizes[0]), np.float32)
        return x, random.integers(0, self.sizes[-1], self.batch)

    def build(self, library):
        nn = library.nn
        layers = [layer for io in pairwise(self.sizes) for layer in (nn.Linear(*io), nn.ReLU())]
        return nn.Sequential(*layers[:-1])

    def jax_logits(self, jax, weight, x):
        for i, size in enumerate(self.sizes[1:]):
            x = jax_linear(weight, 2 * i, jax.nn.relu(x) if i else x, size)
        return x

    def numpy(self):
        (x, y), (b1, b2) = self.data(np.random.default_rng(0)), BETAS
        layers = [
            (initial_weight(f"{2 * i}.weight", (o, n)), initial_weight(f"{2 * i}.bias", (o,)))
            for i, (n, o) in enumerate(pairwise(self.sizes))
        ]
        weights = [w for layer in layers for w in layer]
        means, squares = ([np.zeros_like(w) for w in weights] for _ in BETAS)
        examples, t = np.arange(len(y)), 0

        def step():
            nonlocal t
            t, inputs, grads = t + 1, [x], []
            for W, b in layers[:-1]:
                inputs.append(np.maximum(inputs[-1] @ W.T + b, 0))
            z = inputs[-1] @ layers[-1][0].T + layers[-1][1]
            dz = np.exp(z - z.max(1, keepdims=True))
            dz /= dz.sum(1, keepdims=True)
            loss = -np.log(dz[examples, y]).mean()
            dz[examples, y] -= 1
            dz /= len(y)
            for (W, _), a in zip(layers[::-1], inputs[::-1], strict=True):
                grads[:0] = dz.T @ a, dz.sum(0)
                if a is not x:
                    dz = (dz @ W) * (a > 0)
            for w, g, m, v in zip(weights, grads, means, squares, strict=True):
                m += (1 - b1) * (g - m)
                v += (1 - b2) * (g * g - v)
                w -= self.rate / (1 - b1**t) * m / (np.sqrt(v / (1 - b2**t)) + EPS)
            return float(loss)

        return step


@dataclass
class Recurrent(Model):
    """Classifies a sequence from the last state of a tanh RNN."""

    name: str
    steps: int
    batch: int
    inputs: int
    hidden: int

    def data(self, random):
        x = random.standard_normal((self.steps, self.batch, self.inputs), np.float32)
        return x, random.integers(0, 10, self.batch)

    def build(self, library):
        nn, inputs, hidden = library.nn, self.inputs, self.hidden

        class Classifier(nn.Module):
            def __init__(self):
                super().__init__()
                self.rnn, self.head = nn.RNN(inputs, hidden), nn.Linear(hidden, 10)

            def forward(self, x):
                return self.head(self.rnn(x)[0][-1])

        return Classifier()

    def jax_logits(self, jax, weight, x):
        n = self.hidden
        drive = x @ weight("rnn.weight_ih_l0", n, self.inputs).T
        drive += weight("rnn.bias_ih_l0", n) + weight("rnn.bias_hh_l0", n)
        W, h = weight("rnn.weight_hh_l0", n, n), jax.numpy.zeros_like(drive[0])
        h, _ = jax.lax.scan(lambda h, z: (jax.nn.tanh(z + h @ W.T), None), h, drive)
        return jax_linear(weight, "head", h, 10)


@dataclass
class CNN(Model):
    """Unpadded convolutions, each with ReLU and 2×2 max pooling, and then one linear layer."""

    name: str
    side: int
    channels: tuple
    kernel: int
    batch: int

    def data(self, random):
        x = random.standard_normal((self.batch, self.channels[0], self.side, self.side), np.float32)
        return x, random.integers(0, 10, self.batch)

    def build(self, library):
        nn, layers, side = library.nn, [], self.side
        for io in pairwise(self.channels):
            layers += [nn.Conv2d(*io, self.kernel), nn.ReLU(), nn.MaxPool2d(2)]
            side = (side - self.kernel + 1) // 2
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(self.channels[-1] * side**2, 10))

    def jax_logits(self, jax, weight, x):
        for i, (n_in, n_out) in enumerate(pairwise(self.channels)):
            kernel = weight(f"{3 * i}.weight", n_out, n_in, self.kernel, self.kernel)
            x = jax.lax.conv(x, kernel, (1, 1), "VALID")
            x = jax.nn.relu(x + weight(f"{3 * i}.bias", n_out)[:, None, None])
            x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        return jax_linear(weight, 3 * len(self.channels) - 2, x.reshape(len(x), -1), 10)


@dataclass
class Transformer(Model):
    """Predicts each next token: causal attention, LayerNorm first, and a GELU MLP 4× as wide."""

    name: str
    blocks: int
    width: int
    heads: int
    tokens: int
    batch: int
    vocabulary: int = 27

    def data(self, random):
        x, y = random.integers(0, self.vocabulary, (2, self.batch, self.tokens))
        return x, y.ravel()

    def build(self, library):
        nn, F, sizes, width = library.nn, library.nn.functional, self, self.width

        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
                self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
                self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

            def forward(self, x):
                y, split = self.attention_norm(x), (*x.shape[:2], sizes.heads, -1)
                q, k, v = (f(y).reshape(split).swapaxes(1, 2) for f in (self.q, self.k, self.v))
                y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
                x = x + self.out(y.swapaxes(1, 2).reshape(x.shape))
                return x + self.down(F.gelu(self.up(self.mlp_norm(x))))

        class Predictor(nn.Module):
            def __init__(self):
                super().__init__()
                self.token = nn.Embedding(sizes.vocabulary, width)
                self.position = nn.Embedding(sizes.tokens, width)
                self.blocks = nn.Sequential(*[Block() for _ in range(sizes.blocks)])
                self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, sizes.vocabulary)

            def forward(self, x):
                x = self.blocks(self.token(x) + self.position.weight)
                return self.head(self.norm(x)).reshape(-1, sizes.vocabulary)

        return Predictor()

    def jax_logits(self, jax, weight, x):
        width, split = self.width, (*x.shape, self.heads, -1)

        def norm(name, x):
            x = jax.nn.standardize(x, epsilon=1e-5)
            return x * weight(f"{name}.weight", width) + weight(f"{name}.bias", width)

        x = jax.numpy.take(weight("token.weight", self.vocabulary, width), x, axis=0)
        x += weight("position.weight", self.tokens, width)
        for block in (f"blocks.{i}." for i in range(self.blocks)):
            y = norm(block + "attention_norm", x)
            q, k, v = (jax_linear(weight, block + name, y, width).reshape(split) for name in "qkv")
            y = jax.nn.dot_product_attention(q, k, v, is_causal=True)
            x += jax_linear(weight, block + "out", y.reshape(x.shape), width)
            y = jax_linear(weight, block + "up", norm(block + "mlp_norm", x), 4 * width)
            x += jax_linear(weight, block + "down", jax.nn.gelu(y, approximate=False), width)
        logits = jax_linear(weight, "head", norm("norm", x), self.vocabulary)
        return logits.reshape(-1, self.vocabulary)


WORKLOADS = [
    MLP("mlp-small", (64, 64, 32, 10), batch=32),
    Recurrent("rnn", steps=32, batch=16, inputs=16, hidden=32),
    MLP("mlp-large", (784, 256, 128, 10), batch=128),
    CNN("cnn", side=28, channels=(1, 8, 16), kernel=5, batch=64),
    Transformer("transformer", blocks=2, width=64, heads=4, tokens=16, batch=32),
]
OTHER_SIZES = [
    MLP("mlp-odd", (50, 37, 23, 7), batch=29),
    MLP("mlp-short-batch", (784, 256, 128, 10), batch=5),
    MLP("mlp-deep-thin", (10, *[12] * 20, 3), batch=24),
    Recurrent("rnn-odd", steps=21, batch=11, inputs=7, hidden=45),
    MLP("mlp-large-odd", (601, 333, 97, 10), batch=150),
    MLP("mlp-wide", (1024, 1024, 1024, 10), batch=256),
    CNN("cnn-odd", side=32, channels=(3, 12, 20), kernel=3, batch=25),
    Transformer("transformer-odd", blocks=3, width=48, heads=3, tokens=21, batch=13),
]
