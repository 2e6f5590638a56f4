"""From a program of ops to machine code: lower, fuse, schedule, emit."""
