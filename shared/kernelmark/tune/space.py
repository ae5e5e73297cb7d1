"""The kernel to tune, and its configurations for one case."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from kernelmark.errors import UsageError
from kernelmark.run.control.candidates import configure
from kernelmark.run.control.pool import Pool
from kernelmark.run.control.starting import fetch_info, open_pool, plan_run
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.plan.cases import Task
from kernelmark.run.plan.kernels import chosen_kernels
from kernelmark.run.plan.run_plan import RunPlan
from kernelmark.run.protocol import CaseKey, Fault, KernelInfo
from kernelmark.run.record.listener import Listener
from kernelmark.run.request import Request


@dataclass(frozen=True)
class Space:
    task: Task
    candidates: list[Candidate]  # an illegal one has a refusal
    default: Candidate

    @property
    def legal(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if not candidate.refusal]


def _only_tunable_kernel(request: Request, kernels: Sequence[KernelInfo]) -> str:
    """Among the user's own kernels, if any of those has a space. A backend's own comes before the shared `tuned`."""
    tunable = [kernel for kernel in kernels if kernel.tunable]
    if request.workloads:
        tunable = [kernel for kernel in tunable if kernel.workload in request.workloads]
    loaded = [kernel for kernel in tunable if kernel.loaded]
    names = sorted({kernel.name for kernel in loaded or tunable})
    preferred = names if loaded else [name for name in names if name != "tuned"] or names
    if len(preferred) != 1:
        raise UsageError(f"name the kernel to tune with --kernel; those with a space: {', '.join(names) or 'none'}")
    return preferred[0]


def plan_tuning(request: Request, pool: Pool, listener: Listener, dry: bool = False) -> RunPlan:
    """A plan for exactly one kernel: the one named, or else the only one that has a space."""
    if len(request.kernels) > 1 or request.baseline or request.processes > 1:
        raise UsageError("tune takes one --kernel, and neither --baseline nor --processes")
    if not request.kernels:
        request = replace(request, kernels=[_only_tunable_kernel(request, fetch_info(pool).kernels)])
    (name,) = request.kernels
    plan = plan_run(request, pool, listener, dry)

    named = [kernel for kernel in plan.info.kernels if kernel.name == name]
    workloads = {kernel.workload for kernel in named if kernel.tunable or request.config}
    tasks = [task for task in plan.tasks if task.case.workload in workloads]
    if not tasks:
        raise UsageError(f"{name} has nothing to tune; give it a space=, or values with --config")
    return replace(plan, tasks=tasks)


def space_of(supervisor: Supervisor, task: Task, request: Request) -> Space:
    worker, case = supervisor.worker, task.case
    (kernel,) = chosen_kernels(request, worker.fetch_info().kernels, case.workload)
    pinned = {key: list(values) for key, values in request.config.items() if key in kernel.options}
    try:
        configs = worker.connect().commands.space(CaseKey(case.workload, case.params), kernel.name, pinned)
    except Fault as fault:
        raise UsageError(f"can't list the space of {kernel.name}: {fault.message}") from fault

    candidates = {candidate.key: candidate for candidate in configure(worker, case, kernel.name, configs)}
    for candidate in candidates.values():
        if candidate.refusal and candidate.refusal.status != "unsupported":
            raise UsageError(f"can't tell which configurations of {kernel.name} are legal: {candidate.refusal}")
    (default,) = configure(worker, case, kernel.name, [{}])
    if default.refusal and default.refusal.status != "unsupported":
        raise UsageError(f"can't tell the default configuration of {kernel.name}: {default.refusal}")
    return Space(task, list(candidates.values()), default)


def dry_run(request: Request, listener: Listener | None = None) -> Sequence[Space]:
    """Each case's space. Nothing runs, so the cases are the accelerator's even where it is missing."""
    listener = listener or Listener()
    with closing(open_pool(request, listener)) as pool:
        plan = plan_tuning(request, pool, listener, dry=True)
        return list(pool.map(partial(space_of, request=plan.request), plan.tasks))
