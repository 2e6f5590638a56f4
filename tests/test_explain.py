"""The equations that `explain` prints, the names in them, and its limits."""

import gc
import inspect
import re
import weakref

import numpy as np
import pytest
from explained_models import MODELS, cross_entropy, data, deep, labels, m, rnn, sigmoid, weights

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.equations import Formulas, cancelling, explanation
from tinygrad_edu.equations.terms import Term
from tinygrad_edu.nn import functional as F
from tinygrad_edu.program import program_of

TWO_LAYERS = [
    "dZ2 = A2 − Y",
    "dW2 = (1/m) dZ2 A1ᵀ",
    "db2 = (1/m) sum(dZ2, axis=1)",
    "dZ1 = (W2ᵀ dZ2) ⊙ (1 − A1²)",
    "dW1 = (1/m) dZ1 Xᵀ",
    "db1 = (1/m) sum(dZ1, axis=1)",
]


def backward_lines(explained):
    lines = str(explained).partition("\nBackward\n")[2].splitlines()
    return [line for line in lines if re.match(r"[dT]\S* = ", line)]


def after_backward(_cost, **options):
    _cost.backward(np.ones(_cost.shape))
    return tg.explain(_cost, **options)


@pytest.mark.parametrize("explain", [tg.explain, after_backward])
@pytest.mark.parametrize("model", MODELS)
def test_models_read_as_if_written_by_hand(model, explain):
    assert backward_lines(model(explain)) == inspect.getdoc(model).splitlines()


LOSSES = {
    "sum / m": lambda A, Y, m: -np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A)) / m,
    "mean": lambda A, Y, m: -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A)),
    "inner signs": lambda A, Y, m: 1 / m * (-np.log(1 - A) * (1 - Y) - np.log(A) * Y).sum(),
    "each / m": lambda A, Y, m: -np.sum((Y * np.log(A) + (1 - Y) * np.log(1 - A)) / m),
    "dot": lambda A, Y, m: -(np.dot(Y, np.log(A).T) + np.dot(1 - Y, np.log(1 - A).T)) / m,
    "functional": lambda A, Y, m: F.binary_cross_entropy(A, Y),
}


def two_layers(explain, loss="sum / m", m=m, width=4, kind=np.asarray, output=tg.sigmoid):
    X, Y = kind(data(width, m)), kind(np.arange(m).reshape(1, m) % 2)
    W1, b1, W2, b2 = weights(4, width), weights(4, 1), weights(1, 4), weights(1, 1)
    cost = LOSSES[loss](output(W2 @ np.tanh(W1 @ X + b1) + b2), Y, m)
    return explain(cost)


@pytest.mark.parametrize("kind", [np.asarray, tg.Tensor])
@pytest.mark.parametrize("output", [tg.sigmoid, sigmoid])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_two_layer_net_however_it_is_written(loss, output, kind):
    explained = two_layers(after_backward, loss, kind=kind, output=output)
    assert backward_lines(explained) == TWO_LAYERS


def test_the_whole_page():
    assert str(two_layers(tg.explain)).splitlines() == [
        "Inputs      X (4, 12)   Y (1, 12)",
        "Parameters  W1 (4, 4)   b1 (4, 1)   W2 (1, 4)   b2 (1, 1)",
        "",
        "Forward",
        "Z1 = W1 X + b1                                           (4, 12)",
        "A1 = tanh(Z1)                                            (4, 12)",
        "Z2 = W2 A1 + b2                                          (1, 12)",
        "A2 = σ(Z2)                                               (1, 12)",
        "cost = −(1/m) sum(Y ⊙ log(A2) + (1 − Y) ⊙ log(1 − A2))",
        "",
        "Backward",
        "m = 12 examples. dZ2 and dZ1 are per example (m times their .grad); "
        "the others equal .grad.",
        *TWO_LAYERS,
    ]


@pytest.mark.parametrize(("examples", "width"), [(4, 4), (2, 2), (3, 3), (100, 10)])
def test_a_batch_may_be_as_large_as_a_layer(examples, width):
    explained = two_layers(tg.explain, "mean", examples, width)
    assert f"m = {examples} examples" in str(explained)
    assert backward_lines(explained) == TWO_LAYERS


@pytest.mark.parametrize("loss", LOSSES)
def test_a_batch_of_one(loss):
    plain = [re.sub(r"\(1/m\) |sum\(|, axis=1\)", "", line) for line in TWO_LAYERS]
    assert backward_lines(two_layers(tg.explain, loss, m=1)) == plain


@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
def test_time_steps_are_not_taken_for_examples(layer):
    states, _ = layer(3, 5)(data(7, m, 3))
    assert "m = 12 examples" in str(tg.explain(F.mse_loss(states, data(7, m, 5))))


def test_outputs_are_not_taken_for_examples():
    x, y, W = data(1, 5), data(1, 5), weights(5, 5)
    assert "examples" not in str(tg.explain(np.mean((x @ W - y) ** 2)))


def test_without_per_example_the_gradients_are_as_in_grad():
    lines = backward_lines(two_layers(lambda _cost: tg.explain(_cost, per_example=False)))
    assert lines == ["dZ2 = (1/m) (A2 − Y)", *(x.replace("(1/m) ", "") for x in TWO_LAYERS[1:])]


@pytest.mark.parametrize("loss", ["mean", "functional"])
def test_every_step_keeps_dA(loss):
    lines = backward_lines(two_layers(lambda _cost: tg.explain(_cost, every_step=True), loss))
    assert {"dA2 = (A2 − Y) / (A2 ⊙ (1 − A2))", "dZ2 = A2 − Y", "dA1 = W2ᵀ dZ2"} <= set(lines)


@pytest.mark.parametrize(
    ("activation", "slope"),
    [
        (tg.sigmoid, "A1 ⊙ (1 − A1)"),
        (sigmoid, "A1 ⊙ (1 − A1)"),
        (lambda z: (np.exp(z) - np.exp(-z)) / (np.exp(z) + np.exp(-z)), "(1 − A1²)"),
        (lambda z: np.maximum(z, 0), "[Z1 > 0]"),
        (tg.leaky_relu, "where(Z1 > 0, 1, 0.01)"),
        (lambda z: np.where(z > 0, z, 0.1 * z), "where(Z1 > 0, 1, 0.1)"),
        (lambda z: np.maximum(z, 0.1 * z), "where(Z1 > 0.1 Z1, 1, 0.1)"),
        (tg.softplus, "σ(Z1)"),
        (np.sin, "cos(Z1)"),
    ],
)
def test_each_activation_gives_its_slope(activation, slope):
    assert f"dZ1 = (W2ᵀ dZ2) ⊙ {slope}" in backward_lines(deep(tg.explain, activation))


def test_a_small_number_is_never_rounded_away():
    p = weights(3)
    assert "min(max(p, 1e−7), 0.9999999)" in str(tg.explain(np.clip(p, 1e-7, 1 - 1e-7).sum()))


def test_a_frozen_layer_is_written_once():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    model[0].weight.requires_grad = model[0].bias.requires_grad = False
    X = tg.Tensor(data(m, 3))
    assert str(tg.explain(model(X).mean())).count("tanh") == 1


def test_an_empty_batch():
    X, w = np.zeros((0, 3)), weights(3)
    assert "dw = Xᵀ dz" in backward_lines(tg.explain(np.tanh(X @ w).sum()))


def test_a_mask_is_not_put_down_to_an_unrelated_array():
    w, other = weights(3), np.array([0.0, 2.5, 0.0])
    cost = np.where(np.array([True, False, True]), w, 0).sum()
    assert backward_lines(tg.explain(cost)) == ["dw = M"] and other.any()


def test_a_label_outranks_a_variable():
    x, w = tg.Tensor(data(3), name="pixels"), weights(3)
    hidden = np.tanh(w * x).named("H")
    assert backward_lines(tg.explain(hidden.sum())) == ["dz = 1 − H²", "dw = dz ⊙ pixels"]


def test_values_that_share_a_label_are_told_apart():
    _a, _b = (tg.Tensor(data(2), requires_grad=True, name="W") for _ in range(2))
    assert backward_lines(tg.explain(_a @ _b)) == ["dW1 = W2", "dW2 = W1"]


def test_two_models_are_told_apart_by_their_variables():
    encoder, decoder, X = nn.Sequential(nn.Linear(3, 2)), nn.Linear(2, 3), data(m, 3)
    names = [x.split()[0] for x in backward_lines(tg.explain(F.mse_loss(decoder(encoder(X)), X)))]
    assert {"dencoder.0.weight", "ddecoder.bias"} <= set(names)


def test_looking_for_names_runs_none_of_the_callers_code():
    class Touchy:
        def __getattr__(self, name):
            raise AssertionError(name)

        def __repr__(self):
            raise AssertionError("repr")

    w, table = weights(2), {Touchy(): Touchy(), "one": Touchy()}
    assert backward_lines(tg.explain(w @ w)) == ["dw = 2 w"] and table


def test_it_changes_nothing_and_shows_the_values_that_were_used():
    X, Y, w = data(3, m), labels(1, m), weights(1, 3)
    before, seen = w.numpy(), []
    w.register_hook(seen.append)
    cost = cross_entropy(tg.sigmoid(w @ X), Y)
    assert "Hooks are left out" in str(tg.explain(cost))
    assert w.grad is None and not seen
    cost.backward()
    w.data -= w.grad
    np.testing.assert_array_equal(tg.explain(cost).leaves["w"], before)


def test_an_old_graph_is_explained_without_its_arrays():
    X, Y, w = tg.Tensor(data(3, m)), tg.Tensor(labels(1, m)), weights(1, 3)
    costs = []
    for _ in range(2):
        costs.append(cross_entropy(tg.sigmoid(w @ X), Y) * np.array(2.0))
        costs[-1].backward()
    explained = tg.explain(costs[0])
    assert backward_lines(explained) == ["dZ = C (A − Y)", "dw = (1/m) dZ Xᵀ"]
    with pytest.raises(RuntimeError, match="arrays are gone"):
        _ = explained.leaves


def test_the_last_graph_may_be_collected_at_any_moment():
    w = weights(2)
    cost, threshold = w @ w, gc.get_threshold()
    try:
        for moment in range(90):
            gc.set_threshold(*threshold)
            cycle = [np.sin(w).sum()]
            cycle[0].backward()
            cycle.append(cycle)
            gc.collect(0)  # now only a collection of the next generation frees it
            del cycle
            gc.set_threshold(1 + moment % 3, moment // 3, 10**6)
            assert program_of(cost).exact
    finally:
        gc.set_threshold(*threshold)


def test_a_gradient_free_loop_keeps_no_history():
    x = tg.Tensor(1.0)
    first = weakref.ref(x._node)
    for _ in range(50):
        x = 1 - x
    assert first() is None


def test_a_long_sum_is_shown_by_its_ends():
    expected = "dWx = (1/m) (dZ30 X[29]ᵀ + dZ29 X[28]ᵀ + … + dZ1 X[0]ᵀ)"
    assert expected in backward_lines(rnn(tg.explain, steps=30))


@pytest.mark.parametrize(
    "model", [lambda n: deep(tg.explain, np.tanh, (*[3] * n, 1)), lambda n: rnn(tg.explain, n)]
)
def test_work_grows_in_step_with_depth(model, monkeypatch):
    made, build = [], Term.__init__

    def counted(self, *args, **options):
        build(self, *args, **options)
        made.append(1 + len(self.args))

    def work(n):
        made.clear()
        model(n)
        return sum(made), cancelling._cancelled.cache_info().misses

    monkeypatch.setattr(Term, "__init__", counted)
    (small, asked), (large, asked_in_all) = work(12), work(48)
    assert large < 4.4 * small
    assert asked_in_all == asked  # like layers cost SymPy nothing more


def test_a_hard_expression_is_left_unsimplified_but_right():
    x = y = weights(3)
    for _ in range(8):
        y = (y + x) ** 9 / (1 + (y - 2 * x) ** 8 + (y + x) ** 10) + x * np.exp(-y * y)
    explained, namespace = after_backward(y.sum()), {}
    exec(explained.source(), namespace)
    np.testing.assert_allclose(namespace["gradients"](x=x.numpy())["dx"], x.grad.numpy())
    assert len(str(explained)) < 20_000


def test_a_huge_graph_is_refused(monkeypatch):
    monkeypatch.setattr(explanation, "MOST_NODES", 30)
    with pytest.raises(ValueError, match=r"at most 30\. Fewer layers"):
        rnn(tg.explain, steps=10)


@pytest.mark.parametrize(
    ("cost", "error", "message"),
    [
        (0.5, TypeError, "without .item"),
        (tg.Tensor(1.0) * 2, ValueError, "requires_grad=True"),
        (tg.Tensor(1.0, requires_grad=True), ValueError, "it is an input"),
    ],
)
def test_what_has_no_backward_pass_is_refused(cost, error, message):
    with pytest.raises(error, match=message):
        tg.explain(cost)


def test_formulas_for_pictures_are_between_neighbours():
    def formulas(_cost):
        every = Formulas(_cost, per_example=True)
        some = every.between(filter(every.is_landmark, every.program.forward))
        return {some.backward(node) for node in some.program.forward}

    expected = {"dA2 = (A2 − Y) / (A2 ⊙ (1 − A2))", "dZ2 = dA2 ⊙ A2 ⊙ (1 − A2) = A2 − Y"}
    assert expected <= two_layers(formulas)
    x, w, b = tg.Tensor(2.0), weights(), weights()
    u = w * x
    v = u + b
    chain = Formulas(np.tanh(v))
    assert [chain.backward(t._node) for t in (u, w)] == ["du = dv", "dw = du x"]


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (lambda A: A / A.sum(1, keepdims=True), "A / sum(A, axis=1)"),
        (lambda A: A / A.sum(1), "A / sum(A, axis=1, keepdims=False)"),
        (lambda A: A / np.exp(A.max(1)), "A / exp(max(A, axis=1, keepdims=False))"),
        (lambda A: A - A.mean(0), "A − mean(A, axis=0)"),
        (lambda A: A.sum(0, keepdims=True).max(1), "max(sum(A, axis=0, keepdims=True), axis=1)"),
        (lambda A: A.sum(0, keepdims=True)[0], "sum(A, axis=0, keepdims=True)[0]"),
    ],
)
def test_keepdims_is_said_where_the_formula_would_be_misread(function, formula):
    A = tg.Tensor(np.arange(9.0).reshape(3, 3), requires_grad=True)
    B = function(A)
    assert Formulas(B.sum()).between([B._node]).forward(B._node) == f"B = {formula}"


def test_only_a_variance_is_called_var():
    x = weights(6, 5, 4)
    cost = nn.BatchNorm1d(4)(nn.LayerNorm(4)(x).mean(axis=1)).max()
    text = str(tg.explain(cost))
    assert len(re.findall(r"^var\d = mean\(Xc\d², ", text, re.M)) == text.count("\nvar") == 2
    assert len(re.findall(r"^Xc\d = \w+ − mu\d ", text, re.M)) == text.count("\nXc") == 2


def test_ones_are_not_one_minus_some_zeros_that_lie_about():
    w, unrelated = weights(3), np.zeros(3)
    assert "unrelated" not in str(tg.explain(np.tanh(w * np.ones(3)).sum()))
    assert not unrelated.any()


def test_slices_that_fill_an_axis_have_their_gradients_joined():
    Z = weights(2, 6)
    a, b, c = np.sin(Z[:, :2]), np.exp(Z[:, 2:4]), np.exp(Z[:, 4:])
    assert "dZ = concatenate(cos(Z[:, :2]), b, c, axis=1)" in str(tg.explain((a + b + c).sum()))
    assert "concatenate" not in str(tg.explain((a + c).sum()))
