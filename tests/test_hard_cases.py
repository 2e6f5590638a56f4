"""Values and gradients at the awkward points where autodiff systems go wrong."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import tinygrad_edu as tg
from tinygrad_edu.nn import functional as F

T, NO = True, False


def written(x, where, values):
    x = x.copy()
    x[where] = values
    return x


GRADIENTS = {
    "repeated index": (lambda x: x[[2, 0, 2, -1]] * [1, 2, 3, 4], [5, 6, 7], [2, 0, 8]),
    "repeated rows": (lambda x: x[[1, -1]] * [1, 2], [[1, 2], [3, 4]], [[0, 0], [2, 4]]),
    "repeated write": (lambda v: written(tg.zeros(2), [0, 0, 1], v), [1, 2, 3], [0, 1, 1]),
    "write with a leading axis": (lambda v: written(tg.zeros(2), ..., v), [[1, 2]], [[1, 1]]),
    "broadcast in where": (lambda a: tg.where([T, NO, T], a, 0), [2], [2]),
    "empty product": (lambda a: a @ np.ones((3, 0)), np.ones((2, 3)), np.zeros((2, 3))),
    "empty input": (lambda a: tg.exp(a).prod(axis=1), np.ones((2, 0)), np.zeros((2, 0))),
    "empty index": (lambda a: a[[]], [1, 2], [0, 0]),
    "0-d": (lambda a: a.sum(axis=None).max()[()][None].T, 3, 1),
    "einsum dots": (
        lambda w: tg.einsum("...k,...k->...", np.arange(1, 9).reshape(2, 2, 2), w),
        [1, 1],
        [16, 20],
    ),
    "ties in max": (lambda x: tg.stack([x, x, x]).max(), 2, 1),
    "ties share": (lambda x: x.min(), [1, 1, 2], [0.5, 0.5, 0]),
    "ties in maximum": (lambda x: tg.maximum(x, [0, 1]), [0, 0], [0.5, 0]),
    "ties at infinity": (lambda x: tg.exp(tg.maximum(x[0], x[1])), [-inf, -inf], [0, 0]),
    "relu at 0": (tg.relu, [-1, 0, 1], [0, 0, 1]),
    "abs at 0": (tg.abs, [-1, 0, 1], [-1, 0, 1]),
    "leaky_relu at 0": (lambda x: tg.leaky_relu(x, 0.2), [0, 1], [0.2, 1]),
    "clip at its bounds": (lambda x: tg.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
    "std of a constant": (tg.std, [0.1, 0.1, 0.1], [0, 0, 0]),
    "prod with a zero": (tg.prod, [4, 0, 5], [0, 20, 0]),
    "prod with two zeros": (tg.prod, [0, 0, 5], [0, 0, 0]),
    "prod that underflows": (tg.prod, [1e-200, 1e-200], [1e-200, 1e-200]),
    "cumprod with a zero": (tg.cumprod, [2, 0, 3], [1, 8, 0]),
    "norm at 0": (lambda x: tg.linalg.norm(x) ** 2, [0, 0], [0, 0]),
    "3-norm at 0": (lambda x: tg.linalg.norm(x, 3), [0, 0], [0, 0]),
    "hypot at 0": (lambda x: tg.hypot(x, 0), [0, 2], [0, 1]),
    "singular det": (tg.linalg.det, [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
    "negative base": (lambda x: x ** tg.Tensor(3.0), -3, 27),
    "zero to the zero": (lambda x: x ** np.arange(3), 0, 1),
    "zero base": (lambda y: 0.0**y, 2, 0),
    "root of a relu": (lambda x: tg.sqrt(tg.relu(x)), [-1, 4], [0, 0.25]),
    "arcsinh far out": (tg.arcsinh, 1e200, 1e-200),
    "expm1 far out": (tg.expm1, -100, np.exp(-100)),
    "tiny divisor": (lambda y: 1e-200 / y, 1e-200, -1e200),
    "rows of -inf": (
        lambda x: tg.logsumexp(tg.logsumexp(x + np.array([[-inf, -inf], [0, 0]]), axis=1)),
        [0, 0],
        [0.5, 0.5],
    ),
    "logaddexp of -inf": (lambda x: tg.logaddexp(tg.logaddexp(x - inf, -inf), x), 0, 1),
    "masked softmax": (
        lambda x: tg.softmax(x + np.array([[-inf], [0]]))[:, 0],
        [0, 0],
        [0.25, -0.25],
    ),
    "logsumexp far out": (tg.logsumexp, [1e17, 1e17], [0.5, 0.5]),
    "softplus far out": (tg.softplus, [-800, 800], [0, 1]),
    "sigmoid far out": (tg.sigmoid, [-800, 800], [0, 0]),
    "cross_entropy far out": (lambda z: F.cross_entropy(z, [1]), [[1e4, 0]], [[1, -1]]),
    "certain and right": (lambda p: F.binary_cross_entropy(p, [0, 1]), [0, 1], [0.5, -0.5]),
    "array on the left": (lambda x: np.array([2.0, 3.0]) * x, [1, 1], [2, 3]),
    "matrix on the left": (lambda x: np.array([[2.0, 3.0]]) @ x, [1, 1], [2, 3]),
    "NumPy scalar on the left": (lambda x: np.float64(2) ** x, 0, np.log(2)),
    "unselected branch": (lambda x: tg.where(x > 0, tg.sqrt(x), 3 * x), [-9, 0, 4], [3, 3, 0.25]),
    "unselected overflow": (lambda x: tg.where(x > 0, x, tg.exp(x) - 1), [0, 800], [1, 1]),
    "missing data": (lambda w: (w * (d := np.array([1, nan, 3])))[~np.isnan(d)], 2, 4),
    "missing rows": (lambda w: (w * [[1, nan], [2, 3]]).sum(axis=1)[1], 2, 5),
    "unselected past a reshape": (lambda x: tg.log(x).T.ravel()[1:], [[0, 2]], [[0, 0.5]]),
    "overwritten NaN": (lambda x: written(tg.sqrt(x), x < 0, 0), [-1, 4], [0, 0.25]),
    "two selections": (lambda x: (y := tg.log(x))[0] + y[2], [1, 0, 2], [1, 0, 0.5]),
    "a triangle": (lambda x: tg.tril(1 / x), [[1, 0], [1, 1]], [[-1, 0], [-1, -1]]),
    "missing targets": (
        lambda z: F.binary_cross_entropy(tg.sigmoid(z), [nan, 1], reduction="none")[1],
        [0, 0],
        [0, -0.5],
    ),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradient(name):
    f, at, expected = GRADIENTS[name]
    x = tg.Tensor(at, requires_grad=True)
    f(x).sum().backward()
    assert x.grad.shape == x.shape
    assert_allclose(x.grad.numpy(), expected, rtol=1e-12)
    # Again with the rules run on Tensors, as for a higher derivative.
    assert_allclose(tg.grad(lambda x: f(x).sum())(x).numpy(), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("f", "at", "expected"),
    [
        (tg.prod, [4, 0, 0], [[0, 0, 0], [0, 0, 4], [0, 4, 0]]),
        (lambda x: tg.linalg.det(x.reshape(2, 2)), [0] * 4, np.fliplr(np.diag([1, -1, -1, 1]))),
        (lambda x: tg.where(x > 0, tg.sqrt(x), x * x).sum(), [-9, 0, 4], np.diag([2, 2, -1 / 32])),
        (lambda x: (x**2 + x**1 + x**0).sum(), [0], [[2]]),
        (lambda x: x[0] ** x[1], [2, 0], [[0, 0.5], [0.5, np.log(2) ** 2]]),
        (lambda x: tg.logaddexp(x[0], x[1]), [1, 1], [[0.25, -0.25], [-0.25, 0.25]]),
        (lambda z: F.binary_cross_entropy(tg.sigmoid(z), [0]), [900], [[0]]),
    ],
)
def test_second_derivative(f, at, expected):
    assert_allclose(tg.hessian(f)(np.array(at, float)), expected, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [50, 100, 5000])
@pytest.mark.parametrize("move", [lambda p: p, lambda p: p.T.squeeze()[None, ::-1][:, ::-1]])
def test_saturated_sigmoid_keeps_its_loss_and_gradient(dtype, size, move):
    z = tg.Tensor([[size, -size, size, -size]], requires_grad=True, dtype=dtype)
    y = np.array([[0, 1, 1, 0]], dtype)
    p = tg.sigmoid(z)
    loss = F.binary_cross_entropy(move(p), y, reduction="sum")
    loss.backward()
    assert loss.item() == 2 * size
    assert_allclose(z.grad.numpy(), [[1, -1, 0, 0]], atol=1e-20)
    assert_allclose(p.grad.numpy()[0, 2:], [-1, 1], rtol=1e-6)
    with tg.no_grad():
        assert F.binary_cross_entropy(move(tg.sigmoid(z)), y, reduction="sum").item() == 2 * size


def test_a_changed_probability_is_no_longer_its_logit():
    z = tg.Tensor([0.0], requires_grad=True)
    p = tg.sigmoid(z)
    z.data += 5
    assert F.binary_cross_entropy(p, [1]).item() == pytest.approx(np.log(2))
    p *= 0.5
    assert F.binary_cross_entropy(p, [1]).item() == pytest.approx(np.log(4))


def test_a_hook_on_the_probability_changes_the_logits_gradient():
    z = tg.Tensor([0.0], requires_grad=True)
    p = tg.sigmoid(z)
    loss = F.binary_cross_entropy(p, [1]) + p.sum()
    p.register_hook(lambda g: g * 10)
    loss.backward()
    assert_allclose(z.grad.numpy(), [10 * (-2 + 1) / 4])


def test_stable_functions_agree_with_scipy():
    x = np.array([[-800, -40, -1, 0, 1e-9, 3, 40, 800], [0, 0, 0, 0, 0, 1, -inf, 2]])
    t = tg.Tensor(x)
    assert_allclose(tg.sigmoid(t), special.expit(x), rtol=1e-14)
    assert_allclose(tg.softplus(t), np.logaddexp(0, x), rtol=1e-14)
    assert_allclose(tg.softmax(t), special.softmax(x, -1), rtol=1e-14)
    assert_allclose(tg.log_softmax(t, 0), special.log_softmax(x, 0), atol=1e-14)
    assert_allclose(tg.logsumexp(t, 1), special.logsumexp(x, 1), rtol=1e-14)
    assert_allclose(F.binary_cross_entropy_with_logits(t, 0, reduction="none"), np.logaddexp(0, x))
    assert_array_equal(tg.softmax(tg.Tensor([[inf, 0], [-inf, -inf]])), [[1, 0], [0, 0]])
    assert_array_equal(tg.leaky_relu(tg.Tensor([-2, 3]), 2), [-4, 3])


def test_large_masks_clear_nan_as_small_ones_do():
    data = np.where(np.arange(5000) % 3, 2.0, nan).astype(np.float32)
    w = tg.Tensor(np.ones(5000), requires_grad=True, dtype=np.float32)
    tg.where(np.isnan(data), 0, w * data).sum().backward()
    assert_array_equal(w.grad, np.nan_to_num(data))


@pytest.mark.parametrize("shape", [(700, 9), (9, 700), (40, 13, 11)])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray])
def test_large_arrays_give_what_small_ones_do(shape, layout):
    x = layout(tg.randn(shape).numpy())
    assert_array_equal(tg.relu(tg.Tensor(x)), x * (x > 0))
    assert_allclose(tg.softmax(tg.Tensor(x)), special.softmax(x, -1))
    for axis in 0, 1, -1, (0, -1):
        assert_allclose(tg.Tensor(x).mean(axis), x.mean(axis), atol=1e-14, strict=True)


def test_large_einsum_agrees_with_matmul():
    a, b = tg.randn(3, 40, 50, requires_grad=True), tg.randn(1, 50, 30)
    tg.einsum("bij,bjk->bik", a, b).sum().backward()
    assert_allclose(a.grad, np.ones((3, 40, 30)) @ b.numpy().mT)


@pytest.mark.parametrize("f", [lambda x: (x * 0.5 + 1) ** 2, tg.max, tg.mean, lambda x: 2**x])
def test_float32_stays_float32(f):
    x = tg.Tensor([1, 2], requires_grad=True, dtype=np.float32)
    y = f(x)
    y.sum().backward()
    assert y.dtype == x.grad.dtype == np.float32


def test_a_gradient_has_its_tensors_dtype_after_promotion():
    x = tg.Tensor([1, 2], requires_grad=True, dtype=np.float32)
    y = x * np.ones(2)
    y.sum().backward()
    assert (y.dtype, x.grad.dtype) == (np.float64, np.float32)


def test_loss_shapes_must_match():
    with pytest.raises(ValueError, match=r"\(3, 1\).*\(3,\)"):
        F.mse_loss(tg.ones((3, 1)), tg.ones(3))


@pytest.mark.parametrize("label", [-2, 3])
def test_a_bad_class_label_is_named(label):
    with pytest.raises(ValueError, match=f"label {label} is not"):
        F.cross_entropy(tg.zeros((1, 3)), [label])


def test_partial_products_that_overflow_spoil_nothing():
    assert tg.cumprod(tg.Tensor([0, 1e200, 1e200])).tolist() == [0, 0, 0]
    assert tg.cumprod(tg.Tensor([1e-200, 1e200, 1e200]))[-1].item() == pytest.approx(1e200)
    for product in tg.prod, lambda x: tg.cumprod(x)[-1]:
        assert tg.grad(product)(np.array([0, 0, 1e200, 1e200])).tolist() == [0, 0, 0, 0]


def test_the_mean_of_more_float16_than_float16_can_count():
    assert_allclose(tg.grad(tg.mean)(np.ones(70_000, np.float16)), 1 / 70_000, rtol=1e-2)


def test_round_keeps_an_unselected_branch_out():
    grad = tg.grad(lambda x: tg.where(x > 0, tg.round(tg.sqrt(x), 1), x).sum())(-np.ones(1))
    assert grad.tolist() == [1]


@pytest.mark.parametrize(
    "square",
    [
        lambda r: r**2,
        lambda r: 0.5 * r * r * 2,
        lambda r: -4 * tg.exp(-((r[None] / 2) ** 2)),
        lambda r: -2 * tg.cos(r),
    ],
)
@pytest.mark.parametrize(
    ("length", "expected"),
    [
        (tg.linalg.norm, [[2, 0], [0, 2]]),
        (lambda x: tg.hypot(*x), [[2, 0], [0, 2]]),
        (tg.abs, [[2, 0], [0, 2]]),
        (tg.std, [[0.5, -0.5], [-0.5, 0.5]]),
    ],
)
def test_a_squared_length_is_smooth_at_zero(length, expected, square):
    for x in np.zeros(2), np.array([1e-8, -2e-8]):
        assert_allclose(tg.hessian(lambda x: square(length(x)).sum())(x), expected, atol=1e-7)


@pytest.mark.parametrize("logit", [0.3, 50, 900])
@pytest.mark.parametrize(("hook", "factor"), [(lambda g: None, 1), (lambda g: g / 2, 0.5)])
def test_a_hook_on_a_saturated_sigmoid_keeps_the_gradient(logit, hook, factor):
    z = tg.Tensor([logit], requires_grad=True)
    p = tg.sigmoid(z)
    p.register_hook(hook)
    F.binary_cross_entropy(p[0], 0).backward()
    assert z.grad.item() == pytest.approx(factor * special.expit(logit))


def test_a_hook_that_replaces_a_gradient_keeps_an_unselected_branch_out():
    x = tg.Tensor([-9, 4], requires_grad=True)
    root = tg.sqrt(x)
    root.register_hook(lambda g: 2 * g)
    tg.where(x > 0, root, x).sum().backward()
    assert x.grad.tolist() == [1, 0.5]


def test_probabilities_made_a_parameter_forget_their_logits():
    p = tg.sigmoid(tg.zeros(1, requires_grad=True)).detach().requires_grad_()
    F.binary_cross_entropy(p, np.ones(1)).backward()
    assert p.grad.tolist() == [-2]


def test_slices_of_held_probabilities_all_reach_their_gradient():
    z = tg.zeros((1, 3), requires_grad=True)
    p = tg.sigmoid(z)
    row = p[0]
    (sum(F.binary_cross_entropy(row[i], 1) for i in [0, 1, 1]) + p.sum()).backward()
    assert (row.grad.tolist(), p.grad.tolist()) == ([-2, -4, 0], [[-1, -3, 1]])
    assert z.grad.tolist() == [[-0.25, -0.75, 0.25]]


@pytest.mark.parametrize("exponent", [-3, -2, 0, 1, 2, 3, 4, 5.0, 0.5, inf])
def test_whole_powers_are_numpys(exponent):
    x = np.array([-inf, -2.5, -1, -0.0, 0, 0.3, 1e200, inf, nan])
    with np.errstate(all="ignore"):
        assert_allclose(tg.Tensor(x) ** exponent, x**exponent, rtol=1e-15)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64])
def test_large_arrays_are_selected_and_sorted_as_small_ones_are(dtype):
    x, y = (np.random.default_rng(0).normal(size=(2, 70, 90)) * 9).astype(dtype)
    assert_array_equal(tg.where(x > 0, x, y[0]), np.where(x > 0, x, y[0]), strict=True)
    for axis in 0, -1, None:
        assert_array_equal(tg.argsort(x, axis), np.argsort(x, axis, stable=True))


@pytest.mark.parametrize("labels", [[-1, 1], [1, 2]])
@pytest.mark.parametrize("make", [tg.sigmoid, lambda z: z + 0.5])
def test_binary_labels_other_than_0_and_1_are_refused(make, labels):
    with pytest.raises(ValueError, match="targets must lie between 0 and 1"):
        F.binary_cross_entropy(make(tg.zeros(2)), labels)


@pytest.mark.parametrize(
    "carry",
    [
        lambda p: p.flatten(),
        lambda p: p.astype(np.float32)[0],
        lambda p: tg.stack([p[0, 0], p[0, 1]]),
        lambda p: tg.concatenate([p[0, :1], tg.sigmoid(tg.Tensor([50.0]))]),
    ],
)
@pytest.mark.parametrize("hooked", [False, True])
def test_saturation_is_exact_through_copies_and_joins(carry, hooked):
    z = tg.Tensor([[50, 50]], requires_grad=True)
    p = tg.sigmoid(z)
    if hooked:
        p.register_hook(lambda g: None)
    loss = F.binary_cross_entropy(carry(p), np.zeros(2))
    loss.backward()
    assert (loss.item(), z.grad[0, 0].item()) == pytest.approx((50, 0.5), rel=1e-5)
    assert p.grad[0, 0].item() == pytest.approx(np.exp(50) / 2, rel=1e-5)


@pytest.mark.parametrize("reduce", [tg.max, tg.prod, tg.std, tg.var, tg.logsumexp, tg.linalg.norm])
def test_a_row_of_missing_data_can_be_left_out_after_a_reduction(reduce):
    data = np.array([[1, nan], [3, 4]])
    expected = tg.grad(lambda w: reduce(w * data[1]))(2.0)
    assert tg.grad(lambda w: reduce(w * data, axis=1)[1])(2.0) == pytest.approx(expected)


def test_a_hook_that_returns_an_array_has_no_second_derivative():
    def f(x):
        (y := x * 1).register_hook(lambda g: np.clip(g.numpy(), -100, 100))
        return y**3

    assert tg.grad(f)(1.0) == 3
    with pytest.raises(TypeError, match="hook"):
        tg.hessian(f)(1.0)


def test_a_product_with_one_zero_keeps_nan():
    assert_array_equal(tg.outer(tg.Tensor([nan, 1]), [0.0]), [[nan], [0]])
    assert_array_equal(F.linear(tg.Tensor([[nan], [1]]), np.zeros((1, 1))), [[nan], [0]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("power", [-0.9, -0.4, 0, 0.9])
def test_hypot_of_large_arrays_is_exact_at_every_scale(dtype, power):
    x, y = (
        np.random.default_rng(0).normal(size=(2, 2000)).astype(dtype) * np.finfo(dtype).max ** power
    )
    assert_allclose(tg.hypot(x, y), np.hypot(x, y), rtol=2 * np.finfo(dtype).eps)


def test_probabilities_cut_and_joined_many_times_are_each_visited_once():
    z = tg.zeros(2, requires_grad=True)
    p = tg.sigmoid(z)
    for _ in range(60):  # 2⁶⁰ paths lead back to the sigmoid
        p = tg.concatenate([p[1:], p[:1]])
    F.binary_cross_entropy(p, np.array([0, 1])).backward()
    assert z.grad.tolist() == [0.25, -0.25]
