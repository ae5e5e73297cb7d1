"""Check many repeats of the timed call, so that a race shows.

Only an output with new bits is judged in full. One with the same bits as an output that has passed needs no more.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import Any

from kernelmark.backend import Timing
from kernelmark.backends.threads import CpuWaits
from kernelmark.run.protocol import CheckedCalls, Fault, Slot
from kernelmark.run.worker import judging
from kernelmark.run.worker.active_case import ActiveCase
from kernelmark.run.worker.buffers import SECOND_DRAW, Draw
from kernelmark.workloads.reference import Reference

# A fault that strikes once in fifty calls escapes all 256 in one run of 176.
CALLS_BEFORE, CALLS_AFTER = 224, 32
_FEWEST_CALLS = 2  # the second call finds the first one's output poisoned
_PATIENCE = 5  # times the budget, on a machine so busy that the worker mostly waits


@dataclass
class _Passed:
    """What is known of the outputs that have passed on one draw."""

    fingerprints: set[Hashable] = field(default_factory=set)
    first: list[Reference] = field(default_factory=list)

    def problem_with(self, active: ActiveCase, slot: Slot, result: Any) -> str | None:
        fingerprint = judging.fingerprint(active, slot, result)
        if active.backend.agree(fingerprint in self.fingerprints):
            judging.poison_unread(active, slot, result)
            return None

        earlier = self.first
        if not self.fingerprints and fingerprint is not None:
            self.first = judging.as_references(active, slot, result)
        self.fingerprints.add(fingerprint)
        return judging.judge_result(active, slot, result, also=earlier).problem


def check_before_timing(active: ActiveCase, slot: Slot, budget_s: float) -> CheckedCalls:
    """Two draws take turns, since a kernel that reads stale data is right for as long as the values stay the same."""
    buffers = active.buffers
    draws = [buffers.shared(0)] if buffers.is_large else [buffers.shared(0), buffers.shared(SECOND_DRAW)]
    checked = _repeat(active, slot, draws, CALLS_BEFORE, budget_s, "on repeated calls")
    if buffers.draw is not draws[0]:
        active.switch(slot, draws[0])
    return checked


def check_after_timing(active: ActiveCase, slot: Slot, budget_s: float) -> CheckedCalls:
    """The very call that was timed, in the state that timing left it in."""
    share_s = budget_s * CALLS_AFTER / CALLS_BEFORE
    return _repeat(active, slot, [active.buffers.draw], CALLS_AFTER, share_s, "as it was timed")


def _repeat(active: ActiveCase, slot: Slot, draws: list[Draw], most: int, budget_s: float, when: str) -> CheckedCalls:
    """The first of the draws is in place. They change at every call, unless that would take most of the time."""
    passed = {draw: _Passed() for draw in draws}
    timings: list[Timing] = []
    turn, changing_ns, waited_ns, start = 0, 0, 0.0, perf_counter_ns()

    with CpuWaits() as waits:
        while True:
            active.bind(slot)  # beforehand, so that the call's time leaves it out
            waited_ns += waits.take()
            result, ns = active.call(slot, reset=active.case.stateful)
            timings.append(Timing(ns, ns, min(waits.take(), ns)))
            waited_ns += timings[-1].waited_ns
            if problem := passed[active.buffers.draw].problem_with(active, slot, result):
                # No other kernel has run since the first calls passed, and a retry might not meet the race again.
                certain = len(timings) > _FEWEST_CALLS
                raise Fault("wrong", f"{when}, {problem} (at checked call {len(timings)})", slot, certain=certain)
            del result

            spent_ns = perf_counter_ns() - start
            out_of_time = max(spent_ns - waited_ns, spent_ns / _PATIENCE) > budget_s * 1e9
            done = len(timings) == most or (out_of_time and len(timings) >= _FEWEST_CALLS)
            done, may_change = active.backend.agree([done, changing_ns < spent_ns / 2])
            if done:
                return CheckedCalls(timings, all(len(one.fingerprints) <= 1 for one in passed.values()))
            if may_change and len(draws) > 1:
                turn, before = turn + 1, perf_counter_ns()
                active.switch(slot, draws[turn % len(draws)])
                active.bind(slot)
                changing_ns += perf_counter_ns() - before
