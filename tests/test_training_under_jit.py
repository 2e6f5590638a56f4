"""Optimizers, schedules, clipping and checkpoints inside and around a compiled step."""

import numpy as np
import pytest
from test_optim import SignDescent, each_optimizer
from test_schedules import each_schedule

import tinygrad_edu as tg
from tinygrad_edu import nn

pytest.importorskip("llvmlite")


def weights_after(wrap, make_optimizer, make_schedules, dtype=np.float64, pause=None):
    tg.manual_seed(0)
    model, x = nn.Linear(3, 2, dtype=dtype), tg.randn(5, 3, dtype=dtype)
    optimizer = make_optimizer([{"params": [model.weight]}, {"params": [model.bias], "lr": 0.02}])
    schedulers = make_schedules(tg.optim.lr_scheduler, optimizer)

    def step():
        optimizer.zero_grad()
        model(x).sin().sum().backward()
        tg.optim.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()

    wrapped = wrap(step)
    for i in range(12):
        (step if i == 5 else wrapped)()
        if i == 7:
            optimizer.lr = 0.01
        if i == 9 and pause:
            parts = model, optimizer, *schedulers
            tg.save([part.state_dict() for part in parts], pause)
            wrapped()
            for part, state in zip(parts, tg.load(pause), strict=True):
                part.load_state_dict(state)
    return np.concatenate([p.numpy().ravel() for p in model.parameters()])


@each_optimizer
def test_each_optimizer_compiles_and_resumes(kind, settings, tmp_path):
    parts = (
        lambda groups: getattr(tg.optim, kind)(groups, **settings),
        lambda kinds, optimizer: [kinds.CosineAnnealingLR(optimizer, 20)],
        np.float32,
    )
    compiled = weights_after(tg.jit, *parts, pause=tmp_path / "state")
    np.testing.assert_allclose(compiled, weights_after(lambda f: f, *parts), rtol=1e-4, strict=True)


def test_a_changing_rate_needs_no_new_trace():
    model = nn.Linear(2, 2)
    optimizer = tg.optim.AdamW(model.parameters())
    scheduler = tg.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)

    @tg.jit
    def step(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    traces = []
    for _ in range(10):
        step(tg.ones(2))
        scheduler.step()
        traces.append(step.traces)
    assert traces[-1] == traces[3]


def test_a_user_s_optimizer_compiles():
    parts = lambda groups: SignDescent(groups, 0.1), lambda kinds, o: [kinds.ExponentialLR(o, 0.9)]
    results = [weights_after(wrap, *parts, np.float32) for wrap in (tg.jit, lambda f: f)]
    np.testing.assert_allclose(*results, rtol=1e-5, strict=True)


@each_schedule
def test_each_schedule_steps_inside_a_compiled_step(make):
    results = [weights_after(wrap, tg.optim.Adam, make) for wrap in (tg.jit, lambda f: f)]
    np.testing.assert_allclose(*results, rtol=1e-9)


def swish_forward(x):
    s = 1 / (1 + np.exp(-x))
    return x * s, (x, s)


def swish_backward(dout, cache):
    x, s = cache
    return dout * s * (1 + x * (1 - s))


@pytest.mark.parametrize("activation", [tg.tanh, tg.custom_op(swish_forward, swish_backward)])
def test_a_new_function_resumes_bit_for_bit(activation, tmp_path):
    def train(steps, resume=False):
        tg.manual_seed(0)
        model = nn.Sequential(nn.Linear(30, 40), nn.Dropout(), nn.Linear(40, 3))
        optimizer = tg.optim.Adam(model.parameters(), lr=0.05)
        if resume:
            weights, averages, rng = tg.load(tmp_path / "state")
            model.load_state_dict(weights)
            optimizer.load_state_dict(averages)
            tg.set_rng_state(rng)

        @tg.jit
        def step(x):
            optimizer.zero_grad()
            activation(model(x)).mean().backward()
            optimizer.step()

        for _ in range(steps):
            step(tg.randn(33, 30))
        state = [model.state_dict(), optimizer.state_dict(), tg.get_rng_state()]
        tg.save(state, tmp_path / "state")
        return [p.numpy().tobytes() for p in model.parameters()]

    whole = train(6)
    train(3)
    assert train(3, resume=True) == whole


def test_a_target_network_is_loaded_and_a_time_is_filled_in_without_new_traces():
    model, target = nn.Linear(2, 2), nn.Linear(2, 2)

    @tg.jit
    def step(t):
        model.bias.data += tg.full(2, t)
        target.load_state_dict(model.state_dict())

    for t in np.linspace(0, 1, 5).tolist():
        step(t)
    assert step.traces == 1
    assert target.bias.tolist() == model.bias.tolist()
