"""The block-sparse benchmark's prompt and token sweeps. Its lines compute different masks, so each names its own."""

import json

import polars as pl

from kernelmark.report import columns, drawing, wording
from kernelmark.report.frames import FILTERS, PLATFORM, TIMED, groups, thinned, translated
from kernelmark.report.model import Chart, Column, Listing, Topic
from kernelmark.results import text

SUITES = {"sparse-prompt": ("Prompt", "prompt length"), "sparse-token": ("One token", "cached tokens")}
_ORIGINAL = [("unfused", "block-sparse"), ("ort-gqa", "causal"), ("ort-gqa", "window"), ("ort-sparse", "block-sparse")]
_PROMINENT = [*_ORIGINAL, ("block-gather", "block-sparse")]
_LINES_A_TABLE = 9  # as many columns as fit on the page
_OF_MASK = ("window", "lookahead", "block_size", "local_blocks", "vert_stride", "layouts")


def _mask(params: str) -> str:
    case = json.loads(params)
    if case.get("mask") == "window":
        lookahead = f"+{case['lookahead']}" if case["lookahead"] else ""
        return f"window {case['window']}{lookahead}"
    if case.get("mask") == "block-sparse":
        return "block-sparse " + "/".join(str(case[name]) for name in _OF_MASK[2:])
    return str(case.get("mask"))


def _shape(params: str) -> str:
    """What a sweep holds fixed."""
    case = json.loads(params)
    varied = ["kv_len", "mask", *_OF_MASK]
    if case.get("q_len") in (1, case.get("kv_len")):
        varied.append("q_len")
    return text.assignments({name: value for name, value in case.items() if name not in varied})


def _line_column(series: str, kernel: str) -> Column:
    """One line of the chart, picked from each length's list of `times`."""
    found = pl.col("times").list.filter(pl.element().struct["series"] == series).list.first()
    ns, status = found.struct["median_ns"], found.struct["status"]
    tone = columns.only_if(ns.is_null(), "quiet")
    return Column(series, pl.coalesce(columns.duration(ns), status), style="number", tone=tone, order=ns, kernel=kernel)


def _tables(rows: pl.DataFrame, axis: str, title: str) -> list[Listing]:
    """A row for each length and a column for each line, in as many tables as that takes."""
    lines = rows.select("series", "kernel").unique(maintain_order=True)
    fixed = [name for name in FILTERS if name != "kernel"]
    tables = []
    for part in lines.iter_slices(_LINES_A_TABLE):
        data = (
            rows.join(part, ["series", "kernel"], "semi", maintain_order="left")
            .group_by(pl.col("x").alias("length"), *fixed, "device")
            .agg(times=pl.struct("series", "kernel", "median_ns", "status"))
            .sort("length")
        )
        shown = [columns.count_column(axis, pl.col("length")), *(_line_column(*line) for line in part.iter_rows())]
        tables.append(Listing("", title, data, shown, page_size=20))
    return tables


def _chart(rows: pl.DataFrame) -> Chart:
    place = pl.coalesce(pl.when(kernel=k, mask=m).then(i) for i, (k, m) in enumerate(_PROMINENT))
    original = pl.when(place < len(_ORIGINAL)).then(pl.lit(" (original)"))
    rows = (
        rows.with_columns(place=place)
        .with_columns(series=pl.concat_str("name", pl.lit(", "), "label", original, ignore_nulls=True))
        .filter(pl.col("status").is_in(["unsupported", "checked"]).not_().any().over("series"))
        .sort("place", "series", "x", nulls_last=True)
    )
    every = rows["series"].unique(maintain_order=True).to_list()
    names = every[: len(drawing.COLOURS)]
    bold = rows.drop_nulls("place")["series"].to_list()
    sizes = thinned(rows.select(pl.col("x").unique().sort()), drawing.MOST_POINTS // len(names))["x"]
    data = drawing.points(rows.filter(pl.col("series").is_in(names), pl.col("x").is_in(sizes.to_list())), "x", "mask")

    first = rows.row(0, named=True)
    phase, axis = SUITES[first["suite"]]
    shared, _ = text.factored(rows["case"].unique(maintain_order=True).to_list())
    note = "the tables have more lines" if len(every) > len(names) else None
    colours = drawing.palette(names)
    title = f"{phase}: {wording.workload(first)} by kernel and mask"
    return Chart(
        title,
        [shared, wording.joined([wording.platform(first), note])],
        data,
        drawing.curves(data, drawing.size_axis(axis, sizes), colours, bold).properties(height=320),
        [title, first["shape"], wording.platform(first)],
        colours,
        headings={"x": axis.replace(" ", "_")},
        tables=_tables(rows, axis, wording.joined([phase, wording.platform(first), shared])),
    )


def sweeps(by_suite: pl.DataFrame) -> Topic:
    rows = by_suite.filter(pl.col("suite").is_in(list(SUITES)), workload="attention")
    kv_len, q_len = (pl.col("params").str.json_path_match(f"$.{name}").cast(pl.Int64) for name in ("kv_len", "q_len"))
    rows = rows.with_columns(
        x=pl.when(suite="sparse-token").then(kv_len - q_len).otherwise(kv_len),
        mask=pl.col("params").str.json_path_match("$.mask"),
        label=translated(rows["params"], _mask),
        shape=translated(rows["params"], _shape),
    ).filter(pl.col("x") > 0)
    chosen = groups(rows.sort("suite", maintain_order=True), ("suite", *PLATFORM, "shape"), pl.lit(0), TIMED.any())
    return Topic(
        "sweeps",
        "Prompt and token sweeps",
        "Each line names its mask, since lines with different masks do different work. A block-sparse mask reads "
        "block size / local blocks / vertical stride / layouts. What did not fit or failed is a gap. The four lines "
        "of ONNX Runtime's own benchmark are marked (original).",
        charts=map(_chart, chosen),
    )
