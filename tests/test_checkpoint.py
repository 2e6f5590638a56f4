import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.nn import functional as F
from tinygrad_edu.optim import lr_scheduler

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and limits")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def network(nn):
    layers = nn.Linear(6, 9), nn.BatchNorm1d(9), nn.ReLU(), nn.Dropout(0.3), nn.Linear(9, 3)
    return nn.Sequential(*layers)


def test_everything_comes_back_as_it_was(path):
    state = {
        "tensors": [tg.Tensor([1.5], requires_grad=True, name="W1"), tg.Tensor(2, dtype=np.int8)],
        "arrays": (np.zeros((0, 3)), np.array(True), np.float32(0.1), np.float64(0.1)),
        "plain": [None, True, 2**100, 0.1, -0.0, float("inf"), float("nan"), 'ü"\n', (), {}],
        1: np.ones(1),
        "1": np.ones(2),
        "a": {"b": np.ones(3)},
        "a/b": np.ones(4),
        "__metadata__": np.ones(5),
        ("tensor", 0): {"tuple": [1]},
    }
    for saved in state, state["tensors"][0], 3:
        tg.save(saved, path)
        assert repr(tg.load(str(path))) == repr(saved)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f8", "i2", "u1", "i8", "?"])
def test_any_layout_in_memory_is_saved_by_its_values(path, dtype):
    a = np.arange(12).reshape(3, 4).astype(dtype)
    views = [a.T, a[::-1, ::2], np.broadcast_to(a[0], (50, 4)), a, a]
    tg.save([views, tg.Tensor(a).T], path)
    arrays, tensor = tg.load(path)
    np.testing.assert_equal([*arrays, tensor.numpy()], [*views, a.T])
    assert tensor.dtype == a.dtype.newbyteorder("=")


def test_what_was_loaded_outlives_the_file(path):
    tg.save(tg.ones(10_000), path)
    loaded = tg.load(path)
    path.write_bytes(bytes(path.stat().st_size))
    assert loaded.sum().item() == 10_000


class Run:
    def __init__(self, seed, dtype, kind):
        tg.manual_seed(seed)
        random = np.random.default_rng(0)
        examples = random.normal(size=(22, 6)).astype(dtype), random.integers(0, 3, 22)
        self.loader = tg.data.DataLoader(tg.data.TensorDataset(*examples), 8, shuffle=True)
        self.model = network(nn).astype(dtype)
        self.optimizer = kind(self.model.parameters(), lr=0.05)
        phases = [
            lr_scheduler.LinearLR(self.optimizer, total_iters=3),
            lr_scheduler.CosineAnnealingLR(self.optimizer, 12),
        ]
        self.scheduler = lr_scheduler.SequentialLR(self.optimizer, phases, [3])

    def state(self):
        state = {name: part.state_dict() for name, part in vars(self).items()}
        return state | {"random": tg.get_rng_state()}

    def resume(self, state):
        for name, part in vars(self).items():
            part.load_state_dict(state[name])
        tg.set_rng_state(state["random"])
        return self

    def train(self, steps):
        losses = []
        while True:
            for x, y in self.loader:
                self.optimizer.zero_grad()
                losses.append(F.cross_entropy(self.model(x), y))
                losses[-1].backward()
                tg.optim.clip_grad_norm_(self.model.parameters(), 1.0)
                self.optimizer.step()
                self.scheduler.step()
                if len(losses) == steps:
                    weights = self.model.state_dict().values()
                    return [x.numpy().tobytes() for x in (*losses[-5:], *weights)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("stop", [2, 3, 7])
@pytest.mark.parametrize(
    "kind", [tg.optim.AdamW, tg.optim.RMSprop, lambda p, lr: tg.optim.SGD(p, lr, momentum=0.9)]
)
def test_training_resumes_bit_for_bit(path, dtype, stop, kind):
    expected = Run(0, dtype, kind).train(14)

    first = Run(0, dtype, kind)
    first.train(stop)
    tg.save(first.state(), path)
    assert Run(1, dtype, kind).resume(tg.load(path)).train(14 - stop) == expected


def test_a_checkpoint_of_format_1_still_resumes():
    """Users have files like this one, so it must never be written afresh."""
    state = tg.load(Path(__file__).with_name("checkpoint_format_1.safetensors"))
    assert repr(state["extras"]) == repr(
        [tg.Tensor([1.5], True, name="W1"), np.arange(3, dtype="u1"), np.float32(2), (None, np.inf)]
    )
    run = Run(1, np.float64, tg.optim.AdamW).resume(state)
    run.model.eval()
    run.train(2)
    for name, weight in run.model.state_dict().items():
        np.testing.assert_allclose(weight, state["two steps later"][name], atol=1e-9)


def test_weights_pass_to_pytorch_and_back(path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    x = np.random.default_rng(0).normal(size=(5, 6))
    ours, theirs = network(nn), network(torch.nn).double()

    def assert_same():
        expected = theirs.eval()(torch.tensor(x)).detach().numpy()
        np.testing.assert_allclose(ours.eval()(tg.Tensor(x)).numpy(), expected, atol=1e-12)

    ours(tg.Tensor(x))  # which moves the batch statistics
    tg.save(ours.state_dict(), path)
    theirs.load_state_dict(load_file(path))
    assert_same()

    theirs = network(torch.nn).double()
    theirs(torch.tensor(x))
    save_file(theirs.state_dict(), path)
    ours.load_state_dict(tg.load(path))
    assert_same()

    save_file({"w": torch.ones(2, dtype=torch.bfloat16)}, path)
    with pytest.raises(ValueError, match="is BF16"):
        tg.load(path)


def test_weights_of_another_model_change_nothing(path):
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))
    before = repr(model.state_dict())
    for other, words in [
        (nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 2)), r"1.weight has shape \(2, 3\)"),
        (nn.Sequential(nn.Linear(2, 3)), "missing keys: 1.weight"),
    ]:
        tg.save(other.state_dict(), path)
        with pytest.raises(RuntimeError, match=words):
            model.load_state_dict(tg.load(path))
    assert repr(model.state_dict()) == before


def test_a_file_cut_short_anywhere_is_refused(path):
    tg.save({"w": tg.ones(4)}, path)
    whole = path.read_bytes()
    for content in *(whole[:n] for n in range(0, len(whole), 7)), pickle.dumps({"w": 1}):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cut short, damaged or not a safetensors file"):
            tg.load(path)
    with pytest.raises(FileNotFoundError):
        tg.load(path.with_name("absent"))


def test_the_format_and_its_version(path):
    tg.save({"model": {"0.weight": tg.ones(2)}, "epoch": 3}, path)
    with safe_open(path, "numpy") as file:
        names, metadata = file.keys(), file.metadata()
    assert names == ["model/0.weight"] and metadata["tinygrad_edu.version"] == "1"
    save_file({}, path, metadata)
    with pytest.raises(ValueError, match="metadata does not fit its arrays"):
        tg.load(path)
    save_file({}, path, metadata | {"tinygrad_edu.version": "2"})
    with pytest.raises(ValueError, match=r"format '2'.*Upgrade"):
        tg.load(path)


def contains_itself():
    state = []
    state.append(state)
    return state


@pytest.mark.parametrize(
    ("state", "error", "words"),
    [
        ({"net": nn.ReLU()}, TypeError, r"state\['net'\], a ReLU. Save its .state_dict"),
        ([1, {2}], TypeError, r"state\[1\], a set"),
        (np.array(["a"]), TypeError, "dtype <U1"),
        (np.ma.array([1.0], mask=[True]), TypeError, "MaskedArray"),
        (contains_itself(), ValueError, "contains itself"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(path, state, error, words):
    tg.save("old", path)
    with pytest.raises(error, match=words):
        tg.save(state, path)
    assert tg.load(path) == "old" and list(path.parent.iterdir()) == [path]


def test_bad_paths_are_explained(path):
    with pytest.raises(TypeError, match=r"tg.save\(state, path\)"):
        tg.save(path, {})
    with pytest.raises(FileNotFoundError, match="no folder"):
        tg.save({}, path / "inner")
    with pytest.raises(OSError, match="not a writable file"):
        tg.save({}, path.parent)


@posix_only
@pytest.mark.parametrize("killed", [False, True])
def test_a_save_that_runs_out_of_room_or_is_killed_leaves_the_old_file(path, killed):
    # At the limit on a file's size, the write fails or, by default, the signal kills the process.
    code = f"""if True:
        import resource, signal, sys
        from tinygrad_edu import ones, save
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
        save(ones(100_000), sys.argv[1])
    """
    tg.save("old", path)
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert tg.load(path) == "old"
    if killed:
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert "OSError: Could not save" in done.stderr and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("during", ["os.fsync", "os.replace", "tinygrad_edu.checkpoint.safe_open"])
def test_ctrl_c_in_a_save_leaves_the_old_file_and_nothing_else(path, monkeypatch, during):
    tg.save("old", path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(during, Mock(side_effect=KeyboardInterrupt))
        tg.save("new", path)
    assert tg.load(path) == "old" and list(path.parent.iterdir()) == [path]


@posix_only
def test_links_and_permissions_are_kept(path):
    ordinary, link = path.with_name("ordinary"), path.with_name("link")
    ordinary.touch()
    tg.save(1, path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    tg.save(2, link)
    assert link.is_symlink() and tg.load(path) == 2 and path.stat().st_mode & 0o777 == 0o640


def test_a_bad_random_state_changes_nothing():
    state = tg.get_rng_state()
    for bad in {"model": 1}, state | {"state": {"state": 1}}, 7:
        with pytest.raises(ValueError, match="get_rng_state"):
            tg.set_rng_state(bad)
    assert tg.get_rng_state() == state


def test_ctrl_c_waits_for_the_save(path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        tg.save({"epoch": 2}, path)
    assert tg.load(path) == {"epoch": 2} and list(path.parent.iterdir()) == [path]
