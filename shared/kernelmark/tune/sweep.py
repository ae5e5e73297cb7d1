"""The tuning of one case: trials, and then a final that picks the winner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import inf
from time import monotonic

from kernelmark.errors import UsageError
from kernelmark.registry import Config
from kernelmark.results.row import Row
from kernelmark.results.store import Journal
from kernelmark.results.text import kernel_label
from kernelmark.run.control.candidates import saved_winner
from kernelmark.run.control.pool import Pool, agree, run_once
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.plan.kernels import chosen_kernels
from kernelmark.run.plan.run_plan import RunPlan
from kernelmark.run.record.listener import Listener
from kernelmark.run.record.rows import Stamp
from kernelmark.tune.memory import Memory
from kernelmark.tune.search import SHORT_PATIENCE, Search
from kernelmark.tune.space import Space
from kernelmark.tune.trials import final, key_of, trial

FINALISTS = 4
RUNNERS_UP = 12
MOST_TRIALS = 150  # without a budget


@dataclass(frozen=True)
class Effort:
    """How long to search each case. With neither, the search stops once more trials are unlikely to pay."""

    budget: int | None = None
    exhaustive: bool = False

    def __post_init__(self) -> None:
        if self.exhaustive and self.budget is not None:
            raise UsageError("give either --budget or --exhaustive")
        if self.budget is not None and not (type(self.budget) is int and self.budget > 0):
            raise UsageError(f"--budget must be a whole number above 0, not {self.budget!r}")

    @property
    def stops_early(self) -> bool:
        return self.budget is None and not self.exhaustive

    def most_trials(self, legal: int) -> int:
        return legal if self.exhaustive else min(self.budget or MOST_TRIALS, legal)


def _believed_ns(row: Row) -> float | None:
    """A trial's time, unless it is impossible. Such a time must not steer the search, or take a finalist's place."""
    return None if "above-peak" in row.flags else row.median_ns


def pick_winner(rows: Sequence[Row], default: Candidate) -> Row | None:
    """Among a final's rows, the default wins unless another configuration is clearly faster."""
    right = [row for row in rows if row.status == "ok" and not {"alone", "above-peak"} & {*row.flags}]
    default_row = next((row for row in right if key_of(row) == default.key), None)
    contenders = [row for row in right if row.verdict == "faster"] if default_row else right
    return max(contenders, key=lambda row: row.speedup or 1, default=default_row)


@dataclass
class Sweep:
    plan: RunPlan
    pool: Pool
    space: Space
    journal: Journal
    stamp: Stamp
    listener: Listener
    memory: Memory

    def __post_init__(self) -> None:
        stored = [row for row in self.journal.rows if (row.workload, row.case) == self.space.task.key]
        self.trials = {key_of(row): row for row in stored if row.stage == "trial"}

    def run(self, effort: Effort, share_s: float) -> None:
        """Store the trials and the final. The search takes at most `share_s` seconds."""
        if self.space.legal:
            self.explore(effort, monotonic() + share_s)
            self.journal.add(self.decide())
        else:  # one row says why there was nothing to try
            hold = partial(final, candidates=[self.space.default], task=self.space.task, stamp=self.stamp)
            self.journal.add(run_once(self.pool, hold))

    def explore(self, effort: Effort, deadline: float) -> None:
        """Try the default, and then what the search proposes, or else everything."""
        legal, default, task = self.space.legal, self.space.default, self.space.task
        total = effort.most_trials(len(legal))
        numbers = {candidate.key: number for number, candidate in enumerate(legal)}
        may_leave_some = total < len(legal) or (effort.stops_early and total > SHORT_PATIENCE)
        search = self._search(total) if may_leave_some else None
        untried = (candidate for candidate in legal if candidate.key not in self.trials)
        done, best_ns = 0, inf

        def learn(row: Row) -> None:
            nonlocal done, best_ns
            if row.status == "checked":
                raise UsageError(f"{row.kernel} is only checked on this device, never timed, so it can't be tuned here")
            self.trials[key_of(row)] = row
            best_ns = min(best_ns, _believed_ns(row) or inf)
            if key_of(row) in numbers:  # the default may lie outside the space
                done += 1
                if search:
                    search.tell(numbers[key_of(row)], _believed_ns(row))

        def batches() -> Iterator[list[Candidate]]:
            if not default.refusal and default.key not in self.trials:
                yield [default]
            while done < total and not self._is_past(deadline):
                if search and effort.stops_early and search.settled:
                    self.listener.note(f"{task.case.name}: stopped after {done} trials; more are unlikely to pay.")
                    return
                count = min(self.pool.width, total - done)
                batch = [legal[number] for number in search.ask(count)] if search else list(islice(untried, count))
                if not batch:  # the search counts 1, 1.0 and True as one value
                    return
                yield batch

        for row in list(self.trials.values()):
            learn(row)
        for batch in batches():
            self.listener.progress(done, total, f"{' '.join(task.key)} {kernel_label('', batch[0].config)}")
            for row in self.pool.map(partial(trial, task=task, stamp=self.stamp, best_ns=best_ns), batch):
                if row.failed and key_of(row) == default.key:  # it won't reach the final, where defaults are flagged
                    row = replace(row, flags=[*row.flags, "default"])
                learn(row)
                self.journal.add([row])

    def _search(self, budget: int) -> Search:
        device = self.plan.info.device
        related = self.memory.related(self.space.task.case, self.journal.rows) if device.leader else []
        if device.hosts > 1:  # only the leader has the stored rows, and all must try the same configurations
            related = agree(self.pool, related)
        return Search([candidate.config for candidate in self.space.legal], budget, related=related)

    def _is_past(self, deadline: float) -> bool:
        late = monotonic() > deadline
        return agree(self.pool, late) if self.plan.info.device.hosts > 1 else late

    def decide(self) -> list[Row]:
        """The final's rows, with the default and the winner flagged."""
        rows = self._hold_finals()
        winner = pick_winner(rows, self.space.default)
        flagged = []
        for row in rows:
            flags = list(row.flags)
            if key_of(row) == self.space.default.key:
                flags.append("default")
            if row is winner:
                flags.append("winner")
            flagged.append(replace(row, flags=flags))
        return flagged

    def runners_up(self, finals: Sequence[Row]) -> list[Config]:
        """The fastest trials that clearly beat the default's, but for the winner and any that failed the final."""
        default = self.trials.get(self.space.default.key)
        limit = 0.9 * ((default and default.median_ns) or inf)
        left_out = {key_of(row) for row in finals if "winner" in row.flags or row.status != "ok"}
        faster = [row for key, row in self.trials.items() if (_believed_ns(row) or inf) < limit and key not in left_out]
        return [row.config for row in sorted(faster, key=lambda row: row.median_ns or inf)[:RUNNERS_UP]]

    def _hold_finals(self) -> list[Row]:
        """The incumbents meet the best trials. If all of those fail the second check, the next best get their turn."""
        incumbents = self._incumbents()
        taken = {candidate.key for candidate in incumbents}
        timed = [row for key, row in self.trials.items() if _believed_ns(row) and key not in taken]
        waiting = [Candidate(row.kernel, row.config) for row in sorted(timed, key=lambda row: row.median_ns or inf)]
        if not incumbents and not waiting:
            return []

        rows: dict[str, Row] = {}
        while True:
            challengers, waiting = waiting[:FINALISTS], waiting[FINALISTS:]
            hold = partial(final, candidates=[*incumbents, *challengers], task=self.space.task, stamp=self.stamp)
            rows |= {key_of(row): row for row in run_once(self.pool, hold)}
            one_passed = any(rows[challenger.key].status == "ok" for challenger in challengers)
            if one_passed or not waiting:
                return list(rows.values())

    def _incumbents(self) -> list[Candidate]:
        """The default and any earlier winner, unless they are illegal or failed their trial."""
        case, default = self.space.task.case, self.space.default
        (kernel,) = chosen_kernels(self.plan.request, self.plan.info.kernels, case.workload)
        saved = run_once(self.pool, lambda own: saved_winner(own.worker, own.winners, case, kernel, keep_stale=True))
        found = {}
        for candidate in filter(None, [default, saved]):
            failed = candidate.key in self.trials and self.trials[candidate.key].status != "ok"
            if not candidate.refusal and not failed:
                found[candidate.key] = replace(candidate, origin=None, note=None)
        return list(found.values())
