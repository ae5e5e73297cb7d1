"""Which kernels run on a case, and with which configurations."""

from collections.abc import Sequence
from dataclasses import replace

from kernelmark.errors import UsageError, unknown
from kernelmark.registry import Config
from kernelmark.results import tuned
from kernelmark.run.cases import Task, combinations
from kernelmark.run.heat import Entry
from kernelmark.run.protocol import Fault
from kernelmark.run.request import Request
from kernelmark.run.station import Catalogue, Listing, Station
from kernelmark.workloads import Case


def runnable_workloads(request: Request, catalogue: Catalogue) -> set[str]:
    """The workloads of the kernels named, or else of those loaded, or else of all."""
    kernels = [k for k in catalogue.kernels if k.workload in request.workloads] or catalogue.kernels
    for name in [*request.kernels, *filter(None, [request.baseline])]:
        if name not in [k.name for k in kernels]:
            raise unknown("kernel", name, [k.name for k in kernels])
    named = [k for k in kernels if k.name in request.kernels] or kernels
    return {k.workload for k in [k for k in named if k.loaded] or named}


def chosen_kernels(request: Request, catalogue: Catalogue, workload: str) -> list[Listing]:
    """The kernels to run, the baseline first."""
    kernels = {k.name: k for k in catalogue.kernels if k.workload == workload}
    names = [name for name in request.kernels or kernels if name in kernels]
    if not kernels:
        raise UsageError(f"the {request.backend} backend has no kernel for {workload}; add your own with --load")
    if not names:
        raise UsageError(f"{workload} has no kernel named {' or '.join(request.kernels)}; it has {', '.join(kernels)}")
    first = [request.baseline] if request.baseline in kernels else [n for n in names if kernels[n].baseline]
    return [kernels[name] for name in dict.fromkeys([*first[-1:], *names])]


def require_known_options(request: Request, kernels: Sequence[Listing]) -> None:
    options = [option for kernel in kernels for option in kernel.options]
    for key in request.config:
        if key not in options:
            raise unknown("--config option", key, options)


def configure(station: Station, case: Case, kernel: str, chosen: list[Config]) -> list[Entry]:
    """Complete each configuration, and refuse those that are illegal."""
    try:
        found = station.process.ask("configure", case.workload, case.params, kernel, chosen)
    except Fault as fault:
        return [Entry(kernel, config, refusal=fault) for config in chosen]
    return [
        Entry(kernel, config, known_fault=known, refusal=Fault("unsupported", illegal) if illegal else None)
        for config, illegal, known in found
    ]


def entries_for(station: Station, task: Task) -> list[Entry]:
    request, catalogue, case = station.request, station.catalogue, task.case
    kernels = chosen_kernels(request, catalogue, case.workload)
    if reason := catalogue.too_large(case):
        return [Entry(kernel.name, refusal=Fault("oom", reason)) for kernel in kernels]
    entries: dict[str, Entry] = {}
    for kernel in kernels:
        pinned = {key: values for key, values in request.config.items() if key in kernel.options}
        found = saved_winner(station, case, kernel.name) if kernel.options and not pinned else []
        for entry in found or configure(station, case, kernel.name, list(combinations(pinned))):
            entries[entry.key] = replace(entry, origin="pinned") if pinned else entry
    return list(entries.values())


def saved_winner(station: Station, case: Case, kernel: str) -> list[Entry]:
    """The tuner's choice, unless the kernel has since changed so that it no longer fits."""
    name = tuned.name(station.request.backend, station.catalogue.device.name, kernel, case)
    saved = station.agree(station.winners.get(name))
    if saved is None:
        return []
    (entry,) = configure(station, case, kernel, [saved])
    return [] if entry.refusal or not saved.keys() <= entry.config.keys() else [replace(entry, origin="tuned")]
