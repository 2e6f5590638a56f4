"""Finding m: how many examples there are, and whether the cost is a mean over them."""

import math
from collections import defaultdict
from fractions import Fraction

from tinygrad_edu.equations.outline import Outline
from tinygrad_edu.equations.recording import RECURRENT, Recording, kind_of
from tinygrad_edu.equations.terms import Term, divide, exactly, number
from tinygrad_edu.nn.module import Parameter
from tinygrad_edu.program import Step, operands

_MOST_CANDIDATES = 8


def _scale_of(step: Step) -> Fraction | None:
    """The plain number that a step multiplies by, if that is what it does."""
    kind = kind_of(step)
    for position, x in enumerate(step.inputs if kind in ("multiply", "divide") else ()):
        if type(x) is not Step and math.isfinite(x) and x and (kind == "multiply" or position):
            return exactly(x) if kind == "multiply" else 1 / exactly(x)
    return None


def _digits(x: Fraction) -> int:
    return len(f"{float(abs(x)):.11e}".partition("e")[0].replace(".", "").rstrip("0"))


class Batch:
    """The examples in a forward pass.

    m            their number, or 0 if the cost is no mean over them
    symbol       what that number is called
    per_example  the steps whose gradient the course writes without its factor 1/m
    """

    def __init__(self, recording: Recording, outline: Outline, name: str) -> None:
        self._recording = recording
        self._lengths: dict[Step, set[int]] = {}  # for each step made from data; see _carried
        self._scales: dict[Step, list[Fraction]] = defaultdict(list)
        self._averaging: set[Step] = set()
        self.m, self.symbol = 0, Term("Symbol", value=name)
        self.per_example: set[Step] = set()
        for step in recording.steps:
            node = recording.node.get(step)
            if any(x in self._lengths for x in operands(step)):
                self._lengths[step] = self._carried(step)
            elif step.op is None and not isinstance(node and node.owner(), Parameter):
                data = step not in recording.learns or recording.given.get(step) in ("X", "x")
                if step.value.size > 1 and (data or outline.role[step] == "X"):
                    self._lengths[step] = set(step.value.shape) - {0, 1}
        for step, node in recording.program.rule_of.items():
            if (scale := _scale_of(step)) is not None:
                self._scales[recording.program.forward[node]].append(scale)
        # The nearest to the cost comes first, then an array's first axis, and time comes last.
        lengths = [n for x in reversed(self._lengths) for n in x.value.shape if self.spans(x, n)]
        times = {x.value.shape[-3] for x in self._lengths if kind_of(x) in RECURRENT}
        for m in sorted(dict.fromkeys(lengths), key=times.__contains__)[:_MOST_CANDIDATES]:
            if recording.cost.value.size == 1 and (averaging := self._divisions_by(m)):
                self.m, self._averaging = m, averaging
                break
        for step in reversed(self._lengths if self.m else {}):
            within = self.spans(step, self.m) or self.per_example & set(recording.users[step])
            if within and step.op is not None and step in recording.learns:
                self.per_example.add(step)

    def spans(self, step: Step, length: int) -> bool:
        """Whether `step` has an axis of that length along which the examples could lie."""
        return length in self._lengths.get(step, ())

    def _carried(self, step: Step) -> set[int]:
        """The lengths of a result's axes that run along the data, and along no parameter."""
        inputs, shape, carried = operands(step), step.value.shape, set()
        for n in set(shape):
            ours = [x.value.shape.count(n) for x in inputs if self.spans(x, n)]
            others = [x.value.shape.count(n) for x in inputs if not self.spans(x, n)]
            if step.op and step.op.elementwise:
                free = shape.count(n) > max(others, default=0)
            else:  # each axis of a parameter accounts for one of the data's or the result's
                free = shape.count(n) + max(ours, default=0) > sum(others)
            merged = kind_of(step) == "reshape" and n == math.prod(self._lengths[inputs[0]]) > 1
            if (ours and free) or merged:
                carried.add(n)
        return carried

    def _divisions_by(self, m: int) -> set[Step]:
        """The steps that make the cost a mean over m: a mean, or a division next to a sum."""
        dividing, averaged = set[Step](), set[Step]()
        for step in self._lengths:
            kind, inputs, users = kind_of(step), operands(step), self._recording.users[step]
            if self.spans(step, m) and [*map(kind_of, users)] != ["sum"]:
                continue
            if averaged.intersection(inputs):
                if step.value.size == 1 or (step.op and (step.op.routes or step.op.elementwise)):
                    averaged.add(step)
                continue
            for share in (abs(scale) * m for scale in self._scales.get(step, ())):
                if kind in ("multiply", "divide"):  # a factor 0.01 or 1/2 can be there by chance
                    fits = share.denominator <= 2 or (kind == "divide" and m > 4)
                else:
                    fits = kind == "mean" and self.spans(inputs[0], m)
                if fits and share.numerator == 1:
                    dividing.add(step)
                    averaged.add(step)
        return dividing if self._recording.cost in averaged else set()

    def over_m(self, step: Step) -> Term | None:
        """k / m, if a forward or backward step multiplies by a number that stands for that."""
        program, scale = self._recording.program, _scale_of(step)
        if not self.m or scale is None:
            return None
        source = program.forward[program.rule_of[step]] if step in program.rule_of else step
        share = scale * self.m
        if source in self._averaging:
            return divide(number(share), self.symbol) if abs(share.numerator) == 1 else None
        if source in self._lengths or source.value.size > 1 or kind_of(source) == "mean":
            return None
        # An L2 term's λ / 2m reaches the graph as one number, with more digits than λ / 2 has.
        penalty = abs(share) < 10 and _digits(scale) > max(2, _digits(share))
        return divide(number(float(f"{float(share):.12g}")), self.symbol) if penalty else None
