"""Cutting a graph into layers, by its shape alone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from tinygrad_edu.drawing.boxes import Box, Diagram, Path
from tinygrad_edu.drawing.repeats import Repeat, calls_around
from tinygrad_edu.graph import Node


@dataclass(eq=False)
class Layer:
    """Boxes that run in a row: usually the product with some weights, and its activation."""

    boxes: list[Box]
    path: Path = ()
    weighted: bool = False
    leaves: list[Box] = field(default_factory=list)

    @property
    def id(self) -> str:
        return f"layer{self.boxes[0].node.serial}"


def layers_of(diagram: Diagram) -> list[Layer]:
    """Cuts the diagram wherever a result is about to meet weights, and where the loss begins."""
    results = [box for box in diagram.boxes if box.node.op is not None]
    weights = _weights(diagram.places)
    weighted = {box for box in results if _applies(weights, diagram.inlined[box.node])}
    ends = {x for box in weighted for x in box.sources if x.node not in weights}
    ends |= _before_loss(results, weighted)
    # A module with no modules inside it, such as Linear, is only a part of a layer.
    compound = {call for node in diagram.places for call in calls_around(node)[:-1]}

    def frames(box: Box) -> Path:
        return tuple(group for group in box.path if isinstance(group, Repeat) or group in compound)

    layers = []
    for path, run in groupby(results, frames):
        stretch: list[Box] = []
        for box in run:
            stretch.append(box)
            if box in ends:
                layers += [Layer(part, path) for part in _connected(stretch)]
                stretch = []
        layers += [Layer(part, path) for part in _connected(stretch)]
    for layer in layers:
        layer.weighted = not weighted.isdisjoint(layer.boxes)
        sources = {x for box in layer.boxes for x in box.sources if x.node.op is None}
        layer.leaves = sorted(sources, key=lambda box: box.node.serial)
    return layers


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
