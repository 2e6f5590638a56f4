"""Parameter groups: some parameters, and the settings that they are trained with."""

from collections import UserDict
from collections.abc import Iterable
from typing import Any

import numpy as np

from tinygrad_edu.graph import mode
from tinygrad_edu.op import Array
from tinygrad_edu.tensor import Tensor, wrap


def watched() -> bool:
    """Whether something, such as `tg.jit`, has to see each op and not just the result."""
    now = mode.get()
    return now.observer is not None or now.strict


def number(scalar: Tensor) -> Array:
    """A scalar Tensor as a Python float, which is quicker, unless its ops are being watched."""
    return scalar.detach() if mode.get().observer is not None else float(scalar._value)


def store(scalar: Tensor, value: Array) -> None:
    """Gives a scalar Tensor a new value, from a number or another Tensor."""
    scalar._update(
        value.astype(np.float64)._value if isinstance(value, Tensor) else np.float64(value)
    )


class ParamGroup(UserDict[str, Any]):
    """A dict of "params" and their settings.

    "lr" reads and writes as a float but is kept in a Tensor, so that a compiled step takes it as
    an input and follows every change to it.
    """

    def __getitem__(self, key: str) -> Any:
        value = self.data[key]
        return number(value) if key == "lr" else value

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "lr":
            store(self.data.setdefault(key, wrap(np.float64(0))), value)
        else:
            self.data[key] = value

    def __repr__(self) -> str:
        return repr(dict(self))


def distinct_tensors(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    """The tensors in order, each once however often it is listed."""
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    return list(dict.fromkeys(listed))
