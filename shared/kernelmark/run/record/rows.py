"""From a candidate's outcomes to its row."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from math import isfinite
from pathlib import Path
from statistics import mean, median
from typing import Any

from kernelmark.measure.sampling import Series, with_waits
from kernelmark.measure.statistics import drifted, median_over_processes, stall_excess, stalls, starved
from kernelmark.results.row import Row
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.plan.cases import CONFORMANCE_SUITES, Task
from kernelmark.run.plan.run_plan import too_large
from kernelmark.run.protocol import Peaks, WorkerInfo
from kernelmark.run.record.outcome import Outcome
from kernelmark.run.request import Request
from kernelmark.workloads.case import Case, Cost
from kernelmark.workloads.described import DescribedCase

Columns = dict[str, Any]

_LONGEST_MESSAGE = 600
# A rate is impossible beyond this many times the peak. A peak that we measured is only what one library once did.
_STATED_PEAK_MARGIN, _MEASURED_PEAK_MARGIN = 1.1, 1.5


@dataclass(frozen=True, kw_only=True)
class Stamp:
    """The columns that all of a run's rows share."""

    run_id: str
    started: datetime
    label: str | None
    commit: str | None
    backend: str

    @classmethod
    def unstored(cls, request: Request) -> "Stamp":
        return cls(run_id="", started=datetime.now(UTC), label=request.label, commit=None, backend=request.backend)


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
    cost = _cost(case, info, deciding)
    if cost:
        columns |= {"flops": cost.flops, "bytes": cost.bytes, "tokens": cost.tokens}

    flags = {flag for outcome in outcomes for flag in outcome.flags}
    if candidate.origin:
        flags.add(candidate.origin)
    if deciding.first_check and deciding.first_check.bounded:
        flags.add("bounded")
    if series:
        columns |= _times(series) | _repeats(outcomes)
        flags |= _timing_flags(columns, series)
        if cost and _is_above_peak(cost, columns, info):
            flags.add("above-peak")

    status, message = "ok" if series else "checked", candidate.note
    if fault:
        status, message = fault.status, fault.message
    if status == "wrong" and candidate.known_fault:
        message = f"{message}. Known fault: {candidate.known_fault}"
        if task.suite in CONFORMANCE_SUITES:
            flags.add("known-fault")
    message = message and anonymous(message)
    return Row(**vars(stamp), **columns, suite=task.suite, status=status, message=message, flags=sorted(flags))


def _cost(case: Case, info: WorkerInfo, outcome: Outcome) -> Cost | None:
    if isinstance(case, DescribedCase):  # only the worker has a user's reference
        return outcome.first_check.cost if outcome.first_check else None
    return None if too_large(case, info) else case.cost()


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
        "state": outcome.state,
    }
    if "threads" in outcome.state:
        columns["threads"] = outcome.state["threads"]
    if outcome.warm_state:
        columns["memory_warm_bytes"] = outcome.warm_state.memory
    if outcome.end_state:
        columns["memory_end_bytes"] = outcome.end_state.memory
        columns["details"] = check.details | outcome.end_state.conditions
    return columns


def _repeats(outcomes: Sequence[Outcome]) -> Columns:
    checked = [calls for outcome in outcomes for calls in outcome.checked_calls]
    if not checked:
        return {}
    return {
        "calls_checked": sum(len(calls.timings) for calls in checked),
        "repeatable": all(calls.repeatable for calls in checked),
    }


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
        "waited_ns": median(timing.waited_ns for one in series for timing in one.timings),
        "stall_ns": mean(float(stall_excess(*with_waits(one.timings)).mean()) for one in series),
    }


def _is_above_peak(cost: Cost, columns: Columns, info: WorkerInfo) -> bool:
    margin = _STATED_PEAK_MARGIN if info.device.peak_flops else _MEASURED_PEAK_MARGIN
    if info.device.threads:  # the peak is for the usual threads, and a kernel may ask for more
        margin *= max(columns["threads"] / info.device.threads, 1)

    def beyond(work: int, peak: float | None) -> bool:
        return bool(peak and work / (1e-9 * columns["median_ns"]) > margin * peak)

    cold = columns["cache"] == "cold"  # a warm cache can beat the memory's bandwidth
    too_much_arithmetic = beyond(cost.fewest_flops, columns["peak_flops"])
    return too_much_arithmetic or (cold and beyond(cost.fewest_bytes, columns["peak_bandwidth"]))


def _timing_flags(columns: Columns, series: Sequence[Series]) -> set[str]:
    times = with_waits([timing for one in series for timing in one.timings])
    found = {
        "drift": any(drifted(one.ns) for one in series),
        "throttled": columns["details"].get("throttled"),
        "stalls": stalls(*times),
        "starved": columns["timer"] == "host" and starved(*times, series[0].calls),  # a device's timer sees no wait
    }
    return {flag for flag, applies in found.items() if applies}
