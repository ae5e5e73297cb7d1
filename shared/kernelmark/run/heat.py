"""A heat takes some kernels through one case in one worker: check, sample, and check again."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from statistics import median
from typing import Any

from kernelmark.backend import Timing
from kernelmark.measure.sampling import Rig, Series, sample
from kernelmark.registry import Config
from kernelmark.run.process import Process
from kernelmark.run.protocol import NOBODY, Fault
from kernelmark.workloads import Case

Sampler = Callable[[Rig, Sequence[int], Random], dict[int, Series]]


@dataclass(frozen=True)
class Entry:
    """A kernel with its configuration."""

    kernel: str
    config: Config = field(default_factory=dict)
    origin: str | None = None  # `tuned` or `pinned`, where the configuration is not the default
    known_fault: str | None = None
    refusal: Fault | None = None  # settled without running it

    @property
    def key(self) -> str:
        return json.dumps([self.kernel, self.config], sort_keys=True)


@dataclass
class Outcome:
    """What became of one entry in one process."""

    fault: Fault | None = None
    series: Series | None = None
    columns: dict[str, Any] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Rules:
    sampler: Sampler | None = sample  # None to check without timing
    recheck: bool = True


class Heat:
    """Also the sampler's `Rig`. A fault ends one entry; if the worker dies, those `standing` are unfinished."""

    def __init__(self, process: Process, shortest_sample_ns: int, warm: bool, entries: dict[int, Entry]) -> None:
        self.process, self.shortest_sample_ns, self.warm, self.entries = (process, shortest_sample_ns, warm, entries)
        self.outcomes = {slot: Outcome() for slot in entries}
        self._timed: set[int] = set()
        self._warm_memory: list[int | None] = []

    @property
    def standing(self) -> list[int]:
        return [slot for slot, outcome in self.outcomes.items() if not outcome.fault]

    @property
    def timed(self) -> list[int]:
        return [slot for slot in self.standing if slot in self._timed]

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Charge a fault to the entry that was running, or to all when none was."""
        try:
            yield
        except Fault as fault:
            for slot in self.standing if fault.slot == NOBODY else [fault.slot]:
                self.outcomes[slot].fault, self.outcomes[slot].series = fault, None
                if self.process.alive:
                    with self.catching():
                        self.process.ask("drop", slot)

    def _each_standing(self) -> Iterator[int]:
        return (slot for slot in self.entries if self.process.alive and slot in self.standing)

    def check(self, case: Case, timed: bool) -> None:
        with self.catching():
            self.process.ask("begin", case.workload, case.params)
        for slot in self._each_standing():
            with self.catching():
                found = self.process.ask("check", slot, self.entries[slot].kernel, self.entries[slot].config, timed)
                problem = found.pop("problem")
                if found.pop("timed"):
                    self._timed.add(slot)
                self.outcomes[slot].columns = found
                if problem:
                    raise Fault("wrong", problem, slot)

    def take(self, schedule: Sequence[tuple[int, int]]) -> list[Timing]:
        timings = [Timing(*timing) for timing in self.process.ask("time", schedule)]
        for (slot, _), timing in zip(schedule, timings, strict=True):
            if not timing.ns > 0:
                raise Fault("error", f"the timer read {timing.ns} ns", slot)
        return timings

    def reallocate(self) -> None:
        if not self._warm_memory:
            self._warm_memory.append(self.process.ask("state")["memory"])
        self.process.ask("reallocate", self.timed)

    def clock(self) -> float:
        return self.process.seconds

    def record(self, field: dict[int, Series]) -> None:
        state = self.process.ask("state")
        self.process.ask("require_unchanged")
        for slot, series in field.items():
            outcome = self.outcomes[slot]
            outcome.series = series
            outcome.columns["details"] |= state["conditions"]
            outcome.columns["memory_warm_bytes"] = next(iter(self._warm_memory), None)
            outcome.columns["memory_end_bytes"] = state["memory"]

    def recheck(self) -> None:
        for slot in self._each_standing():
            if self.outcomes[slot].series:
                with self.catching():
                    self.process.ask("audit", slot)
        for slot in self._each_standing():
            series = self.outcomes[slot].series
            with self.catching():
                self.process.ask("recheck", slot, series and median(timing.host_ns for timing in series.timings))

    def run(self, case: Case, rules: Rules, rng: Random) -> None:
        self.check(case, timed=rules.sampler is not None)
        while rules.sampler and self.process.alive and self.timed:
            with self.catching():  # after a fault the others start again, so that their rounds stay paired
                self.record(rules.sampler(self, self.timed, rng))
                break
        if rules.recheck:
            self.recheck()
