"""New tensors: constant, evenly spaced and random."""

from collections.abc import Sequence
from functools import cache
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_edu.op import Array, Followed, Op, operand
from tinygrad_edu.ops.shape import as_shape, broadcast_to, stack
from tinygrad_edu.tensor import Tensor, apply, as_tensor
from tinygrad_edu.trees import leaves


class Options(TypedDict, total=False):
    """The keywords that every function here shares with `Tensor`."""

    requires_grad: bool
    name: str | None


Size = int | Sequence[int]
Type = DTypeLike | None


def array(data: Array, dtype: Type = None) -> Tensor:
    """As `numpy.array`. Tensors in `data`, however deeply nested, keep their gradients."""
    if not any(isinstance(leaf, Tensor) for leaf in leaves(data)):
        return Tensor(data, dtype=dtype)
    built = data.copy() if isinstance(data, Tensor) else stack([array(item) for item in data])
    return as_tensor(built if dtype is None else built.astype(dtype))


def zeros(shape: Size, dtype: Type = None, **options: Unpack[Options]) -> Tensor:
    """As `numpy.zeros`."""
    return full(shape, 0.0, dtype, **options)


def ones(shape: Size, dtype: Type = None, **options: Unpack[Options]) -> Tensor:
    """As `numpy.ones`."""
    return full(shape, 1.0, dtype, **options)


def full(shape: Size, fill_value: Array, dtype: Type = None, **options: Unpack[Options]) -> Tensor:
    """As `numpy.full`."""
    if isinstance(dtype, int):
        raise TypeError(f"As in NumPy, the shape is one tuple: write ({shape}, {dtype}).")
    if isinstance(fill_value, Tensor | Followed) and not options:
        return array(broadcast_to(as_tensor(fill_value), shape), dtype)
    return Tensor(np.full(shape, np.asarray(fill_value)), dtype=dtype, **options)


def full_like(
    a: Array, fill_value: Array, dtype: Type = None, **options: Unpack[Options]
) -> Tensor:
    """As `numpy.full_like`."""
    a = operand(a)
    if dtype is None and not (options.get("requires_grad") and a.dtype.kind != "f"):
        dtype = a.dtype
    return full(a.shape, fill_value, dtype, **options)


def zeros_like(a: Array, dtype: Type = None, **options: Unpack[Options]) -> Tensor:
    """As `numpy.zeros_like`."""
    return full_like(a, 0, dtype, **options)


def ones_like(a: Array, dtype: Type = None, **options: Unpack[Options]) -> Tensor:
    """As `numpy.ones_like`."""
    return full_like(a, 1, dtype, **options)


def eye(
    N: int, M: int | None = None, k: int = 0, dtype: Type = None, **options: Unpack[Options]
) -> Tensor:
    """As `numpy.eye`."""
    return Tensor(np.eye(N, M, k), dtype=dtype, **options)


def arange(*bounds: Any, dtype: Type = None, **options: Unpack[Options]) -> Tensor:
    """As `numpy.arange`: `arange(stop)` or `arange(start, stop, step)`."""
    return Tensor(np.arange(*bounds), dtype=dtype, **options)


def linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    dtype: Type = None,
    **options: Unpack[Options],
) -> Tensor:
    """As `numpy.linspace`."""
    return Tensor(np.linspace(start, stop, num, endpoint), dtype=dtype, **options)


@cache
def generator() -> "np.random.Generator":
    """The source of all of the library's randomness. It is always the same object."""
    return np.random.default_rng()


def manual_seed(seed: int) -> None:
    """Makes what follows repeatable: random tensors, initial weights, dropout and shuffling."""
    generator().bit_generator.state = np.random.PCG64(seed).state


def _random(name: str) -> Op:
    def draw(**settings: Any) -> Array:
        return np.asarray(getattr(generator(), name)(**settings))

    return Op(name, draw, impure=True)


uniform, normal, integers, permutation = map(
    _random, ["random", "standard_normal", "integers", "permutation"]
)


def _drawn(op: Op, options: Options, **settings: Any) -> Tensor:
    tensor = apply(op, (), settings).requires_grad_(options.get("requires_grad", False))
    tensor.name = options.get("name")
    return tensor


def _size(shape: Sequence[Any]) -> tuple[int, ...]:
    return as_shape(shape[0] if len(shape) == 1 else shape)


def rand(*shape: Size, dtype: Type = None, **options: Unpack[Options]) -> Tensor:
    """Uniform on [0, 1): `rand(2, 3)` or `rand((2, 3))`."""
    return _drawn(uniform, options, size=_size(shape), dtype=np.dtype(dtype))


def randn(*shape: Size, dtype: Type = None, **options: Unpack[Options]) -> Tensor:
    """Standard normal: `randn(2, 3)` or `randn((2, 3))`."""
    return _drawn(normal, options, size=_size(shape), dtype=np.dtype(dtype))


def randint(low: int, high: Size, size: Size = ()) -> Tensor:
    """Integers from `low` up to, but not including, `high`. `randint(high, size)` starts at 0."""
    if isinstance(high, Sequence):
        low, high, size = 0, low, high
    return _drawn(integers, {}, low=low, high=high, size=as_shape(size))


def randperm(n: int) -> Tensor:
    """The integers below `n` in a random order."""
    return _drawn(permutation, {}, x=n)
