"""What a picture says, and how large it is."""

import numpy as np
import pytest
from drawn_models import (
    cnn,
    deep_net,
    lines,
    page_data,
    parameter,
    rnn,
    scalars,
    size,
    tangle,
    transformer,
    words,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from random_graphs import graphs

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.drawing import limits

DETAILS = ["ops", "equations", "layers"]
SLIDE, SCREEN = (1280, 720), (1920, 1080)  # so that the type is at least 14 pixels high


def fits(picture, room):
    return all(side <= most for side, most in zip(size(picture), room, strict=True))


def shown_number(picture, label):
    [line] = [line for line in lines(picture) if line.startswith(f"{label} = ")]
    return float(line.partition(" = ")[2].replace("−", "-"))


def test_single_numbers_show_values_gradients_and_symbols():
    shown = lines(tg.draw(scalars()))
    assert {"u = b c", "v = a + u", "J = 3 v", "= 6", "= 11", "= 33", "+", "·"} <= set(shown)
    assert {"dJ = 1", "dv = 3", "du = 3", "da = 3", "db = 6", "dc = 9"} <= set(shown)


@pytest.mark.parametrize("detail", ["equations", "layers"])
def test_the_two_layer_net_has_its_equations_and_fits_a_slide(detail):
    picture = tg.draw(deep_net([2, 4, 1])[0], detail)
    for text in [
        "Z1 = W1 X + b1",
        "A2 = σ(Z2)",
        "dZ2 = dA2 ⊙ A2 ⊙ (1 − A2) = A2 − Y",
        "dW2 = (1/m) dZ2 A1ᵀ",
        "dA1 = W2ᵀ dZ2",
        "dZ1 = dA1 ⊙ (1 − A1²)",
        "db1 = (1/m) sum(dZ1, axis=1)",
        "(4, 40)",
        "m = 40 examples",
    ]:
        assert text in words(picture)
    assert fits(picture, SLIDE)


@pytest.mark.parametrize("per_example, factor", [(True, 40), (False, 1)])
def test_the_numbers_are_those_of_backward(per_example, factor):
    cost, held = deep_net([2, 4, 1])
    picture = tg.draw(cost, per_example=per_example)
    assert all(tensor.grad is None for tensor in held.values())
    cost.backward()
    for name, scale in [("W1", 1), ("b1", 1), ("Z1", factor), ("A2", factor)]:
        expected = scale * np.linalg.norm(held[name].grad.numpy())
        assert shown_number(picture, f"‖d{name}‖") == pytest.approx(expected, rel=5e-3)
    assert ("per example" in words(picture)) == per_example


@pytest.mark.parametrize("detail", DETAILS)
def test_backward_and_an_update_leave_the_picture_as_it_was(detail):
    cost, held = deep_net([2, 4, 1])
    before = tg.draw(cost, detail).source
    cost.backward()
    held["W1"].data -= held["W1"].grad
    assert tg.draw(cost, detail).source == before


def test_an_older_graph_shows_only_numbers_that_are_still_known():
    cost, held = deep_net([2, 4, 1])
    cost.backward()
    held["W1"].sum().backward()  # so that .grad is no longer this cost's gradient
    shown = words(tg.draw(cost))
    assert "released" in shown and f"= {cost.item():.4g}" in shown and "‖" not in shown


def test_the_block_diagram_has_a_block_a_layer_with_its_cache():
    shown = lines(tg.draw(deep_net([2, 4, 1])[0], "layers"))
    assert [x for x in shown if x.startswith("Layer")] == ["Layer 1", "Layer 2"]
    assert {"↓ cache: X, A1", "↓ cache: A1, W2, A2", "A1", "dA1", "A2", "dA2"} <= set(shown)
    order = [x.split()[0] for x in shown if x[:3] in ("dZ2", "dW2", "db2", "dA1") and "=" in x]
    assert order[:4] == ["dZ2", "dW2", "db2", "dA1"]


@pytest.mark.parametrize("detail", ["equations", "layers"])
def test_a_plain_array_has_one_box_however_often_it_is_used(detail):
    X, Y = np.linspace(-1, 1, 10).reshape(2, 5), np.array([[0.0, 1, 1, 0, 1]])
    A = tg.sigmoid(parameter(1, 2) @ X + parameter(1, 2) @ X)
    cost = -(Y * tg.log(A) + (1 - Y) * tg.log(1 - A)).mean()
    labels = [line.split("  ")[0] for line in lines(tg.draw(cost, detail))]
    assert [labels.count(name) for name in ["X", "Y", "1 − Y"]] == [1, 1, 0]


def test_modules_group_their_boxes():
    _model, loss = cnn()
    assert {"Sequential", "0: Conv2d", "1: BatchNorm2d", "5: Linear"} <= set(lines(tg.draw(loss)))
    blocks = tg.draw(loss, "layers")
    assert "= BatchNorm2d(" in words(blocks) and "← MaxPool2d ←" in words(blocks)
    assert fits(blocks, SCREEN)


def test_a_transformer_is_one_block_for_all_its_layers():
    _model, loss = transformer()
    picture = tg.draw(loss, "layers")
    assert {"×6", "TransformerEncoderLayer"} <= set(lines(picture))
    assert "= self_attn(" in words(picture)
    assert size(picture)[0] <= SLIDE[0]


def test_a_built_in_layer_is_never_cut_in_two():
    gru = nn.GRU(3, 4)
    picture = tg.draw((gru(tg.randn(6, 2, 3))[0] ** 2).mean(), "layers")
    assert lines(picture).count("GRU") == 1


@pytest.mark.parametrize("detail", ["equations", "layers"])
def test_fifty_layers_fold_and_show_the_formulas_of_one(detail):
    picture = tg.draw(deep_net([2, *[4] * 49, 1])[0], detail)
    assert {"×49", "Z2 = W2 A1 + b2", "A2 = tanh(Z2)", "A50 = σ(Z50)"} <= set(lines(picture))
    assert fits(picture, SCREEN)


@pytest.mark.parametrize("detail, every_step", [("equations", False), ("layers", True)])
def test_two_hundred_steps_of_an_rnn_fit_a_screen(detail, every_step):
    picture = tg.draw(rnn(200, every_step), detail)
    assert "×200" in lines(picture) and fits(picture, SCREEN)


def test_a_layer_that_differs_is_not_folded_away():
    activations = iter([tg.tanh] * 6 + [tg.relu] + [tg.tanh] * 6)
    cost, _ = deep_net([3] * 14 + [1], lambda Z: next(activations)(Z))
    assert lines(tg.draw(cost)).count("×6") == 2
    assert "A7 = relu(Z7)" in words(tg.draw(cost))


def test_a_folded_box_gives_one_shape_only_if_every_round_has_it():
    shown = lines(tg.draw(deep_net([3, 3, 3, 5, 3, 3, 3, 1])[0]))
    assert "(3, 40) … (3, 40)" in shown


def test_fold_false_and_around_show_single_layers():
    cost, held = deep_net([3] * 10 + [1])
    assert "Z7 = W7 A6 + b7" in lines(tg.draw(cost, fold=False))
    near = tg.draw(cost, around="Z5", reach=1)
    assert {x for x in lines(near) if x in held} == {"A4", "W5", "b5", "Z5", "A5"}
    assert tg.draw(cost, around=held["Z5"], reach=1).source == near.source


def test_nan_is_marked_once_where_it_starts_even_in_an_op_with_no_box():
    W = parameter(1, 3, name="W")
    A = (2 * tg.log(W - 10)).named("A")
    cost = tg.tanh(A).named("B").sum()
    shown = lines(tg.draw(cost))
    assert shown.count("NaN starts here") == 1 and shown.count("holds NaN") == 2
    assert "NaN starts here (A)" in lines(tg.draw(cost, "layers"))


def test_a_nan_that_only_the_backward_pass_makes_is_marked_where_it_starts():
    x = tg.Tensor(-1.0, requires_grad=True, name="x")
    shown = lines(tg.draw(tg.cos(tg.sqrt(x + 1))))
    assert shown.count("NaN gradient starts here") == 1 and shown.count("NaN gradient") == 1


def test_dead_vanishing_and_exploding_gradients_are_marked():
    dead, _ = deep_net([2, 4, 1], lambda Z: tg.relu(Z - 100))
    assert {"dead: over 90% zeros", "dead: zero gradient"} <= set(lines(tg.draw(dead)))
    assert "vanishing gradient (" in words(tg.draw(deep_net([4] * 20 + [1], tg.sigmoid)[0]))
    steep = (parameter(3) * 1e8).sum()
    assert "exploding gradient" in lines(tg.draw(steep))


def test_a_tiny_probability_is_no_exploding_gradient():
    W = tg.Tensor([[20.0, 0.0]], requires_grad=True)
    A = tg.softmax(np.ones((2, 1)) @ W)
    assert "exploding" not in words(tg.draw(-tg.log(A[:, 1]).sum(), "layers"))


def test_a_loss_module_shows_the_cost():
    cost = nn.MSELoss()(nn.Linear(2, 1)(np.eye(2)), np.ones((2, 1)))
    assert f"Cost: cost = {cost.item():.4g}" in lines(tg.draw(cost, "layers"))


def test_healthy_graphs_are_not_marked():
    x, w = tg.Tensor([1.0, 2.0, 3.0]), tg.Tensor(2 + 1e-12, requires_grad=True)
    at_a_minimum = (((w * x).named("p") - 2 * x) ** 2).mean()
    masked = tg.softmax(parameter(3) + np.array([0, 0, -np.inf]), axis=0)[0]
    _model, bias_before_norm = cnn()
    for cost in [at_a_minimum, masked, bias_before_norm, deep_net([2, 4, 1])[0]]:
        text = words(tg.draw(cost))
        assert not any(sign in text for sign in ["vanishing", "dead", "starts here", "holds"])


@pytest.mark.parametrize("count, cause", [(200, "edges"), (600, "601 boxes")])
def test_a_graph_too_large_to_lay_out_is_refused_with_a_way_out(count, cause):
    cost = tangle(count)
    with pytest.raises(ValueError, match=f'too large.*{cause}.*detail="layers".*around='):
        tg.draw(cost)
    assert "v0" in lines(tg.draw(cost, around="v0", reach=0))


@pytest.mark.parametrize("limit", ["MAX_VALUES", "MAX_OPS"])
def test_a_huge_graph_is_refused_before_any_formula_is_made(limit, monkeypatch):
    monkeypatch.setattr(limits, limit, 20)
    monkeypatch.setattr("tinygrad_edu.drawing.picture.Formulas", None)
    with pytest.raises(ValueError, match="20"):
        tg.draw(tangle(30))


def test_bad_arguments_are_explained():
    with pytest.raises(TypeError, match="needs a Tensor, not float"):
        tg.draw(1.0)
    with pytest.raises(ValueError, match="no_grad"):
        tg.draw(scalars().detach())
    with pytest.raises(ValueError, match="or \"layers\", not 'layer'"):
        tg.draw(scalars(), "layer")
    with pytest.raises(ValueError, match="no value in this graph has the name 'q'"):
        tg.draw(scalars(), around="q")


@pytest.mark.parametrize("detail", DETAILS)
def test_a_leaf_an_array_and_an_empty_array_can_be_drawn(detail):
    W = parameter(2, 3, name="W")
    for result in [W, tg.tanh(W), (W @ tg.ones((3, 0))).sum()]:
        assert "‖dW‖" in words(tg.draw(result, detail))


@settings(max_examples=settings().max_examples // 2)
@given(graphs(), st.sampled_from(DETAILS), st.integers(1, 6))
def test_random_graphs_step_to_the_gradients_of_backward(tmp_path, graph, detail, rounds):
    f, arrays = graph
    inputs = [tg.Tensor(x, requires_grad=True, name=f"x{i}") for i, x in enumerate(arrays)]
    cost = sum(f(*inputs) for _ in range(rounds))
    data = page_data(tg.draw(cost, detail), tmp_path / "graph.html")
    results = [data["tiles"][step["result"]] for step in data["steps"]]
    shown = {tile["name"]: tile["rows"] for tile in results}
    cost.backward()
    for x in inputs:
        if x.grad is not None:
            rows = [[float(n.replace("−", "-")) for n in row] for row in shown[f"d{x.name}"]]
            np.testing.assert_allclose(rows, x.grad.numpy(), rtol=1e-3, atol=1e-12)


def test_an_earlier_step_is_not_drawn_with_the_parameters_of_a_later_one():
    w, costs = tg.Tensor(1.0, requires_grad=True), []
    for _ in range(2):  # w goes from 1 to −1, where the cost is the same
        costs.append(w * w)
        w.grad = None
        costs[-1].backward()
        w.data -= w.grad
    assert "dw = −2" in lines(tg.draw(costs[1])) and "dw = −2" not in lines(tg.draw(costs[0]))


@pytest.mark.parametrize("show", [tg.draw, tg.explain])
def test_a_parameter_with_two_values_in_one_graph_is_refused(show):
    w = parameter(3)
    h = tg.tanh(w * 2)
    w.data -= 1
    with pytest.raises(ValueError, match="updated between two of its uses"):
        show((h * w).sum())
