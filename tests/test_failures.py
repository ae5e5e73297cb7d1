"""What a failed row tells its user: the stack, the command, and how they are shown."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernelmark
from kernelmark.cli.options import _grid, _literal
from kernelmark.results.explanation import explanation, explanation_tables
from kernelmark.results.parquet import read_rows
from kernelmark.results.row import Row
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.record.accuracy import accuracy_against_first
from kernelmark.run.record.command import ab_command, run_command
from kernelmark.run.request import Checkout, Interpreter, Request
from kernelmark.workloads import Gram

CASE = Gram(rows=8, cols=8)
ROW = Row(
    run_id="",
    started=datetime.now(UTC),
    workload="gram",
    case="rows=8",
    params={},
    backend="numpy",
    kernel="mine",
    device="",
    device_kind="cpu",
    status="checked",
    timer="host",
    cache="warm",
)

FAILING = """
import ctypes

def inner(x):
    return np.linalg.inv(x[:2])

@kernelmark.kernel("gram")
def raises(case, tile=4, name="a,b"):
    def run(x):
        try:
            return inner(x)
        except Exception as error:
            raise RuntimeError("no inverse") from error
    return run

@kernelmark.kernel("gram")
def crashes(case):
    return lambda x: ctypes.string_at(0)

@kernelmark.kernel("gram")
def hangs(case):
    return lambda x: ctypes.PyDLL(None).pause() + ctypes.PyDLL(None).pause()  # holds the GIL

@kernelmark.kernel("gram")
def exits(case):
    return lambda x: sys.exit(3)
"""


def test_failures_show_the_user_s_frames_and_their_commands_repeat_them(kernels, cli):
    request = Request(
        workloads=["gram"],
        set={"rows": [8], "cols": [8]},
        load=[Path(kernels(FAILING, "my kérnels.py")).resolve()],
        kernels=["raises", "crashes", "hangs", "exits"],
        config={"name": ["x, y"]},
        timeout=1.5,
    )
    rows = kernelmark.benchmark(request)
    assert read_rows(next(Path("reports/runs").glob("*.parquet"))) == rows
    assert [row.status for row in rows] == ["error", "crashed", "timeout", "crashed"]
    raises, crashes, hangs, exits = map(explanation, rows)

    assert 'File "./my kérnels.py", line 8, in inner\n    return np.linalg.inv(x[:2])' in raises
    assert raises.index("LinAlgError") < raises.index("That led to") < raises.rindex("RuntimeError: no inverse")
    assert "    return lambda x: ctypes.string_at(0)" in crashes
    assert "    return lambda x: ctypes.PyDLL(None).pause()" in hangs
    assert "    return lambda x: sys.exit(3)" in exits
    for text in (raises, crashes, hangs, exits):
        assert "active_case" not in text
        assert str(Path.cwd()) not in text

    (again,) = cli(*shlex.split(rows[0].command)[1:], "--format", "json", status=1).rows
    for column in ("params", "config", "kernel", "message", "diagnosis", "command"):
        assert again[column] == getattr(rows[0], column)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda items: st.lists(items, max_size=3),
    max_leaves=4,
)


@given(VALUES | st.sampled_from(["true", "None", "nan", "Infinity", "7", "a:b", [64], "$(x)"]))
def test_any_option_survives_the_command(value):
    words = shlex.split(run_command(Request(), CASE, Candidate("mine", {"option": value}), Interpreter()))
    assert json.dumps(_grid("--config", [words[-1]], _literal)) == json.dumps({"option": [value]})


def test_a_command_holds_no_home_path_and_a_shell_reads_it_back(monkeypatch):
    monkeypatch.setenv("HOME", "/home/some one")
    request = Request(backend="numpy", load=["/home/some one/it's $mine.py"])
    sides = [Interpreter("/home/some one/old/python"), Interpreter(environment={"P": "/a:/home/some one/`b`"})]
    command = ab_command(request, CASE, Candidate("mine"), sides)
    assert "some one" not in command
    printed = subprocess.run(["sh", "-c", f"printf '%s\\n' {command}"], capture_output=True, text=True, env=os.environ)
    words = printed.stdout.splitlines()
    assert words[words.index("--load") + 1] == request.load[0]
    assert words[-4:] == ["--before", sides[0].python, "--after-env", "P=/a:/home/some one/`b`"]
    assert sys.executable not in command


def test_a_command_names_the_revision_that_ab_compared_with():
    checkout = Checkout(tree="/t", folder="/f", reports="/r", commit="abc123", shared=("data",), own_packages=False)
    command = ab_command(Request(), CASE, Candidate("mine"), [Interpreter(checkout=checkout), Interpreter()])
    assert command.endswith(" --before-ref abc123 --share data")


def test_the_map_is_drawn_and_the_user_s_text_stays_text():
    error_map = {
        "array": "output",
        "down": {"name": "row", "edges": [0, 4, 8, 10]},
        "across": {"name": "column", "edges": [0, 2, 4, 6, 7]},
        "cells": [[0, 0, 0, None], [0, 0, 0, None], [0, 0.01, 0.5, 1]],
    }
    diagnosis = {"lines": ["In <b>, all"], "stack": ["  ```\x1b[2J"], "map": error_map}
    row = replace(ROW, status="wrong", message="off", diagnosis=diagnosis, command="kernelmark run")
    assert "  row 0–7 |... |\n  row 8–9 |.-+#|\nTo repeat it:\n  kernelmark run" in explanation(row)
    assert "\x1b" not in explanation(row)
    table, count = explanation_tables([row, replace(row, case="rows=9"), ROW])
    assert "- In &lt;b&gt;, all\n\n````text\n  ```\\x1b[2J\n" in table.as_markdown()
    assert count.notes[0].startswith("1 of 2 failed rows")


@pytest.mark.parametrize(
    ("theirs", "ours", "precision", "flagged"),
    [
        (1.7e-3, 1e-2, "bfloat16", True),
        (1.7e-3, 4e-3, "bfloat16", False),
        (1e-5, 3e-3, "bfloat16", False),  # the baseline was lucky
        (1e-7, 1e-6, "float32", False),  # far below the limit
        (0.0, 1e-5, "float32", True),
    ],
)
def test_a_larger_error_is_flagged(theirs, ours, precision, flagged):
    limit = 2e-5 if precision == "float32" else 0.012
    baseline = replace(ROW, rel_error=theirs, precision=precision, error_limit=limit)
    first, row = accuracy_against_first([baseline, replace(baseline, rel_error=ours)])
    assert first == baseline
    assert (row.flags == ["less-accurate"], bool(row.message), row.failed) == (flagged, flagged, False)
    assert not accuracy_against_first([baseline, replace(baseline, rel_error=ours, precision="tf32")])[1].flags
