"""Scores gradient checkers on planted bugs and on right but awkward functions.

python benchmarks/scoreboard.py            tg.gradcheck alone, with each case that it misses
python benchmarks/scoreboard.py --peers    beside PyTorch, JAX, HIPS autograd and SciPy
python benchmarks/scoreboard.py --speed    the time to check a dense layer
"""

import argparse
import importlib.util
import timeit
import warnings
from collections import Counter
from functools import partial

import numpy as np
import scoreboard_cases
import scoreboard_further
from harness import duration
from scoreboard_layers import dense
from scoreboard_peers import PEERS

import tinygrad_edu as tg

BUGS = scoreboard_cases.BUGS | scoreboard_further.BUGS
AWKWARD = scoreboard_cases.AWKWARD | scoreboard_further.AWKWARD


def our_report(case, seed):
    forward, backward, inputs = case(np.random.default_rng(seed))
    op = tg.custom_op(forward, backward)
    return tg.gradcheck(op, *inputs, seed=seed, raise_on_failure=False)


def names_cause(report, name, cause):
    """Whether the first finding about that input, or about any if it is None, has that cause."""
    about = [finding for finding in report.findings if name in (None, finding.input)]
    return bool(about) and about[0].cause == cause


def peer_passes(peer, case, seed):
    forward, backward, inputs = case(np.random.default_rng(seed))
    arrays = [x for x in inputs if np.ndim(x) and x.dtype.kind == "f"]  # these always come first

    def gradients(dout, cache):
        grads = backward(dout, cache)
        return grads[: len(arrays)] if isinstance(grads, tuple) else [grads]

    np.random.seed(seed)
    try:
        with warnings.catch_warnings(action="ignore"):
            peer(lambda *xs: forward(*xs, *inputs[len(arrays) :]), gradients, arrays)
    except Exception:  # a crash counts as an alarm
        return False
    return True


def score_ours(bugs, awkward, seeds):
    """The number of runs that were (caught, given the right cause, false alarms)."""
    caught = named = alarms = 0
    for title, (case, name, cause) in bugs.items():
        reports = [our_report(case, seed) for seed in seeds]
        caught += sum(report.verdict == "wrong" for report in reports)
        missed = [r for r in reports if not names_cause(r, name, cause)]
        named += len(reports) - len(missed)
        if missed:
            said = Counter(" ".join(f.cause for f in r.findings) or "passed" for r in missed)
            print(f"  {title}: wanted {cause}, got {dict(said)}")
    for title, case in awkward.items():
        said = Counter(our_report(case, seed).verdict for seed in seeds)
        alarms += said["wrong"]
        if said["ok"] < len(seeds):
            print(f"  {title}: wanted ok, got {dict(said)}")
    return caught, named, alarms


def score_peer(peer, bugs, awkward, seeds):
    caught = sum(not peer_passes(peer, case, s) for case, *_ in bugs.values() for s in seeds)
    alarms = sum(not peer_passes(peer, case, s) for case in awkward.values() for s in seeds)
    return caught, None, alarms


def installed_peers(names):
    module = {"pytorch": "torch", "pytorch_fast": "torch"}
    return {n: PEERS[n] for n in names or PEERS if importlib.util.find_spec(module.get(n, n))}


def print_scores(seeds, peers):
    scores = {"tg.gradcheck": score_ours(BUGS, AWKWARD, seeds)}
    scores |= {name: score_peer(peer, BUGS, AWKWARD, seeds) for name, peer in peers.items()}
    print(f"{len(BUGS)} bugs and {len(AWKWARD)} right functions, {len(seeds)} seeds each")
    print(f"{'':14}{'bugs caught':>20}{'right cause':>20}{'false alarms':>20}")
    runs = [len(cases) * len(seeds) for cases in (BUGS, BUGS, AWKWARD)]
    for name, counts in scores.items():
        pairs = zip(counts, runs, strict=True)
        cells = ["not scored" if k is None else f"{k}/{n} ({k / n:.1%})" for k, n in pairs]
        print(f"{name:14}" + "".join(f"{cell:>20}" for cell in cells))


def print_times(peers):
    for side in 100, 1000:
        right = partial(dense, n_in=side, n_out=side, m=32)
        checks = {
            "tg.gradcheck": partial(our_report, right, 0),
            "tg.gradcheck, finding one wrong element": partial(
                our_report, partial(right, bug="one element"), 0
            ),
        }
        for name, peer in peers.items():
            # The others call the layer for every element, which takes hours for a million.
            if side == 100 or name not in ("pytorch", "scipy"):
                checks[name] = partial(peer_passes, peer, right, 0)
        print(f"dense layer with {side * side:,} weights, batch of 32")
        for name, check in checks.items():
            first = timeit.timeit(check, number=1)
            best = first if first > 5 else min(timeit.repeat(check, number=1, repeat=3))
            print(f"  {name:42}{duration(best):>9}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="all, if none is named")
    parser.add_argument("--speed", action="store_true")
    args = parser.parse_args()
    peers = {} if args.peers is None else installed_peers(args.peers)
    if args.speed:
        print_times(peers)
    else:
        print_scores(range(args.seeds), peers)


if __name__ == "__main__":
    main()
