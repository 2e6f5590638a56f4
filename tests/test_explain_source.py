"""`.source()` is run and compared with `backward()`. Text and LaTeX print the same terms."""

import sys
from types import ModuleType

import numpy as np
import pytest
from explained_models import MODELS, data, deep, labels, weights
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_op_cases import CASES as LAYER_CASES
from op_cases import CASES, FIRST_ORDER_ONLY
from random_graphs import graphs

import tinygrad_edu as tg
from tinygrad_edu.equations import Formulas
from tinygrad_edu.op import Op, elementwise

EVERY_OP = CASES | FIRST_ORDER_ONLY | LAYER_CASES


def run(explanation, **leaves):
    namespace = {}
    exec(explanation.source(), namespace)
    return namespace["gradients"](**leaves)


def assert_source_agrees(f, arrays, after_backward=False, **options):
    inputs = [tg.Tensor(x, requires_grad=True, name=f"x{i}") for i, x in enumerate(arrays)]
    cost = f(*inputs)
    if not cost.requires_grad:
        return
    cost.backward(retain_graph=not after_backward)
    explanation = tg.explain(cost, **options)
    found = run(explanation, **explanation.leaves)
    for x in inputs:
        assert (f"d{x.name}" in found) == (x.grad is not None)
        if x.grad is not None:
            assert np.shape(found[f"d{x.name}"]) == x.shape
            np.testing.assert_allclose(found[f"d{x.name}"], x.grad.numpy(), rtol=1e-7, atol=1e-9)
            assert f"d{x.name} = " in str(explanation)
            assert f"dx_{{{x.name[1:]}}} &= " in explanation.latex()


@settings(max_examples=2 * settings().max_examples)
@given(graphs(), st.booleans(), st.booleans(), st.booleans())
def test_random_graphs(graph, after_backward, per_example, every_step):
    assert_source_agrees(*graph, after_backward, per_example=per_example, every_step=every_step)


@pytest.mark.parametrize("name", EVERY_OP)
@settings(max_examples=settings().max_examples // 12)
@given(st.data())
def test_every_op(name, draws):
    f, arrays = draws.draw(EVERY_OP[name])

    def cost(*inputs):
        out = f(*inputs)
        return np.sum(np.sin(out) * np.arange(1, out.size + 1).reshape(out.shape))

    assert_source_agrees(cost, arrays, after_backward=draws.draw(st.booleans()))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("per_example", [True, False])
def test_models(model, per_example):
    def check(_cost):
        explanation = tg.explain(_cost, per_example=per_example)
        formulas = Formulas(_cost, per_example)
        seed = np.cos(np.arange(_cost.size)).reshape(_cost.shape)
        _cost.backward(seed)
        found = run(explanation, **explanation.leaves, dA=seed)
        compared = 0
        for node in formulas.program.forward:
            tensor, name = node.owner(), f"d{formulas.name(node)}"
            if node.requires_grad and tensor is not None and name in found:
                np.testing.assert_allclose(
                    found[name], formulas.scale(node) * tensor.grad.numpy(), atol=1e-10
                )
                compared += 1
        assert compared >= sum(x.requires_grad and not x.op for x in formulas.program.forward)

    model(check)


def test_the_source_of_a_course_model_is_plain_numpy_and_takes_another_batch():
    explanation = deep(tg.explain)
    assert "tinygrad_edu" not in explanation.source()
    leaves = explanation.leaves | {"X": data(3, 7), "Y": labels(1, 7)}
    found = run(explanation, **leaves)
    np.testing.assert_allclose(found["dW1"], found["dZ1"] @ leaves["X"].T / 7)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_labels_of_any_type(dtype):
    Y = tg.Tensor(labels(3).astype(dtype), name="Y")
    assert_source_agrees(lambda x: np.sum((1 - Y) * x**2 - x * Y), [data(3)])


def test_what_a_mask_hides_stays_hidden():
    assert_source_agrees(lambda x: np.where(x > 0, np.sqrt(x), 3 * x).sum(), [[-9.0, 0.0, 4.0]])
    d = np.array([1, np.nan, 3])
    assert_source_agrees(lambda w: (w * d)[~np.isnan(d)].sum(), [2.0])


def test_writes_into_a_buffer():
    def cost(x):
        out = tg.zeros((20, 3))
        for i in range(20):
            out[i] = np.sin(x * i)
        return out.sum()

    assert_source_agrees(cost, [data(3)])


def test_a_nameless_constant_need_not_be_passed():
    w = weights(3)
    assert run(tg.explain(w @ np.array([1.5, 2.0, 4.0])), w=w.numpy())["dw"].tolist() == [1.5, 2, 4]


def test_a_factor_is_not_moved_through_a_backward_that_clips():
    clipped = tg.custom_op(lambda x: (x, None), lambda g, _: np.clip(g, -0.1, 0.1))
    X = data(3, 12)
    assert_source_agrees(lambda w: np.mean(clipped(w @ X) ** 2), [data(1, 3)])


def test_a_custom_op_with_settings_and_a_backward_that_writes_to_its_cache():
    def backward(g, cache):
        cache *= g
        return None, cache

    op = tg.custom_op(lambda n, x, shift: (x**n + shift, n * x ** (n - 1)), backward)
    for released in True, False:
        assert_source_agrees(lambda x: np.sin(op(3, x, shift=1)).sum(), [data(3)], released)


@pytest.mark.parametrize("name", ["spin", "real", "product", "name", "rule"])
def test_an_op_added_to_the_library_needs_nothing_more(name, monkeypatch):
    def rule(g, out, x, shift):
        return op(g, shift=-shift)

    op = Op(name, lambda x, shift: np.roll(x, shift), rule)
    module = ModuleType("tinygrad_edu.ops.added")
    module.added = op
    monkeypatch.setitem(sys.modules, module.__name__, module)
    x = weights(3)
    explanation = tg.explain(np.sin(op(x, shift=1)).sum())
    assert f"dx = {name}(cos({name}(x, shift=1)), shift=-1)" in str(explanation)
    assert "from tinygrad_edu.ops.added import added" in explanation.source()
    assert_source_agrees(lambda x: np.sin(op(x, shift=1)).mean(), [data(3)])


@pytest.mark.parametrize("name", ["cbrt", "add", "exp", "sum"])
def test_a_users_op_is_not_known_by_its_name(name):
    op = elementwise(name, np.cbrt, lambda g, out, x: g / (3 * out * out))
    assert_source_agrees(lambda x: np.sin(op(x)).mean(), [data(3)])


def test_attention_with_packed_weights():
    layer = tg.nn.MultiheadAttention(4, 2)
    x = tg.randn(3, 2, 4)
    cost = (layer(x, x, x)[0] ** 2).mean()
    explained, namespace = tg.explain(cost), {}
    cost.backward()
    exec(explained.source(), namespace)
    found = namespace["gradients"](**explained.leaves)
    assert "scatter" not in str(explained)
    for name, parameter in layer.named_parameters():
        np.testing.assert_allclose(found[f"d{name}"], parameter.grad.numpy(), atol=1e-12)
