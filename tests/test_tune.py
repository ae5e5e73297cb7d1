"""`tune`, on kernels whose times are set by their configuration."""

import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import kernelmark
from kernelmark.results.parquet import write_rows
from kernelmark.results.read import read_results
from kernelmark.results.tuned import Winners
from kernelmark.tune import memory
from kernelmark.workloads import Gram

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
            pause({"default": 10, "slow": 60, "best": 2}.get(kind, 1))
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


def test_the_winner_is_verified_saved_and_used(cli, pausing_kernels):
    arguments = ["--set", "rows=8", "--load", pausing_kernels(MINEFIELD), "--kernel", "mine"]
    rows = cli("tune", *arguments, "--exhaustive", "--format", "json").rows
    trials, finals = ({r["config"]["kind"]: r for r in rows if r["stage"] == stage} for stage in ("trial", "final"))
    failures = {kind: row["status"] for kind, row in trials.items() if row["message"]}
    assert failures == {"crashes": "crashed", "wrong": "wrong", "declines": "unsupported"}
    assert "illegal" not in trials
    assert "cut" in trials["slow"]["flags"]
    assert (trials["remembers"]["status"], finals["remembers"]["status"]) == ("ok", "wrong")
    assert ("winner" in finals["best"]["flags"], finals["best"]["verdict"]) == (True, "faster")
    assert "default" in finals["default"]["flags"]

    (saved,) = Path("reports/tuned").iterdir()
    assert json.loads(saved.read_text()).get("runners_up") is None  # `remembers` was fast, but failed the final
    assert "mine(kind=best)" in (table := cli("run", *arguments).stdout)
    assert "saved winner" in table
    assert cli("run", *arguments, "--set", "cols=9", "--format", "json").rows[0]["config"] == {"kind": "default"}
    assert cli("run", *arguments, "--config", "kind=default", "--format", "json").rows[0]["flags"].count("tuned") == 0


def test_the_default_is_confirmed_or_nothing_wins(cli, pausing_kernels):
    arguments = ["tune", "--set", "rows=8", "--load", pausing_kernels(MINEFIELD)]
    assert "Winner: mine(kind=default)" in cli(*arguments, "--config", "kind=slow").stdout
    shutil.rmtree("reports/tuned")
    pausing_kernels(MINEFIELD.replace('"default", ', "").replace('"slow", ', ""))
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


HANGS_IN_ITS_FOURTH_TRIAL = """
    set_ups = []

    @kernelmark.kernel("gram", space={"a": range(15), "b": range(15)})
    def mine(case, a, b):
        set_ups.append(case)
        if len(set_ups) == 4 and not os.path.exists("hung"):
            os.mkdir("hung")
            time.sleep(600)
        return lambda x: x @ x.T
"""


def test_a_killed_search_resumes_within_its_budget(cli, kernels):
    arguments = ["tune", "--set", "rows=8", "--load", kernels(HANGS_IN_ITS_FOURTH_TRIAL), "--budget", "12"]
    with subprocess.Popen([sys.executable, "-m", "kernelmark", *arguments], stderr=subprocess.DEVNULL) as search:
        while search.poll() is None and not Path("hung").exists():
            time.sleep(0.01)
        search.kill()
    kept = [row.record() for row in read_results(Path("reports/runs"))]
    assert len(kept) == 3
    trials = [row for row in cli(*arguments, "--resume", "--format", "json").rows if row["stage"] == "trial"]
    assert len({str(row["config"]) for row in trials}) == len(trials) == 12
    assert [row["samples_ns"] for row in trials[: len(kept)]] == [row["samples_ns"] for row in kept]


VALLEY = """
    @kernelmark.kernel("gram", space={"a": range(60)})
    def mine(case, a):
        return lambda x: pause(1 + 3 * abs(a - 40.25)) or x @ x.T
"""


def test_a_search_starts_from_the_cases_before_and_from_stored_trials(pausing_kernels, monkeypatch):
    request = kernelmark.Request(set={"rows": [8, 9], "cols": [8]}, load=[pausing_kernels(VALLEY)])
    tuning = kernelmark.tune(request, budget=4)
    first, second = ([r for r in tuning.rows if (r.stage, r.params["rows"]) == ("trial", rows)] for rows in (8, 9))
    fastest = min(first[1:], key=lambda row: row.median_ns)
    assert second[1].config == fastest.config  # after the default
    assert len(tuning.winners) == 2

    runs = Path("reports/runs")
    write_rows(
        runs / "3000-other-device.parquet",
        [replace(row, device="other", config={"a": -1 - n}) for n, row in enumerate(first)],
    )
    write_rows(runs / "3000-other-kernel.parquet", [replace(row, kernel="other") for row in first])
    write_rows(runs / "3000-plain-run.parquet", [replace(row, stage="run") for row in first])
    (runs / "3000-broken.parquet").write_text("not Parquet")
    (runs / memory.INDEX).write_text("not JSON")

    def related():
        return memory.Memory(runs, "numpy", "mine", fastest.device).related(Gram(rows=10, cols=8), [])

    assert related()[:2] == [[(row.config, row.median_ns) for row in sweep] for sweep in (second, first)]
    assert [sweep[0][0] for sweep in related()[2:]] == [{"a": -1}]
    opened, read = [], memory._trials
    monkeypatch.setattr(memory, "_trials", lambda path, columns: opened.append(path.name) or read(path, columns))
    related()
    assert not {"3000-other-kernel.parquet", "3000-plain-run.parquet"} & {*opened}


def test_without_a_budget_it_stops_once_the_search_has_settled(kernels, monkeypatch):
    monkeypatch.setattr("kernelmark.tune.search.Search.settled", property(lambda search: len(search._tried) >= 2))
    request = kernelmark.Request(set={"rows": [8]}, load=[kernels(GRID)])
    monkeypatch.setattr("kernelmark.tune.sweep.Sweep.decide", lambda sweep: [])
    assert [len(kernelmark.tune(request, budget).rows) for budget in (None, 3)] == [2, 3]


PICKY = """
    @kernelmark.kernel(
        "gram",
        space={"block": lambda case: [1] if case.rows == 18 else [1, 2, 16]},
        illegal=lambda case, block: block == 16 and case.rows == 19,
    )
    def mine(case, block):
        return lambda x: x @ x.T + (block == 16 and case.rows == 17)
"""


def test_a_run_borrows_a_nearby_winner_where_it_works(cli, kernels):
    arguments = ["run", "--set", "cols=8", "--load", kernels(PICKY), "--kernel", "mine", "--format"]
    device = cli(*arguments, "json", "--set", "rows=16").rows[0]["device"]
    Winners().save("numpy", device, "mine", Gram(rows=16, cols=8), {"block": 16}, runners_up=[{"block": 2}])
    Winners().save("numpy", device, "mine", Gram(rows=41, cols=8), {"block": 16}, code={"mine.py": "since changed"})
    rows = cli(*arguments, "json", "--set", "rows=15,17,18,19,40").rows
    assert [row["config"]["block"] for row in rows] == [16, 1, 1, 2, 1]
    assert [row["params"]["rows"] for row in rows if "borrowed" in row["flags"]] == [15, 19]
    assert rows[0]["message"] == "block=16 was tuned for rows=16,cols=8,dtype=float32"
    assert rows[1]["message"].startswith(f"the default ran. {rows[0]['message']}, but is wrong here")
