"""Rows to and from Parquet."""

import json
from collections.abc import Iterable
from dataclasses import fields
from datetime import datetime
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

import pyarrow as pa
import pyarrow.parquet as pq

from kernelmark.errors import UsageError
from kernelmark.results.files import write_atomically
from kernelmark.results.row import Row

JSON_COLUMNS = frozenset(f.name for f in fields(Row) if get_origin(f.type) is dict)
_CODE = b"kernelmark.code"
_SCALARS = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    dict: pa.string(),
    datetime: pa.timestamp("us", "UTC"),
}


def _arrow_type(kind: Any) -> Any:
    if get_origin(kind) is UnionType:
        return _arrow_type(get_args(kind)[0])
    if get_origin(kind) is list:
        return pa.list_(_arrow_type(get_args(kind)[0]))
    return _SCALARS[get_origin(kind) or kind]


SCHEMA = pa.schema([(f.name, _arrow_type(f.type)) for f in fields(Row)])


def write_rows(path: Path, rows: Iterable[Row], code: Any = None) -> None:
    """`code` is a JSON value that says which code the rows came from. It is stored once, in the file's metadata."""
    records = [
        {name: json.dumps(value) if name in JSON_COLUMNS else value for name, value in vars(row).items()}
        for row in rows
    ]
    schema = SCHEMA.with_metadata({_CODE: json.dumps(code)}) if code else SCHEMA
    buffer = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(records, schema), buffer, compression="zstd", row_group_size=2000)
    write_atomically(path, buffer.getvalue().to_pybytes())


def read_code(path: Path) -> Any:
    """What `write_rows` was given as `code`."""
    try:
        return json.loads((pq.read_schema(path).metadata or {}).get(_CODE, "null"))
    except (OSError, ValueError, pa.ArrowException) as error:
        raise UsageError(f"{path} can't be read as Kernelmark's results: {error}") from error


def read_rows(path: Path) -> list[Row]:
    try:
        with pq.ParquetFile(path) as file:
            records = file.read().to_pylist()
        return [Row.from_record(r | {name: json.loads(r[name]) for name in JSON_COLUMNS & r.keys()}) for r in records]
    except (OSError, KeyError, TypeError, ValueError, pa.ArrowException) as error:
        cause = f"it lacks the column {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} can't be read as Kernelmark's results: {cause}") from error
