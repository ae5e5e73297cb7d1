"""Kernels run in a worker, which never sees those that the calling script has registered in its own process."""

import os
import sys
from collections.abc import Sequence

from kernelmark import registry
from kernelmark.errors import UsageError
from kernelmark.registry import Kernel
from kernelmark.run.protocol import KernelInfo
from kernelmark.run.request import Request


def refuse_kernels_left_behind(request: Request, offered: Sequence[KernelInfo]) -> None:
    """Or the run would pass with rows for the shipped kernels alone, or for another kernel of the same name."""
    files = {(kernel.workload, kernel.name): kernel.file for kernel in offered}
    for kernel in registry.KERNELS.values():
        if not _is_asked_for(kernel, request):
            continue
        key = (kernel.workload, kernel.name)
        if key in files and _may_be_the_same(kernel, files[key]):
            continue
        raise UsageError(
            f"{kernel.name} is registered in this process, but kernels run in a worker, which can't see it; "
            "put it in a file of its own, and name that in Request(load=[...])"
        )


def _is_asked_for(kernel: Kernel, request: Request) -> bool:
    named = not request.kernels or kernel.name in [*request.kernels, request.baseline]
    return kernel.backend == request.backend and named and kernel.workload in (request.workloads or [kernel.workload])


def _may_be_the_same(kernel: Kernel, file: str | None) -> bool:
    """The worker has a kernel of this name, from `file`. It may import any module that we do, but not our script."""
    if getattr(kernel.set_up, "__module__", None) != "__main__":
        return True
    script = getattr(sys.modules["__main__"], "__file__", None)
    return script is not None and os.path.realpath(script) == file
