"""The phrases that several topics' charts share."""

from collections.abc import Sequence

import polars as pl

from kernelmark.report.model import Record
from kernelmark.results import text


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def joined(parts: Sequence[str | None]) -> str:
    return " · ".join(filter(None, parts))


def some_of(shown: int, total: int, things: str) -> str | None:
    """A note for a chart that leaves something out."""
    return f"{shown} of {total:,} {things}" if shown < total else None


def spaced(case: str) -> str:
    return case.replace(",", " ")


def workload(row: Record) -> str:
    return f"{row['workload']}, backward" if row["pass"] == "backward" else row["workload"]


def family(row: Record) -> str:
    """The workload with its pass and dtype, for a chart of several cases."""
    return workload(row) if row["dtype"] == "none" else f"{workload(row)}, {row['dtype']}"


def timing(row: Record) -> str:
    return f"{row['timer']} timer, {row['cache']} cache"


def threads(row: Record) -> str:
    return count(row["threads"], "thread") if row["threads"] else ""


def where(row: Record) -> str:
    return joined([f"{row['machine']} ({row['device_kind']})", timing(row)])


def platform(row: Record) -> str:
    return f"{row['backend']} on {where(row)}"


def whence(rows: pl.DataFrame) -> str:
    """For rows of one machine. Where they have several backends, the legend names those."""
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
