"""gradcheck: a few trials in random directions, and a closer look at whatever fails."""

import math
import os
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_edu.checking.array_subjects import ArrayCost, ArrayOp
from tinygrad_edu.checking.blame import Graph
from tinygrad_edu.checking.causes import diagnose
from tinygrad_edu.checking.evidence import Evidence
from tinygrad_edu.checking.outcomes import outcomes_of
from tinygrad_edu.checking.report import Finding, GradcheckError, Report, Row
from tinygrad_edu.checking.results import not_wrong, overall_difference, wrong
from tinygrad_edu.checking.subjects import BackwardError, Subject, argument_names
from tinygrad_edu.checking.surroundings import Surroundings, is_users
from tinygrad_edu.checking.tensor_subjects import Gradient, TensorFunction
from tinygrad_edu.checking.trials import generic
from tinygrad_edu.custom import CustomOp
from tinygrad_edu.graph import switched
from tinygrad_edu.mistakes import real_array
from tinygrad_edu.op import Array
from tinygrad_edu.trees import leaves


def gradcheck(
    f: Callable[..., Any],
    *inputs: Any,
    gradient: Callable[..., Any] | None = None,
    order: int = 1,
    seed: int = 0,
    raise_on_failure: bool = True,
) -> Report:
    """Checks the gradients of `f(*inputs)` against finite differences, and says why any is wrong.

    `f` is a function of Tensors, a Module or a `custom_op`, with any number of outputs. Arrays
    and Tensors of floats are checked, in lists and dicts too, and so are the parameters that `f`
    uses. Other inputs are passed on as they are. Nothing is left changed.

    gradient          for a cost `f` in plain NumPy, a function of the same inputs that returns
                      its gradients: in order, or in a dict as "W1" or "dW1"
    order             2 checks second derivatives as well
    seed              chooses the random directions, and dropout's masks
    raise_on_failure  if False, a report that is not ok is returned, and not raised inside an
                      AssertionError
    """
    __tracebackhide__ = True  # pytest shows the report, not this source
    _check_arguments(f, gradient, order)
    inputs = tuple(real_array(x) if _is_list_of_floats(x) else x for x in inputs)
    roots = [("", f), *zip(argument_names(f, len(inputs)), inputs, strict=True), ("", gradient)]
    rng = np.random.default_rng(seed)
    with (
        Surroundings(roots, seed) as surroundings,
        switched(recording=True, strict=False, observer=None),
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),
    ):
        if gradient is not None:
            report = _check(ArrayCost(f, inputs, surroundings, gradient), rng)
        elif isinstance(f, CustomOp) and order == 1:
            op = ArrayOp(f, inputs, surroundings, {})
            op.add_other_numbers()
            report = _check(op, rng)
        else:
            subject = TensorFunction(f, inputs, surroundings)
            subject.add_parameters()
            report = _check(subject, rng)
            if report.ok and order == 2:
                report = _with_second_order(report, subject, rng)
    if raise_on_failure and not report.ok:
        raise GradcheckError(str(report), report, inputs)
    return report


def _check_arguments(f: Any, gradient: Any, order: int) -> None:
    if not callable(f):
        raise TypeError(
            f"gradcheck needs a function to call, not a {type(f).__name__}. Write "
            "gradcheck(f, x), not gradcheck(f(x))."
        )
    if gradient is not None and not callable(gradient):
        raise TypeError(
            "gradient= must be a function that takes the same inputs as the cost and returns the "
            "gradients, so that it can be run at other points too."
        )
    if order not in (1, 2) or (gradient is not None and order == 2):
        raise ValueError(f"order must be 1, or 2 for a function of Tensors, not {order!r}.")


def _is_list_of_floats(argument: Any) -> bool:
    kinds = set(map(type, leaves(argument))) if isinstance(argument, list) else set()
    return kinds <= {int, float, np.float64} and bool(kinds - {int})


def _with_second_order(first: Report, subject: TensorFunction, rng: np.random.Generator) -> Report:
    second = _check(Gradient(subject, generic(rng, sum(map(math.prod, subject.shapes)))), rng)
    rows = [row._replace(name=f"{row.name} (order 2)") for row in second.rows]
    findings = [f._replace(message=f"At order 2: {f.message}") for f in second.findings]
    return Report((*first.rows, *rows), tuple(findings), max(first.difference, second.difference))


def _check(subject: Subject, rng: np.random.Generator, whole: bool = True) -> Report:
    """The report on a subject. If it is the `whole` function, faults are traced to their ops."""
    base = subject.start()
    if reason := _nothing_to_judge(subject, base):
        return _without_comparison(subject, [Finding(None, "unjudged", reason)])
    graph = Graph(subject, subject.point) if whole and isinstance(subject, TensorFunction) else None

    def check_part(part: Subject) -> Sequence[Finding]:
        return _check(part, rng, whole=False).findings

    try:
        findings = [*subject.side_effects(), *(graph.side_effects() if graph else ())]
        outcomes = outcomes_of(subject, base, rng)
    except BackwardError as error:
        if isinstance(subject, ArrayOp):
            return _without_comparison(subject, [_crash(error.args[0])])
        # Some of our ops cannot run alone: a loss may look back at the sigmoid before it.
        findings = graph.faults([], check_part) if graph else []
        if graph and not findings:
            raise error.args[0] from None
        return _without_comparison(subject, findings)

    cleared = [not_wrong(outcome, subject, i) for i, outcome in enumerate(outcomes)]
    failing = {i: outcome for i, outcome in enumerate(outcomes) if outcome and not cleared[i]}
    # Most side effects can spoil gradients, and a diagnosis of those would mislead.
    explain = all(finding.input == "dout" for finding in findings)
    if graph and failing and explain:
        point = failing[min(failing)].trial.point
        traced = Graph(graph.subject, point).faults(list(failing), check_part)
        findings, explain = findings + traced, not traced
    evidence = {i: Evidence(failing[i], i, thorough=explain) for i in failing}
    findings += [diagnose(e, failing) for e in evidence.values() if explain]
    if graph and failing and explain and _OF_THE_WHOLE.isdisjoint(f.cause for f in findings):
        return _without_comparison(subject, [Finding(None, "unjudged", _TOO_SENSITIVE)])
    results = [result or wrong(evidence[i]) for i, result in enumerate(cleared)]

    rows = [result.row for result in results]
    if not findings and not any(row.verdict == "ok" for row in rows):
        findings = [Finding(None, "unjudged", _TOO_ROUGH)]
    for name, _, data in subject.skipped:
        rows.append(Row(name, np.shape(data), note="no gradient returned: taken for data"))
    return Report(tuple(rows), tuple(dict.fromkeys(findings)), overall_difference(results))


_OF_THE_WHOLE = {"kink", "ties", "nan", "detached"}  # causes that need no op to be wrong
_TOO_SENSITIVE = (
    "The measured slope differs from the gradient, but every op is right on its own, so rounding "
    "inside the function is the likely reason. Check it at other inputs, nearer to 1 in size."
)
_TOO_ROUGH = (
    "No slope could be measured here: the function jumps, or its changes are lost in rounding. "
    "Check it at other inputs, nearer to 1 in size."
)


def _nothing_to_judge(subject: Subject, base: Array) -> str | None:
    if not any(x.size for x in subject.point):
        return (
            "There is nothing to check: no input or parameter is an array with floats in it. "
            "Anything else is passed on as it is, so convert it with np.asarray(x, float)."
        )
    if not base.size:
        return "The function returns no floating-point numbers, so it has no gradient to check."
    if not np.isfinite(base).any():
        return "The output is NaN or inf throughout. Check it at inputs where it has a value."
    if not np.array_equal(base, subject.outputs(subject.point), equal_nan=True):
        return (
            "Two calls with the same inputs gave different outputs. Draw random numbers from tg, "
            "from np.random's functions or from a generator made outside the function, which are "
            "all held still for the check, and not from a new, unseeded generator."
        )
    return None


def _crash(error: Exception) -> Finding:
    message = f"backward failed with {type(error).__name__}: {str(error).strip()}"
    lines = [line for line in traceback.extract_tb(error.__traceback__) if is_users(line.filename)]
    for line in lines[-1:]:
        message += f" ({os.path.basename(line.filename)}, line {line.lineno}: {line.line})"
    return Finding(None, "error", message)


def _without_comparison(subject: Subject, findings: list[Finding]) -> Report:
    named = zip(subject.names, subject.point, strict=True)
    rows = tuple(Row(name, x.shape, unjudged=x.size) for name, x in named)
    return Report(rows, tuple(findings), math.nan)
