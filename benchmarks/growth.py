"""How time and memory grow with the length of a graph. Each figure should stay about level."""

import resource
import time

import numpy as np

import tinygrad_edu as tg


def chain(length):
    y = tg.Tensor(1.0, requires_grad=True)
    for _ in range(length):
        y = y * 1.0000001
    y.backward()


def slices(length):
    x = tg.Tensor(np.ones((length, 64)), requires_grad=True)
    sum(tg.tanh(x[t]) for t in range(length)).sum().backward()


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main():
    start_bytes = peak_bytes()
    for work, lengths in (chain, [10**4, 10**5, 10**6]), (slices, [10**3, 10**4, 10**5]):
        for length in lengths:
            start = time.perf_counter()
            work(length)  # built, run backward and freed
            each = (time.perf_counter() - start) / length
            print(f"{work.__name__} of {length:>9,}: {each * 1e6:5.1f} µs each")
        if work is chain:
            print(f"peak memory: {(peak_bytes() - start_bytes) / length:.0f} bytes an op")


if __name__ == "__main__":
    main()
