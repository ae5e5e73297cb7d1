"""Intervals and verdicts, as pure functions of samples."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from math import inf, lgamma, log, pi
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

ALPHA = 0.05
THRESHOLD = 0.02
FEWEST_ROUNDS = 7  # below this, no interval for a median reaches the confidence 1 − ALPHA

# A stall adds this much to a call, or between 0.5 and 1.5 times the median. Cold caches can double a quick call.
_STALL_NS = 100_000
_STALLED_SHARE = 0.15  # of the time that the median accounts for
_STARVED_SHARE = 0.1
_SHORTEST_WAIT_NS = 300_000  # less is the cost of waking a thread, and not another program's turn


class Interval(NamedTuple):
    """An estimate with its bounds, which are infinite while there are too few samples."""

    estimate: float
    low: float
    high: float

    def exp(self) -> "Interval":
        return Interval(*(float(np.exp(value)) for value in self))

    def inverse(self) -> "Interval":
        """Of a ratio: a speed-up from a ratio of times, or the reverse."""
        return Interval(1 / self.estimate, 1 / self.high, 1 / self.low if self.low else inf)


@cache
def _rank(n: int) -> int:
    """How many of n samples lie outside the interval on each side, the bound included; 0 if there is no bound.

    If m is the median, the count k of samples below it is a fair coin's. Averaging the likelihood ratio of a biased
    coin over Jeffreys' prior gives a martingale, which by Ville's inequality passes 1/ALPHA with probability at
    most ALPHA *at any n whatever*. So the sampler may look as often as it likes.
    """

    def plausible(k: int) -> bool:
        return lgamma(k + 0.5) + lgamma(n - k + 0.5) - lgamma(n + 1) - log(pi) + n * log(2) < -log(ALPHA)

    return bisect_left(range(n // 2 + 1), True, key=plausible)


def median_interval(values: ArrayLike) -> Interval:
    """The median, with bounds that assume no distribution and hold at any stopping time."""
    ordered = np.sort(np.asarray(values, dtype=np.float64))
    rank, middle = _rank(len(ordered)), float(np.median(ordered))
    if rank == 0:
        return Interval(middle, -inf, inf)
    return Interval(middle, float(ordered[rank - 1]), float(ordered[-rank]))


def paired_speedup(baseline: ArrayLike, candidate: ArrayLike) -> Interval:
    """The median ratio of times taken in the same rounds. Above 1, the candidate is faster."""
    return median_interval(np.log(np.asarray(baseline) / np.asarray(candidate))).exp()


def mean_interval(values: ArrayLike, alpha: float = ALPHA) -> Interval:
    """For the few values that whole processes give: Student's interval, or from six values on Tukey and
    McLaughlin's for a trimmed mean, so that one disturbed process doesn't hide what the others show."""
    from scipy.special import stdtrit

    ordered = np.sort(np.asarray(values, dtype=np.float64))
    n, trim = len(ordered), (len(ordered) - 1) // 5
    kept = ordered[trim : n - trim]
    mean, freedom = float(kept.mean()), len(kept) - 1
    if not freedom:
        return Interval(mean, -inf, inf)
    variance = n * np.clip(ordered, kept[0], kept[-1]).var() / (freedom * len(kept))
    margin = float(stdtrit(freedom, 1 - alpha / 2) * np.sqrt(variance))
    return Interval(mean, mean - margin, mean + margin)


def median_over_processes(samples: Sequence[Sequence[float]]) -> Interval:
    """The median of all the processes' samples. A process has a bias of its own, so the bounds are over processes."""
    pooled = median_interval(np.concatenate(samples))
    if len(samples) == 1:
        return pooled
    between = _geometric_mean([float(np.median(own)) for own in samples], ALPHA)
    return Interval(pooled.estimate, min(between.low, pooled.estimate), max(between.high, pooled.estimate))


def speedup_over_processes(
    baseline: Sequence[Sequence[float]], candidate: Sequence[Sequence[float]], alpha: float = ALPHA
) -> Interval:
    """From each side's samples in each process. With several processes, the bounds are over their ratios."""
    speedups = [
        # Samples from the same rounds are equal in number.
        paired_speedup(old, new) if len(old) == len(new) else ratio_of_medians(old, new).inverse()
        for old, new in zip(baseline, candidate, strict=True)
    ]
    return speedups[0] if len(speedups) == 1 else _geometric_mean([one.estimate for one in speedups], alpha)


def _geometric_mean(values: Sequence[float], alpha: float) -> Interval:
    return mean_interval(np.log(values), alpha).exp()


def verdict(speedup: Interval, threshold: float = THRESHOLD) -> str:
    """`same`, `faster`, `slower` or `inconclusive`. The threshold applies alike to a ratio and to its inverse."""
    upper, lower = 1 + threshold, 1 / (1 + threshold)
    if lower <= speedup.low and speedup.high <= upper:
        return "same"
    if speedup.low > 1 and speedup.estimate > upper:
        return "faster"
    if speedup.high < 1 and speedup.estimate < lower:
        return "slower"
    return "inconclusive"


def drifted(samples: Sequence[float], tolerance: float = 0.1) -> bool:
    """Whether the first and the last third of a series clearly differ."""
    third = len(samples) // 3
    if third < FEWEST_ROUNDS:
        return False
    first, last = median_interval(samples[:third]), median_interval(samples[-third:])
    return max(first.low / last.high, last.low / first.high) > 1 + tolerance


def stall_excess(samples: ArrayLike, waited: ArrayLike) -> NDArray[np.float64]:
    """How far each sample stalled beyond the median. Time spent waiting for a CPU is not the kernel's stall."""
    middle = np.median(np.asarray(samples))
    excess = np.asarray(samples) - np.asarray(waited) - middle
    return np.where(excess > np.clip(_STALL_NS, 0.5 * middle, 1.5 * middle), excess, 0.0)


def stalls(samples: ArrayLike, waited: ArrayLike, forgiven: int = 2) -> bool:
    """Whether stalls add much to the total time. The worst few are forgiven, since any machine has its hiccups."""
    excess = np.sort(stall_excess(samples, waited))
    counted = excess[: max(len(excess) - forgiven, 0)]
    return bool(counted.sum() > _STALLED_SHARE * len(excess) * np.median(np.asarray(samples)))


def starved(samples: ArrayLike, waited: ArrayLike, calls: int) -> bool:
    """Whether waiting for a CPU is a good part of the median sample, which holds this many calls."""
    long_enough = calls * np.median(np.asarray(waited)) > _SHORTEST_WAIT_NS
    return bool(long_enough and np.median(np.asarray(waited) / np.asarray(samples)) > _STARVED_SHARE)


class Mean(NamedTuple):
    mean: float
    deviation: float
    rounds: int

    @classmethod
    def of(cls, values: ArrayLike) -> "Mean":
        values = np.asarray(values, dtype=np.float64)
        return cls(float(values.mean()), float(values.std(ddof=1)) if len(values) > 1 else 0.0, len(values))


def ratio_of_means(before: Mean, after: Mean) -> Interval:
    """after / before, for independent samples: every r that Welch's test can't tell from it (Fieller's interval)."""
    from scipy.special import stdtrit

    ratio = after.mean / before.mean
    if min(before.rounds, after.rounds) < 2:
        return Interval(ratio, 0.0, inf)
    b, a = ((side.deviation / side.mean) ** 2 / side.rounds for side in (before, after))
    if a + b == 0:
        return Interval(ratio, ratio, ratio)
    freedom = (a + b) ** 2 / (a**2 / (after.rounds - 1) + b**2 / (before.rounds - 1))
    t2 = float(stdtrit(freedom, 1 - ALPHA / 2)) ** 2
    if t2 * max(a, b) >= 1:  # a mean that can't be told from zero
        return Interval(ratio, 0.0, inf)
    margin = (t2 * (a + b - t2 * a * b)) ** 0.5
    return Interval(ratio, ratio * (1 - margin) / (1 - t2 * b), ratio * (1 + margin) / (1 - t2 * b))


def ratio_of_medians(before: ArrayLike, after: ArrayLike) -> Interval:
    """after / before, for independent samples. The bounds set each median's worst case against the other's."""
    b, a = median_interval(before), median_interval(after)
    if not min(b.low, a.low) > 0:
        return Interval(a.estimate / b.estimate, 0.0, inf)
    return Interval(a.estimate / b.estimate, a.low / b.high, a.high / b.low)
