"""The columns that several tables share, and the expressions that spell them. A null is an empty cell."""

from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl

from kernelmark.report import wording
from kernelmark.report.frames import RIGHT, TUNING, flagged, options, translated
from kernelmark.report.model import NOTHING, Column
from kernelmark.results import text
from kernelmark.results.row import FAILURES


def spelled(value: pl.Expr, spell: Callable[[Any], str | None]) -> pl.Expr:
    """A Python function as an expression. It is called once for each distinct value."""
    return value.map_batches(partial(translated, translate=spell), return_dtype=pl.String)


def joined(*parts: pl.Expr, separator: str = " · ") -> pl.Expr:
    """The parts that are not empty."""
    present = [pl.when(part != "").then(part) for part in parts]
    return pl.concat_str(present, separator=separator, ignore_nulls=True)


def only_if(condition: pl.Expr, words: str) -> pl.Expr:
    return pl.when(condition).then(pl.lit(words))


def _rounded(value: pl.Expr, digits: int) -> pl.Expr:
    """Rounding to the digits that are shown leaves few distinct values to spell."""
    value = value.cast(pl.Float64)
    return pl.when(value.is_finite()).then(value.round_sig_figs(digits))


def duration(ns: pl.Expr) -> pl.Expr:
    return spelled(_rounded(ns, 3), text.duration)


def per_second(rate: pl.Expr, unit: str) -> pl.Expr:
    return spelled(_rounded(pl.when(rate > 0).then(rate), 3), lambda value: text.rate(value, 1e9, unit))


def small(value: pl.Expr) -> pl.Expr:
    return spelled(_rounded(value, 2), text.small)


def ratio(value: pl.Expr) -> pl.Expr:
    return spelled(pl.when(value.is_finite()).then(value), text.ratio)


def ratio_interval(low: pl.Expr, high: pl.Expr) -> pl.Expr:
    return pl.format("{}–{}", ratio(low).str.strip_suffix("×"), ratio(high).str.strip_suffix("×"))


def spaced(assignments: pl.Expr) -> pl.Expr:
    return assignments.str.replace_all(",", " ", literal=True)


def settings(config: pl.Expr) -> pl.Expr:
    return spaced(spelled(config, options))


def duration_column(name: str, ns: pl.Expr, note: pl.Expr = NOTHING) -> Column:
    return Column(name, duration(ns), note, "number", order=ns)


def count_column(name: str, number: pl.Expr) -> Column:
    return Column(name, spelled(number, "{:,}".format), style="number", order=number)


def rate_column(name: str, flops: pl.Expr, bandwidth: pl.Expr) -> Column:
    """A workload that counts no operations has only its bandwidth."""
    computing, moving = per_second(flops, "FLOP/s"), per_second(bandwidth, "B/s")
    note = pl.when(flops > 0).then(moving)
    return Column(name, pl.coalesce(computing, moving), note, "number", order=pl.coalesce(flops, bandwidth))


def status_column(note: pl.Expr = NOTHING) -> Column:
    status = pl.col("status")
    tone = pl.coalesce(
        only_if(status.is_in(FAILURES) | flagged("bad-timer"), "bad"),
        only_if(RIGHT, "good"),
        only_if(status == "unsupported", "idle"),
        pl.lit("warn"),
    )
    return Column("status", pl.coalesce(only_if(flagged("bad-timer"), "bad timer"), status), note, tone=tone)


def _speedup_column() -> Column:
    # The tuner's baseline is the kernel's own default, and `ab`'s is the build from before the change.
    baseline = pl.coalesce(
        only_if(pl.col("stage") == "final", "default"),
        only_if(pl.col("stage") == "after", "before"),
        spaced(pl.col("baseline")),
    )
    judged = pl.col("verdict").is_not_null()
    is_baseline = ~judged & pl.col("speedup").is_not_null()
    role = pl.coalesce(only_if(flagged("default"), "default"), pl.lit("baseline"))
    note = joined(
        ratio_interval(pl.col("speedup_low"), pl.col("speedup_high")),
        joined(pl.col("verdict"), "vs " + baseline, separator=" "),
        pl.col("verdict_reason"),
    )
    return Column(
        "speed-up",
        pl.when(is_baseline).then(role).otherwise(ratio(pl.col("speedup"))),
        pl.when(judged).then(note),
        "number",
        tone=only_if(is_baseline, "quiet"),
        order=pl.col("speedup"),
    )


_NS = pl.col("median_ns")
_INTERVAL = pl.format("{} – {}", duration(pl.col("median_low_ns")), duration(pl.col("median_high_ns")))
_CHOSEN_CONFIG = pl.when(flagged("tuned") | flagged("borrowed") | flagged("pinned") | TUNING).then("config")

THREADS = spelled(pl.col("threads"), lambda threads: wording.count(threads, "thread"))
TIMING = pl.format("{} timer, {} cache", "timer", "cache")

CASE = Column("case", pl.col("workload"), spaced(pl.col("case")), "case")
MACHINE = Column("machine", pl.col("machine"), TIMING, "place")
KERNEL = Column(
    "kernel",
    pl.col("name"),
    joined(pl.col("backend"), pl.col("flags").list.join(" · "), settings(_CHOSEN_CONFIG)),
    "code",
)
TIME = duration_column("time", _NS, _INTERVAL)
RATE = rate_column("rate", pl.col("flops") / _NS * 1e9, pl.col("bytes") / _NS * 1e9)
SPEEDUP = _speedup_column()
DATE = Column(
    "date (UTC)", pl.col("started").dt.strftime("%Y-%m-%d %H:%M"), pl.col("commit"), "date", order=pl.col("started")
)
