"""A convolutional network on scikit-learn's digits or, with --data, on Fashion-MNIST or MNIST.

Debian's package dataset-fashion-mnist puts its files in /usr/share/datasets/fashion-mnist.
"""

import gzip
import zlib

import matplotlib.pyplot as plt
import numpy as np
from common import command_line, compiled, show
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import tqdm

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.data import DataLoader, TensorDataset


def read_idx(path, ndim):
    """An IDX file of bytes: four that say what it is, four for each axis's length, then data."""
    try:
        raw = gzip.decompress(path.read_bytes())
        if raw[:4] != bytes([0, 0, 8, ndim]):
            raise ValueError(f"it does not begin as an array of bytes with {ndim} axes would")
        shape = np.frombuffer(raw, ">u4", count=ndim, offset=4)
        return np.frombuffer(raw, np.uint8, offset=4 + 4 * ndim).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise SystemExit(f"Cannot read {path} as a gzipped IDX file: {error}") from None


def load(folder):
    """(images, labels) for training, and for testing. Images are (m, 1, height, width), 0 to 1."""
    if folder is None:
        digits = load_digits()
        images = np.float32(digits.images[:, None] / 16)
        parts = train_test_split(images, digits.target, random_state=0, stratify=digits.target)
        return parts[0::2], parts[1::2]
    return [
        (
            read_idx(folder / f"{part}-images-idx3-ubyte.gz", 3)[:, None] / np.float32(255),
            read_idx(folder / f"{part}-labels-idx1-ubyte.gz", 1).astype(np.int64),
        )
        for part in ("train", "t10k")
    ]


def network(height, width, classes):
    def block(channels_in, channels_out):
        convolution = nn.Conv2d(channels_in, channels_out, kernel_size=3, padding=1)
        return nn.Sequential(convolution, nn.MaxPool2d(2), nn.ReLU())

    model = nn.Sequential(
        block(1, 16),
        block(16, 32),
        nn.Flatten(),
        nn.Linear(32 * (height // 4) * (width // 4), 128),
        nn.ReLU(),
        nn.Linear(128, classes),
    )
    for name, parameter in model.named_parameters():
        if name.endswith("weight"):
            nn.init.kaiming_normal_(parameter)
    return model.astype(np.float32)


@tg.no_grad()
def predict(model, images):
    batches = DataLoader(TensorDataset(images), batch_size=250)
    return np.concatenate([model(x).argmax(axis=1).numpy() for (x,) in batches])


def train(model, training, test, epochs):
    """Returns the loss at each step and the test accuracy after each epoch."""
    loader = DataLoader(TensorDataset(*training), batch_size=64, shuffle=True, drop_last=True)
    optimizer = tg.optim.AdamW(model.parameters(), lr=0.005)
    scheduler = tg.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(loader))

    @compiled
    def step(images, labels):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    losses, accuracies = [], []
    with tqdm(total=epochs * len(loader), desc="steps", disable=None) as bar:
        for _ in range(epochs):
            for images, labels in loader:
                losses.append(step(images, labels).item())
                scheduler.step()
                bar.update()
            accuracies.append(np.mean(predict(model, test[0]) == test[1]))
            bar.set_postfix(accuracy=f"{accuracies[-1]:.1%}")
    return losses, accuracies


def plot(losses, accuracies, images, labels, guesses):
    _, panels = plt.subplot_mosaic("LA;MM", figsize=(10, 5.5), height_ratios=[3, 1])
    epochs = len(accuracies)
    panels["L"].plot(np.linspace(0, epochs, len(losses)), losses, linewidth=0.5)
    panels["L"].set(xlabel="epoch", ylabel="training loss", yscale="log")
    panels["A"].plot(range(1, epochs + 1), accuracies, "o-")
    panels["A"].set(xlabel="epoch", ylabel="test accuracy")
    panels["A"].locator_params("x", integer=True)
    wrong = np.flatnonzero(guesses != labels)[:10]
    for place, i in enumerate(wrong):
        panels["M"].imshow(images[i, 0], cmap="gray_r", extent=(place - 0.45, place + 0.45, 0, 0.9))
    panels["M"].set(title="mistakes", xlim=(-0.5, 9.5), yticks=[], frame_on=False)
    panels["M"].set_xticks(range(len(wrong)), [f"{labels[i]} read as {guesses[i]}" for i in wrong])


def main(argv=None):
    parser = command_line(__doc__, data="a folder with the four -ubyte.gz files")
    parser.add_argument("--epochs", type=int, help="default: 20 for the digits, 3 with --data")
    arguments = parser.parse_args(argv)
    epochs = (3 if arguments.data else 20) if arguments.epochs is None else arguments.epochs
    if epochs < 1:
        parser.error("--epochs must be 1 or more.")
    training, test = load(arguments.data)

    tg.manual_seed(0)
    model = network(*training[0].shape[2:], classes=training[1].max() + 1)
    print(model)
    losses, accuracies = train(model, training, test, epochs)
    print(f"{accuracies[-1]:.2%} of {len(test[1])} test images right, after {epochs} epochs")
    plot(losses, accuracies, *test, predict(model, test[0]))
    show(arguments.save)
    return accuracies[-1]


if __name__ == "__main__":
    main()
