"""The processor that code is made for."""

import os
from functools import cache
from typing import NamedTuple

from llvmlite import binding as llvm

MAX_THREADS = 8


class Host(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    threads: int


@cache
def this_host() -> Host:
    features, triple = llvm.get_host_cpu_features(), llvm.get_process_triple()
    width = 64 if features.get("avx512f") else 32 if features.get("avx") else 16
    registers = 16 if triple.startswith("x86") and width < 64 else 32
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "")
    threads = min(cores or 1, int(limit) if limit.isdigit() else MAX_THREADS) or 1
    return Host(triple, llvm.get_host_cpu_name(), features.flatten(), width, registers, threads)
