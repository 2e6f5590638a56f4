"""Other libraries' gradient checkers, with their default settings, on a scoreboard case.

Each takes `forward(*floats) -> (out, cache)`, `backward(dout, cache) -> gradients` and the float
arrays, and raises if it finds fault.
"""

import numpy as np


def pytorch(forward, backward, arrays, fast=False):
    import torch

    class Layer(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *tensors):
            out, ctx.cache = forward(*(t.detach().numpy().copy() for t in tensors))
            return torch.tensor(out)

        @staticmethod
        def backward(ctx, dout):
            grads = backward(dout.numpy().copy(), ctx.cache)
            return tuple(None if g is None else torch.tensor(np.array(g)) for g in grads)

    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    torch.autograd.gradcheck(Layer.apply, tensors, fast_mode=fast)


def pytorch_fast(forward, backward, arrays):
    pytorch(forward, backward, arrays, fast=True)


def jax(forward, backward, arrays):
    import jax.test_util

    jax.config.update("jax_enable_x64", True)
    caches = []

    def run(*xs):
        out, cache = forward(*map(np.array, xs))
        caches.append(cache)
        return np.asarray(out), None

    layer = jax.custom_vjp(lambda *xs: run(*xs)[0])
    layer.defvjp(run, lambda _, dout: tuple(backward(np.array(dout), caches[0])))
    jax.test_util.check_grads(layer, arrays, order=1, modes=["rev"])


def autograd(forward, backward, arrays):
    from autograd.extend import defvjp_argnums, primitive
    from autograd.test_util import check_grads

    caches = []

    @primitive
    def layer(*xs):
        out, cache = forward(*map(np.array, xs))
        caches.append(cache)
        return out

    def make_vjp(argnums, out, args, kwargs):
        cache = caches[-1]
        return lambda dout: [backward(np.array(dout), cache)[i] for i in argnums]

    defvjp_argnums(layer, make_vjp)
    check_grads(lambda xs: layer(*xs), modes=["rev"], order=1)(tuple(arrays))


def scipy(forward, backward, arrays):
    """check_grad gives only a distance. Here it may be 1e-4 of the gradient's length, plus 1e-6."""
    from scipy.optimize import check_grad

    def run(flat):
        pieces = np.split(flat, np.cumsum([x.size for x in arrays]))
        return forward(*(p.reshape(x.shape).copy() for p, x in zip(pieces, arrays, strict=False)))

    def gradient(flat):
        return np.concatenate([np.ravel(g) for g in backward(weights.copy(), run(flat)[1])])

    start = np.concatenate([x.ravel() for x in arrays])
    weights = np.asarray(np.random.standard_normal(np.shape(run(start)[0])))
    distance = check_grad(lambda flat: np.sum(run(flat)[0] * weights), gradient, start)
    assert distance < 1e-4 * np.linalg.norm(gradient(start)) + 1e-6


PEERS = {f.__name__: f for f in (pytorch, pytorch_fast, jax, autograd, scipy)}
