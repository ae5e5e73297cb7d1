"""The sampler for `ab`: two workers take short turns in random order, while the other one is stopped."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from random import Random

from kernelmark.measure.sampling import ALLOCATIONS, BUDGET_S, Series, recover, take_rounds, warm_up
from kernelmark.run.control.group import Group
from kernelmark.run.protocol import Slot

_TURN_S = 0.004  # for each kernel
_SHORTEST_SAMPLING_S = 0.12  # for each kernel and side
_SAMPLING_SHARE = 0.2  # of the time that a worker took to prepare the case and to check its kernels


def sampling_time(preparation_s: float, kernels: int) -> float:
    """Seconds for each kernel and side. The more a further pair of processes would cost, the more this one samples."""
    return min(max(_SAMPLING_SHARE * preparation_s / kernels, _SHORTEST_SAMPLING_S), BUDGET_S)


@contextmanager
def _all_paused(groups: Sequence[Group]) -> Iterator[None]:
    for group in groups:
        group.connection.pause()
    try:
        yield
    finally:
        for group in groups:
            group.connection.resume()


def _one_turn_each(groups: Sequence[Group], rng: Random) -> Iterator[Group]:
    """Each paused group, in random order. Its worker runs only until the next one is asked for."""
    for group in rng.sample(groups, len(groups)):
        group.connection.resume()
        yield group
        group.connection.pause()


def taking_turns(groups: Sequence[Group], rng: Random) -> list[dict[Slot, Series]]:
    sampling_s = min(sampling_time(group.seconds_on_case(), len(group.kernels)) for group in groups)
    samples: dict[Group, dict[Slot, Series]] = {}
    with _all_paused(groups):
        for group in _one_turn_each(groups, rng):
            samples[group] = {slot: warm_up(group, slot) for slot in group.kernels}

        slowest_s = max(series.cost_s for own in samples.values() for series in own.values())
        rounds = ceil(_TURN_S / slowest_s)
        turns = ceil(sampling_s / ALLOCATIONS / (rounds * slowest_s))
        for allocation in range(ALLOCATIONS):
            for turn in range(turns):
                for group in _one_turn_each(groups, rng):
                    if allocation > 0 and turn == 0:
                        start = group.clock()
                        group.reallocate()
                        recover(group, samples[group], group.clock() - start, rng)
                    elif slowest_s < _SHORTEST_SAMPLING_S:  # its threads slept, and the caches are the other side's
                        take_rounds(group, samples[group], 1, rng, keep=False)
                    take_rounds(group, samples[group], rounds, rng)
    return [samples[group] for group in groups]
