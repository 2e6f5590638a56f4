import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu.optim import lr_scheduler


def warm_up_then_cosine(kinds, optimizer):
    parts = [kinds.LinearLR(optimizer, 0.1, total_iters=4), kinds.CosineAnnealingLR(optimizer, 16)]
    return [kinds.SequentialLR(optimizer, parts, milestones=[4])]


def three_in_turn(kinds, optimizer):
    parts = [
        kinds.LambdaLR(optimizer, lambda t: (t + 1) / 3),
        kinds.StepLR(optimizer, 2, 0.5),
        kinds.LinearLR(optimizer, 0.5, 0.0, 6),
    ]
    return [kinds.SequentialLR(optimizer, parts, milestones=[3, 9])]


SCHEDULES = {
    "step": lambda kinds, o: [kinds.StepLR(o, 3, 0.5)],
    "milestones": lambda kinds, o: [kinds.MultiStepLR(o, [0, 4, 4, 11])],
    "exponential": lambda kinds, o: [kinds.ExponentialLR(o, 0.9)],
    "linear": lambda kinds, o: [kinds.LinearLR(o)],
    "cosine past its end": lambda kinds, o: [kinds.CosineAnnealingLR(o, 6, eta_min=0.01)],
    "lambda": lambda kinds, o: [kinds.LambdaLR(o, [lambda t: 0.9**t, lambda t: 1 / (t + 2)])],
    "two at once": lambda kinds, o: [kinds.LinearLR(o, 0.1), kinds.CosineAnnealingLR(o, 25)],
    "warm-up then cosine": warm_up_then_cosine,
    "three in turn": three_in_turn,
}
each_schedule = pytest.mark.parametrize("make", SCHEDULES.values(), ids=SCHEDULES)


def optimizer_in(library):
    a, b = (library.zeros(1, requires_grad=True) for _ in range(2))
    (a + b).backward()
    return library.optim.SGD([{"params": [a]}, {"params": [b], "lr": 0.3}], lr=1.0)


def rates(optimizer, schedulers, steps):
    found = []
    for _ in range(steps):
        found.append([group["lr"] for group in optimizer.param_groups])
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
    return found


@each_schedule
def test_rates_match_pytorch_even_after_a_change_by_hand(make):
    torch = pytest.importorskip("torch")
    results = []
    for library in tg, torch:
        optimizer = optimizer_in(library)
        schedulers = make(library.optim.lr_scheduler, optimizer)
        before = rates(optimizer, schedulers, 10)
        optimizer.param_groups[0]["lr"] *= 0.5
        results.append(before + rates(optimizer, schedulers, 10))
    np.testing.assert_allclose(*results, rtol=1e-12, atol=1e-15)


def test_warm_up_then_cosine_by_hand():
    optimizer = optimizer_in(tg)
    found = np.array(rates(optimizer, warm_up_then_cosine(lr_scheduler, optimizer), 21))
    expected = [0.1, 0.325, 0.55, 0.775, *(1 + np.cos(np.linspace(0, np.pi, 17))) / 2]
    np.testing.assert_allclose(found, np.outer(expected, [1, 0.3]), atol=1e-15)


def test_a_long_cosine_does_not_drift():
    scheduler = lr_scheduler.CosineAnnealingLR(optimizer_in(tg), 10_000)
    for _ in range(15_000):
        scheduler.step()
    assert scheduler.get_last_lr() == pytest.approx([0.5, 0.15], rel=1e-10)


@each_schedule
@pytest.mark.parametrize("stop", [0, 3, 4, 10])
@pytest.mark.parametrize("optimizer_first", [True, False])
def test_a_schedule_resumes_exactly_in_either_order(make, stop, optimizer_first):
    optimizer = optimizer_in(tg)
    schedulers = make(lr_scheduler, optimizer)
    rates(optimizer, schedulers, stop)
    optimizer_state, *states = (part.state_dict() for part in (optimizer, *schedulers))
    expected = rates(optimizer, schedulers, 12)

    optimizer = optimizer_in(tg)
    if optimizer_first:
        optimizer.load_state_dict(optimizer_state)
    schedulers = make(lr_scheduler, optimizer)
    for scheduler, state in zip(schedulers, states, strict=True):
        scheduler.load_state_dict(state)
    if not optimizer_first:
        optimizer.load_state_dict(optimizer_state)
    assert rates(optimizer, schedulers, 12) == expected


def test_a_user_s_schedule():
    class InverseTime(lr_scheduler.LRScheduler):
        def get_lr(self):
            return [base / (1 + self.last_epoch) for base in self.base_lrs]

    optimizer = optimizer_in(tg)
    assert rates(optimizer, [InverseTime(optimizer)], 2) == [[1, 0.3], [0.5, 0.15]]


def test_a_state_dict_that_does_not_fit_changes_nothing():
    optimizer = optimizer_in(tg)
    [scheduler] = warm_up_then_cosine(lr_scheduler, optimizer)
    before = scheduler.state_dict()
    other = optimizer_in(tg)
    parts = [lr_scheduler.LinearLR(other), lr_scheduler.StepLR(other, 2)]
    lone = tg.optim.SGD([tg.zeros(1, requires_grad=True)])
    for saved, words in [
        (parts[1], "SequentialLR did not save it"),
        (lr_scheduler.SequentialLR(other, parts, [2]), "CosineAnnealingLR did not save it"),
        (three_in_turn(lr_scheduler, other)[0], "3 schedulers"),
        (warm_up_then_cosine(lr_scheduler, lone)[0], "1 parameter group"),
    ]:
        with pytest.raises(ValueError, match=words):
            scheduler.load_state_dict(saved.state_dict())
        assert scheduler.state_dict() == before


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda o: lr_scheduler.StepLR(o, 0), "step_size must be 1 or more"),
        (lambda o: lr_scheduler.CosineAnnealingLR(o, 0), "T_max must be 1 or more"),
        (lambda o: lr_scheduler.LinearLR(o, 0), "start_factor"),
        (lambda o: lr_scheduler.LambdaLR(o, [abs]), "each of the 2 groups"),
        (lambda o: lr_scheduler.SequentialLR(o, [lr_scheduler.StepLR(o, 1)], [3]), "0 milestone"),
    ],
)
def test_bad_arguments_are_explained(make, words):
    with pytest.raises(ValueError, match=words):
        make(optimizer_in(tg))
