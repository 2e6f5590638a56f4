"""Cutting a graph into layers, by its shape alone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from tinygrad_edu import nn
from tinygrad_edu.drawing.boxes import Box, Diagram, Path
from tinygrad_edu.drawing.repeats import Repeat, calls_around
from tinygrad_edu.graph import Node, Scope

_FIT_A_SLIDE = 6


@dataclass(eq=False)
class Layer:
    """Boxes that run in a row: usually the product with some weights, and its activation.

    path      the groups around it
    module    the call that it stands for, if that holds several layers of its own
    weighted  whether it applies weights
    """

    boxes: list[Box]
    path: Path
    weighted: bool
    module: Scope | None = None

    @property
    def id(self) -> str:
        return f"layer{self.boxes[0].node.serial}"

    @property
    def leaves(self) -> list[Box]:
        sources = {x for box in self.boxes for x in box.sources if x.node.op is None}
        return sorted(sources, key=lambda box: box.node.serial)

    @property
    def inside(self) -> Scope | None:
        """The innermost module call that holds all of it."""
        return self.module or next((x for x in self.path[::-1] if isinstance(x, Scope)), None)

    def call_of(self, box: Box) -> Scope | None:
        """The outermost module call within this layer that holds `box`."""
        within = box.path[len(self.path) + bool(self.module) :]
        return next((x for x in within if isinstance(x, Scope)), None)


def layers_of(diagram: Diagram) -> list[Layer]:
    """The layers. While there are too many for a slide, the innermost modules become one each."""
    layers = _cut(diagram)
    for depth in range(max(len(layer.path) for layer in layers), 1, -1):
        if len(layers) > _FIT_A_SLIDE:
            layers = list(_closed(layers, depth))
    return layers


def _closed(layers: Sequence[Layer], depth: int) -> Iterator[Layer]:
    """One layer for each module call at that depth, unless it is a mere list or holds a repeat."""
    for path, run in groupby(layers, lambda layer: layer.path[:depth]):
        parts = list(run)
        call = path[-1] if len(path) == depth else None
        inner = [group for part in parts for group in part.path[depth:]]
        holds_repeat = any(isinstance(group, Repeat) for group in inner)
        if isinstance(call, Scope) and call.kind != "Sequential" and not holds_repeat:
            yield _joined(parts, path[:-1], call)
        else:
            yield from parts


def _joined(parts: Sequence[Layer], path: Path, module: Scope | None = None) -> Layer:
    boxes = sorted((box for part in parts for box in part.boxes), key=lambda x: x.node.serial)
    return Layer(boxes, path, any(part.weighted for part in parts), module)


def _cut(diagram: Diagram) -> list[Layer]:
    """Cuts the diagram wherever a result is about to meet weights, and where the loss begins."""
    results = [box for box in diagram.boxes if box.node.op is not None]
    compound = {call for node in diagram.places for call in calls_around(node)[:-1]}
    unit = {box: _unit(box, compound) for box in results}
    weights = _weights(diagram.places)
    applying = {unit[box] for box in results if _applies(weights, diagram.inlined[box.node])}
    weighted = {box for box in results if unit[box] in applying}
    ends = {unit[box] for box in _before_loss(results, weighted)}
    for box in weighted:
        ends |= {unit[x] for x in box.sources if x in unit and x.node not in weights} - {unit[box]}

    def frames(box: Box) -> Path:
        """A module with no modules inside it, such as Linear, is only a part of a layer."""
        return tuple(group for group in box.path if isinstance(group, Repeat) or group in compound)

    layers: list[Layer] = []
    for path, run in groupby(results, frames):
        stretches: list[list[Box]] = [[]]
        for key, boxes in groupby(run, unit.get):
            stretches[-1] += boxes
            if key in ends:
                stretches.append([])
        for part in (part for stretch in stretches for part in _connected(stretch)):
            layer = Layer(part, path, not weighted.isdisjoint(part))
            if layers and layers[-1].path == path and not (layer.weighted or layers[-1].weighted):
                layer = _joined([layers.pop(), layer], path)
            layers.append(layer)
    return layers


def _unit(box: Box, compound: set[Scope]) -> Scope | Box:
    """What is never cut in two: the call of a plain built-in module, such as GRU, or else `box`."""
    call = box.node.scope
    return call if call and call not in compound and call.kind in nn.__all__ else box


def _weights(ops: Iterable[Node]) -> set[Node]:
    """The parameters, and what is made from them alone, such as Wᵀ."""
    weights: set[Node] = set()
    for node in ops:
        inputs = [x for x in node.inputs if type(x) is Node]
        weights.update(x for x in inputs if x.op is None and x.requires_grad)
        if weights.issuperset(inputs) and node.op and (node.op.view or node.op.elementwise):
            weights.add(node)
    return weights


def _applies(weights: set[Node], ops: Iterable[Node]) -> bool:
    """Whether one of `ops` mixes weights with something else, as W X does and Z + b does not."""
    for node in ops:
        inputs = [x for x in node.inputs if type(x) is Node]
        if node.op and not node.op.elementwise and len(inputs) > 1 and weights.intersection(inputs):
            return True
    return False


def _before_loss(results: Sequence[Box], weighted: set[Box]) -> set[Box]:
    """Each prediction: what follows some weights and is next made one number or meets labels."""
    ends, last, to_come = set(), None, len(weighted)
    for box in results:
        meets_data = any(x.node.op is None and not x.is_parameter for x in box.sources)
        if box in weighted:
            last, to_come = box, to_come - 1
        elif last is not None and (not box.node.shape or (meets_data and not to_come)):
            ends.add(last)
            last = None
        elif last is not None:
            last = box
    return ends


def _connected(boxes: Sequence[Box]) -> Iterator[list[Box]]:
    """`boxes` in parts that share no result. Q, K and V stay together through their input."""
    near: dict[Box, set[Box]] = {box: set() for box in boxes}
    for box in boxes:
        for source in box.sources:
            if source.node.op is not None:
                near[box].add(source)
                near.setdefault(source, set()).add(box)
    own = set(boxes)
    for box in boxes:
        if box in near:
            part = [box]
            for reached in part:
                part += near.pop(reached, ())
            yield sorted(own.intersection(part), key=lambda x: x.node.serial)
