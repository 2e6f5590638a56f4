"""The words and numbers written on a box, for every kind of picture."""

import re
from collections.abc import Iterable, Sequence

from tinygrad_edu.drawing.boxes import Box, Diagram
from tinygrad_edu.drawing.markup import TROUBLES, cell, panel, span
from tinygrad_edu.drawing.readings import Readings, Trouble, norm, number, trend
from tinygrad_edu.drawing.repeats import Repeat
from tinygrad_edu.graph import Node, Scope

_LONG_NAME = 8
_ALONE = r"(?<![A-Za-z0-9_.]){}(?![A-Za-z0-9_.])"  # not \w, which matches ᵀ and ²


def _from_to(first: str, last: str) -> str:
    return first if first == last else f"{first} … {last}"


class Captions:
    """Describes boxes. One that stands for several values is described from first to last."""

    def __init__(self, diagram: Diagram, readings: Readings) -> None:
        self.diagram, self.readings = diagram, readings
        self.formulas = diagram.formulas

    def kind(self, node: Node) -> str:
        if node.op is None:
            return "parameter" if node.requires_grad else "input"
        cost = self.diagram.cost
        return "cost" if node in (cost, self.diagram.places[cost].twin) else "result"

    def name(self, box: Box, prefix: str = "") -> str:
        first, last = (prefix + self.formulas.name(box.members[i]) for i in (0, -1))
        starts, ends = re.split(r"(\d+)", first), re.split(r"(\d+)", last)
        if len(first) > _LONG_NAME and starts[::2] == ends[::2]:  # blocks.{0…11}.weight
            return "".join(
                a if a == b else f"{{{a}…{b}}}" for a, b in zip(starts, ends, strict=True)
            )
        return _from_to(first, last)

    def shape(self, box: Box) -> str:
        """The shape, or for a single number its value."""
        ends = box.members[0], box.members[-1]
        values = [self.readings.value(node) for node in ends]
        if all(value is not None and not value.shape for value in values):
            return "= " + _from_to(*(number(value.item()) for value in values))
        return _from_to(*(str(node.shape) for node in ends))

    def gradient(self, box: Box) -> str:
        """The gradient of a single number, or else the gradient's norm."""
        grads = [g for node in box.members if (g := self.readings.gradient(node)) is not None]
        if len(grads) < len(box.members):
            return ""
        name = self.name(box, "d")
        if all(g.size == 1 for g in grads):
            return f"{name} = {_from_to(number(grads[0].item()), number(grads[-1].item()))}"
        if len(grads) > 1:
            sizes = [norm(g) for g in grads]
            return f"norm {number(sizes[0], 2)} {trend(sizes)} {number(sizes[-1], 2)}"
        return f"‖{name}‖ = {number(norm(grads[0]), 3)}"

    def troubles(self, boxes: Sequence[Box]) -> list[Trouble]:
        """What is wrong in `boxes`, and in how many rounds if they are folded."""
        victims: dict[Trouble, list[Node]] = {}
        for box in boxes:
            found: dict[Trouble, list[Node]] = {}
            for node in box.members:
                for trouble in self.readings.troubles(node):
                    found.setdefault(trouble, []).append(node)
            for trouble, nodes in found.items():
                victims[trouble] = max(victims.get(trouble, []), nodes, key=len)
        return [self._located(trouble, nodes) for trouble, nodes in victims.items()]

    def _located(self, trouble: Trouble, nodes: Sequence[Node]) -> Trouble:
        total = len(self.diagram.box_of[nodes[0]].members)
        if total == 1:
            return trouble
        where = self.formulas.name(nodes[0]) if len(nodes) == 1 else f"{len(nodes)} of {total}"
        return trouble._replace(text=f"{trouble.text} ({where})")

    def group(self, group: Scope | Repeat) -> str:
        if isinstance(group, Repeat):
            return f"×{len(group.rounds)}"
        outer = self.formulas.module_path(group.parent)  # the enclosing group shows that part
        path = self.formulas.module_path(group).removeprefix(f"{outer}.")
        return f"{path}: {group.kind}" if path else group.kind

    def mentioned(self, text: str, nodes: Iterable[Node], prefix: str = "") -> list[Node]:
        """Those of `nodes` whose names, after `prefix`, are on the right of the equation `text`."""
        right = text.partition(" = ")[2]
        places = {}
        for node in nodes:
            name = prefix + self.formulas.name(node)
            if name in right and (match := re.search(_ALONE.format(re.escape(name)), right)):
                places[node] = match.start()
        return sorted(places, key=places.__getitem__)


def badge(trouble: Trouble) -> str:
    paper, ink = TROUBLES[trouble.kind]
    return cell(panel([cell(span(trouble.text, ink, 13, bold=True))], paper, 3))
