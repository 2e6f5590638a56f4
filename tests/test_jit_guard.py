"""Whatever Python state a function reads, the jitted function follows it when it changes."""

import ctypes
import functools
import os
import sys
import threading
import types
from collections import defaultdict, namedtuple
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
import pytest
from jit_helpers import compiles, runs_plain

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.op import elementwise

X = tg.Tensor([1.0, -2.0, 3.0])
SCALE = 1.0


def scaled(x):
    return x * SCALE


def in_global():
    return lambda: SCALE, functools.partial(globals().__setitem__, "SCALE")


def in_helper():
    return lambda: scaled(1), functools.partial(globals().__setitem__, "SCALE")


def in_closure():
    value = None

    def write(new):
        nonlocal value
        value = new

    return lambda: value, write


def in_attribute():
    holder = types.SimpleNamespace(inner=types.SimpleNamespace())
    return lambda: holder.inner.rate, functools.partial(setattr, holder.inner, "rate")


def in_computed_name():
    holder, n = types.SimpleNamespace(), 1
    return lambda: getattr(holder, f"rate{n}"), functools.partial(setattr, holder, "rate1")


def in_slot_behind_property():
    class Holder:
        __slots__ = ("_rate",)
        rate = property(lambda self: self._rate)

    holder = Holder()
    return lambda: holder.rate, functools.partial(setattr, holder, "_rate")


def in_base_class():
    class Base: ...

    class Holder(Base):
        @classmethod
        def read(cls):
            return cls.rate

    holder = Holder()
    return lambda: holder.read(), functools.partial(setattr, Base, "rate")


def in_method():
    class Holder: ...

    holder = Holder()
    return lambda: holder(), lambda new: setattr(Holder, "__call__", lambda self: new)


def in_containers():
    holder = {"layers": [({"rate": None},)]}
    inner = holder["layers"][0][0]
    return lambda: holder["layers"][0][0]["rate"], functools.partial(inner.__setitem__, "rate")


def in_long_list():
    table = list(range(100))
    return lambda: table[70], functools.partial(table.__setitem__, 70)


def in_bound_method():
    holder = {}
    get = holder.get
    return lambda: get("rate"), functools.partial(holder.__setitem__, "rate")


def in_default():
    def read(rate=None):
        return rate

    return lambda: read(), lambda new: setattr(read, "__defaults__", (new,))


def in_function_attribute():
    def read():
        return read.rate

    return read, functools.partial(setattr, read, "rate")


def in_partial():
    holder = [None]
    return functools.partial(list.__getitem__, holder, 0), functools.partial(holder.__setitem__, 0)


def in_imported_module():
    module = sys.modules.setdefault("jit_settings", types.ModuleType("jit_settings"))

    def read():
        from jit_settings import RATE

        return RATE

    return read, functools.partial(setattr, module, "RATE")


def in_context_variable():
    variable = ContextVar("rate")
    return lambda: variable.get(), variable.set


def in_thread_local():
    local = threading.local()
    return lambda: local.rate, functools.partial(setattr, local, "rate")


def in_environment():
    return lambda: float(os.getenv("JIT_RATE")), lambda new: os.environ.update(JIT_RATE=str(new))


def in_another_class():
    holder = type("Holder", (), {})()
    return lambda: holder.rate, lambda new: setattr(
        holder, "__class__", type("", (), {"rate": new})
    )


def in_numpy_object():
    line = np.polynomial.Polynomial([0.0, 1.0])
    return lambda: line(1.0), functools.partial(line.coef.__setitem__, 0)


def in_rule_of_an_op():
    slope = [None]
    op = elementwise("leak", np.positive, lambda g, out, x: g * slope[0])
    return lambda: tg.grad(op)(X[0]), functools.partial(slope.__setitem__, 0)


def in_argument_of_a_custom_op():
    settings = {}
    op = tg.custom_op(lambda x, settings: (x * settings["rate"], None), None)
    return lambda: op(X, settings), functools.partial(settings.__setitem__, "rate")


def in_array_changed_in_place():
    array = np.zeros(2)
    return lambda: array[1], array.fill


def in_default_of_a_dict():
    table = defaultdict(float)

    def read():
        value = table["rate"]
        table.clear()
        return value

    return read, lambda new: setattr(table, "default_factory", lambda: new)


def in_tensor():
    tensor = tg.zeros(())
    return lambda: tensor, lambda new: setattr(tensor, "data", float(new))


PLACES = [function for name, function in list(globals().items()) if name.startswith("in_")]


@pytest.mark.parametrize("place", PLACES)
@compiles()
def test_a_python_value_changes_after_tracing(jit, place):
    read, write = place()
    f = jit(lambda x: x * read())
    for value in 2.0, 2.0, 3.0, 4.0, 4.0:
        write(value)
        yield f(X)


@compiles()
def test_equal_values_of_another_type_or_sign_are_told_apart(jit):
    f = jit(lambda x: x * rate)
    for rate in 1, True, 1.0, np.float32(1), 0.0, -0.0:  # noqa: B007
        result = f(tg.arange(3))
        yield result, np.signbit(result.numpy())


@compiles()
def test_an_attribute_comes_to_hide_that_of_the_class(jit):
    class Settings:
        rate = 2

    settings = Settings()
    f = jit(lambda: X * settings.rate + getattr(settings, "shift", 0))
    yield f(), f()
    settings.rate = 3
    yield f()
    settings.shift = 1
    yield f()
    del settings.rate
    yield f()


@compiles()
def test_objects_as_arguments(jit):
    class Settings:
        rate = 2

        def __init__(self, **values):
            vars(self).update(values)

    f = jit(lambda settings: X * settings.rate)
    for values in {"a": 1}, {"a": 2}, {"a": 3}, {"rate": 5}, {"rate": 6}:
        yield f(Settings(**values))


@compiles()
def test_a_builtin_comes_to_be_hidden_by_a_global(jit):
    variables = {}
    exec("def f(x): return abs(x) * float(2)", variables)
    f = jit(variables["f"])
    yield f(X), f(X), sorted(variables)
    variables["abs"] = tg.exp
    yield f(X)


@compiles(traces=1)
def test_what_the_function_never_names_may_change_freely(jit):
    model = nn.Linear(3, 1)
    model.history, model.lock = [], threading.Lock()
    f = jit(lambda: model(X).detach() + sum(p.detach().sum() for p in model.parameters()))
    for i in range(4):
        model.history.append(i)
        yield f()


@compiles()
def test_the_mode_of_a_model(jit):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
    f, x = jit(model), tg.randn(5, 3)
    for training in True, True, False, False, True:
        model.train(training)
        yield f(x), model.state_dict()
    with tg.no_grad():
        yield f(x)


@compiles()
def test_parameters_are_frozen_replaced_loaded_and_converted(jit):
    model = nn.Sequential(nn.Linear(3, 2))
    saved = model.state_dict()

    @jit
    def step():
        model.zero_grad()
        model(X).sin().sum().backward()
        for p in model.parameters():
            if p.grad is not None:
                p.data -= 0.1 * p.grad

    changes = [
        lambda: None,
        lambda: model[0].bias.requires_grad_(False),
        lambda: setattr(model[0], "weight", nn.Parameter(np.ones((2, 3)))),
        lambda: model.load_state_dict(saved),
        lambda: model.astype(np.float32),
        lambda: model.append(nn.Linear(2, 1)),
    ]
    for change in changes:
        change()
        step(), step()
        yield [(p, p.grad) for p in model.parameters()]


@compiles()
def test_hooks_are_added_and_removed(jit):
    model, seen = nn.Linear(3, 1), {}

    @jit
    def step():
        model.zero_grad()
        model(X).sum().backward()
        return model.weight.grad

    yield step(), step()
    halve = model.weight.register_hook(lambda g: g / 2)
    yield step(), step()
    model.register_forward_hook(lambda module, args, out: seen.update(out=out.detach()))
    halve.remove()
    for _ in range(3):
        model.bias.data += 1
        yield step(), seen


@compiles()
def test_a_hook_outlasts_freezing_and_thawing(jit):
    w, factor = tg.ones(3, requires_grad=True), [1.0]
    w.register_hook(lambda g: g * factor[0])

    @jit
    def step():
        (w.requires_grad_() * X).sum().backward()
        w.requires_grad_(False)

    for factor[0] in range(5):
        yield step(), w.grad


@compiles()
def test_arguments_of_other_shapes_dtypes_and_layouts(jit):
    f = jit(lambda x: (x * 2).sum(axis=0))
    base = np.arange(24.0).reshape(4, 6)
    for x in base, base[:3], base.astype(np.float32), base.T.copy().T, base[::-1], tg.Tensor(base):
        yield f(x), f(x + 1), f(x)


@compiles(traces=1)
def test_a_float_argument_that_always_changes(jit):
    f = jit(lambda x, rate, shift=0: x * (1 - rate) ** 2 + shift)
    for i in range(40):
        yield f(X.astype(np.float32), i / 7, shift=i / 3)


@compiles()
def test_nested_arguments_and_keywords(jit):
    Pair = namedtuple("Pair", "a b")

    @dataclass
    class Batch:
        x: tg.Tensor

    @jit
    def f(tree, batch, how="sum"):
        first, second = tree.values()
        return getattr(first.a - second[0] * batch.x, how)()

    for i in range(4):
        yield f({"p": Pair(X + i, None), "q": [X * i]}, Batch(X - i))
    yield f({"q": Pair(X + 1, None), "p": [X * 2]}, Batch(X + 0), how="max")


@compiles()
def test_two_arguments_become_one(jit):
    @jit
    def f(a, b):
        a += 1
        return a * b

    for same in False, False, True, True, False:
        a = tg.ones(2)
        yield f(a, a if same else tg.ones(2)), a


@compiles()
def test_the_name_of_a_tensor(jit):
    f = jit(lambda x: {x.name: x + 1})
    for name in "aab":
        yield f(tg.ones(2, name=name))


@compiles(traces=2)
def test_a_method_serves_many_instances(jit):
    class Model(nn.Module):
        def __init__(self):
            self.layer = nn.Linear(3, 1)

        @jit
        def predict(self, x):
            return self.layer(x).detach()

    for _ in range(5):
        yield Model().predict(X)


@compiles()
def test_functions_as_arguments(jit):
    f = jit(lambda g, x: g(x))
    for i in range(4):
        yield f(lambda x, i=i: x + i, X), f((lambda k: lambda x: x * k)(i), X), f(tg.tanh, X)


@compiles()
def test_a_cached_tensor_changes(jit):
    table = functools.cache(lambda: tg.ones(3))
    noise = functools.cache(lambda: tg.randn(3))
    f = jit(lambda x: x * table() + noise())
    yield f(X), f(X), f(X)
    table()[0] = 5
    yield f(X), f(X)


@compiles()
def test_a_cached_array_changes(jit):
    table = functools.cache(lambda: np.ones(3))
    f = jit(lambda x: x * table())
    yield f(X), f(X)
    table()[0] = 5
    yield f(X), f(X)
    table.cache_clear()
    yield f(X), f(X)


@compiles()
def test_a_cached_parameter(jit):
    weight = functools.cache(lambda: tg.ones(3, requires_grad=True))
    weight()
    f = jit(lambda: (weight() * X).sum().backward())
    for _ in range(3):
        yield f(), weight().grad


@runs_plain("batches, and cannot follow what any list_iterator holds")
def test_an_iterator(jit):
    batches = iter([X, X + 1, X + 2])
    f = jit(lambda: next(batches) * 2)
    yield f(), f(), f()


@runs_plain("because n changed")
def test_tracing_again_and_again_is_reported_with_its_cause(jit):
    f = jit(lambda n: X[:1].repeat(n))
    for n in range(40):
        yield f(n)


@pytest.mark.parametrize("kind", [nn.RNN, nn.LSTM, nn.GRUCell])
@compiles(traces=2)
def test_weights_that_a_layer_finds_by_a_computed_name(jit, kind):
    layer = kind(3, 2)

    @jit
    def f(x):
        out = layer(x)[0].sum()
        return (out + sum((p * p).sum() for p in layer.parameters())).detach()

    for _ in range(4):
        yield f(X[None])
        for p in layer.parameters():
            p.data += 0.5


@compiles()
def test_one_attribute_gives_way_to_another(jit):
    class Settings:
        rate = 2

    settings = Settings()
    settings.note = ""
    f = jit(lambda: X * settings.rate)
    yield f(), f()
    del settings.note
    settings.rate = 3
    yield f()


@compiles()
def test_a_layer_changes_its_class(jit):
    layer = nn.Tanh()
    f = jit(lambda: layer(X))
    yield f(), f()
    layer.__class__ = nn.Sigmoid
    yield f()


@compiles()
def test_a_gradient_changes_its_shape(jit):
    w = tg.ones(100_000, requires_grad=True)
    w.grad = tg.ones(100_000)
    f = jit(lambda: w.grad.sum())
    yield f(), f()
    w.grad.data = tg.ones(2)
    yield f()


@runs_plain("cannot follow what any c_double holds")
def test_a_value_in_a_field_of_a_c_object(jit):
    shared = ctypes.c_double(1)
    f = jit(lambda: X * shared.value)
    for value in 1, 1, 2:
        shared.value = value
        yield f()


@runs_plain("rand()")
def test_another_library_s_random_numbers(jit):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    f = jit(lambda: X * torch.rand(3).numpy())
    yield f(), f(), f()


def test_a_first_call_at_a_debugger_s_prompt_freezes_nothing():
    rate = 2
    f, tracer = tg.jit(lambda: rate * 1.5), sys.gettrace()

    def prompt(frame, event, argument):
        sys.settrace(tracer)
        f()

    sys.settrace(prompt)
    scaled(1)
    rate = 4
    assert f() == 6


@compiles()
def test_getattr_runs_a_property_once(jit):
    class Source:
        noise = property(lambda self: tg.randn(3))

    source = Source()
    f = jit(lambda name: getattr(source, name))
    yield f("noise"), f("noise"), f("noise")


@compiles()
def test_two_functions_with_the_same_code_and_other_globals(jit):
    variables = {"SCALE": 2.0}
    twin = types.FunctionType(scaled.__code__, variables)
    f = jit(lambda: scaled(X) * 0 + twin(X))
    yield f(), f()
    variables["SCALE"] = 3.0
    yield f()


def test_a_long_table_is_guarded_in_its_order_and_its_types():
    table = {str(n): n for n in range(100)}
    f, x = tg.jit(lambda x: x * next(iter(table.values()))), tg.Tensor([1])
    assert f(x).tolist() == [0]
    table["0"] = table.pop("0")
    assert f(x).tolist() == [1] and f(x).dtype == x.dtype
    table["1"] = 1.0
    assert f(x).dtype == np.float64
