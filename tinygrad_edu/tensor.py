"""Tensor: a value that never changes, and its place in the graph."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from itertools import repeat
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_edu import anomalies, mistakes
from tinygrad_edu.anomalies import WATCHFUL, fault, is_finite
from tinygrad_edu.backprop import sweep
from tinygrad_edu.callers import user_line, will_store_back
from tinygrad_edu.conversions import Conversions
from tinygrad_edu.graph import Node, ancestry, mode, nobody, recipe_for, release, switched
from tinygrad_edu.mistakes import PAIRING, GraphCutError, real_array
from tinygrad_edu.op import Array, Followed, Op, Settings, Shape
from tinygrad_edu.ops import indexing
from tinygrad_edu.ops import shape as shapes
from tinygrad_edu.ops.activations import sigmoid
from tinygrad_edu.ops.partial import Selected

_NUMBERS = frozenset([int, float, bool, *(np.dtype(code).type for code in "?bBhHiIlLqQefd")])
_NO_SETTINGS: Settings = {}
_KEEP_LOGITS = frozenset([sigmoid, shapes.copy, shapes.cast, shapes.joined, shapes.stacked])
_adding_up = threading.RLock()
_allocate = object.__new__


def apply(op: Op, operands: Sequence[Array], settings: Settings = _NO_SETTINGS) -> Tensor:
    """Runs an op's forward and, if a gradient will be needed, records a node for it."""
    recording, strict, observer, scope = mode.get()
    values: list[Array] = []
    inputs: list[Any] = []
    tracked, all_have_nodes = False, True
    for x in operands:
        if type(x) in _NUMBERS:
            values.append(x)
            inputs.append(x)
        elif isinstance(x, Tensor):
            values.append(x._value)
            inputs.append(node := x._node)
            if node is None:
                all_have_nodes = False
            elif node.requires_grad:
                tracked = recording and op.differentiable
        elif isinstance(x, Followed):
            values.append(x.value)
            inputs.append(x.value)
        else:
            values.append(real_array(x, copy=None))
            inputs.append(None)
            all_have_nodes = False
    if tracked and not all_have_nodes:
        _give_nodes(operands, values, inputs)

    context = WATCHFUL.copy()
    try:
        if settings:
            out = context.run(op.forward, *values, **settings)
        elif len(values) == 2:  # the common call, which is quicker spelt out
            out = context.run(op.forward, values[0], values[1])
        else:
            out = context.run(op.forward, *values)
    except (ValueError, IndexError) as error:
        if op.impure:  # the traceback through the user's own code says more
            raise
        raise mistakes.with_context(error, op, operands) from None
    if observer is not None:
        out = observer.saw(op, operands, values, settings, out)

    result = wrap(out)
    if tracked and out.dtype.kind == "f":
        result._node = node = Node(out, True, op, tuple(inputs), values, settings, scope)
        node.owner = weakref.ref(result)
        if op.forgets:
            _forget(node, values)
    elif recording and all_have_nodes and (recipe := recipe_for(op, inputs, settings)):
        result._move_to(Node(out, scope=scope)).recipe = recipe

    if strict or fault in context:
        if result._node is not None:
            result._node.line = user_line()
        if strict or not tracked:  # otherwise backward will know whether the fault matters
            anomalies.check_forward(op, values, out, context.get(fault))
    if op.view or op in _KEEP_LOGITS:
        _remember_source(result, op, operands, settings)
    elif out.ndim == 2 and op in PAIRING and len(out) == out.shape[1] > 1:
        mistakes.check_outer_broadcast(op, operands)
    return result


def wrap(value: Array, node: Node | None = None) -> Tensor:
    """A Tensor around an array that nothing will write to, without copying it."""
    tensor = _allocate(Tensor)
    tensor._value = value
    tensor._node = node
    tensor._grad = tensor._base = tensor._logits = None
    return tensor


def _taken_in(data: Array, dtype: DTypeLike | None = None) -> Array:
    """An array of `data` that only a Tensor refers to."""
    if not isinstance(data, (Tensor, Followed)):
        return real_array(data, dtype)
    if isinstance(data, Tensor) and data._is_live:
        raise GraphCutError("Making a new Tensor")
    copied = wrap(apply(shapes.copy, (data,))._value)  # through ops, so that an observer sees it
    return (copied if dtype is None else copied.astype(dtype))._value


def _give_nodes(operands: Sequence[Array], values: list[Array], inputs: list[Any]) -> None:
    for i, x in enumerate(operands):
        if isinstance(x, Tensor):
            inputs[i] = x._node or x._new_leaf()
        elif inputs[i] is None:
            values[i] = values[i].copy("K")  # its owner may change it before backward
            inputs[i] = Node(values[i])


def _forget(node: Node, values: list[Array]) -> None:
    """Saves shapes in place of arrays, so that a loop of writes does not keep every version."""
    if node.inputs[0].op is not None:
        values[0] = shapes.blank(values[0].shape, values[0].dtype)
    if node.op in (indexing.put, _OVERWRITE):
        node.op, node.out = indexing.put, shapes.blank(node.shape, node.dtype)


def _remember_source(result: Tensor, op: Op, operands: Sequence[Array], settings: Settings) -> None:
    """Notes what NumPy would have made `result` a view of, and the logits behind probabilities."""
    source = operands[0]
    if not isinstance(source, Tensor):
        return
    if op is sigmoid:
        result._logits = wrap(source._value, source._node if result.requires_grad else None)
        return
    if op.view and (len(operands) == 1 or not any(map(np.ndim, operands[1:]))):
        result._base = weakref.ref(source._original) if source._viewed is None else source._base
    if source._logits is not None and result.dtype.kind == "f":
        logits = [getattr(x, "_logits", None) for x in operands[: None if op.joint else 1]]
        if all(z is not None for z in logits):
            result._logits = apply(op, (*logits, *operands[len(logits) :]), settings)


class Tensor(Conversions):
    """An array that records the ops applied to it, so that `backward` can find gradients.

    `data` is copied. Integers become float64 if `requires_grad` is set. `name` labels the tensor
    in errors, pictures and equations.
    """

    __slots__ = ("__weakref__", "_base", "_grad", "_logits", "_node", "_value")

    _value: Array
    _node: Node | None  # made only when needed
    _grad: Tensor | None
    _base: weakref.ref[Tensor] | None
    _logits: Tensor | None

    _apply = staticmethod(apply)
    __pandas_priority__ = 5000  # so that `series * tensor` is ours to compute

    def __init__(
        self,
        data: Array,
        requires_grad: bool = False,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        if requires_grad not in (True, False):
            raise TypeError("requires_grad is True or False. Give a dtype by keyword: dtype=...")
        value = _taken_in(data, dtype)
        if requires_grad and dtype is None and value.dtype.kind != "f":
            value = wrap(value).astype(np.float64)._value
        self._value = value
        self._node = self._grad = self._base = self._logits = None
        self._new_leaf(requires_grad).name = name

    # The graph

    def _new_leaf(self, requires_grad: bool = False) -> Node:
        if requires_grad and self.dtype.kind != "f":
            raise TypeError(
                f"A tensor of {self.dtype} has no gradient. Use a floating-point dtype."
            )
        return self._move_to(Node(self._value, bool(requires_grad)))

    def _move_to(self, node: Node) -> Node:
        node.owner, node.name = weakref.ref(self), self.name
        self._node = node
        return node

    @property
    def name(self) -> str | None:
        """The label given by `name=` or `named`."""
        return self._node and self._node.name  # type: ignore[return-value]

    @name.setter
    def name(self, name: str | None) -> None:
        (self._node or self._new_leaf()).name = name

    def named(self, name: str) -> Self:
        """Labels this tensor and returns it."""
        self.name = name
        return self

    @property
    def requires_grad(self) -> bool:
        """Whether `backward` finds a gradient for this tensor."""
        return self._node is not None and self._node.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if not self.is_leaf and not wanted:
            raise ValueError("This tensor is the result of recorded ops. Use .detach() instead.")
        if bool(wanted) != self.requires_grad:
            hooks = self._node.hooks if self._node else None
            self._new_leaf(wanted).hooks = hooks
            self._base = self._logits = None  # it is now a variable in its own right

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Sets `requires_grad` and returns this tensor."""
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:
        """Whether the graph starts here."""
        return self._node is None or self._node.op is None

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients from each `backward` so far. Set it to None to start afresh."""
        return self._grad

    @grad.setter
    def grad(self, grad: Array) -> None:
        self._grad = None if grad is None else wrap(self._fitting(grad, ".grad")._value)

    def _fitting(self, grad: Array, role: str) -> Tensor:
        return as_gradient(grad, self.shape, self.dtype, role)

    def backward(self, gradient: Array = None, retain_graph: bool = False) -> None:
        """Adds d(self)/dt to `t.grad` for each tensor t that leads here and is still held.

        A tensor with several elements needs `gradient`, the gradient of the cost with respect to
        it. The graph's arrays are released afterwards, unless `retain_graph` is set.
        """
        root = self._node
        if root is None or not root.requires_grad:
            raise RuntimeError(
                "This tensor depends on nothing with requires_grad=True, or was made under "
                "no_grad or from detached values, so there is no gradient to find."
            )
        if gradient is not None:
            seed = self._fitting(gradient, "backward's gradient")._value
        elif not root.shape:
            seed = root.dtype.type(1)
        elif self.size == 1:
            seed = np.ones(root.shape, root.dtype)
        else:
            raise ValueError(
                f"backward() needs a single number, but this tensor has shape {self.shape}. "
                "Take its .sum() or .mean(), or pass gradient=."
            )
        nodes = ancestry([root])
        # A node's `owner` is alive just as long as the user holds that tensor.
        held = {n: t for n in nodes if (t := n.owner()) is not None and t._node.requires_grad}
        leaves = [node for node in held if node.op is None] or [root]
        found = gradients(nodes, [(root, wrap(seed))], held, checked=leaves)
        tensors = [held[node] for node in found]
        with _adding_up:
            sums = [g if t._grad is None else t._grad + g for t, g in zip(tensors, found.values())]  # noqa: B905
            list(map(setattr, tensors, repeat("_grad"), sums))  # Ctrl-C cannot split this
        if not retain_graph:
            release(nodes)

    def register_hook(self, hook: Callable[[Tensor], Array]) -> HookHandle:
        """Calls `hook(gradient)` in each backward pass. What it returns replaces the gradient."""
        if self._node is None or not self._node.requires_grad:
            raise RuntimeError("This tensor gets no gradient, so a hook on it would never run.")
        shape, dtype = self.shape, self.dtype

        def run(g: Array) -> Array:
            lifted = isinstance(g, Tensor)
            shown = wrap(g._value, g._node) if lifted else wrap(g)
            result = hook(shown)
            result = as_gradient(
                shown if result is None else result, shape, dtype, "A hook's result"
            )
            if lifted and g._is_live and not result.requires_grad:
                raise GraphCutError("In a higher derivative, a hook that returns plain values")
            if lifted:
                return g if result._value is g._value and result._node is g._node else result
            anomalies.check_hook(hook, g, result._value)
            return result._value

        self._node.hooks = self._node.hooks or []
        self._node.hooks.append(run)
        return HookHandle(self._node.hooks, run)

    def detach(self) -> Tensor:
        """The same values, with no gradient flowing back through them."""
        return apply(shapes.detach, (self,))

    # Copying and pickling

    def __getstate__(self) -> tuple[Any, ...]:
        if self._is_live and not self.is_leaf:
            raise GraphCutError("Copying or pickling")
        leaf = self.requires_grad and self.is_leaf
        return self.numpy(), leaf, self.name, self._grad, getattr(self, "__dict__", {})

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        value, requires_grad, name, grad, attributes = state
        Tensor.__init__(self, value, requires_grad, name=name)
        self.grad = grad
        getattr(self, "__dict__", {}).update(attributes)

    # Writes. Each gives this Tensor a new array; nodes already recorded keep the old one.
    #
    #   into a leaf, of values that need no gradient    an update: it keeps its node
    #   into a result, or of values that need one       recorded: it moves to a new node
    #   into `.data`                                    an update of the original
    #   into what NumPy would have made a view          an error, as the original would miss it

    @property
    def data(self) -> Tensor:
        """The values outside the graph. Writing to them updates this tensor, unrecorded."""
        return _Data(self)

    @data.setter
    def data(self, data: Array) -> None:
        self._refuse_if_view()
        value = data._value if isinstance(data, Tensor) else _taken_in(data)
        if self.requires_grad and value.dtype.kind != "f":
            value = wrap(value).astype(self.dtype)._value
        self._update(value)

    def _update(self, value: Array) -> None:
        """Takes a new value and stays the same variable, as a parameter does in a step."""
        old, node = self._value, self._node
        self._value, self._logits = value, None
        if node is None:
            return
        if not node.requires_grad:
            self._new_leaf()
        elif value.shape != old.shape or value.dtype != old.dtype:
            node.owner, self._grad = nobody, None
            self._new_leaf(True).hooks = node.hooks

    def _become(self, result: Tensor, other: Array) -> Self:
        """Finishes a write, whose new value `result` was computed from `other`."""
        if result._value.shape != self._value.shape or result._value.dtype != self._value.dtype:
            mistakes.check_in_place(self, result)
            result = result.astype(self.dtype)
        node = result._node
        if node and node.requires_grad and (_needs_gradient(other) or not self.is_leaf):
            self._value, self._logits = result._value, None
            if self._is_parameter:  # `.grad` stays the gradient of the value that the user gave
                self._node, node.owner, node.name = node, nobody, self.name
            else:
                if self._node is not None:
                    self._node.owner = nobody
                self._move_to(node)
                self._grad = None
        else:
            self._update(result._value)
        return self

    @property
    def _is_parameter(self) -> bool:
        """Whether this tensor began as a leaf that needs a gradient."""
        node = self._node
        return bool(node and node.requires_grad and (node.op is None or node.owner is nobody))

    @property
    def _original(self) -> Tensor:
        """The tensor that a write to this one is meant for."""
        return self

    @property
    def _viewed(self) -> Tensor | None:
        """The tensor that NumPy would have made this one a view of, while it exists."""
        return None if self._base is None else self._base()

    def _refuse_if_view(self) -> None:
        if self._base is not None and self._viewed is not None:
            raise mistakes.write_through_view()

    def _in_place(self, op: Op, other: Array) -> Self:
        if self._base is not None and self.ndim:  # NumPy gives a single element as a copy
            self._refuse_if_view()
        return self._become(apply(op, (self, other)), other)

    def __getitem__(self, where: Any) -> Tensor:
        if (observer := mode.get().observer) is not None:
            where = observer.index(self, where)
        key, arrays = indexing.split_index(where)
        part = apply(indexing.gather, (self, *arrays), {"key": key})
        if will_store_back(sys._getframe(1)):
            part._base = None
            if self.is_leaf and part.requires_grad:
                part.__class__ = _PartOfParameter
        return part

    def __setitem__(self, where: Any, values: Array) -> None:
        self._refuse_if_view()
        if (observer := mode.get().observer) is not None:
            where = observer.index(self, where)
        is_live = isinstance(values, Tensor) and values._is_live
        if is_live and self.dtype.kind != "f":
            raise GraphCutError(f"Writing into a tensor of {self.dtype}")
        key, arrays = indexing.split_index(where)
        is_update = self.is_leaf and not is_live
        # A recorded write saves a leaf's array, but only the shape of a result's.
        put = _OVERWRITE if (is_update or not self.is_leaf) and self._is_unshared else indexing.put
        old = wrap(self._value) if is_update else self
        self._become(apply(put, (old, values, *arrays), {"key": key}), values)

    @property
    def _is_unshared(self) -> bool:
        """Whether nothing else can see this tensor's array, so that a write need not copy it."""
        return (
            mode.get().observer is None
            and type(self._value) is np.ndarray
            and self._value.flags.owndata
            and _references(self) == _UNSHARED
        )

    def zero_(self) -> Self:
        """Sets every element to zero, as in `w.grad.zero_()`."""
        self[...] = 0
        return self


class _PartOfParameter(Tensor):
    """`w[i]` in `w[i] -= step`, which like `w -= step` is recorded only if `step` needs that."""

    __slots__ = ()

    def _in_place(self, op: Op, other: Array) -> Any:
        return apply(op, (self if _needs_gradient(other) else wrap(self._value), other))


class _Data(Tensor):
    """What `.data` returns: a tensor outside the graph, whose writes reach the original."""

    __slots__ = ("_of",)

    def __init__(self, of: Tensor) -> None:
        self._of = of._original
        self._value = of._value
        self._base = of._base
        self._node = self._grad = self._logits = None

    @property
    def _original(self) -> Tensor:
        return self._of

    def _become(self, result: Tensor, other: Array) -> Self:
        super()._become(result, other)
        self._of._update(self._value)
        return self

    def _update(self, value: Array) -> None:
        super()._update(value)
        self._of._update(value)

    # A write starts from the original as it is now, or it would undo any made since.

    def _in_place(self, op: Op, other: Array) -> Self:
        self._refuse_if_view()
        self._value = self._of._value
        return self._become(apply(op, (self, other)), other)

    def __setitem__(self, where: Any, values: Array) -> None:
        if self.requires_grad or _needs_gradient(values):
            self._value = self._of._value
            return super().__setitem__(where, values)
        values = wrap(values._value) if isinstance(values, Tensor) else values
        self._value = None  # or else it would count as sharing the array
        try:
            with switched(recording=False):
                self._of[where] = values
        finally:
            self._value = self._of._value

    def __repr__(self) -> str:
        return repr(wrap(self._value))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.numpy(),)


class HookHandle(NamedTuple):
    """What `register_hook` returns."""

    hooks: list[Callable[[Array], Array]]
    hook: Callable[[Array], Array]

    def remove(self) -> None:
        if self.hook in self.hooks:
            self.hooks.remove(self.hook)


def _needs_gradient(x: Array) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def _references(tensor: Tensor) -> int:
    return sys.getrefcount(tensor._value)


_UNSHARED = _references(wrap(np.zeros(1)))
_OVERWRITE = Op("put", indexing.overwrite, *indexing.put.rules, variadic=True, forgets=True)


def as_tensor(x: Array) -> Tensor:
    """`x` itself if it is a Tensor, or else a copy of it in one."""
    return x if isinstance(x, Tensor) and not isinstance(x, Followed) else Tensor(x)


def as_gradient(grad: Array, shape: Shape, dtype: np.dtype[Any], role: str) -> Tensor:
    """A gradient from the user, checked against the shape that it must have."""
    grad = as_tensor(grad)
    if grad.shape != shape:
        raise ValueError(f"{role} must have the tensor's shape {shape}, not {grad.shape}.")
    return grad if grad.dtype == dtype else grad.astype(dtype)


def gradients(
    nodes: Sequence[Node],
    seeds: Sequence[tuple[Node, Tensor]],
    wanted: Collection[Node],
    record: bool = False,
    used: Sequence[Array] | None = None,
    checked: Collection[Node] = (),
) -> dict[Node, Tensor]:
    """The gradients of the `wanted` nodes. With `record`, they can be differentiated in turn.

    `used` holds, for each seed, a mask of the only elements that count. If any nodes are `checked`,
    NaN or inf in their gradients or in the cost is reported.
    """
    plain = _start([(node, seed._value) for node, seed in seeds], used)
    found: dict[Node, Tensor] = {}
    observer = mode.get().observer
    with np.errstate(all="ignore"):  # a fault that reaches a result is traced to its origin below
        if record or observer is not None:
            with switched(recording=record, strict=False):
                for node, g, _ in sweep(nodes, _start(seeds, used), wanted, lift=wrap):
                    g = as_tensor(g)
                    g = wrap(g._value, g._node if record else None)
                    found[node] = found[node] + g if node in found else g
        else:
            for node, g, _ in sweep(nodes, plain, wanted):
                found[node] = wrap(found[node]._value + g if node in found else g)

        if checked:
            # A whole array may hold inf on purpose, so it is tested only if some op met a fault.
            roots = [node.out for node, _ in seeds if node.op]
            results = [out for out in roots if out.size == 1 or any(node.line for node in nodes)]
            results += [found[node]._value for node in checked if node in found]
            if observer is not None:
                observer.must_be_finite(results)
            if not all(map(is_finite, results)):
                anomalies.report_origin(nodes, plain)
    return found


def _start(
    seeds: Sequence[tuple[Node, Array]], used: Sequence[Array] | None
) -> Sequence[tuple[Node, Array]]:
    if used is None:
        return seeds
    return [(node, Selected(g, mask)) for (node, g), mask in zip(seeds, used, strict=True)]
