"""Open a run's journal: a new one, or under `--resume` the latest whose rows belong with this request's."""

import hashlib
import json
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from kernelmark.backend import find_ecosystem
from kernelmark.results.row import Row
from kernelmark.results.store import Journal, code_of_run, latest_run
from kernelmark.run.plan.run_plan import RunPlan
from kernelmark.run.record.listener import Listener
from kernelmark.run.record.rows import Stamp
from kernelmark.run.used_code import Code, digest_of_file, listed


class Side(Protocol):
    """The workers that load one copy of the kernel files. `ab` has two sides, and other commands one."""

    def code(self) -> list[Code]:
        """What each kernel file has imported and read so far."""

    def changed(self, earlier: list[Code]) -> list[str]:
        """The names in an earlier result of `code` that now stand for something else."""


def _commit() -> str | None:
    """The commit of the repository in the working directory, if there is one."""
    git = partial(subprocess.run, capture_output=True, text=True, errors="replace", check=True)
    try:
        commit = git(["git", "rev-parse", "--short=12", "HEAD"]).stdout.strip()
        # `git describe --dirty` would rewrite the index.
        changes = git(["git", "--no-optional-locks", "status", "--porcelain", "--untracked-files=no"]).stdout
        return f"{commit}-dirty" if changes else commit
    except (OSError, subprocess.CalledProcessError):
        return None


def _own_code(backend: str) -> list[str]:
    """Digests of Kernelmark and its shipped kernels, which change under one version number in a clone."""
    names = sorted({"kernelmark", *(name.partition(".")[0] for name in find_ecosystem(backend).kernels)})
    folders = [Path(spec.origin).parent for spec in map(find_spec, names) if spec and spec.origin]
    files = [file for folder in folders for file in sorted(folder.rglob("*")) if file.suffix in (".py", ".wgsl")]
    return [digest_of_file(str(file)) for file in files]


def _fingerprint(plan: RunPlan, command: Any) -> str:
    """A digest of all that must be the same for two runs' rows to belong together."""
    request, info, device = plan.request, plan.info, plan.info.device
    machine = [device.name, device.versions, device.driver, device.threads, info.timer, info.cache]
    facts = [
        [(task.case.workload, task.case.params, task.suite) for task in plan.tasks],
        [request.backend, request.kernels, request.config, request.baseline, request.processes, request.label],
        request.scheduler is None and machine,  # a cluster's first worker may be another each time
        [*request.sources.values(), _own_code(request.backend)],
        command,
    ]
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:8]


def _resume_note(journal: Journal, folder: Path | str, changed: Sequence[str]) -> str:
    if journal.rows:
        return f"Resuming {journal.run_id}, which has {len(journal.rows)} rows."
    if changed:
        return f"Since the last run in {folder}, {listed(changed)} changed; starting anew."
    return f"Nothing to resume in {folder} with these options, kernel files and versions; starting anew."


def _code_so_far(sides: Sequence[Side], stored: list[list[Code]] | None) -> list[list[Code]] | None:
    """By side, then by file. What only the finished cases of a resumed run used stays in the record."""
    found = [side.code() for side in sides]
    if stored:
        found = [[old | new for old, new in zip(*pair, strict=True)] for pair in zip(stored, found, strict=True)]
    return found if any(found) else None


@contextmanager
def recording(
    plan: RunPlan, listener: Listener, command: Any, agree: Callable[[Any], Any], sides: Sequence[Side]
) -> Iterator[tuple[Journal, Stamp]]:
    """`command` holds the command's name and its own options. `agree` gives every host the leader's value."""
    request, device = plan.request, plan.info.device
    folder = Path(request.out) if device.leader else None
    fingerprint = _fingerprint(plan, command)

    resumed = latest_run(folder, fingerprint) if folder and request.resume else None
    stored = code_of_run(folder, resumed) if folder and resumed else None
    if request.resume and device.hosts > 1:
        stored = agree(stored)
    changed = [name for side, code in zip(sides, stored or [], strict=False) for name in side.changed(code)]
    if changed:
        resumed, stored = None, None

    with closing(Journal(folder, fingerprint, resumed, partial(_code_so_far, sides, stored))) as journal:
        if device.hosts > 1:  # only the leader has the stored rows, and all must skip the same cases
            records = agree([row.record() for row in journal.rows])
            journal.rows = [Row.from_record(record) for record in records]
        if request.resume:
            listener.note(_resume_note(journal, request.out, changed))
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
