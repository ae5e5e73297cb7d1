"""Warm up, then sample kernels in randomly ordered rounds until their ratios are known or the time is up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil, log
from random import Random
from statistics import median
from typing import Protocol

import numpy as np

from kernelmark.backend import Timing
from kernelmark.measure.statistics import (
    FEWEST_ROUNDS,
    THRESHOLD,
    Interval,
    median_interval,
    paired_speedup,
    stalls,
    verdict,
)

WARM_UP_S = 0.2
LONGEST_WARM_UP = 10  # times the usual one, for a kernel that keeps getting faster
BUDGET_S = 1.0  # for each kernel, and twice that while a verdict is missing
SLOW_BUDGET_S = 30.0  # for each kernel, where they are too slow to finish the fewest rounds
ALLOCATIONS = 4
MOST_ROUNDS = 2000

_BATCH_S = 0.004  # of rounds between two looks at the intervals, at first
_STALL_ROUNDS, _STALL_CALLS = 32, 1000  # how far to look for more stalls, once there has been one


class Timer(Protocol):
    """Times some kernels, which it knows by number."""

    shortest_sample_ns: int
    warm: bool  # whether a sample is meant to find the caches warm

    @property
    def kernels(self) -> Sequence[int]:
        """The kernels to sample, with the baseline first."""

    def take(self, schedule: Sequence[tuple[int, int]]) -> list[Timing]:
        """One sample for each (kernel, calls), in order."""

    def earlier_calls(self, kernel: int) -> Sequence[Timing]:
        """The times of the calls that were checked just before sampling, by the host's clock."""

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
    stalled_earlier: bool = False  # whether the calls before sampling did
    timings: list[Timing] = field(default_factory=list)

    @property
    def ns(self) -> list[float]:
        return [timing.ns for timing in self.timings]


def with_waits(timings: Sequence[Timing]) -> tuple[list[float], list[float]]:
    """Each call's time on the device or the host, whichever is longer, and its wait for a CPU."""
    return [max(timing.ns, timing.host_ns) for timing in timings], [timing.waited_ns for timing in timings]


def _warm_up_batch(timer: Timer, kernel: int, series: Series, samples: int) -> float:
    """Take samples that don't count, and learn from them how to batch calls. Returns a call's nanoseconds."""
    before = timer.clock()
    timings = timer.take([(kernel, series.calls)] * samples)
    calls = series.calls * samples
    call_s = max((timer.clock() - before) / calls, 1e-8)
    ns = max(median(timing.ns for timing in timings), 1.0)

    series.warmup_calls += calls
    series.calls = max(1, ceil(timer.shortest_sample_ns / ns))
    series.cost_s = series.calls * call_s
    return ns


def warm_up(timer: Timer, kernel: int, least_s: float = WARM_UP_S) -> Series:
    """Run a kernel for `least_s`, and on for as long as it keeps getting faster. Its checked calls count in part."""
    series, start = Series(), timer.clock()
    longest_s = LONGEST_WARM_UP * least_s
    batch_s = least_s / 4
    if earlier := timer.earlier_calls(kernel):
        series.stalled_earlier = stalls(*with_waits(earlier), forgiven=0)
        least_s = max(least_s - sum(timing.ns - timing.waited_ns for timing in earlier) / 1e9, least_s / 4)

    samples, previous_ns = 1, None
    level = 0.93  # a batch that takes more than this share of the last one's time has levelled off
    while True:
        ns = _warm_up_batch(timer, kernel, series, samples)
        spent_s = timer.clock() - start
        next_s = batch_s
        if spent_s < least_s:
            next_s = min(batch_s, 1.01 * least_s - spent_s)
        else:
            levelled_off = previous_ns is not None and ns > level * previous_ns
            out_of_time = spent_s > longest_s
            if levelled_off or out_of_time:
                return series
            level = 0.98  # it was still speeding up, so now it has to be nearly flat
        samples, previous_ns = ceil(next_s / series.cost_s), ns


def take_rounds(timer: Timer, samples: dict[int, Series], rounds: int, rng: Random, keep: bool = True) -> None:
    """Take one sample of each kernel, `rounds` times, each time in a new order. Unless kept, they only warm up."""
    slowest_s = max(series.cost_s for series in samples.values())
    steps: list[tuple[int, bool]] = []  # a kernel, and whether its sample counts
    for _ in range(rounds):
        for kernel in rng.sample(list(samples), len(samples)):
            if timer.warm and 2 * samples[kernel].cost_s < slowest_s:
                steps.append((kernel, False))  # a far longer kernel has emptied the caches
            steps.append((kernel, keep))
    timings = timer.take([(kernel, samples[kernel].calls) for kernel, _ in steps])
    for (kernel, counts), timing in zip(steps, timings, strict=True):
        if counts:
            samples[kernel].timings.append(timing)


def settled(ratio: Interval) -> bool:
    """Whether more samples would change neither the verdict nor the figure."""
    if not ratio.low > 0:
        return False
    low, high, threshold = log(ratio.low), log(ratio.high), log(1 + THRESHOLD)
    same = -threshold <= low and high <= threshold
    apart = low > threshold or high < -threshold
    narrow = high - low <= (0.05 if apart else 0.02)
    return same or narrow


def _may_yet_stall(series: Series, spent_s: float) -> bool:
    """Whether there has been a stall, but too few samples to tell a habit of the kernel's from a hiccup."""
    rounds = len(series.timings)
    looked_enough = rounds >= _STALL_ROUNDS and (rounds * series.calls >= _STALL_CALLS or spent_s > BUDGET_S)
    if looked_enough:
        return False
    times = with_waits(series.timings)
    return (series.stalled_earlier or stalls(*times, forgiven=0)) and not stalls(*times)


def may_stop(series: Sequence[Series], allocations: int, spent_s: float) -> bool:
    """The stopping rule. `series` starts with the baseline's, and `spent_s` is the time used for each kernel."""
    baseline, *others = series
    rounds = len(baseline.timings)
    if spent_s > SLOW_BUDGET_S or rounds >= MOST_ROUNDS:
        return True
    if allocations < ALLOCATIONS or rounds < FEWEST_ROUNDS:
        return False
    if any(_may_yet_stall(one, spent_s) for one in series):
        return False

    ratios = [paired_speedup(baseline.ns, other.ns) for other in others]
    undecided = any(verdict(ratio) == "inconclusive" for ratio in ratios)
    if spent_s > (2 * BUDGET_S if undecided else BUDGET_S):
        return True
    if not others:  # a kernel on its own is held against its own median
        ratios = [median_interval(np.divide(baseline.ns, median(baseline.ns)))]
    return all(map(settled, ratios))


def sample(timer: Timer, rng: Random, warm_up_s: float = WARM_UP_S) -> dict[int, Series]:
    """Time kernels against the first of them, or one kernel against nothing."""
    samples = {kernel: warm_up(timer, kernel, warm_up_s) for kernel in timer.kernels}
    series = list(samples.values())
    round_s = sum(one.cost_s for one in series)
    first_batch = min(max(2, ceil(_BATCH_S / round_s)), 16)

    allocations, pause_s = 1, 0.0  # the pause is that of the last reallocation
    spent_s, recovery_rounds = 0.0, 0
    while True:
        start = timer.clock()
        rounds = max(first_batch, len(series[0].timings) // 8, recovery_rounds)
        take_rounds(timer, samples, rounds, rng)
        spent_s += timer.clock() - start
        if may_stop(series, allocations, spent_s / len(series)):
            return samples

        recovery_rounds = 0
        cheap_to_reallocate = pause_s < rounds * round_s / 2
        if allocations < ALLOCATIONS or cheap_to_reallocate:
            start = timer.clock()
            timer.reallocate()
            allocations += 1
            pause_s = timer.clock() - start
            recovery_rounds = recover(timer, samples, pause_s, rng)


def recover(timer: Timer, samples: dict[int, Series], pause_s: float, rng: Random) -> int:
    """Warm up again after a reallocation, for as long as it left the device idle. Returns the rounds that this took."""
    round_s = sum(series.cost_s for series in samples.values())
    idle_s = pause_s - round_s  # a reallocation ends with one call of each kernel
    rounds = min(int(min(idle_s, WARM_UP_S) / round_s), MOST_ROUNDS // (2 * ALLOCATIONS))
    if rounds <= 0:
        return 0
    take_rounds(timer, samples, rounds, rng, keep=False)
    return rounds
