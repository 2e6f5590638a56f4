"""Pooling, each kind as a function and as a module. `stride` defaults to the kernel's size."""

import numpy as np

from tinygrad_edu.nn.module import Module
from tinygrad_edu.nn.windows import (
    Sizes,
    as_images,
    check_fits,
    for_axes,
    like_input,
    per_axis,
    window_of,
)
from tinygrad_edu.op import Array
from tinygrad_edu.ops import reductions
from tinygrad_edu.ops.products import matmul
from tinygrad_edu.ops.windows import Window, first_max, unfold


def _pooling_window(
    layer: str, images: Array, axes: int, geometry: tuple[Sizes, Sizes | None, Sizes, Sizes]
) -> Window:
    size, stride, padding, dilation = geometry
    window = window_of(axes, size, size if stride is None else stride, padding, dilation)
    if any(sum(edges) > k for edges, k in zip(window.padding, window.size, strict=True)):
        raise ValueError(f"{layer}: padding {padding} is over half of the kernel {size}.")
    check_fits(layer, window, images, axes)
    return window


def _stages(window: Window) -> list[Window]:
    """The window, or one across and then one down if that unfolds fewer elements."""
    (height, width), (stride_down, _) = window.size, window.stride
    if width * stride_down + height >= width * height:
        return [window]
    fields = list(zip(window, (1, 1, (0, 0), 1), strict=True))
    across = Window._make((idle, pair[1]) for pair, idle in fields)
    return [across, Window._make((pair[0], idle) for pair, idle in fields)]


def _max_pool(
    axes: int,
    input: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
) -> Array:
    """Each window's maximum, in (N, C, L) or (N, C, H, W). The first of a tie gets the gradient."""
    images = as_images(layer := f"max_pool{axes}d", input, axes)
    window = _pooling_window(layer, images, axes, (kernel_size, stride, padding, dilation))
    kind = images.dtype.kind
    lowest = np.iinfo(images.dtype).min if kind == "i" else -np.inf if kind == "f" else 0
    for stage in _stages(window):
        images = first_max(unfold(images, lowest, window=stage))
    return like_input(images, input, axes)


def _avg_pool(
    axes: int, input: Array, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0
) -> Array:
    """Each window's mean, in (N, C, L) or (N, C, H, W). The padding counts as zeros."""
    images = as_images(layer := f"avg_pool{axes}d", input, axes)
    window = _pooling_window(layer, images, axes, (kernel_size, stride, padding, 1))
    for stage in _stages(window):
        images = reductions.mean(unfold(images, 0, window=stage), 0)
    return like_input(images, input, axes)


max_pool1d, max_pool2d = for_axes(1, _max_pool), for_axes(2, _max_pool)
avg_pool1d, avg_pool2d = for_axes(1, _avg_pool), for_axes(2, _avg_pool)


def _averaging_matrix(places: int, length: int, like: Array) -> Array:
    """Row i averages the elements that overlap the i-th of `places` equal parts of `length`."""
    part, element = np.ogrid[:places, :length]
    overlaps = (element * places < (part + 1) * length) & ((element + 1) * places > part * length)
    return (overlaps / overlaps.sum(1, keepdims=True)).astype(np.result_type(like.dtype, 1.0))


def adaptive_avg_pool2d(input: Array, output_size: Sizes) -> Array:
    """Averages (N, C, H, W) down to the height and width `output_size`."""
    images = as_images("adaptive_avg_pool2d", input, 2)
    (rows, columns), (height, width) = per_axis("output_size", output_size, 2), images.shape[2:]
    if rows == columns == 1:
        return reductions.mean(input, (-2, -1), keepdims=True)
    across = matmul(input, _averaging_matrix(columns, width, images).T)
    return matmul(_averaging_matrix(rows, height, images), across)


class _MaxPool(Module):
    _axes: int

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation = padding, dilation

    def forward(self, input: Array) -> Array:
        geometry = self.kernel_size, self.stride, self.padding, self.dilation
        return _max_pool(self._axes, input, *geometry)


class MaxPool1d(_MaxPool):
    """`F.max_pool1d` as a layer."""

    _axes = 1


class MaxPool2d(_MaxPool):
    """`F.max_pool2d` as a layer."""

    _axes = 2


class _AvgPool(Module):
    _axes: int

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding = padding

    def forward(self, input: Array) -> Array:
        return _avg_pool(self._axes, input, self.kernel_size, self.stride, self.padding)


class AvgPool1d(_AvgPool):
    """`F.avg_pool1d` as a layer."""

    _axes = 1


class AvgPool2d(_AvgPool):
    """`F.avg_pool2d` as a layer."""

    _axes = 2


class AdaptiveAvgPool2d(Module):
    """`F.adaptive_avg_pool2d` as a layer."""

    def __init__(self, output_size: Sizes) -> None:
        self.output_size = output_size

    def forward(self, input: Array) -> Array:
        return adaptive_avg_pool2d(input, self.output_size)
