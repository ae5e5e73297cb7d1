"""The CUDA provider. Sessions, copies and timing events all share one stream of ours, which keeps them in order."""

from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from importlib import import_module
from io import StringIO
from math import ceil
from time import perf_counter_ns
from typing import Any
from uuid import UUID

import onnxruntime as ort

from kernelmark.backend import HOST_TIMER, Call, Device, Job, Settings, Timing
from kernelmark.backends.nvidia import Monitor, require_no_card
from kernelmark.errors import Unsupported
from kernelmark.workloads import Case, Gram
from kernelmark_ort.binding import Bound, trace
from kernelmark_ort.device import VERSIONS, Ort, new_run_options
from kernelmark_ort.graph import Value, onnx_type

SIDE = 8192  # of a square matrix: in float32 it is 256 MiB, at least twice any L2 cache
_LONGEST_HOLD_NS = 20_000_000
_ERRORS_ONLY = 3


class NoCuda(Exception):
    """Why the CUDA provider can't be used."""


class Cuda(Ort):
    provider = "CUDAExecutionProvider"
    largest_tensor = 2**31 - 1  # its elementwise kernels count in int32

    def __init__(self, settings: Settings, index: int) -> None:
        self.index = index
        self._find()
        self.timer, self.cache = settings.pick_timer({"device": ("cold", "warm"), **HOST_TIMER})
        self.shortest_sample_ns = 1_000_000 if self.timer == "host" else 0
        self._ask("SetDevice", index)
        (card,) = self._ask("GetDeviceProperties", index)
        self.capability = (card.major, card.minor)
        self._monitor = Monitor(f"GPU-{UUID(bytes=card.uuid.bytes)}")
        name, driver = card.name.decode(), self._monitor.driver()
        self.device = Device(name=name, kind="cuda", versions=VERSIONS, driver=driver, memory=card.totalGlobalMem)
        (self._stream,) = self._ask("StreamCreate")
        (self._start,), (self._stop,) = self._ask("EventCreate"), self._ask("EventCreate")
        self.run_options = new_run_options()
        self.run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._load_provider()

    def _ask(self, name: str, *arguments: Any) -> list[Any]:
        status, *results = getattr(self._runtime, f"cuda{name}")(*arguments)
        if status != self._runtime.cudaError_t.cudaSuccess:
            raise RuntimeError(f"cuda{name} failed with {status.name}")
        return results

    def _find(self) -> None:
        """The GPU wheel lists its provider even with no GPU, so ask the driver too."""
        if self.provider not in ort.get_available_providers():
            raise NoCuda("this build of ONNX Runtime has no CUDA provider; install onnxruntime-gpu")
        try:
            self._runtime = import_module("cuda.bindings.runtime")
        except ImportError as error:
            raise NoCuda("cuda-bindings is not installed") from error
        try:
            (count,) = self._ask("GetDeviceCount")
        except RuntimeError as error:
            require_no_card("ONNX Runtime", "13.0")
            raise NoCuda("found no NVIDIA GPU with a driver for CUDA 13") from error
        if self.index >= count:
            raise NoCuda(f"the last GPU is cuda:{count - 1}")

    def _load_provider(self) -> None:
        """Run a first session now, so that a missing library isn't later mistaken for a missing operator."""
        # Each session that names a `device_id` would warn, falsely, "No registered plugin EP device found".
        ort.set_default_logger_severity(_ERRORS_ONLY)
        with redirect_stdout(StringIO()) as complaints:
            ort.preload_dlls()
        try:
            # It empties the cache by reading. Writing would leave dirty lines for the timed call to evict.
            self._sweep = self._on_zeros(lambda x: x @ x[:1].mT, "float32")
        except Unsupported as error:
            cause = complaints.getvalue().partition("\n")[0] or "it needs onnxruntime-gpu[cuda,cudnn]"
            raise NoCuda(f"ONNX Runtime can't load its CUDA provider: {cause}") from error
        self._sweep_ns = min(self._between_events(Job(self._sweep)) for _ in range(4))

    def _on_zeros(self, function: Callable[[Value], Value], dtype: str) -> Call:
        bind = trace(function, Gram.create({"rows": SIDE, "cols": SIDE, "dtype": dtype}), self).bind
        assert bind
        x = self.empty((SIDE, SIDE), onnx_type(dtype))
        self.fill(x.data_ptr(), 0, x.tensor_size_in_bytes())
        return bind(x)

    def admit(self, case: Case) -> None:
        if case.dtype == "bfloat16" and self.capability < (8, 0):
            raise Unsupported("bfloat16 needs a GPU of compute capability 8.0 or later")

    def working_size(self, case: Case) -> int:
        return case.item_size

    def provider_options(self) -> dict[str, str]:
        # The arena keeps its default growth. Under `kSameAsRequested` it can't reuse a freed block for a larger tensor,
        # so a graph of growing tensors, as `block-gather` is under a causal mask, would hold all of them at once.
        return {
            "device_id": str(self.index),
            "user_compute_stream": str(int(self._stream)),
            "use_tf32": "0",  # on by default, which would make float32 a false label
        }

    def session_options(self) -> Any:
        options = super().session_options()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        return options

    def copy(self, target: int, source: int, size: int) -> None:
        self._ask("MemcpyAsync", target, source, size, self._runtime.cudaMemcpyKind.cudaMemcpyDefault, self._stream)
        self.wait(None)

    def fill(self, target: int, byte: int, size: int) -> None:
        self._ask("MemsetAsync", target, byte, size, self._stream)

    def wait(self, result: Any) -> None:
        self._ask("DeviceSynchronize")  # not only our stream: a user's session may have its own

    def capture(self, call: Call) -> Call:
        if self.timer == "device" and not isinstance(call, Bound):
            raise Unsupported("events can't see a session on another stream; use binding.plan, or --timer host")
        return call

    def time(self, jobs: Iterable[Job]) -> list[Timing]:
        self.wait(None)
        timings = super().time(jobs) if self.timer == "host" else list(map(self._sample, jobs))
        self._monitor.observe()
        return timings

    def _sample(self, job: Job) -> Timing:
        """The job runs twice: by the host's clock, and then between events, queued behind enough sweeps.

        An idle GPU would stamp the first event at once, and count the gaps while the host launches each node.
        """
        start = perf_counter_ns()
        for _ in range(job.calls):
            job.call()
        launch_ns = perf_counter_ns() - start
        self.wait(None)
        host_ns = perf_counter_ns() - start
        for _ in range(1 + ceil(min(3 * launch_ns, _LONGEST_HOLD_NS) / self._sweep_ns)):
            self._sweep()
        if self.cache == "warm":
            job.call()
        return Timing(self._between_events(job), host_ns / job.calls)

    def _between_events(self, job: Job) -> float:
        self._ask("EventRecord", self._start, self._stream)
        for _ in range(job.calls):
            job.call()
        self._ask("EventRecord", self._stop, self._stream)
        self.wait(None)
        (milliseconds,) = self._ask("EventElapsedTime", self._start, self._stop)
        return milliseconds * 1e6 / job.calls

    def peaks(self) -> tuple[dict[str, float], float]:
        """The best rate of a large product, and the memory bus's own, at two transfers a clock."""
        flops = {}
        for dtype in ("float32", "float16", "bfloat16")[: 3 if self.capability >= (8, 0) else 2]:
            product = Job(self._on_zeros(lambda x: x @ x, dtype))
            flops[dtype] = 2e9 * SIDE**3 / min(self._between_events(product) for _ in range(6))
        (kilohertz,), (bits,) = (
            self._ask("DeviceGetAttribute", getattr(self._runtime.cudaDeviceAttr, f"cudaDevAttr{name}"), self.index)
            for name in ("MemoryClockRate", "GlobalMemoryBusWidth")
        )
        return flops, 2e3 * kilohertz * bits / 8

    def conditions(self) -> dict[str, Any]:
        return self._monitor.summary()
