"""Scores gradient checkers on planted bugs and on right but awkward functions.

python benchmarks/scoreboard.py            tg.gradcheck alone, with each case that it misses
python benchmarks/scoreboard.py --peers    beside PyTorch, JAX, HIPS autograd and SciPy
python benchmarks/scoreboard.py --speed    the time to check a dense layer

The peers keep their default tolerances, and get the help that a careful user would give them:
float64 inputs, the same random numbers at every call, and a test of each gradient's shape. Any
error counts as an alarm. They report numbers and not causes, so they have no score for those.
"""

import argparse
import importlib.util
import timeit
import warnings
from collections import Counter
from functools import partial

import numpy as np
from harness import duration
from scoreboard_awkward import AWKWARD
from scoreboard_bugs import BUGS, RIGHT
from scoreboard_layers import dense

import tinygrad_edu as tg

# Each peer takes forward(*floats) -> (out, cache), backward(dout, cache) -> gradients and the
# floats, and raises if it finds fault.


def pytorch(forward, backward, arrays, fast=False):
    import torch

    class Layer(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *tensors):
            out, ctx.cache = forward(*(t.detach().numpy() for t in tensors))
            return torch.tensor(out)

        @staticmethod
        def backward(ctx, dout):
            return tuple(map(torch.tensor, backward(dout.numpy(), ctx.cache)))

    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    torch.autograd.gradcheck(Layer.apply, tensors, fast_mode=fast)


def pytorch_fast(forward, backward, arrays):
    pytorch(forward, backward, arrays, fast=True)


def jax(forward, backward, arrays):
    import jax.test_util

    jax.config.update("jax_enable_x64", True)
    caches = []

    def run(*xs):
        out, cache = forward(*map(np.asarray, xs))
        caches.append(cache)
        return out, None

    layer = jax.custom_vjp(lambda *xs: run(*xs)[0])
    layer.defvjp(run, lambda _, dout: tuple(backward(np.asarray(dout), caches[0])))
    jax.test_util.check_grads(layer, arrays, order=1, modes=["rev"])


def autograd(forward, backward, arrays):
    from autograd.extend import defvjp_argnums, primitive
    from autograd.test_util import check_grads

    caches = []

    @primitive
    def layer(*xs):
        out, cache = forward(*xs)
        caches.append(cache)
        return out

    defvjp_argnums(layer, lambda *_: partial(backward, cache=caches[-1]))
    check_grads(lambda xs: layer(*xs), modes=["rev"], order=1)(tuple(arrays))


def scipy(forward, backward, arrays):
    """check_grad gives only a distance. Here it may be 1e-4 of the gradient's length, plus 1e-6."""
    from scipy.optimize import check_grad

    def run(flat):
        pieces = np.split(flat, np.cumsum([x.size for x in arrays]))
        return forward(*(p.reshape(x.shape) for p, x in zip(pieces, arrays, strict=False)))

    def gradient(flat):
        return np.concatenate([np.ravel(g) for g in backward(weights, run(flat)[1])])

    start = np.concatenate([x.ravel() for x in arrays])
    weights = np.asarray(np.random.standard_normal(np.shape(run(start)[0])))
    distance = check_grad(lambda flat: np.sum(run(flat)[0] * weights), gradient, start)
    assert distance < 1e-4 * np.linalg.norm(gradient(start)) + 1e-6


PEERS = {f.__name__: f for f in (pytorch, pytorch_fast, jax, autograd, scipy)}


def peer_passes(peer, case, seed):
    forward, backward, inputs = case(np.random.default_rng(seed))
    floats = [x.astype(float) for x in inputs if np.ndim(x) and x.dtype.kind == "f"]  # come first
    np.random.seed(seed)
    start = np.random.get_state()

    def run(*xs):
        outside = np.random.get_state()  # a peer may draw its directions from np.random
        np.random.set_state(start)
        out, cache = forward(*xs, *inputs[len(floats) :])
        np.random.set_state(outside)
        return np.array(out, float), cache

    def gradients(dout, cache):
        grads = backward(dout, cache)
        grads = grads[: len(floats)] if isinstance(grads, tuple) else [grads]
        assert [np.shape(g) for g in grads] == [x.shape for x in floats]
        return [np.array(g, float) for g in grads]

    np.random.seed(seed + 1000)
    try:
        with warnings.catch_warnings(action="ignore"):
            peer(run, gradients, floats)
    except Exception:
        return False
    return True


def our_report(case, seed):
    forward, backward, inputs = case(np.random.default_rng(seed))
    op = tg.custom_op(forward, backward)
    return tg.gradcheck(op, *inputs, seed=seed, raise_on_failure=False)


def cause_named(report, name):
    """The first cause given for that input, or for any if `name` is None; else the verdict."""
    return next((f.cause for f in report.findings if name in (None, f.input)), report.verdict)


def score_ours(seeds):
    """The runs caught, given the right cause, and falsely failed. Prints the misses."""
    caught = named = 0
    for title, (case, name, cause) in BUGS.items():
        reports = [our_report(case, seed) for seed in seeds]
        said = Counter(cause_named(report, name) for report in reports)
        caught += sum(report.verdict == "wrong" for report in reports)
        named += said[cause]
        if said[cause] < len(seeds):
            print(f"  {title}: wanted {cause}, got {dict(said)}")
    alarms = [0, 0]
    for i, cases in enumerate([AWKWARD, RIGHT]):
        for title, case in cases.items():
            said = Counter(our_report(case, seed).verdict for seed in seeds)
            alarms[i] += said["wrong"]
            if said["ok"] < len(seeds):
                print(f"  {title}: wanted ok, got {dict(said)}")
    return caught, named, *alarms


def score_peer(peer, seeds):
    def alarms(cases):
        return sum(not peer_passes(peer, case, seed) for case in cases for seed in seeds)

    bugs = [case for case, _, _ in BUGS.values()]
    return alarms(bugs), None, alarms(AWKWARD.values()), alarms(RIGHT.values())


def print_scores(seeds, peers):
    def print_row(name, counts):
        pairs = zip(counts, [len(cases) * len(seeds) for cases in columns.values()], strict=True)
        cells = ["" if k is None else f"{k}/{n} ({k / n:.1%})" for k, n in pairs]
        print(f"{name:14}" + "".join(f"{cell:>21}" for cell in cells), flush=True)

    columns = {"caught": BUGS, "right cause": BUGS, "alarms, awkward": AWKWARD, "ordinary": RIGHT}
    ours = score_ours(seeds)
    print(f"{len(BUGS)} bugs, {len(AWKWARD)} awkward and {len(RIGHT)} ordinary right functions")
    print(f"{f'{len(seeds)} seeds':14}" + "".join(f"{title:>21}" for title in columns))
    print_row("tg.gradcheck", ours)
    for name, peer in peers.items():
        print_row(name, score_peer(peer, seeds))


def print_times(peers):
    for side in 100, 1000:
        right = partial(dense, n_in=side, n_out=side, m=32)
        wrong = partial(right, bug="one element")
        checks = {
            "tg.gradcheck": partial(our_report, right, 0),
            "tg.gradcheck, finding one wrong element": partial(our_report, wrong, 0),
        }
        for name, peer in peers.items():
            # These two call the layer for every element, which takes hours for a million.
            if side == 100 or name not in ("pytorch", "scipy"):
                checks[name] = partial(peer_passes, peer, right, 0)
        print(f"dense layer with {side * side:,} weights, batch of 32")
        for name, check in checks.items():
            times = [timeit.timeit(check, number=1)]
            while len(times) < 4 and (min(times) < 2 or len(times) < 2):  # the first one imports
                times.append(timeit.timeit(check, number=1))
            print(f"  {name:42}{duration(min(times)):>9}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="all, if none is named")
    parser.add_argument("--speed", action="store_true")
    args = parser.parse_args()
    names = [] if args.peers is None else args.peers or PEERS
    module = {"pytorch": "torch", "pytorch_fast": "torch"}
    peers = {
        name: PEERS[name] for name in names if importlib.util.find_spec(module.get(name, name))
    }
    if args.speed:
        print_times(peers)
    else:
        print_scores(range(args.seeds), peers)


if __name__ == "__main__":
    main()
