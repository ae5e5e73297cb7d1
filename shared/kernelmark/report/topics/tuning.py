"""What the tuner chose, how to use it, and what else it tried."""

import json
import shlex

import polars as pl

from kernelmark.report import columns
from kernelmark.report.frames import CASE, KERNEL, PLATFORM, RIGHT, SPEEDUP, TIMED, TIMES, flagged, groups
from kernelmark.report.latest import Latest
from kernelmark.report.model import Column, Listing, Record, Topic
from kernelmark.report.topics.heat_maps import heat_maps
from kernelmark.run.record.command import config_argument

_SEARCH = ("run_id", *PLATFORM, *CASE, "kernel")
_STORED = (*(name for name in KERNEL if name != "name"), "status", *TIMES, *SPEEDUP)
_CONFIGURATION = Column(
    "configuration",
    pl.coalesce(pl.when(pl.col("config") != "{}").then(columns.settings(pl.col("config"))), pl.lit("none")),
    columns.joined(pl.col("kernel"), pl.col("backend")),
    "code",
)


def _arguments(row: Record) -> list[str]:
    """What names the winner's kernel and case on the command line."""
    arguments = [row["workload"], "--backend", row["backend"], "--kernel", row["kernel"]]
    if row["device_kind"] == "cpu" and row["backend"] != "numpy":
        arguments += ["--device", "cpu"]
    for assignment in filter(None, row["case"].split(",")):
        arguments += ["--set", assignment]
    return arguments


def _run_command(row: Record) -> str:
    arguments = _arguments(row)
    for name, value in json.loads(row["config"]).items():
        arguments += ["--config", config_argument(name, value)]
    return shlex.join(["kernelmark", "run", *arguments])


def _export_command(row: Record) -> str:
    return shlex.join(["kernelmark", "tune", *_arguments(row), "--export", "configs.py"])


def _winners(winners: pl.DataFrame) -> Listing:
    row = pl.struct("workload", "case", "backend", "device_kind", "kernel", "config")
    details = [
        Column("run it", row.map_elements(_run_command, pl.String), style="command"),
        Column("export it", row.map_elements(_export_command, pl.String), style="command"),
    ]
    caption = (
        "The tuner saved each winner in reports/tuned, where later runs on the same model of device find it. "
        "Commit that folder to share it. For a kernel of your own, add its --load to these commands."
    )
    shown = [columns.CASE, columns.MACHINE, _CONFIGURATION, columns.TIME, columns.SPEEDUP]
    return Listing("winners", "Winners", winners.select(_STORED), shown, caption=caption, details=details, page_size=4)


def _finalists(finals: pl.DataFrame) -> Listing:
    data = finals.sort(*_SEARCH, ~flagged("winner"), "median_ns", nulls_last=True).select(_STORED)
    roles = columns.joined(*(columns.only_if(flagged(role), role) for role in ("winner", "default")), separator=", ")
    role_tone = pl.coalesce(columns.only_if(flagged("winner"), "good"), pl.lit("idle"))
    status = columns.status_column()
    result = Column(
        "result",
        pl.when(RIGHT).then(roles).otherwise(status.text),
        pl.when(~RIGHT).then(roles),
        tone=pl.when(RIGHT).then(role_tone).otherwise(status.tone),
    )
    shown = [columns.CASE, columns.MACHINE, _CONFIGURATION, result, columns.TIME, columns.SPEEDUP]
    return Listing("finalists", "Finalists", data, shown, page_size=6)


def tuning(now: Latest) -> Topic:
    finals = now.searches.filter(stage="final")
    tables = [table for table in (_winners(now.winners), _finalists(finals)) if len(table.data)]

    tried = pl.col("config").filter(pl.col("stage") == "trial").n_unique()
    searches = groups(now.searches.filter(pl.col("status") != "checked"), _SEARCH, TIMED.sum(), keep=tried > 1)
    return Topic(
        "tuning",
        "Tuning",
        "Trials have few samples, so their colours show the landscape and no more. A blank cell was not tried, and "
        "a red one failed. The finalists were timed again, in shared rounds, to name the winner.",
        tables,
        (chart for search in searches for chart in heat_maps(search)),
        "No timed tuning run is among these results. Start one with kernelmark tune.",
    )
