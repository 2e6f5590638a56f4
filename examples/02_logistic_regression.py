"""Logistic regression: one neuron, in plain NumPy code, with its gradients checked by hand."""

import numpy as np
from common import accuracy, command_line, plot_costs, read_cats, show, tumours
from tqdm import trange

import tinygrad_edu as tg


def predict(w, b, X):
    z = np.dot(w.T, X) + b
    return 1 / (1 + np.exp(-z))


def main(arguments=None):
    parser = command_line(__doc__, data="the folder with train_ and test_catvnoncat.h5")
    args = parser.parse_args(arguments)
    (X, Y), (X_test, Y_test) = read_cats(args.data) if args.data else tumours()
    X, m = tg.Tensor(X), X.shape[1]  # a plain array would be copied into the graph at every step
    w = tg.zeros((len(X), 1), requires_grad=True)
    b = tg.zeros((), requires_grad=True)

    costs = []
    for _ in trange(2000, leave=False):
        A = predict(w, b, X)
        cost = -np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A)) / m
        w.grad = b.grad = None
        cost.backward()
        w.data -= 0.005 * w.grad
        b.data -= 0.005 * b.grad
        costs.append(cost.item())

    for step in 0, 100, 1900:
        print(f"cost {step}: {costs[step]:.6f}")
    print(f"train {accuracy(predict(w, b, X), Y):.3f}%")
    print(f"test {accuracy(predict(w, b, X_test), Y_test):.3f}%")
    print("dw = X (A − Y)ᵀ / m:", np.allclose(w.grad, X @ (A - Y).T / m))
    print("db = sum(A − Y) / m:", np.allclose(b.grad, np.sum(A - Y) / m))
    plot_costs(costs, "Logistic regression")
    show(args.save)


if __name__ == "__main__":
    main()
