"""`tune`, on kernels whose times are set by their configuration."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

from kernelmark.results.read import read_results

MINEFIELD = """
    KINDS = ["default", "slow", "crashes", "wrong", "remembers", "illegal", "declines", "best"]

    @kernelmark.kernel("gram", space={"kind": KINDS}, illegal=lambda kind: "too odd" if kind == "illegal" else None)
    def mine(case, kind):
        if kind == "declines":
            raise kernelmark.Unsupported("no")
        first = []
        def run(x):
            if kind == "crashes":
                os.abort()
            first.append(first[0] if first else x @ x.T)
            time.sleep({"default": 0.01, "slow": 0.06, "best": 0.002}.get(kind, 0.001))
            being_timed = len(first) > 4  # the first check is over
            return first[0].copy() if kind == "remembers" and being_timed else x @ x.T + (kind == "wrong")
        return run
"""
GRID = """
    @kernelmark.kernel("gram", space={"a": range(1, 31), "b": lambda a: range(a)}, illegal=lambda b: b % 2 and "odd")
    def mine(case, a, b, extra=None):
        with open("set-ups", "a") as log:
            print(a, b, file=log)
        return lambda x: x @ x.T
"""


def test_the_winner_is_verified_saved_and_used(cli, kernels):
    arguments = ["--set", "rows=8", "--load", kernels(MINEFIELD), "--kernel", "mine"]
    rows = cli("tune", *arguments, "--exhaustive", "--format", "json").rows
    trials, finals = ({r["config"]["kind"]: r for r in rows if r["stage"] == stage} for stage in ("trial", "final"))
    failures = {kind: row["status"] for kind, row in trials.items() if row["message"]}
    assert failures == {"crashes": "crashed", "wrong": "wrong", "declines": "unsupported"}
    assert "illegal" not in trials
    assert "cut" in trials["slow"]["flags"]
    assert (trials["remembers"]["status"], finals["remembers"]["status"]) == ("ok", "wrong")
    assert ("winner" in finals["best"]["flags"], finals["best"]["verdict"]) == (True, "faster")
    assert "default" in finals["default"]["flags"]

    assert "mine(kind=best)" in (table := cli("run", *arguments).stdout)
    assert "saved winner" in table
    assert cli("run", *arguments, "--set", "cols=9", "--format", "json").rows[0]["config"] == {"kind": "default"}
    assert cli("run", *arguments, "--config", "kind=default", "--format", "json").rows[0]["flags"].count("tuned") == 0


def test_the_default_is_confirmed_or_nothing_wins(cli, kernels):
    arguments = ["tune", "--set", "rows=8", "--load", kernels(MINEFIELD)]
    assert "Winner: mine(kind=default)" in cli(*arguments, "--config", "kind=slow").stdout
    shutil.rmtree("reports/tuned")
    kernels(MINEFIELD.replace('"default", ', "").replace('"slow", ', ""))
    assert "No verified winner" in cli(*arguments, "--config", "kind=wrong", status=1).stdout


def test_a_dry_run_counts_and_runs_nothing(cli, kernels):
    arguments = ["tune", "--set", "rows=10000000", "--load", kernels(GRID), "--dry-run"]
    assert "465 configurations, 240 legal" in cli(*arguments).stdout
    rows = cli(*arguments, "--config", "a=2", "--config", "extra=4:2", "--format", "json").rows
    assert [(row["config"], row["reason"]) for row in rows] == [
        ({"a": 2, "b": 0, "extra": [4, 2]}, None),
        ({"a": 2, "b": 1, "extra": [4, 2]}, "odd"),
    ]
    assert not Path("set-ups").exists()
    assert not Path("reports").exists()


def test_hooks_see_defaults_and_their_mistakes_are_named(cli, kernels):
    arguments = ["tune", "--set", "rows=8", "--dry-run", "--load"]
    file = kernels(GRID.replace('lambda b: b % 2 and "odd"', "lambda b, extra: extra or b > 0"))
    assert "465 configurations, 30 legal" in cli(*arguments, file).stdout
    assert "ZeroDivisionError" in cli(*arguments, kernels(GRID.replace("b % 2", "2 % b")), status=2).stderr


def test_a_time_limit_ends_with_the_best_so_far(cli, kernels):
    rows = cli("tune", "--set", "rows=8", "--load", kernels(GRID), "--time-limit", 0.01, "--format", "json").rows
    assert [(row["stage"], "winner" in row["flags"]) for row in rows] == [("trial", False), ("final", True)]


def test_a_killed_search_resumes_within_its_budget(cli, kernels):
    arguments = ["tune", "--set", "rows=8", "--load", kernels(GRID), "--budget", "12"]
    with subprocess.Popen([sys.executable, "-m", "kernelmark", *arguments], stderr=subprocess.DEVNULL) as search:
        while search.poll() is None and len(list(Path("reports").rglob("*.parquet"))) < 3:
            time.sleep(0.01)
        search.kill()
    kept = [row.record() for row in read_results(Path("reports/runs"))]
    assert 3 <= len(kept) < 12
    trials = [row for row in cli(*arguments, "--resume", "--format", "json").rows if row["stage"] == "trial"]
    assert len({str(row["config"]) for row in trials}) == len(trials) == 12
    assert [row["samples_ns"] for row in trials[: len(kept)]] == [row["samples_ns"] for row in kept]
