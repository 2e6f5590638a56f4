"""Writes: each one reaches the tensor that it is meant for, or is an error."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_edu as tg


def variable(data):
    return tg.Tensor(data, requires_grad=True)


def subtract_from_data(w):
    w.data -= 1


def subtract_in_place(w):
    w -= 1


def write_an_element(w):
    w[0] = 2


def write_into_data(w):
    w.data[0] = 2


@pytest.mark.parametrize(
    "update", [subtract_from_data, subtract_in_place, write_an_element, write_into_data]
)
def test_update_before_backward(update):
    w = variable([3])
    y = (w * w).sum()
    update(w)
    y.backward()
    assert (w.item(), w.grad.item(), w.is_leaf, w.requires_grad) == (2, 6, True, True)


def test_a_write_to_data_taken_earlier_undoes_nothing():
    w = variable([1, 1])
    data = w.data
    w -= 1
    data[0] = 5
    assert w.tolist() == [5, 0]


def test_in_place_on_a_saved_output():
    x = variable([0, 0])
    y = x.exp()
    y *= 3
    y.sum().backward()
    assert_array_equal(x.grad, [3, 3])
    assert_array_equal(y.grad, [1, 1])


def test_writes_in_a_loop_give_the_recurrences_gradient():
    rate, x = variable(2), tg.ones(5)
    for i in range(1, 5):
        x[i] = x[i - 1] * rate
    x.sum().backward()
    assert_array_equal(x.numpy(), [1, 2, 4, 8, 16])
    assert rate.grad.item() == 1 + 2 * 2 + 3 * 4 + 4 * 8


def test_a_write_leaves_other_tensors_alone():
    x = tg.Tensor([[1.0, 2.0], [3.0, 4.0]])
    others = [x.T, x.detach(), x.data, x.copy(), x[:], tg.Tensor(x)]
    x[0, 0] = 9
    assert [t[0, 0].item() for t in others] == [1] * len(others)


def test_a_failed_write_changes_nothing():
    x = tg.Tensor([1.0, 2.0])
    with pytest.raises(IndexError):
        x[[0, 5]] = 9
    with pytest.raises(ValueError, match="shape"):
        x += np.ones((2, 2))
    assert_array_equal(x, [1, 2])


def test_in_place_keeps_the_dtype():
    x, counts = tg.ones(2, np.float32), tg.Tensor([1, 2])
    x -= np.full(2, 0.5)
    assert x.dtype == np.float32
    with pytest.raises(TypeError, match="cannot store"):
        counts += 0.5
    with pytest.raises(TypeError, match="cut"):
        counts[0] = variable(1)


@pytest.mark.parametrize(
    "write",
    [
        "t[0][1] = 5",
        "t[0][1] += 5",
        "t.T[0] = 5",
        "t.reshape(-1)[0] = 5",
        "t.detach()[0] = 5",
        "t.data[0][1] = 5",
        "row = t[0]; row += 1",
        "for row in t: row *= 2",
        "t[0].zero_()",
        "t[0, 0].zero_()",
        "t[0].data[1] = 5",
        "t[0].data.zero_()",
        "t[0].data = [5, 5]",
        "t.T.data -= 1",
        "t[tg.Tensor(0)][1] = 5",
        "rows = list(t); rows[0] *= 2",
        "named = {'W': t.reshape(4)}; named['W'] -= 1",
        "np.einsum('ii->i', t)[:] += 1",
        "t.diagonal()[:] = 0",
    ],
)
def test_a_write_through_a_view_shows_the_right_spelling(write):
    with pytest.raises(ValueError, match=r"t\[0, 1\] = 5"):
        exec(write, {"t": tg.ones((2, 2)), "tg": tg, "np": np})


def test_writes_that_numpy_would_not_share_are_allowed():
    t = tg.zeros((2, 2))
    t[0] += 1
    t[:, 1] += 2
    t[1:] -= 1
    picked, fresh, element = t[[0]], (t * 2).reshape(-1), t[0, 0]
    picked += 1
    fresh[0] = 7
    element += 1
    assert_array_equal(t, [[1, 3], [-1, 1]])


def test_gradients_are_not_shared():
    a, b = variable([1, 2]), variable([3, 4])
    (a + b).sum().backward()
    a.grad *= 0
    assert_array_equal(b.grad, [1, 1])
    b.grad[0] = 5
    assert_array_equal(a.grad, [0, 0])


def test_a_detached_tensor_made_a_parameter_is_its_own():
    w = variable([1, 2])
    twin = w.detach().requires_grad_()
    twin -= 1
    assert (twin.tolist(), w.tolist()) == ([0, 1], [1, 2])


@pytest.mark.parametrize("where", [0, slice(1), [0], np.array([True, False])])
def test_updating_part_of_a_parameter_leaves_it_a_parameter(where):
    w = variable([3, 1])
    for _ in range(2):
        w.grad = None
        (w * w).sum().backward()
        w[where] -= 0.25 * w.grad[where]
    assert w.is_leaf and w.tolist() == [0.75, 1]


def scale_one(x):
    x[0] *= x[1]
    return x.sum()


def normalise(x):
    x /= np.linalg.norm(x)
    x *= 2
    return x[0] / 2


@pytest.mark.parametrize(("f", "expected"), [(scale_one, [4, 4]), (normalise, [0.128, -0.096])])
def test_after_a_recorded_write_a_leafs_gradient_is_that_of_the_value_given(f, expected):
    x = variable([3, 4])
    f(x).backward()
    assert x.grad.tolist() == pytest.approx(expected)
    assert tg.grad(f)(np.array([3.0, 4.0])) == pytest.approx(expected)


@pytest.mark.parametrize("write", ["h += w * 3", "h[0] = h[0] + w[0] * 3"])
def test_data_used_as_detach_records_what_is_written_into_it(write):
    w = variable([2])
    exec(write, {"h": (h := (w * 3).data), "w": w})
    (h * w).sum().backward()
    assert w.grad.item() == 18


def test_weight_decay_through_data_leaves_a_parameter():
    w = variable([2, 2])
    w.data -= 0.5 * w
    w.data[0] = 3 * w[0]
    assert w.is_leaf and w.tolist() == [3, 1]


def test_zeroing_a_result_zeroes_its_gradient():
    w = variable([1, 2])
    (w * 2).zero_().sum().backward()
    assert w.grad.tolist() == [0, 0]


@pytest.mark.parametrize("write", ["w[3] = 1", "w.data[3] = 1", "w[3] += 1", "w.data[3] += 1"])
def test_writing_one_element_of_a_parameter_copies_nothing(write):
    w, code = variable(np.zeros(100_000)), compile(write, "write", "exec")
    tracemalloc.start()
    exec(code, {"w": w})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert w[3] == 1 and peak < 100_000


def test_a_tensor_as_out_shows_the_right_spelling():
    g = tg.ones(2)
    with pytest.raises(TypeError, match=r"t\[\.\.\.\] ="):
        np.clip(g, 0, 0.5, out=g)


def test_no_result_is_the_callers_array_or_the_operand_itself():
    table, t = np.ones((1, 3)), tg.ones(2)
    row, clipped = tg.take(table, tg.Tensor([0])[0], axis=0), np.clip(t, None, None)
    table[:], clipped[0] = 0, 5
    assert (row.tolist(), t.tolist()) == ([1, 1, 1], [1, 1])
