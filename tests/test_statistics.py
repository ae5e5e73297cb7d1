"""Each interval against an independent calculation, and each flag on both sides of its threshold."""

from math import comb, inf

import numpy as np
import pytest
from scipy.special import beta, stdtrit

from kernelmark.measure.statistics import (
    Interval,
    Mean,
    drifted,
    mean_interval,
    median_interval,
    median_over_processes,
    ratio_of_means,
    ratio_of_medians,
    speedup_over_processes,
    stall_excess,
    stalls,
    starved,
    verdict,
)

STUDENT_2, STUDENT_3 = 4.302653, 3.182446  # 97.5% quantiles, by degrees of freedom


@pytest.mark.parametrize("count", [7, 8, 12, 30, 101, 400])
def test_the_median_interval_leaves_out_just_the_implausible_ranks(count):
    evidence = [2.0**count * beta(below + 0.5, count - below + 0.5) / beta(0.5, 0.5) for below in range(count // 2)]
    outside = sum(ratio >= 20 for ratio in evidence)
    assert median_interval(range(count)) == ((count - 1) / 2, outside - 1, count - outside)
    assert 2 * sum(comb(count, below) for below in range(outside)) / 2**count < 0.05


def test_one_value_gives_no_bounds():
    assert median_interval([3]) == mean_interval([3]) == (3, -inf, inf)
    assert Interval(2, 0, inf).inverse() == (0.5, 0, inf)


def test_a_few_processes_get_students_interval():
    margin = STUDENT_2 / 3**0.5
    assert mean_interval([9, 10, 11]) == pytest.approx((10, 10 - margin, 10 + margin))
    assert mean_interval([1, 2, 3, 4, 90]).estimate == 20


def test_from_six_processes_on_a_disturbed_one_is_trimmed():
    winsorised_squares = 2 * 0.5**2 + 4 * 1.5**2  # of 2, 2, 3, 4, 5, 5 about their mean
    margin = STUDENT_3 * (winsorised_squares / (3 * 4)) ** 0.5
    assert mean_interval([1, 2, 3, 4, 5, 1000]) == pytest.approx((3.5, 3.5 - margin, 3.5 + margin))


def test_a_median_over_processes_has_bounds_that_hold_it():
    assert median_over_processes([range(1, 8)]) == (4, 1, 7)
    for pooled in (5, 20):  # one process has most of the samples, and the others agree on another time
        found = median_over_processes([[pooled] * 50, *[[10]] * 6])
        assert found == pytest.approx((pooled, min(pooled, 10), max(pooled, 10)))


def test_samples_are_paired_only_if_they_come_from_the_same_rounds():
    times = np.arange(1.0, 8)
    assert speedup_over_processes([2 * times], [times]) == pytest.approx((2, 2, 2))
    assert speedup_over_processes([2 * times], [[1.0] * 8]) == pytest.approx((8, 2, 14))


def test_a_ratio_of_medians_sets_worst_case_against_worst_case():
    assert ratio_of_medians(range(2, 9), range(12, 19)) == pytest.approx((3, 12 / 8, 18 / 2))
    assert ratio_of_medians([5], range(12, 19)) == ratio_of_medians(range(2, 9), [15]) == (3, 0, inf)
    assert ratio_of_medians([0.5] * 7, [0.25] * 7) == (0.5, 0.5, 0.5)


def test_a_ratio_of_means_ends_where_welchs_test_rejects():
    before, after = Mean(10, 2, 5), Mean(30, 3, 9)
    before_variance, after_variance = 2**2 / 5, 3**2 / 9
    shares = 3**2 * before_variance, after_variance
    freedom = sum(shares) ** 2 / (shares[0] ** 2 / 4 + shares[1] ** 2 / 8)

    ratio, *bounds = ratio_of_means(before, after)
    statistics = [(30 - 10 * bound) / (after_variance + bound**2 * before_variance) ** 0.5 for bound in bounds]
    assert ratio == 3
    assert statistics == pytest.approx([stdtrit(freedom, 0.975), stdtrit(freedom, 0.025)])


def test_a_ratio_of_means_without_enough_evidence_has_no_bounds():
    assert (Mean.of([4]), Mean.of([1, 3])) == ((4, 0, 1), (2, 2**0.5, 2))
    exact = Mean(10, 0, 2)
    assert ratio_of_means(exact, Mean(20, 0, 2)) == (2, 2, 2)
    assert ratio_of_means(Mean(10, 1, 9), Mean(20, 2, 9)).low < 1.9
    assert ratio_of_means(exact, Mean(20, 0, 1)) == (2, 0, inf)
    assert ratio_of_means(exact, Mean(20, 10, 3)) == ratio_of_means(Mean(10, 5, 3), Mean(20, 0, 2)) == (2, 0, inf)


@pytest.mark.parametrize(
    ("interval", "expected"),
    [((1, 0.981, 1.019), "same"), ((1, 0.98, 1.019), "inconclusive"), ((1, 0.99, 1.021), "inconclusive")],
)
def test_same_means_within_two_percent(interval, expected):
    assert verdict(Interval(*interval)) == expected


@pytest.mark.parametrize(("last", "expected"), [(109, False), (111, True), (92, False), (90, True)])
def test_drift_is_a_tenth_between_the_first_and_last_thirds(last, expected):
    assert drifted([100] * 7 + [500] * 7 + [last] * 7) == expected


def test_a_short_series_has_no_drift():
    assert not drifted([1, 2])


@pytest.mark.parametrize(("median", "least"), [(20e3, 30e3), (100e3, 100e3), (1e6, 0.5e6)])
def test_what_counts_as_a_stall_depends_on_the_median(median, least):
    samples = median + least * np.array([0, 0, 0, 0, 0.9, 1.1, 1.1])
    waited = least * np.array([0, 0, 0, 0, 0, 0, 0.2])
    assert stall_excess(samples, waited) == pytest.approx([0, 0, 0, 0, 0, 1.1 * least, 0])


@pytest.mark.parametrize(("third_ms", "expected"), [(2.4, False), (2.6, True)])
def test_two_stalls_are_forgiven_and_the_rest_may_add_fifteen_percent(third_ms, expected):
    assert stalls(1e6 * np.array([1] * 7 + [third_ms, 50, 50]), np.zeros(10)) == expected


@pytest.mark.parametrize(
    ("ns", "waited", "calls", "expected"),
    [(1e7, 1.1e6, 1, True), (1e7, 0.9e6, 1, False), (4e5, 2e5, 1, False), (4e5, 2e5, 2, True)],
)
def test_starvation_is_a_long_wait_that_is_a_tenth_of_the_sample(ns, waited, calls, expected):
    assert starved([ns] * 3, [waited] * 3, calls) == expected
