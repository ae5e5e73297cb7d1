"""`kernelmark doctor --check`: the backend contract, and then one small case of each shipped kernel."""

import getpass
import re
import socket
from contextlib import closing, suppress
from dataclasses import replace
from time import monotonic

from kernelmark.measure.contract.findings import Finding, Verdict
from kernelmark.run.control.candidates import configure
from kernelmark.run.control.group import Group
from kernelmark.run.control.process import Process
from kernelmark.run.control.sequence import CHECK_ONLY, run_sequence
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.small_cases import small_cases
from kernelmark.run.protocol import Fault, KernelInfo, WorkerInfo
from kernelmark.run.record.listener import Listener
from kernelmark.run.record.outcome import Outcome
from kernelmark.run.record.rows import anonymous
from kernelmark.run.request import Request
from kernelmark.workloads import Case, workloads_of

TIME_LIMIT_S = 50.0

_OUT_OF_TIME = "the time was up; compiled code is cached, so another try gets further"


def fit_to_share(text: str) -> str:
    """Without the user's folders, the user's name or the machine's, which errors quote in paths and addresses."""
    text, names = anonymous(text), {socket.gethostname(): "HOST"}
    with suppress(OSError, KeyError):  # a container's user may have no name
        names[getpass.getuser()] = "USER"
    for name, stand_in in names.items():
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", stand_in, text)
    return text


def _check_contract(worker: Worker) -> list[Finding]:
    try:
        return worker.connect().commands.check_backend()
    except Fault as fault:
        return [Finding("the backend's contract", "failed", fault.message)]


def _run_case(worker: Worker, kernel: KernelInfo, case: Case, timeout_s: float) -> Outcome:
    (candidate,) = configure(worker, case, kernel.name, [{}])
    if candidate.refusal:
        return Outcome(candidate.refusal)
    group = Group(worker, {0: candidate})
    if isinstance(group.connection, Process):
        group.connection.timeout = timeout_s
    run_sequence([group], case, CHECK_ONLY, worker.rng)
    return group.outcomes[0]


def _check_kernel(worker: Worker, kernel: KernelInfo, left_s: float) -> Verdict:
    if worker.agree(left_s <= 0):
        return "skipped", _OUT_OF_TIME
    # A long compilation is no fault, so it is cut short. Any other kernel gets the usual time before it fails.
    slow = kernel.name in worker.ecosystem.slow_to_build
    refusals = []
    for case in small_cases(workloads_of(worker.ecosystem)[kernel.workload]):
        outcome = _run_case(worker, kernel, case, left_s if slow else worker.request.timeout)
        fault, check = outcome.fault, outcome.first_check
        if fault is None:
            assert check
            return "passed", f"relative error {check.parity.rel_error:.1e}, limit {check.error_limit:.1e}, {case.dtype}"
        if slow and fault.status == "timeout":
            return "skipped", _OUT_OF_TIME
        if fault.status != "unsupported":
            worker.close()  # so that it can't spoil the next kernel
            return "failed", f"{fault.status} on {case.name}: {fault.message}"
        refusals.append(fault.message)
    return "skipped", refusals[0]


def check_device(request: Request, listener: Listener) -> tuple[WorkerInfo, list[Finding]]:
    """Raises `UsageError` where the backend can't be opened."""
    deadline = monotonic() + TIME_LIMIT_S
    with closing(Worker(request)) as worker:
        info = worker.fetch_info()
        kernels = sorted(info.kernels, key=lambda kernel: kernel.name in worker.ecosystem.slow_to_build)
        steps = 1 + len(kernels)

        listener.progress(0, steps, f"{request.backend}: arrays and timer")
        findings = _check_contract(worker)
        for done, kernel in enumerate(kernels, start=1):
            name = f"{kernel.workload} {kernel.name}"
            listener.progress(done, steps, f"{request.backend}: {name}")
            findings.append(Finding(name, *_check_kernel(worker, kernel, deadline - monotonic())))

    # What has passed quotes no error, and a user named `host` shouldn't garble our own words.
    return info, [f if f.status == "passed" else replace(f, detail=fit_to_share(f.detail)) for f in findings]
