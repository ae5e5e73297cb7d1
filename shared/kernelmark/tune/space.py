"""The kernel to tune, and its configurations for one case."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from kernelmark.errors import UsageError
from kernelmark.run.cases import Task
from kernelmark.run.entries import configure
from kernelmark.run.heat import Entry
from kernelmark.run.protocol import Fault
from kernelmark.run.request import Request
from kernelmark.run.session import Listener, Programme, open_site, resolve
from kernelmark.run.site import Site, call
from kernelmark.run.station import Station


@dataclass(frozen=True)
class Space:
    task: Task
    entries: list[Entry]  # an illegal one has a refusal
    default: Entry

    @property
    def legal(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.refusal]


def resolve_kernel(request: Request, site: Site, listener: Listener, dry: bool = False) -> Programme:
    """Like `resolve`, for exactly one kernel: the one named, or else the only one that has a space."""
    if len(request.kernels) > 1 or request.baseline or request.processes > 1:
        raise UsageError("tune takes one --kernel, and neither --baseline nor --processes")
    if not request.kernels:
        listed = call(site, lambda station: station.catalogue).kernels
        tunable = [k for k in listed if k.tunable and k.workload in (request.workloads or [k.workload])]
        names = sorted({k.name for k in [k for k in tunable if k.loaded] or tunable})
        if len(names) != 1:
            raise UsageError(f"name the kernel to tune with --kernel; those with a space: {', '.join(names) or 'none'}")
        request = replace(request, kernels=names)
    programme = resolve(request, site, listener, dry)
    tunable = [k for k in programme.catalogue.kernels if k.name == request.kernels[0] and (k.tunable or request.config)]
    tasks = [task for task in programme.tasks if task.case.workload in {k.workload for k in tunable}]
    if not tasks:
        raise UsageError(f"{request.kernels[0]} has nothing to tune; give it a space=, or values with --config")
    return replace(programme, tasks=tasks)


def space_of(station: Station, task: Task, request: Request) -> Space:
    case, (kernel,) = task.case, request.kernels
    (listing,) = (k for k in station.catalogue.kernels if (k.workload, k.name) == (case.workload, kernel))
    pinned = {key: list(values) for key, values in request.config.items() if key in listing.options}
    try:
        configs = station.process.ask("space", case.workload, case.params, kernel, pinned)
    except Fault as fault:
        raise UsageError(f"can't list the space of {kernel}: {fault.message}") from fault
    entries = {entry.key: entry for entry in configure(station, case, kernel, configs)}
    for entry in entries.values():
        if entry.refusal and entry.refusal.status != "unsupported":
            raise UsageError(f"can't tell which configurations of {kernel} are legal: {entry.refusal.message}")
    return Space(task, list(entries.values()), *configure(station, case, kernel, [{}]))


def dry_run(request: Request, listener: Listener | None = None) -> Sequence[Space]:
    """Each case's space. Nothing runs, so the cases are the accelerator's even where it is missing."""
    listener = listener or Listener()
    with closing(open_site(request, listener)) as site:
        programme = resolve_kernel(request, site, listener, dry=True)
        return list(site.map(lambda station, task: space_of(station, task, programme.request), programme.tasks))
