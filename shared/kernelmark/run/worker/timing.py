"""The worker's part in sampling. The supervisor decides what to sample, and when to stop."""

import gc
from collections.abc import Iterator

from kernelmark.backend import Job, Timing
from kernelmark.run.marker import NOBODY
from kernelmark.run.protocol import Fault, Slot
from kernelmark.run.worker.active_case import ActiveCase


def take_samples(active: ActiveCase, schedule: list[tuple[Slot, int]]) -> list[Timing]:
    calls = {slot: active.bind(slot) for slot in dict(schedule)}

    def jobs() -> Iterator[Job]:
        for slot, repeats in schedule:
            active.marker.set(slot)
            yield Job(calls[slot], repeats)

    gc.disable()
    try:
        timings = active.backend.time(jobs())
    finally:
        gc.enable()
    active.marker.set(NOBODY)
    return timings


def reallocate(active: ActiveCase, slots: list[Slot]) -> None:
    require_unchanged_inputs(active)
    for kernel in active.kernels.values():
        kernel.unbind()
    active.buffers.reallocate()
    for slot in slots:
        active.call(slot)  # so that no sample pays for binding, or for the first touch of the new memory


def require_unchanged_inputs(active: ActiveCase) -> None:
    if name := active.buffers.changed():
        raise Fault("wrong", f"it changed its input {name} while it was timed")
