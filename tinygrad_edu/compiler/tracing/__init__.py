"""From a Python function to a program of ops and its guard: capture, guard, simplify."""
