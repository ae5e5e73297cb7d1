"""What `run`, `ab` and `tune` share: settle the device and the cases, then keep the rows."""

import hashlib
import json
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelmark.backend import find_ecosystem
from kernelmark.errors import UsageError
from kernelmark.results.row import Row
from kernelmark.results.store import Journal
from kernelmark.run.cases import Task, select
from kernelmark.run.entries import chosen_kernels, require_known_options, runnable_workloads
from kernelmark.run.request import Request
from kernelmark.run.rows import Stamp
from kernelmark.run.site import Local, Site, call
from kernelmark.run.station import Catalogue
from kernelmark.workloads import workloads_of


class Listener:
    """Hears how a run is going. This one says nothing."""

    def note(self, text: str) -> None: ...

    def progress(self, done: int, total: int, doing: str) -> None: ...


@dataclass(frozen=True)
class Programme:
    """A request, resolved against a device."""

    request: Request
    site: Site
    catalogue: Catalogue
    tasks: list[Task]


def open_site(request: Request, listener: Listener) -> Site:
    if request.scheduler is None:
        return Local(request)
    from kernelmark.run.cluster import Cluster

    return Cluster(request, listener.note)


def resolve(request: Request, site: Site, listener: Listener, dry: bool = False) -> Programme:
    """`dry` is for a request that won't run, and so needs neither the accelerator nor the memory."""
    ecosystem = find_ecosystem(request.backend)
    known = workloads_of(ecosystem)
    if request.workloads or request.suite:  # name a mistake before a framework takes seconds to load
        select(replace(request, case=None), known, known, [*ecosystem.suites, "quick"])
    catalogue = call(site, lambda station: station.catalogue)
    device = catalogue.device
    suites = ["quick"] if device.kind == "cpu" and not dry else ecosystem.suites
    tasks = select(request, known, runnable_workloads(request, catalogue), suites)
    workloads = dict.fromkeys(task.case.workload for task in tasks)
    require_known_options(request, [k for name in workloads for k in chosen_kernels(request, catalogue, name)])
    if not dry and all(catalogue.too_large(task.case) for task in tasks):
        case = tasks[0].case
        raise UsageError(f"{case.workload} {case.name} {catalogue.too_large(case)}")
    if device.notice:
        listener.note(device.notice)
    return Programme(request, site, catalogue, tasks)


def _commit() -> str | None:
    """Of the repository in the working directory, if there is one."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def _fingerprint(programme: Programme, extra: Any) -> str:
    """All that must be the same for two runs' rows to belong together."""
    request, catalogue = programme.request, programme.catalogue
    device = catalogue.device
    facts = [
        [(task.case.workload, task.case.params, task.suite) for task in programme.tasks],
        [request.backend, request.kernels, request.config, request.baseline, request.processes, request.label],
        request.scheduler is None
        and [device.name, device.versions, device.driver, device.threads, catalogue.timer, catalogue.cache],
        [*request.sources.values(), catalogue.neighbours],
        extra,
    ]
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:8]


@contextmanager
def recording(programme: Programme, listener: Listener, kind: Any) -> Iterator[tuple[Journal, Stamp]]:
    """Open the run's journal: a new one, or under `--resume` the latest of the same request and `kind`."""
    request, device = programme.request, programme.catalogue.device
    folder = Path(request.out) if device.leader else None
    with closing(Journal(folder, _fingerprint(programme, kind), request.resume)) as journal:
        if device.hosts > 1:
            records = [row.record() for row in journal.rows]
            journal.rows = [Row.from_record(r) for r in call(programme.site, lambda station: station.agree(records))]
        if request.resume:
            listener.note(
                f"Resuming {journal.run_id}, which has {len(journal.rows)} rows."
                if journal.rows
                else f"Nothing to resume in {request.out} with these options, kernel files and versions; starting anew."
            )
        yield (journal, Stamp(run_id=journal.run_id, started=journal.started, label=request.label, commit=_commit()))
        journal.finish()
    if journal.path and journal.rows:
        listener.note(f"Results: {journal.path}")
