"""Time against size, for any cases that differ in one size alone."""

import json
from collections.abc import Iterator

import polars as pl

from kernelmark.report import drawing, wording
from kernelmark.report.frames import CASE, DEVICE, TIMED, groups, thinned
from kernelmark.report.model import Chart, Topic
from kernelmark.report.topics.sweeps import SUITES
from kernelmark.results import text

_TOGETHER = [("rows", "cols"), ("q_len", "kv_len")]  # sizes that our suites sweep in a fixed ratio
_SIZE = r"[0-9][0-9.e+-]*|\[[0-9, ]+\]"  # in JSON: a number, or a shape


def _key(name: str) -> str:
    return pl.escape_regex(json.dumps(name))


def _size(name: str) -> pl.Expr:
    """A parameter's value, or null if it is no size. A list is a shape, and its size is its product."""
    spelled = pl.col("params").str.extract(rf"{_key(name)}:\s*({_SIZE})")
    numbers = spelled.str.strip_chars("[]").str.replace_all(" ", "").str.split(",")
    return numbers.list.eval(pl.element().cast(pl.Float64, strict=False).product()).list.first().alias(name)


def _axes(sizes: pl.DataFrame) -> list[tuple[str, ...]]:
    """Each size that varies, and each group of sizes that vary in proportion."""
    varied = [name for name in sizes.columns if sizes[name].drop_nulls().n_unique() > 1]
    ours = [pair for pair in _TOGETHER if set(pair) <= set(varied)]
    tied = [tuple(other for other in varied if (sizes[other] / sizes[name]).n_unique() == 1) for name in varied]
    theirs = [group for group in tied if len(group) > 1 and set(group) not in map(set, ours)]
    return list(dict.fromkeys([*ours, *((name,) for name in varied), *theirs]))


def _families(cases: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """One workload's cases, grouped by all but one size.

    A case's name leaves out what equals its default, and a default may follow another size. So the names find the
    sweeps in which it does follow, and the full parameters those in which it is pinned.
    """
    kinds = cases.unique(pl.col("params").str.replace_all(rf'":\s*({_SIZE})', '":'), maintain_order=True)["params"]
    names = dict.fromkeys(name for params in kinds for name in json.loads(params) if name != "seed")
    sizes = cases.select(map(_size, names))
    for axis in _axes(sizes):
        in_name = "|".join(map(pl.escape_regex, axis))
        rest_of_name = ("," + pl.col("case")).str.replace_all(rf",({in_name})=[^,]*", "")
        rest_of_params = pl.col("params").str.replace_all(rf"({'|'.join(map(_key, axis))}):\s*({_SIZE})", "")
        x, ratio = sizes[axis[0]], sizes[axis[0]] / sizes[axis[-1]]
        for rest in (rest_of_name, rest_of_params):
            distinct_sizes = pl.col("x").list.n_unique()
            yield (
                cases.select("id", x=x, rest=pl.struct(rest, ratio=pl.lit(ratio)).hash())
                .filter(pl.col("x") > 0)
                .sort("id")
                .group_by("rest", maintain_order=True)
                .agg("id", "x")
                .filter(distinct_sizes > 1, distinct_sizes == pl.col("x").list.len())
                .select("id", "x", axis=pl.lit(json.dumps(axis)), size=distinct_sizes)
            )


def _sweeps(rows: pl.DataFrame) -> pl.DataFrame:
    """Each sweep's members, by `row` number. A sweep that lies within a longer one on the same axis is dropped."""
    cases = rows.select("workload", "case", "params").unique(["workload", "case"], maintain_order=True)
    cases = cases.with_row_index("id")
    found = [family for part in cases.partition_by("workload") for family in _families(part)]
    if not found:
        return pl.DataFrame()
    members = (
        pl.concat(found)
        .unique("id", keep="first", maintain_order=True)  # a size and one that follows it make the same sweep
        .sort("size", descending=True, maintain_order=True)
        .with_row_index("sweep")
        .explode("id", "x")
        .with_columns(new=pl.struct("axis", "id").is_first_distinct())
        .filter(pl.col("new").any().over("sweep"))
        .join(cases.drop("params"), "id")
    )
    slim = rows.select(*CASE, "hardware", "pass", "status", place=pl.struct(DEVICE).hash()).with_row_index("row")
    return slim.join(members.select(*CASE, "sweep", "axis", "x"), CASE, maintain_order="left")


def _axis_title(axis: list[str], params: str) -> str:
    values = json.loads(params)
    first, *tied = axis
    if any(isinstance(values[name], list) for name in axis):
        return f"elements in {first}" if isinstance(values[first], list) else first
    ratios = {name: values[name] / values[first] for name in tied}
    if all(ratio == 1 for ratio in ratios.values()):
        return " = ".join(axis)
    return f"{first}, with " + ", ".join(f"{name} = {ratio:.3g} × {first}" for name, ratio in ratios.items())


def _chart(rows: pl.DataFrame) -> Chart:
    rows, notes = drawing.kernel_series(rows)
    if (rows["x"] % 1 == 0).all() and (rows["x"] < 2**53).all():
        rows = rows.cast({"x": pl.Int64})
    sizes = rows.select(pl.col("x").unique().sort())
    shown = thinned(sizes, drawing.MOST_POINTS // rows["series"].n_unique())["x"]
    rows = rows.filter(pl.col("x").is_in(shown.to_list())).sort("series", "x")
    data = drawing.points(rows, "x")
    colours = drawing.series_colours(data)

    first = rows.row(0, named=True)
    axis = json.loads(first["axis"])
    axis_title = _axis_title(axis, first["params"])
    shared, _ = text.factored(rows["case"].unique(maintain_order=True).to_list())
    title = f"{wording.workload(first)}: scaling with {' and '.join(axis)}"
    return Chart(
        title,
        [shared, wording.joined([wording.whence(rows), *notes, wording.some_of(len(shown), len(sizes), "sizes")])],
        data,
        drawing.curves(data, drawing.size_axis(axis_title, shown), colours),
        [title, axis_title, shared, wording.where(first)],
        colours,
        headings={"x": axis[0]},
    )


def scaling(current: pl.DataFrame) -> Topic:
    sizes = pl.col("x").filter(TIMED).n_unique()
    drawn_elsewhere = pl.col("suite").is_in(list(SUITES)).fill_null(False) & (pl.col("workload") == "attention")
    rows = current.filter(pl.col("status") != "checked", ~drawn_elsewhere, TIMED.any().over(CASE))
    members = _sweeps(rows)
    chosen = groups(members, ("sweep", "place", "pass"), sizes, keep=sizes > 1) if len(members) else ()
    return Topic(
        "scaling",
        "Scaling",
        "Cases that differ in one size, on logarithmic axes. A gap is a size that has no time.",
        charts=(_chart(rows[sweep["row"]].hstack(sweep.select("axis", "x"))) for sweep in chosen),
        empty="No cases differ in one size alone. Sweep one, as in --set rows=256,512,1024.",
    )
