"""Work of a known length to try a timer on. It is the backend's baseline `gram` kernel, so it needs no new code.

Its length is found without the backend's timer or its `wait`, which are on trial. A download can't return before the
work is done, or its values would be wrong, so the host's clock around a download is the truth.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil
from typing import Any

from kernelmark.backend import Array, Backend, Call
from kernelmark.errors import Unsupported
from kernelmark.registry import KERNELS
from kernelmark.workloads import Gram

# From a CPU's size to the fastest accelerator's. The last has a 64 MiB input.
_SHAPES = [(64, 64), (128, 128), (256, 256), (512, 512), (1024, 1024), (2048, 2048), (2048, 8192)]
_LONG_CALL_NS = 300_000
_MOST_CALLS = 5000  # in a batch


@dataclass(frozen=True)
class Clock:
    """The host's clock."""

    now_ns: Callable[[], float] = time.perf_counter_ns
    sleep_s: Callable[[float], None] = time.sleep

    def time(self, action: Callable[[], Any]) -> float:
        start = self.now_ns()
        action()
        return self.now_ns() - start


def first_output(result: Any) -> Array:
    return result[0] if isinstance(result, tuple | list) else result


def repeat(call: Call, calls: int) -> Any:
    for _ in range(calls):
        result = None  # free the last output first, as the sampler does
        result = call()
    return result


def bind_gram(backend: Backend, ecosystem: str, case: Gram) -> Call:
    """The baseline kernel's call on new inputs."""
    offered = (k for k in KERNELS.values() if (k.backend, k.workload) == (ecosystem, "gram") and k.baseline)
    kernel = next(offered, None)
    if kernel is None:
        raise Unsupported("this backend has no baseline gram kernel to try it with")
    backend.admit(case)
    plan = kernel.plan(case, backend, kernel.complete(case, backend, {}))
    arrays = map(backend.upload, case.inputs(0))
    if plan.call:
        return partial(plan.call, *arrays)
    assert plan.bind
    return plan.bind(*arrays)


@dataclass(frozen=True)
class Work:
    call: Call  # in the form that the backend times
    ns: float  # for each call, when many run back to back

    def calls_for(self, ns: float) -> int:
        return min(max(1, ceil(ns / self.ns)), _MOST_CALLS)


class Trial:
    """A backend under test, with the work to try it on."""

    def __init__(self, backend: Backend, ecosystem: str, clock: Clock) -> None:
        self.backend, self.ecosystem, self.clock = backend, ecosystem, clock

    def bind(self, rows: int, cols: int) -> Call:
        return bind_gram(self.backend, self.ecosystem, Gram(rows=rows, cols=cols))

    def fetch(self, result: Any) -> None:
        self.backend.download(first_output(result))

    def work(self, rows: int, cols: int) -> Work:
        call = self.backend.capture(self.bind(rows, cols))

        def until_fetched(calls: int) -> float:
            return min(self.clock.time(lambda: self.fetch(repeat(call, calls))) for _ in range(4))

        # Add calls until they outweigh the download, which is then subtracted.
        with_one, calls = until_fetched(1), 4
        while True:
            added_ns = until_fetched(1 + calls) - with_one
            if self.backend.agree(added_ns > with_one or calls > _MOST_CALLS / 4):
                return Work(call, self.backend.agree(max(added_ns / calls, 1.0)))
            calls *= 4

    def forget_sizes(self) -> None:
        """They may have been found at a busy moment."""
        for name in ("short", "long_shape", "long"):
            vars(self).pop(name, None)

    @cached_property
    def short(self) -> Work:
        """Little more than a launch."""
        return self.work(8, 8)

    @cached_property
    def long_shape(self) -> tuple[int, int]:
        """Large enough for the device, and not the host's launches, to set the pace."""
        long_enough_ns = max(_LONG_CALL_NS, 3 * self.short.ns)
        for shape in _SHAPES[:-1]:
            if self.work(*shape).ns >= long_enough_ns:
                return shape
        return _SHAPES[-1]

    @cached_property
    def long(self) -> Work:
        return self.work(*self.long_shape)
