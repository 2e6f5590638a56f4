"""Price from the number of rooms: an MLP beside scikit-learn's and the least-squares line.

Any two-column CSV works as --data. Without one, it fits scikit-learn's diabetes data instead.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from common import command_line, read_two_columns, show
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPRegressor
from tqdm import trange

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.data import DataLoader, TensorDataset

WIDTH, BATCH, RATE, STEPS = 16, 64, 0.003, 1500

# Each of these takes columns x and y of shape (m, 1), and returns a function that predicts y.


def fit_mlp(x, y):
    model = nn.Sequential(
        nn.Linear(1, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1)
    )
    optimizer = tg.optim.Adam(model.parameters(), lr=RATE)
    loader = DataLoader(TensorDataset(x, y), BATCH, shuffle=True)
    for _ in trange(epochs_for(x), desc="epochs", disable=None):
        for x_batch, y_batch in loader:
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(x_batch), y_batch)
            loss.backward()
            optimizer.step()
    return lambda x: model(x).numpy()


def fit_scikit_learn(x, y):
    epochs = epochs_for(x)
    model = MLPRegressor(
        hidden_layer_sizes=(WIDTH, WIDTH),
        activation="tanh",
        alpha=0,
        batch_size=min(BATCH, len(x)),
        learning_rate_init=RATE,
        max_iter=epochs,
        n_iter_no_change=epochs,
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(x, y.ravel())
    return lambda x: model.predict(x)[:, None]


def fit_line(x, y):
    return np.polynomial.Polynomial.fit(x.ravel(), y.ravel(), deg=1)


def epochs_for(x):
    return int(np.ceil(STEPS / np.ceil(len(x) / BATCH)))


def standardised(fit, x, y):
    """Fits at zero mean and unit variance, as networks need, and predicts in the data's units."""
    x_mean, x_scale, y_mean, y_scale = x.mean(), x.std(), y.mean(), y.std() or 1
    predict = fit((x - x_mean) / x_scale, (y - y_mean) / y_scale)
    return lambda x: y_mean + y_scale * predict((x - x_mean) / x_scale)


def main(argv=None):
    parser = command_line(__doc__, data="a CSV file of two columns, such as rooms and price")
    arguments = parser.parse_args(argv)
    if arguments.data:
        x, y, names = read_two_columns(arguments.data)
        labels = {"xlabel": names[0], "ylabel": names[1], "title": arguments.data.name}
    else:
        table = load_diabetes(scaled=False)
        x, y = table.data[:, table.feature_names.index("bmi")], table.target
        labels = {"xlabel": "body mass index", "ylabel": "progress of diabetes after a year"}
    if len(x) < 5:
        parser.error(f"{len(x)} rows are too few to hold some out. Give at least 5.")
    x_train, x_test, y_train, y_test = train_test_split(x[:, None], y[:, None], random_state=0)
    if np.ptp(x_train) == 0:
        parser.error("the first column hardly ever changes, so it predicts nothing.")

    tg.manual_seed(0)
    labels = {role: text.replace("$", r"\$") for role, text in labels.items()}  # $ starts maths
    axes = plt.figure(figsize=(7, 4.5)).add_subplot(**labels)
    axes.plot(x_train, y_train, ".", color="0.75", label="training")
    axes.plot(x_test, y_test, ".", color="0.3", label="held out")
    grid = np.linspace(x.min(), x.max(), 200)[:, None]
    fits = {"tinygrad_edu MLP": fit_mlp, "MLPRegressor": fit_scikit_learn, "line": fit_line}
    errors = {}
    for name, fit in fits.items():
        predict = standardised(fit, x_train, y_train)
        errors[name] = np.mean((predict(x_test) - y_test) ** 2)
        axes.plot(grid, predict(grid), linewidth=2, label=name)
    print(f"Mean squared error on {len(x_test)} rows held out of {len(x)}")
    for name, error in errors.items():
        print(f"  {name:18}{error:.4g}")
    axes.legend()
    show(arguments.save)
    return errors


if __name__ == "__main__":
    main()
