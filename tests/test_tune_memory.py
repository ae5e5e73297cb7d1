"""Stored sweeps are only hints, so nothing that a file holds may stop a search."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kernelmark.tune.memory import Memory
from kernelmark.tune.search import search
from kernelmark.workloads import Gram

CANDIDATES = [{"tile": tile} for tile in range(1, 30)]


def store(path, **changed):
    alike = {"stage": "trial", "backend": "numpy", "workload": "gram", "kernel": "mine", "device": path.stem}
    columns = {name: [value] * 4 for name, value in (alike | {"params": '{"rows": 8}'}).items()}
    columns |= {"config": [json.dumps(config) for config in CANDIDATES[:4]], "median_ns": [4.0, 3.0, 2.0, 1.0]}
    pq.write_table(pa.table({name: values for name, values in (columns | changed).items() if values}), path)


def related_beside(folder, **changed):
    store(folder / "1-sound.parquet")
    store(folder / "2-odd.parquet", **changed)
    related = Memory(folder, "numpy", "mine", "1-sound").related(Gram(rows=8, cols=8), [])
    search(CANDIDATES, lambda config: config["tile"], budget=8, related=related)
    return related


@pytest.mark.parametrize(
    "damage",
    [
        {"config": [None, "{}", "{}", "{}"]},
        {"config": ["{", "{}", '{"a": 1}', '{"a": 2}']},
        {"config": ["1", "2", "3", "4"]},
        {"params": [None] * 4},
        {"params": ["[]"] * 4},
        {"median_ns": ["a", "b", "c", "d"]},
        {"median_ns": None},
    ],
    ids=str,
)
def test_a_damaged_file_is_passed_over(tmp_path, damage):
    assert related_beside(tmp_path, **damage) == [list(zip(CANDIDATES, [4, 3, 2, 1], strict=False))]


@pytest.mark.parametrize(
    "oddity",
    [
        {"config": ['{"tile": "wide"}', '{"tile": [1, 2]}', '{"gone": {"a": 1}}', '{"tile": Infinity}']},
        {"median_ns": [0.0, -1.0, float("nan"), None]},
        {"params": ['{"rows": "many", "other": [[1]]}'] * 4},
    ],
    ids=str,
)
def test_a_sweep_of_another_space_or_with_odd_times_does_no_harm(tmp_path, oddity):
    assert len(related_beside(tmp_path, **oddity)) == 2
