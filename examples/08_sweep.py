"""A sweep over learning rate, depth, width, activation and iterations, on the flower data.

Networks train on one flower, the choice is made on a second, and a third scores that choice. The
runs go through joblib, so the same code uses this machine's cores or, with --dask, a cluster.
"""

import itertools
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import joblib
import matplotlib.pyplot as plt
import numpy as np
from common import command_line, show
from tqdm import tqdm

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.nn.functional import binary_cross_entropy_with_logits

GRID = {
    "rate": [0.0003, 0.003, 0.03],
    "depth": [1, 2, 3],
    "width": [4, 16, 32],
    "activation": ["Tanh", "ReLU"],
}
MEASURE_EVERY = 20


def flower(seed):
    X, Y = tg.data.flower(seed)
    return tg.Tensor(X.T), tg.Tensor(Y.T)  # layers take examples in rows


def network(depth, width, activation):
    # A worker may run several of these at once in threads, which would share tg.manual_seed.
    random = np.random.default_rng(0)
    layers = []
    for n_in, n_out in itertools.pairwise([2, *[width] * depth, 1]):
        linear = nn.Linear(n_in, n_out)
        for p in linear.parameters():
            p.data = random.uniform(-1, 1, p.shape) / n_in**0.5
        layers += [linear, getattr(nn, activation)()]
    return nn.Sequential(*layers[:-1])


class Run(NamedTuple):
    curve: np.ndarray  # rows of (iteration, training cost, held-out cost)
    stop: tuple  # the row with the lowest held-out cost
    model: nn.Module  # as it was at that iteration


def train(iterations, rate, **architecture):
    """One run, which tries every number of iterations on its way to the last."""
    training, held_out = flower(1), flower(2)
    model = network(**architecture)
    optimizer = tg.optim.Adam(model.parameters(), lr=rate)

    def cost(X, Y):
        return binary_cross_entropy_with_logits(model(X), Y)

    curve, stop = [], None
    for i in range(1, iterations + 1):
        optimizer.zero_grad()
        cost(*training).backward()
        optimizer.step()
        if i % MEASURE_EVERY == 0 or i == iterations:
            with tg.no_grad():
                curve.append((i, cost(*training).item(), cost(*held_out).item()))
            if stop is None or curve[-1][2] < stop[2]:
                stop, weights = curve[-1], model.state_dict()
    model.load_state_dict(weights)
    return Run(np.array(curve), stop, model)


@contextmanager
def on_dask(address):
    from dask.distributed import Client

    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(**local) if address == "local" else Client(address), joblib.parallel_config("dask"):
        yield


def plot(settings, runs, best):
    curve, stop, model = runs[settings.index(best)]
    _, panels = plt.subplots(2, 3, figsize=(12, 7))
    *by_setting, stopping, boundary = panels.flat
    for axes in *by_setting, stopping:
        axes.set(xlabel="iteration", ylabel="held-out cost", ylim=(0.1, 0.7))
    for axes, name in zip(by_setting, GRID, strict=True):
        for value in GRID[name]:
            steps, _, held_out = runs[settings.index(best | {name: value})].curve.T
            axes.plot(steps, held_out, label=value, linewidth=2.5 if value == best[name] else 1)
        axes.set_title(f"{name}, with the rest as chosen")
        axes.legend()

    stopping.plot(curve[:, 0], curve[:, 1:], label=["training", "held out"])
    stopping.axvline(stop[0], color="black", linestyle=":", label="chosen")
    stopping.set(title="when to stop", ylabel="cost")
    stopping.legend()

    across, up = np.meshgrid(*[np.linspace(-4.5, 4.5, 200)] * 2)
    logits = model(np.stack([across, up], axis=-1)).numpy()[..., 0]
    boundary.contourf(across, up, logits > 0, levels=1, cmap="coolwarm", alpha=0.3)
    X, Y = tg.data.flower(3)
    boundary.scatter(*X, c=Y[0], s=8, cmap="coolwarm")
    boundary.set(title="the choice, on points it never saw", aspect="equal")


def main(argv=None):
    parser = command_line(__doc__)
    parser.add_argument("--iterations", type=int, default=1000, help="the most to try")
    parser.add_argument("--jobs", type=int, default=-1, help="runs at once (default: all cores)")
    parser.add_argument("--dask", metavar="ADDRESS", help="a Dask scheduler, or 'local'")
    arguments = parser.parse_args(argv)
    if arguments.iterations < 1:
        parser.error("--iterations must be 1 or more.")

    settings = [dict(zip(GRID, row, strict=True)) for row in itertools.product(*GRID.values())]
    with on_dask(arguments.dask) if arguments.dask else nullcontext():
        results = joblib.Parallel(arguments.jobs, return_as="generator")(
            joblib.delayed(train)(arguments.iterations, **setting) for setting in settings
        )
        runs = list(tqdm(results, desc="runs", total=len(settings), disable=None))

    ranking = sorted(zip(settings, runs, strict=True), key=lambda pair: pair[1].stop[2])
    print(*(f"{title:>11}" for title in (*GRID, "iterations", "training", "held out")))
    for setting, run in ranking[:5]:
        cells = *setting.values(), run.stop[0], *(f"{cost:.4f}" for cost in run.stop[1:])
        print(*(f"{cell:>11}" for cell in cells))

    best, run = ranking[0]
    X, Y = flower(3)
    accuracy = ((run.model(X) > 0) == Y).mean().item()
    print(f"The best of {len(settings)} gets {accuracy:.1%} of a fresh flower right.")
    plot(settings, runs, best)
    show(arguments.save)
    return accuracy


if __name__ == "__main__":
    main()
