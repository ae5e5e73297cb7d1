"""The steps of a kernel's checks in the worker, each with a kernel that only that step tells apart."""

import runpy
from contextlib import nullcontext
from itertools import chain, count, repeat

import numpy as np
import pytest
from simulated_machine import SMALL

from kernelmark import Plan
from kernelmark.backend import Settings
from kernelmark.backends.numpy.device import NumPy
from kernelmark.registry import Kernel
from kernelmark.run.marker import Marker
from kernelmark.run.protocol import Fault
from kernelmark.run.worker import checking
from kernelmark.run.worker.active_case import ActiveCase
from kernelmark.run.worker.checking import check_new_inputs, first_check
from kernelmark.run.worker.repeating import check_after_timing, check_before_timing
from kernelmark.workloads.draws import ExposingDraw
from kernelmark.workloads.reference import Reference

BACKEND = NumPy(Settings())


def checked(plan, case=SMALL, timed=True):
    """The case with this kernel in slot 0, and what its first check found."""
    active = ActiveCase(BACKEND, Marker(), case)
    kernel = Kernel(name="", workload="", backend="", set_up=lambda case: plan)
    return active, first_check(active, 0, kernel, {}, timed)


def gram(x):
    return x @ x.T


def test_only_what_is_asked_for_and_compiled_is_timed(monkeypatch):
    assert checked(gram)[1].timed
    assert not checked(gram, timed=False)[1].timed
    assert not checked(Plan(gram, interpreted=True))[1].timed

    seen = ["an earlier kernel's interpreter"]
    monkeypatch.setattr(NumPy, "interpreted", lambda _: bool(seen and seen.pop()))
    assert checked(gram)[1].timed
    assert not checked(lambda x: seen.append("its own") or gram(x))[1].timed


@pytest.mark.parametrize("wrong_call", [0, 1])
def test_each_of_the_first_two_calls_must_be_right(wrong_call):
    calls = count()
    _, found = checked(lambda x: gram(x) * (2 if next(calls) == wrong_call else 1))
    assert found.parity.problem.startswith("output has relative error")


def test_the_first_check_reports_the_set_up_and_the_kernels_own_memory(machine, monkeypatch):
    input_bytes = SMALL.inputs(0)[0].nbytes
    monkeypatch.setattr("kernelmark.run.worker.checking.perf_counter_ns", lambda: machine.ns)
    monkeypatch.setattr(NumPy, "live_memory", lambda _: input_bytes + 1000)
    monkeypatch.setattr(NumPy, "peak_memory", lambda _: 5000)
    machine.work(ms=100)
    _, found = checked(machine.gram)
    assert (found.compile_ns, found.memory_peak_bytes) == (pytest.approx(4e6, rel=0.01), 4000)


def test_an_answer_that_is_right_only_on_known_inputs_is_wrong():
    honest = True
    active, _ = checked(lambda x: gram(x if honest else SMALL.inputs(0)[0].values))
    honest = False
    with pytest.raises(Fault, match="on new inputs"):
        check_new_inputs(active, 0, None)


def test_a_cache_of_answers_is_given_away_by_its_time(machine):
    def checked_with_cache(new_ms):
        seen = set()

        def call(x):
            machine.work(ms=1 if x.tobytes() in seen else new_ms)
            seen.add(x.tobytes())
            return gram(x)

        check_new_inputs(checked(call)[0], 0, host_ns=1e6)

    checked_with_cache(new_ms=1.9)
    with pytest.raises(Fault, match="remembers"):
        checked_with_cache(new_ms=2.1)


def check_with_times(machine, new_ms, repeated_ms):
    """The last check, of a kernel whose calls on new values and on repeated ones take these times in turn."""
    seen, times = set(), {}

    def call(x):
        is_new = x.tobytes() not in seen
        seen.add(x.tobytes())
        return machine.gram(x, ms=next(times[is_new]) if times else 1)

    active, _ = checked(call)
    times |= {True: new_ms, False: repeated_ms}
    check_new_inputs(active, 0, host_ns=1e6)


def test_a_run_of_slow_calls_on_new_values_is_no_cache(machine):
    check_with_times(machine, new_ms=chain([5] * 15, repeat(1)), repeated_ms=repeat(1))


def test_a_slow_moment_does_not_clear_a_cache(machine):
    with pytest.raises(Fault, match="remembers"):
        check_with_times(machine, new_ms=repeat(5), repeated_ms=chain([1] * 8, [50] * 2, repeat(1)))


def test_a_slow_moment_or_a_slow_binding_is_no_cache(machine):
    check_new_inputs(checked(machine.gram)[0], 0, host_ns=1e6)

    seen = set()

    def bind(x):
        machine.work(ms=0 if x.tobytes() in seen else 100)
        seen.add(x.tobytes())
        return lambda: machine.gram(x)

    check_new_inputs(checked(Plan(bind=bind, copies=True))[0], 0, host_ns=4e6)


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("budget_s", [0, 0.01])
def test_every_step_leaves_the_timed_values_in_place(machine, monkeypatch, large, budget_s):
    if large:
        monkeypatch.setattr("kernelmark.run.worker.buffers._LARGE_BYTES", 0)
    active, _ = checked(machine.gram)
    assert active.buffers.draw.which == 0
    check_before_timing(active, 0, budget_s)
    assert active.buffers.draw.which == 0


@pytest.mark.parametrize(
    ("wait_ms", "budget_s", "calls"), [(0, 0, 2), (0, 0.0095, 10), (1, 0.0095, 10), (9, 0.0095, 5)]
)
def test_waiting_for_a_cpu_costs_no_checked_calls_until_patience_ends(machine, wait_ms, budget_s, calls):
    active, _ = checked(lambda x: machine.wait_for_a_cpu(wait_ms) or machine.gram(x, ms=1))
    machine._take_waits()
    assert len(check_before_timing(active, 0, budget_s).timings) == calls
    assert len(check_after_timing(active, 0, 7 * budget_s).timings) == calls


def test_the_draws_take_turns_and_each_must_repeat_its_bits(machine):
    usual, seen = SMALL.inputs(0)[0].values, []

    def call(x):
        seen.append(np.array_equal(x, usual))
        last_bits = 1 + 2e-7 * (seen[-1] and len(seen) % 4 < 2)
        return machine.gram(x, ms=1) * last_bits

    active, _ = checked(call)
    assert not check_before_timing(active, 0, budget_s=0.0075).repeatable
    assert seen[-8:] == [True, False] * 4


@pytest.mark.parametrize("large", [False, True])
def test_an_output_is_poisoned_however_it_passed(machine, monkeypatch, large):
    if large:
        monkeypatch.setattr("kernelmark.workloads.gram.LARGEST_WHOLE", 0)
    out, found_poisoned = np.full((8, 8), np.nan, np.float32), []

    def call(x):
        found_poisoned.append(np.isnan(out).all())
        out[...] = machine.gram(x)
        return out

    check_before_timing(checked(call)[0], 0, budget_s=0.03)
    assert len(found_poisoned) > 8
    assert all(found_poisoned)


def test_a_large_output_that_failed_is_not_remembered_as_passed(monkeypatch):
    monkeypatch.setattr("kernelmark.workloads.gram.LARGEST_WHOLE", 0)
    active, found = checked(lambda x: 2 * gram(x))
    assert found.parity.problem
    assert not active.kernels[0].passed


def halves(x):
    return gram(x)[:4].copy(), gram(x)[4:].copy()


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (Plan(halves, arrange=lambda top, bottom: np.vstack([top, bottom])), None),
        (Plan(lambda x: (halves(x)[0], halves(x)[1] / 2), arrange=lambda a, b: np.vstack([a, 2 * b])), "computes"),
        (Plan(lambda x: gram(x).astype(np.float64), arrange=lambda out: out), "dtype float64"),
    ],
    ids=["joins", "computes half", "hides a dtype"],
)
@pytest.mark.parametrize("large", [False, True])
def test_arranging_may_only_move_values(monkeypatch, large, plan, words):
    if large:
        monkeypatch.setattr("kernelmark.workloads.gram.LARGEST_WHOLE", 0)
    problem = checked(plan)[1].parity.problem
    assert words in problem if words else problem is None


def test_the_shortcuts_do_not_skip_arranging(monkeypatch):
    monkeypatch.setattr("kernelmark.workloads.gram.LARGEST_WHOLE", 0)
    assert checked(Plan(gram, arrange=lambda out: out[::-1]))[1].parity.problem


def test_arranging_may_not_compute_even_one_output_or_negative_values():
    def with_sum(out):
        return out, out.sum(0)

    for plan in (Plan(gram, arrange=with_sum), Plan(gram, arrange=lambda out: -np.abs(out) - 1)):
        assert "`arrange` computes values" in checked(plan)[1].parity.problem


def sampling_one_row(monkeypatch):
    """Give the case an oracle that sees only the first row of a product."""

    def oracle(case, inputs):
        first_row = gram(inputs[0].values.astype(np.float64))[:1]
        return [Reference(shape=(8, 8), values=first_row, observe=lambda out: out[:1], locate=lambda index: index)]

    monkeypatch.setattr(type(SMALL), "oracle", oracle)


@pytest.mark.parametrize(("limits_apart", "caught"), [(1.8, False), (2.2, True)])
def test_unsampled_rows_must_stay_within_twice_the_limit_of_the_first_call(machine, monkeypatch, limits_apart, caught):
    """They creep, so each call is close to the one before it."""
    sampling_one_row(monkeypatch)
    signs = (-1.0) ** np.indices((8, 8)).sum(axis=0)
    signs[0] = 0
    limit = SMALL.limit("float32") * 2**0.5  # so few values are allowed a little more
    shares = iter([])

    def call(x):
        out = machine.gram(x, ms=1)
        error = signs / np.linalg.norm(signs) * np.linalg.norm(out) * limit * limits_apart
        return (out + next(shares, 0) * error).astype(np.float32)

    active, _ = checked(call)
    shares = iter([0, 0.5, 1])
    with pytest.raises(Fault, match="against an earlier call's") if caught else nullcontext():
        check_after_timing(active, 0, budget_s=0.025)


def test_a_binding_is_left_out_of_a_checked_calls_time(machine):
    active, _ = checked(Plan(bind=lambda x: machine.work(ms=100) or (lambda: machine.gram(x))))
    active.buffers.reallocate()
    found = check_after_timing(active, 0, budget_s=0)
    assert found.repeatable
    assert [timing.ns for timing in found.timings] == pytest.approx([4e6, 4e6], rel=0.01)


def test_the_peak_of_memory_leaves_out_the_set_up(monkeypatch):
    peaks = iter([9000, 5000])
    monkeypatch.setattr(NumPy, "peak_memory", lambda _: next(peaks))
    assert checked(gram)[1].memory_peak_bytes == 5000


def test_a_draw_of_several_calls_lets_the_kernels_state_build_up(monkeypatch):
    monkeypatch.setattr(type(SMALL), "exposing_draws", lambda _: [ExposingDraw("three calls", calls=3)])
    since_reset = []

    def call(x):
        since_reset.append(x)
        return gram(x) * (2 if len(since_reset) == 3 else 1)

    assert 'on the draw "three calls"' in checked(Plan(call, reset=since_reset.clear))[1].parity.problem


def test_poisoning_has_ended_before_the_next_call_starts(machine, monkeypatch):
    """On a device that works in the background, it would otherwise be timed, or spoil the next output."""
    pending = []
    monkeypatch.setattr(NumPy, "poison", lambda _, array: pending.append(array))
    monkeypatch.setattr(NumPy, "wait", lambda _, arrays: pending.clear())

    def call(x):
        assert not pending
        return machine.gram(x)

    check_before_timing(checked(call)[0], 0, budget_s=0.03)


def test_the_first_new_inputs_in_a_process_are_none_that_a_kernel_has_seen():
    as_in_a_new_process = runpy.run_path(checking.__file__)
    seen = []
    active, _ = checked(lambda x: seen.append(x.tobytes()) or gram(x))
    check_before_timing(active, 0, budget_s=60)
    for _ in range(2):
        earlier = set(seen)
        as_in_a_new_process["check_new_inputs"](active, 0, None)
        assert seen[-1] not in earlier


def test_only_a_kernel_that_binds_is_told_to_declare_its_copies():
    goes_wrong = []
    active, _ = checked(lambda x: gram(x) * (2 if goes_wrong else 1))
    goes_wrong.append(True)
    with pytest.raises(Fault, match="on new inputs") as caught:
        check_new_inputs(active, 0, None)
    assert "copies" not in caught.value.message
