"""The graph as cards: each has a value's formula above and its gradient's formula below."""

from tinygrad_edu.drawing.boxes import Box, Link
from tinygrad_edu.drawing.canvas import Canvas, Sheet, Spot
from tinygrad_edu.drawing.captions import Captions, badge
from tinygrad_edu.drawing.limits import check_layout
from tinygrad_edu.drawing.markup import (
    BACKWARD,
    BACKWARD_INK,
    BACKWARD_PAPER,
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

_WIDTH = 22  # characters; a slide has more height to spare than width


def draw_cards(captions: Captions, symbols: bool) -> Sheet:
    """A card for each box. With `symbols`, each op is also a circle in front of its result."""
    boxes = captions.diagram.boxes
    check_layout({box: [x for x, link in box.sources.items() if not link.carried] for box in boxes})
    canvas = Canvas(captions, ranksep=0.22 if symbols else 0.36, nodesep=0.2)
    spots = {box: Spot([box.id], [f"{box.id}-back"]) for box in boxes}
    for box in boxes:
        canvas.node(box.id, _card(captions, box), box.path)
        entry = box.id
        if symbols and box.node.op is not None:
            entry = f"{box.id}-op"
            symbol = captions.formulas.symbol(box.node)
            shape = {"shape": "circle", "fixedsize": "shape"} if len(symbol) < 3 else {}
            look = {"shape": "box", "style": "rounded", "margin": 0.06, "color": INK} | shape
            canvas.node(entry, span(symbol, size=16), box.path, width=0.4, height=0.4, **look)
            canvas.edge(entry, box.id, id=f"{entry}-out", weight=8, **_lanes(Link(True, False)))
            spots[box].forward += [entry, f"{entry}-out"]
        for source, link in box.sources.items():
            id = f"{source.id}-{box.id}"
            # The results form the straight spine of the picture, and the leaves sit around it.
            canvas.edge(source.id, entry, id=id, weight=8 if source.node.op else 1, **_lanes(link))
            spots[box].forward.append(id)
            spots[source].backward += [id] * link.gradient
    return Sheet(canvas.finish(), spots)


def _lanes(link: Link) -> dict[str, object]:
    """One edge in two colours: the value goes one way and its gradient the other."""
    lanes = {"dir": "both", "color": f"{INK}:{BACKWARD}"} if link.gradient else {}
    return {**lanes, **({"constraint": "false", "style": "dashed"} if link.carried else {})}


def _card(captions: Captions, box: Box) -> str:
    paper, ink = KINDS[captions.kind(box.node)]
    title = cell(span(captions.name(box), ink, 16, bold=True), align="left")
    shape = cell(span(" " + captions.shape(box), ink, 13), align="right")
    rows = [cell(table([title + shape], cellpadding=2))]
    if forward := wrapped(captions.formulas.forward(box.node), _WIDTH):
        rows.append(cell(stacked(map(span, forward)), bgcolor=PAPER, align="left", cellpadding=4))

    formula, size = captions.formulas.backward(box.node), captions.gradient(box)
    backward = [span(line, BACKWARD_INK) for line in wrapped(formula, _WIDTH) if formula != size]
    backward += [span(size, BACKWARD_INK, 13, bold=True)] if size else []
    if backward:
        look = {"bgcolor": BACKWARD_PAPER, "align": "left", "cellpadding": 4}
        rows.append(cell(stacked(backward), id=f"{box.id}-back", **look))
    rows += map(badge, captions.troubles([box]))
    return rounded(table(rows), paper)
