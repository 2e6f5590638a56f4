"""The things outside a function that it can change: how to put each back, and how to redo it.

A trace runs the function on the real objects, and then undoes its work. The generated function
redoes that work at every call, once nothing can fail any more.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

from tinygrad_edu.compiler.script import Script
from tinygrad_edu.graph import Node
from tinygrad_edu.op import Array, Op
from tinygrad_edu.tensor import Tensor

Build: TypeAlias = Callable[[Any], str]
"""Gives the expression that makes, at each call, an object like one that the trace made."""


MISSING: Any = object()
"""What a place holds when it is empty."""


@dataclass(eq=False)
class Place:
    """A variable or an attribute. During the trace it holds `shown`, in place of `before`."""

    path: str
    get: Callable[[], Any]
    put: Callable[[Any], Any]
    assignment: Callable[[str], str]
    before: Any
    shown: Any

    def redo(self, build: Build) -> Iterator[str]:
        if (now := self.get()) is not self.shown:
            yield self.assignment(build(now))

    def undo(self) -> None:
        if self.get() is not self.before:
            self.put(self.before)


def put_item(holder: Any, key: Any, value: Any) -> None:
    if value is MISSING:
        holder.pop(key, None)
    else:
        holder[key] = value


def put_attribute(holder: Any, name: str, value: Any) -> None:
    """Sets an attribute without running the holder's own `__setattr__`."""
    base: Any = type if isinstance(holder, type) else object
    if value is not MISSING:
        base.__setattr__(holder, name, value)
    else:
        with suppress(AttributeError):
            base.__delattr__(holder, name)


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
    elif isinstance(container, list | deque):
        container.extend(new)
    else:
        container.update(new)


@dataclass(eq=False)
class Contents:
    """What a list, dict, set or deque holds."""

    path: str
    container: Any
    name: str
    script: Script
    before: list[Any]
    shown: list[Any]

    def redo(self, build: Build) -> Iterator[str]:
        now, name, length = entries(self.container), self.name, len(self.shown)
        changed = [i for i, (a, b) in enumerate(zip(now, self.shown, strict=False)) if a is not b]
        has_same_keys = len(now) == length and all(i % 2 for i in changed)
        if isinstance(self.container, list) and len(now) >= length:
            yield from (f"{name}[{i}] = {build(now[i])}" for i in changed)
            if len(now) > length:
                yield f"{name}[{length}:] = [{', '.join(map(build, now[length:]))}]"
        elif has_same_keys and isinstance(self.container, dict):
            yield from (f"{name}[{build(now[i - 1])}] = {build(now[i])}" for i in changed)
        elif changed or len(now) != length:
            yield self.script.call(refill, name, f"[{', '.join(map(build, now))}]")

    def was_appended_to(self) -> bool:
        if type(self.container) not in (list, deque):
            return False
        now, shown = list(map(id, self.container)), list(map(id, self.shown))
        if len(now) == getattr(self.container, "maxlen", None):
            return now != shown
        return len(now) > len(shown) and now[: len(shown)] == shown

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
        self.aliases = [path]
        self.value, self.node, self.label = tensor._value, tensor._node, tensor.name
        self.grad, self.logits, self.base = tensor._grad, tensor._logits, tensor._base
        self.hooks = self.node.hooks if self.node else None
        self.role = role_of(self.node)
        self.is_gradient = self.was_written = False

    def undo(self) -> None:
        tensor = self.tensor
        self.was_written = tensor._value is not self.shown
        tensor._value, tensor._grad, tensor._logits = self.value, self.grad, self.logits
        tensor._node, tensor._base = self.node, self.base
        if self.node is not None:
            self.node.name, self.node.hooks = self.label, self.hooks
            self.node.owner = weakref.ref(tensor)


def _no_rule(*args: Any, **settings: Any) -> NoReturn:
    raise RuntimeError(
        "This tensor came out of a jitted function, which keeps no graph. Call backward() inside "
        "that function, or write tg.jit(tg.grad(f)). If you want no gradient, use .detach(). To "
        "explain or draw it, call the plain function, which is the jitted one's .__wrapped__."
    )


jitted = Op("jit", _no_rule, joint=_no_rule, doc="Stands for the graph behind a result.")


def role_of(node: Node | None) -> str:
    """The part that a tensor with this node plays in a backward pass."""
    if node is None or not node.requires_grad:
        return "constant"
    if node.op is None:
        return "leaf"
    return "released" if node.released else "jitted" if node.op is jitted else "live"
