"""The CUDA provider. Sessions, copies and timing events all share one stream of ours, which keeps them in order."""

from collections.abc import Iterable
from contextlib import redirect_stdout
from importlib import import_module
from io import StringIO
from time import perf_counter_ns
from typing import Any

import onnxruntime as ort
from onnx import TensorProto

from kernelmark.backend import Device, Job, Settings, Timing
from kernelmark.errors import Unsupported
from kernelmark.workloads import Case
from kernelmark_ort.device import VERSIONS, Ort
from kernelmark_ort.graph import Graph

_FLUSH_BYTES = 2**28  # several times any L2 cache


class NoCuda(Exception):
    """Why the CUDA provider can't be used."""


class Cuda(Ort):
    provider = "CUDAExecutionProvider"
    largest_tensor = 2**31 - 1  # its elementwise kernels count in int32, unchecked

    def __init__(self, settings: Settings, index: int) -> None:
        self.index = index
        self._find()
        self.timer, self.cache = settings.pick_timer({"device": ("cold", "warm"), "host": ("warm",)})
        self._ask("SetDevice", index)
        (card,) = self._ask("GetDeviceProperties", index)
        (driver,) = self._ask("DriverGetVersion")
        self.capability = (card.major, card.minor)
        self.device = Device(
            name=card.name.decode(),
            kind="cuda",
            versions=VERSIONS,
            driver=f"CUDA {driver // 1000}.{driver % 1000 // 10}",
            memory=card.totalGlobalMem,
        )
        (self._stream,) = self._ask("StreamCreate")
        self._events = [self._ask("EventCreate")[0] for _ in range(2)]
        self.run_options = ort.RunOptions()
        self.run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._load_provider()
        if self.timer == "device":
            self.shortest_sample_ns = 0
            self._flush = self.empty([max(_FLUSH_BYTES, 2 * card.l2CacheSize)], TensorProto.UINT8)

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
            raise NoCuda("no NVIDIA GPU with a driver for CUDA 13 was found") from error
        if self.index >= count:
            raise NoCuda(f"there is no cuda:{self.index}; the last GPU is cuda:{count - 1}")

    def _load_provider(self) -> None:
        """Try one product now, so that a missing library isn't later mistaken for a missing operator."""
        with redirect_stdout(StringIO()) as complaints:
            ort.preload_dlls()
        graph = Graph()
        x = graph.value((2, 2), "float32")
        try:
            self.session(graph.finish([x], [x @ x])[0])
        except Exception as error:
            cause = complaints.getvalue().partition("\n")[0] or error.__cause__ or error
            raise NoCuda(f"the CUDA provider won't load ({cause}); install onnxruntime-gpu[cuda,cudnn]") from error

    def admit(self, case: Case) -> None:
        if case.dtype == "bfloat16" and self.capability < (8, 0):
            raise Unsupported("bfloat16 needs a GPU of compute capability 8.0 or later")

    def working_size(self, case: Case) -> int:
        return case.item_size

    def provider_options(self) -> dict[str, str]:
        return {
            "device_id": str(self.index),
            "user_compute_stream": str(int(self._stream)),
            "use_tf32": "0",  # on by default, which would make float32 a false label
            "arena_extend_strategy": "kSameAsRequested",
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

    def time(self, jobs: Iterable[Job]) -> list[Timing]:
        if self.timer == "host":
            return super().time(jobs)
        return [self._sample(job) for job in jobs]

    def _sample(self, job: Job) -> Timing:
        start, end = self._events
        (by_host,) = super().time([job])
        if self.cache == "cold":
            self.fill(self._flush.data_ptr(), 0, self._flush.tensor_size_in_bytes())
        self._ask("EventRecord", start, self._stream)
        for _ in range(job.calls):
            job.call()
        self._ask("EventRecord", end, self._stream)
        self.wait(None)
        (milliseconds,) = self._ask("EventElapsedTime", start, end)
        return Timing(milliseconds * 1e6 / job.calls, by_host.host_ns)
