"""The tuner's two measurements: a brief trial of one configuration, and the final among the best."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf
from random import Random

from kernelmark.measure.sampling import Series, Timer, take_rounds, warm_up
from kernelmark.results.row import Row
from kernelmark.run.control.sequence import Procedure
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.plan.cases import Task
from kernelmark.run.record.rows import Stamp
from kernelmark.run.record.speedups import against_first

_CUTS = ((1, 3.0), (3, 1.5))  # after so many samples, drop a configuration whose best is so many times the leader's
_SAMPLING_S = 0.05
_FEWEST_SAMPLES, _MOST_SAMPLES = 5, 50


def key_of(row: Row) -> str:
    return Candidate(row.kernel, row.config).key


def _sample_briefly(best_ns: float, timers: Sequence[Timer], rng: Random) -> list[dict[int, Series]]:
    """Enough to rank one configuration. The final gives the times to quote."""
    (timer,) = timers
    (kernel,) = timer.kernels
    series = warm_up(timer, kernel, least_s=0.01)
    for samples, factor in _CUTS:
        take_rounds(timer, {kernel: series}, samples - len(series.timings), rng)
        if min(series.ns) > factor * best_ns:
            return [{kernel: series}]

    series = warm_up(timer, kernel, least_s=0.05)
    affordable = int(_SAMPLING_S / series.cost_s)
    take_rounds(timer, {kernel: series}, min(max(_FEWEST_SAMPLES, affordable), _MOST_SAMPLES), rng)
    return [{kernel: series}]


def trial(supervisor: Supervisor, candidate: Candidate, task: Task, stamp: Stamp, best_ns: float = inf) -> Row:
    supervisor.worker.measure_peaks()
    procedure = Procedure(partial(_sample_briefly, best_ns), check_again=False)
    row = supervisor.row(stamp, task, candidate, supervisor.measure(task.case, [candidate], procedure))
    cut = row.samples_ns and len(row.samples_ns) < _FEWEST_SAMPLES
    return replace(row, stage="trial", flags=[*row.flags, "cut"] if cut else row.flags)


def final(supervisor: Supervisor, candidates: Sequence[Candidate], task: Task, stamp: Stamp) -> list[Row]:
    """Interleaved in a fresh worker, against the first candidate, and with the second check."""
    supervisor.worker.close_if_used()
    supervisor.worker.measure_peaks()
    outcomes = supervisor.measure(task.case, candidates, Procedure())
    rows = [
        supervisor.row(stamp, task, candidate, [outcome])
        for candidate, outcome in zip(candidates, outcomes, strict=True)
    ]
    return [replace(row, stage="final") for row in against_first(rows)]
