import copy
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import optim
from tinygrad_edu.graph import switched
from tinygrad_edu.optim.bundles import BLOCK, SMALL
from tinygrad_edu.program import Tape

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.05, "momentum": 0.9}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.6), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3}),
]
each_optimizer = pytest.mark.parametrize(("kind", "settings"), SETTINGS, ids=str)

# Parameters that are joined, left alone and cut into blocks, and two awkward ones.
SHAPES = [(3, 4), (), (5,), (0, 2), (SMALL + 1,), (2, 2), (3, BLOCK // 2 + 1)]


def parameters(dtype=np.float64, make=tg.Tensor, shapes=SHAPES):
    random = np.random.default_rng(0)
    return [make(np.asarray(random.normal(size=s), dtype), requires_grad=True) for s in shapes]


def backward(params, step):
    """Gradients that depend on the values. The third parameter misses every third step."""
    used = [p for i, p in enumerate(params) if i != 2 or step % 3]
    sum((p * (step + 1) / 7).sin().sum() for p in used).backward()


def train(optimizer, params, steps):
    for step in steps:
        optimizer.zero_grad()
        backward(params, step)
        optimizer.step()


def assert_close(ours, theirs, tolerance=1e-9):
    for a, b in zip(ours, theirs, strict=True):
        a, b = a.detach().numpy(), b.detach().numpy()
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True)


def assert_equal(ours, theirs):
    assert_close(ours, theirs, tolerance=0)


@each_optimizer
def test_twenty_steps_match_pytorch(kind, settings):
    torch = pytest.importorskip("torch")
    results = []
    for library, make in (tg, tg.Tensor), (torch, torch.tensor):
        params = parameters(make=make)
        groups = [{"params": params[:3]}, {"params": params[3:], "lr": 0.003}]
        train(getattr(library.optim, kind)(groups, **settings), params, range(20))
        results.append(params)
    assert_close(*results)


@each_optimizer
def test_training_passes_to_pytorch_and_back(kind, settings):
    torch = pytest.importorskip("torch")
    shapes = SHAPES[:3]
    expected = parameters(shapes=shapes)
    train(getattr(optim, kind)(expected, **settings), expected, range(9))

    first = parameters(shapes=shapes)
    ours = getattr(optim, kind)(first, **settings)
    train(ours, first, range(3))
    second = [torch.tensor(p.numpy(), requires_grad=True) for p in first]
    theirs = getattr(torch.optim, kind)(second)
    theirs.load_state_dict(
        tg.trees.map_leaves(
            lambda x: torch.tensor(x.numpy()) if isinstance(x, tg.Tensor) else x, ours.state_dict()
        )
    )
    train(theirs, second, range(3, 6))
    third = [tg.Tensor(p.detach().numpy(), requires_grad=True) for p in second]
    ours = getattr(optim, kind)(third)
    ours.load_state_dict(theirs.state_dict())
    train(ours, third, range(6, 9))
    assert_close(third, expected)


def test_the_first_steps_by_hand():
    w = tg.Tensor([1.0, -2.0], requires_grad=True)
    w.grad = [3.0, -0.5]
    optimizer = optim.SGD([w], lr=0.1, momentum=0.5)
    optimizer.step()
    optimizer.step()
    np.testing.assert_allclose(w.numpy(), [1 - 0.3 - 0.45, -2 + 0.05 + 0.075])
    for kind, size in (optim.Adam, 0.1), (optim.RMSprop, 1.0):
        w.data = [0.0, 0.0]
        kind([w], lr=0.1).step()
        np.testing.assert_allclose(w.numpy(), [-size, size], rtol=1e-6)
    w.data, w.grad = [1.0, -2.0], [0.0, 0.0]
    optim.AdamW([w], lr=0.1, weight_decay=0.5).step()
    np.testing.assert_allclose(w.numpy(), [0.95, -1.9])


@each_optimizer
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_an_observer_sees_the_whole_update_and_changes_nothing(kind, settings, dtype):
    plain, seen = parameters(dtype), parameters(dtype)
    optimizers = [getattr(optim, kind)(params, **settings) for params in (plain, seen)]
    for step in range(3):
        for p, twin in zip(plain, seen, strict=True):
            p.grad = twin.grad = tg.randn(p.shape) * 10.0 ** (-2 * step)
        optimizers[0].step()
        with switched(observer=(tape := Tape())):
            optimizers[1].step()
        assert all(tape.step_of(p._value).op is not None for p in seen)
    assert_equal(plain, seen)
    assert all(p.dtype == dtype and p.is_leaf and tg.isfinite(p).all() for p in plain)


@each_optimizer
def test_a_step_changes_nothing_that_was_taken_earlier(kind, settings):
    params = parameters()
    optimizer = getattr(optim, kind)(params, **settings)
    train(optimizer, params, [1, 2])
    for take in tg.Tensor.numpy, tg.Tensor.detach, lambda t: t.data, lambda t: t.data.ravel():
        averages = tg.trees.leaves(list(optimizer.state.values()))
        for tensor in (*params, params[0].grad, *averages):
            if isinstance(tensor, tg.Tensor):
                taken = take(tensor)
                before = np.array(taken)
                optimizer.step()
                assert np.array_equal(np.array(taken), before)


def test_keeping_a_small_parameter_s_values_keeps_nothing_else_alive():
    params = parameters(shapes=[(1000,), (2,)])
    train(optim.Adam(params), params, [1])
    assert params[1].numpy().base.size == 2


@each_optimizer
def test_parameters_end_in_the_layout_that_a_load_gives(kind, settings):
    params = [tg.Tensor(np.ones((n, 3), order="F"), requires_grad=True) for n in (2, BLOCK)]
    train(getattr(optim, kind)(params, **settings), params, [1])
    assert all(p.numpy().flags.c_contiguous for p in params)


def test_changes_between_steps_are_noticed():
    def interfere(step, optimizer, a, b):
        match step:
            case 2:
                a.data = a.data.clip(-0.1, 0.1)
            case 4:
                optimizer.state[b]["exp_avg"].zero_()
            case 6:
                optimizer.state[a]["exp_avg_sq"] = tg.ones(a.shape)
            case 8:
                optimizer.state[b]["step"] = 0
            case 10:
                optimizer.state.clear()
            case 12:
                optimizer.param_groups[0]["params"].remove(a)
            case 14:
                optimizer.param_groups[0]["amsgrad"] = True

    results = []
    for observer in None, Tape():  # a watched step keeps nothing from the one before
        params = parameters(shapes=[(3,), (3,)])
        optimizer = optim.Adam(params, lr=0.1)
        for step in range(16):
            interfere(step, optimizer, *params)
            for p in params:
                p.grad = (p.data * step).cos()
            with switched(observer=observer):
                optimizer.step()
        results.append(params)
    assert_equal(*results)


def test_averages_that_nobody_holds_are_updated_without_a_copy():
    params = parameters()
    optimizer = optim.Adam(params)
    addresses = set()
    for _ in range(3):
        train(optimizer, params, [1])
        addresses.add(tuple(optimizer.state[p]["exp_avg"].numpy().ctypes.data for p in params))
    assert len(addresses) == 1


@each_optimizer
def test_a_state_dict_is_a_snapshot_that_loads_more_than_once(kind, settings):
    params = parameters(np.float32)
    optimizer = getattr(optim, kind)(params, **settings)
    train(optimizer, params, range(2))
    state, values = optimizer.state_dict(), [p.detach() for p in params]
    train(optimizer, params, range(2, 4))
    expected = [p.detach() for p in params]
    for resumed in optimizer, getattr(optim, kind)(params, lr=5.0):
        for p, value in zip(params, values, strict=True):
            p.data = value
        resumed.load_state_dict(state)
        train(resumed, params, range(2, 4))
        assert_equal(params, expected)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_on_independently(duplicate):
    params = parameters()
    optimizer = optim.Adam(params)
    train(optimizer, params, range(2))
    twins, twin_optimizer = duplicate((params, optimizer))
    train(optimizer, params, range(2, 4))
    train(twin_optimizer, twins, range(2, 4))
    assert_equal(params, twins)


def test_a_parameter_listed_twice_gets_one_update():
    w = tg.Tensor([1.0], requires_grad=True)
    w.grad = [2.0]
    optim.SGD([w, w], lr=0.25).step()
    assert w.tolist() == [0.5]
    assert optim.clip_grad_norm_([w, w], 1.0).item() == 2
    with pytest.raises(ValueError, match="in two groups"):
        optim.SGD([{"params": [w]}, {"params": w, "lr": 1.0}])


def test_settings_can_change_between_steps():
    a, b, c = (tg.Tensor(0.0, requires_grad=True) for _ in range(3))
    a.grad = b.grad = c.grad = 1.0
    optimizer = optim.SGD([{"params": a}, {"params": b}], lr=100)
    optimizer.lr = 1
    optimizer.param_groups[1].update(lr=2, momentum=0.5)
    optimizer.add_param_group({"params": c})
    optimizer.step()
    optimizer.step()
    assert (a.item(), b.item(), c.item(), optimizer.lr) == (-2, -5, -200, 1)


def test_numpy_settings_and_mixed_dtypes_keep_each_parameter_s_precision():
    results = []
    for number in float, np.float64:
        params = parameters(np.float32, shapes=SHAPES[:3]) + parameters(shapes=SHAPES[:3])
        optimizer = optim.Adam(params, number(0.1), (number(0.9), 0.9), weight_decay=number(0.1))
        train(optimizer, params, range(3))
        assert all(optimizer.state[p]["exp_avg"].dtype == p.dtype for p in params)
        results.append(params)
    assert_equal(*results)
    assert [p.dtype for p in params] == [np.float32] * 3 + [np.float64] * 3


def test_the_state_follows_a_change_of_dtype_but_not_of_shape():
    model = tg.nn.Linear(2, 3)
    optimizer = optim.Adam(model.parameters())
    model.astype(np.float32)
    train(optimizer, list(model.parameters()), [1])
    assert model.weight.dtype == optimizer.state[model.weight]["exp_avg"].dtype == np.float32
    model.weight.data = np.ones((2, 3), np.float32)
    with pytest.raises(ValueError, match=r"changed shape from \(3, 2\) to \(2, 3\)"):
        train(optimizer, list(model.parameters()), [1])


def test_zero_grad_and_closures():
    w = tg.Tensor([3.0], requires_grad=True)
    optimizer = optim.SGD([w], lr=0.5)

    def closure():
        optimizer.zero_grad()
        loss = (w * w).sum()
        loss.backward()
        return loss

    with tg.no_grad():
        assert optimizer.step(closure).item() == 9
    assert w.tolist() == [0]
    optimizer.zero_grad(set_to_none=False)
    assert w.grad.tolist() == [0]
    optimizer.zero_grad()
    assert w.grad is None


def test_a_step_with_no_gradients_says_so_unless_all_are_frozen():
    model = tg.nn.Linear(1, 1)
    optimizer = optim.Adam(model.parameters())
    with pytest.warns(RuntimeWarning, match="no parameter has a gradient"):
        optimizer.step()
    model.requires_grad_(False)
    optimizer.step()


def test_adam_resumes_the_weight_decay_of_adamw():
    w = tg.Tensor([1.0], requires_grad=True)
    w.grad, optimizer = [0.0], optim.Adam([w])
    optimizer.load_state_dict(optim.AdamW([w], lr=0.5, weight_decay=0.5).state_dict())
    optimizer.step()
    assert w.tolist() == [0.75]


def test_detect_anomaly_names_the_op_in_a_step():
    w = tg.Tensor([1.0], requires_grad=True)
    w.grad = [1e200]
    with tg.detect_anomaly(), pytest.raises(FloatingPointError, match="square gave inf"):
        optim.Adam([w]).step()


class SignDescent(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @tg.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                total = self.state[p]["total"] = self.state[p].get("total", 0) + p.grad
                p -= group["lr"] * tg.sign(total)


def test_a_user_s_optimizer_gets_groups_and_state_dicts():
    w = tg.Tensor([0.0], requires_grad=True)
    first, second = SignDescent([w], 0.5), SignDescent([w], 9)
    w.grad = [3.0]
    first.step()
    second.load_state_dict(first.state_dict())
    w.grad = [-1.0]
    second.step()
    assert w.tolist() == [-1]
    assert repr(second) == "SignDescent(\n  1 tensor(s): lr=0.5\n)"


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda w: optim.SGD(iter([])), ValueError, "no parameters"),
        (lambda w: optim.SGD(tg.nn.Linear(1, 1)), TypeError, r"model.parameters\(\)"),
        (lambda w: optim.SGD(tg.nn.Linear(1, 1).parameters), TypeError, r"model.parameters\(\)"),
        (lambda w: optim.SGD({"W1": w}), TypeError, r"values\(\)"),
        (lambda w: optim.SGD({w}), TypeError, "order"),
        (lambda w: optim.SGD([np.ones(2)]), TypeError, "ndarray"),
        (lambda w: optim.SGD([w * 0.01]), ValueError, "result of recorded ops"),
        (lambda w: optim.SGD([{"lr": 0.1}]), TypeError, "'params'"),
        (lambda w: optim.SGD([w], lr=-1), ValueError, "lr must"),
        (lambda w: optim.SGD([w], lr="1e-3"), ValueError, "lr must"),
        (lambda w: optim.SGD([{"params": w, "lr": np.nan}]), ValueError, "lr must"),
        (lambda w: optim.SGD([w], nesterov=True), ValueError, "needs a momentum"),
        (lambda w: optim.Adam([w], betas=(0.9, 1)), ValueError, r"betas must be in \[0, 1\)"),
        (lambda w: optim.Adam([w], betas=0.9), ValueError, "pair"),
    ],
)
def test_bad_arguments_are_explained(make, error, words):
    with pytest.raises(error, match=words):
        make(tg.Tensor([1.0], requires_grad=True))


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (lambda ps: optim.Adam(ps[:2], lr=7).state_dict(), r"groups of \[2\]"),
        (
            lambda ps: optim.Adam([ps[0], ps[2], ps[1]], lr=7).state_dict(),
            r"shape \(5,\), not \(\)",
        ),
        (lambda ps: optim.SGD(ps, lr=7).state_dict(), "lacks the settings"),
        (lambda ps: tg.nn.Linear(1, 1).state_dict(), "'state' and 'param_groups'"),
    ],
)
def test_a_state_dict_that_does_not_fit_changes_nothing(saved, words):
    params = parameters(shapes=SHAPES[:3])
    optimizer = optim.Adam(params)
    train(optimizer, params, range(2))
    before = repr(optimizer.state_dict())
    with pytest.raises(ValueError, match=words):
        optimizer.load_state_dict(saved(params))
    assert repr(optimizer.state_dict()) == before


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("clip_grad_norm_", (0.5,)),
        ("clip_grad_norm_", (1e6,)),
        ("clip_grad_norm_", (0.5, 1)),
        ("clip_grad_norm_", (0.01, "inf")),
        ("clip_grad_value_", (0.05,)),
    ],
)
@pytest.mark.parametrize("observer", [lambda: None, Tape])
def test_clipping_matches_pytorch(function, arguments, observer):
    torch = pytest.importorskip("torch")
    ours, theirs = (parameters(make=make, shapes=SHAPES[:3]) for make in (tg.Tensor, torch.tensor))
    backward(ours, 0)
    backward(theirs, 0)
    with switched(observer=observer()):
        norm = getattr(optim, function)(iter(ours), *arguments)
    expected = getattr(torch.nn.utils, function)(theirs, *arguments)
    assert_close([p.grad for p in ours[:2]], [p.grad for p in theirs[:2]])
    assert ours[2].grad is None
    assert norm is expected is None or norm.item() == pytest.approx(expected.item(), rel=1e-12)


def test_clipping_rescues_a_gradient_whose_square_overflows():
    w = tg.zeros(2, np.float32, requires_grad=True)
    w.grad = [3e30, 4e30]
    assert optim.clip_grad_norm_(w, 1.0).item() == pytest.approx(5e30)
    np.testing.assert_allclose(w.grad.numpy(), np.float32([0.6, 0.8]), rtol=1e-6, strict=True)
    optim.clip_grad_value_(w, 0.7)
    np.testing.assert_allclose(w.grad.numpy(), [0.6, 0.7], rtol=1e-6)
    with pytest.raises(ValueError, match="max_norm must be 0 or more"):
        optim.clip_grad_norm_(w, -1)
    with pytest.raises(ValueError, match="read only once"):
        optim.clip_grad_norm_(iter([]), 1.0)


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam])
def test_ctrl_c_waits_for_the_end_of_the_step(kind):
    class Interrupted(kind):
        def _change(self, *arguments):
            signal.raise_signal(signal.SIGINT)
            return super()._change(*arguments)

    ours, theirs, handler = parameters(), parameters(), signal.getsignal(signal.SIGINT)
    optimizer = Interrupted(ours)
    for step in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(optimizer, ours, [step])
    with ThreadPoolExecutor() as pool:  # where no handler can be set
        pool.submit(train, kind(theirs), theirs, range(2)).result()
    assert_equal(ours, theirs)
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_setting_that_only_pytorch_has_is_refused():
    optimizer = optim.SGD(parameters())
    state = optimizer.state_dict()
    state["param_groups"][0]["maximize"] = True
    with pytest.raises(ValueError, match="maximize is not supported"):
        optimizer.load_state_dict(state)
