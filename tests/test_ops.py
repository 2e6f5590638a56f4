"""Every op against NumPy's values and against numerical gradients, at first and second order."""

import importlib
import pkgutil

import numpy as np
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from layer_op_cases import CASES as LAYER_CASES
from op_cases import CASES, FIRST_ORDER_ONLY
from random_graphs import graphs

import tinygrad_edu as tg
from tinygrad_edu import numpy_api, ops
from tinygrad_edu.graph import switched
from tinygrad_edu.op import Op
from tinygrad_edu.ops.binary_losses import sigmoid_with_exact_slope
from tinygrad_edu.ops.shape import detach
from tinygrad_edu.program import Tape

ALL_CASES = CASES | LAYER_CASES | FIRST_ORDER_ONLY
STEP = 1e-6


def weighted_sum(f, inputs):
    """`f` as one number, with weights that no wrong rule can hide behind."""
    weights = np.random.default_rng(0).normal(size=np.shape(f(*inputs)))
    return lambda *xs: tg.sum(f(*xs) * weights)


def assert_gradient_is_numerical(f, inputs):
    """Compares slopes along random directions, one input at a time."""
    cost = weighted_sum(f, inputs)
    random = np.random.default_rng(1)
    for i, grad in enumerate(tg.grad(cost, range(len(inputs)))(*inputs)):
        assert np.shape(grad) == inputs[i].shape
        for _ in range(2):
            direction = random.normal(size=inputs[i].shape)
            below, here, above = (
                float(cost(*inputs[:i], np.asarray(inputs[i] + h * direction), *inputs[i + 1 :]))
                for h in (-STEP, 0, STEP)
            )
            scale = 1 + abs(here) + abs(above - below) / STEP
            assume(abs(above - 2 * here + below) < 1e-9 * scale)  # no kink within the step
            slope = (above - below) / (2 * STEP)
            assert np.sum(grad * direction) == pytest.approx(slope, abs=1e-7 * scale)


def first_derivative(f, inputs):
    """All of the gradients in one vector. The square makes each rule's `g` a variable too."""
    cost = weighted_sum(lambda *xs: tg.square(f(*xs) + 1), inputs)
    return lambda *xs: tg.concatenate(tg.grad(cost, range(len(xs)))(*xs), axis=None)


def assert_matches_numpy(f, inputs, tolerance):
    expected = np.asarray(f(*inputs))
    tensors = [tg.Tensor(x, requires_grad=True) for x in inputs]
    result = f(*tensors)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(result.numpy(), expected, rtol=tolerance, atol=tolerance)
    result.sum().backward()
    assert all(
        t.grad.dtype == t.dtype and t.grad.shape == t.shape for t in tensors if t.grad is not None
    )


def assert_jacobian_agrees_with_vjp(f, inputs):
    """A Jacobian's rows go through the rules in one batch, and a vjp goes through alone."""
    out, pullback = tg.vjp(f, *inputs)
    weights = np.random.default_rng(2).normal(size=np.shape(out))
    blocks = tg.jacobian(f, range(len(inputs)))(*inputs)
    for block, grad in zip(blocks, pullback(weights), strict=True):
        scale = 1 + np.abs(block).sum()
        np.testing.assert_allclose(
            np.tensordot(weights, block, weights.ndim), grad, atol=1e-12 * scale
        )


@pytest.mark.parametrize("name", ALL_CASES)
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_op(name, data):
    f, inputs = data.draw(ALL_CASES[name])
    assert_matches_numpy(f, inputs, 1e-12)
    assert_matches_numpy(f, [x.astype(np.float32) for x in inputs], 1e-4)
    assert_gradient_is_numerical(f, inputs)
    assert_jacobian_agrees_with_vjp(f, inputs)
    if name not in FIRST_ORDER_ONLY:
        assert_gradient_is_numerical(first_derivative(f, inputs), inputs)


@settings(max_examples=settings().max_examples * 4)
@given(graphs())
def test_random_graph(graph):
    f, inputs = graph
    assert_matches_numpy(f, inputs, 1e-12)
    assert_gradient_is_numerical(f, inputs)
    assert_gradient_is_numerical(first_derivative(f, inputs), inputs)
    assert_jacobian_agrees_with_vjp(first_derivative(f, inputs), inputs)


def every_op():
    modules = [f"{ops.__name__}.{module.name}" for module in pkgutil.iter_modules(ops.__path__)]
    members = [vars(importlib.import_module(module)).values() for module in modules]
    return {member for values in members for member in values if isinstance(member, Op)}


def test_every_op_has_a_case():
    """An op counts if a case or a case's gradient runs it, since test_op differentiates both."""
    tape = Tape()
    for strategy in ALL_CASES.values():

        @settings(max_examples=6, derandomize=True)
        @given(strategy)
        def run(drawn):
            f, inputs = drawn
            with switched(observer=tape):
                tg.grad(lambda *xs: tg.sum(f(*xs)), range(len(inputs)))(*inputs)

        run()
    untested = every_op() - {step.op for step in tape.steps} - {sigmoid_with_exact_slope}
    assert {op.name for op in untested} == {"detach"}  # which no numerical gradient agrees with


def test_numpy_table_holds_only_functions_meant_as_numpys():
    public = [getattr(tg, name, None) for name in tg.__all__]
    public += [getattr(tg.linalg, name) for name in tg.linalg.__all__]
    others = {theirs.__name__ for theirs, ours in numpy_api.TABLE.items() if ours not in public}
    assert others == {
        "fabs",
        "bitwise_and",
        "bitwise_or",
        "bitwise_xor",
        "invert",
        "full_like",
        "ones_like",
        "zeros_like",
    }


@pytest.mark.parametrize(
    ("name", "op", "rules"),
    [
        ("tanh", tg.tanh, (lambda g, out, x: g * (1 - out),)),
        ("exp", tg.exp, (lambda g, out, x: g * out * 1.0001,)),
        ("multiply", tg.multiply, (lambda g, out, x, y: g * y, lambda g, out, x, y: g * y)),
        ("right at first order only", tg.sin, (lambda g, out, x: g * tg.cos(detach(x)),)),
    ],
)
def test_a_planted_wrong_rule_is_caught(monkeypatch, name, op, rules):
    monkeypatch.setattr(op, "indexed_rules", list(enumerate(rules)))

    @settings(phases=[Phase.generate], report_multiple_bugs=False)
    @given(CASES[op.name])
    def check(drawn):
        f, inputs = drawn
        assert_gradient_is_numerical(f, inputs)
        assert_gradient_is_numerical(first_derivative(f, inputs), inputs)

    with pytest.raises(AssertionError):
        check()
