"""The tuning of one case: trials, and then a final that picks the winner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import inf
from time import monotonic

from kernelmark.errors import UsageError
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
from kernelmark.tune.search import Search
from kernelmark.tune.space import Space
from kernelmark.tune.trials import final, trial

FINALISTS = 4


def _key(row: Row) -> str:
    return Candidate(row.kernel, row.config).key


def pick_winner(rows: Sequence[Row], default: Candidate) -> Row | None:
    """Among a final's rows, the default wins unless another configuration is clearly faster."""
    right = [row for row in rows if row.status == "ok" and "alone" not in row.flags]
    default_row = next((row for row in right if _key(row) == default.key), None)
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

    def __post_init__(self) -> None:
        stored = [row for row in self.journal.rows if (row.workload, row.case) == self.space.task.key]
        self.trials = {_key(row): row for row in stored}

    def explore(self, budget: int | None, deadline: float) -> None:
        """Try the default, then what the search proposes; or everything, without a budget."""
        legal, default, task = self.space.legal, self.space.default, self.space.task
        total = min(budget or len(legal), len(legal))
        numbers = {candidate.key: number for number, candidate in enumerate(legal)}
        search = Search([candidate.config for candidate in legal], total, 0) if total < len(legal) else None
        untried = (candidate for candidate in legal if candidate.key not in self.trials)
        done, best_ns = 0, inf

        def learn(row: Row) -> None:
            nonlocal done, best_ns
            if row.status == "checked":
                raise UsageError(f"{row.kernel} is only checked on this device, never timed, so it can't be tuned here")
            self.trials[_key(row)] = row
            best_ns = min(best_ns, row.median_ns or inf)
            if _key(row) in numbers:  # the default may lie outside the space
                done += 1
                if search:
                    search.tell(numbers[_key(row)], row.median_ns)

        def batches() -> Iterator[list[Candidate]]:
            if not default.refusal and default.key not in self.trials:
                yield [default]
            while done < total and not self._is_past(deadline):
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
                learn(row)
                self.journal.add([row])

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
            if _key(row) == self.space.default.key:
                flags.append("default")
            if row is winner:
                flags.append("winner")
            flagged.append(replace(row, flags=flags))
        return flagged

    def _hold_finals(self) -> list[Row]:
        """The incumbents meet the best trials. If all of those fail the second check, the next best get their turn."""
        incumbents = self._incumbents()
        taken = {candidate.key for candidate in incumbents}
        timed = [row for key, row in self.trials.items() if row.median_ns and key not in taken]
        waiting = [Candidate(row.kernel, row.config) for row in sorted(timed, key=lambda row: row.median_ns or inf)]
        if not incumbents and not waiting:
            return []

        rows: dict[str, Row] = {}
        while True:
            challengers, waiting = waiting[:FINALISTS], waiting[FINALISTS:]
            hold = partial(final, candidates=[*incumbents, *challengers], task=self.space.task, stamp=self.stamp)
            rows |= {_key(row): row for row in run_once(self.pool, hold)}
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
