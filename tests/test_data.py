import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu.data import DataLoader, TensorDataset, flower


def numbers(n=10, **options):
    return DataLoader(TensorDataset(np.arange(n)), **options)


def epoch(loader):
    return [batch.tolist() for (batch,) in loader]


def test_batches_come_in_order_and_the_last_may_be_short():
    assert epoch(numbers(5, batch_size=2)) == [[0, 1], [2, 3], [4]]
    assert epoch(numbers(5, batch_size=2, drop_last=True)) == [[0, 1], [2, 3]]
    assert epoch(numbers(2, batch_size=9)) == [[0, 1]]
    assert [len(numbers(5, batch_size=2, drop_last=drop)) for drop in (False, True)] == [3, 2]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_shuffling_keeps_every_example_once_and_with_its_label(axis):
    X, Y = np.arange(30, dtype=np.float32).reshape(10, 3), np.arange(10)[:, None]
    dataset = TensorDataset(X.T, tg.Tensor(Y.T), axis=axis) if axis else TensorDataset(X, Y)
    batches = list(DataLoader(dataset, batch_size=4, shuffle=True))
    x, y = (tg.concatenate(parts, axis).numpy() for parts in zip(*batches, strict=True))
    x, y = (x.T, y.T) if axis else (x, y)
    assert sorted(y.ravel()) == list(range(10)) != list(y.ravel())
    np.testing.assert_array_equal(x, X[y.ravel()], strict=True)


def test_each_epoch_differs_and_seeds_repeat_them():
    def two_epochs(**options):
        loader = numbers(shuffle=True, **options)
        return epoch(loader), epoch(loader)

    tg.manual_seed(3)
    first = two_epochs()
    tg.manual_seed(3)
    assert first == two_epochs() != two_epochs()
    assert first[0] != first[1]

    before = tg.get_rng_state()
    assert two_epochs(seed=0) == two_epochs(seed=0) != two_epochs(seed=1)
    assert tg.get_rng_state() == before


@pytest.mark.parametrize("seed", [None, 5])
@pytest.mark.parametrize("stop", [1, 3, 4, "after the loop"])
def test_a_loader_resumes_wherever_it_was(seed, stop):
    loader = numbers(batch_size=3, shuffle=True, seed=seed)
    epoch(loader)
    running = iter(loader)
    if stop == "after the loop":
        epoch(running)
        running = loader
    else:
        for _ in range(stop):
            next(running)
    state, random = loader.state_dict(), tg.get_rng_state()
    expected = epoch(running), epoch(loader)

    resumed = numbers(batch_size=3, shuffle=True, seed=seed)
    resumed.load_state_dict(state)
    tg.set_rng_state(random)
    assert (epoch(resumed), epoch(resumed)) == expected


def test_loops_do_not_disturb_each_other():
    loader = numbers(4, batch_size=2)
    next(iter(loader))
    assert [epoch(loader) for _ in loader] == [[[0, 1], [2, 3]]] * 2


def test_batches_do_not_change_with_the_arrays():
    X = np.zeros((3, 2))
    dataset = TensorDataset(X)
    [(batch,)], (row,) = DataLoader(dataset, 3), dataset[0]
    X += 1
    assert not batch.any() and not row.any()


def test_gradients_reach_a_tensor_that_is_batched():
    w = tg.Tensor([1.0, 2.0, 3.0], requires_grad=True)
    for (batch,) in DataLoader(TensorDataset(w), 2, shuffle=True):
        (batch**2).sum().backward()
    assert w.grad.tolist() == [2, 4, 6]


def test_any_dataset_with_a_length_is_stacked():
    class Pairs(tg.data.Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, i):
            return {"x": np.float32([i, i]), "rest": (tg.Tensor(i / 2), i)}

    batch = next(iter(DataLoader(Pairs(), 2)))
    assert batch["x"].tolist() == [[0, 0], [1, 1]] and batch["x"].dtype == np.float32
    assert [part.tolist() for part in batch["rest"]] == [[0, 0.5], [0, 1]]
    assert [batch.tolist() for batch in DataLoader(np.arange(3), 2)] == [[0, 1], [2]]


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: TensorDataset(*flower()), ValueError, r"\(2, 400\), \(1, 400\).*axis=1"),
        (lambda: TensorDataset(np.ones((2, 3)), np.ones(3), axis=1), ValueError, r"\(3,\)"),
        (lambda: TensorDataset(["cat", "dog"]), TypeError, "real numbers"),
        (lambda: DataLoader(flower()), TypeError, "TensorDataset"),
        (lambda: numbers(batch_size=0), ValueError, "batch_size"),
        (lambda: numbers(batch_size=11, drop_last=True), ValueError, "10 examples give no batch"),
        (lambda: numbers().load_state_dict(numbers(9).state_dict()), ValueError, "'examples': 9"),
    ],
)
def test_mistakes_are_explained(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_the_flower_is_the_course_s():
    X, Y = flower()
    assert X.shape == (2, 400) and Y.tolist() == [[0] * 200 + [1] * 200]
    random = np.random.RandomState(2)
    W1, W2 = 0.01 * random.randn(4, 2), 0.01 * random.randn(1, 4)
    cost = tg.nn.functional.binary_cross_entropy_with_logits(W2 @ tg.tanh(W1 @ tg.Tensor(X)), Y)
    assert cost.item() == pytest.approx(0.693048, abs=5e-7)
    assert not np.allclose(flower(seed=2)[0], X)
