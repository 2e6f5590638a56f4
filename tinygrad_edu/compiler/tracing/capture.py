"""Stage 1, capture: run the function once, and list the ops of its forward, backward and update."""

import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from tinygrad_edu import creation
from tinygrad_edu.compiler.tracing import kinds
from tinygrad_edu.compiler.errors import JitError, refusal
from tinygrad_edu.compiler.tracing.guard import Guard
from tinygrad_edu.compiler.tracing.numbers import Number, pinned
from tinygrad_edu.compiler.tracing.state import TensorState, role_of
from tinygrad_edu.graph import Node, mode, switched
from tinygrad_edu.op import Array, Op, Settings
from tinygrad_edu.ops import indexing, shape
from tinygrad_edu.program import Step, distinct
from tinygrad_edu.tensor import Tensor, apply, wrap


def _expect(x: Array, truth: bool) -> Array:
    if bool(x) != truth:
        raise ValueError("this call takes the other branch")
    return np.True_


expect = Op("expect", _expect, None, doc="Stops the program unless `bool(x)` is as in the trace.")
_WRITTEN_IN_OPS = ("rnn", "gru", "lstm")  # their forwards can be captured step by step
_delivered = Op("detach", lambda x: x, None, view=True)


class Capture:
    """The observer. A step with no op is one of the `inputs`, or else a constant."""

    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self.steps: list[Step] = []
        self.inputs: dict[Step, TensorState | Number] = {}
        self.plain: set[Step] = set()  # would be arrays, not Tensors, in the plain function
        self.strangers: list[tuple[weakref.ref[Tensor], Array]] = []  # Tensors never visited
        self.error: JitError | None = None  # kept, since the function may catch it
        self.runs_custom_code = False
        self._by_value: dict[Any, Step] = {}
        self._pinned: set[Step] = set()
        self._first_serial = Node(np.False_).serial
        self._random_state = creation.generator().bit_generator.state
        self._draws: list[Step] = []
        guard.watch_generator(np.random.rand.__self__, "np.random")  # type: ignore[attr-defined]

    def refuse(self, problem: str, remedy: str) -> NoReturn:
        self.error = self.error or refusal(problem, remedy)
        raise self.error

    def _add(self, step: Step, key: Any = None) -> Step:
        self.steps.append(step)
        self._by_value[key or id(step.value)] = step
        return step

    def step_of(self, value: Array) -> Step:
        """The step that gave a Tensor's array."""
        if (step := self._by_value.get(id(value))) is None:
            step = self._add(Step(value))
            if (state := self.guard.tensors.get(id(value))) is not None:
                self.inputs[step] = state
                if state.array is not None:
                    self.plain.add(step)
        return step

    def is_constant(self, step: Any) -> bool:
        return type(step) is not Step or (step.op is None and step not in self.inputs)

    def is_plain(self, x: Any) -> bool:
        """Whether the plain function would have an array or a number where this one has `x`."""
        if not isinstance(x, Tensor):
            return True
        if (state := self.guard.states.get(id(x))) is not None:
            return state.array is not None
        return type(x) is Tensor and not x.requires_grad and self.step_of(x._value) in self.plain

    def _operand(self, x: Any, value: Array) -> Any:
        if type(x) is Number:
            if x.name not in self._by_value:
                self.inputs[self._add(Step(value), x.name)] = x
            return self._by_value[x.name]
        if not isinstance(x, Tensor):  # an array made by the function, which may yet change it
            return self._add(Step(value.copy("K"))) if isinstance(value, np.ndarray) else x
        step, node = self.step_of(value), x._node
        if node is not None and node.serial < self._first_serial and mode.get().recording:
            if role_of(node) == "live":
                self.refuse(
                    "it uses a tensor whose graph was recorded before the call",
                    "Compute that tensor inside the function, or .detach() it.",
                )
        if self.is_constant(step):
            self.strangers.append((weakref.ref(x), value))
        return step

    def saw(
        self, op: Op, operands: Sequence[Any], values: list[Array], settings: Settings, out: Array
    ) -> Array:
        if mode.get().strict:
            self.refuse("it turns detect_anomaly on", "Put the `with` block around the call.")
        inputs = tuple(map(self._operand, operands, values))
        if op.name in _WRITTEN_IN_OPS and not op.impure:
            with switched(recording=False):
                return op.forward(*[wrap(x.value) for x in inputs], **settings)._value
        for i, x in enumerate(operands):
            if type(x) is Number:
                values[i] = x  # the node saves these for the rules
        if op is indexing.gather:
            for mask in inputs[1:]:
                if type(mask) is Step and mask.value.dtype == np.bool_:
                    self._pin(
                        mask,
                        "it indexes with a boolean mask, so a shape depends on values",
                        "Use tg.where(mask, x, 0), and mask.sum() for the count.",
                    )
        if not op.impure and all(map(self.is_constant, inputs)):
            step = Step(distinct(out))
        else:
            fixed = {key: x if key == "cache" else pinned(x) for key, x in settings.items()}
            step = Step(distinct(out), op, inputs, fixed)
        if op.impure and "cache" not in settings:
            self._draws.append(step)
        elif op is not shape.detach and not op.impure and all(map(self.is_plain, operands)):
            self.plain.add(step)
        return self._add(step).value

    def deliver(self, tensor: Tensor, given: Sequence[Any]) -> Tensor:
        """A result of `tg.grad` or its kin, which are arrays if they were given only arrays."""
        result = apply(_delivered, (tensor,))
        result._base = None
        self.plain.discard(step := self.step_of(result._value))
        if all(map(self.is_plain, given)):
            self.plain.add(step)
        return result

    def read(self, tensor: Tensor, how: str) -> None:
        step = self.step_of(tensor._value)
        if self.is_constant(step):
            self.strangers.append((weakref.ref(tensor), step.value))
        elif how == "bool()" and not self.runs_custom_code:  # which could not be run again
            self._add(Step(np.array(True), expect, (step,), {"truth": bool(step.value)}))
        else:
            self._pin(
                step,
                f"it takes values out of a tensor or an array argument, through {how}",
                "Return the tensor and read it after the call. Inside, use tg's functions, and "
                "tg.where in place of `if`.",
            )

    def _pin(self, step: Step, problem: str, remedy: str) -> None:
        """Makes the trace hold only while `step` has this value, unless that cannot last."""
        found = [step]
        for step in found:
            if type(step) is not Step or step in self._pinned:
                continue
            self._pinned.add(step)
            found += step.inputs
            source = self.inputs.get(step)
            if type(source) is Number:
                source.pinned()
            elif isinstance(source, TensorState):
                if source.is_new_each_call or source.role != "constant":
                    self.refuse(problem, remedy)
                self.guard.pin_array(source.value, source.source, source.path)
            elif step.op is not None and step.op.impure:
                self.refuse(problem, remedy)

    def check_randomness(self) -> None:
        """Refuses if anything but the captured ops has drawn random numbers since the last check."""
        remedy = "Draw with tg.rand, tg.randn or tg.randint, or pass the random numbers in."
        for generator, (path, state) in self.guard.generators.items():
            if generator is not creation.generator() and kinds.state_of(generator) != state:
                self.refuse(f"it draws from {path}, and those numbers would never change", remedy)
        bits = creation.generator().bit_generator
        reached, bits.state = bits.state, self._random_state
        for step in self._draws:
            assert step.op is not None
            step.op.forward(**step.settings)
        if bits.state != reached:
            self.refuse("it shuffles data or initialises a layer", "Do that before the call.")

    def around_custom(self, starting: bool) -> None:
        """A custom op runs at every call, so it may draw from whatever it likes."""
        if starting:
            self.runs_custom_code = True
            self.check_randomness()
        else:
            self._random_state, self._draws = creation.generator().bit_generator.state, []
            for generator, (path, _) in self.guard.generators.items():
                self.guard.watch_generator(generator, path)
