"""The case that the worker is on: its inputs, and the kernels that are set up for it. Every call goes through here."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from time import perf_counter_ns
from typing import Any, NamedTuple

from kernelmark.backend import Array, Backend, Binder, Call, State
from kernelmark.backends.threads import KernelThreads
from kernelmark.errors import Unsupported
from kernelmark.measure.parity import Parity
from kernelmark.registry import Config, Kernel, Plan
from kernelmark.run.marker import NOBODY, Marker
from kernelmark.run.protocol import Fault, Slot
from kernelmark.run.worker.buffers import Buffers, Draw
from kernelmark.run.worker.failure import History
from kernelmark.run.worker.own_state import own_state
from kernelmark.workloads import Case
from kernelmark.workloads.case import Cost
from kernelmark.workloads.described import DescribedCase
from kernelmark.workloads.precision import ROUNDOFF


@dataclass
class ReadyKernel:
    """A kernel whose set-up has run."""

    name: str
    plan: Plan
    binder: Binder  # the plan's call as the case wants it, such as with its backward pass
    precision: str  # the coarser of the case's dtype and what the plan declares
    limit: float  # the relative error allowed at that precision
    state: State  # the framework's switches, as the kernel last left them
    restless: bool = False  # whether its threads have once outlasted the wait for them
    returns_an_input: bool = False  # whether an output has been a view of an input
    disposable: set[int] | None = None  # the positions of the outputs that may be poisoned; None means all
    passed: dict[Hashable, Parity] = field(default_factory=dict)  # large outputs, by draw and fingerprint
    call: Call | None = None
    bound_to: tuple[Array, ...] = ()  # the inputs that `call` reads
    history: History = field(default_factory=History)

    def unbind(self) -> None:
        self.call, self.bound_to = None, ()


@dataclass
class Lingering:
    """Which kernels' threads go on working after a call. One look can miss that, so it is kept from case to case."""

    threads: KernelThreads = field(default_factory=KernelThreads)
    seen_in: set[tuple[str, str]] = field(default_factory=set)  # by workload and name; all hosts agree on it


class Finished(NamedTuple):
    """A call that the device has completed."""

    result: Any
    ns: int  # by the host's clock, with any binding


class ActiveCase:
    def __init__(
        self,
        backend: Backend,
        marker: Marker,
        case: Case,
        loaded_states: Mapping[str, State] | None = None,
        lingering: Lingering | None = None,
    ) -> None:
        """`loaded_states` holds, by kernel, the global state that loading its file left."""
        backend.admit(case)
        if "backward" in case.needed_features:
            backend.require_gradients()
        case.limit(case.dtype)  # declines a case on which no check could prove anything
        self.backend, self.marker, self.case = backend, marker, case
        self.buffers = Buffers(backend, case)
        self.kernels: dict[Slot, ReadyKernel] = {}
        self.last_sampled = NOBODY
        self.lingering = lingering or Lingering()
        self._loaded_states = loaded_states or {}

    @cached_property
    def cost(self) -> Cost | None:
        """Of a user's operation. The supervisor works out the others' for itself."""
        return self.case.cost() if isinstance(self.case, DescribedCase) else None

    @contextmanager
    def running(self, slot: Slot) -> Iterator[None]:
        """A kernel's code runs only in here, where it is blamed for a crash and has its own global state."""
        with self.marker.running(slot), own_state(self.backend, self.kernels[slot].state):
            yield

    def set_up(self, slot: Slot, kernel: Kernel, config: Config) -> ReadyKernel:
        state = dict(self._loaded_states.get(kernel.name, {}))
        with self.marker.running(slot):
            try:
                with own_state(self.backend, state):
                    plan = kernel.plan(self.case, self.backend, config)
            except MemoryError as error:
                raise Fault("oom", str(error), slot, certain=True) from error
            if plan.bounded and self.case.extreme:
                raise Unsupported("the kernel assumes bounded values, and this case's are extreme")
            binder = self.case.binder(plan, self.backend)
            precision = max(self.case.dtype, plan.precision or self.case.dtype, key=ROUNDOFF.__getitem__)
            self.kernels[slot] = ReadyKernel(kernel.name, plan, binder, precision, self.case.limit(precision), state)
        return self.kernels[slot]

    def bind(self, slot: Slot) -> Call:
        """The kernel's call on the current inputs. It is bound again only when they have moved."""
        if not self.buffers.arrays:
            self.buffers.reallocate()
        kernel, arrays = self.kernels[slot], self.buffers.arrays
        if kernel.call is None or kernel.bound_to is not arrays:
            kernel.unbind()
            with self.running(slot):
                kernel.call = self.backend.capture(kernel.binder(*arrays))
            kernel.bound_to = arrays
        return kernel.call

    def switch(self, slot: Slot, draw: Draw) -> None:
        """Put a draw's values in place for this kernel."""
        self.buffers.fill(draw)
        if self.kernels[slot].plan.copies:
            self.kernels[slot].unbind()

    def call(self, slot: Slot, reset: bool = True) -> Finished:
        history = self.kernels[slot].history
        history.calls, history.reset = history.calls + 1, reset
        start = perf_counter_ns()
        call, plan = self.bind(slot), self.kernels[slot].plan
        binding_ns = perf_counter_ns() - start
        self.buffers.restore_written()
        with self.running(slot):
            if reset and plan.reset:
                plan.reset()
            start = perf_counter_ns()
            result = call()
            self.backend.wait(result)
            return Finished(result, binding_ns + perf_counter_ns() - start)

    def drop(self, slot: Slot) -> None:
        self.kernels.pop(slot, None)
        self.buffers.arrays = ()
        self.buffers.draw = self.buffers.shared(0)  # it may have failed on another, which must not be the one timed
