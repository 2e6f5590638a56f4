"""A forward pass and its backward pass as one flat list of ops.

The backward steps come from running the ordinary sweep on Tensors while a Tape looks on, so they
are the ops' own rules and nothing else. `explain`, `draw` and `jit` all start from here.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinygrad_edu.backprop import sweep
from tinygrad_edu.graph import Node, Observer, last_inputs, switched
from tinygrad_edu.op import Array, Op, Settings
from tinygrad_edu.tensor import Tensor, wrap


@dataclass(eq=False, slots=True)
class Step:
    """One op and the array that it gave. An input to the program has no op."""

    value: Array
    op: Op | None = None
    inputs: tuple[Any, ...] = ()  # Steps and plain numbers
    settings: Settings = field(default_factory=dict)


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

    steps: list[Step]
    forward: dict[Node, Step]
    gradient: dict[Node, Step]
    rule_of: dict[Step, Node]
    used: dict[Node, Step]
    seed: Step
    exact: bool


def all_nodes(root: Node) -> list[Node]:
    """Every node that leads to `root`, constants included, inputs before their results."""
    found, seen = [root], {root}
    for node in found:
        for parent in node.inputs:
            if type(parent) is Node and parent not in seen:
                seen.add(parent)
                found.append(parent)
    return sorted(found, key=lambda node: node.serial)


def _stand_in(node: Node) -> Array:
    """Something of the right shape and dtype that most ops accept."""
    if node.dtype.kind != "f":
        return np.zeros(node.shape, node.dtype)
    return np.random.default_rng(node.serial).uniform(0.1, 0.9, node.shape).astype(node.dtype)


def _restored(
    nodes: Sequence[Node], cost: Tensor
) -> tuple[dict[Node, Node], dict[Node, Array], bool]:
    """A twin of each node with its arrays in place, each node's value, and if they are true."""
    known = {node: v for kept in list(last_inputs.values()) for node, v in kept.items()}
    for node in nodes:
        for parent, value in zip(node.inputs, node.values or (), strict=False):
            if type(parent) is Node and parent.op is None:
                known[parent] = value
    if nodes[-1].op is None:
        known[nodes[-1]] = cost._value

    twins: dict[Node, Node] = {}
    values: dict[Node, Array] = {}
    exact = True
    for node in nodes:
        settings = node.settings
        operands = [values[x] if type(x) is Node else x for x in node.inputs]
        if node.op is None:
            exact = exact and node in known
            out = known[node] if node in known else _stand_in(node)
        elif not node.released and not node.op.forgets:
            out = node.out
        else:
            settings = settings | {"cache": {}} if "cache" in settings else settings
            try:
                out = node.op.forward(*operands, **settings)
            except (ValueError, IndexError):  # a stand-in was not to its taste
                out = None
            if out is None or out.shape != node.shape:
                out, exact = _stand_in(node), False
        values[node] = out = distinct(out)
        inputs = tuple(twins[x] if type(x) is Node else x for x in node.inputs)
        twins[node] = Node(out, node.requires_grad, node.op, inputs, operands, settings)
    exact = exact and np.allclose(values[nodes[-1]], cost._value, rtol=1e-6, atol=0, equal_nan=True)
    return twins, values, exact


def _run_rule(
    g: Array, out: Array, *operands: Array, op: Op, position: int, how: Settings
) -> Array:
    if op.joint is None:
        rule = op.rules[position]
        return rule and rule(g, out, *operands, **how)
    needed = [i == position for i in range(len(operands))]
    return op.joint(needed, g, out, *operands, **how)[position]


whole_rule = Op("whole_rule", _run_rule, variadic=True, doc="One operand's gradient, in one step.")


def _summarised(op: Op) -> Op:
    def rule(needed: list[bool], *arrays: Array, **how: Any) -> list[Array]:
        return [
            whole_rule(*arrays, op=op, position=i, how=how) if need else None
            for i, need in enumerate(needed)
        ]

    return Op(op.name, op.forward, joint=rule)


def program_of(cost: Tensor, summarise: Container[str] = ()) -> Program:
    """The program behind `cost`, before or after `backward()`. It changes no tensor.

    The rule of each op named in `summarise` is one step for each operand, however long it is.
    """
    nodes = all_nodes(cost._node or cost._new_leaf())
    tape = Tape()
    with np.errstate(all="ignore"), switched(recording=False, strict=False, observer=tape):
        twins, values, exact = _restored(nodes, cost)
        forward: dict[Node, Step] = {}
        for node in nodes:
            inputs = tuple(forward[x] if type(x) is Node else x for x in node.inputs)
            forward[node] = tape.add(Step(values[node], node.op, inputs, twins[node].settings))
            if node.op is not None and node.op.name in summarise and not node.op.impure:
                twins[node].op = _summarised(node.op)

        originals = {twins[node]: node for node in nodes if node.requires_grad}
        seed = tape.add(Step(np.ones(cost.shape, cost.dtype)))
        seeds = [(twins[nodes[-1]], wrap(seed.value))] if originals else []
        grads: dict[Node, Tensor] = {}
        rule_of: dict[Step, Node] = {}
        used: dict[Node, Step] = {}
        done, current = len(tape.steps), nodes[-1]
        for twin, g, mask in sweep(list(originals), seeds, originals, lift=wrap):
            rule_of.update(dict.fromkeys(tape.steps[done:], current))
            done, current = len(tape.steps), originals[twin]
            g = g if isinstance(g, Tensor) else wrap(g)
            if mask is not None:
                used[current] = tape.step_of(mask._value if isinstance(mask, Tensor) else mask)
            grads[current] = grads[current] + g if current in grads else g
        rule_of.update(dict.fromkeys(tape.steps[done:], current))
    gradient = {node: tape.step_of(g._value) for node, g in grads.items()}
    return Program(tape.steps, forward, gradient, rule_of, used, seed, exact)
