"""The processor that code is made for, and machine code for it."""

import functools
import os
from typing import Any, NamedTuple

from llvmlite import binding as llvm

MAX_THREADS = 8
LINE_BYTES = 64  # of a line of the cache


class Host(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    threads: int
    cache_bytes: int = 1 << 18  # what a core can count on finding in its own cache again


@functools.cache
def this_host() -> Host:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features, triple = llvm.get_host_cpu_features(), llvm.get_process_triple()
    width = 64 if features.get("avx512f") else 32 if features.get("avx") else 16
    registers = 16 if triple.startswith("x86") and width < 64 else 32
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "")  # which joblib sets in its processes
    threads = min(cores or 1, MAX_THREADS, int(limit) if limit.isdigit() else MAX_THREADS) or 1
    return Host(triple, llvm.get_host_cpu_name(), features.flatten(), width, registers, threads)


@functools.lru_cache(maxsize=16)  # two traces of one function often give the same kernels
def load(source: str, host: Host) -> Any:
    """Compiles LLVM IR. The code lasts as long as the object that this returns."""
    target = llvm.Target.from_triple(host.triple)
    machine = target.create_target_machine(host.cpu, host.features, opt=2, jit=True)
    # A context keeps every constant that it has seen, so each module has its own.
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple = host.triple
    module.verify()
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine
