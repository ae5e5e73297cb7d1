from kernelmark.report import markdown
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
    assert table(found, "wrong", "kernel") == table(found, "slower", "kernel") == [("broken",)]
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
    times = {"slower": (50, 100, 130), "noise": (50, 100, 105), "faster": (50, 100, 70)}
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
    assert "In the baseline only: 1." in markdown.render(found)


def test_an_ab_run_brings_its_own_verdict(report, row, table):
    speedup = {"speedup": 1 / 1.04, "speedup_low": 1 / 1.05, "speedup_high": 1 / 1.03, "verdict": "slower"}
    found = report([row("plain", 100, stage="before"), row("plain", 104, stage="after", **speedup)])
    assert table(found, "slower", "verdict", "threshold") == [("slower", 0.02)]


def test_too_many_changes_keep_the_worst_and_say_so(report, row, table, monkeypatch):
    monkeypatch.setattr(changes, "MOST_JUDGED", 2)
    times = (50, 150, 400, 300)
    found = report([row(f"k{ns}", value, run=run) for ns in times for run, value in enumerate((100, ns))])
    assert table(found, "slower", "kernel") == [("k400",), ("k300",)]
    assert "Not judged: 2 more" in markdown.render(found)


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
