"""Kernels share a worker, but not their global state, and one's threads must not slow another."""

import ctypes
import gc
import threading
import time
from itertools import count
from math import inf
from pathlib import Path

import pytest
from simulated_machine import SMALL, STAMP

from kernelmark.backend import Settings
from kernelmark.backends import threads
from kernelmark.backends.numpy.device import NumPy
from kernelmark.cli.run_tables import run_sections
from kernelmark.registry import KERNELS, Kernel
from kernelmark.results.compare import compare, differences
from kernelmark.run.control.benchmark import run_case
from kernelmark.run.control.in_process import InProcess
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.marker import Marker
from kernelmark.run.plan.cases import Task
from kernelmark.run.request import Request
from kernelmark.run.worker.active_case import ActiveCase
from kernelmark.run.worker.server import Server
from kernelmark.run.worker.timing import reallocate, take_samples, threads_come_to_rest
from kernelmark.workloads import Gram

pytestmark = pytest.mark.skipif(not NumPy.switches(), reason="threadpoolctl can't set this BLAS's threads")


def set_threads(number):
    NumPy.restore_state({"threads": number})


@pytest.fixture
def parallel(machine):
    """A call whose time falls with the threads, of which there are two unless a kernel changes that."""
    state = NumPy.save_state()
    set_threads(2)
    yield lambda x: machine.gram(x, ms=8 / NumPy.save_state()["threads"])
    NumPy.restore_state(state)


def test_each_kernel_is_timed_with_its_own_threads(machine, parallel):
    def leaves_one(x):
        set_threads(2)
        out = parallel(x)
        set_threads(1)
        return out

    rows = machine.run(
        usual=lambda case: parallel,
        leaves_one=lambda case: leaves_one,
        in_set_up=lambda case: set_threads(1) or parallel,
        last=lambda case: parallel,
    )
    assert [row.verdict for row in rows] == [None, "same", "slower", "same"]
    assert [(row.threads, row.state) for row in rows[2:]] == [(1, {"threads": 1}), (2, {"threads": 2})]
    assert rows[0].median_ns == pytest.approx(4e6, rel=0.01)
    assert NumPy.save_state() == {"threads": 2}

    _, table = run_sections(rows, stats=False)
    assert "threads" in str(table.rows[0])


def test_state_that_a_file_sets_belongs_to_its_own_kernels(parallel, kernels, monkeypatch):
    file = kernels("""
        import threadpoolctl
        threadpoolctl.threadpool_limits(1)
        kernelmark.kernel("gram", name="from_file")(lambda case: lambda x: x @ x.T)
    """)
    supervisor = Supervisor(Worker(Request(load=[file], kernels=["plain", "from_file"]), start=InProcess))
    try:
        rows = run_case(supervisor, Task(SMALL, "conformance"), STAMP)
    finally:
        KERNELS.pop(("numpy", "gram", "from_file"), None)
    assert [(row.kernel, row.threads) for row in rows] == [("plain", 2), ("from_file", 1)]


def test_compare_names_a_switch_that_differs_where_both_rows_have_it(machine):
    (row,) = machine.run(mine=machine.steady())
    on, off, older = (type(row)(**vars(row) | {"state": state}) for state in ({"tf32": True}, {"tf32": False}, {}))
    assert differences(compare([on], [off])) == [("tf32", "True", "False")]
    assert differences(compare([older], [off])) == []


def test_the_collector_is_left_as_it_was(machine):
    gc.disable()
    try:
        machine.run(mine=machine.steady())
        assert not gc.isenabled()
    finally:
        gc.enable()


class Spinner:
    """A kernel with a thread, which the simulated machine finds busy for `glances(case)` glances after each call.

    The thread ends with its worker, as a real one would.
    """

    def __init__(self, machine, glances):
        self.machine, self.glances = machine, glances
        self.stopped, self.threads = threading.Event(), []

    def set_up(self, case):
        self.threads.append(threading.Thread(target=self.stopped.wait, daemon=True))
        self.threads[-1].start()

        def call(x):
            self.machine.busy_glances = self.glances(case)
            return self.machine.gram(x, ms=40)

        return call

    def victim(self, case):
        return lambda x: self.machine.gram(x, ms=120 if self.machine.busy_glances else 40)

    def start_worker(self, memory):
        self.stop()
        return InProcess(memory)

    def stop(self):
        self.stopped.set()
        while self.threads:
            self.threads.pop().join()
        self.stopped.clear()
        self.machine.busy_glances = 0

    def run(self, order=("victim", "spins"), cases=(SMALL,)):
        """The victim's row and the spinner's, on the last of the cases."""
        set_ups = {name: self.victim if name == "victim" else self.set_up for name in order}
        supervisor = self.machine.supervisor(set_ups, start=self.start_worker)
        try:
            for case in cases:
                rows = {row.kernel: row for row in run_case(supervisor, Task(case), STAMP)}
        finally:
            self.stop()
        return rows["victim"], rows["spins"]


def undisturbed(victim):
    return max(victim.samples_ns) == pytest.approx(40e6, rel=0.01)


def test_a_kernel_whose_threads_never_rest_is_timed_apart(machine):
    victim, spins = Spinner(machine, lambda case: inf).run()
    assert (undisturbed(victim), victim.flags) == (True, [])
    assert (spins.status, spins.verdict, spins.flags) == ("ok", None, ["alone", "busy-threads"])


def test_a_worker_with_such_threads_is_not_used_again(machine):
    spinner = Spinner(machine, lambda case: inf)
    supervisor = machine.supervisor({"spins": spinner.set_up}, start=spinner.start_worker)
    try:
        first = supervisor.worker.connect()
        (row,) = run_case(supervisor, Task(SMALL), STAMP)
    finally:
        spinner.stop()
    assert (row.flags, first.alive) == (["busy-threads"], False)


@pytest.mark.parametrize("order", [("victim", "spins"), ("spins", "victim")], ids="-".join)
def test_threads_that_linger_are_waited_for_however_long_they_took_at_first(machine, order):
    calls = count()
    victim, spins = Spinner(machine, lambda case: min(1 + next(calls) // 4, 40)).run(order)
    assert undisturbed(victim)
    assert {victim.verdict, spins.verdict} == {None, "same"}


def test_threads_that_were_seen_to_linger_are_waited_for_although_later_looks_miss_it(machine, monkeypatch):
    looks, watch = count(), Server.threads_come_to_rest
    missed = False

    def late_after_the_first_case(server, slot):
        nonlocal missed
        missed = next(looks) >= 2
        at_rest = watch(server, slot)
        missed = False
        return at_rest

    monkeypatch.setattr(Server, "threads_come_to_rest", late_after_the_first_case)
    victim, _ = Spinner(machine, lambda case: 0 if missed else 3).run(cases=[SMALL, Gram(rows=9, cols=8)])
    assert undisturbed(victim)


def test_threads_that_fail_to_rest_only_between_samples_are_timed_apart(machine, monkeypatch):
    take = Server.time
    sampling = False

    def noted(server, schedule):
        nonlocal sampling
        sampling = True
        timings = take(server, schedule)
        sampling = False
        return timings

    monkeypatch.setattr(Server, "time", noted)
    victim, spins = Spinner(machine, lambda case: 1000 if sampling else 1).run()
    assert (undisturbed(victim), "alone" in spins.flags, spins.verdict) == (True, True, None)


@pytest.fixture
def both_watched(machine):
    """A case with a spinner in slot 0 and its victim in slot 1. The spinner had just run when each was watched."""
    spinner = Spinner(machine, lambda case: 3)
    active = ActiveCase(NumPy(Settings()), Marker(), SMALL)
    try:
        for slot, (name, set_up) in enumerate({"spins": spinner.set_up, "victim": spinner.victim}.items()):
            active.set_up(slot, Kernel(name=name, workload="gram", backend="numpy", set_up=set_up), {})
            active.call(0)
            assert threads_come_to_rest(active, slot)
        yield active
    finally:
        spinner.stop()


def test_lingering_is_not_put_down_to_the_kernel_that_is_watched_next(both_watched):
    assert both_watched.lingering.seen_in == {("gram", "spins")}


def test_the_calls_that_follow_a_reallocation_leave_no_threads_spinning(both_watched):
    reallocate(both_watched, [0, 1])
    (timing,) = take_samples(both_watched, [(1, 1)])
    assert timing.ns == pytest.approx(40e6, rel=0.01)


def test_threads_that_rest_at_once_cost_the_samples_nothing(machine):
    Spinner(machine, lambda case: 0).run()
    assert machine.glances <= 4  # each kernel is watched before sampling, and after it


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="only Linux has these spin locks and counters")
def test_a_real_thread_is_busy_for_just_as_long_as_it_spins(monkeypatch):
    """It spins on a lock in C, where it needs no GIL. So it wants a CPU at every moment, however busy the machine."""
    libc, lock, done = ctypes.CDLL(None), ctypes.byref(ctypes.c_int()), threading.Event()
    libc.pthread_spin_init(lock, 0)
    libc.pthread_spin_lock(lock)

    watched = threads.KernelThreads()
    thread = threading.Thread(target=lambda: libc.pthread_spin_lock(lock) or done.wait(), daemon=True)
    thread.start()
    try:
        while time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) < 0.02:  # until it has reached the lock
            time.sleep(0.005)
        monkeypatch.setattr(threads, "PATIENCE_S", 0.03)
        assert watched.wait_for_rest() is None
    finally:
        libc.pthread_spin_unlock(lock)

    monkeypatch.setattr(threads, "PATIENCE_S", 60)
    assert watched.wait_for_rest() is not None
    done.set()
