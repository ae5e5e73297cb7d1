"""The identity and the peaks of the CPU, which every backend can run on."""

import platform
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from kernelmark.backend import Array, Backend, Job
from kernelmark.backends.threads import CpuWaits

_LEAST_SUMMED_BYTES = 2**16
_CHECKSUM_ROW_BYTES = 8 * 509  # a prime number of words, so that no tile lines up with the rows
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


def checksum(memory: NDArray[Any]) -> int:
    """Of an array's bits. A large one is first laid out as a table of words, and summed along both axes."""
    data = np.ascontiguousarray(memory).reshape(-1).view(np.uint8)
    summed = len(data) // _CHECKSUM_ROW_BYTES * _CHECKSUM_ROW_BYTES if len(data) >= _LEAST_SUMMED_BYTES else 0
    words = data[:summed].view(np.uint64).reshape(-1, _CHECKSUM_ROW_BYTES // 8)
    sums = [words.sum(axis).tobytes() for axis in (0, 1)] if summed else []
    return crc32(data[summed:].data, crc32(b"".join(sums)))
