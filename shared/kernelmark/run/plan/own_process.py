"""Kernels run in a worker, which never sees those that the calling script has registered in its own process."""

import os
import sys
from collections.abc import Sequence

from kernelmark.backend import find_ecosystem
from kernelmark.errors import UsageError
from kernelmark.registry import KERNELS, Kernel
from kernelmark.run.protocol import KernelInfo
from kernelmark.run.request import Request


def refuse_kernels_left_behind(request: Request, offered: Sequence[KernelInfo]) -> None:
    """Or the run would pass with rows for the shipped kernels alone, or for another kernel of the same name."""
    files = {(kernel.workload, kernel.name): kernel.file for kernel in offered}
    for kernel in KERNELS.values():
        if not _is_asked_for(kernel, request):
            continue
        key = (kernel.workload, kernel.name)
        if key in files and (_is_shipped(kernel) or _is_loaded(kernel, files[key])):
            continue
        raise UsageError(
            f"{kernel.name} is registered in this process, but kernels run in a worker, which can't see it; "
            "put it in a file of its own, and name that in Request(load=[...])"
        )


def _is_asked_for(kernel: Kernel, request: Request) -> bool:
    named = not request.kernels or kernel.name in [*request.kernels, request.baseline]
    return kernel.backend == request.backend and named and kernel.workload in (request.workloads or [kernel.workload])


def _is_loaded(kernel: Kernel, file: str | None) -> bool:
    """Whether the worker's kernel of this name is this one. It may come from a module that `file` imports."""
    if file is None:
        return False
    if getattr(kernel.set_up, "__module__", None) != "__main__":
        return True
    script = getattr(sys.modules["__main__"], "__file__", None)
    return script is not None and os.path.realpath(script) == file


def _is_shipped(kernel: Kernel) -> bool:
    packages = {"kernelmark", *(module.partition(".")[0] for module in find_ecosystem(kernel.backend).kernels)}
    set_up = getattr(kernel.set_up, "func", kernel.set_up)  # it may be a partial
    return str(getattr(set_up, "__module__", "")).partition(".")[0] in packages
