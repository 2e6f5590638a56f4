"""Reading the parameters that a user passes, and saying what is wrong with them."""

from collections.abc import Iterable, Mapping
from typing import Any

from tinygrad_edu.tensor import Tensor


def listed(params: Any, may_be_empty: bool = False) -> list[Any]:
    """The items of `params`, which may also be a single tensor."""
    if isinstance(params, Tensor):
        return [params]
    if callable(params):
        raise TypeError("Pass model.parameters(), not the model or the method.")
    if isinstance(params, Mapping):
        raise TypeError("Pass a dict's .values(), or a list of groups: [{'params': [...]}].")
    if isinstance(params, set | frozenset):
        raise TypeError("Pass the parameters in a list: a set's order changes from run to run.")
    if not (items := list(params)) and not may_be_empty:
        raise ValueError(
            "There are no parameters. Pass a fresh model.parameters() each time, since an "
            "iterator can be read only once."
        )
    return items


def distinct_tensors(params: Tensor | Iterable[Tensor], may_be_empty: bool = False) -> list[Tensor]:
    """The tensors in order, each once however often it is listed."""
    tensors = listed(params, may_be_empty)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"Parameters must be Tensors, but one is a {type(tensor).__name__}. Pass "
                "model.parameters(), or make each with tg.Tensor(values, requires_grad=True)."
            )
    return list(dict.fromkeys(tensors))
