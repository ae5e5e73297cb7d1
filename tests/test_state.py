"""Kernels share a worker, but not their global state, and one's threads must not slow another."""

import gc
import threading
import time

import pytest
from simulated_machine import SMALL, STAMP

from kernelmark.backends import threads
from kernelmark.backends.numpy.device import NumPy
from kernelmark.cli.run_tables import run_sections
from kernelmark.registry import KERNELS
from kernelmark.results.compare import compare, differences
from kernelmark.run.control.benchmark import run_case
from kernelmark.run.control.in_process import InProcess
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.cases import Task
from kernelmark.run.request import Request

pytestmark = pytest.mark.skipif(not NumPy.switches(), reason="threadpoolctl can't set this BLAS's threads")


def set_threads(count):
    NumPy.restore_state({"threads": count})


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
    """A kernel's thread, which spins for a while after each call. It ends with its worker, as a real one would."""

    def __init__(self, machine, seconds):
        self.machine, self.seconds, self.until = machine, seconds, 0
        self.woken, self.thread = threading.Event(), None

    @property
    def spinning(self):
        return time.monotonic() < self.until

    def _spin(self):
        while self.woken.wait() and self.thread:
            self.woken.clear()
            while self.spinning:
                pass

    def set_up(self, case):
        self.thread = threading.Thread(target=self._spin, daemon=True)
        self.thread.start()
        return self.call

    def call(self, x):
        self.until = time.monotonic() + self.seconds
        self.woken.set()
        return self.machine.gram(x, ms=40)

    def victim(self, case):
        return lambda x: self.machine.gram(x, ms=120 if self.spinning else 40)

    def start_worker(self, memory):
        self.stop()
        return InProcess(memory)

    def stop(self):
        if thread := self.thread:
            self.thread, self.until = None, 0
            self.woken.set()
            thread.join()

    def run(self):
        set_ups = {"victim": self.victim, "spins": self.set_up}
        supervisor = self.machine.supervisor(set_ups, start=self.start_worker)
        try:
            return run_case(supervisor, Task(SMALL), STAMP)
        finally:
            self.stop()


def test_a_kernel_whose_threads_never_rest_is_timed_apart(machine, monkeypatch):
    monkeypatch.setattr(threads, "PATIENCE_S", 0.05)
    victim, spins = Spinner(machine, seconds=60).run()
    assert (victim.median_ns, victim.flags) == (pytest.approx(40e6, rel=0.01), [])
    assert (spins.status, spins.verdict, spins.flags) == ("ok", None, ["alone", "busy-threads"])


def test_a_worker_with_such_threads_is_not_used_again(machine, monkeypatch):
    monkeypatch.setattr(threads, "PATIENCE_S", 0.05)
    spinner = Spinner(machine, seconds=60)
    supervisor = machine.supervisor({"spins": spinner.set_up}, start=spinner.start_worker)
    try:
        first = supervisor.worker.connect()
        (row,) = run_case(supervisor, Task(SMALL), STAMP)
    finally:
        spinner.stop()
    assert (row.flags, first.alive) == (["busy-threads"], False)


def test_threads_that_linger_are_waited_for(machine):
    victim, spins = Spinner(machine, seconds=0.1).run()
    assert (victim.median_ns, spins.verdict) == (pytest.approx(40e6, rel=0.01), "same")
