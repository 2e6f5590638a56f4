"""The handwritten equations of a graph: `explain`, and `Formulas` for pictures.

recording, variables, lookalikes   the forward pass, and the user's names for things in it
outline, naming, batch             which values get a line, what they are called, and m
translation, backward              steps to terms
terms, identities, cancelling, algebra   the expressions, and making them short
derivation, condensing, notes      the equations, and the sentences that go with them
printing, text, latex, python, source    three ways to print the same terms
"""

from tinygrad_edu.equations.explanation import Explanation, explain
from tinygrad_edu.equations.formulas import Formulas
from tinygrad_edu.equations.library import users_op

__all__ = ["Explanation", "Formulas", "explain", "users_op"]
