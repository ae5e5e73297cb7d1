"""The worker's part in sampling. The supervisor decides what to sample, and when to stop."""

import gc
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from operator import itemgetter
from time import sleep

from kernelmark.backend import Job, Timing
from kernelmark.backends.threads import CpuWaits, seconds_to_rest, thread_ids
from kernelmark.run.marker import NOBODY
from kernelmark.run.protocol import Fault, Slot
from kernelmark.run.worker.active_case import ActiveCase
from kernelmark.run.worker.own_state import own_state


@contextmanager
def _without_collections() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def take_samples(active: ActiveCase, schedule: list[tuple[Slot, int]]) -> list[Timing]:
    backend = active.backend
    calls = {slot: active.bind(slot) for slot in dict(schedule)}
    restore = active.buffers.restore_written if active.case.written_inputs else None
    waited_ns: list[float] = []

    def jobs() -> Generator[Job, None, None]:
        state = backend.save_state()
        for slot, samples in groupby(schedule, key=itemgetter(0)):
            kernel = active.kernels[slot]
            active.marker.set(slot)
            if kernel.state != state:
                backend.restore_state(kernel.state)
            _take_over(active, slot)
            waits.take()
            for _, repeats in samples:
                active.marker.set(slot)
                yield Job(calls[slot], repeats, restore)
                waited_ns.append(waits.take() / repeats)
            state = kernel.state = backend.save_state()

    with own_state(backend, {}), _without_collections(), CpuWaits() as waits, closing(jobs()) as in_order:
        timings = backend.time(in_order)
    active.marker.set(NOBODY)
    return [
        timing._replace(waited_ns=min(waited, timing.host_ns))
        for timing, waited in zip(timings, waited_ns, strict=True)
    ]


def _take_over(active: ActiveCase, slot: Slot) -> None:
    """Let the last kernel's threads come to rest, and wake this one's. A device's own timer needs neither."""
    previous = active.kernels.get(active.last_sampled)
    kernel, active.last_sampled = active.kernels[slot], slot
    if previous is None or previous is kernel or active.backend.timer != "host":
        return
    if previous.linger_s or kernel.linger_s:
        sleep(previous.linger_s)
        active.backend.wait(active.bind(slot)())


def threads_come_to_rest(active: ActiveCase, slot: Slot, known_threads: set[int]) -> bool:
    """Find how long, after a call, any threads but the framework's own go on working."""
    backend = active.backend
    if not backend.agree(bool(thread_ids() - known_threads)):
        return True
    active.call(slot, reset=False)
    linger_s = backend.agree(seconds_to_rest(thread_ids() - known_threads))
    active.kernels[slot].linger_s = linger_s or 0.0
    return linger_s is not None


def reallocate(active: ActiveCase, slots: list[Slot]) -> None:
    require_unchanged_inputs(active)
    for kernel in active.kernels.values():
        kernel.unbind()
    active.buffers.reallocate()
    for slot in slots:
        active.call(slot)  # so that no sample pays for binding, or for the first touch of the new memory
        active.last_sampled = slot


def require_unchanged_inputs(active: ActiveCase) -> None:
    if name := active.buffers.changed():
        raise Fault("wrong", f"it changed its input {name} while it was timed")
