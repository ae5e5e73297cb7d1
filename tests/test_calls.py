"""Faults that a kernel's first answers don't show: races, stray reads, and work that is put off."""

from collections import namedtuple
from itertools import count
from random import Random

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from simulated_machine import SMALL, STAMP

from kernelmark import Plan
from kernelmark.backends.numpy.kernels import formula
from kernelmark.run.control.benchmark import run_case
from kernelmark.run.plan.cases import Task
from kernelmark.run.worker import judging
from kernelmark.workloads import Attention, Gram


def racy(machine, strikes):
    def call(x):
        out = machine.gram(x, ms=1)
        if strikes():
            out[5, 2] = 0
        return out

    return lambda case: call


def test_a_fault_in_one_call_of_fifty_is_caught_in_95_runs_of_100(machine):
    chance = Random(0)
    supervisor = machine.supervisor({"racy": racy(machine, lambda: chance.random() < 1 / 50)})
    rows = [run_case(supervisor, Task(SMALL), STAMP)[0] for _ in range(100)]
    assert sum(row.status == "wrong" for row in rows) >= 95


def test_a_race_that_was_seen_once_is_not_cleared_by_a_retry(machine):
    calls = count()
    rows = machine.run(steady=machine.steady(), racy=racy(machine, lambda: next(calls) == 100))
    assert [row.status for row in rows] == ["ok", "wrong"]


def test_a_race_that_begins_only_during_sampling_is_caught(machine):
    calls = count()
    (row,) = machine.run(late=racy(machine, lambda: (call := next(calls)) > 250 and call % 20 == 0))
    assert row.message.startswith("as it was timed")


def test_a_rare_read_of_the_previous_values_is_caught(machine):
    def stale(case):
        staged, calls = np.zeros((8, 8), np.float32), count(1)

        def call(x):
            source = staged.copy() if next(calls) % 40 == 0 else x
            staged[...] = x
            return machine.gram(source)

        return call

    assert machine.run(stale=stale)[0].status == "wrong"


def test_a_rarely_unwritten_output_is_caught_although_the_values_stay_the_same(machine, monkeypatch):
    monkeypatch.setattr("kernelmark.run.worker.buffers._LARGE_BYTES", 0)

    def skips(case):
        out, calls = np.empty((8, 8), np.float32), count(1)

        def call(x):
            product = machine.gram(x)
            if next(calls) % 40:
                out[...] = product
            return out

        return call

    assert "unwritten" in machine.run(skips=skips)[0].message


def test_a_race_is_caught_in_a_row_that_the_oracle_does_not_sample(machine):
    case = Attention(heads=1, q_len=32768, kv_len=32768, head_dim=16, mask="window", window=1)
    references = [case.oracle(case.inputs(draw))[0] for draw in (0, 1)]
    sampled = {one.locate((0, 0, row))[-1] for one in references for row in range(one.expected.shape[2])}
    unsampled, calls = min(set(range(1000, 2000)) - sampled), count(1)

    def call(q, k, v):  # each query sees only its own key
        out = v.copy()
        if next(calls) == 20:
            out[0, 0, unsampled, :4] += 1
        return out

    (row,) = machine.run(case, racy=lambda case: call)
    assert "against an earlier call's" in row.message


def test_rows_say_whether_the_bits_repeat_and_only_new_bits_are_judged(machine, monkeypatch):
    def shuffled(case):
        order = np.random.default_rng(0)
        return lambda x: machine.gram(x[:, order.permutation(8)])

    judged, judge = [], judging.judge
    monkeypatch.setattr(judging, "judge", lambda *arguments: judged.append(1) or judge(*arguments))
    (steady,) = machine.run(steady=machine.steady())
    assert (steady.status, steady.repeatable, steady.calls_checked) == ("ok", True, 256)
    assert len(judged) < 20
    (row,) = machine.run(shuffled=shuffled)
    assert (row.status, row.repeatable) == ("ok", False)


def test_a_slow_kernel_gets_fewer_checked_calls(machine):
    assert 4 <= machine.run(slow=machine.steady(ms=500))[0].calls_checked <= 6


def test_costly_bindings_take_at_most_half_of_the_checking(machine):
    def bind(x):
        machine.work(ms=100)
        copy = x.copy()
        return lambda: machine.gram(copy, ms=1)

    (row,) = machine.run(packs=lambda case: Plan(bind=bind, copies=True))
    assert (row.status, row.calls_checked) == ("ok", 256)


def test_an_output_that_is_an_input_survives_the_checks(machine):
    case = Attention(heads=1, q_len=8, kv_len=8, head_dim=16, mask="window", window=1)
    (row,) = machine.run(case, view=lambda case: lambda q, k, v: machine.work(ms=4) or v)
    assert row.status == "ok"


def test_after_a_failure_the_others_are_timed_on_the_usual_values(machine):
    usual, seen, calls = SMALL.inputs(0)[0].values, [], count()

    def watches(x):
        seen.append(np.array_equal(x, usual))
        return machine.gram(x)

    def fails_on_other_values(x):
        if next(calls) > 20 and not np.array_equal(x, usual):
            raise RuntimeError
        return machine.gram(x)

    machine.run(watches=lambda case: watches, fails=lambda case: fails_on_other_values)
    assert all(seen[-30:-5])


def beside(x, offset):
    """The element that lies so many places from a matrix's first, as a view."""
    return as_strided(x, (2,), (offset * x.itemsize,))[1:]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("layout", "offset"), [("contiguous", 64), ("contiguous", -1), ("transposed", 64), ("sliced", 8)]
)
def test_a_stray_read_shows_even_times_zero(problems, dtype, layout, offset):
    def strays(case, backend):
        right = formula(case, backend)
        return lambda x: (right(x) + 0 * beside(x, offset)).astype(x.dtype)

    (problem,) = problems(Gram(rows=8, cols=8, dtype=dtype, layout=layout), strays)
    assert "NaN" in problem


@pytest.mark.parametrize("offset", [64, -1])
def test_a_stray_write_is_caught(problems, offset):
    def call(x):
        beside(x, offset)[0] = 0
        return x @ x.T

    assert problems(SMALL, lambda case: call) == ["it changed its input x's surroundings"]


class LazyTuple(tuple):
    def __iter__(self):
        yield self[0] @ self[0].T


class LazyArray(np.ndarray):
    @property
    def itemsize(self):
        self[...] = self.source @ self.source.T
        return 4


class Proxy:
    __class__ = np.ndarray
    itemsize, dtype = 4, np.dtype("float32")

    def __init__(self, x):
        self.x, self.flags = x, np.broadcast_to(0, 1).flags

    def __array__(self, dtype=None, copy=None):
        return self.x @ self.x.T


def lazy_array(x):
    out = np.zeros((8, 8), np.float32).view(LazyArray)
    out.source = x
    return out


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (Plan(lambda x: LazyTuple([x])), "computes its items when read"),
        (Plan(lazy_array), "output"),
        (Plan(Proxy), "expected a NumPy array"),
        (Plan(np.copy, arrange=lambda x: x @ x.T), "`arrange` computes values"),
    ],
    ids=["tuple", "subclass", "proxy", "arrange"],
)
def test_a_result_that_is_computed_when_read_is_refused(problems, plan, cause):
    assert cause in problems(SMALL, lambda case: plan)[0]


def test_named_tuples_subclasses_and_rearranging_are_honest(problems):
    plans = [
        Plan(lambda x: namedtuple("Result", "out")(x @ x.T)),
        Plan(lambda x: (x @ x.T).view(np.recarray)),
        Plan(lambda x: (x @ x.T)[::-1].copy(), arrange=lambda out: out[::-1].copy()),
    ]
    assert problems(SMALL, *(lambda case, plan=plan: plan for plan in plans)) == [None] * 3
