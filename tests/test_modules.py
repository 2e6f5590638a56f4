"""Module and its containers: finding members, modes, state, hooks and printing."""

import copy
import gc
import pickle
import weakref
from collections import OrderedDict, deque, namedtuple

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import graph, nn
from tinygrad_edu.nn import functional as F


class Holder(nn.Module):
    def __init__(self, **attributes):  # with no call of super().__init__()
        for name, value in attributes.items():
            setattr(self, name, value)


def tiny():
    return nn.Linear(1, 1, bias=False)


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Linear(4, 2))


def names(module):
    return [name for name, _ in module.named_parameters()]


def same_state(a, b):
    return list(a) == list(b) and all(np.array_equal(a[key], b[key]) for key in a)


@pytest.mark.parametrize(
    ("hold", "name"),
    [
        (lambda x: [tg.relu, x], "held.1.weight"),
        (lambda x: (x,), "held.0.weight"),
        (lambda x: deque([x]), "held.0.weight"),
        (lambda x: {"a": x}, "held.a.weight"),
        (lambda x: OrderedDict(a=x), "held.a.weight"),
        (lambda x: namedtuple("Pair", "a b")(1, x), "held.1.weight"),
        (lambda x: {3: [([[[x]]],)]}, "held.3.0.0.0.0.0.weight"),
        (lambda x: [x.weight], "held.0"),
        (lambda x: nn.ModuleList([x]), "held.0.weight"),
        (lambda x: nn.ModuleDict({"keys": x}), "held.keys.weight"),
        (lambda x: nn.ParameterList([x.weight]), "held.0"),
        (lambda x: nn.ParameterDict({"w": x.weight}), "held.w"),
    ],
)
def test_layers_in_any_container_are_trained_and_saved(hold, name):
    layer = tiny()
    model = Holder(held=hold(layer), words=[("a", 1)] * 5)
    assert names(model) == list(model.state_dict()) == [name]
    assert next(model.parameters()) is layer.weight


def test_layers_appended_later_count_and_follow_the_mode():
    model = Holder(layers=[])
    assert names(model) == []
    model.layers += [tiny(), nn.Dropout()]
    assert names(model) == ["layers.0.weight"]
    assert not model.eval().layers[1].training


def test_layers_held_by_the_class_are_trained_too():
    class Base(nn.Module):
        layers = []  # noqa: RUF012
        head = tiny()

    class Net(Base):
        def __init__(self):
            self.layers.append(tiny())

    assert names(Net()) == ["layers.0.weight", "head.weight"]


def test_what_cannot_be_trained_or_named_is_reported():
    with pytest.raises(TypeError, match="Use a list"):
        names(Holder(layers={tiny()}))
    for held in tg.ones(2, requires_grad=True), [tg.ones(2, requires_grad=True)]:
        with pytest.warns(RuntimeWarning, match=r"make it an nn\.Parameter"):
            assert names(Holder(w=held)) == []
    with pytest.raises(ValueError, match=r"saved as layers\.1\.weight"):
        Holder(layers={1: tiny(), "1": tiny()}).state_dict()


def test_a_parameter_is_not_replaced_by_a_plain_tensor():
    layer = tiny()
    weight = layer.weight
    with pytest.raises(TypeError, match=r"\.weight\.data = values"):
        layer.weight = layer.weight * 2
    layer.weight -= 1
    assert layer.weight is weight


def test_a_shared_parameter_is_listed_once_and_saved_under_each_name():
    model = Holder(a=tiny(), b=tiny())
    model.b.weight = model.a.weight
    assert names(model) == ["a.weight"]
    assert list(model.state_dict()) == ["a.weight", "b.weight"]
    twin = copy.deepcopy(model)
    assert twin.a.weight is twin.b.weight is not model.a.weight


def test_cycles_are_walked_once():
    model = Holder(child=tiny(), loop=[])
    model.child.parent = [model]
    model.loop += [model.loop, model.loop]
    visited = []
    model.eval().apply(visited.append)
    assert visited == [model.child, model]
    assert list(model.state_dict()) == ["child.weight"]
    assert repr(model).count("Linear") == 1


def test_buffers():
    model = Holder()
    model.register_buffer("saved", np.ones(2))
    model.register_buffer("mask", tg.ones(2) > 0, persistent=False)
    model.saved = np.zeros(2)
    assert isinstance(model.saved, tg.Tensor)
    assert list(model.state_dict()) == ["saved"]
    assert [b.dtype for b in model.astype(np.float32).buffers()] == [np.float32, np.bool_]
    assert list(Holder().buffers()) == names(model) == []
    with pytest.raises(KeyError, match="cannot name"):
        model.register_buffer("train", np.ones(1))


def test_astype_keeps_the_parameters_and_converts_their_gradients():
    model = network()
    before = list(model.parameters())
    model(tg.randn(5, 3)).sum().backward()
    model.astype("float32")
    for old, new in zip(before, model.parameters(), strict=True):
        assert old is new and new.requires_grad and new.dtype == new.grad.dtype == np.float32
    with pytest.raises(TypeError, match="astype"):
        model.float()
    with pytest.raises(TypeError, match="floating-point"):
        model.astype(int)


def test_freezing_and_clearing():
    model = network()
    model[0].requires_grad_(False)
    model(tg.randn(5, 3)).sum().backward()
    assert model[0].weight.grad is None
    model.zero_grad(set_to_none=False)
    assert not model[-1].weight.grad.any()
    model.zero_grad()
    assert model[-1].weight.grad is None


def test_state_dict_is_a_snapshot_and_loading_copies():
    model = network()
    state = model.state_dict()
    arrays = {key: value.numpy().copy() for key, value in state.items()}
    model(tg.randn(5, 3))
    nn.init.zeros_(model[0].weight)
    model[0].bias.data[0] = 7
    assert same_state(state, arrays) and not same_state(model.state_dict(), arrays)
    weight = model[0].weight
    model.load_state_dict(arrays)
    arrays["0.weight"][:] = 9
    assert same_state(model.state_dict(), state) and model[0].weight is weight


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: state.pop("3.bias"), r"missing keys: 3\.bias"),
        (lambda state: state.update(extra=1), "unexpected keys: extra"),
        (lambda state: state.update({"3.bias": np.ones(1)}), r"shape \(1,\), but needs \(2,\)"),
        (lambda state: state.update({"3.bias": ["a", "b"]}), "not an array of real numbers"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(spoil, message):
    model, state = network(), network().state_dict()
    before = model.state_dict()
    spoil(state)
    with pytest.raises(RuntimeError, match=message):
        model.load_state_dict(state)
    assert same_state(model.state_dict(), before)


def test_loading_part_of_a_state():
    layer = nn.Linear(1, 1, dtype=np.float32)
    assert layer.load_state_dict({"bias": [2], "x": 0}, strict=False) == (["weight"], ["x"])
    assert (layer.bias.item(), layer.bias.dtype) == (2, np.float32)
    with pytest.raises(TypeError, match=r"tg\.load"):
        layer.load_state_dict("weights.safetensors")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_independent_and_has_its_gradients(clone):
    model = nn.ModuleDict({"body": network(), "more": nn.ModuleList([nn.LSTM(1, 1)])})
    model.body(tg.randn(5, 3)).sum().backward()
    twin = clone(model)
    assert same_state(twin.state_dict(), model.state_dict())
    assert np.array_equal(twin.body[0].weight.grad, model.body[0].weight.grad)
    twin.body[0].weight.data += 1
    assert not same_state(twin.state_dict(), model.state_dict())


def test_sequential_acts_as_a_list():
    a, b, c = tiny(), nn.ReLU(), tiny()
    model = nn.Sequential(a, b).append(c).append(b)
    assert list(model) == [a, b, c, b] and model[-2] is c
    assert names(model[1:].append(a)) == ["2.weight", "4.weight"]
    model[1] = a
    assert list(model.extend([c])) == [a, a, c, b, c]
    assert nn.Sequential(OrderedDict(first=a)).first is a
    for wrong, advice in ([a], "Unpack"), (nn.ReLU, r"ReLU\(...\)"), (tg.relu, "forward"):
        with pytest.raises(TypeError, match=advice):
            nn.Sequential(wrong)


def test_lists_and_dicts_of_modules():
    a, b = tiny(), tiny()
    layers = nn.ModuleList([a])
    layers += [b, a]
    del layers[0]
    assert list(layers[::-1]) == [a, b] and names(layers[1:]) == ["0.weight"]
    table = nn.ModuleDict({"a": a})
    table.a = b
    table["c"] = a
    assert dict(table) == {"a": b, "c": a} and names(table) == ["a.weight", "c.weight"]
    with pytest.raises(TypeError, match="Expected a Module"):
        layers.append(3)


def test_forward_hooks():
    layer = nn.Identity()
    handle = layer.register_forward_hook(lambda module, args, out: out * args[0])
    assert (layer(3), nn.Identity()(3)) == (9, 3)
    handle.remove()
    assert layer(2) == 2


def test_nodes_know_their_module_without_keeping_it_alive():
    model = nn.Sequential(tiny())
    out = model(np.ones(1))
    assert (out._node.scope.module(), out._node.scope.parent.module()) == (model[0], model)
    with pytest.raises(NotImplementedError, match="Holder has no forward"):
        Holder()()
    assert graph.mode.get().scope is None
    gc.disable()
    try:
        alive = weakref.ref(model[0])
        del model
        assert alive() is None
    finally:
        gc.enable()


def test_repr():
    model = Holder(
        layers=[nn.Conv2d(1, 40, 5, padding=2, bias=False), nn.ReLU()], out=network()[2:]
    )
    model.out.requires_grad_(False)
    assert repr(model).splitlines() == [
        "Holder(",
        "  (layers.0): Conv2d(in_channels=1, out_channels=40, kernel_size=(5, 5), padding=(2, 2), "
        "bias=False)  # 1,000 parameters",
        "  (layers.1): ReLU()",
        "  (out): Sequential(",
        "    (2): Dropout(p=0.2)",
        "    (3): Linear(in_features=4, out_features=2)  # 10 parameters, 10 frozen",
        "  )  # 10 parameters, 10 frozen",
        ")  # 1,010 parameters, 10 frozen",
    ]


@pytest.mark.parametrize("namespace", [nn, F])
def test_every_public_name_is_documented_and_spelt_as_in_pytorch(namespace):
    assert all(getattr(namespace, name).__doc__ for name in namespace.__all__)
    torch = pytest.importorskip("torch")
    theirs = torch.nn if namespace is nn else torch.nn.functional
    assert set(namespace.__all__) <= set(dir(theirs))
