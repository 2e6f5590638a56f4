"""Which part of a graph is at fault: an op whose backward is wrong, or a path that is cut."""

import linecache
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tinygrad_edu.callers import user_frames, user_line
from tinygrad_edu.checking.array_subjects import ArrayOp, copied
from tinygrad_edu.checking.report import Finding
from tinygrad_edu.checking.subjects import BackwardError, Point, Subject, same
from tinygrad_edu.checking.tensor_subjects import TensorFunction
from tinygrad_edu.checking.trials import nudged
from tinygrad_edu.custom import CustomOp
from tinygrad_edu.graph import Node, Observer, ancestry, switched
from tinygrad_edu.op import Array, Op, Settings
from tinygrad_edu.ops.shape import detach
from tinygrad_edu.tensor import Tensor, apply
from tinygrad_edu.trees import map_leaves

MAX_CALLS = 50
"""The calls of one op that are checked alone, before it is taken to be right."""


class Graph(Observer):
    """One recorded call of a Tensor function. As an observer, it notes where values leave it."""

    def __init__(self, subject: TensorFunction, point: Point) -> None:
        self.subject, self.point = subject, point
        self.exits: dict[str, None] = {}
        self.depth = len(list(user_frames()))
        subject.surroundings.rewind()
        with switched(observer=self):
            self.outputs = subject.call(point)
        self.nodes = subject.graph(self.outputs)
        self.sources = subject.sources
        self._ops: dict[tuple[int, int], Op] = {}
        self.calls: dict[Op, list[Node]] = {}
        for node in self.nodes:
            if node.op is not None:
                self.calls.setdefault(self._original(node.op), []).append(node)

    def _original(self, op: Op) -> Op:
        """The layers of a deep copy have ops of their own, which run the same code."""
        custom = _custom(op)
        return self._ops.setdefault((id(custom.forward), id(custom.backward)), op) if custom else op

    def saw(
        self, op: Op, operands: Sequence[Any], values: list[Array], settings: Settings, out: Array
    ) -> Array:
        if op is detach:
            self.read(operands[0], ".detach()")
        return out

    def read(self, tensor: Any, how: str) -> None:
        if tensor.requires_grad and how in (".detach()", ".numpy()", ".item()", ".tolist()"):
            file, line = user_line()
            code = linecache.getline(file, line).strip()
            place = f"{os.path.basename(file)}, line {line}" + (f" ({code})" if code else "")
            ours = len(list(user_frames())) == self.depth
            self.exits[f"{how} in {'a layer of tg' if ours else place}"] = None

    def alone(self, node: Node) -> Subject:
        """One op of the graph by itself, on the values that it was given."""
        assert node.op is not None and node.values is not None
        op, settings, surroundings = node.op, node.settings, self.subject.surroundings
        inputs = [
            Tensor(value, parent.requires_grad) if type(parent) is Node else value
            for parent, value in zip(node.inputs, node.values, strict=True)
        ]
        if (custom := _custom(op)) is None:
            fresh: Settings = {"cache": {}} if "cache" in settings else {}
            return TensorFunction(lambda *xs: apply(op, xs, settings | fresh), inputs, surroundings)
        for position, value in settings["fixed"].items():
            inputs.insert(position, value)
        return ArrayOp(custom, inputs, surroundings, settings["options"])

    def side_effects(self) -> Iterator[Finding]:
        """Those of each custom op's first call."""
        for op, nodes in self.calls.items():
            if _custom(op):
                try:
                    yield from self._placed(list(self.alone(nodes[0]).side_effects()), nodes[0])
                except BackwardError:
                    continue  # the check of the whole graph meets it too

    def faults(
        self, failing: Sequence[int], check: Callable[[Subject], Sequence[Finding]]
    ) -> list[Finding]:
        """What explains the wrong gradients of the variables `failing`, if anything does."""
        found: list[Finding] = []
        unexplained = {self.sources[i]: self.subject.names[i] for i in failing}
        for op in sorted(self.calls, key=lambda op: not _custom(op)):
            if not (unexplained or _custom(op)):
                break
            for node in self._distinct_calls(op):
                findings = [f for f in check(self.alone(node)) if f.cause != "unjudged"]
                if findings:
                    found += self._placed(findings, node)
                    for spoilt in ancestry(self.calls[op]):
                        unexplained.pop(spoilt, None)
                    break
        if unexplained:
            found += self._shared_state() or self._cut(unexplained) or self._hooked()
        return found

    def _distinct_calls(self, op: Op) -> list[Node]:
        """A call for each set of shapes, and then for a custom op the other calls too."""
        calls = self.calls[op]
        first = {tuple(map(np.shape, node.values or ())): node for node in reversed(calls)}
        others = calls if _custom(op) else []
        return list(dict.fromkeys([*reversed(first.values()), *others]))[:MAX_CALLS]

    def _placed(self, findings: Sequence[Finding], node: Node) -> list[Finding]:
        assert node.op is not None
        calls = self.calls[self._original(node.op)]
        place = f"In the {'custom op' if _custom(node.op) else 'op'} {node.op.name}"
        place += f" (call {calls.index(node) + 1} of {len(calls)})" if len(calls) > 1 else ""
        return [
            f._replace(op=node.op.name, message=f"{place}: {f.message[0].lower()}{f.message[1:]}")
            for f in findings
        ]

    def _shared_state(self) -> list[Finding]:
        """A custom op whose later calls overwrite what the backward of an earlier one needs."""
        for op, nodes in self.calls.items():
            if _custom(op) and _disturbs(self.alone(nodes[-1]), self.alone(nodes[0])):
                message = (
                    f"In the custom op {op.name}: a later call of forward overwrites what backward "
                    "needs for an earlier one. Keep it in the cache that forward returns, not in a "
                    "global, an attribute or a reused array."
                )
                return [Finding(None, "state", message, op.name)]
        return []

    def _constants(self) -> list[Array]:
        return [t._value for t in self.outputs if not t.requires_grad] + [
            value
            for node in self.nodes
            for parent, value in zip(node.inputs, node.values or (), strict=False)
            if not getattr(parent, "requires_grad", False) and np.asarray(value).dtype.kind == "f"
        ]

    def _cut(self, unexplained: dict[Node, str]) -> list[Finding]:
        """A path is cut if a variable has none, or if a "constant" of the graph moves with it."""
        if set(unexplained) & set(ancestry(self.nodes[len(self.sources) :])):
            moved = Graph(self.subject, nudged(self.point, np.random.default_rng(0)))
            pairs = zip(self._constants(), moved._constants(), strict=False)
            if all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
                return []
        where = " or ".join(list(self.exits)[:3]) or ".data, no_grad or a new Tensor(...)"
        names = list(unexplained.values())
        listed = ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
        message = (
            f"A path from {listed} to the output is cut: its value is used, but no gradient comes "
            f"back along it. Look at {where}, and compute that part with Tensors."
        )
        return [Finding(names[0], "detached", message)]

    def _hooked(self) -> list[Finding]:
        message = "Every op is right on its own, so look at the hooks, which change gradients."
        return [Finding(None, "hook", message)] if any(n.hooks for n in self.nodes) else []


def _disturbs(later: Any, earlier: Any) -> bool:
    """Whether a `later` forward of a custom op changes the gradients of an `earlier` one."""
    earlier.surroundings.rewind()
    out, cache = earlier.run(earlier.copies(earlier.point))
    dout, cache = np.ones(out.shape), map_leaves(copied, cache)  # as the op does
    undisturbed = map_leaves(copied, earlier.pull(dout.copy(), map_leaves(copied, cache)))
    later.run(later.copies(later.point))
    try:
        return not all(map(same, undisturbed, earlier.pull(dout, cache)))
    except BackwardError:
        return True


def _custom(op: Op) -> CustomOp | None:
    owner = getattr(op.forward, "__self__", None)
    return owner if isinstance(owner, CustomOp) and owner.op is op else None
