"""Convolutions, each as a function and as a module."""

from functools import partial

from tinygrad_edu.creation import Type
from tinygrad_edu.mistakes import describe
from tinygrad_edu.nn.layers import Weighted
from tinygrad_edu.nn.windows import (
    Sizes,
    as_images,
    check_fits,
    for_axes,
    like_input,
    per_axis,
    window_of,
)
from tinygrad_edu.op import Array, operand
from tinygrad_edu.ops.convolution import conv
from tinygrad_edu.ops.rearranging import array_split
from tinygrad_edu.ops.shape import concatenate, reshape

# The op copies its input once for each column of the kernel. A batch that would come to more
# elements than this goes through in parts.
MOST_UNFOLDED = 1 << 24


def _conv(
    axes: int,
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Slides a weight (out_channels, C / groups, *kernel) over (N, C, L) or (N, C, H, W)."""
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
    window = window_of(axes, weight.shape[2:], stride, padding, dilation)
    check_fits(layer, window, images, axes)
    kernel = weight if axes == 2 else reshape(weight, weight.shape[:2] + window.size)
    biases = () if bias is None else (operand(bias),)
    convolve = partial(conv, window=window, groups=groups)
    parts = min(len(images), images.size * window.size[1] // window.stride[1] // MOST_UNFOLDED + 1)
    if parts <= 1:
        return like_input(convolve(images, kernel, *biases), input, axes)
    results = [convolve(part, kernel, *biases) for part in array_split(images, parts)]
    return like_input(concatenate(results), input, axes)


conv1d, conv2d = for_axes(1, _conv), for_axes(2, _conv)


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
        *,
        dtype: Type = None,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"in_channels={in_channels} and out_channels={out_channels} must both divide into "
                f"groups={groups}."
            )
        axes = self._axes
        window = window_of(axes, kernel_size, stride, padding, dilation)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride = window.size[-axes:], window.stride[-axes:]
        self.padding = padding if isinstance(padding, str) else per_axis("", padding, axes, 0)
        self.dilation = window.dilation[-axes:]
        super().__init__((out_channels, in_channels // groups, *self.kernel_size), bias, dtype)

    def forward(self, input: Array) -> Array:
        geometry = self.stride, self.padding, self.dilation
        return _conv(self._axes, input, self.weight, self.bias, *geometry, self.groups)


class Conv1d(_Conv):
    """`F.conv1d` as a layer, from (N, in_channels, L) to (N, out_channels, L′)."""

    _axes = 1


class Conv2d(_Conv):
    """`F.conv2d` as a layer, from (N, in_channels, H, W) to (N, out_channels, H′, W′)."""

    _axes = 2
