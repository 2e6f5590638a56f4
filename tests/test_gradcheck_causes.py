"""What gradcheck says of a fault: its words, the op to blame, and the causes it must not name."""

import copy
import importlib

import numpy as np
import pytest
from scoreboard import our_report
from scoreboard_awkward import AWKWARD
from scoreboard_bugs import BUGS
from test_gradcheck import causes, check, formula, normal

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.op import elementwise

REMEDIES = {
    "dense: sign of dW": "W has its sign flipped. Negate it",
    "dense: divides by m": "5× too small; 5 is the length of axis 1 of the output: does backward",
    "cross-entropy: no 1/m": "5× too large; 5 is the length of axis 0 of z: a missing 1/m?",
    "dense: 0.1% off": "0.100% too large",
    "dropout: not scaled": "Divide it by 1 - p",
    "attention: no 1/√d": "that is √6",
    "dense: dW transposed": "Return its transpose, .T",
    "square dense: W for W.T": "computed with W transposed",
    "dense: no keepdims": "sum with keepdims=True",
    "dense: db not summed": "not summed. Sum it with axis=1, keepdims=True",
    "dense: db along axis 0": "wrong axis. Sum with axis=1, keepdims=True",
    "dense: dW and db swapped": "in the place of that of b: they are swapped",
    "embedding: grad[index] += dout": "np.add.at(grad, index, dout)",
    "leaky ReLU: no slope": "only where x is negative: there it is 0",
    "embedding: row 0 skipped": "only in table[0, :]",
    "convolution: last column lost": "only in x[:, :, :, 4]",
    "dense: skips last example": "the output's last slice along axis 1",
    "leaky ReLU: no dout": "ignores the upstream gradient",
    "layer norm: dbeta never filled": "zero throughout",
    "dense: db is None": "None or missing",
    "|x| as 0/0": "NaN or inf at 4 of 12 elements",
    "leaky ReLU: writes to x": "forward changes x in place",
    "leaky ReLU: writes to dout": "backward changes dout in place",
    "batch norm: no mean term": "the same all along axis 0",
    "skip connection forgotten": "adding dout makes it right",
    "LSTM cell: no tanh slope": "a term that is missing or wrong",
}


@pytest.mark.parametrize("title", REMEDIES)
def test_the_sentence_says_what_to_change(title):
    report = our_report(BUGS[title][0], seed=0)
    assert any(REMEDIES[title] in finding.message for finding in report.findings), report


def test_the_worst_element_and_its_two_values():
    cost = tg.custom_op(lambda x: ((x**2).sum(), x), lambda dout, x: dout * x)
    [row] = check(cost, np.array([[1.0, 2], [7, 3]])).rows
    assert (row.worst, row.claimed, row.measured) == ((1, 0), 7, pytest.approx(14))


def test_a_wrong_border():
    inner = np.pad(np.ones((3, 4)), 1)
    [finding] = check(formula(np.sin, lambda x: np.cos(x) * inner), normal(5, 6)).findings
    assert "on the border, at the first and last index of axes (0, 1)" in finding.message


def test_inputs_with_one_fault_share_a_sentence():
    op = tg.custom_op(lambda x, y: (x + y, None), lambda dout, _: (-dout, -dout))
    text = " ".join(str(check(op, normal(3), normal(3))).split())
    assert text.count("sign flipped") == 1 and "The same holds for y" in text


def test_a_backward_that_raises_is_shown_with_its_line():
    def backward(dout, W):
        return W @ dout

    [finding] = check(tg.custom_op(lambda x: (x[:2], np.eye(3)), backward), normal(3)).findings
    assert finding.cause == "error" and "return W @ dout" in finding.message


# Causes that it must not invent


@pytest.mark.parametrize("seed", range(20))
def test_an_error_with_no_pattern_gets_no_story(seed):
    shape = [(1,), (2,), (6,), (2, 2), (3, 4)][seed % 5]
    op = formula(np.sin, lambda x: np.cos(x) + np.sin(1e3 * x))
    assert causes(check(op, normal(*shape, seed=seed), seed=seed)) == ["term"]


@pytest.mark.parametrize("seed", range(8))
def test_repeated_values_are_not_taken_for_misplaced_ones(seed):
    y = np.array([1, -1] * 8)
    hinge = tg.custom_op(
        lambda s: (np.maximum(0, 1 - y * s).sum(), s), lambda dout, s: -dout * y * (y * s < 0)
    )
    assert causes(check(hinge, normal(16, seed=seed), seed=seed)) in (["term"], ["region"])


@pytest.mark.parametrize(
    "title", ["batch norm, mean 1e6", "sin at 1e8", "sqrt at 0", "eigenvalues that repeat"]
)
@pytest.mark.parametrize("seed", range(2))
def test_a_plain_mistake_is_named_at_an_awkward_point(title, seed):
    forward, backward, inputs = AWKWARD[title](np.random.default_rng(seed))
    doubled = tg.custom_op(forward, lambda dout, cache: backward(2 * dout, cache))
    assert set(causes(check(doubled, *inputs, seed=seed))) == {"factor"}


def test_one_wrong_element_beside_missing_data():
    x = normal(12)
    x[3] = np.nan
    op = formula(np.nan_to_num, lambda x: ~np.isnan(x) * (1 + (np.arange(12) == 5)))
    assert check(op, x).rows[0].worst == (5,)


def test_a_shuffled_matrix_is_not_taken_for_a_wrong_sum():
    op = tg.custom_op(lambda x: (x.T, None), lambda dout, _: dout.ravel())
    assert causes(check(op, normal(3, 4))) == ["shape"]


def test_the_3_of_a_cube_is_not_taken_for_a_length():
    assert "length" not in str(check(formula(lambda x: x**3, np.square), normal(3)))


def test_gradients_spoilt_by_a_side_effect_get_no_cause_of_their_own():
    def backward(dout, cache):
        W, x = cache
        W -= 0.1 * dout @ x.T
        return dout @ x.T, W.T @ dout

    op = tg.custom_op(lambda W, x: (W @ x, (W, x)), backward)
    assert causes(check(op, normal(3, 4), normal(4, 5))) == ["mutation"]


# In a graph


class Apply(nn.Module):
    def __init__(self, op):
        super().__init__()
        self.op = op

    def forward(self, x):
        return self.op(x)


@pytest.mark.parametrize(
    ("backward", "cause"),
    [
        (lambda dout, x: -dout * np.cos(x), "sign"),
        (lambda dout, x: (dout * np.cos(x)).T, "transposed"),
        (lambda dout, x: None, "none"),
        (lambda dout, x: dout * np.cos(x) * np.nan, "nan"),
    ],
)
def test_the_custom_op_at_fault_is_found_in_a_model(backward, cause):
    good = formula(np.tanh, lambda x: np.cosh(x) ** -2)
    bad = tg.custom_op(lambda x: (np.sin(x), x), backward, "sine")
    blocks = [(nn.Linear(4, 4), nn.LayerNorm(4), Apply(op)) for op in (good, bad, good)]
    [finding] = check(nn.Sequential(*sum(blocks, ())), normal(5, 4)).findings
    assert (finding.op, finding.input, finding.cause) == ("sine", "x", cause)


def test_the_one_call_that_shows_the_fault_is_named():
    size = formula(np.abs, np.ones_like)
    [finding] = check(lambda x: size(size(x * x) - 1), normal(12)).findings
    assert "(call 2 of 2)" in finding.message and "x is negative" in finding.message


def test_an_op_with_a_wrong_rule_is_named():
    cube = elementwise("cube", lambda x: x**3, lambda g, out, x: g * x * x)
    [finding] = check(lambda x: tg.tanh(cube(x)), normal(5)).findings
    assert (finding.op, finding.cause) == ("cube", "factor")


def test_a_layer_that_keeps_its_cache_on_itself_and_is_used_twice():
    kept = {}
    op = tg.custom_op(lambda x: (x * x, kept.update(x=x)), lambda dout, _: 2 * dout * kept["x"])
    assert tg.gradcheck(op, normal(3)).ok
    assert causes(check(lambda x: op(op(x)), normal(3))) == ["state"]


def without_a_graph(x):
    with tg.no_grad():
        return x.std()


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: x * x.detach(), ".detach() in test_gradcheck_causes.py"),
        (lambda x: x - x.mean().item(), ".item() in test_gradcheck_causes.py"),
        (lambda x: np.sin(x.numpy()), ".numpy() in test_gradcheck_causes.py"),
        (lambda x: x / without_a_graph(x), "no_grad"),
    ],
)
def test_a_cut_path(f, words):
    [finding] = check(f, normal(4)).findings
    assert finding.cause == "detached" and words in finding.message


def test_a_hook_that_changes_a_gradient():
    def f(x):
        y = tg.sin(x)
        y.register_hook(lambda g: 2 * g)
        y.sum().item()  # only looked at, so this cuts no path
        return y * y

    assert causes(check(f, normal(3))) == ["hook"]


def test_a_cut_path_before_a_loss_that_looks_back_at_its_sigmoid():
    def f(x):
        return nn.functional.binary_cross_entropy(tg.sigmoid(x * x.detach()), np.ones(3))

    assert causes(check(f, normal(3))) == ["detached"]


def test_kinks_that_cancel():
    assert causes(check(lambda x: tg.relu(x) - tg.relu(-x), np.zeros(3))) == ["kink"]


def test_a_tensor_function_that_writes_to_its_input():
    def f(x):
        x *= 2
        return x

    assert causes(check(f, normal(3))) == ["mutation"]


def test_the_example_is_told_each_of_its_mistakes(capsys):
    costs = importlib.import_module("11_custom_layer").main([])
    text = " ".join(capsys.readouterr().out.split())
    for words in "divide by m", "Sum with axis=1", "the outputs that are negative":
        assert words in text
    assert costs[-1] < costs[0] / 100


def test_inputs_of_all_zeros_or_all_ones_hide_nothing():
    scale = tg.custom_op(lambda x, w: (x * w, x), lambda dout, x: (dout, (dout * x).sum(0)))
    [finding] = check(scale, normal(3, 4), np.ones(4)).findings
    assert finding.input == "x" and "lacks a factor of w" in finding.message
    assert causes(check(formula(np.square, lambda x: 3 * x), np.zeros(4))) == ["factor"]


def test_a_python_float_or_integers_are_checked_if_backward_gives_them_a_gradient():
    def scaled(backward):
        return tg.custom_op(
            lambda x, k: (x * k, (x, k)), lambda dout, cache: backward(dout, *cache)
        )

    flipped = scaled(lambda dout, x, k: (dout * k, -(dout * x).sum()))
    assert causes(check(flipped, normal(4), 1.5)) == ["sign"]
    flipped = scaled(lambda dout, x, k: (dout * k, -dout * x))
    assert causes(check(flipped, normal(4), np.arange(2, 6))) == ["sign"]
    for placeholder in None, 0:
        assert check(scaled(lambda dout, x, k, g=placeholder: (dout * k, g)), normal(4), 1.5).ok


def relu_layer(gradients):
    """The first example lands on the kink, as one does behind a layer of dead units."""

    def cost(W, b, X):
        return np.maximum(W @ X + b, 0).mean(axis=1).sum()

    def gradient(W, b, X):
        return gradients(1.0 * (W @ X + b > 0), X)

    X = normal(5, 7) * (np.arange(7) > 0)
    return str(check(cost, normal(4, 5, seed=1), np.zeros((4, 1)), X, gradient=gradient))


def test_a_wrong_axis_is_named_at_a_kink():
    report = relu_layer(lambda dZ, X: (dZ @ X.T / 7, dZ.sum(axis=0, keepdims=True) / 7))
    assert "summed along the wrong axis" in " ".join(report.split())


def test_dividing_by_the_wrong_length():
    report = relu_layer(lambda dZ, X: (dZ @ X.T / len(X), dZ.mean(axis=1, keepdims=True)))
    assert "divide by the length of axis 1 of W, where m is 7" in " ".join(report.split())


def test_a_deep_model_of_copied_layers_has_one_fault_and_a_short_check(monkeypatch):
    class Layer(nn.Linear):
        def __init__(self):
            super().__init__(3, 3)
            self.activation = formula(np.tanh, lambda x: 1 - np.tanh(x))

        def forward(self, x):
            return x + self.activation(super().forward(x))

    monkeypatch.setattr("tinygrad_edu.checking.outcomes.PATIENCE", 0)
    layer = Layer()
    report = check(nn.Sequential(*(copy.deepcopy(layer) for _ in range(12))), normal(2, 3))
    assert len(report.findings) == 1 and "call 1 of 12" in report.findings[0].message
    assert [row.verdict for row in report.rows] == ["unjudged"] * 21 + ["wrong"] * 4


@pytest.mark.parametrize("seed", range(6))
def test_rounding_between_ops_that_are_right_is_no_fault(seed):
    x = 30 * normal(3, seed=seed)
    assert check(lambda x: tg.sin(tg.exp(20 * tg.tanh(x))), x, seed=seed).verdict != "wrong"
    x = np.array([8.22433061, 14.94301741])
    assert check(lambda x: tg.softplus(tg.sigmoid(x)).var(), x, seed=seed).verdict != "wrong"
    assert check(lambda x, y: (tg.sin(x) + y).sum(), 1e8 * x[:1], 1e8 * x, seed=seed).ok
