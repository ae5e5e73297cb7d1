"""The backend contract, on a simulated accelerator with its own clock, and on each way in which one can be broken."""

from dataclasses import replace
from math import ceil
from random import Random

import numpy as np
import pytest

from kernelmark.backend import Backend, Device, Settings, Timing
from kernelmark.backends.numpy import kernels  # noqa: F401
from kernelmark.backends.numpy.device import NumPy
from kernelmark.measure.contract import check_backend, check_timer, failures, require_kept
from kernelmark.measure.contract.work import Clock
from kernelmark.registry import KERNELS

MILLISECOND = 1_000_000


class Simulated(Backend):
    """Calls are queued, and run later. No real time passes, and each step of the host may be held up at random."""

    launch_ns, flops_per_ns, busy = 8_000, 5, 0.0
    device = Device(name="Simulated", kind="gpu")

    def __init__(self, settings, seed=0):
        self.timer, self.cache = settings.pick_timer({"device": ("cold", "warm"), "host": ("warm",)})
        self.shortest_sample_ns = 0 if self.timer == "device" else 2 * MILLISECOND
        self.rng = Random(seed)
        self.now = self.idle_at = self.worked = 0.0
        self.on_side_stream = self.used_side_stream = False

    def spend(self, ns):
        self.now += ns + (self.rng.uniform(0, 4 * MILLISECOND) if self.rng.random() < self.busy else 0)

    def launch(self, x):
        self.spend(self.launch_ns)
        ns = (3_000 + 2 * len(x) * x.size / self.flops_per_ns) * self.rng.uniform(1, 1.02)
        self.idle_at = max(self.idle_at, self.now) + ns
        self.worked += 0 if self.on_side_stream else ns
        return np.ones((1, 1), np.float32)

    def synchronise(self):
        self.now = max(self.now, self.idle_at)
        self.spend(20_000)

    def wait(self, result):
        self.synchronise()

    def upload(self, tensor):
        return tensor.values.copy()

    def admit(self, case):
        self.dtype = case.dtype

    def download(self, array):
        self.synchronise()
        return array, self.dtype

    def poison(self, array):
        array[...] = np.nan

    def on_another_stream(self, call):
        def moved():
            self.on_side_stream = self.used_side_stream = True
            result = call()
            self.on_side_stream = False
            return result

        return moved

    def time(self, jobs):
        return [Timing(*[self.reading(self.sample(job)) / job.calls] * 2) for job in jobs]

    def sample(self, job):
        self.synchronise()
        start, self.worked, self.used_side_stream = self.now, 0.0, False
        for _ in range(job.calls):
            job.call()
        self.wait(None)
        self.elapsed = self.now - start
        if self.timer == "host":
            return self.elapsed
        self.guard()
        return 2_000 + self.worked * (1.1 if self.cache == "cold" else 1)

    def guard(self):
        if self.used_side_stream:
            raise RuntimeError("the kernel works on another stream")

    def reading(self, ns):
        return ns


@pytest.fixture
def findings_of(monkeypatch):
    gram = next(k for k in KERNELS.values() if k.workload == "gram" and k.baseline)
    simulated = replace(gram, backend="simulated", set_up=lambda case, backend: backend.launch)
    monkeypatch.setitem(KERNELS, ("simulated", "gram", "plain"), simulated)

    def run(timer="device", seed=0, cheap=False, **changes):
        opener = type("Changed", (Simulated,), changes)
        backend = opener(Settings(timer=timer), seed)
        clock = Clock(lambda: backend.now, lambda seconds: backend.spend(seconds * 1e9))
        if cheap:
            return check_timer(backend, "simulated", clock)
        return check_backend(backend, "simulated", opener, "auto", clock)

    return run


def failed(findings):
    return [finding.check for finding in failures(findings)]


def test_a_sound_device_passes_every_check(findings_of):
    assert {finding.status for finding in findings_of()} == {"passed"}


@pytest.mark.parametrize("timer", ["device", "host"])
@pytest.mark.parametrize("seed", range(8))
def test_sound_timers_pass_on_any_device_however_busy_its_host(findings_of, timer, seed):
    rng = Random(seed)
    traits = {"launch_ns": rng.choice([3e3, 2e4, 2e5]), "flops_per_ns": rng.choice([1, 30, 500]), "busy": 0.01}
    assert failures(findings_of(timer, seed, cheap=True, **traits)) == []


def test_a_very_fast_device_behind_slow_launches_passes(findings_of):
    assert failures(findings_of(cheap=True, launch_ns=5e5, flops_per_ns=9e5)) == []


def test_work_that_was_sized_at_a_busy_moment_is_sized_again(findings_of):
    def spend(self, ns):
        slowed = self.now < 400 * MILLISECOND and getattr(self, "rows", 8) > 8
        self.now += ns + (MILLISECOND if slowed else 0)

    def admit(self, case):
        self.rows, self.dtype = case.rows, case.dtype

    assert failures(findings_of(cheap=True, launch_ns=2e5, flops_per_ns=3e3, spend=spend, admit=admit)) == []


BROKEN_TIMERS = {
    "reads zero": ("the timer's unit", {"reading": lambda self, ns: 0.0}),
    "reads NaN": ("the timer's unit", {"reading": lambda self, ns: np.nan}),
    "counts microseconds": ("the timer's unit", {"reading": lambda self, ns: ns / 1000}),
    "counts a 24 MHz clock's ticks": ("the timer's unit", {"reading": lambda self, ns: ns / 41.7}),
    "counts picoseconds": ("the timer's unit", {"reading": lambda self, ns: ns * 1000}),
    "has 1 ms steps": (
        "the timer's resolution",
        {"reading": lambda self, ns: ceil(ns / MILLISECOND) * MILLISECOND},
    ),
    "has 1 ms steps with jitter": (
        "the timer's resolution",
        {"reading": lambda self, ns: ceil(ns / MILLISECOND) * MILLISECOND + self.rng.uniform(0, 5e4)},
    ),
    "is stuck": ("twice the work", {"reading": lambda self, ns: 5 * MILLISECOND}),
    "raises": ("the timer's unit", {"reading": lambda self, ns: 1 / 0}),
    "has a wait that returns at once": ("waiting", {"wait": lambda self, result: None}),
    "has a wait that returns halfway": (
        "waiting",
        {"wait": lambda self, result: self.spend(max(0, self.idle_at - self.now) / 2)},
    ),
}


@pytest.mark.parametrize("timer", ["device", "host"])
@pytest.mark.parametrize("fault", BROKEN_TIMERS)
def test_a_broken_timer_fails_the_cheap_checks(findings_of, timer, fault):
    check, changes = BROKEN_TIMERS[fault]
    assert check in failed(findings_of(timer, cheap=True, **changes))


def _slow_when(cache, times):
    return {"reading": lambda self, ns: ns * (times if self.cache == cache else 1)}


OTHER_FAULTS = [
    ("a delay on the host", {"reading": lambda self, ns: self.elapsed}),
    ("another stream", {"guard": lambda self: None}),
    ("a cold cache", _slow_when("cold", 20)),
    ("a cold cache", _slow_when("warm", 2)),
    ("round trips", {"upload": lambda self, tensor: tensor.values.astype(np.float16)}),
    ("round trips", {"refill": lambda self, array, tensor: array}),
    ("poisoning", {"poison": lambda self, array: None}),
]


@pytest.mark.parametrize(("check", "changes"), OTHER_FAULTS)
def test_each_other_fault_fails_its_check(findings_of, check, changes):
    assert check in failed(findings_of(**changes))


def test_a_cold_cache_that_changes_nothing_does_not_pass(findings_of):
    statuses = {finding.check: finding.status for finding in findings_of(**_slow_when("warm", 1.1))}
    assert statuses["a cold cache"] == "unclear"


def test_a_backend_with_no_gram_kernel_is_not_blamed():
    assert {finding.status for finding in check_timer(NumPy(Settings()), "no kernels")} == {"skipped"}


def test_a_package_s_test_fails_on_a_fault_and_on_checks_that_never_ran(findings_of):
    with pytest.raises(AssertionError, match="poisoning failed"):
        require_kept(findings_of(poison=lambda self, array: None))
    with pytest.raises(AssertionError, match="waiting skipped"):
        require_kept(check_timer(NumPy(Settings()), "no kernels"))
