"""A station keeps one worker at a time on a device, and sees that a fault costs only its own kernel's row."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from random import Random
from time import sleep
from typing import Any

from kernelmark.backend import Device, find_ecosystem
from kernelmark.errors import UsageError, beyond_memory
from kernelmark.registry import Config
from kernelmark.results import tuned
from kernelmark.run.heat import Entry, Heat, Outcome, Rules
from kernelmark.run.process import Process, available_memory
from kernelmark.run.protocol import Fault
from kernelmark.run.request import Interpreter, Request
from kernelmark.workloads import Case


@dataclass(frozen=True, kw_only=True)
class Listing:
    """A registered kernel, as the supervisor knows it."""

    name: str
    workload: str
    baseline: bool
    options: list[str]
    tunable: bool
    loaded: bool  # from the user's own file


@dataclass(frozen=True, kw_only=True)
class Catalogue:
    """What a worker reports when it opens."""

    device: Device
    timer: str
    cache: str
    shortest_sample_ns: int
    host_memory: int
    platform: str
    neighbours: str
    seed: int
    kernels: list[Listing]

    def too_large(self, case: Case) -> str | None:
        needed = case.footprint()
        return f"{beyond_memory(needed, self.host_memory)} (--max-memory)" if needed > self.host_memory else None


def _offence(entry: Entry, fault: Fault) -> tuple[str, str]:
    """Once a kernel has failed alone, the same failure is believed. A crash needs proof for each configuration."""
    return entry.key if fault.status == "crashed" else entry.kernel, fault.status


class Station:
    def __init__(
        self, request: Request, interpreter: Interpreter | None = None, winners: dict[str, Config] | None = None
    ) -> None:
        self.winners = tuned.read_all() if winners is None else winners
        self.request, self.interpreter = request, interpreter or Interpreter()
        self.ecosystem = find_ecosystem(request.backend)
        for name, value in self.ecosystem.environment.items():
            if self.interpreter.environment.get(name, value) != value:
                raise UsageError(f"the {request.backend} backend always runs with {name}={value}")
        self._process: Process | None = None
        self._catalogue: Catalogue | None = None
        self.peaks: tuple[dict[str, float], float | None] | None = None
        self._opened = False
        self._guests: set[str] = set()  # the entries that have run in this worker
        self._convicted: set[tuple[str, str]] = set()

    def _start(self) -> Process:
        if self._process is None or not self._process.alive:
            request, interpreter = self.request, self.interpreter
            memory = int(request.max_memory * 2**30) if request.max_memory else available_memory()
            self._process = Process(
                interpreter.python, interpreter.environment, self.ecosystem, request.timeout, memory
            )
            self._opened = False
            self._guests.clear()
        return self._process

    @property
    def process(self) -> Process:
        """A live worker with its backend open."""
        process, request = self._start(), self.request
        if not self._opened:
            settings = {"device": request.device, "timer": request.timer, "cache": request.cache}
            if first := self._catalogue:  # a later worker must match what the rows say, whatever a kernel broke
                settings |= {"timer": first.timer, "cache": first.cache}
            try:
                found = process.ask("open", asdict(self.ecosystem), settings, request.sources, process.memory)
            except Fault as fault:
                stage = "load the kernel files" if fault.slot == 0 else f"start the {request.backend} backend"
                raise UsageError(f"can't {stage}: {fault.message}") from fault
            found |= {"device": Device(**found["device"]), "kernels": [Listing(**k) for k in found["kernels"]]}
            self._catalogue = self._catalogue or Catalogue(**found)
            if found["device"].name != self._catalogue.device.name:
                raise UsageError(f"{self._catalogue.device.name} is gone; once it is back, --resume goes on")
            self.rng = Random(found["seed"])
            self._opened = True
        return process

    @property
    def catalogue(self) -> Catalogue:
        if self._catalogue is None:
            _ = self.process
        assert self._catalogue
        return self._catalogue

    def measure_peaks(self) -> None:
        if self.peaks is None:
            try:
                self.peaks = tuple(self.process.ask("peaks"))
            except Fault:  # such as too little memory; the rows then have no peak
                self.peaks = ({}, None)

    def agree(self, value: Any) -> Any:
        """The leading host's JSON value."""
        return self.process.ask("agree", value) if self.catalogue.device.hosts > 1 else value

    def close(self) -> None:
        if self._process and self._process.alive:
            if self._catalogue and self._catalogue.device.hosts > 1:
                sleep(1)  # one worker's death aborts the others, which may not yet have passed on their last reply
            self._process.close()

    def retire(self) -> None:
        """See that the next kernel finds a worker in which no other has run."""
        if self._guests:
            self.close()

    def heat(self, entries: dict[int, Entry]) -> Heat:
        heat = Heat(self.process, self.catalogue.shortest_sample_ns, self.catalogue.cache == "warm", entries)
        self._guests.update(entry.key for entry in entries.values())
        return heat

    def measure(self, case: Case, entries: Sequence[Entry], rules: Rules) -> list[Outcome]:
        """An outcome for each entry. The first that can be timed is the sampler's baseline."""
        outcomes = {slot: Outcome(entry.refusal) for slot, entry in enumerate(entries)}
        field = {slot: entry for slot, entry in enumerate(entries) if not entry.refusal}
        outcomes |= self._together(case, field, rules)

        suspects = [slot for slot, entry in field.items() if self._doubtful(entry, outcomes[slot].fault)]
        for slot in suspects:
            self.retire()
            outcomes |= self._together(case, {slot: field[slot]}, rules)
            if fault := outcomes[slot].fault:
                self._convicted.add(_offence(field[slot], fault))
        if suspects:
            self.retire()

        acquitted = [slot for slot in suspects if not outcomes[slot].fault]
        survivors = {slot: entry for slot, entry in field.items() if not outcomes[slot].fault}
        if acquitted and len(survivors) > 1:
            again = self._together(case, survivors, rules)
            if not any(outcome.fault for outcome in again.values()):
                return list((outcomes | again).values())
            self.retire()
            for slot in acquitted:
                outcomes[slot].flags.append("alone")
        return list(outcomes.values())

    def _doubtful(self, entry: Entry, fault: Fault | None) -> bool:
        if fault is None or fault.certain or (entry.known_fault and fault.status == "wrong"):
            return False
        return fault.slot < 0 or _offence(entry, fault) not in self._convicted

    def _together(self, case: Case, entries: dict[int, Entry], rules: Rules) -> dict[int, Outcome]:
        """Run heats, with a new worker after each death, until every entry has an outcome."""
        outcomes: dict[int, Outcome] = {}
        while entries:
            heat = self.heat(entries)
            heat.run(case, rules, self.rng)
            for outcome in heat.outcomes.values():
                if outcome.fault and len(self._guests) == 1:
                    outcome.fault.certain = True
            outcomes |= heat.outcomes
            entries = {} if heat.process.alive else {slot: entries[slot] for slot in heat.standing}
        return outcomes
