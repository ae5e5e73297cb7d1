"""What got slower. Pairs of rows are judged as `compare` judges them."""

from math import isfinite, log
from urllib.parse import urlencode

import polars as pl

from kernelmark.measure.statistics import THRESHOLD
from kernelmark.report import baselines, columns
from kernelmark.report.frames import FAILED, FILTERS, KERNEL, MOST_RUNS
from kernelmark.report.load import with_samples
from kernelmark.report.model import Column, Count, Listing, Record, Tile, Topic
from kernelmark.results import text
from kernelmark.results.compare import ENOUGH_PROCESSES, LOOSE_THRESHOLD, differences, judge
from kernelmark.results.row import Row

MOST_JUDGED = 1000  # judging a pair takes its samples from disk
_OUTCOME = {
    **dict.fromkeys(("verdict", "reason", "before_run_id", "before_date", "method", "differences"), pl.String),
    **dict.fromkeys(("before_ns", "after_ns", "ratio", "ratio_low", "ratio_high", "threshold"), pl.Float64),
}
_BETTER = pl.col("verdict").is_in(["faster", "fixed"])
_UNSURE = pl.col("verdict") == "inconclusive"
_WORSE = ~_BETTER & ~_UNSURE & ~pl.col("verdict").is_in(["same", "unchanged", "new"])


def _pairs(before: pl.DataFrame, after: pl.DataFrame, across_machines: bool) -> pl.DataFrame:
    """A line for each pair, with each side's `id`, which is its position in its frame."""
    positions = baselines.pairs(before, after, across_machines=across_machines)
    facts = ("id", "status", "median_ns", "ran_on", FAILED.alias("failed"))
    old = before.with_row_index("id").select(facts)[[position for position, _ in positions]]
    new = after.with_row_index("id").select(facts)[[position for _, position in positions]]
    return new.hstack(old.select(pl.all().name.suffix("_before")))


def _gravest_first(pairs: pl.DataFrame) -> pl.DataFrame:
    """Lost times and large slowdowns come first, then large gains, and then the pairs that moved little."""
    shift = (pl.col("median_ns") / pl.col("median_ns_before")).log()
    small = shift.abs() < log(1 + LOOSE_THRESHOLD)
    return pairs.sort(small, shift < 0, -shift.abs(), "id")


def _outcome(old: Row, new: Row) -> Record:
    if any(row.status == "ok" and not row.samples_ns for row in (old, new)):
        return {"verdict": "inconclusive", "reason": "a side has no samples"}
    change = judge(old, new, threshold=None)
    differing = differences([change])
    if old.config != new.config:
        old_config, new_config = (text.assignments(row.config) or "(none)" for row in (old, new))
        differing.insert(0, ("configuration", old_config, new_config))
    ratio = [value if isfinite(value) and value else None for value in change.ratio or ()]
    # New stalls hide in the medians, so they get no verdict, but they fail the gate as a regression.
    stalls_now = change.verdict == "inconclusive" and change.fails_gate
    return {
        "verdict": "stalls" if stalls_now else change.verdict,
        "reason": change.withheld or (None if new.status == "ok" else change.reason),
        "before_run_id": old.run_id,
        "before_date": f"{old.started:%Y-%m-%d %H:%M}",
        "method": change.method,
        "differences": "; ".join(f"{name} {was} → {now}" for name, was, now in differing),
        "before_ns": change.before_ns,
        "after_ns": change.after_ns,
        **dict(zip(("ratio", "ratio_low", "ratio_high"), ratio, strict=False)),
        "threshold": change.threshold,
    }


def _judged(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    outcomes = [_outcome(old, new) for old, new in zip(with_samples(before), with_samples(after), strict=True)]
    found = after.select(KERNEL).hstack(pl.DataFrame(outcomes, _OUTCOME))
    return found.with_columns(before_machine=before["ran_on"])


def _history_link(row: Record) -> str:
    view = {name: row[name] for name in ("workload", "backend", "kernel", "case")}
    if row["machine"] == row["before_machine"]:
        view["machine"] = row["machine"]
    return urlencode(view | {"at": "history"})


def _listing(name: str, title: str, found: pl.DataFrame, empty: str = "") -> Listing:
    verdict = Column(
        "verdict",
        pl.col("verdict").replace({"missing": "no longer timed"}),
        columns.spelled(pl.col("threshold"), "{:.0%} threshold".format),
        tone=pl.coalesce(columns.only_if(_BETTER, "good"), columns.only_if(_UNSURE, "warn"), pl.lit("bad")),
    )
    bounds = columns.ratio_interval(pl.col("ratio_low"), pl.col("ratio_high"))
    view = pl.struct("workload", "backend", "kernel", "case", "machine", "before_machine")
    shown = [
        verdict,
        columns.KERNEL,
        columns.CASE,
        columns.MACHINE,
        columns.duration_column("before", pl.col("before_ns"), pl.col("before_date")),
        columns.duration_column("after", pl.col("after_ns")),
        Column("after / before", columns.ratio(pl.col("ratio")), bounds, "number", order=pl.col("ratio")),
        Column("", pl.lit("history"), style="link", link=view.map_elements(_history_link, pl.String)),
    ]
    details = [
        Column("reason", pl.col("reason"), style="prose"),
        Column("what differs", pl.col("differences"), style="prose"),
    ]
    return Listing(name, title, found, shown, empty, details=details, page_size=8 if name == "slower" else 4)


def _intro(has_baseline: bool, unjudged: int) -> str:
    if has_baseline:
        sentences = ["Each result is compared with the baseline runs."]
    else:
        sentences = [
            "Each result is compared with the run before it on its machine.",
            f"A kernel that stays slow is compared with its last fast run, for up to {MOST_RUNS} runs.",
        ]
    sentences.append(
        f"The threshold is {LOOSE_THRESHOLD:.0%}, or {THRESHOLD:.0%} for ab "
        f"and with {ENOUGH_PROCESSES} processes a side."
    )
    if unjudged:
        sentences.append(f"The report tests the {MOST_JUDGED:,} pairs that moved most; kernelmark compare tests all.")
    return " ".join(sentences)


def changes(
    current: pl.DataFrame, stored: pl.DataFrame, ab_before: pl.DataFrame, baseline: pl.DataFrame | None
) -> Topic:
    """An `ab` run brings its own other side. Any other result is held against the baseline, or else its history."""
    has_baseline = baseline is not None
    earlier = (
        baselines.from_history(current, stored) if baseline is None else baselines.from_baseline(current, baseline)
    )
    before = pl.concat([earlier, ab_before])
    pairs = _pairs(before, current, across_machines=has_baseline)

    # A failure counts under "What is wrong" alone, and a right answer on one machine fixes nothing on another.
    was_timed = pl.col("status_before") == "ok"
    changed_status = pl.col("status") != pl.col("status_before")
    failed_elsewhere = pl.col("failed_before") & (pl.col("ran_on") != pl.col("ran_on_before"))
    comparable = _gravest_first(pairs.filter(~pl.col("failed"), ~failed_elsewhere, was_timed | changed_status))
    chosen, unjudged = comparable.head(MOST_JUDGED), comparable.slice(MOST_JUDGED)
    found = _judged(before[chosen["id_before"]], current[chosen["id"]])
    worse, better, unsure = (found.filter(kind) for kind in (_WORSE, _BETTER, _UNSURE))

    tags = current.select(FILTERS)
    paired = pl.int_range(pl.len()).is_in(pairs["id_before"].implode())
    gone = earlier.filter(~paired).join(current, [*FILTERS, "case"], "anti") if has_baseline else earlier.clear()
    doubts = [
        Count("inconclusive", unsure),
        Count("not judged", tags[unjudged["id"]]),
        Count("in the baseline only", gone),
    ]
    tile = Tile(Count("slower", worse), Count("compared", tags[comparable["id"]]), doubts)

    other = "the baseline runs" if has_baseline else "an earlier run on its machine"
    empty = "Nothing is clearly slower." if len(comparable) else f"Nothing to compare: no time has a match in {other}."
    tables = [_listing("slower", "", worse, empty)]
    if len(unsure):
        tables.append(_listing("inconclusive", "What could not be decided", unsure))
    if len(better):
        tables.append(_listing("faster", "What got better", better))
    counts = {
        "compared": len(comparable),
        "inconclusive": len(unsure),
        "not_judged": len(unjudged),
        "baseline_only": len(gone),
    }
    intro = _intro(has_baseline, len(unjudged)) if len(comparable) else ""
    return Topic("slower", "What got slower", intro, tables, counts=counts, tile=tile)
