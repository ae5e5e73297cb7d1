"""The first extension point: a device.

A package names an `Ecosystem` in the entry-point group `kernelmark.backends`. The supervisor reads only that
description; the worker alone opens the `Backend`, and so imports the framework.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any, NamedTuple
from zlib import crc32

import numpy as np

from kernelmark.errors import Unsupported, UsageError, beyond_memory, unknown

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from kernelmark.workloads.case import Case
    from kernelmark.workloads.projection import Projection
    from kernelmark.workloads.tensor import Tensor

Array = Any  # whatever the framework keeps on its device
Call = Callable[[], Any]  # one call of a kernel; returns an array, or a tuple of arrays
Binder = Callable[..., Call]  # takes the inputs, untimed, and returns the call


@dataclass(frozen=True, kw_only=True)
class Ecosystem:
    """What can be known of a backend without importing its framework. Code is named as `module:attribute`."""

    name: str
    backend: str  # called with a `Settings`; returns the `Backend`
    kernels: tuple[str, ...]  # modules that register kernels; imported once the backend is open
    suites: tuple[str, ...] = ("quick",)  # what an accelerator runs by default
    workloads: tuple[str, ...] = ()  # `Case` classes that only this framework can express
    environment: Mapping[str, str] = field(default_factory=dict)  # forced on the worker before it starts
    busy: tuple[str, ...] = ()  # words in the error of a device that another process still holds; it is tried again
    slow_to_build: tuple[str, ...] = ()  # kernels that compile for many seconds, which `doctor --check` tries last


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the user asked for. A backend raises `UsageError` where it can't comply."""

    device: str = "auto"
    timer: str | None = None
    cache: str | None = None

    def pick_device(self, accelerator: str | None) -> tuple[str, int | None]:
        """Split `cuda:1` into its kind, which may be `auto` or `cpu`, and its index."""
        kind, colon, index = self.device.partition(":")
        kinds = ["auto", "cpu", *([accelerator] if accelerator else [])]
        if kind not in kinds or (colon and (kind != accelerator or not index.isdecimal())):
            raise UsageError(f"this backend has no device {self.device!r}; choose from {', '.join(kinds)}")
        return kind, int(index) if colon else None

    def pick_timer(self, offered: Mapping[str, tuple[str, ...]]) -> tuple[str, str]:
        """Choose among a device's timers and each one's cache modes. The first of each is the default."""
        timer = self.timer or next(iter(offered))
        if timer not in offered:
            raise UsageError(f"this device has no {timer!r} timer; choose from {', '.join(offered)}")
        cache = self.cache or offered[timer][0]
        if cache not in offered[timer]:
            raise UsageError(f"the {timer} timer can't time a {cache} cache on this device")
        return timer, cache


_NO_GRADIENTS = "only the torch and JAX backends have a backward pass"
HOST_TIMER = {"host": ("warm",)}


@dataclass(frozen=True, kw_only=True)
class Device:
    """A device's identity, as every row records it."""

    name: str  # the model, such as "NVIDIA H100 80GB HBM3"
    kind: str  # cpu, cuda, mps, tpu or gpu
    versions: dict[str, str] = field(default_factory=dict)
    driver: str | None = None
    threads: int | None = None
    memory: int | None = None  # bytes; None where the device uses the host's
    peak_flops: dict[str, float] = field(default_factory=dict)  # a second, by precision
    peak_bandwidth: float | None = None  # bytes a second
    notice: str | None = None  # the run's first line: why this is not the accelerator, and how to get it
    timed: bool = True  # False where kernels are only checked
    shareable: bool = True  # whether two processes can hold it at once
    hosts: int = 1  # that drive it together, each with its own supervisor
    leader: bool = True  # of those hosts, only the leader writes results


class Job(NamedTuple):
    """One sample to take: `calls` calls, back to back."""

    call: Call
    calls: int = 1
    restore: Callable[[], None] | None = None  # where a call overwrites its inputs, it must precede each, untimed


class Timing(NamedTuple):
    """Nanoseconds a call, by the backend's timer and by the host's clock.

    Under CUDA's event timers, `host_ns` is the time to launch a call, without the wait for the device.
    """

    ns: float
    host_ns: float
    waited_ns: float = 0.0  # that the worker's threads spent waiting for a CPU; the worker fills it in


State = dict[str, Any]  # the value of each of a framework's switches, as JSON


class Switch(NamedTuple):
    """A process-wide setting that changes how kernels run. `read` gives None where it has no value."""

    read: Callable[[], Any]
    write: Callable[[Any], object]


class Backend(ABC):
    """Moves arrays and times calls. Override only what differs about the device."""

    device: Device
    timer = "host"
    cache = "warm"
    shortest_sample_ns = 50_000  # quicker calls are batched; 0 for a device timer
    strided: Any = None  # the array namespace, where arrays can be strided views of each other
    projects = False  # whether it has `project`, which needs float64 and arrays that can be sliced
    owns_process = True  # False in a caller's own process, where nothing may be reset or reconfigured
    host_memory = 0  # the bytes that this worker may use; set by the worker

    @abstractmethod
    def upload(self, tensor: Tensor) -> Array:
        """A new contiguous array of the tensor's dtype, which shares no memory with the tensor."""

    @abstractmethod
    def download(self, array: Array) -> tuple[NDArray[Any], str]:
        """An array's values (16-bit floats may be widened) and the name of its dtype on the device.

        Raises `TypeError` for anything that isn't an array on this device.
        """

    def refill(self, array: Array, tensor: Tensor) -> Array:
        """Put new values into the same memory, or return a new array where arrays are immutable."""
        return self.upload(tensor)

    def holds(self, array: Array, tensor: Tensor) -> bool:
        """Whether an input still has its values."""
        values = self.download(array)[0]
        # Few inputs hold NaN, and allowing for it is several times slower.
        return np.array_equal(values, tensor.values) or np.array_equal(values, tensor.values, equal_nan=True)

    def guards_hold(self, array: Array) -> bool:
        """Whether the memory around an input is untouched, where `upload` puts guard values there."""
        return True

    def project(self, matrix: Array, projection: Projection) -> NDArray[Any]:
        """Where the device `projects`: one matrix of an output times a few directions, without a download."""
        raise NotImplementedError

    def fingerprint(self, array: Array) -> Hashable:
        """A small value that changes with any bit of an output. Raises `TypeError` as `download` does."""
        values, dtype = self.download(array)
        return dtype, values.shape, crc32(np.ascontiguousarray(values).data)

    def poison(self, array: Array) -> None:  # noqa: B027
        """Fill an output with NaN, where arrays are mutable, so that recycled memory holds no answer."""

    def shares_memory(self, one: Array, other: Array) -> bool:
        """Whether to poison one of two outputs could spoil the other."""
        return one is other

    def wait(self, result: Any) -> None:  # noqa: B027
        """Return once the device has finished all that was asked of it."""

    @classmethod
    def switches(cls) -> Mapping[str, Switch]:
        """The framework's global state, in the order in which to restore it. `threads` is also a row's column."""
        return {}

    @classmethod
    def save_state(cls) -> State:
        """It needs no open backend, so a caller can also undo what opening one changes."""
        return {name: switch.read() for name, switch in cls.switches().items()}

    @classmethod
    def restore_state(cls, state: State) -> None:
        """Only switches that differ are written, since writing one can restart a thread pool."""
        for name, switch in cls.switches().items():
            if state.get(name) is not None and switch.read() != state[name]:
                switch.write(state[name])

    def start_threads(self) -> None:  # noqa: B027
        """Start any pool that the framework would start on first use, whose threads would pass for a kernel's."""

    def admit(self, case: Case) -> None:  # noqa: B027
        """Raise `Unsupported` or `MemoryError` for a case that no kernel could run on this device."""

    def require_gradients(self) -> None:
        """Raise `Unsupported` unless the backend has `with_gradients`."""
        if type(self).with_gradients is Backend.with_gradients:
            raise Unsupported(_NO_GRADIENTS)

    def with_gradients(
        self,
        bind: Binder,
        inputs: Sequence[int],
        outputs: Sequence[int],
        weights: Sequence[Array] = (),
        written: Collection[int] = (),
    ) -> Binder:
        """A binder for both passes. It takes the same arrays, and then a cotangent for each of these `outputs`.

        Its call returns all the outputs, then the gradients of these `inputs`, and then those of the `weights`.
        It may overwrite the `written` inputs.
        """
        raise Unsupported(_NO_GRADIENTS)

    def capture(self, call: Call) -> Call:
        """The form of a call that is checked and timed, such as the replay of a graph."""
        return call

    def time(self, jobs: Iterable[Job]) -> list[Timing]:
        """Take the samples in order. Finish each job before asking for the next, so that a crash has a culprit."""
        timings = []
        for job in jobs:
            ns = self._host_ns(job) / job.calls
            timings.append(Timing(ns, ns))
        return timings

    def _host_ns(self, job: Job) -> int:
        call = job.call
        if job.restore:
            total_ns = 0
            for _ in range(job.calls):
                job.restore()
                total_ns += self._host_ns(Job(call))
            return total_ns
        start = perf_counter_ns()
        for _ in range(job.calls):
            result = None  # free the last output first, as a caller's loop would
            result = call()
        self.wait(result)
        return perf_counter_ns() - start

    def on_another_stream(self, call: Call) -> Call:
        """The same call, made carelessly on a second stream. The contract requires that it be counted or refused."""
        raise Unsupported("this backend offers no second stream")

    def interpreted(self) -> bool:
        """Whether an interpreter has run a kernel since this was last asked. Such a kernel is never timed."""
        return False

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError)

    def require(self, needed: int) -> None:
        """Refuse work that would need more bytes than the device has, before any is allocated."""
        available = self.device.memory or self.host_memory
        if available and needed > available:
            raise MemoryError(beyond_memory(needed, available))

    def peaks(self) -> tuple[dict[str, float], float | None]:
        """FLOP/s by precision, and bytes a second. Asked for once in a run, so they may be measured here."""
        return self.device.peak_flops, self.device.peak_bandwidth

    def live_memory(self) -> int | None:
        """Bytes now allocated on the device."""
        return None

    def peak_memory(self) -> int | None:
        """The most bytes allocated at once since this was last asked."""
        return None

    def conditions(self) -> dict[str, Any]:
        """Clocks and the like, read straight after sampling. A true `throttled` flags the rows."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Hand back a device that isn't `shareable`. The worker then exits in the ordinary way, and is not killed."""

    def agree(self, value: Any) -> Any:
        """Where several hosts drive one mesh, give all of them the leader's JSON value."""
        return value


def ecosystems() -> dict[str, Ecosystem]:
    """The installed backends, by name."""
    from importlib.metadata import entry_points

    return {entry.name: entry.load() for entry in entry_points(group="kernelmark.backends")}


PACKAGES = {"torch-cuda": "cuda", "torch-mps": "mps", "ort": "ort", "jax-tpu": "tpu", "wgpu": "wgpu"}


def how_to_get(name: str) -> str:
    return f"in a clone, run `uvx nox -s {PACKAGES[name]}` or `pip install . ./packages/{name}`"


def find_ecosystem(name: str) -> Ecosystem:
    installed = ecosystems()
    if name in installed:
        return installed[name]
    if name in PACKAGES:
        raise UsageError(f"the {name} backend is not installed; {how_to_get(name)}")
    raise unknown("backend", name, [*installed, *PACKAGES])
