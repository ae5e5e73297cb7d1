"""A supervisor whose worker is the caller's own process, and whose kernels are the caller's own functions."""

from collections.abc import Callable, Mapping

from kernelmark.api.callers_backend import Borrowed
from kernelmark.backend import Ecosystem, Settings
from kernelmark.registry import Kernel, Plan
from kernelmark.results.tuned import Winners
from kernelmark.run.control.in_process import InProcess
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.marker import Marker
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.protocol import Peaks, UserFiles, WorkerInfo
from kernelmark.run.request import Request
from kernelmark.run.worker.registering import Offer
from kernelmark.run.worker.server import Server
from kernelmark.workloads import Case


class _InlineServer(Server):
    """It opens nothing and loads nothing, since the caller has brought it all."""

    def __init__(self, borrowed: Borrowed, case: Case, plans: Mapping[str, Plan]) -> None:
        super().__init__(Marker())
        self.backend = borrowed.backend
        kernels = [
            Kernel(name=name, workload=case.workload, backend=borrowed.name, set_up=_giving(plan))
            for name, plan in plans.items()
        ]
        self.offer = Offer(self.backend, borrowed.name, {case.workload: type(case)}, kernels)

    def open(self, ecosystem: Ecosystem, settings: Settings, files: UserFiles, host_memory: int) -> WorkerInfo:
        self.backend.host_memory = host_memory
        self._watch_new_threads()
        return self.describe()

    def peaks(self) -> Peaks:
        """They would take longer to measure than most comparisons do, and no rate here is held against them."""
        return Peaks({}, None)


def _giving(plan: Plan) -> Callable[[Case], Plan]:
    return lambda case: plan


class InlineSupervisor(Supervisor):
    def __init__(self, request: Request, borrowed: Borrowed, case: Case, plans: Mapping[str, Plan]) -> None:
        self._server: Server | None = None

        def start(memory: int) -> InProcess:
            self._server = _InlineServer(borrowed, case, plans)
            return InProcess(memory, self._server)

        ecosystem = Ecosystem(name=borrowed.name, backend="", kernels=())  # its package need not be installed
        super().__init__(Worker(request, start=start, ecosystem=ecosystem), Winners(read=False))

    def command(self, case: Case, candidate: Candidate) -> None:
        """No shell command can reach the caller's own functions."""

    @property
    def last_error(self) -> BaseException | None:
        return self._server.last_error if self._server else None
