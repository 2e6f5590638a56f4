"""Writing DOT: nodes in nested groups, edges, and the legend."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from tinygrad_edu.drawing import palette
from tinygrad_edu.drawing.boxes import Box, Path
from tinygrad_edu.drawing.captions import Captions
from tinygrad_edu.drawing.markup import FONT, FONT_SIZE, cell, span, stacked, table
from tinygrad_edu.drawing.repeats import Repeat


@dataclass
class Spot:
    """The ids of what shows a box's value and its gradient. The main element comes first."""

    forward: list[str]
    backward: list[str]


class Sheet(NamedTuple):
    """A finished picture: its DOT, and where each box is in it."""

    source: str
    spots: dict[Box, Spot]


class Canvas:
    """A picture in the making: labelled nodes inside nested groups, edges, and a legend."""

    def __init__(self, captions: Captions, **attributes: object) -> None:
        import graphviz

        self._captions = captions
        font = {"fontname": FONT, "fontsize": str(FONT_SIZE), "fontcolor": palette.INK}
        # The limits bound Graphviz's search for fewer crossings and straighter edges.
        graph = {"rankdir": "LR", "pad": 0.15, "margin": 0, "nslimit": 20, **attributes}
        self._dot = graphviz.Digraph(
            graph_attr=font | _strings(graph),
            node_attr=font | {"shape": "plain"},
            edge_attr=font | {"color": palette.INK, "penwidth": "1.4", "arrowsize": "0.75"},
        )
        self._clusters: dict[Path, Any] = {(): self._dot}

    def node(self, id: str, label: str, path: Path = (), **attributes: object) -> None:
        self._cluster(path).node(id, f"<{label}>", id=id, **_strings(attributes))

    def edge(self, tail: str, head: str, **attributes: object) -> None:
        self._dot.edge(tail, head, **_strings(attributes))

    def align(self, ids: list[str], path: Path) -> None:
        """Puts nodes at the same distance along the flow."""
        with self._cluster(path).subgraph(graph_attr={"rank": "same"}) as rank:
            for id in ids:
                rank.node(id)

    def finish(self) -> str:
        """The DOT source, with its legend."""
        for path in reversed(self._clusters):  # a cluster is copied into its parent, so inner first
            if path:
                self._clusters[path[:-1]].subgraph(self._clusters[path])
        self._dot.attr(label=f"<{self._legend()}>", labelloc="b", labeljust="l")
        return str(self._dot.source)

    def _cluster(self, path: Path) -> Any:
        if path not in self._clusters:
            self._cluster(path[:-1])
            title = self._captions.group(path[-1])
            if isinstance(path[-1], Repeat):
                label = span(title, size=22, bold=True) + span(
                    "   formulas of round 2", palette.FAINT, 12
                )
                style = {"style": "rounded,dashed", "pencolor": palette.INK, "labeljust": "r"}
            else:
                label = span(title, palette.FAINT, bold=True)
                style = {"style": "rounded,filled", "pencolor": "#c5ccd6", "labeljust": "l"}
            self._clusters[path] = type(self._dot)(
                f"cluster_{len(self._clusters)}",
                graph_attr=style
                | {"label": f"<{label}>", "labelloc": "t", "margin": "9"}
                | {"fillcolor": "#f5f7fa" if len(path) % 2 else "#ffffff"},
            )
        return self._clusters[path]

    def _legend(self) -> str:
        kinds = {self._captions.kind(box.node) for box in self._captions.diagram.boxes}
        cells = [
            cell(span(kind, ink), bgcolor=paper, style="rounded", cellpadding=5)
            for kind, (paper, ink) in palette.KINDS.items()
            if kind in kinds
        ]
        cost = self._captions.diagram.cost
        name = self._captions.formulas.name(cost)
        name = name if cost.shape.count(1) == len(cost.shape) else f"sum({name})"
        cells.append(cell(span("  → forward")))
        cells.append(cell(span(f"  ← backward: dx stands for ∂{name}/∂x", palette.BACKWARD_INK)))
        rows = [cell(table(["".join(cells)], cellspacing=4), align="left")]
        rows += stacked(span(f" {note}", palette.FAINT) for note in self._captions.notes())
        return table(rows)


def _strings(attributes: dict[str, object]) -> dict[str, str]:
    return {key: str(value) for key, value in attributes.items()}
