"""A loop nest once it has been fitted to the processor."""

import math
from typing import NamedTuple

from tinygrad_edu.compiler.native.nests import Line

NEAR = 4  # elements at most this far apart are loaded as one run, and then picked out


class Loop(NamedTuple):
    """`tile` steps are unrolled. Along the vector axis, a step is a whole vector."""

    length: int
    tile: int
    reduces: bool


class Prefetch(NamedTuple):
    """At each innermost step, asks the cache for these lines of an access. Counted in bytes."""

    access: int
    offsets: range
    strides: tuple[int, ...]


class Kernel(NamedTuple):
    """All that decides a nest's code. Nests with equal kernels share that code.

    vector   the loop whose steps are vectors of `lanes` elements
    strides  for each access, along each loop
    shared   how many of the first loops run as one, whose trips the threads divide up
    """

    loops: tuple[Loop, ...]
    vector: int
    lanes: int
    strides: tuple[tuple[int, ...], ...]
    body: tuple[Line, ...]
    combine: str
    shared: int = 0
    prefetches: tuple[Prefetch, ...] = ()

    @property
    def kept(self) -> int:
        return sum(not loop.reduces for loop in self.loops)

    def span(self, axis: int) -> int:
        return self.loops[axis].tile * (self.lanes if axis == self.vector else 1)

    def trips(self, axis: int) -> int:
        return math.ceil(self.loops[axis].length / self.span(axis))

    @property
    def shared_trips(self) -> int:
        return math.prod(map(self.trips, range(self.shared)))

    def footprint(self, access: int) -> int:
        """How many elements of an access one tile of results is made from."""
        lengths = [x.length if x.reduces else self.span(i) for i, x in enumerate(self.loops)]
        return math.prod(n for n, moves in zip(lengths, self.strides[access], strict=True) if moves)

    def rereads(self, access: int) -> int:
        """How many tiles read the same elements of an access."""
        return math.prod(self.trips(i) for i in range(self.kept) if not self.strides[access][i])
