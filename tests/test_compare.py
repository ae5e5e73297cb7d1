"""`compare` and `ab`."""

import json
import subprocess
import sys
import venv
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from kernelmark.errors import UsageError
from kernelmark.results.compare import compare, differences
from kernelmark.results.parquet import write_rows
from kernelmark.results.read import read_results
from kernelmark.results.row import Row


def row(ns=1000, processes=1, day=1, **columns):
    samples = ns * np.random.default_rng(day).lognormal(0, 0.002, 50 * processes)
    names = {"workload": "gram", "case": "rows=8", "backend": "numpy", "kernel": "plain", "device": "A"}
    times = {"samples_ns": list(samples), "process_samples": [50] * processes, "median_ns": float(np.median(samples))}
    return Row(
        run_id=f"run {day}",
        started=datetime(2027, 1, day, tzinfo=UTC),
        params={"rows": 8},
        device_kind="cpu",
        **{"status": "ok", "timer": "host", "cache": "warm"} | names | ({} if "status" in columns else times) | columns,
    )


def summary_file(name, **benchmarks):
    keys = ("mean", "stddev", "rounds")
    entries = [{"name": case, "stats": dict(zip(keys, stats, strict=True))} for case, stats in benchmarks.items()]
    Path(name).write_text(json.dumps({"benchmarks": entries}))
    return name


def test_the_published_pairs(cli):
    before = summary_file(
        "before.json", small=(310.55e-6, 37.74e-6, 50), large=(52839.62e-6, 147.31e-6, 50), gpt2=(0.400667, 0.003697, 5)
    )
    after = summary_file(
        "after.json", small=(368.98e-6, 35.13e-6, 50), large=(52825.06e-6, 132.55e-6, 50), gpt2=(0.398859, 0.001788, 5)
    )
    small, large, gpt2 = rows = cli("compare", before, after, "--format", "json").rows
    assert [found["verdict"] for found in rows] == ["slower", "same", "same"]
    ratios = ("ratio", "ratio_low", "ratio_high")
    assert [small[key] for key in ratios] == pytest.approx([1.188, 1.138, 1.242], abs=1e-3)
    assert [large[key] for key in ratios] == pytest.approx([0.9997, 0.9987, 1.0008], abs=1e-4)
    assert [gpt2[key] for key in ratios] == pytest.approx([0.9955, 0.984, 1.007], abs=5e-4)
    markdown = cli("compare", before, after, "--format", "markdown", "--fail-on-slower", "--stats", status=1).stdout
    assert "| small | 311 µs | 369 µs | 1.188× (1.138–1.241) | slower |" in markdown
    assert "311 µs ± 37.7 µs" in markdown


@pytest.mark.parametrize(
    ("processes", "threshold", "expected"),
    [(1, None, "same"), (4, None, "same"), (5, None, "slower"), (1, 0.03, "slower")],
)
def test_a_small_change_needs_five_processes_or_a_stated_threshold(processes, threshold, expected):
    (change,) = compare([row(1000, processes)], [row(1050, processes, day=2)], threshold)
    assert change.verdict == expected
    assert change.ratio.low < 1.05 < change.ratio.high
    assert ("10%" in (change.reason or "")) == (expected == "same")


@pytest.mark.parametrize(
    ("before", "after", "expected", "fails"),
    [
        ([row()], [], "missing", True),
        ([], [row()], "new", False),
        ([], [row(status="wrong")], "new", True),
        ([row()], [row(status="wrong")], "wrong", True),
        ([row()], [row(status="unsupported")], "unsupported", True),
        ([row()], [row(status="checked")], "missing", True),
        ([row(status="wrong")], [row()], "fixed", False),
        ([row(status="oom")], [row(status="oom")], "unchanged", False),
        ([row()], [row(500, config={"tile": 8})], "faster", False),
        ([row()], [row(500, day=2), row(day=3)], "same", False),
        *(([row()], [row(**{name: "other"})], "refused", True) for name in ("device", "timer", "cache")),
    ],
)
def test_what_became_of_a_case(before, after, expected, fails):
    assert [(change.verdict, change.fails_gate) for change in compare(before, after)] == [(expected, fails)]


def test_rows_pair_with_their_own_device_and_configuration():
    rows = [row(ns, device=device, config={"ns": ns}) for device in "AB" for ns in (100, 900)]
    assert [change.verdict for change in compare(rows, rows[::-1])] == ["same"] * 4


def test_differences_between_environments_are_found():
    changes = compare([row(versions={"numpy": "1", "python": "3"})], [row(versions={"numpy": "2", "python": "3"})])
    assert differences(changes) == [("numpy", "1", "2")]


def test_different_devices_are_refused_with_the_reason(cli):
    write_rows(Path("a.parquet"), [row()])
    write_rows(Path("b.parquet"), [row(device="B")])
    assert (
        "different devices: A (cpu) before, B (cpu) after" in cli("compare", "a.parquet", "b.parquet", status=2).stderr
    )


def test_real_pytest_benchmark_files_with_and_without_samples(cli, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # under which pytest-benchmark switches itself off
    Path("test_it.py").write_text("def test_sum(benchmark):\n    benchmark(sum, range(1000))\n")
    options = ["--benchmark-json=raw.json", "--benchmark-save=saved", "--benchmark-max-time=0.02"]
    subprocess.run([sys.executable, "-m", "pytest", "-q", "test_it.py", *options], check=True, capture_output=True)
    document = json.loads(Path("raw.json").read_text())
    stats = document["benchmarks"][0]["stats"]
    Path("utf16.json").write_text(json.dumps(document), encoding="utf-16")  # as PowerShell redirects

    (raw,) = cli("compare", "raw.json", "utf16.json", "--format", "json").rows
    assert (raw["method"], raw["ratio"]) == ("medians", 1)
    assert raw["before_ns"] == pytest.approx(1e9 * stats["median"])
    (saved,) = cli("compare", ".benchmarks", "raw.json", "--format", "json").rows
    assert saved["method"] == "means, Welch interval"
    assert (saved["before_ns"], saved["ratio"]) == pytest.approx((1e9 * stats["mean"], 1))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cut.json", b'{"benchmarks": [{"na'),
        ("foreign.json", b'{"results": []}'),
        ("list.json", b"[1, 2]"),
        ("google.json", b'{"benchmarks": [{"name": "a", "real_time": 3}]}'),
        ("negative.json", b'{"benchmarks": [{"name": "a", "stats": {"mean": -1, "stddev": 0, "rounds": 3}}]}'),
        ("empty.json", b'{"benchmarks": []}'),
        ("cut.parquet", b"PAR1\x15\x04"),
        ("table.csv", b"a,b\n1,2\n"),
    ],
)
def test_a_truncated_or_foreign_file_is_named(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(UsageError, match=name):
        read_results(Path(name))


def test_a_folder_gives_both_kinds_of_file():
    write_rows(Path("a.parquet"), [row()])
    summary_file("b.json", mine=(1, 0.1, 5))
    assert [found.case for found in read_results(Path())] == ["rows=8", "mine"]


def test_a_drop_in_precision_is_a_difference():
    changes = compare([row(precision="float32")], [row(500, precision="bfloat16")])
    assert differences(changes) == [("precision", "float32", "bfloat16")]


def test_a_newer_schema_is_refused_by_name():
    write_rows(Path("new.parquet"), [replace(row(), schema_version=2)])
    with pytest.raises(UsageError, match=r"new\.parquet.*schema version 2"):
        read_results(Path("new.parquet"))


SIDES = """
    @kernelmark.kernel("gram")
    def mine(case):
        ms, fault = float(os.environ.get("MS", 1)), os.environ.get("FAULT")
        return lambda x: os.abort() if fault else pause(ms) or x @ x.T
"""


def test_ab_finds_a_change_in_an_interpreter_that_has_only_numpy(cli, pausing_kernels):
    venv.create("bare", symlinks=True)
    (packages,) = Path("bare").glob("lib/*/site-packages")
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / folder.name).symlink_to(folder)
    arguments = [
        "--set",
        "rows=8",
        "--load",
        pausing_kernels(SIDES),
        "--kernel",
        "mine",
        "--processes",
        5,
        "--fail-on-slower",
    ]
    (change,) = cli(
        "ab", *arguments, "--after", "bare/bin/python", "--after-env", "MS=5", "--format", "json", status=1
    ).rows
    assert (change["verdict"], change["method"]) == ("slower", "5 pairs of processes")
    assert change["differences"]["$MS"] == ["(none)", "5"]
    assert change["after"]["driver"] is None  # threadpoolctl did not leak in from our own environment
    assert cli("compare", "reports/runs", "reports/runs", "--format", "json").rows[0]["ratio"] == change["ratio"]


def test_ab_shows_a_kernel_that_the_change_broke(cli, pausing_kernels):
    arguments = ["--set", "rows=8", "--load", pausing_kernels(SIDES), "--processes", 2, "--after-env", "FAULT=1"]
    plain, _, mine = cli("ab", *arguments, "--format", "json", status=1).rows
    assert (plain["method"], mine["verdict"], mine["before"]["status"]) == ("2 pairs of processes", "crashed", "ok")


def test_ab_takes_turns_where_both_sides_cannot_hold_the_device(cli, kernels):
    file = kernels("""
        import fcntl
        device = open("device", "w")

        @kernelmark.kernel("gram")
        def mine(case):
            fcntl.flock(device, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lambda x: x @ x.T
    """)
    arguments = ["--set", "rows=8", "--load", file, "--kernel", "mine", "--processes", 2, "--after-env", "A=1"]
    (change,) = cli("ab", *arguments, "--format", "json").rows
    assert (change["before"]["status"], change["after"]["status"], change["method"]) == (
        "ok",
        "ok",
        "2 pairs of processes",
    )
