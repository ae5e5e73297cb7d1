"""Turn kernels into candidates. Only the worker has a kernel's code, so it completes each configuration."""

from dataclasses import replace

from kernelmark.registry import Config
from kernelmark.results.tuned import Winners
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.plan.cases import combinations
from kernelmark.run.plan.kernels import chosen_kernels
from kernelmark.run.plan.run_plan import too_large
from kernelmark.run.protocol import CaseKey, Fault, KernelInfo
from kernelmark.workloads import Case


def configure(worker: Worker, case: Case, kernel: str, chosen: list[Config]) -> list[Candidate]:
    """Complete each configuration, and refuse those that are illegal."""
    try:
        found = worker.connect().commands.configure(CaseKey(case.workload, case.params), kernel, chosen)
    except Fault as fault:
        return [Candidate(kernel, config, refusal=fault) for config in chosen]
    return [
        Candidate(kernel, config, known_fault=known_fault, refusal=Fault("unsupported", illegal) if illegal else None)
        for config, illegal, known_fault in found
    ]


def saved_winner(worker: Worker, winners: Winners, case: Case, kernel: str) -> Candidate | None:
    """The tuner's choice, unless the kernel has since changed so that it no longer fits."""
    winner = winners.find(worker.request.backend, worker.fetch_info().device.name, kernel, case)
    saved = worker.agree(winner and winner.config)
    if saved is None:
        return None
    (candidate,) = configure(worker, case, kernel, [saved])
    has_every_option = saved.keys() <= candidate.config.keys()
    return replace(candidate, origin="tuned") if has_every_option and not candidate.refusal else None


def candidates_for(worker: Worker, winners: Winners, case: Case) -> list[Candidate]:
    """What the request runs on a case, with the baseline first."""
    info = worker.fetch_info()
    kernels = chosen_kernels(worker.request, info.kernels, case.workload)
    if reason := too_large(case, info):
        return [Candidate(kernel.name, refusal=Fault("oom", reason)) for kernel in kernels]
    found = [candidate for kernel in kernels for candidate in _configurations(worker, winners, case, kernel)]
    return list({candidate.key: candidate for candidate in found}.values())


def _configurations(worker: Worker, winners: Winners, case: Case, kernel: KernelInfo) -> list[Candidate]:
    """Those that the user pinned, or else the saved winner, or else the default."""
    pinned = {key: values for key, values in worker.request.config.items() if key in kernel.options}
    if pinned:
        candidates = configure(worker, case, kernel.name, list(combinations(pinned)))
        return [replace(candidate, origin="pinned") for candidate in candidates]
    if kernel.options and (winner := saved_winner(worker, winners, case, kernel.name)):
        return [winner]
    return configure(worker, case, kernel.name, [{}])
