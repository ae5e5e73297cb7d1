"""Which rows belong together, and which of them still count."""

import json
from collections.abc import Callable, Iterator, Sequence

import polars as pl

from kernelmark.results import text
from kernelmark.results.doubts import UNTRUSTED
from kernelmark.results.row import FAILURES

TIMING = ("timer", "cache")
DEVICE = ("device", "device_kind", *TIMING)  # times are ranked only where all of these agree
PLATFORM = ("backend", *DEVICE)
CASE = ("workload", "case")
# What a later run replaces. A parity suite times nothing, so it must not displace the times of a case that it shares.
SUBJECT = (*PLATFORM, *CASE, "kernel", "parity")
FILTERS = ("workload", "device", "dtype")

TIMED = pl.col("status") == "ok"
TUNING = pl.col("stage").is_in(["trial", "final", "survey"])


def flagged(flag: str) -> pl.Expr:
    return pl.col("flags").list.contains(flag)


FAILED = pl.col("status").is_in(FAILURES) & ~flagged("known-fault")
TRUSTED = ~pl.any_horizontal(flagged(flag) for flag in UNTRUSTED)


def translated(column: pl.Series, translate: Callable[[str], str]) -> pl.Series:
    """A Python function of a text column, called once for each distinct value."""
    return column.replace({value: translate(value) for value in column.unique().drop_nulls()})


def options(config: str) -> str:
    return text.assignments(json.loads(config))


def named(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `name`: the kernel, its configuration where a run had several, and its precision if that is not the dtype."""
    several = pl.len().over("run_id", "stage", *CASE, "kernel") > 1
    shown = rows.select(pl.when(several & (pl.col("config") != "{}")).then("config")).to_series()
    precision = pl.when(pl.col("precision") != pl.col("dtype")).then(pl.format(" [{}]", "precision"))
    parts = [pl.col("kernel"), "(" + pl.lit(translated(shown, options)) + ")", precision]
    return rows.with_columns(name=pl.concat_str(parts, ignore_nulls=True))


def results(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows that speak for a kernel: not `ab`'s old build, and of a tuning run only the winner."""
    return named(rows.filter(pl.col("stage").is_in(["run", "after"]) | flagged("winner")))


def newest(rows: pl.DataFrame, *by: str | pl.Expr) -> pl.DataFrame:
    """For each kernel on each case and platform, the rows of the last run that had it."""
    return rows.filter(pl.col("run_id") == pl.col("run_id").last().over(*SUBJECT, *by))


def fairly(frame: pl.DataFrame, most: int) -> pl.DataFrame:
    """At most so many rows, in order, with the same share for each choice that the page's filters offer."""
    if len(frame) <= most:
        return frame
    keys = [name for name in FILTERS if name in frame.columns]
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
            turns=pl.col("workload").first() + pl.col("hardware").first(),
        )
        .filter("keep")
        .sort("merit", descending=True, nulls_last=True, maintain_order=True)
        .sort(pl.int_range(pl.len()).over("turns"), maintain_order=True)
    )
    return (frame[found["member"][at]] for at in range(len(found)))
