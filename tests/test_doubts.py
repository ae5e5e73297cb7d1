"""A median can mislead. Each way in which it can is flagged, and costs the verdict where it would change it."""

import os
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from itertools import count
from pathlib import Path
from random import Random
from time import perf_counter_ns, sleep, thread_time_ns

import pytest
from simulated_machine import SMALL, STAMP

from kernelmark.backend import Settings
from kernelmark.backends import host
from kernelmark.backends.numpy.device import NumPy
from kernelmark.backends.threads import PATIENCE_S, CpuWaits
from kernelmark.cli.change_tables import change_sections
from kernelmark.cli.run_tables import run_sections
from kernelmark.measure.statistics import Interval
from kernelmark.report.compose import compose
from kernelmark.results.compare import compare
from kernelmark.results.doubts import judge
from kernelmark.results.parquet import write_rows
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.plan.cases import Task
from kernelmark.run.record.speedups import against_first
from kernelmark.tune.sweep import pick_winner
from kernelmark.tune.trials import final


def stalling(machine, every, stall_ms, ms=1):
    def set_up(case):
        calls = count(1)
        return lambda x: machine.gram(x, ms if next(calls) % every else ms + stall_ms)

    return set_up


def waiting(machine, wait_ms, share=1.0, ms=1):
    chance = Random(0)
    return lambda case: lambda x: machine.wait_for_a_cpu(wait_ms * (chance.random() < share)) or machine.gram(x, ms)


def next_day(row, **columns):
    started = row.started + timedelta(days=1)
    return replace(row, run_id=str(started), started=started, **columns)


def notes(tables):
    return " ".join(note for table in tables for note in table.notes)


@pytest.mark.parametrize(("every", "stall_ms", "ms"), [(8, 30, 1), (150, 100, 1), (8, 1000, 300)])
def test_a_median_does_not_hide_stalls(machine, every, stall_ms, ms):
    rows = machine.run(steady=machine.steady(ms), stalls=stalling(machine, every, stall_ms, ms))
    assert (rows[0].flags, rows[1].flags, rows[1].verdict) == ([], ["stalls"], "inconclusive")
    assert rows[1].stall_ns == pytest.approx(1e6 * stall_ms / every, rel=0.6)
    assert "the medians say same, but with the calls that stall" in notes(run_sections(rows, stats=False))


def test_a_verdict_that_stalls_do_not_overturn_stands(machine):
    _, row = machine.run(steady=machine.steady(ms=20), stalls=stalling(machine, every=8, stall_ms=30))
    assert (row.verdict, row.verdict_reason, row.flags) == ("faster", None, ["stalls"])


def test_new_stalls_fail_the_gate(machine):
    (before,) = machine.run(mine=machine.steady(ms=1))
    (after,) = machine.run(mine=stalling(machine, every=8, stall_ms=30))
    (worse,), (better,) = compare([before], [next_day(after)]), compare([after], [next_day(before)])
    assert (worse.verdict, worse.fails_gate, better.fails_gate) == ("inconclusive", True, False)
    assert "stall" in notes(change_sections([worse], stats=False))


def test_occasional_waits_for_a_cpu_are_neither_stalls_nor_starvation(machine):
    rows = machine.run(steady=waiting(machine, 4, share=0.2), slower=waiting(machine, 4, share=0.2, ms=1.05))
    assert (rows[0].flags, rows[1].flags, rows[1].verdict) == ([], [], "slower")


def test_cold_caches_and_waking_threads_are_not_flagged(machine):
    machine.peak_flops = None
    rows = machine.run(
        cold=stalling(machine, every=4, stall_ms=0.06, ms=0.06), wakes=waiting(machine, wait_ms=0.05, ms=0.1)
    )
    assert [row.flags for row in rows] == [[], []]


def test_a_quick_kernel_can_stall_too(machine):
    machine.peak_flops = None
    assert machine.run(mine=stalling(machine, every=6, stall_ms=0.12, ms=0.03))[0].flags == ["stalls"]


def test_an_impossible_rate_gets_no_verdict_and_cannot_win(machine):
    rows = machine.run(steady=machine.steady(), binds=machine.works_in_bind)
    assert (rows[1].flags, rows[1].verdict) == (["above-peak"], "inconclusive")
    assert "above the device's peak" in rows[1].verdict_reason
    assert "baseline's rate" in against_first(rows[::-1])[1].verdict_reason

    candidates = [Candidate("steady", {}), Candidate("binds", {})]
    supervisor = machine.supervisor({"steady": machine.steady(), "binds": machine.works_in_bind})
    finalists = final(supervisor, candidates, Task(SMALL), STAMP)
    assert pick_winner(finalists, candidates[0]).kernel == "steady"
    assert pick_winner(finalists[1:], candidates[0]) is None


def test_starved_rows_are_flagged_and_not_compared_with_other_runs(machine):
    (quiet,) = machine.run(mine=machine.steady(ms=1))
    (busy,) = machine.run(mine=waiting(machine, 30))
    assert (busy.status, busy.flags, busy.waited_ns) == ("ok", ["starved"], 30e6)
    for before, after in ((quiet, busy), (busy, quiet)):
        (change,) = compare([before], [next_day(after)])
        assert (change.verdict, change.fails_gate) == ("inconclusive", False)
        assert "waiting for a CPU" in change.withheld


def test_within_a_run_a_verdict_is_withheld_only_if_waiting_may_explain_it(machine):
    rows = machine.run(base=waiting(machine, 30), lucky=machine.steady(ms=2), slow=waiting(machine, 30, ms=20))
    assert [row.verdict for row in rows] == [None, "inconclusive", "slower"]
    assert "threads" in against_first([rows[0], replace(rows[2], threads=64)])[1].verdict_reason
    assert against_first([rows[0], replace(rows[2], threads=None)])[1].verdict == "slower"


def test_the_report_keeps_untrusted_rows_out_of_history_rankings_and_changes(machine):
    first, impossible = machine.run(mine=machine.steady(ms=1), binds=machine.works_in_bind)
    (busy,) = machine.run(mine=waiting(machine, 30))
    (slow,) = machine.run(mine=machine.steady(ms=2))
    runs = [[first, impossible], [next_day(busy)], [next_day(next_day(slow))]]
    for number, rows in enumerate(runs):
        write_rows(Path(f"{number}.parquet"), rows)

    report = compose([Path()], None, [], room=40)
    tables = {table.name: table.data for table in report.tables}
    assert tables["fastest-cpu"]["kernel"].to_list() == ["mine"]
    assert tables["slower"].select("verdict", "before_run_id").rows() == [("slower", first.run_id)]
    (history,) = report.charts["history"].values()
    assert sorted(history.data["median_ns"]) == [first.median_ns, slow.median_ns]


@pytest.mark.parametrize(
    ("launch_us", "baseline_launch_us", "verdict"), [(8, 5, "faster"), (40, 5, "inconclusive"), (40, 50, "faster")]
)
def test_a_win_on_the_device_must_survive_the_launch(machine, launch_us, baseline_launch_us, verdict):
    row = replace(machine.run(mine=machine.steady())[0], timer="device")
    baseline = replace(row, median_ns=10e3, host_median_ns=1e3 * baseline_launch_us)
    found = judge(baseline, replace(row, median_ns=5e3, host_median_ns=1e3 * launch_us), Interval(2, 2, 2), paired=True)
    assert found.verdict == verdict
    assert verdict == "faster" or "takes the host 40" in found.reason


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="only Linux counts waits for a CPU")
def test_the_real_wait_for_a_cpu_is_seen():
    sleep(PATIENCE_S)  # a pool that an earlier test left spinning would use this process's share of the CPU
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    with subprocess.Popen([sys.executable, "-S", "-c", "print(flush=True)\nwhile True: pass"], stdout=-1) as rival:
        try:
            rival.stdout.readline()
            with CpuWaits() as waits:
                start, ran = perf_counter_ns(), thread_time_ns()
                while thread_time_ns() - ran < 1e8:
                    pass
                assert waits.take() / (perf_counter_ns() - start) > 0.25
        finally:
            rival.kill()
            os.sched_setaffinity(0, allowed)


def test_waiting_does_not_lower_the_peaks(machine):
    backend = NumPy(Settings())

    class Matrix:
        """It takes a nanosecond for 100 operations on each thread, but a product on several threads has to wait."""

        nbytes = 1000

        def __init__(self, size):
            self.size = size

        def __matmul__(self, other):
            threads = backend.save_state()["threads"]
            machine.work(ms=2 * self.size**3 / 1e8 / threads)
            machine.wait_for_a_cpu(ms=30 * (threads > 1))

        def __getitem__(self, row):
            machine.wait_for_a_cpu(ms=30)

        def __setitem__(self, row, values):
            machine.work(ms=1)

    state = backend.save_state()
    backend.restore_state({"threads": 2})
    try:
        assert host.peak_flops(backend, Matrix) == pytest.approx(2e11, rel=0.01)
    finally:
        backend.restore_state(state)
    assert host.peak_bandwidth(backend, Matrix(0)) is None
