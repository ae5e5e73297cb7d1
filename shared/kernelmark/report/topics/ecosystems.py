"""The same case across ecosystems."""

from textwrap import wrap

import altair as alt
import polars as pl

from kernelmark.report import drawing, wording
from kernelmark.report.frames import CASE, TIMED, TIMING, TRUSTED, groups, thinned
from kernelmark.report.model import Chart, Listing, Record, Topic
from kernelmark.results import text
from kernelmark.results.table import Cell

_COMPARABLE = ("hardware", *TIMING)
_MOST_CASES = 12


def _kind(row: Record) -> str:
    return f"{row['hardware']}s · {wording.timing(row)}"


def _busiest(rows: pl.DataFrame) -> list[str]:
    """The ecosystems that have the most cases, as many as there are colours."""
    counts = rows.group_by("series").len().sort("len", "series", descending=[True, False])
    return sorted(counts["series"].head(len(drawing.COLOURS)))


def _chart(everyone: list[str], rows: pl.DataFrame) -> Chart:
    every = rows["case"].unique(maintain_order=True).to_frame()
    cases = thinned(every, _MOST_CASES)["case"].to_list()
    names = _busiest(rows)
    rows = rows.filter(pl.col("case").is_in(cases), pl.col("series").is_in(names))
    shared, own = text.factored(cases)
    labels = {case: " | ".join(wrap(own[case] if len(cases) > 1 else " ", 44)) for case in cases}
    captions = pl.format("{}  {}", pl.Series(map(text.duration, rows["median_ns"])), "name")
    data = drawing.points(rows.with_columns(label=pl.col("case").replace(labels), caption=captions), "label", "caption")
    lines = "split(datum.label, ' | ')"
    axis = alt.Axis(
        labelExpr=lines,
        labelOffset=alt.ExprRef(f"6.5 - 6.5 * length({lines})"),
        labelLineHeight=13,
        labelLimit=320,
        minExtent=270,
        labelPadding=10,
        labelColor=drawing.INK,
        grid=True,
        tickBand="extent",
        ticks=False,
        domain=False,
    )
    style = drawing.by_series(names, wide=True, among=everyone)
    base = drawing.canvas().encode(
        y=alt.Y(
            "label:N", title=None, axis=axis, scale=alt.Scale(type="band", padding=0, domain=list(labels.values()))
        ),
        yOffset=alt.YOffset("series:N", scale=alt.Scale(type="point", domain=names, padding=1)),
        color=style["color"],
    )
    x = alt.X("median_ns:Q", **drawing.time_axis(data, room=0.25))
    marks = alt.layer(
        base.mark_rule(strokeWidth=1.4, aria=False).encode(x="median_low_ns:Q", x2="median_high_ns:Q"),
        base.mark_point(filled=True, size=64, opacity=1).encode(x=x, shape=style["shape"], description="about:N"),
        base.transform_calculate(end="max(datum.median_ns, datum.median_high_ns)")
        .mark_text(align="left", dx=8, fontSize=10.5, limit=170, aria=False)
        .encode(x="end:Q", text="caption:N"),
    )
    first = rows.row(0, named=True)
    notes = [shared, f"{len(cases)} of {len(every):,} cases" * (len(cases) < len(every))]
    title = f"{first['workload']}: each ecosystem's fastest kernel"
    height = len(cases) * max(48, 13 * len(names) + 13)
    return Chart(title, [wording.joined([_kind(first), *notes])], data, marks.properties(height=height), wide=True)


def _table(number: int, rows: pl.DataFrame) -> Listing:
    names = _busiest(rows)

    def cells(row: Record) -> dict[str, Cell]:
        times = {one["series"]: wording.duration_cell(one["median_ns"], one["name"]) for one in row["times"]}
        return {"case": wording.case_cell(row)} | {name: times.get(name, Cell("")) for name in names}

    times = pl.struct("series", "name", "median_ns")
    data = rows.group_by(*CASE, "dtype", maintain_order=True).agg(pl.col("device").unique().sort(), times=times)
    return Listing(f"ecosystems-{number}", f"On {_kind(rows.row(0, named=True))}", data, cells)


def ecosystems(current: pl.DataFrame) -> Topic:
    best = (
        current.filter(TIMED, TRUSTED)
        .filter(pl.struct("backend", "device").n_unique().over(*CASE, *_COMPARABLE) > 1)
        .with_columns(series=pl.format("{} on {}", "backend", "device"))
        .filter(pl.col("median_ns").rank("ordinal").over(*CASE, *_COMPARABLE, "series") == 1)
        .sort(pl.col("hardware") == "CPU", "workload", "flops", maintain_order=True)
    )
    chosen = groups(best, ("workload", *_COMPARABLE), pl.len())
    return Topic(
        "ecosystems",
        "Across ecosystems",
        "The same case, inputs and oracle on each backend and device. These times come from separate processes, so "
        "read little into a few percent. CPUs and accelerators stay apart, and so do timers and cache modes.",
        [_table(number, part) for number, part in enumerate(best.partition_by(_COMPARABLE), 1)],
        (_chart(_busiest(best), rows) for rows in chosen),
        "No case was timed in two ecosystems. Give every backend the same suite, as in --suite quick.",
    )
