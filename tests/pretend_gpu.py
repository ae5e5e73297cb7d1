"""A backend for the tests of `doctor --check`. It computes with NumPy, and only pretends that the work takes time.

`PRETEND` names what is wrong with it.
"""

import os
import time
from functools import partial
from math import ceil
from pathlib import Path

from kernelmark.backend import Device, Ecosystem, Timing
from kernelmark.backends.numpy.device import NumPy
from kernelmark.measure import contract
from kernelmark.measure.contract.work import Clock
from kernelmark.registry import kernel

ECOSYSTEM = Ecosystem(
    name="pretend",
    backend="pretend_gpu:Pretend",
    kernels=("pretend_gpu",),
    busy=("already in use",),
    slow_to_build=("odd",) if os.environ.get("PRETEND") == "slow compiler" else (),
)
FAULT = os.environ.get("PRETEND", "")
READINGS = {"zero": lambda ns: 0.0, "unit": lambda ns: ns / 1000, "steps": lambda ns: 1e6 * ceil(ns / 1e6)}


class Pretend(NumPy):
    shortest_sample_ns = 0

    def __init__(self, settings):
        with Path("opened").open("a") as log:
            log.write(".")
        if FAULT.startswith("busy") and Path("opened").stat().st_size <= int(FAULT[-1]):
            raise RuntimeError("The device is already in use")
        if FAULT == "absent":
            raise RuntimeError(f"no driver in {Path.home()}/lib or /tmp/cache_{os.environ['LOGNAME']}")
        self.timer, self.cache = settings.pick_timer({"device": ("warm",)})
        self.device = Device(name="Pretend", kind="gpu")
        self.now = self.idle_at = self.worked = 0

        # The checks read this backend's own clock, so the machine's load can't hide a fault or invent one.
        clock = Clock(lambda: self.now, lambda seconds: self.spend(1e9 * seconds))
        contract.check_timer = partial(contract.check_timer, clock=clock)
        contract.check_backend = partial(contract.check_backend, clock=clock)

    def spend(self, ns):
        self.now += ns

    def launch(self, x):
        ns = 30_000 + 100 * x.size
        self.spend(5_000)
        self.idle_at = max(self.idle_at, self.now) + ns
        self.worked += ns
        return x @ x.T

    def finish(self):
        self.spend(max(0, self.idle_at - self.now) + 10_000)

    def wait(self, result):
        if FAULT != "early wait":
            self.finish()

    def download(self, array):
        self.finish()
        return super().download(array)

    def time(self, jobs):
        timings = []
        for call, calls, _ in jobs:
            self.worked = 0
            for _ in range(calls):
                call()
            self.idle_at = 0
            timings.append(Timing(READINGS.get(FAULT, float)(self.worked) / calls, self.worked / calls))
        return timings

    def peaks(self):
        return {}, None


@kernel("gram", backend="pretend", baseline=True)
def plain(case, backend):
    return backend.launch


@kernel("gram", backend="pretend", space={"tile": [1, 2]})
def odd(case, backend, tile):
    if FAULT == "slow compiler":
        time.sleep(60)
    if FAULT == "crash":
        os.abort()
    if FAULT == "too large":
        raise MemoryError
    return (lambda x: 2 * backend.launch(x)) if FAULT == "wrong" else backend.launch
