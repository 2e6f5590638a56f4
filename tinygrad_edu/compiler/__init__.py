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

try:
    import llvmlite  # noqa: F401
except ImportError as error:
    raise ImportError(
        'tg.jit needs llvmlite. In the folder of tinygrad_edu\'s source, run: pip install ".[jit]"'
    ) from error

from tinygrad_edu.compiler.function import Jitted, jit

__all__ = ["Jitted", "jit"]
