"""The case that the worker is on: its inputs, and the kernels that are set up for it. Every call goes through here."""

from dataclasses import dataclass
from functools import partial
from time import perf_counter_ns
from typing import Any, NamedTuple

from kernelmark.backend import Array, Backend, Call
from kernelmark.errors import Unsupported
from kernelmark.registry import Config, Kernel, Plan
from kernelmark.run.marker import Marker
from kernelmark.run.protocol import Fault, Slot
from kernelmark.run.worker.buffers import Buffers
from kernelmark.workloads import Case
from kernelmark.workloads.precision import ROUNDOFF


@dataclass
class ReadyKernel:
    """A kernel whose set-up has run."""

    plan: Plan
    precision: str  # the coarser of the case's dtype and what the plan declares
    limit: float  # the relative error allowed at that precision
    call: Call | None = None
    bound_to: tuple[Array, ...] = ()  # the inputs that `call` reads

    def unbind(self) -> None:
        self.call, self.bound_to = None, ()


class Finished(NamedTuple):
    """A call that the device has completed."""

    result: Any
    ns: int  # by the host's clock, with any binding


class ActiveCase:
    def __init__(self, backend: Backend, marker: Marker, case: Case) -> None:
        backend.admit(case)
        case.limit(case.dtype)  # declines a case on which no check could prove anything
        self.backend, self.marker, self.case = backend, marker, case
        self.buffers = Buffers(backend, case)
        self.kernels: dict[Slot, ReadyKernel] = {}

    def set_up(self, slot: Slot, kernel: Kernel, config: Config) -> ReadyKernel:
        with self.marker.running(slot):
            try:
                plan = kernel.plan(self.case, self.backend, config)
            except MemoryError as error:
                raise Fault("oom", str(error), slot, certain=True) from error
            if plan.bounded and self.case.extreme:
                raise Unsupported("the kernel assumes bounded values, and this case's are extreme")
            precision = max(self.case.dtype, plan.precision or "float32", key=ROUNDOFF.__getitem__)
            self.kernels[slot] = ReadyKernel(plan, precision, self.case.limit(precision))
        return self.kernels[slot]

    def bind(self, slot: Slot) -> Call:
        """The kernel's call on the current inputs. It is bound again only when they have moved."""
        if not self.buffers.arrays:
            self.buffers.reallocate()
        kernel, arrays = self.kernels[slot], self.buffers.arrays
        if kernel.call is None or kernel.bound_to is not arrays:
            kernel.unbind()
            with self.marker.running(slot):
                kernel.call = self.backend.capture(_with_inputs(kernel.plan, arrays))
            kernel.bound_to = arrays
        return kernel.call

    def call(self, slot: Slot, reset: bool = True) -> Finished:
        start = perf_counter_ns()
        call, plan = self.bind(slot), self.kernels[slot].plan
        with self.marker.running(slot):
            if reset and plan.reset:
                plan.reset()
            result = call()
            self.backend.wait(result)
        return Finished(result, perf_counter_ns() - start)

    def drop(self, slot: Slot) -> None:
        self.kernels.pop(slot, None)
        self.buffers.arrays = ()


def _with_inputs(plan: Plan, arrays: tuple[Array, ...]) -> Call:
    if plan.call:
        return partial(plan.call, *arrays)
    assert plan.bind
    return plan.bind(*arrays)
