"""A run must not pass by checking nothing of a kernel that the user asked for."""

from collections.abc import Sequence

from kernelmark.results.row import Row
from kernelmark.run.protocol import KernelInfo
from kernelmark.run.request import Request


def unchecked_kernels(request: Request, kernels: Sequence[KernelInfo], rows: Sequence[Row]) -> list[str]:
    """A sentence for each kernel that was named or loaded, and that declined every case or had none."""
    by_kernel: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        by_kernel.setdefault((row.workload, row.kernel), []).append(row)

    problems = []
    for label, group in _asked_for(request, kernels, set(by_kernel)).items():
        own = [row for kernel in group for row in by_kernel.get((kernel.workload, kernel.name), [])]
        if not own:
            workloads = " or ".join(dict.fromkeys(kernel.workload for kernel in group))
            problems.append(f"Nothing of {label} was checked: the run has no case of {workloads}.")
        elif all(row.status in ("unsupported", "oom") for row in own):
            problems.append(f"Nothing of {label} was checked: {own[0].status}: {own[0].message}")
    return problems


def _asked_for(
    request: Request, kernels: Sequence[KernelInfo], with_rows: set[tuple[str, str]]
) -> dict[str, list[KernelInfo]]:
    """Groups of kernels, by their name in a message. Something in each group must be checked."""
    # One name may stand for a kernel of each workload, and the user needn't want them all.
    names = filter(None, [*request.kernels, request.baseline])
    groups = {name: [kernel for kernel in kernels if kernel.name == name] for name in names}

    # A file may also hold kernels of workloads that this run leaves out, so long as it has something in the run.
    files_in_run = {kernel.file for kernel in kernels if (kernel.workload, kernel.name) in with_rows}
    for kernel in kernels:
        has_rows = (kernel.workload, kernel.name) in with_rows
        file_is_left_out = not request.kernels and kernel.file not in files_in_run
        has_own_group = groups.get(kernel.name) == [kernel]
        if kernel.loaded and (has_rows or file_is_left_out) and not has_own_group:
            groups[f"{kernel.name} on {kernel.workload}"] = [kernel]
    return groups
