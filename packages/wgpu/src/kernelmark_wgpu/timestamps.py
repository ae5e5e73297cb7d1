"""The device's clock, and whether to believe it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import wgpu
from wgpu.backends.wgpu_native._ffi import lib

from kernelmark.backend import Timing

_LONG_ENOUGH_NS = 5e6  # for a submission's own cost not to count
_LONGEST_NS = 5e7  # on a busy machine, whose delays can outweigh shorter work
_ATTEMPTS = 16


class Timestamps:
    """A pair of queries around one compute pass."""

    def __init__(self, gpu: Any) -> None:
        self._gpu, self._latest = gpu, 0
        # wgpu-py hands over raw ticks, which are 1 ns on some GPUs and over 50 ns on others.
        self._period = float(lib.wgpuQueueGetTimestampPeriod(gpu.queue._internal))
        self._queries = gpu.create_query_set(type="timestamp", count=2)
        self._resolved = gpu.create_buffer(size=16, usage=wgpu.BufferUsage.QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC)
        self.writes = {"query_set": self._queries, "beginning_of_pass_write_index": 0, "end_of_pass_write_index": 1}

    def read(self) -> float:
        """Nanoseconds in the pass that has just finished, or 0 if it left no new pair of stamps."""
        encoder = self._gpu.create_command_encoder()  # after the pass's own, where Metal might resolve too early
        encoder.resolve_query_set(self._queries, 0, 2, self._resolved, 0)
        self._gpu.queue.submit([encoder.finish()])
        start, end = np.frombuffer(self._gpu.queue.read_buffer(self._resolved), np.uint64).tolist()
        stale, self._latest = end == self._latest, end
        return 0.0 if stale or not 0 < start < end else float(end - start) * self._period


def plausible(timing: Timing) -> bool:
    """The host's interval encloses the device's. The margin is for two clocks that run at slightly different rates."""
    return 0 < timing.ns <= 1.05 * timing.host_ns


def disagreement(time_work: Callable[[int], Timing]) -> str | None:
    """Why the timestamps can't be used, if they never match the host's clock on a long enough amount of work."""
    amount = 1
    for _ in range(_ATTEMPTS):
        timing = time_work(amount)
        if timing.host_ns < _LONG_ENOUGH_NS:
            amount *= 2
        elif plausible(timing) and timing.ns > 0.6 * timing.host_ns:
            return None
        elif plausible(timing) and timing.host_ns < _LONGEST_NS:
            amount *= 2
    return f"its timestamps read {timing.ns / 1e6:.3g} ms where the host's clock read {timing.host_ns / 1e6:.3g} ms"
