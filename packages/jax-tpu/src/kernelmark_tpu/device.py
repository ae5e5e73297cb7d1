"""The backend. Its device is a whole slice, unless `tpu:N` names one chip."""

import os
from collections.abc import Iterable, Sequence
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.experimental.pallas import tpu as pltpu
from numpy.typing import NDArray

from kernelmark.backend import HOST_TIMER, Array, Device, Job, Settings, Timing
from kernelmark.backends.host import cpu_name
from kernelmark.backends.jax.device import VERSIONS, JaxArrays
from kernelmark.errors import Unsupported, UsageError
from kernelmark.workloads import Case
from kernelmark.workloads.tensor import Tensor
from kernelmark_tpu import hosts, interpreter, profiler
from kernelmark_tpu.mesh import Split, fitted, make_mesh
from kernelmark_tpu.pci import has_tpu

VIRTUAL_DEVICES = 8
_TPU_TIMERS = {"device": ("cold",)} | HOST_TIMER  # a TPU has no cache: each program reads its inputs from HBM
_PLACEMENT: dict[int, list[Split]] = {4: [("data",), ("tensor",)], 3: [("tensor", "data")]}  # by rank; whole matrices


def _why_no_tpu() -> str | None:
    if not has_tpu():
        return "this machine has no TPU"
    if "tpu" not in (jax.config.jax_platforms or "tpu"):
        return "JAX_PLATFORMS leaves the TPU out"
    if not (find_spec("libtpu") or os.environ.get("TPU_LIBRARY_PATH")):
        return f"libtpu is not installed (pip install 'jax[tpu]=={jax.__version__}')"
    return None


def _open_devices(on_tpu: bool, index: int | None) -> list[Any]:
    jax.config.update("jax_platforms", "tpu,cpu" if on_tpu else "cpu")  # named platforms fail rather than fall back
    processes = hosts.join(on_tpu)
    chosen = jax.config.jax_num_cpu_devices > 0 or "host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not on_tpu and not chosen:
        jax.config.update("jax_num_cpu_devices", max(1, VIRTUAL_DEVICES // processes))
    devices = jax.devices()
    if index is None:
        return devices
    if jax.process_count() > 1:
        raise UsageError("a slice of several hosts is measured whole; use --device tpu")
    if index >= len(devices):
        raise UsageError(f"there is no tpu:{index}; the last is tpu:{len(devices) - 1}")
    return [devices[index]]


def describe_tpu(chips: Sequence[Any]) -> dict[str, Any]:
    """The fields of a `Device`, with memory and peaks summed over the chips."""
    count, kind = len(chips), chips[0].device_kind
    found = {
        "name": f"{count} × {kind}" if count > 1 else kind,
        "kind": "tpu",
        "driver": next((f"libtpu {found.version}" for found in distributions(name="libtpu")), None),
        "memory": count * (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0) or None,
    }
    try:
        core = pltpu.get_tpu_info()
    except ValueError:  # a chip newer than this JAX
        return found
    cores = count * core.num_cores
    return found | {
        "peak_flops": {"bfloat16": float(cores * core.bf16_ops_per_second)},
        "peak_bandwidth": float(cores * core.mem_bw_bytes_per_second),
    }


def _describe_cpu(reason: str | None, devices: int) -> dict[str, Any]:
    virtual, processes = f"{devices} virtual device{'s' * (devices > 1)}", jax.process_count()
    checked = f"splash is only checked, in Pallas's interpreter on {virtual}"
    return {
        "name": cpu_name() + (f", as {virtual} in {processes} processes" if processes > 1 else ""),
        "kind": "cpu",
        "threads": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "notice": reason and f"Running on the CPU, since {reason}: {checked}.",
    }


class Jax(JaxArrays):
    """`devices` are those that a kernel may use, and `mesh` is where its inputs arrive."""

    def __init__(self, settings: Settings) -> None:
        kind, index = settings.pick_device("tpu")
        reason = None if kind == "cpu" else _why_no_tpu()
        if reason and kind == "tpu":
            raise UsageError(f"--device {settings.device}: {reason}")
        self.on_tpu = kind != "cpu" and not reason
        self.timer, self.cache = settings.pick_timer(_TPU_TIMERS if self.on_tpu else HOST_TIMER)
        if self.timer == "device":
            self.shortest_sample_ns = 0
        super().__init__(_open_devices(self.on_tpu, index))
        count = jax.process_count()
        # Virtual devices share the same cores, so a lone process times on one of them.
        self.mesh = make_mesh(self.devices if self.on_tpu or count > 1 else self.devices[:1])
        jax.config.update("jax_default_device", self.mesh.local_devices[0])
        found = describe_tpu(self.devices) if self.on_tpu else _describe_cpu(reason, len(self.devices))
        place = hosts.find_place()
        if count > 1:
            role = f"This is worker {place.worker} of {count}; worker {place.leading_worker} writes the results."
            found["notice"] = " ".join(filter(None, [found.get("notice"), role]))
        self.device = Device(
            **found,
            versions=VERSIONS,
            shareable=count == 1 and not self.on_tpu,
            hosts=count,
            leader=place.leads,
        )
        self._interpreter = interpreter.Watch(self.on_tpu)

    def admit(self, case: Case) -> None:
        super().admit(case)
        if not case.contiguous:
            raise Unsupported("JAX's arrays have no strides; use --set layout=contiguous")

    def place(self, tensor: Tensor) -> Array:
        """A host makes only the shards that its own chips hold, and each of them once."""
        sharding = fitted(self.mesh, tensor.shape, _PLACEMENT.get(len(tensor.shape), []))
        made: dict[str, NDArray[Any]] = {}

        def shard(slices: tuple[slice, ...]) -> NDArray[Any]:
            if repr(slices) not in made:
                made[repr(slices)] = np.array(tensor.shard(slices), jnp.dtype(tensor.dtype))
            return made[repr(slices)]

        return jax.make_array_from_callback(tensor.shape, sharding, shard)

    def gather(self, array: Array) -> Any:
        here = array.is_fully_addressable or array.is_fully_replicated
        return array if here else process_allgather(array, tiled=True)

    def time(self, jobs: Iterable[Job]) -> list[Timing]:
        return profiler.time_on_device(self.mesh, jobs, super().time) if self.timer == "device" else super().time(jobs)

    def interpreted(self) -> bool:
        return self._interpreter.take()

    def live_memory(self) -> int | None:
        return sum((chip.memory_stats() or {}).get("bytes_in_use", 0) for chip in self.mesh.local_devices) or None

    def agree(self, value: Any) -> Any:
        return hosts.from_leader(value, self.device.leader) if self.device.hosts > 1 else value
