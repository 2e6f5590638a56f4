"""A name for each value: the user's own where they have one, and otherwise the course's."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from tinygrad_edu.equations.outline import Outline
from tinygrad_edu.equations.recording import RECURRENT, Recording, kind_of
from tinygrad_edu.program import Step, operands

_REACH = 3  # landmarks from an LSTM's cell state back to its weights


class Names:
    """Hands out names, so that no two values, or a value and a gradient, share one.

    of     the name of each landmark
    given  the user's own name for it, which may have needed a number to set it apart
    """

    def __init__(self, recording: Recording, outline: Outline) -> None:
        self._recording, self._outline = recording, outline
        self._counts: Counter[str] = Counter()
        self.given = recording.given | self._by_place()
        stems = self._stems()
        shared, given = Counter(stems.values()), Counter(self.given.values())
        self.of = {
            step: name
            for step, name in self.given.items()
            if shared[name] == 1 or (given[name] == 1 and self._insists(step))
        }
        self._own = set(self.of.values())
        self._taken = self._own | {f"d{name}" for name in self._own}
        layer = self._layers(stems)
        deep = layer[recording.cost] > 1
        for step, stem in stems.items():
            if step in self.of:
                continue
            if deep and stem in ("Z", "A", "z", "a", "b") and layer[step]:
                name = f"{stem}{layer[step]}"
                spare = "b" if stem == "b" else "H"
                self.of[step] = self.fresh(name) if self._is_free(name) else self.numbered(spare)
            elif shared[stem] > 1 or (deep and stem == "W"):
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
        while name in self._own:
            name += "′"
        return name

    def _insists(self, step: Step) -> bool:
        """Whether `step` keeps its name where others would share it, as a loop's A does not."""
        node = self._recording.node.get(step)
        return step.op is None or step is self._recording.cost or bool(node and node.name)

    def _by_place(self) -> dict[Step, str]:
        """Ws[0] is a name, but in a list of all sorts, parameters[0] says less than W1 does."""
        roles, listed = defaultdict(set), self._recording.listed
        for step, variable in listed.items():
            roles[variable.among].add(None if step.op else self._outline.role[step])
        return {step: v.name for step, v in listed.items() if len(roles[v.among]) == 1}

    def _stems(self) -> dict[Step, str]:
        """Each landmark's name, but for its number. The turns of a loop share one."""
        role, cost = self._outline.role, self._recording.cost
        turns = {x: self._turn(x) for x in self._recording.steps if x in self._outline.landmarks}
        loops = {turns[x]: name for x, name in self.given.items() if name.isalpha() and x != cost}
        repeated = Counter(turn for x, turn in turns.items() if role[x] == "Z" and turn)
        later = [turn for turn, times in repeated.items() if times > 1][1:]
        loops = dict(zip(later, "VSRQ", strict=False)) | loops
        stems = {}
        for step, turn in turns.items():
            letter = "cost" if step is cost and "J" in self.given.values() else role[step] or "U"
            letter = letter.lower() if letter in ("Z", "A", "U") and step.value.ndim < 2 else letter
            stems[step] = self.given.get(step) or (loops.get(turn, letter) if turn else letter)
        for step, stem in stems.items():
            if stem == "X" and step not in self.given and not step.value.any():
                stems[step] = self._first_state(step, stems) or stem
        return stems

    def _turn(self, step: Step) -> Hashable:
        """What is the same each time round a loop such as `h = tanh(W @ h)`: op and parameters."""
        reach = {step}
        for _ in range(_REACH):
            reach = {x for near in reach for x in self._outline.sources[near]}
            if parameters := frozenset(x for x in reach if x.op is None):
                return kind_of(step), step.value.shape, parameters
        return None

    def _first_state(self, start: Step, stems: dict[Step, str]) -> str | None:
        """h0, for zeros that meet the same weights as the states h1, h2 and so on do."""
        for user in self._outline.readers(start):
            if kind_of(user) in RECURRENT:
                return "c0" if kind_of(user) == "lstm" and user.inputs[-1] is start else "h0"
            for weight in operands(user):
                for later in self._recording.users[weight][:3]:
                    for state in operands(later):
                        if state.op is not None and state in stems:
                            return f"{stems[state]}0"
        return None

    def _layers(self, stems: dict[Step, str]) -> dict[Step, int]:
        """For each step, the number of the last Z before it. A bias has that of its own Z."""
        layer: dict[Step, int] = {}
        count, role, users = 0, self._outline.role, self._recording.users
        for step in self._recording.steps:
            starts = role[step] == "Z" and (step in self.of or stems[step] in ("Z", "z"))
            count += starts
            layer[step] = count if starts else max([layer[x] for x in operands(step)], default=0)
        for step in reversed(self._recording.steps):
            if step not in stems or role[step] == "b":
                layer[step] = layer[users[step][0]]
        return layer
