"""A compiled program at run time: its checks, its calls to NumPy, its memory and its threads."""

import gc
import multiprocessing
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import course_models
import layer_models
import numpy as np
import pytest
from jit_native_helpers import (
    assert_alike,
    assert_compiles,
    compiling_for,
    plainly,
    with_gradients,
)

import tinygrad_edu as tg
from tinygrad_edu.nn import functional as F
from tinygrad_edu.op import Op, elementwise

random = np.random.default_rng(0)
table = random.normal(size=(5, 40))

INDEXING = {
    "rows": lambda x, i: x[i],
    "elements": lambda x, i: x[i, i],
    "gradient": lambda x, i: tg.grad(lambda x: x[i].sum())(x),
    "unused": lambda x, i: (x[i], x)[1],
    "labels": lambda x, i: F.cross_entropy(x[:3, :5], i),
    "embedding": lambda x, i: F.embedding(i, x),
}


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_out_of_range_is_an_error(name):
    f, good = INDEXING[name], np.array([4, 0, 4])
    jitted = assert_compiles(f, table, good)
    for bad in 5, -6, 2**40, -(2**63):
        with pytest.raises((IndexError, ValueError)):
            jitted(table, np.array([0, bad, 1]))
    assert_alike(jitted(table, good[::-1].copy()), plainly(f, table, good[::-1]))


@pytest.mark.parametrize("squash", [tg.sigmoid, lambda z: z * 0.5])
def test_a_stray_target_is_an_error(squash):
    z = np.full(3, 0.5)
    jitted = assert_compiles(lambda z, y: F.binary_cross_entropy(squash(z), y), z, np.ones(3))
    with pytest.raises(ValueError, match="between 0 and 1"):
        jitted(z, np.array([0.0, 2.0, 1.0]))


@pytest.mark.parametrize("index", [[2] * 20, [-1, 4, 0] * 7, np.arange(20, dtype=np.uint8) % 5])
def test_repeated_indices_add_up(index):
    assert_compiles(with_gradients(lambda x: x[index]), table[:, 0])
    assert_compiles(with_gradients(lambda x: x[index]), table)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i4", "i8", "u8", "f2"])
def test_other_dtypes(dtype):
    def f(x, y):
        sums = x.sum(0), x.max(1), x.min(), x.mean(), x.argmax(1), (x > y).any(0), x.prod(0)
        return *sums, x + y, x * y, np.maximum(x, y), x.astype(np.float32), x[::-1], x <= 2.5

    x, y = random.integers(-3, 4, (2, 3, 37)).astype(dtype)
    assert_compiles(f, x, y)


def test_arrays_that_kernels_cannot_read_directly():
    records = np.zeros(9, [("flag", "u1"), ("x", "f8")])
    records["x"] = np.arange(9)
    assert_compiles(lambda x, e: (x * 2, e + 1, e.sum(0), e.T @ e), records["x"], np.ones((0, 3)))
    for x in np.broadcast_to(table[0], (7, 40)), table.astype(">f8"), np.arange(9, dtype=">i4"):
        assert_compiles(lambda x: (x.sum(), x * x), x)


@pytest.mark.parametrize("name", ["cbrt", "exp"])  # a name of ours must not bring our lowering
def test_a_new_op_runs_as_numpy(name):
    new = elementwise(name, np.cbrt, lambda g, out, x: g / (3 * out * out))
    jitted = assert_compiles(with_gradients(lambda x: new(x.T[1:] * 2) + new(x.T[1:])), table)
    assert f"NumPy: %4 {name}" in jitted.program


def test_a_custom_op_keeps_its_cache_between_kernels():
    cube = tg.custom_op(lambda x: (x**3, x), lambda dout, x: 3 * x * x * dout)
    f = with_gradients(lambda x: np.tanh(cube(np.tanh(x) + 1) * cube(x[::-1])).sum(0))
    jitted = tg.jit(f)
    for x in table, table / 2, table / 3:
        assert_alike(jitted(x), plainly(f, x))
    assert "NumPy" in jitted.program


def test_every_rule_is_for_an_op():
    from tinygrad_edu.compiler.native.lower import RULES

    modules = [module for name, module in sys.modules.items() if name.startswith("tinygrad_edu.")]
    ops = {x.name for module in modules for x in vars(module).values() if isinstance(x, Op)}
    assert set(RULES) <= ops


@pytest.mark.parametrize("size", [3, 3000])
def test_a_result_is_never_written_again(size):
    def f(x):
        return x * 2, (x + 1).T, x.sum()

    for wrap in np.asarray, tg.Tensor:
        inputs = [wrap(np.full((size, 2), float(i))) for i in range(6)]
        jitted, kept = tg.jit(f), []
        for x in inputs:
            a, b, c = jitted(x)
            kept.append((a[1:], b if wrap is np.asarray else b.numpy(), c))
            del a, b, c
        for x, parts in zip(inputs, kept, strict=True):
            assert_alike(parts, (f(x)[0][1:], *f(x)[1:]))


@pytest.mark.parametrize(
    "workload",
    [
        course_models.Network("deep", (30, 9, 5, 1), 21, "relu", 0.01),
        layer_models.Recurrent("rnn", steps=3, batch=5, inputs=4, hidden=6),
        layer_models.CNN("cnn", side=12, channels=(1, 3, 4), kernel=2, batch=9),
        layer_models.Transformer("transformer", blocks=1, width=8, heads=2, tokens=3, batch=2),
    ],
    ids=lambda workload: workload.name,
)
def test_usual_models_train_with_no_call_to_numpy(workload):
    plain, jitted = workload.eager_step(tg, tg.Tensor), tg.jit(workload.eager_step(tg, tg.Tensor))
    for _ in range(4):
        assert_alike(jitted(), plain())
    assert "NumPy" not in jitted.program


def test_many_batch_sizes_share_their_memory():
    model = tg.nn.Linear(300, 300)
    optimizer = tg.optim.Adam(model.parameters())

    @tg.jit
    def step(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    held = []
    tracemalloc.start()
    for batch in range(2, 5):
        for _ in range(3):
            step(np.ones((batch, 300)))
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] - held[0] < 4 * model.weight.numpy().nbytes  # one trace's outputs are 8 times


def test_a_loop_s_rounds_share_their_code():
    def kernels(rounds):
        def f(h, w):
            for _ in range(rounds):
                h = np.tanh(h @ w)
            return h

        return assert_compiles(f, table, np.eye(40)).llvm().count("define")

    assert kernels(30) == kernels(3)


def large_product(scale):
    a = np.arange(200.0 * 200).reshape(200, 200) % 7
    compiled = tg.jit(lambda a: np.tanh(a @ a / 1e4).sum())
    return all(np.isclose(compiled(a * k), np.tanh(a @ a * k * k / 1e4).sum()) for k in scale)


def test_threads_of_the_user_s_share_the_workers():
    with compiling_for("three threads"), ThreadPoolExecutor(3) as pool:
        assert all(pool.map(large_product, random.uniform(size=(3, 30))))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_run_and_compile():
    with compiling_for("three threads"):
        assert large_product([1, 2, 3])
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert all(pool.map_async(large_product, [[1, 2, 3]] * 2).get(timeout=60))


def test_python_exits_while_workers_are_awake():
    code = "import tinygrad_edu as tg; f, x = tg.jit(tg.exp), tg.ones(10**6); f(x); f(x)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_a_loop_of_writes_copies_its_array_only_once():
    def f(h):
        states = tg.zeros((20, 40))
        for t in range(20):
            states[t] = np.tanh(states[t - 1] + h)
        return states

    assert assert_compiles(f, table[0]).program.count(" over 800") <= 2  # zeros, and the result
