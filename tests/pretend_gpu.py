"""A backend for the tests of `doctor --check`. It computes with NumPy, and only pretends that the work takes time.

`PRETEND` names what is wrong with it.
"""

import os
import time
from math import ceil
from pathlib import Path

from kernelmark.backend import Device, Ecosystem, Timing
from kernelmark.backends.numpy.device import NumPy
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
        self.idle_at = self.worked = 0

    def launch(self, x):
        ns = 30_000 + 100 * x.size
        self.idle_at = max(self.idle_at, time.perf_counter_ns()) + ns
        self.worked += ns
        return x @ x.T

    def finish(self):
        time.sleep(max(0, self.idle_at - time.perf_counter_ns()) / 1e9)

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
