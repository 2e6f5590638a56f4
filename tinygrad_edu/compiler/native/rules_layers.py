"""Lowering rules for the ops of `nn`. Windows are views, so a convolution is a single product."""

import numpy as np

from tinygrad_edu.compiler.native.rule import Operand, Rules, Site
from tinygrad_edu.compiler.native.rules_arrays import checked, first_position, matmul, positions
from tinygrad_edu.compiler.native.rules_maths import (
    absolute,
    below_peak,
    exp,
    log,
    log1p,
    maximum,
    minimum,
    softplus_tail,
)
from tinygrad_edu.compiler.native.values import (
    View,
    apply,
    canvas,
    literal,
    product,
    reduce,
    take,
    where,
    write,
)
from tinygrad_edu.op import Shape
from tinygrad_edu.ops import gaussian
from tinygrad_edu.ops.binary_losses import is_stray
from tinygrad_edu.ops.windows import Window

_WIDE_BATCH = 8  # from here on, images are laid out with the batch innermost


def _linear(site: Site, *operands: Operand) -> View:
    x, weight, *bias = site.floats(*operands)
    out = matmul(x, weight.transpose([1, 0]))
    return out + bias[0] if bias else out


def _polynomial(coefficients: list[float], x: View) -> View:
    total = literal(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        total = apply("multiply_add", total, x, coefficient)
    return total


def _normal_cdf(site: Site, operand: Operand) -> View:
    [x] = site.floats(operand)
    if site.dtype == np.float32:
        x = minimum(maximum(x, -6), 6)
        return (apply("tanh", _polynomial(gaussian._single_fit(), x * x) * x) + 1) * 0.5
    size = minimum(absolute(x), 40)
    tail = _polynomial(gaussian._double_fit(), 1 / (size + 4)) * exp(size * size * -0.5)
    return where(x > 0, 1 - tail, tail)


def _with_logits(z: View, y: View) -> View:
    miss = (z > 0).astype(z.dtype) - y
    return where(miss.equals(0), 0, z) * miss + softplus_tail(z)


def _of_sigmoid(site: Site, *operands: Operand) -> View:
    _, y, z = site.floats(*operands)
    site.refuse_if(is_stray(y))
    return _with_logits(z, y)


def _of_probabilities(site: Site, *operands: Operand) -> View:
    p, y = site.floats(*operands)
    site.refuse_if((p < 0) | (p > 1) | is_stray(y))
    hit = log(p + (p.equals(0) & y.equals(0)).astype(p.dtype))
    return -(y * hit + (1 - y) * log1p(-p * (~y.equals(1)).astype(p.dtype)))


def _one_hot(site: Site, labels: Operand, classes: int) -> View:
    column = checked(site, labels, 0, classes).reshape((*labels.shape, 1))
    return column.astype(np.int32).equals(positions((classes,), 0))


def _cross_entropy(site: Site, logits: Operand, labels: Operand) -> View:
    [z] = site.floats(logits)
    _, peak, total = below_peak(z, (1,))
    chosen = take(z, [checked(site, labels, 0, z.shape[1])])[:, None]
    shifted = where(absolute(chosen).equals(np.inf), minimum(chosen, 0), chosen - peak)
    return -(shifted - log(total))


def _batch_innermost(images: View) -> View:
    if images.shape[0] >= _WIDE_BATCH:
        images.base.inner = 0
    return images


def _blank(image: Shape, window: Window, fill: View) -> tuple[View, View]:
    """A padded image, and the view of the image inside."""
    whole = _batch_innermost(canvas((*image[:2], *window.padded(image)), fill.dtype, fill))
    (top, _), (left, _) = window.padding
    return whole, whole[:, :, top : top + image[2], left : left + image[3]]


def _padded(x: View, window: Window, fill: View) -> View:
    if window.padded(x.shape) == x.shape[2:]:
        return x
    whole, inside = _blank(x.shape, window, fill)
    write(inside, x)
    return whole


def _windows(whole: View, window: Window, places: Shape) -> View:
    """(kh, kw, N, C, OH, OW)."""
    within = [(window.size[i], {2 + i: window.dilation[i]}) for i in (0, 1)]
    across = [(places[i], {2 + i: window.stride[i]}) for i in (0, 1)]
    return whole.along([*within, (whole.shape[0], {0: 1}), (whole.shape[1], {1: 1}), *across])


def _unfold(site: Site, x: Operand, fill: Operand, window: Window) -> View:
    whole = _padded(x.to(site.dtype), window, fill.to(site.dtype))
    return _windows(whole, window, site.shape[-2:])


def _folded(x: View, window: Window, shape: Shape) -> View:
    whole, inside = _blank(shape, window, literal(0, x.dtype))
    windows = _windows(whole, window, x.shape[-2:])
    parts = x.reshape(windows.shape)
    if all(d * (k - 1) < s for k, s, _, d in zip(*window, strict=True)):  # no two overlap
        if windows.size == whole.size:
            whole.base.how.clear()  # they cover it, so it needs no zeros first
        write(windows, parts)
    else:
        for position in np.ndindex(window.size):
            write(windows[position], parts[position], adds=True)
    return inside


def _patches(whole: View, window: Window, places: Shape, groups: int) -> View:
    """(N, groups, 1, OH, OW, C / groups, kh, kw)."""
    windows = _windows(whole, window, places)
    kh, kw, batch, channels = windows.shape[:4]
    grouped = windows.reshape((kh, kw, batch, groups, 1, channels // groups, *places))
    return grouped.transpose([2, 3, 4, 6, 7, 5, 0, 1])


def _grouped(weight: View, groups: int) -> View:
    """(groups, O / groups, C / groups, kh, kw)."""
    return weight.reshape((groups, weight.shape[0] // groups, *weight.shape[1:]))


def _batch_product(a: View, b: View, kept: int) -> View:
    out = product(a, b, kept)
    return _batch_innermost(out) if out.base.kind == "product" else out


def _convolve(patches: View, kernel: View) -> View:
    out = _batch_product(patches, kernel[:, :, None, None], kept=5)
    return out.reshape((out.shape[0], out.shape[1] * out.shape[2], *out.shape[3:]))


def _conv(site: Site, *operands: Operand, window: Window, groups: int) -> View:
    x, weight, *bias = site.floats(*operands)
    whole = _padded(x, window, literal(0, site.dtype))
    out = _convolve(_patches(whole, window, site.shape[2:], groups), _grouped(weight, groups))
    return out + bias[0][:, None, None] if bias else out


def _conv_weight_grad(site: Site, *operands: Operand, window: Window, groups: int) -> View:
    g, x = site.floats(*operands)
    patches = _patches(_padded(x, window, literal(0, site.dtype)), window, g.shape[2:], groups)
    rows = g.reshape((g.shape[0], groups, g.shape[1] // groups, *g.shape[2:], 1, 1, 1))
    order = [1, 2, 5, 6, 7, 3, 4, 0]
    return product(rows.transpose(order), patches.transpose(order), kept=5)


def _window_gradients(g: View, kernel: View) -> View:
    """(kh, kw, N, C, OH, OW), from a kernel that is grouped."""
    (batch, _, *places), (groups, outputs, inputs, *size) = g.shape, kernel.shape
    rows = g.reshape((batch, 1, 1, groups, outputs, 1, *places)).transpose([0, 1, 2, 3, 5, 6, 7, 4])
    columns = kernel.transpose([3, 4, 0, 2, 1])[:, :, :, :, None, None]
    parts = _batch_product(rows, columns, kept=7).reshape((batch, *size, groups * inputs, *places))
    return parts.transpose([1, 2, 0, 3, 4, 5])


def _conv_input_grad(
    site: Site, *operands: Operand, window: Window, groups: int, shape: Shape
) -> View:
    g, weight = site.floats(*operands)
    kernel = _grouped(weight, groups)
    if window.stride != (1, 1):
        return _folded(_window_gradients(g, kernel), window, shape)
    # A convolution of `g`, set among zeros, with the kernel turned round.
    site.refuse_if(~(absolute(weight) < np.inf))  # which times those zeros would be NaN
    reach = [d * (k - 1) for k, d in zip(window.size, window.dilation, strict=True)]
    among_zeros = window._replace(padding=tuple((n, n) for n in reach))
    (top, _), (left, _) = window.padding
    whole = _padded(g, among_zeros, literal(0, site.dtype))[:, :, top:, left:]
    turned = kernel.transpose([0, 2, 1, 3, 4])[:, :, :, ::-1, ::-1]
    return _convolve(_patches(whole, window, shape[2:], groups), turned)


def _is_first(site: Site, windows: Operand, peak: Operand) -> View:
    x = windows.to(windows.dtype)
    return first_position(x, peak.to(x.dtype), 0).equals(positions(x.shape, 0))


RULES: Rules = {
    "linear": _linear,
    "normal_cdf": _normal_cdf,
    "binary_cross_entropy": _of_probabilities,
    "binary_cross_entropy_with_logits": lambda site, z, y: _with_logits(*site.floats(z, y)),
    "binary_cross_entropy_of_sigmoid": _of_sigmoid,
    "in_range": lambda site, labels, classes: checked(site, labels, 0, classes),
    "one_hot": _one_hot,
    "cross_entropy": _cross_entropy,
    "unfold": _unfold,
    "fold": lambda site, x, window, shape: _folded(x.to(site.dtype), window, shape),
    "first_max": lambda site, x: reduce("maximum", site.floats(x)[0], [0]),
    "is_first": _is_first,
    "conv": _conv,
    "conv_weight_grad": _conv_weight_grad,
    "conv_input_grad": _conv_input_grad,
}
