"""Convolution and its two gradients. Each of the three has the other two as its derivatives.

Images are (N, C, H, W) and kernels (O, C / groups, kh, kw). As in all of deep learning, the kernel
is not flipped. A row of the result is one matrix product, of the kernel with that row's patches.
"""

import math
from functools import reduce
from typing import Any

import numpy as np

from tinygrad_edu.op import Array, Op, Shape
from tinygrad_edu.ops import reductions
from tinygrad_edu.ops.linear import add_into
from tinygrad_edu.ops.windows import (
    Window,
    batch_first,
    batch_last,
    canvas,
    merged,
    padded,
    slid,
    split,
    zeros,
)


def _strips(whole: Array, window: Window, groups: int) -> Array:
    """A view (groups, H, kw, C / groups, OW, N) of a padded image, unfolded across only."""
    height, channels, width, batch = whole.shape
    grouped = whole.reshape(height, groups, channels // groups, width, batch)
    return slid(grouped, 3, window, 1).transpose(1, 0, 3, 2, 4, 5)


def _by_row(strips: Array, window: Window) -> Array:
    """A view (OH, groups, kh, kw, C / groups, OW·N) of strips that have been merged."""
    return slid(strips, 1, window, 0).transpose(2, 0, 1, 3, 4, 5)


def _patches(x: Array, window: Window, groups: int) -> Array:
    """For each row of the result, a matrix with a column per window: (OH, groups, kh·kw·C, OW·N).

    The matrices of neighbouring rows overlap in memory, so the image is copied kw times, not kh·kw.
    """
    strips = np.ascontiguousarray(merged(_strips(padded(x, window), window, groups)))
    patches = _by_row(strips, window)
    return patches.reshape(*patches.shape[:2], math.prod(patches.shape[2:5]), patches.shape[5])


def _kernel_matrix(weight: Array, groups: int) -> Array:
    """(groups, O / groups, kh·kw·C), to match `_patches`."""
    return weight.transpose(0, 2, 3, 1).reshape(groups, len(weight) // groups, -1)


def _row_matrices(y: Array, groups: int) -> Array:
    """A result, or its gradient, as (OH, groups, O / groups, OW·N)."""
    matrices = np.ascontiguousarray(merged(batch_last(y)))
    rows, channels, columns = matrices.shape
    return matrices.reshape(rows, groups, channels // groups, columns)


def _product(kernel: Array, matrices: Array) -> Array:
    """`kernel @ matrices`, with a small kernel's product taken a few columns at a time.

    OpenBLAS multiplies without first repacking its operands, and so up to twice as fast, if the
    product takes no more than a million multiplications.
    """
    if kernel.shape[-1] == 1:  # an outer product, for which matmul would not use BLAS at all
        return kernel * matrices
    size, columns = kernel[0].size, matrices.shape[-1]
    width = math.gcd(columns, 256)
    if size > 3900 or width < 32 or size * columns <= 1_000_000:
        return kernel @ matrices
    shape = *matrices.shape[:-2], kernel.shape[1], columns
    out = np.empty(shape, np.result_type(kernel, matrices))
    source, target = (m.reshape(*m.shape[:-1], -1, width).swapaxes(-2, -3) for m in (matrices, out))
    np.matmul(kernel[:, None], source, target)
    return out


def _convolve(x: Array, weight: Array, *bias: Array, window: Window, groups: int) -> Array:
    out = _product(_kernel_matrix(weight, groups), _patches(x, window, groups))
    if bias:
        out = add_into(out, bias[0].reshape(groups, -1, 1))
    rows, columns = window.places(x.shape)
    return batch_first(split(out.reshape(rows, len(weight), out.shape[-1]), columns, len(x)))


def _input_gradient(g: Array, weight: Array, window: Window, groups: int, shape: Shape) -> Array:
    whole, inside = canvas(shape, window, np.result_type(g, weight))
    target = _strips(whole, window, groups)
    strips, kernel = zeros(target.shape, whole.dtype), _kernel_matrix(weight, groups).mT
    for patch, row in zip(_by_row(merged(strips), window), _row_matrices(g, groups), strict=True):
        patch += _product(kernel, row).reshape(patch.shape)
    for column in range(window.size[1]):
        target[:, :, column] += strips[:, :, column]
    return inside


def _weight_gradient(g: Array, x: Array, window: Window, groups: int) -> Array:
    products = map(np.matmul, _patches(x, window, groups), _row_matrices(g, groups).mT)
    total = reduce(add_into, products)  # row by row, as each product is as large as the kernel
    inputs, outputs = x.shape[1] // groups, g.shape[1] // groups
    kernels = total.reshape(groups, *window.size, inputs, outputs).transpose(0, 4, 3, 1, 2)
    return np.ascontiguousarray(kernels).reshape(g.shape[1], inputs, *window.size)


def _conv_rule(
    needed: list[bool], g: Array, out: Array, x: Array, weight: Array, *bias: Array, **how: Any
) -> list[Array]:
    dx = conv_input_grad(g, weight, shape=x.shape, **how) if needed[0] else None
    dweight = conv_weight_grad(g, x, **how) if needed[1] else None
    return [dx, dweight, reductions.sum(g, (0, 2, 3))] if bias else [dx, dweight]


conv: Op = Op(
    "conv",
    _convolve,
    joint=_conv_rule,
    doc="The convolution of `x` with `weight`, plus a bias per channel, which may be left out.",
)
conv_input_grad: Op = Op(
    "conv_input_grad",
    _input_gradient,
    lambda gg, out, g, weight, shape, **how: conv(gg, weight, **how),
    lambda gg, out, g, weight, shape, **how: conv_weight_grad(g, gg, **how),
    doc="The transposed convolution: spreads `g` through the kernel onto images of `shape`.",
)
conv_weight_grad: Op = Op(
    "conv_weight_grad",
    _weight_gradient,
    lambda gg, out, g, x, **how: conv(x, gg, **how),
    lambda gg, out, g, x, **how: conv_input_grad(g, gg, shape=x.shape, **how),
    doc="The sum of the windows of `x`, each weighted by its element of `g`.",
)
