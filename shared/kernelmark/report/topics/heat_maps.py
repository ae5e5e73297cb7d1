"""A tuning run's trials, as heat maps over pairs of its options."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import altair as alt
import polars as pl

from kernelmark.report import drawing, wording
from kernelmark.report.frames import FILTERS, TIMED, flagged, options
from kernelmark.report.model import Chart, Record
from kernelmark.results import text
from kernelmark.workloads.parameters import spell

_MOST_VALUES = 36  # along an axis
_WORST = 3.0  # the slowdown at which the colours end
_SHADES = ("#12307a", "#2a63c4", "#8fbcef", "#e6effa")
_ON_PALE = "#0f172a"  # unlike the usual ink, this stays dark in dark mode
_OUTLINES = {"winner": "#f97316", "default": drawing.INK}


def _settings(rows: pl.DataFrame) -> dict[str, pl.Series]:
    """Each option that varies, as text, in the kernel's own order."""
    configs = json.loads(f"[{rows['config'].str.join(',').item()}]")
    names = dict.fromkeys(name for config in configs for name in config)
    columns = {name: pl.Series([spell(config.get(name)) for config in configs]) for name in names}
    return {name: column for name, column in columns.items() if column.n_unique() > 1}


def _marked_trials(search: pl.DataFrame) -> pl.DataFrame:
    """The trials, with a `mark` on the winner and the default. Where one of those had no trial, its final stands in."""
    mark = pl.coalesce(pl.when(flagged(role)).then(pl.lit(role)) for role in _OUTLINES)
    rows = search.with_columns(mark=mark.max().over("config"))  # "winner" sorts after "default"
    is_trial = pl.col("stage") == "trial"
    stands_in = (pl.col("stage") == "final") & pl.col("mark").is_not_null() & ~is_trial.any().over("config")
    return rows.filter(is_trial | stands_in)


def _axis_values(rows: pl.DataFrame, axis: str) -> list[str]:
    """The values that did best, and the marked ones, in their natural order."""
    best = rows.group_by(axis).agg(pl.col("median_ns").min(), marked=pl.col("mark").is_not_null().any())
    kept = best.sort(~pl.col("marked"), "median_ns", axis, nulls_last=True).head(_MOST_VALUES)
    return kept.sort(pl.col(axis).cast(pl.Float64, strict=False), axis)[axis].to_list()


def _about(cell: Record) -> str:
    result = f"{text.duration(cell['median_ns'])}, {text.ratio(cell['over_best'])}" if cell["median_ns"] else None
    which = f"the {cell['mark']}" if cell["mark"] else f"best of {wording.count(cell['trials'], 'trial')}"
    return wording.joined([wording.spaced(options(cell["config"])), result or cell["status"], which])


def _cells(trials: pl.DataFrame, xs: list[str], ys: list[str]) -> pl.DataFrame:
    """A cell that is marked shows the marked configuration. Any other shows its best trial."""
    shown = ("median_ns", "over_best", "status", "mark", "config", *FILTERS, "case", "device")
    cells = (
        trials.with_columns(over_best=pl.col("median_ns") / pl.col("median_ns").min())
        .filter(pl.col("x").is_in(xs), pl.col("y").is_in(ys))
        .sort("mark", "median_ns", descending=[True, False], nulls_last=True, maintain_order=True)
        .group_by("x", "y", maintain_order=True)
        .agg(pl.col(shown).first(), trials=pl.len())
    )
    records = cells.to_dicts()
    captions = [text.duration(cell["median_ns"]) if cell["median_ns"] else cell["status"] for cell in records]
    return cells.with_columns(about=pl.Series(map(_about, records)), caption=pl.Series(captions))


def _fill(worst: float) -> alt.Fill:
    scale = alt.Scale(type="log", domain=[1, worst], range=_SHADES, interpolate="lab", clamp=True, nice=False)
    legend = alt.Legend(
        title="time over the best trial",
        values=[worst ** (step / 4) for step in range(5)],
        labelExpr=f"(datum.value >= {_WORST} ? '≥' : '') + format(datum.value, '.2~f') + '×'",
        orient="bottom",
        gradientLength=220,
        gradientThickness=10,
        padding=8,
    )
    return alt.Fill("over_best:Q", scale=scale, legend=legend)


def _marks(cells: pl.DataFrame, x: Any, y: Any, labelled: bool) -> Any:
    worst = min(_WORST, max([1.1, *cells["over_best"].drop_nulls()]))
    base = drawing.canvas().encode(x=x, y=y)
    timed = base.transform_filter("isValid(datum.over_best)")
    untimed = base.transform_filter("!isValid(datum.over_best)")
    border = {"stroke": drawing.FAINT, "strokeWidth": 1}
    layers = [
        timed.mark_rect(**border).encode(fill=_fill(worst), description="about:N"),
        untimed.mark_rect(fill="#fdeaea", **border).encode(description="about:N"),
        untimed.mark_text(color="#b91c1c", aria=False).encode(text="caption:N" if labelled else alt.value("×")),
    ]
    if labelled:
        ink = alt.condition(f"datum.over_best < {worst**0.5}", alt.value("white"), alt.value(_ON_PALE))
        layers.append(timed.mark_text(fontSize=10.5, aria=False).encode(text="caption:N", color=ink))
    if roles := [role for role in _OUTLINES if role in cells["mark"]]:
        scale = alt.Scale(domain=roles, range=[_OUTLINES[role] for role in roles])
        legend = alt.Legend(title="finalists", orient="bottom", padding=8, symbolType="square", symbolStrokeWidth=2)
        outlines = base.transform_filter("isValid(datum.mark)").mark_rect(filled=False, strokeWidth=2.5, aria=False)
        layers.append(outlines.encode(alt.Stroke("mark:N", scale=scale, legend=legend)))
    return alt.layer(*layers)


def _heat_map(trials: pl.DataFrame, settings: dict[str, pl.Series], across: str, up: str | None) -> Chart:
    trials = trials.with_columns(x=settings[across], y=settings[up] if up else pl.lit(""))
    xs, ys = _axis_values(trials, "x"), _axis_values(trials, "y")
    cells = _cells(trials, xs, ys)

    plain: dict[str, Any] = {"ticks": False, "domain": False, "labelPadding": 5}
    labels_fit = sum(map(len, xs)) + 2 * len(xs) < 56
    x_axis = alt.Axis(labelAngle=0 if labels_fit else -90, **plain)
    x = alt.X("x:O", title=across, scale=alt.Scale(domain=xs), axis=x_axis)
    y = alt.Y("y:O", title=up, scale=alt.Scale(domain=ys[::-1]), axis=alt.Axis(**plain))
    cell_height = max(13, min(44, 300 // len(ys)))
    marks = _marks(cells, x, y, labelled=len(xs) <= 8 and len(ys) <= 20).properties(height=len(ys) * cell_height)

    axes = [name for name in (across, up) if name is not None]
    notes = [wording.count(len(trials.filter(stage="trial")), "trial")]
    if others := [name for name in settings if name not in axes]:
        notes.append(f"an outlined cell shows its finalist, and any other its best over {', '.join(others)}")
    if any(settings[name].n_unique() > _MOST_VALUES for name in axes):
        notes.append(f"the {_MOST_VALUES} best values an axis")
    first = trials.row(0, named=True)
    title = f"Tuning {first['kernel']}: {' × '.join(axes)}"
    place = [f"{first['workload']} {wording.spaced(first['case'])}", wording.platform(first)]
    headings = {"x": across, "y": up or ""}
    return Chart(title, [*place, wording.joined(notes)], cells, marks, [title, *place], headings=headings)


def heat_maps(search: pl.DataFrame) -> Iterator[Chart]:
    """For one search, over the three options that have the most values."""
    trials = _marked_trials(search)
    if trials.filter(TIMED).is_empty():
        return
    settings = _settings(trials)
    widest = sorted(settings, key=lambda name: -settings[name].n_unique())[:3]
    axes = [name for name in settings if name in widest]
    if len(axes) == 1:
        yield _heat_map(trials, settings, axes[0], None)
    for across, up in pairwise(axes):
        yield _heat_map(trials, settings, across, up)
