"""Time by CUDA events, without the host's pace in the figure.

An idle GPU stamps the first event at once, and then waits while Python launches each kernel: for a short call, those
gaps are most of the reading. So the stream is held by a spinning kernel until the whole call is queued behind it.
"""

import warnings
from dataclasses import dataclass
from statistics import median
from time import perf_counter_ns
from typing import Any

import torch

from kernelmark.backend import Call, Job, Timing
from kernelmark.errors import Unsupported

_CYCLES_PER_NS = 3  # no GPU's clock is faster, so a hold lasts at least as long as asked
_LEAST_HOLD_NS, _LONGEST_HOLD_NS = 50_000, 20_000_000
_ATTEMPTS = 5


def _run(job: Job) -> Any:
    for _ in range(job.calls):
        result = None  # free the last output first, as a caller's loop would
        result = job.call()
    return result


class Stopwatch:
    def __init__(self, cache_bytes: int = 0) -> None:
        """Each sample starts by emptying a cache of this size, if one is given."""
        self._start, self._stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._sweep = torch.zeros(cache_bytes, dtype=torch.float32, device="cuda")  # four times the cache
        idle = Job(lambda: torch.cuda._sleep(1))
        self._slack_ns = 200_000 + 4 * median(self._by_host(idle)[1] for _ in range(5))

    def sample(self, job: Job) -> Timing:
        """The job runs twice: by the host's clock, which also shows how long to hold, and then between events."""
        for _ in range(_ATTEMPTS):
            launch_ns, host_ns = self._by_host(job)
            ns = self.by_events(job, hold_ns=min(2 * launch_ns, _LONGEST_HOLD_NS))
            if host_ns <= launch_ns + 2 * ns + self._slack_ns:
                return Timing(ns / job.calls, host_ns / job.calls)
        raise RuntimeError(
            f"the GPU was busy for {host_ns / 1e3:,.0f} µs, but events on the current stream saw {ns / 1e3:,.0f} µs: "
            "the kernel works on another stream without waiting at both ends, or another process is using the GPU"
        )

    def by_events(self, job: Job, hold_ns: int = 0) -> float:
        self._empty_cache()
        torch.cuda._sleep(_CYCLES_PER_NS * (_LEAST_HOLD_NS + hold_ns))
        self._start.record()
        _result = _run(job)
        self._stop.record()
        torch.cuda.synchronize()
        return 1e6 * self._start.elapsed_time(self._stop)

    def _by_host(self, job: Job) -> tuple[int, int]:
        """Nanoseconds until the job is queued, and until it is done."""
        self._empty_cache()
        torch.cuda.synchronize()
        start = perf_counter_ns()
        _result = _run(job)
        queued = perf_counter_ns()
        torch.cuda.synchronize()
        return queued - start, perf_counter_ns() - start

    def _empty_cache(self) -> None:
        """By reading. Writing would leave dirty lines, and the timed kernel would pay to evict them."""
        if len(self._sweep):
            self._sweep.sum()


@dataclass(frozen=True)
class Replay:
    graph: Any
    result: Any
    call: Call  # the graph holds only addresses; this keeps the inputs and constants behind them alive

    def __call__(self) -> Any:
        self.graph.replay()
        return self.result


def _require_no_synchronisation(call: Call) -> None:
    """Find out beforehand, since a capture that fails can leave the allocator unusable."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
    try:
        call()
    except RuntimeError as error:
        if "synchronizing CUDA operation" not in str(error):
            raise
        raise Unsupported("it makes the host wait for the GPU, so no graph can hold it; use --timer device") from error
    finally:
        torch.cuda.set_sync_debug_mode("default")


def as_graph(call: Call, stream: Any) -> Replay:
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(2):  # compiling, autotuning and first allocations can't be captured
            call()
        _require_no_synchronisation(call)
    graph = torch.cuda.CUDAGraph()
    # torch may keep one cuBLAS workspace for a stream, and free it when any graph of that stream dies. Dropping it on
    # both sides of the capture gives this graph its own, in its private pool, which no later graph can pick up.
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()
    try:
        with torch.cuda.graph(graph, stream=stream):
            result = call()
    finally:
        torch._C._cuda_clearCublasWorkspaces()
    return Replay(graph, result, call)
