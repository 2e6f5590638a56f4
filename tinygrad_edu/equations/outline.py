"""Which values of the forward pass get a line of their own, and what part each one plays."""

import re

from tinygrad_edu.equations.recording import RECURRENT, SUMMARISED, Recording, operands
from tinygrad_edu.program import Step

_SQUASHING = {"tanh", "sigmoid", "softmax"}  # their rules read their results
_ACTIVATIONS = {*_SQUASHING, "relu", "leaky_relu", "softplus"}
_TAKE_LOGITS = {"log_softmax", "cross_entropy", "binary_cross_entropy_with_logits", "normal_cdf"}
_OPS_PER_LINE = 14


def kind_of(step: Step) -> str:
    """The name of the step's op, or "" for an input, or "custom" for the user's own code."""
    return "" if step.op is None else "custom" if step.op.impure else step.op.name


def mixes(step: Step) -> bool:
    """Whether this is the heart of a layer, as a matrix product or a convolution is."""
    op = step.op
    if op is None or op.elementwise or op.routes or kind_of(step) in ("cross_entropy", "round"):
        return False
    return "axis" not in step.settings or len(operands(step)) > 1


def counts_up(step: Step) -> bool:
    """Whether a constant is 0, 1, 2 and so on."""
    array = step.value
    return array.ndim == 1 and array.dtype.kind == "i" and array.tolist() == [*range(len(array))]


def _activates(step: Step) -> bool:
    rectifies = kind_of(step) == "maximum" and any(x == 0 for x in step.inputs)
    return rectifies or kind_of(step) in _ACTIVATIONS


def _rearranges(step: Step) -> bool:
    return step.op is not None and (step.op.view or step.op.name == "copy")


def _extends(user: Step) -> bool:
    """Whether a layer's linear part goes on through `user`, as W X does through + b."""
    if kind_of(user) in ("multiply", "divide"):
        return len(operands(user)) == 1
    return kind_of(user) in ("add", "reshape", "transpose")


def _is_square(step: Step) -> bool:
    twice = kind_of(step) == "multiply" and step.inputs[0] is step.inputs[1]
    return twice or kind_of(step) == "square" or (kind_of(step) == "power" and step.inputs[1] == 2)


class Outline:
    """The landmarks of a forward pass.

    landmarks  the steps that go by a name: inputs, the cost, layers, and what is named or reused
    sources    for each step, the nearest landmarks with a gradient that it is computed from
    role       the usual letter for a landmark, such as W, b, X, Y, Z, A or J
    layer      for each step, the number of the last Z before it
    """

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.landmarks: set[Step] = set()
        self.sources: dict[Step, set[Step]] = {}
        self.role: dict[Step, str] = {}
        self.layer: dict[Step, int] = {}
        self._linear: set[Step] = set()  # on the way to a Z
        self._pointwise: set[Step] = set()  # made element by element from landmarks
        self._views: set[Step] = set()  # landmarks, transposed or sliced
        self._length: dict[Step, int] = {}  # ops since the last landmarks
        layers = 0
        for step in recording.steps:
            self._trace(step)
            if self._deserves_a_name(step):
                self.landmarks.add(step)
                if step.op is not None and step in recording.learns:
                    self.role[step] = self._role_of_result(step)
            layers += self.role.get(step) == "Z"
            before = [self.layer[x] for x in operands(step)]
            self.layer[step] = layers if self.role.get(step) == "Z" else max(before, default=0)
        for step in recording.steps:
            if step.op is None:
                self.role[step] = self._role_of_input(step)
        if recording.cost.value.size == 1:
            self.role[recording.cost] = "J"

    def readers(self, step: Step) -> list[Step]:
        """The steps that use `step`, as it is or transposed, reshaped or indexed."""
        found = list(self._recording.users[step])
        for user in found:
            if _rearranges(user):
                found += self._recording.users[user]
        return [user for user in found if not _rearranges(user)]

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
        inner = [x for x in operands(step) if x not in self.landmarks]
        self.sources[step] = sources = set()
        for x in operands(step):
            if x in self._recording.learns and len(sources) <= _OPS_PER_LINE:
                sources |= {x} if x in self.landmarks else self.sources[x]
        self._length[step] = 1 + sum(self._length[x] for x in inner)
        if self._weighs(step) or (_extends(step) and self._linear.intersection(inner)):
            self._linear.add(step)
        if step.op is None or (step.op.elementwise and self._pointwise.issuperset(inner)):
            self._pointwise.add(step)
        looks_up = len(operands(step)) > 1 and step in self._recording.learns
        if _rearranges(step) and self._views.issuperset(inner) and not looks_up:
            self._views.add(step)

    def _are_logits(self, step: Step) -> bool:
        users = self._recording.users[step]
        if step not in self._recording.learns or step in self._views or all(map(_extends, users)):
            return False
        return any(_activates(x) or kind_of(x) in _TAKE_LOGITS for x in self.readers(step))

    def _deserves_a_name(self, step: Step) -> bool:
        recording, kind = self._recording, kind_of(step)
        users, length = recording.users[step], self._length[step]
        if step in recording.given or step in recording.listed or step is recording.cost:
            return True
        if step.op is None:
            return step in recording.learns or not (step.value.ndim == 0 or counts_up(step))
        if kind in ("custom", "first_max", *SUMMARISED):  # the backward pass refers to them
            return True
        if kind == "add" and [*map(kind_of, users)] == ["add"]:  # a long sum is one line
            return False
        if length > _OPS_PER_LINE or step not in recording.learns or step in self._views:
            return length > _OPS_PER_LINE or (len(users) > 1 and length > 3)
        if len(users) > 1 or self._are_logits(step):
            return True
        [user] = users
        if step in self._linear:
            return not _extends(user)
        if kind in _SQUASHING:  # but in z σ(z), the activation is the whole product
            return kind_of(user) != "multiply" or self.sources[step].isdisjoint(user.inputs)
        if step.settings.get("keepdims") and length > 1 and (step.value.size > 1 or kind == "mean"):
            return True
        if kind == "multiply" and kind_of(user) == "multiply" and self._role_of_result(step) == "A":
            return not self.sources[step].isdisjoint(step.inputs)
        # The gradient of a layer's weights needs its input.
        return any(map(self._weighs, self.readers(step))) and (
            not _rearranges(step) or not _rearranges(user)
        )

    def _role_of_result(self, step: Step) -> str:
        kind, inputs = kind_of(step), operands(step)
        before = sorted(self.role.get(x, "") for x in self.sources[step])
        alone = len(inputs) == 1
        if kind in RECURRENT or kind == "first_max":
            return "H" if kind in RECURRENT else "P"
        if _activates(step) or (kind == "custom" and alone and before == ["Z"]):
            return "A"
        if step in self._linear or self._are_logits(step):
            return "Z"
        if kind == "var" or (kind == "mean" and _is_square(inputs[0])):
            return "var"
        if kind == "mean":
            return "mu"
        if kind == "subtract" and kind_of(inputs[-1]) == "mean":
            return "Xc"
        if step in self._pointwise and "var" in before:
            return "Xhat"
        return "A" if step in self._pointwise and before in (["Z"], ["A"], ["A", "Z"]) else ""

    def _role_of_input(self, step: Step) -> str:
        readers = self.readers(step)
        kinds, layers = set(map(kind_of, readers)), [x for x in readers if mixes(x)]
        if step in self._recording.learns:
            if layers and re.fullmatch(r"[AXhx](\d*|_prev)", self._recording.given.get(step, "")):
                return "X"
            if any(step in x.inputs[2:] for x in layers) or ("add" in kinds and not layers):
                return "b"
            return "W" if layers or "multiply" in kinds else ""
        weighed = [x for x in readers if self._weighs(x)]
        if weighed or any(self._is_weight(x.inputs[0]) for x in self._lookups(step)):
            return "X"
        learning = [x for x in readers if x in self._recording.learns]
        last = self.layer[self._recording.cost]
        if last and learning and all(self.layer[x] == last for x in learning):
            return "Y" if step.value.dtype != bool or kinds.isdisjoint(("where", "keep")) else "M"
        masks = step.value.dtype == bool or (kinds == {"multiply"} and not step.value.all())
        return "M" if masks else ""

    def _lookups(self, step: Step) -> list[Step]:
        return [x for x in self._recording.users[step] if kind_of(x) == "index"]
