"""The tuner's two measurements: a brief trial of one configuration, and the final among the best."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf
from random import Random

from kernelmark.measure.sampling import Rig, Series, take_rounds, warm_up
from kernelmark.results.row import Row
from kernelmark.run.cases import Task
from kernelmark.run.heat import Entry, Rules
from kernelmark.run.rows import Stamp, against_first, make_row
from kernelmark.run.station import Station

_CUTS = ((1, 3.0), (3, 1.5))  # after so many samples, drop a configuration whose best is so many times the leader's
_SAMPLING_S, _FEWEST, _MOST = 0.05, 5, 50


def _briefly(best_ns: float, rig: Rig, kernels: Sequence[int], rng: Random) -> dict[int, Series]:
    """Enough to rank a configuration. The final gives the times to quote."""
    (kernel,) = kernels
    series = warm_up(rig, kernel, least_s=0.01)
    for samples, factor in _CUTS:
        take_rounds(rig, {kernel: series}, samples - len(series.timings), rng)
        if min(series.ns) > factor * best_ns:
            return {kernel: series}
    series = warm_up(rig, kernel, least_s=0.05)
    take_rounds(rig, {kernel: series}, min(max(_FEWEST, int(_SAMPLING_S / series.cost_s)), _MOST), rng)
    return {kernel: series}


def trial(station: Station, entry: Entry, task: Task, stamp: Stamp, best_ns: float = inf) -> Row:
    outcomes = station.measure(task.case, [entry], Rules(partial(_briefly, best_ns), recheck=False))
    row = make_row(station, stamp, task, entry, outcomes)
    cut = row.samples_ns and len(row.samples_ns) < _FEWEST
    return replace(row, stage="trial", flags=[*row.flags, "cut"] if cut else row.flags)


def final(station: Station, entries: Sequence[Entry], task: Task, stamp: Stamp) -> list[Row]:
    """Interleaved in a fresh worker, against the first entry, and with the second check."""
    station.retire()
    outcomes = station.measure(task.case, entries, Rules())
    rows = [make_row(station, stamp, task, entry, [outcome]) for entry, outcome in zip(entries, outcomes, strict=True)]
    return [replace(row, stage="final") for row in against_first(rows)]
