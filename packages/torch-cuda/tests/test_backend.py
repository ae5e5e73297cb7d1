import os
import subprocess
import sys
from functools import partial
from statistics import median
from types import SimpleNamespace

import pytest
import torch

import kernelmark_cuda
from kernelmark import Request, benchmark
from kernelmark.backend import Job, Settings
from kernelmark.backends.nvidia import Monitor
from kernelmark.errors import Unsupported, UsageError
from kernelmark_cuda.backend import open_backend

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no NVIDIA GPU")


@without_gpu
def test_the_cpu_stands_in_only_when_no_device_is_named():
    backend = open_backend(Settings())
    assert backend.device.kind == "cpu"
    assert "running on the CPU" in backend.device.notice
    assert os.environ["TRITON_INTERPRET"] == "1"
    assert open_backend(Settings(device="cpu")).device.notice is None
    with pytest.raises(UsageError, match="no device cuda:1"):
        open_backend(Settings(device="cuda:1"))
    with pytest.raises(UsageError, match="no 'graph' timer"):
        open_backend(Settings(timer="graph"))
    assert os.environ["TRITON_INTERPRET"] == "1"


@pytest.fixture
def unseen_card(monkeypatch):
    """NVML sees a card with a driver for CUDA 12.4, and torch sees none."""
    import pynvml

    answers = {
        "nvmlInit": None,
        "nvmlDeviceGetCount": 1,
        "nvmlDeviceGetHandleByIndex": "card",
        "nvmlDeviceGetName": "NVIDIA A10",
        "nvmlSystemGetDriverVersion": "550.54",
        "nvmlSystemGetCudaDriverVersion": 12040,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("built_for", "words"),
    [("13.2", "needs driver 580 or later, and the driver is 550.54"), ("12.8", "can't open it"), (None, "has no CUDA")],
)
def test_the_cpu_does_not_stand_in_for_a_card_that_torch_cannot_see(unseen_card, monkeypatch, built_for, words):
    monkeypatch.setattr(torch.version, "cuda", built_for)
    with pytest.raises(UsageError, match=f"NVIDIA A10.*{words}.*--device cpu"):
        open_backend(Settings())


@without_gpu
def test_the_cpu_may_still_be_asked_for_or_the_card_hidden(unseen_card, monkeypatch):
    assert open_backend(Settings(device="cpu")).device.kind == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert open_backend(Settings()).device.kind == "cpu"


def test_floating_point_fusion_is_on_unless_the_user_says_otherwise(monkeypatch):
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "0")
    open_backend(Settings())
    assert os.environ.pop("TRITON_DEFAULT_FP_FUSION") == "0"
    open_backend(Settings())
    assert os.environ["TRITON_DEFAULT_FP_FUSION"] == "1"


def test_a_users_triton_kernel_is_never_timed_in_the_interpreter(tmp_path):
    source = tmp_path / "mine.py"
    source.write_text("""
import kernelmark, triton, triton.language as tl

@triton.jit
def square(x, out):
    tl.store(out, tl.load(x) * tl.load(x))

@kernelmark.kernel("gram", backend="torch-cuda")
def mine(case):
    def run(x):
        out = x.new_empty(1, 1)
        square[(1,)](x, out)
        return out
    return run
""")
    choice = {"kernels": ["mine", "eager"], "baseline": "mine", "set": {"rows": [1], "cols": [1]}}
    rows = benchmark(Request(backend="torch-cuda", device="cpu", load=[source], out=tmp_path, **choice))
    assert [(row.kernel, row.status) for row in rows] == [("mine", "checked"), ("eager", "ok")]


def test_the_package_loads_torch_only_for_a_library_function():
    code = "import sys, kernelmark_cuda; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert all(callable(getattr(kernelmark_cuda, name)) for name in kernelmark_cuda.__all__)
    assert not hasattr(kernelmark_cuda, "matmul")


def test_torch_compile_traces_through_the_first_use_of_a_library_function(monkeypatch):
    monkeypatch.delitem(vars(kernelmark_cuda), "matmul_transpose", raising=False)
    x = torch.randn(16, 16, generator=torch.Generator().manual_seed(0))
    x = x.to("cuda" if torch.cuda.is_available() else "cpu")
    gram = torch.compile(lambda x: kernelmark_cuda.matmul_transpose(x), fullgraph=True, backend="eager")
    torch.testing.assert_close(gram(x), x @ x.T)


def test_nvml_reports_throttling_but_not_idling(monkeypatch):
    import pynvml

    readings = SimpleNamespace(clock=1980, reasons=pynvml.nvmlClocksEventReasonGpuIdle)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", {"GPU-1": "card"}.get)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksEventReasons", lambda card: readings.reasons)
    clocks = {pynvml.NVML_CLOCK_SM: lambda: readings.clock, pynvml.NVML_CLOCK_MEM: lambda: 2619}
    monkeypatch.setattr(pynvml, "nvmlDeviceGetClockInfo", lambda card, which: clocks[which]())
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMaxClockInfo", lambda card, which: 1980)
    monitor = Monitor("GPU-1")
    monitor.observe()
    readings.clock, readings.reasons = 1400, pynvml.nvmlClocksEventReasonSwPowerCap
    monitor.observe()
    readings.clock, readings.reasons = 1980, pynvml.nvmlClocksEventReasonGpuIdle
    found = monitor.summary()
    assert (found["sm_clock_low_mhz"], found["sm_clock_high_mhz"], found["memory_clock_mhz"]) == (1400, 1980, 2619)
    assert (found["throttled"], found["throttled_by"]) == (True, ["power cap"])
    monitor.observe()
    assert monitor.summary()["throttled"] is False


@pytest.mark.parametrize("installed", [True, False])
def test_what_nvml_cannot_say_is_left_out(monkeypatch, installed):
    if not installed:
        monkeypatch.setitem(sys.modules, "pynvml", None)
    monitor = Monitor("GPU-none")
    monitor.observe()
    assert monitor.summary() == {}


@needs_gpu
@pytest.mark.parametrize("timer", ["device", "graph", "host"])
def test_on_a_gpu_each_timer_sees_twice_the_work_take_twice_as_long(timer):
    backend = open_backend(Settings(timer=timer))
    short, long = (Job(backend.capture(lambda n=n: torch.cuda._sleep(n))) for n in (10**7, 2 * 10**7))
    timings = backend.time([short, long] * 5)
    assert timings[-1].ns / timings[-2].ns == pytest.approx(2, rel=0.2)


@needs_gpu
@pytest.mark.parametrize("cycles", [40_000, 300_000])
def test_on_a_gpu_short_work_on_another_stream_is_counted(cycles):
    backend = open_backend(Settings())
    work = partial(torch.cuda._sleep, cycles)
    here, there = (backend.time([Job(call)] * 9) for call in (work, backend.on_another_stream(work)))
    assert median(t.ns for t in there) == pytest.approx(median(t.ns for t in here), rel=0.3)


@needs_gpu
def test_on_a_gpu_a_call_that_synchronises_is_declined_by_the_graph_timer():
    backend = open_backend(Settings(timer="graph"))
    with pytest.raises(Unsupported):
        backend.capture(torch.ones(1, device="cuda").item)
    assert backend.capture(lambda: torch.ones(1, device="cuda"))().item() == 1
