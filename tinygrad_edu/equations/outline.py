"""Which values of the forward pass get a line of their own, and what part each one plays."""

from tinygrad_edu.equations.recording import Recording, operands
from tinygrad_edu.program import Step

_ACTIVATIONS = {"tanh", "sigmoid", "relu", "leaky_relu", "softplus", "softmax"}
_TAKE_LOGITS = {*_ACTIVATIONS, "log_softmax", "cross_entropy", "binary_cross_entropy_with_logits"}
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


def _has_cache(step: Step) -> bool:
    """Whether the backward pass refers to this step as a whole."""
    return kind_of(step) in ("custom", "rnn", "gru", "lstm")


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


class Outline:
    """The landmarks of a forward pass.

    landmarks  the steps that go by a name: inputs, the cost, layers, and whatever is named or reused
    sources    for each step, the nearest landmarks with a gradient that it is computed from
    role       the course's letter for a landmark: W, b, X, Y, Z, A or J
    layer      for each step, the number of the last Z before it
    """

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.landmarks: set[Step] = set()
        self.sources: dict[Step, set[Step]] = {}
        self.role: dict[Step, str] = {}
        self.layer: dict[Step, int] = {}
        self._linear: set[Step] = set()
        self._length: dict[Step, int] = {}
        layers = 0
        for step in recording.steps:
            self._place(step)
            layers += self.role.get(step) == "Z"
            before = [self.layer[x] for x in operands(step)]
            self.layer[step] = layers if self.role.get(step) == "Z" else max(before, default=0)
        for step in recording.steps:
            if step.op is None:
                self.role[step] = self._role_of_input(step)
        self.role[recording.cost] = "J" if recording.cost.value.size == 1 else ""

    def readers(self, step: Step) -> list[Step]:
        """The steps that use `step`, as it is or transposed, reshaped or indexed."""
        found = list(self._recording.users[step])
        for user in found:
            if _rearranges(user) and (user not in self.landmarks or step.op is None):
                found += self._recording.users[user]
        return [user for user in found if not _rearranges(user)]

    def _place(self, step: Step) -> None:
        recording = self._recording
        users = recording.users[step]
        inner = [x for x in operands(step) if x not in self.landmarks]
        self.sources[step] = sources = set()
        for x in operands(step):
            if x in recording.learns:
                sources |= {x} if x in self.landmarks else self.sources[x]
        self._length[step] = 1 + sum(self._length[x] for x in inner)
        if mixes(step) or (_extends(step) and self._linear.intersection(inner)):
            self._linear.add(step)
        named = step in recording.given or step in recording.listed
        if step.op is None and not named and step not in recording.learns and _is_plain(step):
            return
        needed = named or step.op is None or step is recording.cost or _has_cache(step)
        if not needed and kind_of(step) == "add" and [*map(kind_of, users)] == ["add"]:
            if len(sources) > _OPS_PER_LINE:  # a long sum is one line, and no layer
                sources.clear()
            return

        readers = self.readers(step) if step in recording.learns else []
        a_view = _rearranges(step) and self._length[step] <= 3 and step not in self._linear
        a_view = a_view and all(_rearranges(x) for x in inner)
        logits = not a_view and any(_activates(x) or kind_of(x) in _TAKE_LOGITS for x in readers)
        logits = logits and not all(map(_extends, users))
        ends_linear = step in self._linear and not (len(users) == 1 and _extends(users[0]))
        # In z σ(z), the activation is the whole product.
        gated = len(users) == 1 and kind_of(users[0]) == "multiply" and set(users[0].inputs) > {step}
        activation = _activates(step) and not (gated and sources.intersection(users[0].inputs))
        feeds_layer = not a_view and any(self._is_layer(x, step) for x in readers)
        statistic = bool(step.settings.get("keepdims")) and self._length[step] > 1
        if (
            needed
            or logits
            or activation
            or (statistic and step.value.size > 1)
            or (ends_linear and step.value.size > 1)
            or (feeds_layer and not all(map(_rearranges, users)))
            or (feeds_layer and not _rearranges(step))
            or (len(users) > 1 and not a_view and (readers or self._length[step] > 2))
            or self._length[step] > _OPS_PER_LINE
        ):
            self.landmarks.add(step)
            after_z = [self.role.get(x) for x in sources] == ["Z"]
            if step.op is None or step not in recording.learns:
                return
            if _activates(step) or (after_z and len(operands(step)) == 1 and not logits):
                self.role[step] = "A"
            elif logits or step in self._linear:
                self.role[step] = "Z"
            elif after_z:
                self.role[step] = "A"

    def _is_layer(self, reader: Step, step: Step) -> bool:
        """Whether `reader` applies weights to `step`, whose value their gradient then needs."""
        weighted = any(x.op is None and x in self._recording.learns for x in operands(reader))
        scales = kind_of(reader) == "multiply" and weighted and self._length[step] > 1
        return (mixes(reader) or scales) and reader.value.size > 1

    def _role_of_input(self, step: Step) -> str:
        readers = self.readers(step)
        kinds = set(map(kind_of, readers))
        if step in self._recording.learns:
            biases = [x.inputs[2] for x in readers if mixes(x) and len(x.inputs) == 3]
            if step in biases or ("add" in kinds and not any(map(mixes, readers))):
                return "b"
            return "W" if any(map(mixes, readers)) or "multiply" in kinds else ""
        if step.value.dtype == bool and not any(map(mixes, readers)):
            return ""
        if any(self.layer[x] == 0 or (mixes(x) and x.value.size > 1) for x in readers):
            return "X"
        last = self.layer[self._recording.cost]
        return "Y" if readers and all(self.layer[x] == last for x in readers) else ""


def _is_plain(step: Step) -> bool:
    """Whether a constant is better written out than named: a number, or 0, 1, 2 and so on."""
    array = step.value
    counts = array.ndim == 1 and array.dtype.kind == "i" and array.tolist() == [*range(len(array))]
    return bool(array.ndim == 0 or counts)
