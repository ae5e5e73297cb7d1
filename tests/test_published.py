import pyarrow.parquet as pq

from kernelmark.results.read import read_results


def test_stored_results_open_whole(root):
    files = [*root.glob("reports/published/**/*.parquet"), *root.glob("tests/**/*.parquet")]
    assert files
    for file in files:
        table, rows = pq.read_table(file), read_results(file)
        assert [row.samples_ns for row in rows] == table["samples_ns"].to_pylist()
        assert set(table.column_names) <= set(vars(rows[0]))
