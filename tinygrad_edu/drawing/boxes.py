"""What a picture shows: a box for each equation, the links between boxes, and their groups."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TypeAlias

from tinygrad_edu.drawing.repeats import Place, Repeat, calls_around
from tinygrad_edu.equations import Formulas
from tinygrad_edu.graph import Node, Scope
from tinygrad_edu.ops.shape import cast, copy
from tinygrad_edu.program import Step

Path: TypeAlias = tuple[Scope | Repeat, ...]
"""The module calls and repeats that a box lies in, outermost first."""


@dataclass
class Link:
    """How a box uses another. `carried` means only from one round of a repeat to the next."""

    gradient: bool = False
    carried: bool = True


@dataclass(eq=False)
class Box:
    """One value, or the values at one place in each round of a repeat.

    node     the one whose formulas are shown
    members  all that it stands for, in order
    """

    node: Node
    members: list[Node] = field(default_factory=list)
    sources: dict["Box", Link] = field(default_factory=dict)
    path: Path = ()

    @property
    def id(self) -> str:
        return f"v{self.node.serial}"

    @property
    def is_parameter(self) -> bool:
        return self.node.op is None and self.node.requires_grad


class Diagram:
    """The boxes of a graph. An op that has no box is written into the formula of one that has.

    boxes     inputs before results
    box_of    the box of each node that has one
    operands  for each of those nodes, the others that its formula is made from
    users     the reverse of that, in the order that they ran
    inlined   for each of those nodes, the ops that its formula covers
    """

    def __init__(self, formulas: Formulas, places: Mapping[Node, Place], every_op: bool) -> None:
        self._steps = formulas.program.forward
        self.places = places
        self.cost = next(reversed(self._steps))
        self._node_of = _originals(formulas)
        shown = set(self._node_of.values()) if every_op else self._worth_a_box(formulas)
        self.formulas = formulas if every_op else formulas.between(shown)
        self.operands: dict[Node, dict[Node, bool]] = {}
        self.users: dict[Node, list[Node]] = {}
        self.inlined: dict[Node, list[Node]] = {}
        for node in self._steps:
            if node in shown:
                self._trace(node, shown)

        self._first_use: dict[Node, tuple[Node, int]] = {}
        for node in places:
            for slot, x in enumerate(node.inputs):
                if type(x) is Node and x.op is None:
                    self._first_use.setdefault(self._node_of[self._steps[x]], (node, slot))
        self.box_of = self._gather()
        self.boxes = sorted(set(self.box_of.values()), key=lambda box: box.node.serial)
        self._link()
        self._group()

    def rounds(self, node: Node) -> dict[Repeat, int]:
        """Which round of each repeat around it `node` belongs to. A leaf goes by its first use."""
        user, _ = self._first_use.get(node, (node, 0))
        return self.places[user].rounds if user in self.places else {}

    def narrow(self, centres: Collection[Box], reach: int) -> None:
        """Keeps only the boxes within `reach` links of `centres`, and their own inputs."""
        kept = set(centres)
        for _ in range(reach):
            earlier = {source for box in kept for source in box.sources}
            later = {
                box
                for box in self.boxes
                if any(x in kept and (x.node.op or x in centres) for x in box.sources)
            }
            kept |= earlier | later
        kept |= {source for box in kept for source in box.sources if source.node.op is None}
        self.boxes = [box for box in self.boxes if box in kept]
        self.box_of = {node: box for node, box in self.box_of.items() if box in kept}
        for box in self.boxes:
            box.sources = {x: link for x, link in box.sources.items() if x in kept}

    def _worth_a_box(self, formulas: Formulas) -> set[Node]:
        """The landmarks, and whatever leaves a module or a round. All rounds get the same."""
        places = self.places
        twins = {twin for twin, _ in places.values() if formulas.is_landmark(twin)}
        for node, (_, rounds) in places.items():
            for x in node.inputs:
                if x in places and (
                    not places[x].rounds.items() <= rounds.items()
                    or (x.scope not in (None, node.scope) and x.scope not in calls_around(node))
                ):
                    twins.add(places[x].twin)
        shown = {node for node, (twin, _) in places.items() if twin in twins}
        leaves = {node for node in self._node_of.values() if node.op is None}
        shown.update(x for x in leaves if formulas.is_named(x) or not self._made_from(x))
        return shown | {self.cost}

    def _made_from(self, leaf: Node) -> list[Node]:
        """The nodes behind a constant such as 1 − Y, if they are all in the graph."""
        found, steps = [], [self._steps[leaf]]
        for step in steps:
            if self._node_of.get(step, leaf) is not leaf:
                found.append(self._node_of[step])
            elif step.op is None:
                return []
            else:
                steps += [x for x in step.inputs if isinstance(x, Step)]
        return found

    def _inputs(self, node: Node) -> Iterator[tuple[Node, bool]]:
        """Each input, and whether a gradient flows back to it."""
        if node.op is None:
            yield from ((x, False) for x in self._made_from(node))
            return
        ruleless = {slot for slot, rule in enumerate(node.op.rules) if rule is None}
        for slot, x in enumerate(node.inputs):
            # The logits that a loss keeps for accuracy are no part of its equation.
            if type(x) is Node and not (x.requires_grad and slot in ruleless):
                yield self._node_of[self._steps[x]], x.requires_grad

    def _trace(self, node: Node, shown: Collection[Node]) -> None:
        operands = self.operands[node] = {}
        reached, seen = [(node, True)], set()
        for step, flows in reached:
            for x, passes in self._inputs(step):
                if x in shown:
                    operands[x] = operands.get(x, False) or (flows and passes)
                elif (onward := (x, flows and passes)) not in seen:
                    seen.add(onward)
                    reached.append(onward)
        for x in operands:
            self.users.setdefault(x, []).append(node)
        self.inlined[node] = [step for step, flows in reached if flows and step.op]

    def _gather(self) -> dict[Node, Box]:
        """Ops share a box with their twins, and leaves with those that twins use in that slot."""
        boxes: dict[object, Box] = {}
        box_of = {}
        for node in self.operands:
            user, slot = self._first_use.get(node, (node, None))
            twin = self.places[user].twin if user in self.places else node
            box = box_of[node] = boxes.setdefault((twin, slot, node.requires_grad), Box(node))
            box.members.append(node)
            if user is twin:
                box.node = node
        return box_of

    def _link(self) -> None:
        for node, box in self.box_of.items():
            here = self.rounds(node)
            for x, flows in self.operands[node].items():
                link = box.sources.setdefault(self.box_of[x], Link())
                link.gradient |= flows
                there = self.rounds(x) if x.op else {}
                link.carried &= any(here.get(repeat, n) != n for repeat, n in there.items())

    def _group(self) -> None:
        users: dict[Box, list[Path]] = {}
        for box in reversed(self.boxes):
            if box.node.op is not None:
                box.path = _path(box.node, self.places[box.node].rounds)
                for source in box.sources:
                    users.setdefault(source, []).append(box.path)
        for box, paths in users.items():
            is_data = self.formulas.is_named(box.node) or self.formulas.role(box.node) in ("X", "Y")
            if box.node.op is None and (box.is_parameter or len(box.members) > 1 or not is_data):
                box.path = tuple(takewhile(self._owns(box), _common(paths)))

    def _owns(self, leaf: Box) -> Callable[[Scope | Repeat], bool]:
        """A leaf lies inside a repeat only if each round has its own."""
        return lambda group: (
            not isinstance(group, Repeat)
            or len({self.rounds(node).get(group) for node in leaf.members}) > 1
        )


def _originals(formulas: Formulas) -> dict[Step, Node]:
    """The node of each step. Each use of a plain array is a copy, and the first stands for all."""
    constants: dict[object, Node] = {}
    nodes = {}
    for node, step in formulas.program.forward.items():
        key = None if node.requires_grad else (formulas.name(node), node.shape)
        nodes[step] = constants.setdefault(key, node) if key else node
        source = step
        while key and source.op in (copy, cast):
            source = source.inputs[0]
            nodes.setdefault(source, nodes[step])
    return nodes


def _common(paths: Sequence[Sequence[Scope | Repeat]]) -> Path:
    """The groups that all of `paths` begin with."""
    levels = takewhile(lambda groups: len(set(groups)) == 1, zip(*paths, strict=False))
    return tuple(groups[0] for groups in levels)


def _path(node: Node, repeats: Collection[Repeat]) -> Path:
    path: list[Scope | Repeat] = [*calls_around(node)]
    for repeat in reversed(list(repeats)):
        ends = repeat.rounds[0][0], repeat.rounds[-1][-1]
        path.insert(len(_common([calls_around(end) for end in ends])), repeat)
    return tuple(path)
