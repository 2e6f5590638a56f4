"""Stage 1, capture: run the function once, and list the ops of its forward, backward and update."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_edu.compiler.errors import refuse
from tinygrad_edu.compiler.tracing import kinds
from tinygrad_edu.compiler.tracing.arrays import PlainArray, as_plain
from tinygrad_edu.compiler.tracing.calls import Calls
from tinygrad_edu.compiler.tracing.guard import Guard
from tinygrad_edu.compiler.tracing.indices import with_arrays
from tinygrad_edu.compiler.tracing.numbers import Computed, Given, Number, pinned, value_of
from tinygrad_edu.compiler.tracing.stand_ins import Log
from tinygrad_edu.compiler.tracing.state import TensorState, role_of
from tinygrad_edu.graph import Node, Observer, mode, switched
from tinygrad_edu.op import Array, Op, Settings
from tinygrad_edu.ops import indexing, logic, recurrent
from tinygrad_edu.program import Step, distinct
from tinygrad_edu.tensor import Tensor, wrap


def _expect(x: Array, truth: bool) -> Array:
    if bool(x) != truth:
        raise ValueError("this call takes the other branch")
    return np.True_


expect = Op("expect", _expect, None, doc="Stops the program unless `bool(x)` is as in the trace.")
_WRITTEN_IN_OPS = (recurrent.rnn, recurrent.gru, recurrent.lstm)  # captured step by step


class Capture(Observer):
    """The observer. A step with no op is one of the `inputs`, or else a constant.

    health     a sum that is finite if every cost and gradient is
    settings   the ids of the containers that ops were given as settings
    strangers  the Tensors that the guard has not seen. Most are the function's own
    """

    def __init__(self, guard: Guard, calls: Calls) -> None:
        self.guard, self.calls = guard, calls
        self.steps: list[Step] = []
        self.inputs: dict[Step, TensorState | Given] = {}
        self.health: Array = None
        self.strangers: list[weakref.ref[Tensor]] = []
        self.settings: set[int] = set()
        self.branches = False
        self._by_value: dict[Any, Step] = {}
        self._pinned: set[Step] = set()
        self._read_only: set[Step] = set()
        self._true_arrays: set[Step] = set()  # if 0-d, these are still no scalars in NumPy
        self.views: dict[Step, tuple[Tensor, Array]] = {}  # of an array, with its value at the time
        self._first_serial = Node(np.False_).serial

    def _add(self, step: Step, key: Any = None) -> Step:
        self.steps.append(step)
        self._by_value[key or id(step.value)] = step
        return step

    def step_of(self, value: Array) -> Step:
        """The step that gave a Tensor's array."""
        if (step := self._by_value.get(id(value))) is None:
            step = self._add(Step(value))
            if (state := self.guard.inputs.by_array.get(id(value))) is not None:
                self.inputs[step] = state
        return step

    def used(self, tensor: Tensor) -> Step:
        """The step behind a Tensor that the function uses."""
        step = self.step_of(tensor._value)
        if id(tensor._original) not in self.guard.states and id(tensor) not in self.guard.states:
            self.strangers.append(weakref.ref(tensor._original))
        if type(tensor) is PlainArray and step in self.views:
            viewed, value = self.views[step]
            if viewed._value is not value:
                refuse("it writes to an array and then uses a view of it", "Take a .copy().")
        return step

    def is_constant(self, step: Any) -> bool:
        return type(step) is not Step or (step.op is None and step not in self.inputs)

    # What the core tells its observer

    def saw(
        self, op: Op, operands: Sequence[Any], values: list[Array], settings: Settings, out: Array
    ) -> Array:
        if mode.get().strict:
            refuse("it turns detect_anomaly on", "Take that out once you have found the NaN.")
        inputs = tuple(self._operand(op, x, i, values) for i, x in enumerate(operands))
        if op in _WRITTEN_IN_OPS:
            with switched(recording=False):
                return op.forward(*[wrap(x.value) for x in inputs], **settings)._value
        is_from_array = any(map(np.ndim, values))
        for i, x in enumerate(operands):
            if isinstance(x, Number):
                values[i] = x  # the node saves these for the rules
        for mask in inputs[1:] if op is indexing.gather else ():
            if type(mask) is Step and np.result_type(mask.value) == np.bool_:
                self._pin(
                    mask,
                    "it indexes with a boolean mask, so a shape depends on values",
                    "Use tg.where(mask, x, 0), and mask.sum() for the count.",
                )
        step = Step(distinct(out))
        if op.impure or not all(map(self.is_constant, inputs)):
            fixed = {key: x if key == "cache" else self._setting(x) for key, x in settings.items()}
            step = Step(step.value, op, inputs, fixed)
        if type(out) is np.ndarray and (op is logic.where_op or is_from_array):
            self._true_arrays.add(step)
        return self._add(step).value

    def read(self, tensor: Tensor, how: str) -> None:
        step = self.used(tensor)
        if self.is_constant(step):
            return
        if how == "bool()" and not self.calls.op_keeps_state:  # the call may have to start again
            self.branches = True
            self._add(Step(np.array(True), expect, (step,), {"truth": bool(step.value)}))
        else:
            how = "NumPy code that no op stands for" if how == ".numpy()" else how
            self._pin(
                step,
                f"it takes values out of a tensor or an array, through {how}",
                "Inside, keep to tg's functions. Return the tensor, and read it after the call.",
            )

    def stand_in(self, tensor: Tensor, how: str) -> Any:
        if how == ".numpy()" and type(tensor) is not PlainArray:
            array = as_plain(tensor.detach())
            self._read_only.add(self.step_of(array._value))
            return array
        kind = tensor.dtype.kind
        if how == ".numpy()" or self.is_constant(self.used(tensor)) or tensor.dtype == np.uint64:
            return None
        if kind == "b":
            return bool(tensor)
        number = tensor.detach().reshape(()).astype(np.float64 if kind == "f" else np.int64)
        return Computed(number._value.item(), number)

    def deliver(self, tensor: Tensor, given: Sequence[Any]) -> Tensor:
        if any(isinstance(x, Tensor) and type(x) is not PlainArray for x in given):
            return tensor
        return as_plain(tensor.detach())

    def index(self, tensor: Tensor, where: Any) -> Any:
        return with_arrays(where if isinstance(where, tuple) else (where,), tensor.shape)

    def must_be_finite(self, arrays: Sequence[Array]) -> None:
        for array in arrays:
            if not np.isfinite(array).all():
                refuse("its cost or a gradient is not finite")
            total = wrap(array).sum() if array.ndim else wrap(array)
            self.health = total if self.health is None else self.health + total

    # What a PlainArray asks

    def note_view(self, view: Tensor, source: Tensor) -> None:
        first = self.views.get(self.step_of(source._value), (source, source._value))
        self.views[self.step_of(view._value)] = first

    def is_read_only(self, array: Tensor) -> bool:
        return self.step_of(array._value) in self._read_only

    def is_scalar(self, array: Tensor) -> bool:
        step = self.step_of(array._value)
        is_array = step in self._true_arrays or step in self._read_only
        return not (array.ndim or is_array or id(array) in self.guard.states)

    # Operands and settings

    def _operand(self, op: Op, x: Any, position: int, values: list[Array]) -> Any:
        value = values[position]
        if isinstance(x, Number):
            return self._number(x, values)
        if not isinstance(x, Tensor):  # an array made by the function, which may yet change it
            return self._add(Step(value.copy("K"))) if isinstance(value, np.ndarray) else x
        node = x._node
        is_older = node is not None and node.serial < self._first_serial
        if is_older and role_of(node) == "live" and op.differentiable and mode.get().recording:
            refuse(
                "it uses a tensor whose graph was recorded before the call",
                "Compute that tensor inside the function, or .detach() it.",
            )
        return self.used(x)

    def _number(self, x: Number, values: list[Array]) -> Any:
        """A Python number takes the dtype of the arrays that it meets."""
        dtype = np.result_type(*map(value_of, values))
        is_narrow = dtype.kind in "iu" and dtype != np.int64  # NumPy checks that it fits
        if is_narrow or (type(x.value) is int and type(x) is Given and not abs(x) < 2**63):
            return x.pinned()
        if type(x) is Given:
            if x.name not in self._by_value:
                self.inputs[self._add(Step(x.value), x.name)] = x
            return self._by_value[x.name]
        assert type(x) is Computed
        tensor = x.tensor if isinstance(x.value, np.generic) else x.tensor.astype(dtype)
        return self.used(tensor)

    def _setting(self, x: Any) -> Any:
        """A setting is kept for good, so the guard must hold for that very object."""
        is_known = id(x) in self.guard.names
        may_hold_tensors = kinds.has_attributes(x) or getattr(x, "__closure__", None)
        if isinstance(x, Tensor | Log) or (
            may_hold_tensors and not (is_known or isinstance(x, Number) or kinds.is_fixture(x))
        ):
            refuse(
                "it gives an op an array or a new object among its settings",
                "Pass each array by position, and on its own.",
            )
        if type(x) in (list, tuple, dict):
            self.settings.add(id(x))
            if type(x) is dict:
                return {key: self._setting(item) for key, item in x.items()}
            return type(x)(map(self._setting, x))
        if is_known:
            self.guard.require_same(x)
        return pinned(x)

    def _pin(self, step: Step, problem: str, remedy: str) -> None:
        """Makes the trace hold only while `step` has this value, unless that cannot last."""
        found = [step]
        for step in found:
            if type(step) is not Step or step in self._pinned:
                continue
            self._pinned.add(step)
            found += step.inputs
            source = self.inputs.get(step)
            if type(source) is Given:
                source.pinned()
            elif isinstance(source, TensorState):
                if source.is_new_each_call or source.role != "constant":
                    refuse(problem, remedy)
                self.guard.inputs.pin_array(source.value, source.source, source.path)
            elif step.op is not None and step.op.impure:
                refuse(problem, remedy)
