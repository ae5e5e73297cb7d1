from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmark.report.drawing import log_ticks, with_gaps
from kernelmark.report.frames import fairly
from kernelmark.report.markdown import excerpt
from kernelmark.report.topics.traces import extremes
from kernelmark.workloads import Attention

LINES = {"unfused": ["block-sparse", "causal"], "ort-gqa": ["causal", "window"], "ort-sparse": ["block-sparse"]}


@pytest.mark.parametrize(("suite", "last"), [("sparse-prompt", 8192), ("sparse-token", 8191)])
def test_a_published_sweep_names_its_masks_and_leaves_gaps(suite, last, report, row):
    def one(kernel, case):
        fits = (kernel, case["kv_len"] // 2) != ("unfused", 512)
        status = "unsupported" if case["mask"] not in LINES[kernel] else "ok" if fits else "oom"
        ns = case["kv_len"] * (status == "ok")
        return row(kernel, ns, workload="attention", case=case, suite=suite, status=status)

    found = report([one(kernel, case) for case in Attention.suites[suite] for kernel in LINES])
    (chart,) = found.charts["sweeps"].values()
    (shown,) = map(excerpt, chart.tables)
    lines = shown.lines()
    assert [column.name for column in shown.columns[1:]] == [
        "unfused, block-sparse 64/16/8/8 (original)",
        "ort-gqa, causal (original)",
        "ort-gqa, window 1024 (original)",
        "ort-sparse, block-sparse 64/16/8/8 (original)",
        "unfused, causal",
    ]
    assert [line[0].text for line in lines] == [f"{n:,}" for n in (*(2**n for n in range(4, 13)), last)]
    assert [cell.text for cell in lines[6]] == ["1,024", "oom", *[lines[6][2].text] * 3, "oom"]
    assert [point["x"] for point in with_gaps(chart.data) if not point["median_ns"]] == [1024, 1024]


@pytest.mark.parametrize(
    ("workload", "axis", "cases"),
    [
        ("gram", "rows and cols", [{"rows": n, "cols": 4 * n} for n in (1, 4, 16)]),
        ("gram", "batch", [{"batch": n} for n in (1, 4, 16)]),
        ("attention", "heads", [{"heads": n} for n in (1, 4, 16)]),  # kv_heads follows
        ("attention", "heads", [{"heads": n, "kv_heads": 1} for n in (1, 4, 16)]),  # and here it doesn't
        ("attention", "head_dim", [{"head_dim": n} for n in (1, 4, 16)]),
        ("attention", "q_len and kv_len", [{"q_len": n, "kv_len": n, "capacity": 16} for n in (1, 4, 16)]),
    ],
)
def test_cases_that_differ_in_one_size_make_one_curve(workload, axis, cases, report, row):
    others = [{"dtype": "float16"} | cases[0], {"seed": 1} | cases[1]]
    found = report([row("plain", 100, workload=workload, case=case) for case in cases + others])
    (chart,) = found.charts["scaling"].values()
    assert (chart.title, chart.data["x"].to_list()) == (f"{workload}: scaling with {axis}", [1, 4, 16])


def test_a_heat_map_holds_each_cell_s_best_trial(report, row, table):
    def trial(q, kv, compute, stage="trial", **more):
        config = {"block_q": q, "block_kv": kv, "block_kv_compute": compute}
        ns = 0 if q == kv == 1024 else q + kv + compute
        return row("splash", ns, config=config, stage=stage, status="ok" if ns else "oom", **more)

    rows = [trial(*config) for config in product((1024, 256, 512), (1024, 512), (256, 128))]
    found = report([*rows, trial(256, 512, 128, "final", flags=["winner"])])
    first, second = found.charts["tuning"].values()
    assert first.title == "Tuning splash: block_q × block_kv"
    assert second.title == "Tuning splash: block_kv × block_kv_compute"
    cells = {(x, y): rest for x, y, *rest in first.data.select("x", "y", "median_ns", "status", "mark").rows()}
    assert cells["256", "512"] == [896, "ok", "winner"]
    assert cells["1024", "1024"] == [None, "oom", None]
    assert first.drawing.to_dict()["layer"][0]["encoding"]["x"]["scale"]["domain"] == ["256", "512", "1024"]
    assert table(found, "timings", "median_ns") == [(896,)]


def test_a_roof_covers_only_the_rows_that_recorded_it(report, row):
    found = report([row("measured", 1e6, peak_flops=1e11), row("other", 1e6, backend="ort", run=1)])
    (chart,) = found.charts["roofline"].values()
    assert chart.data.select("kernel", "flops_per_second").rows() == [("measured", 256**2 * 257e3)]


@given(st.floats(1e-12, 1e15), st.floats(1.1, 1e20))
def test_an_axis_has_a_few_ticks_within_it(low, span):
    ticks = log_ticks(low, low * span)
    assert 2 <= len(ticks) <= 8
    assert all(low * 0.999 <= tick <= low * span * 1.001 for tick in ticks)


@given(st.lists(st.floats(1, 1e9), min_size=1, max_size=80))
def test_a_shortened_trace_keeps_its_spikes(samples):
    kept = np.array(samples)[extremes(np.array(samples), 10)]
    assert (len(kept) <= 10, kept.min(), kept.max()) == (True, min(samples), max(samples))


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=40), st.integers(3, 10))
def test_a_shortened_table_keeps_its_order_and_every_workload(workloads, most):
    kept = fairly(pl.DataFrame({"workload": workloads}).with_row_index(), most)
    assert (len(kept), set(kept["workload"])) == (min(most, len(workloads)), set(workloads))
    assert kept["index"].is_sorted()


def test_a_marked_cell_shows_the_marked_configuration(report, row):
    def trial(a, b, c, stage="trial", **more):
        return row("tiled", 100 + c, config={"a": a, "b": b, "c": c}, stage=stage, **more)

    rows = [trial(*config) for config in product((1, 2), repeat=3)]
    rows += [trial(1, 1, 2, "final", flags=["winner"]), trial(2, 2, 2, "final", flags=["default"])]
    first, _ = report(rows).charts["tuning"].values()
    assert first.data.drop_nulls("mark").select("mark", "config", "median_ns").rows() == [
        ("winner", '{"a": 1, "b": 1, "c": 2}', 102),
        ("default", '{"a": 2, "b": 2, "c": 2}', 102),
    ]


@pytest.mark.parametrize("bandwidth", [None, 1e10])
def test_each_point_lies_under_the_peak_that_its_own_row_records(bandwidth, report, row):
    rows = [row(f"k{run}", 1e6, run=run, peak_flops=1e11 * (1 + run), peak_bandwidth=bandwidth) for run in (0, 1)]
    charts = report(rows).charts["roofline"].values()
    assert [chart.data.select("kernel", "peak_flops").rows() for chart in charts] == [[("k0", 1e11)], [("k1", 2e11)]]


@pytest.mark.parametrize(
    ("cases", "axis", "sizes"),
    [
        ([{"dim1": n, "dim2": 3, "causal": True} for n in (2, 4)], "dim1", [2, 4]),
        ([{"größe": n, "x": 1} for n in (2, 4)], "größe", [2, 4]),
        ([{"p": p, "n": 8} for p in (1e-05, 0.5)], "p", [1e-05, 0.5]),
        ([{"shape": [n, 8], "eps": 1e-06} for n in (2, 4)], "shape", [16, 32]),
        ([{"m": n, "n": n, "k": 2 * n} for n in (2, 4)], "m and n and k", [2, 4]),
    ],
)
def test_a_user_s_workload_scales_with_any_of_its_sizes(cases, axis, sizes, report, own_row):
    (chart,) = report([own_row("reference", 100, case) for case in cases]).charts["scaling"].values()
    assert (chart.title, chart.data["x"].to_list()) == (f"My Op/2: scaling with {axis}", sizes)


def test_a_backward_pass_gets_every_chart_and_shares_none_with_a_forward_one(report, own_row, table):
    rows = [
        own_row(
            kernel, ns * n, {"n": n, "dtype": "float64"} | direction, run=run, backend=backend, flops=n, peak_flops=1e9
        )
        for run, backend in enumerate(["numpy", "numpy", "ort"])
        for direction in ({}, {"backward": True})
        for kernel, ns in (("reference", 200), ("mine", 100))
        for n in (8, 16)
    ]
    found = report(rows)
    for topic in ("ecosystems", "scaling", "roofline", "errors", "traces", "history"):
        passes = {("backward" in chart.title, *chart.data["pass"].unique()) for chart in found.charts[topic].values()}
        assert passes == {(False, "forward"), (True, "backward")}, topic
    assert sorted(table(found, "fastest-cpu", "pass")) == [("backward",)] * 2 + [("forward",)] * 2


def test_a_chart_keeps_its_name_when_other_results_join_it(report, row):
    def sweep(workload, sizes, run, **more):
        return [row("plain", 100, workload=workload, case={"rows": n}, run=run, **more) for n in sizes]

    (name,) = report(sweep("gram", (8, 16), 0)).charts["scaling"]
    more = sweep("gram", (8, 16, 32), 1) + sweep("gram", (8, 16, 32, 64), 2, label="another")
    charts = report(more + sweep("newton-schulz", (8, 16, 32, 64, 128), 3)).charts["scaling"]
    assert name.startswith("scaling-gram-")
    assert charts[name].data.select("machine", "x").rows() == [("Some CPU", n) for n in (8, 16, 32)]
