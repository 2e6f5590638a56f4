"""Gradient checking: whether a backward pass is right and, if not, why.

Read in this order:

    check         gradcheck itself. It returns a `report`, whose rows come from `results`.
    slopes        one derivative, measured with an error bar
    trials        one backward pass, and the slopes to compare it with
    outcomes      which trials to run, and what to do at a kink
    evidence      the true gradient of an input that failed
    causes        tests that tell one mistake from another, with `factors`, `layouts` and `regions`
    blame         which op of a graph is at fault
    subjects      Tensor functions, custom ops and NumPy costs behind one interface
    surroundings  the state that a function can reach, held still during a check
"""

from tinygrad_edu.checking.check import gradcheck
from tinygrad_edu.checking.report import Finding, GradcheckError, Report, Row

__all__ = ["Finding", "GradcheckError", "Report", "Row", "gradcheck"]
