"""Rows from whatever a user points at: a result file, pytest-benchmark's JSON, or a folder of either."""

from pathlib import Path

from kernelmark.errors import UsageError
from kernelmark.results.json_import import read_json
from kernelmark.results.parquet import read_rows
from kernelmark.results.row import Row
from kernelmark.results.store import result_files, unique


def read_results(path: Path) -> list[Row]:
    files = [*result_files(path), *sorted(path.rglob("*.json"))]
    rows = unique(row for file in files for row in (read_rows if file.suffix == ".parquet" else read_json)(file))
    if not rows:
        raise UsageError(f"{path} holds no results")
    return rows
