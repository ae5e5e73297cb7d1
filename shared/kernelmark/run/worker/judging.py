"""One call's result: bring it to the host, judge it, and then poison its memory."""

from typing import Any

from kernelmark.backend import Array
from kernelmark.measure.parity import Output, Parity, judge
from kernelmark.run.protocol import Slot
from kernelmark.run.worker.active_case import ActiveCase


def judge_result(active: ActiveCase, slot: Slot, result: Any) -> Parity:
    backend, buffers = active.backend, active.buffers
    arrays = _as_tuple(result)
    with active.marker.running(slot):
        if name := buffers.changed():
            return Parity(problem=f"it changed its input {name}")
        try:
            outputs = [Output(*backend.download(array)) for array in arrays]
        except TypeError as error:
            return Parity(problem=str(error))
        outputs = _arranged(active, slot, outputs)

    parity = judge(outputs, buffers.draw.references, active.case.dtype, active.kernels[slot].limit)
    if parity.rel_error is not None:
        _poison(active, slot, arrays[0])
    return parity


def _as_tuple(result: Any) -> tuple[Array, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def _arranged(active: ActiveCase, slot: Slot, outputs: list[Output]) -> list[Output]:
    """The outputs in the workload's layout, where the kernel has one of its own."""
    arrange = active.kernels[slot].plan.arrange
    if arrange is None:
        return outputs
    # A wrong dtype in any of the kernel's own outputs must still show afterwards.
    dtype = next((output.dtype for output in outputs if output.dtype != active.case.dtype), active.case.dtype)
    return [Output(values, dtype) for values in _as_tuple(arrange(*(output.values for output in outputs)))]


def _poison(active: ActiveCase, slot: Slot, array: Array) -> None:
    with active.marker.running(slot):
        active.backend.poison(array)
        active.backend.wait(array)
    if active.buffers.changed():  # the output was a view of an input
        active.buffers.fill(active.buffers.draw)
