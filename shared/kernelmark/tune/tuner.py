"""`kernelmark tune`: search a kernel's legal configurations, then verify a winner against the default."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from math import inf
from time import monotonic

from kernelmark.errors import UsageError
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
from kernelmark.tune.space import Space, plan_tuning, space_of
from kernelmark.tune.sweep import Sweep
from kernelmark.tune.trials import final

BUDGET = 150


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


def tune(
    request: Request, budget: int | None = BUDGET, time_limit: float | None = None, listener: Listener | None = None
) -> list[Row]:
    """Every trial and finalist as a row. Each case's winner has the flag `winner`, and is saved for later runs.

    `budget` is the trials for each case, or None to try all. The search stops at `time_limit` seconds.
    """
    listener = listener or Listener()
    for name, value in (("budget", budget), ("time-limit", time_limit)):
        if value is not None and not value > 0:
            raise UsageError(f"--{name} must be above 0, not {value}")
    deadline = monotonic() + (time_limit or inf)
    winners = Winners()

    with closing(open_pool(request, listener)) as pool:
        plan = plan_tuning(request, pool, listener)
        device = plan.info.device
        if not device.timed:
            raise UsageError(f"kernels are only checked on {device.name}; --device cpu times and tunes them there")
        pool.keep_to(device.name)
        run_once(pool, _require_sound_timer)

        with recording(plan, listener, ["tune", budget, device.name], partial(agree, pool), [pool]) as (journal, stamp):
            decided = {(row.workload, row.case) for row in journal.rows if row.stage == "final"}
            waiting = [task for task in plan.tasks if task.key not in decided]
            for place, task in enumerate(waiting):
                space = _space(plan, pool, task)
                if not space.legal:  # one row says why there was nothing to try
                    journal.add(run_once(pool, partial(final, candidates=[space.default], task=task, stamp=stamp)))
                    continue

                sweep = Sweep(plan, pool, space, journal, stamp, listener)
                share_s = (deadline - monotonic()) / (len(waiting) - place)
                sweep.explore(budget, monotonic() + share_s)
                rows = sweep.decide()
                for row in rows:
                    if "winner" in row.flags and device.leader:
                        path = winners.save(
                            row.backend, row.device, row.kernel, task.case, row.config, _code(plan, journal, task)
                        )
                        listener.note(f"Saved {kernel_label(row.kernel, row.config)} for later runs: {path}")
                journal.add(rows)
    return journal.rows
