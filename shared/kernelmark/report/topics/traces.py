"""A run's samples, in the order taken."""

import altair as alt
import numpy as np
import polars as pl

from kernelmark.report import drawing, wording
from kernelmark.report.frames import CASE, FILTERS, PLATFORM, TIMED, flagged, groups
from kernelmark.report.load import with_samples
from kernelmark.report.model import Chart, Topic

_MOST_SAMPLES = 300  # in a line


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
    for number, row in enumerate(with_samples(rows)):
        samples = np.atleast_1d(np.asarray(row.samples_ns or row.median_ns))
        places = extremes(samples, _MOST_SAMPLES)
        label = rows["series"][number] + (", drift" if "drift" in row.flags else "")
        line = pl.DataFrame({"series": label, "sample": places + 1, "ns": samples[places]})
        lines.append(line.join(rows[number].select(*FILTERS, "case", "device", "run_id"), how="cross"))
    data = pl.concat(lines)
    colours = drawing.series_colours(data)
    marks = (
        drawing.canvas()
        .mark_line(strokeWidth=1.1, strokeJoin="round")
        .encode(
            alt.X("sample:Q", title="sample, in the order taken")
            .scale(nice=False, zero=False)
            .axis(grid=False, tickCount=8, tickMinStep=1),
            alt.Y("ns:Q", **drawing.log_axis("time a call", data["ns"], drawing.SECONDS)),
            drawing.by_series(colours)["color"],
            description="series:N",
        )
    )
    first = rows.row(0, named=True)
    subtitle = [wording.spaced(first["case"]), wording.joined([wording.platform(first), *notes])]
    subject = [first["workload"], first["case"], wording.platform(first), first["stage"]]
    title = f"{wording.workload(first)}: samples"
    return Chart(title, subtitle, data, marks.properties(height=200), subject, colours, headings={"ns": "time_ns"})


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
