"""The forward pass as the user thinks of it: with their names, and with `1 - Y` known as 1 − Y."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tinygrad_edu.equations.lookalikes import Lookalikes
from tinygrad_edu.equations.variables import Variable, callers_variables
from tinygrad_edu.graph import Node, Scope
from tinygrad_edu.nn.module import Module
from tinygrad_edu.ops.shape import copy
from tinygrad_edu.program import Step, distinct, program_of
from tinygrad_edu.tensor import Tensor

RECURRENT = ("rnn", "gru", "lstm")
SUMMARISED = (*RECURRENT, "prod")  # their rules are loops, which read better as one step


def operands(step: Step) -> list[Step]:
    """The inputs of a step that are not plain numbers."""
    return [x for x in step.inputs if type(x) is Step]


class Recording:
    """The program behind a cost, and what the caller's side knows of it.

    steps    the forward pass, inputs first, with the steps that made its constants
    users    the steps that read each step, once for each time that they do
    learns   the steps that have a gradient
    given    the user's name for each step that has one
    listed   the steps that the user knows only by their place in a list
    """

    def __init__(self, cost: Tensor) -> None:
        if not isinstance(cost, Tensor):
            raise TypeError(
                f"Equations come from a Tensor's graph, and this is a {type(cost).__name__}. "
                "Pass the cost itself, without .item() or .numpy()."
            )
        self.program = program_of(cost, summarise=SUMMARISED)
        self.node = {step: node for node, step in self.program.forward.items()}
        self.cost = list(self.node)[-1]
        self.learns = {step for step, node in self.node.items() if node.requires_grad}
        self.given: dict[Step, str] = {}
        self.listed: dict[Step, Variable] = {}
        self.module_paths: dict[int, str] = {}
        self._step_of = dict(self.program.forward)
        self._labels: dict[Node, str] = {}
        self._places: dict[Node, Variable] = {}

        variables = callers_variables()
        self._find_tensors(variables)
        self._find_modules(variables)
        for step, node in self.node.items():
            self._label(step, node)
        for step, node in self.node.items():
            if node.recipe is not None and step is not self.cost:
                self._follow_recipe(step, node)
        if self.program.exact:
            self._find_arrays(variables)

        self.steps = self._in_order()
        self.users: dict[Step, list[Step]] = {step: [] for step in self.steps}
        for step in self.steps:
            for x in operands(step):
                self.users[x].append(step)

    def _label(self, step: Step, node: Node) -> None:
        if label := node.name or self._labels.get(node):
            self.given[step] = str(label)
        elif node in self._places:
            self.listed[step] = self._places[node]

    def _find_tensors(self, variables: list[Variable]) -> None:
        holders: dict[Node, list[Variable]] = defaultdict(list)
        for variable in variables:
            if isinstance(variable.value, Tensor) and variable.value._node is not None:
                holders[variable.value._node].append(variable)
        # After `for p in parameters`, p is no name for the last of them if the rest have none.
        nameless = {
            variable.among
            for node, held in holders.items()
            if node in self._step_of and all(v.among is not None for v in held)
            for variable in held
        }
        for node, held in holders.items():
            places = [v for v in held if v.among in nameless]
            names = [v for v in held if v.among is None]
            best = min(names, key=lambda v: (v.frame, not v.name[-1:].isdigit()), default=None)
            if best is not None and (not places or best.name != best.path):
                self._labels[node] = best.name
            else:
                self._places[node] = (places or held)[0]

    def _find_modules(self, variables: list[Variable]) -> None:
        """Names parameters as `state_dict` does, after the model's variable if there are several."""
        modules = {id(v.value): (v.name, v.value) for v in variables[::-1] if _is_module(v.value)}
        for scope in {node.scope for node in self.node.values()}:
            if scope is not None and _is_module(module := _outermost(scope).module()):
                modules.setdefault(id(module), (type(module).__name__.lower(), module))
        used = [
            (name, module)
            for name, module in modules.values()
            if any(tensor._node in self._step_of for _, tensor in _tensors(module))
        ]
        inner = {id(x) for _, module in used for path, x in module.named_modules() if path}
        roots = [(name, module) for name, module in used if id(module) not in inner]
        for name, module in roots:
            prefix = name if len(roots) > 1 else ""
            self.module_paths |= {id(x): path for path, x in module.named_modules(prefix)}
            for path, tensor in _tensors(module, prefix):
                if tensor._node is not None:
                    self._labels[tensor._node] = path

    def _follow_recipe(self, step: Step, node: Node) -> None:
        """Turns a constant back into the op that made it, if the reader knows its operands."""
        # A named constant, such as X = pixels / 255, is an input unless it is made of others.
        named = step in self.given
        if step.op is not None or node.recipe is None:
            return
        op, held, settings, _ = node.recipe
        inputs = []
        for x in held:
            x = x() if isinstance(x, weakref.ref) else x
            inputs.append(self._ingredient(x, named) if type(x) is Node else x)
        if any(x is None for x in inputs):
            return
        if self.program.exact or step.value is None:
            with np.errstate(all="ignore"):
                values = [x.value if type(x) is Step else x for x in inputs]
                again = distinct(op.forward(*values, **settings))
            if step.value is None:
                step.value = again
            elif not np.array_equal(again, step.value, equal_nan=True):
                return  # a parameter has moved on since
        step.op, step.inputs, step.settings = op, tuple(inputs), settings

    def _ingredient(self, node: Node, only_known: bool) -> Step | None:
        if node in self._step_of:
            return self._step_of[node]
        tensor, step = node.owner(), Step(None)
        self._label(step, node)
        if node.requires_grad:
            return None
        if step in self.given or step in self.listed:
            if only_known or tensor is None or tensor._node is not node:
                return None
            step.value = distinct(tensor._value)
        else:
            if only_known:
                self.given[step] = ""
            self._follow_recipe(step, node)
            self.given.pop(step, None)
            if step.op is None:
                return None
        self._step_of[node] = step
        return step

    def _find_arrays(self, variables: list[Variable]) -> None:
        """The graph holds copies of plain arrays, so they are known by their values."""
        constants = [s for s in self._in_order() if s.op is None and s not in self.learns]
        arrays = [v for v in variables if isinstance(v.value, np.ndarray)]
        lookalikes = Lookalikes(sorted(arrays, key=lambda v: v.among is not None))
        for step in constants:
            if step in self.given or step in self.listed:
                lookalikes.learn(step)
        for step in constants:
            if step not in self.given and step not in self.listed and step.value.ndim:
                lookalikes.identify(step)
        for step, variable in lookalikes.variable_of.items():
            if variable.among is None:
                self.given[step] = variable.name
            else:
                self.listed[step] = variable

    def _in_order(self) -> list[Step]:
        ordered: dict[Step, None] = {}

        def visit(step: Step) -> None:  # only a constant's short history is ever out of order
            for x in operands(step):
                if x not in ordered:
                    visit(x)
            ordered[step] = None

        for step in self.node:
            visit(step)
        return list(ordered)

    def original(self, step: Step) -> Step:
        """The constant of which `step` is just another copy, or else `step` itself."""
        return step.inputs[0] if step.op is copy and step not in self.learns else step


def _is_module(value: object) -> bool:
    return isinstance(value, Module)


def _outermost(scope: Scope) -> Scope:
    while scope.parent is not None:
        scope = scope.parent
    return scope


def _tensors(module: Module, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    yield from module.named_parameters(prefix)
    yield from module.named_buffers(prefix)
