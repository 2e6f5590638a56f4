"""What a function's earlier traces found, from which a new one learns what keeps changing."""

from typing import Any

from tinygrad_edu.compiler.tracing.numbers import same


class History:
    """A mark for each path, such as a number's value or an object's id.

    changing     the paths whose mark has differed between two traces
    appended_to  those of the lists that the function has appended to
    """

    def __init__(self) -> None:
        self.changing: set[str] = set()
        self.appended_to: set[str] = set()
        self._earlier: dict[str, Any] = {}
        self._latest: dict[str, Any] = {}

    def begin(self) -> None:
        self._earlier, self._latest = self._latest, {}

    def changes(self, path: str, mark: Any) -> bool:
        self._latest[path] = mark
        if not same(self._earlier.get(path, mark), mark):
            self.changing.add(path)
        return path in self.changing
