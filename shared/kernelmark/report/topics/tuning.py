"""The tuner's finalists, and heat maps of its trials."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import altair as alt
import polars as pl

from kernelmark.report import drawing, wording
from kernelmark.report.frames import CASE, PLATFORM, TIMED, flagged, groups, options
from kernelmark.report.model import Chart, Listing, Record, Topic
from kernelmark.report.topics.findings import KERNEL, SPEEDUP, TIMES
from kernelmark.results import text
from kernelmark.results.table import Cell
from kernelmark.workloads.parameters import spell

_SEARCH = ("run_id", *PLATFORM, *CASE, "kernel")
_MOST_VALUES = 36  # along an axis
_WORST = 3.0  # the slowdown at which the colours end
_SHADES = ("#12307a", "#2a63c4", "#8fbcef", "#e6effa")
_ROLES = {"winner": "#f97316", "default": drawing.INK}


def _settings(rows: pl.DataFrame) -> dict[str, pl.Series]:
    """Each option that varies, as text, in the kernel's own order."""
    configs = json.loads(f"[{rows['config'].str.join(',').item()}]")
    names = dict.fromkeys(name for config in configs for name in config)
    columns = {name: pl.Series([spell(config.get(name)) for config in configs]) for name in names}
    return {name: column for name, column in columns.items() if column.n_unique() > 1}


def _axis_values(rows: pl.DataFrame, axis: str) -> list[str]:
    """The values that did best, and the marked ones, in their natural order."""
    best = rows.group_by(axis).agg(pl.col("median_ns").min(), marked=pl.col("mark").is_not_null().any())
    kept = best.sort(~pl.col("marked"), "median_ns", axis, nulls_last=True).head(_MOST_VALUES)
    return kept.sort(pl.col(axis).cast(pl.Float64, strict=False), axis)[axis].to_list()


def _about(cell: Record) -> str:
    result = f"{text.duration(cell['median_ns'])}, {text.ratio(cell['over_best'])}" if cell["median_ns"] else None
    config = wording.spaced(options(cell["config"]))
    return wording.joined([config, result or cell["status"], f"best of {wording.count(cell['trials'], 'trial')}"])


def _marks(data: pl.DataFrame, x: Any, y: Any, labelled: bool) -> Any:
    worst = min(_WORST, max([1.1, *data["over_best"].drop_nulls()]))
    scale = alt.Scale(type="log", domain=[1, worst], range=_SHADES, interpolate="lab", clamp=True, nice=False)
    legend = alt.Legend(
        title="time over the best trial",
        values=[worst ** (step / 4) for step in range(5)],
        labelExpr=f"(datum.value >= {_WORST} ? '≥' : '') + format(datum.value, '.2~f') + '×'",
        orient="bottom",
        gradientLength=240,
        gradientThickness=10,
        padding=8,
    )
    roles = [role for role in _ROLES if role in data["mark"]]
    outline = alt.Stroke("mark:N", scale=alt.Scale(domain=roles, range=[_ROLES[role] for role in roles]))
    base, cell = drawing.canvas().encode(x=x, y=y), {"stroke": "white", "strokeWidth": 1}
    timed, untimed = (base.transform_filter(f"{no}isValid(datum.over_best)") for no in ("", "!"))
    ink = alt.condition(f"datum.over_best < {worst**0.5}", alt.value("white"), alt.value(drawing.INK))
    layers = [
        timed.mark_rect(**cell).encode(fill=alt.Fill("over_best:Q", scale=scale, legend=legend), description="about:N"),
        untimed.mark_rect(fill="#fdeaea", **cell).encode(description="about:N"),
        untimed.mark_text(color="#b91c1c", aria=False).encode(text="caption:N" if labelled else alt.value("×")),
        *[timed.mark_text(fontSize=10.5, aria=False).encode(text="caption:N", color=ink)] * labelled,
        *[
            base.transform_filter("isValid(datum.mark)")
            .mark_rect(filled=False, strokeWidth=2.5, aria=False)
            .encode(
                outline.legend(title="finalists", orient="bottom", padding=8, symbolType="square", symbolStrokeWidth=2)
            )
        ]
        * bool(roles),
    ]
    return alt.layer(*layers)


def _heat_map(rows: pl.DataFrame, settings: dict[str, pl.Series], across: str, up: str | None) -> Chart:
    rows = rows.with_columns(x=settings[across], y=settings[up] if up else pl.lit(""))
    marks = (
        rows.drop_nulls("mark").sort("mark", descending=True).unique(["x", "y"], keep="first").select("x", "y", "mark")
    )
    xs, ys = _axis_values(rows, "x"), _axis_values(rows, "y")
    trials = rows.filter(stage="trial")
    data = (
        trials.with_columns(over_best=pl.col("median_ns") / pl.col("median_ns").min())
        .filter(pl.col("x").is_in(xs), pl.col("y").is_in(ys))
        .sort("median_ns", nulls_last=True, maintain_order=True)
        .group_by("x", "y", maintain_order=True)
        .agg(pl.col("median_ns", "over_best", "status", "config", *CASE, "dtype", "device").first(), trials=pl.len())
        .join(marks, ["x", "y"], "left", maintain_order="left")
    )
    cells = data.to_dicts()
    data = data.with_columns(
        about=pl.Series(map(_about, cells)),
        caption=pl.Series(text.duration(cell["median_ns"]) if cell["median_ns"] else cell["status"] for cell in cells),
    )
    plain: dict[str, Any] = {"ticks": False, "domain": False, "labelPadding": 5}
    angle = 0 if sum(map(len, xs)) + 2 * len(xs) < 64 else -90
    x = alt.X("x:O", title=across, scale=alt.Scale(domain=xs), axis=alt.Axis(labelAngle=angle, **plain))
    y = alt.Y("y:O", title=up, scale=alt.Scale(domain=ys[::-1]), axis=alt.Axis(**plain))

    first, others = rows.row(0, named=True), [name for name in settings if name not in (across, up)]
    notes = [
        wording.count(len(trials), "trial"),
        f"each cell is the best over {', '.join(others)}" * bool(others),
        f"the {_MOST_VALUES} best values an axis" * (settings[across].n_unique() > _MOST_VALUES),
    ]
    return Chart(
        f"Tuning {first['kernel']}: {' × '.join(filter(None, [across, up]))}",
        [f"{first['workload']} {wording.spaced(first['case'])}", wording.platform(first), wording.joined(notes)],
        data,
        _marks(data, x, y, labelled=len(xs) <= 8 and len(ys) <= 20).properties(
            height=len(ys) * max(13, min(44, 300 // len(ys)))
        ),
    )


def _heat_maps(rows: pl.DataFrame) -> Iterator[Chart]:
    settings = _settings(rows)
    widest = sorted(settings, key=lambda name: -settings[name].n_unique())[:3]
    axes = [name for name in settings if name in widest]
    pairs: list[tuple[str, str | None]] = [*pairwise(axes)] or [(name, None) for name in axes]
    return (_heat_map(rows, settings, *pair) for pair in pairs)


def _finalist_cells(row: Record) -> dict[str, Cell]:
    kernel = wording.joined([row["kernel"], row["backend"]])
    roles = ", ".join(flag for flag in _ROLES if flag in row["flags"])
    return {
        "case": wording.case_cell(row),
        "device": wording.device_cell(row),
        "configuration": Cell(wording.spaced(options(row["config"])) or "none", kernel, "code"),
        "result": Cell(roles, style="good" if "winner" in roles else "idle")
        if row["status"] in ("ok", "checked")
        else wording.status_cell(row["status"], roles),
        "time": wording.time_cell(row),
        "speed-up": wording.speedup_cell(row),
    }


def tuning(searches: pl.DataFrame) -> Topic:
    mark = pl.coalesce(pl.when(flagged(flag)).then(pl.lit(flag)) for flag in _ROLES)
    rows = searches.filter(pl.col("status") != "checked").with_columns(mark=mark)
    tried = pl.col("config").filter(pl.col("stage") == "trial").n_unique()
    chosen = groups(rows, _SEARCH, TIMED.sum(), keep=(tried > 1) & TIMED.any())
    finalists = (
        searches.filter(stage="final")
        .sort(*_SEARCH, ~flagged("winner"), "median_ns", nulls_last=True)
        .select(*(name for name in KERNEL if name != "name"), "status", *TIMES, *SPEEDUP)
    )
    return Topic(
        "tuning",
        "Tuning",
        "Trials have few samples, so their colours show the landscape and no more. A blank cell was not tried, and "
        "a red one failed. The finalists were timed again, in shared rounds, to name the winner.",
        [Listing("finalists", "Finalists", finalists, _finalist_cells, first=6)][: len(finalists)],
        (chart for rows in chosen for chart in _heat_maps(rows)),
        "No timed tuning run is among these results. Start one with kernelmark tune.",
    )
