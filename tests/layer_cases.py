"""Every layer and loss in each of its forms, described so that tg and PyTorch can both build it."""

from dataclasses import dataclass, field

import numpy as np

from tinygrad_edu.trees import map_leaves

_random = np.random.default_rng(0)


def floats(*shape):
    return _random.normal(size=shape)


def shares(*shape):
    return _random.uniform(0.05, 0.95, shape)


def labels(classes, *shape):
    return _random.integers(0, classes, shape)


@dataclass
class Case:
    """`nn.<name>(*args, **options)`, or the function `F.<name>`, and what to call it on."""

    name: str
    args: tuple
    options: dict
    inputs: tuple = ()
    keywords: dict = field(default_factory=dict)

    def on(self, *inputs, **keywords):
        return Case(self.name, self.args, self.options, inputs, keywords)

    def build(self, nn, tensor):
        """A module that takes the inputs. `tensor` converts an array."""
        args, options, keywords = converted(tensor, [self.args, self.options, self.keywords])

        class Wrapper(nn.Module):
            def forward(self, *inputs):
                return self.layer(*inputs, **keywords)

        model = Wrapper()
        if self.name.islower():
            model.layer = getattr(nn.functional, self.name)
        else:
            model.layer = getattr(nn, self.name)(*args, **options)
        return model

    def __str__(self):
        return "-".join([self.name, *self.options, *self.keywords])


def converted(tensor, tree):
    return map_leaves(lambda x: tensor(x) if isinstance(x, np.ndarray) else x, tree)


def layer(name, *args, **options):
    return Case(name, args, options)


images, lines, steps = floats(2, 4, 7, 6), floats(3, 4, 9), floats(5, 2, 4)
future = ~np.tri(5, dtype=bool)
padded = np.arange(5) >= np.array([[5], [3]])
ACTIVATIONS = "ReLU LeakyReLU ELU GELU SiLU Sigmoid Tanh Softplus Identity"

LAYERS = [
    *[layer(name).on(floats(3, 4) * 2) for name in ACTIVATIONS.split()],
    layer("LeakyReLU", negative_slope=0.3).on(lines),
    layer("ELU", alpha=0.5).on(lines),
    layer("GELU", approximate="tanh").on(lines),
    layer("Softplus", beta=2).on(lines),
    layer("Softmax", dim=1).on(lines),
    layer("LogSoftmax", dim=0).on(lines),
    layer("Linear", 4, 3).on(floats(5, 4)),
    layer("Linear", 4, 1).on(floats(4)),
    layer("Linear", 4, 3, bias=False).on(steps),
    layer("Flatten").on(images),
    layer("Flatten", start_dim=0, end_dim=-2).on(images),
    layer("Embedding", 5, 3).on(labels(5, 4, 3)),
    layer("Embedding", 3, 2, padding_idx=-1).on(np.array([0, 2, 2, 1, 0])),
    layer("Conv1d", 4, 3, 3).on(lines),
    layer("Conv1d", 4, 6, 2, stride=2, padding=3, dilation=3, groups=2).on(lines),
    layer("Conv1d", 4, 2, 4, padding="same", bias=False).on(lines[0]),
    layer("Conv2d", 4, 3, 3).on(images),
    layer("Conv2d", 4, 3, 1, stride=2, padding="valid").on(images[0]),
    layer("Conv2d", 4, 6, (3, 2), stride=(2, 1), padding=(1, 2), groups=2).on(images),
    layer("Conv2d", 4, 4, 2, stride=(2, 3), dilation=(3, 2), groups=4).on(images),
    layer("Conv2d", 4, 2, (2, 4), padding="same", bias=False).on(images),
    layer("Conv2d", 2, 3, 2, stride=(1, 2), padding=1).on(floats(16, 2, 3, 4)),
    layer("MaxPool2d", 3, stride=1, padding=1).on(floats(16, 1, 3, 4)),
    layer("MaxPool1d", 3, stride=2).on(lines),
    layer("MaxPool2d", 2).on(images),
    layer("MaxPool2d", 3, stride=2, padding=1).on(images[0] - 5),
    layer("MaxPool2d", (2, 3), stride=1, dilation=2).on(images),
    layer("MaxPool2d", 2, padding=1).on(images),
    layer("AvgPool1d", 2).on(lines[0]),
    layer("AvgPool2d", 2).on(images),
    layer("AvgPool2d", 3, stride=(1, 2), padding=1).on(images),
    layer("AdaptiveAvgPool2d", 1).on(images),
    layer("AdaptiveAvgPool2d", (3, 4)).on(images),
    layer("BatchNorm1d", 4).on(floats(6, 4) * 3 + 1),
    layer("BatchNorm1d", 4, momentum=None, affine=False).on(lines),
    layer("BatchNorm2d", 4, eps=0.1, momentum=0.3).on(images),
    layer("BatchNorm2d", 4, track_running_stats=False).on(images),
    layer("LayerNorm", 4).on(steps),
    layer("LayerNorm", (7, 6), bias=False).on(images),
    layer("LayerNorm", 4, elementwise_affine=False).on(floats(4)),
    layer("RNN", 4, 3, nonlinearity="relu").on(steps),
    *[
        case
        for kind, state in [
            ("RNN", floats),
            ("GRU", floats),
            ("LSTM", lambda *s: (*floats(2, *s),)),
        ]
        for case in [
            layer(kind, 4, 3).on(steps),
            layer(kind, 4, 3, num_layers=2, bidirectional=True).on(steps, state(4, 2, 3)),
            layer(kind, 4, 3, bias=False, batch_first=True).on(steps, state(1, 5, 3)),
            layer(kind, 4, 1, num_layers=2).on(steps[:, 0], state(2, 1)),
            layer(f"{kind}Cell", 4, 3).on(steps[0], state(2, 3)),
            layer(f"{kind}Cell", 4, 3, bias=False).on(steps[0, 0]),
        ]
    ],
    layer("MultiheadAttention", 4, 2).on(steps, steps, steps),
    layer("MultiheadAttention", 4, 2).on(*floats(3, 5, 4), key_padding_mask=padded[1]),
    layer("MultiheadAttention", 4, 1, bias=False, batch_first=True).on(
        *floats(3, 2, 5, 4), attn_mask=future, key_padding_mask=padded, is_causal=True
    ),
    layer("MultiheadAttention", 4, 2).on(
        steps, *floats(2, 6, 2, 4), attn_mask=floats(4, 5, 6), average_attn_weights=False
    ),
    layer("TransformerEncoderLayer", 4, 2, 6, 0.0).on(steps, src_key_padding_mask=padded),
    layer("TransformerEncoderLayer", 4, 2, 6, 0.0, "gelu", norm_first=True).on(steps, future),
    layer("scaled_dot_product_attention").on(*floats(3, 2, 2, 5, 3), is_causal=True),
    layer("scaled_dot_product_attention").on(*floats(3, 5, 3), floats(5, 5), scale=0.3),
    layer("scaled_dot_product_attention").on(floats(2, 2, 3), *floats(2, 2, 5, 3), ~padded),
    layer("pad").on(images, (1, 2, -1, 3), value=0.5),
    *[layer("pad").on(images, (1, 2, 2, 0), mode) for mode in ("reflect", "replicate", "circular")],
    layer("logsigmoid").on(lines),
    layer("normalize").on(lines),
]

scores, some_ignored, class_weights = (
    floats(6, 3) * 2,
    np.array([0, 2, -100, 1, 2, -100]),
    shares(3),
)
LOSSES = [
    layer(name, reduction=reduction, **options).on(*inputs)
    for reduction in ("mean", "sum", "none")
    for name, options, inputs in [
        ("MSELoss", {}, floats(2, 4, 3)),
        ("L1Loss", {}, floats(2, 4, 3)),
        ("HuberLoss", {"delta": 0.7}, floats(2, 4, 3)),
        ("SmoothL1Loss", {"beta": 1.5}, floats(2, 4, 3)),
        ("BCELoss", {}, shares(2, 4, 3) * 0.6 + 0.2),
        ("BCELoss", {"weight": class_weights}, shares(2, 4, 3) * 0.6 + 0.2),
        ("BCEWithLogitsLoss", {}, (scores, shares(6, 3))),
        ("BCEWithLogitsLoss", {"weight": shares(6, 1), "pos_weight": shares(3)}, shares(2, 6, 3)),
        ("NLLLoss", {}, (scores, labels(3, 6))),
        ("NLLLoss", {"weight": class_weights}, (scores, some_ignored)),
        ("NLLLoss", {"ignore_index": 1}, (lines, labels(4, 3, 9))),
        ("CrossEntropyLoss", {}, (scores, labels(3, 6))),
        ("CrossEntropyLoss", {}, (scores[0], np.array(2))),
        ("CrossEntropyLoss", {}, (scores, shares(6, 3))),
        ("CrossEntropyLoss", {"ignore_index": 0}, (images, labels(4, 2, 7, 6))),
        ("CrossEntropyLoss", {"weight": class_weights}, (scores, labels(3, 6))),
        ("CrossEntropyLoss", {"label_smoothing": 0.2}, (scores, some_ignored)),
        ("CrossEntropyLoss", {"weight": shares(3), "label_smoothing": 0.2}, (scores, some_ignored)),
        ("CrossEntropyLoss", {"weight": shares(4), "label_smoothing": 1}, (lines, shares(3, 4, 9))),
    ]
]
