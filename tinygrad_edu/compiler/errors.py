"""What `jit` says when it cannot promise the plain function's result."""

from tinygrad_edu.callers import user_line


class JitError(RuntimeError):
    """The function does something that a compiled program could not repeat."""


def refusal(problem: str, remedy: str) -> JitError:
    file, line = user_line()
    return JitError(f"tg.jit cannot compile this: {problem}. {remedy}\n  {file}, line {line}")
