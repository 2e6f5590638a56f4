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
