"""Guards of the timing whose removal nothing else would notice."""

from dataclasses import replace
from itertools import count, cycle
from pathlib import Path
from random import Random

import psutil
import pytest
from simulated_machine import SMALL, STAMP

from kernelmark.backends.numpy.device import NumPy
from kernelmark.measure.sampling import ALLOCATIONS
from kernelmark.run.control import ab_case
from kernelmark.run.control.in_process import InProcess
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.marker import NOBODY
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.plan.cases import Task
from kernelmark.run.plan.two_sides import TaskPair
from kernelmark.run.record.listener import Listener
from kernelmark.run.request import Request
from kernelmark.run.worker.server import Server
from kernelmark.tune.sweep import pick_winner


class Side(InProcess):
    """A worker whose kernel knows which side of `ab` it is on."""

    paused = False
    current = None

    def __init__(self, memory, name, others):
        super().__init__(memory)
        self.name, self.others, self.unpaused_rivals = name, others, 0
        others.append(self)

    def exchange(self, line):
        assert not self.paused
        Side.current = self
        if line.startswith('["time"'):
            self.unpaused_rivals += sum(one.alive and not one.paused for one in self.others if one is not self)
        return super().exchange(line)

    def pause(self):
        self.paused = True

    def resume(self):
        self.paused = False


def run_ab(machine, before, after, listener=None, **options):
    """The two rows, and every worker that took part."""
    workers, set_ups = [], {"before": before, "after": after}
    kernels = {"mine": lambda case: set_ups[Side.current.name](case)}
    supervisors = [
        machine.supervisor(kernels, start=lambda memory, name=name: Side(memory, name, workers), **options)
        for name in set_ups
    ]
    pair = TaskPair(Task(SMALL), Task(SMALL))
    return *ab_case.compare_case(*supervisors, pair, STAMP, 0.02, listener or Listener()), workers


def by_process(machine, *ms):
    """A set-up whose time is another in each process."""
    times = cycle(ms)
    return lambda case: machine.steady(next(times))(case)


def test_ab_checks_again_after_sampling(machine):
    def tires(case):
        def call(x):
            sampled = Side.current.server.active.last_sampled != NOBODY
            return machine.gram(x, ms=20) * (2 if sampled else 1)

        return call

    _, after, _ = run_ab(machine, machine.steady(ms=20), tires)
    assert (after.status, after.message[:15]) == ("wrong", "as it was timed")


def test_ab_stops_only_at_its_looks_and_only_with_a_verdict(machine):
    _, clear, _ = run_ab(machine, machine.steady(ms=40), machine.steady(ms=20))
    assert (clear.verdict, len(clear.process_samples)) == ("faster", ab_case.LOOKS[0])
    _, unclear, _ = run_ab(machine, machine.steady(ms=40), by_process(machine, 30, 50))
    assert (unclear.verdict, len(unclear.process_samples)) == ("inconclusive", ab_case.LOOKS[-1])


@pytest.mark.parametrize(("set_up_s", "sampled_s"), [(0, 0.12), (2, 0.5), (60, 1.0)])
def test_ab_samples_for_longer_where_a_pair_of_processes_costs_more(machine, set_up_s, sampled_s):
    def slow_to_set_up(case):
        machine.work(ms=1000 * set_up_s)
        return machine.steady(ms=10)(case)

    _, after, _ = run_ab(machine, slow_to_set_up, slow_to_set_up, processes=2)
    assert sum(after.samples_ns) / 2 / 1e9 == pytest.approx(sampled_s, abs=0.06)


def test_ab_pauses_the_idle_side(machine):
    *_, workers = run_ab(machine, machine.steady(ms=20), machine.steady(ms=20), processes=2)
    assert len(workers) == 4
    assert not any(worker.unpaused_rivals for worker in workers)


def test_a_paused_process_really_stops():
    worker = Worker(Request())
    try:
        connection = worker.connect()
        connection.pause()
        process = psutil.Process(connection._child.pid)
        assert any(process.status() == psutil.STATUS_STOPPED for _ in range(100_000))
        connection.resume()
        assert connection.commands.agree(1) == 1
    finally:
        worker.close()


def test_ab_withholds_the_verdict_on_an_impossible_rate(machine):
    _, after, _ = run_ab(machine, machine.steady(), machine.works_in_bind, processes=2)
    assert (after.verdict, after.flags) == ("inconclusive", ["above-peak"])


@pytest.mark.parametrize("command", ["run", "ab"])
def test_samples_are_spread_over_several_allocations(machine, monkeypatch, command):
    addresses, time = {}, Server.time

    def watched(server, schedule):
        timings = time(server, schedule)
        addresses.setdefault(server, set()).add(server.active.buffers.arrays[0].ctypes.data)
        return timings

    monkeypatch.setattr(Server, "time", watched)
    if command == "run":
        machine.run(mine=machine.steady())
    else:
        run_ab(machine, machine.steady(ms=20), machine.steady(ms=20), processes=2)
    assert min(map(len, addresses.values())) >= ALLOCATIONS


def test_a_time_that_drifts_is_flagged(machine):
    def slows_down(case):
        calls, noise = count(), Random(0)
        return lambda x: machine.gram(x, ms=noise.uniform(0.8, 1.2) * (1 + next(calls) / 200))

    rows = machine.run(steady=machine.steady(ms=1), drifts=slows_down)
    assert ["drift" in row.flags for row in rows] == [False, True]


@pytest.mark.parametrize(("ms", "flags"), [(0.5, ["above-peak"]), (0.9, [])])
def test_a_rate_well_above_the_measured_peak_is_flagged(machine, ms, flags):
    assert machine.run(mine=machine.steady(ms))[0].flags == flags


@pytest.mark.parametrize("throttled", [True, False])
def test_a_throttled_device_is_flagged(machine, monkeypatch, throttled):
    monkeypatch.setattr(NumPy, "conditions", lambda _: {"throttled": throttled})
    assert machine.run(mine=machine.steady())[0].flags == ["throttled"] * throttled


def test_intervals_cover_the_differences_between_processes(machine):
    _, row = machine.run(processes=3, steady=machine.steady(ms=11), varies=by_process(machine, 10, 10, 12))
    assert row.median_low_ns < 9.9e6
    assert row.median_high_ns > 12.1e6
    assert (row.verdict, row.speedup_low < 0.9, row.speedup_high > 1.11) == ("inconclusive", True, True)


@pytest.mark.parametrize(("verdict", "winner"), [("faster", "rival"), ("inconclusive", "usual"), ("same", "usual")])
def test_a_tuning_winner_must_be_faster(machine, verdict, winner):
    usual, rival = machine.run(usual=machine.steady(ms=4), rival=machine.steady(ms=3))
    assert pick_winner([usual, replace(rival, verdict=verdict)], Candidate("usual", {})).kernel == winner


@pytest.mark.parametrize("shareable", [False, True])
def test_a_worker_that_holds_a_device_alone_runs_its_exit_handlers(kernels, shareable):
    file = kernels(f"""
        import atexit, dataclasses, gc
        from kernelmark.backend import Backend

        (backend,) = [found for found in gc.get_objects() if isinstance(found, Backend)]
        backend.device = dataclasses.replace(backend.device, shareable={shareable})
        backend.close = lambda: open("handed-back", "w").close()
        atexit.register(lambda: open("exited", "w").close())
        kernelmark.kernel("gram", name="mine")(lambda case: lambda x: x @ x.T)
    """)
    worker = Worker(Request(load=[file]))
    connection = worker.connect()
    worker.close()
    assert not connection.alive
    assert Path("handed-back").exists() == Path("exited").exists() == (not shareable)


@pytest.mark.parametrize(("processes", "count", "of"), [(1, 5, "5–20"), (3, 3, "3")])
def test_ab_tells_of_each_pair_as_it_begins(machine, processes, count, of):
    listener, steps = Listener(), []
    listener.step = steps.append
    run_ab(machine, by_process(machine, 10), by_process(machine, 20), listener, processes=processes)
    assert steps == [f"process pair {pair} of {of}" for pair in range(1, count + 1)]
