"""Two ways to pass a large output without bringing it to the host. Only the full check can fail one."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernelmark.backend import Array
from kernelmark.measure.parity import Output, Parity, judge
from kernelmark.run.protocol import Slot
from kernelmark.run.worker.active_case import ActiveCase
from kernelmark.workloads.reference import Reference, by_matrix


def pass_on_device(active: ActiveCase, slot: Slot, arrays: tuple[Array, ...]) -> Parity | None:
    """The errors of an output that has passed before with the same bits, or whose projections pass."""
    kernel, draw = active.kernels[slot], active.buffers.draw
    references = [reference for reference in draw.references if not reference.optional]
    projectable = active.backend.projects and all(reference.projection for reference in references)
    if not projectable or len(arrays) != 1 or kernel.plan.arrange:
        return None
    (array,) = arrays
    with active.marker.running(slot):
        key = (draw.tensors[0].draw, active.backend.fingerprint(array))
        if key in kernel.passed:
            return kernel.passed[key]
        outputs = [_projected(active, array, reference) for reference in references]

    found = [output for output in outputs if output]
    if len(found) < len(references):
        return None
    as_projected = [
        replace(reference, shape=reference.expected.shape, values=reference.expected, observe=np.asarray, output=place)
        for place, reference in enumerate(references)
    ]
    parity = judge(found, as_projected, active.case.dtype, kernel.limit)
    if parity.problem:
        return None
    kernel.passed[key] = parity
    return parity


def _projected(active: ActiveCase, array: Any, reference: Reference) -> Output | None:
    """NaN or an infinity anywhere in a matrix reaches its projection."""
    backend, projection = active.backend, reference.projection
    if projection is None or tuple(array.shape) != reference.shape:
        return None
    _, dtype = backend.download(array[..., :1, :1])
    with np.errstate(all="ignore"):
        return Output(by_matrix(lambda *index: backend.project(array[index], projection), reference.shape[:-2]), dtype)
