import csv

import polars as pl

from kernelmark.report.spreadsheet import write_csv


def test_no_cell_or_heading_is_a_formula(tmp_path):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "-1", "a=b"]
    frame = pl.DataFrame({"x": texts, "flags": [[text] for text in texts], "number": -1.5})
    write_csv(tmp_path / "t.csv", frame, {"x": "=heading"})
    heading, *lines = csv.reader((tmp_path / "t.csv").open(newline=""))
    safe = ["'=1+1", "'+A1", "'-2+3", "'@SUM(A1)", "'\t=1", "-1", "a=b"]
    assert (heading, lines) == (["'=heading", "flags", "number"], [[text, text, "-1.5"] for text in safe])


def test_an_option_may_share_its_name_with_a_column(tmp_path):
    write_csv(
        tmp_path / "t.csv", pl.DataFrame({"x": [1], "y": [2], "z": [3], "status": ["ok"]}), {"x": "y", "y": "status"}
    )
    assert (tmp_path / "t.csv").read_text().splitlines()[0] == "y,status_,z,status"
