"""The sweep's cases for the transforms, and for gradcheck, explain and draw."""

import numpy as np
from sweep import Case
from sweep_ops import tensor


def transform(name, call, sizes):
    """`call(transforms, f, x)` has a small net `f` from n numbers to n, and its input."""

    def build(library, n):
        random = np.random.default_rng(0)
        W, x = tensor(library, random.normal(size=(n, n)) / n), tensor(library, random.random(n))
        transforms = getattr(library, "func", library)
        return lambda: call(transforms, lambda x: library.tanh(W @ library.sin(x)) * x, x)

    return Case(name, build, sizes)


def jacobian(transforms, f, x):
    return (getattr(transforms, "jacrev", None) or transforms.jacobian)(f)(x)


def gradcheck(library, n):
    random = np.random.default_rng(0)
    W, X = (tensor(library, random.normal(size=(n, k)) / n, requires_grad=True) for k in (n, 4))

    def layer(W, X):
        return library.tanh(W @ X)

    if library.__name__ == "torch":
        return lambda: library.autograd.gradcheck(layer, (W, X))
    return lambda: library.gradcheck(layer, W, X)


def deep_net(tg, layers):
    A = tg.randn(8, 20)
    for _ in range(layers):
        W, b = tg.randn(8, 8, requires_grad=True), tg.zeros((8, 1), requires_grad=True)
        A = tg.tanh(W @ A + b)
    return (A**2).mean()


def recurrent_net(tg, steps):
    W, U = (tg.randn(8, 8, requires_grad=True) for _ in "WU")
    X, H = tg.randn(steps, 8, 20), tg.zeros((8, 20))
    for x in X:
        H = tg.tanh(W @ H + U @ x)
    return (H**2).mean()


def tool(name, model, sizes):
    def build(tg, size):
        cost = model(tg, size)
        return lambda: tg.draw(cost)._repr_svg_() if name == "draw" else str(tg.explain(cost))

    return Case(f"{name} {model.__name__}", build, sizes, ("tg",))


ONE_PASS, MATRIX = (9, 210, 660), (5, 60, 190)
CASES = [
    transform("grad", lambda t, f, x: t.grad(lambda x: f(x).sum())(x), ONE_PASS),
    transform("vjp", lambda t, f, x: t.vjp(f, x)[1](x), ONE_PASS),
    transform("jvp", lambda t, f, x: t.jvp(f, (x,), (x,)), ONE_PASS),
    transform("jacobian", jacobian, MATRIX),
    transform("hessian", lambda t, f, x: t.hessian(lambda x: f(x).sum())(x), MATRIX),
    Case("gradcheck", gradcheck, (4, 16, 50), ("tg", "torch")),
    *[tool(name, deep_net, (2, 5, 50)) for name in ("explain", "draw")],
    *[tool(name, recurrent_net, (2, 20, 200)) for name in ("explain", "draw")],
]
