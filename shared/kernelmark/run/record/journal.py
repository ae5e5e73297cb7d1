"""Open a run's journal: a new one, or under `--resume` the latest whose rows belong with this request's."""

import hashlib
import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from kernelmark.results.row import Row
from kernelmark.results.store import Journal
from kernelmark.run.plan.run_plan import RunPlan
from kernelmark.run.record.listener import Listener
from kernelmark.run.record.rows import Stamp


def _commit() -> str | None:
    """The commit of the repository in the working directory, if there is one."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def _fingerprint(plan: RunPlan, command: Any) -> str:
    """A digest of all that must be the same for two runs' rows to belong together."""
    request, info, device = plan.request, plan.info, plan.info.device
    machine = [device.name, device.versions, device.driver, device.threads, info.timer, info.cache]
    facts = [
        [(task.case.workload, task.case.params, task.suite) for task in plan.tasks],
        [request.backend, request.kernels, request.config, request.baseline, request.processes, request.label],
        request.scheduler is None and machine,  # a cluster's first worker may be another each time
        [*request.sources.values(), info.neighbours],
        command,
    ]
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:8]


def _resume_note(journal: Journal, folder: Path | str) -> str:
    if journal.rows:
        return f"Resuming {journal.run_id}, which has {len(journal.rows)} rows."
    return f"Nothing to resume in {folder} with these options, kernel files and versions; starting anew."


@contextmanager
def recording(
    plan: RunPlan, listener: Listener, command: Any, agree: Callable[[Any], Any]
) -> Iterator[tuple[Journal, Stamp]]:
    """`command` holds the command's name and its own options. `agree` gives every host the leader's value."""
    request, device = plan.request, plan.info.device
    folder = Path(request.out) if device.leader else None
    with closing(Journal(folder, _fingerprint(plan, command), request.resume)) as journal:
        if device.hosts > 1:  # only the leader has the stored rows, and all must skip the same cases
            records = agree([row.record() for row in journal.rows])
            journal.rows = [Row.from_record(record) for record in records]
        if request.resume:
            listener.note(_resume_note(journal, request.out))
        stamp = Stamp(
            run_id=journal.run_id,
            started=journal.started,
            label=request.label,
            commit=_commit(),
            backend=request.backend,
        )
        yield journal, stamp
        journal.finish()
    if journal.path and journal.rows:
        listener.note(f"Results: {journal.path}")
