"""An NVIDIA GPU, or the CPU with Triton's interpreter in its place."""

import os
import sys
from collections.abc import Hashable, Iterable
from importlib.util import find_spec
from typing import Any

import torch

from kernelmark.backend import HOST_TIMER, Array, Call, Device, Job, Settings, Timing
from kernelmark.backends.nvidia import Monitor, require_no_card
from kernelmark.backends.torch.device import Accelerator, Cpu, Torch, open_device, versions
from kernelmark.errors import Unsupported
from kernelmark_cuda import toolchain
from kernelmark_cuda.ceilings import ceilings
from kernelmark_cuda.checksums import checksums
from kernelmark_cuda.fence import Fence, NoFence
from kernelmark_cuda.timers import Stopwatch, as_graph

TIMERS = {"device": ("cold", "warm"), "graph": ("cold", "warm"), **HOST_TIMER}


class Cuda(Accelerator):
    kind = "cuda"
    out_of_memory = ("out of memory", "STATUS_ALLOC_FAILED", "out of resource")  # torch's, cuBLAS's, Triton's

    @staticmethod
    def obstacle(index: int) -> str | None:
        if not torch.cuda.is_available():
            require_no_card("torch", torch.version.cuda)
            if not torch.backends.cuda.is_built():
                return "this build of torch has no CUDA"
            return f"torch finds no NVIDIA GPU with a driver for CUDA {torch.version.cuda}"
        count = torch.cuda.device_count()
        return None if index < count else f"torch finds {count}, numbered from 0"

    def __init__(self, settings: Settings, index: int) -> None:
        super().__init__(settings, index)
        self.timer, self.cache = settings.pick_timer(TIMERS)
        self.shortest_sample_ns = 1_000_000 if self.timer == "host" else 0
        torch.cuda.set_device(index)
        card = torch.cuda.get_device_properties(index)
        self._monitor = Monitor(f"GPU-{card.uuid}")
        self._notices: list[str] = []
        self._capture_stream = torch.cuda.Stream()
        self._stopwatch = Stopwatch(card.L2_cache_size if self.cache == "cold" else 0, self._open_fence())
        self._has_bfloat16 = card.major >= 8
        os.environ["TRITON_INTERPRET"] = "0"  # Triton reads it as it is imported, and as each kernel is defined
        self._triton_obstacle = toolchain.start_triton()
        if self._triton_obstacle:
            self._notices.append(f"{self._triton_obstacle}. Triton's kernels, `compiled` and `flex` are unsupported.")
        # cuBLAS keeps a workspace from its first product on. Like the stopwatch's buffer, it is no kernel's memory.
        if self.timer != "graph":  # there, each graph holds its own
            torch.mm(*torch.ones(2, 8, 8, device=self.torch_device))
        self._own_bytes = torch.cuda.memory_allocated()
        libraries = {"cuda": torch.version.cuda, "cudnn": torch.backends.cudnn.version()}
        self.device = Device(
            name=card.name,
            kind=self.kind,
            versions=versions() | {name: str(version) for name, version in libraries.items() if version},
            driver=self._monitor.driver(),
            memory=card.total_memory,
            notice=" ".join(self._notices) or None,
        )

    def _open_fence(self) -> Fence | None:
        if self.timer != "device":  # a graph is replayed on one stream, and the host's clock waits for them all
            return None
        try:
            return Fence()
        except NoFence as reason:
            self._notices.append(
                f"This driver can't make events wait for every stream, as those from 555 on can ({reason}). "
                "Time a kernel that uses streams of its own with --timer graph."
            )
            return None

    def require_compiler(self, dtype: str) -> None:
        if self._triton_obstacle:
            raise Unsupported(toolchain.DECLINED)
        if dtype == "bfloat16" and not self._has_bfloat16:
            raise Unsupported(
                f"compiling bfloat16 needs compute capability 8.0 or later, which {self.device.name} lacks"
            )

    def on_another_stream(self, call: Call) -> Call:
        """A call that queues the same work on a side stream, and never joins it. It is for testing the timer."""
        stream = torch.cuda.Stream()

        def unjoined() -> Any:
            with torch.cuda.stream(stream):
                return call()

        return unjoined

    def fingerprint(self, array: Array) -> Hashable:
        return checksums(self.plain(array))

    def wait(self, result: Any) -> None:
        torch.cuda.synchronize()

    def capture(self, call: Call) -> Call:
        call = super().capture(call)
        return as_graph(call, self._capture_stream) if self.timer == "graph" else call

    def time(self, jobs: Iterable[Job]) -> list[Timing]:
        self.wait(None)
        timings = super().time(jobs) if self.timer == "host" else [self._stopwatch.sample(job) for job in jobs]
        self._monitor.observe()
        return timings

    def peaks(self) -> tuple[dict[str, float], float]:
        return ceilings()

    def live_memory(self) -> int:
        return torch.cuda.memory_allocated() - self._own_bytes

    def peak_memory(self) -> int:
        peak = torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return peak - self._own_bytes

    def conditions(self) -> dict[str, Any]:
        return self._monitor.summary()


class Interpreter(Cpu):
    def __init__(self, settings: Settings, notice: str | None = None) -> None:
        super().__init__(settings, notice)
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it as it is imported, and as each kernel is defined
        if find_spec("triton"):
            from kernelmark_cuda.interpreter import driver, repairs

            driver.stand_in()
            repairs.repair()

    def interpreted(self) -> bool:
        """The interpreter leaves the index of its last program behind."""
        builder = getattr(sys.modules.get("triton.runtime.interpreter"), "interpreter_builder", None)
        return builder is not None and vars(builder).pop("grid_idx", None) is not None


def open_backend(settings: Settings) -> Torch:
    # Triton 3.10 stops fusing a multiply and an add by default, which would change users' kernels' times and rounding.
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")
    return open_device(settings, Cuda, Interpreter)
