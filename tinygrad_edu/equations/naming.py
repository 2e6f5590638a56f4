"""A name for each value: the user's own where they have one, and otherwise the course's."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from tinygrad_edu.equations.outline import Outline, kind_of
from tinygrad_edu.equations.recording import RECURRENT, Recording, operands
from tinygrad_edu.program import Step


class Names:
    """Hands out names, so that no two values, or a value and a gradient, share one."""

    def __init__(self, recording: Recording, outline: Outline) -> None:
        self.of: dict[Step, str] = {}
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._recording, self._outline = recording, outline
        steps = [step for step in recording.steps if step in outline.landmarks]
        self.given = self._given(steps)

        stems = {step: self.given.get(step) or self._letter(step) for step in steps}
        for step in steps:
            if step not in self.given and stems[step] == "X":
                stems[step] = self._first_state(step, stems) or "X"
        shared = Counter(stems.values())
        several_layers = outline.layer[recording.cost] > 1
        for step in self.given:
            if shared[stems[step]] == 1 or self._is_fixed(step, shared):
                self.of[step] = stems[step]
        self._taken = {prefix + name for name in self.of.values() for prefix in ("", "d")}
        for step in steps:
            stem = stems[step]
            if step in self.of:
                continue
            if stem in ("Z", "A", "z", "a", "b") and several_layers:
                self.of[step] = self._by_layer(stem, step)
            elif shared[stem] > 1 or (stem == "W" and several_layers):
                self.of[step] = self.numbered(stem)
            else:
                self.of[step] = self.fresh(stem)

    def _is_free(self, name: str) -> bool:
        return name not in self._taken and f"d{name}" not in self._taken

    def fresh(self, name: str) -> str:
        """`name` if it is free, and otherwise with a number."""
        if not self._is_free(name):
            return self.numbered(name)
        self._taken |= {name, f"d{name}"}
        return name

    def numbered(self, stem: str) -> str:
        """`stem` with the next free number."""
        stem += "_" * stem[-1].isdigit()
        while True:
            self._counts[stem] += 1
            if self._is_free(name := f"{stem}{self._counts[stem]}"):
                return self.fresh(name)

    def gradient(self, step: Step) -> str:
        """dW for W, unless the user has a dW of their own among the values."""
        name = f"d{self.of[step]}"
        while name in self._users_own:
            name += "′"
        return name

    def _by_layer(self, stem: str, step: Step) -> str:
        outline = self._outline
        if step.op is None:  # a bias belongs to the layer that it goes into
            while step not in outline.landmarks or step.op is None:
                step = self._recording.users[step][0]
        name = f"{stem}{outline.layer[step]}"
        return self.fresh(name) if self._is_free(name) else self.numbered({"b": "b"}.get(stem, "H"))

    def _is_fixed(self, step: Step, shared: Counter[str]) -> bool:
        """Whether `step` keeps a name that others would have too, as the only one labelled so."""
        node = self._recording.node.get(step)
        only = self._times_given[self.given[step]] == 1
        return only and (
            step.op is None or step is self._recording.cost or bool(node and node.name)
        )

    def _given(self, steps: list[Step]) -> dict[Step, str]:
        recording, role = self._recording, self._outline.role
        given = {step: recording.given[step] for step in steps if step in recording.given}
        roles: dict[int | None, set[str | None]] = defaultdict(set)
        for step, variable in recording.listed.items():
            roles[variable.among].add(role.get(step) if step.op is None else None)
        for step, variable in recording.listed.items():
            # Ws[0] is a name, but parameters[0] says less than W1 does.
            if step in self._outline.landmarks and len(roles[variable.among]) == 1:
                given[step] = variable.name
        self._times_given = Counter(given.values())
        self._users_own = set(given.values())
        self._loops = {
            self._turn(step): name
            for step, name in given.items()
            if name.isalpha() and step is not recording.cost
        }
        self._loops.pop(None, None)
        return given

    def _turn(self, step: Step) -> Hashable:
        """What is the same each time round a loop such as `h = tanh(W @ h)`: op and parameters."""
        sources = self._outline.sources
        near = {x for source in sources[step] for x in (source, *sources[source])}
        for reach in sources[step], near:
            if parameters := frozenset(x for x in reach if x.op is None):
                return kind_of(step), step.value.shape, parameters
        return None

    def _letter(self, step: Step) -> str:
        role = self._outline.role.get(step)
        if step.op is not None:
            letter = role or "U"
            vector = letter in ("Z", "A", "U") and step.value.ndim < 2
            return self._loops.get(self._turn(step)) or (letter.lower() if vector else letter)
        if step in self._recording.learns:
            return role or ("E" if "index" in map(kind_of, self._recording.users[step]) else "θ")
        return role or "C"

    def _first_state(self, start: Step, stems: dict[Step, str]) -> str | None:
        """h0, for zeros that meet the same weights as the states h1, h2 and so on do."""
        for user in self._outline.readers(start) if not start.value.any() else ():
            if kind_of(user) in RECURRENT:
                return "c0" if kind_of(user) == "lstm" and user.inputs[-1] is start else "h0"
            for weight in operands(user):
                for later in self._outline.readers(weight)[:3]:
                    for state in operands(later):
                        if state.op is not None and state in stems:
                            return f"{stems[state]}0"
        return None
