"""What a kernel's speed is worth: against the device's limits, and against its error."""

from math import inf

import altair as alt
import polars as pl

from kernelmark.report import drawing, wording
from kernelmark.report.frames import CASE, DEVICE, PLATFORM, TIMED, TRUSTED, groups, thinned
from kernelmark.report.model import Chart, Topic
from kernelmark.results import text


def _cloud(rows: pl.DataFrame, *more: str) -> tuple[pl.DataFrame, list[str]]:
    kept, notes = drawing.kernel_series(rows)
    shown = thinned(kept.sort("series", maintain_order=True), drawing.MOST_POINTS)
    return drawing.points(shown, *more), notes + [f"{len(shown)} of {len(kept):,} points"] * (len(shown) < len(kept))


def _roofline(rows: pl.DataFrame) -> Chart:
    data, notes = _cloud(rows, "flops_per_byte", "flops_per_second", "peak_flops", "peak_bandwidth")
    bandwidth = max(rows["peak_bandwidth"].drop_nulls(), default=None)
    peaks = rows.group_by("precision").agg(pl.col("peak_flops").max()).sort("precision")
    roofs = dict(peaks.group_by("peak_flops").agg(pl.col("precision").str.join(", ")).sort("peak_flops").iter_rows())
    slope = bandwidth or inf
    across = drawing.log_axis(
        "arithmetic intensity, FLOP a byte",
        [*data["flops_per_byte"], *(peak / slope * side for peak in roofs for side in (0.15, 8))],
        drawing.NUMBER,
    )
    left, right = across["scale"].domain
    lines = [
        {"roof": peak, "x": x, "y": min(peak, x * slope)} for peak in roofs for x in (left, peak / slope or left, right)
    ]
    labels = [
        {"x": peak / slope or left, "y": peak, "text": f"{of}: {text.rate(peak, 1e9, 'FLOP/s')}"}
        for peak, of in roofs.items()
    ]
    up = drawing.log_axis("rate", [*data["flops_per_second"], *(line["y"] for line in lines)], drawing.FLOPS, 0.1)
    marks = alt.layer(
        drawing.canvas(lines)
        .mark_line(color=drawing.INK, strokeWidth=1.3, aria=False)
        .encode(x="x:Q", y="y:Q", detail="roof:N"),
        drawing.canvas(labels)
        .mark_text(align="left", dx=3, dy=-8, color=drawing.INK, aria=False)
        .encode(x="x:Q", y="y:Q", text="text:N"),
        drawing.canvas()
        .mark_point(filled=True, size=56, opacity=0.85)
        .encode(alt.X("flops_per_byte:Q", **across), alt.Y("flops_per_second:Q", **up), description="about:N")
        .encode(**drawing.by_series(drawing.series_names(data))),
    )
    first = rows.row(0, named=True)
    memory = f"memory at {text.rate(slope, 1e9, 'B/s')}" if bandwidth else "memory bandwidth unknown"
    subtitle = wording.joined([wording.whence(rows), wording.threads(first), memory, *notes])
    return Chart(f"{first['workload']}: roofline", [subtitle], data, marks.properties(height=260))


def roofline(current: pl.DataFrame) -> Topic:
    rows = current.filter(
        TIMED, TRUSTED, pl.col("peak_flops") > 0, pl.col("flops") > 0, pl.col("bytes") > 0
    ).with_columns(
        precision=pl.coalesce("precision", "dtype"),
        flops_per_byte=pl.col("flops") / pl.col("bytes"),
        flops_per_second=pl.col("flops") / pl.col("median_ns") * 1e9,
    )
    # A measured peak is one library's on so many threads. Another library on the same CPU can pass it.
    chosen = groups(rows, ("workload", *PLATFORM, "threads"), pl.len())
    return Topic(
        "roofline",
        "Roofline",
        "A rate counts the case's work, whatever the kernel did. A roof is the highest peak that these rows record. "
        "With a warm cache, a point can lie above the memory's slope.",
        charts=map(_roofline, chosen),
        empty="No timed row records its device's peak.",
    )


def _errors(rows: pl.DataFrame) -> Chart:
    data, notes = _cloud(rows, "over_fastest", "rel_error", "error_limit")
    data = data.with_columns(pl.format("{} · error {}", "about", pl.Series(map(text.small, data["rel_error"]))))
    limits = data["error_limit"].drop_nulls()
    up = drawing.log_axis("relative L2 error", [*data["rel_error"], *limits], drawing.POWER, 0.1)
    across = drawing.log_axis("time over the case's fastest kernel", [1, 1.5, *data["over_fastest"]], drawing.TIMES)
    marks = (
        drawing.canvas()
        .mark_point(filled=True, size=56, opacity=0.85)
        .encode(alt.X("over_fastest:Q", **across), alt.Y("rel_error:Q", **up), description="about:N")
        .encode(**drawing.by_series(drawing.series_names(data)))
    )
    if len(limits):
        label = "limit" if limits.n_unique() == 1 else "loosest limit"
        guide = drawing.canvas([{"y": limits.max()}]).encode(y="y:Q")
        marks = alt.layer(
            guide.mark_rule(color=drawing.MUTED, strokeDash=[4, 3], aria=False),
            guide.mark_text(text=label, x="width", align="right", dy=-7, color=drawing.MUTED, aria=False),
            marks,
        )
    first = rows.row(0, named=True)
    title = f"{first['workload']}, {first['dtype']}: error against time"
    return Chart(title, [wording.joined([wording.whence(rows), *notes])], data, marks.properties(height=240))


def errors(current: pl.DataFrame) -> Topic:
    rows = (
        current.filter(TIMED)
        .with_columns(over_fastest=pl.col("median_ns") / pl.col("median_ns").min().over(*CASE, *DEVICE))
        .filter(pl.len().over(*CASE, *DEVICE) > 1, pl.col("rel_error") > 0, pl.col("rel_error").is_finite())
    )
    chosen = groups(rows, ("workload", "dtype", *DEVICE), pl.len())
    return Topic(
        "errors",
        "Error against speed",
        "A point for each kernel and case; lower left is better. An error of exactly 0 has no place on the axis.",
        charts=map(_errors, chosen),
        empty="No case has two timed kernels on one device.",
    )
