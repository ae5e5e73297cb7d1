"""All that the supervisor keeps for one device. Each piece of work in a pool gets one of these."""

from collections.abc import Sequence
from dataclasses import replace

from kernelmark.results.row import Row
from kernelmark.results.tuned import Winners
from kernelmark.run.control.blame import Blame
from kernelmark.run.control.candidates import candidates_for
from kernelmark.run.control.sequence import CHECK_ONLY, Procedure
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.plan.cases import Task
from kernelmark.run.record.command import run_command
from kernelmark.run.record.failures import REPEATED, with_diagnosis
from kernelmark.run.record.outcome import Outcome
from kernelmark.run.record.rows import Stamp, anonymous, make_row
from kernelmark.workloads import Case


class Supervisor:
    def __init__(self, worker: Worker, winners: Winners | None = None, keeps_stale_winners: bool = False) -> None:
        self._keeps_stale_winners = keeps_stale_winners
        self.worker = worker
        self.winners = Winners() if winners is None else winners
        self._blame = Blame(worker)

    def candidates(self, case: Case, borrow: bool = False) -> list[Candidate]:
        return candidates_for(self.worker, self.winners, case, self._keeps_stale_winners, borrow)

    def measure(self, case: Case, candidates: Sequence[Candidate], procedure: Procedure) -> list[Outcome]:
        if procedure.sampler and not self.worker.timer_is_sound():
            procedure = CHECK_ONLY
        return self._blame.measure(case, candidates, procedure)

    def row(self, stamp: Stamp, task: Task, candidate: Candidate, outcomes: Sequence[Outcome]) -> Row:
        worker = self.worker
        row = make_row(stamp, worker.fetch_info(), worker.known_peaks(), task, candidate, outcomes)
        if worker.timer_problem and task.timed and row.status == "checked":
            return replace(row, message=anonymous(worker.timer_problem), flags=sorted([*row.flags, "bad-timer"]))
        if row.status in REPEATED:
            return replace(with_diagnosis(row, outcomes), command=self.command(task.case, candidate))
        return row

    def command(self, case: Case, candidate: Candidate) -> str | None:
        """What repeats a row from a shell."""
        return run_command(self.worker.request, case, candidate, self.worker.interpreter)

    def close(self) -> None:
        self.worker.close()
