"""`.source()` is run and compared with `backward()`. Text and LaTeX print the same terms."""

import numpy as np
import pytest
from explained_models import MODELS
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


@settings(max_examples=4 * settings().max_examples)
@given(graphs(), st.booleans(), st.booleans(), st.booleans())
def test_random_graphs(graph, after_backward, per_example, every_step):
    assert_source_agrees(*graph, after_backward, per_example=per_example, every_step=every_step)


@pytest.mark.parametrize("name", EVERY_OP)
@settings(max_examples=settings().max_examples // 8)
@given(st.data())
def test_every_op(name, data):
    f, arrays = data.draw(EVERY_OP[name])

    def cost(*inputs):
        out = f(*inputs)
        return np.sum(np.sin(out) * np.arange(1, out.size + 1).reshape(out.shape))

    assert_source_agrees(cost, arrays, after_backward=data.draw(st.booleans()))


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
