"""One trace of a function, as generated Python: check the guard, run the program, commit."""

import gc
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_edu.compiler.tracing.calls import Calls
from tinygrad_edu.compiler.tracing.capture import Capture
from tinygrad_edu.compiler.tracing.commit import Commit
from tinygrad_edu.compiler.errors import refusal
from tinygrad_edu.compiler.tracing.guard import Guard, History
from tinygrad_edu.compiler.script import Miss, Script
from tinygrad_edu.compiler.tracing.simplify import Program, simplify
from tinygrad_edu.compiler.tracing.state import TensorState
from tinygrad_edu.graph import switched
from tinygrad_edu.op import Array

Replay = Callable[..., Any]
STOPPED = Miss("a branch on a tensor's value went the other way, or an op refused its input")


def trace(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    recording: bool,
    history: History,
) -> tuple[Replay, Program, list[Array], bool]:
    """Runs `function`, and leaves all that it can see as it was.

    Returns `replay(args, kwargs, recording, run)`, the program that `run` must run, that program's
    outputs for this call, and whether the trace can be expected to hold for the next.
    """
    history.begin()
    script = Script()
    guard = Guard(script, history)
    capture = Capture(guard)
    script.require(f"recording is {recording}", "no_grad was turned on or off")
    try:
        commit = Commit(capture, _observe(capture, function, args, kwargs))
    finally:
        guard.undo()
    outputs = [_owned(step.value, capture) for step in commit.outputs]
    commit.forget()
    _pin_strangers(capture)

    program = simplify(capture, list(commit.outputs))
    sources = [capture.inputs[step] for step in program.inputs]
    given = [_argument(script, source) for source in sources]
    guard.require_distinct([s for s in sources if isinstance(s, TensorState)] + commit.touched)
    script.attempt("something that it uses has gone, or changed its type")
    script.lines += [
        f"outputs = run({', '.join(given)})",
        f"if outputs is None: return {script.constant(STOPPED)}",
        f"[{', '.join(commit.outputs.values())}] = outputs",
        *commit.lines,
    ]
    return script.function("args, kwargs, recording, run"), program, outputs, commit.settled


def _observe(
    capture: Capture, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    guard, script = capture.guard, capture.guard.script
    calls = Calls(guard.variables, capture.around_custom)
    script.require(f"len(args) == {len(args)}", "the number of arguments changed")
    keys = f"[*kwargs] == {script.constant([*kwargs])}" if kwargs else "not kwargs"
    script.require(keys, "the keyword arguments changed")
    try:
        shown = guard.visit(function, script.constant(function), "the function")
        positional = [
            guard.visit(x, f"args[{i}]", name, loose=True)
            for (i, x), name in zip(enumerate(args), _parameter_names(function), strict=False)
        ]
        named = {
            key: guard.visit(x, f"kwargs[{script.constant(key)}]", key, loose=True)
            for key, x in kwargs.items()
        }
        with switched(observer=capture), calls.following():
            result = shown(*positional, **named)
    except (AttributeError, TypeError) as error:
        error.add_note("While tg.jit traces a function, Tensors stand in for its NumPy arrays.")
        raise
    finally:
        guard.variables.watch_added()
        if swallowed := capture.error or calls.error:
            raise swallowed
    capture.check_randomness()
    return result


def _parameter_names(function: Callable[..., Any]) -> Any:
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()
    return itertools.chain(names, (f"argument {i}" for i in itertools.count(len(names) + 1)))


def _owned(value: Array, capture: Capture) -> Array:
    """A traced value, apart from any array that the user can write to."""
    arrays = (s.array for s in capture.guard.states.values() if s.array is not None)
    return value.copy("K") if any(np.may_share_memory(value, a) for a in arrays) else value


def _pin_strangers(capture: Capture) -> None:
    """Deals with Tensors that the guard never saw, yet outlive the call, as a cached one does."""
    script = capture.guard.script
    if any(ref() is not None and ref().requires_grad for ref, _ in capture.strangers):  # type: ignore[union-attr]
        gc.collect()
    for ref, value in capture.strangers:
        if (tensor := ref()) is not None:
            if tensor.requires_grad:
                raise refusal(
                    f"it gets a parameter of shape {tensor.shape} from a cache or the like",
                    "Pass it as an argument, or keep it in a variable or an attribute.",
                )
            condition = f"{script.constant(tensor)}._value is {script.constant(value)}"
            script.require(condition, "a cached tensor changed")


def _argument(script: Script, source: Any) -> str:
    """What to pass for one of the program's inputs, which is compiled for its layout."""
    if not isinstance(source, TensorState):
        return str(source.name)
    name = script.let(source.source)
    if not source.value.ndim:
        return script.let(script.call(np.asarray, name))
    strides = script.constant(source.value.strides)
    script.require(f"{name}.strides == {strides}", f"{source.path} changed its layout in memory")
    return name
