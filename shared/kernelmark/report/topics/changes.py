"""What got slower. Rows are paired and judged as in `compare`, but only the pairs that could have changed."""

from collections.abc import Iterator
from math import isfinite, log

import polars as pl

from kernelmark.measure.statistics import THRESHOLD
from kernelmark.report import wording
from kernelmark.report.frames import SUBJECT, TRUSTED, newest, results
from kernelmark.report.load import with_samples
from kernelmark.report.model import Listing, Record, Topic
from kernelmark.report.topics.findings import KERNEL
from kernelmark.results import text
from kernelmark.results.compare import ENOUGH_PROCESSES, LOOSE_THRESHOLD, Change, differences, judge
from kernelmark.results.pairing import Key, pair
from kernelmark.results.table import Cell

MOST_JUDGED = 1000
_HALF_OF_AB = pl.col("stage").is_in(["before", "after"])
_OUTCOME = {
    **dict.fromkeys(("verdict", "before_run_id", "method", "differences"), pl.String),
    **dict.fromkeys(("before_ns", "after_ns", "ratio", "ratio_low", "ratio_high", "threshold"), pl.Float64),
}


def _keys(rows: pl.DataFrame) -> list[Key]:
    """The conditions count as part of the subject, since the report is silent about other devices' rows."""
    own_run = pl.when(_HALF_OF_AB).then("run_id").alias("own_run")
    subjects = pl.struct(*SUBJECT, own_run).rank("dense")
    return rows.select(subject=subjects, conditions=None, config=pl.col("config").rank("dense")).rows()


def _pairs(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    """A line for each pair, with each side's `id`, its position in its frame, and what `_suspects` needs."""
    keys = _keys(pl.concat(side.select(*SUBJECT, "stage", "run_id", "config") for side in (before, after)))
    pairs = pair(keys[: len(before)], keys[len(before) :])
    facts = ("id", "status", "median_ns", pl.col("process_samples").list.len().alias("processes"))
    old = before.with_row_index("id").select(facts)[[position for position, _ in pairs]]
    new = after.with_row_index("id").select(*facts, interleaved=_HALF_OF_AB)[[position for _, position in pairs]]
    return new.hstack(old.select(pl.all().name.suffix("_before")))


def _suspects(pairs: pl.DataFrame) -> pl.DataFrame:
    """The gravest first. With one process on a side, medians within the threshold can't be called a change."""
    shift = (pl.col("median_ns") / pl.col("median_ns_before")).log()
    exact = (pl.min_horizontal("processes", "processes_before") == 1) & ~pl.col("interleaved")
    quiet = exact & (shift.abs() < log(1 + LOOSE_THRESHOLD))
    timed = (pl.col("status") == "ok") & (pl.col("status_before") == "ok")
    return (
        pairs.filter(
            pl.when(timed).then(~quiet.fill_null(False)).otherwise(pl.col("status") != pl.col("status_before"))
        )
        .with_columns(shift=shift)
        .sort(pl.col("shift") < 0, -pl.col("shift").abs(), "id")
    )


def _outcome(change: Change) -> Record:
    ratio = [value if isfinite(value) and value else None for value in change.ratio] if change.ratio else [None] * 3
    configs = [text.assignments(row.config) or "(none)" for row in (change.before, change.after) if row]
    differing = [("configuration", configs[0], configs[-1])] * (configs[0] != configs[-1]) + differences([change])
    return {
        "verdict": change.verdict,
        "before_run_id": change.before and change.before.run_id,
        "method": change.method,
        "differences": "; ".join(f"{name} {old} → {new}" for name, old, new in differing),
        "before_ns": change.before_ns,
        "after_ns": change.after_ns,
        **dict(zip(("ratio", "ratio_low", "ratio_high"), ratio, strict=True)),
        "threshold": change.threshold,
    }


def _judged(before: pl.DataFrame, after: pl.DataFrame) -> Iterator[Record]:
    for old, new in zip(with_samples(before), with_samples(after), strict=True):
        if all(row.samples_ns or row.status != "ok" for row in (old, new)):
            yield _outcome(judge(old, new, threshold=None))
        else:
            yield {"verdict": "inconclusive"}


def _cells(row: Record) -> dict[str, Cell]:
    verdict = "no longer timed" if row["verdict"] == "missing" else row["verdict"]
    rule = f"{row['threshold']:.0%} threshold" if row["threshold"] else ""
    return {
        "verdict": Cell(verdict, rule, "good" if verdict in ("faster", "fixed") else "bad"),
        "kernel": wording.kernel_cell(row),
        "case": wording.case_cell(row),
        "device": wording.device_cell(row),
        "before": wording.duration_cell(row["before_ns"]),
        "after": wording.duration_cell(row["after_ns"]),
        "after/before": wording.ratio_cell(row["ratio"], row["ratio_low"], row["ratio_high"]),
        "what differs": Cell(row["differences"] or "", style="prose"),
    }


def changes(rows: pl.DataFrame, stored: pl.DataFrame, current: pl.DataFrame, against: pl.DataFrame | None) -> Topic:
    """An `ab` run brings its own other side. Any other is held against `against`, or else the run before it."""
    earlier = (stored if against is None else results(against)).filter(pl.col("stage") != "after", TRUSTED)
    earlier = newest(
        earlier.join(current.select(*SUBJECT, "run_id"), [*SUBJECT, "run_id"], "anti", maintain_order="left")
    )
    before = pl.concat([earlier.drop("name"), rows.filter(stage="before")])
    pairs = _pairs(before, current)
    suspects = _suspects(pairs)
    chosen = suspects.head(MOST_JUDGED)
    outcomes = pl.DataFrame(list(_judged(before[chosen["id_before"]], current[chosen["id"]])), _OUTCOME)
    found = current[chosen["id"]].select(KERNEL).hstack(outcomes)

    better = pl.col("verdict").is_in(["faster", "fixed"])
    worse = ~better & ~pl.col("verdict").is_in(["same", "inconclusive", "unchanged", "new"])
    other = "the run before" if against is None else "the baseline runs"
    unjudged, unsure = len(suspects) - len(chosen), len(found.filter(verdict="inconclusive"))
    gone = 0 if against is None else len(earlier.join(current, SUBJECT, "anti"))
    sentences = [
        f"Compared with {other}: {len(pairs):,} of {wording.count(len(current), 'result')}.",
        f"The threshold is {LOOSE_THRESHOLD:.0%}, or {THRESHOLD:.0%} for ab "
        f"and with {ENOUGH_PROCESSES} processes a side.",
        f"Inconclusive: {unsure:,}." * bool(unsure),
        f"In the baseline only: {gone:,}." * bool(gone),
        f"Not judged: {unjudged:,} more that may have changed; kernelmark compare judges all." * bool(unjudged),
    ]
    nothing = f"Nothing to compare: no result has a counterpart in {'an earlier run' if against is None else other}."
    slower = Listing("slower", "", found.filter(worse), _cells, "Nothing." if len(pairs) else nothing)
    faster = Listing("faster", "What got better", found.filter(better), _cells, first=4)
    return Topic(
        "slower",
        "What got slower",
        " ".join(filter(None, sentences)) if len(pairs) else "",
        [slower, faster] if len(faster.data) else [slower],
        counts={"compared": len(pairs), "inconclusive": unsure, "not_judged": unjudged, "baseline_only": gone},
    )
