import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from kernelmark.report.compose import compose
from kernelmark.results.parquet import write_rows
from kernelmark.results.row import Row
from kernelmark.workloads import WORKLOADS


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
