"""The backward pass: who gets a gradient, hooks, and what is kept or released."""

import gc
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_edu as tg
from tinygrad_edu.graph import switched
from tinygrad_edu.program import Tape


def variable(data):
    return tg.Tensor(data, requires_grad=True)


def memory_of(work):
    """The bytes that `work` leaves allocated while its result is held, and its peak."""
    tracemalloc.start()
    try:
        _result = work()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def test_gradients_accumulate_in_every_held_tensor():
    x, constant = variable(3.0), tg.Tensor(2.0)
    square = x * x
    y = square * constant + square
    y.backward(retain_graph=True)
    y.backward()
    assert (y.grad.item(), square.grad.item(), x.grad.item(), constant.grad) == (2, 6, 36, None)


def test_a_second_pass_is_an_error_that_changes_nothing():
    x, other = variable(3.0), variable(1.0)
    shared = x * x
    (shared * 2).backward()
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        (shared + other * 2).backward()
    assert (x.grad.item(), other.grad) == (12, None)


def test_backward_says_what_it_needs():
    y = variable([1, 2]) * 2
    with pytest.raises(ValueError, match=r"shape \(2,\).*sum"):
        y.backward()
    with pytest.raises(ValueError, match=r"\(2,\), not \(3,\)"):
        y.backward(np.ones(3))
    with pytest.raises(RuntimeError, match="requires_grad=True"):
        y.detach().sum().backward()


def test_a_frozen_tensor_gets_no_gradient():
    x, y = variable(1.0), variable(2.0)
    product = x * y
    x.requires_grad = False
    product.backward()
    assert (x.grad, y.grad.item()) == (None, 1)


def test_a_hook_sees_the_whole_gradient_and_may_replace_it():
    x, seen = variable([1, 2]), []
    y = x * 1
    y.register_hook(lambda g: seen.append(g.tolist()))
    handle = y.register_hook(lambda g: -g)
    (y + y).sum().backward(retain_graph=True)
    assert (seen, x.grad.tolist()) == ([[2, 2]], [-2, -2])
    handle.remove()
    y.sum().backward()
    assert x.grad.tolist() == [-1, -1]


def test_a_hook_that_fails_loses_nothing():
    x = variable([1, 2])
    y = (x * 3).sum()
    handle = x.register_hook(lambda g: g[:1])
    with pytest.raises(ValueError, match="hook's result"):
        y.backward()
    handle.remove()
    y.backward()
    assert (x.grad.tolist(), y.grad.item()) == ([3, 3], 1)


def test_a_long_chain_needs_no_recursion_no_collector_and_little_memory():
    x, length = variable(1.0), 30_000

    def chain():
        y = x
        for _ in range(length):
            y = y * 1.0
        y.backward()
        return weakref.ref(y._node)

    gc.disable()
    try:
        left, peak = memory_of(chain)
    finally:
        gc.enable()
    assert x.grad.item() == 1
    assert peak < 700 * length
    assert left < 20 * length


def test_keeping_losses_keeps_no_activations_inputs_or_old_parameters():
    W, X = variable(np.ones((100, 100)) / 100), np.ones((100, 100))

    def train():
        losses = []
        for _ in range(50):
            loss = tg.tanh(W @ X).named("A").mean()
            loss.backward()
            W.data -= W.grad
            losses.append(loss)
        return losses

    assert memory_of(train)[0] < 8 * X.nbytes


@pytest.mark.parametrize("carry", [lambda h, w: h * 0.5, lambda h, w: (h * w).detach()])
def test_a_gradient_free_loop_keeps_no_history(carry):
    w = variable(np.ones(1000))

    def loop():
        h = tg.ones(1000)
        for _ in range(1000):
            h = carry(h, w)
        return h

    assert memory_of(loop)[0] < 40_000


def test_slicing_in_a_loop_fills_one_gradient_array():
    x, tape = variable(np.ones((200, 3))), Tape()
    total = sum(row.sum() * i for i, row in enumerate(x))
    with switched(observer=tape):
        total.backward()
    assert sum(step.value.size for step in tape.steps) < 10 * x.size
    assert_array_equal(x.grad.numpy()[:, 0], np.arange(200))


def test_writing_in_a_loop_keeps_one_version():
    h = variable(np.ones(500))

    def fill():
        out = tg.zeros((200, 500))
        for t in range(200):
            out[t] = out[t - 1] + h
        out.sum().backward()

    assert memory_of(fill)[1] < 12 * 200 * 500 * 8
    assert_array_equal(h.grad, np.full(500, 200 * 201 / 2))


def test_threads_add_up_their_gradients():
    w = variable(np.ones(20_000))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (w * 1).sum().backward(), range(400)))
    assert_array_equal(w.grad, 400)
