"""The graph as cards: each has a value's formula above and its gradient's formula below."""

import math
from collections import Counter

from tinygrad_edu.drawing import palette
from tinygrad_edu.drawing.boxes import Box, Link
from tinygrad_edu.drawing.canvas import Canvas, Sheet, Spot
from tinygrad_edu.drawing.captions import Captions
from tinygrad_edu.drawing.limits import check_boxes, check_edges
from tinygrad_edu.drawing.markup import badge, cell, panel, span, stacked, table, wrapped

_WIDTH = 20  # characters; a slide has more height to spare than width
_MOST_COLUMNS = 9  # a longer graph runs down the page


def draw_cards(captions: Captions, symbols: bool) -> Sheet:
    """A card for each box. With `symbols`, each op is also a circle in front of its result."""
    boxes = captions.diagram.boxes
    check_boxes(len(boxes))
    column = _columns(boxes)
    check_edges(sum(abs(column[x] - column[box]) for box in boxes for x in box.sources))
    canvas = Canvas(
        captions,
        rankdir="LR" if max(column.values()) < _MOST_COLUMNS else "TB",
        ranksep=0.42,
        nodesep=0.42,
    )
    spots = {box: Spot([box.id], [f"{box.id}-back"]) for box in boxes}
    uses = Counter(source for box in boxes for source in box.sources)
    for box in boxes:
        canvas.node(box.id, _card(captions, box), box.path)
        entry = box.id
        if symbols and box.node.op is not None:
            entry = f"{box.id}-op"
            _circle(canvas, entry, captions.formulas.symbol(box.node), box)
            spots[box].forward += [entry, f"{entry}-out"]

        # The results form a straight spine, and up to two leaves sit beside each.
        own = [x for x in box.sources if not x.sources and uses[x] == 1 and x.path == box.path]
        own = sorted((x for x in own if x.node.op is None), key=_precedence)
        beside = [] if symbols else own[: min(2, len(box.sources) - 1)]
        # Reversing one edge puts its leaf opposite. Graphviz swaps the sides inside a cluster.
        turned = beside[not box.path] if len(beside) == 2 else None
        if beside:
            canvas.align([box.id, *(x.id for x in beside)], box.path)
        for source, link in box.sources.items():
            id = f"{source.id}-{box.id}"
            weight = 8 if source.node.op else 1
            if link.carried:
                label = f"<{span(' next round ', palette.FAINT, 12)}>"
                canvas.edge(source.id, entry, id=id, label=label, style="dashed", constraint="no")
            elif source is turned:
                canvas.edge(entry, source.id, id=id, **_lanes(link, turned=True))
            else:
                canvas.edge(source.id, entry, id=id, weight=weight, **_lanes(link))
            spots[box].forward.append(id)
            spots[source].backward += [id] * link.gradient
    return Sheet(canvas.finish(), spots)


def _columns(boxes: list[Box]) -> dict[Box, int]:
    """How far each box is from the cost, by the longest way."""
    column = dict.fromkeys(boxes, 0)
    for box in reversed(boxes):
        for source, link in box.sources.items():
            if not link.carried:
                column[source] = max(column[source], column[box] + 1)
    return column


def _lanes(link: Link, turned: bool = False) -> dict[str, object]:
    """One edge in two colours: the value goes one way and its gradient the other."""
    if not link.gradient:
        return {"dir": "back" if turned else "forward"}
    return {
        "dir": "both",
        "color": f"{palette.BACKWARD}:{palette.INK}"
        if turned
        else f"{palette.INK}:{palette.BACKWARD}",
    }


def _precedence(leaf: Box) -> tuple[bool, int]:
    """Weights, then biases, then data."""
    return not leaf.is_parameter, -math.prod(leaf.node.shape)


def _circle(canvas: Canvas, id: str, symbol: str, box: Box) -> None:
    shape = {"shape": "circle", "fixedsize": "shape"} if len(symbol) < 3 else {"shape": "box"}
    look = {"style": "rounded", "margin": 0.06, "color": palette.INK, "width": 0.4, "height": 0.4}
    canvas.node(id, span(symbol, size=17, bold=True), box.path, **shape, **look)
    canvas.edge(id, box.id, id=f"{id}-out", weight=8, **_lanes(Link(gradient=True)))


def _card(captions: Captions, box: Box) -> str:
    paper, ink = palette.KINDS[captions.kind(box.node)]
    title = cell(span(captions.name(box), ink, 16, bold=True), align="left")
    shape = cell(span(" " + captions.shape(box), ink), align="right")
    rows = [cell(table([title + shape], cellpadding=3))]
    if forward := wrapped(captions.formulas.forward(box.node), _WIDTH):
        rows.append(cell(panel(stacked(map(span, forward)), palette.PAPER)))

    formula, size = captions.formulas.backward(box.node), captions.gradient(box)
    backward = [
        span(line, palette.BACKWARD_INK) for line in wrapped(formula, _WIDTH) if formula != size
    ]
    backward += [span(size, palette.BACKWARD_INK, bold=True)] if size else []
    if backward:
        rows.append(cell(panel(stacked(backward), palette.BACKWARD_PAPER), id=f"{box.id}-back"))
    rows += [badge(*trouble) for trouble in captions.badges([box])]
    return table(rows, bgcolor=paper, style="rounded", cellspacing=3)
