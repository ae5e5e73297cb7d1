"""Time as it passed: within a run, sample by sample, and from run to run."""

import altair as alt
import numpy as np
import polars as pl

from kernelmark.report import drawing, wording
from kernelmark.report.frames import CASE, PLATFORM, TIMED, TRUSTED, flagged, groups
from kernelmark.report.load import with_samples
from kernelmark.report.model import Chart, Topic

_MOST_SAMPLES = 300  # in a line
_MOST_RUNS = 30


def extremes(samples: np.ndarray, most: int) -> np.ndarray:
    """The places of at most so many samples: the least and the greatest of each stretch, so that no spike is lost."""
    places = np.arange(len(samples))
    if len(samples) <= most:
        return places
    stretches = np.array_split(places, most // 2)
    return np.unique([part[pick(samples[part])] for part in stretches for pick in (np.argmin, np.argmax)])


def _trace(rows: pl.DataFrame) -> Chart:
    rows, notes = drawing.kernel_series(rows)
    lines = []
    for series, row in zip(rows["series"], with_samples(rows), strict=True):
        samples = np.atleast_1d(np.asarray(row.samples_ns or row.median_ns))
        places = extremes(samples, _MOST_SAMPLES)
        label = series + ", drift" * ("drift" in row.flags)
        lines.append(pl.DataFrame({"series": label, "sample": places + 1, "ns": samples[places]}))
    data = pl.concat(lines).join(rows.head(1).select("workload", "dtype", "device"), how="cross")
    marks = (
        drawing.canvas()
        .mark_line(strokeWidth=1.1, strokeJoin="round")
        .encode(
            alt.X("sample:Q", title="sample, in the order taken")
            .scale(nice=False, zero=False)
            .axis(grid=False, tickCount=8, tickMinStep=1),
            alt.Y("ns:Q", **drawing.log_axis("time a call", data["ns"], drawing.SECONDS)),
            drawing.by_series(drawing.series_names(data))["color"],
            description="series:N",
        )
    )
    first = rows.row(0, named=True)
    subtitle = [wording.spaced(first["case"]), wording.joined([wording.platform(first), *notes])]
    return Chart(f"{first['workload']}: samples", subtitle, data, marks.properties(height=200))


def traces(current: pl.DataFrame) -> Topic:
    width = (pl.col("median_high_ns") - pl.col("median_low_ns")) / pl.col("median_ns")
    doubt = flagged("drift").any() + width.max().fill_null(0).clip(0, 1)
    chosen = groups(current.filter(TIMED), ("run_id", "stage", *PLATFORM, *CASE), doubt)
    return Topic(
        "traces",
        "Sample traces",
        "The least steady cases come first. Lines that move together show the machine, and one alone the kernel. "
        "A long line keeps the least and the greatest sample of each stretch.",
        charts=map(_trace, chosen),
        empty="No kernel was timed.",
        share=1 / 16,
    )


def _history(rows: pl.DataFrame) -> Chart:
    every = rows.select("run_id", "started", "commit").unique("run_id", maintain_order=True)
    runs = every.tail(_MOST_RUNS).with_row_index("x")
    rows, notes = drawing.kernel_series(rows.join(runs.select("run_id", "x"), "run_id", maintain_order="left"))
    data = drawing.points(rows, "x", "started", "commit", "label").with_columns(
        about=pl.concat_str("commit", "label", "about", separator=" · ", ignore_nulls=True)
    )
    commit = pl.col("commit").str.replace("^([0-9a-f]{7})[0-9a-f]*", "$1").str.replace("-dirty$", "+")
    ticks = runs.select(
        pl.concat_str(commit, pl.col("started").dt.strftime("%m-%d %H:%M"), separator="  ", ignore_nulls=True)
    )
    few = len(runs) <= 6
    axis = alt.Axis(
        labelExpr="split(ticks[datum.value], '  ')" if few else "ticks[datum.value]", labelAngle=0 if few else -60
    )
    x = alt.X("x:O", title="commit and start (UTC); + has uncommitted changes", axis=axis)
    marks = drawing.curves(data, x.scale(domain=runs["x"].to_list()), drawing.series_names(data))
    first = rows.row(0, named=True)
    notes += [f"the last {len(runs)} of {len(every):,} runs"] * (len(runs) < len(every))
    subtitle = [wording.spaced(first["case"]), wording.joined([wording.platform(first), *notes])]
    marks = marks.add_params(alt.param("ticks", ticks.to_series().to_list()))
    return Chart(f"{first['workload']}: history", subtitle, data, marks)


def history(results: pl.DataFrame) -> Topic:
    runs = pl.col("run_id").filter(TIMED).n_unique()
    rows = results.filter(pl.col("status") != "checked", TRUSTED, stage="run").filter(runs.over(*PLATFORM, *CASE) > 1)
    times = pl.col("median_ns").drop_nulls()
    rows = rows.with_columns(moved=(times.last() / times.first()).log().abs().over(*PLATFORM, *CASE, "name"))
    recent = pl.col("started").rank("dense", descending=True) <= _MOST_RUNS
    chosen = groups(rows, (*PLATFORM, *CASE), pl.col("moved").max(), keep=(TIMED & recent).any())
    return Topic(
        "history",
        "History",
        "A point for each run, with the cases that moved most first. An interval covers its own run's noise, "
        "not the difference between one process and the next. Starved rows and impossible rates are left out.",
        charts=map(_history, chosen),
        empty="No case was timed twice on the same platform.",
        share=1 / 8,
    )
