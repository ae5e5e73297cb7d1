"""Time by CUDA events, without the host's pace in the figure.

An idle GPU stamps the first event at once, and then waits while Python launches each kernel: for a short call, those
gaps are most of the reading. So the stream is held by a spinning kernel until the whole call is queued behind it.

Events see only their own stream. So every other stream is held too, and is joined before the last event.
"""

import warnings
from dataclasses import dataclass
from statistics import median
from time import perf_counter_ns
from typing import Any

import torch

from kernelmark.backend import Call, Job, Timing
from kernelmark.errors import Unsupported
from kernelmark_cuda.fence import Fence

_CYCLES_PER_NS = 3  # no GPU's clock is faster, so a hold lasts at least as long as asked
_LEAST_HOLD_NS, _LONGEST_HOLD_NS = 50_000, 20_000_000
_ATTEMPTS = 5
_IDLE = Job(lambda: torch.cuda._sleep(1))


def _run(job: Job) -> Any:
    for _ in range(job.calls):
        result = None  # free the last output first, as a caller's loop would
        result = job.call()
    return result


class Stopwatch:
    def __init__(self, cache_bytes: int = 0, fence: Fence | None = None) -> None:
        """Each sample starts by emptying a cache of this size. Without a fence, it sees only the current stream."""
        self._start, self._stop, self._joined = (torch.cuda.Event(enable_timing=True) for _ in range(3))
        self._sweep = torch.zeros(cache_bytes, dtype=torch.float32, device="cuda")  # four times the cache
        self._fence = fence
        self._slack_ns = 200_000 + 4 * median(self._by_host(_IDLE)[1] for _ in range(5))
        # The events and the fence take the host time to queue as well, and the hold must outlast that.
        own_launches = Job(lambda: self._queue_between_events(_IDLE))
        self._least_hold_ns = _LEAST_HOLD_NS + 2 * int(median(self._by_host(own_launches)[0] for _ in range(5)))

    def sample(self, job: Job) -> Timing:
        """The device's time for a call, and the host's time to launch it.

        The job runs twice: by the host's clock, which also shows how long to hold, and then between events.
        """
        for _ in range(_ATTEMPTS):
            launch_ns, done_ns = self._by_host(job)
            ns = self.by_events(job, hold_ns=min(2 * launch_ns, _LONGEST_HOLD_NS))
            if done_ns <= launch_ns + 2 * ns + self._slack_ns:
                return Timing(ns / job.calls, launch_ns / job.calls)
        cause = "another process is using the GPU"
        if not self._fence:
            cause += ", or the kernel works on another stream without waiting at both ends"
        raise RuntimeError(f"the GPU was busy for {done_ns / 1e3:,.0f} µs, but events saw {ns / 1e3:,.0f} µs: {cause}")

    def by_events(self, job: Job, hold_ns: int = 0) -> float:
        """Nanoseconds until the job's work is done on every stream."""
        # A join takes the device a moment even when it has nothing to wait for. That moment is not the kernel's.
        empty_join_ns = self._measure(_IDLE, 0)[1] if self._fence else 0.0
        self._prepare(job)
        stream_ns, join_ns = self._measure(job, hold_ns)
        return stream_ns + max(join_ns - empty_join_ns, 0.0)

    def _measure(self, job: Job, hold_ns: int) -> tuple[float, float]:
        """Nanoseconds until the current stream is done, and from then until the others have joined it."""
        torch.cuda._sleep(_CYCLES_PER_NS * (self._least_hold_ns + hold_ns))
        _result = self._queue_between_events(job)
        torch.cuda.synchronize()
        join_ms = self._stop.elapsed_time(self._joined) if self._fence else 0.0
        return 1e6 * self._start.elapsed_time(self._stop), 1e6 * join_ms

    def _queue_between_events(self, job: Job) -> Any:
        if self._fence:
            self._fence.fork()
        self._start.record()
        result = _run(job)
        self._stop.record()
        if self._fence:
            self._fence.join()
            self._joined.record()
        return result

    def _by_host(self, job: Job) -> tuple[int, int]:
        """Nanoseconds until the job is queued, and until it is done."""
        self._prepare(job)
        torch.cuda.synchronize()
        start = perf_counter_ns()
        _result = _run(job)
        queued = perf_counter_ns()
        torch.cuda.synchronize()
        return queued - start, perf_counter_ns() - start

    def _prepare(self, job: Job) -> None:
        if job.restore:
            job.restore()
        self._empty_cache()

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
        with warnings.catch_warnings(record=True, action="always") as caught, torch.cuda.graph(graph, stream=stream):
            result = call()
    finally:
        torch._C._cuda_clearCublasWorkspaces()
    if any("CUDA Graph is empty" in str(warning.message) for warning in caught):
        raise Unsupported("it queues no work on the current stream, so its graph is empty; use --timer device")
    return Replay(graph, result, call)
