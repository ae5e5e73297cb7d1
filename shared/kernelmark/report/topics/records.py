"""The tables to look things up in: every result, every failure, every environment."""

import json
from dataclasses import replace

import polars as pl

from kernelmark.report import columns
from kernelmark.report.frames import FILTERS, KERNEL, PLATFORM, SPEEDUP, TIMED, TIMES, TUNING, flagged
from kernelmark.report.latest import Latest
from kernelmark.report.model import NOTHING, Column, Listing, Topic
from kernelmark.results.row import FLAGS, STATUSES

_BY_GRAVITY = ["wrong", "crashed", "timeout", "error", "oom", "unsupported"]


def timings(current: pl.DataFrame) -> Topic:
    timed = current.filter(TIMED).select(*KERNEL, *TIMES, *SPEEDUP, "error_limit")
    limit = "limit " + columns.small(pl.col("error_limit"))
    error = Column("error", columns.small(pl.col("rel_error")), limit, "number", order=pl.col("rel_error"))
    shown = [columns.CASE, columns.MACHINE, columns.KERNEL, columns.TIME, columns.RATE, columns.SPEEDUP, error]
    used = set(timed["flags"].explode().unique())
    legend = " ".join(f"{flag}: {meaning}." for flag, meaning in FLAGS.items() if flag in used)
    table = Listing("timings", "", timed, shown, caption=legend, page_size=20)
    intro = "Each kernel's latest time. A speed-up is over the baseline that was sampled in the same rounds."
    return Topic("timings", "All timings", intro, [table] if len(timed) else [])


def failures(now: Latest) -> Topic:
    same = ("status", *FILTERS, "device", "device_kind", "message")
    reasons = (
        pl.concat([now.current.drop("name"), now.searches])
        .filter(pl.col("status").is_in(_BY_GRAVITY))
        .group_by(*same, known_fault=flagged("known-fault"), tuning=TUNING, maintain_order=True)
        .agg(pl.col("case", "config", "flags").first(), rows=pl.len(), cases=pl.col("case").n_unique())
        .sort(pl.col("status").cast(pl.Enum(_BY_GRAVITY)), "known_fault", "tuning", maintain_order=True)
    )
    circumstances = columns.joined(
        columns.only_if(pl.col("known_fault"), "documented"), columns.only_if(pl.col("tuning"), "while tuning")
    )
    several = pl.when(pl.col("cases") > 1).then(pl.format("{} cases, first", "cases"))
    shown = [
        columns.status_column(circumstances),
        Column("kernel", pl.col("kernel"), pl.col("backend"), "code"),
        columns.count_column("rows", pl.col("rows")),
        replace(columns.CASE, note=columns.joined(several, columns.CASE.note, separator=" ")),
        replace(columns.MACHINE, note=NOTHING),
        Column("reason", pl.col("message"), style="prose"),
    ]
    intro = "Everything that failed, did not fit or was declined in the latest runs, with each reason once."
    return Topic("failures", "Failures", intro, [Listing("failures", "", reasons, shown, "None.")])


def _versions(stored: str) -> str:
    return ", ".join(f"{name} {version}" for name, version in json.loads(stored).items())


def environments(rows: pl.DataFrame) -> Topic:
    found = (
        rows.group_by(*PLATFORM, "threads", "versions", "driver", "platform", "label", maintain_order=True)
        .agg(
            pl.col("started", "commit").last(),
            *((pl.col("status") == status).sum().alias(status) for status in STATUSES),
            runs=pl.col("run_id").n_unique(),
            rows=pl.len(),
        )
        .sort("started", descending=True, maintain_order=True)
    )
    system = columns.joined(pl.col("driver"), pl.col("platform"))
    shown = [
        Column("backend", pl.col("backend"), style="code"),
        replace(columns.MACHINE, note=columns.joined(pl.col("device_kind"), columns.THREADS, columns.TIMING)),
        Column("software", columns.spelled(pl.col("versions"), _versions), system, "prose"),
        replace(columns.DATE, name="latest (UTC)"),
    ]
    intro = "Where the rows come from, latest first. Only the filters for machine and backend apply here."
    return Topic("environments", "Environments", intro, [Listing("environments", "", found, shown, "None.")])
