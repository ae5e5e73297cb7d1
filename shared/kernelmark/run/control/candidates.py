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
from kernelmark.run.used_code import listed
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


def saved_winner(
    worker: Worker, winners: Winners, case: Case, kernel: KernelInfo, keep_stale: bool
) -> Candidate | None:
    """The tuner's choice, if there is one. Where it is stale, the default takes its place and says why."""
    winner = winners.find(worker.request.backend, worker.fetch_info().device.name, kernel.name, case)
    saved = worker.agree(winner and [winner.path.name, winner.config, winner.code])
    if saved is None:
        return None
    file_name, config, code = saved
    (candidate,) = configure(worker, case, kernel.name, [config])
    fits = config.keys() <= candidate.config.keys() and not candidate.refusal

    # Winners of shipped kernels, and those that 0.1.0 saved, have no record of their code.
    changed = worker.connect().commands.changed(kernel.file, code) if kernel.file and code else []
    if fits and not changed:
        return replace(candidate, origin="tuned")
    cause = f"{listed(changed)} changed since it was tuned" if changed else "the kernel no longer takes it"
    note = f"the saved winner {file_name} is stale: {cause}; tune again"
    if fits and keep_stale:
        return replace(candidate, origin="tuned", note=note)
    (default,) = configure(worker, case, kernel.name, [{}])
    return replace(default, origin="stale-winner", note=note)


def candidates_for(worker: Worker, winners: Winners, case: Case, keep_stale: bool = False) -> list[Candidate]:
    """What the request runs on a case, with the baseline first."""
    info = worker.fetch_info()
    kernels = chosen_kernels(worker.request, info.kernels, case.workload)
    if reason := too_large(case, info):
        return [Candidate(kernel.name, refusal=Fault("oom", reason)) for kernel in kernels]
    found = [
        candidate for kernel in kernels for candidate in _configurations(worker, winners, case, kernel, keep_stale)
    ]
    return list({candidate.key: candidate for candidate in found}.values())


def _configurations(
    worker: Worker, winners: Winners, case: Case, kernel: KernelInfo, keep_stale: bool
) -> list[Candidate]:
    """Those that the user pinned, or else the saved winner, or else the default."""
    pinned = {key: values for key, values in worker.request.config.items() if key in kernel.options}
    if pinned:
        candidates = configure(worker, case, kernel.name, list(combinations(pinned)))
        return [replace(candidate, origin="pinned") for candidate in candidates]
    if kernel.options and (winner := saved_winner(worker, winners, case, kernel, keep_stale)):
        return [winner]
    return configure(worker, case, kernel.name, [{}])
