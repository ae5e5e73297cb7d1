"""The block-sparse benchmark's prompt and token sweeps. Its lines compute different masks, so each names its own."""

import json
from functools import partial

import polars as pl

from kernelmark.report import drawing, wording
from kernelmark.report.frames import FILTERS, PLATFORM, TIMED, groups, newest, thinned, translated
from kernelmark.report.model import Chart, Listing, Record, Topic
from kernelmark.results import text
from kernelmark.results.table import Cell

SUITES = {"sparse-prompt": ("Prompt", "prompt length"), "sparse-token": ("One token", "cached tokens")}
_ORIGINAL = [("unfused", "block-sparse"), ("ort-gqa", "causal"), ("ort-gqa", "window"), ("ort-sparse", "block-sparse")]
_PROMINENT = [*_ORIGINAL, ("block-gather", "block-sparse")]
_OF_MASK = ("window", "lookahead", "block_size", "local_blocks", "vert_stride", "layouts")


def _mask(params: str) -> str:
    case = json.loads(params)
    if case.get("mask") == "window":
        return f"window {case['window']}" + f"+{case['lookahead']}" * bool(case["lookahead"])
    if case.get("mask") == "block-sparse":
        return "block-sparse " + "/".join(str(case[name]) for name in _OF_MASK[2:])
    return str(case.get("mask"))


def _shape(params: str) -> str:
    """What a sweep holds fixed."""
    case = json.loads(params)
    varied = ("kv_len", "mask", *_OF_MASK, *["q_len"] * (case.get("q_len") in (1, case.get("kv_len"))))
    return text.assignments({name: value for name, value in case.items() if name not in varied})


def _cells(axis: str, names: list[str], row: Record) -> dict[str, Cell]:
    found = {
        line["series"]: wording.duration_cell(line["median_ns"])
        if line["median_ns"]
        else Cell(line["status"], style="quiet")
        for line in row["times"]
    }
    return {axis: Cell(f"{row['x']:,}", style="number")} | {name: found.get(name, Cell("")) for name in names}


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
    notes = ["the table has more lines" * (len(every) > len(names))]
    by_size = rows.group_by("x", *FILTERS).agg(times=pl.struct("series", "median_ns", "status")).sort("x")
    return Chart(
        f"{phase}: attention by kernel and mask ({first['suite']})",
        [shared, wording.joined([wording.platform(first), *notes])],
        data,
        drawing.curves(data, drawing.size_axis(axis, sizes), names, wide=True, bold=bold),
        Listing(first["suite"], "", by_size, partial(_cells, axis, every[:40]), first=20),
        wide=True,
    )


def sweeps(results: pl.DataFrame) -> Topic:
    rows = newest(results.filter(pl.col("suite").is_in(list(SUITES)), workload="attention"), "suite")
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
