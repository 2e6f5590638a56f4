"""The handwritten equations of a graph: `explain`, and `Formulas` for pictures.

In reading order:

recording, variables, lookalikes         the forward pass, and the user's names for things in it
outline, naming, batch                   which values get a line, what they are called, and m
terms, identities, cancelling, algebra   expressions, and making them short
translation, backward                    from a program's steps to terms
derivation, condensing, notes            the equations, and the sentences that go with them
printing, text, latex, python, source    three ways to print the same terms
"""

from tinygrad_edu.equations.explanation import Explanation, explain
from tinygrad_edu.equations.formulas import Formulas
from tinygrad_edu.equations.library import users_op

__all__ = ["Explanation", "Formulas", "explain", "users_op"]
