"""Initial weights, as in `torch.nn.init`. Each function fills a tensor and returns it.

The course's "small random" is `normal_(W, std=0.01)`, and He initialisation is `kaiming_normal_`.
"""

import math

import numpy as np

from tinygrad_edu.creation import rand, randn
from tinygrad_edu.modes import no_grad
from tinygrad_edu.op import Array
from tinygrad_edu.tensor import Tensor

__all__ = [
    "calculate_gain", "constant_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "orthogonal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip


def constant_(tensor: Tensor, val: Array) -> Tensor:
    """Fills with `val`."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"init fills a Tensor, such as layer.weight, not {type(tensor).__name__}.")
    with no_grad():
        tensor[...] = val
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """Fills with 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fills with 1."""
    return constant_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Fills with draws that are uniform between `a` and `b`."""
    return constant_(tensor, rand(np.shape(tensor)) * (b - a) + a)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Fills with normal draws."""
    return constant_(tensor, randn(np.shape(tensor)) * std + mean)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for what an activation does to the spread of its input."""
    slope = 0.01 if param is None else param
    gains = dict.fromkeys(["linear", "conv1d", "conv2d", "sigmoid"], 1.0)
    gains |= {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2))}
    if nonlinearity not in gains:
        raise ValueError(f"nonlinearity must be one of {', '.join(gains)}, not {nonlinearity!r}.")
    return gains[nonlinearity]


def _fans(tensor: Tensor) -> dict[str, int]:
    """How many inputs feed each output, and how many outputs each input feeds."""
    if np.ndim(tensor) < 2:
        raise ValueError(
            f"Xavier and He initialisation need a weight with two or more axes, not shape "
            f"{np.shape(tensor)}. For a bias, use zeros_."
        )
    outputs, inputs, *kernel = tensor.shape
    area = math.prod(kernel)
    return {"fan_in": max(inputs * area, 1), "fan_out": max(outputs * area, 1)}


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in (fans := _fans(tensor)):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}.")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def _uniform_with_std(tensor: Tensor, std: float) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Normal, with variance gain² · 2 / (fan_in + fan_out)."""
    return normal_(tensor, std=_xavier_std(tensor, gain))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Uniform, with variance gain² · 2 / (fan_in + fan_out)."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain))


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """He initialisation: normal, with variance 2 / fan_in by default. `a` is the leaky slope."""
    return normal_(tensor, std=_kaiming_std(tensor, a, mode, nonlinearity))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """He initialisation: uniform, with variance 2 / fan_in by default. `a` is the leaky slope."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Random, with orthonormal rows or columns (whichever are fewer), times `gain`."""
    rows, columns = len(tensor), _fans(tensor)["fan_in"]
    q, r = np.linalg.qr(randn(max(rows, columns), min(rows, columns)).numpy())
    q *= gain * np.sign(np.diag(r))  # QR's choice of signs is not uniform
    return constant_(tensor, (q if rows >= columns else q.T).reshape(tensor.shape))
