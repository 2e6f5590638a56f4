"""gradcheck: a few trials in random directions, and a closer look at whatever fails."""

import math
import os
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_edu.callers import _LIBRARIES
from tinygrad_edu.checking.blame import Graph
from tinygrad_edu.checking.causes import diagnose
from tinygrad_edu.checking.evidence import Evidence
from tinygrad_edu.checking.regions import index_of
from tinygrad_edu.checking.report import Finding, GradcheckError, Report, Row
from tinygrad_edu.checking.slopes import norm
from tinygrad_edu.checking.subjects import (
    ArrayCost,
    ArrayOp,
    BackwardError,
    Gradient,
    Point,
    Subject,
    TensorFunction,
    argument_names,
)
from tinygrad_edu.checking.surroundings import Surroundings
from tinygrad_edu.checking.trials import Outcome, Trial, generic, nudged
from tinygrad_edu.custom import CustomOp
from tinygrad_edu.graph import switched
from tinygrad_edu.op import Array
from tinygrad_edu.trees import leaves

MAX_SINGLY = 64
"""A variable that cannot be judged whole is tried element by element, up to this size."""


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
    inputs = tuple(_with_lists_as_arrays(x) for x in inputs)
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
        raise GradcheckError(report)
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


def _with_lists_as_arrays(x: Any) -> Any:
    kinds = {type(item) for item in leaves(x)} if isinstance(x, list) else set()
    return np.array(x) if kinds - {int} and kinds <= {int, float, np.float64} else x


def _with_order(lower: Report, higher: Report, order: int) -> Report:
    rows = [row._replace(name=f"{row.name} (order {order})") for row in higher.rows]
    findings = [f._replace(message=f"At order {order}: {f.message}") for f in higher.findings]
    return Report((*lower.rows, *rows), tuple(findings), max(lower.difference, higher.difference))


class _Result(NamedTuple):
    """A variable's row and finding, with ‖claimed − true‖, ‖claimed‖ and ‖true‖."""

    row: Row
    finding: Finding | None
    lengths: tuple[float, float, float]


def _check(subject: Subject, rng: np.random.Generator, whole: bool = True) -> Report:
    """The report on a subject. If it is the `whole` function, faults are traced to their ops."""
    base = subject.start()
    if reason := _nothing_to_judge(subject, base):
        return _without_comparison(subject, "unjudged", [Finding(None, "unjudged", reason)])
    graph = Graph(subject, subject.point) if whole and isinstance(subject, TensorFunction) else None

    def check_part(part: Subject) -> Sequence[Finding]:
        return _check(part, rng, whole=False).findings

    try:
        findings = [*subject.side_effects(), *(graph.side_effects() if graph else ())]
        outcomes, notes = _outcomes(subject, base, rng)
    except BackwardError as error:
        cause = error.__cause__
        assert cause is not None
        if not isinstance(subject, TensorFunction):
            findings = [Finding(None, "error", _raised(cause))]
        elif not (graph and (findings := graph.faults([], check_part))):
            raise cause from None
        return _without_comparison(subject, "unjudged", findings)

    failing = [i for i, outcome in enumerate(outcomes) if outcome.wrong]
    traced = []
    if graph and failing:
        traced = Graph(graph.subject, outcomes[failing[0]].trial.point).faults(failing, check_part)
    explain = not traced and not any(finding.cause == "state" for finding in findings)
    results = [
        _wrong(outcome, i, failing, notes[i], explain)
        if outcome.wrong
        else _not_wrong(outcome, i, notes[i])
        for i, outcome in enumerate(outcomes)
    ]
    findings += traced + [result.finding for result in results if result.finding]
    if not findings and not any(result.row.verdict == "ok" for result in results):
        findings = [Finding(None, "unjudged", _TOO_ROUGH)]
    lengths = np.array([r.lengths for r in results if not math.isnan(r.row.difference)])
    difference = _difference(*map(norm, lengths.T)) if len(lengths) else math.nan
    if any(r.row.verdict == "wrong" and math.isnan(r.row.difference) for r in results):
        difference = math.nan
    return Report(tuple(r.row for r in results), tuple(dict.fromkeys(findings)), difference)


_TOO_ROUGH = (
    "No slope could be measured here: the function jumps, or its changes are lost in rounding. "
    "Check it at other inputs, nearer to 1 in size."
)


def _nothing_to_judge(subject: Subject, base: Array) -> str | None:
    if not any(x.size for x in subject.point):
        return (
            "There is nothing to check: no input or parameter holds a floating-point number. "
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


def _raised(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    where = "".join(
        f" ({os.path.basename(frame.filename)}, line {frame.lineno}: {frame.line})"
        for frame in [f for f in frames if not f.filename.startswith(_LIBRARIES)][-1:]
    )
    return f"backward failed with {type(error).__name__}: {str(error).strip()}{where}"


def _without_comparison(subject: Subject, verdict: str, findings: list[Finding]) -> Report:
    rows = [
        Row(name, x.shape, verdict, math.nan, x.size)
        for name, x in zip(subject.names, subject.point, strict=True)
    ]
    return Report(tuple(rows), tuple(findings), math.nan)


def _trials(subject: Subject, point: Point, base: Array, rng: np.random.Generator) -> list[Trial]:
    first = Trial(subject, point, base, generic(rng, base.size), rng)
    opposite = -np.copysign(generic(rng, base.size), first.upstream)
    upstreams = [opposite, first.balanced()] if base.size > 1 else [opposite]
    return [first, *(Trial(subject, point, base, upstream, rng) for upstream in upstreams)]


def _compare(trials: list[Trial], i: int) -> Outcome:
    """The first outcome that is wrong, or else the one that judged the most."""
    outcomes = []
    for trial in trials:
        outcomes.append(trial.compare(i))
        if outcomes[-1].wrong:
            return outcomes[-1]
    return min(outcomes, key=lambda outcome: outcome.unjudged)


_BESIDE = "at a kink, so judged just beside it"
_TIES = "wrong at ties"


def _outcomes(
    subject: Subject, base: Array, rng: np.random.Generator
) -> tuple[list[Outcome], list[str]]:
    """An outcome for each variable, and a note on how it was reached."""
    trials = _trials(subject, subject.point, base, rng)
    outcomes = [_compare(trials, i) for i in range(len(subject.point))]
    notes = [""] * len(outcomes)
    beside: list[Trial] | None = None
    for i, outcome in enumerate(outcomes):
        if outcome.wrong or not outcome.unjudged:
            continue
        # At a kink there is no slope to measure, but there is one right beside it.
        beside = _trials_beside(trials[0]) if beside is None else beside
        if beside and ((there := _compare(beside, i)).wrong or there.unjudged < outcome.unjudged):
            outcomes[i], notes[i] = there, _BESIDE
            if not there.wrong and not trials[0].keeps_ties(i):
                outcomes[i], notes[i] = Outcome(trials[0], wrong=True), _TIES
        if outcomes[i].unjudged and not outcomes[i].wrong and subject.point[i].size <= MAX_SINGLY:
            outcomes[i] = outcomes[i].trial.compare_singly(i)
    return outcomes, notes


def _trials_beside(trial: Trial) -> list[Trial]:
    for upward in False, True:  # the second for functions, like sqrt, whose domain ends at 0
        point = nudged(trial.point, trial.rng, upward)
        base = trial.outputs_at(point)
        if np.isfinite(base[trial.finite]).all():
            return _trials(trial.subject, point, base, trial.rng)
    return []


def _difference(gap: float, claimed: float, true: float) -> float:
    return float(gap / (claimed + true)) if gap else 0.0


def _unit(trial: Trial) -> float:
    """What to divide by so that the gradients of a cost read as they would with upstream 1."""
    return float(trial.upstream[0]) if trial.upstream.size == 1 else 1.0


def _not_wrong(outcome: Outcome, i: int, note: str) -> _Result:
    trial, left = outcome.trial, outcome.unjudged
    name, x = trial.subject.names[i], trial.point[i]
    if left == x.size:
        note = "no slope could be measured" if left else "empty"
        return _Result(Row(name, x.shape, "unjudged", math.nan, left, note=note), None, (0, 0, 0))
    if left:
        note = f"{left:,} of {x.size:,} elements unjudged"
    size = norm(trial.claims[i]) / abs(_unit(trial))
    lengths = norm(np.array(outcome.gaps)) / abs(_unit(trial)) * bool(size), size, size
    row = Row(name, x.shape, "ok", _difference(*lengths), left, note=note)
    return _Result(row, None, lengths)


def _wrong(outcome: Outcome, i: int, failing: list[int], note: str, explain: bool) -> _Result:
    trial, unit = outcome.trial, _unit(outcome.trial)
    name, x, returned = trial.subject.names[i], trial.point[i], trial.returned[i]
    row = Row(name, x.shape, "wrong", math.nan, note=note)
    if note == _TIES:
        message = (
            f"The gradient of {name} is wrong where its elements tie: their shares do not add up "
            "to the whole. Give it to one of them, or divide the mask by its sum."
        )
        return _Result(row, Finding(name, "ties", message) if explain else None, (0, 0, 0))
    if returned is None and isinstance(trial.subject, ArrayOp | ArrayCost) and _like_labels(x):
        row = Row(name, x.shape, "unjudged", math.nan, x.size, note="no gradient: taken for labels")
        return _Result(row, None, (0, 0, 0))

    evidence = Evidence(trial, i, outcome.witness)
    finding = diagnose(evidence, failing) if explain else None
    if returned is not None and returned.shape != x.shape:
        return _Result(row._replace(note=f"gradient of shape {returned.shape}"), finding, (0, 0, 0))
    gap, true = evidence.lengths()
    lengths = gap / abs(unit), norm(evidence.claim) / abs(unit), true / abs(unit)
    spoilt = returned is not None and not np.isfinite(returned).all()
    worst = outcome.witness if spoilt else evidence.worst()
    row = row._replace(difference=math.nan if spoilt else _difference(*lengths))
    if worst is not None:
        row = row._replace(
            worst=index_of(worst, x.shape),
            claimed=float((returned if spoilt else evidence.claim).flat[worst] / unit),
            measured=float(evidence.true.flat[worst] / unit),
        )
    return _Result(row, finding, lengths)


def _like_labels(x: Array) -> bool:
    return bool((x == np.round(x)).all() and np.ptp(x) > 0)
