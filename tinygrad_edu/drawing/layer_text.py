"""What is written on each block of the block diagram."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from tinygrad_edu import nn
from tinygrad_edu.drawing.boxes import Box
from tinygrad_edu.drawing.captions import Captions
from tinygrad_edu.drawing.layers import Layer
from tinygrad_edu.drawing.markup import wrapped
from tinygrad_edu.drawing.troubles import Trouble
from tinygrad_edu.graph import Node, Scope, by_serial

_WIDTH, _MOST_LINES, _MOST_LISTED, _MOST_ON_AN_ARROW = 24, 12, 6, 3


class Text(NamedTuple):
    """The lines of one block, from top to bottom."""

    earlier: list[str]
    data: list[str]
    parameters: list[str]
    title: list[str]
    forward: list[str]
    cache: list[str]
    backward: list[str]
    gradients: list[str]
    badges: list[Trouble]


class Writer:
    """Shares out a diagram's formulas and numbers among its layers."""

    def __init__(self, captions: Captions, layers: Sequence[Layer]) -> None:
        self._captions, self._diagram = captions, captions.diagram
        self._formulas, self._layers = captions.formulas, layers
        self.home = {box: layer for layer in layers for box in layer.boxes}
        first = layers[0].boxes[0]
        self.entries = [x for x in first.sources if not (x.node.op or x.is_parameter)]
        del self.entries[_MOST_ON_AN_ARROW:]

    def texts(self) -> list[Text]:
        return list(map(self._text, self._layers, self._titles()))

    def handed_to(self, layer: Layer) -> list[Node]:
        """What `layer` takes from the one just before: of a repeat, the last round's values."""
        place = self._layers.index(layer)
        before = set(self._layers[place - 1].boxes) if place else set()
        found: dict[Box, Node] = {}
        for box in layer.boxes:
            for x in [*self._diagram.operands[box.node], *self._diagram.operands[box.members[0]]]:
                if (source := self._diagram.box_of.get(x)) in before:
                    found.setdefault(source, x)
        return list(found.values())[:_MOST_ON_AN_ARROW]

    def finisher(self, node: Node) -> Layer:
        """The first layer to use a value is the last to add to its gradient, and shows the sum."""
        users = map(self._diagram.box_of.get, [*self._diagram.users.get(node, ()), node])
        return next((self.home[box] for box in users if box in self.home), self._layers[0])

    def _titles(self) -> Iterator[list[str]]:
        spread = Counter(x for layer in self._layers for x in set(map(layer.call_of, layer.boxes)))
        count = 0
        for layer in self._layers:
            last, first = layer.boxes[-1], count + 1
            if layer.weighted:
                count += max((len(x.members) for x in layer.leaves if x.is_parameter), default=1)
            calls = dict.fromkeys(
                x for x in map(layer.call_of, layer.boxes) if x and spread[x] == 1
            )
            if self._diagram.cost in last.members and not layer.weighted:
                yield [f"Cost: {self._captions.name(last)} {self._captions.shape(last)}"]
            elif layer.module:
                yield [layer.module.kind]
            elif calls:
                yield _capped(list(map(self._captions.group, calls)))
            elif layer.weighted:
                yield [f"Layer {count}" if first == count else f"Layers {first} … {count}"]
            else:
                yield [self._captions.name(last)]

    def _text(self, layer: Layer, title: list[str]) -> Text:
        captions, inside = self._captions, layer.inside

        def listed(boxes: Iterable[Box], remark: str = "") -> list[str]:
            lines = [f"{captions.name(x, '', inside)}  {captions.shape(x)}{remark}" for x in boxes]
            return _capped(lines)

        # These are nodes and not boxes, since in a repeat the input is from the round before.
        taken = self._taken_by([box.node for box in layer.boxes])
        arrows = set(map(self._diagram.box_of.get, self.handed_to(layer)))
        earlier = [x for x in taken if x.op and self._diagram.box_of.get(x) not in arrows]
        data = [x for x in layer.leaves if not x.is_parameter and x not in self.entries]
        owned = [x for x in layer.leaves if self.finisher(x.node) is layer]
        sizes = [captions.gradient(x, inside) for x in owned]
        forward, cache, backward = self._equations(layer)
        return Text(
            listed((Box(x, [x]) for x in earlier), ", from earlier"),
            listed(data),
            listed(x for x in layer.leaves if x.is_parameter),
            title,
            _fitted(forward),
            wrapped(f"↓ cache: {', '.join(cache)}", _WIDTH, 2) if cache else [],
            _fitted(backward),
            _capped([size for size in sizes if size]),
            captions.badges([*layer.boxes, *owned]),
        )

    def _equations(self, layer: Layer) -> tuple[list[str], list[str], list[str]]:
        """The forward lines, the names that they leave for the backward lines, and those lines.

        A built-in module that takes several equations, such as BatchNorm2d, is one line each way.
        """
        formulas = self._formulas
        forward: list[Node | str] = []
        backward: list[Node | str] = []
        used: set[Node] = set()
        for call, run in groupby(layer.boxes, layer.call_of):
            results = [box.node for box in run]
            if call and (layer.module or (len(results) > 1 and call.kind in nn.__all__)):
                inputs = [x for x in self._taken_by(results) if x.op or not x.requires_grad]
                there, back = self._call(call, inputs, results)
                forward.append(there)
                backward.append(back)
                used.update(inputs)
                continue
            forward += results
            for node in results:
                new = [x for x in self._diagram.operands[node] if x not in used]
                finished = [x for x in new if x.requires_grad and self.finisher(x) is layer]
                backward += sorted(finished, key=_order_in_course, reverse=True)
                used.update(new)
        lines = _written(backward[::-1], formulas.backward)
        known = used.union(box.node for box in layer.boxes)
        read = {x for line in lines for x in self._captions.mentioned(line, known)}
        cache = [formulas.name(x) for x in sorted(read, key=by_serial)]
        if len(lines) < len(backward) or any(isinstance(x, str) for x in backward):
            cache.append("…")
        return _written(forward, formulas.forward), cache, lines

    def _call(self, call: Scope, inputs: Sequence[Node], results: list[Node]) -> tuple[str, str]:
        """Such as A = norm(Z) and dZ ← norm ← dA."""
        name, within = self._formulas.name, set(results)
        outputs = [x for x in results if not within.issuperset(self._diagram.users.get(x, [None]))]
        attribute = self._formulas.module_path(call).rpartition(".")[2]
        called = attribute if attribute.isidentifier() else call.kind
        there = f"{', '.join(map(name, outputs))} = {called}({', '.join(map(name, inputs))})"
        given = ", ".join(f"d{name(x)}" for x in outputs)
        found = ", ".join(f"d{name(x)}" for x in inputs if x.requires_grad) or "parameters"
        return there, f"{found} ← {called} ← {given}"

    def _taken_by(self, results: Sequence[Node]) -> list[Node]:
        """What `results` are made from, other than each other."""
        operands = dict.fromkeys(x for node in results for x in self._diagram.operands[node])
        made = set(results)
        return [x for x in operands if x not in made]


def _order_in_course(x: Node) -> tuple[bool, int, int]:
    """dW, then db, then dA."""
    return x.op is not None, -math.prod(x.shape), x.serial


def _written(equations: Sequence[Node | str], formula: Callable[[Node], str]) -> list[str]:
    """No more equations than can be shown, since each takes some algebra."""
    return [x if isinstance(x, str) else formula(x) for x in equations[: _MOST_LINES + 1]]


def _fitted(equations: Iterable[str]) -> list[str]:
    lines = [line for equation in equations for line in wrapped(equation, _WIDTH)]
    return lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 1], "⋮"]


def _capped(items: list[str]) -> list[str]:
    if len(items) <= _MOST_LISTED:
        return items
    return [*items[: _MOST_LISTED - 1], f"and {len(items) - _MOST_LISTED + 1} more"]
