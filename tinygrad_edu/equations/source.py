"""The equations as a Python module that defines `gradients(**leaves)`."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from tinygrad_edu.equations import terms
from tinygrad_edu.equations.derivation import Derivation, Line
from tinygrad_edu.equations.helpers import HELPERS
from tinygrad_edu.equations.notes import Note
from tinygrad_edu.equations.python import Python
from tinygrad_edu.equations.terms import Term

_LARGEST_CONSTANT = 1000  # elements in a nameless array that the source still spells out
_QUIET = '@np.errstate(all="ignore")  # np.where also computes what it does not choose\n'


def _statement(python: Python, name: Term, term: Term) -> str:
    custom = term.kind == "Call" and term.value.impure
    targets = f"{python(name)}, {python.cache_of(name)}" if custom else python(name)
    return f"{targets} = {python.argument(terms.full(term, name.shape))}"


def _can_fault(term: Term) -> bool:
    divides = any(x.kind == "^" and x.size and x.value < 1 for x in term.walk())
    return divides or any(x.kind in ("exp", "log") for x in term.walk())


def _loading(
    python: Python, derivation: Derivation, inputs: Sequence[Term]
) -> tuple[list[str], list[str]]:
    """The statements that read the inputs in use, and dict entries for those that have no name."""
    subject, recording, batch = derivation.subject, derivation.recording, derivation.subject.batch
    loads, constants, m = [], [], str(batch.m)
    for name in (name for name in inputs if name in python.mentioned):
        key, step = python.setting(name.value), derivation.step[name]
        dtype = ", float" * (name in python.as_floats)
        loads.append(f"{python(name)} = np.asarray(leaves[{key}]{dtype})")
        if m.isdigit() and batch.spans(step, batch.m) and name.shape.count(batch.m) == 1:
            m = f"{python(name)}.shape[{name.shape.index(batch.m)}]"
        nameless = step not in subject.names.given and step not in recording.learns
        if nameless and recording.program.exact and step.value.size <= _LARGEST_CONSTANT:
            constants.append(f"    {key}: {python.setting(step.value)},")
    if batch.symbol in python.mentioned:
        loads.append(f"{python(batch.symbol)} = {m}")
    return ["leaves = CONSTANTS | leaves"] * bool(constants) + loads, constants


def source_of(
    derivation: Derivation,
    inputs: Sequence[Term],
    forward: Sequence[Line],
    backward: Sequence[Line],
    notes: Sequence[Note],
) -> str:
    """Only the part of the forward pass that the gradients need is computed."""
    every = [term for line in (*forward, *backward) for term in line.term.walk()]
    uses, as_reals = Counter(every), Counter(x.args[0] for x in every if x.kind == "Real")
    python = Python(as_floats={x for x in inputs if as_reals[x] == uses[x]})
    for name in [*inputs, *(line.name for line in (*forward, *backward))]:
        python.identifier(name, name.value)

    back = [_statement(python, *line) for line in backward]
    # Printing a line mentions the earlier ones that it needs.
    forth = {x: _statement(python, *x) for x in reversed(forward) if x.name in python.mentioned}
    loads, constants = _loading(python, derivation, inputs)
    results = [line.name for line in backward if line.name in derivation.step]
    remarks = map(python.sentence, notes)
    comments = [f"# {x}" for text in remarks if "[…]" not in text for x in textwrap.wrap(text, 94)]
    paragraphs = [
        ['"""The gradients, for leaves of the shapes that were recorded."""', *loads],
        ["# Forward", *reversed(forth.values())] * bool(forth),
        ["# Backward", *comments, *back],
        ["return {", *(f"    {python.setting(x.value)}: {python(x)}," for x in results), "}"],
    ]
    body = "\n\n".join("\n".join(lines) for lines in paragraphs if lines)
    header = sorted(python.imports, key=lambda line: not line.startswith("from "))
    blocks = [
        "\n".join(["import numpy as np", *[""] * bool(header), *header]),
        *(HELPERS[name] for name in python.helpers),
        _QUIET * ("np.where" in body and any(_can_fault(x.term) for x in (*forth, *backward)))
        + f"def gradients(**leaves):\n{textwrap.indent(body, '    ')}",
        *["\n".join(["CONSTANTS = {", *constants, "}"])] * bool(constants),
    ]
    return "\n\n\n".join(blocks) + "\n"
