"""Sliding windows over images (N, C, H, W), and the ops that pooling is made of.

The forwards here and in `convolution` lay images out in memory as (H, C, W, N), and return
transposed views of that. A window then slides over long runs of memory, which NumPy needs to be
quick, and the elementwise ops in between keep the layout that they are given.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tinygrad_edu.op import Array, Op, Shape
from tinygrad_edu.ops.logic import keep


class Window(NamedTuple):
    """A kernel's geometry. Each field is a pair, for H and W; `padding` holds (before, after)."""

    size: Shape
    stride: Shape
    padding: tuple[Shape, ...]
    dilation: Shape

    def padded(self, image: Shape) -> Shape:
        """The height and width of an image of shape (N, C, H, W) with its padding."""
        return image[2] + sum(self.padding[0]), image[3] + sum(self.padding[1])

    def places(self, image: Shape) -> Shape:
        """How many times the window fits down and across."""
        each_axis = zip(self.padded(image), self.size, self.stride, self.dilation, strict=True)
        return tuple([(n - d * (k - 1) - 1) // s + 1 for n, k, s, d in each_axis])


def batch_last(images: Array) -> Array:
    """(N, C, H, W) as (H, C, W, N)."""
    return images.transpose(2, 1, 3, 0)


def batch_first(images: Array) -> Array:
    """(H, C, W, N) as (N, C, H, W)."""
    return images.transpose(3, 1, 0, 2)


def _width_last(width: int, batch: int) -> bool:
    """With only a few images, runs along the width are the longer ones."""
    return batch < min(width, 16)


def merged(x: Array) -> Array:
    """(..., W, N) with those two axes as one, in the order that they should have in memory."""
    x = x.mT if _width_last(*x.shape[-2:]) else x
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])


def split(x: Array, width: int, batch: int) -> Array:
    """Undoes `merged`."""
    if _width_last(width, batch):
        return x.reshape(*x.shape[:-1], batch, width).mT
    return x.reshape(*x.shape[:-1], width, batch)


def packed(x: Array) -> Array:
    """(..., W, N) in one run of memory."""
    return split(np.ascontiguousarray(merged(x)), *x.shape[-2:])


def zeros(shape: Shape, dtype: np.dtype[np.generic]) -> Array:
    """Zeros (..., W, N), laid out as `packed` would."""
    return split(np.zeros((*shape[:-2], shape[-2] * shape[-1]), dtype), *shape[-2:])


def canvas(image: Shape, window: Window, dtype: np.dtype[np.generic]) -> tuple[Array, Array]:
    """Zeros for a padded image, batch last, and the view of the image inside, batch first."""
    (height, width), ((top, _), (left, _)) = window.padded(image), window.padding
    whole = zeros((height, image[1], width, image[0]), dtype)
    return whole, batch_first(whole[top : top + image[2], :, left : left + image[3]])


def padded(images: Array, window: Window, fill: Array = 0) -> Array:
    """The images with their padding, batch last."""
    if window.padded(images.shape) == images.shape[2:]:
        return packed(batch_last(images))
    whole, inside = canvas(images.shape, window, images.dtype)
    if fill:
        whole[...] = fill
    inside[...] = images
    return whole


def slid(x: Array, axis: int, window: Window, direction: int) -> Array:
    """A view with `axis` split in two: the position within the window, then the window's place."""
    size, stride = window.size[direction], window.stride[direction]
    dilation = window.dilation[direction]
    places = (x.shape[axis] - dilation * (size - 1) - 1) // stride + 1
    shape, strides = list(x.shape), list(x.strides)
    shape[axis : axis + 1] = size, places
    strides[axis : axis + 1] = strides[axis] * dilation, strides[axis] * stride
    return as_strided(x, shape, strides)


def _all_windows(whole: Array, window: Window) -> Array:
    """A view (kh, kw, OH, C, OW, N) of a padded image."""
    return slid(slid(whole, 2, window, 1), 0, window, 0).transpose(0, 3, 1, 2, 4, 5)


def _unfold(x: Array, fill: Array, window: Window) -> Array:
    windows = packed(_all_windows(padded(x, window, fill), window))
    return windows.reshape(math.prod(window.size), *windows.shape[2:]).transpose(0, 4, 2, 1, 3)


def _fold(x: Array, window: Window, shape: Shape) -> Array:
    whole, inside = canvas(shape, window, x.dtype)
    windows = _all_windows(whole, window)
    parts = packed(x.transpose(0, 3, 2, 4, 1)).reshape(windows.shape)
    if all(d * (k - 1) < s for k, s, _, d in zip(*window, strict=True)):  # no two overlap
        windows[...] = parts
    else:
        for position in np.ndindex(window.size):
            windows[position] += parts[position]
    return inside


unfold: Op = Op(
    "unfold",
    _unfold,
    lambda g, out, x, fill, window: fold(g, window=window, shape=x.shape),
    None,
    routes=True,
    doc="Every window of `x` padded with `fill`, as (position in the window, N, C, OH, OW).",
)
fold: Op = Op(
    "fold",
    _fold,
    lambda g, out, x, window, shape: unfold(g, 0, window=window),
    routes=True,
    doc="Adds windows back into the places that `unfold` took them from, in images of `shape`.",
)


def _is_first(x: Array, peak: Array) -> Array:
    first = x == peak
    if np.isnan(peak).any():
        first |= np.isnan(x)
    taken = first[0].copy("K")
    for here in first[1:]:
        np.greater(here, taken, out=here)  # true here, and not yet taken
        taken |= here
    return first


is_first = Op("is_first", _is_first, None, None, doc="Where along axis 0 `x` first equals `peak`.")
first_max = Op(
    "first_max",
    np.maximum.reduce,
    lambda g, out, x: keep(g, is_first(x, out)),
    doc="The maximum along axis 0. Of tied elements the first gets all the gradient.",
)
