"""The end of the generated function: it builds the result, and redoes the function's effects."""

from collections import OrderedDict, defaultdict, deque
from typing import Any, NoReturn

import numpy as np

from tinygrad_edu.compiler.tracing import kinds
from tinygrad_edu.compiler.tracing.capture import Capture
from tinygrad_edu.compiler.tracing.numbers import Number
from tinygrad_edu.compiler.tracing.state import TensorState, entries, put_attribute, refill, role_of
from tinygrad_edu.graph import Node
from tinygrad_edu.op import Array, Op
from tinygrad_edu.program import Step
from tinygrad_edu.tensor import Tensor, wrap


def _no_rule(*args: Any, **settings: Any) -> NoReturn:
    raise RuntimeError(
        "This tensor came out of a jitted function, which keeps no graph. Call backward() inside "
        "that function, or write tg.jit(tg.grad(f)). If you want no gradient, use .detach()."
    )


_jitted = Op("jit", np.copy, joint=_no_rule)


def _give_role(tensor: Tensor, role: str, name: str | None) -> None:
    """Gives `tensor` a node like the one that it has after the plain function."""
    if role in ("constant", "leaf"):
        tensor._new_leaf(role == "leaf").name = name
    else:
        saved = () if role == "live" else None
        tensor._move_to(Node(tensor._value, True, _jitted, (), saved)).name = name


class Commit:
    """Writes those lines. They call the program's `outputs` o0, o1 and so on."""

    def __init__(self, capture: Capture, result: Any) -> None:
        self.capture, self.guard, self.script = capture, capture.guard, capture.guard.script
        self.outputs: dict[Step, str] = {}
        self.touched: list[TensorState] = []
        self.lines: list[str] = []
        self.settled = True  # whether the next call may well find the state that this one found
        self._built: dict[int, tuple[Any, str]] = {}

        stores: list[str] = []
        for state in list(self.guard.states.values()):
            stores += self._redo_tensor(state)
        for place in self.guard.variables.places:
            redone = list(place.redo(self.build))
            if redone and place.is_unsettled:
                self.settled = False
            stores += redone
        returned = self.build(result)
        self.lines += [*stores, f"return {returned}"]

    def forget(self) -> None:
        """Lets go of the objects that the trace made."""
        self._built.clear()

    def _let(self, x: Any, expression: str) -> str:
        self._built[id(x)] = x, (name := f"b{len(self.lines)}")
        self.lines.append(f"{name} = {expression}")
        return name

    def _array(self, value: Array, writable: bool = False) -> str:
        """The array of a Tensor. One that the user can write to is shared with nothing."""
        capture = self.capture
        step = capture.step_of(value)
        source = capture.inputs.get(step)
        if isinstance(source, TensorState):
            self.touched.append(source)
            name, shared = source.source, writable or source.array is not None
        elif capture.is_constant(step):
            name, shared = self.script.constant(step.value), writable
        else:
            name = self.outputs.setdefault(step, f"o{len(self.outputs)}")
            shared = writable
        # Taken before any store, which could change what the expression gives.
        expression = self.script.call(np.array, name) if shared else name
        return expression if expression.isidentifier() else self._let(object(), expression)

    def _redo_tensor(self, state: TensorState) -> list[str]:
        tensor, name, stores = state.tensor, state.name, []
        if tensor._value is not state.shown:
            new = self._array(tensor._value)
            stores += [f"{name}._update({new})" if state.array is None else f"{name}[...] = {new}"]
        if state.array is not None:
            if stores:
                self._check_writable(state)
            return stores
        node, role = tensor._node, role_of(tensor._node)
        if node is not None and node.hooks and node.hooks is not state.hooks:
            self.capture.refuse(f"it adds a hook to {state.path}", "Add it before the call.")
        is_new_result = node is not state.node and role in ("live", "released")
        if role != state.role or tensor.name != state.label or is_new_result:
            stores.append(self._role(name, tensor))
        if tensor._grad is not state.grad or (stores and tensor.shape != state.value.shape):
            stores.append(f"{name}._grad = {self._tensor_or_none(tensor._grad)}")
        self.touched += [state] * bool(stores)
        return stores

    def _check_writable(self, state: TensorState) -> None:
        """The stand-ins for two views of one array would not see each other's writes."""
        self.script.require(f"{state.name}.flags.writeable", f"{state.path} is read-only")
        if not state.array.flags.writeable:
            raise ValueError(f"{state.path} is read-only, and the function writes to it.")
        for other in self.guard.states.values():
            if other.array is not None and other is not state:
                problem = f"it writes to {state.path}, which overlaps {other.path}"
                if np.may_share_memory(state.array, other.array):
                    self.capture.refuse(problem, "Give it a .copy().")
                overlap = self.script.call(np.may_share_memory, state.name, other.name)
                self.script.require(f"not {overlap}", problem)

    def _role(self, name: str, tensor: Tensor) -> str:
        role, label = f"'{role_of(tensor._node)}'", self.script.constant(tensor.name)
        return self.script.call(_give_role, name, role, label)

    def _tensor_or_none(self, tensor: Tensor | None) -> str:
        if tensor is None or id(tensor) in self.guard.states or id(tensor) in self._built:
            return self.build(tensor)
        name = self._let(tensor, self.script.call(wrap, self._array(tensor._value)))
        if type(tensor) is not Tensor and hasattr(tensor, "__dict__"):
            self.capture.refuse(f"it creates a {type(tensor).__name__}", "Do that before the call.")
        if tensor.requires_grad or tensor.name is not None:
            self.lines.append(self._role(name, tensor))
        for slot in "_grad", "_logits":
            if (inner := getattr(tensor, slot)) is not None:
                self.lines.append(f"{name}.{slot} = {self._tensor_or_none(inner)}")
        return name

    def build(self, x: Any) -> str:
        """The expression that gives, at each call, what `x` is in this one."""
        script, kind = self.script, type(x)
        if kind is Number:
            return str(x.name)
        if id(x) in self.guard.names:
            self.touched += [self.guard.states[id(x)]] if id(x) in self.guard.states else []
            return self.guard.names[id(x)]
        if id(x) in self._built:
            return self._built[id(x)][1]
        if kinds.is_value(x) or kinds.is_fixture(x) or isinstance(x, type):
            return script.constant(x)
        if isinstance(x, Tensor):
            if not self.capture.is_plain(x):
                return self._tensor_or_none(x)
            array = self._array(x._value, writable=x.ndim > 0)
            return self._let(x, array if x.ndim else f"{array}[()]")
        if kind is np.ndarray and not x.dtype.hasobject:
            return self._let(x, script.call(np.array, script.constant(x.copy("K"))))
        if isinstance(x, tuple):
            items = "(" + "".join(f"{self.build(item)}, " for item in x) + ")"
            named = script.call(tuple.__new__, script.constant(kind), items)
            return self._let(x, items if kind is tuple else named)
        if kind in (list, dict, set, deque, OrderedDict, defaultdict):
            refill(empty := x.copy(), [])
            name = self._let(x, f"{script.constant(empty)}.copy()")
            self.lines.append(script.call(refill, name, self.build_all(entries(x))))
            return name
        if kinds.has_attributes(x):
            name = self._let(x, script.call(kinds.blank_instance, script.constant(kind)))
            for key, value in kinds.attributes_of(x).items():
                at, built = script.constant(key), self.build(value)
                self.lines.append(script.call(put_attribute, name, at, built))
            return name
        self.capture.refuse(
            f"it returns or keeps a new {kind.__name__}, which it cannot make again",
            "Use Tensors, arrays and numbers, in lists, tuples, dicts or plain objects.",
        )

    def build_all(self, items: list[Any]) -> str:
        return f"[{', '.join(map(self.build, items))}]"
