"""The things outside a function that it can change: how to put each back, and how to redo it.

A trace runs the function on the real objects, and then undoes its work. The generated function
redoes that work at every call, once nothing can fail any more.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from tinygrad_edu.compiler.tracing.numbers import NUMBERS, Number, same
from tinygrad_edu.compiler.script import Script
from tinygrad_edu.graph import Node
from tinygrad_edu.op import Array
from tinygrad_edu.tensor import Tensor

Build: TypeAlias = Callable[[Any], str]
"""Gives the expression that makes, at each call, an object like one that the trace made."""

MISSING: Any = dataclasses.MISSING


def _will_not_match(shown: Any, now: Any) -> bool:
    """Whether a place that has gone from `shown` to `now` is sure to fail its guard next time."""
    if type(shown) is Number or type(now) is Number:
        return not isinstance(shown, type(now.value) if type(now) is Number else type(now))
    return type(shown) is not type(now) or (isinstance(now, NUMBERS) and not same(shown, now))


@dataclass
class Place:
    """A variable, attribute or item. During the trace it holds `shown`, in place of `before`."""

    path: str
    get: Callable[[], Any]
    put: Callable[[Any], Any]
    assignment: Callable[[str], str]
    before: Any
    shown: Any

    @property
    def is_unsettled(self) -> bool:
        return _will_not_match(self.shown, self.get())

    def redo(self, build: Build) -> Iterator[str]:
        if (now := self.get()) is not self.shown:
            yield self.assignment(build(now))

    def undo(self) -> None:
        if self.get() is not self.before:
            self.put(self.before)


def put_item(holder: Any, key: Any, value: Any) -> None:
    if value is MISSING:
        del holder[key]
    else:
        holder[key] = value


def put_attribute(holder: Any, name: str, value: Any) -> None:
    """Sets an attribute without running the holder's own `__setattr__`."""
    base: Any = type if isinstance(holder, type) else object
    if value is MISSING:
        base.__delattr__(holder, name)
    else:
        base.__setattr__(holder, name, value)


def entries(container: Any) -> list[Any]:
    """A list's items, or a dict's keys and values in turn."""
    if isinstance(container, dict):
        return [x for pair in container.items() for x in pair]
    return list(container)


def refill(container: Any, new: list[Any]) -> None:
    """The reverse of `entries`."""
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(new[::2], new[1::2], strict=True):
            container[key] = value
    elif isinstance(container, list | deque | bytearray):
        container.extend(new)
    else:
        container.update(new)


@dataclass
class Contents:
    """What a list, dict, set or deque holds."""

    path: str
    container: Any
    name: str
    script: Script
    before: list[Any]
    shown: list[Any]

    @property
    def is_unsettled(self) -> bool:
        now = entries(self.container)
        return len(now) != len(self.shown) or any(map(_will_not_match, self.shown, now))

    def redo(self, build: Build) -> Iterator[str]:
        now = entries(self.container)
        changed = [i for i, (a, b) in enumerate(zip(now, self.shown, strict=False)) if a is not b]
        if len(now) == len(self.shown) and isinstance(self.container, list):
            yield from (f"{self.name}[{i}] = {build(now[i])}" for i in changed)
        elif len(now) == len(self.shown) and self._only_values(changed):
            yield from (f"{self.name}[{build(now[i - 1])}] = {build(now[i])}" for i in changed)
        elif changed or len(now) != len(self.shown):
            yield self.script.call(refill, self.name, f"[{', '.join(map(build, now))}]")

    def _only_values(self, changed: list[int]) -> bool:
        return isinstance(self.container, dict) and all(i % 2 for i in changed)

    def undo(self) -> None:
        if list(map(id, entries(self.container))) != list(map(id, self.before)):
            refill(self.container, self.before)


class TensorState:
    """A Tensor from outside, or the one that stands in for the outside `array`.

    In the generated function `name` is the object, and `source` the array of its values.
    """

    def __init__(
        self, path: str, tensor: Tensor, name: str, source: str, shown: Array, new: bool
    ) -> None:
        self.path, self.tensor, self.name, self.source = path, tensor, name, source
        self.shown, self.is_new_each_call = shown, new
        self.array: Array = None
        self.value, self.node, self.label = tensor._value, tensor._node, tensor.name
        self.grad, self.logits = tensor._grad, tensor._logits
        self.hooks = self.node and self.node.hooks
        self.role = role_of(self.node)

    def undo(self) -> None:
        tensor = self.tensor
        tensor._value, tensor._grad, tensor._logits = self.value, self.grad, self.logits
        tensor._node = self.node
        if self.node is not None:
            self.node.name, self.node.hooks = self.label, self.hooks
            self.node.owner = weakref.ref(tensor)


def role_of(node: Node | None) -> str:
    """The part that a tensor with this node plays in a backward pass."""
    if node is None or not node.requires_grad:
        return "constant"
    return "leaf" if node.op is None else "released" if node.released else "live"
