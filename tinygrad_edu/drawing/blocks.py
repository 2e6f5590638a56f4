"""The block diagram: a block a layer, A forward, dA back, the cache between, dW and db out."""

from collections.abc import Sequence
from itertools import pairwise

from tinygrad_edu.drawing import palette
from tinygrad_edu.drawing.boxes import Box
from tinygrad_edu.drawing.canvas import Canvas, Sheet, Spot
from tinygrad_edu.drawing.captions import Captions
from tinygrad_edu.drawing.layer_text import Text, Writer
from tinygrad_edu.drawing.layers import Layer, layers_of
from tinygrad_edu.drawing.limits import check_boxes
from tinygrad_edu.drawing.markup import (
    LINE_HEIGHT,
    PADDING,
    badge,
    cell,
    panel,
    span,
    stacked,
    table,
)
from tinygrad_edu.graph import Node


def draw_blocks(captions: Captions) -> Sheet:
    """The layers side by side, with the forward pass along the top and the backward pass below."""
    layers = layers_of(captions.diagram)
    check_boxes(len(layers))
    writer = Writer(captions, layers)
    canvas = Canvas(captions, ranksep=0.3, nodesep=0.3)
    spots = {box: _spot(box, writer) for box in captions.diagram.boxes}
    for box in writer.entries:
        canvas.node(box.id, panel(_label(captions, box), palette.KINDS["input"].paper))
        canvas.edge(box.id, f"{layers[0].id}:forward:w")

    texts = writer.texts()
    for layer, text in zip(layers, texts, strict=True):
        colours = palette.KINDS[captions.kind(layer.boxes[-1].node)]
        canvas.node(layer.id, _Block(layer.id, text, texts).label(colours), layer.path)
    for maker, user in pairwise(layers):
        values = writer.handed_to(user)
        _connect(canvas, captions, maker, user, values)
        for x in values:
            spots[captions.diagram.box_of[x]].forward.append(f"{user.id}-forward-arrow")
            spots[captions.diagram.box_of[x]].backward.append(f"{user.id}-backward-arrow")
    return Sheet(canvas.finish(), spots)


def _spot(box: Box, writer: Writer) -> Spot:
    finisher = writer.finisher(box.node).id
    if box in writer.home:
        return Spot([f"{writer.home[box].id}-forward"], [f"{finisher}-backward"])
    forward = box.id if box in writer.entries else f"{finisher}-in"
    return Spot([forward], [f"{finisher}-backward", f"{finisher}-out"])


def _label(captions: Captions, box: Box) -> list[str]:
    name, shape = captions.name(box), captions.shape(box)
    return stacked(
        [span(name, palette.INK, 16, bold=True), span(f" {shape} ", palette.FAINT, 12)], "center"
    )


def _connect(
    canvas: Canvas, captions: Captions, maker: Layer, user: Layer, values: Sequence[Node]
) -> None:
    """A going forward and dA coming back. Unseen edges still hold the blocks in a row."""
    forward = [row for x in values for row in _label(captions, Box(x, [x]))]
    names = [f"d{captions.formulas.name(x)}" for x in values]
    backward = stacked(
        (span(name, palette.BACKWARD_INK, 16, bold=True) for name in names), "center"
    )
    for part, rows, look in [
        ("forward", forward, {}),
        ("backward", backward, {"dir": "back", "color": palette.BACKWARD}),
    ]:
        look = {**look, "label": f"<{table(rows)}>"} if values else {"style": "invis"}
        ends = f"{maker.id}:{part}:e", f"{user.id}:{part}:w"
        canvas.edge(*ends, id=f"{user.id}-{part}-arrow", **look)


class _Block:
    """One layer's table. Each part is as tall as in the `others`, so that arrows run straight."""

    def __init__(self, id: str, text: Text, others: Sequence[Text]) -> None:
        self._id, self._text, self._others = id, text, others

    def label(self, colours: palette.Colours) -> str:
        title = self._padded("title", colours.ink, "center", 15, bold=True)
        forward = cell(panel(self._padded("forward", palette.INK), palette.PAPER))
        backward = cell(
            panel(self._padded("backward", palette.BACKWARD_INK), palette.BACKWARD_PAPER)
        )
        rows = [
            self._chips("in", palette.INK, earlier="result", data="input", parameters="parameter"),
            self._frame("forward", [cell(table(title), cellpadding=3), forward], colours.paper),
            cell(table(self._padded("cache", palette.FAINT, "center")), cellpadding=6),
            self._frame("backward", [backward], palette.BACKWARD_FRAME),
            self._chips("out", palette.BACKWARD, gradients="parameter"),
        ]
        return table(rows + [badge(*trouble) for trouble in self._text.badges])

    def _padded(
        self, part: str, ink: str, align: str = "left", size: int = 14, bold: bool = False
    ) -> list[str]:
        lines = getattr(self._text, part)
        blanks = [""] * (max(len(getattr(x, part)) for x in self._others) - len(lines))
        return stacked((span(line, ink, size, bold) for line in lines + blanks), align)

    def _frame(self, part: str, rows: list[str], colour: str) -> str:
        content = table(rows, bgcolor=colour, style="rounded", cellspacing=3)
        return cell(content, id=f"{self._id}-{part}", port=part)

    def _chips(self, way: str, ink: str, **kinds: str) -> str:
        """What goes "in" at the top or comes "out" at the bottom, on a patch for each kind."""

        def height(text: Text) -> int:
            counts = [len(getattr(text, part)) for part in kinds]
            return sum(count * LINE_HEIGHT + 2 * PADDING for count in counts if count)

        chips = [
            cell(
                panel(
                    stacked(map(span, getattr(self._text, part)), "center"),
                    palette.KINDS[kind].paper,
                )
            )
            for part, kind in kinds.items()
            if getattr(self._text, part)
        ]
        spare = cell("", height=max(map(height, self._others)) - height(self._text) + 1)
        arrow = cell(span("↓" if chips else "", ink, 18, bold=True), height=26)
        rows = [spare, *chips, arrow] if way == "in" else [arrow, *chips, spare]
        return cell(table(rows), id=f"{self._id}-{way}")
