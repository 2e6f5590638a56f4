"""Every op, every layer and random graphs: compiled against plain, with their gradients."""

import warnings

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from jit_native_helpers import (
    any_dtype,
    any_host,
    any_random,
    assert_alike,
    assert_compiles,
    compiling_for,
    natively,
    plainly,
    relaid,
    spoil,
    with_gradients,
)
from layer_cases import LAYERS, LOSSES, converted
from layer_op_cases import CASES as LAYER_CASES
from op_cases import CASES, FIRST_ORDER_ONLY
from random_graphs import graphs

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.trees import leaves

ALL_CASES = CASES | LAYER_CASES | FIRST_ORDER_ONLY
DEPTH = settings().max_examples // 25  # 1 in the quick profile


def check(f, inputs, dtype, random):
    inputs = [relaid(x.astype(dtype), random) for x in inputs]
    jitted = assert_compiles(with_gradients(f), *inputs)
    forward = natively(lambda *xs: f(*xs).copy(), *inputs)  # a view would be taken in Python
    spoil(inputs, random)
    try:
        expected = plainly(with_gradients(f), *inputs)
    except ValueError as error:
        with pytest.raises(type(error)):
            jitted(*inputs)
        return
    assert_alike(forward(*inputs), expected[0])
    with warnings.catch_warnings(action="ignore"):  # of a gradient that is not finite
        assert_alike(jitted(*inputs), expected)


@pytest.mark.parametrize("name", ALL_CASES)
@settings(max_examples=DEPTH)
@given(data=st.data(), host=any_host, random=any_random)
def test_op(name, data, host, random):
    f, inputs = data.draw(ALL_CASES[name])
    assume(DEPTH > 1 or inputs[0].size > 1)
    with compiling_for(host):
        for dtype in np.float32, np.float64:
            check(f, inputs, dtype, random)


@given(graphs(max_steps=15), any_dtype, any_host, any_random)
def test_random_graph(graph, dtype, host, random):
    with compiling_for(host):
        check(*graph, dtype, random)


@pytest.mark.parametrize("case", (LAYERS + LOSSES)[:: 4 if DEPTH == 1 else 1], ids=str)
def test_layer(case):
    model = case.build(nn, tg.Tensor)
    inputs = converted(lambda x: tg.Tensor(x, x.dtype.kind == "f"), case.inputs)
    variables = [
        x for x in [*model.parameters(), *leaves(inputs)] if getattr(x, "requires_grad", 0)
    ]

    def step():
        for x in variables:
            x.grad = None
        outputs = leaves(model(*inputs))
        sum((out * out).sum() for out in outputs).backward()
        return outputs, [x.grad for x in variables if x.grad is not None]

    step()
    assert_compiles(step)
