"""Which earlier result each current result is compared with."""

from math import inf

import polars as pl

from kernelmark.measure.statistics import THRESHOLD
from kernelmark.report.frames import MOST_RUNS, SUBJECT, TRUSTED
from kernelmark.report.latest import newest
from kernelmark.report.machines import before_driver_updates
from kernelmark.results.compare import ENOUGH_PROCESSES, LOOSE_THRESHOLD
from kernelmark.results.pairing import Key, pair

HALF_OF_AB = pl.col("stage").is_in(["before", "after"])
PROCESSES = pl.col("process_samples").list.len()
_RUNS_A_LEVEL = 3
_LINE = (*SUBJECT, "name")  # one line of a history


def _candidates(rows: pl.DataFrame, current: pl.DataFrame) -> pl.DataFrame:
    usable = rows.filter(pl.col("stage") != "after", TRUSTED)
    return usable.join(current.select(*SUBJECT, "run_id"), [*SUBJECT, "run_id"], "anti", maintain_order="left")


def _before_a_regression(earlier: pl.DataFrame, current: pl.DataFrame) -> pl.DataFrame:
    """For each line that has one, the last result that was clearly faster than every result since.

    Any long history has a lucky run, so the results that led up to this one must have been that fast too.
    """
    facts = [pl.col(*_LINE, "median_ns"), PROCESSES.alias("processes")]
    lines = pl.concat(
        [earlier.with_row_index("row").select(*facts, "row"), current.select(*facts, row=pl.lit(None, pl.UInt32))]
    )
    ns, processes = pl.col("median_ns"), pl.col("processes")
    level = pl.max_horizontal(ns, ns.rolling_median(_RUNS_A_LEVEL, min_samples=1))
    best_since = ns.fill_null(inf).cum_min(reverse=True).shift(-1)
    replicated = (processes >= ENOUGH_PROCESSES) & (processes.last() >= ENOUGH_PROCESSES)
    margin = 1 + pl.when(replicated).then(THRESHOLD).otherwise(LOOSE_THRESHOLD)
    recent = pl.int_range(pl.len()).reverse() < MOST_RUNS
    ends_now = pl.col("row").last().is_null()
    found = lines.filter((recent & ends_now & ns.is_not_null() & (level * margin < best_since)).over(_LINE))
    return earlier[found.unique(_LINE, keep="last", maintain_order=True)["row"].drop_nulls()]


def from_history(current: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """The run before. But a regression must not pass once it is a run old, so it keeps the run that it fell behind."""
    inherited = before_driver_updates(stored)  # they precede the machine's own rows, so each history stays in order
    earlier = _candidates(pl.concat([inherited, stored]), current)
    previous = newest(earlier)
    if len(previous) == len(earlier):
        return previous
    held = _before_a_regression(earlier, current)
    return pl.concat([held, previous.join(held, _LINE, "anti", maintain_order="left")])


def from_baseline(current: pl.DataFrame, baseline: pl.DataFrame) -> pl.DataFrame:
    return newest(_candidates(baseline, current))


def pairs(before: pl.DataFrame, after: pl.DataFrame, *, across_machines: bool) -> list[tuple[int, int]]:
    """The positions of each pair, as `compare` pairs them, but never across devices, timers or cache modes.

    With `across_machines`, a machine that only one side has may pair with one that only the other side has. That is
    how a new label is compared with the old.
    """
    machine = pl.col("machine")
    if across_machines:
        on_both_sides = set(before["machine"].unique()) & set(after["machine"].unique())
        machine = pl.when(machine.is_in(list(on_both_sides))).then(machine)
    own_run = pl.when(HALF_OF_AB).then("run_id")
    subject = pl.struct(*(name for name in SUBJECT if name != "machine"), machine=machine, own_run=own_run)
    both = pl.concat(side.select(*SUBJECT, "stage", "run_id", "config") for side in (before, after))
    keys: list[Key] = both.select(
        subject.rank("dense").alias("subject"), pl.col("machine", "config").rank("dense")
    ).rows()
    return pair(keys[: len(before)], keys[len(before) :])
