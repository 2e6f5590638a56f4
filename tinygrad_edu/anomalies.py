"""NaN and inf: noticing them at no cost, and tracing one that matters back to its origin."""

import linecache
import math
from collections.abc import Hashable, Sequence
from contextvars import Context, ContextVar

import numpy as np

from tinygrad_edu.backprop import sweep
from tinygrad_edu.callers import user_line, variable_name, warn
from tinygrad_edu.graph import Node, mode
from tinygrad_edu.op import Array, Op
from tinygrad_edu.ops.partial import Selected
from tinygrad_edu.ops.shape import copy

# Forwards run in a copy of WATCHFUL, where NumPy notes a fault in place of warning about it: a NaN
# in a branch that `where` drops is no fault at all. Copying a context is ten times quicker than
# entering np.errstate.
fault: ContextVar[str] = ContextVar("fault")
WATCHFUL = Context()
WATCHFUL.run(np.seterr, all="call", under="ignore")
WATCHFUL.run(np.seterrcall, lambda kind, flag: fault.set(kind))

_ADVICE = {
    "exp": "For 1 / (1 + exp(-x)) use tg.sigmoid; for sums of exp, tg.softmax or tg.logsumexp.",
    "log": "For the log of a probability, use log_softmax or a loss from nn.functional.",
    "sqrt": "sqrt has no value below 0 and no slope at 0. Add a small number, or use linalg.norm.",
    "mean": "The mean of an empty batch is NaN.",
    "divide": "Keep the divisor away from 0, or leave those elements out with tg.where.",
    "binary_cross_entropy": "Make the probabilities with tg.sigmoid, or use the loss on logits.",
}


def is_finite(x: Array) -> bool:
    if not x.shape:
        return math.isfinite(x)
    if 0 in x.strides and x.size:  # broadcast, so one of each repeat will do
        x = x[tuple(slice(None if stride else 1) for stride in x.strides)]
    flat = x.ravel("K")
    return math.isfinite(flat.dot(flat)) or bool(np.isfinite(flat).all())


def _culprits(op: Op, values: Sequence[Array], result: Array, bad: Array) -> str:
    """The first offending element, with the operands there if they line up with it."""
    at = tuple(np.argwhere(bad)[0].tolist())
    text = f"{np.asarray(result)[at]}" + (f" at {list(at)}" if at else "")
    if op.elementwise and bad.shape == np.broadcast_shapes(*map(np.shape, values)):
        text += " from " + " and ".join(f"{np.broadcast_to(v, bad.shape)[at]:g}" for v in values)
    return text + (f" ({bad.sum()} of {bad.size} elements)" if bad.size > 1 else "")


def _where(line: tuple[str, int] | None) -> str:
    return f"\n  {line[0]}, line {line[1]}: {linecache.getline(*line).strip()}" if line else ""


def _advised(text: str, op: Op | None) -> str:
    return f"{text} {_ADVICE[op.name]}" if op and op.name in _ADVICE else text


def check_forward(op: Op, values: Sequence[Array], out: Array, kind: str | None) -> None:
    """Deals with a fault that cannot wait for backward: under detect_anomaly, or with no graph."""
    # np.errstate holds here as it does in NumPy, and is how the sweep keeps its own ops quiet.
    setting = np.geterr()[{"d": "divide", "o": "over"}.get((kind or "i")[0], "invalid")]  # type: ignore[literal-required]
    if out.dtype.kind == "b":
        return
    if (mode.get().strict or setting == "raise") and (bad := _made(op, values, out, kind)).any():
        text = _advised(f"{op.name} gave {_culprits(op, values, out, bad)}.", op)
        raise FloatingPointError(text + _where(user_line()))
    if kind is not None and setting != "ignore":
        warn(_advised(f"{kind} in {op.name}.", op))


def _made(op: Op, values: Sequence[Array], out: Array, kind: str | None) -> Array:
    """The elements that are NaN or inf by the op's own doing, and were not just handed on."""
    bad = ~np.isfinite(out)
    given_bad = [_bad(value, True) for value in values]
    if op.elementwise:
        for value, given in zip(values, given_bad, strict=True):
            bad = bad & ~(given & (np.isinf(out) | (value != value)))
    return bad if kind or op.elementwise or not any(map(np.any, given_bad)) else np.False_


def check_hook(hook: object, given: Array, returned: Array) -> None:
    if returned is not given and not is_finite(returned) and is_finite(given):
        _complain(f"The hook {getattr(hook, '__name__', hook)} turned a gradient into NaN or inf.")


def report_origin(nodes: Sequence[Node], seeds: Sequence[tuple[Node, Array]]) -> None:
    """Says where the NaN or inf in the cost, or else in a gradient, began."""
    grads, used = {}, {}
    for node, g, mask in sweep(nodes, seeds, set(nodes), hooks=False):
        grads[node], used[node] = g, True if mask is None else mask
    for root, _ in seeds:
        if root.op and _bad(root.out, used[root]).any():
            return _report("The result", *_origin_of_value(root, used))
    for node in nodes:
        if node in grads and not is_finite(grads[node]):
            return _report(
                f"The gradient of {_name(node)}", *_origin_of_gradient(node, grads, used)
            )


def _bad(x: Array, used: Array) -> Array:
    return ~np.isfinite(0 if type(x) is int else x) & used  # NumPy takes no int past 64 bits


def _name(node: Node) -> str:
    owner = node.owner()
    name = node.name or (variable_name(owner) if owner is not None else None)
    return name or f"a tensor of shape {node.shape}"


def _origin_of_value(node: Node, used: dict[Node, Array]) -> tuple[Node, str]:
    """Follows a bad value back until it reaches an input, or an op that was given good ones."""
    while True:
        assert node.op is not None and node.values is not None
        bad = _bad(node.out, used.get(node, True))
        suspects = []
        for parent, value in zip(node.inputs, node.values, strict=True):
            if type(parent) is not Node or (parent.requires_grad and parent not in used):
                continue
            if node.op.forgets and parent.op is not None and parent is node.inputs[0]:
                value = np.full(parent.shape, np.nan) if parent.out is None else parent.out
            wrong = _bad(value, used.get(parent, True))
            if node.op.elementwise and bad.any():
                wrong = wrong & bad
            if wrong.any() or (parent.op is not None and parent.op.forgets and node.op.forgets):
                # An infinite constant is usually meant, as in a mask. A NaN never is.
                suspects.append((bool((np.isnan(value) & wrong).any()), bool(parent.op), parent))
        if not suspects:
            break
        has_nan, computed, parent = max(suspects, key=lambda suspect: suspect[:2])
        if not computed and not has_nan and np.isnan(node.out).any():
            break
        if not computed:
            return parent, f"{_name(parent)}, an input of {node.op.name}, holds NaN or inf."
        node = parent
    if node.op is copy:  # the graph starts here, as it does for `grad`
        return node, f"the argument of shape {node.shape} holds NaN or inf."
    found = _culprits(node.op, node.values, node.out, bad) if bad.any() else "NaN or inf"
    return node, f"{node.op.name}, making {_name(node)}, gave {found}."


def _origin_of_gradient(
    node: Node, grads: dict[Node, Array], used: dict[Node, Array]
) -> tuple[Node, str]:
    """Follows a bad gradient towards the cost until it reaches an op that was given a good one."""
    users: dict[Node, list[Node]] = {}
    for user in grads:
        for parent in user.inputs:
            users.setdefault(parent, []).append(user)
    while spoilt := [user for user in users.get(node, ()) if not is_finite(grads[user])]:
        node = spoilt[0]
    for user in users.get(node, ()):
        assert user.op is not None and user.values is not None
        pieces = sweep(
            [node, user], [(user, Selected(grads[user], used[user]))], {node}, hooks=False
        )
        for _, piece, _ in pieces:
            if is_finite(piece):
                continue
            seen = used[user] if user.op.elementwise else True
            if any(_bad(v, seen).any() for v in (user.out, *user.values)):
                return _origin_of_value(user, used)
            found = _culprits(user.op, user.values, piece, _bad(piece, True))
            return user, f"the derivative of {user.op.name}, making {_name(user)}, gave {found}."
    return node, f"the gradient that reached {_name(node)} was already so."


def _report(victim: str, origin: Node, cause: str) -> None:
    text = _advised(f"{victim} is not finite: {cause}", origin.op) + _where(origin.line)
    # A diverging loop would say the same with new numbers at every step.
    _complain(text, origin.line, topic=(victim, origin.op))


def _complain(text: str, line: tuple[str, int] | None = None, topic: Hashable = None) -> None:
    if mode.get().strict:
        raise FloatingPointError(text)
    warn(text, line, topic)
