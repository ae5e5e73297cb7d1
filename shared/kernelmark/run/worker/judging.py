"""One call's result: bring it to the host, judge it, and then poison its memory."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kernelmark.backend import Array
from kernelmark.measure.parity import Output, Parity, judge
from kernelmark.run.protocol import Slot
from kernelmark.run.worker.active_case import ActiveCase
from kernelmark.run.worker.shortcuts import pass_on_device
from kernelmark.workloads.described import DescribedCase
from kernelmark.workloads.reference import Reference
from kernelmark.workloads.tensor import Tensor, zeros

_VALUES_TRACED = 8


def judge_result(active: ActiveCase, slot: Slot, result: Any, also: Sequence[Reference] = ()) -> Parity:
    """Against the oracle, and against the references in `also`. The kernel's history keeps a failure."""
    backend, draw, kernel = active.backend, active.buffers.draw, active.kernels[slot]

    def unreadable(problem: str) -> Parity:
        kernel.history.fail(draw)
        return Parity(problem=problem)

    if name := changed_input(active, slot):
        return Parity(problem=f"it changed its input {name}{_written_hint(active)}")
    with suppress(TypeError):  # the full check says what is wrong with the result's type
        if not also and (passed := pass_on_device(active, slot, _as_tuple(result))):
            _poison(active, slot, _as_tuple(result), [], [])
            return passed

    with active.marker.running(slot):
        try:
            arrays = _as_tuple(result)
            downloaded = [Output(*backend.download(array)) for array in arrays]
        except TypeError as error:
            return unreadable(str(error))
        outputs = _arranged(active, slot, downloaded)
    if not all(_only_moved(output, downloaded) for output in outputs):
        return unreadable("its `arrange` computes values, where it may only move them: that work must be timed")

    references = [*draw.references, *also]
    parity = judge(outputs, references, active.case.dtype, kernel.limit)
    if parity.problem:
        kernel.history.fail(draw, outputs, references)
    if parity.rel_error is not None:
        _poison(active, slot, arrays, downloaded, outputs)
    return parity


def _written_hint(active: ActiveCase) -> str:
    return "; if it may, declare that as written" if isinstance(active.case, DescribedCase) else ""


def changed_input(active: ActiveCase, slot: Slot) -> str | None:
    """The name of an input that has changed. The kernel's history keeps it, beside the values that it should hold."""
    buffers, history = active.buffers, active.kernels[slot].history
    with active.marker.running(slot):
        name = buffers.changed()
    if name is None:
        return None
    for array, tensor in zip(buffers.arrays, buffers.draw.tensors, strict=True):
        if tensor.name == name:
            try:
                now = Output(*active.backend.download(array))
            except TypeError:  # it was donated or deleted
                break
            before = Reference(
                name=f"the input {name}", shape=tensor.shape, values=tensor.values, dtype=now.dtype, limit=0
            )
            history.fail(buffers.draw, [now], [before], of_input=True)
            return name
    history.fail(buffers.draw)  # there are no values to show, as when it wrote just outside an input
    return name


def mark(active: ActiveCase, slot: Slot, result: Any, value: int) -> None:
    """Like poisoning, but with a number that can be told from a computed NaN."""
    arrays = _as_tuple(result)
    kept = _kept(active, len(arrays))
    with active.marker.running(slot):
        for position, array in _disposable(active, slot, arrays):
            if position not in kept:
                values, dtype = active.backend.download(array)
                marks = Tensor("marks", values.shape, dtype, (0, 0), lambda _, shape: np.full(shape, value))
                active.backend.wait(active.backend.refill(array, marks))


def fingerprint(active: ActiveCase, slot: Slot, result: Any) -> Hashable | None:
    """Equal for results with equal bits. None for a result that can't be read."""
    with active.marker.running(slot):
        try:
            return tuple(map(active.backend.fingerprint, _as_tuple(result)))
        except TypeError:
            return None


def as_references(active: ActiveCase, slot: Slot, result: Any) -> list[Reference]:
    """The whole of each output of which the oracle samples only some rows, to hold later results against.

    Two results that are each within the limit of the truth are within twice the limit of each other.
    """
    sampled = {r.output: r for r in active.buffers.draw.references if r.locate and r.rewritten is None}
    if not sampled:
        return []
    with active.marker.running(slot):
        outputs = _arranged(active, slot, [Output(*active.backend.download(array)) for array in _as_tuple(result)])
    return [
        Reference(
            shape=reference.shape,
            values=outputs[position].values.copy(),
            name=f"{reference.name}, against an earlier call's,",
            output=position,
            dtype=reference.dtype,
            limit=2 * reference.limit_given(active.kernels[slot].limit),
            typical_norm=reference.typical_norm,
        )
        for position, reference in sampled.items()
        if position < len(outputs)
    ]


def poison_unread(active: ActiveCase, slot: Slot, result: Any) -> None:
    """For a result that stays on the device. What a kernel keeps between calls is left whole."""
    if active.kernels[slot].returns_an_input:
        return
    arrays = _as_tuple(result)
    kept = _kept(active, len(arrays))
    with active.marker.running(slot):
        for position, array in _disposable(active, slot, arrays):
            if position not in kept:
                active.backend.poison(array)
        active.backend.wait(arrays)


def _as_tuple(result: Any) -> tuple[Array, ...]:
    kind = type(result)
    if not issubclass(kind, tuple | list):
        return (result,)
    if kind.__iter__ not in (tuple.__iter__, list.__iter__):
        raise TypeError(f"returned a {kind.__name__}, which computes its items when read; return a plain tuple")
    return tuple(result)


def judge_first_result(active: ActiveCase, slot: Slot, result: Any) -> Parity:
    """Judge it, and learn which outputs may be poisoned.

    One that a second call puts in the same memory may be a slice of a table, a weight or a cache. It is spared if it
    doesn't depend on the inputs, and always in a caller's own process.
    """
    backend, kernel, constant = active.backend, active.kernels[slot], active.case.constant_outputs
    if backend.owns_process and not constant:
        return judge_result(active, slot, result)
    kernel.disposable = set()
    parity = judge_result(active, slot, result)
    failure = kernel.history.failure
    if failure and (failure.of_input or not failure.outputs):
        return parity  # its diagnosis needs no more calls
    again = active.call(slot).result
    if not parity.problem:
        parity = judge_result(active, slot, again)
    with suppress(TypeError):
        pairs = enumerate(zip(_as_tuple(result), _as_tuple(again), strict=False))
        kernel.disposable = {
            position
            for position, pair in pairs
            if (backend.owns_process and position not in constant) or not backend.shares_memory(*pair)
        }
        poison_unread(active, slot, result)
        poison_unread(active, slot, again)
    return parity


def _disposable(active: ActiveCase, slot: Slot, arrays: Sequence[Array]) -> list[tuple[int, Array]]:
    """Each array that may be poisoned, once, with its first position."""
    allowed = active.kernels[slot].disposable
    first: dict[int, tuple[int, Array]] = {}
    for position, array in enumerate(arrays):
        if allowed is None or position in allowed:
            first.setdefault(id(array), (position, array))
    return list(first.values())


def _kept(active: ActiveCase, count: int) -> dict[int, Reference]:
    """By position, those of the first `count` outputs that the kernel keeps between calls."""
    return {r.output: r for r in active.buffers.draw.references if r.rewritten is not None and r.output < count}


def _only_moved(output: Output, originals: Sequence[Output]) -> bool:
    """Whether some of an arranged output's values all come from the kernel's own outputs. Padding may be zero."""
    values = np.asarray(output.values)
    if not values.size or any(np.may_share_memory(values, original.values) for original in originals):
        return True
    sample = values.flat[np.random.default_rng(0).integers(values.size, size=_VALUES_TRACED)]
    return all(any(value in original.values for original in originals) for value in sample if abs(value) > 0)


def _arranged(active: ActiveCase, slot: Slot, outputs: list[Output]) -> list[Output]:
    """The outputs in the workload's layout, where the kernel has one of its own."""
    arrange = active.kernels[slot].plan.arrange
    if arrange is None:
        return outputs
    arranged = _as_tuple(arrange(*(output.values for output in outputs)))
    if "lse" in active.case.needed_features and len(arranged) == len(outputs):  # whose dtypes differ
        return [Output(values, output.dtype) for values, output in zip(arranged, outputs, strict=True)]
    # A wrong dtype in any of the kernel's own outputs must still show afterwards.
    dtype = next((output.dtype for output in outputs if output.dtype != active.case.dtype), active.case.dtype)
    return [Output(values, dtype) for values in arranged]


def _poison(
    active: ActiveCase, slot: Slot, arrays: Sequence[Array], downloaded: list[Output], arranged: list[Output]
) -> None:
    """Spoil all that the next call must write again."""
    backend, buffers = active.backend, active.buffers
    kept = _kept(active, len(arranged))
    with active.marker.running(slot):
        for position, array in _disposable(active, slot, arrays):
            if position not in kept:
                backend.poison(array)
            elif arranged[position].values is downloaded[position].values:  # or its layout is unknown
                backend.refill(array, _partly_poisoned(downloaded[position], kept[position]))
        backend.wait(arrays)
    if buffers.changed():
        active.kernels[slot].returns_an_input = True
        buffers.fill(buffers.draw)


def _partly_poisoned(output: Output, reference: Reference) -> Tensor:
    """An output that the kernel keeps between calls, such as a KV cache, with NaN in just the part that it writes."""
    assert reference.rewritten is not None
    values = np.where(reference.rewritten, np.nan, output.values)
    return Tensor(reference.name, values.shape, output.dtype, (0, 0), zeros, (lambda _, *index: values[index],))
