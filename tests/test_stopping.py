"""The rules that end a measurement, on both sides of each of their conditions."""

from itertools import cycle, islice

import pytest

from kernelmark.backend import Timing
from kernelmark.measure.sampling import Series, may_stop, settled, with_waits
from kernelmark.measure.statistics import Interval
from kernelmark.run.control import ab_case


def series(*ms, rounds=20, **fields):
    """Samples whose times go round the given ones."""
    return Series(timings=[Timing(1e6 * one, 1e6 * one) for one in islice(cycle(ms), rounds)], **fields)


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0.985, 1.015, True),  # the same
        (0.97, 1.015, False),
        (0.985, 1.03, False),
        (1.01, 1.029, True),  # at the threshold, but known to 2%
        (1.01, 1.04, False),
        (0.96, 0.99, False),
        (1.03, 1.08, True),  # apart, and known to 5%
        (0.93, 0.97, True),
        (1.03, 1.1, False),
        (0, 1, False),
    ],
)
def test_a_ratio_is_settled_once_its_verdict_and_its_figure_are_known(low, high, expected):
    assert settled(Interval((low + high) / 2, low, high)) == expected


@pytest.mark.parametrize(
    ("rounds", "allocations", "spent_s", "expected"),
    [
        (7, 4, 0, True),
        (7, 3, 29, False),
        (6, 4, 29, False),
        (2, 1, 31, True),
        (1999, 1, 0, False),
        (2000, 1, 0, True),
    ],
)
def test_only_the_outer_limits_excuse_too_few_rounds_or_allocations(rounds, allocations, spent_s, expected):
    assert may_stop([series(1, rounds=rounds)], allocations, spent_s) == expected


@pytest.mark.parametrize(
    ("others", "budget_s"),
    [([(2, 2.4)], 1), ([(2,), (2, 2.4)], 1), ([(0.9, 1.1)], 2), ([(2,), (0.9, 1.1)], 2)],
)
def test_every_ratio_must_settle_and_a_missing_verdict_doubles_the_budget(others, budget_s):
    field = [series(1), *(series(*ms) for ms in others)]
    assert not may_stop(field, 4, 0.99 * budget_s)
    assert may_stop(field, 4, 1.01 * budget_s)


def test_noise_that_both_sides_share_holds_up_only_a_kernel_on_its_own():
    assert may_stop([series(1, 1.2), series(2, 2.4)], 4, 0)
    assert not may_stop([series(1, 1.2)], 4, 0)


@pytest.mark.parametrize(
    ("rounds", "calls", "spent_s", "expected"),
    [(31, 100, 5, False), (32, 1, 1.1, True), (32, 31, 0.9, False), (32, 32, 0.9, True)],
)
def test_after_one_stall_the_sampler_looks_for_more(rounds, calls, spent_s, expected):
    before_sampling = series(1, rounds=rounds, calls=calls, stalled_earlier=True)
    during_sampling = series(*[1] * 30, 50, rounds=rounds, calls=calls)
    for stalled in (before_sampling, during_sampling):
        assert may_stop([series(1, rounds=rounds), stalled], 4, spent_s) == expected


def test_a_habit_of_stalling_needs_no_further_look():
    assert may_stop([series(1, 1, 1, 50)], 4, 1.1)


def test_a_stall_on_the_host_or_on_the_device_counts():
    assert with_waits([Timing(1, 5, 2), Timing(7, 3, 0)]) == ([5, 7], [2, 0])


def test_ab_needs_a_verdict_on_every_kernel_until_its_patience_ends():
    clear, unclear, look = Interval(2, 1.9, 2.1), Interval(1, 0.9, 1.1), ab_case.LOOKS[0]
    assert ab_case.may_stop(look, [clear, clear], 0.02, spent_s=0)
    assert not ab_case.may_stop(look, [clear, unclear], 0.02, spent_s=0)
    assert ab_case.may_stop(look, [clear, unclear], 0.2, spent_s=0)
    assert ab_case.may_stop(look, [unclear], 0.02, spent_s=ab_case.PATIENCE_S + 1)
    assert not ab_case.may_stop(look + 1, [clear], 0.02, spent_s=ab_case.PATIENCE_S + 1)
