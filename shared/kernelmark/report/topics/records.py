"""The tables to look things up in: every result, every failure, every environment."""

import json

import polars as pl

from kernelmark.report import wording
from kernelmark.report.frames import FILTERS, PLATFORM, TIMED, TUNING, flagged
from kernelmark.report.model import Listing, Record, Topic
from kernelmark.report.topics.findings import KERNEL, SPEEDUP, TIMES
from kernelmark.results import text
from kernelmark.results.row import FLAGS, STATUSES
from kernelmark.results.table import Cell


def timings(current: pl.DataFrame) -> Topic:
    def cells(row: Record) -> dict[str, Cell]:
        limit = f"limit {text.small(row['error_limit'])}" if row["error_limit"] else ""
        return {
            "case": wording.case_cell(row),
            "device": wording.device_cell(row),
            "kernel": wording.kernel_cell(row),
            "time": wording.time_cell(row),
            "rate": wording.rate_cell(row),
            "speed-up": wording.speedup_cell(row),
            "error": Cell(text.small(row["rel_error"]), limit, "number"),
        }

    timed = current.filter(TIMED).select(*KERNEL, *TIMES, *SPEEDUP, "error_limit")
    used = set(timed["flags"].explode().unique())
    legend = " ".join(f"{flag}: {meaning}." for flag, meaning in FLAGS.items() if flag in used)
    intro = "Each kernel's latest time. A speed-up is over the baseline that was sampled in the same rounds."
    return Topic("timings", "All timings", intro, [Listing("timings", "", timed, cells, caption=legend)][: len(timed)])


def failures(current: pl.DataFrame, trials: pl.DataFrame) -> Topic:
    def cells(row: Record) -> dict[str, Cell]:
        note = wording.joined(["documented" * row["known_fault"], "while tuning" * row["tuning"]])
        first = wording.spaced(row["case"])
        return {
            "status": wording.status_cell(row["status"], note),
            "kernel": Cell(row["kernel"], row["backend"], "code"),
            "rows": Cell(f"{row['rows']:,}", style="number"),
            "case": Cell(
                row["workload"], first if row["cases"] == 1 else f"{row['cases']:,} cases, first {first}", "case"
            ),
            "device": Cell(wording.device(row), style="place"),
            "reason": Cell(row["message"] or "", style="prose"),
        }

    gravity = ["wrong", "crashed", "timeout", "error", "oom", "unsupported"]
    same = ("status", "backend", "kernel", *FILTERS, "device_kind", "message")
    reasons = (
        pl.concat([current.drop("name"), trials])
        .filter(pl.col("status").is_in(gravity))
        .group_by(*same, known_fault=flagged("known-fault"), tuning=TUNING, maintain_order=True)
        .agg(pl.col("case", "config").first(), rows=pl.len(), cases=pl.col("case").n_unique())
        .sort(pl.col("status").cast(pl.Enum(gravity)), "known_fault", "tuning", maintain_order=True)
    )
    intro = "Everything that failed, did not fit or was declined in the latest runs, with each reason once."
    return Topic("failures", "Failures", intro, [Listing("failures", "", reasons, cells, "None.")])


def environments(rows: pl.DataFrame) -> Topic:
    def cells(row: Record) -> dict[str, Cell]:
        versions = ", ".join(f"{name} {version}" for name, version in json.loads(row["versions"]).items())
        statuses = ", ".join(f"{row[status]:,} {status}" for status in STATUSES if row[status])
        return {
            "backend": Cell(row["backend"], style="code"),
            "device": Cell(wording.device(row), wording.joined([wording.timing(row), wording.threads(row)]), "place"),
            "software": Cell(versions, wording.joined([row["driver"], row["platform"]]), "case"),
            "runs": Cell(f"{row['runs']:,}", style="number"),
            "rows": Cell(f"{row['rows']:,}", statuses, "number"),
            "latest (UTC)": Cell(
                f"{row['started']:%Y-%m-%d %H:%M}", wording.joined([row["commit"], row["label"]]), "place"
            ),
        }

    found = (
        rows.group_by(*PLATFORM, "threads", "versions", "driver", "platform", "label", maintain_order=True)
        .agg(
            pl.col("started", "commit").last(),
            pl.col("workload", "dtype").unique().sort(),
            *((pl.col("status") == status).sum().alias(status) for status in STATUSES),
            runs=pl.col("run_id").n_unique(),
            rows=pl.len(),
        )
        .sort("started", descending=True, maintain_order=True)
    )
    intro = "Where the rows come from, latest first."
    return Topic("environments", "Environments", intro, [Listing("environments", "", found, cells, "None.")])
