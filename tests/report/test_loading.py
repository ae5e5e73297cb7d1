import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest

from kernelmark.errors import UsageError
from kernelmark.report.compose import compose
from kernelmark.report.load import load, with_samples
from kernelmark.results.parquet import read_rows, write_rows


def test_stored_version_1_files_still_make_a_report(version_1, table):
    report = compose([version_1], None, [], 32)
    assert (report.summary["runs"], report.notices) == (2, [])
    assert table(report, "wrong", "kernel", "status") == [("lower_only", "wrong")] * 3 + [("tiled", "error")]
    assert table(report, "finalists", "config")[0] == ('{"block_rows": 128, "block_cols": 128}',)
    assert all(report.charts[topic] for topic in ("scaling", "roofline", "errors", "tuning", "traces"))


def test_a_run_given_twice_counts_once(version_1):
    shutil.copytree(version_1, "copy[1]")
    twice = compose([version_1, version_1, Path("copy[1]")], None, [], 0)
    assert twice.summary["rows"] == sum(len(read_rows(file)) for file in version_1.iterdir())


def test_an_unfinished_run_is_read_and_named(row, store, table):
    store("runs", [row("plain", 100)])
    for run in (0, 1):  # the parts of run 0 outlived its whole file's writing
        Path(f"runs/run-{run}").mkdir()
        write_rows(Path(f"runs/run-{run}/0000000.parquet"), [row("plain", 100, run=run)])
    report = compose([Path("runs")], None, [], 0)
    assert report.summary["rows"] == 2
    assert [notice[:2] for notice in report.notices] == [("unfinished", "run-1")]


def _overwrite_column(path, name):
    group = pq.read_metadata(path).row_group(0)
    chunk = next(c for c in map(group.column, range(group.num_columns)) if c.path_in_schema.split(".")[0] == name)
    with path.open("r+b") as file:
        file.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)


def _rewrite(**columns):
    return lambda path: pl.read_parquet(path.read_bytes()).with_columns(**columns).write_parquet(path)


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "foreign": lambda path: pl.DataFrame({"a": [1]}).write_parquet(path),
    "a column": lambda path: _overwrite_column(path, "kernel"),
    "the samples": lambda path: _overwrite_column(path, "samples_ns"),
    "garbled JSON": _rewrite(params=pl.lit("{")),
    "a time of 0": _rewrite(median_ns=0.0),
    "no device": _rewrite(device=pl.lit(None, pl.String)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named_and_skipped(damage, row, store, table):
    folder = store("runs", [row(f"kernel-{run}", 100, run=run) for run in range(3)])
    DAMAGE[damage](folder / "run-1.parquet")
    report = compose([folder], None, [], 32)
    assert [notice[:2] for notice in report.notices] == [("skipped", "runs/run-1.parquet")]
    assert table(report, "timings", "kernel") == [("kernel-0",), ("kernel-2",)]


@pytest.mark.parametrize("other_columns", [False, True])
def test_a_newer_schema_is_refused_by_name(other_columns, row, store):
    folder = store("runs", [row("plain", 100), replace(row("plain", 100, run=1), schema_version=2)])
    if other_columns:
        pl.DataFrame({"schema_version": [2], "novelty": ["x"]}).write_parquet(folder / "run-1.parquet")
    with pytest.raises(UsageError, match=r"run-1\.parquet: it has schema version 2"):
        compose([folder], None, [], 0)


def test_samples_come_from_the_right_rows_of_a_large_file(row, store):
    one = row("plain", 100)
    rows = [replace(one, kernel=f"k{n}", samples_ns=[n + 1.0] * (1 + n % 3)) for n in range(4100)]
    frame = load([*store("runs", rows).iterdir()], {})
    wanted = [4099, 0, 511, 512, 1999, 2000, 512]
    assert [found.samples_ns for found in with_samples(frame[wanted])] == [rows[n].samples_ns for n in wanted]


def test_no_results_is_an_error_unless_platforms_are_expected(cli):
    Path("runs").mkdir()
    with pytest.raises(UsageError, match="no results in runs"):
        compose([Path("runs")], None, [], 0)
    assert "missing: wgpu" in cli("report", "runs", "--expect", "wgpu").stderr
    assert "**missing**: wgpu" in Path("reports/site/report.md").read_text()


@pytest.mark.parametrize("older", [0, 1])
def test_a_file_from_before_a_column_was_added_is_read_beside_one_that_has_it(older, row, store):
    folder = store("runs", [row("plain", 100, run=run, label="mine", details={"a": 1}) for run in range(2)])
    path = folder / f"run-{older}.parquet"
    pl.read_parquet(path.read_bytes()).drop("label", "details", "flags").write_parquet(path)
    frame = load(sorted(folder.iterdir()), {})
    found = frame.select("label", "details", "flags").rows()
    assert (found[older], found[1 - older]) == ((None, "{}", []), ("mine", '{"a": 1}', []))
