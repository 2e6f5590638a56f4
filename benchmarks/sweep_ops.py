"""The sweep's cases for ops, each run forward and backward on n × n matrices of float64."""

import numpy as np
from sweep import Case

SIZES = (9, 210, 660)
CUBIC = (9, 150, 320)


def tensor(library, array, **options):
    return (library.tensor if library.__name__ == "torch" else library.Tensor)(array, **options)


def op(name, ours, theirs=None, sizes=SIZES):
    """`ours(library, x, y, i)` has two positive matrices and row numbers. `theirs` is PyTorch's."""

    def build(library, n):
        random = np.random.default_rng(0)
        arrays = random.uniform(0.1, 0.9, (2, n, n)) + np.eye(n) * (sizes is CUBIC) * n**0.5
        x, y = (tensor(library, array, requires_grad=True) for array in arrays)
        rows = tensor(library, random.integers(0, n, n))
        function = theirs if theirs and library.__name__ == "torch" else ours
        shape = function(library, x, y, rows).shape
        upstream = tensor(library, random.normal(size=shape))

        def work():
            x.grad = y.grad = None
            function(library, x, y, rows).backward(upstream)

        return work

    return Case(f"op {name}", build, sizes)


def unary(name):
    return op(name, lambda lib, x, y, i: getattr(lib, name)(x))


def binary(name):
    return op(name, lambda lib, x, y, i: getattr(lib, name)(x, y))


def along(name, axis):
    return op(f"{name} axis {axis}", lambda lib, x, y, i: getattr(lib, name)(x, axis))


def linalg(name):
    return op(name, lambda lib, x, y, i: getattr(lib.linalg, name)(x / len(x) ** 0.5), sizes=CUBIC)


def written(lib, x, y, i):
    z = x * 1
    z[i] = y
    return z


UNARY = "exp expm1 log log1p log10 sqrt square abs sin tan arcsin arctan sinh arcsinh tanh"
CASES = [
    *map(unary, f"{UNARY} sigmoid relu sum mean max tril diag trace".split()),
    *map(binary, ["add", "multiply", "divide", "maximum", "logaddexp", "hypot", "arctan2"]),
    *[along(name, axis) for name in ("sum", "var", "std", "prod", "cumsum") for axis in (0, 1)],
    *[along(name, axis) for name in ("softmax", "log_softmax", "logsumexp") for axis in (0, 1)],
    along("cumprod", 1),
    op("max axis 1", lambda lib, x, y, i: x.max(1), lambda lib, x, y, i: x.amax(1)),
    op("add a row", lambda lib, x, y, i: x + y[0]),
    op("cube", lambda lib, x, y, i: x**3),
    op("power", lambda lib, x, y, i: x**y),
    op("softplus", lambda lib, x, y, i: lib.nn.functional.softplus(x)),
    op("leaky_relu", lambda lib, x, y, i: lib.nn.functional.leaky_relu(x - 0.5)),
    op("clip", lambda lib, x, y, i: lib.clip(x, 0.3, 0.7)),
    op("where", lambda lib, x, y, i: lib.where(x > 0.5, x, y)),
    op("where of log", lambda lib, x, y, i: lib.where(x > 0.5, lib.log(x), 3 * y)),
    op("sort", lambda lib, x, y, i: lib.sort(x), lambda lib, x, y, i: x.sort().values),
    op("slice", lambda lib, x, y, i: x[1:, ::2]),
    op("index rows", lambda lib, x, y, i: x[i]),
    op("index columns", lambda lib, x, y, i: x[:, i]),
    op("index pairs", lambda lib, x, y, i: x[i, i]),
    op("index mask", lambda lib, x, y, i: x[y > 0.5])._replace(libraries=("tg", "torch")),
    op("index write", written),
    op("transpose and reshape", lambda lib, x, y, i: x.T.reshape(-1)),
    op("concatenate", lambda lib, x, y, i: lib.concatenate([x, y], 1)),
    op("stack of rows", lambda lib, x, y, i: lib.stack(list(x))),
    op("flip", lambda lib, x, y, i: lib.flip(x, (1,))),
    op("roll", lambda lib, x, y, i: lib.roll(x, 3, 1)),
    op("tile", lambda lib, x, y, i: lib.tile(x, (2, 2))),
    op(
        "repeat",
        lambda lib, x, y, i: x.repeat(2, 1),
        lambda lib, x, y, i: x.repeat_interleave(2, 1),
    ),
    op(
        "pad",
        lambda lib, x, y, i: lib.pad(x, 2),
        lambda lib, x, y, i: lib.nn.functional.pad(x, [2] * 4),
    ),
    op("matmul", lambda lib, x, y, i: x @ y, sizes=CUBIC),
    op("matrix by vector", lambda lib, x, y, i: x @ y[0]),
    op("outer", lambda lib, x, y, i: lib.outer(x[0], y[0])),
    op("tensordot", lambda lib, x, y, i: lib.tensordot(x, y, ([0], [1])), sizes=CUBIC),
    op("einsum product", lambda lib, x, y, i: lib.einsum("ij,kj->ki", x, y), sizes=CUBIC),
    op("einsum rows", lambda lib, x, y, i: lib.einsum("ij,ij->i", x, y)),
    op("norm", lambda lib, x, y, i: lib.linalg.norm(x, axis=1)),
    *map(linalg, ["inv", "det"]),
    op("slogdet", lambda lib, x, y, i: lib.linalg.slogdet(x)[1], sizes=CUBIC),
    op("solve", lambda lib, x, y, i: lib.linalg.solve(x, y[0]), sizes=CUBIC),
    op("cholesky", lambda lib, x, y, i: lib.linalg.cholesky(x @ x.T), sizes=CUBIC),
]
