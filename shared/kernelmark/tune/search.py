"""Find the fastest of many candidates in few trials."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

Candidate = TypeVar("Candidate", bound=Mapping[str, Any])


class Search:
    """Chooses which candidates to try: `ask` for indices, then `tell` their times."""

    def __init__(self, candidates: Sequence[Mapping[str, Any]], budget: int = 150, seed: int = 0) -> None:
        if not len(candidates):
            raise ValueError("there are no candidates to search")
        if not isinstance(budget, Integral) or budget < 1:
            raise ValueError(f"budget must be a whole number of at least 1, not {budget!r}")
        self._order = np.random.default_rng(seed).permutation(len(candidates))
        self._open = np.ones(len(candidates), bool)

    def ask(self, count: int = 1) -> list[int]:
        """Up to `count` indices that were neither asked nor told before."""
        chosen = self._order[self._open[self._order]][:count]
        self._open[chosen] = False
        return chosen.tolist()

    def tell(self, index: int, time: float | None) -> None:
        """Record a candidate's time, or None if it failed."""
        if time is not None and not isinstance(time, Real):
            raise TypeError(f"a time must be a number or None, not {time!r}")
        self._open[index] = False


def search(
    candidates: Sequence[Candidate], measure: Callable[[Candidate], float | None], budget: int = 150, seed: int = 0
) -> Candidate | None:
    """The fastest candidate found in at most `budget` calls of `measure`, or None if all of them failed."""
    state = Search(candidates, budget, seed)
    best, least = None, math.inf
    for index in state.ask(budget):
        time = measure(candidates[index])
        state.tell(index, time)
        if time is not None and time < least:
            best, least = candidates[index], time
    return best
