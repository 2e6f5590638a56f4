"""The block diagram: a block a layer, A forward, dA back, the cache between, dW and db out."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from tinygrad_edu.drawing.boxes import Box
from tinygrad_edu.drawing.canvas import Canvas, Sheet, Spot
from tinygrad_edu.drawing.captions import Captions, badge
from tinygrad_edu.drawing.layers import Layer, layers_of
from tinygrad_edu.drawing.limits import check_boxes
from tinygrad_edu.drawing.markup import (
    BACKWARD,
    BACKWARD_FRAME,
    BACKWARD_INK,
    BACKWARD_PAPER,
    FAINT,
    INK,
    KINDS,
    LINE_HEIGHT,
    PADDING,
    PAPER,
    cell,
    panel,
    span,
    stacked,
    table,
    wrapped,
)
from tinygrad_edu.graph import Node, Scope

_WIDTH, _MOST_LINES, _MOST_ON_AN_ARROW = 24, 12, 3


class _Text(NamedTuple):
    """The lines of one block, from top to bottom."""

    earlier: list[str]
    data: list[str]
    parameters: list[str]
    title: list[str]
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
        check_boxes(len(self.layers))
        first = self.layers[0].boxes[0]
        self.entries = [x for x in first.sources if not (x.node.op or x.is_parameter)]

    def sheet(self) -> Sheet:
        canvas = Canvas(self.captions, ranksep=0.3, nodesep=0.3)
        spots = {box: self._spot(box) for box in self.diagram.boxes}
        for box in self.entries:
            canvas.node(box.id, panel(self._label(box), KINDS["input"].paper))
            canvas.edge(box.id, f"{self.layers[0].id}:forward:w")

        texts = list(map(self._text, self.layers, self._titles()))
        for layer, text in zip(self.layers, texts, strict=True):
            canvas.node(layer.id, self._block(layer, text, texts), layer.path)
        for maker, user in pairwise(self.layers):
            self._connect(canvas, maker, user, spots)
        return Sheet(canvas.finish(), spots)

    def _handed_to(self, layer: Layer) -> list[Node]:
        """What `layer` takes from the one just before: of a repeat, the last round's values."""
        before = self.layers[self.layers.index(layer) - 1] if layer is not self.layers[0] else None
        found: dict[Box, Node] = {}
        for box in layer.boxes:
            for x in (x for use in (box.node, box.members[0]) for x in self.diagram.operands[use]):
                source = self.diagram.box_of.get(x)
                if source in self.home and self.home[source] is before:
                    found.setdefault(source, x)
        return list(found.values())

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
                count += max((len(x.members) for x in layer.leaves if x.is_parameter), default=1)
            if calls:
                yield " → ".join(map(self.captions.group, dict.fromkeys(calls)))
            elif layer.path and isinstance(layer.path[-1], Scope):
                yield layer.path[-1].kind
            elif not layer.weighted:
                last = layer.boxes[-1]
                yield "Cost" if self.diagram.cost in last.members else self.captions.name(last)
            else:
                yield f"Layer {count}" if first == count else f"Layers {first} … {count}"

    def _text(self, layer: Layer, title: str) -> _Text:
        captions, diagram, formulas = self.captions, self.diagram, self.captions.formulas
        results = [box.node for box in layer.boxes]
        # These are nodes and not boxes, since in a repeat the input is from the round before.
        operands = [
            x
            for node in reversed(results)
            for x in sorted(
                diagram.operands[node], key=lambda x: (x.op is not None, -math.prod(x.shape))
            )
        ]
        finished = [x for x in reversed(operands) if self._finisher(x) is layer]
        backward = _capped(map(formulas.backward, reversed(dict.fromkeys(finished))), _WIDTH)
        known = sorted({*operands, *results}, key=lambda x: x.serial)
        read = set(captions.mentioned(" ".join(backward), known))
        cache = ", ".join(formulas.name(x) for x in known if x in read)

        def listed(boxes: Sequence[Box]) -> list[str]:
            return _capped([f"{captions.name(x)}  {captions.shape(x)}" for x in boxes])

        parameters = [x for x in layer.leaves if x.is_parameter]
        arrows = {diagram.box_of[x] for x in self._handed_to(layer)[:_MOST_ON_AN_ARROW]}
        earlier = [
            x for x in known if x.op and x not in results and diagram.box_of.get(x) not in arrows
        ]
        return _Text(
            _capped([f"{line}, from earlier" for line in listed([Box(x, [x]) for x in earlier])]),
            listed([x for x in layer.leaves if not x.is_parameter and x not in self.entries]),
            listed(parameters),
            [line.strip() for line in wrapped(title, _WIDTH, 3)],
            _capped(map(formulas.forward, results), _WIDTH),
            wrapped(cache and f"↓ cache: {cache}", _WIDTH, 2),
            backward,
            _capped([self._size(x) for x in parameters if self._finisher(x.node) is layer]),
        )

    def _size(self, box: Box) -> str:
        name, size = self.captions.name(box, "d"), self.captions.gradient(box)
        return size if name in size else f"{name}  {size}"

    def _block(self, layer: Layer, text: _Text, texts: Sequence[_Text]) -> str:
        def height(*parts: str) -> int:
            """Each part is as tall in every block, so that the arrows between run straight."""
            return max(_height(x, parts) for x in texts) + 1

        def written(part: str, ink: str, paper: str) -> str:
            lines = getattr(text, part)
            blanks = [""] * (max(len(getattr(x, part)) for x in texts) - len(lines))
            return cell(panel(stacked(span(line, ink) for line in lines + blanks), paper))

        def chips(id: str, **kinds: str) -> str:
            rows = [
                cell(panel(stacked(map(span, lines), "center"), KINDS[kind].paper))
                for part, kind in kinds.items()
                if (lines := getattr(text, part))
            ]
            spare = [cell("", height=height(*kinds) - _height(text, kinds))]
            rows = spare + rows if id == "in" else rows + spare
            return cell(table(rows), id=f"{layer.id}-{id}")

        def arrow(shown: list[str], colour: str) -> str:
            return cell(span("↓" if shown else "", colour, 18, bold=True), height=26)

        def frame(part: str, rows: list[str], colour: str) -> str:
            content = table(rows, bgcolor=colour, style="rounded", cellspacing=3)
            return cell(content, id=f"{layer.id}-{part}", port=part)

        paper, ink = KINDS[self.captions.kind(layer.boxes[-1].node)]
        title = stacked((span(line, ink, 15, bold=True) for line in text.title), "center")
        heading = cell(table(title), height=height("title"))
        cache = stacked((span(line, FAINT) for line in text.cache), "center")
        owned = [x for x in layer.leaves if self._finisher(x.node) is layer]
        rows = [
            chips("in", earlier="result", data="input", parameters="parameter"),
            arrow(text.earlier + text.data + text.parameters, INK),
            frame("forward", [heading, written("forward", INK, PAPER)], paper),
            cell(table(cache), height=height("cache") + 10),
            frame("backward", [written("backward", BACKWARD_INK, BACKWARD_PAPER)], BACKWARD_FRAME),
            arrow(text.gradients, BACKWARD),
            chips("out", gradients="parameter"),
        ]
        return table([*rows, *map(badge, self.captions.troubles([*layer.boxes, *owned]))])

    def _label(self, box: Box) -> list[str]:
        name, shape = self.captions.name(box), self.captions.shape(box)
        return stacked([span(name, INK, 16, bold=True), span(shape, FAINT, 12)], "center")

    def _connect(self, canvas: Canvas, maker: Layer, user: Layer, spots: dict[Box, Spot]) -> None:
        """A going forward and dA coming back. Unseen edges still hold the blocks in a row."""
        values = self._handed_to(user)[:_MOST_ON_AN_ARROW]
        names = [f"d{self.captions.formulas.name(x)}" for x in values]
        gradients = stacked((span(name, BACKWARD_INK, 16, bold=True) for name in names), "center")
        for part, rows, look in [
            ("forward", [row for x in values for row in self._label(Box(x, [x]))], {}),
            ("backward", gradients, {"dir": "back", "color": BACKWARD}),
        ]:
            id = f"{user.id}-{part}-arrow"
            look = {**look, "id": id, "label": f"<{table(rows)}>"} if rows else {"style": "invis"}
            canvas.edge(f"{maker.id}:{part}:e", f"{user.id}:{part}:w", **look)
            for x in values if rows else ():
                getattr(spots[self.diagram.box_of[x]], part).append(id)


def _height(text: _Text, parts: Iterable[str]) -> int:
    counts = [len(getattr(text, part)) for part in parts]
    return sum(count * LINE_HEIGHT + 2 * PADDING for count in counts if count)


def _capped(texts: Iterable[str], width: int = 1000) -> list[str]:
    """The first lines of `texts`. It reads no further, since each formula takes some algebra."""
    lines = list(islice((x for text in texts for x in wrapped(text, width)), _MOST_LINES + 1))
    return lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 1], "⋮"]
