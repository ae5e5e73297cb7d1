"""Which rows belong together, and ways to take a few of many."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl

from kernelmark.results import text
from kernelmark.results.doubts import UNTRUSTED
from kernelmark.results.row import FAILURES

TIMING = ("timer", "cache")
DEVICE = ("machine", "device", "device_kind", *TIMING)  # times are ranked only where all of these agree
PLATFORM = ("backend", *DEVICE)
CASE = ("workload", "case")
# What a later run replaces. A parity suite times nothing, so it must not displace the times of a case that it shares.
SUBJECT = (*PLATFORM, *CASE, "kernel", "parity")
# A chart of several cases holds one workload, in one dtype, and either forward or backward passes.
FAMILY = ("workload", "dtype", "pass")
FILTERS = ("workload", "machine", "backend", "kernel", "dtype", "pass")

# The columns that most tables store.
KERNEL = (*CASE, "dtype", "pass", *PLATFORM, "kernel", "config", "name", "flags", "threads", "run_id", "stage")
TIMES = ("median_ns", "median_low_ns", "median_high_ns", "flops", "bytes", "rel_error")
SPEEDUP = ("baseline", "speedup", "speedup_low", "speedup_high", "verdict", "verdict_reason")

MOST_RUNS = 30  # how far back a history goes


def flagged(flag: str) -> pl.Expr:
    return pl.col("flags").list.contains(flag)


TIMED = pl.col("status") == "ok"
RIGHT = pl.col("status").is_in(["ok", "checked"])
FAILED = (pl.col("status").is_in(FAILURES) & ~flagged("known-fault")) | flagged("bad-timer")
TRUSTED = ~pl.any_horizontal(flagged(flag) for flag in UNTRUSTED)
TUNING = pl.col("stage").is_in(["trial", "final", "survey"])


def translated(column: pl.Series, translate: Callable[[Any], str | None]) -> pl.Series:
    """A Python function of a column, called once for each distinct value. A null stays null."""
    values = column.unique().drop_nulls()
    texts = pl.Series([translate(value) for value in values.to_list()], dtype=pl.String)
    if values.is_empty():
        return column.cast(pl.String)
    return column.replace_strict(values, texts, default=None, return_dtype=pl.String)


def options(config: str) -> str:
    return text.assignments(json.loads(config))


def named(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `name`: the kernel, its configuration where a run had several, and its precision if that is not the dtype."""
    several = pl.len().over("run_id", "stage", *CASE, "kernel") > 1
    shown = rows.select(pl.when(several & (pl.col("config") != "{}")).then("config")).to_series()
    precision = pl.when(pl.col("precision") != pl.col("dtype")).then(pl.format(" [{}]", "precision"))
    parts = [pl.col("kernel"), "(" + pl.lit(translated(shown, options)) + ")", precision]
    return rows.with_columns(name=pl.concat_str(parts, ignore_nulls=True))


def fairly(frame: pl.DataFrame, most: int) -> pl.DataFrame:
    """At most so many rows, in order, with the same share for each workload, machine and dtype."""
    if len(frame) <= most:
        return frame
    keys = [name for name in ("workload", "machine", "dtype") if name in frame.columns]
    turn = pl.int_range(pl.len()).over(keys) if keys else pl.int_range(pl.len())
    return frame.filter(turn.rank("ordinal") <= most)


def thinned(frame: pl.DataFrame, most: int) -> pl.DataFrame:
    """At most so many rows, evenly spaced, with the first and the last."""
    return frame if len(frame) <= most else frame[[i * (len(frame) - 1) // (most - 1) for i in range(most)]]


def groups(
    frame: pl.DataFrame, by: Sequence[str], merit: pl.Expr, keep: pl.Expr | None = None
) -> Iterator[pl.DataFrame]:
    """The most deserving first, but with the workloads taking turns. Each is cut out only when it is asked for."""
    found = (
        frame.with_row_index("member")
        .group_by(by, maintain_order=True)
        .agg(
            "member",
            merit=merit,
            keep=pl.len() > 0 if keep is None else keep,
            turns=pl.concat_str("workload", "hardware", "pass").first(),
        )
        .filter("keep")
        .sort("merit", descending=True, nulls_last=True, maintain_order=True)
        .sort(pl.int_range(pl.len()).over("turns"), maintain_order=True)
    )
    return (frame[found["member"][at]] for at in range(len(found)))
