"""Whose fault was it? Kernels share a worker, so one can make another fail. Only the culprit may lose its row."""

from collections.abc import Sequence

from kernelmark.run.control.group import BUSY_THREADS, Group
from kernelmark.run.control.sequence import Procedure, run_sequence
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.marker import NOBODY
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.protocol import Fault, Slot
from kernelmark.run.record.outcome import Outcome
from kernelmark.workloads import Case


def _kind_of_failure(candidate: Candidate, fault: Fault) -> tuple[str, str]:
    """Once a kernel has failed alone, the same failure is believed. A crash needs proof for each configuration."""
    return candidate.key if fault.status == "crashed" else candidate.kernel, fault.status


class Blame:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._failed_alone: set[tuple[str, str]] = set()

    def measure(self, case: Case, candidates: Sequence[Candidate], procedure: Procedure) -> list[Outcome]:
        """An outcome for each candidate. The first that can be timed is the sampler's baseline."""
        outcomes = {slot: Outcome(candidate.refusal) for slot, candidate in enumerate(candidates)}
        runnable = {slot: candidate for slot, candidate in enumerate(candidates) if not candidate.refusal}
        outcomes |= self._run_together(case, runnable, procedure)

        suspects = {
            slot: runnable[slot] for slot in runnable if self._is_doubtful(runnable[slot], outcomes[slot].fault)
        }
        outcomes |= self._run_each_alone(case, suspects, procedure)

        # A suspect that passed alone has no samples from the shared rounds, so the survivors get one more try.
        cleared = [slot for slot in suspects if not outcomes[slot].fault]
        survivors = {slot: candidate for slot, candidate in runnable.items() if not outcomes[slot].fault}
        if cleared and len(survivors) > 1:
            again = self._run_together(case, survivors, procedure)
            if any(outcome.fault for outcome in again.values()):
                self._worker.close_if_used()
                for slot in cleared:
                    outcomes[slot].flags.append("alone")
            else:
                outcomes |= again
        return list(outcomes.values())

    def _is_doubtful(self, candidate: Candidate, fault: Fault | None) -> bool:
        """Whether another kernel may have caused this fault."""
        if fault is None or fault.certain:
            return False
        if candidate.known_fault and fault.status == "wrong":
            return False
        return fault.slot == NOBODY or _kind_of_failure(candidate, fault) not in self._failed_alone

    def _run_each_alone(self, case: Case, suspects: dict[Slot, Candidate], procedure: Procedure) -> dict[Slot, Outcome]:
        outcomes: dict[Slot, Outcome] = {}
        for slot, candidate in suspects.items():
            self._worker.close_if_used()
            outcomes |= self._run_together(case, {slot: candidate}, procedure)
            if fault := outcomes[slot].fault:
                self._failed_alone.add(_kind_of_failure(candidate, fault))
        if suspects:
            self._worker.close_if_used()
        return outcomes

    def _run_together(self, case: Case, candidates: dict[Slot, Candidate], procedure: Procedure) -> dict[Slot, Outcome]:
        """Run the sequence, with a new worker after each death, until every candidate has an outcome."""
        outcomes: dict[Slot, Outcome] = {}
        while candidates:
            group = Group(self._worker, candidates)
            run_sequence([group], case, procedure, self._worker.rng)
            nothing_else_ran = len(self._worker.has_run) == 1
            for outcome in group.outcomes.values():
                if outcome.fault and nothing_else_ran:
                    outcome.fault.certain = True
            outcomes |= group.outcomes
            if group.connection.alive:
                if any(BUSY_THREADS in outcome.flags for outcome in group.outcomes.values()):
                    self._worker.close()
                break
            candidates = {slot: candidates[slot] for slot in group.standing}
        return outcomes
