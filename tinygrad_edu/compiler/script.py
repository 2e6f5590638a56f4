"""Python source in the making. A user's objects and text enter it only as named constants."""

from collections.abc import Callable
from typing import Any


class Miss(str):
    """What a generated function returns when its trace does not hold for this call: the cause."""


class Script:
    """The body of one function, and the constants that it refers to."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._required: set[str] = set()
        self._variables: dict[str, str] = {}

    def constant(self, value: Any) -> str:
        """The name under which the function sees this very object."""
        if value is None or type(value) is bool:
            return repr(value)
        if id(value) not in self._names:
            self._names[id(value)] = name = f"K{len(self._names)}"
            self.constants[name] = value
        return self._names[id(value)]

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def let(self, expression: str) -> str:
        """A variable that holds the value of `expression`, which is computed only once."""
        if not expression.isidentifier() and expression not in self._variables:
            self._variables[expression] = name = f"v{len(self.lines)}"
            self.lines.append(f"{name} = {expression}")
        return self._variables.get(expression, expression)

    def require(self, condition: str, cause: str) -> None:
        """Makes the function give up unless `condition` holds."""
        if condition not in self._required:
            self._required.add(condition)
            self.lines.append(f"if not ({condition}): return {self.constant(Miss(cause))}")

    def require_keys(self, source: str, keys: list[Any], cause: str) -> None:
        self.require(f"[*{source}] == {self.constant(keys)}" if keys else f"not {source}", cause)

    def require_table(self, source: str, items: list[Any], cause: str) -> None:
        now, types = self.let(source), self.constant(list(map(type, items)))
        self.require(
            f"{now} == {self.constant(items[:])} and [*map(type, {now})] == {types}", cause
        )

    def require_type(self, source: str, example: Any, path: str) -> None:
        self.require(f"type({source}) is {self.constant(type(example))}", f"{path} changed type")

    def attempt(self, cause: str) -> None:
        """Makes the function give up if any of the lines so far raises."""
        gone = f"except Exception: return {self.constant(Miss(cause))}"
        self.lines = ["try:", *indented(self.lines), gone]

    def function(self, parameters: str) -> Callable[..., Any]:
        source = "\n".join([f"def generated({parameters}):", *indented(self.lines)])
        exec(compile(source, "<tg.jit>", "exec"), self.constants)
        function: Callable[..., Any] = self.constants.pop("generated")
        return function


def indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines or ["pass"]]
