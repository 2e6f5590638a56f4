"""gradcheck: a few trials in random directions, and a closer look at whatever fails."""

import math
import os
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_edu.checking.arguments import argument_names, with_lists_as_arrays
from tinygrad_edu.checking.array_subjects import ArrayCost, ArrayOp
from tinygrad_edu.checking.blame import Graph
from tinygrad_edu.checking.outcomes import outcomes_of
from tinygrad_edu.checking.report import Finding, GradcheckError, Report, Row
from tinygrad_edu.checking.results import not_wrong, overall_difference, wrong
from tinygrad_edu.checking.subjects import BackwardError, Subject
from tinygrad_edu.checking.surroundings import Surroundings, is_users
from tinygrad_edu.checking.tensor_subjects import Gradient, TensorFunction
from tinygrad_edu.checking.trials import generic
from tinygrad_edu.custom import CustomOp
from tinygrad_edu.graph import switched
from tinygrad_edu.op import Array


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
                      its gradients. Those of a dict go in a dict, as "W1" or "dW1".
    order             2 checks second derivatives as well
    seed              chooses the random directions, and dropout's masks
    raise_on_failure  if False, a report that is not ok is returned, and not raised inside an
                      AssertionError
    """
    __tracebackhide__ = True  # pytest shows the report, not this source
    _check_arguments(f, gradient, order)
    inputs = tuple(with_lists_as_arrays(x) for x in inputs)
    roots = dict(zip(argument_names(f, len(inputs)), inputs, strict=True))
    rng = np.random.default_rng(seed)
    with (
        Surroundings({"": f, **roots, " gradient": gradient}, seed) as surroundings,
        switched(recording=True, strict=False, observer=None),
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),
    ):
        subject: Subject
        if gradient is not None:
            subject = ArrayCost(f, inputs, surroundings, gradient)
        elif isinstance(f, CustomOp) and order == 1:
            subject = ArrayOp(f, inputs, surroundings)
        else:
            subject = TensorFunction(f, inputs, surroundings)
        report = _check(subject, rng)
        for n in range(2, order + 1):
            if report.ok:
                assert isinstance(subject, TensorFunction)
                subject = Gradient(subject, generic(rng, sum(map(math.prod, subject.shapes))))
                report = _with_order(report, _check(subject, rng), n)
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
    if not isinstance(order, int) or order < 1 or (gradient is not None and order > 1):
        raise ValueError(f"order must be 1, or more for a function of Tensors, not {order!r}.")


def _with_order(lower: Report, higher: Report, order: int) -> Report:
    rows = [row._replace(name=f"{row.name} (order {order})") for row in higher.rows]
    findings = [f._replace(message=f"At order {order}: {f.message}") for f in higher.findings]
    return Report((*lower.rows, *rows), tuple(findings), max(lower.difference, higher.difference))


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
        if isinstance(subject, Gradient):
            raise error.original from None
        if not isinstance(subject, TensorFunction):
            findings = [_crash(error.original)]
        elif not (graph and (findings := graph.faults([], check_part))):
            raise error.original from None
        return _without_comparison(subject, findings)

    cleared = [not_wrong(outcome, i) for i, outcome in enumerate(outcomes)]
    failing = [i for i, result in enumerate(cleared) if result is None]
    traced = []
    if graph and failing:
        traced = Graph(graph.subject, outcomes[failing[0]].trial.point).faults(failing, check_part)
    explain = not traced and not any(finding.cause == "state" for finding in findings)
    results = [
        result or wrong(outcomes[i], i, failing, explain) for i, result in enumerate(cleared)
    ]
    findings += traced + [result.finding for result in results if result.finding]
    if not findings and not any(result.row.verdict == "ok" for result in results):
        findings = [Finding(None, "unjudged", _TOO_ROUGH)]
    rows = tuple(result.row for result in results)
    return Report(rows, tuple(dict.fromkeys(findings)), overall_difference(results))


_TOO_ROUGH = (
    "No slope could be measured here: the function jumps, or its changes are lost in rounding. "
    "Check it at other inputs, nearer to 1 in size."
)


def _nothing_to_judge(subject: Subject, base: Array) -> str | None:
    if not any(x.size for x in subject.point):
        return (
            "There is nothing to check: no input or parameter holds any floating-point numbers. "
            "Integers are passed on as they are, so convert those that have a gradient to floats."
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
    lines = traceback.extract_tb(error.__traceback__)
    for line in [line for line in lines if is_users(line.filename)][-1:]:
        message += f" ({os.path.basename(line.filename)}, line {line.lineno}: {line.line})"
    return Finding(None, "error", message)


def _without_comparison(subject: Subject, findings: list[Finding]) -> Report:
    rows = [
        Row(name, x.shape, "unjudged", math.nan, x.size)
        for name, x in zip(subject.names, subject.point, strict=True)
    ]
    return Report(tuple(rows), tuple(findings), math.nan)
