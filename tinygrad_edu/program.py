"""A forward pass and its backward pass as one flat list of ops.

The backward steps come from running the ordinary sweep on Tensors while a Tape looks on, so they
are the ops' own rules and nothing else. `explain`, `draw` and `jit` all start from here.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tinygrad_edu.backprop import sweep
from tinygrad_edu.graph import Node, Observer, ancestry, by_serial, last_inputs, switched
from tinygrad_edu.op import Array, Op, Settings, elementwise
from tinygrad_edu.ops.arithmetic import add, subtract
from tinygrad_edu.ops.shape import copy
from tinygrad_edu.tensor import Tensor, wrap

T = TypeVar("T")


@dataclass(eq=False, repr=False, slots=True)
class Step:
    """One op and the array that it gave. An input to the program has no op."""

    value: Array
    op: Op | None = None
    inputs: tuple[Any, ...] = ()  # Steps and plain numbers
    settings: Settings = field(default_factory=dict)

    def recomputed(self) -> Array:
        """What its op makes of its inputs' values."""
        assert self.op is not None
        values = [x.value if type(x) is Step else x for x in self.inputs]
        with np.errstate(all="ignore"):
            return distinct(self.op.forward(*values, **self.settings))


def operands(step: Step) -> list[Step]:
    """The inputs of a step that are not plain numbers."""
    return [x for x in step.inputs if type(x) is Step]


def in_order(roots: Iterable[T], parts: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """`roots` and all that they are made of, each once and after its parts, without recursion."""
    seen, path, pending = set(), [], [iter(roots)]
    while pending:
        for item in pending[-1]:
            if item not in seen:
                seen.add(item)
                path.append(item)
                pending.append(iter(parts(item)))
                break
        else:
            pending.pop()
            if path:
                yield path.pop()


class Tape(Observer):
    """An observer that lists the ops it sees. Arrays never change, so each one names its step."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._by_array: dict[int, Step] = {}

    def add(self, step: Step) -> Step:
        self.steps.append(step)
        self._by_array[id(step.value)] = step
        return step

    def step_of(self, array: Array) -> Step:
        """The step that gave `array`, or a new input if none did."""
        return self._by_array.get(id(array)) or self.add(Step(array))

    def saw(
        self, op: Op, operands: Sequence[Any], values: list[Array], settings: Settings, out: Array
    ) -> Array:
        inputs = tuple(
            x if isinstance(x, int | float | np.generic) else self.step_of(value)
            for x, value in zip(operands, values, strict=True)
        )
        return self.add(Step(distinct(out), op, inputs, settings)).value


def distinct(value: Array) -> Array:
    """The same elements as a new object, since a forward may return its operand or np.True_."""
    return np.asarray(value).view()


@dataclass
class Program:
    """The steps that compute a cost and then its gradients.

    forward   each node's step, inputs first
    gradient  the step that holds each node's gradient
    rule_of   for each backward step, the node whose rule or sum of contributions it is part of
    used      the mask of a node's elements that reach the cost, where the sweep tracked one
    seed      the input that holds d(cost)/d(cost)
    exact     False if the graph's arrays were gone, so that only shapes and dtypes mean anything
    """

    forward: dict[Node, Step]
    gradient: dict[Node, Step]
    rule_of: dict[Step, Node]
    used: dict[Node, Step]
    seed: Step
    exact: bool


def all_nodes(root: Node) -> list[Node]:
    """Every node that leads to `root`, constants included, inputs before their results."""
    found = in_order([root], lambda node: [x for x in node.inputs if type(x) is Node])
    return sorted(found, key=by_serial)


def _stand_in(node: Node) -> Array:
    """Something of the right shape and dtype that most ops accept."""
    if node.dtype.kind != "f":
        return np.zeros(node.shape, node.dtype)
    return np.random.default_rng(node.serial).uniform(0.1, 0.9, node.shape).astype(node.dtype)


def _leaf_values(nodes: Sequence[Node], cost: Tensor) -> dict[Node, Array]:
    """Those that the graph still holds, or that backward() kept when it released the graph."""
    known = {nodes[-1]: cost._value}
    for reference, kept in last_inputs.copy().items():  # the garbage collector may empty it
        root = reference()  # a later training step has the same leaves, but other values
        if root and {x for x in nodes if x.released} <= set(ancestry([root])):
            known |= {x: kept[x] for n in nodes if n.released for x in n.inputs if x in kept}
    for node in nodes:
        for x, value in zip(node.inputs, node.values or (), strict=False):
            first: Array = known.setdefault(x, value) if type(x) is Node and x.op is None else value
            if first is not value and not np.array_equal(first, value, equal_nan=True):
                raise ValueError(
                    f"A parameter of shape {x.shape} was updated between two of its uses in this "
                    "graph, so one name would stand for two values. If a state is carried from "
                    "one training step to the next, .detach() it."
                )
    return known


def _restored(nodes: Sequence[Node], cost: Tensor) -> tuple[dict[Node, Step], bool]:
    """Each node as a step with its array back in place, and whether those are the true arrays."""
    known, exact = _leaf_values(nodes, cost), True
    steps: dict[Node, Step] = {}
    for node in nodes:
        inputs = tuple(steps[x] if type(x) is Node else x for x in node.inputs)
        steps[node] = step = Step(node.out, node.op, inputs, node.settings)
        if node.op is None:
            step.value = known.get(node)
        elif node.released or node.op.forgets:
            if node.op.impure:
                step.settings = node.settings | {"cache": {}}
            try:
                step.value = step.recomputed()
            except (ValueError, IndexError):  # a stand-in was not to its taste
                step.value = None
        if step.value is None or step.value.shape != node.shape:
            step.value, exact = _stand_in(node), False
        step.value = distinct(step.value)
    same = np.allclose(steps[nodes[-1]].value, cost._value, rtol=1e-6, atol=0, equal_nan=True)
    return steps, exact and same


def _run_rule(g: Array, out: Array, *inputs: Array, op: Op, position: int, how: Settings) -> Array:
    if op.joint is None:
        rule = op.rules[position]
        return rule and rule(g, out, *inputs, **how)
    needed = [i == position for i in range(len(inputs))]
    return op.joint(needed, g, out, *inputs, **how)[position]


whole_rule = Op("whole_rule", _run_rule, variadic=True, doc="One operand's gradient, in one step.")


def _summarised(op: Op) -> Op:
    def rule(needed: list[bool], *arrays: Array, **how: Any) -> list[Array]:
        return [
            whole_rule(*arrays, op=op, position=i, how=how) if need else None
            for i, need in enumerate(needed)
        ]

    return Op(op.name, op.forward, joint=rule)


def _hand_on(g: Array, out: Array, x: Array, y: Array) -> Array:
    return copy(g)


# These hand on their gradient itself. With a copy, each operand's gradient is a step of its own.
_COPYING: dict[Op | None, Op] = {
    add: elementwise("add", add.forward, _hand_on, _hand_on),
    subtract: elementwise("subtract", subtract.forward, _hand_on, subtract.rules[1]),
}


def _twins(steps: dict[Node, Step], summarise: Container[str]) -> dict[Node, Node]:
    """A copy of the graph for the sweep to run on: it has its arrays, and no hooks."""
    twins: dict[Node, Node] = {}
    for node, step in steps.items():
        op = _COPYING.get(node.op, node.op)
        if op is not None and (op.impure or op.name in summarise):
            op = _summarised(op)
        inputs = tuple(twins[x] if type(x) is Node else x for x in node.inputs)
        values = [x.value if type(x) is Step else x for x in step.inputs]
        twins[node] = Node(step.value, node.requires_grad, op, inputs, values, step.settings)
    return twins


def program_of(cost: Tensor, summarise: Container[str] = ()) -> Program:
    """The program behind `cost`, before or after `backward()`. It changes no tensor.

    The rule of a custom op, or of one named in `summarise`, is one step for each operand.
    """
    nodes = all_nodes(cost._node or cost._new_leaf())
    forward, exact = _restored(nodes, cost)
    twins, tape = _twins(forward, summarise), Tape()
    for step in forward.values():
        tape.add(step)
    originals = {twins[node]: node for node in nodes if node.requires_grad}
    seed = tape.add(Step(np.ones(cost.shape, cost.dtype)))
    seeds = [(twins[nodes[-1]], wrap(seed.value))] if originals else []
    grads: dict[Node, Tensor] = {}
    rule_of: dict[Step, Node] = {}
    used: dict[Node, Step] = {}
    done, current = len(tape.steps), nodes[-1]
    with np.errstate(all="ignore"), switched(recording=False, strict=False, observer=tape):
        for twin, g, mask in sweep(list(originals), seeds, originals, lift=wrap):
            rule_of.update(dict.fromkeys(tape.steps[done:], current))
            done, current = len(tape.steps), originals[twin]
            g = g if isinstance(g, Tensor) else wrap(g)
            if mask is not None:
                used[current] = tape.step_of(mask._value if isinstance(mask, Tensor) else mask)
            grads[current] = grads[current] + g if current in grads else g
    rule_of.update(dict.fromkeys(tape.steps[done:], current))
    gradient = {node: tape.step_of(g._value) for node, g in grads.items()}
    return Program(forward, gradient, rule_of, used, seed, exact)
