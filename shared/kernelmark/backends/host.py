"""The identity and the peaks of the CPU, which every backend can run on."""

import platform
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from kernelmark.backend import Array, Backend, Job
from kernelmark.backends.threads import CpuWaits

COPIED_FLOATS = 2**24  # more than the caches hold


def cpu_name() -> str:
    if sys.platform == "darwin":
        return subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, f"{platform.machine()} CPU")


def peak_flops(backend: Backend, square: Callable[[int], Array]) -> float:
    """The best rate of a product of square matrices, on all the threads or on one of them times their number.

    One thread's product is over in about a millisecond, so even on a busy machine some go undisturbed.
    """

    def best(size: int, samples: int) -> float:
        matrix = square(size)
        return 2 * size**3 / min(backend.time([Job(lambda: matrix @ matrix)] * samples)).ns * 1e9

    state = backend.save_state()
    try:
        backend.restore_state({"threads": 1})
        one_thread = best(384, samples=30)
    finally:
        backend.restore_state(state)
    return max(one_thread * state.get("threads", 1), best(768, samples=4))


def peak_bandwidth(backend: Backend, pair: Array) -> float | None:
    """The best rate at which one row is copied to the other. None if every copy had to wait for a CPU."""

    def copy() -> None:
        pair[1] = pair[0]

    undisturbed = []
    with CpuWaits() as waits:
        for _ in range(5):
            (timing,) = backend.time([Job(copy)])
            if waits.take() < timing.ns / 10:
                undisturbed.append(timing.ns)
    return pair.nbytes / min(undisturbed) * 1e9 if undisturbed else None
