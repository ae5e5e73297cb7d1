"""Which kernel is fastest on each case and machine, and whether its lead is clear."""

from dataclasses import replace

import polars as pl

from kernelmark.measure.statistics import THRESHOLD
from kernelmark.report import columns
from kernelmark.report.frames import CASE, DEVICE, KERNEL, SPEEDUP, TIMED, TIMES, TRUSTED, flagged
from kernelmark.report.model import Column, Count, Listing, Tile, Topic
from kernelmark.results.compare import LOOSE_THRESHOLD

_CONTEST = pl.col("contest")


def _of_runner_up(value: pl.Expr) -> pl.Expr:
    """The rows are sorted by contest and then by time, so a winner's runner-up is the next row."""
    return pl.when(_CONTEST.shift(-1) == _CONTEST).then(value.shift(-1))


def _lead() -> dict[str, pl.Expr]:
    """Where the run judged this pair, the lead is that verdict, so that no pair has two."""
    median, verdict, speedup = pl.col("median_ns"), pl.col("verdict"), pl.col("speedup")
    same_run = _of_runner_up(pl.col("run_id")) == pl.col("run_id")
    together = same_run & ~flagged("alone") & ~_of_runner_up(flagged("alone"))

    # Only in a plain run is a verdict about another kernel.
    plain_run = pl.col("stage") == "run"
    is_baseline = plain_run & verdict.is_null() & speedup.is_not_null()
    leads_baseline = together & _of_runner_up(is_baseline) & verdict.is_not_null()
    baseline_leads = together & is_baseline & _of_runner_up(verdict).is_not_null()

    margin = 1 + pl.when(together).then(THRESHOLD).otherwise(LOOSE_THRESHOLD)
    far_ahead = _of_runner_up(median) > margin * median
    intervals_apart = _of_runner_up(pl.col("median_low_ns")) > pl.col("median_high_ns")
    level_with_baseline = plain_run & verdict.is_not_null() & (verdict != "faster")
    withheld = pl.col("verdict_reason").is_not_null()
    starved_apart = ~together & (~TRUSTED | _of_runner_up(~TRUSTED))
    clear_by_times = far_ahead & intervals_apart & ~(level_with_baseline | withheld | starved_apart)
    return {
        "lead": pl.coalesce(
            pl.when(leads_baseline).then(speedup),
            pl.when(baseline_leads).then(1 / _of_runner_up(speedup)),
            _of_runner_up(median) / median,
        ),
        "clear_lead": pl.coalesce(
            pl.when(leads_baseline).then(verdict == "faster"),
            pl.when(baseline_leads).then(_of_runner_up(verdict) == "slower"),
            clear_by_times,
        ),
    }


def _winners(timed: pl.DataFrame) -> pl.DataFrame:
    stalled_ns = pl.when(flagged("stalls")).then("stall_ns").fill_null(0)
    ranked = (
        timed.filter(~flagged("above-peak"))
        .select(*KERNEL, *TIMES, *SPEEDUP, "hardware", overall_ns=pl.col("median_ns") + stalled_ns)
        .with_row_index("contest")
        .with_columns(_CONTEST.min().over(*CASE, *DEVICE))
        .sort("contest", "overall_ns")
    )
    return (
        ranked.with_columns(
            runner_up=_of_runner_up(pl.col("name")),
            runner_up_backend=_of_runner_up(pl.col("backend")),
            runner_up_ns=_of_runner_up(pl.col("median_ns")),
            **_lead(),
        )
        .filter(_CONTEST.is_first_distinct())
        .sort("workload", *DEVICE, "contest")
        .drop("contest", "overall_ns")
    )


def _lead_column() -> Column:
    other_backend = pl.when(pl.col("runner_up_backend") != pl.col("backend")).then("runner_up_backend")
    runner_up = columns.joined("over " + pl.col("runner_up"), pl.format("({})", other_backend), separator=" ")
    unclear = ~pl.col("clear_lead").fill_null(False)
    note = columns.joined(runner_up, columns.only_if(unclear, "too close to call"))
    lead = pl.col("lead")
    return Column("lead", columns.ratio(lead), note, "number", columns.only_if(unclear, "quiet"), order=lead)


def fastest(current: pl.DataFrame) -> Topic:
    timed = current.filter(TIMED)
    winners = _winners(timed)
    kernel = replace(columns.KERNEL, name="fastest")
    shown = [columns.CASE, columns.MACHINE, kernel, columns.TIME, columns.RATE, columns.SPEEDUP, _lead_column()]
    tables = [
        Listing(f"fastest-{hardware.lower()}", title, part, shown, page_size=10)
        for hardware, title in (("accelerator", "On accelerators"), ("CPU", "On CPUs"))
        if len(part := winners.filter(hardware=hardware))
    ]
    intro = (
        "For each case and machine, among the kernels that were right, at a possible rate. "
        "Times are medians with their 95% interval. Where the run judged the two leaders, the lead is its verdict. "
        f"Any other lead is clear when the intervals are apart and it passes {THRESHOLD:.0%}, "
        f"or {LOOSE_THRESHOLD:.0%} between runs."
    )
    tile = Tile(Count("timed", timed))
    return Topic("fastest", "The fastest kernels", intro, tables, empty="No kernel was timed.", tile=tile)
