"""From a Python function to a program of ops, with the Python that guards it and commits it.

`trace` runs the stages in order. Each has its helpers:

    capture   lists the ops; `arrays`, `numbers`, `indices` and `stand_ins` let it see the rest
    guard     checks objects, and `inputs` their arrays; `calls` and `variables` find them,
              `kinds` sorts them, and `history` says which keep changing
    commit    redoes the function's effects; `state` and `randomness` know what those are
    simplify  drops dead and repeated ops; `labels` names the inputs that remain
"""
