"""From folders of results to a `Report`."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import polars as pl
from altair.utils.schemapi import debug_mode

from kernelmark.errors import UsageError
from kernelmark.report import wording
from kernelmark.report.frames import CASE, FILTERS, TIMED, TUNING, newest, results
from kernelmark.report.load import Damaged, load
from kernelmark.report.model import Chart, Listing, Notice, Record, Topic
from kernelmark.report.topics import (
    changes,
    ecosystems,
    findings,
    records,
    scaling,
    sweeps,
    timelines,
    tradeoffs,
    tuning,
)
from kernelmark.results.store import result_files


@dataclass(frozen=True)
class Report:
    summary: Record
    notices: list[Notice]
    choices: dict[str, list[str]]  # of each filter
    findings: list[Topic]
    details: list[Topic]
    charts: dict[str, dict[str, Chart]]  # by topic, then by the name of their files
    undrawn: frozenset[str]  # the topics that had more charts than there was room for

    @property
    def topics(self) -> list[Topic]:
        return [*self.findings, *self.details]

    @property
    def tables(self) -> list[Listing]:
        beside = [chart.table for charts in self.charts.values() for chart in charts.values() if chart.table]
        return [*(table for topic in self.topics for table in topic.tables), *beside]


def _share_out(topics: Sequence[Topic], room: int) -> tuple[dict[str, dict[str, Chart]], frozenset[str]]:
    """The topics take turns, so that each gets its best charts in."""
    charts: dict[str, dict[str, Chart]] = {topic.name: {} for topic in topics}
    waiting, undrawn = deque((topic, iter(topic.charts)) for topic in topics), set()
    while waiting:
        topic, rest = waiting.popleft()
        if (chart := next(rest, None)) is None:
            continue
        own = charts[topic.name]
        if sum(map(len, charts.values())) >= room or len(own) >= topic.share * room:
            undrawn.add(topic.name)
            continue
        name = f"{topic.name}-{len(own) + 1}"
        own[name] = replace(chart, table=chart.table and replace(chart.table, name=name))
        waiting.append((topic, rest))
    return charts, frozenset(undrawn)


def _notices(rows: pl.DataFrame, skipped: dict[str, str], expected: Sequence[str]) -> list[Notice]:
    present = {*rows["backend"].unique(), *rows["label"].unique()}
    unfinished = rows.filter("unfinished").group_by("run_id", "backend", maintain_order=True).len()
    return [
        *(
            Notice("missing", name, "no results from this platform")
            for name in dict.fromkeys(expected)
            if name not in present
        ),
        *(Notice("skipped", file, reason) for file, reason in skipped.items()),
        *(
            Notice(
                "unfinished", run, f"this {backend} run stopped after {wording.count(count, 'row')}, or is still going"
            )
            for run, backend, count in unfinished.iter_rows()
        ),
    ]


def _summary(rows: pl.DataFrame, current: pl.DataFrame) -> Record:
    return rows.select(
        rows=pl.len(),
        runs=pl.col("run_id").n_unique(),
        timed_cases=pl.lit(len(current.filter(TIMED).select(CASE).unique())),
        backends=pl.col("backend").unique().sort().implode(),
        devices=pl.col("device").n_unique(),
        accelerators=pl.col("device").filter(pl.col("hardware") != "CPU").n_unique(),
        first=pl.col("started").first().dt.strftime("%Y-%m-%d"),
        last=pl.col("started").last().dt.strftime("%Y-%m-%d"),
    ).row(0, named=True)


def _compose(rows: pl.DataFrame, against: pl.DataFrame | None, notices: list[Notice], room: int) -> Report:
    stored = results(rows)
    current = newest(stored)
    searches = newest(rows.filter(TUNING))
    details = [
        sweeps.sweeps(stored),
        ecosystems.ecosystems(current),
        scaling.scaling(current),
        tradeoffs.roofline(current),
        tradeoffs.errors(current),
        tuning.tuning(searches),
        timelines.traces(current),
        timelines.history(stored),
        records.timings(current),
        records.failures(current, searches),
        records.environments(rows),
    ]
    first = [findings.wrong(current), changes.changes(rows, stored, current, against), findings.fastest(current)]
    with debug_mode(False):  # or Altair checks each part of a chart against its schema, which takes most of its time
        charts, undrawn = _share_out([*first, *details], room)
    details = [topic for topic in details if topic.tables or topic.empty or charts[topic.name] or topic.name in undrawn]
    choices = {name: rows[name].unique().sort().to_list() for name in FILTERS}
    return Report(_summary(rows, current), notices, choices, first, details, charts, undrawn)


def compose(sources: Sequence[Path], against: Path | None, expected: Sequence[str], room: int) -> Report:
    """With `expected` backends or labels, even no results at all make a report: it names them as missing."""
    files = [file for source in sources for file in result_files(source)]
    baseline = result_files(against) if against else None
    skipped: dict[str, str] = {}
    while True:
        rows = load(files, skipped)
        if rows.is_empty() and not expected:
            reasons = "".join(f"; skipped {file}: {reason}" for file, reason in islice(skipped.items(), 5))
            raise UsageError(f"no results in {', '.join(map(str, sources))}{reasons or '; kernelmark run makes some'}")
        before = None if baseline is None else load(baseline, skipped)
        try:
            return _compose(rows, before, _notices(rows, skipped, expected), room)
        except Damaged as damage:  # found only when its samples were needed
            skipped[damage.file] = damage.reason
