"""What this process's threads are doing: how long they wait for a CPU, and whether they work when nobody asked.

Linux counts both for each thread: https://docs.kernel.org/scheduler/sched-stats.html
Elsewhere no wait is seen, and only threads that Python started arouse suspicion.
"""

import os
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from time import perf_counter_ns, process_time_ns, sleep, thread_time_ns
from typing import Self

_TASKS = Path("/proc/self/task")
_WATCHED_THREADS = 8  # reading all of a large pool between two samples would take longer than a sample
_GLANCE_S = 0.01
_BUSY_SHARE = 0.05  # of a glance
PATIENCE_S = 0.5  # thread pools spin for up to 0.2 s before they sleep


def _has_counters() -> bool:
    return (_TASKS / str(threading.get_native_id()) / "schedstat").exists()


def thread_ids() -> set[int]:
    if _has_counters():
        return set(map(int, os.listdir(_TASKS)))
    return {thread.native_id for thread in threading.enumerate() if thread.native_id}


def _read(thread: int, file: str) -> str:
    try:
        return (_TASKS / str(thread) / file).read_text(errors="replace")
    except OSError:  # the thread has ended
        return ""


def _ran_ns(thread: int) -> int:
    return int(_read(thread, "schedstat").partition(" ")[0] or 0)


def _wants_a_cpu(thread: int) -> bool:
    return _read(thread, "stat").rpartition(") ")[2].startswith("R")


class CpuWaits:
    """Counts the time that the calling thread and the busiest others spend ready to run, but without a CPU."""

    def __enter__(self) -> Self:
        self._waited_ns: dict[int, int] = {}  # by the descriptor of a thread's counters
        self._cpus, self._unused_ns = 0, 0
        if _has_counters():
            own = threading.get_native_id()
            others = sorted(thread_ids() - {own}, key=_ran_ns, reverse=True)
            self._cpus = len(os.sched_getaffinity(0))
            for thread in [own, *others][:_WATCHED_THREADS]:
                with suppress(OSError):
                    self._waited_ns[os.open(_TASKS / str(thread) / "schedstat", os.O_RDONLY)] = 0
        self.take()
        return self

    def __exit__(self, *_: object) -> None:
        for descriptor in self._waited_ns:
            os.close(descriptor)

    def take(self) -> float:
        """Nanoseconds waited since this was last asked."""
        total = 0.0
        for descriptor, before in self._waited_ns.items():
            with suppress(OSError):
                self._waited_ns[descriptor] = int(os.pread(descriptor, 128, 0).split()[1])
                total += self._waited_ns[descriptor] - before

        # More threads than CPUs wait for each other. Only CPU time that this process didn't get counts.
        last_unused_ns, self._unused_ns = self._unused_ns, self._cpus * perf_counter_ns() - process_time_ns()
        return max(min(total, self._unused_ns - last_unused_ns), 0.0)


def _work_meanwhile(threads: Collection[int]) -> bool:
    """Whether these threads work while the calling one sleeps."""

    def ran_ns() -> int:
        return sum(map(_ran_ns, threads)) if _has_counters() else process_time_ns() - thread_time_ns()

    before = ran_ns()
    sleep(_GLANCE_S)
    return ran_ns() - before > _BUSY_SHARE * _GLANCE_S * 1e9 or any(map(_wants_a_cpu, threads))


class KernelThreads:
    """The threads that kernels have started. Those that exist when this is made are the framework's own."""

    def __init__(self) -> None:
        self._framework = thread_ids()

    def alive(self) -> set[int]:
        return thread_ids() - self._framework

    def wait_for_rest(self) -> int | None:
        """Return once they are at rest, with the number of glances that found them working. None if they don't stop.

        Patience is counted in glances, so that time for which this process was held up is not held against them.
        """
        for glances in range(round(PATIENCE_S / _GLANCE_S) + 1):
            if not _work_meanwhile(self.alive()):
                return glances
        return None
