"""Explain a kernel that was found wrong. Its verdict is already recorded, and nothing here can change it.

The values that failed say where the fault is. A few more calls say when it strikes, and what it does with memory.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelmark.measure.diagnosis import Context, Diagnosis, diagnose
from kernelmark.measure.diagnosis.axes import counted
from kernelmark.measure.diagnosis.outputs import failing, in_brief
from kernelmark.measure.parity import judge
from kernelmark.run.protocol import Slot
from kernelmark.run.worker import judging
from kernelmark.run.worker.active_case import ActiveCase
from kernelmark.run.worker.buffers import SECOND_DRAW, Draw
from kernelmark.run.worker.failure import Failure
from kernelmark.run.worker.saving import save
from kernelmark.workloads.draws import ExposingDraw

_BUDGET_S = 0.4  # for each series of further calls
_MOST_CALLS = 300
_ENOUGH_FAILURES = 6
_SLOWEST_CALL_S = 5  # beyond which one repeat is all that a kernel gets
_MARKS = (104, 52)  # every dtype holds them exactly


def explain(active: ActiveCase, slot: Slot, save_to: str | None) -> Diagnosis:
    kernel = active.kernels[slot]
    if kernel.history.failure is None:
        judging.changed_input(active, slot)  # which sampling may have found
    failure, call = kernel.history.failure, kernel.history.first_failed_call
    if failure is None:
        return Diagnosis(lines=["No value was found to be wrong."])

    context = Context(
        dtype=active.case.dtype,
        limit=kernel.limit,
        sizes={name: value for name, value in active.case.params.items() if type(value) is int and name != "seed"},
        input_shapes={tensor.name: tensor.shape for tensor in failure.draw.tensors},
    )
    found = diagnose(failure.outputs, failure.references, context)
    lines = [*found.lines, _when(failure.draw, call)]
    if found.lines and not failure.of_input:
        with suppress(Exception):  # a kernel that is wrong once may do anything next
            for line in _Inquiry(active, slot, failure, context).findings():
                lines.append(line)
    if save_to:
        lines.append(save(save_to, failure, context))
    return replace(found, lines=lines)


def _when(draw: Draw, call: int | None) -> str:
    which = draw.which
    if isinstance(which, ExposingDraw):
        inputs = f'the draw "{which.name}"'
    else:
        inputs = "ordinary random inputs" if which == 0 else "ordinary random inputs that had replaced earlier ones"
    if not call or call == 1:
        return f"That was on {inputs}, in the first call."
    return f"That was on {inputs}, after {counted(call - 1, 'call')} that showed no fault."


class _Inquiry:
    """More calls of a kernel whose values were wrong."""

    def __init__(self, active: ActiveCase, slot: Slot, failure: Failure, context: Context) -> None:
        self._active, self._slot, self._failure, self._context = active, slot, failure, context
        self._history = active.kernels[slot].history
        self._reference = failing(failure.outputs, failure.references, context)[0]
        self._values = failure.outputs[self._reference.output].values

    def findings(self) -> Iterator[str]:
        active, draw = self._active, self._failure.draw
        usual = active.buffers.shared(0)
        if draw is not usual and self._answers(usual):
            yield "The output is the right answer for the earlier inputs, so it is stale."

        start = perf_counter()
        wrong, calls = self._repeat([draw])
        yield self._repeats_in_words(wrong, calls)
        if active.backend.agree((perf_counter() - start) / calls > _SLOWEST_CALL_S):
            return
        if wrong:
            yield from list(self._old_contents(always_wrong=len(wrong) == calls > 1)) or self._nan_in_inputs()
            if isinstance(draw.which, ExposingDraw) and len(wrong) == calls:
                yield from self._later_draws(draw.which)
        elif not active.buffers.is_large:
            wrong, calls = self._repeat([active.buffers.shared(SECOND_DRAW) if draw is usual else usual, draw])
            yield f"With the inputs' values changed before each call, {len(wrong)} of {calls} were wrong."

    def _later_draws(self, failed: ExposingDraw) -> Iterator[str]:
        """The check stopped at one draw. Another may show the same fault more plainly."""
        active, plan = self._active, self._active.kernels[self._slot].plan
        draws = list(active.case.exposing_draws())
        for which in draws[draws.index(failed) + 1 :]:
            if not which.applies(bounded=plan.bounded, precision=plan.precision):
                continue
            if self._wrong_output(active.buffers.shared(which)) is not None and (again := self._history.failure):
                brief = " ".join(in_brief(again.outputs, again.references, self._context))
                yield f'It also fails on the draw "{which.name}". {brief}'

    def _answers(self, draw: Draw) -> bool:
        return not judge(self._failure.outputs, draw.references, self._context.dtype, self._context.limit).problem

    def _nan_in_inputs(self) -> Iterator[str]:
        if not (np.isnan(self._values).any() and np.isfinite(self._reference.expected).all()):
            return
        if names := [tensor.name for tensor in self._failure.draw.tensors if np.isnan(tensor.values).any()]:
            yield f"The inputs hold NaN only where the answer doesn't depend on them, in {', '.join(names)}."
        else:
            yield "No input holds NaN, but the memory just outside a NumPy or torch input does."

    def _call(self, draw: Draw) -> Any:
        active = self._active
        if active.buffers.draw is not draw or active.buffers.changed():
            active.switch(self._slot, draw)
        calls = draw.which.calls if isinstance(draw.which, ExposingDraw) else 1
        result = active.call(self._slot, reset=self._failure.reset or calls > 1).result
        for _ in range(calls - 1):
            result = active.call(self._slot, reset=False).result
        return result

    def _wrong_output(self, draw: Draw) -> NDArray[Any] | None:
        """Call once more. Returns the output that is under study, if the call is wrong."""
        also = self._failure.references[len(draw.references) :] if draw is self._failure.draw else ()
        problem = judging.judge_result(self._active, self._slot, self._call(draw), also).problem
        if not self._active.backend.agree(problem):
            return None
        assert self._history.failure
        return self._history.failure.outputs[self._reference.output].values

    def _repeat(self, draws: Sequence[Draw]) -> tuple[list[bool], int]:
        """For each wrong call, whether its values are those that first failed; and the number of calls."""
        wrong, start = [], perf_counter()
        for calls in range(1, _MOST_CALLS + 1):
            values = self._wrong_output(draws[(calls - 1) % len(draws)])
            if values is not None:
                wrong.append(_same(values, self._values))
            spent_s = perf_counter() - start
            out_of_time = spent_s > (_BUDGET_S if calls > 1 else _SLOWEST_CALL_S)
            if self._active.backend.agree(out_of_time or len(wrong) == _ENOUGH_FAILURES):
                break
        return wrong, calls

    @staticmethod
    def _repeats_in_words(wrong: list[bool], calls: int) -> str:
        repeats = f"{counted(calls, 'more call')} on the same inputs"
        if len(wrong) < calls:
            return f"Only some calls are wrong: it failed {len(wrong) or 'none'} of {repeats}."
        return f"It was wrong again in each of {repeats}, with {'the same' if all(wrong) else 'other'} values."

    def _after_marking(self, mark: int) -> NDArray[Any] | None:
        """Leave a mark all over the outputs' memory, which the next call is likely to get."""
        judging.mark(self._active, self._slot, self._call(self._failure.draw), mark)
        return self._wrong_output(self._failure.draw)

    def _old_contents(self, always_wrong: bool) -> Iterator[str]:
        first, second, again = (self._after_marking(mark) for mark in (*_MARKS, _MARKS[0]))
        if first is None or second is None or again is None:
            all_right = first is None and second is None and again is None
            if all_right and always_wrong and np.isnan(self._values).any():
                yield "It reads its output's old contents: it is right if that memory held a number, but not if NaN."
            return
        if unwritten := int(np.count_nonzero((first == _MARKS[0]) & (second == _MARKS[1]))):
            yield f"Memory is left unwritten: {counted(unwritten, 'value')} kept what was there before the call."
        elif _same(first, again) and not _same(first, second):
            yield "It reads its output's old contents: the wrong values change with what that memory held."


def _same(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return np.array_equal(a, b, equal_nan=True)
