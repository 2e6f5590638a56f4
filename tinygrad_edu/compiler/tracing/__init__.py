"""From a Python function to a program of ops, with the Python that guards it and commits it.

trace      the whole, in order
capture    the observer that lists the ops
numbers    stand-ins for Python numbers that change
stand_ins  those for arrays, random generators, logs and a few builtins
calls      follows the running code, to learn which names it uses
variables  watches the globals, closures and attributes that bear those names
guard      checks what they hold; `kinds` sorts objects for it
state      undoes the function's effects after the trace
commit     redoes them at every call
simplify   drops dead and repeated ops
"""
