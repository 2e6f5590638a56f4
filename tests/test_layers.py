"""Every layer and loss against finite differences and, over 20 steps of training, PyTorch."""

import numpy as np
import pytest
from layer_cases import LAYERS, LOSSES, converted, floats, layer, steps

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.trees import leaves

RANDOM = [
    layer("Dropout", 0.3).on(floats(4, 5)),
    layer("Dropout2d").on(floats(3, 4, 2, 2)),
    layer("GRU", 4, 3, num_layers=2, dropout=0.3).on(steps),
    layer("TransformerEncoderLayer", 4, 2, 6, 0.2).on(steps),
]


# The row padding_idx reaches the output, but its gradient is held at zero on purpose.
@pytest.mark.parametrize(
    "case",
    [case for case in LAYERS + LOSSES + RANDOM if "padding_idx" not in case.options],
    ids=str,
)
def test_gradcheck(case):
    model, arrays = case.build(nn, tg.Tensor), []
    converted(arrays.append, case.inputs)

    class Flat(nn.Module):
        def forward(self, *tensors):
            given = iter(tensors)
            return leaves(self.model(*converted(lambda _: next(given), case.inputs)))

    flat = Flat()
    flat.model = model
    assert tg.gradcheck(flat, *arrays).ok


@pytest.mark.parametrize("case", LAYERS + LOSSES + RANDOM, ids=str)
def test_float32_stays_float32(case):
    def single(x):
        return tg.Tensor(x, True, np.float32) if x.dtype.kind == "f" else tg.Tensor(x)

    model = case.build(nn, tg.Tensor).astype(np.float32)
    for training in True, False:
        with tg.detect_anomaly():
            outputs = leaves(model.train(training)(*converted(single, case.inputs)))
            sum(out.sum() for out in outputs).backward()
        assert {out.dtype for out in outputs} == {np.dtype(np.float32)}


@pytest.mark.parametrize("case", LAYERS + LOSSES, ids=str)
def test_arrays_serve_as_tensors(case):
    model = case.build(nn, lambda x: x).eval()
    plain, wrapped = (leaves(model(*converted(f, case.inputs))) for f in (np.array, tg.Tensor))
    assert all(np.allclose(a, b, rtol=1e-13) for a, b in zip(plain, wrapped, strict=True))


def trained(library, tensor, model, inputs):
    """Every output and gradient of 20 steps that move weights and inputs, and the state after."""
    inputs = converted(lambda x: tensor(x, requires_grad=x.dtype.kind == "f"), inputs)
    free = [*model.parameters(), *(x for x in leaves(inputs) if getattr(x, "requires_grad", 0))]
    seen = []
    for _ in range(20):
        outputs, random = leaves(model(*inputs)), np.random.default_rng(0)
        sum((out * tensor(random.normal(size=out.shape))).sum() for out in outputs).backward()
        seen += [out * 1 for out in outputs] + [x.grad for x in free]  # PyTorch returns views
        with library.no_grad():
            for x in free:
                x -= 0.002 * x.grad.clip(-1, 1)
                x.grad = None
    seen += [*leaves(model.eval()(*inputs)), *model.state_dict().values()]
    return [x.detach().numpy() for x in seen]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("case", LAYERS + LOSSES, ids=str)
def test_trains_as_in_pytorch(case):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    ours, theirs = case.build(nn, tg.Tensor), case.build(torch.nn, torch.tensor).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert [*dict(ours.named_parameters())] == [*dict(theirs.named_parameters())]
    ours.load_state_dict(theirs.state_dict())
    found = trained(tg, tg.Tensor, ours, case.inputs)
    expected = trained(torch, torch.tensor, theirs, case.inputs)
    for a, b in zip(found, expected, strict=True):
        assert a.shape == b.shape
        assert np.abs(a - b).max() < 1e-9


@pytest.mark.parametrize(
    "case",
    [
        layer("Linear", 200, 300),
        layer("Conv1d", 60, 300, 5, groups=2),
        layer("Conv2d", 20, 300, 3),
        layer("Embedding", 100, 50, 3),
        layer("LSTM", 30, 100),
        layer("GRUCell", 30, 100),
        layer("BatchNorm2d", 5),
        layer("TransformerEncoderLayer", 300, 2, 300),
        layer("MultiheadAttention", 100, 2),
    ],
    ids=str,
)
def test_initial_values_are_spread_as_in_pytorch(case):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    ours, theirs = (case.build(x, None).state_dict() for x in (nn, torch.nn))
    for name, expected in theirs.items():
        a, b = (np.quantile(x.numpy(), [0.01, 0.5, 0.99]) for x in (ours[name], expected))
        np.testing.assert_allclose(a, b, atol=0.2 * b[-1], err_msg=name)
