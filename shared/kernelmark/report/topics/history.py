"""Each kernel's time from run to run."""

import altair as alt
import polars as pl

from kernelmark.report import columns, drawing, wording
from kernelmark.report.frames import CASE, KERNEL, MOST_RUNS, PLATFORM, SUBJECT, TIMED, TRUSTED, groups
from kernelmark.report.model import Chart, Listing, Topic
from kernelmark.results.row import IDENTITY


def _run_axis(runs: pl.DataFrame) -> tuple[alt.X, list[str]]:
    """The axis, and the labels that it looks up."""
    commit = pl.col("commit").str.replace("^([0-9a-f]{7})[0-9a-f]*", "$1").str.replace("-dirty$", "+")
    label = pl.concat_str(commit, pl.col("started").dt.strftime("%m-%d %H:%M"), separator="  ", ignore_nulls=True)
    if len(runs) <= 5:
        axis = alt.Axis(labelExpr="split(ticks[datum.value], '  ')", labelAngle=0)
    else:
        axis = alt.Axis(labelExpr="ticks[datum.value]", labelAngle=-60)
    scale = alt.Scale(domain=runs["x"].to_list())
    x = alt.X("x:O", title="commit and start (UTC); + has uncommitted changes", axis=axis, scale=scale)
    return x, runs.select(label).to_series().to_list()


def _chart(rows: pl.DataFrame) -> Chart:
    every = rows.select("run_id", "started", "commit").unique("run_id", maintain_order=True)
    runs = every.tail(MOST_RUNS).with_row_index("x")
    rows, notes = drawing.kernel_series(rows.join(runs.select("run_id", "x"), "run_id", maintain_order="left"))
    about = pl.concat_str("commit", "label", "about", separator=" · ", ignore_nulls=True)
    data = drawing.points(rows, "x", "started", "commit", "label").with_columns(about=about)

    colours = drawing.series_colours(data)
    x, labels = _run_axis(runs)
    marks = drawing.curves(data, x, colours).add_params(alt.param("ticks", labels))

    first = rows.row(0, named=True)
    if len(runs) < len(every):
        notes.append(f"the last {len(runs)} of {len(every):,} runs")
    return Chart(
        f"{wording.workload(first)}: history",
        [wording.spaced(first["case"]), wording.joined([wording.platform(first), *notes])],
        data,
        marks,
        [first["workload"], first["case"], wording.platform(first)],
        colours,
        headings={"x": "run_number"},
        by_case=True,
    )


def _table(rows: pl.DataFrame) -> Listing:
    """It has every kernel that ran twice, so a link to a history leads somewhere even where no chart is drawn."""
    data = (
        rows.select(*KERNEL, "parity", "started", "commit", "status", "median_ns", "median_low_ns", "median_high_ns")
        .filter(pl.len().over("device", "backend", *CASE, "kernel", "parity") > 1)
        .reverse()
        .filter(pl.int_range(pl.len()).over(*SUBJECT, "name") < MOST_RUNS)
        .drop("parity")
    )
    status = columns.status_column(pl.when(pl.col("stage").is_in(["before", "after"])).then("ab: " + pl.col("stage")))
    shown = [columns.DATE, columns.CASE, columns.MACHINE, columns.KERNEL, status, columns.TIME]
    return Listing("history", "", data, shown, page_size=10, by_case=True)


def history(
    stored: pl.DataFrame, ab_before: pl.DataFrame, baseline: pl.DataFrame | None, slower: pl.DataFrame
) -> Topic:
    """`slower` are the rows of "What got slower", whose cases are drawn first."""
    rows = pl.concat([ab_before, stored])
    if baseline is not None:
        rows = pl.concat([rows, baseline]).filter(pl.struct(IDENTITY).is_first_distinct())
    rows = rows.sort("started", "run_id", maintain_order=True)
    table = _table(rows)

    case = (*PLATFORM, *CASE)
    timed_runs = pl.col("run_id").filter(TIMED).n_unique()
    times = pl.col("median_ns").drop_nulls()
    drawn = (
        rows.filter(pl.col("status") != "checked", TRUSTED, stage="run")
        .filter(timed_runs.over(case) > 1)
        .with_columns(moved=(times.last() / times.first()).log().abs().over(*case, "name"))
        .join(slower.select(*case, got_slower=True).unique(), case, "left", maintain_order="left")
    )
    # `moved` is a logarithm, so it never comes near 100.
    merit = 100 * pl.col("got_slower").any() + pl.col("moved").max()
    recent = pl.col("started").rank("dense", descending=True) <= MOST_RUNS
    return Topic(
        "history",
        "History",
        "A point for each run. Cases that got slower come first, and then those that moved most. An interval covers "
        "its own run's noise, not the difference between one process and the next. The charts leave out starved rows "
        "and impossible rates.",
        [table] if len(table.data) else [],
        map(_chart, groups(drawn, case, merit, keep=(TIMED & recent).any())),
        "No case was timed twice on the same machine.",
        share=1 / 8,
    )
