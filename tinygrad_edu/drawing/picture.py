"""`draw`, and the picture that it returns."""

import os
from functools import cached_property
from pathlib import Path
from typing import Literal

from tinygrad_edu.drawing import repeats
from tinygrad_edu.drawing.blocks import draw_blocks
from tinygrad_edu.drawing.boxes import Box, Diagram
from tinygrad_edu.drawing.canvas import Sheet
from tinygrad_edu.drawing.captions import Captions
from tinygrad_edu.drawing.cards import draw_cards
from tinygrad_edu.drawing.limits import check_ops, check_values
from tinygrad_edu.drawing.rendering import dpi_for, render
from tinygrad_edu.drawing.stepper import page
from tinygrad_edu.equations import Formulas
from tinygrad_edu.program import all_nodes
from tinygrad_edu.tensor import Tensor

_FEW_OPS = 30


class Picture:
    """What `draw` returns. It shows by itself in Jupyter, and `source` is its DOT."""

    def __init__(self, sheet: Sheet, captions: Captions) -> None:
        self.source = sheet.source
        self._sheet, self._captions = sheet, captions

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an .svg, .png or .pdf file, or an .html page that steps through both passes."""
        path = Path(path)
        match path.suffix.lower():
            case ".svg":
                content = self._svg.encode()
            case ".png":
                content = render(self.source, "png", dpi=dpi_for(self._svg))
            case ".pdf":
                content = render(self.source, "pdf")
            case ".html":
                content = page(self._svg, self._sheet.spots, self._captions).encode()
            case _:
                raise ValueError(
                    f"Cannot tell a format from the name {path.name!r}. End it in .svg, .png, "
                    ".pdf or .html. The DOT text is in .source."
                )
        path.write_bytes(content)

    @cached_property
    def _svg(self) -> str:
        return render(self.source, "svg").decode()

    def _repr_svg_(self) -> str:
        return self._svg

    def __repr__(self) -> str:
        name = self._captions.formulas.name(self._captions.diagram.cost)
        return f'<picture of {name}: use .save("graph.svg") to see it>'


def draw(
    cost: Tensor,
    detail: Literal["ops", "equations", "layers"] | None = None,
    *,
    per_example: bool = True,
    fold: bool = True,
    around: Tensor | str | None = None,
    reach: int = 2,
) -> Picture:
    """A picture of the forward and backward passes of `cost`, before or after `backward()`.

    detail       a box for each of the "ops", "equations" or "layers". The default is
                 "equations", or "ops" for a small graph of single numbers.
    per_example  as in `explain`: where the cost is a mean over m examples, dZ is m times `Z.grad`
    fold         draws a loop once, marked with its count
    around       shows only what lies within `reach` boxes of this tensor or name, unfolded
    """
    if not isinstance(cost, Tensor):
        raise TypeError(
            f"draw needs a Tensor, not {type(cost).__name__}. Run the forward pass and draw its "
            "result, as in tg.draw(loss)."
        )
    if cost._node is None or not cost.requires_grad:
        raise ValueError(
            "This tensor depends on nothing with requires_grad=True, or was made under no_grad "
            "or from detached values, so it has no graph to draw."
        )
    if detail not in (None, "ops", "equations", "layers"):
        raise ValueError(f'detail must be "ops", "equations" or "layers", not {detail!r}.')
    nodes = all_nodes(cost._node)
    check_values(len(nodes))
    ops = [node for node in nodes if node.op is not None]
    scalars = not any(node.shape for node in nodes)
    detail = detail or ("ops" if scalars and len(ops) <= _FEW_OPS else "equations")
    places = repeats.folded(ops) if fold and around is None else repeats.unfolded(ops)
    if around is None:
        check_ops(len({place.twin for place in places.values()}))

    formulas = Formulas(cost, per_example)
    diagram = Diagram(formulas, places, every_op=detail == "ops")
    if around is not None:
        diagram.narrow(_find(around, diagram), reach)
    captions = Captions(diagram)
    if detail == "layers" and any(box.node.op for box in diagram.boxes):
        return Picture(draw_blocks(captions), captions)
    return Picture(draw_cards(captions, symbols=detail == "ops" and scalars), captions)


def _find(wanted: Tensor | str, diagram: Diagram) -> list[Box]:
    """The boxes that show a tensor, or that have a name."""
    if isinstance(wanted, Tensor):
        found = [x for x in diagram.boxes if wanted._node in (x.node, *diagram.inlined[x.node])]
    else:
        found = [x for x in diagram.boxes if diagram.formulas.name(x.node) == wanted]
    if not found:
        what = "that tensor" if isinstance(wanted, Tensor) else f"the name {wanted!r}"
        raise ValueError(
            f"around: no value in this graph has {what}. Pass a tensor that the cost was computed "
            "from, or a name as tg.explain prints it."
        )
    return found
