"""Result files as one frame. Samples are nearly all of the bytes, so they stay on disk until a few rows need them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import MISSING
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, get_args

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from kernelmark.errors import UsageError
from kernelmark.results.parquet import JSON_COLUMNS, SCHEMA
from kernelmark.results.row import IDENTITY, SCHEMA_VERSION, STATUSES, Row, require_known_version
from kernelmark.run.plan.cases import PARITY_SUITES

_UNUSED = (
    *("calls_per_sample", "warmup_calls", "calls_checked", "compile_ns", "tokens"),
    *("row_error", "max_error", "rmse", "rows_checked", "memory_peak_bytes", "memory_warm_bytes", "memory_end_bytes"),
)
_COLUMNS = pl.DataFrame(SCHEMA.empty_table()).drop("samples_ns", *_UNUSED).schema
_REQUIRED = [name for name in _COLUMNS if type(None) not in get_args(Row.__annotations__[name])]
_UNREADABLE = (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException)
_FILES_AT_ONCE = 256


class Damaged(Exception):
    def __init__(self, file: str, reason: object) -> None:
        self.file, self.reason = file, str(reason).strip().partition("\n")[0][:200]


def _scan(files: Sequence[str]) -> pl.LazyFrame:
    """Files from before a column was added lack it, and it is null there, whichever of the files comes first."""
    scan = partial(pl.scan_parquet, glob=False, hive_partitioning=False)
    schema = {**_COLUMNS, **scan(files[0]).collect_schema()}
    return scan(list(files), schema=schema, missing_columns="insert", extra_columns="ignore", include_file_paths="file")


def _column(name: str) -> pl.Expr:
    """A column in our own type. A null takes the default that `Row` gives, as it does when rows are read."""
    column, field = pl.col(name).cast(_COLUMNS[name]), Row.__dataclass_fields__[name]
    default = field.default if field.default_factory is MISSING else field.default_factory()
    if default is MISSING or default is None or name == "schema_version":
        return column
    return column.fill_null(pl.lit(json.dumps(default) if name in JSON_COLUMNS else default, _COLUMNS[name]))


def _is_object(text: str) -> bool:
    with suppress(ValueError):
        return isinstance(json.loads(text), dict)
    return False


def _flaw(frame: pl.DataFrame) -> str | None:
    rules = {
        "an unknown schema version": pl.col("schema_version").is_between(1, SCHEMA_VERSION).not_(),
        **{f"no {name}": pl.col(name).is_null() for name in _REQUIRED},
        "an unknown status": pl.col("status").is_in(STATUSES).not_(),
        "no valid time": (pl.col("status") == "ok") & ~pl.col("median_ns").is_between(1e-3, 1e18).fill_null(False),
    }
    broken = frame.select(**{flaw: rule.any() for flaw, rule in rules.items()}).row(0, named=True)
    flaws = (flaw for flaw in rules if broken[flaw])
    garbled = (f"garbled {name}" for name in JSON_COLUMNS if not all(map(_is_object, frame[name].unique())))
    return next(flaws, None) or next(garbled, None)


def _read(files: Sequence[str]) -> pl.DataFrame:
    try:
        frame = _scan(files).select(*map(_column, _COLUMNS), "file").collect()
    except _UNREADABLE as error:
        raise Damaged(files[0], error) from error
    if flaw := _flaw(frame):
        raise Damaged(files[0], f"a row has {flaw}")
    return frame.with_columns(position=pl.int_range(pl.len()).over("file")).rechunk()


def _refuse_newer(file: str) -> None:
    version = 0
    with suppress(*_UNREADABLE):
        version = _scan([file]).select(pl.col("schema_version").cast(pl.Int64).max()).collect().item() or 0
    try:
        require_known_version(version)
    except ValueError as error:
        raise UsageError(f"{file}: {error}") from error


def _frames(files: Sequence[str], skipped: dict[str, str]) -> Iterator[pl.DataFrame]:
    """Many files are read at once, and a batch that fails is halved until the file to blame stands alone."""
    try:
        yield _read(files)
    except Damaged as damage:
        if half := len(files) // 2:
            yield from _frames(files[:half], skipped)
            yield from _frames(files[half:], skipped)
            return
        _refuse_newer(damage.file)
        skipped[damage.file] = damage.reason


def load(paths: Sequence[Path], skipped: dict[str, str]) -> pl.DataFrame:
    """Each row once, oldest run first. Files in `skipped` are left out, and damaged ones join it with the reason."""
    files = [file for file in {path.resolve(): str(path) for path in paths}.values() if file not in skipped]
    frames = [pl.DataFrame(schema={**_COLUMNS, "file": pl.String, "position": pl.Int64})]
    for start in range(0, len(files), _FILES_AT_ONCE):
        frames += _frames(files[start : start + _FILES_AT_ONCE], skipped)
    # An unfinished run is a folder of numbered parts. Where the whole file is there too, its rows are the ones kept.
    part = pl.col("file").str.extract(r"([^/\\]+)[/\\]\d+\.parquet$").eq_missing(pl.col("run_id"))
    backward = pl.col("params").str.contains(r'"backward":\s*true')
    return (
        pl.concat(frames)
        .with_columns(
            unfinished=part,
            parity=pl.col("suite").is_in(PARITY_SUITES).fill_null(False),
            dtype=pl.col("params").str.extract(r'"dtype":\s*"([^"]*)"').fill_null("none"),
            hardware=pl.when(device_kind="cpu").then(pl.lit("CPU")).otherwise(pl.lit("accelerator")),
        )
        .with_columns(pl.when(backward).then(pl.lit("backward")).otherwise(pl.lit("forward")).alias("pass"))
        .sort("started", "run_id", "unfinished", maintain_order=True)
        .filter(pl.struct(IDENTITY).is_first_distinct())
        .rechunk()
    )


def _samples_at(file: str, positions: Sequence[int]) -> Iterator[list[float]]:
    """The positions ascend. Only row groups that hold one are decoded, and a little at a time."""
    waiting, start = list(reversed(positions)), 0
    with pq.ParquetFile(file) as parquet:
        for group in range(parquet.num_row_groups):
            end = start + parquet.metadata.row_group(group).num_rows
            batches = parquet.iter_batches(512, [group], ["samples_ns"], use_threads=False)
            while waiting and waiting[-1] < end:
                column = next(batches)["samples_ns"]
                while waiting and waiting[-1] < start + len(column):
                    yield column.slice(waiting.pop() - start, 1).flatten().to_numpy().tolist()
                start += len(column)
            start = end


def with_samples(frame: pl.DataFrame) -> list[Row]:
    """These rows, with their samples. Raises `Damaged`, since their files' samples are read here for the first time."""
    samples: dict[tuple[str, int], list[float]] = {}
    for file, positions in frame.group_by("file").agg(pl.col("position").unique().sort()).iter_rows():
        try:
            samples |= zip(((file, at) for at in positions), _samples_at(file, positions), strict=True)
        except (*_UNREADABLE, KeyError, RuntimeError) as error:
            raise Damaged(file, f"its samples can't be read: {error}") from error

    def whole(record: dict[str, Any]) -> Row:
        columns = {name: json.loads(record[name]) if name in JSON_COLUMNS else record[name] for name in _COLUMNS}
        times = samples[record["file"], record["position"]]
        if not all(0 < ns < inf for ns in times):
            raise Damaged(record["file"], "a sample is not a time")
        counts = columns["process_samples"] or []
        if not all(counts) or sum(counts) != len(times):  # taken as one process, the weaker evidence
            columns["process_samples"] = [len(times)]
        return Row(**columns, samples_ns=times or None)

    return [whole(record) for record in frame.iter_rows(named=True)]
