"""The look that all charts share. Field names are ours; what a user wrote is only ever data or a title."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from math import ceil, floor, inf, log10
from typing import Any

import altair as alt
import polars as pl

from kernelmark.report.frames import FILTERS
from kernelmark.report.wording import measurement

DATA = "data"  # the name under which a chart's frame is attached
MOST_POINTS = 480
_LEGEND_WIDTH = 390
COLOURS = (
    *("#2563eb", "#ea580c", "#059669", "#9333ea", "#db2777", "#0891b2"),
    *("#a16207", "#475569", "#65a30d", "#dc2626", "#1e3a8a", "#c084fc"),
)
SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross")
INK, MUTED, RULE, FAINT = "#111827", "#5b6472", "#cbd2dc", "#edf0f4"
# The page's dark mode replaces these colours. The charts' own files stay light.
IN_THE_DARK = {INK: "#e6e9ef", MUTED: "#9ca6b5", RULE: "#465062", FAINT: "#262d3a"} | dict(
    zip(
        COLOURS,
        (
            *("#60a5fa", "#fb923c", "#34d399", "#b57bfb", "#f472b6", "#22d3ee"),
            *("#eab308", "#94a3b8", "#a3e635", "#f87171", "#818cf8", "#e9d5ff"),
        ),
        strict=True,
    )
)
FONT = "Helvetica, Arial, Liberation Sans, sans-serif"  # equal in their widths, so a layout holds anywhere

THEME = {
    "font": FONT,
    "padding": 14,
    "view": {"stroke": None},
    "title": {"anchor": "start", "frame": "bounds", "color": INK, "fontSize": 14, "offset": 14, "aria": False}
    | {"subtitleColor": MUTED, "subtitleFontSize": 11.5, "subtitlePadding": 5, "subtitleLineHeight": 15},
    "axis": {"labelColor": MUTED, "labelFontSize": 11, "titleColor": MUTED, "titleFontWeight": "normal"}
    | {"titleFontSize": 11.5, "titlePadding": 8, "domainColor": RULE, "tickColor": RULE, "gridColor": FAINT}
    | {"aria": False},
    "legend": {"labelColor": INK, "labelFontSize": 11.5, "titleColor": MUTED, "titleFontWeight": "normal"}
    | {"symbolOpacity": 1, "columnPadding": 18, "rowPadding": 4, "aria": False},
}


def _with_prefix(unit: str, scale: str = "1") -> str:
    return f"replace(format(datum.value * {scale}, '.3~s'), /([0-9.]+)/, '$1 ') + '{unit}'"


SECONDS = _with_prefix("s", "1e-9")
FLOPS = _with_prefix("FLOP/s")
NUMBER = "format(datum.value, ',.6~r')"
TIMES = f"{NUMBER} + '×'"
POWER = "format(datum.value, '.1~e')"


def canvas(data: Any = None) -> Any:
    """Draws the chart's own frame, unless given a few records for a guide line."""
    return alt.Chart(alt.InlineData(data) if data else alt.NamedData(DATA))


def log_ticks(low: float, high: float) -> list[float]:
    """Round values between the bounds, as finely spaced as still gives at most eight."""
    if high < 4 * low:
        unit = 10.0 ** floor(log10((high - low) / 7))
        step = next(unit * n for n in (1, 2, 5, 10) if unit * n >= (high - low) / 7)
        return [step * n for n in range(ceil(low / step), floor(high / step) + 1)]
    decades = range(floor(log10(low)), floor(log10(high)) + 1)
    for steps in ([1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1]):
        ticks = [tick for decade in decades for step in steps if low <= (tick := step * 10.0**decade) <= high]
        if len(ticks) <= 8:
            return ticks
    return ticks[:: len(ticks) // 8 + 1]


def log_axis(title: str, values: Iterable[float | None], label: str, room: float = 0.06) -> dict[str, Any]:
    """The options of an `alt.X` or `alt.Y` that holds these values, with that much room after the greatest."""
    positive = [value for value in values if value and 0 < value < inf] or [1.0]
    span = max(max(positive) / min(positive), 4)
    low, high = min(positive) / span**0.06, max(positive) * span**room
    axis = alt.Axis(values=log_ticks(low, high), labelExpr=label, labelOverlap=True, labelFlush=False)
    return {"title": title, "scale": alt.Scale(type="log", domain=[low, high], nice=False), "axis": axis}


def time_axis(points: pl.DataFrame, room: float = 0.06) -> dict[str, Any]:
    bounds = [*points["median_ns"], *points["median_low_ns"], *points["median_high_ns"]]
    return log_axis("median time, with its 95% interval", bounds, SECONDS, room)


def palette(names: Sequence[str], among: Sequence[str] = ()) -> dict[str, str]:
    """A colour of its own for each series. Charts that name the same `among` give a series the same one."""
    order = among if set(names) <= set(among) else names
    return {name: COLOURS[order.index(name)] for name in names}


def by_series(colours: Mapping[str, str]) -> dict[str, Any]:
    """The colour and shape channels, with their legend."""
    names = list(colours)
    shapes = [SHAPES[COLOURS.index(colour) % len(SHAPES)] for colour in colours.values()]
    entry_width = 7 * max(map(len, names)) + 36
    columns = min(len(names), max(1, _LEGEND_WIDTH // entry_width))
    legend = alt.Legend(title=None, orient="bottom", columns=columns, labelLimit=_LEGEND_WIDTH - 20)
    return {
        "color": alt.Color("series:N", scale=alt.Scale(domain=names, range=list(colours.values())), legend=legend),
        "shape": alt.Shape("series:N", scale=alt.Scale(domain=names, range=shapes), legend=legend),
    }


def points(rows: pl.DataFrame, *more: str) -> pl.DataFrame:
    """The columns that a chart of times draws and its CSV holds, with each point's tooltip."""
    about = pl.Series("about", map(measurement, rows.iter_rows(named=True)), pl.String)
    times = ("median_ns", "median_low_ns", "median_high_ns", "status")
    return rows.select("series", *more, *times, *FILTERS, "case", "config", "device", "timer", "cache", "run_id", about)


def kernel_series(rows: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Add `series`, and keep as many as there are colours: the fastest. Also a note, if that left some out."""
    label = pl.format("{} ({})", "name", "backend") if rows["backend"].n_unique() > 1 else pl.col("name")
    rows = rows.with_columns(series=label, slowdown=pl.col("median_ns") / pl.col("median_ns").min().over("case"))
    slowdowns = rows.group_by("series").agg(pl.col("slowdown").median()).drop_nulls()
    ranked = slowdowns.sort("slowdown", "series")["series"]
    note = [f"The {len(COLOURS)} fastest of {len(ranked):,} kernels"] if len(ranked) > len(COLOURS) else []
    return rows.filter(pl.col("series").is_in(ranked.head(len(COLOURS)).to_list())), note


def series_colours(data: pl.DataFrame) -> dict[str, str]:
    return palette(data["series"].unique().sort().to_list())


def size_axis(title: str, sizes: pl.Series) -> Any:
    """Logarithmic, with a tick at each size that was measured, if they are few."""
    options = log_axis(title, sizes, NUMBER, 0.04)
    if sizes.n_unique() <= 14:
        options["axis"].values = sizes.unique().sort().to_list()
    return alt.X("x:Q", **options)


def with_gaps(data: pl.DataFrame) -> list[dict[str, Any]]:
    """A line must not bridge a place where its kernel has no time."""
    grid = data.select(pl.col("series").unique()).join(data.select(pl.col("x").unique()), how="cross")
    return grid.join(data, ["series", "x"], "left").select("series", "x", "median_ns").sort("series", "x").to_dicts()


def curves(data: pl.DataFrame, x: Any, colours: Mapping[str, str], bold: Collection[str] = ()) -> Any:
    """Time against `x`. If some series are `bold`, the others recede."""
    y, style = alt.Y("median_ns:Q", **time_axis(data)), by_series(colours)
    strong = alt.FieldOneOfPredicate(field="strong", oneOf=[True])
    lines = [line | {"strong": not bold or line["series"] in bold} for line in with_gaps(data)]
    timed = canvas().transform_filter("isValid(datum.median_ns)").encode(x=x, color=style["color"])
    return alt.layer(
        canvas(lines)
        .mark_line(invalid="break-paths-filter-domains", aria=False)
        .encode(
            x=x,
            y=y,
            color=style["color"],
            strokeWidth=alt.condition(strong, alt.value(2.6 if bold else 1.8), alt.value(1.1)),
            strokeDash=alt.condition(strong, alt.value([1, 0]), alt.value([4, 3])),
        ),
        timed.mark_rule(strokeWidth=1.4, aria=False).encode(y="median_low_ns:Q", y2="median_high_ns:Q"),
        timed.mark_point(filled=True, size=48, opacity=1).encode(y=y, shape=style["shape"], description="about:N"),
    ).properties(height=240)
