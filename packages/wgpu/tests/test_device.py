"""The choice of adapter, the clock and the limits."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

from kernelmark.backend import Job, Settings, Timing
from kernelmark.errors import Unsupported, UsageError
from kernelmark.workloads import DecayAttention, Gram
from kernelmark_wgpu import adapter, decay, timestamps, waiting
from kernelmark_wgpu.device import WebGPU


def listed(device, kind, api="Vulkan"):
    return SimpleNamespace(info={"device": device, "adapter_type": kind, "backend_type": api, "description": ""})


SOFTWARE, BY_OPENGL = listed("software", "CPU"), listed("card, again", "Unknown", "OpenGL")
ADAPTERS = [SOFTWARE, BY_OPENGL, listed("built-in", "IntegratedGPU"), listed("card", "DiscreteGPU")]


@pytest.mark.parametrize(
    ("device", "name"), [("auto", "card"), ("gpu", "card"), ("gpu:1", "built-in"), ("cpu", "software")]
)
def test_adapter_choice(device, name):
    assert adapter.choose(ADAPTERS, Settings(device=device)).info["device"] == name


@pytest.mark.parametrize(
    ("adapters", "device", "message"),
    [
        ([], "auto", "mesa-vulkan-drivers"),
        ([SOFTWARE], "gpu", "no GPU; install the GPU's Vulkan driver"),
        (ADAPTERS, "gpu:2", r"gpu:0 \(card\), gpu:1 \(built-in\)$"),
        (ADAPTERS, "cuda", "choose from auto, cpu, gpu"),
    ],
)
def test_a_missing_adapter_is_an_error(adapters, device, message):
    with pytest.raises(UsageError, match=message):
        adapter.choose(adapters, Settings(device=device))


def test_opengl_is_the_last_resort_and_is_announced():
    device = adapter.describe(adapter.choose([SOFTWARE, BY_OPENGL], Settings()), Settings())
    assert (device.kind, device.timed, device.driver) == ("gpu", True, "OpenGL (Unknown)")
    assert "uses OpenGL" in device.notice


@pytest.mark.parametrize(("rate", "believed"), [(1, True), (0, False), (1 / 41.7, False), (10, False)])
def test_timestamps_must_match_the_host_s_clock(rate, believed):
    problem = timestamps.disagreement(lambda amount: Timing(rate * amount * 9e4, 2e5 + amount * 9e4))
    assert (problem is None) == believed


def test_a_busy_host_does_not_discredit_sound_timestamps():
    assert timestamps.disagreement(lambda amount: Timing(amount * 9e4, 8e6 + amount * 9e4)) is None


def test_the_period_is_applied_and_a_stale_pair_reads_zero(software, monkeypatch):
    monkeypatch.setattr(timestamps, "lib", SimpleNamespace(wgpuQueueGetTimestampPeriod=lambda queue: 1000.0))
    monkeypatch.setattr(software, "_timestamps", timestamps.Timestamps(software._gpu), raising=False)
    slow = software._time_pass([software._sweep(2**24)])
    assert slow.host_ns < slow.ns <= 1050 * slow.host_ns
    assert software._timestamps.read() == 0


def test_the_host_s_clock_takes_over_from_zeros(software, monkeypatch):
    monkeypatch.setattr(timestamps.Timestamps, "read", lambda self: 0.0)
    opened = WebGPU(Settings(device="cpu"))
    assert (opened.timer, opened.cache) == ("host", "warm")
    assert "timestamps read 0 ms" in opened.device.notice
    with pytest.raises(UsageError, match="use --timer host"):
        WebGPU(Settings(device="cpu", timer="device"))


@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_the_device_timer_sees_a_call_s_own_pass_and_no_other_work(software, cache):
    opened, case = WebGPU(Settings(device="cpu", timer="device", cache=cache)), DecayAttention(time=1, latent=8, embd=4)
    call = decay.unfused(case, opened).bind(*map(opened.upload, case.inputs(0)))
    (timing,) = opened.time([Job(call)])
    assert 0 < timing.ns <= 1.05 * timing.host_ns
    for cheat in (lambda: None, lambda: (opened.download(call()), call())):
        with pytest.raises(Unsupported, match="use --timer host"):
            opened.time([Job(cheat)])


def test_metal_s_wait_polls_until_the_work_is_done_and_never_blocks(software, monkeypatch):
    monkeypatch.setattr(waiting, "POLLED_APIS", {"Vulkan"})
    monkeypatch.setattr(type(software._gpu.queue), "on_submitted_work_done_sync", None)
    opened = WebGPU(Settings(device="cpu", timer="host"))
    opened._timestamps = timestamps.Timestamps(opened._gpu)
    timing = opened._time_pass([opened._sweep(2**24)])
    assert 0 < timing.ns <= 1.05 * timing.host_ns


def test_a_slow_wait_makes_the_host_s_batches_longer(backend, monkeypatch):
    prompt = waiting.waiter
    monkeypatch.setattr(waiting, "waiter", lambda gpu: lambda: (prompt(gpu)(), time.sleep(0.001)))
    assert WebGPU(Settings(device=backend.device.kind, timer="host")).shortest_sample_ns >= 20e6


def test_arrays_round_trip_and_count_while_they_live(backend):
    before, values = backend.live_memory(), np.arange(3, dtype=np.float16)
    array = backend.constant(values)
    assert backend.live_memory() == before + 8
    assert np.array_equal(backend.download(array)[0], values)
    backend.poison(array)
    assert np.isnan(backend.download(array)[0]).all()
    del array
    assert backend.live_memory() == before
    with pytest.raises(TypeError, match="not ndarray"):
        backend.download(values)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Gram(dtype="bfloat16"), "no bfloat16"),
        (Gram(layout="transposed"), "no strides"),
        (Gram(rows=2**15, cols=1), "the output would take 4,096 MiB"),
        (DecayAttention(latent=2**24), "q would take 4,096 MiB, and this adapter binds at most"),
    ],
)
def test_cases_past_the_adapter_are_refused(backend, case, reason):
    with pytest.raises(Unsupported, match=reason):
        backend.admit(case)
