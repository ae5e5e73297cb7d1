"""Exactly when a doubt costs a verdict, and which row wins a tuning final. The rows are made by hand."""

from dataclasses import replace

import pytest

from kernelmark.measure.statistics import Interval
from kernelmark.results.doubts import judge, trusted
from kernelmark.run.plan.candidate import Candidate
from kernelmark.tune.sweep import pick_winner


@pytest.fixture
def row(machine):
    """It takes 100 ms, and nothing is doubtful about it."""
    return replace(machine.run(usual=machine.steady(ms=500))[0], median_ns=100e6, flags=[])


def stands(baseline, row, speedup):
    return judge(baseline, row, Interval(speedup, speedup, speedup), paired=True).reason is None


@pytest.mark.parametrize(
    ("speedup", "stall_ms", "expected"), [(1, 9, True), (1, 11, False), (1.5, 45, True), (1.5, 55, False)]
)
def test_stalls_overturn_a_verdict_only_if_they_are_long_enough(row, speedup, stall_ms, expected):
    stalling = replace(row, flags=["stalls"], stall_ns=1e6 * stall_ms)
    assert stands(row, stalling, speedup) == stands(stalling, row, 1 / speedup) == expected
    assert stands(row, replace(stalling, flags=[]), speedup)


@pytest.mark.parametrize(
    ("speedup", "waited_ms", "expected"),
    [(1, 8, True), (1, 10, False), (2, 45, True), (2, 55, False), (2, 100, False)],
)
def test_waiting_overturns_a_verdict_only_if_it_can_explain_it(row, speedup, waited_ms, expected):
    starved = replace(row, flags=["starved"], waited_ns=1e6 * waited_ms)
    assert stands(starved, row, speedup) == stands(row, starved, 1 / speedup) == expected


def test_an_unknown_number_of_threads_is_no_doubt(row):
    known, unknown = (replace(row, flags=["starved"], threads=threads) for threads in (4, None))
    assert stands(known, unknown, 2)
    assert stands(unknown, known, 2)


def test_a_slow_launch_costs_only_a_win_by_a_devices_timer(row):
    baseline = replace(row, timer="device", host_median_ns=1e6)
    slow = replace(baseline, host_median_ns=111e6)
    assert not stands(baseline, slow, 2)
    assert stands(baseline, replace(slow, host_median_ns=109e6), 2)
    assert stands(baseline, slow, 0.5)
    assert stands(baseline, replace(slow, timer="host"), 2)
    assert stands(baseline, replace(slow, host_median_ns=None), 2)
    assert stands(replace(baseline, host_median_ns=None), slow, 2)


def test_the_fastest_right_row_wins_a_final(row):
    def winner(*rows):
        return pick_winner(rows, Candidate("usual", {})).kernel

    good, best = (replace(row, kernel=name, verdict="faster", speedup=x) for name, x in (("good", 2), ("best", 3)))
    assert winner(row, good, best) == winner(best, good, row) == "best"
    assert winner(row, good, replace(best, status="wrong")) == "good"
    assert winner(row, good, replace(best, flags=["alone"])) == "good"

    failed, stand_in = replace(row, status="wrong"), replace(row, kernel="stand-in")
    assert winner(failed, stand_in, replace(good, verdict="same", speedup=1.01)) == "good"
    assert winner(failed, stand_in, replace(good, verdict="same", speedup=0.99)) == "stand-in"


def test_either_untrusted_flag_is_enough(row):
    flags = ("drift", "starved", "above-peak")
    assert [trusted(replace(row, flags=[flag])) for flag in flags] == [True, False, False]


def test_starved_rows_of_different_runs_never_get_a_verdict(row):
    starved = replace(row, flags=["starved"], waited_ns=None)
    assert stands(row, starved, 2)
    assert judge(row, starved, Interval(2, 2, 2), paired=False).verdict == "inconclusive"
