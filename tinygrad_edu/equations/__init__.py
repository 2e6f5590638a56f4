"""The handwritten equations of a graph: `explain`, and `Formulas` for pictures."""

from tinygrad_edu.equations.formulas import Formulas

__all__ = ["Formulas"]
