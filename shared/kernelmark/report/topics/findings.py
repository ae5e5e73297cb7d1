"""What is wrong, and which kernel is fastest."""

import polars as pl

from kernelmark.measure.statistics import THRESHOLD
from kernelmark.report import wording
from kernelmark.report.frames import CASE, DEVICE, FAILED, PLATFORM, TIMED, TRUSTED, flagged
from kernelmark.report.model import Listing, Record, Topic
from kernelmark.results import text
from kernelmark.results.compare import LOOSE_THRESHOLD
from kernelmark.results.table import Cell

KERNEL = (*CASE, "dtype", *PLATFORM, "kernel", "config", "name", "flags", "threads", "run_id", "stage")
TIMES = ("median_ns", "median_low_ns", "median_high_ns", "flops", "bytes", "rel_error")
SPEEDUP = ("baseline", "speedup", "speedup_low", "speedup_high", "verdict", "verdict_reason")


def wrong(current: pl.DataFrame) -> Topic:
    def subject(row: Record) -> dict[str, Cell]:
        return {"kernel": wording.kernel_cell(row), "case": wording.case_cell(row), "device": wording.device_cell(row)}

    def failure(row: Record) -> dict[str, Cell]:
        reason = Cell(row["message"] or "", style="prose")
        return {"status": wording.status_cell(row["status"]), **subject(row), "reason": reason}

    def excess(row: Record) -> dict[str, Cell]:
        peaks = (text.rate(row["peak_flops"], 1e9, "FLOP/s"), text.rate(row["peak_bandwidth"], 1e9, "B/s"))
        return subject(row) | {"rate": wording.rate_cell(row), "peak": Cell(*peaks, "number")}

    failed = current.filter(FAILED).sort(pl.col("status") != "wrong", maintain_order=True)
    right, known = current.select(pl.col("status").is_in(["ok", "checked"]).sum(), flagged("known-fault").sum()).row(0)
    nothing = f"Nothing. {wording.count(right, 'result')} passed the parity check." if right else "Nothing was checked."
    tables = [Listing("wrong", "", failed.select("status", *KERNEL, "message", "rel_error"), failure, nothing)]
    if len(fast := current.filter(flagged("above-peak")).select(*KERNEL, *TIMES, "peak_flops", "peak_bandwidth")):
        why = "Either the timer missed some work, or the kernel needs less work than the case counts."
        tables.append(Listing("above-peak", "Rates above the device's peak", fast, excess, caption=why, first=4))
    intro = "Wrong answers, crashes, hangs and errors, in each kernel's latest run."
    aside = f" Not counted: {wording.count(known, 'documented fault')}, listed under Failures."
    return Topic("wrong", "What is wrong", intro + aside * bool(known), tables)


def _fastest_cells(row: Record) -> dict[str, Cell]:
    lead = text.ratio(row["runner_up_ns"] / row["median_ns"]) if row["runner_up"] else ""
    return {
        "case": wording.case_cell(row),
        "device": wording.device_cell(row),
        "fastest": wording.kernel_cell(row),
        "time": wording.time_cell(row),
        "rate": wording.rate_cell(row),
        "speed-up": wording.speedup_cell(row),
        "runner-up": Cell(row["runner_up"] or "", row["runner_up_backend"] or "", "code"),
        "lead": Cell(lead, "too close to call" if lead and not row["clear_lead"] else "", "number"),
    }


def fastest(current: pl.DataFrame) -> Topic:
    contest = (*CASE, *DEVICE)
    stalled_ns = pl.when(flagged("stalls")).then("stall_ns").fill_null(0)
    ranked = (
        current.filter(TIMED, ~flagged("above-peak"))
        .select(*KERNEL, *TIMES, *SPEEDUP, "hardware", overall_ns=pl.col("median_ns") + stalled_ns)
        .with_columns(contest=pl.int_range(pl.len()))
        .with_columns(pl.col("contest").min().over(contest))
        .sort("contest", "overall_ns")
    )

    def second(value: str | pl.Expr) -> pl.Expr:
        column = pl.col(value) if isinstance(value, str) else value
        return pl.when(pl.col("contest").shift(-1) == pl.col("contest")).then(column.shift(-1))

    together = (second("run_id") == pl.col("run_id")) & ~flagged("alone") & ~second(flagged("alone"))
    margin = 1 + pl.when(together).then(THRESHOLD).otherwise(LOOSE_THRESHOLD)
    clear = (second("median_ns") > margin * pl.col("median_ns")) & (second("median_low_ns") > pl.col("median_high_ns"))
    doubted = pl.col("verdict_reason").is_not_null() | (~together & (~TRUSTED | second(~TRUSTED)))
    best = (
        ranked.with_columns(
            runner_up=second("name"),
            runner_up_backend=second("backend"),
            runner_up_ns=second("median_ns"),
            clear_lead=clear & ~doubted,
        )
        .filter(pl.col("contest").is_first_distinct())
        .sort("workload", *DEVICE, "contest")
        .drop("contest", "overall_ns")
    )
    tables = [
        Listing(f"fastest-{hardware.lower()}", title, part, _fastest_cells)
        for hardware, title in (("accelerator", "On accelerators"), ("CPU", "On CPUs"))
        if len(part := best.filter(hardware=hardware))
    ]
    intro = (
        "For each case and device, among the kernels that were right, at a possible rate. "
        "Times are medians with their 95% interval. "
        f"A lead is clear when the intervals are apart and it passes {THRESHOLD:.0%}, "
        f"or {LOOSE_THRESHOLD:.0%} between runs."
    )
    return Topic("fastest", "The fastest kernels", intro, tables, empty="No kernel was timed.")
