"""A kernel that misbehaves costs only its own row, and an interrupted run loses nothing."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from kernelmark.results.read import read_results

SMALL = ["--set", "rows=16", "--set", "cols=16"]

MISBEHAVING = {
    "segfaults": ("import ctypes; ctypes.string_at(0)", "crashed", "SIGSEGV"),
    "aborts": ("os.abort()", "crashed", "SIGABRT"),
    "hangs": ("sum(range(10**15))", "timeout", "2 s"),
    "garbles": ("raise OSError(os.fsdecode(b'\\xff'))", "error", "udcff"),
    "exits": ("sys.exit(3)", "crashed", "status 3"),
    "leaves": ("os._exit(0)", "crashed", "status 0"),
    "raises": ("raise ValueError('no\\nway')", "error", "ValueError: no way (mine.py:"),
    "reads": ("input()", "error", "EOFError"),
    "floods": ("while True: os.write(1, b'}' * 2**16)", "timeout", "2 s"),
    "asks_too_much": ("np.ones(2**50)", "oom", "MemoryError"),
    "declines": ("raise kernelmark.Unsupported('not today')", "unsupported", "not today"),
}


def kernel_that(name, action, after=0):
    return f"""
@kernelmark.kernel("gram")
def {name}(case):
    calls = iter(range(10**9))
    def run(x):
        if next(calls) >= {after}:
            {action}
        return x @ x.T
    return run
"""


def test_each_fault_costs_only_its_own_row(cli, kernels):
    source = "".join(kernel_that(name, action) for name, (action, *_) in MISBEHAVING.items())
    done = cli(
        "run",
        *SMALL,
        "--load",
        kernels(source + kernel_that("chatty", "print('[}' * 999)")),
        "--timeout",
        2,
        "--format",
        "json",
        status=1,
    )
    rows = {row["kernel"]: row for row in done.rows}
    for name, (_, status, cause) in MISBEHAVING.items():
        assert (rows[name]["status"], rows[name]["median_ns"], rows[name]["samples_ns"]) == (status, None, None), name
        assert cause in rows[name]["message"]
    assert (rows["plain"]["status"], rows["chatty"]["status"], rows["chatty"]["baseline"]) == ("ok", "ok", "plain")
    assert len(done.stderr) < 100_000


def test_a_kernel_that_keeps_allocating_is_stopped(cli, kernels):
    file = kernels(kernel_that("hoards", "kept = [np.ones(2**22) for _ in range(20)]; time.sleep(100)"))
    rows = cli("run", *SMALL, "--load", file, "--max-memory", 0.4, "--format", "json", status=1).rows
    assert [row["status"] for row in rows] == ["ok", "ok", "oom"]


def test_faults_that_come_late_are_charged_to_the_right_kernel(cli, kernels):
    source = [
        kernel_that("crashes", "os.abort()", after=50),
        kernel_that("scribbles", "x[0, 0] = 7", after=50),
        kernel_that("decays", "return x @ x.T + 1", after=50),
        kernel_that("sound", "pass"),
    ]
    rows = cli("run", *SMALL, "--load", kernels("".join(source)), "--format", "json", status=1).rows
    assert [row["status"] for row in rows] == ["ok", "ok", "crashed", "wrong", "wrong", "ok"]
    assert rows[-1]["verdict"]


def test_a_victim_is_retried_alone_and_not_blamed(cli, kernels):
    source = kernel_that("vandal", "sys.harmed = True") + kernel_that("victim", "hasattr(sys, 'harmed') and os.abort()")
    rows = cli("run", *SMALL, "--load", kernels(source), "--format", "json").rows
    assert [(row["status"], "alone" in row["flags"]) for row in rows] == [("ok", False)] * 3 + [("ok", True)]
    assert rows[-1]["speedup"] is None


def test_the_state_that_was_timed_is_checked(cli, kernels):
    file = kernels("""
        @kernelmark.kernel("gram")
        def tires(case):
            def bind(x):
                calls = iter(range(10**9))
                return lambda: x @ x.T if next(calls) < 3 else np.zeros((16, 16), x.dtype)
            return kernelmark.Plan(bind=bind, copies=True)

        @kernelmark.kernel("gram")
        def never_rewinds(case):
            out, tiles = np.empty((16, 16), np.float32), []
            def run(x):
                if not tiles:
                    tiles.append(np.matmul(x, x.T, out=out))
                return out
            return kernelmark.Plan(run, reset=tiles.clear)
    """)
    rows = cli("run", *SMALL, "--load", file, "--format", "json", status=1).rows
    assert [row["status"] for row in rows] == ["ok", "ok", "wrong", "wrong"]
    assert all("checked call" in row["message"] for row in rows[2:])


def test_a_cache_keyed_on_the_values_is_caught(cli, pausing_kernels):
    file = pausing_kernels("""
        @kernelmark.kernel("gram")
        def memo(case):
            seen = {}
            def run(x):
                if x.tobytes() not in seen:
                    pause(50)
                    seen[x.tobytes()] = x @ x.T
                return seen[x.tobytes()].copy()
            return run
    """)
    (row,) = cli("run", *SMALL, "--load", file, "--kernel", "memo", "--format", "json", status=1).rows
    assert (row["status"], row["median_ns"]) == ("wrong", None)
    assert "remembers" in row["message"]


STALLING = """
    @kernelmark.kernel("gram")
    def stalls(case):
        with open("set-ups", "a") as log:
            print(case.rows, file=log)
        if case.rows == 24 and not os.path.exists("stalled"):
            import subprocess
            subprocess.Popen(["sleep", "100"])
            open("stalled", "w").close()
            sum(range(10**15))
        return lambda x: x @ x.T
"""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_an_interrupted_run_keeps_its_cases_and_resumes(cli, kernels, how):
    arguments = ["run", "--set", "rows=8,16,24,32", "--load", kernels(STALLING), "--kernel", "stalls"]
    run = subprocess.Popen([sys.executable, "-m", "kernelmark", *arguments], stderr=subprocess.PIPE, text=True)
    try:
        eventually(Path("stalled").exists)
        assert "still going on" in cli(*arguments, "--resume", status=2).stderr
        family = psutil.Process(run.pid).children(recursive=True)
    finally:
        run.send_signal(how)
    assert "Traceback" not in run.communicate()[1]
    assert run.returncode != 0
    assert len(family) == 3
    eventually(lambda: all(map(ended, family)))
    before = read_results(Path("reports/runs"))
    assert [row.params["rows"] for row in before] == [8, 16]
    assert [path.is_dir() for path in Path("reports/runs").iterdir()] == [True]

    for _ in range(2):
        rows = cli(*arguments, "--resume", "--format", "json").rows
        assert [(row["params"]["rows"], row["status"]) for row in rows] == [(n, "ok") for n in (8, 16, 24, 32)]
    assert Path("set-ups").read_text().split() == ["8", "16", "24", "24", "32"]
    (file,) = Path("reports/runs").iterdir()
    assert read_results(file)[:2] == before


def test_resume_never_mixes_two_versions_of_a_kernel(cli, kernels):
    arguments = ["run", *SMALL, "--load", kernels(kernel_that("mine", "pass")), "--kernel", "mine", "--format", "json"]
    cli(*arguments)
    kernels(kernel_that("mine", "return x"))
    assert "starting anew" in cli(*arguments, "--resume", status=1).stderr


def test_resume_notices_a_change_in_a_neighbouring_module(cli, kernels):
    kernels("FACTOR = 1", "neighbour.py")
    file = kernels("from neighbour import FACTOR\n" + kernel_that("mine", "return FACTOR * x @ x.T"))
    arguments = ["run", *SMALL, "--load", file, "--kernel", "mine", "--resume"]
    cli(*arguments)
    assert "Resuming" in cli(*arguments).stderr
    kernels("FACTOR = 22", "neighbour.py")
    assert "starting anew" in cli(*arguments, status=1).stderr


def test_parallel_runs_keep_to_their_own_files():
    command = [sys.executable, "-m", "kernelmark", "run", "gram", "--suite", "conformance"]
    assert [run.wait() for run in [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]] == [0, 0]
    first, second = map(read_results, Path("reports/runs").iterdir())
    assert [row.case for row in first] == [row.case for row in second]
