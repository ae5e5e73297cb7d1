"""The same case across ecosystems."""

from dataclasses import replace
from textwrap import wrap

import altair as alt
import polars as pl

from kernelmark.report import columns, drawing, wording
from kernelmark.report.frames import CASE, FAMILY, KERNEL, TIMED, TIMES, TIMING, TRUSTED, groups, thinned
from kernelmark.report.model import Chart, Column, Listing, Topic
from kernelmark.results import text

_COMPARABLE = ("hardware", *TIMING)
_MOST_CASES = 8
_LABEL_WIDTH = 16  # in characters


def _busiest(rows: pl.DataFrame) -> list[str]:
    """The ecosystems that have the most cases, as many as there are colours."""
    counts = rows.group_by("series").len().sort("len", "series", descending=[True, False])
    return sorted(counts["series"].head(len(drawing.COLOURS)))


def _case_axis(labels: list[str]) -> alt.Y:
    """A band for each case. Its label is wrapped here, since Vega doesn't wrap."""
    lines = "split(ticks[datum.value] || '', ' | ')"
    axis = alt.Axis(
        labelExpr=lines,
        labelOffset=alt.ExprRef(f"6.5 - 6.5 * length({lines})"),
        labelLineHeight=13,
        labelPadding=8,
        labelColor=drawing.INK,
        grid=True,
        tickBand="extent",
        ticks=False,
        domain=False,
    )
    scale = alt.Scale(type="band", padding=0, domain=list(range(len(labels))))
    return alt.Y("tick:N", title=None, axis=axis, scale=scale)


def _chart(everyone: list[str], rows: pl.DataFrame) -> Chart:
    names = _busiest(rows)
    ecosystems = rows["series"].n_unique()
    rows = rows.filter(pl.col("series").is_in(names))
    every = rows["case"].unique(maintain_order=True).to_frame()
    cases = thinned(every, _MOST_CASES).with_row_index("tick")
    rows = rows.join(cases, "case", maintain_order="left")
    shared, own = text.factored(cases["case"].to_list())
    wrapped = [wrap(label, _LABEL_WIDTH, break_on_hyphens=False) if len(cases) > 1 else [" "] for label in own.values()]
    labels = [" | ".join(lines) for lines in wrapped]
    caption = pl.format("{}  {}", columns.duration(pl.col("median_ns")), "name")
    data = drawing.points(rows.with_columns(caption=caption), "tick", "caption")

    colours = drawing.palette(names, among=everyone)
    style = drawing.by_series(colours)
    base = drawing.canvas().encode(
        y=_case_axis(labels),
        yOffset=alt.YOffset("series:N", scale=alt.Scale(type="point", domain=names, padding=1)),
        color=style["color"],
    )
    x = alt.X("median_ns:Q", **drawing.time_axis(data, room=0.55))
    marks = alt.layer(
        base.mark_rule(strokeWidth=1.4, aria=False).encode(x="median_low_ns:Q", x2="median_high_ns:Q"),
        base.mark_point(filled=True, size=64, opacity=1).encode(x=x, shape=style["shape"], description="about:N"),
        base.transform_calculate(end="max(datum.median_ns, datum.median_high_ns)")
        .mark_text(align="left", dx=8, fontSize=11, limit=115, aria=False)
        .encode(x="end:Q", text="caption:N"),
    )
    lines_a_case = max(2, len(names), *map(len, wrapped))
    marks = marks.add_params(alt.param("ticks", labels)).properties(height=len(cases) * 13 * (lines_a_case + 1))

    first = rows.row(0, named=True)
    kind = f"{first['hardware']}s · {wording.timing(first)}"
    notes = [wording.some_of(len(cases), len(every), "cases"), wording.some_of(len(names), ecosystems, "ecosystems")]
    title = f"{wording.workload(first)}: each ecosystem's fastest kernel"
    subtitle = [shared, wording.joined([kind, *notes])]
    return Chart(title, subtitle, data, marks, [wording.family(first), kind], colours)


def _table(best: pl.DataFrame) -> Listing:
    behind = pl.col("median_ns") / pl.col("median_ns").min().over("contest")
    data = best.with_columns(over_best=behind).sort("contest", "median_ns").select(*KERNEL, *TIMES, "over_best")
    over_best = Column("over the best", columns.ratio(pl.col("over_best")), style="number", order=pl.col("over_best"))
    fastest = replace(columns.KERNEL, name="its fastest kernel")
    return Listing("ecosystems", "", data, [columns.CASE, columns.MACHINE, fastest, columns.TIME, over_best])


def ecosystems(current: pl.DataFrame) -> Topic:
    best = (
        current.filter(TIMED, TRUSTED)
        .with_columns(series=pl.format("{} on {}", "backend", "machine"))
        .filter(pl.col("series").n_unique().over(*CASE, *_COMPARABLE) > 1)
        .filter(pl.col("median_ns").rank("ordinal").over(*CASE, *_COMPARABLE, "series") == 1)
        .sort(pl.col("hardware") == "CPU", "workload", "flops", "bytes", maintain_order=True)
        .with_row_index("contest")
        .with_columns(pl.col("contest").min().over(*CASE, *_COMPARABLE))
    )
    chosen = groups(best, (*FAMILY, *_COMPARABLE), pl.len())
    return Topic(
        "ecosystems",
        "Across ecosystems",
        "The same case, inputs and oracle on each backend and machine. These times come from separate processes, so "
        "read little into a few percent. CPUs and accelerators stay apart, and so do timers and cache modes.",
        [_table(best)] if len(best) else [],
        (_chart(_busiest(best), rows) for rows in chosen),
        "No case was timed in two ecosystems. Give every backend the same suite, as in --suite quick.",
    )
