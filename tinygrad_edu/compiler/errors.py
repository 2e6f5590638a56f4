"""How a trace gives up when a compiled program could not repeat what the function does."""

from contextvars import ContextVar
from typing import NoReturn

from tinygrad_edu.callers import user_line


class Refusal(BaseException):
    """Ends a trace. It is no Exception, so that the traced function's handlers let it pass.

    With no `remedy`, it is about this one call and there is nothing to tell the user.
    """

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(problem)
        self.problem, self.remedy, self.line = problem, remedy, user_line()


refusals: ContextVar[list[Refusal]] = ContextVar("refusals")
"""Those of the trace now running, kept in case a bare `except:` swallows one."""


def refuse(problem: str, remedy: str = "") -> NoReturn:
    refusals.get([]).append(Refusal(problem, remedy))  # not the one raised, which holds frames
    raise Refusal(problem, remedy)
