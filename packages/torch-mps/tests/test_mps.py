"""The MPS backend's logic, on a stand-in for the device. None of this is evidence about a Mac."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from kernelmark import Request, benchmark
from kernelmark.backend import Job, Settings
from kernelmark.errors import UsageError
from kernelmark.registry import KERNELS
from kernelmark.run.worker.checking import first_check
from kernelmark.run.worker.timing import take_samples
from kernelmark.workloads import Gram
from kernelmark_mps.backend import Mps, open_backend


@pytest.fixture
def queue(monkeypatch):
    """Like Metal's: work runs in order, after the call that submitted it has returned."""
    with ThreadPoolExecutor(1) as queue:
        monkeypatch.setattr(torch.mps, "synchronize", lambda: queue.submit(int).result())
        yield queue


@pytest.fixture
def mps(monkeypatch, queue):
    monkeypatch.setattr(Mps, "obstacle", staticmethod(lambda index: None))
    monkeypatch.setattr(torch.backends.mps, "get_name", lambda: "Stand-in")
    monkeypatch.setattr(torch.backends.mps, "get_core_count", lambda: 10)
    for name in ("recommended_max_memory", "current_allocated_memory", "driver_allocated_memory"):
        monkeypatch.setattr(torch.mps, name, lambda: 2**30)
    backend = open_backend(Settings())
    backend.torch_device = torch.device("cpu")
    return backend


@pytest.mark.usefixtures("check")
def test_an_asynchronous_5_ms_job_never_measures_below_5_ms(mps, queue, active_case):
    def finish(x, out):
        time.sleep(0.005)
        torch.mm(x, x.T, out=out)

    def submit(x):
        out = torch.empty(len(x), len(x))
        queue.submit(finish, x, out)
        return out

    active = active_case(mps, Gram(rows=8, cols=8))
    kernel = replace(KERNELS["torch-mps", "gram", "eager"], set_up=lambda case: submit)
    assert first_check(active, 0, kernel, {}, True).parity.problem is None
    timings = take_samples(active, [(0, 1)] * 100 + [(0, 4)] * 10)
    assert min(timing.ns for timing in timings) >= 5e6


def test_earlier_work_is_over_before_a_sample_starts(mps, queue):
    earlier, seen = queue.submit(time.sleep, 0.05), []
    mps.time([Job(lambda: seen.append(earlier.done()))])
    assert seen == [True]


def test_identity_and_memory(mps, monkeypatch):
    assert (mps.device.name, mps.device.kind, mps.timer) == ("Stand-in (10-core GPU)", "mps", "host")
    assert mps.live_memory() == mps.conditions()["driver_memory_bytes"] == 2**30
    assert mps.is_out_of_memory(RuntimeError("MPS backend out of memory (MPS allocated: 9.00 GiB)"))
    with pytest.raises(MemoryError):
        mps.require(2**31)
    monkeypatch.setattr(torch.accelerator, "max_memory_allocated", lambda: 0)
    assert mps.peak_memory() is None


@pytest.mark.usefixtures("mps")
def test_there_is_no_device_timer():
    with pytest.raises(UsageError, match="no 'device' timer"):
        open_backend(Settings(timer="device"))


@pytest.mark.skipif(torch.backends.mps.is_built(), reason="needs a build that can't allocate on MPS")
def test_a_device_that_is_listed_but_cannot_allocate_counts_as_missing(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_built", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert "can't allocate" in open_backend(Settings()).device.notice
    with pytest.raises(UsageError, match="no device mps: it can't allocate"):
        open_backend(Settings(device="mps"))


def test_a_run_labels_its_device_and_allows_no_fallback(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    source = tmp_path / "mine.py"
    source.write_text("""
import os, kernelmark

@kernelmark.kernel("gram", backend="torch-mps")
def mine(case):
    return kernelmark.Plan(lambda x: x @ x.T, details={"fallback": os.environ["PYTORCH_ENABLE_MPS_FALLBACK"]})
""")
    (row,) = benchmark(Request(backend="torch-mps", load=[source], kernels=["mine"], set={"rows": [8]}, out=tmp_path))
    assert (row.status, row.device_kind, row.details["fallback"]) == ("ok", backend.device.kind, "0")
