"""The worker's part in sampling. The supervisor decides what to sample, and when to stop."""

import gc
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from operator import itemgetter

from kernelmark.backend import Job, Timing
from kernelmark.backends.threads import CpuWaits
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


def _lingers(active: ActiveCase, slot: Slot) -> bool:
    """Whether a sample must allow for this kernel's threads. One that a device's own timer takes need not."""
    kernel = active.kernels.get(slot)
    if kernel is None or active.backend.timer != "host":
        return False
    return (active.case.workload, kernel.name) in active.lingering.seen_in


def _wait_for_last_kernel(active: ActiveCase, slot: Slot) -> None:
    """Make it this kernel's turn, once the last one's threads are at rest. Each host waits for its own."""
    last, active.last_sampled = active.last_sampled, slot
    if last != slot and _lingers(active, last) and active.lingering.threads.wait_for_rest() is None:
        active.kernels[last].restless = True


def _take_over(active: ActiveCase, slot: Slot) -> None:
    """Let the last kernel's threads come to rest, and wake this one's.

    All hosts must make the same calls, so whether there is a waking call depends only on what they have agreed.
    """
    last = active.last_sampled
    _wait_for_last_kernel(active, slot)
    if last != slot and (_lingers(active, last) or _lingers(active, slot)):
        active.backend.wait(active.bind(slot)())


def threads_come_to_rest(active: ActiveCase, slot: Slot) -> bool:
    """Watch the threads after a call, and note if they linger. False if they don't stop, now or between samples."""
    backend, kernel, lingering = active.backend, active.kernels[slot], active.lingering
    restless = backend.agree([other for other, ready in active.kernels.items() if ready.restless])
    if restless:  # no other kernel may be blamed for their threads
        return slot not in restless
    if not backend.agree(bool(lingering.threads.alive())):
        return True

    if lingering.seen_in:  # an earlier kernel's threads would pass for this one's
        lingering.threads.wait_for_rest()
    active.call(slot, reset=False)
    busy_glances = backend.agree(lingering.threads.wait_for_rest())
    if busy_glances != 0:
        lingering.seen_in.add((active.case.workload, kernel.name))
    return busy_glances is not None


def reallocate(active: ActiveCase, slots: list[Slot]) -> None:
    require_unchanged_inputs(active)
    for kernel in active.kernels.values():
        kernel.unbind()
    active.buffers.reallocate()
    for slot in slots:
        _wait_for_last_kernel(active, slot)
        active.call(slot)  # so that no sample pays for binding, or for the first touch of the new memory


def require_unchanged_inputs(active: ActiveCase) -> None:
    if name := active.buffers.changed():
        raise Fault("wrong", f"it changed its input {name} while it was timed")
