"""From the outcome for one variable to its row in the report."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from tinygrad_edu.checking.causes import diagnose
from tinygrad_edu.checking.evidence import Evidence
from tinygrad_edu.checking.indices import index_of
from tinygrad_edu.checking.report import Finding, Row
from tinygrad_edu.checking.slopes import Verdict, norm
from tinygrad_edu.checking.tensor_subjects import TensorFunction
from tinygrad_edu.checking.trials import Outcome


class Result(NamedTuple):
    """A variable's row, with ‖claimed − true‖, ‖claimed‖ and ‖true‖, and why it is wrong."""

    row: Row
    lengths: tuple[float, float, float] = (0, 0, 0)
    finding: Finding | None = None


def _difference(gap: float, claimed: float, true: float) -> float:
    return float(gap / (claimed + true)) if gap else 0.0


def overall_difference(results: Sequence[Result]) -> float:
    """‖g − n‖ / (‖g‖ + ‖n‖) for all of the variables as one vector."""
    judged = [result for result in results if result.row.verdict != "unjudged"]
    if not judged or any(math.isnan(result.row.difference) for result in judged):
        return math.nan
    return _difference(*map(norm, np.array([result.lengths for result in judged]).T))


def not_wrong(outcome: Outcome, i: int) -> Result | None:
    """The result for a variable that is right, or unjudged, or only seemed to be wrong."""
    if outcome.wrong:
        return _labels(outcome, i) or _symmetric(outcome, i)
    trial, left = outcome.trial, outcome.unjudged
    name, x = trial.subject.names[i], trial.point[i]
    if left == x.size:
        note = "no slope could be measured" if left else "empty"
        return Result(Row(name, x.shape, "unjudged", math.nan, left, note=note))
    notes = {
        "judged just beside this point, which is a kink or too steep": outcome.beside,
        "off by under 0.01%, as from a rounded constant": outcome.slight,
        f"{left:,} of {x.size:,} elements unjudged": left,
    }
    size = norm(trial.claims[i]) / abs(trial.unit)
    lengths = norm(np.array(outcome.gaps)) / abs(trial.unit) * bool(size), size, size
    note = "; ".join(text for text, applies in notes.items() if applies)
    return Result(Row(name, x.shape, "ok", _difference(*lengths), left, note=note), lengths)


def _labels(outcome: Outcome, i: int) -> Result | None:
    """A handwritten backward rightly gives None for labels and masks, even if they are floats."""
    trial = outcome.trial
    name, x = trial.subject.names[i], trial.point[i]
    if trial.returned[i] is not None or isinstance(trial.subject, TensorFunction):
        return None
    if (x != x.round()).any() or np.ptp(x) == 0:
        return None
    note = "whole numbers with no gradient: taken for labels"
    return Result(Row(name, x.shape, "unjudged", math.nan, x.size, note=note))


def _symmetric(outcome: Outcome, i: int) -> Result | None:
    """cholesky and eigh read one triangle of a symmetric matrix, and share its gradient out."""
    trial = outcome.trial
    name, x, claim = trial.subject.names[i], trial.point[i], trial.claims[i]
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or not claim.any():
        return None
    if any(norm(a - a.mT) > 1e-2 * norm(a) for a in (x, claim)):
        return None
    folded = claim + claim.mT - claim * np.eye(x.shape[-1])
    for triangle in np.tril(folded), np.triu(folded):
        lines = (trial.line(i, group, triangle) for group in trial.groups(i, trial.judgeable(i)))
        if all(line.judge()[0] in (Verdict.RIGHT, Verdict.SLIGHT) for line in lines):
            note = "for symmetric changes: the function reads one triangle"
            return Result(Row(name, x.shape, "ok", 0, note=note), (0, norm(claim), norm(claim)))
    return None


def wrong(outcome: Outcome, i: int, failing: Collection[int], explain: bool) -> Result:
    """The result for a variable that is wrong: how far, where and, if asked to `explain`, why."""
    trial = outcome.trial
    name, x, returned = trial.subject.names[i], trial.point[i], trial.returned[i]
    row = Row(name, x.shape, "wrong", math.nan, note="just beside this point" * outcome.beside)
    if outcome.at_ties:
        message = (
            f"The gradient of {name} is wrong where its elements tie: their shares do not add up "
            "to the whole. Give it to one of them, or divide the mask by its sum."
        )
        finding = Finding(name, "ties", message) if explain else None
        return Result(row._replace(note="at ties"), finding=finding)

    evidence = Evidence(trial, i, outcome.witness, explain)
    finding = diagnose(evidence, failing) if explain else None
    if returned is not None and returned.shape != x.shape:
        return Result(row._replace(note=f"gradient of shape {returned.shape}"), finding=finding)
    spoilt = returned is not None and not np.isfinite(returned).all()
    if (worst := outcome.witness if spoilt else evidence.worst()) is not None:
        row = row._replace(
            worst=index_of(worst, x.shape),
            claimed=float((returned if spoilt else evidence.claim).flat[worst] / trial.unit),
            measured=float(evidence.true.flat[worst] / trial.unit),
        )
    if spoilt:
        return Result(row, finding=finding)
    gap, true = evidence.lengths()
    unit = abs(trial.unit)
    lengths = gap / unit, norm(evidence.claim) / unit, true / unit
    return Result(row._replace(difference=_difference(*lengths)), lengths, finding)
