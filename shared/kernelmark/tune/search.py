"""Find the fastest of many candidates in few trials: an opening, then those that a surrogate finds promising.

The opening is random, or else the winners of related sweeps, whose opinions the surrogate weighs too.
The surrogate sees a bounded number of trials and of candidates, so a trial's cost levels off as either grows.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeVar

import numpy as np

from kernelmark.errors import UsageError
from kernelmark.tune.features import Features, Floats, Indices

if TYPE_CHECKING:
    from kernelmark.tune.related import Related
    from kernelmark.tune.surrogate import Surrogate

Candidate = TypeVar("Candidate", bound=Mapping[str, Any])
Trials = Iterable[tuple[Mapping[str, Any], float | None]]  # an earlier sweep: candidates, each with its time

OPENING = 12  # random trials before the first fit
POOL = 20_000  # the most untried candidates that one fit scores
LEADERS = 8  # the most winners of related sweeps that open a search
GUIDED = 30  # until this many trials, every other one is a candidate that a related sweep has timed

# A search has settled once so many trials in a row have failed to gain 1%. Rugged spaces hide their best for long.
PATIENCE, SHORT_PATIENCE = 100, 25


def search(
    candidates: Iterable[Candidate],
    measure: Callable[[Candidate], float | None],
    budget: int = 150,
    seed: int = 0,
    related: Iterable[Trials] = (),
) -> Candidate | None:
    """The fastest candidate found in at most `budget` calls of `measure`, or None if all of them failed.

    `measure` returns a candidate's time, in any unit, or None if it failed. No candidate is measured twice.
    `related` holds earlier sweeps, as of other shapes or devices, the most alike first: lists of (candidate, time).
    """
    if isinstance(candidates, Mapping | str) or not isinstance(candidates, Iterable):
        raise TypeError(f"candidates must be a list of dicts, not {type(candidates).__name__}")
    if not callable(measure):
        raise TypeError(f"measure must be a function of a candidate, not {type(measure).__name__}")
    listed = list(candidates)
    state = Search(listed, budget, seed, related)
    batch = budget if budget >= len(listed) else 1  # trying everything needs no model
    for _ in range(budget // batch):
        for index in state.ask(batch):
            state.tell(index, measure(listed[index]))
    return None if state.best is None else listed[state.best]


class Search:
    """Chooses which candidates to try: `ask` for indices, then `tell` their times, in any order.

    The caller decides when to stop; a small `budget` only shortens the random opening. Equal dicts are one candidate.
    """

    def __init__(
        self, candidates: Sequence[Mapping[str, Any]], budget: int = 150, seed: int = 0, related: Iterable[Trials] = ()
    ) -> None:
        _require_whole("budget", budget, least=1)
        _require_whole("seed", seed, least=0)
        for kind in set(map(type, candidates)):
            if not issubclass(kind, Mapping):
                raise TypeError(f"each candidate must be a dict, not {kind.__name__}")
        if not len(candidates):
            raise UsageError("there are no candidates to search")
        sweeps = _informative(related)

        # A related sweep's candidates follow ours. Those that equal none of ours inform the model, and are never open.
        self._features = Features([*candidates, *(candidate for tried, _ in sweeps for candidate in tried)])
        self._originals = self._features.originals()
        self._open = self._originals == np.arange(len(self._features))
        self._open[len(candidates) :] = False
        has_choice = np.count_nonzero(self._open) > 1
        self._related = self._learn_from(sweeps, first=len(candidates)) if sweeps and has_choice else None
        self._leaders = self._winners_of_related()[: min(LEADERS, max(1, budget // 2))]

        self._times = np.full(len(candidates), np.nan)  # inf for a failure
        self._tried: list[int] = []
        self._random = np.random.default_rng(seed)
        self._shuffled = iter(self._random.permutation(len(candidates)))
        self._opening = min(OPENING, max(3, budget // 4))
        if self._related:
            self._opening = min(self._opening, len(self._leaders) + 2)
        self._model: Surrogate | None = None
        self._settings: Floats | None = None
        self._pool = np.empty(0, np.intp)  # the candidate behind each of the model's points

    @property
    def best(self) -> int | None:
        """The index of the fastest candidate so far."""
        succeeded = (index for index in self._tried if math.isfinite(self._times[index]))
        return min(succeeded, key=self._times.__getitem__, default=None)

    @property
    def settled(self) -> bool:
        """Whether more trials are unlikely to pay. This takes the times to be positive."""
        times = self._times[self._tried]
        times = times[~np.isnan(times)]
        if self.best is None:
            return False
        record, since_gain = math.inf, 0
        for time in times:
            since_gain += 1
            if time < 0.99 * record:
                record, since_gain = time, 0

        best = times.min()
        flat = np.median(times) <= 1.03 * best
        related_were_right = any(self._times[leader] <= 1.1 * best for leader in self._leaders)
        return since_gain >= (SHORT_PATIENCE if flat or related_were_right else PATIENCE)

    def ask(self, count: int = 1) -> list[int]:
        """`count` indices that were neither asked nor told before, or as many as are left."""
        _require_whole("count", count, least=0)
        times = self._times[self._tried]
        times = times[~np.isnan(times)]
        informed = len(times) >= self._opening and times.min() < times.max()
        chosen = []
        for _ in range(min(count, int(np.count_nonzero(self._open)))):
            leader = next(filter(self._open.__getitem__, self._leaders), None)
            modelled = informed and leader is None
            if modelled:
                index = self._most_promising()
            elif leader is not None:
                index = leader
            else:
                index = int(next(filter(self._open.__getitem__, self._shuffled)))
            self._close(index, modelled)
            chosen.append(index)
        return chosen

    def tell(self, index: int, time: float | None) -> None:
        """Record any candidate's time, asked for or not. None, NaN and infinity are failures."""
        _require_whole("index", index, least=0)
        if index >= len(self._times):
            raise UsageError(f"index {index} is beyond the {len(self._times)} candidates")
        taken = _as_float(time)
        index = int(self._originals[index])
        if self._open[index]:
            self._close(index, modelled=False)
        elif not np.isnan(self._times[index]):
            self._model = None  # a corrected time may change which trials are worth learning from
        self._times[index] = taken

    def _learn_from(self, sweeps: Sequence[tuple[Sequence[Any], Floats]], first: int) -> "Related":
        from kernelmark.tune.related import Related
        from kernelmark.tune.surrogate import BLAS

        ends = np.cumsum([len(times) for _, times in sweeps])
        indices = np.split(self._originals[first:], ends[:-1])
        with BLAS.limit(limits=1):
            return Related(self._features, [(own, times) for own, (_, times) in zip(indices, sweeps, strict=True)])

    def _winners_of_related(self) -> list[int]:
        """From each related sweep, the fastest of our candidates that no sweep before it has named."""
        winners: list[int] = []
        for ranking in self._related.rankings if self._related else []:
            ours = [int(index) for index in ranking if self._open[index] and index not in winners]
            winners += ours[:1]
        return winners

    def _close(self, index: int, modelled: bool) -> None:
        self._open[index] = False
        self._tried.append(index)
        if not modelled:
            self._model = None

    def _most_promising(self) -> int:
        from kernelmark.tune.surrogate import BLAS  # SciPy is slow to import, and a short search never needs it

        # Idle BLAS threads would spin while the next candidate is being timed.
        with BLAS.limit(limits=1):
            if self._model is None or self._model.full:
                self._model = self._refit()
            promise = self._model.promise(self._times[self._pool[self._model.tried]])
            allowed = self._open[self._pool]
            if self._related and len(self._tried) < GUIDED and len(self._tried) % 2 == 0:
                proven = allowed & np.isin(self._pool, np.concatenate(self._related.rankings))
                allowed = proven if proven.any() else allowed
            point = int(np.where(allowed, promise, -np.inf).argmax())
            self._model.add(point)
        return int(self._pool[point])

    def _refit(self) -> "Surrogate":
        from kernelmark.tune.surrogate import MEMORY, Surrogate, fit, prior, worth_learning

        tried = np.array(self._tried)
        waiting = np.isnan(self._times[tried])
        told, running = tried[~waiting], tried[waiting][-MEMORY:]
        told = told[worth_learning(self._times[told])]
        self._pool = np.concatenate([told, running, self._contenders(told)])
        points, groups = self._features.coordinates(self._pool)
        expected = self._related.prior if self._related else prior(self._features.weights)
        start, steps = (expected, 20) if self._settings is None else (self._settings, 6)
        self._settings = fit(points[: len(told)], groups, self._times[told], expected, start, steps)
        known = len(told) + len(running)
        opinions = self._related.opinions(self._pool) if self._related else None
        return Surrogate(points, groups, self._settings, known, room=max(5, known // 6), opinions=opinions)

    def _contenders(self, ranked: Indices) -> Indices:
        """The untried candidates, shuffled. Of too many: those near the best and a runner-up, and a random half."""
        untried = np.flatnonzero(self._open)
        if len(untried) > POOL:
            parts = [self._random.choice(untried, POOL // 2, replace=False)]
            for centre in (ranked[0], self._random.choice(ranked[1:10])):
                distances = self._features.distances(centre)[untried]
                parts.append(untried[np.argpartition(distances, POOL // 4)[: POOL // 4]])
            if self._related:
                parts += [ranking[self._open[ranking]] for ranking in self._related.rankings]
            untried = np.unique(np.concatenate(parts))
        return self._random.permutation(untried)


def _informative(related: Iterable[Trials]) -> list[tuple[list[Mapping[str, Any]], Floats]]:
    """Each sweep's candidates and times. A sweep whose results are all equal ranks nothing, and is left out."""
    usage = "related must be a list of sweeps, each a list of (candidate, time) pairs"
    if isinstance(related, Mapping | str) or not isinstance(related, Iterable):
        raise TypeError(f"{usage}, not {type(related).__name__}")
    sweeps: list[tuple[list[Mapping[str, Any]], Floats]] = []
    for sweep in related:
        if not isinstance(sweep, Iterable):
            raise TypeError(f"{usage}; found {sweep!r} as a sweep")
        pairs = list(sweep)
        for pair in pairs:
            if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], Mapping)):
                raise TypeError(f"{usage}; found {pair!r} as a pair")
        times = np.array([_as_float(time) for _, time in pairs])
        if len(set(times)) > 1:
            sweeps.append(([candidate for candidate, _ in pairs], times))
    return sweeps


def _as_float(time: Any) -> float:
    """Infinity for a failure."""
    if isinstance(time, bool | np.bool_) or not isinstance(time, SupportsFloat | None):
        raise TypeError(f"a time must be a number, or None for a failure, not {time!r}")
    return float(time) if time is not None and math.isfinite(time) else math.inf


def _require_whole(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}")
