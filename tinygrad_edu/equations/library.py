"""Where an op can be imported from, so that source code can use one that NumPy lacks."""

import sys

from tinygrad_edu.op import Op

_homes: dict[Op, tuple[str, str] | None] = {}
_unimportable: dict[str, object] = {}


def home_of(op: Op) -> tuple[str, str] | None:
    """The module of this package that holds `op` and its name there, or None if none does."""
    if op.impure:
        return None
    if op not in _homes:
        homes = [
            (module_name, name)
            for module_name, module in list(sys.modules.items())
            if module_name.startswith("tinygrad_edu.")
            for name, value in vars(module).items()
            if value is op
        ]
        if not homes:
            return None
        defined_in = [getattr(f, "__module__", None) for f in (op.joint, *op.rules, op.forward)]
        _homes[op] = min(homes, key=lambda h: (h[0] not in defined_in, ".ops." not in h[0]))
    return _homes[op]


def remember(op: object, name: str) -> str:
    """Keeps one of the user's own ops, and returns the key that `users_op` finds it by."""
    key, count = name, 1
    while _unimportable.setdefault(key, op) is not op:
        key = f"{name} {(count := count + 1)}"
    return key


def users_op(key: str) -> object:
    """An op of the user's own that source code from `explain` calls, in this same process."""
    if key not in _unimportable:
        raise LookupError(
            f"This source calls the op {key!r}, which was defined in the program that generated "
            "it. Replace the call to users_op with an import of that op."
        )
    return _unimportable[key]
