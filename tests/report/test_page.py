"""One report with every kind of chart, and names that would be markup, read in each of its formats."""

import csv
import json
import os
import shutil
from xml.etree import ElementTree

import altair as alt
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect, sync_playwright

from kernelmark.report import images, site
from kernelmark.report.compose import compose

NAMES = ["<script>", "a|b", "</svg><img src=x onerror=alert(1)>", "'\"{{7*7}}`$x$` [a](b) *c*\\"]
DEVICE, OPTION = "<b>GPU</b> & co", "</text>'\""
GPU = {"device": DEVICE, "device_kind": "cuda", "peak_flops": 1e13, "peak_bandwidth": 1e12, "commit": "<i>'\""}
CHARTED = {"sweeps", "ecosystems", "scaling", "roofline", "errors", "tuning", "traces", "history"}


def check_offline_in_a_browser(out):
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=quiet) as browser:
        page, events = browser.new_page(offline=True), []
        for event in ("console", "pageerror", "dialog", "request"):
            page.on(event, lambda what: events.append(getattr(what, "url", what)))
        page.goto((out / "index.html").as_uri())

        assert page.locator("script").count() == 1
        assert page.locator("img, i, td b").count() == 0
        assert set(page.locator("#slower td.code > span").all_inner_texts()) == set(NAMES)
        assert page.locator("h2").all_inner_texts()[:3] == ["What is wrong", "What got slower", "The fastest kernels"]
        page.locator("#chart-scaling-1 path[aria-label^='<script> (numpy)']").hover()
        expect(page.locator("#tip")).to_contain_text("<script> (numpy) 100 µs")

        timings = page.locator("#timings tbody tr:visible")
        expect(timings).to_have_count(12)
        page.locator("#timings button").click()
        expect(timings).to_have_count(22)
        page.select_option("[name=device]", label=DEVICE)
        expect(timings).to_have_count(17)
        page.select_option("[name=workload]", label="attention")
        expect(timings).to_have_count(0)
        expect(page.locator("figure:visible")).to_have_count(0)
        expect(page.locator("#timings .unmatched")).to_be_visible()
        page.select_option("[name=device]", "")
        page.select_option("[name=dtype]", label="float16")
        expect(timings).to_have_count(5)
        expect(page.locator("#chart-sweeps-1")).to_be_visible()
        assert events == [(out / "index.html").as_uri()]


def check_markdown(out):
    tokens = MarkdownIt("commonmark").enable("table").parse((out / "report.md").read_text())
    inline = [token.children for token in tokens if token.type == "inline"]
    kinds = {token.type for token in [*tokens, *(child for children in inline for child in children)]}
    assert not kinds & {"html_block", "html_inline", "link_open", "em_open", "image"}
    cells = {"".join(child.content for child in children) for children in inline}
    assert {f"{name} (torch-cuda)" for name in NAMES} <= cells


def check_files(out):
    stored = json.loads((out / "report.json").read_text())
    assert {row["kernel"] for row in stored["tables"]["slower"]} == set(NAMES)
    assert {chart["topic"] for chart in stored["charts"]} == CHARTED
    for chart in stored["charts"]:
        drawing = ElementTree.parse(out / chart["svg"]).getroot()
        assert {node.tag.rpartition("}")[2] for node in drawing.iter()} <= {
            *("svg", "g", "rect", "path", "line", "text", "tspan", "defs", "linearGradient", "stop", "clipPath")
        }
        assert chart["title"] in drawing.itertext()
        assert (out / chart["png"]).read_bytes().startswith(b"\x89PNG")
    assert set(NAMES) <= {*ElementTree.parse(out / "charts/history-1.svg").getroot().itertext()}
    lines = [
        node.get("d") for node in ElementTree.parse(out / "charts/sweeps-1.svg").iter() if node.get("stroke-dasharray")
    ]
    assert sorted(line.count("M") for line in lines) == [1, 2]  # the line of `a|b` breaks where it ran out of memory
    with (out / "charts/history-1.csv").open(newline="") as file:
        assert {row["kernel"] for row in csv.DictReader(file)} == set(NAMES)


def test_every_format_holds_every_chart_and_keeps_names_as_text(row, store, tmp_path):
    """One test, since drawing takes seconds and parallel tests would each draw again."""
    rows = [
        row(name, 1e4 * size * (1 + place) * (1 + run), run=run, case={"rows": size}, backend=backend, **GPU)
        for run, backend in enumerate(["torch-cuda", "torch-cuda", "ort"])
        for size in (64, 128)
        for place, name in enumerate(NAMES)
    ]
    rows += [row("bell\a\n", status="error", message="<script>alert(1)</script>\0", run=3, **GPU)]
    rows += [row(NAMES[0], 1e5 * n, run=4, stage="trial", config={OPTION: NAMES[n]}, **GPU) for n in (1, 2)]
    rows += [row(NAMES[0], 1e5, run=4, stage="final", config={OPTION: NAMES[1]}, flags=["winner"], **GPU)]
    shapes = [{"q_len": n, "kv_len": n, "capacity": 64, "dtype": "float16"} for n in (16, 32, 64)]
    sweep = {"run": 5, "workload": "attention", "suite": "sparse-prompt"}
    rows += [row(NAMES[0], 1e3, case=case, **sweep) for case in shapes]
    rows += [row("a|b", 2e3, case=case, **sweep) for case in shapes[::2]]
    rows += [row("a|b", status="oom", case=shapes[1], **sweep)]
    report = compose([store("runs", rows)], None, ["<script>"], 8)
    for charts in report.charts.values():
        for chart in charts.values():
            alt.Root.validate(images.specification(chart))

    out = tmp_path / "site"
    (out / "charts").mkdir(parents=True)
    for name in ("scaling-99.svg", "mine.svg"):
        (out / "charts" / name).touch()
    site.write(report, out)
    assert [(out / "charts" / name).exists() for name in ("scaling-99.svg", "mine.svg")] == [False, True]
    check_files(out)
    check_markdown(out)
    check_offline_in_a_browser(out)
