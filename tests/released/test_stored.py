"""The rows and winners that 0.1.0 stored. A new parameter or column that would lose them fails here."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import kernelmark
from kernelmark.backends.torch.gpt2_case import Gpt2Step
from kernelmark.report.compose import compose
from kernelmark.results.compare import compare
from kernelmark.results.parquet import write_rows
from kernelmark.results.read import read_results
from kernelmark.results.tuned import Winners
from kernelmark.run.control.worker_life import Worker
from kernelmark.workloads import WORKLOADS, Gram
from kernelmark.workloads.parameters import parameter

HERE = Path(__file__).parent
FILES = sorted(HERE.rglob("*.parquet"))
KNOWN = WORKLOADS | {"gpt2-step": Gpt2Step}
WINNERS = [json.loads(path.read_text()) for path in sorted(HERE.glob("tuned/*.json"))]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.parent.name)
def test_every_stored_value_is_read(file):
    for stored, row in zip(pq.read_table(file).to_pylist(), read_results(file), strict=True):
        for name, value in stored.items():
            read = getattr(row, name)
            assert read == (json.loads(value) if isinstance(read, dict) else value), name


def test_stored_cases_keep_their_names(root):
    """Rows pair by their cases' names."""
    published = sorted(root.glob("reports/published/**/*.parquet"))
    tables = (pq.read_table(file, columns=["workload", "case", "params"]) for file in FILES + published)
    cases = {tuple(row.values()) for table in tables for row in table.to_pylist() if row["workload"] in KNOWN}
    assert {workload for workload, _, _ in cases} >= {winner["workload"] for winner in WINNERS}
    for workload, name, params in cases:
        assert KNOWN[workload].create(json.loads(params)).name == name


def test_a_new_run_uses_the_winners_and_pairs_with_the_stored_rows():
    request = kernelmark.Request(suite=str(HERE / "cases.toml"))
    worker = Worker(request)
    device = worker.fetch_info().device.name
    worker.close()

    # The fixtures come from one model of CPU, so they are told that it was this one.
    Path("reports/tuned").mkdir(parents=True)
    for path in HERE.glob("tuned/*.json"):
        Path("reports/tuned", path.name).write_text(json.dumps(json.loads(path.read_text()) | {"device": device}))
    (stored,) = HERE.glob("runs/*.parquet")
    table = pq.read_table(stored)
    table = table.set_column(table.column_names.index("device"), "device", [[device] * len(table)])

    # The report compares only within a machine, so the stored rows are also given this one's other facts.
    new = kernelmark.benchmark(request)
    for fact in ("threads", "platform", "driver"):
        table = table.set_column(table.column_names.index(fact), fact, [[getattr(new[0], fact)] * len(table)])
    pq.write_table(table, "old.parquet")
    tuned = {row.workload: row.config for row in new if "tuned" in row.flags}
    assert tuned == {winner["workload"]: winner["config"] for winner in WINNERS if winner["backend"] == "numpy"}

    changes = compare(read_results(Path("old.parquet")), new)
    assert len(changes) == len(table) == 8
    assert all(change.before and change.after and change.verdict != "refused" for change in changes)

    # Flags and samples are made plain, so that the verdicts don't depend on this machine's speed or load.
    old = {(row.workload, row.kernel): row for row in read_results(stored)}
    times = {key: 3 * row.median_ns for key, row in old.items()}
    slow = [
        replace(row, flags=[], median_ns=ns, samples_ns=[ns] * 20, process_samples=[20])
        for row in new
        for ns in [times[row.workload, row.kernel]]
    ]
    write_rows(Path("new.parquet"), slow)
    assert [change.verdict for change in compare(read_results(Path("old.parquet")), slow)] == ["slower"] * 8
    report = compose([Path("old.parquet"), Path("new.parquet")], None, [], 0)
    assert report.notices == []
    assert [len(listing.data) for listing in report.tables if listing.name == "slower"] == [8]


def test_stored_ab_and_tuning_runs_make_a_report():
    report = compose([HERE / "ab", HERE / "tune"], None, [], 0)
    sizes = {listing.name: len(listing.data) for listing in report.tables}
    assert (report.notices, sizes["finalists"]) == ([], 10)
    (change,) = compare(*[read_results(HERE / "ab")] * 2)
    assert change.method == "2 pairs of processes"


@pytest.mark.parametrize("saved", WINNERS, ids=lambda saved: saved["workload"])
def test_each_workloads_winner_is_found(saved, monkeypatch):
    monkeypatch.setenv("KERNELMARK_TUNED", str(HERE / "tuned"))
    case = KNOWN[saved["workload"]].create(saved["params"])
    assert Winners().find(saved["backend"], saved["device"], saved["kernel"], case).config == saved["config"]


def test_a_new_parameter_loses_no_winner_and_leaves_no_second_file():
    @dataclass(frozen=True, kw_only=True)
    class LaterGram(Gram):
        passes: int = parameter(1, "a parameter that a later release adds")

    subject = ("numpy", "Some CPU", "tuned")
    path = Winners().save(*subject, Gram(), {"panel": 64})
    assert Winners().find(*subject, LaterGram(seed=3)).config == {"panel": 64}
    assert Winners().find(*subject, LaterGram(passes=2)) is None
    assert Winners().save(*subject, LaterGram(), {"panel": 128}) == path
