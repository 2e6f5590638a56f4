"""NaN, inf and accidental broadcasts are reported where they begin, and only when they matter."""

import linecache
import warnings

import numpy as np
import pytest

import tinygrad_edu as tg


def variable(data, name=None):
    return tg.Tensor(data, requires_grad=True, name=name)


def warning_of(work):
    """The text of the only warning, and the line of code that it points at."""
    with pytest.warns(RuntimeWarning) as caught:
        work()
    [warning] = caught
    assert warning.filename == __file__
    return str(warning.message), linecache.getline(__file__, warning.lineno)


def test_a_zero_that_is_no_mask_is_nan_and_names_its_origin():
    x = variable(0.0, "x")
    text, _ = warning_of(lambda: tg.cos(tg.sqrt(x).named("root")).backward())
    assert np.isnan(x.grad.item())
    assert "gradient of x" in text and "derivative of sqrt, making root" in text


def test_overflow_by_hand_names_exp_the_line_and_sigmoid():
    x = variable(-800.0)
    y = 1 / (1 + np.exp(-x))
    text, line = warning_of(y.backward)
    assert "exp" in text and "tg.sigmoid" in text and "from 800" in text
    assert "np.exp(-x)" in line


def test_overflow_with_no_graph_warns_at_once_and_heeds_errstate():
    text, line = warning_of(lambda: tg.exp(tg.Tensor(800.0)))
    assert "overflow in exp" in text and "tg.exp(" in line
    with np.errstate(over="ignore"):
        assert tg.exp(tg.Tensor(800.0)).item() == np.inf


def test_the_origin_is_the_fault_that_was_selected():
    x = variable([-1.0, 0.0, 1.0])
    harmless = tg.sqrt(x)
    harmful = tg.log(x).named("L")
    cost = (tg.where(x > 0, harmless, 0) + 0 * harmful)[1:].reshape(2, 1).sum()
    text, line = warning_of(cost.backward)
    assert "log, making L, gave -inf at [1] from 0" in text and "harmful =" in line


def test_the_origin_is_found_through_writes_and_slices():
    x = variable([0.0, 1.0])
    out = tg.zeros((3, 2))
    out[0] = 1 / x
    out[1] = out[0] * 2
    out[2] = x
    text, _ = warning_of(out[1:].sum().backward)
    assert "divide" in text


def test_nan_in_the_data_is_blamed_on_the_data():
    w, X = variable([1.0, 1.0], "w"), tg.Tensor([[1, np.nan], [1, 2]], name="X")
    assert "X, an input of matmul" in warning_of((X @ w).sum().backward)[0]
    assert "gradient of w is not finite: X" in warning_of((X @ w)[1].backward)[0]


def test_transforms_report_too():
    assert "sqrt" in warning_of(lambda: tg.grad(tg.sqrt)(0.0))[0]


def test_a_diverging_loop_warns_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for start in 800.0, 900.0, 1000.0:
            tg.exp(variable(start)).backward()
    assert len(caught) == 1


def test_detect_anomaly_stops_at_the_forward_op():
    expected = r"(?s)log gave nan at \[1\] from -2.*tg.log\("
    with pytest.raises(FloatingPointError, match=expected), tg.detect_anomaly():
        tg.log(variable([1.0, -2.0]))


def test_detect_anomaly_stops_backward_and_names_the_forward_line():
    x = variable([0.0, 4.0])
    with tg.detect_anomaly():
        y = tg.sqrt(x)
        with pytest.raises(FloatingPointError, match=r"(?s)inf at \[0\] from 0.*y = tg.sqrt"):
            y.sum().backward()
    assert x.grad is None


def test_detect_anomaly_allows_a_mask_of_infinities():
    x = variable([1.0, 2.0])
    with tg.detect_anomaly():
        tg.softmax(x + np.array([0, -np.inf]))[0].backward()
        tg.softmax(tg.where([True, False], x, -np.inf))[0].backward()
    assert x.grad.tolist() == [0, 0]


@pytest.mark.parametrize("mistake", [lambda p, y: (p - y) ** 2, lambda p, y: y * p, np.equal])
def test_an_accidental_outer_broadcast_warns(mistake):
    prediction = np.ones((3, 2)) @ variable(np.ones((2, 1)))
    text, _ = warning_of(lambda: mistake(prediction, np.ones(3)))
    assert "(3, 1)" in text and "(3,)" in text


def test_an_outer_broadcast_on_purpose_does_not():
    x, plain = variable([1.0, 2.0, 3.0]), np.ones(3)
    column = x[:, None] * 2
    for result in x[:, None] - x, x.reshape(-1, 1) * x, plain[:, None] - x, column - x[None]:
        assert result.shape == (3, 3)
    assert tg.grad(lambda x: tg.maximum(column, x).sum())(x).shape == (3,)


@pytest.mark.parametrize("column", [lambda p: p.T.T, lambda p: p[:, :1], lambda p: p.detach()])
def test_a_column_that_was_one_all_along_still_warns(column):
    prediction = variable(np.ones((3, 1)))
    assert "(3, 3)" in warning_of(lambda: column(prediction) - np.ones(3))[0]


def test_detect_anomaly_sees_a_new_inf_beside_an_old_one_whatever_errstate_says():
    expected = r"exp gave inf at \[1\] from 800"
    with pytest.raises(FloatingPointError, match=expected), tg.detect_anomaly():  # noqa: SIM117
        with np.errstate(all="ignore"):
            tg.exp(variable([np.inf, 800.0]))


def test_an_integer_past_64_bits_is_a_number_like_any_other():
    x = variable(2.0)
    with tg.detect_anomaly():
        (x / 10**30).backward()
    assert x.grad.item() == pytest.approx(1e-30)
    assert "multiply" in warning_of((variable(1e300) * 10**30).backward)[0]


def test_a_hook_that_makes_nan_is_named():
    def normalise(g):
        return g * np.nan

    x = variable([1.0])
    x.register_hook(normalise)
    assert "hook normalise" in warning_of(x.sum().backward)[0]


def test_jvp_reports_only_what_reaches_its_result():
    assert tg.jvp(lambda x: tg.sqrt(x)[1], (np.array([0.0, 4.0]),), (np.ones(2),))[1] == 0.25
    assert "derivative of sqrt" in warning_of(lambda: tg.jvp(tg.sqrt, (0.0,), (1.0,)))[0]


def test_nan_in_an_argument_is_blamed_on_the_argument():
    assert "the argument" in warning_of(lambda: tg.grad(lambda x: x * x)(np.nan))[0]


def test_slogdet_of_a_singular_matrix_is_reported_as_the_origin():
    a = variable(np.ones((2, 2)))
    assert "logabsdet" in warning_of(tg.linalg.slogdet(a).logabsdet.backward)[0]


def test_labels_reshaped_into_a_column_warn():
    for labels in np.ones(3), tg.ones(3):
        assert "(3, 3)" in warning_of(lambda y=labels: variable(np.ones(3)) - y.reshape(-1, 1))[0]


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(
    "derive",
    [
        lambda f, x: tg.jacobian(f)(x),
        lambda f, x: tg.jvp(f, (x,), (x,)),
        lambda f, x: tg.vjp(f, x)[1](x),
        lambda f, x: f(variable(x)).backward(x),
    ],
)
def test_nan_in_a_whole_array_of_results_is_reported(derive, size):
    assert "log" in warning_of(lambda: derive(lambda x: np.log(-x), np.ones(size)))[0]
