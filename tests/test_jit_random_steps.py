"""Random statements on shared state, some in a jitted function and some between its calls."""

import types
import warnings

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from jit_helpers import assert_same, snapshot

import tinygrad_edu as tg

STATEMENTS = """
    a += 1
    a[i % 3] = r
    a = a * 0.5
    a, b = b, a
    b = a
    b = a[::-1]
    b -= np.tanh(a) * r
    b = np.array(t.numpy())
    b = np.zeros(3); b[1:] += a[:2]
    t += b
    t = tg.Tensor(a)
    t = tg.sigmoid(w.detach())
    t[i % 3] = 2
    t.data = u
    t, u = u, t
    u = t
    u = w.data
    u = tg.randn(3)
    u *= r
    u = u.astype(np.float32)
    (w * t).sin().sum().backward()
    (w[i % 3] * b).sum().backward()
    w.grad = None
    w.grad = u
    u = u if w.grad is None else w.grad
    w.data -= r * (1 if w.grad is None else w.grad)
    w = tg.Tensor(b, requires_grad=True)
    i += 1
    i = 0
    i = t.argmax().item()
    r = r * 0.9
    r = u.mean().item()
    r = a.mean()
    r = np.random.rand()
    t = t * 2 if u.sum() > 0 else t + r
    o.x = getattr(o, "x", 1) * u
    o.x = r
    d["k"] = t
    d.pop("k", None)
    t = d.get("k", t) + 1
    log.append((r, u))
    log.clear()
""".strip().split("\n    ")
NAMES = "a, b, t, u, w, i, r, o, d, log"
statements = st.sampled_from(STATEMENTS)


def play(jit, inside, between):
    tg.manual_seed(0)
    np.random.seed(0)
    state = {"np": np, "tg": tg, "a": np.arange(3.0), "b": np.ones(3), "i": 0, "r": 0.5}
    state |= {"t": tg.randn(3), "u": tg.randn(3), "w": tg.randn(3, requires_grad=True)}
    state |= {"o": types.SimpleNamespace(), "d": {}, "log": []}
    exec("\n  ".join(["def f():", f"global {NAMES}", *inside, "return t * r, a + 0"]), state)
    f, seen = jit(state["f"]), []
    for statement in between:
        seen.append(snapshot([f(), f(), eval(f"{NAMES}, w.grad, a is b, t is u", state)]))
        exec(statement, state)
    return snapshot(seen)


@given(st.lists(statements, min_size=2, max_size=6), st.lists(statements, min_size=3, max_size=4))
def test_a_random_step(inside, between):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "tg.jit")
        assert_same(play(tg.jit, inside, between), play(lambda f: f, inside, between))
