"""From DOT to an image, by the Graphviz inside the pygraphviz wheel."""

import math
import os
import re
import sys
from functools import cache
from typing import Any

_DPI = 144  # sharp on a slide
_LONGEST_SIDE, _MOST_PIXELS = 32_000, 60e6  # what Cairo can hold, and what viewers will open


def render(source: str, format: str, **attributes: object) -> bytes:
    """`source` laid out and drawn as "svg", "png" or "pdf"."""
    graph = _pygraphviz().AGraph(string=source)
    graph.graph_attr.update(attributes)
    return bytes(graph.draw(format=format, prog="dot"))


def dpi_for(svg: str) -> float:
    """The resolution for a PNG of the same picture."""
    [(width, height)] = re.findall(r'<svg width="(\d+)pt" height="(\d+)pt"', svg)
    inches = int(width) / 72, int(height) / 72
    return min(_DPI, _LONGEST_SIDE / max(inches), math.sqrt(_MOST_PIXELS / math.prod(inches)))


@cache
def _pygraphviz() -> Any:
    import pygraphviz

    if sys.platform == "linux":
        # The wheel's old fontconfig complains of the system's newer settings as it first loads.
        stderr = os.dup(2)
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            try:
                pygraphviz.AGraph(string="digraph {a}").draw(format="svg", prog="dot")
            finally:
                os.dup2(stderr, 2)
                os.close(stderr)
    return pygraphviz
