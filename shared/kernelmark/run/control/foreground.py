"""`kernelmark run --foreground`: the same checks, with the kernel in this process, where a debugger can reach it.

Kernels are still sampled, since some faults show only then. But a pause would spoil any time, so none is kept.
"""

import faulthandler
import os
import pdb
import sys
from bdb import BdbQuit
from contextlib import closing
from dataclasses import replace

from kernelmark.backend import find_ecosystem
from kernelmark.errors import Unjudgeable, Unsupported, UsageError
from kernelmark.results.row import Row
from kernelmark.results.text import printable
from kernelmark.run.control.group import Group
from kernelmark.run.control.in_process import InProcess
from kernelmark.run.control.pool import LocalPool
from kernelmark.run.control.sequence import CHECK_ONLY, Procedure, run_sequence
from kernelmark.run.control.starting import plan_run
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.plan.cases import Task
from kernelmark.run.record.listener import Listener
from kernelmark.run.record.outcome import Outcome
from kernelmark.run.record.rows import Stamp
from kernelmark.run.request import Request
from kernelmark.run.worker import stacks


class Debugged(InProcess):
    """It opens the debugger on a kernel's exception. It never closes, since kernel files can load only once."""

    def exchange(self, line: str) -> str:
        self.server.last_error = None
        reply = super().exchange(line)
        error: BaseException | None = self.server.last_error
        if isinstance(error, Unjudgeable):  # what the reference raised, if anything
            error = error.__cause__
        if isinstance(error, BdbQuit):  # the user quit at a breakpoint
            sys.exit(1)
        if error and not isinstance(error, Unsupported):
            print(*map(printable, stacks.of_exception(error)), sep="\n", file=sys.stderr)
            pdb.post_mortem(error.__traceback__)
        return reply

    def close(self) -> None:
        if user_code := getattr(self.server, "user_code", None):
            user_code.enter(None)  # or a kernel's neighbours would hide what this process imports next


def run_in_foreground(request: Request, listener: Listener) -> list[Row]:
    """The backend's framework must not have been imported yet: it reads its environment only then."""
    if request.scheduler or request.resume or request.processes > 1:
        raise UsageError("--foreground runs here, once, so it takes no --scheduler, --resume or --processes")
    os.environ.update(find_ecosystem(request.backend).environment)
    faulthandler.enable(sys.__stderr__ or sys.stderr)

    with closing(Supervisor(Worker(request, start=Debugged))) as supervisor:
        plan, stamp = plan_run(request, LocalPool(supervisor), listener), Stamp.unstored(request)
        return [
            supervisor.row(stamp, task, candidate, [_check(supervisor.worker, task, candidate)])
            for task in plan.tasks
            for candidate in supervisor.candidates(task.case)
        ]


def _check(worker: Worker, task: Task, candidate: Candidate) -> Outcome:
    if candidate.refusal:
        return Outcome(candidate.refusal)
    group = Group(worker, {0: candidate})
    sampled = task.timed and worker.fetch_info().device.timed
    run_sequence([group], task.case, Procedure() if sampled else CHECK_ONLY, worker.rng)
    return replace(group.outcomes[0], series=None)
