"""The cases of `ab`, whose two sides may offer different kernels, workloads and sizes."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from kernelmark.backend import find_ecosystem
from kernelmark.errors import UsageError
from kernelmark.run.plan.cases import Task, select
from kernelmark.run.plan.kernels import runnable_workloads
from kernelmark.run.plan.run_plan import RunPlan, known_workloads
from kernelmark.run.protocol import KernelInfo, WorkerInfo
from kernelmark.run.request import Request
from kernelmark.workloads.described import DescribedCase


@dataclass(frozen=True)
class TaskPair:
    """One case, as each side that has it knows it."""

    before: Task | None
    after: Task | None

    @property
    def task(self) -> Task:
        task = self.after or self.before
        assert task
        return task


def _asked_for(request: Request, info: WorkerInfo) -> list[KernelInfo]:
    return [kernel for kernel in info.kernels if not request.kernels or kernel.name in request.kernels]


def _tasks_on(request: Request, side: WorkerInfo) -> list[Task]:
    """The cases that the request makes on one side, once all that is unknown there is left out of it."""
    known, kernels = known_workloads(request, side), {kernel.name for kernel in side.kernels}
    narrowed = replace(request, kernels=[name for name in request.kernels if name in kernels], baseline=None)
    suites = ["quick"] if side.device.kind == "cpu" else find_ecosystem(request.backend).suites
    workloads = [name for name in request.workloads if name in known]
    if request.workloads and not workloads:
        return []
    narrowed = replace(narrowed, workloads=workloads)
    try:
        runnable = runnable_workloads(narrowed, side)
        parameters = {field.name for name in workloads or runnable for field in known[name].parameters()}
        values = {key: values for key, values in request.set.items() if key in parameters}
        return select(replace(narrowed, set=values), known, runnable, suites)
    except UsageError:  # it makes none, as when its suite or its --case is only on the other side
        return []


def _unplanned_new_tasks(plan: RunPlan, old: WorkerInfo) -> list[Task]:
    """A plan leaves out a workload that has only its reference, if others have kernels. A new one is checked anyway."""
    request, info = plan.request, plan.info
    if request.workloads or request.kernels:
        return []
    left_out = {workload.name for workload in info.workloads} & {kernel.workload for kernel in info.kernels}
    left_out -= {workload.name for workload in old.workloads} | {task.case.workload for task in plan.tasks}
    return _tasks_on(replace(request, workloads=sorted(left_out)), info) if left_out else []


def pair_tasks(plan: RunPlan, old: WorkerInfo) -> list[TaskPair]:
    """`plan` is that of the `after` side. Its cases come first, and then those that are gone."""
    request = plan.request
    old_kernels = _asked_for(request, old)
    offered_before = {kernel.workload for kernel in old_kernels}
    users_before = {kernel.workload for kernel in old_kernels if kernel.loaded} | {own.name for own in old.workloads}
    old_tasks = {task.key: task for task in _tasks_on(request, old) if task.case.workload in offered_before}

    pairs = []
    for task in [*plan.tasks, *_unplanned_new_tasks(plan, old)]:
        before = old_tasks.pop(task.key, None)
        if before is None and not isinstance(task.case, DescribedCase) and task.case.workload in offered_before:
            before = task  # Kernelmark's own workloads are the same on both sides
        # Both sides run with the values of the `after` side, so a default that has changed makes no difference.
        if before and (unshared := before.case.params.keys() ^ task.case.params.keys()):
            raise UsageError(f"{task.case.workload} can't be compared: only one side has the parameter {min(unshared)}")
        pairs.append(TaskPair(before, task))
    return pairs + [TaskPair(task, None) for task in old_tasks.values() if task.case.workload in users_before]


def notes_on_workloads(old: WorkerInfo, new: WorkerInfo) -> Iterator[str]:
    """A workload with no kernel but its reference may have no rows to name it."""
    before, after = ({workload.name for workload in info.workloads} for info in (old, new))
    yield from (f"The workload {name} is new." for name in sorted(after - before))
    yield from (f"The workload {name} is gone." for name in sorted(before - after))


def notes_on_options(request: Request, old: WorkerInfo, new: WorkerInfo) -> Iterator[str]:
    old_options = {(kernel.workload, kernel.name): kernel.options for kernel in old.kernels}
    for kernel in _asked_for(request, new):
        for option in request.config:
            if option in kernel.options and option not in old_options.get((kernel.workload, kernel.name), [option]):
                yield f"Before the change, {kernel.name} has no option {option}, so it runs there without it."


def _declarations(sources: Mapping[str, str]) -> dict[str, str]:
    """Each declared workload's reference and inputs, without its sizes, its comments or its layout."""
    found = {}
    for node in (node for source in sources.values() for node in ast.walk(ast.parse(source))):
        if not isinstance(node, ast.FunctionDef):
            continue
        for call in node.decorator_list:
            if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "workload":
                inputs = [word.value for word in call.keywords if word.arg == "inputs"]
                found[node.name] = "\n".join(map(ast.unparse, [*inputs, node.args, *node.body]))
    return found


def notes_on_references(old_sources: Mapping[str, str], new_sources: Mapping[str, str]) -> Iterator[str]:
    old, new = _declarations(old_sources), _declarations(new_sources)
    for name in new:
        if name in old and old[name] != new[name]:
            yield (
                f"The reference or the inputs of {name} changed. "
                "Each side is checked against its own, so the two may not do the same work."
            )
