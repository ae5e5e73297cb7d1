"""One report with every kind of chart, and names that would be markup, read in each of its formats."""

import csv
import json
from xml.etree import ElementTree

import altair as alt
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from kernelmark.report import images, site
from kernelmark.report.compose import compose

NAMES = ["<script>", "a|b", "</svg><img src=x onerror=alert(1)>", "'\"{{7*7}}`$x$` [a](b) *c*\\"]
DEVICE, OPTION = "<b>GPU</b> & co", "</text>'\""
GPU = {"device": DEVICE, "device_kind": "cuda", "peak_flops": 1e13, "peak_bandwidth": 1e12, "commit": "<i>'\""}
MARKUP = "<script>alert(1)</script>\0"
MAP = {"array": NAMES[2], "down": None, "across": {"name": NAMES[2], "edges": [0, 4]}, "cells": [[1.0]]}
FAILURE = {"message": MARKUP, "command": MARKUP, "diagnosis": {"lines": NAMES, "stack": NAMES, "map": MAP}}
CHARTED = {"sweeps", "ecosystems", "scaling", "roofline", "errors", "tuning", "traces", "history"}


def check_in_a_browser(page):
    assert page.locator("script").count() == 2
    assert page.locator("img, i, td b").count() == 0
    assert set(page.locator("#slower td.code > span").all_inner_texts()) == set(NAMES)
    assert page.locator("h2").all_inner_texts()[:3] == ["What is wrong", "What got slower", "The fastest kernels"]
    page.locator("#scaling path[aria-label^='<script> (numpy)']").hover()
    expect(page.locator("#tip")).to_contain_text("<script> (numpy) 100 µs")

    page.select_option("[name=kernel]", "a|b")
    assert page.locator("#sweeps th:visible").all_inner_texts() == ["prompt length", "a|b, full"]
    for name in NAMES:
        page.select_option("[name=kernel]", name)
        page.reload()
        assert set(page.locator("#timings td.code > span").all_inner_texts()) == {name}
    page.select_option("[name=machine]", DEVICE)
    assert page.locator("img, i, td b, #chips b").count() == 0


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
    files = {chart["topic"]: chart for chart in stored["charts"]}
    assert set(NAMES) <= {*ElementTree.parse(out / files["history"]["svg"]).getroot().itertext()}
    sweep = ElementTree.parse(out / files["sweeps"]["svg"])
    lines = [node.get("d") for node in sweep.iter() if node.get("stroke-dasharray")]
    assert sorted(line.count("M") for line in lines) == [1, 2]  # the line of `a|b` breaks where it ran out of memory
    with (out / files["history"]["csv"]).open(newline="") as file:
        assert {row["kernel"] for row in csv.DictReader(file)} == set(NAMES)
    headings = {topic: (out / chart["csv"]).read_text().splitlines()[0] for topic, chart in files.items()}
    columns = {topic: next(csv.reader([line])) for topic, line in headings.items()}
    assert not {name for names in columns.values() for name in names} & {"x", "y", "about", "caption", "tick", ""}
    assert (columns["tuning"][0], columns["sweeps"][1], columns["scaling"][1]) == (OPTION, "prompt_length", "rows")


def test_every_format_holds_every_chart_and_keeps_names_as_text(row, store, tmp_path, visit):
    """One test, since drawing takes seconds and parallel tests would each draw again."""
    rows = [
        row(name, 1e4 * size * (1 + place) * (1 + run), run=run, case={"rows": size}, backend=backend, **GPU)
        for run, backend in enumerate(["torch-cuda", "torch-cuda", "ort"])
        for size in (64, 128)
        for place, name in enumerate(NAMES)
    ]
    rows += [row("bell\a\n", status="error", run=3, **FAILURE, **GPU)]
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
    earlier = ("scaling-99.svg", "scaling-gram-0123abcd.svg", "mine.svg")
    for name in earlier:
        (out / "charts" / name).touch()
    site.write(report, out)
    assert [(out / "charts" / name).exists() for name in earlier] == [False, False, True]
    check_files(out)
    check_markdown(out)
    check_in_a_browser(visit(out))
