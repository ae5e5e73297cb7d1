"""Warm up, then sample kernels in randomly ordered rounds until their ratios are known or the time is up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil, log
from random import Random
from statistics import median
from typing import Protocol

import numpy as np

from kernelmark.backend import Timing
from kernelmark.measure.statistics import FEWEST_ROUNDS, THRESHOLD, Interval, median_interval, paired_speedup, verdict

WARM_UP_S, LONGEST_WARM_UP_S = 0.2, 2.0
BUDGET_S, SLOW_BUDGET_S = (1.0, 30.0)  # for each kernel; the second is for those too slow to finish the fewest rounds
ALLOCATIONS = 4
MOST_ROUNDS = 2000


class Rig(Protocol):
    """Kernels, by number, that are ready to be timed."""

    shortest_sample_ns: int
    warm: bool  # whether a sample is meant to find the caches warm

    def take(self, schedule: Sequence[tuple[int, int]]) -> list[Timing]:
        """One sample for each (kernel, calls), in order."""

    def reallocate(self) -> None:
        """Move the inputs to other memory."""

    def clock(self) -> float:
        """Seconds spent so far."""


@dataclass
class Series:
    """One kernel's samples, and how they are taken."""

    calls: int = 1  # in a sample
    cost_s: float = 0.0  # of a sample, overhead included
    warmup_calls: int = 0
    timings: list[Timing] = field(default_factory=list)

    @property
    def ns(self) -> list[float]:
        return [timing.ns for timing in self.timings]


def warm_up(rig: Rig, kernel: int, least_s: float = WARM_UP_S) -> Series:
    """Run a kernel for `least_s`, and on for as long as it keeps getting faster."""
    series, start, count, previous, steady = Series(), rig.clock(), 1, None, 0.93
    while True:
        before = rig.clock()
        timings = rig.take([(kernel, series.calls)] * count)
        series.warmup_calls += series.calls * count
        ns = max(median(timing.ns for timing in timings), 1.0)
        call_s = max((rig.clock() - before) / (series.calls * count), 1e-8)
        series.calls = max(1, ceil(rig.shortest_sample_ns / ns))
        series.cost_s = series.calls * call_s
        left = least_s - (rig.clock() - start)
        if left <= 0:
            if (previous and ns > steady * previous) or -left > least_s * (LONGEST_WARM_UP_S / WARM_UP_S - 1):
                return series
            steady = 0.98  # it was still speeding up, so now it has to level off
        previous = ns
        count = ceil((least_s / 4 if left <= 0 else min(least_s / 4, left + least_s / 100)) / series.cost_s)


def take_rounds(rig: Rig, field: dict[int, Series], rounds: int, rng: Random) -> None:
    """Add one sample of each kernel to its series, `rounds` times, each time in a new order."""
    slowest = max(series.cost_s for series in field.values())
    plan: list[tuple[int, bool]] = []
    for _ in range(rounds):
        for kernel in rng.sample(list(field), len(field)):
            if rig.warm and 2 * field[kernel].cost_s < slowest:
                plan.append((kernel, False))  # a far longer kernel has emptied the caches
            plan.append((kernel, True))
    timings = rig.take([(kernel, field[kernel].calls) for kernel, _ in plan])
    for (kernel, counts), timing in zip(plan, timings, strict=True):
        if counts:
            field[kernel].timings.append(timing)


def settled(ratio: Interval) -> bool:
    """Whether more samples would change neither the verdict nor the figure."""
    if not ratio.low > 0:
        return False
    low, high, threshold = log(ratio.low), log(ratio.high), log(1 + THRESHOLD)
    same = -threshold <= low and high <= threshold
    apart = low > threshold or high < -threshold
    return same or high - low <= (0.05 if apart else 0.02)


def sample(rig: Rig, kernels: Sequence[int], rng: Random) -> dict[int, Series]:
    """Time kernels against the first of them, or one kernel against nothing."""
    field = {kernel: warm_up(rig, kernel) for kernel in kernels}
    first, *others = field.values()
    round_s = sum(series.cost_s for series in field.values())
    start, allocations, allocation_s = rig.clock(), 1, 0.0
    while True:
        rounds = max(2, min(ceil(0.004 / round_s), 16), len(first.timings) // 8)
        take_rounds(rig, field, rounds, rng)
        taken, spent = len(first.timings), (rig.clock() - start) / len(field)
        if spent > SLOW_BUDGET_S or taken >= MOST_ROUNDS:
            return field
        if allocations >= ALLOCATIONS and taken >= FEWEST_ROUNDS:
            ratios = [paired_speedup(first.ns, other.ns) for other in others]
            alone = median_interval(np.log(first.ns) - np.median(np.log(first.ns))).exp()
            undecided = any(verdict(ratio) == "inconclusive" for ratio in ratios)
            if spent > BUDGET_S * (1 + undecided) or all(map(settled, ratios or [alone])):
                return field
        if allocations < ALLOCATIONS or allocation_s < rounds * round_s / 2:
            before = rig.clock()
            rig.reallocate()
            allocations, allocation_s = allocations + 1, rig.clock() - before
