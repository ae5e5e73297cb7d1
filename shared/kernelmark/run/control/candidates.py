"""Turn kernels into candidates. Only the worker has a kernel's code, so it completes each configuration."""

from contextlib import suppress
from dataclasses import replace

from kernelmark.registry import Config
from kernelmark.results.text import assignments
from kernelmark.results.tuned import Winners
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.plan.cases import combinations
from kernelmark.run.plan.kernels import chosen_kernels
from kernelmark.run.plan.run_plan import too_large
from kernelmark.run.protocol import CaseKey, Fault, KernelInfo
from kernelmark.run.used_code import Code, listed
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


def _fits(saved: Config, candidate: Candidate) -> bool:
    return saved.keys() <= candidate.config.keys() and not candidate.refusal


def _changed(worker: Worker, kernel: KernelInfo, code: Code) -> list[str]:
    """Winners of shipped kernels, and those that 0.1.0 saved, have no record of their code."""
    return worker.connect().commands.changed(kernel.file, code) if kernel.file and code else []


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
    fits, changed = _fits(config, candidate), _changed(worker, kernel, code)
    if fits and not changed:
        return replace(candidate, origin="tuned")
    cause = f"{listed(changed)} changed since it was tuned" if changed else "the kernel no longer takes it"
    note = f"the saved winner {file_name} is stale: {cause}; tune again"
    if fits and keep_stale:
        return replace(candidate, origin="tuned", note=note)
    (default,) = configure(worker, case, kernel.name, [{}])
    return replace(default, origin="stale-winner", note=note)


def _borrowed(worker: Worker, winners: Winners, case: Case, kernel: KernelInfo) -> Candidate | None:
    """The nearest tuned shape's fastest configuration, among those that the kernel allows on this one."""
    nearby = winners.nearby(worker.request.backend, worker.fetch_info().device.name, kernel.name, case)
    lenders = [(lender.name, [winner.config, *winner.runners_up], winner.code) for lender, winner in nearby]
    for lender, configs, code in worker.agree(lenders):
        if _changed(worker, kernel, code):
            continue
        for config, candidate in zip(configs, configure(worker, case, kernel.name, configs), strict=True):
            if _fits(config, candidate) and _in_space(worker, case, candidate):
                note = f"{assignments(candidate.config)} was tuned for {lender}"
                return replace(candidate, origin="borrowed", note=note)
    return None


def _in_space(worker: Worker, case: Case, candidate: Candidate) -> bool:
    with suppress(Fault):  # an axis of the space raised an error, which only `tune` need complain of
        return worker.connect().commands.offers(CaseKey(case.workload, case.params), candidate.kernel, candidate.config)
    return False


def instead_of_borrowed(worker: Worker, case: Case, borrowed: Candidate, fault: Fault) -> Candidate:
    """The default. Nobody chose the borrowed configuration for this case, so its failure is a remark, and no result."""
    (default,) = configure(worker, case, borrowed.kernel, [{}])
    return replace(default, note=f"the default ran. {borrowed.note}, but is {fault.status} here: {fault.message}")


def candidates_for(
    worker: Worker, winners: Winners, case: Case, keep_stale: bool = False, borrow: bool = False
) -> list[Candidate]:
    """What the request runs on a case, with the baseline first."""
    info = worker.fetch_info()
    kernels = chosen_kernels(worker.request, info.kernels, case.workload)
    if reason := too_large(case, info):
        return [Candidate(kernel.name, refusal=Fault("oom", reason)) for kernel in kernels]
    found = [
        candidate
        for kernel in kernels
        for candidate in _configurations(worker, winners, case, kernel, keep_stale, borrow)
    ]
    return list({candidate.key: candidate for candidate in found}.values())


def _configurations(
    worker: Worker, winners: Winners, case: Case, kernel: KernelInfo, keep_stale: bool, borrow: bool
) -> list[Candidate]:
    """Those that the user pinned, or else the saved winner, or else a nearby shape's, or else the default."""
    pinned = {key: values for key, values in worker.request.config.items() if key in kernel.options}
    if pinned:
        candidates = configure(worker, case, kernel.name, list(combinations(pinned)))
        return [replace(candidate, origin="pinned") for candidate in candidates]
    if kernel.options and (winner := saved_winner(worker, winners, case, kernel, keep_stale)):
        return [winner]
    if kernel.options and borrow and (winner := _borrowed(worker, winners, case, kernel)):
        return [winner]
    return configure(worker, case, kernel.name, [{}])
