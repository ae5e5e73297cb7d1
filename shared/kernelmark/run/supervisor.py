"""`kernelmark run`: case → inputs → kernel → parity → samples → row → Parquet."""

from contextlib import closing
from functools import partial

from kernelmark.results.row import Row
from kernelmark.run.cases import Task
from kernelmark.run.entries import entries_for
from kernelmark.run.heat import Rules
from kernelmark.run.request import Request
from kernelmark.run.rows import Stamp, against_first, make_row
from kernelmark.run.session import Listener, open_site, recording, resolve
from kernelmark.run.station import Station


def run_case(station: Station, task: Task, stamp: Stamp) -> list[Row]:
    entries = entries_for(station, task)
    timed = task.timed and station.catalogue.device.timed
    repeats = station.request.processes if timed else 1
    if timed:
        station.measure_peaks()
    outcomes = []
    for _ in range(repeats):
        if repeats > 1:
            station.retire()
        outcomes.append(station.measure(task.case, entries, Rules() if timed else Rules(sampler=None)))
    by_entry = zip(entries, zip(*outcomes, strict=True), strict=True)
    return against_first([make_row(station, stamp, task, entry, own) for entry, own in by_entry])


def benchmark(request: Request, listener: Listener | None = None) -> list[Row]:
    """Check and time kernels, store the rows, and return them. Raises `UsageError` for a request that can't run."""
    listener = listener or Listener()
    with closing(open_site(request, listener)) as site:
        programme = resolve(request, site, listener)
        order = {task.key: task for task in programme.tasks}
        with recording(programme, listener, "run") as (journal, stamp):
            finished = {(row.workload, row.case) for row in journal.rows}
            waiting = {key: task for key, task in order.items() if key not in finished}
            results = site.map(partial(run_case, stamp=stamp), list(waiting.values()))
            while waiting:
                listener.progress(len(order) - len(waiting), len(order), " ".join(next(iter(waiting))))
                rows = next(results)
                journal.add(rows)
                del waiting[rows[0].workload, rows[0].case]
    rank = {key: place for place, key in enumerate(order)}
    return sorted(journal.rows, key=lambda row: rank[row.workload, row.case])
