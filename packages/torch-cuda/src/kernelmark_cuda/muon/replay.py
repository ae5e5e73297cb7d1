"""Replay a chain of short kernels as a CUDA graph, since Python takes longer to launch each than the card to run it."""

import gc
from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import torch

Result = TypeVar("Result")


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    x: torch.Tensor
    result: Any
    size: int


def _record(x: torch.Tensor, chain: Callable[[torch.Tensor], Any]) -> _Recording:
    """Capture without `torch.cuda.graph`, which would wait for the device and empty the allocator's cache."""
    before = torch.cuda.memory_reserved()
    # Capture creates the generator's graph state, which later captures must be able to change.
    with torch.inference_mode(False), torch.cuda.stream(torch.cuda.Stream()):
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="thread_local")
        collecting = gc.isenabled()
        gc.disable()  # collecting someone else's dead graph would spoil the capture
        try:
            result = chain(x)
        finally:
            if collecting:
                gc.enable()
            graph.capture_end()
    return _Recording(graph, x, result, x.nbytes + max(0, torch.cuda.memory_reserved() - before))


class Graphs:
    """Recordings, by stream. Past a device's budget none is made; none is evicted, since shapes recur in a cycle."""

    def __init__(self, budget: int = 2**30) -> None:
        self.budget = budget
        self._recordings: dict[Hashable, _Recording] = {}
        self._lock = Lock()  # threads that share a stream share its recordings' buffers

    def run(
        self,
        key: Hashable,
        fill: Callable[[torch.Tensor | None], torch.Tensor],
        chain: Callable[[torch.Tensor], Result],
        drain: Callable[[Result], None],
    ) -> None:
        """Do `drain(chain(fill(None)))` on the current device and stream, and record the chain for the next time.

        `fill` writes into the buffer that it is given, or into a new one. The two ends are launched plainly, so they
        can read and write the caller's tensors, and nothing is copied. `key` names all else that the chain depends on.
        """
        stream = torch.cuda.current_stream()
        key = (key, stream.device_index, stream.cuda_stream)
        with self._lock:
            if recording := self._recordings.get(key):
                fill(recording.x)
                recording.graph.replay()
                drain(recording.result)
                return
            x = fill(None)
            drain(chain(x))  # this also compiles and loads every kernel, which can't happen during capture
            if sum(held.size for held in self._recordings.values() if held.x.device == x.device) < self.budget:
                self._recordings[key] = _record(x, chain)
