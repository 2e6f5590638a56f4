"""The guard's checks on Tensors and arrays, whose values are free to change but not their make."""

from typing import Any

import numpy as np

from tinygrad_edu.compiler.errors import refuse
from tinygrad_edu.compiler.script import Script
from tinygrad_edu.compiler.tracing.arrays import as_plain
from tinygrad_edu.compiler.tracing.state import TensorState, role_of
from tinygrad_edu.program import distinct
from tinygrad_edu.tensor import Tensor, wrap


class Inputs:
    """The state of each one, by the id of its Tensor and by that of the array shown in it."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self.states: dict[int, TensorState] = {}
        self.by_array: dict[int, TensorState] = {}

    def tensor(self, tensor: Tensor, name: str, path: str, loose: bool) -> TensorState:
        script = self.script
        state = self.follow(tensor, name, script.let(f"{name}._value"), path, loose)
        node, cause = script.let(f"{name}._node"), f"{path} changed its requires_grad or its graph"
        if state.role == "constant" and not state.hooks:
            script.require(f"{node} is None or not ({node}.requires_grad or {node}.hooks)", cause)
        elif state.role == "leaf":
            script.require(f"{node}.requires_grad and {node}.op is None", cause)
        else:
            script.require(f"{script.call(role_of, node)} == '{state.role}'", cause)
        return state

    def gradient(self, grad: Tensor, name: str, path: str) -> None:
        """Most steps throw the old gradient away unread, so it is checked only if it is used."""
        self.script.require(f"{name} is not None", f"{path} changed")
        self.follow(grad, name, f"{name}._value", path, True).is_gradient = True

    def array(self, array: Any, name: str, path: str, is_argument: bool) -> Any:
        """Returns the array's stand-in."""
        if type(array) not in (np.ndarray, np.memmap) or array.dtype.hasobject:
            refuse(
                f"{path} has the type {type(array).__name__} and the dtype {array.dtype}",
                "Convert it to a plain array of numbers.",
            )
        self.script.require(self._like(array, name), f"{path} changed shape or dtype")
        if array.dtype.kind not in "fiub":
            self.pin_array(array, name, path)
            return array
        shown = np.asarray(array, array.dtype.newbyteorder("="))
        converted = self.script.call(np.asarray, name, self.script.constant(shown.dtype))
        source = name if type(array) is np.ndarray and array.dtype.isnative else converted
        tensor = as_plain(wrap(shown))
        self.follow(tensor, name, self.script.let(source), path, is_argument).array = array
        return tensor

    def pin_array(self, array: Any, name: str, path: str) -> None:
        """Makes the trace hold only while `array` has these very elements."""
        known = self.script.constant(array.tobytes())
        self.script.require(f"{name}.tobytes() == {known}", f"{path}, which Python reads, changed")

    def _like(self, array: Any, name: str) -> str:
        shape, dtype = map(self.script.constant, (array.shape, array.dtype))
        return f"{name}.shape == {shape} and ({name}.dtype is {dtype} or {name}.dtype == {dtype})"

    def require_layouts(self, inputs: set[TensorState], stored: dict[TensorState, str]) -> None:
        """Checks each Tensor's shape and dtype, and the layout of the program's `inputs`.

        There is no need for an array that the last call `stored`, as those never change.
        """
        for state in self.states.values():
            is_unchecked = state.array is None and (state in inputs or not state.is_gradient)
            checks = [self._like(state.value, state.source)] * is_unchecked
            if state in inputs and state.value.ndim:
                strides = self.script.constant(state.value.strides)
                checks.append(f"{state.source}.strides == {strides}")
            if checks:
                known = f"{state.source} is {stored[state]} or " if state in stored else ""
                cause = f"{state.path} changed its shape, dtype or layout in memory"
                self.script.require(known + " and ".join(checks), cause)

    def follow(self, tensor: Tensor, name: str, source: str, path: str, new: bool) -> TensorState:
        # Tensors may share an array now and not later, so each is shown one of its own.
        state = TensorState(path, tensor, name, source, distinct(tensor._value), new)
        self.by_array[id(state.shown)] = self.states[id(tensor)] = state
        tensor._value = state.shown
        return state
