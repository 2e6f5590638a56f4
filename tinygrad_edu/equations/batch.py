"""Finding m: which axis holds the examples, and whether the cost is a mean over them."""

import math
from collections import defaultdict
from fractions import Fraction

from tinygrad_edu.equations.outline import kind_of
from tinygrad_edu.equations.recording import Recording, operands
from tinygrad_edu.equations.terms import exactly
from tinygrad_edu.nn.module import Parameter
from tinygrad_edu.program import Step


def _long_axes(step: Step) -> list[int]:
    return [axis for axis, length in enumerate(step.value.shape) if length > 1]


def _carried(step: Step, axes: dict[Step, list[int]]) -> list[int]:
    """The axes of a result that run along the data, and along no parameter."""
    inputs, shape, kind = operands(step), step.value.shape, kind_of(step)
    first = inputs[0]
    if kind == "transpose":
        return [i for i, old in enumerate(step.settings["axes"]) if old in axes[first]]
    if kind == "matmul" and min(x.value.ndim for x in inputs) > 1:
        left, right = ([i - x.value.ndim for i in axes[x]] for x in inputs)
        return sorted({i + len(shape) for i in [*(set(left) - {-1}), *(set(right) - {-2})]})
    if kind == "matmul":
        side = first.value.ndim < 2
        summed = 0 if side else first.value.ndim - 1
        return [i - side for i in axes[inputs[side]] if i != summed and i - side < len(shape)]
    if "keepdims" in step.settings and isinstance(gone := step.settings.get("axis"), tuple):
        kept = [i for i in range(first.value.ndim) if i not in gone or step.settings["keepdims"]]
        return [i for i, old in enumerate(kept) if old in axes[first] and old not in gone]
    if step.op is not None and step.op.elementwise:
        barred = {i - x.value.ndim for x in inputs for i in _long_axes(x) if i not in axes[x]}
        return [i for i in _long_axes(step) if i - len(shape) not in barred]
    # For any other op, go by lengths, and by position where the lengths leave a doubt.
    placed = {(i, x.value.shape[i]) for x in inputs for i in axes[x]}
    others = {x.value.shape[i] for x in inputs for i in _long_axes(x) if i not in axes[x]}
    lengths = {length for _, length in placed} - others
    lengths.add(math.prod(first.value.shape[i] for i in axes[first]))
    return [i for i in _long_axes(step) if (i, shape[i]) in placed or shape[i] in lengths]


def _digits(x: Fraction) -> int:
    return len(f"{float(abs(x)):.11e}".partition("e")[0].replace(".", "").rstrip("0"))


class Batch:
    """The examples in a forward pass.

    m            their number, or None if the cost is no mean over them
    holder       an input that has them, and along which axis
    per_example  the steps whose gradient the course writes without its factor 1/m
    """

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._axes: dict[Step, list[int]] = {}
        self._from_data: set[Step] = set()
        self._scales: dict[Step, list[Fraction]] = defaultdict(list)
        self._averaging: set[Step] = set()
        self.m: int | None = None
        self.holder: tuple[Step, int] | None = None
        self.per_example: set[Step] = set()
        if recording.cost.value.size != 1:
            return
        for step in recording.steps:
            self._follow_data(step)
        for step, node in recording.program.rule_of.items():
            if (scale := scale_of(step)) is not None:
                self._scales[recording.program.forward[node]].append(scale)
        lengths = [
            x.value.shape[axis]
            for step in reversed(recording.steps)
            if not self._axes[step]
            for x in operands(step)
            for axis in self._axes[x]
        ]
        for m in dict.fromkeys(lengths):
            if self._is_mean_over(m):
                self._settle_on(m)
                return
        self._averaging.clear()

    def _follow_data(self, step: Step) -> None:
        recording = self._recording
        if step.op is None:
            node = recording.node.get(step)
            weight = step in recording.learns or isinstance(node and node.owner(), Parameter)
            data = not weight or recording.given.get(step) in ("X", "x")
        else:
            data = not self._from_data.isdisjoint(operands(step))
        self._axes[step] = []
        if data and (step.op is not None or step.value.size > 1):
            self._from_data.add(step)
            self._axes[step] = _carried(step, self._axes) if step.op else _long_axes(step)

    def _spans(self, step: Step, m: int) -> bool:
        return any(step.value.shape[axis] == m for axis in self._axes[step])

    def _is_mean_over(self, m: int) -> bool:
        """Looks for a division by m: in a mean, after a sum, or just before one."""
        self._averaging.clear()
        averaged = set()
        for step in self._recording.steps:
            inputs, users = operands(step), self._recording.users[step]
            if step not in self._from_data:
                continue
            if self._spans(step, m) and [*map(kind_of, users)] != ["sum"]:
                continue
            if averaged.intersection(inputs):
                averaged.add(step)
                continue
            over_examples = any(self._spans(x, m) for x in inputs) and not self._spans(step, m)
            for scale in self._scales.get(step, ()):
                share = abs(scale) * m
                if kind_of(step) in ("multiply", "divide"):
                    fits = share in (1, Fraction(1, 2)) or (
                        kind_of(step) == "divide" and share.numerator == 1 and m > 4
                    )
                else:
                    fits = over_examples and share.numerator == 1
                if fits:
                    self._averaging.add(step)
                    averaged.add(step)
        return self._recording.cost in averaged

    def _settle_on(self, m: int) -> None:
        recording, self.m = self._recording, m
        for step in reversed(recording.steps):
            if step.op is None:
                for axis in self._axes[step]:
                    if step.value.shape[axis] == m and step in recording.given:
                        self.holder = step, axis
            elif step in self._from_data and step in recording.learns:
                if self._spans(step, m) or self.per_example.intersection(recording.users[step]):
                    self.per_example.add(step)

    def holds_m(self, step: Step, scale: Fraction) -> bool:
        """Whether the number that the forward `step`, or its rule, scales by is some k / m."""
        if self.m is None:
            return False
        share = abs(scale) * self.m
        if step in self._averaging:
            return share.numerator == 1
        if step in self._from_data or step.value.size > 1 or kind_of(step) == "mean":
            return False
        # An L2 term's λ / 2m reaches the graph as one number, with more digits than λ / 2 has.
        return share < 10 and _digits(scale) > max(2, _digits(share))


def scale_of(step: Step) -> Fraction | None:
    """The plain number that a step multiplies by, if that is what it does."""
    kind = kind_of(step)
    for position, x in enumerate(step.inputs if kind in ("multiply", "divide") else ()):
        if type(x) is not Step and math.isfinite(x) and x and (kind == "multiply" or position):
            return exactly(x) if kind == "multiply" else 1 / exactly(x)
    return None
