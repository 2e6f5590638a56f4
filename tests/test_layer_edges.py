"""Layers, losses and initialisers at extremes, on ties, and on input that they must refuse."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest
from layer_cases import floats

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.nn import functional as F
from tinygrad_edu.nn import init


def value_and_grad(f, x):
    x = tg.Tensor(x, requires_grad=True)
    out = f(x)
    out.sum().backward()
    return out.numpy(), x.grad.numpy()


@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 4e-15), ("f4", 2e-7), ("f2", 1e-3)])
def test_gelu_is_exact_to_rounding(dtype, tolerance):
    x = np.linspace(-50, 50, 100_000).astype(dtype).reshape(10, 100, 100).transpose(1, 2, 0)
    expected = x * np.vectorize(lambda v: math.erfc(-v / math.sqrt(2)) / 2)(x.astype(float))
    assert (np.abs(F.gelu(x) - expected) <= tolerance * np.abs(x.astype(float))).all()


@pytest.mark.parametrize("f", [F.gelu, F.silu, F.softplus, lambda x: F.gelu(x, "tanh")])
def test_smooth_relus_far_from_zero(f):
    out, grad = value_and_grad(f, np.float32([-1e6, 1e6]))
    assert (out.tolist(), grad.tolist()) == ([0, 1e6], [0, 1])


def test_dropout():
    x, layer = tg.ones((200, 200)), nn.Dropout(0.2)
    out, grad = value_and_grad(layer, x)
    assert set(out.ravel()) == {0, 1.25} and np.array_equal(out, grad)
    assert out.mean() == pytest.approx(1, abs=0.01)
    assert not np.array_equal(layer(x), out)
    tg.manual_seed(0)
    assert np.array_equal(layer(x), out)
    assert layer.eval()(x) is x
    assert not F.dropout(x, 1).any()
    assert set(F.dropout2d(np.ones((4, 8, 2, 2))).sum((2, 3)).numpy().ravel()) == {0, 8}


def test_the_padding_row_stays_zero():
    table = nn.Embedding(3, 2, padding_idx=1)
    table([1, 2, 2]).sum().backward()
    assert not table.weight[1].any()
    assert table.weight.grad[:, 0].tolist() == [0, 0, 2]
    assert not nn.Embedding.from_pretrained(np.eye(2)).weight.requires_grad


def test_one_hot():
    assert F.one_hot([2, 0]).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert F.one_hot(tg.Tensor(1), num_classes=3).tolist() == [0, 1, 0]
    assert np.array_equal(F.one_hot([[39], [0]]), np.eye(40)[[[39], [0]]])


def test_max_pool_gives_a_tie_to_the_first_and_passes_nan_on():
    _, grad = value_and_grad(nn.MaxPool2d(2), [[[0, 1], [1, 1]]])
    assert grad.tolist() == [[[0, 1], [0, 0]]]
    assert np.isnan(F.max_pool1d([[1, np.nan, 3, 2]], 2)).tolist() == [[True, False]]
    assert F.max_pool1d([[-3, -2]], 2, padding=1).tolist() == [[-3, -2]]


def test_pooling_of_every_geometry_matches_pytorch_on_ties():
    torch = pytest.importorskip("torch")
    for n, k, stride, padding, wide in itertools.product(
        (3, 7), (2, 3, 4), (1, 2, 5), (0, 1), (False, True)
    ):
        x, how = floats(2, 1, n, 8).round(), {"padding": padding}
        for name, more in ("max", {"dilation": 1 + wide}), ("avg", {}):
            ours, theirs = (getattr(f, f"{name}_pool2d") for f in (F, torch.nn.functional))
            given = torch.tensor(x, requires_grad=True)
            try:
                expected = theirs(given, k, stride, **how, **more)
            except RuntimeError:
                with pytest.raises(ValueError, match="smaller kernel"):
                    ours(x, k, stride, **how, **more)
                continue
            expected.sum().backward()
            out, grad = value_and_grad(lambda x: ours(x, k, stride, **how, **more), x)  # noqa: B023
            np.testing.assert_allclose(out, expected.detach(), atol=1e-14)
            np.testing.assert_allclose(grad, given.grad, atol=1e-14)


def test_a_large_batch_convolves_as_its_parts_do():
    layer, x = nn.Conv2d(16, 32, 5, groups=2), floats(64, 16, 6, 12)
    pieces = [value_and_grad(layer, piece) for piece in np.split(x, [3])]
    for whole, parts in zip(value_and_grad(layer, x), zip(*pieces, strict=True), strict=True):
        np.testing.assert_allclose(whole, np.concatenate(parts), atol=1e-12)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv1d(1, 1, 101), (32, 1, 1000)),  # whose whole batch unfolds to 23 MB
        (nn.Conv2d(64, 64, 3), (1, 64, 50, 3)),  # whose rows' gradients come to 14 MB
    ],
)
def test_a_convolution_needs_little_more_memory_than_its_arrays(layer, shape, monkeypatch):
    x = floats(*shape)
    expected = value_and_grad(layer, x)
    monkeypatch.setattr(nn.convolution, "MOST_UNFOLDED", 200_000)
    tracemalloc.start()
    found = value_and_grad(layer, x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 6e6 and all(map(np.allclose, found, expected))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Linear(3, 2), (0, 3)),
        (nn.Sequential(nn.Conv2d(2, 3, 2), nn.MaxPool2d(2), nn.Flatten()), (0, 2, 5, 5)),
        (nn.Sequential(nn.Conv1d(2, 3, 2), nn.AvgPool1d(2), nn.GELU()), (0, 2, 5)),
        (nn.LayerNorm(3), (0, 3)),
        (nn.GRUCell(3, 2), (0, 3)),
        (nn.TransformerEncoderLayer(4, 2, 4), (3, 0, 4)),
    ],
)
def test_an_empty_batch(layer, shape):
    out, grad = value_and_grad(layer, np.zeros(shape))
    assert out.size == 0 and grad.shape == shape
    assert not any(p.grad.any() for p in layer.parameters())


def test_norms_keep_their_digits_far_from_zero():
    x = np.float32([[1e6, 1e6 + 2], [1e6 + 2, 1e6]])
    for layer in nn.LayerNorm(2, dtype="f4"), nn.BatchNorm1d(2, dtype="f4"):
        assert np.allclose(layer(x), [[-1, 1], [1, -1]], atol=1e-4)


def test_norms_do_not_overflow_float16():
    x = np.float16([[-300, 300], [300, -300]])
    for layer in nn.LayerNorm(2, dtype="f2"), nn.BatchNorm1d(2, dtype="f2"):
        assert (layer(x).dtype, layer(x).tolist()) == (np.float16, [[-1, 1], [1, -1]])


def test_a_refused_batch_leaves_the_running_statistics_alone():
    layer = nn.BatchNorm1d(2)
    with pytest.raises(ValueError, match=r"\.eval\(\)"):
        layer(np.ones((1, 2)))
    assert layer.num_batches_tracked == 0 and not layer.running_mean.any()


def test_a_query_that_may_attend_to_nothing_gives_zeros():
    mask = np.array([[False, False], [True, False]])
    out, grad = value_and_grad(lambda x: F.scaled_dot_product_attention(x, x, x, mask), np.eye(2))
    assert (out.tolist(), grad.tolist()) == ([[0, 0], [1, 0]], [[1, 1], [0, 0]])


def test_a_causal_encoder_does_not_look_ahead():
    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2)
    assert len(list(encoder.parameters())) == 2 * len(list(layer.parameters()))
    _, grad = value_and_grad(lambda x: encoder(x, is_causal=True)[:, 2, 0], floats(1, 5, 4))
    assert grad.any(axis=-1).tolist() == [[True, True, True, False, False]]


def test_ignored_examples_count_for_nothing_even_if_nan():
    scores = [[0, 0], [np.nan, np.inf]]
    for how in {}, {"label_smoothing": 0.1, "weight": [1, 1]}:
        out, grad = value_and_grad(lambda z: F.cross_entropy(z, [0, -100], **how), scores)  # noqa: B023
        assert out == pytest.approx(math.log(2)) and not grad[1].any()


def test_a_class_ruled_out_by_minus_infinity_costs_nothing():
    for target in [0], [[1.0, 0, 0]]:
        out, grad = value_and_grad(lambda z: F.cross_entropy(z, target), [[0, 0, -np.inf]])  # noqa: B023
        assert out == pytest.approx(math.log(2)) and grad.tolist() == [[-0.5, 0.5, 0]]


def test_saturated_weighted_binary_losses_are_exact():
    for loss in (
        lambda z: nn.BCELoss(weight=[2.0])(nn.Sigmoid()(z), [0]),
        lambda z: F.binary_cross_entropy_with_logits(z, [0], [2.0], pos_weight=[3.0]),
    ):
        out, grad = value_and_grad(loss, [50.0])
        assert (out, grad.tolist()) == (100, [2])


def test_integer_targets_keep_float32_and_do_not_wrap_round():
    assert F.mse_loss(tg.ones(2, np.float32), np.array([0, 1])).dtype == np.float32
    assert F.l1_loss(np.uint8([1]), np.uint8([3])) == 2
    assert F.cross_entropy(np.zeros((1, 2)), np.uint8([1])) == pytest.approx(math.log(2))


ones = np.ones
REFUSED = {
    "last axis must have length in_features": lambda: nn.Linear(3, 2)(ones((3, 5))),
    "the bias": lambda: F.linear(ones((2, 3)), ones((2, 3)), ones((2, 1))),
    "whole numbers": lambda: nn.Linear(3 / 2, 2),
    "between 0 and 1, not 20": lambda: nn.Dropout(20),
    "indices run from -1 to 2": lambda: nn.Embedding(3, 2)([-1, 2]),
    "rows 0 to 2": lambda: nn.Embedding(3, 2)([3]),
    "looks up integers": lambda: nn.Embedding(3, 2)([1.0]),
    "holds the classes": lambda: F.softmax(ones((2, 2, 2))),
    "two amounts": lambda: F.pad(ones(3), (1, 1, 1, 1)),
    "Channels come right after": lambda: nn.Conv2d(3, 2, 3)(ones((1, 8, 8, 3))),
    r"needs an input \(N, C, H, W\)": lambda: nn.Conv2d(1, 2, 3)(ones((8, 8))),
    r"kernel spans \(5,\)": lambda: nn.Conv1d(1, 2, 3, dilation=2)(ones((1, 4))),
    "'same' with stride 1": lambda: nn.Conv2d(1, 1, 3, stride=2, padding="same"),
    "divide into groups": lambda: nn.Conv2d(3, 4, 3, groups=2),
    "stride must be": lambda: nn.Conv2d(1, 1, 3, stride=0),
    "kernel_size must be": lambda: nn.Conv2d(1, 1, 3.0),
    "not one of the 3 rows": lambda: nn.Embedding(3, 2, padding_idx=3),
    "runs on the CPU": lambda: nn.ReLU().to("cuda"),
    r"mask \(4, 1, 2, 2\) does not": lambda: F.scaled_dot_product_attention(
        *ones((3, 4, 2, 5)), ones((4, 1, 2, 2), bool)
    ),
    "one-hot rows": lambda: F.cross_entropy(ones(3), [0, 1, 1]),
    "a weight and bias": lambda: F.layer_norm(ones((2, 3)), 3, ones((2, 1))),
    "handed a tuple": lambda: nn.Sequential(nn.GRU(1, 1), nn.Linear(1, 1))(ones((2, 1))),
    "over half": lambda: F.max_pool2d(ones((1, 4, 4)), 2, padding=2),
    r"input \(N, 3, ...\)": lambda: nn.BatchNorm1d(3)(ones((4, 1))),
    r"needs \(N, C, H, W\)": lambda: nn.BatchNorm2d(3)(ones((3, 3, 3))),
    r"ends in \(3,\)": lambda: nn.LayerNorm(3)(ones((3, 1))),
    r"\(T, N, 3\)": lambda: nn.GRU(3, 2)(ones((5, 3, 2))),
    r"shape \(1, 4, 2\)": lambda: nn.RNN(3, 2)(ones((5, 4, 3)), ones((4, 2))),
    r"a pair \(h, c\)": lambda: nn.LSTM(3, 2)(ones((5, 4, 3)), ones((1, 4, 2))),
    "no steps": lambda: nn.RNN(3, 2)(ones((0, 4, 3))),
    "divide into num_heads": lambda: nn.MultiheadAttention(5, 2),
    "batch_first=False": lambda: nn.MultiheadAttention(2, 1)(
        *ones((3, 4, 5, 2)), attn_mask=ones((5, 5))
    ),
    r"astype\(bool\)": lambda: F.scaled_dot_product_attention(*ones((3, 2, 2)), ones((2, 2), int)),
    r"\(3, 1\).*\(3,\)": lambda: F.huber_loss(ones((3, 1)), ones(3)),
    "does not broadcast": lambda: F.binary_cross_entropy(ones((3, 1)), ones((3, 1)), ones(3)),
    "label -2": lambda: F.cross_entropy(ones((1, 3)), [-2]),
    "label -1": lambda: F.nll_loss(ones((1, 3)), [-1]),
    "must be integers": lambda: F.cross_entropy(ones((1, 3)), [1.0]),
    r"reshape\(-1, C\)": lambda: F.cross_entropy(ones((2, 4, 3)), ones((2, 4), int)),
    "two or more classes": lambda: F.cross_entropy(ones((2, 1)), ones((2, 1))),
    "each of 3 classes": lambda: F.cross_entropy(ones((1, 3)), [0], weight=[1, 1]),
    "reduction must be": lambda: nn.MSELoss("average"),
    "two or more axes": lambda: init.xavier_normal_(tg.ones(3)),
    "fills a Tensor": lambda: init.zeros_(ones(3)),
    "slice or reshape": lambda: init.ones_((bias := tg.zeros(4))[:2]) + bias[:2],
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_gets_its_cause(message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        REFUSED[message]()


@pytest.mark.parametrize(
    ("fill", "std"),
    [
        (lambda w: init.normal_(w.data, std=0.01), 0.01),
        (lambda w: init.uniform_(w, -3, 3), 3**0.5),
        (init.xavier_normal_, (2 / 560) ** 0.5),
        (lambda w: init.xavier_uniform_(w, init.calculate_gain("tanh")), 5 / 3 * (2 / 560) ** 0.5),
        (init.kaiming_normal_, (2 / 160) ** 0.5),
        (lambda w: init.kaiming_uniform_(w, a=1, mode="fan_out"), (1 / 400) ** 0.5),
        (init.orthogonal_, (1 / 160) ** 0.5),
    ],
)
def test_initialisers_fill_in_place_with_the_right_spread(fill, std):
    weight = nn.Conv2d(40, 100, 2, dtype=np.float32).weight
    fill(weight)
    assert weight.is_leaf and weight.requires_grad and weight.dtype == np.float32
    assert weight.numpy().std() == pytest.approx(std, rel=0.02)
    assert abs(weight.numpy().mean()) < 0.03 * std


def test_orthogonal():
    tall, wide = init.orthogonal_(tg.zeros((5, 3))), init.orthogonal_(tg.zeros((3, 5)), gain=2)
    assert np.allclose(tall.T @ tall, np.eye(3))
    assert np.allclose(wide @ wide.T, 4 * np.eye(3))
