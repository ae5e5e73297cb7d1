"""One case of `ab`: both sides interleaved, and replicated over fresh pairs of processes.

A process has a bias of its own that no number of samples removes, so each pair gives one ratio, and the interval is
over pairs.
"""

import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from random import Random
from time import monotonic

from kernelmark.measure.statistics import Interval, speedup_over_processes, verdict
from kernelmark.results.row import Row
from kernelmark.results.text import kernel_label
from kernelmark.run.control.ab_sampler import taking_turns
from kernelmark.run.control.group import Group
from kernelmark.run.control.sequence import CHECK_ONLY, Procedure, run_sequence
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.plan.cases import Task
from kernelmark.run.plan.two_sides import TaskPair
from kernelmark.run.protocol import Slot
from kernelmark.run.record.accuracy import with_accuracy
from kernelmark.run.record.command import ab_command
from kernelmark.run.record.listener import Listener
from kernelmark.run.record.outcome import Outcome
from kernelmark.run.record.rows import Stamp, anonymous
from kernelmark.run.record.speedups import with_speedup
from kernelmark.run.request import Interpreter
from kernelmark.workloads import Case

LOOKS = (5, 7, 10, 14, 20)  # the numbers of pairs at which a case may stop
LOOK_ALPHA = 0.005  # so that all the looks together stay well within 5%
PATIENCE_S = 300  # after which a case stops at its next look
_CHECKING_S = Procedure.checking_s / LOOKS[0]  # the pairs share one run's checking of repeated calls


@dataclass
class Side:
    """One interpreter's part in one case."""

    name: str
    supervisor: Supervisor
    candidates: list[Candidate]
    outcomes: list[list[Outcome]] = field(default_factory=list)  # by pair, then by slot

    @property
    def runnable(self) -> dict[Slot, Candidate]:
        return {slot: candidate for slot, candidate in enumerate(self.candidates) if not candidate.refusal}

    def add(self, outcomes: list[Outcome]) -> None:
        """Keep one pair's outcomes. A candidate that failed takes no part in later pairs."""
        self.outcomes.append(outcomes)
        for slot, outcome in enumerate(outcomes):
            self.candidates[slot] = replace(self.candidates[slot], refusal=outcome.fault)

    def samples(self, slot: Slot) -> list[list[float]] | None:
        """A candidate's samples in each process, if it was timed in all of them."""
        found = [outcomes[slot].series for outcomes in self.outcomes]
        return [series.ns for series in found if series] if all(found) else None

    def rows(self, stamp: Stamp, task: Task, both: Sequence[Interpreter]) -> list[Row]:
        request, interpreter = self.supervisor.worker.request, self.supervisor.worker.interpreter
        run_can_repeat = interpreter.python == sys.executable and interpreter.files is None
        environment = interpreter.environment
        variables = {name: anonymous(value) for name, value in environment.items()}
        if interpreter.checkout and interpreter.checkout.commit:
            stamp = replace(stamp, commit=interpreter.checkout.commit[:12])
        rows = []
        for slot, candidate in enumerate(self.candidates):
            row = self.supervisor.row(stamp, task, candidate, [outcomes[slot] for outcomes in self.outcomes])
            if row.command and not run_can_repeat:
                row = replace(row, command=ab_command(request, task.case, candidate, both))
            rows.append(replace(row, stage=self.name, details=row.details | {"ab_environment": variables}))
        return rows


def _side_by_side(sides: Sequence[Side], case: Case, rng: Random) -> bool:
    """Measure in one pair of live processes. Returns False, and keeps nothing, if sharing may have caused a fault."""
    with ThreadPoolExecutor(2) as threads:  # a framework takes seconds to load
        list(threads.map(lambda side: side.supervisor.worker.connect(), rng.sample(sides, 2)))
    groups = [Group(side.supervisor.worker, side.runnable) for side in sides]
    run_sequence(groups, case, Procedure(taking_turns, checking_s=_CHECKING_S), rng)
    for side in sides:
        side.supervisor.close()

    faults = [outcome.fault for group in groups for outcome in group.outcomes.values() if outcome.fault]
    if not all(fault.certain for fault in faults):
        return False
    for side, group in zip(sides, groups, strict=True):
        refused = {slot: Outcome(candidate.refusal) for slot, candidate in enumerate(side.candidates)}
        side.add(list((refused | group.outcomes).values()))
    return True


def _one_after_the_other(sides: Sequence[Side], case: Case, procedure: Procedure, rng: Random) -> bool:
    """Measure in one pair of processes that never live together. Returns whether a candidate failed."""
    runnable = sum(len(side.runnable) for side in sides)
    for side in sides:
        side.supervisor.close()
    for side in rng.sample(sides, 2):
        side.add(side.supervisor.measure(case, side.candidates, procedure))
        side.supervisor.close()
    return sum(len(side.runnable) for side in sides) < runnable


def _speedups(before: Side, after: Side) -> dict[tuple[Slot, Slot], Interval]:
    """By its slots before and after, for each candidate that both sides have timed."""
    speedups = {}
    unpaired = dict(enumerate(before.candidates))
    for slot, candidate in enumerate(after.candidates):
        partner = next((other for other in unpaired if unpaired[other].kernel == candidate.kernel), None)
        if partner is None:
            continue
        del unpaired[partner]
        old, new = before.samples(partner), after.samples(slot)
        if old and new:
            speedups[partner, slot] = speedup_over_processes(old, new, LOOK_ALPHA)
    return speedups


def may_stop(pairs: int, speedups: Iterable[Interval], threshold: float, spent_s: float) -> bool:
    """The stopping rule. Looking after every pair would find changes where there are none."""
    if pairs not in LOOKS:
        return False
    decided = all(verdict(speedup, threshold) != "inconclusive" for speedup in speedups)
    return decided or spent_s > PATIENCE_S


def _still_possible(pairs: int) -> str:
    """The numbers of pairs that a case may end with, once it has begun this one."""
    soonest = next(look for look in LOOKS if look >= pairs)
    return str(soonest) if soonest == LOOKS[-1] else f"{soonest}–{LOOKS[-1]}"


def _one_side_alone(side: Side, task: Task, stamp: Stamp, both: Sequence[Interpreter]) -> list[Row]:
    """A case that is new or gone has nothing to be compared with, so one process is enough."""
    timed = task.timed and side.supervisor.worker.fetch_info().device.timed
    side.add(side.supervisor.measure(task.case, side.candidates, Procedure() if timed else CHECK_ONLY))
    side.supervisor.close()
    return side.rows(stamp, task, both)


def compare_case(
    old: Supervisor, new: Supervisor, pair: TaskPair, stamp: Stamp, threshold: float, listener: Listener
) -> list[Row]:
    task, both = pair.task, [old.worker.interpreter, new.worker.interpreter]
    if not (pair.before and pair.after):
        name, supervisor = ("after", new) if pair.after else ("before", old)
        return _one_side_alone(Side(name, supervisor, supervisor.candidates(task.case)), task, stamp, both)

    request, device = old.worker.request, old.worker.fetch_info().device
    start, rng = monotonic(), Random()
    timed = task.timed and device.timed
    sides = []
    for name, supervisor in (("before", old), ("after", new)):
        sides.append(Side(name, supervisor, supervisor.candidates(task.case)))
        timed = timed and supervisor.worker.timer_is_sound()
        if timed:
            supervisor.worker.measure_peaks()
        if not device.shareable:
            supervisor.close()
    before, after = sides
    new.worker.timer_problem = new.worker.timer_problem or old.worker.timer_problem  # the gate reads the `after` rows

    can_share = timed and device.shareable
    fixed_count = request.processes > 1
    for pairs in range(1, (request.processes if fixed_count else LOOKS[-1]) + 1):
        if timed:
            listener.step(f"process pair {pairs} of {request.processes if fixed_count else _still_possible(pairs)}")
        if not (can_share and _side_by_side(sides, task.case, rng)):
            a_kernel_failed = _one_after_the_other(sides, task.case, Procedure() if timed else CHECK_ONLY, rng)
            # If no kernel fails on its own, it was the sharing that failed, as when both sides don't fit in memory.
            can_share = can_share and a_kernel_failed
        speedups = _speedups(before, after)
        if not speedups:
            break
        if not fixed_count and may_stop(pairs, speedups.values(), threshold, monotonic() - start):
            break

    old_rows = before.rows(stamp, task, both)
    earlier = {kernel_label(row.kernel, row.config): row for row in old_rows}
    new_rows = [
        with_accuracy(row, earlier.get(kernel_label(row.kernel, row.config), row), "the `before` side")
        for row in after.rows(stamp, task, both)
    ]
    for (partner, slot), speedup in speedups.items():
        new_rows[slot] = with_speedup(new_rows[slot], old_rows[partner], "before", speedup, threshold)
    return old_rows + new_rows
