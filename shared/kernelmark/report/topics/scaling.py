"""Time against size, for any cases that differ in one size alone."""

import json
import re
from collections.abc import Iterator

import polars as pl

from kernelmark.report import drawing, wording
from kernelmark.report.frames import CASE, DEVICE, TIMED, groups, thinned
from kernelmark.report.model import Chart, Topic
from kernelmark.report.topics.sweeps import SUITES
from kernelmark.results import text

_TOGETHER = [("rows", "cols"), ("q_len", "kv_len")]  # sizes that are swept in a fixed ratio


def _value(name: str) -> pl.Expr:
    return pl.col("params").str.extract(rf'"{re.escape(name)}":\s*(\d+)\s*[,}}]').cast(pl.Int64, strict=False)


def _families(cases: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """One workload's cases, grouped by all but one size.

    A case's name leaves out what equals its default, and a default may follow another size. So the names find the
    sweeps in which it does follow, and the full parameters those in which it is pinned.
    """
    kinds = cases["params"].str.replace_all(r"\d+", "0").unique()
    names = sorted({name for params in kinds for name in json.loads(params)} - {"seed"})
    sizes = cases.select(_value(name).alias(name) for name in names)
    varied = [name for name in names if sizes[name].drop_nulls().n_unique() > 1]
    for axis in [*(pair for pair in _TOGETHER if {*pair} <= {*varied}), *((name,) for name in varied)]:
        either = "|".join(map(re.escape, axis))
        ratio = (sizes[axis[0]] / sizes[axis[-1]]).cast(pl.String)
        for rest in (
            ("," + pl.col("case")).str.replace_all(rf",({either})=\d+", ""),
            pl.col("params").str.replace_all(rf'"({either})":\s*\d+', ""),
        ):
            yield (
                cases.select("id", x=sizes[axis[0]], rest=pl.struct(rest, ratio=pl.lit(ratio)).hash())
                .filter(pl.col("x") > 0)
                .sort("id")
                .group_by("rest", maintain_order=True)
                .agg("id", "x")
                .filter(pl.col("x").list.n_unique() > 1)
                .select("id", "x", axis=pl.lit(" and ".join(axis)), size=pl.col("id").list.len())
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
        .sort("size", descending=True, maintain_order=True)
        .with_row_index("sweep")
        .explode("id", "x")
        .with_columns(new=pl.struct("axis", "id").is_first_distinct())
        .filter(pl.col("new").any().over("sweep"))
        .join(cases.drop("params"), "id")
    )
    slim = rows.select(*CASE, "hardware", "status", place=pl.struct(DEVICE).hash()).with_row_index("row")
    return slim.join(members.select(*CASE, "sweep", "axis", "x"), CASE, maintain_order="left")


def _chart(rows: pl.DataFrame) -> Chart:
    rows, notes = drawing.kernel_series(rows)
    sizes = rows.select(pl.col("x").unique().sort())
    shown = thinned(sizes, drawing.MOST_POINTS // rows["series"].n_unique())["x"]
    rows = rows.filter(pl.col("x").is_in(shown.to_list())).sort("series", "x")
    first, data = rows.row(0, named=True), drawing.points(rows, "x")
    axis, _, tied = first["axis"].partition(" and ")
    if tied:
        params = json.loads(first["params"])
        ratio = params[tied] / params[axis]
        axis = f"{axis} = {tied}" if ratio == 1 else f"{axis}, with {tied} = {ratio:.3g} × {axis}"
    shared, _ = text.factored(rows["case"].unique(maintain_order=True).to_list())
    notes += [f"{len(shown)} of {len(sizes):,} sizes"] * (len(shown) < len(sizes))
    return Chart(
        f"{first['workload']}: scaling with {first['axis']}",
        [shared, wording.joined([wording.whence(rows), *notes])],
        data,
        drawing.curves(data, drawing.size_axis(axis, shown), drawing.series_names(data)),
    )


def scaling(current: pl.DataFrame) -> Topic:
    sizes = pl.col("x").filter(TIMED).n_unique()
    drawn_elsewhere = pl.col("suite").is_in(list(SUITES)).fill_null(False)
    rows = current.filter(pl.col("status") != "checked", ~drawn_elsewhere, TIMED.any().over(CASE))
    members = _sweeps(rows)
    chosen = groups(members, ("sweep", "place"), sizes, keep=sizes > 1) if len(members) else ()
    return Topic(
        "scaling",
        "Scaling",
        "Cases that differ in one size, on logarithmic axes. A gap is a size that has no time.",
        charts=(_chart(rows[sweep["row"]].hstack(sweep.select("axis", "x"))) for sweep in chosen),
        empty="No cases differ in one size alone. Sweep one, as in --set rows=256,512,1024.",
    )
