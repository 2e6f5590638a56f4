"""Convolutions, each as a function and as a module."""

import math

from tinygrad_edu.creation import Type
from tinygrad_edu.mistakes import describe
from tinygrad_edu.nn.layers import Weighted, pad
from tinygrad_edu.nn.windows import Sizes, as_images, check_fits, like_input, per_axis, window_of
from tinygrad_edu.op import Array, operand
from tinygrad_edu.ops import windows
from tinygrad_edu.ops.convolution import conv
from tinygrad_edu.ops.shape import reshape, transpose


def _convolve(
    axes: int,
    input: Array,
    weight: Array,
    bias: Array,
    geometry: tuple[Sizes, Sizes | str, Sizes],
    groups: int,
) -> Array:
    layer, weight = f"conv{axes}d", operand(weight)
    images = as_images(layer, input, axes)
    if weight.ndim != axes + 2 or groups < 1 or len(weight) % groups:
        raise ValueError(
            f"{layer} needs a weight (out_channels, in_channels / groups, {axes} kernel size(s)) "
            f"whose out_channels divide into {groups} group(s), not {describe(weight)}."
        )
    if images.shape[1] != weight.shape[1] * groups:
        raise ValueError(
            f"{layer}: the weight {weight.shape} takes {weight.shape[1] * groups} channel(s), but "
            f"the input {describe(input)} has {images.shape[1]}. Channels come right after the "
            "batch axis: add an axis for them, as in x[:, None], or move theirs with tg.moveaxis."
        )
    if bias is not None and operand(bias).shape != weight.shape[:1]:
        raise ValueError(f"{layer} needs a bias of shape {weight.shape[:1]}, not {describe(bias)}.")
    window = window_of(axes, weight.shape[2:], *geometry)
    check_fits(layer, window, images, axes)
    kernel = weight if axes == 2 else reshape(weight, weight.shape[:2] + window.size)
    biases = () if bias is None else (operand(bias),)
    return like_input(conv(images, kernel, *biases, window=window, groups=groups), input, axes)


def conv1d(
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Slides a weight (out_channels, C / groups, k) along an input (N, C, L) or (C, L)."""
    return _convolve(1, input, weight, bias, (stride, padding, dilation), groups)


def conv2d(
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Slides a weight (out_channels, C / groups, kh, kw) over images (N, C, H, W) or (C, H, W)."""
    return _convolve(2, input, weight, bias, (stride, padding, dilation), groups)


def unfold(
    input: Array, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Array:
    """Each window of (N, C, H, W) as a column, giving (N, C·kh·kw, windows). Also called im2col."""
    images = as_images("unfold", input, 2)
    window = window_of(2, kernel_size, stride, padding, dilation)
    check_fits("unfold", window, images, 2)
    found = transpose(windows.unfold(images, 0, window=window), (1, 2, 0, 3, 4))
    columns = math.prod(found.shape[1:3]), math.prod(found.shape[3:])
    return reshape(found, operand(input).shape[:-3] + columns)


class _Conv(Weighted):
    _axes: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: Type = None,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"in_channels={in_channels} and out_channels={out_channels} must both divide into "
                f"groups={groups}."
            )
        if padding_mode not in (modes := ("zeros", "reflect", "replicate", "circular")):
            raise ValueError(f"padding_mode must be one of {modes}, not {padding_mode!r}.")
        axes = self._axes
        window = window_of(axes, kernel_size, stride, padding, dilation)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride = window.size[-axes:], window.stride[-axes:]
        self.padding = padding if isinstance(padding, str) else per_axis("", padding, axes, 0)
        self.dilation, self.padding_mode = window.dilation[-axes:], padding_mode
        super().__init__((out_channels, in_channels // groups, *self.kernel_size), bias, dtype)

    def forward(self, input: Array) -> Array:
        axes, geometry = self._axes, (self.stride, self.padding, self.dilation)
        if self.padding_mode != "zeros":
            down, across = window_of(axes, self.kernel_size, *geometry).padding
            input = pad(input, (across + down)[: 2 * axes], self.padding_mode)
            geometry = self.stride, "valid", self.dilation
        return _convolve(axes, input, self.weight, self.bias, geometry, self.groups)


class Conv1d(_Conv):
    """`F.conv1d` as a layer, from (N, in_channels, L) to (N, out_channels, L′)."""

    _axes = 1


class Conv2d(_Conv):
    """`F.conv2d` as a layer, from (N, in_channels, H, W) to (N, out_channels, H′, W′)."""

    _axes = 2
