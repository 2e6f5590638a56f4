"""Derivatives of functions, as in JAX. They nest to any order.

Arguments and results may be arrays, Tensors, or lists, tuples and dicts of them. Arrays in give
arrays out, unless the result depends on a Tensor whose own gradient is being recorded.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tinygrad_edu.anomalies import is_finite
from tinygrad_edu.batching import Batch
from tinygrad_edu.graph import Node, ancestry, mode, switched
from tinygrad_edu.modes import enable_grad
from tinygrad_edu.op import Array
from tinygrad_edu.ops.arithmetic import add
from tinygrad_edu.ops.shape import moveaxis, stack
from tinygrad_edu.squares import hidden_terms, zero_lengths
from tinygrad_edu.tensor import Tensor, as_gradient, as_tensor, gradients, wrap
from tinygrad_edu.trees import leaves, leaves_like, map_leaves, rebuild

Function: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | Sequence[int]

MAX_JACOBIAN_ELEMENTS = 2**28
BATCH_ELEMENTS = 2**16


def _is_live(x: Array) -> bool:
    return isinstance(x, Tensor) and x._is_live


def _variable(x: Array) -> Tensor:
    """`x` as a tensor that needs a gradient."""
    x = as_tensor(x)
    if x.dtype.kind != "f":
        x = x.astype(np.float64)
    return wrap(x._value).requires_grad_()


class _Trace:
    """One recorded call of `f(primals)`, from which derivatives can be taken many times."""

    def __init__(self, f: Function, primals: Any, has_aux: bool = False) -> None:
        self.primals = primals
        self.transpose_of: _Trace | None = None
        self.given = given = leaves(primals)
        sources = [x if _is_live(x) else _variable(x) for x in given]
        with enable_grad():
            # Fresh nodes tell this call's variables from any outer use of the same tensors.
            arguments = [wrap(x._value, x._node).copy() for x in sources]
            self.inputs: list[Node] = [x._node for x in arguments if x._node]
            self.result, self.aux = f(rebuild(primals, arguments)), None
        if has_aux:
            if not isinstance(self.result, tuple | list) or len(self.result) != 2:
                raise TypeError("With has_aux=True the function must return (result, aux).")
            self.result, self.aux = self.result
        self.outputs = [wrap(t._value, t._node) for t in map(as_tensor, leaves(self.result))]

        # The sweep visits only what depends on the arguments. If anything else that led to a
        # result needs a gradient, someone outside is differentiating too: this trace is `nested`.
        ours = {new._node for new, old in zip(sources, given, strict=True) if new is not old}
        results = self.outputs + [t for t in leaves(self.aux) if isinstance(t, Tensor)]
        roots = [t._node for t in results if t._node is not None]
        self.dependent, nested = dict.fromkeys(self.inputs), any(map(_is_live, given))
        for node in ancestry(roots, since=self.inputs[0].serial if self.inputs else 0):
            if node in self.dependent or any(parent in self.dependent for parent in node.inputs):
                self.dependent[node] = None
            elif node not in ours and not node.released:
                nested = nested or self._is_outer(node)
        self.nodes = list(self.dependent)
        self.nested = nested and mode.get().recording

    @property
    def runs_user_code(self) -> bool:
        return any(node.hooks or (node.op and node.op.impure) for node in self.nodes)

    def _is_outer(self, node: Node) -> bool:
        """Whether someone outside could ask for a gradient through a node that `f` only used."""
        made_before = not self.inputs or node.serial < self.inputs[0].serial
        return made_before or (node.op is None and node.owner() is not None)

    def pull(
        self,
        cotangents: Sequence[Tensor | None],
        record: bool,
        used: Array = None,
        check: bool = True,
    ) -> list[Tensor]:
        """The gradient of each input, given the gradients of the outputs."""
        seeds = [
            (out._node, seed)
            for out, seed in zip(self.outputs, cotangents, strict=True)
            if seed is not None and out._node is not None and out._node in self.dependent
        ]
        masks = None if used is None else [used] * len(seeds)
        lengths = zero_lengths(self.nodes) if record and not self.runs_user_code else []
        checked = self.inputs if check and self.transpose_of is None else ()
        found = gradients(self.nodes, seeds, {*self.inputs, *lengths}, record, masks, checked)
        if slopes := {r: found[r] for r in lengths if r in found and found[r].requires_grad}:
            for node, term in hidden_terms(slopes, self.nodes, set(self.inputs)).items():
                found[node] = enable_grad()(add)(found[node], term)
        if check and not checked:
            self.check([grad._value for grad in found.values()])
        return [
            found[node] if node in found else wrap(np.zeros(node.shape, node.dtype))
            for node in self.inputs
        ]

    def transposed(self) -> "_Trace":
        """A trace whose `pull` pushes tangents forward: `pull` is linear, so differentiate it."""
        zeros = [np.zeros(out.shape, out.dtype) for out in self.outputs]
        trace = _Trace(lambda cotangents: self.pull(cotangents, record=True, check=False), zeros)
        trace.transpose_of = self
        return trace

    def check(self, derivatives: Sequence[Array]) -> None:
        """Traces any NaN or inf through the user's own ops, and not through their derivatives."""
        if (observer := mode.get().observer) is not None:
            observer.must_be_finite(derivatives)
        trace = self.transpose_of or self
        if any(node.line for node in trace.nodes) or not all(map(is_finite, derivatives)):
            ones = [wrap(np.ones(out.shape, out.dtype)) for out in trace.outputs]
            with switched(observer=None):
                trace.pull(ones, record=False)

    def deliver(self, tree: Any, recorded: bool = False) -> Any:
        """Results in the form that the caller expects."""

        def convert(t: Any) -> Any:
            if not isinstance(t, Tensor) or self.nested or recorded:
                return t
            if (observer := mode.get().observer) is not None:
                return observer.deliver(wrap(t._value), self.given)
            if any(isinstance(x, Tensor) for x in self.given):
                return wrap(t._value)
            return np.array(t._value)[()]

        return map_leaves(convert, tree)


def _trace_call(
    f: Function, args: Sequence[Any], kwargs: dict[str, Any], argnums: Argnums, has_aux: bool
) -> _Trace:
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    valid = {n % len(args) for n in positions if -len(args) <= n < len(args)}
    if len(valid) != len(positions):
        raise TypeError(
            f"{argnums=} must name different positional arguments, and there are {len(args)}."
        )

    def call(chosen: Any) -> Any:
        full = list(args)
        for n, value in zip(positions, [chosen] if isinstance(argnums, int) else chosen):  # noqa: B905
            full[n] = value
        return f(*full, **kwargs)

    primals = args[argnums] if isinstance(argnums, int) else tuple(args[n] for n in positions)
    return _Trace(call, primals, has_aux)


def _like(f: Function) -> Callable[[Function], Function]:
    return functools.wraps(f, assigned=("__name__", "__qualname__"), updated=())


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns `f`'s scalar result and its gradient for the arguments `argnums`.

    With `has_aux`, `f` returns (result, aux), and this returns ((result, aux), gradient).
    """

    @_like(f)
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        trace = _trace_call(f, args, kwargs, argnums, has_aux)
        if isinstance(trace.result, list | tuple | dict | None) or trace.outputs[0].size != 1:
            raise ValueError(
                "grad needs a function that returns one number, but this one returned shape "
                f"{map_leaves(np.shape, trace.result)}. Sum the result, or use jacobian."
            )
        [out] = trace.outputs
        grads = trace.pull([wrap(np.ones(out.shape, out.dtype))], trace.nested)
        value = (out, trace.aux) if has_aux else out
        return trace.deliver(value), trace.deliver(rebuild(trace.primals, grads))

    return both


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the gradient of `f`'s scalar result for the arguments `argnums`.

    With `has_aux`, `f` returns (result, aux), and this returns (gradient, aux).
    """
    both = value_and_grad(f, argnums, has_aux)

    @_like(f)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, grads = both(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return gradient


def _directions(tree: Any, given: Any, likes: Sequence[Any], role: str) -> list[Tensor]:
    pairs = zip(leaves_like(tree, given, role), likes, strict=True)
    return [as_gradient(x, like.shape, like.dtype, role) for x, like in pairs]


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and a function from a gradient of that result to a tuple of the primals'."""
    trace = _Trace(lambda args: f(*args), primals, has_aux)

    def pullback(cotangent: Any) -> Any:
        seeds = _directions(trace.result, cotangent, trace.outputs, "The cotangent")
        record = (trace.nested and mode.get().recording) or any(map(_is_live, seeds))
        return trace.deliver(rebuild(primals, trace.pull(seeds, record)), record)

    result = trace.deliver(rebuild(trace.result, trace.outputs))
    return (result, pullback, trace.deliver(trace.aux)) if has_aux else (result, pullback)


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative in the direction `tangents`."""
    if not isinstance(primals, list | tuple):
        raise TypeError("jvp takes tuples of arguments, as in jvp(f, (x,), (v,)).")
    trace = _Trace(lambda args: f(*args), primals)
    seeds = _directions(primals, tangents, trace.inputs, "The tangents")
    record = trace.nested or any(map(_is_live, seeds))
    pushed = trace.transposed().pull(seeds, record)
    return (
        trace.deliver(rebuild(trace.result, trace.outputs)),
        trace.deliver(rebuild(trace.result, pushed), record),
    )


def _rows(trace: _Trace, out: Tensor, record: bool) -> list[Tensor]:
    """For each input, its gradient from each element of `out`, with one sweep an element."""
    rows = []
    for i in range(out.size):
        chosen = np.zeros(out.shape, np.bool_)
        chosen.flat[i] = True
        seeds = [wrap(chosen.astype(o.dtype)) if o is out else None for o in trace.outputs]
        rows.append(trace.pull(seeds, record, used=chosen))
    return [stack(column) for column in zip(*rows, strict=True)]


def _rows_in_batches(trace: _Trace, out: Tensor) -> list[Tensor]:
    """As `_rows`, for plain arrays, with as many elements to a sweep as stay in the cache."""
    largest = max([1, out.size, *(math.prod(node.shape) for node in trace.nodes)])
    step = max(BATCH_ELEMENTS // largest, 1)
    blocks = [np.zeros((out.size, *node.shape), node.dtype) for node in trace.inputs]
    for start in range(0, out.size, step):
        n = min(step, out.size - start)
        chosen = np.eye(out.size, n, -start, np.bool_).reshape(*out.shape, n)
        seeds = [wrap(Batch(chosen.astype(o.dtype))) if o is out else None for o in trace.outputs]
        grads = trace.pull(seeds, record=False, used=Batch(chosen), check=False)
        for block, grad in zip(blocks, grads, strict=True):
            if type(grad._value) is Batch:  # or else it is zero
                block[start : start + n] = np.moveaxis(grad._value.stacked, -1, 0)
    trace.check(blocks)
    return list(map(wrap, blocks))


def _blocks(trace: _Trace, record: bool) -> list[list[Tensor]]:
    """d output / d input for each pair."""
    is_plain = not record and mode.get().observer is None and not trace.runs_user_code
    blocks = []
    for out in trace.outputs:
        in_batches = not out.size or (is_plain and out.size > 1)
        rows = _rows_in_batches(trace, out) if in_batches else _rows(trace, out, record)
        blocks.append([block.reshape(out.shape + block.shape[1:]) for block in rows])
    return blocks


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns every derivative of `f`, shaped as the result, then the argument."""

    @_like(f)
    def matrix(*args: Any, **kwargs: Any) -> Any:
        trace = _trace_call(f, args, kwargs, argnums, has_aux=False)
        n_out = sum(out.size for out in trace.outputs)
        n_in = sum(math.prod(node.shape) for node in trace.inputs)
        if n_out * n_in > MAX_JACOBIAN_ELEMENTS:
            raise ValueError(
                f"A Jacobian of {n_out:,} × {n_in:,} is past the limit of "
                f"{MAX_JACOBIAN_ELEMENTS:,} elements. jvp and vjp multiply by it without making it."
            )
        # Columns are cheaper for a tall matrix, but differentiate the rules, which custom ops bar.
        if 2 * n_in < n_out and not trace.runs_user_code:
            columns = _blocks(trace.transposed(), trace.nested)
            blocks = [
                [
                    moveaxis(column[i], range(len(x.shape)), range(-len(x.shape), 0))
                    for column, x in zip(columns, trace.inputs, strict=True)
                ]
                for i in range(len(trace.outputs))
            ]
        else:
            blocks = _blocks(trace, trace.nested)
        return trace.deliver(rebuild(trace.result, [rebuild(trace.primals, b) for b in blocks]))

    return matrix


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns every second derivative of `f`."""
    return jacobian(jacobian(f, argnums), argnums)
