"""Times a workload in each library, one library per process, and prints the ratios.

A workload is an object with a `name`, and a method for each library that it is written in. That
method sets the work up and returns a function which does one whole step and returns the loss as a
float. `ops_per_step`, if there is one, divides the time.
"""

import json
import math
import resource
import statistics
import subprocess
import sys
import time

CHECKED_STEPS = 10


class Training:
    """A workload whose `eager_step(library, tensor, compiled)` serves both tg and PyTorch."""

    def tg(self):
        import tinygrad_edu as tg

        step = self.eager_step(tg, tg.Tensor)
        return lambda: step().item()

    def torch(self):
        import torch

        step = self.eager_step(torch, torch.tensor)
        return lambda: step().item()

    def tg_jit(self):
        import tinygrad_edu as tg

        step = tg.jit(self.eager_step(tg, tg.Tensor))
        return lambda: step().item()

    def torch_compile(self):
        import torch

        step = self.eager_step(torch, torch.tensor, torch.compile)
        return lambda: step().item()


def _peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def modules_of(library):
    root = library.split("_")[0]
    return {"tg": ["tinygrad_edu"], "tg_jit": ["tinygrad_edu", "llvmlite"]}.get(library, [root])


def measure(workload, library, seconds):
    """The median time of a step, the first step's time, and the loss after a few steps."""
    __import__(modules_of(library)[0])
    imported = _peak_megabytes()
    start = time.perf_counter()
    if library == "tg_jit":  # part of the price of compiling
        __import__("tinygrad_edu.compiler.function")
    loading = time.perf_counter() - start
    step = getattr(workload, library)()
    start = time.perf_counter()
    step()
    first = time.perf_counter() - start
    start = time.perf_counter()
    losses = [step() for _ in range(CHECKED_STEPS)]
    early = time.perf_counter() - start
    batch = math.ceil(0.02 * CHECKED_STEPS / early)
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 5:
        for _ in range(batch):
            step()
        times.append((time.perf_counter() - start) / batch)
    return {
        "seconds": statistics.median(times) / getattr(workload, "ops_per_step", 1),
        "first": first,
        "startup": loading + first + early - (CHECKED_STEPS + 1) * statistics.median(times),
        "loss": losses[-1],
        "megabytes": _peak_megabytes() - imported,
    }


def in_own_process(script, workload, library, seconds):
    command = [sys.executable, script, workload.name, "--child", library, f"--seconds={seconds}"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def import_seconds(module):
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))


def duration(seconds):
    for unit, size in ("s", 1), ("ms", 1e-3):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def report(workload, results):
    """Prints each library's figures. Returns whether all of them reached the same loss."""
    print(workload.name)
    reference = next(iter(results.values()))["loss"]
    ours = [library for library in results if library.startswith("tg")]
    agree = True
    for library, result in results.items():
        same = math.isclose(result["loss"], reference, rel_tol=getattr(workload, "tolerance", 1e-9))
        agree &= same
        ratios = [
            f"{mine} is {result['seconds'] / results[mine]['seconds']:.2f}× as fast"
            for mine in ours
            if library not in ours and (mine == "tg" or "tg" not in ours)
        ]
        print(
            f"  {library:14}{duration(result['seconds']):>9}   first {duration(result['first']):>8}"
            f"  {result['megabytes']:5.0f} MB   loss {result['loss']:<11.8g}"
            f"{'' if same else ' DIFFERS'}  {', '.join(ratios)}"
        )
    if "tg_jit" in results:
        _report_jit(results)
    return agree


def _report_jit(results):
    jitted = results["tg_jit"]
    if peers := [library for library in results if library.startswith(("torch", "jax"))]:
        best = min(peers, key=lambda library: results[library]["seconds"])
        ratio = results[best]["seconds"] / jitted["seconds"]
        print(f"  tg_jit is {ratio:.2f}× as fast as the best peer, {best}")
    if "tg" in results and (saved := results["tg"]["seconds"] - jitted["seconds"]) > 0:
        print(f"  compiling pays after {math.ceil(jitted['startup'] / saved):,} steps")
