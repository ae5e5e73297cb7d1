"""A kernel's first check, and its last, on new inputs. Between them, `repeating.py` checks many calls."""

from dataclasses import replace
from itertools import count
from statistics import median
from time import perf_counter_ns

from kernelmark.errors import Unsupported
from kernelmark.measure.parity import Parity
from kernelmark.registry import Config, Kernel
from kernelmark.run.protocol import Fault, FirstCheck, Slot
from kernelmark.run.worker.active_case import ActiveCase, Finished
from kernelmark.run.worker.buffers import SECOND_DRAW, Draw
from kernelmark.run.worker.judging import judge_first_result, judge_result
from kernelmark.workloads.draws import ExposingDraw

_new_draws = count(SECOND_DRAW + 1)
_SUSPICIOUS_SLOWDOWN = 2  # of a call on new values, against one on repeated values
_MEMORY_TESTS = 24  # on a busy machine, an honest kernel can look as if it remembers several times in a row
_SMALL_ERROR = 0.03


def first_check(active: ActiveCase, slot: Slot, kernel: Kernel, config: Config, timed: bool) -> FirstCheck:
    """Set a kernel up, and check it on the draws that all the kernels share."""
    backend, buffers = active.backend, active.buffers
    buffers.fill(buffers.shared(0))
    input_bytes = sum(tensor.nbytes for tensor in buffers.draw.tensors)
    held_by_others = max((buffers.live_memory() or 0) - input_bytes, 0)
    references = buffers.draw.references
    cost = active.cost if timed else None
    backend.interpreted()  # forget what earlier kernels did

    start = perf_counter_ns()
    ready = active.set_up(slot, kernel, config)
    set_up_ns = perf_counter_ns() - start

    try:
        limits = [reference.limit_given(ready.limit) for reference in references]
    except Unsupported as reason:  # at the precision that this kernel declares
        raise Fault("unsupported", str(reason), slot, certain=True) from reason

    backend.peak_memory()  # start counting
    result, first_call_ns = active.call(slot)
    peak_bytes = backend.peak_memory()
    parity = judge_first_result(active, slot, result)

    timed = timed and not ready.plan.interpreted and not backend.interpreted()
    if timed and not parity.problem:
        del result  # it is NaN by now, and is what the allocator hands out next
        parity = judge_result(active, slot, active.call(slot).result)
    if not parity.problem:
        result = None  # free it for the next calls
        parity = replace(parity, problem=_exposed_problem(active, slot))
        active.switch(slot, buffers.shared(0))  # which is the one that is timed
    return FirstCheck(
        parity=parity,
        timed=timed,
        precision=ready.precision,
        bounded=ready.plan.bounded,
        error_limit=limits[0],
        cost=cost,
        compile_ns=float(set_up_ns + first_call_ns),
        memory_peak_bytes=peak_bytes and peak_bytes - held_by_others,
        details=ready.plan.details,
        state=ready.state,
    )


def _exposed_problem(active: ActiveCase, slot: Slot) -> str | None:
    """Run the draws that are built to expose faults, until one does."""
    plan = active.kernels[slot].plan
    for draw in active.case.exposing_draws():
        if not draw.applies(bounded=plan.bounded, precision=plan.precision):
            continue
        result = _call_on(active, slot, active.buffers.shared(draw)).result
        for _ in range(draw.calls - 1):
            result = active.call(slot, reset=False).result
        parity = judge_result(active, slot, result)
        del result
        if problem := parity.problem:
            hint = _hint(draw, parity)
            on_any_draw, _ = _judge_on_new_inputs(active, slot)  # if it fails there too, this draw is not the cause
            return on_any_draw or f'on the draw "{draw.name}", {problem}{hint}'
    return None


def _hint(draw: ExposingDraw, parity: Parity) -> str:
    """An overflow gives no figure, or an enormous one. To declare bounds would only hide a small error."""
    if not draw.extreme:
        return ""
    if parity.rel_error is not None and parity.rel_error < _SMALL_ERROR:
        return "; an error this small may come from an accumulator or an intermediate that is too narrow"
    return "; if it is only meant for values of about unit scale, say so with Plan(bounded=True)"


def check_new_inputs(active: ActiveCase, slot: Slot, host_ns: float | None) -> None:
    """Check on values that this process has never seen, so that no memory anywhere can hold their answer."""
    problem, ns = _judge_on_new_inputs(active, slot)
    if problem:
        raise Fault("wrong", problem, slot)

    suspiciously_slow = host_ns and active.backend.agree(ns > _SUSPICIOUS_SLOWDOWN * host_ns)
    if suspiciously_slow and _remembers(active, slot):
        raise Fault("wrong", "it remembers its output: new inputs take over twice as long as repeated ones", slot)


def _judge_on_new_inputs(active: ActiveCase, slot: Slot) -> tuple[str | None, int]:
    """Any problem, and the nanoseconds that the call took."""
    result, ns = _call_on(active, slot, Draw(active.case, next(_new_draws)))
    problem, plan = judge_result(active, slot, result).problem, active.kernels[slot].plan
    hint = "; if bind copies an input, say so with Plan(copies=True)" if plan.bind and not plan.copies else ""
    return problem and f"on new inputs, {problem}{hint}", ns


def _call_on(active: ActiveCase, slot: Slot, draw: Draw) -> Finished:
    active.switch(slot, draw)
    active.bind(slot)  # beforehand, so that the call's time leaves it out
    return active.call(slot)


def _remembers(active: ActiveCase, slot: Slot) -> bool:
    """A cache keyed on the inputs' values is always right, and only its time gives it away."""
    repeated_ns = []  # their median is used, so that one slow moment doesn't clear a cache
    for _ in range(_MEMORY_TESTS):
        draw = Draw(active.case, next(_new_draws))
        active.call(slot)  # making a draw can leave the caches cold, which alone doubles a short call's time
        new_ns = _call_on(active, slot, draw).ns
        repeated_ns.append(_call_on(active, slot, draw).ns)
        if active.backend.agree(new_ns < _SUSPICIOUS_SLOWDOWN * median(repeated_ns)):
            return False
    return True
