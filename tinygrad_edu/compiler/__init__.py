"""tg.jit: a whole training step as native code.

    tracing/capture    run the function once, and list its ops
    tracing/guard      write the check that the list still holds at a later call
    tracing/commit     write what builds the result and stores the new state
    tracing/simplify   drop dead and repeated ops
    native/lower       say each op in a few primitives: map, reduce, product, ...
    native/fuse        choose which values are stored, and which computed where they are used
    native/schedule    make a loop nest for each stored value, tiled for registers and caches
    native/emit        write each nest as vector LLVM IR

`tracing/trace` runs the first four stages and `native/link` the rest. `function` keeps the cache.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tinygrad_edu.compiler.function import Jitted, P, R


def jit(function: Callable[P, R]) -> Jitted[P, R]:
    """Compiles `function`, with any backward pass and update in it, to native code.

    The result gives what `function` gives. A call that cannot be compiled runs as plain Python,
    with a warning that names the cause.
    """
    if find_spec("llvmlite") is None:
        raise ImportError(
            'tg.jit needs llvmlite. In tinygrad_edu\'s folder, run: pip install ".[jit]"'
        )
    from tinygrad_edu.compiler.function import Jitted

    return Jitted(function)
