"""`kernelmark ab`: the same kernels in two interpreters, interleaved, and replicated over fresh pairs of processes.

A process has a bias of its own that no number of samples removes, so each pair gives one ratio, and the interval is
over pairs.
"""

import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from random import Random
from time import monotonic

from kernelmark.errors import UsageError
from kernelmark.measure.statistics import THRESHOLD, Interval, speedup_over_processes, verdict
from kernelmark.results.row import Row
from kernelmark.results.text import kernel_label
from kernelmark.run.control.ab_sampler import taking_turns
from kernelmark.run.control.group import Group
from kernelmark.run.control.pool import LocalPool
from kernelmark.run.control.sequence import CHECK_ONLY, Procedure, run_sequence
from kernelmark.run.control.starting import plan_run
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.plan.cases import Task
from kernelmark.run.plan.unchecked import unchecked_kernels
from kernelmark.run.protocol import Slot, UserFiles, WorkerInfo
from kernelmark.run.record.accuracy import with_accuracy
from kernelmark.run.record.command import ab_command
from kernelmark.run.record.journal import recording
from kernelmark.run.record.listener import Listener
from kernelmark.run.record.outcome import Outcome
from kernelmark.run.record.rows import Stamp, anonymous
from kernelmark.run.record.speedups import with_speedup
from kernelmark.run.request import Interpreter, Request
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


def _compare_case(old: Supervisor, new: Supervisor, task: Task, stamp: Stamp, threshold: float) -> list[Row]:
    request, device = old.worker.request, old.worker.fetch_info().device
    start, rng = monotonic(), Random()
    timed = task.timed and device.timed
    sides = []
    timed = task.timed and device.timed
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
        if not (can_share and _side_by_side(sides, task.case, rng)):
            a_kernel_failed = _one_after_the_other(sides, task.case, Procedure() if timed else CHECK_ONLY, rng)
            # If no kernel fails on its own, it was the sharing that failed, as when both sides don't fit in memory.
            can_share = can_share and a_kernel_failed
        speedups = _speedups(before, after)
        if not speedups:
            break
        if not fixed_count and may_stop(pairs, speedups.values(), threshold, monotonic() - start):
            break

    both = [old.worker.interpreter, new.worker.interpreter]
    old_rows = before.rows(stamp, task, both)
    earlier = {kernel_label(row.kernel, row.config): row for row in old_rows}
    new_rows = [
        with_accuracy(row, earlier.get(kernel_label(row.kernel, row.config), row), "the `before` side")
        for row in after.rows(stamp, task, both)
    ]
    for (partner, slot), speedup in speedups.items():
        new_rows[slot] = with_speedup(new_rows[slot], old_rows[partner], "before", speedup, threshold)
    return old_rows + new_rows


def _conditions(info: WorkerInfo) -> str:
    return f"{info.device.name} ({info.device.kind}, {info.timer} timer, {info.cache} cache)"


def _require_comparable(old: Supervisor, new: Supervisor) -> None:
    first = old.worker.fetch_info()
    if first.device.hosts > 1:
        raise UsageError("ab can't span several hosts; use `run --processes 5` on each build, and `compare`")
    if not first.device.shareable:
        old.close()
    second = new.worker.fetch_info()
    if not first.device.shareable:
        new.close()

    if _conditions(first) != _conditions(second):
        raise UsageError(f"the sides can't be compared: {_conditions(first)} before, {_conditions(second)} after")
    for name in old.worker.request.kernels:
        if name not in {kernel.name for kernel in second.kernels}:
            raise UsageError(f"the kernel {name} exists before, but not after")


def _differ_in_packages(before: Interpreter, after: Interpreter) -> bool:
    return before.python != after.python or before.environment.get("PYTHONPATH") != after.environment.get("PYTHONPATH")


def ab(
    request: Request,
    before: Interpreter,
    after: Interpreter,
    threshold: float = THRESHOLD,
    listener: Listener | None = None,
) -> list[Row]:
    """Rows for both sides. Each `after` row holds its speed-up over its `before` row."""
    listener = listener or Listener()
    if request.scheduler:
        raise UsageError("ab runs both sides on one device, so it takes no --scheduler")
    if _differ_in_packages(before, after):
        # The working directory may be a checkout of the very package that differs, and must not hide both copies.
        files = UserFiles(request.sources, root=None)
        before, after = (replace(side, files=side.files or files) for side in (before, after))
    # A winner is usually stale on one side alone, and the two must run the same configuration.
    old, new = (Supervisor(Worker(request, side), keeps_stale_winners=True) for side in (before, after))
    with closing(old), closing(new):
        plan = plan_run(request, LocalPool(old), listener)
        _require_comparable(old, new)
        command = ["ab", vars(before), vars(after), new.worker.fetch_info().device.versions, threshold]
        with recording(plan, listener, command, old.worker.agree, [old.worker, new.worker]) as (journal, stamp):
            finished = {(row.workload, row.case) for row in journal.rows}
            for done, task in enumerate(plan.tasks):
                if task.key not in finished:
                    listener.progress(done, len(plan.tasks), " ".join(task.key))
                    journal.add(_compare_case(old, new, task, stamp, threshold))

    for problem in unchecked_kernels(request, plan.info.kernels, [row for row in journal.rows if row.stage == "after"]):
        listener.failure(problem)
    return journal.rows
