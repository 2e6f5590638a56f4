"""What a function returns and changes, the jitted function returns and changes at every call."""

import logging
import math
import random
import threading
import time
import types
import warnings
from collections import defaultdict, deque, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from jit_helpers import compiles, runs_plain

import tinygrad_edu as tg
from tinygrad_edu import nn

X = tg.Tensor([1.0, -2.0, 3.0])
CALLS = 0


def batches(n=5):
    return [tg.randn(3) for _ in range(n)]


# Python's side effects


@compiles(traces=2)
def test_counters(jit):
    global CALLS
    CALLS = count = 0
    holder, counts = types.SimpleNamespace(n=0), {"n": 0.0}

    @jit
    def f(x):
        global CALLS
        nonlocal count
        CALLS, count = CALLS + 1, count + 2
        holder.n -= 1
        counts["n"] += 0.5
        f.calls += 1
        return x * count / CALLS

    f.calls = 0
    for x in batches(30):
        yield f(x), CALLS, count, holder, counts, f.calls


@compiles(traces=2)
def test_logs_grow(jit):
    losses, history, recent = [], defaultdict(list, norm=[]), deque(maxlen=3)
    note = recent.append

    @jit
    def f(x):
        losses.append(x.sum().item())
        history["norm"] += [{"value": x * x}]
        note(x.max())

    for i, x in enumerate(batches(40)):
        f(x)
        if i == 20:
            losses.clear()
    yield losses, history, list(recent)


@runs_plain("it reads losses, which grows")
def test_a_log_that_is_also_read(jit):
    losses = []

    @jit
    def f(x):
        losses.append(x.sum())
        return sum(losses)

    yield from map(f, batches())


@compiles()
def test_attributes_and_items_come_and_go(jit):
    holder, table = types.SimpleNamespace(), {}

    @jit
    def f(x):
        if hasattr(holder, "last"):
            table["last"] = holder.last
            del holder.last
        else:
            holder.last = x + table.pop("last", 0)

    for x in batches(7):
        yield f(x), holder, table


@compiles(traces=2)
def test_state_is_carried_from_call_to_call(jit):
    cell, average, h = nn.Linear(3, 3), tg.zeros(3), tg.zeros(3)

    @jit
    def f(x):
        nonlocal h, average
        h = tg.tanh(cell(h) + x).detach()
        average *= 0.9
        average[1:] += h[1:]

    for x in batches(6):
        yield f(x), h, average


@compiles(traces=2)
def test_a_result_is_passed_back_in(jit):
    cell, h = nn.Linear(3, 3), tg.zeros(3)
    f = jit(lambda h, x: tg.tanh(cell(h) + x))
    for x in batches():
        yield (h := f(h, x))


@compiles(traces=4)
def test_gradients_add_up_over_calls(jit):
    model = nn.Linear(3, 1)
    optimizer, count = tg.optim.SGD(model.parameters(), 0.1), 0

    @jit
    def step(x):
        nonlocal count
        model(x).sin().sum().backward()
        count += 1
        if count % 3 == 0:
            optimizer.step()
            optimizer.zero_grad()

    for x in batches(12):
        yield step(x), model.weight, model.weight.grad


@compiles()
def test_gradients_of_arguments_and_of_held_results(jit):
    @jit
    def f(x):
        z = (x * x).named("Z")
        cost = z.sin().sum()
        cost.backward()
        return cost, z

    for x in batches(3):
        cost, z = f(x.requires_grad_())
        yield cost, cost.grad, z, z.grad, x.grad


# Results


@compiles(traces=1)
def test_results_of_every_make(jit):
    Pair = namedtuple("Pair", "a b")

    @dataclass
    class Report:
        value: tg.Tensor
        note: str = "fine"

    f = jit(lambda x: (Report(x + 1), Pair([x], None), {"x": (x.sum(), 1)}, tg.ones(2), np.eye(2)))
    yield from map(f, batches(3))


@compiles(traces=1)
def test_results_are_the_callers_own(jit):
    w = tg.ones(3)

    @jit
    def f(a):
        w.data += 1
        return w * 2, w * 2, a * 2, a * 2, a + 0, tg.zeros(3), np.zeros(3)

    before = w.numpy()
    results = [f(np.arange(3.0) + i) for i in range(4)]
    for i, result in enumerate(results[:3]):
        for j, part in enumerate(result):
            part[0] = 10 * i + j
    yield results, before, f(np.ones(3))


# Python's numbers


@compiles(traces=3)
def test_item_and_arithmetic_on_it(jit):
    total = correct = 0

    @jit
    def f(x):
        nonlocal total, correct
        loss = (x * x).astype(np.float32).mean()
        total += loss.item() * len(x) / 7
        correct += (x > 0).sum().item()
        return loss.item(), float(loss), math.exp(loss.item()), round(loss.item(), 2), int(x.sum())

    for x in batches(20):
        yield f(x), total, correct


@compiles(traces=2)
def test_clipping_by_hand_with_item(jit):
    @jit
    def f(g):
        norm = (g * g).sum().item() ** 0.5
        return g * (1 / norm) if norm > 1.5 else g

    for x in batches(12):
        yield f(x.astype(np.float32))


@compiles(traces=4)
def test_a_schedule_in_plain_python(jit):
    @jit
    def f(step):
        return X * min(1, step / 5) * (1 + math.cos(math.pi * step / 30)) * np.sqrt(step)

    yield from map(f, range(30))


@compiles()
def test_an_integer_that_does_not_fit(jit):
    f = jit(lambda x, n: x + n)
    for n in 1, 2, 3:
        yield f(np.ones(2, np.uint8), n)
    with pytest.raises(OverflowError):
        f(np.ones(2, np.uint8), 300)
    for n in 2, 3, 2**70, 2**70:
        yield f(X, n)


@compiles()
def test_a_caught_division_by_zero(jit):
    @jit
    def f(d):
        try:
            return X * (1 / d)
        except ZeroDivisionError:
            return X

    yield f(0.0), f(2.0), f(0.0), f(4.0)


@compiles()
def test_types_are_as_in_the_plain_function(jit):
    @jit
    def f(x, rate):
        tests = isinstance(x, np.ndarray), isinstance(x, tg.Tensor), hasattr(x, "grad")
        return tests, type(x).__name__, type(rate).__name__, type(x.sum()).__name__, x * rate

    for x in np.ones(2), np.ones(2), tg.ones(2):
        yield f(x, 0.5)


# Branches


@compiles(traces=2)
def test_a_branch_on_a_value(jit):
    @jit
    def f(x):
        noise = tg.randn(3)
        return x + noise if x.sum() > 0 else x * noise

    yield from map(f, batches(12))


@compiles()
def test_a_loop_whose_length_depends_on_values(jit):
    @jit
    def f(x):
        while x.abs().max() < 2:
            x = x * 3
        return x

    yield from map(f, batches(8))


@runs_plain("boolean mask")
def test_a_mask_whose_size_depends_on_data(jit):
    yield from map(jit(lambda x: x[x > 0]), batches())


@compiles()
def test_a_fixed_mask(jit):
    mask = np.array([True, False, True])
    f = jit(lambda x: x[mask])
    yield from map(f, batches(3))
    mask[0] = False
    yield from map(f, batches(3))


@pytest.mark.parametrize(
    "function",
    [lambda x: x.tolist(), lambda x: f"{x.sum():.3f}", lambda x: "abc"[x.argmax()], np.median],
)
@runs_plain("takes values out")
def test_values_that_python_needs(jit, function):
    yield from map(jit(lambda x: function(x)), batches())


@runs_plain("catches an error")
def test_a_caught_index_error(jit):
    @jit
    def f(i):
        try:
            return X[i]
        except IndexError:
            return X[:1]

    for i in 7, 1, 2, 9:
        yield f(np.array([i]))


# NumPy's arrays


@compiles(traces=1)
def test_arrays_give_arrays_and_tensors_give_tensors(jit):
    @jit
    def f(a):
        t = tg.Tensor(a) * 2
        return np.tanh(a).T, a.sum(), t, tg.array(a), a + X, t.numpy() + 1, t.sum().numpy()

    @jit
    def g(a):
        hot, total = np.eye(3)[a.argmax()], np.zeros(3)
        total += np.asarray(a, np.float32)
        return hot, total, np.array(a), np.where(a[0] > 0, 1, 2), np.isscalar(a[0])

    for x in batches(3):
        yield f(x.numpy()), g(x.numpy())


@compiles(traces=1)
def test_arrays_are_updated_in_place(jit):
    weights, counts = {"W": np.ones(3)}, np.zeros(3, int)

    @jit
    def f(a):
        weights["W"] -= 0.1 * a
        counts[a.argmax()] += 1
        a *= 2
        first = total = a.sum()
        total += 1
        return first, total

    held = weights["W"]
    for x in batches():
        a = np.array(x)
        yield f(a), a, held, counts


@compiles(traces=1)
def test_a_returned_view_shares_memory(jit):
    f = jit(lambda a: (a[::-1].reshape(1, -1).T, doubled := a * 2, doubled[1:]))
    for x in batches(3):
        a = np.array(x)
        column, doubled, tail = f(a)
        column[0] = tail[0] = 7
        yield a, doubled


@runs_plain("uses a view")
def test_a_view_sees_a_later_write(jit):
    @jit
    def f(a):
        head = a[:2]
        a += 1
        return head.sum()

    for x in batches(3):
        yield f(np.array(x))


@runs_plain("overlaps")
def test_arguments_that_come_to_overlap(jit):
    @jit
    def f(a, b):
        a += 1
        return b * 2

    yield f(np.ones(2), np.ones(2)), f(np.ones(2), np.ones(2))
    both = np.ones(3)
    yield f(both[:2], both[1:]), both


@runs_plain("has no attribute 'fill'")
def test_a_method_that_only_arrays_have(jit):
    a = np.ones(2)
    f = jit(lambda x: a.fill(x))
    for i in range(3):
        yield f(i), a


@pytest.mark.parametrize("kind", [np.array, tg.Tensor])
@compiles(traces=4)
def test_a_batch_is_sliced_inside(jit, kind):
    data, labels, seen = map(kind, (np.random.randn(50, 2), np.arange(50), np.zeros(50)))

    @jit
    def f(i):
        seen[i] += 1
        return data[i : i + 4] * labels[i], data[-i, :] + data.T[None, ..., i : i + 4].mT

    yield from map(f, range(0, 50, 2))
    yield seen
    with pytest.raises(IndexError):
        f(50)


@compiles(traces=1)
def test_a_computed_index(jit):
    data = np.random.randn(9, 2)

    @jit
    def f(x):
        i = np.random.randint(6)
        return data[i] + data[i : i + 3] * data[x.argmax().item()]

    yield from map(f, batches())


@runs_plain("slice or reshape of another")
def test_a_write_through_a_moving_slice(jit):
    data = np.zeros(6)

    @jit
    def f(i):
        part = data[i : i + 2]
        part += 1

    for i in range(4):
        yield f(i), data


def test_an_argument_that_is_a_view_cannot_be_written():
    f, whole = tg.jit(lambda x: x.__iadd__(1)), tg.zeros((2, 3))
    f(tg.ones(3)), f(tg.ones(3))
    with pytest.raises(ValueError, match="slice or reshape"):
        f(whole[0])


# Randomness


@compiles(traces=1)
def test_draws_are_fresh_and_in_order(jit):
    @jit
    def f(x):
        tg.rand(2)  # unused, but it moves the generator on
        return nn.functional.dropout(x, 0.3) + tg.randn(3), tg.randint(0, 9, 2), tg.randperm(4)

    for x in batches():
        yield f(x), tg.rand(1)


@compiles(traces=1)
def test_numpy_draws_afresh(jit):
    generator, data = np.random.default_rng(1), np.random.randn(9, 3)
    uniform = generator.uniform

    @jit
    def f(x, spread):
        kept = np.random.rand(*x.shape) < 0.8
        rows = data[generator.integers(9, size=2)]
        noise = generator.normal(0, spread, 3) + uniform(size=3)
        return x * kept + rows + noise, generator.random(), generator.permutation(data)

    for i, x in enumerate(batches()):
        yield f(x, i / 2), np.random.rand(), generator.random()


@compiles(traces=2)
def test_a_random_branch(jit):
    yield from map(jit(lambda x: x[::-1] if np.random.rand() < 0.5 else x), batches(12))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: random.random(),
        lambda: np.random.seed(0),
        lambda: tg.manual_seed(0),
        lambda: np.random.shuffle([1, 2, 3]),
        lambda: np.random.get_state()[2],
    ],
)
@runs_plain("")
def test_other_randomness_never_freezes(jit, draw):
    random.seed(0)
    f = jit(lambda: (draw(), X * 2))
    for _ in range(3):
        yield f(), np.random.rand(), tg.rand(1)


@runs_plain("no seed")
def test_a_generator_with_no_seed(jit):
    f = jit(lambda: X + np.random.default_rng().random())
    yield len({f().sum().item() for _ in range(4)})


# The world outside


@runs_plain("it calls print()")
def test_printing_now_and_then_leaves_the_other_calls_compiled(jit, capsys):
    count = 0

    @jit
    def f(x):
        nonlocal count
        if count % 10 == 0:
            print(count)
        count += 1
        return x * 2

    yield [f(x) for x in batches(35)], capsys.readouterr().out
    assert isinstance(f, types.FunctionType) or (f.traces <= 3 and f.program)


@runs_plain("it calls time")
def test_logging(jit, caplog):
    caplog.clear()
    f = jit(lambda x: logging.getLogger().error("step") or x * 2)
    yield [f(x) for x in batches(3)], len(caplog.records)


@runs_plain("it uses the lock")
def test_a_lock(jit):
    lock = threading.Lock()

    @jit
    def f(x):
        with lock:
            return x * lock.locked()

    yield from map(f, batches(3))


@runs_plain("it calls perf_counter()")
def test_a_refusal_cannot_be_swallowed(jit):
    @jit
    def f():
        try:
            return time.perf_counter()
        except:  # noqa: E722
            return 0

    yield 0 < f() < f() < f()


# Stand-ins behave as what they stand for


@compiles()
def test_an_array_has_no_attributes_of_a_tensor(jit):
    f = jit(lambda x: x * getattr(x, "requires_grad", 7))
    yield f(np.ones(2)), f(np.ones(2)), f(X)


@compiles()
def test_astype_without_a_copy_gives_the_array_itself(jit):
    @jit
    def f(x):
        y = x.astype(float, copy=False)
        y += 1

    for x in np.zeros(2), np.zeros(2), np.zeros(2, int):
        yield f(x), x


@runs_plain("a dict or a set")
def test_an_element_as_a_key(jit):
    f = jit(lambda labels: {1: 0.5}.get(labels[0], 2.0))
    yield f(np.array([1])), f(np.array([0])), f(np.array([1]))


@compiles()
def test_python_s_integers_do_not_overflow(jit):
    f = jit(lambda k, n: (k.item() * 2**60, divmod(100, n)))
    for n in 1, 2, 3:
        yield f(tg.Tensor(n), n)
    with warnings.catch_warnings(action="ignore"):
        yield f(tg.Tensor(9), 9)


@compiles(traces=1)
def test_arrays_that_are_built_inside(jit):
    @jit
    def f(y, labels, t):
        total = np.full(2, 0.5)
        total += np.array([y[1], -y[0] * t])
        weights = np.array([1.0, 2.0, 4.0])[labels]
        return total, weights, np.asarray([[y[0], 1], [t, y.sum().item()]], np.float32)

    for t in 0.1, 0.2, 0.3:
        yield f(np.random.randn(2), np.random.randint(0, 3, 4), t)
