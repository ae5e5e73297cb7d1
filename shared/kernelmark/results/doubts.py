"""Every reason to withhold a verdict. `run`, `ab`, `tune`, `compare` and the report all ask here.

A verdict rests on median times. Each doubt is a way in which a median can mislead, and most come with a second opinion:
the speed-up as it would otherwise be. A verdict that the second opinion contradicts becomes `inconclusive`.
"""

from typing import NamedTuple

from kernelmark.measure.statistics import THRESHOLD, Interval, verdict
from kernelmark.results import text
from kernelmark.results.row import Row

# A row with one of these flags has a time that is not the kernel's. It joins no history, ranking or roofline.
UNTRUSTED = ("above-peak", "starved")

_ROUGHLY = 1.1  # a second opinion has no interval, so within this factor it is a tie


class Judgement(NamedTuple):
    verdict: str
    reason: str | None = None  # why the times' own verdict was withheld


def trusted(row: Row) -> bool:
    return not any(flag in row.flags for flag in UNTRUSTED)


def judge(baseline: Row, row: Row, speedup: Interval, threshold: float = THRESHOLD, *, paired: bool) -> Judgement:
    """The verdict on `row`. Rows are `paired` if their samples were interleaved, and so met the same machine."""
    found = verdict(speedup, threshold)
    reason = (
        _impossible_rate(baseline, row)
        or _starvation(baseline, row, found, speedup.estimate, paired)
        or _stalls(baseline, row, found, speedup.estimate)
        or _slow_launch(baseline, row, found)
    )
    return Judgement("inconclusive", reason) if reason else Judgement(found)


def _contradicts(found: str, second_opinion: float) -> bool:
    if found == "same":
        return not 1 / _ROUGHLY < second_opinion < _ROUGHLY
    return (found == "faster" and second_opinion <= 1) or (found == "slower" and second_opinion >= 1)


def _share(ns: float | None, row: Row) -> float:
    return ns / row.median_ns if ns and row.median_ns else 0.0


def _impossible_rate(baseline: Row, row: Row) -> str | None:
    for whose, one in (("its", row), ("the baseline's", baseline)):
        if "above-peak" in one.flags:
            return f"{whose} rate is above the device's peak, so the timed call can't be doing all of the work"
    return None


def _starvation(baseline: Row, row: Row, found: str, speedup: float, paired: bool) -> str | None:
    if "starved" not in (*baseline.flags, *row.flags):
        return None
    if not paired:
        return "other work on the machine kept a worker waiting for a CPU; measure again, or use `ab`"
    if baseline.threads and row.threads and baseline.threads != row.threads:
        return "the machine was busy, which hurts a kernel the more, the more threads it has"
    baseline_ran, row_ran = (max(1 - _share(one.waited_ns, one), 1e-3) for one in (baseline, row))
    if _contradicts(found, speedup * baseline_ran / row_ran):
        return f"the medians say {found}, but not without the time spent waiting for a CPU on a busy machine"
    return None


def speedup_with_stalls(baseline: Row, row: Row, speedup: float) -> float:
    return speedup * (1 + _share(baseline.stall_ns, baseline)) / (1 + _share(row.stall_ns, row))


def _stalls(baseline: Row, row: Row, found: str, speedup: float) -> str | None:
    overall = speedup_with_stalls(baseline, row, speedup)
    if "stalls" in (*baseline.flags, *row.flags) and _contradicts(found, overall):
        return f"the medians say {found}, but with the calls that stall its speed-up is {overall:.2g}×"
    return None


def _slow_launch(baseline: Row, row: Row, found: str) -> str | None:
    """A device's timer leaves out the launch, but a caller's loop goes no faster than the host can launch."""
    if found != "faster" or row.timer == "host" or not (row.host_median_ns and baseline.host_median_ns):
        return None
    whole_call_ns = max(baseline.median_ns or 0, baseline.host_median_ns)
    if row.host_median_ns <= _ROUGHLY * whole_call_ns:
        return None
    return (
        f"it is faster on the device, but takes the host {text.duration(row.host_median_ns)}, "
        f"and the baseline's whole call takes {text.duration(whole_call_ns)}"
    )
