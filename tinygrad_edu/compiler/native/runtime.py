"""Machine code from LLVM IR, and the small fixed program that runs kernels on several threads."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from llvmlite import binding as llvm

from tinygrad_edu.compiler.native.emit import DATA, ITEMS
from tinygrad_edu.compiler.native.host import Host, this_host

_llvm_lock = threading.Lock()


@functools.lru_cache(maxsize=16)  # two traces of one function often give the same kernels
def load(source: str, host: Host) -> Any:
    """The compiled module. Its code lasts as long as the object that this returns."""
    with _llvm_lock:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(host.triple)
        machine = target.create_target_machine(host.cpu, host.features, opt=2, jit=True)
        # A context keeps every constant that it has seen, so each module has its own.
        module = llvm.parse_assembly(source, llvm.create_context())
        module.triple = host.triple
        module.verify()
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return engine


# `run` takes a tuple of arrays. The first is a table of int64: the workers' mailboxes, and then
# for each task its kernel, trips, threads, row length and places. The second starts with the byte
# that checks write. A mailbox goes from 0 (free) to 1 (being filled), 2 (posted), 3 (taken) and 4
# (done). The caller takes back whatever no worker has started, so it never waits for a sleeper.
_RUNTIME = """
%box = type { i64, ptr, ptr, ptr, i64, i64, [80 x i8] }

define internal i1 @move(ptr %box, i64 %from, i64 %to) {
  %result = cmpxchg ptr %box, i64 %from, i64 %to acq_rel acquire
  %moved = extractvalue { i64, i1 } %result, 1
  ret i1 %moved
}

define internal void @work(ptr %box) {
  %job = load %box, ptr %box
  %kernel = extractvalue %box %job, 1
  %arrays = extractvalue %box %job, 2
  %places = extractvalue %box %job, 3
  %begin = extractvalue %box %job, 4
  %end = extractvalue %box %job, 5
  call void %kernel(ptr %arrays, ptr %places, i64 %begin, i64 %end)
  ret void
}

define void @serve(ptr %box) {
entry:
  br label %wait
wait:
  %idle = phi i64 [0, %entry], [0, %serve], [%longer, %pause]
  %state = load atomic i64, ptr %box monotonic, align 8
  %posted = icmp eq i64 %state, 2
  br i1 %posted, label %take, label %pause
take:
  %taken = call i1 @move(ptr %box, i64 2, i64 3)
  br i1 %taken, label %serve, label %pause
serve:
  call void @work(ptr %box)
  store atomic i64 4, ptr %box release, align 8
  br label %wait
pause:
  PAUSE
  %longer = add i64 %idle, 1
  %bored = icmp eq i64 %longer, PATIENCE
  br i1 %bored, label %sleep, label %wait
sleep:
  ret void
}

; Posts the last of `threads` shares, does the others in the same way, and then collects it.
define internal void @share(ptr %box, ptr %kernel, ptr %arrays, ptr %places, i64 %end, i64 %threads) {
entry:
  %alone = icmp eq i64 %threads, 1
  br i1 %alone, label %all, label %reserve
reserve:
  %reserved = call i1 @move(ptr %box, i64 0, i64 1)
  br i1 %reserved, label %post, label %all
all:
  call void %kernel(ptr %arrays, ptr %places, i64 0, i64 %end)
  ret void
post:
  %count = udiv i64 %end, %threads
  %begin = sub i64 %end, %count
  %p1 = getelementptr %box, ptr %box, i64 0, i32 1
  %p2 = getelementptr %box, ptr %box, i64 0, i32 2
  %p3 = getelementptr %box, ptr %box, i64 0, i32 3
  %p4 = getelementptr %box, ptr %box, i64 0, i32 4
  %p5 = getelementptr %box, ptr %box, i64 0, i32 5
  store ptr %kernel, ptr %p1
  store ptr %arrays, ptr %p2
  store ptr %places, ptr %p3
  store i64 %begin, ptr %p4
  store i64 %end, ptr %p5
  store atomic i64 2, ptr %box release, align 8
  %next = getelementptr %box, ptr %box, i64 1
  %others = sub i64 %threads, 1
  call void @share(ptr %next, ptr %kernel, ptr %arrays, ptr %places, i64 %begin, i64 %others)
  %untouched = call i1 @move(ptr %box, i64 2, i64 3)
  br i1 %untouched, label %myself, label %wait
myself:
  call void @work(ptr %box)
  br label %free
wait:
  %state = load atomic i64, ptr %box acquire, align 8
  %done = icmp eq i64 %state, 4
  br i1 %done, label %free, label %wait
free:
  store atomic i64 0, ptr %box release, align 8
  ret void
}

define internal ptr @data(ptr %arrays, i64 %place) {
  %item = getelementptr i8, ptr %arrays, i64 ITEMS
  %slot = getelementptr ptr, ptr %item, i64 %place
  %array = load ptr, ptr %slot
  %field = getelementptr i8, ptr %array, i64 DATA
  %data = load ptr, ptr %field
  ret ptr %data
}

define i32 @run(ptr %arrays) {
entry:
  %table = call ptr @data(ptr %arrays, i64 0)
  %status = call ptr @data(ptr %arrays, i64 1)
  store i8 0, ptr %status
  %boxes = load ptr, ptr %table
  %first = getelementptr i64, ptr %table, i64 1
  br label %next
next:
  %row = phi ptr [%first, %entry], [%following, %task]
  %head = load { ptr, i64, i64, i64 }, ptr %row
  %kernel = extractvalue { ptr, i64, i64, i64 } %head, 0
  %finished = icmp eq ptr %kernel, null
  br i1 %finished, label %succeed, label %task
task:
  %trips = extractvalue { ptr, i64, i64, i64 } %head, 1
  %threads = extractvalue { ptr, i64, i64, i64 } %head, 2
  %length = extractvalue { ptr, i64, i64, i64 } %head, 3
  %places = getelementptr i64, ptr %row, i64 4
  call void @share(ptr %boxes, ptr %kernel, ptr %arrays, ptr %places, i64 %trips, i64 %threads)
  %following = getelementptr i64, ptr %row, i64 %length
  %byte = load i8, ptr %status
  %fine = icmp eq i8 %byte, 0
  br i1 %fine, label %next, label %fail
succeed:
  ret i32 0
fail:
  ret i32 1
}

declare void @llvm.x86.sse2.pause()
"""
_BOX_BYTES = 128


def aligned_bytes(size: int) -> Any:
    """Memory that starts a cache line, as a memoryview."""
    raw = np.empty(size + _BOX_BYTES, np.uint8)
    start = -raw.ctypes.data % _BOX_BYTES
    return raw[start : start + size].data


class Runtime:
    """`run(arrays)` returns whether a check failed. Workers spin for a moment after each task."""

    def __init__(self) -> None:
        host = this_host()
        is_x86 = host.triple.startswith("x86")
        blanks = {
            "PAUSE": "call void @llvm.x86.sse2.pause()" * is_x86,
            "PATIENCE": 20_000 if is_x86 else 1_000_000,
            "ITEMS": ITEMS,
            "DATA": DATA,
        }
        source = _RUNTIME
        for blank, text in blanks.items():
            source = source.replace(blank, str(text))
        self._engine = load(source, host)
        # Workers may still be spinning in this code as Python exits, so it is never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        address = self._engine.get_function_address
        self.run: Callable[..., int] = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.py_object)(
            address("run")
        )
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address("serve"))
        self._boxes = np.frombuffer(aligned_bytes(_BOX_BYTES * host.threads), np.uint8)
        self.boxes = self._boxes.ctypes.data
        self._forget_workers()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        self._boxes[:] = 0
        self._alarms: dict[int, threading.Lock] = {}

    def _worker(self, box: int, alarm: threading.Lock) -> None:
        while alarm.acquire():
            self._serve(self.boxes + box * _BOX_BYTES)

    def wake(self, workers: int) -> None:
        for box in range(workers):
            alarm = self._alarms.get(box)
            if alarm is None:
                self._alarms[box] = alarm = threading.Lock()
                threading.Thread(None, self._worker, "tg.jit", (box, alarm), daemon=True).start()
            elif alarm.locked():
                with suppress(RuntimeError):  # another thread has just woken it
                    alarm.release()


runtime = functools.cache(Runtime)
