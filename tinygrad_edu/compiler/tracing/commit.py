"""Stage 3, commit: write the lines that build the result, and redo the function's effects."""

import math
import threading
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from types import SimpleNamespace
from typing import Any

import numpy as np

from tinygrad_edu.compiler.errors import refuse
from tinygrad_edu.compiler.script import Miss, Script, indented
from tinygrad_edu.compiler.tracing import kinds
from tinygrad_edu.compiler.tracing.arrays import PlainArray, overlap
from tinygrad_edu.compiler.tracing.capture import Capture
from tinygrad_edu.compiler.tracing.numbers import Computed, Given
from tinygrad_edu.compiler.tracing.randomness import set_state, state_of
from tinygrad_edu.compiler.tracing.simplify import Program
from tinygrad_edu.compiler.tracing.state import (
    TensorState,
    entries,
    jitted,
    put_attribute,
    refill,
    role_of,
)
from tinygrad_edu.graph import Node
from tinygrad_edu.op import Array
from tinygrad_edu.ops.indexing import gather
from tinygrad_edu.program import Step
from tinygrad_edu.tensor import Tensor, wrap

STOPPED = Miss("a branch on a tensor's value went the other way, or an op refused its input")
NOT_FINITE = Miss("a cost or a gradient is not finite")
GONE = "something that it uses has gone, or changed its type"
BUSY = Miss("another thread was tracing")

turns = SimpleNamespace(lock=threading.RLock(), count=0)
"""Traces take turns, as each shows stand-ins and its own changes in objects that may be shared.

`count` is odd during one. A call that has overlapped one stores nothing, and is made again.
"""


def _give_role(tensor: Tensor, role: str, name: str | None) -> None:
    """Gives `tensor` a node like the one that it has after the plain function."""
    if role in ("constant", "leaf"):
        node = Node(tensor._value, role == "leaf")
        node.hooks = tensor._node.hooks if tensor._node else None
    else:
        node = Node(tensor._value, True, jitted, (), None if role == "released" else ())
    node.name, node.owner, tensor._node = name, weakref.ref(tensor), node


def _argument(script: Script, source: TensorState | Given) -> str:
    """What to pass for one of the program's inputs. A Tensor may hold a NumPy scalar."""
    if not isinstance(source, TensorState):
        return source.name
    is_array = source.value.ndim > 0
    return script.let(source.source if is_array else script.call(np.asarray, source.source))


class Commit:
    """Finds what the function returned and changed. It calls the program's `outputs` o0, o1..."""

    def __init__(self, capture: Capture, result: Any) -> None:
        self.capture, self.guard, self.script = capture, capture.guard, capture.guard.script
        self.outputs: list[Step] = []
        self.latest: list[Array] = []  # the arrays that the last call stored in Tensors
        self._touched: list[TensorState] = []  # those that the lines read or change
        self._names: dict[Step, str] = {}
        self._built: dict[int, tuple[Any, str]] = {}
        self._building: list[str] = []  # the lines that make new objects
        self._stores: list[str] = []  # and then those that change old ones
        self._stored: dict[TensorState, str] = {}  # those that get an array like their last

        states = list(self.guard.states.values())
        self._redo_arrays([state for state in states if state.array is not None])
        for state in states:
            if state.array is None:
                self._redo_tensor(state)
        for place in self.guard.variables.places:
            self._stores += place.redo(self.build)
        for name, log in self.guard.logs.items():
            added = self._let(log.added, self._list(log.added))
            # Emptied, so that it does no harm to run the stores twice.
            self._stores += [f"log = {name}; log += {added}; {added} = ()"]
        self._result = self.build(result)
        self._health = "" if capture.health is None else self._output(capture.used(capture.health))
        self._built.clear()

    def write(self, program: Program) -> None:
        """Ends the script: the last checks, the call of the program, and the commit."""
        script = self.script
        sources = [self.capture.inputs[step] for step in program.inputs]
        inputs = [_argument(script, source) for source in sources]
        used = [source for source in sources if isinstance(source, TensorState)]
        latest = script.constant(self.latest)
        stored = {state: f"{latest}[{i}]" for i, state in enumerate(self._stored)}
        if stored:
            self.latest += [None] * len(stored)
            self._building.append(f"{latest}[:] = {', '.join(self._stored.values())},")
        self.guard.inputs.require_layouts({*used}, stored)
        self.guard.require_distinct(used + self._touched)
        script.attempt(GONE)
        self._write_call(inputs)

    def _write_call(self, inputs: list[str]) -> None:
        script = self.script
        rewind = ""
        for generator in map(script.constant, self.guard.generators.drawn_from()):
            state = script.let(script.call(state_of, generator))
            rewind += f"{script.call(set_state, generator, state)}; "

        def give_up(condition: str, cause: Miss) -> str:
            return f"if {condition}: {rewind}return {script.constant(cause)}"

        count = f"{script.constant(turns)}.count"
        script.lines.insert(0, f"turn = {count} & -2")
        script.lines += [
            f"outputs = run({', '.join(inputs)})",
            give_up("outputs is None", STOPPED),
            f"[{', '.join(f'o{i}' for i in range(len(self.outputs)))}] = outputs",
        ]
        if self._health:
            finite = script.call(math.isfinite, self._health)
            script.lines.append(give_up(f"not {finite}", NOT_FINITE))
        # Ctrl-C must not leave half of the parameters updated.
        stores = indented(self._stores)
        script.lines += [*self._building, give_up(f"{count} != turn", BUSY), "try:", *stores]
        script.lines += ["except BaseException:", *stores, "    raise", f"return {self._result}"]

    # Stores

    def _redo_tensor(self, state: TensorState) -> None:
        tensor, name, stores = state.tensor, state.name, []
        node, role = tensor._node, role_of(tensor._node)
        if node is not None and node.hooks and node.hooks is not state.hooks:
            refuse(f"it adds a hook to {state.path}", "Add it before the call.")
        if tensor._value is not state.shown:
            stores.append(self._update(state, self._array(tensor._value)))
        is_new_result = node is not state.node and role in ("live", "released")
        if role != state.role or tensor.name != state.label or is_new_result:
            stores.append(self._role(name, tensor))
        if tensor._grad is not state.grad:
            stores.append(f"{name}._grad = {self.build(tensor._grad)}")
        self._touched += [state] * bool(stores)
        self._stores += stores

    def _update(self, state: TensorState, new: str) -> str:
        tensor, name, old = state.tensor, state.name, state.value
        value = tensor._value
        is_alike = (value.shape, value.dtype, value.strides) == (old.shape, old.dtype, old.strides)
        if new.startswith("o") and value.flags.c_contiguous and is_alike:
            self._stored[state] = new
        if state.is_new_each_call:
            self.script.require(f"{name}._viewed is None", f"{state.path} is a view")
        keeps_its_node = state.role == "leaf" or state.node is None
        if not keeps_its_node or tensor._node is not state.node or state.logits is not None:
            return f"{name}._update({new})"
        if state.node is None:
            self.script.require(f"{name}._node is None", f"{state.path} joined a graph")
        return f"{name}._value = {new}"

    def _redo_arrays(self, states: list[TensorState]) -> None:
        written = [state for state in states if state.tensor._value is not state.shown]
        if not written:
            return
        for state in written:
            self.script.require(f"{state.name}.flags.writeable", f"{state.path} is read-only")
            self._stores.append(f"{state.name}[...] = {self._array(state.tensor._value)}")
        # The stand-ins for two views of one array would not see each other's writes.
        ordered = list(dict.fromkeys(written + states))
        problem = "it writes to an array that overlaps another"
        if overlap(len(written), *[state.array for state in ordered]):
            refuse(problem, "Give it a .copy(), or use a Tensor.")
        names = [state.name for state in ordered]
        self.script.require(f"not {self.script.call(overlap, str(len(written)), *names)}", problem)

    def _role(self, name: str, tensor: Tensor) -> str:
        role, label = f"'{role_of(tensor._node)}'", self.script.constant(tensor.name)
        return self.script.call(_give_role, name, role, label)

    # New objects

    def _let(self, x: Any, expression: str) -> str:
        self._built[id(x)] = x, (name := f"b{len(self._building)}")
        self._building.append(f"{name} = {expression}")
        return name

    def _array(self, value: Array, writable: bool = False) -> str:
        """The array of a Tensor. One that the user can write to is shared with nothing."""
        step = self.capture.step_of(value)
        source = self.capture.inputs.get(step)
        if isinstance(source, TensorState):
            self._touched.append(source)
            name, copied = source.source, writable or source.array is not None
        elif self.capture.is_constant(step):
            name, copied = self.script.constant(step.value), writable
        elif writable:
            return f"{self._output(step)}.view()"  # whose shape the user may change
        else:
            return self._names.get(step) or self._names.setdefault(step, self._output(step))
        # Taken before any store, which could change what the expression gives.
        expression = self.script.call(np.array, name) if copied else name
        return expression if expression.isidentifier() else self._let(object(), expression)

    def _output(self, step: Step) -> str:
        self.outputs.append(step)
        return f"o{len(self.outputs) - 1}"

    def build(self, x: Any) -> str:
        """The expression that gives, at each call, what `x` is in this one."""
        script, kind = self.script, type(x)
        if kind is Given:
            return str(x.name)
        if id(x) in self.guard.names:
            self._touched += [self.guard.states[id(x)]] if id(x) in self.guard.states else []
            return self.guard.names[id(x)]
        if id(x) in self._built:
            return self._built[id(x)][1]
        if kind is Computed:
            convert = "[()]" if isinstance(x.value, np.generic) else ".item()"
            return self._let(x, self._array(x.tensor._value) + convert)
        if kinds.is_value(x) or kinds.is_fixture(x) or isinstance(x, type):
            return script.constant(x)
        if isinstance(x, Tensor):
            return self._plain_array(x) if kind is PlainArray else self._tensor(x)
        if kind is np.ndarray and not x.dtype.hasobject:
            return self._let(x, script.call(np.array, script.constant(x.copy("K"))))
        return self._collection(x)

    def _plain_array(self, x: Tensor) -> str:
        if (step := self.capture.used(x)) in self.capture.views:
            return self._let(x, self._view(step, self.capture.views[step][0]))
        if self.capture.is_read_only(x):
            return self._let(x, f"{self.script.call(wrap, self._array(x._value))}.numpy()")
        if self.capture.is_scalar(x):
            return self._let(x, f"{self._array(x._value)}[()]")
        return self._let(x, self._array(x._value, writable=True))

    def _view(self, step: Step, viewed: Tensor) -> str:
        """A view of an array is taken afresh, so that it shares memory as in the plain function."""
        if step.value is viewed._value:
            return self.build(viewed)
        if step.op is None or len(step.inputs) > 1:  # a constant, or indexed by a live number
            if id(viewed) in self.guard.states:
                refuse("it returns or keeps a moving slice of an array", "Take a .copy().")
            return self._array(step.value, writable=True)
        script, source = self.script, self._view(step.inputs[0], viewed)
        if step.op is gather:
            return f"{source}[{script.constant(step.settings['key'])}]"
        return script.call(step.op.forward, source, f"**{script.constant(step.settings)}")

    def _tensor(self, tensor: Tensor) -> str:
        self.capture.used(tensor)
        if hasattr(tensor, "__dict__"):
            refuse(f"it creates a {type(tensor).__name__}", "Do that before the call.")
        array = self._array(tensor._value)
        if tensor._original is tensor:
            name = self._let(tensor, self.script.call(wrap, array))
        else:  # a `.data`, whose writes must still reach its owner
            name = self._let(tensor, f"{self.build(tensor._original)}.data")
            self._building.append(f"{name}._value = {array}")
        if tensor.requires_grad or tensor.name is not None:
            self._building.append(self._role(name, tensor))
        for slot in "_grad", "_logits":
            if (inner := getattr(tensor, slot)) is not None:
                self._building.append(f"{name}.{slot} = {self.build(inner)}")
        return name

    def _collection(self, x: Any) -> str:
        script, kind = self.script, type(x)
        if isinstance(x, tuple):
            items = "(" + "".join(f"{self.build(item)}, " for item in x) + ")"
            named = script.call(tuple.__new__, script.constant(kind), items)
            return self._let(x, items if kind is tuple else named)
        if kind in (list, dict, set, deque, OrderedDict, defaultdict, Counter):
            refill(empty := x.copy(), [])
            name = self._let(x, f"{script.constant(empty)}.copy()")
            self._building.append(script.call(refill, name, self._list(entries(x))))
            return name
        if not kinds.has_attributes(x) or kind.__module__.startswith("tinygrad_edu.compiler"):
            refuse(
                f"it returns or keeps a new {kind.__name__}, which it cannot make again",
                "Use Tensors, arrays and numbers, in lists, tuples, dicts or plain objects.",
            )
        name = self._let(x, script.call(kinds.blank_instance, script.constant(kind)))
        for key, value in kinds.attributes_of(x).items():
            line = script.call(put_attribute, name, script.constant(key), self.build(value))
            self._building.append(line)
        return name

    def _list(self, items: list[Any]) -> str:
        return f"[{', '.join(map(self.build, items))}]"
