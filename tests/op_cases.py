"""A case for every op. Each is a Hypothesis strategy for `(f, inputs)`.

`inputs` is a list of float64 arrays, and `f(*inputs)` gives one array. Wherever NumPy has the
function, `f` calls NumPy's: on arrays that gives the right answer, and on Tensors it reaches ours.
"""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tinygrad_edu as tg
from tinygrad_edu.nn import functional as F
from tinygrad_edu.testing import arrays, broadcastable_shapes, shapes

sides = st.integers(1, 4)
batches = shapes(max_dims=2, max_side=2)


@st.composite
def case(draw, f, input_shapes, low=-2, high=2):
    """`f` on arrays whose shapes are a list, or a strategy for one."""
    drawn = draw(input_shapes) if isinstance(input_shapes, st.SearchStrategy) else input_shapes
    sizes = [int(np.prod(shape)) for shape in drawn]
    # One draw for all inputs keeps them apart, and so away from the kinks of maximum and sort.
    parts = np.split(draw(arrays((sum(sizes),), low, high)), np.cumsum(sizes)[:-1])
    return f, [part.reshape(shape) for part, shape in zip(parts, drawn, strict=True)]


def unary(f, low=-2, high=2, min_dims=0, max_dims=3):
    return case(f, st.tuples(shapes(min_dims=min_dims, max_dims=max_dims)), low, high)


def broadcasting(f, n=2, low=-2, high=2):
    return case(f, broadcastable_shapes(n), low, high)


def one_axis(shape):
    return st.integers(-len(shape), len(shape) - 1)


def any_axes(shape):
    return st.none() | hnp.valid_tuple_axes(len(shape)) | (one_axis(shape) if shape else st.none())


def axis_or_none(shape):
    return st.none() | one_axis(shape)


@st.composite
def with_settings(draw, f, min_dims=1, min_side=1, low=-2, high=2, **settings):
    """`f(x, **drawn)`, where each setting is a strategy or a function from x's shape to one."""
    shape = draw(shapes(min_dims=min_dims, min_side=min_side))
    drawn = {key: draw(how(shape) if callable(how) else how) for key, how in settings.items()}
    return draw(case(lambda x: f(x, **drawn), [shape], low, high))


def reduction(f, **more):
    return with_settings(f, min_dims=0, axis=any_axes, keepdims=st.booleans(), **more)


def spread(f):
    return with_settings(
        f, min_side=2, axis=axis_or_none, keepdims=st.booleans(), ddof=st.integers(0, 1)
    )


def any_index(shape):
    basic = hnp.basic_indices(shape, allow_newaxis=True)
    if not shape:
        return basic
    rows = st.lists(st.integers(-shape[0], shape[0] - 1), max_size=5)
    return st.one_of(
        basic,
        rows,
        hnp.integer_array_indices(shape, result_shape=shapes(max_dims=2, max_side=3)),
        hnp.arrays(bool, shape),
        hnp.arrays(bool, shape[:1]),
        st.tuples(rows, st.just(None), st.just(...)),
        st.tuples(st.just(...), hnp.arrays(bool, shape[-1:])),
    )


@st.composite
def writing(draw):
    shape = draw(shapes())
    where = draw(any_index(shape))
    selected = np.empty(shape)[where].shape

    def write(x, values):
        x = x.copy()
        x[where] = values
        return x

    return draw(case(write, [shape, draw(st.sampled_from([selected, selected[-1:], ()]))]))


@st.composite
def products(draw, f, signature="(n?,k),(k,m?)->(n?,m?)"):
    drawn = draw(hnp.mutually_broadcastable_shapes(signature=signature, max_dims=2, max_side=3))
    return draw(case(f, drawn.input_shapes))


@st.composite
def einsums(draw):
    lengths = {letter: draw(st.integers(1, 3)) for letter in "ijk"}
    terms = draw(st.lists(st.text("ijk", max_size=3), min_size=1, max_size=3))
    leading = draw(broadcastable_shapes(len(terms), max_dims=1, max_side=2))
    used = draw(st.permutations(sorted(set("".join(terms)))))
    result = draw(st.sampled_from(["", *(f"->...{''.join(used[:n])}" for n in range(4))]))
    subscripts = ",".join(f"...{term}" for term in terms) + result
    input_shapes = []
    for front, term in zip(leading, terms, strict=True):
        stretched = draw(st.sets(st.sampled_from("ijk"), max_size=1))
        input_shapes.append(front + tuple(1 if c in stretched else lengths[c] for c in term))
    return draw(case(lambda *xs: np.einsum(subscripts, *xs), input_shapes))


@st.composite
def joining(draw, f, may_differ):
    shape = draw(shapes(min_dims=1))
    axis = draw(one_axis(shape))
    input_shapes = [list(shape) for _ in range(draw(st.integers(1, 3)))]
    for part in input_shapes if may_differ else ():
        part[axis] = draw(st.integers(0, 3))
    return draw(case(lambda *xs: f(xs, axis=axis), input_shapes))


@st.composite
def on_matrices(draw, f, *extra_shapes):
    """`f` on well-conditioned square matrices."""
    n, batch = draw(st.integers(1, 3)), draw(batches)
    others = [[n if side == "n" else side for side in shape] for shape in extra_shapes]
    return draw(
        case(lambda a, *rest: f(a + 4 * np.eye(n), *rest), [(*batch, n, n), *others], -1, 1)
    )


@st.composite
def classifying(draw):
    n, classes = draw(sides), draw(sides)
    labels = draw(hnp.arrays(int, n, elements=st.integers(0, classes - 1)))
    return draw(case(lambda z: F.cross_entropy(z, labels, reduction="none"), [(n, classes)]))


def pairs(f, low, high):
    return case(f, shapes().map(lambda shape: [shape, shape]), low, high)


def comparisons(x, y):
    a, b = x > 0, y <= 0.5
    tests = [
        x < y, x >= y, x == y, x != y, a & b, a | b, a ^ b, ~a, np.logical_and(a, b),
        np.logical_or(a, b), np.logical_xor(a, b), np.logical_not(b), np.isnan(x), np.isinf(x),
        np.isfinite(x), np.any(a), np.all(b), np.argmax(x), np.argmin(y),
    ]  # fmt: skip
    return sum(x * y * test * i for i, test in enumerate(tests, 1))


def norm(*orders, **settings):
    return with_settings(np.linalg.norm, ord=st.sampled_from(orders), **settings)


offsets = st.integers(-2, 2)
EVERYWHERE = "negative square abs sign floor ceil rint exp exp2 expm1 sin cos arctan sinh cosh tanh"

CASES = {
    **{name: unary(getattr(np, name)) for name in EVERYWHERE.split()},
    **{name: unary(getattr(np, name)) for name in ["arcsinh", "copy", "ravel", "squeeze"]},
    **{name: unary(getattr(np, name)) for name in ["atleast_1d", "atleast_2d", "positive"]},
    **{
        name: unary(getattr(np, name), 0.3, 3)
        for name in ["sqrt", "log", "log1p", "log2", "log10", "reciprocal"]
    },
    **{
        name: unary(getattr(np, name), -0.8, 0.8) for name in ["tan", "arcsin", "arccos", "arctanh"]
    },
    "arccosh": unary(np.arccosh, 1.3, 4),
    "round": unary(lambda x: x * np.round(x, 0)),
    **{name: unary(getattr(tg, name)) for name in ["sigmoid", "softplus", "relu", "leaky_relu"]},
    "leaky_relu with a learnt slope": broadcasting(tg.leaky_relu),
    **{
        name: broadcasting(getattr(np, name))
        for name in ["add", "subtract", "multiply", "maximum", "minimum", "logaddexp"]
    },
    **{
        name: broadcasting(getattr(np, name), low=0.3, high=3)
        for name in ["divide", "power", "hypot", "arctan2", "remainder", "floor_divide"]
    },
    "whole powers": with_settings(lambda x, n: x**n, min_dims=0, n=st.integers(0, 4)),
    "numbers on either side": unary(lambda x: (2 - x) * 3 + 2**x + 1 / (x * x + 1) - x / 4),
    "comparisons": broadcasting(comparisons),
    "clip": broadcasting(np.clip, 3),
    "where": broadcasting(lambda c, x, y: np.where(c > 0, x, y), 3),
    "astype": unary(lambda x: x.astype(np.float64) * x.astype(int)),
    "filled like": unary(
        lambda x: x * np.ones_like(x) + np.zeros_like(x) + np.full_like(x, x.sum())
    ),
    **{name: reduction(getattr(np, name)) for name in ["sum", "mean", "prod", "max", "min"]},
    "var": spread(np.var),
    "std": spread(np.std),
    "logsumexp": reduction(tg.logsumexp),
    "softmax": with_settings(tg.softmax, axis=any_axes),
    "log_softmax": with_settings(tg.log_softmax, axis=any_axes),
    **{
        name: with_settings(getattr(np, name), axis=axis_or_none)
        for name in ["cumsum", "cumprod", "sort"]
    },
    "diff": with_settings(np.diff, axis=one_axis, n=st.integers(0, 2)),
    "index": with_settings(lambda x, where: x[where], min_dims=0, where=any_index),
    "write": writing(),
    "take": with_settings(np.take, indices=st.lists(st.integers(-1, 0)), axis=axis_or_none),
    "take_along_axis": with_settings(
        lambda x, axis: np.take_along_axis(x, np.argsort(x * x, axis) // 2, axis), axis=one_axis
    ),
    "reshape": unary(lambda x: np.reshape(x, (1, -1, *x.shape[:1]))),
    "transpose": with_settings(
        np.transpose, axes=lambda shape: st.none() | st.permutations(range(len(shape)))
    ),
    "swapaxes": with_settings(np.swapaxes, axis1=one_axis, axis2=one_axis),
    "matrix_transpose": unary(np.matrix_transpose, min_dims=2),
    "moveaxis": with_settings(np.moveaxis, source=one_axis, destination=one_axis),
    "expand_dims": with_settings(np.expand_dims, axis=one_axis),
    "broadcast_to": broadcasting(lambda x, y: np.broadcast_to(x, (x + y).shape) * y),
    "concatenate": joining(np.concatenate, may_differ=True),
    "stack": joining(np.stack, may_differ=False),
    **{
        join.__name__: unary(lambda x, join=join: join([x, x * x]), max_dims=2)
        for join in [np.vstack, np.hstack, np.column_stack]
    },
    "split": with_settings(
        lambda x, axis: np.prod(np.stack(np.split(x, x.shape[axis], axis)), 0), axis=one_axis
    ),
    "array_split": with_settings(
        lambda x, axis, at: np.concatenate(np.array_split(x, at, axis)[::-1], axis),
        axis=one_axis,
        at=sides | st.lists(sides),
    ),
    "flip": with_settings(np.flip, axis=any_axes),
    "roll": with_settings(np.roll, shift=st.integers(-5, 5), axis=axis_or_none),
    "tile": with_settings(np.tile, min_dims=0, reps=st.lists(st.integers(0, 2), max_size=3)),
    "repeat": with_settings(np.repeat, repeats=st.integers(0, 3), axis=axis_or_none),
    "pad": with_settings(
        np.pad,
        pad_width=st.tuples(st.integers(0, 3), st.integers(0, 2)),
        mode=st.sampled_from(["constant", "edge", "reflect", "symmetric", "wrap"]),
    ),
    "pad with values": unary(lambda x: np.pad(x, 1, constant_values=(2, 3)), min_dims=1),
    "diag": offsets.flatmap(lambda k: unary(lambda x: np.diag(x, k), min_dims=1, max_dims=2)),
    "diagonal": with_settings(np.diagonal, min_dims=2, offset=offsets),
    "trace": with_settings(np.trace, min_dims=2, offset=offsets),
    "tril": with_settings(np.tril, k=offsets),
    "triu": with_settings(np.triu, k=offsets),
    "matmul": products(np.matmul),
    "dot": products(np.dot) | case(np.dot, [(), (2, 3)]),
    "inner": products(np.inner, "(k),(k)->()"),
    "outer": case(np.outer, st.tuples(shapes(max_dims=2), shapes(max_dims=2))),
    "tensordot": case(np.tensordot, [(2, 3, 4), (3, 4, 2)])
    | case(lambda a, b: np.tensordot(a, b, ([0, -1], [2, 0])), [(2, 3, 4), (4, 1, 2)]),
    "einsum": einsums(),
    "einsum by sublists": case(lambda a, b: np.einsum(a, [30, 1], b, [..., 1]), [(2, 3), (4, 3)]),
    "inv": on_matrices(np.linalg.inv),
    "det": on_matrices(np.linalg.det),
    "slogdet": on_matrices(lambda a: np.multiply(*np.linalg.slogdet(-a))),
    "solve": on_matrices(np.linalg.solve, ["n"]) | on_matrices(np.linalg.solve, [2, 1, 1, "n", 2]),
    "cholesky": on_matrices(lambda a: np.linalg.cholesky(a @ a.mT))
    | on_matrices(lambda a: np.linalg.cholesky(a @ a.mT, upper=True)),
    "vector norm": norm(None, 0, 1, 2, 3, np.inf, -np.inf, axis=one_axis, keepdims=st.booleans()),
    "matrix norm": norm(None, "fro", 1, -1, np.inf, -np.inf, min_dims=2, axis=st.just((-1, 0))),
    "mse_loss": pairs(F.mse_loss, -2, 2),
    "binary_cross_entropy": pairs(F.binary_cross_entropy, 0.1, 0.9),
    "binary_cross_entropy of sigmoid": pairs(
        lambda z, y: F.binary_cross_entropy(tg.sigmoid(z).ravel(), tg.sigmoid(y).ravel()), -3, 3
    ),
    "binary_cross_entropy_with_logits": pairs(
        lambda z, y: F.binary_cross_entropy_with_logits(z, tg.sigmoid(y)), -3, 3
    ),
    "cross_entropy": classifying(),
}

FIRST_ORDER_ONLY = {
    "spectral norms": norm(2, -2, "nuc", min_dims=2, axis=st.just((0, 1))),
}
