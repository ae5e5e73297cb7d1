"""The workers of `ab` prepare a case at the same time."""

import threading
from random import Random
from types import SimpleNamespace

import pytest

from kernelmark.run.control.sequence import Procedure, run_sequence

ONLY_BEGIN = Procedure(sampler=None, check_again=False)


def group(begin, interrupt=None):
    return SimpleNamespace(begin=begin, check=lambda timed: None, connection=SimpleNamespace(interrupt=interrupt))


def test_both_sides_prepare_at_once():
    both, met = threading.Barrier(2, timeout=60), []
    run_sequence([group(lambda case: met.append(both.wait())) for _ in range(2)], None, ONLY_BEGIN, Random(0))
    assert sorted(met) == [0, 1]


def test_ctrl_c_does_not_wait_for_the_other_side_to_finish():
    interrupted = threading.Event()

    def ctrl_c(case):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_sequence(
            [group(ctrl_c), group(lambda case: interrupted.wait(60), interrupted.set)], None, ONLY_BEGIN, Random(0)
        )
    assert interrupted.is_set()
