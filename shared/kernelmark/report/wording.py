"""The cells and phrases that several topics share."""

from collections.abc import Sequence

import polars as pl

from kernelmark.report.frames import options
from kernelmark.report.model import Record
from kernelmark.results import text
from kernelmark.results.row import FAILURES
from kernelmark.results.table import Cell


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def joined(parts: Sequence[str | None]) -> str:
    return " · ".join(filter(None, parts))


def spaced(case: str) -> str:
    return case.replace(",", " ")


def timing(row: Record) -> str:
    return f"{row['timer']} timer, {row['cache']} cache"


def device(row: Record) -> str:
    return f"{row['device']} ({row['device_kind']})"


def threads(row: Record) -> str:
    return count(row["threads"], "thread") if row["threads"] else ""


def where(row: Record) -> str:
    return joined([device(row), timing(row)])


def platform(row: Record) -> str:
    return f"{row['backend']} on {where(row)}"


def whence(rows: pl.DataFrame) -> str:
    """For rows of one device. Where they have several backends, the legend names those."""
    first = rows.row(0, named=True)
    return platform(first) if rows["backend"].n_unique() == 1 else where(first)


def interval(row: Record) -> str:
    low, high = row["median_low_ns"], row["median_high_ns"]
    return f"{text.duration(low)} – {text.duration(high)}" if low and high else ""


def measurement(row: Record) -> str:
    """A point's tooltip."""
    if row["status"] != "ok":
        return joined([row["name"], row["status"], row["message"]])
    time = f"{text.duration(row['median_ns'])} ({interval(row)})".removesuffix(" ()")
    rate = text.rate(row["flops"], row["median_ns"], "FLOP/s") if row["flops"] else None
    return joined([f"{row['name']} ({row['backend']})", time, rate, threads(row), *row["flags"], spaced(row["case"])])


def case_cell(row: Record) -> Cell:
    return Cell(row["workload"], spaced(row["case"]), "case")


def device_cell(row: Record) -> Cell:
    return Cell(device(row), timing(row), "place")


def kernel_cell(row: Record) -> Cell:
    settings = options(row["config"]) if {"tuned", "borrowed", "winner"} & {*row["flags"]} else ""
    return Cell(row["name"], joined([row["backend"], threads(row), *row["flags"], spaced(settings)]), "code")


def duration_cell(ns: float | None, note: str = "") -> Cell:
    return Cell(text.duration(ns) if ns else "", note, "number")


def ratio_cell(value: float | None, low: float | None, high: float | None, note: str = "") -> Cell:
    ratio, _, bounds = text.ratio(value, low, high).partition(" ")
    return Cell(ratio if value else "", joined([bounds.strip("()"), note]), "number")


def time_cell(row: Record) -> Cell:
    return duration_cell(row["median_ns"], interval(row))


def rate_cell(row: Record) -> Cell:
    if not (row["flops"] and row["median_ns"]):
        return Cell("")
    rates = (text.rate(row["flops"], row["median_ns"], "FLOP/s"), text.rate(row["bytes"], row["median_ns"], "B/s"))
    return Cell(*rates, "number")


def speedup_cell(row: Record) -> Cell:
    """The tuner's baseline is the kernel's own default."""
    if not row["verdict"]:
        return (
            Cell("default" if "default" in row["flags"] else "baseline", style="quiet") if row["speedup"] else Cell("")
        )
    verdict = ": ".join(filter(None, [row["verdict"], row["verdict_reason"]]))
    cell = ratio_cell(row["speedup"], row["speedup_low"], row["speedup_high"], verdict)
    kernel, _, config = (row["baseline"] or "").partition("(")
    other = kernel if kernel != row["kernel"] else "default" if row["stage"] == "final" else config.removesuffix(")")
    return cell._replace(text=f"{cell.text} {other[:24]}{'…' * (len(other) > 24)}".strip())


def status_cell(status: str, note: str = "") -> Cell:
    style = "bad" if status in FAILURES else "good" if status in ("ok", "checked") else "warn"
    return Cell(status, note, "idle" if status == "unsupported" else style)
