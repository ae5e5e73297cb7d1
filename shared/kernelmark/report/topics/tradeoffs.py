"""What a kernel's speed is worth: against the device's limits, and against its error."""

from math import inf

import altair as alt
import polars as pl

from kernelmark.report import columns, drawing, wording
from kernelmark.report.frames import CASE, DEVICE, FAMILY, PLATFORM, TIMED, TRUSTED, groups, thinned
from kernelmark.report.model import Chart, Record, Topic
from kernelmark.results import text


def _cloud(rows: pl.DataFrame, *more: str) -> tuple[pl.DataFrame, list[str | None]]:
    """As many points as a chart holds, and notes on what that leaves out."""
    kept, notes = drawing.kernel_series(rows)
    shown = thinned(kept.sort("series", maintain_order=True), drawing.MOST_POINTS)
    return drawing.points(shown, *more), [*notes, wording.some_of(len(shown), len(kept), "points")]


def _dots(x: alt.X, y: alt.Y, colours: dict[str, str]) -> alt.Chart:
    dots = drawing.canvas().mark_point(filled=True, size=56, opacity=0.85)
    return dots.encode(x, y, description="about:N", **drawing.by_series(colours))


def _roofline(rows: pl.DataFrame) -> Chart:
    first = rows.row(0, named=True)
    data, notes = _cloud(rows, "flops_per_byte", "flops_per_second", "peak_flops", "peak_bandwidth")
    slope = first["peak_bandwidth"] or inf
    precisions = rows.group_by("peak_flops").agg(pl.col("precision").unique().sort().str.join(", "))
    roofs = dict(precisions.sort("peak_flops").iter_rows())

    around_the_ridges = [peak / slope * side for peak in roofs for side in (0.15, 8)]
    intensities = [*data["flops_per_byte"], *around_the_ridges]
    across = drawing.log_axis("arithmetic intensity, FLOP a byte", intensities, drawing.NUMBER)
    left, right = across["scale"].domain
    lines: list[Record] = []
    labels = []
    for peak, precision in roofs.items():
        ridge = peak / slope or left
        lines += [{"roof": peak, "x": x, "y": min(peak, x * slope)} for x in (left, ridge, right)]
        labels.append({"x": right, "y": peak, "text": f"{precision}: {text.rate(peak, 1e9, 'FLOP/s')}"})
    up = drawing.log_axis("rate", [*data["flops_per_second"], *(line["y"] for line in lines)], drawing.FLOPS, 0.1)

    colours = drawing.series_colours(data)
    marks = alt.layer(
        drawing.canvas(lines)
        .mark_line(color=drawing.INK, strokeWidth=1.3, aria=False)
        .encode(x="x:Q", y="y:Q", detail="roof:N"),
        drawing.canvas(labels)
        .mark_text(align="right", dy=-8, color=drawing.INK, aria=False)
        .encode(x="x:Q", y="y:Q", text="text:N"),
        _dots(alt.X("flops_per_byte:Q", **across), alt.Y("flops_per_second:Q", **up), colours),
    )
    memory = f"memory at {text.rate(slope, 1e9, 'B/s')}" if first["peak_bandwidth"] else "memory bandwidth unknown"
    title, platform = f"{wording.family(first)}: roofline", wording.platform(first)
    subtitle = wording.joined([platform, wording.threads(first), memory, *notes])
    return Chart(title, [subtitle], data, marks.properties(height=260), [title, platform], colours)


def roofline(current: pl.DataFrame) -> Topic:
    counted = (pl.col("peak_flops") > 0) & (pl.col("flops") > 0) & (pl.col("bytes") > 0)
    # A point lies under the peak that its own row records, which is the one that `above-peak` goes by. A CPU's peak
    # is measured in each run, so runs that found different peaks get charts of their own.
    same_roofs = (*FAMILY, *PLATFORM, "peak_bandwidth")
    rows = (
        current.filter(TIMED, TRUSTED, counted)
        .with_columns(
            precision=pl.coalesce("precision", "dtype"),
            flops_per_byte=pl.col("flops") / pl.col("bytes"),
            flops_per_second=pl.col("flops") / pl.col("median_ns") * 1e9,
        )
        .with_columns(measurement=pl.col("peak_flops").rank("dense").over(*same_roofs, "precision"))
    )
    return Topic(
        "roofline",
        "Roofline",
        "A rate counts the case's work, whatever the kernel did. A roof is the peak that its points' own run recorded. "
        "With a warm cache, a point can lie above the memory's slope. Starved rows and impossible rates are left out.",
        charts=map(_roofline, groups(rows, (*same_roofs, "measurement"), pl.len())),
        empty="No timed row has both a count of operations and its device's peak.",
    )


def _errors(rows: pl.DataFrame) -> Chart:
    data, notes = _cloud(rows, "over_fastest", "rel_error", "error_limit")
    data = data.with_columns(about=pl.format("{} · error {}", "about", columns.small(pl.col("rel_error"))))
    limits = data["error_limit"].drop_nulls()
    up = drawing.log_axis("relative L2 error", [*data["rel_error"], *limits], drawing.POWER, 0.1)
    across = drawing.log_axis("time over the case's fastest kernel", [1, 1.5, *data["over_fastest"]], drawing.TIMES)
    colours = drawing.series_colours(data)
    layers = [_dots(alt.X("over_fastest:Q", **across), alt.Y("rel_error:Q", **up), colours)]
    if len(limits):
        label = "limit" if limits.n_unique() == 1 else "loosest limit"
        guide = drawing.canvas([{"y": limits.max()}]).encode(y="y:Q")
        layers[:0] = [
            guide.mark_rule(color=drawing.MUTED, strokeDash=[4, 3], aria=False),
            guide.mark_text(text=label, x="width", align="right", dy=-7, color=drawing.MUTED, aria=False),
        ]
    first = rows.row(0, named=True)
    title = f"{wording.family(first)}: error against time"
    subtitle = wording.joined([wording.whence(rows), *notes])
    marks = alt.layer(*layers).properties(height=240)
    return Chart(title, [subtitle], data, marks, [title, wording.where(first)], colours)


def errors(current: pl.DataFrame) -> Topic:
    rows = (
        current.filter(TIMED, TRUSTED)
        .with_columns(over_fastest=pl.col("median_ns") / pl.col("median_ns").min().over(*CASE, *DEVICE))
        .filter(pl.len().over(*CASE, *DEVICE) > 1, pl.col("rel_error") > 0, pl.col("rel_error").is_finite())
    )
    return Topic(
        "errors",
        "Error against speed",
        "A point for each kernel and case; lower left is better. An error of exactly 0 has no place on the axis.",
        charts=map(_errors, groups(rows, (*FAMILY, *DEVICE), pl.len())),
        empty="No case has two timed kernels on one machine.",
    )
