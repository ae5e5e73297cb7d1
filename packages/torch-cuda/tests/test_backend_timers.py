"""The CUDA backend's logic, on a model of a stream with a clock of its own. None of this is evidence about a GPU."""

import os
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

from kernelmark.backend import Job, Settings
from kernelmark.errors import Unsupported
from kernelmark_cuda import timers
from kernelmark_cuda.backend import open_backend

CACHE_BYTES = 50 * 2**20


class Model(TorchFunctionMode):
    """Work starts when the host has launched it and the stream is free. Tensors live on the `meta` device."""

    def __init__(self):
        super().__init__()
        self.host = self.stream = self.other_stream = 0
        self.log = []
        self.workspace = None  # cuBLAS's, which torch keeps until it is told to drop it

    def launch(self, ns, launch_ns=0):
        self.host += launch_ns
        self.stream = max(self.stream, self.host) + ns

    def synchronize(self):
        self.host = max(self.host, self.stream, self.other_stream)

    def event(self, enable_timing):
        event = SimpleNamespace(elapsed_time=lambda later: (later.at - event.at) / 1e6)
        event.record = lambda: setattr(event, "at", max(self.stream, self.host))
        return event

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = {name: "meta" if name == "device" else value for name, value in (kwargs or {}).items()}
        if function is torch.Tensor.sum:
            self.log.append(args[0].nbytes)
            self.launch(70_000)
        elif function in (torch.mm, torch.Tensor.copy_):
            self.launch(1_000_000 if torch.get_float32_matmul_precision() == "highest" else 500_000)
            return None
        return function(*args, **kwargs)


@pytest.fixture
def gpu(monkeypatch):
    model = Model()
    card = SimpleNamespace(name="Model", uuid="none", total_memory=2**33, L2_cache_size=CACHE_BYTES)
    stand_ins = {
        "Event": model.event,
        "synchronize": model.synchronize,
        "_sleep": lambda cycles: model.launch(cycles / 2),
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_properties": lambda index: card,
        "get_device_capability": lambda: (9, 0),
        "memory_allocated": lambda: 1000,
        "max_memory_allocated": lambda: 1500,
        "set_sync_debug_mode": model.log.append,
        "CUDAGraph": lambda: SimpleNamespace(replay=lambda: model.log.append("replay")),
        **dict.fromkeys(["stream", "graph"], lambda *args, **kwargs: nullcontext()),
        **dict.fromkeys(["set_device", "Stream", "empty_cache", "reset_peak_memory_stats"], lambda *args: None),
    }
    for name, stand_in in stand_ins.items():
        assert hasattr(torch.cuda, name)
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: setattr(model, "workspace", None))
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.backends.cudnn, "version", lambda: 90000)
    monkeypatch.setattr(timers, "perf_counter_ns", lambda: model.host)
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with model:
        yield model


def test_a_gpu_is_timed_by_cold_events_and_never_interpreted(gpu):
    backend = open_backend(Settings())
    assert (backend.device.kind, backend.timer, backend.cache) == ("cuda", "device", "cold")
    assert backend.shortest_sample_ns == 0
    assert os.environ["TRITON_INTERPRET"] == "0"
    assert (backend.live_memory(), backend.peak_memory()) == (0, 500)


@settings(derandomize=True, max_examples=40, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(kernels=st.integers(1, 50), ns=st.integers(1_000, 10**6), launch_ns=st.integers(1_000, 300_000))
def test_launch_gaps_are_in_the_host_time_alone(gpu, kernels, ns, launch_ns):
    job = Job(lambda: [gpu.launch(ns, launch_ns) for _ in range(kernels)])
    timing = timers.Stopwatch(CACHE_BYTES).sample(job)
    assert timing.ns == pytest.approx(kernels * ns)
    assert timing.host_ns == pytest.approx(kernels * max(ns, launch_ns) + min(ns, launch_ns))


@pytest.mark.parametrize(("cache", "expected"), [("cold", [4 * CACHE_BYTES, "call"] * 2), ("warm", ["call"] * 2)])
def test_only_a_cold_call_follows_a_sweep(gpu, cache, expected):
    backend = open_backend(Settings(cache=cache))
    gpu.log.clear()
    backend.time([Job(lambda: gpu.log.append("call"))])
    assert gpu.log == expected


def test_work_that_the_events_miss_is_an_error(gpu):
    def on_another_stream():
        gpu.other_stream = gpu.host + 5_000_000

    with pytest.raises(RuntimeError, match="another stream"):
        timers.Stopwatch().sample(Job(on_another_stream))


def test_one_interruption_is_not(gpu):
    stalls = [0, 0, 0, 5_000_000]
    assert timers.Stopwatch().sample(Job(lambda: gpu.launch(9_000 + stalls.pop()))).ns == pytest.approx(9_000)


def test_a_graph_replays_and_keeps_its_inputs_alive(gpu):
    inputs = torch.ones(1)
    alive = weakref.ref(inputs)
    replay = open_backend(Settings(timer="graph")).capture(lambda inputs=inputs: "output")
    del inputs
    assert (replay(), gpu.log[-1]) == ("output", "replay")
    assert alive() is not None


def test_no_graph_shares_its_cublas_workspace(gpu):
    used = []

    def product():
        gpu.workspace = gpu.workspace or object()
        used.append(gpu.workspace)
        return gpu.workspace

    captured = [timers.as_graph(product, None).result for _ in range(2)]
    assert [used.count(workspace) for workspace in captured] == [1, 1]


def test_a_call_that_synchronises_is_declined_before_any_capture(gpu):
    def call():
        if gpu.log[-1:] == ["error"]:
            raise RuntimeError("called a synchronizing CUDA operation")

    with pytest.raises(Unsupported, match="--timer device"):
        timers.as_graph(call, None)
    assert gpu.log == ["error", "default"]


def test_ceilings_count_the_work_and_leave_tf32_off(gpu):
    flops, bandwidth = open_backend(Settings()).peaks()
    large = 2 * 8192**3 / 1e-3
    assert flops == pytest.approx({"float32": large / 8, "float16": large, "bfloat16": large, "tf32": 2 * large})
    assert bandwidth == pytest.approx(2**30 / 1e-3)
    assert torch.get_float32_matmul_precision() == "highest"
