"""Costs to draw, and ways to read what was drawn."""

import json
import re
from xml.etree import ElementTree

import numpy as np

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.nn import functional as F

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD_NAMES = ["<bos>", 'a|b {"w"}', r"\nu_1", "</script>", "权重", r"&amp;\N", "<!--$js"]


def lines(picture):
    """Each line of text in the picture, as a viewer shows it."""
    root = ElementTree.fromstring(picture._repr_svg_())
    return [(x.text or "").replace("\xa0", " ").strip() for x in root.iter(f"{SVG}text")]


def words(picture):
    """All the text, with broken lines joined again."""
    return " ".join(lines(picture))


def size(picture):
    root = ElementTree.fromstring(picture._repr_svg_())
    return tuple(int(root.get(side).removesuffix("pt")) for side in ("width", "height"))


def page_data(picture, path):
    """The steps and the numbers inside the picture's HTML page."""
    picture.save(path)
    [data] = re.findall(r'id="data">(.*?)</script>', path.read_text("utf-8"), re.DOTALL)
    return json.loads(data)


def parameter(*shape, scale=1.0, name=None):
    return tg.Tensor(tg.randn(*shape).numpy() * scale, requires_grad=True, name=name)


def scalars():
    a, b, c = (tg.Tensor(x, True, name=name) for name, x in [("a", 5.0), ("b", 3.0), ("c", 2.0)])
    u = (b * c).named("u")
    v = (a + u).named("v")
    return (3 * v).named("J")


def awkwardly_named():
    product = 1
    for name in AWKWARD_NAMES:
        product = product * tg.Tensor(2.0, requires_grad=True, name=name)
    return product


def deep_net(sizes, activation=tg.tanh, scale=1.0, m=40):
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
    cost = -(Y * tg.log(A) + (1 - Y) * tg.log(1 - A)).sum() / m
    return cost.named("J"), held


def rnn(steps, loss_at_every_step=False):
    Wx, Wh = parameter(8, 3, name="Wx"), parameter(8, 8, scale=0.25, name="Wh")
    b, Wy = parameter(8, 1, name="b"), parameter(1, 8, name="Wy")
    X, h, loss = tg.randn(steps, 3, 5, name="X"), tg.zeros((8, 5), name="h0"), 0
    for t in range(steps):
        h = tg.tanh(Wx @ X[t] + Wh @ h + b)
        if loss_at_every_step:
            loss = loss + ((Wy @ h - np.ones((1, 5))) ** 2).mean()
    return loss if loss_at_every_step else ((Wy @ h) ** 2).mean()


def cnn():
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
        nn.Linear(36, 3),
    )  # fmt: skip
    return model, F.cross_entropy(model(tg.randn(5, 1, 8, 8)), np.arange(5) % 3)


def transformer():
    block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    model = nn.Sequential(nn.Embedding(7, 8), nn.TransformerEncoder(block, 6), nn.Linear(8, 7))
    tokens = np.arange(12).reshape(3, 4) % 7
    return model, F.cross_entropy(model(tokens).reshape(12, 7), tokens.ravel())


def tangle(count, seed=0):
    """A graph with no repeats and long edges. Every value is named, so each gets a box."""
    rng = np.random.default_rng(seed)
    values = [tg.Tensor(0.5, requires_grad=True, name="x")]
    for i in range(count):
        op = [tg.add, tg.subtract, tg.maximum, tg.minimum, tg.hypot][rng.integers(5)]
        values.append(op(values[-1], values[rng.integers(len(values))]).named(f"v{i}"))
    return values[-1]
