"""The backend. Its device is a whole slice, unless `tpu:N` names one chip."""

import os
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Any
from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.experimental.pallas import tpu as pltpu
from numpy.typing import NDArray

from kernelmark.backend import HOST_TIMER, Array, Backend, Device, Job, Settings, Switch, Timing
from kernelmark.backends.host import cpu_name
from kernelmark.errors import Unsupported, UsageError
from kernelmark.workloads import Case
from kernelmark.workloads.tensor import Tensor
from kernelmark_tpu import hosts, interpreter, profiler
from kernelmark_tpu.mesh import Split, fitted, make_mesh
from kernelmark_tpu.pci import has_tpu

VIRTUAL_DEVICES = 8
_TPU_TIMERS = {"device": ("cold",)} | HOST_TIMER  # a TPU has no cache: each program reads its inputs from HBM
_PLACEMENT: dict[int, list[Split]] = {4: [("data",), ("tensor",)], 3: [("tensor", "data")]}  # by rank; whole matrices

_into_nan = jax.jit(lambda x: x * jnp.nan, donate_argnums=0, keep_unused=True)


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


def _option(name: str) -> Switch:
    """An option that isn't set is None to JAX, which a switch can't be restored to."""
    return Switch(
        lambda: "unset" if getattr(jax.config, name) is None else getattr(jax.config, name),
        lambda value: jax.config.update(name, None if value == "unset" else value),
    )


_SWITCHES = {name: _option(name) for name in ("jax_default_matmul_precision", "jax_enable_x64", "jax_disable_jit")}


class Jax(Backend):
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
        self.devices = _open_devices(self.on_tpu, index)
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
            versions={"jax": jax.__version__, "jaxlib": jaxlib.__version__},
            shareable=count == 1 and not self.on_tpu,
            hosts=count,
            leader=place.leads,
        )
        self._interpreter = interpreter.Watch(self.on_tpu)
        self._uploads: WeakValueDictionary[Tensor, Array] = WeakValueDictionary()

    @classmethod
    def switches(cls) -> Mapping[str, Switch]:
        return _SWITCHES

    def admit(self, case: Case) -> None:
        if not case.contiguous:
            raise Unsupported("JAX's arrays have no strides; use --set layout=contiguous")

    def upload(self, tensor: Tensor) -> Array:
        """A host makes only the shards that its own chips hold, and each of them once."""
        sharding = fitted(self.mesh, tensor.shape, _PLACEMENT.get(len(tensor.shape), []))
        made: dict[str, NDArray[Any]] = {}

        def shard(slices: tuple[slice, ...]) -> NDArray[Any]:
            if repr(slices) not in made:
                made[repr(slices)] = np.array(tensor.shard(slices), jnp.dtype(tensor.dtype))
            return made[repr(slices)]

        array = self._uploads[tensor] = jax.make_array_from_callback(tensor.shape, sharding, shard)
        return array.block_until_ready()

    def holds(self, array: Array, tensor: Tensor) -> bool:
        """Arrays are immutable. All that a kernel can do to an input is to donate or delete it."""
        return not array.is_deleted()

    def refill(self, array: Array, tensor: Tensor) -> Array:
        return array if self.holds(array, tensor) and self._uploads.get(tensor) is array else self.upload(tensor)

    def download(self, array: Array) -> tuple[NDArray[Any], str]:
        if not isinstance(array, jax.Array):
            raise TypeError(f"expected a JAX array, not {type(array).__name__}")
        if array.is_deleted():
            raise TypeError("returned an array that was deleted, or that an earlier call had returned")
        if not array.sharding.device_set <= set(self.devices):
            raise TypeError(f"expected an array on the {self.device.kind}, not on {min(map(str, array.devices()))}")
        here = array.is_fully_addressable or array.is_fully_replicated
        values = array if here else process_allgather(array, tiled=True)
        # A copy, since on the CPU a view would keep `poison` from the array's memory.
        return np.array(values, np.float32 if array.dtype.itemsize == 2 else None), array.dtype.name

    def poison(self, array: Array) -> None:
        """Donation lets NaN be written over an immutable array, just before its memory is freed."""
        if not any(array is given for given in self._uploads.values()):
            _into_nan(array).block_until_ready()

    def wait(self, result: Any) -> None:
        for leaf in jax.tree.leaves(result):
            if isinstance(leaf, jax.Array) and not leaf.is_deleted():
                leaf.block_until_ready()

    def time(self, jobs: Iterable[Job]) -> list[Timing]:
        return profiler.time_on_device(self.mesh, jobs, super().time) if self.timer == "device" else super().time(jobs)

    def interpreted(self) -> bool:
        return self._interpreter.take()

    def is_out_of_memory(self, error: BaseException) -> bool:
        """That includes the compiler's finding that a kernel's blocks don't fit in VMEM."""
        signs = ("RESOURCE_EXHAUSTED", "VmemOom", "Ran out of memory")
        return super().is_out_of_memory(error) or any(sign in str(error) for sign in signs)

    def live_memory(self) -> int | None:
        return sum((chip.memory_stats() or {}).get("bytes_in_use", 0) for chip in self.mesh.local_devices) or None

    def agree(self, value: Any) -> Any:
        return hosts.from_leader(value, self.device.leader) if self.device.hosts > 1 else value
