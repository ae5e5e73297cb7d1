"""The whole of a case's sequence, in the test's own process and on a clock that only kernels advance."""

from datetime import UTC, datetime
from random import Random

from kernelmark.backends.numpy.device import NumPy
from kernelmark.backends.threads import CpuWaits
from kernelmark.registry import KERNELS, Kernel, Plan
from kernelmark.run.control.benchmark import run_case
from kernelmark.run.control.in_process import InProcess
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.cases import Task
from kernelmark.run.record.rows import Stamp
from kernelmark.run.request import Request
from kernelmark.workloads import Gram

SMALL = Gram(rows=8, cols=8)
STAMP = Stamp(run_id="run", started=datetime(2027, 1, 1, tzinfo=UTC), label=None, commit=None, backend="numpy")


class Machine:
    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch
        self.ns = self._waited_ns = 0
        self.glances = self.busy_glances = (
            0  # at the kernels' threads: those so far, and those that will find them busy
        )
        self.peak_flops = SMALL.flops() / 1e-3  # so a call on `SMALL` can't take much under 1 ms
        for module in ("backend", "run.worker.active_case", "run.worker.repeating"):
            monkeypatch.setattr(f"kernelmark.{module}.perf_counter_ns", self._read_clock)
        for module in ("answering", "explaining"):
            monkeypatch.setattr(f"kernelmark.run.worker.{module}.perf_counter", lambda: self.ns / 1e9)
        for module in ("worker_life", "ab_case"):  # they shuffle the order of samples
            monkeypatch.setattr(f"kernelmark.run.control.{module}.Random", lambda seed=None: Random(0))
        monkeypatch.setattr("kernelmark.run.control.ab_case.monotonic", lambda: self.ns / 1e9)
        monkeypatch.setattr("kernelmark.backends.threads._work_meanwhile", self._glance)
        monkeypatch.setattr(CpuWaits, "take", self._take_waits)
        monkeypatch.setattr(NumPy, "peaks", lambda _: ({"float32": self.peak_flops}, None))

    def _read_clock(self):
        self.ns += 10
        return self.ns

    def _take_waits(self):
        waited_ns, self._waited_ns = self._waited_ns, 0
        return waited_ns

    def _glance(self, threads):
        busy = bool(threads and self.busy_glances)
        self.glances += 1
        self.busy_glances -= busy
        return busy

    def work(self, ms):
        self.ns += int(ms * 1e6)

    def wait_for_a_cpu(self, ms):
        self.work(ms)
        self._waited_ns += int(ms * 1e6)

    def gram(self, x, ms=4):
        self.work(ms)
        return x @ x.T

    def steady(self, ms=4):
        """The set-up of a right kernel."""
        return lambda case: lambda x: self.gram(x, ms)

    def works_in_bind(self, case):
        """A set-up whose timed call only copies the answer."""

        def bind(x):
            out = x @ x.T
            return lambda: self.work(ms=0.2) or out.copy()

        return Plan(bind=bind, copies=True)

    def supervisor(self, set_ups, case=SMALL, start=InProcess, **options):
        for name, set_up in set_ups.items():
            kernel = Kernel(name=name, workload=case.workload, backend="numpy", set_up=set_up)
            self._monkeypatch.setitem(KERNELS, ("numpy", case.workload, name), kernel)
        request = Request(kernels=list(set_ups), baseline=next(iter(set_ups)), **options)
        return Supervisor(Worker(request, start=start))

    def run(self, case=SMALL, processes=1, **set_ups):
        """A row for each kernel, in order. The first is the baseline."""
        rows = run_case(self.supervisor(set_ups, case, processes=processes), Task(case), STAMP)
        return sorted(rows, key=lambda row: list(set_ups).index(row.kernel))
