"""Times each part of the library at three sizes beside PyTorch, and lists the worst first.

python benchmarks/sweep.py [WORD ...]     only the cases whose names hold one of the words

Each `sweep_*.py` beside this file lists `CASES`.
"""

import argparse
import importlib
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from harness import duration

LIBRARIES = ("tg", "tg_jit", "torch")


class Case(NamedTuple):
    """`build(library, size)` is given the module, and returns the function to time.

    The sizes are a small one, a usual one, and one with about ten times the usual work.
    """

    name: str
    build: Callable
    sizes: tuple
    libraries: tuple = LIBRARIES


def cases(words):
    files = sorted(Path(__file__).parent.glob("sweep_*.py"))
    found = [case for file in files for case in importlib.import_module(file.stem).CASES]
    return [case for case in found if not words or any(word in case.name for word in words)]


def best_time(work, seconds):
    work()
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 3:
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(library, words, seconds):
    module = importlib.import_module("torch" if library == "torch" else "tinygrad_edu")
    prepare = module.jit if library == "tg_jit" else lambda work: work
    return {
        case.name: [best_time(prepare(case.build(module, size)), seconds) for size in case.sizes]
        for case in cases(words)
        if library in case.libraries
    }


def report(results):
    def ratios(library, name):
        theirs = results.get("torch", {}).get(name, ())
        return [peer / ours for ours, peer in zip(results[library][name], theirs, strict=False)]

    for library in [library for library in results if library != "torch"]:
        print(f"\n{library:34}{'small':>10}{'usual':>10}{'large':>10}  growth  speed ÷ PyTorch's")
        times = results[library]
        for name in sorted(times, key=lambda name: min(ratios(library, name), default=1e9)):
            row = "".join(f"{duration(seconds):>10}" for seconds in times[name])
            beside = "".join(f"{ratio:7.2f}" for ratio in ratios(library, name))
            print(f"{name:34}{row}{times[name][2] / times[name][1]:7.1f}×{beside}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--seconds", type=float, default=0.05, help="length of each timing")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return print(json.dumps(measure(args.child, args.words, args.seconds)))
    command = [sys.executable, __file__, *args.words, f"--seconds={args.seconds}", "--child"]
    printed = {name: subprocess.check_output([*command, name]) for name in args.libraries}
    report({name: json.loads(text.splitlines()[-1]) for name, text in printed.items()})


if __name__ == "__main__":
    main()
