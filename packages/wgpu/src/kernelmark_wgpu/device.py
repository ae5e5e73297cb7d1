"""The backend. A kernel's call queues dispatches, and the backend submits and times them as one compute pass."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from math import prod
from time import perf_counter_ns
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np
import wgpu
from numpy.typing import NDArray

from kernelmark.backend import HOST_TIMER, Backend, Call, Job, Settings, Timing
from kernelmark.errors import Unsupported, UsageError
from kernelmark.workloads import Case
from kernelmark.workloads.precision import is_float
from kernelmark.workloads.tensor import Tensor
from kernelmark_wgpu import adapter, timestamps, waiting, wgsl
from kernelmark_wgpu.arrays import Array, Fetched, buffer_size, ceil_div

_USAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
_WANTED_FEATURES = {"timestamp-query", "shader-f16", "subgroup"}
_INTEL = 0x8086
_LARGEST_ARRAY = 2**31 - 4  # bytes; the shaders index with i32
_LARGEST_CACHE = 2**28  # bytes; twice any GPU's last level
_SHORTEST_BATCH_NS = 2_000_000


class Dispatch(NamedTuple):
    pipeline: Any
    bind_group: Any
    grid: tuple[int, ...]
    arrays: Sequence[Array]  # so that they count as live


class WebGPU(Backend):
    def __init__(self, settings: Settings) -> None:
        self.adapters = adapter.available()
        chosen = adapter.choose(self.adapters, settings)
        self.device, self.software = adapter.describe(chosen, settings), adapter.is_software(chosen)
        self.features = _WANTED_FEATURES & chosen.features
        self._gpu = chosen.request_device_sync(required_features=sorted(self.features))
        self._wait_until_idle = waiting.waiter(self._gpu)
        self.limits: dict[str, int] = self._gpu.limits
        sizes = (self.limits["max-storage-buffer-binding-size"], self.limits["max-buffer-size"], _LARGEST_ARRAY)
        self.largest_array = min(sizes)
        self._compile = lru_cache(maxsize=64)(self._pipeline)
        self._buffers: WeakSet[Any] = WeakSet()
        self._queued: list[Dispatch] = []
        self._submissions = 0
        self._choose_timer(settings)

    def _choose_timer(self, settings: Settings) -> None:
        offered: dict[str, tuple[str, ...]] = dict(HOST_TIMER)
        if settings.timer != "host" and (self.device.timed or settings.timer or settings.cache):
            if not (problem := self._start_timestamps()):
                offered = {"device": ("warm", "cold") if self.software else ("cold", "warm"), **offered}
            elif settings.timer == "device":
                raise UsageError(f"this adapter has no usable device timer: {problem}; use --timer host")
            else:
                notice = f"The host's clock times this adapter, because {problem}."
                self.device = replace(self.device, notice=" ".join(filter(None, [self.device.notice, notice])))
        self.timer, self.cache = settings.pick_timer(offered)
        if self.timer == "device":
            self.shortest_sample_ns = 0
        else:
            self.shortest_sample_ns = self._shortest_batch_ns()

    def _shortest_batch_ns(self) -> int:
        """Every sample by the host's clock includes one submission and its wait. Keep them a twentieth of it."""
        almost_nothing = Job(self.launcher([self._sweep(16)], self.empty((1,))))
        round_trip_ns = min(self.time([almost_nothing] * 8)).ns
        return max(_SHORTEST_BATCH_NS, int(20 * round_trip_ns))

    def _start_timestamps(self) -> str | None:
        if "timestamp-query" not in self.features:
            return "it has no timestamp queries"
        self._timestamps = timestamps.Timestamps(self._gpu)
        work = self._sweep(2**22) if self.software else self._eviction
        return timestamps.disagreement(lambda amount: self._time_pass([work] * amount))

    # Arrays

    def empty(self, shape: tuple[int, ...], dtype: str = "float32", name: str = "an array") -> Array:
        """A new array, of zeros."""
        self.require_binding(name, shape, dtype)
        buffer = self._gpu.create_buffer(size=buffer_size(shape, dtype), usage=_USAGE)
        self._buffers.add(buffer)
        return Array(buffer, shape, dtype)

    def constant(self, values: NDArray[Any]) -> Array:
        return self._write(self.empty(values.shape, values.dtype.name), values)

    def upload(self, tensor: Tensor) -> Array:
        return self._write(self.empty(tensor.shape, tensor.dtype, tensor.name), tensor.values)

    def refill(self, array: Array, tensor: Tensor) -> Array:
        return self._write(array, tensor.values)

    def poison(self, array: Array | Fetched) -> None:
        if isinstance(array, Array):
            self._write(array, np.array(np.nan if is_float(array.dtype) else -1))

    def _write(self, array: Array, values: NDArray[Any]) -> Array:
        padded = np.zeros(array.buffer.size, np.uint8)
        padded.view(array.dtype)[: prod(array.shape)] = values.reshape(-1)
        self._submit()  # what was queued must see the old values
        self._gpu.queue.write_buffer(array.buffer, 0, padded)
        self.wait(array)  # or the copy would run inside the next sample
        return array

    def download(self, array: Any) -> tuple[NDArray[Any], str]:
        if isinstance(array, Fetched):
            return array.values, array.values.dtype.name
        if not isinstance(array, Array):
            raise TypeError(f"expected an array from backend.empty, not {type(array).__name__}")
        self.wait(array)  # or the read would block on the kernel, which can hang on Metal
        data = self._gpu.queue.read_buffer(array.buffer)
        return np.frombuffer(data, array.dtype, prod(array.shape)).reshape(array.shape), array.dtype

    def live_memory(self) -> int:
        """Of arrays. WebGPU doesn't tell how much its allocator has reserved."""
        return sum(buffer.size for buffer in self._buffers)

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError | wgpu.GPUOutOfMemoryError)

    # Limits

    def admit(self, case: Case) -> None:
        if case.dtype == "bfloat16":
            raise Unsupported("WebGPU has no bfloat16; use --set dtype=float16 or float32")
        if case.dtype == "float16" and "shader-f16" not in self.features:
            raise Unsupported("this adapter lacks the shader-f16 feature; use --set dtype=float32")
        if not case.contiguous:
            raise Unsupported("WebGPU's buffers have no strides; use --set layout=contiguous")
        for tensor in case.inputs(0):
            self.require_binding(tensor.name, tensor.shape, tensor.dtype)
        self.require_binding("the output", case.output_shape, case.dtype)

    def require_binding(self, name: str, shape: tuple[int, ...], dtype: str) -> None:
        if (size := buffer_size(shape, dtype)) > self.largest_array:
            raise Unsupported(
                f"{name} would take {ceil_div(size, 2**20):,} MiB, "
                f"and this adapter binds at most {self.largest_array // 2**20:,} MiB in one buffer"
            )

    # Shaders

    @cached_property
    def subgroup_size(self) -> int:
        """The threads that any shader can count on to share a subgroup; 0 without subgroups."""
        if "subgroup" not in self.features:
            return 0
        out = self.empty((128, 1), "int32")
        self._queued.append(self.assembled(["subgroup_size"], {"out": out}, 1, THREADS=128))
        # Drivers may choose a size for each shader: 8, 16 or 32 on Intel's GPUs, and 32 or more on the others.
        return min(int(self.download(out)[0].min()), 8 if self._gpu.adapter.info["vendor_id"] == _INTEL else 32)

    def _pipeline(self, source: str) -> Any:
        return self._gpu.create_compute_pipeline(
            layout="auto", compute={"module": self._gpu.create_shader_module(code=source)}
        )

    def dispatch(self, source: str, arrays: Sequence[Array], grid: tuple[int, ...]) -> Dispatch:
        """Compile WGSL with one entry point, and bind the arrays to its group 0, in order."""
        pipeline = self._compile(source)
        entries = [{"binding": n, "resource": {"buffer": array.buffer}} for n, array in enumerate(arrays)]
        group = self._gpu.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
        return Dispatch(pipeline, group, grid, arrays)

    def assembled(
        self, pieces: Sequence[str], arrays: Mapping[str, Array], workgroups: int, **constants: float
    ) -> Dispatch:
        """A dispatch of this package's own shaders."""
        source = wgsl.assemble(pieces, arrays, constants | {"WORKGROUPS": workgroups})
        folds = ceil_div(workgroups, min(self.limits["max-compute-workgroups-per-dimension"], 65535))
        return self.dispatch(source, list(arrays.values()), (ceil_div(workgroups, folds), folds))

    def launcher(self, dispatches: Sequence[Dispatch], output: Array) -> Call:
        """The call that runs these dispatches in order, and returns the output."""

        def call() -> Array:
            self._queued += dispatches
            return output

        return call

    def _encode(self, dispatches: Sequence[Dispatch], stamps: dict[str, Any] | None = None) -> Any:
        encoder = self._gpu.create_command_encoder()
        compute = encoder.begin_compute_pass(timestamp_writes=stamps)
        for dispatch in dispatches:
            compute.set_pipeline(dispatch.pipeline)
            compute.set_bind_group(0, dispatch.bind_group)
            compute.dispatch_workgroups(*dispatch.grid)
        compute.end()
        return encoder.finish()

    def _submit(self) -> None:
        queued, self._queued = self._queued, []
        self._submissions += 1
        self._gpu.queue.submit([self._encode(queued)] if queued else [])

    def wait(self, result: Any) -> None:
        if not isinstance(result, Fetched):
            self._submit()
            self._wait_until_idle()

    # Time

    def _sweep(self, size: int) -> Dispatch:
        array = self.empty((size // 16, 4))
        self._buffers.remove(array.buffer)  # it is no kernel's memory
        return self.assembled(["sweep"], {"out": array}, ceil_div(size // 16, 128), THREADS=128, LENGTH=size // 16)

    @cached_property
    def _eviction(self) -> Dispatch:
        return self._sweep(min(_LARGEST_CACHE, self.largest_array))

    def _time_pass(self, dispatches: Sequence[Dispatch]) -> Timing:
        commands = self._encode(dispatches, self._timestamps.writes)
        start = perf_counter_ns()
        self._gpu.queue.submit([commands])
        self._wait_until_idle()
        host_ns = perf_counter_ns() - start
        return Timing(self._timestamps.read(), host_ns)

    def _sample(self, job: Job) -> Timing:
        before = self._submissions
        for _ in range(job.calls):
            job.call()
        queued, self._queued = self._queued, []
        if not queued or self._submissions != before:
            raise Unsupported("it works outside the compute pass that the device timer sees; use --timer host")
        for _ in range(3):  # Metal loses a pair of stamps now and then
            if job.restore:
                job.restore()
            if self.cache == "cold":
                self._queued.append(self._eviction)
                self.wait(None)  # some drivers would overlap it with the sample
            timing = self._time_pass(queued)
            if timestamps.plausible(timing):
                return Timing(timing.ns / job.calls, timing.host_ns / job.calls)
        raise RuntimeError(f"timestamps read {timing.ns:.0f} ns in {timing.host_ns:.0f} ns; use --timer host")

    def time(self, jobs: Iterable[Job]) -> list[Timing]:
        return list(map(self._sample, jobs)) if self.timer == "device" else super().time(jobs)
