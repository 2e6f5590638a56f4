"""A case for every op that the layers add, in the form of `op_cases.CASES`."""

from hypothesis import strategies as st
from op_cases import batches, case, sides, unary

import tinygrad_edu as tg
from tinygrad_edu.nn import functional as F
from tinygrad_edu.ops import recurrent

few = st.integers(1, 2)


def pairs_of(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def linears(draw):
    n_in, n_out = draw(sides), draw(sides)
    shapes = [(*draw(batches), n_in), (n_out, n_in), (n_out,)]
    return draw(case(F.linear, shapes[: draw(st.integers(2, 3))]))


@st.composite
def images_for(draw, kernel, dilation, channels):
    sizes = [d * (k - 1) + draw(st.integers(1, 3)) for k, d in zip(kernel, dilation, strict=True)]
    return draw(few), channels, *sizes


@st.composite
def convolutions(draw):
    groups, n_in, n_out, kernel = draw(few), draw(few), draw(few), draw(pairs_of(1, 3))
    how = {"stride": draw(pairs_of(1, 3)), "padding": draw(pairs_of(0, 2)), "groups": groups}
    how["dilation"] = draw(pairs_of(1, 2))
    images = draw(images_for(kernel, how["dilation"], groups * n_in))
    shapes = [images, (groups * n_out, n_in, *kernel), (groups * n_out,)]
    return draw(case(lambda *xs: F.conv2d(*xs, **how), shapes[: draw(st.integers(2, 3))], -1, 1))


@st.composite
def poolings(draw, pool):
    kernel, stride = draw(pairs_of(1, 3)), draw(pairs_of(1, 3))
    how = {"padding": [draw(st.integers(0, k // 2)) for k in kernel]}
    images = draw(images_for(kernel, (1, 1), draw(few)))
    return draw(case(lambda x: pool(x, kernel, stride, **how), [images]))


@st.composite
def sequences(draw, op, gates, states=1, bias=False, **settings):
    steps, batch, n = draw(sides), draw(few), draw(st.integers(1, 3))
    shapes = [(steps, batch, gates * n), (gates * n, n), *[(gates * n,)] * bias]
    return draw(case(lambda *xs: op(*xs, **settings), shapes + [(batch, n)] * states, -1, 1))


CASES = {
    "linear": linears(),
    "gelu": unary(F.gelu, -4, 4),
    "conv2d": convolutions(),
    "max_pool2d": poolings(F.max_pool2d),
    "avg_pool2d": poolings(F.avg_pool2d),
    "embedding": case(lambda table: F.embedding(tg.Tensor([[2, 0], [2, 1]]), table), [(4, 3)]),
    "rnn with tanh": sequences(recurrent.rnn, 1, nonlinearity="tanh"),
    "rnn with relu": sequences(recurrent.rnn, 1, nonlinearity="relu"),
    "gru": sequences(recurrent.gru, 3, bias=True),
    "lstm": sequences(recurrent.lstm, 4, states=2),
}
