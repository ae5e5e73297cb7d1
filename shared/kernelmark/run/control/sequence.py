"""One case's sequence: check, sample, and check again.

`run`, `ab` and `tune` all follow it. They differ only in their sampler, and in how many workers take part.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from random import Random

from kernelmark.measure.sampling import WARM_UP_S, Series, sample
from kernelmark.run.control.group import CandidateFailed, Group
from kernelmark.run.protocol import Slot
from kernelmark.workloads import Case

# A sampler takes the samples of each group's kernels, and returns them in the groups' order.
Sampler = Callable[[Sequence[Group], Random], list[dict[Slot, Series]]]


def until_settled(groups: Sequence[Group], rng: Random, warm_up_s: float = WARM_UP_S) -> list[dict[Slot, Series]]:
    """The usual sampler."""
    return [sample(group, rng, warm_up_s) for group in groups]


@dataclass(frozen=True)
class Procedure:
    sampler: Sampler | None = until_settled
    check_again: bool = True
    checking_s: float = 1.5  # the most to spend on checking one kernel's repeated calls


USUAL = Procedure()
CHECK_ONLY = Procedure(sampler=None)


def run_sequence(groups: Sequence[Group], case: Case, procedure: Procedure, rng: Random) -> None:
    """Fill in each group's outcomes."""
    _begin(groups, case)
    for group in rng.sample(groups, len(groups)):
        group.check(timed=procedure.sampler is not None)
    if procedure.sampler:
        if procedure.check_again:
            for group in rng.sample(groups, len(groups)):
                group.check_many_calls(procedure.checking_s)
        _sample(groups, procedure.sampler, rng)
    if procedure.check_again:
        for group in groups:
            group.check_again(procedure.checking_s)


def _begin(groups: Sequence[Group], case: Case) -> None:
    """Several workers prepare at once, since none of that is timed."""
    first, *others = groups
    with ThreadPoolExecutor() as threads:
        begun = [threads.submit(group.begin, case) for group in others]
        try:
            first.begin(case)
            for future in begun:
                future.result()
        except BaseException:  # such as Ctrl-C, after which no thread may go on waiting for its worker
            for group in others:
                group.connection.interrupt()
            raise


def _sample(groups: Sequence[Group], sampler: Sampler, rng: Random) -> None:
    """After a fault the other candidates start again, so that their rounds stay paired."""
    while ready := [group for group in groups if group.kernels]:
        try:
            for group, samples in zip(ready, sampler(ready, rng), strict=True):
                group.keep_samples(samples)
        except CandidateFailed:
            continue
        return
