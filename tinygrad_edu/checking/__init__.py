"""Gradient checking: whether a backward pass is right and, if not, why.

Read in this order:

    surroundings  the state that a function can reach, held still during a check
    subjects      Tensor functions, custom ops and NumPy functions behind one interface
    slopes        one derivative, measured with an error bar
    trials        a gradient compared with such slopes, in random directions
    evidence      the true gradient of an input that failed, element by element
    causes        tests that tell one mistake from another; `regions` has those of where it lies
    blame         which op of a graph is at fault
    check         gradcheck itself; `report` is what it returns
"""

from tinygrad_edu.checking.check import gradcheck
from tinygrad_edu.checking.report import Finding, GradcheckError, Report, Row

__all__ = ["Finding", "GradcheckError", "Report", "Row", "gradcheck"]
