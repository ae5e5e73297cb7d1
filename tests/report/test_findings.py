from dataclasses import replace

import pytest

from kernelmark.report import headline, markdown
from kernelmark.report.topics import changes
from kernelmark.results.compare import compare

GPU = {"backend": "torch-cuda", "device": "Some GPU", "device_kind": "cuda", "timer": "device", "cache": "cold"}


def test_only_the_latest_run_says_what_is_wrong(report, row, table):
    found = report(
        [
            row("mended", status="wrong"),
            row("mended", 100, run=1),
            row("broken", 100),
            row("broken", status="crashed", run=1),
            row("upstream", status="wrong", flags=["known-fault"]),
            row("peer", status="unsupported"),
            row("uncanny", 1, flags=["above-peak"]),
        ]
    )
    assert table(found, "wrong", "kernel") == [("broken",)]
    assert table(found, "slower", "kernel") == []
    assert table(found, "faster", "kernel", "verdict") == [("mended", "fixed")]
    assert table(found, "above-peak", "kernel") == [("uncanny",)]
    assert table(found, "failures", "kernel") == [("upstream",), ("broken",), ("peer",)]


def test_kernels_are_ranked_only_on_one_device_timer_and_cache_mode(report, row, table):
    found = report(
        [
            row("slow", 300),
            row("quick", 200),
            row("trial", 1, stage="trial", run=1),
            row("old-build", 1, stage="before", run=2),
            row("cold", 20, run=3, **GPU),
            row("close", 21, run=4, **GPU | {"backend": "ort"}),
            row("warm", 10, run=5, **GPU | {"cache": "warm"}),
            row("graph", 5, run=6, **GPU | {"timer": "graph"}),
        ]
    )
    columns = ("kernel", "runner_up", "clear_lead")
    assert table(found, "fastest-cpu", *columns) == [("quick", "slow", True)]
    assert table(found, "fastest-accelerator", *columns) == [
        ("cold", "close", False),  # 5% between two runs
        ("warm", None, None),
        ("graph", None, None),
    ]
    assert [set(chart.data["kernel"]) for chart in found.charts["ecosystems"].values()] == [{"cold", "close"}]
    assert [set(chart.data["device"]) for chart in found.charts["errors"].values()] == [{"Some CPU"}, {"Some GPU"}]


def test_slower_is_judged_between_the_two_latest_runs(report, row, table):
    times = {"slower": (50, 100, 130), "noise": (150, 100, 105), "faster": (150, 100, 70)}
    rows = [row(kernel, ns, run=run) for kernel in times for run, ns in enumerate(times[kernel])]
    rows += [row("replicated", ns, run=run, processes=5) for run, ns in enumerate((100, 105))]
    rows += [row("elsewhere", 100), row("elsewhere", 900, run=1, device="Another CPU")]
    rows += [row("retuned", 100, config={"tile": 8}), row("retuned", 200, run=1, config={"tile": 4})]
    rows += [row("slower", status="checked", suite="conformance", run=3)]
    found = report(rows)
    assert table(found, "slower", "kernel", "before_ns", "after_ns", "threshold", "differences") == [
        ("retuned", 100, 200, 0.1, "configuration tile=8 → tile=4"),
        ("slower", 100, 130, 0.1, ""),
        ("replicated", 100, 105, 0.02, ""),
    ]
    assert table(found, "faster", "kernel") == [("faster",)]


def test_against_takes_the_place_of_the_run_before(report, row, table):
    found = report([row("plain", 200, run=1), row("plain", 200, run=2)], against=[row("plain", 100), row("gone", 9)])
    assert table(found, "slower", "before_run_id", "run_id") == [("run-0", "run-2")]
    assert "1 in the baseline only" in markdown.render(found)


def test_an_ab_run_brings_its_own_verdict(report, row, table):
    speedup = {"speedup": 1 / 1.04, "speedup_low": 1 / 1.05, "speedup_high": 1 / 1.03, "verdict": "slower"}
    found = report([row("plain", 100, stage="before"), row("plain", 104, stage="after", **speedup)])
    assert table(found, "slower", "verdict", "threshold") == [("slower", 0.02)]


def test_too_many_changes_keep_the_worst_and_say_so(report, row, table, monkeypatch):
    monkeypatch.setattr(changes, "MOST_JUDGED", 2)
    times = (50, 150, 400, 300)
    found = report([row(f"k{ns}", value, run=run) for ns in times for run, value in enumerate((100, ns))])
    assert table(found, "slower", "kernel") == [("k400",), ("k300",)]
    assert "2 not judged" in markdown.render(found)


def test_a_backend_or_a_label_meets_an_expectation(report, row):
    found = report([row("plain", 100, label="linux")], expect=["numpy", "linux", "tpu"])
    assert [notice[:2] for notice in found.notices] == [("missing", "tpu")]


def test_markdown_fits_a_job_summary(report, row):
    rows = [row(f"{'|' * 3000}{n}", status="error", message="|" * 3000) for n in range(150)]
    assert len(markdown.render(report(rows)).encode()) < 1_000_000


def test_the_report_pairs_rows_as_compare_does(report, row, table):
    before = [row("tiled", 100 * tile, config={"tile": tile}) for tile in (1, 2, 3)]
    after = [row("tiled", 1000 * tile, run=1, config={"tile": tile}) for tile in (4, 3, 5, 6)]
    pairs = [(change.before_ns, change.after_ns) for change in compare(before, after) if change.ratio]
    assert sorted(pairs) == [(100, 4000), (200, 5000), (300, 3000)]
    assert sorted(table(report(before + after), "slower", "before_ns", "after_ns")) == sorted(pairs)


@pytest.mark.parametrize("fact", [{"label": "b"}, {"threads": 64}, {"platform": "Darwin arm64"}, {"driver": "new"}])
def test_two_machines_with_one_model_of_device_stay_apart(fact, report, row, table):
    first = {"label": "a", "threads": 4, "platform": "Linux x86_64", "driver": "old"}
    rows = [row("plain", status="wrong", **first), row("other", 100, **first)]
    rows += [row(kernel, 300, run=1, **first | fact) for kernel in ("plain", "other")]
    rows += [row("third", 400, run=2, **first)]
    found = report(rows)
    assert headline.findings(found) == ["1 wrong or failed, of 5 checked", "nothing compared", "4 timed"]
    assert table(found, "faster", "kernel") == []
    assert len(set(table(found, "fastest-cpu", "machine"))) == len(found.summary["machines"]) == 2


def test_a_driver_update_shows_a_regression_and_fixes_nothing(report, row, table):
    rows = [row("plain", 100, driver="old"), row("broken", status="wrong", driver="old")]
    rows += [row(kernel, 200, run=run, driver="new") for kernel in ("plain", "broken") for run in (1, 2)]
    for found in (report([one for one in rows if one.run_id != "run-2"]), report(rows)):
        assert table(found, "slower", "kernel", "differences") == [("plain", "driver old → new")]
        assert (table(found, "wrong", "machine"), table(found, "faster", "kernel")) == ([("Some CPU, old",)], [])


def test_backends_share_a_machine_although_each_has_its_own_driver(report, row, table):
    found = report([row("a", 100, driver="openblas", threads=2), row("b", 200, run=1, backend="ort")])
    assert table(found, "fastest-cpu", "machine", "kernel", "runner_up") == [("Some CPU", "a", "b")]


def test_the_sides_of_an_ab_run_share_a_machine_whatever_their_threads(report, row, table):
    after = row("plain", 200, stage="after", threads=1, speedup=0.5, speedup_low=0.49, speedup_high=0.51)
    found = report([row("plain", 100, stage="before", threads=2), after])
    assert table(found, "slower", "machine", "differences") == [("Some CPU", "threads 2 → 1")]


def test_a_baseline_pairs_by_machine_first_and_fixes_nothing_across_machines(report, row, table):
    main = [row("plain", 100, label="a"), row("plain", 500, run=1, label="b")]
    main += [row("plain", 50, run=2, label="main"), row("broken", status="wrong", run=2, label="main")]
    new = [row("plain", 500, run=3, label="b"), row("plain", 100, run=4, label="a")]
    new += [row(kernel, 100, run=5, label="branch") for kernel in ("plain", "broken")]
    found = report(new, against=main)
    assert table(found, "slower", "before_ns", "differences") == [(50, "label main → branch")]
    assert table(found, "faster", "kernel") == []


def test_a_kernel_that_is_wrong_in_every_trial_is_wrong_and_not_fastest(report, row, table):
    rows = [row("tiled", 100), row("plain", 200)]
    rows += [row("tiled", status="wrong", stage="trial", config={"tile": tile}, run=1) for tile in (8, 16)]
    found = report(rows)
    assert table(found, "wrong", "kernel") == [("tiled",)] * 2
    assert table(found, "fastest-cpu", "kernel") == table(found, "timings", "kernel") == [("plain",)]


def test_a_failed_trial_counts_until_its_own_configuration_passes(report, row, table):
    rows = [row("tiled", status="timeout", stage="trial", config={"tile": tile}) for tile in (8, 16)]
    rows += [row("tiled", 100, stage="final", config={"tile": 4}, flags=["winner"])]
    found = report([*rows, row("tiled", 100, config={"tile": 8}, run=1)])
    assert table(found, "wrong", "config") == [('{"tile": 16}',)]


def test_a_winner_that_was_found_wrong_since_is_not_recommended(report, row, table):
    winner = row("tiled", 100, stage="final", config={"tile": 4}, flags=["winner"])
    found = report([winner, row("tiled", status="wrong", config={"tile": 4}, run=1, cache="cold")])
    assert table(found, "winners", "kernel") == table(found, "timings", "kernel") == []


def test_a_timer_that_failed_its_checks_is_a_failure(report, row, table):
    assert table(report([row(status="checked", flags=["bad-timer"], **GPU)]), "wrong", "kernel") == [("plain",)]


@pytest.mark.parametrize(
    ("times", "before_ns"),
    [
        ((100, 200, 200, 201), [100]),
        ((100, 300, 200), [100]),  # only partly recovered
        ((100, 200, 200, 101), []),
        ((200, 200, 100, 200, 200), []),  # one lucky run
        ((200, 200, 100, 100, 200, 200), [100]),
        ((100, None, None), [100]),  # still out of memory
        ((100, *[200] * 29), [100]),
        ((100, *[200] * 30), []),
    ],
)
def test_a_regression_stays_until_the_kernel_recovers(times, before_ns, report, row, table):
    found = report([row("plain", ns, run=run, status="ok" if ns else "oom") for run, ns in enumerate(times)])
    assert [ns for (ns,) in table(found, "slower", "before_ns")] == before_ns


def test_close_medians_with_wide_intervals_are_inconclusive(report, row):
    noisy = {"samples_ns": [50.0, 90, 100, 200, 300], "process_samples": [5]}
    found = report([replace(row("plain", 100, run=run), **noisy) for run in (0, 1)])
    assert headline.findings(found)[1] == "0 slower, of 1 compared, 1 inconclusive"


@pytest.mark.parametrize(
    ("ns", "speedup", "verdict", "clear"),
    [
        (96, 1.01, "same", False),  # the medians are 4% apart, but the paired rounds say otherwise
        (104, 0.99, "same", False),
        (90, 1.1, "inconclusive", False),
        (99, 1.03, "faster", True),
        (101, 0.97, "slower", True),
    ],
)
def test_a_lead_is_the_run_s_own_verdict_on_that_pair(ns, speedup, verdict, clear, report, row, table):
    baseline = row("plain", 100, baseline="plain", speedup=1.0)
    found = report([baseline, row("other", ns, baseline="plain", speedup=speedup, verdict=verdict)])
    assert table(found, "fastest-cpu", "lead", "clear_lead") == [(max(speedup, 1 / speedup), clear)]
