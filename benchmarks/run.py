"""Times whole training steps, plain and under tg.jit, beside NumPy, PyTorch and JAX.

pip install torch==2.13.0 jax
python benchmarks/run.py [WORKLOAD ...] [--other-sizes] [--libraries tg torch]
"""

import argparse
import importlib.util
import json
import sys

import course_models
import harness
import layer_models

USUAL = course_models.WORKLOADS + layer_models.WORKLOADS
OTHER_SIZES = course_models.OTHER_SIZES + layer_models.OTHER_SIZES
WORKLOADS = {workload.name: workload for workload in USUAL + OTHER_SIZES}
LIBRARIES = ["tg", "tg_jit", "numpy", "torch", "torch_fused", "torch_compile", "jax_jit"]


def installed(library):
    return all(map(importlib.util.find_spec, harness.modules_of(library)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}, import")
    parser.add_argument(
        "--other-sizes", action="store_true", help="odd widths, short batches and deep thin nets"
    )
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--seconds", type=float, default=1.0, help="length of each timing")
    parser.add_argument("--rounds", type=int, default=3, help="the best round is reported")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    default = [w.name for w in OTHER_SIZES] if args.other_sizes else [w.name for w in USUAL]
    names = args.workloads or default + ["import"] * (not args.other_sizes)
    if unknown := set(names) - {*WORKLOADS, "import"}:
        parser.error(f"no workload {unknown.pop()!r}; choose from {', '.join(WORKLOADS)}, import")
    if args.child:
        return print(json.dumps(harness.measure(WORKLOADS[names[0]], args.child, args.seconds)))

    libraries = list(filter(installed, args.libraries))
    agree = True
    for workload in (WORKLOADS[name] for name in names if name != "import"):
        rounds = {library: [] for library in libraries if hasattr(workload, library)}
        for _ in range(args.rounds):  # taking turns spreads the machine's noise over all of them
            for library, results in rounds.items():
                results.append(harness.in_own_process(__file__, workload, library, args.seconds))
        best = {library: min(runs, key=lambda r: r["seconds"]) for library, runs in rounds.items()}
        agree &= harness.report(workload, best) if best else True
    if "import" in names:
        print("import")
        for module in "tinygrad_edu", *filter(installed, ["numpy", "torch", "jax"]):
            print(f"  {module:14}{harness.duration(harness.import_seconds(module)):>9}")
    return None if agree else "The libraries did not all reach the same loss."


if __name__ == "__main__":
    sys.exit(main())
