"""From a program of ops to machine code. `link` runs these stages, and is the place to start.

lower      `values` has the primitives, `rule` and `rules_*` say each op in them
fuse       which values are stored
schedule   `nests` of loops that fill them; `products` and `blocks` fit large ones to the cache
tiling     turns each nest into a `kernel` for the registers of this `host`
emit       LLVM IR, through `assembler`, `pointers` and `elementary`

What runs is a row of `segments`, in its `memory`, with the help of `threads`.
"""
