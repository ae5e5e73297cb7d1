"""From folders of results to a `Report`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl
from altair.utils.schemapi import debug_mode

from kernelmark.errors import UsageError
from kernelmark.report import gallery, wording
from kernelmark.report.frames import CASE, FILTERS, TIMED, named
from kernelmark.report.latest import latest, results
from kernelmark.report.load import Damaged, load
from kernelmark.report.machines import machine_names, with_machines
from kernelmark.report.model import Chart, Listing, Notice, Record, Topic
from kernelmark.report.topics import (
    changes,
    ecosystems,
    fastest,
    history,
    records,
    scaling,
    sweeps,
    traces,
    tradeoffs,
    tuning,
    wrong,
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
    def charts_by_name(self) -> dict[str, Chart]:
        return {name: chart for charts in self.charts.values() for name, chart in charts.items()}

    def tables_of(self, topic: Topic) -> list[Listing]:
        return [*(table for chart in self.charts[topic.name].values() for table in chart.tables), *topic.tables]

    @property
    def tables(self) -> list[Listing]:
        return [table for topic in self.topics for table in self.tables_of(topic)]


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


def _machines(rows: pl.DataFrame) -> list[Record]:
    """Accelerators come first."""
    machines = rows.group_by("machine").agg(
        pl.col("device", "device_kind", "label", "platform", "threads").drop_nulls().last(),
        backends=pl.col("backend").unique().sort(),
    )
    return machines.sort(pl.col("device_kind") == "cpu", "machine").to_dicts()


def _summary(rows: pl.DataFrame, current: pl.DataFrame) -> Record:
    totals = rows.select(
        rows=pl.len(),
        runs=pl.col("run_id").n_unique(),
        timed_cases=pl.lit(len(current.filter(TIMED).select(CASE).unique())),
        backends=pl.col("backend").unique().sort().implode(),
        devices=pl.col("device").n_unique(),
        accelerators=pl.col("device").filter(pl.col("hardware") != "CPU").n_unique(),
        first=pl.col("started").first().dt.strftime("%Y-%m-%d"),
        last=pl.col("started").last().dt.strftime("%Y-%m-%d"),
    )
    return totals.row(0, named=True) | {"machines": _machines(rows)}


def _compose(rows: pl.DataFrame, against: pl.DataFrame | None, notices: list[Notice], room: int) -> Report:
    names = machine_names(rows if against is None else pl.concat([rows, against]))
    rows = with_machines(rows, names)
    baseline = None if against is None else results(with_machines(against, names))
    stored = results(rows)
    now = latest(stored, rows)
    current, ab_before = now.current, named(rows.filter(stage="before"))

    slower = changes.changes(current, stored, ab_before, baseline)
    first = [wrong.wrong(now), slower, fastest.fastest(current)]
    details = [
        sweeps.sweeps(now.by_suite),
        ecosystems.ecosystems(current),
        scaling.scaling(current),
        tradeoffs.roofline(current),
        tradeoffs.errors(current),
        tuning.tuning(now),
        traces.traces(current),
        history.history(stored, ab_before, baseline, slower.tables[0].data),
        records.timings(current),
        records.failures(now),
        records.environments(rows),
    ]
    with debug_mode(False):  # or Altair checks each part of a chart against its schema, which takes most of its time
        charts, undrawn = gallery.share_out([*first, *details], room)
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
