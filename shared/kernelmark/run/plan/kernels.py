"""Which of a worker's kernels a request asks for."""

from collections.abc import Sequence

from kernelmark.errors import UsageError, unknown
from kernelmark.run.protocol import KernelInfo, WorkerInfo
from kernelmark.run.request import Request


def runnable_workloads(request: Request, info: WorkerInfo) -> set[str]:
    """Of the workloads of the kernels named: those with a loaded kernel, or else the user's own, or else all."""
    kernels, own = info.kernels, {workload.name for workload in info.workloads}
    relevant = [kernel for kernel in kernels if kernel.workload in request.workloads] or kernels
    names = [kernel.name for kernel in relevant]
    for name in filter(None, [*request.kernels, request.baseline]):
        if name not in names:
            raise unknown("kernel", name, names)
    named = [kernel for kernel in relevant if kernel.name in request.kernels] or relevant
    loaded = [kernel for kernel in named if kernel.loaded]
    on_own_workloads = [kernel for kernel in named if kernel.workload in own]
    return {kernel.workload for kernel in loaded or on_own_workloads or named}


def chosen_kernels(request: Request, kernels: Sequence[KernelInfo], workload: str) -> list[KernelInfo]:
    """The kernels to run on a workload, with the baseline first."""
    offered = {kernel.name: kernel for kernel in kernels if kernel.workload == workload}
    if not offered:
        raise UsageError(f"the {request.backend} backend has no kernel for {workload}; add your own with --load")
    names = [name for name in request.kernels or offered if name in offered]
    if not names:
        raise UsageError(f"{workload} has no kernel named {' or '.join(request.kernels)}; it has {', '.join(offered)}")

    baselines = [name for name in names if offered[name].baseline]
    if request.baseline in offered:
        names.insert(0, request.baseline)
    elif baselines:
        names.insert(0, baselines[-1])  # the user's own is registered last
    return [offered[name] for name in dict.fromkeys(names)]


def require_known_options(request: Request, kernels: Sequence[KernelInfo]) -> None:
    options = [option for kernel in kernels for option in kernel.options]
    for key in request.config:
        if key not in options:
            raise unknown("--config option", key, options)
