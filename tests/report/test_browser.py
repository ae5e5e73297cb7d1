"""Working in the page, on generated rows from two CPUs of one model and an accelerator."""

import shlex
from dataclasses import asdict, replace
from itertools import product

import pytest
from playwright.sync_api import expect

from kernelmark.measure.diagnosis.model import Diagnosis, ErrorMap, MapAxis
from kernelmark.report import site
from kernelmark.report.compose import compose

LAPTOP = {"label": "laptop", "threads": 4, "platform": "Linux x86_64"}
SERVER = {"label": "server", "threads": 64, "platform": "Linux x86_64"}
GPU = {"backend": "torch-cuda", "device": "Some GPU 80GB HBM3", "device_kind": "cuda", "timer": "device"}
GPU |= {"peak_flops": 1e15, "peak_bandwidth": 3e12}
MAP = ErrorMap(
    array="output",
    down=MapAxis(name="rows", edges=[0, 128, 256]),
    across=MapAxis(name="cols", edges=[*range(0, 257, 4)]),
    cells=[[None] + [0.0] * 63, [0.0] * 63 + [0.5]],
)
FAULT = {
    "message": "relative error 100%, limit 0.002%",
    "diagnosis": asdict(Diagnosis(lines=["The last 4 columns are wrong.", "They were never written."], map=MAP)),
    "command": "kernelmark run gram --backend numpy --load 'my kernels.py' --kernel fused --set rows=256",
}
LONG_NAME = "a_kernel_with_a_very_long_name_that_a_model_wrote_" * 2


def fleet(row, own_row):
    def timed(kernel, ns, **more):
        if kernel == "plain":
            return row(kernel, ns, baseline="plain", speedup=1.0, **more)
        speedup = {"speedup": 2.0, "speedup_low": 1.9, "speedup_high": 2.1, "verdict": "faster"}
        return row(kernel, ns / 2, baseline="plain", **speedup, **more)

    rows = []
    for kernel, size, dtype in product(("plain", "tiled"), (64, 128, 640), ("float32", "float16")):
        case = {"rows": size, "dtype": dtype}
        rows += [
            timed(kernel, 900 * size, case=case, run=0, **LAPTOP),
            timed(kernel, 90 * size, case=case, run=1, **SERVER),
        ]
        for run in (2, 3, 4):  # one case gets slower in the second of these runs, and stays so
            slowdown = 1.5 if (kernel, size, dtype) == ("plain", 64, "float16") and run > 2 else 1
            rows.append(timed(kernel, 9 * size * slowdown, case=case, run=run, commit=f"{run}" * 12, **GPU))

    rows += [row("fused", status="wrong", run=0, **FAULT, **LAPTOP)]
    rows += [row("fused", 1e5, run=1, **SERVER), row(LONG_NAME, 2e5, run=1, **SERVER)]
    noisy = {"samples_ns": [50.0, 90, 100, 200, 300], "process_samples": [5]}
    rows += [replace(row("noisy", 100, run=run, **SERVER), **noisy) for run in (5, 6)]

    tuning = {"run": 7, "case": {"rows": 32}, **GPU}
    rows += [row("tuned", 100 * tile, stage="trial", config={"tile": tile}, **tuning) for tile in (8, 16)]
    rows += [row("tuned", status="timeout", stage="trial", config={"tile": 32}, message="no answer", **tuning)]
    rows += [row("tuned", 800, stage="final", config={"tile": 8}, flags=["winner"], **tuning)]
    rows += [own_row("reference", n, {"n": n, "backward": True}, run=8, **GPU) for n in range(1000, 1600)]
    return rows


@pytest.fixture(scope="module")
def built(row, own_row, store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    site.write(compose([store(folder / "runs", fleet(row, own_row))], None, [], 9), folder / "site")
    return folder / "site"


def tile(page, name):
    link = page.locator(f"[data-tile={name}]")
    return link.get_attribute("class"), " ".join(link.inner_text().split())


def column(page, table, number):
    return page.locator(f"#table-{table} .row > td:nth-child({number}) > span").all_inner_texts()


def test_the_tiles_count_what_the_filters_leave_and_are_green_only_when_sure(built, visit):
    page = visit(built)
    assert page.locator("#machines b").all_inner_texts() == [GPU["device"], "Some CPU [laptop]", "Some CPU [server]"]
    assert tile(page, "wrong") == ("bad", "2 wrong or failed of 644 checked")
    assert tile(page, "slower") == ("bad", "1 slower of 13 compared 1 inconclusive")

    page.select_option("[name=machine]", "Some CPU [server]")
    assert tile(page, "wrong") == ("good", "0 wrong or failed of 15 checked")
    assert tile(page, "slower") == ("warn", "0 slower of 1 compared 1 inconclusive")
    assert tile(page, "fastest") == ("", "15 timed")
    expect(page.locator("#timings .count")).to_have_text("15 rows")

    page.select_option("[name=machine]", "Some CPU [laptop]")
    assert tile(page, "wrong") == ("bad", "1 wrong or failed of 13 checked")
    assert tile(page, "slower") == ("", "– slower nothing compared")


def test_a_wrong_row_shows_its_diagnosis_date_and_command(built, visit):
    diagnosed, plain = visit(built).locator("#table-wrong tbody").all()
    for words in ("2026-01-01 00:00", FAULT["message"], *FAULT["diagnosis"]["lines"], FAULT["command"]):
        expect(diagnosed).to_contain_text(words)
    assert diagnosed.locator(".error-map .wrong").get_attribute("title") == "rows 128–255, cols 252–255: 50% wrong"
    assert diagnosed.locator(".error-map .unchecked").count() == 1
    assert plain.locator("dd, .date > span").all_inner_texts() == ["2026-01-01 07:00", "no answer"]


def test_a_filter_leaves_no_other_marks_in_a_chart(built, visit):
    def points(topic):
        marks = page.locator(f"#{topic} .mark-symbol path[aria-label]:visible")
        return marks.evaluate_all("marks => marks.map(mark => mark.getAttribute('aria-label'))")

    page = visit(built)
    assert len(points("ecosystems")) == 12
    page.select_option("[name=machine]", "Some CPU [server]")
    assert len(points("ecosystems")) == 6
    assert all("64 threads" in about for about in points("ecosystems"))
    legends = page.locator("#ecosystems .role-legend-label text:visible").all_text_contents()
    assert set(legends) == {"numpy on Some CPU [server]"}

    page.click("#chips .clear")
    assert len(points("roofline")) == 7
    page.select_option("[name=kernel]", "tiled")
    assert [about.split()[0] for about in points("roofline")] == ["tiled"] * 3
    assert all("float32" in about for about in points("roofline"))
    page.select_option("[name=dtype]", "float16")
    assert points("roofline") == []

    page.select_option("[name=backend]", "numpy")
    page.select_option("[name=pass]", "backward")
    expect(page.locator("figure:visible")).to_have_count(0)
    expect(page.locator("#timings .unmatched")).to_be_visible()


def test_sorting_and_searching_cover_every_row_and_survive_a_reload_and_back(built, visit):
    page = visit(built)
    heading = page.locator("#timings th button", has_text="time")
    heading.click()
    assert column(page, "timings", 4)[:3] == ["100 ns", "288 ns", "288 ns"]
    heading.click()
    assert column(page, "timings", 4)[:3] == ["576 µs", "576 µs", "288 µs"]
    page.locator("#timings input").fill("REFERENCE n=1")
    page.keyboard.type("5")
    page.click("#timings >> text=Next")

    page.reload()
    expect(page.locator("#timings .count")).to_have_text("21–40 of 100 rows")
    expect(page.locator("#timings input")).to_have_value("REFERENCE n=15")
    expect(page.locator("#timings input")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("#timings .count")).to_have_text("1–20 of 100 rows")
    assert column(page, "timings", 4)[0] == "1.60 µs"
    page.go_back()
    expect(page.locator("#timings .count")).to_have_text("1–20 of 640 rows")

    page.select_option("[name=kernel]", "tiled")
    page.locator("#timings th button", has_text="case").click()
    cases = page.locator("#timings td.case small").all_inner_texts()
    assert list(dict.fromkeys(case.split()[0] for case in cases)) == ["rows=64", "rows=128", "rows=640"]
    page.click("nav >> text=Tuning")
    expect(page.locator("[name=kernel]")).to_have_value("tiled")


def test_a_slower_row_links_to_its_history_and_a_winner_says_how_to_use_it(built, visit):
    page = visit(built)
    page.click("#table-slower >> text=history")
    expect(page.locator("#history figure")).to_be_in_viewport()
    assert column(page, "history", 6) == ["864 ns", "864 ns", "576 ns"]
    page.go_back()
    expect(page.locator("#table-slower")).to_be_in_viewport()
    expect(page.locator("#chips")).to_be_hidden()

    run, export = map(shlex.split, page.locator("#table-winners dd.command").all_text_contents())
    assert (run[:3], run[-2:]) == (["kernelmark", "run", "gram"], ["--config", "tile=8"])
    assert (export[1], export[-2], "rows=32" in export) == ("tune", "--export", True)


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_nothing_is_cut_off_and_text_stands_out(width, scheme, built, visit):
    page = visit(built, "#timings.search=long_name", width, color_scheme=scheme)
    too_wide = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).map(box => box.parentNode.id)"
    assert page.locator("html, .frame, figure").evaluate_all(too_wide) == []
    expect(page.locator("[data-tile=slower]")).to_be_in_viewport(ratio=1)
    expect(page.locator("#table-wrong tbody").first).to_be_in_viewport()

    def is_bright(selector, attribute):
        colour = page.locator(selector).first.evaluate(f"node => getComputedStyle(node).{attribute}")
        return sum(map(int, colour.removeprefix("rgb(").removesuffix(")").split(","))) > 384

    assert is_bright("figure", "backgroundColor") == (scheme == "light")
    assert is_bright("td", "color") == is_bright(".role-title-text text", "fill") == (scheme == "dark")


def test_a_link_from_another_report_matches_nothing_and_breaks_nothing(built, visit):
    page = visit(built, "#workload=gone&timings.sort=gone&timings.page=x&at=gone")
    expect(page.locator("[name=workload]")).to_have_value("gone")
    assert tile(page, "wrong") == ("", "– wrong or failed nothing checked")
    page.click("#chips .clear")
    expect(page.locator("#timings .count")).to_have_text("1–20 of 640 rows")
