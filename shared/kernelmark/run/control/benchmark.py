"""`kernelmark run`: case → inputs → kernel → parity → samples → row → Parquet."""

from contextlib import closing
from functools import partial

from kernelmark.results.row import Row
from kernelmark.run.control.candidates import instead_of_borrowed
from kernelmark.run.control.pool import agree
from kernelmark.run.control.sequence import CHECK_ONLY, USUAL, Procedure
from kernelmark.run.control.starting import open_pool, plan_run
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.plan.cases import Task
from kernelmark.run.plan.unchecked import unchecked_kernels
from kernelmark.run.record.journal import recording
from kernelmark.run.record.listener import Listener
from kernelmark.run.record.outcome import Outcome
from kernelmark.run.record.rows import Stamp
from kernelmark.run.record.speedups import against_first
from kernelmark.run.request import Request


def run_case(supervisor: Supervisor, task: Task, stamp: Stamp, timed_by: Procedure = USUAL) -> list[Row]:
    worker = supervisor.worker
    candidates = supervisor.candidates(task.case, borrow=task.timed)
    procedure, processes = CHECK_ONLY, 1
    if task.timed and worker.fetch_info().device.timed and worker.timer_is_sound():
        procedure, processes = timed_by, worker.request.processes
        worker.measure_peaks()

    by_process: list[list[Outcome]] = []
    while len(by_process) < processes:
        if processes > 1:
            worker.close_if_used()
        by_process.append(supervisor.measure(task.case, candidates, procedure))
        for slot, (candidate, outcome) in enumerate(zip(candidates, by_process[-1], strict=True)):
            if candidate.origin == "borrowed" and outcome.fault:
                candidates[slot] = instead_of_borrowed(worker, task.case, candidate, outcome.fault)
                by_process = []  # all start again, so that their rounds stay paired

    rows = [
        supervisor.row(stamp, task, candidate, [outcomes[slot] for outcomes in by_process])
        for slot, candidate in enumerate(candidates)
    ]
    return against_first(rows)


def benchmark(request: Request, listener: Listener | None = None) -> list[Row]:
    """Check and time kernels, store the rows, and return them. Raises `UsageError` for a request that can't run."""
    listener = listener or Listener()
    with closing(open_pool(request, listener)) as pool:
        plan = plan_run(request, pool, listener)
        with recording(plan, listener, "run", partial(agree, pool), [pool]) as (journal, stamp):
            finished = {(row.workload, row.case) for row in journal.rows}
            waiting = {task.key: task for task in plan.tasks if task.key not in finished}
            results = pool.map(partial(run_case, stamp=stamp), list(waiting.values()))
            while waiting:
                total, upcoming = len(plan.tasks), next(iter(waiting))
                listener.progress(total - len(waiting), total, " ".join(upcoming))
                rows = next(results)
                journal.add(rows)
                del waiting[rows[0].workload, rows[0].case]

    for problem in unchecked_kernels(request, plan.info.kernels, journal.rows):
        listener.failure(problem)

    # A cluster finishes cases in any order.
    places = {task.key: place for place, task in enumerate(plan.tasks)}
    return sorted(journal.rows, key=lambda row: places[row.workload, row.case])


def default_cases_left_out(request: Request, rows: list[Row]) -> list[str]:
    """The cases that nothing ran on for want of memory. A user's own sweep may well go past it, so that has none."""
    if request.suite or request.set:
        return []
    ran = {(row.workload, row.case) for row in rows if row.status in ("ok", "checked")}
    too_large = dict.fromkeys((row.workload, row.case) for row in rows if row.status == "oom")
    return [" ".join(case) for case in too_large if case not in ran]
