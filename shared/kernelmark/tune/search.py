"""Find the fastest of many candidates in few trials: some at random, then those that a surrogate finds promising.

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
    from kernelmark.tune.surrogate import Surrogate

Candidate = TypeVar("Candidate", bound=Mapping[str, Any])

OPENING = 12  # random trials before the first fit
POOL = 20_000  # the most untried candidates that one fit scores
MEMORY = 300  # the most trials that one fit learns from


def search(
    candidates: Iterable[Candidate], measure: Callable[[Candidate], float | None], budget: int = 150, seed: int = 0
) -> Candidate | None:
    """The fastest candidate found in at most `budget` calls of `measure`, or None if all of them failed.

    `measure` returns a candidate's time, in any unit, or None if it failed. No candidate is measured twice.
    """
    if isinstance(candidates, Mapping | str) or not isinstance(candidates, Iterable):
        raise TypeError(f"candidates must be a list of dicts, not {type(candidates).__name__}")
    if not callable(measure):
        raise TypeError(f"measure must be a function of a candidate, not {type(measure).__name__}")
    listed = list(candidates)
    state = Search(listed, budget, seed)
    batch = budget if budget >= len(listed) else 1  # trying everything needs no model
    for _ in range(budget // batch):
        for index in state.ask(batch):
            state.tell(index, measure(listed[index]))
    return None if state.best is None else listed[state.best]


class Search:
    """Chooses which candidates to try: `ask` for indices, then `tell` their times, in any order.

    The caller decides when to stop; a small `budget` only shortens the random opening. Equal dicts are one candidate.
    """

    def __init__(self, candidates: Sequence[Mapping[str, Any]], budget: int = 150, seed: int = 0) -> None:
        _require_whole("budget", budget, least=1)
        _require_whole("seed", seed, least=0)
        for kind in set(map(type, candidates)):
            if not issubclass(kind, Mapping):
                raise TypeError(f"each candidate must be a dict, not {kind.__name__}")
        if not len(candidates):
            raise UsageError("there are no candidates to search")
        self._features = Features(candidates)
        self._originals = self._features.originals()
        self._open = self._originals == np.arange(len(candidates))
        self._times = np.full(len(candidates), np.nan)  # inf for a failure
        self._tried: list[int] = []
        self._random = np.random.default_rng(seed)
        self._shuffled = iter(self._random.permutation(len(candidates)))
        self._opening = min(OPENING, max(3, budget // 4))
        self._model: Surrogate | None = None
        self._settings: Floats | None = None
        self._pool = np.empty(0, np.intp)  # the candidate behind each of the model's points

    @property
    def best(self) -> int | None:
        """The index of the fastest candidate so far."""
        succeeded = (index for index in self._tried if math.isfinite(self._times[index]))
        return min(succeeded, key=self._times.__getitem__, default=None)

    def ask(self, count: int = 1) -> list[int]:
        """`count` indices that were neither asked nor told before, or as many as are left."""
        _require_whole("count", count, least=0)
        times = self._times[self._tried]
        times = times[~np.isnan(times)]
        informed = len(times) >= self._opening and times.min() < times.max()
        chosen = []
        for _ in range(min(count, int(np.count_nonzero(self._open)))):
            index = self._most_promising() if informed else int(next(filter(self._open.__getitem__, self._shuffled)))
            self._close(index, modelled=informed)
            chosen.append(index)
        return chosen

    def tell(self, index: int, time: float | None) -> None:
        """Record any candidate's time, asked for or not. None, NaN and infinity are failures."""
        _require_whole("index", index, least=0)
        if index >= len(self._times):
            raise UsageError(f"index {index} is beyond the {len(self._times)} candidates")
        if isinstance(time, bool | np.bool_) or not isinstance(time, SupportsFloat | None):
            raise TypeError(f"a time must be a number, or None for a failure, not {time!r}")
        index = int(self._originals[index])
        if self._open[index]:
            self._close(index, modelled=False)
        elif not np.isnan(self._times[index]):
            self._model = None  # a corrected time may change which trials are worth learning from
        self._times[index] = time if time is not None and math.isfinite(time) else math.inf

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
            point = int(np.where(self._open[self._pool], promise, -np.inf).argmax())
            self._model.add(point)
        return int(self._pool[point])

    def _refit(self) -> "Surrogate":
        from kernelmark.tune.surrogate import Surrogate, fit, prior

        tried = np.array(self._tried)
        waiting = np.isnan(self._times[tried])
        told, running = tried[~waiting], tried[waiting][-MEMORY:]
        told = told[np.argsort(self._times[told], kind="stable")]
        if len(told) > MEMORY:  # the fastest, and the rest evenly by rank
            rest = np.linspace(MEMORY // 2, len(told) - 1, MEMORY // 2).round().astype(np.intp)
            told = np.concatenate([told[: MEMORY // 2], told[rest]])
        self._pool = np.concatenate([told, running, self._contenders(told)])
        points, groups = self._features.coordinates(self._pool)
        expected = prior(self._features.weights)
        start, steps = (expected, 20) if self._settings is None else (self._settings, 6)
        self._settings = fit(points[: len(told)], groups, self._times[told], expected, start, steps)
        known = len(told) + len(running)
        return Surrogate(points, groups, self._settings, known, room=max(5, known // 6))

    def _contenders(self, ranked: Indices) -> Indices:
        """The untried candidates, shuffled. Of too many: those near the best and a runner-up, and a random half."""
        untried = np.flatnonzero(self._open)
        if len(untried) > POOL:
            parts = [self._random.choice(untried, POOL // 2, replace=False)]
            for centre in (ranked[0], self._random.choice(ranked[1:10])):
                distances = self._features.distances(centre)[untried]
                parts.append(untried[np.argpartition(distances, POOL // 4)[: POOL // 4]])
            untried = np.unique(np.concatenate(parts))
        return self._random.permutation(untried)


def _require_whole(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}")
