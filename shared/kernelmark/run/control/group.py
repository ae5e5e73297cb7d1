"""The candidates that share one worker on one case, and what has become of each so far."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from zlib import crc32

from kernelmark.backend import Timing
from kernelmark.measure.sampling import Series
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.marker import NOBODY
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.protocol import CaseKey, DeviceState, Fault, Slot
from kernelmark.run.record.outcome import Outcome
from kernelmark.workloads import Case

BUSY_THREADS = "busy-threads"


class CandidateFailed(Exception):
    """A fault has been recorded against a candidate, so the step that met it can't go on."""


class Group:
    """It is also a sampler's `Timer`. If the worker dies, the candidates still `standing` are unfinished."""

    def __init__(self, worker: Worker, candidates: dict[Slot, Candidate]) -> None:
        self._worker = worker
        self.connection = worker.connect()
        self.candidates = candidates
        self.outcomes = {slot: Outcome() for slot in candidates}
        worker.has_run.update(candidate.key for candidate in candidates.values())

        info = worker.fetch_info()
        self.shortest_sample_ns = info.shortest_sample_ns
        self.warm = info.cache == "warm"
        self._commands = self.connection.commands
        self._case: Case | None = None
        self._warm_state: DeviceState | None = None
        self._start_s = self.clock()

    @property
    def standing(self) -> list[Slot]:
        """The candidates that have not failed."""
        return [slot for slot, outcome in self.outcomes.items() if not outcome.fault]

    @property
    def kernels(self) -> list[Slot]:
        """The candidates that can be sampled now."""
        checks = {slot: self.outcomes[slot].first_check for slot in self._each_standing()}
        return [slot for slot, check in checks.items() if check and check.timed]

    def _each_standing(self) -> Iterator[Slot]:
        """Each candidate that still stands when its turn comes, for as long as the worker lives."""
        for slot in self.candidates:
            if self.connection.alive and not self.outcomes[slot].fault:
                yield slot

    @contextmanager
    def _charging_faults(self) -> Iterator[None]:
        """Record a fault against the candidate that was running, or against all of them when none was."""
        try:
            yield
        except Fault as fault:
            for slot in self.standing if fault.slot == NOBODY else [fault.slot]:
                self._fail(slot, fault)
            raise CandidateFailed from fault

    def _fail(self, slot: Slot, fault: Fault) -> None:
        if fault.status == "wrong" and self.connection.alive:
            with suppress(Fault):  # it is wrong, even if it can't be explained
                fault = replace(fault, diagnosis=self._commands.explain(slot, self._file_for(slot)))
        self.outcomes[slot].fault, self.outcomes[slot].series = fault, None
        if self.connection.alive:
            with suppress(Fault):  # if the worker has no case or has died, there is nothing to drop
                self._commands.drop(slot)

    def _file_for(self, slot: Slot) -> str | None:
        """Where a wrong kernel's arrays go, if the user wants them."""
        folder, case, candidate = self._worker.request.save_failures, self._case, self.candidates[slot]
        if folder is None or case is None:
            return None
        identity = repr([case.name, candidate.key, self._worker.interpreter])
        name = re.sub(r"[^\w.-]+", "_", f"{case.workload}-{candidate.kernel}")[:100]
        return str(Path(folder).absolute() / f"{name}-{crc32(identity.encode()):08x}.npz")

    def begin(self, case: Case) -> None:
        """Have the worker prepare the case. For a user's operation, that runs the reference many times."""
        self._case = case
        with suppress(CandidateFailed), self._charging_faults():
            self._commands.begin(CaseKey(case.workload, case.params))

    def check(self, timed: bool) -> None:
        for slot in self._each_standing():
            candidate = self.candidates[slot]
            with suppress(CandidateFailed), self._charging_faults():
                check = self._commands.check(slot, candidate.kernel, candidate.config, timed)
                self.outcomes[slot].first_check, self.outcomes[slot].state = check, check.state
                if check.parity.problem:
                    raise Fault("wrong", check.parity.problem, slot)
                if check.timed:
                    self._watch_threads(slot)

    def _watch_threads(self, slot: Slot) -> None:
        """Threads that never rest would slow the other kernels, and only the worker's end can stop them.

        The fault never reaches a row, because a suspect is run again alone, where it disturbs nobody.
        """
        if self._commands.threads_come_to_rest(slot):
            return
        self.outcomes[slot].flags.append(BUSY_THREADS)
        if len(self.candidates) > 1:
            self._worker.close()
            raise Fault(BUSY_THREADS, "its threads keep running between its calls", slot)

    def check_many_calls(self, budget_s: float) -> None:
        for slot in self._each_standing():
            if slot in self.kernels:
                with suppress(CandidateFailed), self._charging_faults():
                    self.outcomes[slot].checked_calls.append(self._commands.check_many_calls(slot, budget_s))

    def earlier_calls(self, kernel: Slot) -> list[Timing]:
        return [timing for checked in self.outcomes[kernel].checked_calls for timing in checked.timings]

    def take(self, schedule: Sequence[tuple[Slot, int]]) -> list[Timing]:
        with self._charging_faults():
            timings = self._commands.time(list(schedule))
            for (slot, _), timing in zip(schedule, timings, strict=True):
                if not timing.ns > 0:
                    raise Fault("error", f"the timer read {timing.ns} ns", slot)
        return timings

    def reallocate(self) -> None:
        with self._charging_faults():
            self._warm_state = self._warm_state or self._commands.state()
            self._commands.reallocate(self.kernels)

    def clock(self) -> float:
        return self.connection.seconds

    def seconds_on_case(self) -> float:
        return self.clock() - self._start_s

    def keep_samples(self, samples: dict[Slot, Series]) -> None:
        with self._charging_faults():
            end_state = self._commands.state()
            self._commands.require_unchanged_inputs()
        for slot, series in samples.items():
            outcome = self.outcomes[slot]
            outcome.series, outcome.warm_state, outcome.end_state = series, self._warm_state, end_state
            outcome.state = end_state.switches[str(slot)]

    def check_again(self, budget_s: float) -> None:
        # Every timed call is checked first, because new inputs would disturb the state that timing left.
        for slot in self._each_standing():
            if self.outcomes[slot].series:
                with suppress(CandidateFailed), self._charging_faults():
                    self.outcomes[slot].checked_calls.append(self._commands.check_timed_call(slot, budget_s))
                    self._watch_threads(slot)
        for slot in self._each_standing():
            series = self.outcomes[slot].series
            host_ns = median(timing.host_ns for timing in series.timings) if series else None
            with suppress(CandidateFailed), self._charging_faults():
                self._commands.check_new_inputs(slot, host_ns)
