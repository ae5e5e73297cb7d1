"""The CUDA backend's own logic, on a stand-in for the runtime. None of this is evidence about a GPU."""

from types import SimpleNamespace

import onnxruntime as ort
import pytest

from kernelmark import Unsupported
from kernelmark.backend import Job, Settings
from kernelmark.errors import UsageError
from kernelmark.workloads import Attention
from kernelmark_ort import cuda
from kernelmark_ort.backend import open_backend
from kernelmark_ort.contrib import sparse_attention
from kernelmark_ort.device import Ort
from kernelmark_ort.graph import Graph

runtime = pytest.importorskip("cuda.bindings.runtime")


def has_gpu():
    try:
        return runtime.cudaGetDeviceCount()[0] == runtime.cudaError_t.cudaSuccess
    except RuntimeError:
        return False


pytestmark = pytest.mark.skipif(has_gpu(), reason="the stand-in's handles must never reach a driver")


@pytest.fixture
def log(monkeypatch):
    """The runtime's calls by name. Their results are the bindings' real types."""
    card, calls = runtime.cudaDeviceProp(), []
    card.name, card.major, card.minor, card.totalGlobalMem = b"Stand-in".ljust(256, b"\0"), 9, 0, 2**36
    results = {
        **dict.fromkeys(["SetDevice", "MemcpyAsync", "MemsetAsync", "DeviceSynchronize", "EventRecord"], ()),
        "GetDeviceCount": [1],
        "GetDeviceProperties": [card],
        "StreamCreate": [runtime.cudaStream_t(64)],
        "EventCreate": [runtime.cudaEvent_t(128)],
        "EventElapsedTime": [0.25],
        "DeviceGetAttribute": [4000],
    }

    def stand_in(name):
        assert hasattr(runtime, f"cuda{name}")
        return lambda *arguments: (calls.append(name) or runtime.cudaError_t.cudaSuccess, *results[name])

    types = {name: getattr(runtime, name) for name in ("cudaError_t", "cudaMemcpyKind", "cudaDeviceAttr")}
    module = SimpleNamespace(**types, **{f"cuda{name}": stand_in(name) for name in results})
    monkeypatch.setattr(cuda, "import_module", lambda name: module)
    monkeypatch.setattr(cuda, "SIDE", 8)
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    return calls


class OnTheHost(cuda.Cuda):
    provider, provider_options, session_options = Ort.provider, Ort.provider_options, Ort.session_options

    def empty(self, shape, element_type):
        return ort.OrtValue.ortvalue_from_shape_and_type(list(shape), element_type)


def test_a_provider_that_falls_back_to_the_cpu_is_never_called_cuda(log):
    with pytest.raises(UsageError, match="can't load its CUDA provider"):
        open_backend(Settings(device="cuda"))
    device = open_backend(Settings()).device
    assert device.kind == "cpu"
    assert "can't load its CUDA provider" in device.notice


def test_sessions_print_no_false_warning(log, capfd):
    ort.set_default_logger_severity(2)  # as it is in a new process
    open_backend(Settings())
    assert "No registered plugin EP device" not in capfd.readouterr().err


def test_a_gpu_beyond_the_last(log):
    with pytest.raises(UsageError, match="the last GPU is cuda:0"):
        open_backend(Settings(device="cuda:1"))


@pytest.mark.parametrize(("cache", "before"), [("cold", "sweep"), ("warm", "call")])
def test_the_events_enclose_the_call_alone(log, cache, before):
    backend = OnTheHost(Settings(cache=cache), 0)
    backend._sweep = lambda: log.append("sweep")
    (timing,) = backend.time([Job(lambda: log.append("call"))])
    assert log[-6:] == [before, "EventRecord", "call", "EventRecord", "DeviceSynchronize", "EventElapsedTime"]
    assert (timing.ns, backend.device.name) == (250_000, "Stand-in")


def test_the_units_of_the_peaks(log):
    backend = OnTheHost(Settings(), 0)
    backend.capability = (7, 5)
    assert backend.peaks() == (dict.fromkeys(["float32", "float16"], 2 * 8**3 / 250e-6), 2 * 4e6 * 500)


def test_the_device_timer_declines_a_call_that_it_might_not_see(log):
    with pytest.raises(Unsupported, match="--timer host"):
        OnTheHost(Settings(), 0).capture(print)
    assert OnTheHost(Settings(timer="host"), 0).capture(print) is print


@pytest.mark.parametrize(
    ("capability", "params", "reason"),
    [
        ((10, 0), {}, "compute capability"),
        ((9, 0), {"head_dim": 64}, "head_dim=128"),
        ((9, 0), {"q_len": 2}, "a single token"),
    ],
)
def test_sparse_attention_declines_what_its_cuda_kernels_lack(log, capability, params, reason):
    backend = OnTheHost(Settings(), 0)
    backend.capability = capability
    with pytest.raises(Unsupported, match=reason):
        sparse_attention(Attention(**{"mask": "block-sparse", "head_dim": 128, "dtype": "float16"} | params), backend)


def test_a_tensor_too_large_to_index_is_declined():
    x = Graph(cuda.Cuda.largest_tensor).value((128, 4096, 128), "float16")
    with pytest.raises(Unsupported, match="2,147,483,648 elements"):
        x @ x.mT


def test_the_cpu_does_not_stand_in_for_a_card_whose_driver_is_too_old(monkeypatch):
    from kernelmark.backends import nvidia
    from kernelmark.errors import UsageError
    from kernelmark_ort.backend import open_backend

    def no_driver(self, name, *arguments):
        raise RuntimeError("cudaErrorInsufficientDriver")

    answers = {"nvmlDeviceGetCount": 1, "nvmlSystemGetDriverVersion": "550", "nvmlSystemGetCudaDriverVersion": 12040}
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(nvidia._Nvml, "ask", lambda self, name, *arguments: answers.get(name))
    monkeypatch.setattr("kernelmark_ort.cuda.Cuda._ask", no_driver)
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])
    pytest.importorskip("cuda.bindings.runtime")
    with pytest.raises(UsageError, match="needs driver 580"):
        open_backend(Settings())
