"""`doctor --check`, and what a run does about a device that is broken, busy or too small, with real workers."""

import json
import runpy
import socket
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from kernelmark import backend, registry
from kernelmark.cli import app
from kernelmark.results.row import Row
from kernelmark.run.control import doctor, memory, worker_life
from kernelmark.run.control.benchmark import default_cases_left_out
from kernelmark.run.control.sequence import Procedure
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.request import Request
from kernelmark.workloads import Gram

SMALL = ["gram", "--set=rows=8", "--set=cols=8"]


@pytest.fixture
def pretend(root, monkeypatch):
    """Run a command on the pretend GPU with one of its faults, and give the exit status and what was printed."""

    def run(fault, *arguments):
        monkeypatch.setenv("PRETEND", fault)
        monkeypatch.syspath_prepend(root / "tests")
        monkeypatch.setattr(registry, "KERNELS", {})
        ecosystem = runpy.run_path(root / "tests" / "pretend_gpu.py")["ECOSYSTEM"]
        monkeypatch.setattr(backend, "ecosystems", lambda: {"pretend": ecosystem})
        done = CliRunner().invoke(app, [*arguments, "--backend=pretend", "--format=json"], catch_exceptions=False)
        return done.exit_code, done.stderr if done.exit_code == 2 else json.loads(done.stdout)

    return run


def with_status(record, status):
    return [check["check"] for check in record["checks"] if check["status"] == status]


def test_the_numpy_backend_passes_with_every_kernel(cli):
    (record,) = cli("doctor", "--check", "--backend", "numpy", "--format", "json").rows
    assert record["status"] == "passed"
    assert with_status(record, "skipped") == ["a delay on the host", "a cold cache", "another stream"]
    assert {"waiting", "gram plain", "attention tuned"} <= {*with_status(record, "passed")}


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("zero", "the timer's unit"),
        ("unit", "the timer's unit"),
        ("steps", "the timer's resolution"),
        ("early wait", "waiting"),
        ("wrong", "gram odd"),
        ("crash", "gram odd"),
    ],
)
def test_each_fault_fails_the_check(pretend, fault, check):
    status, (record,) = pretend(fault, "doctor", "--check")
    assert (status, record["status"]) == (1, "failed")
    assert check in with_status(record, "failed")
    assert "gram plain" in with_status(record, "passed")


def test_a_long_compilation_is_cut_short_and_is_no_failure(pretend, monkeypatch):
    clock = iter([0, 0, doctor.TIME_LIMIT_S - 0.2])
    monkeypatch.setattr(doctor, "monotonic", lambda: next(clock))
    status, (record,) = pretend("slow compiler", "doctor", "--check")
    assert (status, with_status(record, "skipped")[-1]) == (0, "gram odd")


def test_what_is_printed_names_no_user_and_no_host(pretend, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.setenv("LOGNAME", "ada")
    status, (record,) = pretend("absent", "doctor", "--check")
    assert (status, record["status"]) == (1, "broken")
    assert "no driver in ~/lib or /tmp/cache_USER" in record["advice"]
    monkeypatch.setattr(socket, "gethostname", lambda: "node7")
    assert doctor.fit_to_share("no adapter on node7:8476") == "no adapter on HOST:8476"


def test_a_sound_timer_gives_times(pretend):
    status, rows = pretend("", "run", *SMALL, "--kernel=plain")
    assert (status, rows[0]["status"], rows[0]["median_ns"]) == (0, "ok", 36_400)


def test_a_timer_that_fails_its_checks_gives_no_times(pretend):
    status, rows = pretend("steps", "run", *SMALL)
    assert status == 1
    assert [(row["status"], row["median_ns"], row["flags"]) for row in rows] == [("checked", None, ["bad-timer"])] * 2
    assert "the device timer failed its checks" in rows[0]["message"]


def test_no_caller_of_a_supervisor_gets_samples_from_a_bad_timer(pretend):
    pretend("steps", "doctor")
    case = Gram(rows=8, cols=8)
    with closing(Supervisor(worker_life.Worker(Request(backend="pretend")))) as supervisor:
        outcomes = supervisor.measure(case, supervisor.candidates(case), Procedure())
    assert [(outcome.fault, outcome.series) for outcome in outcomes] == [(None, None)] * 2


def test_ab_fails_when_only_the_old_side_s_timer_is_bad(pretend):
    status, _ = pretend("", "ab", *SMALL, "--kernel=plain", "--before-env=PRETEND=steps")
    assert status == 1


def test_nothing_is_tuned_on_a_bad_timer(pretend):
    status, message = pretend("steps", "tune", *SMALL, "--kernel=odd")
    assert status == 2
    assert "nothing can be tuned: the device timer failed" in message


@pytest.mark.parametrize(
    ("fault", "starts", "status"), [("busy 2", 3, "ready"), ("busy 9", 4, "broken"), ("absent", 1, "broken")]
)
def test_a_busy_device_is_tried_again_but_not_for_ever(pretend, monkeypatch, fault, starts, status):
    monkeypatch.setenv("LOGNAME", "ada")
    pauses = []
    monkeypatch.setattr(worker_life, "sleep", pauses.append)
    _, (record,) = pretend(fault, "doctor")
    assert (record["status"], len(Path("opened").read_text()), len(pauses)) == (status, starts, starts - 1)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["--kernel=odd"], 1), ([], 0)],
    ids=["a default case", "another kernel fits"],
)
def test_a_default_case_on_which_nothing_fits_fails_the_run(pretend, arguments, status):
    found, rows = pretend("too large", "run", "--case=cols=256", *arguments)
    assert (found, rows[-1]["status"]) == (status, "oom")
    # A named kernel that is never checked fails the run too, so this rule is also asked by itself.
    stored = [Row.from_record(row) for row in rows]
    assert len(default_cases_left_out(Request(), stored)) == status
    assert default_cases_left_out(Request(suite="quick"), stored) == []


def test_on_macos_the_kernel_says_how_much_memory_is_free(monkeypatch):
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(total=1600, available=500))
    monkeypatch.setattr(memory.subprocess, "check_output", lambda command, text: "75\n")
    monkeypatch.setattr(sys, "platform", "linux")
    assert memory.available_memory() == 450
    monkeypatch.setattr(sys, "platform", "darwin")
    assert memory.available_memory() == 1080
