"""`draw`, and the picture that it returns."""

import os
from html import escape
from pathlib import Path

from tinygrad_edu.graph import Node
from tinygrad_edu.program import all_nodes
from tinygrad_edu.tensor import Tensor


class Picture:
    """A drawing of a graph. `source` is its DOT."""

    def __init__(self, source: str) -> None:
        self.source = source

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the picture as SVG, PNG or PDF, by the file's ending."""
        import pygraphviz

        path = Path(path)
        path.write_bytes(pygraphviz.AGraph(string=self.source).draw(None, path.suffix[1:], "dot"))


def draw(cost: Tensor) -> Picture:
    """A picture of the graph behind `cost`."""
    import graphviz

    dot = graphviz.Digraph(graph_attr={"rankdir": "LR"}, node_attr={"shape": "box"})
    for node in all_nodes(cost._node or cost._new_leaf()):
        title = node.name or (node.op.name if node.op else "input")
        dot.node(str(node.serial), f"<{escape(title)}<br/>{node.shape}>")
        dot.edges((str(x.serial), str(node.serial)) for x in node.inputs if type(x) is Node)
    return Picture(dot.source)
