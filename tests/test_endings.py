"""Exit statuses, and the ways in which finished work could be lost."""

import errno
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from typer.testing import CliRunner

from kernelmark.cli import app
from kernelmark.errors import UsageError
from kernelmark.results.read import read_results
from kernelmark.run.control.stopwatch import Stopwatch
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.cases import select
from kernelmark.run.plan.unchecked import unchecked_kernels
from kernelmark.run.protocol import KernelInfo
from kernelmark.run.request import Request
from kernelmark.workloads import WORKLOADS

ONE_CASE = ["--suite", "conformance", "--case", "rows=16"]  # which is checked and not timed


@pytest.fixture
def command(monkeypatch):
    """The command line, in this process."""
    monkeypatch.setattr(Worker, "measure_peaks", lambda worker: None)

    def run(*arguments, status):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    return run


@pytest.mark.parametrize("how", [["run"], ["ab", "--after-env", "A=1"]], ids=["run", "ab"])
def test_a_loaded_kernel_that_declines_everything_fails_the_run(how, command, kernels):
    file = kernels('@kernelmark.kernel("gram")\ndef mine(case): raise kernelmark.Unsupported("too small")')
    done = command(*how, *ONE_CASE, "--load", file, status=1)
    assert "Nothing of mine on gram was checked: unsupported: too small" in done.stderr


@pytest.mark.parametrize(
    ("asked", "rows", "unchecked"),
    [
        ({}, "gram/ours/unsupported gram/a/ok gram/b/oom", ["b on gram"]),
        ({}, "gram/a/unsupported gram/a/checked gram/b/wrong", []),  # the file's attention kernel is left out
        ({}, "decay/ours/ok", ["a on gram", "b on gram", "a on attention"]),  # the whole file is
        ({"kernels": ["ours"]}, "gram/ours/unsupported decay/ours/ok", []),
        ({"kernels": ["ours"]}, "gram/ours/unsupported", ["ours"]),
        ({"kernels": ["ours", "b"]}, "decay/ours/ok", ["b"]),
        ({"kernels": ["a"]}, "gram/a/ok attention/a/unsupported", ["a on attention"]),
        ({"kernels": ["b"], "baseline": "ours"}, "gram/ours/unsupported gram/b/ok", ["ours"]),
    ],
)
def test_which_kernels_must_be_checked(asked, rows, unchecked):
    offered = [
        KernelInfo(workload=workload, name=name, baseline=False, options=[], tunable=False, file=file)
        for file, names in ((None, "gram/ours decay/ours"), ("mine.py", "gram/a gram/b attention/a"))
        for workload, name in (name.split("/") for name in names.split())
    ]
    parts = (row.split("/") for row in rows.split())
    made = [SimpleNamespace(workload=w, kernel=k, status=status, message="") for w, k, status in parts]
    found = unchecked_kernels(Request(**asked), offered, made)
    assert [text.removeprefix("Nothing of ").partition(" was checked")[0] for text in found] == unchecked


def test_tune_keeps_its_final_if_it_cannot_save_and_fails_a_wrong_default(command, kernels):
    file = kernels("""
        @kernelmark.kernel("gram", space={"factor": [2, 1]})
        def mine(case, factor):
            return lambda x: factor * x @ x.T
    """)
    arguments = ["tune", "--set", "rows=4", "--load", file, "--resume"]
    Path("reports").mkdir()
    Path("reports/tuned").write_text("a file is in the folder's way")
    done = command(*arguments, status=3)
    assert "Winner: mine(factor=1)" in done.stdout
    assert done.stderr.splitlines()[-1].startswith("kernelmark: can't save reports/tuned")
    stored = read_results(Path("reports/runs"))
    assert [row.config for row in stored if "winner" in row.flags] == [{"factor": 1}]

    Path("reports/tuned").unlink()
    assert "The default, mine(factor=2), fails" in command(*arguments, status=1).stderr
    assert len(list(Path("reports/tuned").iterdir())) == 1
    assert read_results(Path("reports/runs")) == stored


def test_a_full_disk_gets_one_line_and_keeps_the_finished_cases(command, monkeypatch):
    def fill_up_after_one(descriptor):
        if list(Path("reports").rglob("*.parquet")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fill_up_after_one)
    done = command("run", "gram", "--suite", "conformance", "--kernel", "plain", status=3)
    assert "No space left on device; 1 rows are stored, and --resume goes on" in done.stderr.splitlines()[-1]
    assert len(read_results(Path("reports/runs"))) == 1
    assert not list(Path("reports").rglob("*.tmp"))


@pytest.mark.parametrize(("output", "status"), [("pipe", 141), ("/dev/full", 3)])
def test_output_that_cannot_be_written_gets_one_line(output, status, root):
    if output == "pipe":
        reading, writing = os.pipe()
        os.close(reading)
    elif os.path.exists(output):
        writing = os.open(output, os.O_WRONLY)
    else:
        pytest.skip(f"there is no {output}")
    arguments = [sys.executable, "-m", "kernelmark", "show", root / "tests/released/runs"]
    done = subprocess.run(arguments, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (done.returncode, done.stderr.count("\n")) == (status, 1), done.stderr


def test_a_run_goes_on_when_its_notes_cannot_be_written():
    reading, writing = os.pipe()
    os.close(reading)
    arguments = [sys.executable, "-m", "kernelmark", "run", "gram", *ONE_CASE]
    assert subprocess.run(arguments, stdout=subprocess.DEVNULL, stderr=writing).returncode == 0
    os.close(writing)


def test_time_for_which_the_supervisor_was_suspended_does_not_count():
    stopwatch = Stopwatch(0)
    for now in (0.1, 0.2, 3600, 3600.1):
        stopwatch.look(now, worker_is_stopped=False)
    assert 0.3 <= stopwatch.running_s < 1


def test_time_for_which_the_worker_was_stopped_is_no_timeout(command, kernels):
    file = kernels("""
        import signal

        @kernelmark.kernel("gram")
        def mine(case):
            os.symlink(str(os.getpid()), "stopped")
            os.kill(os.getpid(), signal.SIGSTOP)
            return lambda x: x @ x.T
    """)

    def wake():
        while not os.path.islink("stopped"):
            time.sleep(0.05)
        worker = psutil.Process(int(os.readlink("stopped")))
        while worker.status() != psutil.STATUS_STOPPED:
            time.sleep(0.05)
        time.sleep(3)
        worker.resume()

    threading.Thread(target=wake, daemon=True).start()
    command("run", *ONE_CASE, "--load", file, "--kernel", "mine", "--timeout", 2, status=0)


def test_the_limit_on_cases_holds_for_the_whole_request():
    request = Request(workloads=["gram", "newton-schulz"], set={"rows": range(1, 251), "cols": range(1, 251)})
    with pytest.raises(UsageError, match="125,000 cases"):
        select(request, WORKLOADS, WORKLOADS, [])


def test_dtypes_have_their_short_names():
    request = Request(workloads=["gram"], set={"dtype": ["bf16", "fp16", "fp32"]})
    assert [task.case.dtype for task in select(request, WORKLOADS, [], [])] == ["bfloat16", "float16", "float32"]
    (task,) = select(replace(request, case="dtype=fp16"), WORKLOADS, [], [])
    assert task.case.dtype == "float16"


def test_values_that_look_like_one_number_are_said_to_be_several(command):
    arguments = ["run", "nonesuch", "--set", "rows=16,384", "--set", "cols=16,32"]
    notes = command(*arguments, status=2).stderr.splitlines()[:-1]
    assert notes == ["--set rows=16,384 was read as 16 and 384. For one number, write 16384."]
