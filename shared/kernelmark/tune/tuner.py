"""`kernelmark tune`: search a kernel's legal configurations, then verify a winner against the default."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from pathlib import Path
from time import monotonic

from kernelmark.errors import OutputError, UsageError
from kernelmark.registry import Config
from kernelmark.results.row import Row
from kernelmark.results.store import Journal
from kernelmark.results.text import kernel_label
from kernelmark.results.tuned import Winners
from kernelmark.run.control.pool import Pool, agree, run_once
from kernelmark.run.control.starting import open_pool
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.plan.cases import Task
from kernelmark.run.plan.kernels import chosen_kernels
from kernelmark.run.plan.run_plan import RunPlan, too_large
from kernelmark.run.protocol import Fault
from kernelmark.run.record.journal import recording
from kernelmark.run.record.listener import Listener
from kernelmark.run.request import Request
from kernelmark.run.used_code import MADE, Code
from kernelmark.tune.export import Selection, require_writable, write
from kernelmark.tune.memory import Memory
from kernelmark.tune.space import Space, plan_tuning, space_of
from kernelmark.tune.survey import Survey
from kernelmark.tune.sweep import MOST_TRIALS, Effort, Sweep


@dataclass(frozen=True)
class Tuning:
    rows: list[Row]  # every trial and finalist
    selection: Selection | None = None  # what was exported

    @property
    def winners(self) -> list[Row]:
        return [row for row in self.rows if "winner" in row.flags]

    @property
    def best_single(self) -> Config | None:
        """Known only after an export, which times each case's winner on the other cases."""
        return self.selection.best_single if self.selection else None


class NotSaved(OutputError):
    """The tuning is complete, and its rows are stored. Only a winner's file, or the export, is missing."""

    def __init__(self, error: OSError, tuning: Tuning) -> None:
        super().__init__(
            f"can't save {error.filename or 'a file'}: {error.strerror}; the final is stored, and --resume tries again"
        )
        self.tuning = tuning


def _space(plan: RunPlan, pool: Pool, task: Task) -> Space:
    """A case's space. If nothing in it is legal, its default has a refusal that says why."""
    space = run_once(pool, partial(space_of, task=task, request=plan.request))
    if reason := too_large(task.case, plan.info):
        return replace(space, candidates=[], default=replace(space.default, refusal=Fault("oom", reason)))
    if not space.legal and not space.default.refusal:
        raise UsageError(f"no configuration is legal for {task.case.name}; --dry-run says why")
    return space


def _require_sound_timer(supervisor: Supervisor) -> None:
    if not supervisor.worker.timer_is_sound():
        raise UsageError(f"nothing can be tuned: {supervisor.worker.timer_problem}")


def _code(plan: RunPlan, journal: Journal, task: Task) -> Code | None:
    """What the kernel has imported and read, if it is the user's own."""
    (kernel,) = chosen_kernels(plan.request, plan.info.kernels, task.case.workload)
    if kernel.file is None:
        return None
    (by_file,) = journal.code()
    code = by_file[list(plan.request.sources).index(kernel.file)]
    return {name: digest for name, digest in code.items() if digest != MADE}


def _conclude(sweep: Sweep, winners: Winners) -> None:
    """Say what a case's stored rows show, and only then save its winner."""
    task, listener = sweep.space.task, sweep.listener
    finals = [row for row in sweep.journal.rows if (row.workload, row.case) == task.key and row.stage == "final"]
    for row in [*sweep.trials.values(), *finals]:
        if "default" in row.flags and row.failed:
            label = kernel_label(row.kernel, row.config)
            listener.failure(f"The default, {label}, fails on {row.case}: {row.status}: {row.message}")

    winner = next((row for row in finals if "winner" in row.flags), None)
    if winner and sweep.plan.info.device.leader:
        listener.note(f"Winner on {winner.case}: {kernel_label(winner.kernel, winner.config)}")
        code, others = _code(sweep.plan, sweep.journal, task), sweep.runners_up(finals)
        path = winners.save(winner.backend, winner.device, winner.kernel, task.case, winner.config, code, others)
        listener.note(f"Saved for later runs: {path}")


def tune(
    request: Request,
    budget: int | None = None,
    time_limit: float | None = None,
    listener: Listener | None = None,
    *,
    exhaustive: bool = False,
    export: Path | str | None = None,
) -> Tuning:
    """Find each case's winner, and save it for later runs. The options are those of `kernelmark tune`.

    Raises `UsageError` for a request that can't run.
    """
    if not isinstance(request, Request):
        raise TypeError(f"tune takes a kernelmark.Request, not {type(request).__name__}")
    listener = listener or Listener()
    effort = Effort(budget, exhaustive)
    if time_limit is not None and not time_limit > 0:
        raise UsageError(f"--time-limit must be above 0, not {time_limit}")
    if export is not None:
        require_writable(Path(export))
    deadline = monotonic() + (time_limit or inf)
    winners = Winners()

    with closing(open_pool(request, listener)) as pool:
        plan = plan_tuning(request, pool, listener)
        device = plan.info.device
        if not device.timed:
            raise UsageError(f"kernels are only checked on {device.name}; --device cpu times and tunes them there")
        pool.keep_to(device.name)
        run_once(pool, _require_sound_timer)
        workloads = sorted({task.case.workload for task in plan.tasks})
        if export is not None and len(workloads) > 1:
            raise UsageError(f"--export takes one workload; name one of {', '.join(workloads)}")
        memory = Memory(Path(request.out), request.backend, plan.request.kernels[0], device.name)

        command = ["tune", None if exhaustive else budget or MOST_TRIALS, device.name]
        with recording(plan, listener, command, partial(agree, pool), [pool]) as (journal, stamp):
            decided = {(row.workload, row.case) for row in journal.rows if row.stage == "final"}
            waiting = sum(task.key not in decided for task in plan.tasks)
            unsaved: list[OSError] = []
            for task in plan.tasks:
                sweep = Sweep(plan, pool, _space(plan, pool, task), journal, stamp, listener, memory)
                if task.key not in decided:
                    sweep.run(effort, share_s=(deadline - monotonic()) / waiting)
                    waiting -= 1
                # A resumed run does this for its finished cases too, since it may have stopped just before it.
                try:
                    _conclude(sweep, winners)
                except OSError as error:
                    unsaved.append(error)

            selection = None
            if export is not None and Tuning(journal.rows).winners:
                selection = Survey(pool, plan.tasks, journal, stamp, listener).select()

    if export is not None and selection is None:
        listener.note(f"No configuration passed, so {export} was not written.")
    elif export is not None and selection and device.leader:
        try:
            write(selection, Path(export))
            listener.note(f"Exported: {export}")
        except OSError as error:
            unsaved.append(error)
    tuning = Tuning(journal.rows, selection)
    if unsaved:
        raise NotSaved(unsaved[0], tuning)
    return tuning
