"""tg.jit as a whole: training, transforms, errors, threads, memory, and what learners can read."""

import copy
import gc
import os
import pickle
import subprocess
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from jit_helpers import compiles, runs_plain

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.compiler.function import MAX_TRACES
from tinygrad_edu.nn import functional as F


def training_step(model, optimizer, loss_of=F.cross_entropy):
    def step(x, y):
        optimizer.zero_grad()
        loss = loss_of(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def classifier():
    layers = nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout(0.2)
    model = nn.Sequential(*layers, nn.Linear(4, 2))
    return model, tg.optim.Adam(model.parameters(), 0.01)


def batch(size=6):
    return np.random.randn(size, 3), np.random.randint(2, size=size)


@compiles(traces=3)
def test_training_with_eager_steps_and_a_short_batch_between(jit):
    model, optimizer = classifier()
    plain = training_step(model, optimizer)
    step = jit(plain)
    for i in range(9):
        optimizer.lr *= 0.9
        yield (plain if i == 4 else step)(*batch(3 if i == 6 else 6))
    yield model.state_dict(), optimizer.state_dict(), [p.grad for p in model.parameters()]


@compiles(traces=4)
def test_one_step_serves_a_sweep_of_models(jit):
    step = jit(lambda model, optimizer, *data: training_step(model, optimizer)(*data))
    for _ in range(5):
        model = nn.Linear(3, 2)
        optimizer = tg.optim.Adam(model.parameters(), np.random.rand())
        for _ in range(3):
            yield step(model, optimizer, *batch())


def test_only_the_first_call_traces():
    step = tg.jit(training_step(*classifier()))
    step(*batch())
    traces = step.traces
    for _ in range(5):
        step(*batch())
    assert step.traces == traces
    assert len({entry.executable for entry in step._entries}) == 1


@compiles()
def test_a_recurrent_model(jit):
    embedding, lstm = nn.Embedding(5, 2), nn.LSTM(2, 2)
    optimizer = tg.optim.SGD([*embedding.parameters(), *lstm.parameters()], 0.1, momentum=0.9)
    step = jit(training_step(lambda x: lstm(embedding(x))[0][-1], optimizer))
    for _ in range(3):
        yield step(np.random.randint(5, size=(2, 3)), np.random.randint(2, size=3))


# Transforms and nesting


def bowl(x):
    return tg.sin(x * x[::-1]).sum()


@pytest.mark.parametrize(
    "function",
    [
        tg.grad(bowl),
        tg.value_and_grad(lambda x: (bowl(x), {"twice": x * 2}), has_aux=True),
        tg.jacobian(tg.softmax),
        tg.hessian(bowl),
        lambda x: tg.jvp(bowl, (x,), (x * 2,)),
        lambda x: tg.vjp(tg.tanh, x)[1](x),
        lambda x: tg.grad(lambda p: bowl(p["a"] * p["b"][0]))({"a": x, "b": [2.0]}),
    ],
)
@compiles()
def test_transforms(jit, function):
    f = jit(function)
    for _ in range(2):
        yield f(np.random.randn(2)), f(tg.randn(2))


@compiles(traces=1)
def test_the_derivative_at_a_python_number(jit):
    yield from map(jit(tg.grad(tg.grad(tg.tanh))), [0.5, 1.5, -1.0])


@compiles()
def test_jitted_functions_inside_others_and_inside_grad(jit):
    scale = 2
    inner = jit(lambda x: bowl(x) * scale)
    outer = jit(lambda x: tg.grad(inner)(x) + inner(x))
    for scale in 2, 2, 3:  # noqa: B007
        x = np.random.randn(3)
        yield inner(x), tg.grad(inner)(x), outer(x)


@compiles()
def test_recursion(jit):
    power = jit(lambda x, n: x * power(x, n - 1) if n else x**0)
    for n in 2, 3, 3:
        yield power(tg.randn(2), n)


def test_backward_through_a_result_says_what_to_do():
    f = tg.jit(nn.Linear(2, 1))
    with pytest.raises(RuntimeError, match=r"came out of a jitted function.*backward\(\) inside"):
        f(tg.ones(2)).sum().backward()


@runs_plain("an argument needs a gradient")
def test_backward_through_a_result_to_an_argument(jit):
    f, x = jit(bowl), tg.randn(3, requires_grad=True)
    for _ in range(3):
        yield f(x).backward(), x.grad
    yield tg.gradcheck(f, x).ok


@runs_plain("recorded before the call")
def test_a_graph_that_starts_outside(jit):
    w = tg.ones(2, requires_grad=True)
    f = jit(lambda: (hidden * hidden).sum().backward())
    for _ in range(3):
        hidden = w * 3
        yield f(), w.grad


# Custom ops


@compiles()
def test_a_custom_op_runs_once_at_each_call(jit):
    generator, runs = np.random.default_rng(0), []

    def forward(x, slope, how):
        runs.append(how)
        mask = slope * generator.random(x.shape) + np.random.rand()
        return x * mask, mask

    noisy, w = tg.custom_op(forward, lambda g, mask: g * mask), tg.ones(2, requires_grad=True)

    @jit
    def step(slope):
        noisy(w * tg.rand(2), slope, how="soft").sum().backward()

    for slope in 0.5, 0.5, 0.5, 0.7:
        yield step(slope), w.grad, runs


@compiles()
def test_a_custom_op_with_a_list_among_its_defaults(jit):
    def forward(x, runs=[]):  # noqa: B006
        runs.append(None)
        return x * len(runs), None

    f = jit(tg.custom_op(forward, None))
    yield f(tg.ones(2)), f(tg.ones(2))


@compiles()
def test_a_branch_after_a_custom_op(jit):
    cube = tg.custom_op(lambda x: (x**3, None), None)
    f = jit(lambda x: x if cube(x).sum() > 0 else -2 * x)
    for _ in range(8):
        yield f(tg.randn(3))


@runs_plain("shares scale, which can change, with the code of a custom op")
def test_a_custom_op_that_reads_what_the_step_writes(jit):
    scale = 1
    scaled = tg.custom_op(lambda x: (x * scale, None), lambda g, _: g * scale)

    @jit
    def f(x):
        nonlocal scale
        scale += 1
        return scaled(x)

    for _ in range(4):
        yield f(tg.ones(2))


@runs_plain("with the code of a custom op")
def test_a_custom_op_that_writes_to_its_argument(jit):
    log, op = [], tg.custom_op(lambda x, log: (x, log.append(x.sum())), None)
    f = jit(lambda x: op(x, log))
    for i in range(3):
        yield f(tg.ones(2) * i), log


@runs_plain("a new object among its settings")
def test_a_custom_op_that_is_given_a_closure(jit):
    op = tg.custom_op(lambda x, extra: (x + extra(), None), None)
    f = jit(lambda x: op(x, lambda: x.sum().item()))
    for i in range(3):
        yield f(tg.ones(2) * i)


# Errors


@pytest.mark.parametrize("calls_before", [0, 3])
def test_a_bad_index_is_an_error_and_changes_nothing(calls_before):
    model, optimizer = classifier()
    plain, log, seen = training_step(model, optimizer), [], np.zeros(1)

    @tg.jit
    def step(x, y, row):
        log.append(plain(x, y))
        seen[0] += 1
        return x[row]

    def state():
        parts = model.state_dict(), optimizer.state_dict(), tg.get_rng_state(), len(log), seen
        return repr([parts, [p.grad for p in model.parameters()]])

    for _ in range(calls_before):
        step(*batch(), np.array([0]))
    before = state()
    for _ in range(3):
        with pytest.raises(IndexError, match="index 6 is out of bounds"):
            step(*batch(), np.array([6]))
    with pytest.raises(ValueError, match="label"):
        step(batch()[0], np.full(6, 2), np.array([0]))
    assert state() == before
    step(*batch(), np.array([5]))
    assert len(log) == seen[0] == calls_before + 1


def test_an_error_whose_text_shows_values_is_only_that_error():
    table, count = nn.Embedding(3, 1), tg.zeros(())
    f = tg.jit(lambda i: table(i) * count.__iadd__(1) + table(i + 1))
    for _ in range(2):
        with pytest.raises(IndexError, match="run from 3 to 3"):
            f(np.array([2]))
        f(np.array([0]))
    assert count.item() == f.traces + 1 == 2


@pytest.mark.parametrize("calls_before", [0, 3])
@pytest.mark.parametrize(
    ("bad", "report"), [(-1.0, "result is not"), (0.0, "gradient of w is not")]
)
def test_nan_is_traced_to_its_origin(calls_before, bad, report):
    w = tg.ones(2, requires_grad=True, name="w")

    @tg.jit
    def step(x):
        w.grad = None
        tg.sqrt(w * x).sum().backward()

    for _ in range(calls_before):
        step(np.ones(2))
    with pytest.warns(RuntimeWarning, match=f"{report} finite: .*sqrt") as caught:
        step(np.array([1, bad]))
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(FloatingPointError, match="sqrt"), tg.detect_anomaly():
        step(np.array([1, bad]))
    step(np.full(2, 4.0))
    assert w.grad.tolist() == [1, 1]


def test_nan_in_forward_mode_is_reported():
    f = tg.jit(lambda x: tg.jvp(tg.sqrt, (x,), (np.ones(2),)))
    f(np.ones(2)), f(np.ones(2))
    with pytest.warns(RuntimeWarning, match="sqrt"):
        f(np.array([1.0, 0.0]))


def test_a_warning_points_at_the_line_to_change():
    def f(x):
        y = x * 2
        return y.tolist()

    with pytest.warns(RuntimeWarning, match=r"runs f as plain Python.*\.tolist\(\)") as caught:
        assert tg.jit(f)(tg.ones(1)) == [2]
    assert (caught[0].filename, caught[0].lineno) == (__file__, f.__code__.co_firstlineno + 2)


def interrupt_at(line, filename):
    """A trace function that presses Ctrl-C before the n-th line that runs in such a file."""
    lines = iter(range(line, -1, -1))

    def press(frame, event, argument):
        if not frame.f_code.co_filename.endswith(filename):
            return None
        if event == "line" and next(lines, None) == 0:
            raise KeyboardInterrupt
        return press

    return press


@pytest.mark.parametrize(("filename", "calls_before"), [("<tg.jit>", 3), ("test_jit.py", 0)])
def test_ctrl_c_leaves_a_whole_step_or_none(filename, calls_before):
    a, b, log, array = tg.zeros(2), tg.zeros(2, requires_grad=True), [], np.zeros(2)

    def step():
        a.data += 1
        log.append(1)
        array[:] += 1
        b.data += 1

    jitted, tracer = tg.jit(step), sys.gettrace()
    for _ in range(calls_before):
        jitted()
    for line in range(1000):
        try:
            sys.settrace(interrupt_at(line, filename))
            jitted()
            break
        except KeyboardInterrupt:
            assert a.tolist() == b.tolist() == array.tolist() == [len(log)] * 2
        finally:
            sys.settrace(tracer)
    assert line > 3 and type(array) is np.ndarray and gc.isenabled()


def test_what_is_not_a_function():
    with pytest.raises(TypeError, match="needs a function, not a Tensor"):
        tg.jit(tg.ones(2))


def test_without_llvmlite_the_error_names_the_command():
    code = "import sys; sys.modules['llvmlite'] = None; from tinygrad_edu import *; jit(exp)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[jit]"' in done.stderr and "in jit" in done.stderr


# Threads, the collector and memory


def test_threads_share_one_step():
    w, log = tg.zeros(500), []

    @tg.jit
    def step(x):
        w.data += x
        log.append(1)
        return x * 2

    def work(i):
        return all((step(np.full(500, i)) == 2 * i).all() for _ in range(100))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
    assert len(log) == 400 and (w.numpy() == 600).all()


def test_a_step_in_one_thread_survives_a_trace_in_another():
    w, tracing, stepped = tg.zeros(2), threading.Event(), threading.Event()
    step = tg.jit(lambda: w.__iadd__(1))
    step(), step()

    def pause(x):
        tracing.set()
        stepped.wait(0.05)
        return x, None

    waiting = tg.custom_op(pause, None)
    read = tg.jit(lambda: waiting(w * 1))
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        tracing.wait()
        step()
        stepped.set()
        reading.result()
    assert read().tolist() == w.tolist() == [3, 3]


def test_the_collectors_callbacks_are_no_part_of_the_function(capsys):
    f, thresholds = tg.jit(lambda x: [x + i for i in range(20)][-1]), gc.get_threshold()
    gc.callbacks.append(lambda phase, details: print(phase))
    gc.set_threshold(50)
    try:
        assert f(tg.ones(1)).item() == f(tg.ones(1)).item() == 20
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*thresholds)
    assert f.traces == 1 and capsys.readouterr().out


def test_calls_leave_nothing_behind():
    step, data = tg.jit(training_step(*classifier())), batch()

    def blocks_after(calls):
        for _ in range(calls):
            step(*data)
        return sys.getallocatedblocks()

    before = blocks_after(2500)  # by when Python's lists of free objects are full
    assert blocks_after(2500) - before < 100


@pytest.mark.parametrize("kind", [np.ones, tg.ones])
def test_a_trace_keeps_no_argument(kind):
    f, x = tg.jit(lambda x: x * 2), kind(5)
    f(x)
    held = weakref.ref(getattr(x, "_value", x))
    del x
    gc.collect()
    assert held() is None


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr("tinygrad_edu.compiler.function.FREE_TRACES", 100)
    f = tg.jit(tg.sum)
    assert [f(np.ones(n)) for n in range(1, 50)] == list(range(1, 50))
    assert len(f._entries) == MAX_TRACES


def test_too_many_objects_are_refused(monkeypatch):
    monkeypatch.setattr("tinygrad_edu.compiler.tracing.guard.MAX_CHECKS", 1000)
    data = [tg.ones(1) * i for i in range(500)]
    with pytest.warns(RuntimeWarning, match=r"too many objects .* among them data\["):
        assert tg.jit(lambda: data[7] * 2)().item() == 14


@tg.jit
def doubled(x):
    """Twice x."""
    return x * 2


def test_it_copies_and_pickles_as_the_function_does():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice x.")
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    model, x = tg.jit(nn.Linear(2, 1)), tg.ones(2)
    assert model(x).item() == copy.deepcopy(model)(x).item() == pickle.loads(pickle.dumps(model))(x)


# For learners


def test_the_program_can_be_read():
    weight = tg.ones((2, 3))
    f = tg.jit(lambda x: [tg.exp(x), tg.tanh(x @ weight) + tg.tanh(x @ weight)][1])
    with pytest.raises(RuntimeError, match="has not been called"):
        print(f.program)
    f(np.ones((4, 2)))
    assert "matmul(x, weight)" in f.program and "exp" not in f.program
    assert f.program.count("= tanh(") == 1
    assert "define" in f.llvm()


def test_text_never_becomes_code():
    key = "'] \n raise SystemExit # {0} \\"
    table = {key: tg.ones(1, name=key)}
    f = tg.jit(lambda **given: {key: (table[key] + given[key]).named(key)})
    with warnings.catch_warnings(action="error"):
        for _ in range(3):
            assert f(**table)[key].name == key


# The published results


def costs_of(X, Y, weights, activation, rate, steps):
    layers = [
        (tg.Tensor(W, requires_grad=True), tg.zeros((len(W), 1), requires_grad=True))
        for W in weights
    ]
    optimizer = tg.optim.SGD([p for layer in layers for p in layer], rate)

    def predict(A):
        for W, b in layers[:-1]:
            A = activation(W @ A + b)
        return tg.sigmoid(layers[-1][0] @ A + layers[-1][1])

    step = tg.jit(training_step(predict, optimizer, F.binary_cross_entropy))
    costs = [step(X, Y).item() for _ in range(steps)]
    return costs, lambda X, Y: 100 * ((predict(X) > 0.5) == Y).mean().item()


def test_the_flower():
    X, Y = tg.data.flower()
    random = np.random.RandomState(2)
    weights = random.randn(4, 2) * 0.01, random.randn(1, 4) * 0.01
    costs, accuracy = costs_of(X, Y, weights, tg.tanh, 1.2, 10_000)
    assert [costs[i] for i in (0, 1000, 7000)] == pytest.approx(
        [0.693048, 0.288083, 0.217504], 3e-6
    )
    assert costs[9000] == pytest.approx(0.2186, abs=2e-4)
    assert 90.5 <= accuracy(X, Y) <= 90.75


@pytest.fixture
def cats(shared_data):
    pytest.importorskip("h5py")
    return pytest.importorskip("common").read_cats(shared_data)


def test_cats_by_logistic_regression(cats):
    costs, accuracy = costs_of(*cats[0], [np.zeros((1, 12288))], None, 0.005, 2000)
    assert [costs[i] for i in (0, 100, 1900)] == pytest.approx([0.693147, 0.584508, 0.140872], 4e-6)
    assert [accuracy(*part) for part in cats] == pytest.approx([99.043, 70], abs=1e-3)


def test_cats_by_four_layers(cats):
    random = np.random.RandomState(1)
    weights = [random.randn(n, m) / np.sqrt(m) for m, n in pairwise([12288, 20, 7, 5, 1])]
    to_the_end = os.environ.get("HYPOTHESIS_PROFILE") == "thorough"
    costs, accuracy = costs_of(*cats[0], weights, tg.relu, 0.0075, 2500 if to_the_end else 101)
    assert costs[:101:100] == pytest.approx([0.7717493284237686, 0.6720534400822914], 1e-9)
    if to_the_end:
        assert costs[2400] == pytest.approx(0.09287821526472398, 1e-9)
        assert [accuracy(*part) for part in cats] == pytest.approx([98.565, 80], abs=1e-3)
