"""What the examples share: the command line, reading users' files, and showing the plot."""

import argparse
import csv
import importlib.util
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_edu as tg


def command_line(description, data=None):
    """A parser with --save, and with --data if `data` says what that takes."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--save", type=Path, help="write the plot to this file, and open no window")
    if data:
        parser.add_argument("--data", type=Path, help=data)
    return parser


def _number(cell):
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return np.nan


def _is_broken_row(numbers, separator):
    """Whether a line above the first good row is data with a fault, and not a title."""
    return np.isfinite(numbers[:1] if separator == " " else numbers).any()


def read_two_columns(path):
    """x, y and their names, from a CSV file of two columns of numbers under any titles."""
    if not path.is_file():
        sys.exit(f"There is no file {path}.")
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    last = next((line for line in reversed(lines) if re.search(r"\d", line)), "")
    separator = next((mark for mark in ";\t|," if mark in last), " ")
    rows, commas, header = [], [], ["the first column", "the second"]
    for n, row in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1):
        cells = [cell.strip() for cell in row if cell.strip()]
        numbers = [_number(cell) for cell in cells]
        if len(numbers) == 2 and np.isfinite(numbers).all():
            rows.append(numbers)
            commas += [cell for cell in cells if "," in cell]
        elif cells and (rows or _is_broken_row(numbers, separator)):
            sys.exit(f"{path}, line {n}: {lines[n - 1]!r} is not two numbers. Mend or remove it.")
        elif len(cells) == 2:
            header = cells
    if len(rows) < 2:
        sys.exit(f"{path} needs rows of exactly two numbers, x and y, saved as UTF-8 CSV.")
    if commas and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        sys.exit(
            f"{path}: the comma in {commas[0]} may mark thousands or decimals. Use a point for "
            "decimals, and nothing for thousands."
        )
    print(f"{len(rows)} rows. x is {header[0]}, and y is {header[1]}.")
    return *np.array(rows).T, header


def read_cats(folder):
    """The cat pictures as (X, Y) for training and for testing, with a column for each example."""
    import h5py

    def part(name):
        path = (folder if folder.is_dir() else folder.parent) / f"{name}_catvnoncat.h5"
        try:
            with h5py.File(path) as file:
                pictures, labels = file[f"{name}_set_x"][:], file[f"{name}_set_y"][:]
        except (OSError, KeyError) as error:
            sys.exit(f"{path} must be an HDF5 file with {name}_set_x and {name}_set_y: {error}")
        return pictures.reshape(len(pictures), -1).T / 255, labels.reshape(1, -1).astype(float)

    return part("train"), part("test")


def tumours():
    """scikit-learn's breast cancer data, standardised, in the same form as `read_cats`."""
    from sklearn.datasets import load_breast_cancer

    features, labels = load_breast_cancer(return_X_y=True)
    test = np.arange(len(labels)) % 5 == 0
    features = (features - features[~test].mean(axis=0)) / features[~test].std(axis=0)
    return [(features[rows].T, labels[None, rows].astype(float)) for rows in (~test, test)]


def compiled(step):
    """`step` as native code, if the [jit] extra is installed."""
    return tg.jit(step) if importlib.util.find_spec("llvmlite") else step


def accuracy(probabilities, Y):
    return 100 * ((probabilities > 0.5) == Y).mean().item()


def plot_costs(costs, title, **style):
    plt.plot(costs, **style)
    plt.gca().set(xlabel="step", ylabel="cost", title=title)


def show(path):
    plt.tight_layout()
    if path:
        plt.savefig(path, dpi=110)
        plt.close()
    else:
        plt.show()
