"""What is wrong."""

import json

import polars as pl

from kernelmark.report import columns
from kernelmark.report.frames import FAILED, FILTERS, KERNEL, RIGHT, TIMES, TUNING, flagged
from kernelmark.report.latest import Latest
from kernelmark.report.model import Column, Count, Listing, Tile, Topic


def _lines_of(part: str) -> pl.Expr:
    return columns.spelled(pl.col("diagnosis"), lambda diagnosis: "\n".join(json.loads(diagnosis).get(part) or []))


def _error_map(diagnosis: str) -> str | None:
    """As JSON, which the page's script draws."""
    found = json.loads(diagnosis).get("map")
    return json.dumps(found, separators=(",", ":")) if found else None


def _failures(failed: pl.DataFrame) -> Listing:
    gravest_first = failed.sort(pl.col("status") != "wrong", TUNING, maintain_order=True)
    data = gravest_first.select("status", *KERNEL, "started", "commit", "message", "rel_error", "diagnosis", "command")
    status = columns.status_column(columns.only_if(TUNING, "while tuning"))
    shown = [status, columns.KERNEL, columns.CASE, columns.MACHINE, columns.DATE]
    details = [
        Column("reason", pl.col("message"), style="prose"),
        Column("diagnosis", _lines_of("lines"), style="prose"),
        Column("where", columns.spelled(pl.col("diagnosis"), _error_map), style="map"),
        Column("stack", _lines_of("stack"), style="stack"),
        Column("repeat it", pl.col("command"), style="command"),
    ]
    return Listing("wrong", "", data, shown, "Nothing.", details=details, page_size=5)


def _above_peak(rows: pl.DataFrame) -> Listing:
    peak = columns.rate_column("its run's peak", pl.col("peak_flops"), pl.col("peak_bandwidth"))
    return Listing(
        "above-peak",
        "Rates above the device's peak",
        rows.select(*KERNEL, *TIMES, "peak_flops", "peak_bandwidth"),
        [columns.KERNEL, columns.CASE, columns.MACHINE, columns.RATE, peak],
        caption="Either the timer missed some work, or the kernel needs less work than the case counts.",
        page_size=5,
    )


def wrong(now: Latest) -> Topic:
    tables = [_failures(now.failed)]
    above_peak = now.current.filter(flagged("above-peak"))
    if len(above_peak):
        tables.append(_above_peak(above_peak))

    passed = [now.current.filter(RIGHT, ~FAILED), now.searches.filter(RIGHT, ~FAILED, ~flagged("winner"))]
    checked = pl.concat(rows.select(FILTERS) for rows in [now.failed, *passed])
    doubts = [Count("above the device's peak", above_peak)]
    tile = Tile(Count("wrong or failed", now.failed), Count("checked", checked), doubts)

    intro = "Wrong answers, crashes, hangs and errors, in each kernel's latest run and latest tuning on each machine."
    if len(now.current.filter(flagged("known-fault"))):
        intro += " Documented faults don't count here, and are listed under Failures."
    return Topic("wrong", "What is wrong", intro, tables, tile=tile)
