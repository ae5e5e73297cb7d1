"""The sampler for `ab`: two workers take short turns in random order, while the other one is stopped."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from random import Random

from kernelmark.measure.sampling import ALLOCATIONS, Series, recover, take_rounds, warm_up
from kernelmark.run.control.group import Group
from kernelmark.run.protocol import Slot

_TURN_S = 0.004  # for each kernel
_SAMPLING_S = 0.12  # for each kernel and side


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
    samples: dict[Group, dict[Slot, Series]] = {}
    with _all_paused(groups):
        for group in _one_turn_each(groups, rng):
            samples[group] = {slot: warm_up(group, slot) for slot in group.kernels}

        slowest_s = max(series.cost_s for own in samples.values() for series in own.values())
        rounds = ceil(_TURN_S / slowest_s)
        turns = ceil(_SAMPLING_S / ALLOCATIONS / (rounds * slowest_s))
        for allocation in range(ALLOCATIONS):
            for turn in range(turns):
                for group in _one_turn_each(groups, rng):
                    if allocation > 0 and turn == 0:
                        start = group.clock()
                        group.reallocate()
                        recover(group, samples[group], group.clock() - start, rng)
                    elif slowest_s < _SAMPLING_S:  # its threads were asleep, and the caches are the other side's
                        take_rounds(group, samples[group], 1, rng, keep=False)
                    take_rounds(group, samples[group], rounds, rng)
    return [samples[group] for group in groups]
