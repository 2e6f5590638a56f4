"""The forward pass as the user thinks of it: with their names, and with `1 - Y` known as 1 − Y."""

import weakref
from collections import defaultdict

import numpy as np

from tinygrad_edu.equations.lookalikes import identify
from tinygrad_edu.equations.variables import Variable, callers_variables
from tinygrad_edu.graph import Node
from tinygrad_edu.nn.module import Module
from tinygrad_edu.program import Step, in_order, operands, program_of
from tinygrad_edu.tensor import Tensor

RECURRENT = ("rnn", "gru", "lstm")
SUMMARISED = (*RECURRENT, "prod", "cumprod")  # their rules are loops, which read better as one step


def kind_of(step: Step) -> str:
    """The name of the step's op, or "" for an input, or "custom" for the user's own code."""
    return "" if step.op is None else "custom" if step.op.impure else step.op.name


class Recording:
    """The program behind a cost, and what the caller's side knows of it.

    steps    the forward pass, inputs first, with the steps that made its constants
    users    the steps that read each step, once for each time that they do
    learns   the steps that have a gradient
    given    the user's name for each step that has one
    listed   the steps that the user knows only by their place in a list
    """

    def __init__(self, cost: Tensor) -> None:
        self.program = program_of(cost, summarise=SUMMARISED)
        self.node = {step: node for node, step in self.program.forward.items()}
        self.cost = next(reversed(self.node))
        self.learns = {step for step, node in self.node.items() if node.requires_grad}
        self.given: dict[Step, str] = {}
        self.listed: dict[Step, Variable] = {}
        self.module_paths: dict[int, str] = {}
        self._step_of = dict(self.program.forward)
        self._paths: dict[Node | None, str] = {}
        self._holders: dict[Node | Step | None, list[Variable]] = defaultdict(list)

        variables = list(callers_variables())
        for variable in variables:
            if isinstance(variable.value, Tensor):
                self._holders[variable.value._node].append(variable)
        self._find_modules(variables)
        for step, node in self.node.items():
            if step is not self.cost:
                self._follow_recipe(step, node, self._has_name(node))
        if self.program.exact:
            self._find_arrays(variables)

        self.steps = list(in_order(self.node, operands))
        self.users: dict[Step, list[Step]] = {step: [] for step in self.steps}
        for step in self.steps:
            for x in operands(step):
                self.users[x].append(step)
        self._choose_names()

    def _has_name(self, node: Node) -> bool:
        return bool(node.name) or node in self._paths or node in self._holders

    def _choose_names(self) -> None:
        nodes = {step: node for node, step in self._step_of.items()}
        holders = {step: self._holders.get(nodes.get(step, step), []) for step in self.steps}
        # After `for p in parameters`, p is no name for the last of them if the rest have none.
        lists = {held[0].among for held in holders.values() if held and all(v.among for v in held)}
        for step, held in holders.items():
            node = nodes.get(step)
            places = [v for v in held if v.among in lists]
            names = [v for v in held if not v.among and (not places or v.name != v.path)]
            if node is not None and (label := node.name or self._paths.get(node)):
                self.given[step] = str(label)
            elif names:
                best = min(names, key=lambda v: (v.frame, not v.name[-1:].isdigit()))
                self.given[step] = best.name or best.path
            elif places:
                self.listed[step] = places[0]

    def _find_modules(self, variables: list[Variable]) -> None:
        """Names parameters as `state_dict` does, after the model's variable if there are two."""
        names = {id(v.value): v.name for v in reversed(variables)}
        found = [v.value for v in variables]
        for scope in dict.fromkeys(node.scope for node in self.node.values()):
            while scope is not None:
                found.append(scope.module())
                scope = scope.parent
        modules = {id(x): x for x in found if isinstance(x, Module)}.values()
        used = [x for x in modules if any(p._node in self._step_of for p in x.parameters())]
        inner = {id(x) for module in used for path, x in module.named_modules() if path}
        roots = [module for module in used if id(module) not in inner]
        for root in roots:
            prefix = names.get(id(root), type(root).__name__.lower()) if len(roots) > 1 else ""
            self.module_paths |= {id(x): path for path, x in root.named_modules(prefix)}
            for path, tensor in (*root.named_parameters(prefix), *root.named_buffers(prefix)):
                self._paths[tensor._node] = path

    def _follow_recipe(self, step: Step, node: Node, from_graph_alone: bool) -> bool:
        """Turns a constant back into the op that made it, if the reader knows its operands.

        A named constant, such as X = pixels / 255, is an input unless the graph has its operands.
        """
        if node.recipe is None:
            return False
        op, held, settings, _ = node.recipe
        nodes = [x() if isinstance(x, weakref.ref) else x for x in held]
        inputs = [self._ingredient(x, from_graph_alone) if type(x) is Node else x for x in nodes]
        if any(x is None for x in inputs):
            return False
        made = Step(None, op, tuple(inputs), settings)
        if step.value is None:
            step.value = made.recomputed()
        elif self.program.exact and not np.array_equal(made.recomputed(), step.value, True):
            return False  # a parameter has moved on since
        step.op, step.inputs, step.settings = op, made.inputs, settings
        return True

    def _ingredient(self, node: Node, from_graph_alone: bool) -> Step | None:
        if node not in self._step_of and not node.requires_grad:
            tensor, step = node.owner(), Step(None)
            if not self._has_name(node):
                self._follow_recipe(step, node, from_graph_alone)
            elif tensor is not None and tensor._node is node and not from_graph_alone:
                step.value = tensor._value
            if step.value is not None:
                self._step_of[node] = step
        return self._step_of.get(node)

    def _find_arrays(self, variables: list[Variable]) -> None:
        constants = {x: n for n, x in self._step_of.items() if not x.op and not n.requires_grad}
        known = [step for step, node in constants.items() if self._has_name(node)]
        arrays: dict[int, Step] = {}
        for variable in variables:
            array = variable.value
            if isinstance(array, np.ndarray) and array.ndim and array.dtype.kind in "biuf":
                step = arrays.setdefault(id(array), Step(np.asarray(array)))
                self._holders[step].append(variable)
        nameless = [x for x, node in constants.items() if node.shape and not self._has_name(node)]
        identify(nameless, [*known, *arrays.values()])
        for source in set(in_order(nameless, operands)) & set(arrays.values()):
            source.value = source.value.copy()  # its owner may change it
