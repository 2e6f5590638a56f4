"""Models, optimizers, schedules and clipping together."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import nn


def test_a_whole_recipe_matches_pytorch_for_twenty_steps():
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    X, y = random.normal(size=(30, 1, 6, 6)), random.integers(0, 3, 30)

    def network(nn):
        return nn.Sequential(
            nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 3)
        )

    def losses(library, data, model, tensor):
        loader = data.DataLoader(data.TensorDataset(tensor(X), tensor(y)), batch_size=8)
        optimizer = library.optim.AdamW(model.parameters(), lr=0.02)
        scheduler = library.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=20)
        for _ in range(5):
            for images, labels in loader:
                optimizer.zero_grad()
                loss = library.nn.functional.cross_entropy(model(images), labels)
                loss.backward()
                library.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                scheduler.step()
                yield loss.item()

    ours, theirs = network(nn), network(torch.nn).double()
    ours.load_state_dict(theirs.state_dict())
    np.testing.assert_allclose(
        list(losses(tg, tg.data, ours, tg.Tensor)),
        list(losses(torch, torch.utils.data, theirs, torch.tensor)),
        rtol=1e-9,
    )


@pytest.mark.parametrize("as_data", [np.asarray, tg.Tensor])
def test_keeping_every_loss_of_the_cat_net_keeps_no_arrays(as_data):
    X, Y = as_data(tg.rand(209, 12288).numpy()), as_data(tg.rand(209, 1).round().numpy())
    layers = [x for n in pairwise([12288, 20, 7, 5, 1]) for x in (nn.Linear(*n), nn.ReLU())]
    model = nn.Sequential(*layers[:-1], nn.Sigmoid())
    optimizer = tg.optim.SGD(model.parameters(), lr=0.0075)
    losses, held = [], []
    tracemalloc.start()
    try:
        for _ in range(24):
            optimizer.zero_grad()
            loss = nn.functional.binary_cross_entropy(model(X), Y)
            loss.backward()
            optimizer.step()
            losses.append(loss)
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    bytes_per_step = (held[-1] - held[3]) / 20
    assert 2500 * bytes_per_step < 50e6
