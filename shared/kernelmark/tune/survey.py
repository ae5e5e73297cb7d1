"""After the sweeps, time each shape's winner on the other shapes, and choose the configurations to export."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from math import inf

import numpy as np

from kernelmark.results.row import Row
from kernelmark.results.store import Journal
from kernelmark.run.control.pool import Pool, run_once
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.plan.cases import Task
from kernelmark.run.record.listener import Listener
from kernelmark.run.record.rows import Stamp
from kernelmark.run.worker.legality.rules import compiled
from kernelmark.tune.export import Choice, Selection
from kernelmark.tune.features import Floats
from kernelmark.tune.legality import Legality
from kernelmark.tune.selection import TOLERANCE, Slowdowns, fewest, ranked
from kernelmark.tune.trials import final, key_of
from kernelmark.workloads.shapes import Shape, shape_of, squared_distance

_ALL_ROUNDERS = 2  # of each kind; they may have won on no shape
_MOST_WINNERS = 12  # timed on one shape, the nearest shapes' first
_HOPELESS = 1.5  # a trial this much slower than the best needs no second timing
_MOST_SPARES, _SPARES_CONSIDERED = 6, 100
_LEAST_GAIN = 0.01  # that a spare must bring, on average over the shapes that need one
_NONE_LEGAL = 1e6  # the slowdown that stands for having no configuration at all


def _slowdowns(rows: Sequence[Row]) -> dict[str, float]:
    """Paired speed-ups cancel the machine's drift, so they are used where every timed row has one."""
    timed = [row for row in rows if row.median_ns]
    paired = all(row.speedup for row in timed)
    times = {key_of(row): 1 / (row.speedup or 1) if paired else row.median_ns or inf for row in timed}
    best = min(times.values(), default=inf)
    return {key: time / best for key, time in times.items()}


def _by_turns(table: Sequence[Slowdowns]) -> list[str]:
    """Each shape's fastest configuration, then each shape's second, and so on."""
    turns = zip_longest(*(sorted(row, key=row.__getitem__) for row in table))
    return list(dict.fromkeys(key for turn in turns for key in turn if key))


@dataclass
class Survey:
    pool: Pool
    tasks: Sequence[Task]
    journal: Journal
    stamp: Stamp
    listener: Listener

    def __post_init__(self) -> None:
        rows = self.journal.rows
        self._candidates = {key_of(row): Candidate(row.kernel, row.config) for row in rows}
        self._winners = {row.case: key_of(row) for row in rows if "winner" in row.flags}
        self.tasks = [task for task in self.tasks if task.case.name in self._winners]
        self._trials = {task.key: self._timed(task, "trial") for task in self.tasks}
        self._legality = Legality(self.pool, [task.case for task in self.tasks])

    def select(self) -> Selection | None:
        """None if nothing passed on any shape."""
        all_rounders = self._all_rounders()
        for done, task in enumerate(self.tasks):
            if not self._rows(task, "survey"):
                self.listener.progress(done, len(self.tasks), f"{' '.join(task.key)}: the other shapes' winners")
                work = partial(final, candidates=self._contenders(task, all_rounders), task=task, stamp=self.stamp)
                self.journal.add([replace(row, stage="survey") for row in run_once(self.pool, work)])

        measured = [task for task in self.tasks if self._timed(task, "survey")]
        if not measured:
            return None
        table = [self._table_row(task) for task in measured]
        choices = {key: self._choice(key, table, spare=False) for key in fewest(table)}
        self._add_spares(choices, [shape_of(task.case.params) for task in measured], table)
        for note in self._legality.notes:
            self.listener.note(note)
        single = ranked(table)[0]
        return Selection(
            subject=self.journal.rows[0],
            cases=[task.case for task in measured],
            choices=list(choices.values()),
            best_single=self._candidates[single].config,
            best_single_slowdowns=[row.get(single) for row in table],
        )

    def _rows(self, task: Task, stage: str) -> list[Row]:
        return [row for row in self.journal.rows if (row.workload, row.case) == task.key and row.stage == stage]

    def _failed(self, task: Task) -> set[str]:
        return {key_of(row) for row in self.journal.rows if (row.workload, row.case) == task.key and row.status != "ok"}

    def _timed(self, task: Task, stage: str) -> dict[str, float]:
        """The slowdowns in one stage, without any configuration that has failed on this shape at any stage."""
        failed = self._failed(task)
        return _slowdowns([row for row in self._rows(task, stage) if key_of(row) not in failed])

    def _all_rounders(self) -> list[str]:
        """By their trials: the best on average, and those that came close on the most shapes."""
        table = list(self._trials.values())
        on_average = ranked(table)
        often_close = sorted(on_average, key=lambda key: -sum(row.get(key, inf) <= TOLERANCE for row in table))
        return on_average[:_ALL_ROUNDERS] + often_close[:_ALL_ROUNDERS]

    def _contenders(self, task: Task, all_rounders: Sequence[str]) -> list[Candidate]:
        """The shape's own winner comes first, as the baseline."""
        shape, own, failed = shape_of(task.case.params), self._winners[task.case.name], self._failed(task)
        nearest = sorted(self.tasks, key=lambda other: squared_distance(shape, shape_of(other.case.params)))
        winners = list(dict.fromkeys(self._winners[other.case.name] for other in nearest))[:_MOST_WINNERS]
        keys = [own]
        for key in dict.fromkeys([*winners, *all_rounders]):
            hopeless = key in failed or self._trials[task.key].get(key, 1) > _HOPELESS
            if key != own and not hopeless and compiled(self._legality.declared(self._candidates[key]))(shape):
                keys.append(key)
        return [self._candidates[key] for key in keys]

    def _table_row(self, task: Task) -> Slowdowns:
        """A brief trial stands in for a configuration that the survey left out, but never counts as close enough."""
        rough = {key: max(slowdown, TOLERANCE + 0.001) for key, slowdown in self._timed(task, "trial").items()}
        return rough | self._timed(task, "survey")

    def _choice(self, key: str, table: Sequence[Slowdowns], spare: bool) -> Choice:
        candidate = self._candidates[key]
        rule = self._legality.trusted(candidate, [row for row in self.journal.rows if key_of(row) == key])
        return Choice(candidate.config, rule, [row.get(key) for row in table], spare)

    def _add_spares(self, choices: dict[str, Choice], shapes: Sequence[Shape], table: Sequence[Slowdowns]) -> None:
        """Add configurations for shapes, such as tiny or odd ones, on which the nearest shape's choice is illegal."""
        stranded = []  # each such shape, with the slowdowns on the nearest measured one
        for shape in self._legality.shapes:
            row = table[min(range(len(shapes)), key=lambda place: squared_distance(shape, shapes[place]))]
            close = [choice for key, choice in choices.items() if row.get(key, inf) <= TOLERANCE]
            if not any(compiled(choice.rule)(shape) for choice in close):
                stranded.append((shape, row))
        if not stranded:
            return

        def losses(key: str, rule: str) -> Floats:
            legal = compiled(rule)
            slowdowns = [row.get(key, max(row.values())) if legal(shape) else _NONE_LEGAL for shape, row in stranded]
            return np.log(slowdowns)

        lost = np.min([losses(key, choice.rule) for key, choice in choices.items()], axis=0)
        others = [key for key in _by_turns(table) if key not in choices][:_SPARES_CONSIDERED]
        waiting = {key: losses(key, self._legality.declared(self._candidates[key])) for key in others}

        def gain(losses: Floats) -> float:
            return float(np.maximum(lost - losses, 0).mean())

        for _ in range(min(_MOST_SPARES, len(waiting))):
            key = max(waiting, key=lambda key: gain(waiting[key]))
            if gain(waiting.pop(key)) < _LEAST_GAIN:
                return
            spare = self._choice(key, table, spare=True)
            if gain(own := losses(key, spare.rule)) >= _LEAST_GAIN:  # running it may have narrowed its rule
                choices[key], lost = spare, np.minimum(lost, own)
