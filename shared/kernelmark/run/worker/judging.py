"""One call's result: bring it to the host, judge it, and then poison its memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelmark.backend import Array
from kernelmark.measure.parity import Output, Parity, judge
from kernelmark.run.protocol import Slot
from kernelmark.run.worker.active_case import ActiveCase
from kernelmark.workloads.reference import Reference
from kernelmark.workloads.tensor import Tensor, zeros


def judge_result(active: ActiveCase, slot: Slot, result: Any) -> Parity:
    backend, buffers = active.backend, active.buffers
    arrays = _as_tuple(result)
    with active.marker.running(slot):
        if name := buffers.changed():
            return Parity(problem=f"it changed its input {name}")
        try:
            downloaded = [Output(*backend.download(array)) for array in arrays]
        except TypeError as error:
            return Parity(problem=str(error))
        outputs = _arranged(active, slot, downloaded)

    parity = judge(outputs, buffers.draw.references, active.case.dtype, active.kernels[slot].limit)
    if parity.rel_error is not None:
        _poison(active, slot, arrays, downloaded, outputs)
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


def _poison(
    active: ActiveCase, slot: Slot, arrays: Sequence[Array], downloaded: list[Output], arranged: list[Output]
) -> None:
    """Spoil all that the next call must write again."""
    backend, buffers = active.backend, active.buffers
    kept = {r.output: r for r in buffers.draw.references if r.rewritten is not None and r.output < len(arranged)}
    with active.marker.running(slot):
        for position, array in enumerate(arrays):
            if any(array is earlier for earlier in arrays[:position]):
                continue
            if position not in kept:
                backend.poison(array)
            elif arranged[position].values is downloaded[position].values:  # or its layout is unknown
                backend.refill(array, _partly_poisoned(downloaded[position], kept[position]))
        backend.wait(arrays)
    if buffers.changed():  # an output was a view of an input
        buffers.fill(buffers.draw)


def _partly_poisoned(output: Output, reference: Reference) -> Tensor:
    """An output that the kernel keeps between calls, such as a KV cache, with NaN in just the part that it writes."""
    assert reference.rewritten is not None
    values = np.where(reference.rewritten, np.nan, output.values)
    return Tensor(reference.name, values.shape, output.dtype, (0, 0), zeros, (lambda _, *index: values[index],))
