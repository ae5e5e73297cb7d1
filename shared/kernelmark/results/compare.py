"""Before against after: pair the rows of two sets of results, and judge each pair."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from statistics import median
from typing import Any

from kernelmark.measure.statistics import THRESHOLD, Interval, Mean, ratio_of_means, ratio_of_medians
from kernelmark.results import doubts
from kernelmark.results.pairing import Key, pair
from kernelmark.results.row import Row

# A process has a bias of its own, which only several processes a side can average out.
ENOUGH_PROCESSES, LOOSE_THRESHOLD = 5, 0.10


@dataclass(frozen=True)
class Change:
    """`verdict` is `same`, `faster`, `slower` or `inconclusive` where both sides have times. Otherwise it is
    `missing`, `new`, `refused`, `fixed`, `unchanged`, or the status that a formerly right kernel now has."""

    before: Row | None
    after: Row | None
    verdict: str
    reason: str | None = None
    before_ns: float | None = None
    after_ns: float | None = None
    ratio: Interval | None = None  # after / before: above 1 is slower
    threshold: float | None = None
    method: str | None = None
    withheld: str | None = None  # why the verdict is `inconclusive`, where more samples wouldn't help

    @property
    def row(self) -> Row:
        """Either side, for the names that they share."""
        row = self.after or self.before
        assert row
        return row

    @property
    def fails_gate(self) -> bool:
        passing = ("same", "faster", "inconclusive", "new", "fixed", "unchanged")
        return self.verdict not in passing or bool(self.after and self.after.failed) or self._slower_by_new_stalls

    @property
    def _slower_by_new_stalls(self) -> bool:
        """The medians hide such a change, so it has no verdict, but it is a regression all the same."""
        before, after = self.before, self.after
        if not (self.withheld and before and after and self.ratio and doubts.trusted(before) and doubts.trusted(after)):
            return False
        overall = doubts.speedup_with_stalls(before, after, 1 / self.ratio.estimate)
        return "stalls" in after.flags and "stalls" not in before.flags and overall < 1 / (1 + LOOSE_THRESHOLD)


def mean_of(row: Row) -> Mean:
    """Imported rows may have only this summary."""
    if row.samples_ns:
        return Mean.of(row.samples_ns)
    stats = row.details["statistics"]
    return Mean(stats["mean_ns"], stats["stddev_ns"], stats["rounds"])


def _timed(before: Row, after: Row, threshold: float | None) -> Change:
    times, usual = (before.median_ns, after.median_ns), LOOSE_THRESHOLD
    processes = min(len(row.process_samples or [1]) for row in (before, after))
    paired = before.run_id == after.run_id and after.stage == "after"
    if paired and after.speedup:
        ratio = Interval(after.speedup, after.speedup_low or 0.0, after.speedup_high or inf).inverse()
        method, usual = f"{processes} pairs of processes", THRESHOLD
    elif not (before.samples_ns and after.samples_ns):
        means = [mean_of(before), mean_of(after)]
        ratio, times, method = ratio_of_means(*means), (means[0].mean, means[1].mean), "means, Welch interval"
    elif processes == 1:
        ratio, method = ratio_of_medians(before.samples_ns, after.samples_ns), "medians"
    else:
        means = [Mean.of([median(samples) for samples in row.by_process()]) for row in (before, after)]
        ratio, times = ratio_of_means(*means), (means[0].mean, means[1].mean)
        method = f"{processes} processes a side"
        usual = THRESHOLD if processes >= ENOUGH_PROCESSES else LOOSE_THRESHOLD
    reason = None
    if threshold is None and usual == LOOSE_THRESHOLD:
        reason = f"the threshold is {usual:.0%}; {THRESHOLD:.0%} needs `ab`, or --processes {ENOUGH_PROCESSES} a side"
    threshold = usual if threshold is None else threshold
    found, withheld = doubts.judge(before, after, ratio.inverse(), threshold, paired=paired)
    return Change(before, after, found, reason, *times, ratio, threshold, method, withheld)


def _conditions(row: Row) -> dict[str, str]:
    return {"devices": f"{row.device} ({row.device_kind})", "timers": row.timer, "cache modes": row.cache}


def judge(before: Row | None, after: Row | None, threshold: float | None) -> Change:
    if after is None:
        return Change(before, None, "missing", before_ns=before.median_ns if before else None)
    if before is None:
        return Change(None, after, "new", after.message, after_ns=after.median_ns)
    for name, old in _conditions(before).items():
        if old != (new := _conditions(after)[name]):
            return Change(before, after, "refused", f"different {name}: {old} before, {new} after")
    if before.status == after.status == "ok":
        return _timed(before, after, threshold)
    was_right, is_right = (row.status in ("ok", "checked") for row in (before, after))
    if before.status == after.status:
        outcome = "unchanged"
    elif after.failed or (was_right and not is_right):
        outcome = after.status
    elif before.status == "ok":
        outcome = "missing"
    else:
        outcome = "fixed" if before.failed and is_right else "new" if is_right else "unchanged"
    reason = after.message or before.message or ("it is no longer timed" if outcome == "missing" else None)
    return Change(before, after, outcome, reason, before.median_ns, after.median_ns)


def _latest(rows: Iterable[Row]) -> dict[Any, list[Row]]:
    """For each kernel and case, the rows of its latest run under each set of conditions."""
    groups: dict[Any, dict[Any, list[Row]]] = {}
    for row in sorted(rows, key=lambda row: row.started):
        if row.stage not in ("trial", "survey") and (row.stage != "final" or "winner" in row.flags):
            subject, conditions, _ = _key(row)
            same = groups.setdefault(subject, {}).setdefault(conditions, [])
            if same and same[0].run_id != row.run_id:
                same.clear()
            same.append(row)
    return {key: [row for same in group.values() for row in same] for key, group in groups.items()}


def _key(row: Row) -> Key:
    subject = (row.backend, row.workload, row.case, row.kernel)
    return subject, tuple(_conditions(row).values()), json.dumps(row.config, sort_keys=True)


def _pairs(before: list[Row], after: list[Row]) -> Iterator[tuple[Row | None, Row | None]]:
    """The pairs, then each row that has no partner."""
    pairs = pair([_key(row) for row in before], [_key(row) for row in after])
    old, new = {position for position, _ in pairs}, {position for _, position in pairs}
    yield from ((before[i], after[j]) for i, j in pairs)
    yield from ((row, None) for position, row in enumerate(before) if position not in old)
    yield from ((None, row) for position, row in enumerate(after) if position not in new)


def compare(before: Sequence[Row], after: Sequence[Row], threshold: float | None = None) -> list[Change]:
    """An `ab` run that is on both sides gives its two halves; on one side, it gives its `after`."""
    both = {row.run_id for row in before} & {row.run_id for row in after}
    old = _latest(row for row in before if row.stage != ("after" if row.run_id in both else "before"))
    new = _latest(row for row in after if row.stage != "before")
    return [
        judge(a, b, threshold)
        for key in dict.fromkeys([*old, *new])
        for a, b in _pairs(old.get(key, []), new.get(key, []))
    ]


def _facts(row: Row) -> dict[str, Any]:
    variables = {f"${name}": value for name, value in row.details.get("ab_environment", {}).items()}
    names = ("device", "precision", "driver", "threads", "platform", "commit", "label")
    return {**row.versions, **{name: getattr(row, name) for name in names}, **variables}


def _both_facts(before: Row, after: Row) -> tuple[dict[str, Any], dict[str, Any]]:
    """A switch counts only where both rows record it, which older rows don't."""
    shared = [name for name in before.state if name in after.state]
    old, new = ({name: str(row.state[name]) for name in shared} | _facts(row) for row in (before, after))
    return old, new


def differences(changes: Iterable[Change]) -> list[tuple[str, str, str]]:
    """What differs between the two sides' environments, as (name, before, after)."""
    sides = [_both_facts(change.before, change.after) for change in changes if change.before and change.after]
    found = [
        (name, str(old.get(name) or "(none)"), str(new.get(name) or "(none)"))
        for old, new in sides
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    return list(dict.fromkeys(found))
