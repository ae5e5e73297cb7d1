"""From outcomes to rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from math import isfinite
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from kernelmark.measure.sampling import Series
from kernelmark.measure.statistics import (
    THRESHOLD,
    Interval,
    drifted,
    mean_interval,
    median_interval,
    paired_speedup,
    verdict,
)
from kernelmark.results.row import Row
from kernelmark.results.text import kernel_label
from kernelmark.run.cases import Task
from kernelmark.run.heat import Entry, Outcome
from kernelmark.run.station import Station

_LONGEST_MESSAGE = 600


@dataclass(frozen=True, kw_only=True)
class Stamp:
    """The columns that all of a run's rows share."""

    run_id: str
    started: datetime
    label: str | None
    commit: str | None


def _finite(value: float) -> float | None:
    return value if isfinite(value) and value > 0 else None


def anonymous(message: str) -> str:
    for folder, short in ((Path.cwd(), "."), (Path.home(), "~")):
        if len(folder.parts) > 1:
            message = message.replace(f"{folder}/", f"{short}/")
    message = message.encode(errors="backslashreplace").decode()
    half = _LONGEST_MESSAGE // 2  # compilers put the cause last
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]} … {message[-half:]}"


def _times(series: Sequence[Series]) -> dict[str, Any]:
    samples = [ns for one in series for ns in one.ns]
    middle = median_interval(samples)
    if len(series) > 1:  # a process has a bias of its own, so the interval is over processes
        between = mean_interval(np.log([median(one.ns) for one in series])).exp()
        middle = Interval(middle.estimate, min(between.low, middle.estimate), max(between.high, middle.estimate))
    return {
        "samples_ns": samples,
        "process_samples": [len(one.timings) for one in series],
        "calls_per_sample": series[0].calls,
        "warmup_calls": series[0].warmup_calls,
        "median_ns": middle.estimate,
        "median_low_ns": _finite(middle.low),
        "median_high_ns": _finite(middle.high),
        "host_median_ns": median(timing.host_ns for one in series for timing in one.timings),
    }


def make_row(station: Station, stamp: Stamp, task: Task, entry: Entry, outcomes: Sequence[Outcome]) -> Row:
    """One entry's row, from its outcome in each process. One fault decides."""
    case, catalogue, device = task.case, station.catalogue, station.catalogue.device
    outcome = next((outcome for outcome in outcomes if outcome.fault), outcomes[0])
    fault, columns = outcome.fault, dict(outcome.columns)
    series = [] if fault else [outcome.series for outcome in outcomes if outcome.series]
    status, message = (fault.status, fault.message) if fault else ("ok" if series else "checked", None)
    flags = {flag for outcome in outcomes for flag in outcome.flags} | ({entry.origin} if entry.origin else set())
    if status == "wrong" and entry.known_fault:
        message = f"{message}. Known fault: {entry.known_fault}"
        flags |= {"known-fault"} if task.suite == "conformance" else set()
    if not catalogue.too_large(case):
        columns |= {"flops": case.flops(), "bytes": case.bytes(), "tokens": case.tokens()}
    peaks, peak_bandwidth = station.peaks or (device.peak_flops, device.peak_bandwidth)
    peak_flops = peaks.get(columns.get("precision", case.dtype))
    if series:
        columns |= _times(series)
        seconds = columns["median_ns"] * 1e-9
        # A warm cache can beat the memory's bandwidth. A measured peak is itself a few percent uncertain.
        ceilings = [(case.fewest_flops(), peak_flops), (case.bytes(), catalogue.cache == "cold" and peak_bandwidth)]
        raised = {
            "above-peak": any(peak and work / seconds > 1.1 * peak for work, peak in ceilings),
            "drift": any(drifted(one.ns) for one in series),
            "throttled": columns["details"].get("throttled"),
        }
        flags |= {flag for flag, up in raised.items() if up}
    return Row(
        **vars(stamp),
        **columns,
        suite=task.suite,
        workload=case.workload,
        case=case.name,
        params={key: list(value) if isinstance(value, tuple) else value for key, value in case.params.items()},
        backend=station.request.backend,
        kernel=entry.kernel,
        config=entry.config,
        device=device.name,
        device_kind=device.kind,
        status=status,
        message=message and anonymous(message),
        flags=sorted(flags),
        timer=catalogue.timer,
        cache=catalogue.cache,
        peak_flops=peak_flops,
        peak_bandwidth=peak_bandwidth,
        versions=device.versions,
        driver=device.driver,
        threads=device.threads,
        platform=catalogue.platform,
    )


def with_speedup(row: Row, baseline: str, speedup: Interval, threshold: float = THRESHOLD) -> Row:
    return replace(
        row,
        baseline=baseline,
        speedup=speedup.estimate,
        speedup_low=_finite(speedup.low),
        speedup_high=_finite(speedup.high),
        verdict=verdict(speedup, threshold),
    )


def against_first(rows: Sequence[Row]) -> list[Row]:
    """Add speed-ups over the first row that was timed in the shared rounds."""
    paired = [row for row in rows if row.status == "ok" and "alone" not in row.flags]
    if len(paired) < 2:
        return list(rows)
    first = paired[0]
    name = kernel_label(first.kernel, first.config)

    def compared(row: Row) -> Row:
        if row is first:
            return replace(row, baseline=name, speedup=1.0)
        pairs = [paired_speedup(a, b) for a, b in zip(first.by_process(), row.by_process(), strict=True)]
        speedup = pairs[0] if len(pairs) == 1 else mean_interval(np.log([p.estimate for p in pairs])).exp()
        return with_speedup(row, name, speedup)

    return [compared(row) if any(row is other for other in paired) else row for row in rows]
