"""`kernelmark ab`: the same kernels in two interpreters, interleaved, and replicated over fresh pairs of processes.

A process has a bias of its own that no number of samples removes, so each pair gives one ratio, and the interval is
over pairs.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from math import ceil, log
from random import Random
from statistics import median
from time import monotonic

from kernelmark.errors import UsageError
from kernelmark.measure.sampling import ALLOCATIONS, Series, take_rounds, warm_up
from kernelmark.measure.statistics import THRESHOLD, Interval, mean_interval, paired_speedup, verdict
from kernelmark.results.row import Row
from kernelmark.run.cases import Task
from kernelmark.run.entries import entries_for
from kernelmark.run.heat import Entry, Heat, Outcome, Rules
from kernelmark.run.request import Interpreter, Request
from kernelmark.run.rows import Stamp, anonymous, make_row, with_speedup
from kernelmark.run.session import Listener, recording, resolve
from kernelmark.run.site import Local
from kernelmark.run.station import Station

LOOKS = (5, 7, 10, 14, 20)  # the numbers of pairs at which a case may stop
LOOK_ALPHA = 0.005  # so that all the looks together stay well within 5%
_PATIENCE_S = 300  # after which a case stops at its next look
_TURN_S, _SAMPLING_S = 0.004, 0.12  # for each kernel and side


@dataclass
class Side:
    name: str
    station: Station
    entries: list[Entry]
    outcomes: list[list[Outcome]]  # by pair, then by entry

    def add(self, outcomes: list[Outcome]) -> None:
        self.outcomes.append(outcomes)
        self.entries = [replace(e, refusal=o.fault) for e, o in zip(self.entries, outcomes, strict=True)]


@contextmanager
def _turn(heat: Heat) -> Iterator[None]:
    heat.process.pause(False)
    with heat.catching():
        yield
    heat.process.pause(True)


def _sample(heats: Sequence[Heat], rng: Random) -> None:
    """Short turns in random order, while the other side is stopped. Ends at the first fault."""
    fields: dict[Heat, dict[int, Series]] = {}

    def order() -> list[Heat]:
        sound = all(list(field) == heat.timed for heat, field in fields.items())
        return rng.sample(list(fields), len(fields)) if sound else []

    for heat in rng.sample(heats, len(heats)):
        with _turn(heat):
            if heat.timed:
                fields[heat] = {slot: warm_up(heat, slot) for slot in heat.timed}
    cost = max((series.cost_s for field in fields.values() for series in field.values()), default=1.0)
    rounds = ceil(_TURN_S / cost)
    for allocation in range(ALLOCATIONS):
        for turn in range(ceil(_SAMPLING_S / ALLOCATIONS / (rounds * cost))):
            for heat in order():
                with _turn(heat):
                    if allocation and not turn:
                        heat.reallocate()
                    elif cost < _SAMPLING_S:  # its threads were asleep, and the caches are the other side's
                        heat.take([(slot, series.calls) for slot, series in fields[heat].items()])
                    take_rounds(heat, fields[heat], rounds, rng)
    for heat in order():
        with _turn(heat):
            heat.record(fields[heat])


def _side_by_side(sides: Sequence[Side], task: Task, rng: Random) -> bool:
    """One pair of live processes. False, with nothing recorded, after a fault that sharing may have caused."""
    with ThreadPoolExecutor(2) as pool:  # a framework takes seconds to load
        list(pool.map(lambda side: side.station.process, rng.sample(sides, 2)))
    heats = [side.station.heat({n: e for n, e in enumerate(side.entries) if not e.refusal}) for side in sides]
    for heat in rng.sample(heats, 2):
        with _turn(heat):
            heat.check(task.case, timed=True)
    _sample([heat for heat in heats if heat.process.alive], rng)
    for heat in heats:
        with _turn(heat):
            heat.recheck()
    for side in sides:
        side.station.close()
    if any(o.fault and not o.fault.certain for heat in heats for o in heat.outcomes.values()):
        return False
    for side, heat in zip(sides, heats, strict=True):
        side.add([heat.outcomes.get(slot) or Outcome(entry.refusal) for slot, entry in enumerate(side.entries)])
    return True


def _in_turns(sides: Sequence[Side], task: Task, rules: Rules, rng: Random) -> bool:
    """One pair of processes, one after the other. Returns whether a kernel failed."""
    refused = sum(bool(entry.refusal) for side in sides for entry in side.entries)
    for side in rng.sample(sides, 2):
        side.add(side.station.measure(task.case, side.entries, rules))
        side.station.close()
    return refused < sum(bool(entry.refusal) for side in sides for entry in side.entries)


def _speedups(before: Side, after: Side) -> dict[int, Interval]:
    """By the `after` side's slot, for each entry that both sides have timed."""
    found = {}
    slots = list(range(len(before.entries)))
    for slot, entry in enumerate(after.entries):
        partner = next((other for other in slots if before.entries[other].kernel == entry.kernel), None)
        if partner is None:
            continue
        slots.remove(partner)
        series = [(b[partner].series, a[slot].series) for b, a in zip(before.outcomes, after.outcomes, strict=True)]
        pairs = [(b.ns, a.ns) for b, a in series if b and a]
        if len(pairs) == len(series):
            ratios = [paired_speedup(b, a).estimate if len(b) == len(a) else median(b) / median(a) for b, a in pairs]
            found[slot] = mean_interval([log(ratio) for ratio in ratios], LOOK_ALPHA).exp()
    return found


def _case(stations: Sequence[Station], task: Task, stamp: Stamp, threshold: float) -> list[Row]:
    request, device = stations[0].request, stations[0].catalogue.device
    timed, shared, start, rng = task.timed and device.timed, device.shareable, monotonic(), Random()
    sides = []
    for name, station in zip(("before", "after"), stations, strict=True):
        sides.append(Side(name, station, entries_for(station, task), []))
        if not shared:
            station.close()
    looks = LOOKS if request.processes == 1 else (request.processes,)
    for pairs in range(1, looks[-1] + 1):
        if not (timed and shared and _side_by_side(sides, task, rng)):
            for station in stations:
                station.close()
            # If no kernel fails on its own, it was the sharing that failed, as when both sides don't fit in memory.
            shared &= _in_turns(sides, task, Rules() if timed else Rules(sampler=None), rng)
        speedups = _speedups(*sides)
        decided = all(verdict(speedup, threshold) != "inconclusive" for speedup in speedups.values())
        if not speedups or (pairs in looks and (decided or monotonic() - start > _PATIENCE_S)):
            break

    rows = []
    for side in sides:
        variables = {name: anonymous(value) for name, value in side.station.interpreter.environment.items()}
        for slot, entry in enumerate(side.entries):
            row = make_row(side.station, stamp, task, entry, [outcomes[slot] for outcomes in side.outcomes])
            row = replace(row, stage=side.name, details=row.details | {"ab_environment": variables})
            paired = side.name == "after" and slot in speedups
            rows.append(with_speedup(row, "before", speedups[slot], threshold) if paired else row)
    return rows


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
    with closing(Local(request, before)) as site, closing(Station(request, after)) as other:
        programme = resolve(request, site, listener)
        first = programme.catalogue
        if first.device.hosts > 1:
            raise UsageError("ab can't span several hosts; use `run --processes 5` on each build, and `compare`")
        if not first.device.shareable:
            site.close()
        second = other.catalogue
        if not first.device.shareable:
            other.close()
        sides = [f"{c.device.name} ({c.device.kind}, {c.timer} timer, {c.cache} cache)" for c in (first, second)]
        if sides[0] != sides[1]:
            raise UsageError(f"the sides can't be compared: {sides[0]} before, {sides[1]} after")
        for name in request.kernels:
            if name not in {kernel.name for kernel in second.kernels}:
                raise UsageError(f"the kernel {name} exists before, but not after")
        kind = ["ab", vars(before), vars(after), second.device.versions, threshold]
        with recording(programme, listener, kind) as (journal, stamp):
            finished = {(row.workload, row.case) for row in journal.rows}
            for done, task in enumerate(programme.tasks):
                if task.key not in finished:
                    listener.progress(done, len(programme.tasks), " ".join(task.key))
                    journal.add(_case([site.station, other], task, stamp, threshold))
    return journal.rows
