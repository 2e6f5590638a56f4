"""What gradcheck takes, what it passes and fails, what it returns, and what it leaves alone."""

import pickle
import random
from xml.etree import ElementTree

import handwritten_net as net
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal
from random_graphs import graphs

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.op import elementwise


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def check(*arguments, **options):
    return tg.gradcheck(*arguments, raise_on_failure=False, **options)


def formula(function, slope):
    return tg.custom_op(lambda x: (function(x), x), lambda dout, x: dout * slope(x))


def names(report):
    return [row.name for row in report.rows]


def causes(report):
    return [finding.cause for finding in report.findings]


# What it takes


def test_several_outputs_and_integers_that_it_leaves_alone():
    def f(x, index, times):
        assert index.dtype.kind == "i" and times == 2
        return x[index] * times, x.argmax(), {"total": x.sum()}

    report = tg.gradcheck(f, tg.Tensor(normal(4)), np.array([0, 0, 2]), 2)
    assert report.ok and report.difference < 1e-9
    assert names(report) == ["x"]


@pytest.mark.parametrize("position", [0, 1])
def test_each_output_counts(position):
    def f(x):
        outputs = [x * x, tg.sin(x)]
        outputs[position] = outputs[position].detach()
        return outputs

    assert not check(f, normal(3)).ok


def test_lists_dicts_and_numbers():
    assert names(tg.gradcheck(lambda x: x * x, [1.0, 2])) == ["x"]
    assert names(tg.gradcheck(lambda x, y: x * y, 1.0, 2.0)) == ["x", "y"]
    report = tg.gradcheck(lambda p, v: p["w"] * v[0] * v[1], {"w": normal(2)}, [normal(2)] * 2)
    assert names(report) == ["w", "v[0]", "v[1]"]


def test_requires_grad_chooses_among_tensors():
    x, y = tg.Tensor(normal(3), requires_grad=True), tg.Tensor(normal(3))
    assert names(tg.gradcheck(lambda x, y: x * y.detach(), x, y)) == ["x"]


def test_a_modules_parameters_go_by_name_and_frozen_ones_are_left_out():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    model[0].bias.requires_grad = False
    assert names(tg.gradcheck(model, normal(5, 3)))[1:] == ["0.weight", "2.weight", "2.bias"]


def test_a_closure_over_a_model_checks_the_parameters_that_it_uses():
    model, x = nn.Linear(3, 2), normal(5, 3)
    assert names(tg.gradcheck(lambda: (model(x) ** 2).mean())) == ["model.weight", "model.bias"]


def test_it_works_under_no_grad():
    with tg.no_grad():
        assert tg.gradcheck(tg.tanh, normal(3)).ok


def test_second_order():
    assert tg.gradcheck(lambda x, w: tg.tanh(x @ w), normal(3, 2), normal(2), order=2).ok
    double = elementwise("double", lambda x: 2 * x, lambda g, out, x: 3 * g)
    square = elementwise("square", np.square, lambda g, out, x: g * double(x))
    assert tg.gradcheck(square, normal(4)).ok
    [finding] = check(square, normal(4), order=2).findings
    assert finding.op == "double" and finding.message.startswith("At order 2")
    with pytest.raises(NotImplementedError, match="no second derivative"):
        tg.gradcheck(formula(np.sin, np.cos), normal(3), order=2)


@pytest.mark.parametrize(
    ("f", "options", "error", "words"),
    [
        (tg.Tensor(1.0), {}, TypeError, r"gradcheck\(f, x\)"),
        (tg.exp, {"order": 3}, ValueError, "order must be"),
        (np.sum, {"gradient": np.ones(3)}, TypeError, "must be a function"),
        (np.sum, {"gradient": lambda x: {"dW": x}}, ValueError, "no gradient for any"),
        (np.sin, {"gradient": np.cos}, TypeError, "as one number"),
        (tg.custom_op(np.sin, np.cos), {}, TypeError, r"\(out, cache\)"),
    ],
)
def test_bad_arguments(f, options, error, words):
    with pytest.raises(error, match=words):
        tg.gradcheck(f, normal(3), **options)


# No false alarms. The scoreboard has more, as custom ops.

AWKWARD = {
    "float32": (nn.LSTM(3, 4).astype(np.float32), normal(5, 2, 3).astype(np.float32)),
    "relu at 0": (tg.relu, np.array([-1.0, 0, 0, 2])),
    "ties in max": (lambda x: x.max(axis=1), np.array([[1.0, 1, 0], [2, 2, 2]])),
    "our dropout": (nn.Dropout(0.5), normal(4, 5)),
    "np.random": (lambda x: x * (np.random.rand(20) > 0.5), normal(20)),
    "random": (lambda x: x * random.random(), normal(2)),
    "size 1e8": (lambda x: x @ x.T, 1e8 * normal(3, 4)),
    "size 1e-6": (lambda x: x / tg.linalg.norm(x), 1e-6 * normal(5)),
    "log at 1e-7": (tg.log, np.array([1e-7, 1.0])),
    "zero gradient": (lambda x: tg.softmax(x).sum(), normal(5)),
    "bias before batch norm": (nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)), normal(6, 3)),
}


@pytest.mark.parametrize("title", AWKWARD)
def test_no_false_alarm(title):
    for seed in range(3):
        report = tg.gradcheck(*AWKWARD[title], seed=seed)
        assert {(row.verdict, row.unjudged) for row in report.rows} == {("ok", 0)}


@given(graphs())
def test_no_false_alarm_on_random_graphs(graph):
    f, inputs = graph
    assert tg.gradcheck(f, *inputs).ok


def test_labels_in_floats_need_no_gradient():
    loss = tg.custom_op(lambda p, y: (y * np.log(p), y / p), lambda dout, c: (dout * c, None))
    report = tg.gradcheck(loss, np.full((3, 3), 0.3), np.eye(3))
    assert [row.verdict for row in report.rows] == ["ok", "unjudged"]


# No false passes


@pytest.mark.parametrize("seed", range(5))
def test_no_false_pass(seed):
    x = normal(6, seed=seed)
    tiny = formula(lambda x: 1e-7 * x, lambda x: 0)
    one_tiny = formula(lambda x: x * [1e-7, 1, 1, 1, 1, 1], lambda x: [2e-7, 1, 1, 1, 1, 1])
    slightly_off = formula(np.sin, lambda x: 1.001 * np.cos(x))
    hidden_by_ones = tg.custom_op(lambda x: (x[::-1], None), lambda dout, _: dout)
    for op in tiny, one_tiny, slightly_off, hidden_by_ones:
        assert check(op, x, seed=seed).verdict == "wrong"


@pytest.mark.parametrize("seed", range(3))
def test_one_element_in_ten_thousand_that_is_off_by_a_thousandth(seed):
    error = np.ones((100, 100))
    error[37, 11 + seed] = 1.001
    report = check(formula(np.exp, lambda x: np.exp(x) * error), normal(100, 100), seed=seed)
    assert report.rows[0].worst == (37, 11 + seed)


def test_a_kink_does_not_hide_a_fault():
    assert not check(formula(np.abs, lambda x: 2 * np.sign(x)), np.array([0.0, 0, 1])).ok
    assert not check(formula(lambda x: np.maximum(x, 0), lambda x: 2.0 * (x > 0)), np.zeros(8)).ok


def test_a_right_gradient_takes_few_calls_however_large_it_is(monkeypatch):
    op, calls = formula(np.sin, np.cos), iter(range(10**6))
    monkeypatch.setattr(op, "forward", lambda x: (np.sin(x), x, next(calls))[:2])
    assert tg.gradcheck(op, normal(200, 200)).ok
    assert next(calls) < 100


# What it cannot judge


def test_elements_outside_the_domain_are_unjudged():
    report = tg.gradcheck(tg.log, np.array([-1.0, 2, 3]))
    assert report.rows[0].unjudged == 1
    assert "1 element(s) could not be judged" in str(report)


@pytest.mark.parametrize(
    ("f", "x", "words"),
    [
        (lambda x: 2 * x, np.arange(3), "convert it with np.asarray"),
        (lambda x: x.argmax(), normal(3), "returns no floating-point"),
        (tg.log, -np.ones(3), "NaN or inf throughout"),
        (tg.exp, np.zeros(0), "nothing to check"),
        (lambda x: x * np.random.default_rng().random(), normal(3), "unseeded generator"),
        (lambda x: tg.sin(1e20 * x), normal(3), "No slope could be measured"),
    ],
)
def test_with_nothing_judged_it_is_not_ok(f, x, words):
    with pytest.raises(AssertionError) as caught:
        tg.gradcheck(f, x)
    assert caught.value.report.verdict == "unjudged" and not caught.value.report.ok
    assert words in caught.value.report.findings[0].message


# The report


def test_the_error_carries_the_report():
    with pytest.raises(AssertionError, match="sign flipped") as caught:
        tg.gradcheck(formula(np.cos, np.sin), normal(3))
    assert pickle.loads(pickle.dumps(caught.value)).report.difference == pytest.approx(1)
    assert not caught.value.report


def test_the_table_for_jupyter_keeps_names_as_text():
    report = check(lambda p: p["<b>&"] * p["<b>&"].detach(), {"<b>&": normal(3)})
    page = ElementTree.fromstring(report._repr_html_())
    assert [cell.text for cell in page.findall("table/tr")[1]][:4:3] == ["<b>&", "wrong"]
    assert page.find("p").text == report.findings[0].message


def test_a_long_table_is_cut_short():
    arrays = [normal(1, seed=i) for i in range(40)]
    assert len(str(tg.gradcheck(sum, arrays)).splitlines()) == 3
    assert len(str(check(lambda xs: sum(xs).detach(), arrays)).splitlines()) < 30


def test_it_is_deterministic():
    op = formula(np.sin, lambda x: np.cos(x) ** 2)
    reports = []
    for _ in range(2):
        np.random.rand(), tg.randn(1)
        reports.append(str(check(lambda x: nn.functional.dropout(op(x), 0.5), normal(30))))
    assert reports[0] == reports[1]


# What it leaves alone


@pytest.mark.parametrize("fails", [False, True])
def test_it_leaves_a_model_and_the_generators_as_they_were(fails):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5)).astype(np.float32)
    x = tg.Tensor(normal(6, 3), requires_grad=True, dtype=np.float32)
    model(x).sum().backward()
    pending, seen = (x * x).sum(), []
    x.register_hook(seen.append)

    def state():
        tensors = [x, x.grad, *model.state_dict().values(), *(p.grad for p in model.parameters())]
        return [(t.dtype, t.numpy().tobytes()) for t in tensors]

    def draws():
        return tg.randn(1).item(), np.random.rand(), random.random()

    def reseed():
        tg.manual_seed(5), np.random.seed(5), random.seed(5)

    reseed()
    before, expected, old = state(), draws(), x.grad.numpy()
    reseed()
    report = check(lambda x: model(x) * (x.detach() if fails else x).sum(), x)
    assert report.ok != fails
    assert (state(), draws(), seen) == (before, expected, [])
    pending.backward()
    assert_array_equal(x.grad.numpy(), old + 2 * x.numpy())


def test_it_holds_a_handwritten_layers_state_still_and_puts_it_back():
    class Layer:
        def __init__(self):
            self.mean, self.steps, self.rng = np.zeros(3), 0, np.random.default_rng(1)

        def forward(self, x):
            self.steps += 1
            scale = self.rng.random(3) / self.steps
            out = (x - self.mean) * scale
            self.mean += x.mean(0)
            return out, scale

    layer = Layer()
    assert tg.gradcheck(tg.custom_op(layer.forward, np.multiply), normal(4, 3)).ok
    assert (layer.steps, layer.mean.any()) == (0, False)
    assert layer.rng.random() == Layer().rng.random()


def test_inputs_survive_a_function_that_writes_to_them_and_then_raises():
    def f(x, counts):
        counts += 1
        x *= 2
        raise KeyError

    x, counts = tg.Tensor([1.0, 2.0]), np.zeros(2, int)
    with pytest.raises(KeyError):
        tg.gradcheck(f, x, counts)
    assert (x.tolist(), x.requires_grad, counts.tolist()) == ([1, 2], False, [0, 0])


# Plain NumPy


def test_the_courses_exercise():
    draw = np.random.RandomState(1).randn
    X, Y = draw(4, 3), np.array([[1, 1, 0]])
    shapes = {"W1": (5, 4), "b1": (5, 1), "W2": (3, 5), "b2": (3, 1), "W3": (1, 3), "b3": (1, 1)}
    parameters = {name: draw(*shape) for name, shape in shapes.items()}

    def backward(*inputs):
        grads = net.backward(*inputs)
        return grads | {"dW2": 2 * grads["dW2"], "db1": 4 * grads["db1"]}

    assert tg.gradcheck(net.cost, parameters, X, Y, gradient=net.backward).difference < 2e-7
    report = check(net.cost, parameters, X, Y, gradient=backward)
    assert report.difference == pytest.approx(0.285093, abs=5e-7)
    b1, W2 = (finding.message for finding in report.findings)
    assert "of b1 is 4× too large" in b1 and "of W2 is 2× too large" in W2
    assert "1/m" not in b1  # m is 3; that X has 4 rows is chance


@pytest.mark.parametrize(
    ("sum_bias", "m", "cause", "words"),
    [
        (lambda dZ: dZ.sum(axis=0, keepdims=True), 7, "axis", "Sum with axis=1, keepdims=True"),
        (lambda dZ: dZ.sum(axis=0)[:, None], 5, "axis", "Sum with axis=1, keepdims=True"),
        (np.sum, 7, "axis", "summed along all axes. Sum with axis=1"),
        (lambda dZ: dZ.sum(axis=1), 7, "shape", "keepdims=True"),
        (lambda dZ: dZ.mean(axis=1, keepdims=True), 7, "factor", "7 is the length of axis 1 of X"),
    ],
)
def test_a_learners_wrong_db(sum_bias, m, cause, words):
    parameters = net.initialize([4, 5, 3, 1], np.random.default_rng(0))
    X, Y = normal(4, m, seed=1), 1.0 * (normal(1, m) > 0)
    report = check(net.cost, parameters, X, Y, gradient=lambda *a: net.backward(*a, sum_bias))
    assert {finding.input[0] for finding in report.findings} == {"b"}
    assert report.findings[0].cause == cause and words in report.findings[0].message


@pytest.mark.parametrize("pack", [lambda dw, db: (dw, db), lambda dw, db: {"dw": dw, "db": db}])
def test_whatever_gets_a_gradient_is_checked_even_an_integer_zero(pack):
    def cost(w, b, X, power):
        return np.sum((w @ X + b) ** range(9)[power])

    def gradient(w, b, X, power):
        return pack(2 * X @ (w @ X + b), np.sum(w @ X + b))

    report = check(cost, np.array([1, 2]), 0, normal(2, 5), 2, gradient=gradient)
    verdicts = {row.name: row.verdict for row in report.rows}
    assert verdicts == {"w": "ok", "b": "wrong", "X": "unjudged"}


def test_gradients_in_lists_and_one_that_is_left_out():
    def cost(Ws, x):
        return (Ws[0] * Ws[1] * x).sum()

    inputs = [normal(3), normal(3, seed=1)], normal(3, seed=2)
    assert tg.gradcheck(cost, *inputs, gradient=lambda Ws, x: [Ws[1] * x, Ws[0] * x]).ok
    assert tg.gradcheck(cost, *inputs, gradient=lambda Ws, x: ([Ws[1] * x, Ws[0] * x], None)).ok
    assert causes(check(cost, *inputs, gradient=lambda Ws, x: [Ws[1] * x])) == ["none"]


def test_a_cost_and_its_gradient_draw_the_same_dropout_mask():
    def cost(w):
        return (w * w * (np.random.rand(20) > 0.5)).sum()

    assert tg.gradcheck(cost, normal(20), gradient=lambda w: 2 * w * (np.random.rand(20) > 0.5)).ok
