"""From the outcome for one variable to its row in the report."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinygrad_edu.checking.array_subjects import ArrayOp
from tinygrad_edu.checking.evidence import Evidence, index_of
from tinygrad_edu.checking.outcomes import Outcome
from tinygrad_edu.checking.report import Row
from tinygrad_edu.checking.slopes import norm
from tinygrad_edu.checking.subjects import Subject
from tinygrad_edu.checking.trials import Trial


class Result(NamedTuple):
    """A variable's row, with ‖claimed − true‖, ‖claimed‖ and ‖true‖."""

    row: Row
    lengths: tuple[float, float, float] = (0, 0, 0)


def _difference(gap: float, claimed: float, true: float) -> float:
    return float(gap / (claimed + true)) if gap else 0.0


def overall_difference(results: Sequence[Result]) -> float:
    """‖g − n‖ / (‖g‖ + ‖n‖) for all of the variables as one vector."""
    judged = [result for result in results if result.row.verdict != "unjudged"]
    if not judged or any(math.isnan(result.row.difference) for result in judged):
        return math.nan
    return _difference(*map(norm, np.array([result.lengths for result in judged]).T))


def not_wrong(outcome: Outcome | None, subject: Subject, i: int) -> Result | None:
    """The result for a variable that is right, or unjudged, or only seemed to be wrong."""
    name, x = subject.names[i], subject.point[i]
    if outcome is None:
        return Result(Row(name, x.shape, unjudged=x.size, note="not tried: mend the others first"))
    trial, left = outcome.trial, outcome.unjudged
    if outcome.wrong and _is_labels(trial, i):
        return Result(Row(name, x.shape, note="whole numbers with no gradient: taken for labels"))
    if outcome.wrong and not _reads_one_triangle(trial, i):
        return None
    if left == x.size:
        note = "no slope could be measured" if left else "empty"
        return Result(Row(name, x.shape, unjudged=left, note=note))
    size = norm(trial.claims[i])
    lengths = norm(np.array(outcome.gaps)) if size else 0, size, size
    notes = {
        "for symmetric changes: the function reads one triangle": outcome.wrong,
        "judged just beside this point, which is a kink or too steep": _is_beside(trial),
        "off by under 0.01%, as from a rounded constant": outcome.slight,
        "as close as rounding lets it be measured": lengths[0] > 1e-4 * size and not outcome.slight,
        "zero throughout, here": not size,
        f"{left:,} of {x.size:,} elements unjudged": left,
    }
    note = "; ".join(text for text, applies in notes.items() if applies)
    return Result(Row(name, x.shape, "ok", _difference(*lengths), left, note=note), lengths)


def _is_beside(trial: Trial) -> bool:
    return trial.point is not trial.subject.point


def _is_labels(trial: Trial, i: int) -> bool:
    """A handwritten backward rightly gives None for labels and masks, even if they are floats."""
    x, handwritten = trial.subject.point[i], isinstance(trial.subject, ArrayOp)
    whole = bool((x == x.round()).all() and np.ptp(x) > 0)
    return handwritten and whole and trial.returned[i] is None


def _reads_one_triangle(trial: Trial, i: int) -> bool:
    """cholesky and eigh read one triangle of a symmetric matrix, and share its gradient out."""
    x, claim = trial.point[i], trial.claims[i]
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or not claim.any():
        return False
    if any(norm(a - a.mT) > 1e-2 * norm(a) for a in (x, claim)):
        return False
    folded = claim + claim.mT - claim * np.eye(x.shape[-1])
    return trial.confirms(i, np.tril(folded)) or trial.confirms(i, np.triu(folded))


def wrong(e: Evidence) -> Result:
    """The result for a variable that is wrong: how far, and where."""
    row = Row(
        e.name, e.x.shape, "wrong", note="just beside this point" if _is_beside(e.trial) else ""
    )
    if e.outcome.at_ties:
        return Result(row._replace(note="at ties"))
    if e.returned is not None and e.returned.shape != e.x.shape:
        return Result(row._replace(note=f"gradient of shape {e.returned.shape}"))
    worst = e.outcome.witness if e.outcome.spoilt else e.worst()
    if worst is not None:
        claimed, measured = (
            (e.returned if e.outcome.spoilt else e.claim).item(worst),
            e.true.item(worst),
        )
        row = row._replace(worst=index_of(worst, e.x.shape), claimed=claimed, measured=measured)
    if e.outcome.spoilt:
        return Result(row)
    lengths = e.lengths()
    return Result(row._replace(difference=_difference(*lengths)), lengths)
