"""The words and numbers written on a box, for every kind of picture."""

import math
import re
from collections.abc import Iterable, Sequence

from tinygrad_edu.drawing.boxes import Box, Diagram
from tinygrad_edu.drawing.readings import Readings, number, trend
from tinygrad_edu.drawing.repeats import Repeat
from tinygrad_edu.drawing.troubles import Trouble, Troubles
from tinygrad_edu.graph import Node, Scope

_ALONE = r"(?<![A-Za-z0-9_.]){}(?![A-Za-z0-9_.])"  # not \w, which matches ᵀ and ²


def _names(first: str, last: str) -> str:
    """W1 … W9 for short names, and blocks.{0…11}.weight for dotted ones."""
    starts, ends = re.split(r"(\d+)", first), re.split(r"(\d+)", last)
    if re.search(r"\.\D", first) and starts[::2] == ends[::2]:
        return "".join(a if a == b else f"{{{a}…{b}}}" for a, b in zip(starts, ends, strict=True))
    return first if first == last else f"{first} … {last}"


def _range(texts: Sequence[str]) -> str:
    return texts[0] if len(set(texts)) == 1 else f"{texts[0]} … {texts[-1]}"


class Captions:
    """Describes boxes. One that stands for several values is described from first to last."""

    def __init__(self, diagram: Diagram) -> None:
        self.diagram, self.formulas = diagram, diagram.formulas
        self.readings = Readings(diagram.formulas)
        self.troubles = Troubles(diagram, self.readings)

    def kind(self, node: Node) -> str:
        if node.op is None:
            return "parameter" if node.requires_grad else "input"
        cost = self.diagram.cost
        return "cost" if node in (cost, self.diagram.places[cost].twin) else "result"

    def name(self, box: Box, prefix: str = "", inside: Scope | None = None) -> str:
        """A parameter's name is shortened by the path of the module that it is drawn `inside`."""
        path = self.formulas.module_path(inside)
        is_member = path and self.formulas.name(box.node).startswith(f"{path}.")
        known = path.count(".") + 1 if is_member else 0
        ends = (self.formulas.name(box.members[i]).split(".", known)[-1] for i in (0, -1))
        return _names(*(prefix + name for name in ends))

    def shape(self, box: Box) -> str:
        """The shape, or for a single number its value."""
        values = [self.readings.value(node) for node in box.members]
        if all(value is not None and not value.shape for value in values):
            shown = _range([number(value.item()) for value in values])
            return "" if shown == self.name(box) else f"= {shown}"  # a constant is its own name
        return _range([str(node.shape) for node in box.members])

    def gradient(self, box: Box, inside: Scope | None = None) -> str:
        """The gradient of a single number, or else the gradient's norm."""
        if any(node not in self.readings.sizes for node in box.members):
            return ""
        name, sizes = self.name(box, "d", inside), [self.readings.sizes[x] for x in box.members]
        if all(math.prod(node.shape) == 1 for node in box.members):
            values = [self.readings.gradient(node).item() for node in box.members]
            return f"{name} = {_range(list(map(number, values)))}"
        if len(sizes) == 1:
            return f"‖{name}‖ = {number(sizes[0], 3)}"
        name = re.sub(r"\d+ … .*", "", name)  # dW1 … dW9 has no room here, and dW will do
        return f"‖{name}‖ = {number(sizes[0], 2)} {trend(sizes)} {number(sizes[-1], 2)}"

    def badges(self, boxes: Sequence[Box]) -> list[Trouble]:
        """What is wrong in `boxes`, and where, if they stand for several values."""
        victims: dict[Trouble, list[Node]] = {}
        for box in boxes:
            found: dict[Trouble, list[Node]] = {}
            for node in box.members:
                for trouble in self.troubles.of_value(node) + self.troubles.of_gradient(node):
                    found.setdefault(trouble, []).append(node)
            victims = found | victims
        return [
            Trouble(kind, text + self._where(nodes, named=len(boxes) > 1 and kind == "origin"))
            for (kind, text), nodes in victims.items()
        ]

    def _where(self, nodes: Sequence[Node], named: bool) -> str:
        total = len(self.diagram.box_of[nodes[0]].members)
        if len(nodes) > 1:
            return f" ({len(nodes)} of {total})"
        return f" ({self.formulas.name(nodes[0])})" if named or total > 1 else ""

    def group(self, group: Scope | Repeat) -> str:
        if isinstance(group, Repeat):
            return f"×{len(group.rounds)}"
        outer = self.formulas.module_path(group.parent)  # the enclosing group shows that part
        path = self.formulas.module_path(group).removeprefix(f"{outer}.")
        return f"{path}: {group.kind}" if path else group.kind

    def notes(self) -> list[str]:
        """How to read the numbers."""
        formulas, notes = self.formulas, []
        if formulas.m:
            m, count = formulas.m
            notes.append(f"{m} = {count} examples.")
            scaled = [x for x in self.diagram.box_of if formulas.scale(x) > 1]
            if scaled:
                names = _names(*(f"d{formulas.name(scaled[i])}" for i in (0, -1)))
                verb = "is" if len(scaled) == 1 else "are"
                notes[0] += f" {names} {verb} per example: {m} times as large as .grad."
        if not self.readings.exact:
            notes.append("backward() has released the arrays. For all numbers, run forward again.")
        return notes

    def mentioned(self, text: str, nodes: Iterable[Node], prefix: str = "") -> list[Node]:
        """Those of `nodes` whose names, after `prefix`, are on the right of the equation `text`."""
        right = text.partition(" = ")[2]
        places = {}
        for node in nodes:
            name = prefix + self.formulas.name(node)
            if name in right and (match := re.search(_ALONE.format(re.escape(name)), right)):
                places[node] = match.start()
        return sorted(places, key=places.__getitem__)
