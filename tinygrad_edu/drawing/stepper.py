"""One offline page that steps through the forward pass and then the backward pass."""

import json
from collections.abc import Iterator, Mapping
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from tinygrad_edu.checking.slopes import norm
from tinygrad_edu.drawing.boxes import Box
from tinygrad_edu.drawing.canvas import Spot
from tinygrad_edu.drawing.captions import Captions
from tinygrad_edu.drawing.readings import number
from tinygrad_edu.equations.text import visible
from tinygrad_edu.graph import Node
from tinygrad_edu.op import Array

MOST_VALUES = 2000  # past this, only the first two and last two rounds of a repeat get steps
_ROWS, _COLUMNS, _MOST_OPERANDS = 5, 5, 6


def page(svg: str, spots: Mapping[Box, Spot], captions: Captions) -> str:
    """The HTML, with the picture and every step's equation and numbers inside it."""
    tiles = _Tiles(captions)
    steps = list(_steps(spots, captions, tiles))
    # With no "<" in the data, nothing in a name can end the script element that holds it.
    data = json.dumps({"steps": steps, "tiles": tiles.listed}).replace("<", "\\u003c")
    here = files(__package__)
    parts = {x: here.joinpath(f"stepper.{x}").read_text("utf-8") for x in ("html", "css", "js")}
    return Template(parts["html"]).substitute(parts, svg=svg[svg.index("<svg") :], data=data)


class _Tiles:
    """The numbers on the page: the corner of each array, stored once however often it is shown."""

    def __init__(self, captions: Captions) -> None:
        self._captions = captions
        self._places: dict[tuple[Node, bool], int] = {}
        self.listed: list[dict[str, Any]] = []

    def index(self, node: Node, gradient: bool = False) -> int:
        if (node, gradient) not in self._places:
            captions = self._captions
            array = (captions.readings.gradient if gradient else captions.readings.value)(node)
            self._places[node, gradient] = len(self.listed)
            self.listed.append(
                {
                    "name": visible("d" * gradient + captions.formulas.name(node)),
                    "kind": "gradient" if gradient else captions.kind(node),
                    "shape": str(node.shape) if node.shape else "",
                    **_corner(array),
                }
            )
        return self._places[node, gradient]


def _corner(array: Array) -> dict[str, Any]:
    if array is None or not array.size:
        return {"rows": [], "summary": "released by backward()" if array is None else "empty"}
    matrix = np.atleast_2d(array[(0,) * (array.ndim - 2)])
    rows = [[number(x) for x in row] for row in matrix[:_ROWS, :_COLUMNS].tolist()]
    if matrix.shape[1] > _COLUMNS:
        rows = [[*row, "…"] for row in rows]
    if matrix.shape[0] > _ROWS:
        rows.append(["⋮"] * len(rows[0]))
    summary = [f"at [{'0, ' * (array.ndim - 2)}:, :]"] * (array.ndim > 2)
    if array.size > 1:
        summary.append(f"{number(array.min().item(), 3)} to {number(array.max().item(), 3)}")
        summary.append(f"norm {number(norm(array.astype(float)), 3)}")
    return {"rows": rows, "summary": " · ".join(summary)}


def _steps(
    spots: Mapping[Box, Spot], captions: Captions, tiles: _Tiles
) -> Iterator[dict[str, Any]]:
    diagram, formulas, troubles = captions.diagram, captions.formulas, captions.troubles
    nodes = [node for node, box in diagram.box_of.items() if box in spots]
    if len(nodes) > MOST_VALUES:
        nodes = [
            node
            for node in nodes
            if all(n < 2 or n >= len(r.rounds) - 2 for r, n in diagram.rounds(node).items())
        ]

    def step(node: Node, backward: bool, equation: str, operands: list[int]) -> dict[str, Any]:
        box = diagram.box_of[node]
        rounds = diagram.rounds(node).items() if len(box.members) > 1 else ()
        result = tiles.index(node, backward)
        return {
            "phase": "backward" if backward else "forward",
            "round": ", ".join(f"round {n + 1} of {len(repeat.rounds)}" for repeat, n in rounds),
            "equation": visible(equation) or tiles.listed[result]["name"],
            "lit": spots[box].backward if backward else spots[box].forward,
            "operands": operands,
            "result": result,
            "troubles": (troubles.of_gradient if backward else troubles.of_value)(node),
        }

    for node in nodes:
        if diagram.operands[node] or node is diagram.cost:
            equation, operands = formulas.forward(node), diagram.operands[node]
            used = [*dict.fromkeys([*captions.mentioned(equation, operands), *operands])]
            yield step(node, False, equation, [tiles.index(x) for x in used[:_MOST_OPERANDS]])
    for node in _backward_order(nodes, diagram.users):
        if equation := formulas.backward(node):
            later = diagram.users.get(node, [])[-_MOST_OPERANDS:]
            near = [node, *later, *(x for user in later for x in diagram.operands[user])]
            shown = [tiles.index(x, True) for x in captions.mentioned(equation, near, "d")]
            shown += [tiles.index(x) for x in captions.mentioned(equation, near)]
            yield step(node, True, equation, shown[:_MOST_OPERANDS])


def _backward_order(nodes: list[Node], users: Mapping[Node, list[Node]]) -> list[Node]:
    """Results from last to first, with each leaf as soon as its gradient is complete."""

    def turn(node: Node) -> tuple[int, bool]:
        is_leaf = node.op is None and node in users
        return -(users[node][0] if is_leaf else node).serial, is_leaf

    return sorted(nodes, key=turn)
