"""Where an op is to be found, so that generated source can call one that NumPy lacks."""

import sys

from tinygrad_edu.op import Op

_users_ops: dict[str, object] = {}


def library_ops() -> dict[Op, tuple[str, str]]:
    """Each of this package's ops, with a module and a name to import it by."""
    homes: dict[Op, tuple[str, str]] = {}
    for module in [name for name in list(sys.modules) if name.startswith("tinygrad_edu.ops.")]:
        for name, op in list(vars(sys.modules[module]).items()):
            if isinstance(op, Op) and not op.impure:
                rule = op.joint or next(filter(None, op.rules), None)
                if op not in homes or getattr(rule, "__module__", None) == module:
                    homes[op] = module, name
    return homes


def remember(op: object, name: str) -> str:
    """Keeps one of the user's own ops, and returns the key that `users_op` finds it by."""
    key, count = name, 1
    while _users_ops.setdefault(key, op) is not op:
        count += 1
        key = f"{name} {count}"
    return key


def users_op(key: str) -> object:
    """An op of the user's own that source code from `explain` calls, in this same process."""
    if key not in _users_ops:
        raise LookupError(
            f"This source calls the op {key!r}, which was defined in the program that generated "
            "it. Replace the call to users_op with an import of that op."
        )
    return _users_ops[key]
