"""The equations as a Python module that defines `gradients(**leaves)`."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from tinygrad_edu.equations import terms
from tinygrad_edu.equations.derivation import Derivation, Line
from tinygrad_edu.equations.helpers import HELPERS
from tinygrad_edu.equations.notes import Note
from tinygrad_edu.equations.python import Python, quoted
from tinygrad_edu.equations.terms import Term

_LARGEST_CONSTANT = 1000  # elements in a nameless array that the source still spells out
_LONGEST_SUM = 12
_QUIET = '@np.errstate(all="ignore")  # np.where also computes what it does not choose\n'


def _only_used_as_reals(lines: Sequence[Line]) -> set[Term]:
    """Integer inputs that are not indices, and can be made floats once, on the way in."""
    every = [term for line in lines for term in line.term.walk()]
    uses = Counter(term for term in every if term.kind == "name")
    reals = Counter(term.args[0] for term in every if term.kind == "real" and term.value == "i")
    return {x for x in reals if reals[x] == uses[x]} - {line.name for line in lines}


def _has_idle_branch(lines: Sequence[Line]) -> bool:
    """Whether something that can overflow or be NaN is computed only to be masked away."""
    kinds = {term.kind for line in lines for term in line.term.walk()}
    return not kinds.isdisjoint(("where", "index")) and any(
        term.size
        and (term.kind in ("log", "exp", "power") or (term.kind == "^" and term.value < 1))
        for line in lines
        for term in line.term.walk()
    )


def _statement(python: Python, name: Term, term: Term) -> list[str]:
    term = terms.full(term, name.shape)
    target = python(name)
    if term.kind == "call" and term.value.impure:
        return [f"{target}, {python.cache_of(name)} = {python.custom_forward(term)}"]
    scalar, rest = terms.split_scalar(term) if term.shape else (terms.ONE, term)
    if rest.kind != "+" or len(rest.args) <= _LONGEST_SUM:
        return [f"{target} = {python.argument(term)}"]
    # Python's compiler recurses over one long expression.
    first, *others = python.signed_addends(rest)
    lines = [f"{target} = {first}", *(f"{target} = {target} {addend}" for addend in others)]
    return lines + [f"{target} = {python(terms.multiply(scalar, name))}"] * (scalar != terms.ONE)


def source_of(
    derivation: Derivation,
    inputs: Sequence[Term],
    forward: Sequence[Line],
    backward: Sequence[Line],
    notes: Sequence[Note],
) -> str:
    """Only the part of the forward pass that the gradients need is computed."""
    subject, recording = derivation.subject, derivation.subject.recording
    as_floats = _only_used_as_reals([*forward, *backward])
    python = Python(as_floats)
    for name in [*inputs, *(line.name for line in (*forward, *backward))]:
        python.identifier(name, name.value)

    back = [text for line in backward for text in _statement(python, *line)]
    # Printing a line mentions the earlier ones that it needs.
    needed = [_statement(python, *x) for x in reversed(forward) if x.name in python.mentioned]
    forth = [text for statement in reversed(needed) for text in statement]
    sizes = []
    if subject.m is not None and subject.m in python.mentioned:
        step, axis = subject.batch.holder or (None, 0)
        holder = derivation.name.get(step) if step else None
        used = holder is not None and holder in python.mentioned
        count = f"{python(holder)}.shape[{axis}]" if holder and used else subject.batch.m
        sizes = [f"{python(subject.m)} = {count}"]

    loads, constants = [], []
    for name in (name for name in inputs if name in python.mentioned):
        key, step = quoted(name.value), derivation.step.get(name)
        loads.append(f"{python(name)} = np.asarray(leaves[{key}]{', float' * (name in as_floats)})")
        nameless = step and step not in subject.names.given and step not in recording.learns
        if step and nameless and recording.program.exact and step.value.size <= _LARGEST_CONSTANT:
            constants.append(f"    {key}: {python.literal(step.value)},")
    if constants:
        loads.insert(0, "leaves = CONSTANTS | leaves")

    results = [line.name for line in backward if line.name not in derivation.parts]
    entries = [f"    {quoted(name.value)}: {python(name)}," for name in results]
    remarks = [
        "".join(x if isinstance(x, str) else python.identifier(x, x.value) for x in note)
        for note in notes
    ]
    about = [
        line for remark in remarks if "[…]" not in remark for line in textwrap.wrap(remark, 94)
    ]
    paragraphs = [
        ['"""The gradients, for leaves of the shapes that were recorded."""', *loads, *sizes],
        ["# Forward", *forth] * bool(forth),
        ["# Backward", *(f"# {text}" for text in about), *back],
        ["return {", *entries, "}"],
    ]
    body = "\n\n".join("\n".join(lines) for lines in paragraphs if lines)
    header = sorted(python.imports, key=lambda line: not line.startswith("from "))
    blocks = [
        "\n".join(["import numpy as np", *[""] * bool(header), *header]),
        *(HELPERS[name].strip() for name in python.helpers),
        _QUIET * _has_idle_branch([*forward, *backward])
        + "def gradients(**leaves):\n"
        + textwrap.indent(body, "    "),
        *["\n".join(["CONSTANTS = {", *constants, "}"])] * bool(constants),
    ]
    return "\n\n\n".join(blocks) + "\n"
