"""Which rows come from one machine.

Rows hold no host name, so machines are told apart by what rows do hold: the device, the label, the number of threads,
the platform and the driver.
"""

import polars as pl

_FACTS = ("device", "label", "threads", "platform", "backend", "driver")


def _if_it_varies(fact: str, text: pl.Expr, *within: str) -> pl.Expr:
    varies = pl.col(fact).drop_nulls().n_unique().over("device", "label", *within) > 1
    return pl.when(varies).then(text)


def machine_names(rows: pl.DataFrame) -> pl.DataFrame:
    """A `machine` for each combination of facts: the device, the label, and whatever else tells it from the others."""
    threads = pl.format("{} thread{}", "threads", pl.when(threads=1).then(pl.lit("")).otherwise(pl.lit("s")))
    name = pl.concat_str(
        pl.concat_str("device", pl.format(" [{}]", "label"), ignore_nulls=True),
        _if_it_varies("threads", threads),
        _if_it_varies("platform", pl.col("platform")),
        # Each backend has a driver of its own, so only two drivers for one backend mean two machines.
        _if_it_varies("driver", pl.col("driver"), "threads", "platform", "backend"),
        separator=", ",
        ignore_nulls=True,
    )
    return rows.filter(pl.col("stage") != "before").select(_FACTS).unique().with_columns(machine=name)


def with_machines(rows: pl.DataFrame, names: pl.DataFrame) -> pl.DataFrame:
    """Add `machine`, and a copy, `ran_on`, that `before_driver_updates` leaves alone.

    The two sides of an `ab` run may differ in threads or driver, but they share a machine.
    """
    rows = rows.join(names, _FACTS, "left", nulls_equal=True, maintain_order="left")
    of_ab = rows.filter(stage="after").unique("run_id").select("run_id", machine_after="machine")
    return (
        rows.join(of_ab, "run_id", "left", maintain_order="left")
        .with_columns(machine=pl.coalesce("machine_after", "machine", "device"))
        .with_columns(ran_on="machine")
        .drop("machine_after")
    )


def before_driver_updates(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows from before what looks like a driver update, with their `machine` renamed to the one after it.

    It looks like one if two machines differ only in their drivers, and one's runs all come before the other's.
    """
    apart_from_driver = [fact for fact in _FACTS if fact != "driver"]
    spans = rows.group_by(*apart_from_driver, "machine").agg(
        first=pl.col("started").min(), last=pl.col("started").max()
    )
    newest = spans.sort("first", "machine").unique(apart_from_driver, keep="last")
    updates = (
        spans.join(newest, apart_from_driver, nulls_equal=True, suffix="_new")
        .filter(pl.col("last") < pl.col("first_new"), pl.col("machine") != pl.col("machine_new"))
        .select("machine", "backend", "machine_new")
        .unique()
    )
    found = rows.join(updates, ["machine", "backend"], maintain_order="left")
    return found.with_columns(machine="machine_new").drop("machine_new")
