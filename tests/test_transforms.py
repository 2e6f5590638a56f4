from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from random_graphs import graphs
from scipy import optimize

import tinygrad_edu as tg


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_scipy_minimises_with_our_derivatives():
    start = np.array([-1.2, 1.0, 0.5])
    for options in (
        {"method": "BFGS"},
        {"method": "L-BFGS-B"},
        {"method": "trust-exact", "hess": tg.hessian(rosenbrock)},
    ):
        result = optimize.minimize(tg.value_and_grad(rosenbrock), start, jac=True, **options)
        assert_allclose(result.x, 1, atol=1e-3)
    assert_allclose(tg.hessian(rosenbrock)(start), optimize.rosen_hess(start))


def test_any_order():
    f = tg.sin
    for expected in np.cos(1), -np.sin(1), -np.cos(1), np.sin(1), np.cos(1):
        f = tg.grad(f)
        assert f(1) == pytest.approx(expected)


def test_an_inner_derivative_does_not_confuse_its_variable_with_the_outer_one():
    assert tg.grad(lambda x: x * tg.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert tg.grad(lambda x: x * tg.grad(lambda y: x * y)(2.0))(3.0) == 6
    assert tg.grad(lambda x: tg.grad(lambda y: x * y * y)(x))(3.0) == 12


def test_a_gradient_can_be_part_of_a_loss():
    w = tg.Tensor(3.0, requires_grad=True)
    slope = tg.grad(lambda x: w * x * x)(2.0)
    assert w.grad is None
    (slope**2).backward()
    assert w.grad.item() == 96


def test_arrays_give_writable_arrays_and_tensors_give_tensors():
    x = np.ones(2)
    a, b = tg.grad(lambda a, b: (a + b).sum(), (0, 1))(x, x)
    a[0] = 5
    assert type(a) is np.ndarray and b.tolist() == [1, 1]
    result = tg.grad(tg.sum)(tg.Tensor(x))
    assert isinstance(result, tg.Tensor) and not result.requires_grad


def test_grad_works_inside_no_grad():
    with tg.no_grad():
        assert tg.grad(tg.grad(lambda x: x**3))(2.0) == 12


def test_a_write_to_an_argument_is_differentiated_and_stays_inside():
    def f(x):
        x *= 3
        x[0] = 0
        return x.sum()

    x = tg.Tensor([1.0, 2.0])
    assert tg.grad(f)(x).tolist() == [0, 3]
    assert x.tolist() == [1, 2]


def test_nested_containers_unused_arguments_and_aux():
    Pair = namedtuple("Pair", "a b")

    def f(scale, params, *, shift):
        return scale * (params["w"] * params["rest"][0].a).sum() + shift, {"note": "kept"}

    params = {"w": np.array([1.0, 2.0]), "rest": [Pair(3.0, np.ones(2)), None]}
    (value, aux), grads = tg.value_and_grad(f, 1, has_aux=True)(2, params, shift=1)
    assert (value, aux, grads["w"].tolist()) == (19, {"note": "kept"}, [6, 6])
    assert (grads["rest"][0].a, grads["rest"][0].b.tolist(), grads["rest"][1]) == (6, [0, 0], None)
    assert tg.grad(lambda x: 5.0)(1.0) == 0


@given(graphs())
def test_jvp_vjp_and_jacobian_agree(graph):
    f, (x, *rest) = graph

    def g(x):
        return tg.sin(f(x, *rest) * np.arange(20)) if x.size < 5 else f(x, *rest) * x[0]

    matrix = tg.jacobian(g)(x)
    v, u = np.cos(x), np.sin(np.arange(len(matrix)) + 1.0)
    assert_allclose(tg.jvp(g, (x,), (v,))[1], np.tensordot(matrix, v), atol=1e-9)
    assert_allclose(tg.vjp(g, x)[1](u)[0], np.tensordot(u, matrix, 1), atol=1e-9)


def test_jvp_and_vjp_nest_with_grad():
    x, v = np.array([1.0, 2.0, 3.0]), np.array([1.0, 0.0, -1.0])
    expected = optimize.rosen_hess_prod(x, v)
    assert_allclose(tg.jvp(tg.grad(rosenbrock), (x,), (v,))[1], expected)
    assert_allclose(tg.grad(lambda x: tg.jvp(rosenbrock, (x,), (v,))[1])(x), expected)
    assert_allclose(tg.grad(lambda x: tg.vjp(rosenbrock, x)[1](1.0)[0] @ v)(x), expected)
    assert_allclose(tg.grad(lambda v: tg.jvp(rosenbrock, (x,), (v,))[1])(v), optimize.rosen_der(x))


@pytest.mark.parametrize("rows", [1, 9], ids=["by rows", "by columns"])
def test_jacobian_of_containers(rows):
    t = np.arange(rows, dtype=float)
    blocks = tg.jacobian(lambda p, c: {"y": p["a"][0] * t + c * c}, (0, 1))({"a": np.ones(2)}, 3.0)
    assert_array_equal(blocks["y"][0]["a"], np.stack([t, 0 * t], axis=1))
    assert_array_equal(blocks["y"][1], np.full(rows, 6))


def test_one_infinite_slope_does_not_spoil_the_rest_of_a_jacobian():
    with pytest.warns(RuntimeWarning, match="sqrt"):
        matrix = tg.jacobian(tg.sqrt)(np.array([0.0, 4.0]))
    assert_array_equal(matrix, [[np.inf, 0], [0, 0.25]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tg.grad(tg.exp)(np.ones(2)), r"shape \(2,\).*jacobian"),
        (lambda: tg.grad(lambda x: None)(1.0), "one number"),
        (lambda: tg.grad(tg.exp, 1)(1.0), "argnums=1"),
        (lambda: tg.grad(tg.exp, has_aux=True)(1.0), "aux"),
        (lambda: tg.jvp(tg.exp, np.ones(2), np.ones(2)), "tuples"),
        (lambda: tg.jvp(tg.exp, (np.ones(2),), (np.ones(3),)), r"\(2,\), not \(3,\)"),
        (lambda: tg.jacobian(tg.exp)(np.ones(100_000)), "past the limit"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_gaussian_process_is_fitted_and_its_hessian_taken():
    random = np.random.default_rng(0)
    X = random.uniform(-3, 3, (30, 2))
    y = np.sin(X.sum(axis=1)) + 0.1 * random.normal(size=30)

    def cost(logs):
        distance = np.linalg.norm((X[:, None] - X) / np.exp(logs[0]), axis=-1)
        K = np.exp(logs[1]) * (1 + distance) * np.exp(-distance)
        K[np.diag_indices_from(K)] += np.exp(logs[2])
        L = np.linalg.cholesky(K)
        return 0.5 * y @ np.linalg.solve(K, y) + np.log(np.diag(L)).sum()

    best, slope = optimize.minimize(tg.value_and_grad(cost), np.zeros(3), jac=True).x, tg.grad(cost)
    numerical = [(slope(best + h) - slope(best - h)) / 2e-5 for h in 1e-5 * np.eye(3)]
    assert np.abs(slope(best)).max() < 1e-4
    assert_allclose(tg.hessian(cost)(best), numerical, atol=1e-6)
