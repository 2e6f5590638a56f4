"""The random generators that a trace can see. A draw that is no op would freeze."""

from typing import Any

import numpy as np

from tinygrad_edu import creation
from tinygrad_edu.compiler.errors import refuse


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return getattr(generator, "bit_generator", generator).state


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        getattr(generator, "bit_generator", generator).state = state


class Generators:
    """Each one's state when it was first seen, and after the last op that may have drawn."""

    def __init__(self) -> None:
        self._paths: dict[Any, str] = {}
        self._first: dict[Any, Any] = {}
        self._last: dict[Any, Any] = {}

    def start(self) -> None:
        self.watch(creation.generator(), "tg's own generator")
        self.watch(np.random.rand.__self__, "np.random")  # type: ignore[attr-defined]

    def watch(self, generator: Any, path: str) -> None:
        if generator not in self._paths:
            self._paths[generator] = path
            self._first[generator] = self._last[generator] = state_of(generator)

    def check_unchanged(self) -> None:
        for generator, state in self._last.items():
            if not _equal(state_of(generator), state):
                refuse(
                    f"it draws from {self._paths[generator]} in a way that no op repeats",
                    "Draw with tg.rand or tg.randperm, or shuffle before the call.",
                )

    def allow_changes(self) -> None:
        self._last = {generator: state_of(generator) for generator in self._last}

    def drawn_from(self) -> list[Any]:
        return [x for x, state in self._last.items() if not _equal(self._first[x], state)]

    def undo(self) -> None:
        for generator, state in self._first.items():
            set_state(generator, state)

    def redo(self) -> None:
        for generator in self.drawn_from():
            set_state(generator, self._last[generator])


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return all(_equal(a[key], b[key]) for key in a)
    return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)
