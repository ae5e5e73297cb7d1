"""`kernelmark tune`: search a kernel's legal configurations, then verify a winner against the default."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import inf
from time import monotonic

from kernelmark.errors import UsageError
from kernelmark.results import tuned
from kernelmark.results.row import Row
from kernelmark.results.store import Journal
from kernelmark.results.text import kernel_label
from kernelmark.run.entries import saved_winner
from kernelmark.run.heat import Entry
from kernelmark.run.protocol import Fault
from kernelmark.run.request import Request
from kernelmark.run.rows import Stamp
from kernelmark.run.session import Listener, Programme, open_site, recording
from kernelmark.run.site import call
from kernelmark.tune.search import Search
from kernelmark.tune.space import Space, resolve_kernel, space_of
from kernelmark.tune.trials import final, trial

BUDGET = 150
FINALISTS = 4


def _key(row: Row) -> str:
    return Entry(row.kernel, row.config).key


@dataclass
class Sweep:
    """The tuning of one case."""

    programme: Programme
    space: Space
    journal: Journal
    stamp: Stamp
    listener: Listener

    def __post_init__(self) -> None:
        own = (row for row in self.journal.rows if (row.workload, row.case) == self.space.task.key)
        self.trials = {_key(row): row for row in own}

    def explore(self, budget: int | None, deadline: float) -> None:
        """Try the default, then what the search proposes; or everything, without a budget."""
        site, legal, default = self.programme.site, self.space.legal, self.space.default
        total = min(budget or len(legal), len(legal))
        index = {entry.key: number for number, entry in enumerate(legal)}
        search = Search([entry.config for entry in legal], total, 0) if total < len(legal) else None
        untried = (entry for entry in legal if entry.key not in self.trials)
        done, best_ns = 0, inf

        def learn(row: Row) -> None:
            nonlocal done, best_ns
            if row.status == "checked":
                raise UsageError(f"{row.kernel} is only checked on this device, never timed, so it can't be tuned here")
            self.trials[_key(row)], best_ns = row, min(best_ns, row.median_ns or inf)
            done += _key(row) in index
            if search and _key(row) in index:
                search.tell(index[_key(row)], row.median_ns)

        def batches() -> Iterator[list[Entry]]:
            if not default.refusal and default.key not in self.trials:
                yield [default]
            while done < total and not self._past(deadline):
                count = min(site.width, total - done)
                batch = [legal[number] for number in search.ask(count)] if search else list(islice(untried, count))
                if not batch:  # the search counts 1, 1.0 and True as one value
                    return
                yield batch

        for row in list(self.trials.values()):
            learn(row)
        for batch in batches():
            self.listener.progress(done, total, f"{' '.join(self.space.task.key)} {kernel_label('', batch[0].config)}")
            for row in site.map(partial(trial, task=self.space.task, stamp=self.stamp, best_ns=best_ns), batch):
                learn(row)
                self.journal.add([row])

    def _past(self, deadline: float) -> bool:
        late = monotonic() > deadline
        return call(self.programme.site, lambda s: s.agree(late)) if self.programme.catalogue.device.hosts > 1 else late

    def decide(self) -> list[Row]:
        """The final's rows. The default wins unless another configuration is clearly faster."""
        site, task, default = self.programme.site, self.space.task, self.space.default
        saved = call(site, lambda station: saved_winner(station, task.case, default.kernel))
        ranked = sorted((row for row in self.trials.values() if row.median_ns), key=lambda row: row.median_ns or inf)
        holders = {e.key: replace(e, origin=None) for e in [default, *saved] if self._may_stand(e)}
        challengers = (Entry(row.kernel, row.config) for row in ranked if _key(row) not in holders)
        rows: dict[str, Row] = {}
        while (field := list(islice(challengers, FINALISTS))) or (holders and not rows):
            (found,) = site.map(partial(final, task=task, stamp=self.stamp), [[*holders.values(), *field]])
            rows |= {_key(row): row for row in found}
            if any(rows[entry.key].status == "ok" for entry in field):
                break  # otherwise all failed the second check, and the next best get their turn
        right = [row for row in rows.values() if row.status == "ok" and "alone" not in row.flags]
        holder = next((row for row in right if _key(row) == default.key), None)
        contenders = [row for row in right if row.verdict == "faster"] if holder else right
        winner = max(contenders, key=lambda row: row.speedup or 1, default=holder)
        return [
            replace(row, flags=row.flags + ["default"] * (key == default.key) + ["winner"] * (row is winner))
            for key, row in rows.items()
        ]

    def _may_stand(self, entry: Entry) -> bool:
        return not entry.refusal and (entry.key not in self.trials or self.trials[entry.key].status == "ok")


def tune(
    request: Request, budget: int | None = BUDGET, time_limit: float | None = None, listener: Listener | None = None
) -> list[Row]:
    """Every trial and finalist as a row. Each case's winner has the flag `winner`, and is saved for later runs.

    `budget` is the trials for each case, or None to try all. The search stops at `time_limit` seconds.
    """
    listener, deadline = listener or Listener(), monotonic() + (time_limit or inf)
    for name, value in (("budget", budget), ("time-limit", time_limit)):
        if value is not None and not value > 0:
            raise UsageError(f"--{name} must be above 0, not {value}")
    with closing(open_site(request, listener)) as site:
        programme = resolve_kernel(request, site, listener)
        catalogue, device = programme.catalogue, programme.catalogue.device
        if not device.timed:
            raise UsageError(f"kernels are only checked on {device.name}; --device cpu times and tunes them there")
        site.keep_to(device.name)
        with recording(programme, listener, ["tune", budget, device.name]) as (journal, stamp):
            decided = {(row.workload, row.case) for row in journal.rows if row.stage == "final"}
            waiting = [task for task in programme.tasks if task.key not in decided]
            for place, task in enumerate(waiting):
                (space,) = site.map(partial(space_of, request=programme.request), [task])
                if reason := catalogue.too_large(task.case):
                    space = replace(space, entries=[], default=replace(space.default, refusal=Fault("oom", reason)))
                if not space.legal and space.default.refusal:  # one row says why there was nothing to try
                    journal.add(next(site.map(partial(final, task=task, stamp=stamp), [[space.default]])))
                    continue
                if not space.legal:
                    raise UsageError(f"no configuration is legal for {task.case.name}; --dry-run says why")
                sweep = Sweep(programme, space, journal, stamp, listener)
                sweep.explore(budget, monotonic() + (deadline - monotonic()) / (len(waiting) - place))
                rows = sweep.decide()
                for row in rows:
                    if "winner" in row.flags and device.leader:
                        path = tuned.save(row.backend, row.device, row.kernel, task.case, row.config)
                        listener.note(f"Saved {kernel_label(row.kernel, row.config)} for later runs: {path}")
                journal.add(rows)
    return journal.rows
