"""A layer's arguments as the `Window` that the ops take. A line is an image of one row."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from tinygrad_edu.mistakes import describe
from tinygrad_edu.op import Array, Shape, operand
from tinygrad_edu.ops.shape import reshape
from tinygrad_edu.ops.windows import Window

Sizes: TypeAlias = int | Sequence[int]


def for_axes(axes: int, function: Callable[..., Array]) -> Callable[..., Array]:
    """The 1d or 2d form of a function whose first argument is the number of axes."""
    form = partial(function, axes)
    vars(form).update(__name__=f"{function.__name__[1:]}{axes}d", __doc__=function.__doc__)
    return form


def per_axis(name: str, sizes: Sizes, axes: int, least: int = 1) -> Shape:
    """One number for each axis, from either that or one number for all."""
    given = tuple(sizes) if isinstance(sizes, Iterable) else (sizes,)
    whole = all(isinstance(n, int | np.integer) and n >= least for n in given)
    if len(given) not in (1, axes) or not whole:
        raise ValueError(f"{name} must be {axes} whole number(s), at least {least}, not {sizes}.")
    return tuple(map(int, given)) * (axes // len(given))


def window_of(
    axes: int, size: Sizes, stride: Sizes, padding: Sizes | str, dilation: Sizes
) -> Window:
    row = (1,) * (2 - axes)
    size = row + per_axis("kernel_size", size, axes)
    stride = row + per_axis("stride", stride, axes)
    dilation = row + per_axis("dilation", dilation, axes)
    if not isinstance(padding, str):
        totals = [0] * (2 - axes) + [2 * n for n in per_axis("padding", padding, axes, least=0)]
    elif padding == "valid":
        totals = [0, 0]
    elif padding == "same" and stride == (1, 1):
        totals = [d * (k - 1) for k, d in zip(size, dilation, strict=True)]
    else:
        raise ValueError(f"padding must be numbers, 'valid', or 'same' with stride 1: {padding!r}.")
    return Window(size, stride, tuple([(n // 2, n - n // 2) for n in totals]), dilation)


def as_images(layer: str, input: Array, axes: int) -> Array:
    """The input as (N, C, H, W), whether or not it has a batch axis."""
    x = operand(input)
    if x.ndim not in (axes + 1, axes + 2):
        space = "H, W" if axes == 2 else "L"
        raise ValueError(
            f"{layer} needs an input (N, C, {space}) or (C, {space}), not {describe(input)}."
        )
    if x.ndim == 4:
        return x
    batch = x.shape[0] if x.ndim == axes + 2 else 1
    height = x.shape[-2] if axes == 2 else 1
    return reshape(x, (batch, x.shape[-axes - 1], height, x.shape[-1]))


def like_input(images: Array, input: Array, axes: int) -> Array:
    """Undoes `as_images`."""
    shape, ndim = images.shape[:2] + images.shape[-axes:], operand(input).ndim
    return images if ndim == 4 else reshape(images, shape[-ndim:])


def check_fits(layer: str, window: Window, images: Array, axes: int) -> None:
    if min(window.places(images.shape)) < 1:
        span = tuple(d * (k - 1) + 1 for k, _, _, d in zip(*window, strict=True))
        raise ValueError(
            f"{layer}: the kernel spans {span[-axes:]}, but the padded input is only "
            f"{window.padded(images.shape)[-axes:]}. Use a smaller kernel or more padding."
        )
