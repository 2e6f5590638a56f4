"""Cases for `sweep.py`: each layer and loss forward and backward, the optimizers, data and files.

All are in float32. A size is a batch, or a number of weights.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sweep import Case

EAGER = ("tg", "torch")
_random = np.random.default_rng(0)


def tensor(library, array, **options):
    return (library.tensor if library.__name__ == "torch" else library.Tensor)(array, **options)


def floats(library, *shape, requires_grad=False):
    return tensor(
        library, _random.uniform(0.01, 0.99, shape).astype("f4"), requires_grad=requires_grad
    )


def scores(*shape):
    """An input that needs a gradient. None in `shape` stands for the batch."""
    return lambda library, n: floats(library, *[k or n for k in shape], requires_grad=True)


def shares(width):
    return lambda library, n: floats(library, n, width)


def labels(classes, *shape):
    return lambda library, n: tensor(library, _random.integers(0, classes, (n, *shape)))


def layer(name, inputs, usual, *args, label="", **options):
    def build(library, n):
        module = getattr(library.nn, name)(*args, **options)
        module = module if library.__name__ == "torch" else module.astype(np.float32)
        given = [make(library, n) for make in inputs]
        leaves = [*module.parameters(), *given]

        def output():
            out = module(*given)
            return out[0] if isinstance(out, tuple) else out

        gradient = floats(library, *output().shape)

        def work():
            for leaf in leaves:
                leaf.grad = None
            output().backward(gradient)

        return work

    return Case(f"nn.{name} {label}".strip(), build, (2, usual, 10 * usual))


def weights(library, n):
    """Three layers' weights and biases, about `n` numbers in all, with gradients."""
    side = int((n / 3) ** 0.5)
    params = [floats(library, *shape, requires_grad=True) for shape in [(side, side), (side,)] * 3]
    for p in params:
        p.grad = floats(library, *p.shape)
    return params


WEIGHTS = (1000, 250_000, 2_500_000)


def optimizer(name, label="", **options):
    def build(library, n):
        return getattr(library.optim, name)(weights(library, n), **options).step

    return Case(f"optim.{name} {label}".strip(), build, WEIGHTS)


def clipping(library, n):
    return partial(library.nn.utils.clip_grad_norm_, weights(library, n), 1.0)


def epoch(library, n):
    data = library.utils.data if library.__name__ == "torch" else library.data
    dataset = data.TensorDataset(floats(library, n, 64), labels(10)(library, n))
    return partial(list, data.DataLoader(dataset, batch_size=32, shuffle=True))


def files(library, n, loading):
    state = {str(i): p.detach() for i, p in enumerate(weights(library, n))}
    folder = tempfile.TemporaryDirectory()  # it lasts as long as the functions below

    def save():
        library.save(state, Path(folder.name, "weights"))

    save()
    return (lambda: library.load(Path(folder.name, "weights"))) if loading else save


rows, images, lines = [scores(None, 256)], [scores(None, 16, 14, 14)], [scores(None, 16, 64)]
steps, tokens = [scores(32, None, 32)], [scores(16, None, 64)]
ACTIVATIONS = ["ReLU", "LeakyReLU", "ELU", "GELU", "SiLU", "Sigmoid", "Tanh", "Softplus"]
PAIRED = ["MSELoss", "L1Loss", "HuberLoss", "BCELoss", "BCEWithLogitsLoss"]
classified = [scores(None, 27), labels(27)]

CASES = [
    *[layer(name, rows, 128) for name in [*ACTIVATIONS, "Dropout"]],
    *[layer(name, rows, 128, -1) for name in ("Softmax", "LogSoftmax")],
    layer("GELU", rows, 128, "tanh", label="tanh"),
    layer("Linear", rows, 128, 256, 128),
    layer("Embedding", [labels(1000, 16)], 32, 1000, 64),
    layer("Conv1d", lines, 32, 16, 32, 5),
    layer("Conv2d", images, 32, 16, 32, 3, padding=1),
    layer("Conv2d", images, 32, 16, 32, 3, stride=2, label="strided"),
    layer("Conv2d", images, 32, 16, 16, 3, groups=16, label="depthwise"),
    layer("Conv2d", images, 32, 16, 32, 1, label="1x1"),
    layer("MaxPool2d", images, 32, 2),
    layer("MaxPool2d", images, 32, 3, 2, 1, label="overlapping"),
    layer("AvgPool2d", images, 32, 2),
    layer("AdaptiveAvgPool2d", images, 32, 1),
    layer("BatchNorm1d", rows, 128, 256),
    layer("BatchNorm2d", images, 32, 16),
    layer("LayerNorm", tokens, 32, 64),
    *[layer(name, steps, 16, 32, 64) for name in ("RNN", "GRU", "LSTM")],
    *[layer(f"{name}Cell", [scores(None, 32)], 16, 32, 64) for name in ("RNN", "GRU", "LSTM")],
    layer("MultiheadAttention", tokens * 3, 32, 64, 4),
    layer("TransformerEncoderLayer", tokens, 32, 64, 4, 256),
    *[layer(name, [scores(None, 10), shares(10)], 512) for name in PAIRED],
    layer("NLLLoss", classified, 512),
    layer("CrossEntropyLoss", classified, 512),
    layer("CrossEntropyLoss", classified, 512, label_smoothing=0.1, label="smoothed"),
    layer("CrossEntropyLoss", [scores(None, 27), shares(27)], 512, label="soft"),
    optimizer("SGD"),
    optimizer("SGD", "momentum", momentum=0.9),
    *map(optimizer, ["RMSprop", "Adam", "AdamW"]),
    Case("optim.clip_grad_norm_", clipping, WEIGHTS),
    Case("data.DataLoader", epoch, (64, 2000, 20_000), EAGER),
    Case("file save", partial(files, loading=False), WEIGHTS, EAGER),
    Case("file load", partial(files, loading=True), WEIGHTS, EAGER),
]
