"""`kernelmark ab`: the same kernels in two interpreters, environments or git revisions."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelmark.errors import UsageError
from kernelmark.measure.statistics import THRESHOLD
from kernelmark.results.row import Row
from kernelmark.run.control.ab_case import compare_case
from kernelmark.run.control.pool import LocalPool
from kernelmark.run.control.revision import Revision, checked_out
from kernelmark.run.control.starting import plan_run
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.run_plan import reject_early
from kernelmark.run.plan.two_sides import notes_on_options, notes_on_references, notes_on_workloads, pair_tasks
from kernelmark.run.plan.unchecked import unchecked_kernels
from kernelmark.run.protocol import UserFiles, WorkerInfo
from kernelmark.run.record.journal import recording
from kernelmark.run.record.listener import Listener
from kernelmark.run.request import Interpreter, Request


def _conditions(info: WorkerInfo) -> str:
    return f"{info.device.name} ({info.device.kind}, {info.timer} timer, {info.cache} cache)"


def _first_info(old: Supervisor) -> WorkerInfo:
    """The user has the working tree before their eyes, so an error from the revision must say where it is from."""
    try:
        return old.worker.fetch_info()
    except UsageError as error:
        if checkout := old.worker.interpreter.checkout:
            message = str(error).replace(f"{checkout.folder}/", "")
            raise UsageError(f"on the `before` side: {message}") from error
        raise


def _require_comparable(old: Supervisor, new: Supervisor) -> None:
    first = _first_info(old)
    if first.device.hosts > 1:
        raise UsageError("ab can't span several hosts; use `run --processes 5` on each build, and `compare`")
    if not first.device.shareable:
        old.close()
    second = new.worker.fetch_info()
    if not first.device.shareable:
        new.close()

    if _conditions(first) != _conditions(second):
        raise UsageError(f"the sides can't be compared: {_conditions(first)} before, {_conditions(second)} after")
    for name in old.worker.request.kernels:
        if name in {kernel.name for kernel in first.kernels} - {kernel.name for kernel in second.kernels}:
            raise UsageError(f"the kernel {name} exists before, but not after")


def _differ_in_packages(before: Interpreter, after: Interpreter) -> bool:
    return before.python != after.python or before.environment.get("PYTHONPATH") != after.environment.get("PYTHONPATH")


def _identity(side: Interpreter) -> list[Any]:
    """What must stay the same for a run to be resumed. A revision's copy lies in another folder each time."""
    revision = side.checkout and [side.checkout.commit, side.checkout.shared]
    return [side.python, side.environment, side.files and list(side.files.sources.values()), revision]


def ab(
    request: Request,
    before: Interpreter,
    after: Interpreter,
    threshold: float = THRESHOLD,
    listener: Listener | None = None,
    *,
    before_ref: str | None = None,
    share: Sequence[Path | str] = (),
) -> list[Row]:
    """Rows for both sides. Each `after` row holds its speed-up over its `before` row."""
    listener = listener or Listener()
    if request.scheduler:
        raise UsageError("ab runs both sides on one device, so it takes no --scheduler")
    if share and before_ref is None:
        raise UsageError("--share needs --before-ref")
    reject_early(request)
    own_packages = _differ_in_packages(before, after)
    if own_packages:
        # The working directory may be a checkout of the very package that differs, and must not hide both copies.
        files = UserFiles(request.sources, root=None)
        before, after = (replace(side, files=side.files or files) for side in (before, after))
    if before_ref is None:
        return _compare(request, before, after, threshold, listener)

    with checked_out(before_ref, share, own_packages) as revision:
        for note in revision.notes_on_files(request):
            listener.note(note)
        old_files = UserFiles(revision.sources(request), root=None if own_packages else ".")
        before = replace(before, files=old_files, checkout=revision.checkout)
        after = replace(after, checkout=revision.working_tree)
        try:
            return _compare(request, before, after, threshold, listener, revision)
        except UsageError:
            revision.require_own_code(before_failed=True)  # it may know the cause
            raise


def _compare(
    request: Request,
    before: Interpreter,
    after: Interpreter,
    threshold: float,
    listener: Listener,
    revision: Revision | None = None,
) -> list[Row]:
    # A winner is usually stale on one side alone, and the two must run the same configuration.
    old, new = (Supervisor(Worker(request, side), keeps_stale_winners=True) for side in (before, after))
    with closing(old), closing(new):
        _require_comparable(old, new)
        plan, old_info = plan_run(request, LocalPool(new), listener), old.worker.fetch_info()
        pairs = pair_tasks(plan, old_info)
        if revision:
            revision.require_own_code(before_failed=False)
            for note in notes_on_references(old.worker.files.sources, new.worker.files.sources):
                listener.note(note)
        for note in [*notes_on_workloads(old_info, plan.info), *notes_on_options(request, old_info, plan.info)]:
            listener.note(note)

        command = ["ab", _identity(before), _identity(after), old_info.device.versions, threshold]
        with recording(plan, listener, command, old.worker.agree, [old.worker, new.worker]) as (journal, stamp):
            finished = {(row.workload, row.case) for row in journal.rows}
            for done, pair in enumerate(pairs):
                if pair.task.key in finished:
                    continue
                listener.progress(done, len(pairs), " ".join(pair.task.key))
                rows = compare_case(old, new, pair, stamp, threshold, listener)
                if revision:
                    revision.require_own_code(any(row.failed for row in rows if row.stage == "before"))
                journal.add(rows)

    for problem in unchecked_kernels(request, plan.info.kernels, [row for row in journal.rows if row.stage == "after"]):
        listener.failure(problem)
    return journal.rows
