"""The block diagram: a block a layer, A forward, dA back, the cache between, dW and db out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tinygrad_edu.drawing.boxes import Box
from tinygrad_edu.drawing.canvas import Canvas, Sheet, Spot
from tinygrad_edu.drawing.captions import Captions, badge
from tinygrad_edu.drawing.layers import Layer, layers_of
from tinygrad_edu.drawing.limits import check_layout
from tinygrad_edu.drawing.markup import (
    BACKWARD,
    BACKWARD_FRAME,
    BACKWARD_INK,
    BACKWARD_PAPER,
    FAINT,
    INK,
    KINDS,
    PAPER,
    cell,
    rounded,
    span,
    stacked,
    table,
    wrapped,
)
from tinygrad_edu.graph import Node

_WIDTH, _MOST_LINES, _LINE_HEIGHT = 26, 12, 15


class _Text(NamedTuple):
    """The lines of one block, from top to bottom."""

    data: list[str]
    parameters: list[str]
    forward: list[str]
    cache: list[str]
    backward: list[str]
    gradients: list[str]


def draw_blocks(captions: Captions) -> Sheet:
    """The layers side by side, with the forward pass along the top and the backward pass below."""
    return _Blocks(captions).sheet()


class _Blocks:
    def __init__(self, captions: Captions) -> None:
        self.captions, self.diagram = captions, captions.diagram
        self.layers = layers_of(self.diagram)
        self.home = {box: layer for layer in self.layers for box in layer.boxes}
        check_layout({x: {self.home[box] for box in self._incoming(x)} for x in self.layers})
        self.entries = [x for x in self.layers[0].leaves if not x.is_parameter]

    def sheet(self) -> Sheet:
        canvas = Canvas(self.captions, ranksep=0.2, nodesep=0.3)
        spots = {box: self._spot(box) for box in self.diagram.boxes}
        for box in self.entries:
            canvas.node(box.id, rounded(self._label(box), KINDS["input"].paper))
            canvas.edge(box.id, f"{self.layers[0].id}:forward:w")

        texts = [self._text(layer) for layer in self.layers]
        for layer, title, text in zip(self.layers, self._titles(), texts, strict=True):
            canvas.node(layer.id, self._block(layer, title, text, texts), layer.path)
            for box in self._incoming(layer):
                self._connect(canvas, box, layer, spots[box])
        return Sheet(canvas.finish(), spots)

    def _incoming(self, layer: Layer) -> list[Box]:
        """The results that `layer` takes from earlier ones."""
        links = [pair for box in layer.boxes for pair in box.sources.items()]
        found = [x for x, link in links if not link.carried and self.home.get(x, layer) != layer]
        return [*dict.fromkeys(found)]

    def _finisher(self, node: Node) -> Layer:
        """The first layer to use a value is the last to add to its gradient, and shows the sum."""
        users = (
            self.diagram.box_of.get(user) for user in (*self.diagram.users.get(node, ()), node)
        )
        return next((self.home[box] for box in users if box in self.home), self.layers[0])

    def _spot(self, box: Box) -> Spot:
        finisher = self._finisher(box.node).id
        if box in self.home:
            return Spot([f"{self.home[box].id}-forward"], [f"{finisher}-backward"])
        forward = box.id if box in self.entries else f"{finisher}-in"
        return Spot([forward], [f"{finisher}-backward", f"{finisher}-out"])

    def _titles(self) -> Iterator[str]:
        count = 0
        for layer in self.layers:
            calls = [call for box in layer.boxes for call in box.path[len(layer.path) :]]
            first = count + 1
            if layer.weighted:
                count += max(len(box.members) for box in layer.boxes)
            if calls:
                yield " → ".join(map(self.captions.group, dict.fromkeys(calls)))
            elif not layer.weighted:
                last = layer.boxes[-1]
                yield "Cost" if last.node is self.diagram.cost else self.captions.name(last)
            elif first == count:
                yield f"Layer {count}"
            else:
                shared = all(len(box.members) == 1 for box in layer.leaves if box.is_parameter)
                yield f"Steps 1 … {count - first + 1}" if shared else f"Layers {first} … {count}"
                count = first if shared else count

    def _text(self, layer: Layer) -> _Text:
        captions, diagram, formulas = self.captions, self.diagram, self.captions.formulas
        results = [box.node for box in layer.boxes]
        # These are nodes and not boxes, since in a repeat the input is from the round before.
        operands = [
            x
            for node in reversed(results)
            for x in sorted(diagram.operands[node], key=lambda x: x.op is not None)
        ]
        finished = [x for x in reversed(operands) if self._finisher(x) is layer]
        backward = [
            text for x in [*dict.fromkeys(finished)][::-1] if (text := formulas.backward(x))
        ]
        known = sorted({*operands, *results}, key=lambda x: x.serial)
        read = {x for text in backward for x in captions.mentioned(text, known)}
        cache = ", ".join(formulas.name(x) for x in known if x in read)

        def listed(boxes: Sequence[Box]) -> list[str]:
            return _capped([f"{captions.name(x)}  {captions.shape(x)}" for x in boxes])

        parameters = [x for x in layer.leaves if x.is_parameter]
        return _Text(
            listed([x for x in layer.leaves if not x.is_parameter and x not in self.entries]),
            listed(parameters),
            _capped([line for x in results for line in wrapped(formulas.forward(x), _WIDTH)]),
            wrapped(cache and f"↓ cache: {cache}", _WIDTH, 2),
            _capped([line for text in backward for line in wrapped(text, _WIDTH)]),
            _capped([self._size(x) for x in parameters if self._finisher(x.node) is layer]),
        )

    def _size(self, box: Box) -> str:
        name, size = self.captions.name(box, "d"), self.captions.gradient(box)
        return f"{name}  {size}" if len(box.members) > 1 else size or name

    def _block(self, layer: Layer, title: str, text: _Text, texts: Sequence[_Text]) -> str:
        def height(*parts: str) -> int:
            """Each part is as tall in every block, so that the arrows between run straight."""
            return max(sum(len(getattr(x, p)) for p in parts) for x in texts) * _LINE_HEIGHT + 14

        def chips(id: str, valign: str, **kinds: str) -> str:
            rows = [
                cell(rounded(stacked(span(x, size=13) for x in lines), KINDS[kind].paper))
                for part, kind in kinds.items()
                if (lines := getattr(text, part))
            ]
            content = table(rows) if rows else ""
            return cell(content, id=f"{layer.id}-{id}", height=height(*kinds), valign=valign)

        def arrow(shown: list[str], colour: str) -> str:
            return cell(span("↓" if shown else "", colour, 18, bold=True), height=24)

        def panel(part: str, ink: str, paper: str) -> str:
            lines = stacked(span(line, ink) for line in getattr(text, part))
            return cell(
                lines, port=part, bgcolor=paper, align="left", cellpadding=5, height=height(part)
            )

        paper, ink = KINDS[self.captions.kind(layer.boxes[-1].node)]
        heading = cell(span(title, ink, 15, bold=True), cellpadding=3, height=26)
        forward = table([heading, panel("forward", INK, PAPER)])
        backward = table([panel("backward", BACKWARD_INK, BACKWARD_PAPER)])
        owned = [x for x in layer.leaves if self._finisher(x.node) is layer]
        rows = [
            chips("in", "bottom", data="input", parameters="parameter"),
            arrow(text.data + text.parameters, INK),
            cell(rounded(forward, paper), id=f"{layer.id}-forward"),
            cell(stacked(span(x, FAINT) for x in text.cache), height=height("cache") + 8),
            cell(rounded(backward, BACKWARD_FRAME), id=f"{layer.id}-backward"),
            arrow(text.gradients, BACKWARD),
            chips("out", "top", gradients="parameter"),
        ]
        return table([*rows, *map(badge, self.captions.troubles([*layer.boxes, *owned]))])

    def _label(self, box: Box) -> str:
        name, shape = self.captions.name(box), self.captions.shape(box)
        return f"{span(name, INK, 16, bold=True)}<br/>{span(shape, FAINT, 12)}"

    def _connect(self, canvas: Canvas, box: Box, user: Layer, spot: Spot) -> None:
        """A going forward and dA coming back."""
        operands = [x for later in user.boxes for x in self.diagram.operands[later.members[0]]]
        nodes = [x for x in dict.fromkeys(operands) if self.diagram.box_of.get(x) is box]
        passed = Box(nodes[0], nodes) if nodes else box  # of a repeat, usually its last round
        maker, id = self.home[box].id, f"{box.id}-{user.id}"
        label = self._label(passed)
        canvas.edge(f"{maker}:forward:e", f"{user.id}:forward:w", id=id, label=f"<{label}>")
        label = span(self.captions.name(passed, "d"), BACKWARD_INK, 16, bold=True)
        back = {"id": f"{id}-back", "label": f"<{label}>", "dir": "back", "color": BACKWARD}
        canvas.edge(f"{maker}:backward:e", f"{user.id}:backward:w", **back)
        spot.forward.append(id)
        spot.backward.append(f"{id}-back")


def _capped(lines: list[str]) -> list[str]:
    if len(lines) <= _MOST_LINES:
        return lines
    return [*lines[: _MOST_LINES - 1], f"… {len(lines) - _MOST_LINES + 1} more lines"]
