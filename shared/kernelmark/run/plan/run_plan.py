"""A request, settled against the device that will run it."""

from dataclasses import dataclass, replace

from kernelmark.backend import find_ecosystem
from kernelmark.errors import UsageError, beyond_memory
from kernelmark.run.plan.cases import Task, select
from kernelmark.run.plan.kernels import chosen_kernels, require_known_options, runnable_workloads
from kernelmark.run.protocol import WorkerInfo
from kernelmark.run.request import Request
from kernelmark.workloads import Case, workloads_of
from kernelmark.workloads.described import DescribedCase, case_class


@dataclass(frozen=True)
class RunPlan:
    request: Request
    info: WorkerInfo
    tasks: list[Task]


def too_large(case: Case, info: WorkerInfo) -> str | None:
    """Why a case can't be checked in the worker's memory, if it can't."""
    needed = case.footprint()
    return f"{beyond_memory(needed, info.host_memory)} (--max-memory)" if needed > info.host_memory else None


def known_workloads(request: Request, info: WorkerInfo) -> dict[str, type[Case]]:
    """The backend's, and those in the user's files."""
    own = {workload.name: case_class(workload, DescribedCase) for workload in info.workloads}
    return workloads_of(find_ecosystem(request.backend)) | own


def reject_early(request: Request) -> None:
    """Name a mistake in the choice of cases before a framework takes seconds to load."""
    ecosystem = find_ecosystem(request.backend)
    if (request.workloads or request.suite) and not request.load:  # a file may add workloads
        known = workloads_of(ecosystem)
        select(replace(request, case=None), known, known, [*ecosystem.suites, "quick"])


def make_plan(request: Request, info: WorkerInfo, dry: bool = False) -> RunPlan:
    """`dry` is for a request that won't run, and so needs neither the accelerator nor the memory."""
    ecosystem = find_ecosystem(request.backend)
    suites = ["quick"] if info.device.kind == "cpu" and not dry else ecosystem.suites
    tasks = select(request, known_workloads(request, info), runnable_workloads(request, info), suites)

    workloads = dict.fromkeys(task.case.workload for task in tasks)
    kernels = [kernel for workload in workloads for kernel in chosen_kernels(request, info.kernels, workload)]
    require_known_options(request, kernels)

    if not dry and all(too_large(task.case, info) for task in tasks):
        case = tasks[0].case
        raise UsageError(f"{case.workload} {case.name} {too_large(case, info)}")
    return RunPlan(request, info, tasks)
