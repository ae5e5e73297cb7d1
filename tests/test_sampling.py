"""The sampler and its statistics, on a simulated device with its own clock."""

from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmark.backend import Timing
from kernelmark.measure.sampling import ALLOCATIONS, Series, recover, sample, take_rounds, warm_up
from kernelmark.measure.statistics import (
    FEWEST_ROUNDS,
    Interval,
    drifted,
    mean_interval,
    median_interval,
    paired_speedup,
    verdict,
)


class Simulated:
    """Each kernel is a function of the seconds that it has run so far. Noise drifts, and has spikes."""

    shortest_sample_ns, warm = 50_000, True

    def __init__(self, *kernels, noise=0.03, seed=0):
        self.kernels = range(len(kernels))
        self.seconds, self.noise, self.rng = kernels, noise, Random(seed)
        self.now, self.ran, self.order, self.allocations, self.mood = 0.0, [0.0] * len(kernels), [], 1, 0.0

    def take(self, schedule):
        timings = []
        for kernel, calls in schedule:
            self.mood = 0.99 * self.mood + self.rng.gauss(0, self.noise / 3)
            spike = 3 if self.rng.random() < self.noise else 1
            seconds = self.seconds[kernel](self.ran[kernel]) * spike * 2 ** (self.mood + self.rng.gauss(0, self.noise))
            self.now += calls * seconds
            self.ran[kernel] += calls * seconds
            self.order.append(kernel)
            timings.append(Timing(1e9 * seconds, 1e9 * seconds))
        return timings

    def earlier_calls(self, kernel):
        return []

    def reallocate(self):
        self.allocations += 1

    def clock(self):
        return self.now


def steady(seconds):
    return lambda ran: seconds


def judged(ratio, noise, seed):
    field = sample(Simulated(steady(1e-3 * ratio), steady(1e-3), noise=noise, seed=seed), Random(seed))
    return verdict(paired_speedup(field[0].ns, field[1].ns))


@pytest.mark.parametrize("noise", [0.02, 0.2])
def test_identical_kernels_are_rarely_called_different(noise):
    assert sum(judged(1, noise, seed) in ("faster", "slower") for seed in range(200)) <= 2


def test_five_percent_is_found():
    assert sum(judged(1.05, 0.05, seed) == "faster" for seed in range(200)) >= 190


@pytest.mark.parametrize(
    "kernel",
    [lambda ran: 3e-3 if ran < 0.15 else 3e-4, lambda ran: 3e-4 * (1 + 500 * np.exp(-ran / 0.1))],
    ids=["slow for 150 ms", "still speeding up at 200 ms"],
)
def test_a_slow_start_is_not_reported(kernel):
    (series,) = sample(Simulated(kernel, noise=0), Random(0)).values()
    assert np.median(series.ns) == pytest.approx(3e5, rel=0.05)


def test_rounds_are_shuffled_over_several_allocations():
    timer = Simulated(steady(1e-3), steady(1e-3), noise=0.1)
    field = sample(timer, Random(0))
    rounds = np.reshape(timer.order[-2 * len(field[0].ns) :], (-1, 2))
    assert (rounds.sum(1) == 1).all()
    assert 0.35 < rounds[:, 0].mean() < 0.65
    assert timer.allocations >= ALLOCATIONS
    assert min(timer.ran) >= 0.2


class Cooling(Simulated):
    """A reallocation idles the device for a second, and it then runs at half speed for 50 ms."""

    cold_until = 0.0

    def __init__(self, count, noise):
        super().__init__(*[lambda ran: 4e-3 if self.now < self.cold_until else 2e-3] * count, noise=noise)

    def reallocate(self):
        super().reallocate()
        self.now += 1
        self.cold_until = self.now + 0.05


def test_a_large_case_is_not_sampled_in_the_wake_of_its_reallocations():
    timer = Cooling(2, noise=0)
    for series in sample(timer, Random(0)).values():
        assert len(series.ns) > 100
        assert max(series.ns) == pytest.approx(2e6)
    assert timer.allocations == ALLOCATIONS


def test_reallocating_does_not_count_against_the_budget():
    (series,) = sample(Cooling(1, noise=0.2), Random(0)).values()
    assert sum(series.ns) > 0.9e9


def test_checked_calls_count_towards_the_warm_up():
    timer = Simulated(steady(1e-3), noise=0)
    timer.earlier_calls = lambda kernel: [Timing(1e6, 1e6)] * 120
    assert sample(timer, Random(0))[0].warmup_calls == pytest.approx(80, abs=5)


def test_quick_calls_are_batched():
    (series,) = sample(Simulated(steady(1e-6), noise=0), Random(0)).values()
    assert series.calls == 50


def test_a_quick_kernel_is_not_timed_in_the_wake_of_a_slow_one():
    timer = Simulated(steady(1e-2), lambda ran: 5e-4 if timer.order[-1] == 0 else 1e-4, noise=0)
    assert max(sample(timer, Random(0))[1].ns) == pytest.approx(1e5)


@pytest.mark.parametrize(("seconds", "most"), [(1e-3, 3), (1, 30), (60, 400)])
def test_sampling_ends_however_noisy_or_slow(seconds, most):
    timer = Simulated(steady(seconds), noise=0.5 * (seconds < 1))
    assert len(sample(timer, Random(0))[0].ns) >= 2
    assert timer.now < most


def test_the_interval_holds_however_often_it_is_looked_at():
    rng = np.random.default_rng(0)
    runs = rng.standard_cauchy((300, 200))
    missed = sum(any(not (i := median_interval(run[:n])).low <= 0 <= i.high for n in range(1, 200, 3)) for run in runs)
    assert missed <= 0.05 * len(runs)


def test_too_few_samples_give_no_interval():
    assert median_interval(range(FEWEST_ROUNDS - 1)).low == -np.inf
    assert median_interval(range(FEWEST_ROUNDS)) == (3, 0, 6)


@pytest.mark.parametrize("count", [2, 5, 7, 14])
def test_the_interval_over_processes_covers(count):
    intervals = [mean_interval(values) for values in np.random.default_rng(0).normal(size=(1000, count))]
    assert 0.93 <= np.mean([interval.low <= 0 <= interval.high for interval in intervals]) <= 0.975


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ((1.01, 1.005, 1.019), "same"),
        ((1.03, 1.001, 1.06), "faster"),
        ((0.97, 0.94, 0.999), "slower"),
        ((1.015, 1.005, 1.03), "inconclusive"),
        ((1.05, 0.99, 1.1), "inconclusive"),
        ((3, 0, np.inf), "inconclusive"),
    ],
)
def test_verdicts(interval, expected):
    assert verdict(Interval(*interval)) == expected


@given(st.lists(st.floats(0.9, 1.1), min_size=3, max_size=3))
def test_swapping_the_sides_swaps_the_verdict(values):
    low, estimate, high = sorted(values)
    found, swapped = verdict(Interval(estimate, low, high)), verdict(Interval(estimate, low, high).inverse())
    assert swapped == {"faster": "slower", "slower": "faster"}.get(found, found)


def test_drift_is_flagged():
    noise = np.random.default_rng(0).lognormal(0, 0.03, 90)
    assert not drifted(list(noise))
    assert drifted(list(noise * np.linspace(1, 1.4, 90)))


@pytest.mark.parametrize(
    ("kernel", "seconds"),
    [
        (steady(1e-4), 0.2),
        (lambda ran: 1e-3 * np.exp(-min(ran, 0.5) / 0.3), 0.6),
        (lambda ran: 1e-1 * np.exp(-ran / 0.5), 2),
    ],
    ids=["steady", "levels off", "never levels off"],
)
def test_a_warm_up_lasts_until_the_time_levels_off_but_not_for_ever(kernel, seconds):
    timer = Simulated(kernel, noise=0)
    timer.now = 100
    warm_up(timer, 0)
    assert timer.ran[0] == pytest.approx(seconds, rel=0.1)


def test_waiting_for_a_cpu_warms_nothing_up():
    timer = Simulated(steady(1e-3), noise=0)
    timer.earlier_calls = lambda kernel: [Timing(1e6, 1e6, waited_ns=1e6)] * 120
    assert warm_up(timer, 0).warmup_calls == pytest.approx(200, abs=5)


def test_one_stall_among_the_checked_calls_is_remembered():
    timer = Simulated(steady(1e-2), noise=0)
    timer.earlier_calls = lambda kernel: [Timing(1e6, 1e6)] * 20 + [Timing(5e7, 5e7)]
    assert warm_up(timer, 0).stalled_earlier


@pytest.mark.parametrize(("pause_s", "rounds"), [(0.01, 0), (0.025, 1), (0.115, 10), (5, 20)])
def test_recovery_takes_as_long_as_the_device_idled_but_no_longer_than_a_warm_up(pause_s, rounds):
    timer, series = Simulated(steady(1e-2), noise=0), Series(cost_s=1e-2)
    assert recover(timer, {0: series}, pause_s, Random(0)) == len(timer.order) == rounds
    assert not series.timings


@pytest.mark.parametrize(("warm", "slow_s", "taken"), [(True, 2.1, 3), (True, 1.9, 2), (False, 9, 2)])
def test_only_warm_sampling_refills_the_caches_after_a_kernel_twice_as_long(warm, slow_s, taken):
    timer, field = Simulated(steady(slow_s), steady(1)), {0: Series(cost_s=slow_s), 1: Series(cost_s=1)}
    timer.warm = warm
    take_rounds(timer, field, 1, Random(0))
    assert (len(timer.order), len(field[1].timings)) == (taken, 1)
