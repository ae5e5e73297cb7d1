"""`run`, `list`, `doctor` and `show`, as users call them."""

import getpass
import socket
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import kernelmark
from kernelmark.errors import UsageError
from kernelmark.results.read import read_results

SLEEPY = """
    @kernelmark.kernel("gram", space={"ms": [1, 3]})
    def sleepy(case, ms=3):
        return lambda x: time.sleep(ms / 1000) or x @ x.T
"""


def test_a_run_is_stored_whole_and_compared_with_the_baseline(cli, kernels):
    plain, tuned, sleepy = cli(
        "run", "--set", "rows=32", "--load", kernels(SLEEPY), "--label", "first", "--format", "json"
    ).rows
    assert (plain["kernel"], plain["speedup"], plain["verdict"]) == ("plain", 1, None)
    assert (sleepy["baseline"], sleepy["verdict"], sleepy["config"]) == ("plain", "slower", {"ms": 3})
    assert sleepy["speedup_low"] <= sleepy["speedup"] <= sleepy["speedup_high"] < 0.5
    assert sleepy["median_ns"] > 3e6
    assert sleepy["statistics"]["rounds"] == len(sleepy["samples_ns"]) == len(plain["samples_ns"])
    assert 0 < sleepy["rel_error"] < sleepy["error_limit"]

    (file,) = Path("reports/runs").iterdir()
    frame = pl.read_parquet(file)
    assert frame["samples_ns"].to_list() == [row["samples_ns"] for row in (plain, tuned, sleepy)]
    assert frame.select("schema_version", "device_kind", "timer", "cache", "label", "flops").row(0) == (
        1,
        "cpu",
        "host",
        "warm",
        "first",
        32 * 33 * 256,
    )
    assert cli("show", file, "--format", "json").rows == [plain, tuned, sleepy]
    assert "mean ± deviation" in cli("show", file, "--stats").stdout


def test_conformance_checks_every_shipped_kernel_without_timing(cli):
    rows = cli("run", "--suite", "conformance", "--format", "json").rows
    for row in rows:
        beyond_numpy = row["params"].get("backward") or row["params"].get("lse")
        assert (row["status"], row["median_ns"]) == ("unsupported" if beyond_numpy else "checked", None)
    assert len({(row["workload"], row["kernel"]) for row in rows}) == 8


def test_python_interface_with_pinned_configurations_and_processes(pausing_kernels):
    file = pausing_kernels(SLEEPY.replace("time.sleep(ms / 1000)", "pause(ms)"))
    request = kernelmark.Request(
        set={"rows": [8]}, load=[file], kernels=["sleepy"], config={"ms": [4, 0.5]}, processes=2
    )
    slow, fast = kernelmark.benchmark(request)
    assert (slow.config, fast.config, fast.baseline) == ({"ms": 4}, {"ms": 0.5}, "sleepy(ms=4)")
    assert [len(samples) for samples in fast.by_process()] == fast.process_samples
    assert len(fast.process_samples) == 2
    assert fast.median_ns < slow.median_ns
    assert read_results(Path("reports/runs")) == [slow, fast]
    with pytest.raises(UsageError, match="takes a list"):
        kernelmark.Request(workloads="gram")


def test_a_case_that_cannot_fit_is_a_gap_in_a_sweep(cli):
    rows = cli("run", "gram", "--set", "rows=8,10000000", "--kernel", "plain", "--format", "json").rows
    assert [(row["status"], row["median_ns"] is None) for row in rows] == [("ok", False), ("oom", True)]


def test_a_known_fault_is_excused_only_in_the_conformance_suite(cli, kernels):
    file = kernels("""
        @kernelmark.kernel("gram", known_fault=lambda case: "upstream" if case.rows == 16 else None)
        def faulty(case):
            return lambda x: x @ x.mT * x.dtype.type(1 + (case.rows == 16))
    """)
    arguments = ["run", "--load", file, "--kernel", "faulty", "--format", "json"]
    (row,) = cli(*arguments, "--suite", "conformance", "--case", "rows=16").rows
    assert (row["status"], row["flags"]) == ("wrong", ["known-fault"])
    assert "upstream" in cli(*arguments, "--set", "rows=16", status=1).rows[0]["message"]


def test_an_option_that_cannot_be_stored_is_an_error(cli, kernels):
    file = kernels(SLEEPY.replace("ms=3", "ms=np.float32"))
    (row,) = cli("run", "--set", "rows=8", "--load", file, "--kernel", "sleepy", "--format", "json", status=1).rows
    assert "an option must be a number" in row["message"]


def test_names_and_messages_stay_text_and_hold_no_private_path(cli, kernels):
    file = kernels("""
        @kernelmark.kernel("gram", name="<script>a|b [red]*x* \\x1b[2J")
        def odd(case):
            raise OSError(f"{os.getcwd()}/a and {os.path.expanduser('~')}/b :smile:")
    """)
    cli("run", "--set", "rows=8", "--load", file, "--kernel", "<script>a|b [red]*x* \x1b[2J", status=1)
    table, markdown = (cli("show", "reports/runs", "--format", style).stdout for style in ("table", "markdown"))
    assert "<script>a|b [red]*x* \\x1b[2J" in table
    assert "./a and ~/b :smile:" in table
    assert r"| &lt;script&gt;a\|b \[red\]\*x\* \\x1b\[2J |" in markdown
    stored = {str(value) for value in vars(read_results(Path("reports/runs"))[0]).values()}
    assert not stored & {socket.gethostname(), getpass.getuser()}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run gram --set rows=10000000", "GiB"),
        ("run attention --set heads=3 --set kv_heads=2", "heads=3 must be a multiple of kv_heads=2"),
        ("run atention", "did you mean 'attention'"),
        ("run gram --kernel plian", "did you mean 'plain'"),
        ("run gram --baseline eager", "unknown kernel 'eager'"),
        ("run --backend nunpy", "did you mean 'numpy'"),
        ("run gram --device cuda", "no device 'cuda'"),
        ("run gram --timer graph", "no 'graph' timer"),
        ("run gram --cache cold", "cold cache"),
        ("run gram --set rows", "KEY=VALUE"),
        ("run gram --set rows=8,cols=8", "one KEY=V"),
        ("run gram --set rows=1,024", "commas separate"),
        ("run attention --config tiel=8", "did you mean 'tile'"),
        ("run gram --timeout 0", "above 0"),
        ("run gram --load absent.py", "absent.py"),
        ("run gram --out /dev/null/x", "can't write"),
        ("ab gram", "two sides"),
        ("ab gram --before absent", "absent"),
        ("ab gram --before false", "can't start"),
        ("tune gram --kernel plain", "nothing to tune"),
        ("tune attention --budget 5 --exhaustive", "either"),
    ],
)
def test_bad_usage_gets_a_one_line_cause(cli, arguments, cause):
    done = cli(*arguments.split(), status=2)
    assert cause in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def broken(:", "line 4"),
        ("import nonesuch", "No module named 'nonesuch' (mine.py:4)"),
        ("sys.exit()", "SystemExit"),
        ("os.abort()", "SIGABRT"),
        ("", "registers no numpy kernel"),
        ("@kernelmark.kernel\ndef mine(case): ...", "name the workload"),
        ("@kernelmark.kernel('grma')\ndef mine(case): ...", "did you mean 'gram'"),
        ("@kernelmark.kernel('gram')\ndef plain(case): ...", "already has a kernel named 'plain'"),
        ("@kernelmark.kernel('gram', backend='wgpu')\ndef mine(case): ...", "wgpu backend is not installed"),
        ("@kernelmark.kernel('gram', space={'a': 3})\ndef mine(case, a): ...", "must be a list"),
    ],
)
def test_a_broken_kernel_file_gets_a_one_line_cause(cli, kernels, source, cause):
    message = cli("run", "--load", kernels(source), status=2).stderr
    assert cause in message
    assert message.count("\n") == 1


def test_a_kernel_file_saved_on_windows_loads_and_lists(cli, kernels):
    path = Path(kernels(SLEEPY))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    gram = cli("list", "--load", path, "--format", "json").rows[0]
    assert [kernel["name"] for kernel in gram["kernels"]] == ["plain", "tuned", "sleepy"]
    assert "vert_stride" in cli("list").stdout


def test_doctor_says_how_to_get_what_is_missing(cli):
    found = {row["backend"]: row for row in cli("doctor", "--format", "json").rows}
    assert found["numpy"]["device"]["kind"] == "cpu"
    assert "nox -s wgpu" in found["wgpu"]["advice"]


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["--help"], {"numpy", "pyarrow", "rich"}), (["run", "gram", "--set", "rows=8"], {"polars", "altair", "scipy"})],
)
def test_commands_import_only_what_they_need(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "kernelmark", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not unwanted & imported
