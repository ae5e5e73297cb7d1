"""The start of a kernel file, for tests that need a real worker and also a kernel's time to be what they say.

The worker's clock becomes its own processor time, which other programs don't add to, plus the kernels' pauses.
A pause takes no real time. This text is copied into the file, so it also works where the tests can't be imported.
"""

import time

from kernelmark import backend
from kernelmark.backends.threads import CpuWaits
from kernelmark.run.worker import active_case, answering, repeating

paused_ns = 0


def pause(ms):
    global paused_ns
    paused_ns += int(ms * 1e6)


def clock_ns():
    return time.thread_time_ns() + paused_ns


backend.perf_counter_ns = active_case.perf_counter_ns = repeating.perf_counter_ns = clock_ns
answering.perf_counter = lambda: clock_ns() / 1e9
CpuWaits.take = lambda self: 0.0
