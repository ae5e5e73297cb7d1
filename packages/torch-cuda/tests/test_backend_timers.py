"""The CUDA backend's logic, on a model of a stream with a clock of its own. None of this is evidence about a GPU."""

import os
import sysconfig
import warnings
import weakref
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
import triton
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

from kernelmark.backend import Job, Settings
from kernelmark.errors import Unsupported
from kernelmark.registry import KERNELS
from kernelmark.workloads import Attention, Gram
from kernelmark_cuda import fence, peers, timers, toolchain
from kernelmark_cuda.backend import open_backend

CACHE_BYTES = 50 * 2**20


class Model(TorchFunctionMode):
    """Work starts when the host has launched it and the stream is free. Tensors live on the `meta` device."""

    def __init__(self):
        super().__init__()
        self.host = self.stream = self.other_stream = 0
        self.on_side_stream = False
        self.events = []
        self.join_ns = 7_000  # what the device takes over a join
        self.log = []
        self.workspace = None  # cuBLAS's, which torch keeps until it is told to drop it

    def launch(self, ns, launch_ns=0):
        self.host += launch_ns
        if self.on_side_stream:
            self.other_stream = max(self.other_stream, self.host) + ns
        else:
            self.stream = max(self.stream, self.host) + ns

    @contextmanager
    def switch(self, stream):
        self.on_side_stream = True
        yield
        self.on_side_stream = False

    def synchronize(self):
        self.host = max(self.host, self.stream, self.other_stream)

    def event(self, enable_timing=False):
        self.events.append(event := SimpleNamespace(cuda_event=len(self.events) + 1))
        event.elapsed_time = lambda later: (later.at - event.at) / 1e6
        event.wait = lambda: setattr(self, "stream", max(self.stream, event.at))
        event.record = lambda: setattr(event, "at", max(self.stream, self.host))
        return event

    def driver(self):
        """The driver's functions that act on a whole context. Each takes the host longer than the least hold."""

        def wait(context, handle):
            self.host += 100_000
            self.other_stream = max(self.other_stream, self.events[handle.value - 1].at)

        def record(context, handle):
            self.host += 100_000
            self.events[handle.value - 1].at = max(self.stream, self.other_stream, self.host) + self.join_ns

        return SimpleNamespace(cuCtxGetCurrent=lambda context: 0, cuCtxWaitEvent=wait, cuCtxRecordEvent=record)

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
    model.card = card = SimpleNamespace(
        name="Model", major=9, uuid="none", total_memory=2**33, L2_cache_size=CACHE_BYTES
    )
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
        "stream": model.switch,
        "graph": lambda *args, **kwargs: nullcontext(),
        **dict.fromkeys(["set_device", "Stream", "empty_cache", "reset_peak_memory_stats"], lambda *args: None),
    }
    for name, stand_in in stand_ins.items():
        assert hasattr(torch.cuda, name)
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: setattr(model, "workspace", None))
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.backends.cudnn, "version", lambda: 90000)
    monkeypatch.setattr(timers, "perf_counter_ns", lambda: model.host)
    monkeypatch.setattr(fence, "_load_driver", model.driver)
    monkeypatch.setattr(triton.runtime.driver, "_active", SimpleNamespace(get_current_target=lambda: None))
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with model:
        yield model


def test_a_gpu_is_timed_by_cold_events_and_never_interpreted(gpu):
    backend = open_backend(Settings())
    assert (backend.device.kind, backend.timer, backend.cache) == ("cuda", "device", "cold")
    assert (backend.shortest_sample_ns, backend.device.notice) == (0, None)
    assert os.environ["TRITON_INTERPRET"] == "0"
    assert (backend.live_memory(), backend.peak_memory()) == (0, 500)


@settings(derandomize=True, max_examples=40, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(kernels=st.integers(1, 50), ns=st.integers(1_000, 10**6), launch_ns=st.integers(1_000, 300_000))
def test_launch_gaps_are_in_the_host_time_alone(gpu, kernels, ns, launch_ns):
    job = Job(lambda: [gpu.launch(ns, launch_ns) for _ in range(kernels)])
    timing = timers.Stopwatch(CACHE_BYTES, fence.Fence()).sample(job)
    assert timing.ns == pytest.approx(kernels * ns)
    assert timing.host_ns == kernels * launch_ns


@pytest.mark.parametrize(("cache", "expected"), [("cold", [4 * CACHE_BYTES, "call"] * 2), ("warm", ["call"] * 2)])
def test_only_a_cold_call_follows_a_sweep(gpu, cache, expected):
    backend = open_backend(Settings(cache=cache))
    gpu.log.clear()
    backend.time([Job(lambda: gpu.log.append("call"))])
    assert gpu.log == expected


@pytest.mark.parametrize("side_ns", [0, 500, 3_000, 190_000, 5_000_000])
@pytest.mark.parametrize("own_ns", [0, 2_000])
def test_work_on_another_stream_is_counted_however_short(gpu, own_ns, side_ns):
    backend = open_backend(Settings())
    elsewhere = backend.on_another_stream(lambda: gpu.launch(side_ns))
    (timing,) = backend.time([Job(lambda: (elsewhere(), gpu.launch(own_ns)))])
    assert timing.ns == pytest.approx(max(own_ns, side_ns))


@pytest.mark.parametrize("functions", [{}, {"cuCtxWaitEvent": lambda *_: 801}], ids=["absent", "failing"])
def test_a_driver_without_a_fence_says_so_and_refuses_what_the_host_can_see(gpu, monkeypatch, functions):
    monkeypatch.setattr(fence, "_load_driver", lambda: SimpleNamespace(cuCtxGetCurrent=lambda _: 0, **functions))
    backend = open_backend(Settings())
    assert "cuCtxWaitEvent" in backend.device.notice
    with pytest.raises(RuntimeError, match="another stream"):
        backend.time([Job(backend.on_another_stream(lambda: gpu.launch(5_000_000)))])


def test_one_interruption_is_no_error(gpu):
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


def test_a_call_that_leaves_its_graph_empty_is_declined(gpu, monkeypatch):
    @contextmanager
    def capture_nothing(graph, stream):
        yield
        warnings.warn("The CUDA Graph is empty. This usually means that...", stacklevel=1)  # torch's words

    monkeypatch.setattr(torch.cuda, "graph", capture_nothing)
    with pytest.raises(Unsupported, match="its graph is empty"):
        timers.as_graph(lambda: None, None)


def test_ceilings_count_the_work_and_leave_tf32_off(gpu):
    flops, bandwidth = open_backend(Settings()).peaks()
    large = 2 * 8192**3 / 1e-3
    assert flops == pytest.approx({"float32": large / 8, "float16": large, "bfloat16": large, "tf32": 2 * large})
    assert bandwidth == pytest.approx(2**30 / 1e-3)
    assert torch.get_float32_matmul_precision() == "highest"


def plan(backend, case, name):
    return KERNELS["torch-cuda", case.workload, name].plan(case, backend, {})


def test_a_card_without_bfloat16_declines_to_compile_it(gpu):
    gpu.card.major = 7
    backend = open_backend(Settings())
    with pytest.raises(Unsupported, match="compiling bfloat16 needs compute capability 8"):
        plan(backend, Gram(dtype="bfloat16"), "compiled")
    with pytest.raises(Unsupported, match="compiling bfloat16"):
        peers.flex(Attention(dtype="bfloat16", mask="full"), backend)
    assert plan(backend, Gram(dtype="float16"), "compiled").call


@pytest.mark.parametrize("missing", ["C compiler", "Python.h"])
def test_without_a_toolchain_only_triton_is_declined_and_the_notice_says_why(gpu, monkeypatch, tmp_path, missing):
    """Triton's real driver tries its real build."""
    monkeypatch.setattr(triton.runtime.driver, "_active", None)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_LIBCUDA_PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    if missing == "C compiler":
        monkeypatch.setenv("PATH", str(tmp_path))
    else:
        monkeypatch.setattr(sysconfig, "get_paths", lambda *args, **kwargs: {"include": str(tmp_path)})
    backend = open_backend(Settings())
    assert missing in backend.device.notice
    assert plan(backend, Gram(), "eager").call
    with pytest.raises(Unsupported, match=toolchain.DECLINED):
        plan(backend, Gram(), "compiled")
    with pytest.raises(Unsupported, match=toolchain.DECLINED):
        triton.JITFunction(plan)[(1,)](1, 2, 3)
