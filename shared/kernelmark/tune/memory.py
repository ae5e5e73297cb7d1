"""Find the earlier sweeps of a kernel that are most like a case: this run's, and those in the results folder.

A small index in that folder says which files hold sweeps of which kernel, so other runs' files are opened only once.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kernelmark.registry import Config
from kernelmark.results.files import write_atomically
from kernelmark.results.row import Row
from kernelmark.workloads import Case
from kernelmark.workloads.shapes import shape_of, squared_distance

INDEX = ".sweeps-index"
_INDEXING_S = 1.0  # spent on files that the index lacks, the newest first; the next run goes on with the rest
_MOST_FILES = 30  # the newest that hold sweeps of the kernel
_MOST_SWEEPS = 8
_OTHER_DEVICE = 2**2  # as unlike as a shape that is two doublings away
_SUBJECT = ["backend", "workload", "kernel"]
_UNREADABLE = (OSError, KeyError, TypeError, ValueError, pa.ArrowException)


@dataclass
class _Sweep:
    device: str
    params: dict[str, Any]
    trials: dict[str, tuple[Config, float | None]] = field(default_factory=dict)  # by configuration, as JSON


class Memory:
    """One kernel's sweeps. The folder is read when a case first asks."""

    def __init__(self, folder: Path, backend: str, kernel: str, device: str) -> None:
        self._folder, self._backend, self._kernel, self._device = folder, backend, kernel, device
        self._stored: dict[str, list[_Sweep]] = {}  # by workload, the newest first

    def related(self, case: Case, rows: Sequence[Row]) -> list[list[tuple[Config, float | None]]]:
        """The most alike first, as `Search` takes them. `rows` are this run's."""
        if case.workload not in self._stored:
            self._stored[case.workload] = _stored_sweeps(self._folder, [self._backend, case.workload, self._kernel])
        trials = [row for row in rows if row.stage == "trial" and row.workload == case.workload]
        before = [row for row in trials if row.case != case.name]
        own = _sweeps((row.device, json.dumps(row.params), json.dumps(row.config), row.median_ns) for row in before)

        newest: dict[tuple[str, str], _Sweep] = {}
        for sweep in [*own, *self._stored[case.workload]]:
            if len(sweep.trials) > 2:  # a sweep that was stopped at once must not hide a whole one
                newest.setdefault((sweep.device, json.dumps(shape_of(sweep.params), sort_keys=True)), sweep)
        shape = shape_of(case.params)

        def unlikeness(sweep: _Sweep) -> float:
            return squared_distance(shape, shape_of(sweep.params)) + _OTHER_DEVICE * (sweep.device != self._device)

        nearest = sorted(newest.values(), key=unlikeness)[:_MOST_SWEEPS]
        return [list(sweep.trials.values()) for sweep in nearest]


def _sweeps(trials: Iterable[tuple[str, str, str, float | None]]) -> list[_Sweep]:
    """Group one run's trials, each a device, parameters and a configuration as JSON, and a time."""
    sweeps: dict[tuple[str, str], _Sweep] = {}
    for device, params, config, time in trials:
        if (device, params) not in sweeps:
            sweeps[device, params] = _Sweep(device, _named_values(params))
        sweeps[device, params].trials[config] = (_named_values(config), None if time is None else float(time))
    return list(sweeps.values())


def _named_values(text: str) -> dict[str, Any]:
    values = json.loads(text)
    if not isinstance(values, dict):
        raise ValueError(f"not a JSON object: {text}")
    return values


def _stored_sweeps(folder: Path, subject: list[str]) -> list[_Sweep]:
    """These are only hints, so a file that can't be read is passed over."""
    sweeps = []
    for name in [name for name, subjects in _index(folder).items() if subject in subjects][:_MOST_FILES]:
        with suppress(*_UNREADABLE):
            trials = _trials(folder / name, [*_SUBJECT, "device", "params", "config", "median_ns"])
            sweeps += _sweeps(trial[len(subject) :] for trial in trials if list(trial[: len(subject)]) == subject)
    return sweeps


def _trials(path: Path, columns: list[str]) -> list[Any]:
    with pq.ParquetFile(path) as file:
        stages = file.read(["stage"], use_threads=False)["stage"].to_pylist()
        if "trial" not in stages:
            return []
        table = file.read(columns, use_threads=False)
    records = zip(*(table[name].to_pylist() for name in columns), strict=True)
    return [record for record, stage in zip(records, stages, strict=True) if stage == "trial"]


def _index(folder: Path) -> dict[str, list[list[str]]]:
    """For each result file, the newest first, the subjects of its sweeps. A finished run's file never changes."""
    known: dict[str, list[list[str]]] = {}
    with suppress(OSError, ValueError, TypeError, AttributeError):
        known = {name: list(subjects) for name, subjects in json.loads((folder / INDEX).read_bytes()).items()}

    index, deadline = {}, monotonic() + _INDEXING_S
    for name in sorted(_finished_runs(folder), key=os.path.basename, reverse=True):  # a name starts with its date
        if name in known:
            index[name] = known[name]
        elif monotonic() < deadline:
            with suppress(*_UNREADABLE):
                index[name] = [list(subject) for subject in dict.fromkeys(_trials(folder / name, _SUBJECT))]
    if index != known:
        with suppress(OSError):
            write_atomically(folder / INDEX, json.dumps(index).encode())
    return index


def _finished_runs(folder: Path) -> Iterator[str]:
    for parent, _, names in os.walk(folder):
        if "lock" not in names:  # which marks the parts of an unfinished run
            within = os.path.relpath(parent, folder)
            yield from (os.path.join(within, name) for name in names if name.endswith(".parquet"))
