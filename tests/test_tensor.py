"""Tensor: values never change under the graph, and the graph is never cut silently."""

import asyncio
import copy
import math
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_edu as tg


def variable(data, **options):
    return tg.Tensor(data, requires_grad=True, **options)


def test_integer_data_becomes_float64_only_for_a_gradient():
    assert variable([1, 2]).dtype == np.float64
    assert tg.Tensor([1, 2]).dtype == np.array([1]).dtype
    with pytest.raises(TypeError, match="floating-point"):
        variable([1, 2], dtype=int)


@pytest.mark.parametrize(
    "data", [1j, "12", None, [object()], {1: 2}, [[1], [1, 2]], np.ma.array([1, 2], mask=[0, 1])]
)
def test_what_is_not_real_numbers_is_refused(data):
    with pytest.raises((TypeError, ValueError)):
        tg.Tensor(data)
    with pytest.raises((TypeError, ValueError)):
        variable(1) * data


def test_later_changes_to_the_callers_arrays_reach_nothing():
    data, factors, index, mask = (
        np.ones(2),
        np.array([2.0, 3.0]),
        np.array([1, 1]),
        np.ones(2, bool),
    )
    x, start = variable(data), tg.Tensor(0)
    y = (x * factors).sum() + x[index].sum() + tg.where(mask, x, 0).sum() + x[start:].sum()
    data[:], factors[:][:], index[:], mask[:] = 9, 0, 0, False
    start += 1
    y.backward()
    assert_array_equal(x.numpy(), [1, 1])
    assert_array_equal(x.grad, [4, 7])


def test_a_seed_or_assigned_array_is_copied():
    x, outside = variable([1, 2]), np.ones(2)
    (x + 0).backward(outside)
    x.data = outside
    outside[:] = 7
    assert_array_equal(x.grad, [1, 1])
    assert_array_equal(x.numpy(), [1, 1])


def test_an_array_taken_out_is_read_only_and_never_changes():
    x = tg.Tensor([1.0, 2.0])
    taken = x.numpy()
    with pytest.raises(ValueError, match="read-only"):
        taken[0] = 5
    x[0] = 5
    x += 1
    assert_array_equal(taken, [1, 2])
    assert_array_equal(x, [6, 3])


def test_an_extra_argument_is_not_taken_as_out():
    x, y = tg.Tensor([1.0]), tg.Tensor([2.0])
    for call in lambda: tg.exp(x, y), lambda: np.exp(x, y), lambda: np.add.at(y, 0, 1):
        with pytest.raises((TypeError, ValueError)):
            call()
    assert y.item() == 2


@pytest.mark.parametrize(
    "cut", [float, math.exp, np.asarray, tg.Tensor, lambda x: np.sum([x, x]), np.float64]
)
def test_a_live_graph_is_not_cut_silently(cut):
    x = variable(1.0)
    with pytest.raises((TypeError, ValueError), match=r"\.numpy\(\), \.item\(\)"):
        cut(x * 2)


def test_writing_a_live_tensor_into_an_array_is_refused():
    x, array = variable([1.0]), np.zeros(1)
    with pytest.raises(TypeError, match="a = a"):
        array += x
    with pytest.raises(TypeError, match="cut"):
        array[:] = x


def test_values_come_out_once_no_gradient_can_flow():
    x = variable(2.0)
    y = x * x
    with tg.no_grad():
        assert float(x) == 2
    y.backward()
    assert float(y) == np.asarray(y) == np.median([y]) == 4


def test_looking_always_works():
    y = (variable([1.5]) * 2).named("y")
    assert repr(y) == "Tensor([3.], requires_grad=True, name='y')"
    assert f"{y:.2f}" == "3.00" and f"{y * [1, 2]:.1f}" == "[3.0 6.0]"
    assert y > 2 and y == 3 and np.allclose(y, 3) and np.array_equal(y, [3]) and 3 in y
    assert y != "text" and np.shape(y) == (1,) and y.tolist() == [3]


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (np.median, "np.median"),
        (np.cbrt, "np.cbrt"),
        (np.add.reduce, "np.add.reduce"),
        (np.fft.fft, "np.fft.fft"),
        (lambda x: np.sum(x, where=True), "np.sum with these arguments"),
    ],
)
def test_a_numpy_function_without_a_derivative_says_so(call, name):
    with pytest.raises(TypeError, match=f"{name}.* has no derivative"):
        call(variable([1.0, 8.0]))
    assert_array_equal(call(tg.Tensor([1.0, 8.0])), call(np.array([1.0, 8.0])))


def test_a_shape_error_names_the_op_the_shapes_and_the_tensors():
    W, inputs = variable(np.ones((4, 2)), name="W1"), tg.ones((3, 5))
    with pytest.raises(ValueError, match=r"matmul of W1 \(4, 2\) and inputs \(3, 5\).*2 columns"):
        W @ inputs
    with pytest.raises(ValueError, match=r"add of W1 \(4, 2\) and inputs \(3, 5\).*broadcast"):
        np.add(W, inputs)
    with pytest.raises(ValueError, match=r"reshape of W1 \(4, 2\)"):
        W.reshape(3)
    with pytest.raises(IndexError, match=r"index of W1 \(4, 2\)"):
        W[4]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_independent_and_keeps_its_gradient(clone):
    x = variable([1, 2], name="x")
    (x * x).sum().backward()
    twin = clone(x)
    twin.sum().backward()
    twin[0] = 9
    assert (twin.name, twin.grad.tolist(), twin.tolist()) == ("x", [3, 5], [9, 2])
    assert (x.grad.tolist(), x.tolist()) == ([2, 4], [1, 2])
    with pytest.raises(TypeError, match="cut"):
        clone(x * 2)


def test_array_keeps_the_gradients_of_nested_tensors():
    angle = variable(0.0)
    tg.array([[tg.cos(angle), -tg.sin(angle)], [0, 1]]).sum().backward()
    assert angle.grad.item() == -1
    tg.full((2, 2), angle).sum().backward()
    assert angle.grad.item() == 3


def test_pytorchs_transpose_does_not_pass_for_numpys():
    with pytest.warns(RuntimeWarning, match="changes nothing"):
        tg.eye(2).transpose(0, 1)
    with pytest.raises(ValueError, match="swapaxes"):
        tg.ones((2, 3, 4)).transpose(1, 2)


def test_no_grad_nests_and_survives_errors():
    x = variable(1.0)
    with pytest.raises(KeyError), tg.no_grad():
        assert not (x * 2).requires_grad
        assert tg.enable_grad()(lambda: x * 2)().requires_grad
        raise KeyError
    assert (x * 2).requires_grad


def test_no_grad_does_not_reach_another_thread():
    x, results = variable(1.0), []
    with tg.no_grad():
        thread = threading.Thread(target=lambda: results.append(x * 2))
        thread.start()
        thread.join()
    assert results[0].requires_grad


def test_no_grad_does_not_reach_another_task():
    async def evaluating():
        with tg.no_grad():
            await asyncio.sleep(0)

    async def training():
        return variable(1.0) * 2

    async def both():
        return await asyncio.gather(evaluating(), training())

    assert asyncio.run(both())[1].requires_grad


def test_manual_seed_repeats_every_random_helper():
    def draws():
        tg.manual_seed(3)
        made = [tg.rand(2), tg.randn((2,), dtype=np.float32), tg.randint(0, 9, 2), tg.randperm(4)]
        return [t.tolist() for t in made]

    assert draws() == draws()
    assert sorted(draws()[-1]) == [0, 1, 2, 3]
    assert tg.rand(2).tolist() != draws()[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda xp: xp.zeros((2, 1)),
        lambda xp: xp.ones(2, dtype=np.float32),
        lambda xp: xp.full((2,), 7),
        lambda xp: xp.full_like(np.ones(2, np.float32), 7),
        lambda xp: xp.zeros_like([1, 2]),
        lambda xp: xp.eye(2, 3, 1),
        lambda xp: xp.arange(1, 7, 2),
        lambda xp: xp.linspace(0, 1, 3),
    ],
)
def test_creation_is_numpys(make):
    assert_array_equal(make(tg).numpy(), make(np), strict=True)


def test_percent_formatting_works_on_a_live_tensor():
    assert "cost %.1f, %d" % (variable(1.5) * 2, 7) == "cost 3.0, 7"  # noqa: UP031


def test_another_librarys_array_is_an_index_like_any_other():
    class Column:
        def __array__(self, dtype=None, copy=None):
            return np.array([1, 1])

    x = variable([1, 2])
    x[Column()].sum().backward()
    assert x.grad.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("habit", "ours"),
    [
        (lambda: tg.ones(2).view(1, 2), "reshape"),
        (lambda: tg.tensor([1.0]), "tg.Tensor"),
        (lambda: tg.cat([]), "concatenate"),
        (lambda: tg.zeros(2, 3), r"\(2, 3\)"),
    ],
)
def test_a_pytorch_habit_is_answered_with_our_spelling(habit, ours):
    with pytest.raises((AttributeError, TypeError), match=ours):
        habit()


def test_common_slips_in_making_a_tensor_are_named():
    with pytest.raises(ValueError, match="rows differ in length"):
        tg.Tensor([[1, 2], [3]])
    with pytest.raises(TypeError, match="dtype="):
        tg.Tensor([1, 2], np.float32)
    assert tg.randint(1, (2,)).tolist() == [0, 0]
