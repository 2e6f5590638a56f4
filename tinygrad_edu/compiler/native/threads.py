"""The worker threads. `threads.ll` hands them their shares of each kernel, without the GIL."""

import ctypes
import functools
import os
import threading
from contextlib import suppress
from importlib import resources

import numpy as np

from tinygrad_edu.compiler.native.host import MAX_THREADS, load, this_host

_BOX_WORDS = 16  # no two mailboxes share a cache line


class Workers:
    """`run(table, arrays)` does a table of jobs, with the help of any workers that are awake."""

    def __init__(self) -> None:
        source = resources.files(__package__).joinpath("threads.ll").read_text("utf-8")
        give_way = "SwitchToThread" if os.name == "nt" else "sched_yield"
        self._code = load(source.replace("sched_yield", give_way), this_host())
        # A worker may still be in this code as Python exits, so it is never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        address = self._code.get_function_address
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)(address("run"))
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address("serve"))
        self.boxes = np.zeros((MAX_THREADS, _BOX_WORDS), np.int64)
        self._alarms: dict[int, threading.Lock] = {}
        if os.name == "posix":
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self.boxes[:] = 0
        self._alarms.clear()

    def _worker(self, box: int, alarm: threading.Lock) -> None:
        while alarm.acquire():
            self._serve(self.boxes[box].ctypes.data)

    def wake(self, count: int) -> None:
        for box in range(count):
            alarm = self._alarms.get(box)
            if alarm is None:
                self._alarms[box] = alarm = threading.Lock()
                threading.Thread(None, self._worker, "tg.jit", (box, alarm), daemon=True).start()
            elif alarm.locked():
                with suppress(RuntimeError):  # another thread has just woken it
                    alarm.release()


workers = functools.cache(Workers)
