import json
import os
import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect as expectations
from playwright.sync_api import sync_playwright

from kernelmark.report.compose import compose
from kernelmark.results.parquet import write_rows
from kernelmark.results.row import Row
from kernelmark.results.text import assignments
from kernelmark.workloads import WORKLOADS

PATIENCE_MS = 120_000  # for the browser, on a busy machine


@pytest.fixture(scope="session")
def version_1():
    """A run and a tuning run, as Kernelmark 0.1.0 stored them. Never regenerate these."""
    return Path(__file__).with_name("version-1")


@pytest.fixture(scope="session")
def row():
    """A row of run number `run`. Its samples lie within 1% of `ns`; without `ns` it needs a status."""

    def make(kernel="plain", ns=None, *, run=0, workload="gram", case=None, processes=1, **columns):
        made = WORKLOADS[workload].create(case or {})
        fixed = {
            "run_id": f"run-{run}",
            "started": datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=run),
            "backend": "numpy",
            "device": "Some CPU",
            "device_kind": "cpu",
            "status": "ok",
            "timer": "host",
            "cache": "warm",
            "flops": made.flops(),
            "bytes": made.bytes(),
        }
        if ns:
            fixed |= {
                "samples_ns": np.tile(ns * np.linspace(0.99, 1.01, 21), processes).tolist(),
                "process_samples": [21] * processes,
                "median_ns": ns,
                "median_low_ns": ns * 0.995,
                "median_high_ns": ns * 1.005,
                "rel_error": 1e-7,
                "error_limit": 2e-5,
            }
        params = json.loads(json.dumps(made.params))
        return Row(**fixed | columns, workload=workload, case=made.name, params=params, kernel=kernel)

    return make


@pytest.fixture(scope="session")
def own_row(row):
    """A row of a user's workload, which may have any parameters and counts no operations."""

    def make(kernel, ns, params, workload="My Op/2", **columns):
        made = row(kernel, ns, **{"flops": None} | columns)
        return replace(made, workload=workload, params=params, case=assignments(params))

    return make


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    expectations.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=quiet) as started:
        yield started


@pytest.fixture
def visit(browser):
    """Open a report offline. The test fails if the page logs anything, or asks for any other file."""
    pages, surprises = [], []

    def open_page(site, fragment="", width=1280, **options):
        address = (site / "index.html").absolute().as_uri()
        page = browser.new_page(offline=True, viewport={"width": width, "height": 800}, **options)
        page.set_default_timeout(PATIENCE_MS)
        pages.append(page)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: surprises.append(what))
        page.on("request", lambda request: request.url == address or surprises.append(request.url))
        page.goto(address + fragment)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert surprises == []


@pytest.fixture(scope="session")
def store():
    def write(folder, rows):
        Path(folder).mkdir(parents=True, exist_ok=True)
        for run_id in {row.run_id for row in rows}:
            write_rows(Path(folder, f"{run_id}.parquet"), [row for row in rows if row.run_id == run_id])
        return Path(folder)

    return write


@pytest.fixture
def report(store):
    def make(rows, against=None, expect=()):
        return compose([store("runs", rows)], against and store("main", against), expect, 32)

    return make


@pytest.fixture(scope="session")
def table():
    """Some columns of a report's table, as tuples."""

    def find(report, name, *columns):
        return [values for one in report.tables if one.name == name for values in one.data.select(columns).rows()]

    return find
