"""The strategies, and the search for inputs that break a layer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_edu as tg
from tinygrad_edu.testing import arrays, broadcastable_shapes, check_layer, shapes


@given(arrays(shapes(min_dims=1, max_dims=2, min_side=2), 1, 3), arrays((3,), 1, 3))
def test_arrays_lie_in_their_range_with_no_ties(x, y):
    assert 1 <= x.ndim <= 2 and min(x.shape) >= 2 and y.shape == (3,)
    values = np.append(x, y)
    assert ((values > 1) & (values < 3)).all() and len(set(values)) == len(values)


@given(broadcastable_shapes(3))
def test_shapes_broadcast(drawn):
    assert len(drawn) == 3 and len(np.broadcast_shapes(*drawn)) <= 3


def failure(*arguments, **options):
    with pytest.raises(AssertionError) as caught:
        check_layer(*arguments, **options)
    return caught.value


def test_right_layers_pass():
    assert check_layer(tg.multiply, examples=15) == 15
    assert check_layer(tg.nn.Linear(3, 2), "... 3", examples=15) == 15
    assert check_layer(lambda x, a, n: x.sum(axis=a) * n, "m k", st.integers(0, 1), 2, examples=15)


def test_a_bug_for_negative_inputs_shrinks_to_one_number():
    error = failure(tg.custom_op(lambda x: (np.abs(x), None), lambda dout, _: dout))
    [x] = error.inputs
    assert x.shape == () and x < 0 and not error.report.ok
    assert "It passes with x positive" in str(error) and "where x is negative" in str(error)


def test_a_bug_for_a_batch_of_one():
    def backward(dout, cache):
        return dout, dout.squeeze().sum(0)

    error = failure(tg.custom_op(lambda x, b: (x + b, None), backward), "m 3", "3")
    assert error.inputs[0].shape == (1, 3) and "It passes with m = 2" in str(error)


def test_a_bug_that_needs_broadcasting():
    error = failure(tg.custom_op(lambda a, b: (a + b, None), lambda dout, _: (dout, dout)))
    assert sorted(x.size for x in error.inputs) == [1, 2]
    assert "It passes with no broadcasting" in str(error) and "Sum it with" in " ".join(
        str(error).split()
    )


def test_a_bug_that_needs_large_inputs():
    softplus = tg.custom_op(
        lambda x: (np.logaddexp(0, x), np.exp(x)), lambda dout, e: dout * e / (1 + e)
    )
    assert "It passes with x near 1 in size" in str(failure(softplus, "n"))


def test_the_search_is_deterministic():
    op = tg.custom_op(lambda x: (x * x, x), lambda dout, x: dout * 2 * x.clip(max=5))
    assert str(failure(op, "m n")) == str(failure(op, "m n"))


def test_a_crash_is_shrunk_and_raised_as_it_is():
    with pytest.raises(ValueError, match="The smallest inputs that fail"):
        check_layer(lambda x: x.reshape(1), "n")


def test_a_search_that_judges_nothing_fails():
    assert "No input could be judged" in str(failure(lambda x: x.argmax(), examples=5))


@pytest.mark.parametrize("inputs", [("m × n",), (np.ones(3),)])
def test_inputs_that_say_nothing_to_vary(inputs):
    with pytest.raises(ValueError, match="shape"):
        check_layer(tg.exp, *inputs)
