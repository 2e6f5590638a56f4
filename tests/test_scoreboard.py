"""The scoreboard's cases, at one seed each. The benchmark runs twenty."""

import pytest
from scoreboard import PEERS, cause_named, our_report, peer_passes
from scoreboard_awkward import AWKWARD
from scoreboard_bugs import BUGS, RIGHT

# Each share goes to a wrong place, but where they overlap the sums show no pattern.
UNEXPLAINED = {"strided convolution: stride forgotten"}


@pytest.mark.parametrize("title", BUGS)
def test_a_bug_is_caught_and_its_cause_named(title):
    case, name, cause = BUGS[title]
    report = our_report(case, seed=0)
    assert cause_named(report, name) == ("term" if title in UNEXPLAINED else cause), report


@pytest.mark.parametrize("title", [*AWKWARD, *RIGHT])
def test_a_right_function_passes(title):
    report = our_report((AWKWARD | RIGHT)[title], seed=0)
    assert report.ok, report


@pytest.mark.parametrize("name", ["autograd", "scipy"])  # the others are slow to import
def test_a_peer_is_called_so_that_it_can_tell_right_from_wrong(name):
    pytest.importorskip(name)
    for title in "dense", "dropout", "cross-entropy", "embedding":
        assert peer_passes(PEERS[name], RIGHT[title], seed=0)
    assert not peer_passes(PEERS[name], BUGS["dense: sign of dW"][0], seed=0)
