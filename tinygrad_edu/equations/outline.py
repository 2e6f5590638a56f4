"""Which values of the forward pass get a line of their own, and what part each one plays."""

import re

import numpy as np

from tinygrad_edu.equations.recording import RECURRENT, SUMMARISED, Recording, kind_of
from tinygrad_edu.program import Step, operands

_SQUASHING = {"tanh", "sigmoid", "softmax"}  # their rules read their results
_ACTIVATIONS = {*_SQUASHING, "relu", "leaky_relu", "softplus"}
_TAKE_LOGITS = {"log_softmax", "cross_entropy", "binary_cross_entropy_with_logits", "normal_cdf"}
_LETTERS = {"mean": "mu", "var": "var", "std": "std", "first_max": "P"}
_STEPS_APART = {"custom", "unfold", "first_max", "put", *SUMMARISED}
_OPS_PER_LINE = 14


def mixes(step: Step) -> bool:
    """Whether this is the heart of a layer, as a matrix product or a convolution is."""
    op = step.op
    if op is None or op.elementwise or op.routes or op.name == "cross_entropy":
        return False
    return len(operands(step)) > 1


def counts_up(step: Step) -> bool:
    array = step.value
    return array.dtype.kind == "i" and np.array_equal(array, np.arange(array.size))


def _goes_without_saying(step: Step) -> bool:
    """Whether a nameless constant is one number, or all True, or 0, 1, 2 and so on."""
    array = step.value
    return not array.ndim or counts_up(step) or bool(array.dtype == bool and array.all())


def _activates(step: Step) -> bool:
    return kind_of(step) in _ACTIVATIONS or (kind_of(step) == "maximum" and 0 in step.inputs)


def _rearranges(step: Step) -> bool:
    return step.op is not None and (step.op.view or step.op.name in ("copy", "astype"))


def _extends(user: Step) -> bool:
    """Whether a layer's linear part goes on through `user`, as W X does through + b."""
    if kind_of(user) in ("multiply", "divide"):
        return len(operands(user)) == 1
    return kind_of(user) == "add" or (kind_of(user) == "reshape" and user.value.ndim < 3)


class Outline:
    """The landmarks of a forward pass.

    landmarks  the steps that go by a name: inputs, the cost, layers, and what is named or reused
    sources    for each step, the nearest landmarks with a gradient that it is computed from
    role       the usual letter for a landmark, such as W, b, X, Y, Z, A or J, or ""
    """

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.landmarks: set[Step] = set()
        self.sources: dict[Step, set[Step]] = {}
        self.role = dict.fromkeys(recording.steps, "")
        self._linear: set[Step] = set()  # on the way to a Z
        self._pointwise: set[Step] = set()  # made element by element from landmarks
        self._views: set[Step] = set()  # landmarks, transposed or sliced
        self._length: dict[Step, int] = {}  # ops since the last landmarks
        self._hidden: set[Step] = set()  # followed by a Z
        for step in recording.steps:
            self._trace(step)
            if self._deserves_a_name(step):
                self.landmarks.add(step)
                if step.op is not None and step in recording.learns:
                    self.role[step] = self._role_of_result(step)
        for step in reversed(recording.steps):
            if self.role[step] == "Z" or not self._hidden.isdisjoint(recording.users[step]):
                self._hidden.add(step)
        for step in recording.steps:
            if step.op is None:
                self.role[step] = self._role_of_input(step)
        if recording.cost.value.size == 1:
            self.role[recording.cost] = "J"

    def readers(self, step: Step) -> list[Step]:
        """The steps that use `step`, as it is or transposed, reshaped or sliced."""
        found = list(self._recording.users[step])
        for user in found:
            if _rearranges(user):
                found += self._recording.users[user]
        return [user for user in found if not _rearranges(user)]

    def is_output(self, step: Step) -> bool:
        """Whether this is a Z with no other after it."""
        return self.role[step] == "Z" and self._hidden.isdisjoint(self._recording.users[step])

    def _is_weight(self, step: Step) -> bool:
        while _rearranges(step) and len(step.inputs) == 1 and step not in self.landmarks:
            step = step.inputs[0]
        return step.op is None and step in self._recording.learns

    def _weighs(self, step: Step) -> bool:
        """Whether this is a layer's W X, or its w x on single features."""
        inputs = operands(step)
        weighted = len(set(inputs)) > 1 and any(map(self._is_weight, inputs))
        if kind_of(step) == "multiply":
            return weighted and [*map(kind_of, self._recording.users[step])] == ["add"]
        return mixes(step) and (weighted or step.value.size > 1)

    def _trace(self, step: Step) -> None:
        inputs, learns = operands(step), self._recording.learns
        inner = [x for x in inputs if x not in self.landmarks]
        self.sources[step] = sources = set[Step]()
        for x in inputs:
            if x in learns and len(sources) <= _OPS_PER_LINE:
                sources |= {x} if x in self.landmarks else self.sources[x]
        self._length[step] = 1 + sum(self._length[x] for x in inner)
        biased = kind_of(step) == "add" and inner and any(map(self._is_weight, inputs))
        if biased or self._weighs(step) or (_extends(step) and self._linear.intersection(inner)):
            self._linear.add(step)
        if step.op is None or (step.op.elementwise and self._pointwise.issuperset(inner)):
            self._pointwise.add(step)
        looks_up = len(inputs) > 1 and step in learns
        if _rearranges(step) and self._views.issuperset(inner) and not looks_up:
            self._views.add(step)

    def _are_logits(self, step: Step) -> bool:
        if step in self._views or all(map(_extends, self._recording.users[step])):
            return False
        return any(_activates(x) or kind_of(x) in _TAKE_LOGITS for x in self.readers(step))

    def _deserves_a_name(self, step: Step) -> bool:
        recording, kind = self._recording, kind_of(step)
        users, length = recording.users[step], self._length[step]
        if step in recording.given or step in recording.listed or step is recording.cost:
            return True
        if step.op is None:
            known = recording.program.exact and step not in recording.learns
            return not (known and _goes_without_saying(step))
        if kind in _STEPS_APART:
            return True
        if kind == "add" and [*map(kind_of, users)] == ["add"]:  # a long sum is one line
            return False
        if length > _OPS_PER_LINE or step not in recording.learns or step in self._views:
            frozen = length > 1 and step not in self._views and self._feeds_a_layer(step)
            return frozen or length > _OPS_PER_LINE or (len(users) > 1 and length > 3)
        if len(users) > 1 or self._are_logits(step):
            return True
        if step in self._linear:
            return not _extends(users[0])
        if kind in _SQUASHING:  # but in z σ(z), the activation is the whole product
            return kind_of(users[0]) != "multiply" or self.sources[step].isdisjoint(users[0].inputs)
        if step.settings.get("keepdims"):
            return kind in _LETTERS or (length > 1 and step.value.size > 1)
        if kind in ("divide", "reciprocal") and step.inputs[-1] in recording.learns:
            return self._role_of_result(step) in ("A", "Xhat") or self._feeds_a_layer(step)
        return self._feeds_a_layer(step) and not (_rearranges(step) and _rearranges(users[0]))

    def _feeds_a_layer(self, step: Step) -> bool:
        """The gradient of a layer's weights needs its input."""
        return any(map(self._weighs, self.readers(step)))

    def _role_of_result(self, step: Step) -> str:
        kind, before = kind_of(step), sorted(self.role[x] for x in self.sources[step])
        if kind in RECURRENT:
            return "H"
        if _activates(step) or (kind == "custom" and not mixes(step) and before == ["Z"]):
            return "A"
        if step in self._linear or self._are_logits(step):
            return "Z"
        if kind == "mean" and self._squares_deviations(step.inputs[0]):
            return "var"
        if kind in _LETTERS:
            return _LETTERS[kind]
        if self._is_centred(step):
            return "Xc"
        if kind in ("divide", "multiply") and any(map(self._is_centred, operands(step))):
            return "Xhat" if {"var", "std"} & set(before) and step in self._pointwise else ""
        return "A" if step in self._pointwise and before in (["Z"], ["A"], ["A", "Z"]) else ""

    def _is_centred(self, step: Step) -> bool:
        """Whether this is x − mean(x)."""
        x, centre = step.inputs if kind_of(step) == "subtract" else (None, None)
        return type(centre) is Step and kind_of(centre) == "mean" and centre.inputs[0] is x

    def _squares_deviations(self, step: Step) -> bool:
        kind, inputs = kind_of(step), step.inputs
        twice = kind == "multiply" and inputs[0] is inputs[1]
        squares = twice or kind == "square" or (kind == "power" and inputs[1] == 2)
        return squares and self._is_centred(inputs[0])

    def _role_of_input(self, step: Step) -> str:
        recording, readers = self._recording, self.readers(step)
        kinds, layers = set(map(kind_of, readers)), [x for x in readers if mixes(x)]
        lookups = [x.inputs[0] for x in recording.users[step] if kind_of(x) == "index"]
        if step in recording.learns:
            if layers and re.fullmatch(r"[AXhx](\d*|_prev)", recording.given.get(step, "")):
                return "X"
            if any(step in x.inputs[2:] for x in layers) or ("add" in kinds and not layers):
                return "b"
            return "W" if layers or "multiply" in kinds else "E" if lookups else "θ"
        if any(map(self._is_weight, lookups)) or any(map(self._weighs, readers)):
            return "X"
        if self._hidden.isdisjoint(readers) and kinds.isdisjoint(("where", "keep")):
            return "Y" if self._hidden and step.value.ndim else "C"
        drops = kinds == {"multiply"} and 0 < np.count_nonzero(step.value) < step.value.size
        return "M" if drops or step.value.dtype == bool else "C"
