"""From a candidate's outcomes to its row."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from math import isfinite
from pathlib import Path
from statistics import median
from typing import Any

from kernelmark.measure.sampling import Series
from kernelmark.measure.statistics import drifted, median_over_processes
from kernelmark.results.row import Row
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.plan.cases import Task
from kernelmark.run.plan.run_plan import too_large
from kernelmark.run.protocol import Peaks, WorkerInfo
from kernelmark.run.record.outcome import Outcome
from kernelmark.workloads import Case

Columns = dict[str, Any]

_LONGEST_MESSAGE = 600
_PEAK_MARGIN = 1.1  # a measured peak is itself a few percent uncertain


@dataclass(frozen=True, kw_only=True)
class Stamp:
    """The columns that all of a run's rows share."""

    run_id: str
    started: datetime
    label: str | None
    commit: str | None
    backend: str


def finite(value: float) -> float | None:
    """An interval's bound as it is stored: null where there is none."""
    return value if isfinite(value) and value > 0 else None


def anonymous(message: str) -> str:
    """A message without the user's own paths, and short enough to store."""
    for folder, short in ((Path.cwd(), "."), (Path.home(), "~")):
        if len(folder.parts) > 1:
            message = message.replace(f"{folder}/", f"{short}/")
    message = message.encode(errors="backslashreplace").decode()
    half = _LONGEST_MESSAGE // 2  # compilers put the cause last
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]} … {message[-half:]}"


def make_row(
    stamp: Stamp, info: WorkerInfo, peaks: Peaks, task: Task, candidate: Candidate, outcomes: Sequence[Outcome]
) -> Row:
    """`outcomes` has one for each process that the candidate ran in. A fault in any of them decides the row."""
    case = task.case
    deciding = next((outcome for outcome in outcomes if outcome.fault), outcomes[0])
    fault = deciding.fault
    series = [] if fault else [outcome.series for outcome in outcomes if outcome.series]

    columns = _identity(case, candidate) | _environment(info) | _findings(deciding)
    columns |= {"peak_flops": peaks.flops.get(columns.get("precision", case.dtype)), "peak_bandwidth": peaks.bandwidth}
    if not too_large(case, info):
        columns |= {"flops": case.flops(), "bytes": case.bytes(), "tokens": case.tokens()}

    flags = {flag for outcome in outcomes for flag in outcome.flags}
    if candidate.origin:
        flags.add(candidate.origin)
    if deciding.first_check and deciding.first_check.bounded:
        flags.add("bounded")
    if series:
        columns |= _times(series)
        flags |= _timing_flags(case, columns, series)

    status, message = "ok" if series else "checked", candidate.note
    if fault:
        status, message = fault.status, fault.message
    if status == "wrong" and candidate.known_fault:
        message = f"{message}. Known fault: {candidate.known_fault}"
        if task.suite == "conformance":
            flags.add("known-fault")
    message = message and anonymous(message)
    return Row(**vars(stamp), **columns, suite=task.suite, status=status, message=message, flags=sorted(flags))


def _identity(case: Case, candidate: Candidate) -> Columns:
    return {
        "workload": case.workload,
        "case": case.name,
        "params": {key: list(value) if isinstance(value, tuple) else value for key, value in case.params.items()},
        "kernel": candidate.kernel,
        "config": candidate.config,
    }


def _environment(info: WorkerInfo) -> Columns:
    return {
        "device": info.device.name,
        "device_kind": info.device.kind,
        "versions": info.device.versions,
        "driver": info.device.driver,
        "threads": info.device.threads,
        "timer": info.timer,
        "cache": info.cache,
        "platform": info.platform,
    }


def _findings(outcome: Outcome) -> Columns:
    """The columns from the first check, and from the device's state around sampling."""
    check = outcome.first_check
    if check is None:
        return {}
    errors = asdict(check.parity)
    del errors["problem"]
    columns = errors | {
        "precision": check.precision,
        "error_limit": check.error_limit,
        "compile_ns": check.compile_ns,
        "memory_peak_bytes": check.memory_peak_bytes,
        "details": check.details,
    }
    if outcome.warm_state:
        columns["memory_warm_bytes"] = outcome.warm_state.memory
    if outcome.end_state:
        columns["memory_end_bytes"] = outcome.end_state.memory
        columns["details"] = check.details | outcome.end_state.conditions
    return columns


def _times(series: Sequence[Series]) -> Columns:
    middle = median_over_processes([one.ns for one in series])
    return {
        "samples_ns": [ns for one in series for ns in one.ns],
        "process_samples": [len(one.timings) for one in series],
        "calls_per_sample": series[0].calls,
        "warmup_calls": series[0].warmup_calls,
        "median_ns": middle.estimate,
        "median_low_ns": finite(middle.low),
        "median_high_ns": finite(middle.high),
        "host_median_ns": median(timing.host_ns for one in series for timing in one.timings),
    }


def _timing_flags(case: Case, columns: Columns, series: Sequence[Series]) -> set[str]:
    def beyond(work: int, peak: float | None) -> bool:
        return bool(peak and work / (1e-9 * columns["median_ns"]) > _PEAK_MARGIN * peak)

    flags = set()
    cold = columns["cache"] == "cold"  # a warm cache can beat the memory's bandwidth
    if beyond(case.fewest_flops(), columns["peak_flops"]) or (cold and beyond(case.bytes(), columns["peak_bandwidth"])):
        flags.add("above-peak")
    if any(drifted(one.ns) for one in series):
        flags.add("drift")
    if columns["details"].get("throttled"):
        flags.add("throttled")
    return flags
