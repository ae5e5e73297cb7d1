"""Before and after, as tables and as JSON."""

from collections.abc import Iterator, Sequence
from math import isfinite
from typing import Any

from kernelmark.cli.run_tables import grouped, statistics_cells
from kernelmark.results import text
from kernelmark.results.compare import Change, differences
from kernelmark.results.explanation import explanation_tables
from kernelmark.results.row import Row
from kernelmark.results.summary import printed
from kernelmark.results.table import Table


def _bounds(change: Change) -> tuple[float | None, float | None]:
    known = change.ratio and change.ratio.low > 0 and isfinite(change.ratio.high)
    return (change.ratio.low, change.ratio.high) if change.ratio and known else (None, None)


def _side(row: Row | None, ns: float | None) -> str:
    if row is None:
        return text.MISSING
    return text.duration(ns or row.median_ns) if row.status == "ok" else row.status


def _kernel(change: Change, siblings: Sequence[Change]) -> str:
    rows = [row for row in (change.before, change.after) if row]
    if sum(other.row.kernel == change.row.kernel for other in siblings) == 1 and rows[0].config == rows[-1].config:
        return change.row.kernel
    return " → ".join(dict.fromkeys(text.kernel_label(row.kernel, row.config) for row in rows))


def _sections(changes: Sequence[Change], stats: bool) -> Iterator[Table]:
    first = changes[0].row
    cases = [change.row.case for change in changes]
    shared, own = text.factored(cases) if first.params else ("", {case: case for case in cases})
    lines, details, notes = [], [], []
    for siblings in grouped(changes, lambda change: change.row.case):
        for change in siblings:
            case = own[change.row.case] if len(own) > 1 or not shared else ""
            names = {"case": case, "kernel": _kernel(change, siblings)}
            lines.append(
                names
                | {
                    "before": _side(change.before, change.before_ns),
                    "after": _side(change.after, change.after_ns),
                    "after / before (95%)": text.ratio(change.ratio and change.ratio.estimate, *_bounds(change)),
                    "verdict": change.verdict,
                }
            )
            for side, row in (("before", change.before), ("after", change.after)):
                if row and row.status == "ok":
                    details.append(
                        names | {"side": side, "median": text.duration(row.median_ns)} | statistics_cells(row)
                    )
            if reason := change.withheld if change.ratio else change.reason:
                notes.append(f"{change.row.kernel or case}: {change.verdict}: {reason}")
            if change.after and "less-accurate" in change.after.flags:
                notes.append(f"{change.row.kernel}: {change.after.message}")
    title = f"{first.workload} {shared}".strip() + f" on {first.device} ({first.backend})"
    yield Table(title, lines, list(dict.fromkeys(notes)))
    if stats:
        yield Table(rows=details)


def change_sections(changes: Sequence[Change], stats: bool) -> Iterator[Table]:
    counts = [f"{len(same)} {same[0].verdict}" for same in grouped(changes, lambda change: change.verdict)]
    yield Table(", ".join(counts))
    for same in grouped(changes, lambda change: (change.row.backend, change.row.device, change.row.workload)):
        yield from _sections(same, stats)
    yield from explanation_tables([change.after for change in changes if change.after])
    methods = [
        f"Judged on {change.method}: {change.reason or f'the threshold is {100 * change.threshold:g}%'}."
        for change in changes
        if change.threshold is not None
    ]
    found = [{"differs": name, "before": old, "after": new} for name, old, new in differences(changes)]
    notes = []
    if not any(change.before and change.after for change in changes):
        notes.append("Nothing was compared, because no kernel ran the same case on both sides.")
    elif not found:
        notes.append("Nothing recorded differs between the two environments.")
    yield Table(rows=found, notes=[*notes, *dict.fromkeys(methods)])


def change_record(change: Change) -> dict[str, Any]:
    low, high = _bounds(change)
    return {
        **{name: getattr(change.row, name) for name in ("workload", "case", "params", "backend", "kernel", "config")},
        "before_ns": change.before_ns,
        "after_ns": change.after_ns,
        "ratio": change.ratio and change.ratio.estimate,
        "ratio_low": low,
        "ratio_high": high,
        **{
            name: getattr(change, name)
            for name in ("verdict", "reason", "withheld", "threshold", "method", "fails_gate")
        },
        "differences": {name: [old, new] for name, old, new in differences([change])},
        "before": change.before and printed(change.before),
        "after": change.after and printed(change.after),
    }
